"""A marker planted in hidden cases' names, headers and logs is in nothing that a participant can fetch."""

import gzip
import html
import io
import itertools
import re
import zipfile
from contextlib import closing
from urllib.parse import quote

from fidopt.corpus.build import build_dataset
from fidopt_server.database.tables import CaseRun
from fidopt_server.web.access import declared_rules
from fidopt_server.web.app import create_app
from tests.support.challenges import open_challenge
from tests.support.datasets import SHIFT, write_dataset
from tests.support.servers import Server
from tests.support.shifters import Shifter, fingerprint, rows_of
from tests.support.waiting import wait_for

MARKER = "zq7marker"
CASES = [f"{MARKER}_{number}" for number in range(3)]
DESCRIPTION_AT = 148


def plant_marker(server, *, in_headers=True):
    """In the cases' names and the truth, and with `in_headers` in the inputs too."""
    folder = write_dataset(server.folder / "datasets" / "pairs", "registration", cases=3, spdx="LicenseRef-private")
    for number, name in enumerate(CASES):
        for image in (folder / f"case_{number:02}").rename(folder / name).glob("*.nii.gz"):
            if not in_headers and image.name in ("fixed.nii.gz", "moving.nii.gz"):
                continue
            content = bytearray(gzip.decompress(image.read_bytes()))
            content[DESCRIPTION_AT : DESCRIPTION_AT + len(MARKER)] = MARKER.encode()
            image.write_bytes(gzip.compress(content))
    phase = {"slug": "pairs", "title": "Pairs", "accepts": "both", "cases": {"dataset": "pairs"}}
    with server.environment():
        # Left as NIfTI, the form in which a provider's header could survive.
        build_dataset(str(folder), nifti=True)
        open_challenge(server.site, {"slug": "trial", "title": "Trial", "phases": [phase]})


def addresses(app, submissions):
    """Every route that can be read, with every value that its parameters could take."""
    values = {"challenge": ["trial"], "phase": ["pairs"], "bundle": ["test-inputs", "development"]}
    for method, path in declared_rules(app):
        names = re.findall(r"{(\w+)", path)
        choices = [submissions if name.startswith("submission") else values.get(name, ["pairs"]) for name in names]
        for chosen in itertools.product(*choices) if method == "GET" else ():
            address = re.sub(r":\w+}", "}", path).format(**dict(zip(names, chosen, strict=True)))
            yield address
            if "/submissions/" in address:
                yield from (f"{address}?case={quote(case)}&slice=0" for case in (CASES[0], "case-0001"))


def unpacked(content):
    yield content
    if content.startswith(b"\x1f\x8b"):
        yield from unpacked(gzip.decompress(content))
    elif content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))


def fetch_everything(client, start):
    """By address, all that the routes give and all that their pages link to."""
    waiting, fetched = list(start), {}
    while waiting:
        if (address := waiting.pop()) not in fetched and not address.startswith(("/static/", "/client/")):
            response = client.get(address)
            assert response.status_code < 500, address
            fetched[address] = b"\n".join([repr(response.headers).encode(), *unpacked(response.content)])
            if "html" in response.headers.get("content-type", "") and response.is_success:
                waiting += map(html.unescape, re.findall(r'(?:href|src)="(/[^/"#][^"#]*)', response.text))
    return fetched


def test_nothing_that_a_participant_can_fetch_holds_a_hidden_name_header_or_log(tmp_path, engine, shifter_image):
    with closing(Server(tmp_path, "docker")) as server:
        plant_marker(server)
        server.start()
        server.wait_for_workers(1)
        token = server.token("team-a")
        team = Shifter(server, token, shifter_image, "trial/pairs")
        sent = [
            team.submit(shift=SHIFT, say="log", misdeeds={fingerprint(0): "tell"}),
            team.submit(misdeed="tell", say="log"),
        ]
        participant, organiser = server.client(token), server.client(server.token("admin", admin=True))
        for each in list(sent):
            server.wait_until_final(each)
            sent.append(server.wait_until_final(participant.get(f"/api/v1/submissions/{each}").json()["replay_id"]).id)
        wait_for(
            lambda: participant.get("/api/v1/challenges/trial/phases/pairs/downloads/test-inputs").json()["ready"],
            "the inputs",
        )
        wait_for(lambda: not participant.get(f"/api/v1/submissions/{sent[0]}/standing").json()["pending"], "the board")

        secrets = [MARKER.encode(), *(fingerprint(number).encode() for number in range(3))]
        fetched = fetch_everything(participant, addresses(create_app(server.site), sent))
        for address, content in fetched.items():
            # A refusal may repeat the name that the request itself held.
            assert not [secret for secret in secrets if secret in content and secret.decode() not in address], address

        # The same search does find what may be seen: the inputs, the replay's log, and for an organiser the rest.
        assert (
            b"case-0001/fixed.nii.gz" in fetched["/api/v1/challenges/trial/phases/pairs/downloads/test-inputs/archive"]
        )
        assert any(b"log-" in content for address, content in fetched.items() if sent[3] in address)
        told = organiser.get(f"/api/v1/submissions/{sent[1]}/log", params={"case": CASES[0]}).content
        assert secrets[1] in told
        assert MARKER.encode() in organiser.get("/api/v1/challenges/trial/phases/pairs/cases.csv").content
        # The container printed its whole header and its descriptions, so it was never told the marker either.
        assert MARKER.encode() not in told
        assert not any(MARKER in run.detail for run in rows_of(server, CaseRun, sent[1]))
