"""What the client sends and fetches, counted on the wire."""

import json
import random
import re

import nibabel
import numpy as np
import pytest

from fidopt.client import connection as connection_module
from fidopt.client.connection import Connection, connect
from fidopt.client.downloading import download_bundle, offered
from fidopt.client.submitting import Parcel, send_submission, server_of
from fidopt.contracts.errors import Refusal
from fidopt.contracts.submissions import SubmissionDetails
from fidopt.contracts.uploads import CHUNK_BYTES
from tests.participation.archives import write_archive
from tests.participation.sites import CASES, answer, api_of, refusal
from tests.support.challenges import run_server_jobs
from tests.support.containers import tar_of
from tests.support.datasets import phantom
from tests.support.relays import relay_to
from tests.support.waiting import free_port

OVERHEAD = 50_000


@pytest.fixture
def relay(address, tmp_path, monkeypatch):
    monkeypatch.setenv("FIDOPT_CACHE", str(tmp_path / "cache"))
    with relay_to(address) as relay:
        yield relay


@pytest.fixture
def person(local):
    return local.person()


@pytest.fixture
def connection(relay, person):
    return Connection(relay.url, person.http.headers["authorization"].removeprefix("Bearer "))


def container(phase, source, **details):
    return Parcel(phase.target, SubmissionDetails(name="entry", form="container", **details), str(source))


def test_an_image_with_one_changed_line_sends_only_that_layer(local, connection, relay, tmp_path, capsys):
    phase, other = local.challenge({}, {"slug": "other"}).values()
    base = {"weights": random.Random(0).randbytes(2_000_000)}
    send_submission(connection, container(phase, write_archive(tmp_path / "1.tar", [base, {"main.py": "x = 1"}])))
    assert relay.passed > 2_000_000

    relay.passed = 0
    changed = write_archive(tmp_path / "2.tar.gz", [base, {"main.py": "x = 2"}], oci=True)
    send_submission(connection, container(phase, changed))
    assert relay.passed < OVERHEAD

    stored = re.findall(r"--image (stored:\w+)", capsys.readouterr().err)[-1]
    submission, _ = send_submission(connection, container(other, stored))
    assert connection.request("GET", f"/submissions/{submission}").json()["target"] == other.target


def test_what_would_be_refused_is_refused_before_it_is_sent(local, connection, relay, tmp_path, configure):
    phase, layers = local.phase(), [{"weights": random.Random(0).randbytes(500_000)}]
    (exported := tmp_path / "export.tar").write_bytes(tar_of({".dockerenv": "", "bin/sh": layers[0]["weights"]}))
    good = write_archive(tmp_path / "good.tar", layers)
    attempts = [
        (phase, write_archive(tmp_path / "arm.tar", layers, architecture="arm64"), "--platform linux/amd64"),
        (phase, exported, "docker save"),
        (phase, tmp_path / "absent.tar.gz", "no file"),
        (local.phase(submission={"limit": 0}), good, "No scored submission is left"),
    ]
    for target, archive, fix in attempts:
        with pytest.raises(Refusal, match=fix):
            send_submission(connection, container(target, archive))
    configure(max_upload_gb=1e-4)
    with pytest.raises(Refusal, match=r"limit of 0\.0001 GB"):
        send_submission(connection, container(phase, good))
    assert relay.passed < OVERHEAD


def test_a_cut_upload_resumes_without_resending_what_arrived(local, person, connection, relay, tmp_path, monkeypatch):
    phase, size = local.phase(), 8 * CHUNK_BYTES
    parcel = container(phase, write_archive(tmp_path / "image.tar", [{"weights": random.Random(0).randbytes(size)}]))
    monkeypatch.setattr(connection_module, "PATIENCE_SECONDS", 0.1)
    relay.cuts, relay.stays_down = [6 * CHUNK_BYTES], True
    with pytest.raises(Refusal, match="--resume") as outage:
        send_submission(connection, parcel)
    resume = re.search(r"--resume (\w+)", str(outage.value))[1]
    assert server_of(resume) == relay.url
    assert person.left(phase) == (3, 20)
    lacking = len(answer(person.http.get(f"/api/v1/uploads/{resume}"))["missing"])
    assert lacking <= 7

    relay.passed, relay.is_down = 0, False
    first, _ = send_submission(connection, parcel, resume)
    assert relay.passed < lacking * CHUNK_BYTES + OVERHEAD
    assert send_submission(connection, parcel, resume) == (first, resume)
    assert person.left(phase) == (2, 20)
    with pytest.raises(Refusal, match="leave --resume out"):
        send_submission(connection, container(phase, parcel.source, try_out=True), resume)
    with pytest.raises(Refusal, match="has no upload"):
        send_submission(connection, parcel, "unknown")


def test_short_cuts_anywhere_make_exactly_one_submission(local, person, connection, relay, tmp_path):
    phase = local.phase()
    relay.cuts = list(range(700, 40_000, 6000))
    send_submission(connection, container(phase, write_archive(tmp_path / "image.tar", [{"main.py": "x = 1"}])))
    assert relay.passed > 12_700
    assert person.left(phase) == (2, 20)


def test_a_wrong_address_or_token_is_named(address, monkeypatch):
    monkeypatch.setattr(connection_module, "FIRST_PATIENCE_SECONDS", 0)
    for server, cause in [
        (None, "FIDOPT_URL"),
        ("localhost:8000", "Write it whole"),
        (f"http://127.0.0.1:{free_port()}", "does not answer"),
    ]:
        with pytest.raises(Refusal, match=cause):
            connect(server)
    monkeypatch.setenv("FIDOPT_TOKEN", " fidopt_wrong\n")
    with pytest.raises(Refusal, match="token is not valid"):
        connect(f"{address}/").request("GET", "/account")


def fetch(local, connection, phase, bundle, folder):
    connection.request("GET", f"{api_of(phase).removeprefix('/api/v1')}/downloads/{bundle}")
    run_server_jobs(local.site)
    download_bundle(connection, phase.target, bundle, folder)
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def test_test_inputs_come_under_public_ids_without_truth_even_through_a_cut(local, connection, relay, tmp_path):
    phase = local.phase()
    assert offered(connection, phase.target) == ["test-inputs"]
    relay.cuts = [100_000]
    files = fetch(local, connection, phase, "test-inputs", tmp_path / "inputs")
    assert relay.cuts == []
    assert set(files) == {
        f"{case}/{name}" for case in CASES for name in ("fixed.nii.gz", "moving.nii.gz", "case.json", "inputs.json")
    }
    assert not [name for name, path in files.items() if b"case_0" in path.read_bytes()]
    given = sorted(nibabel.load(files[f"{case}/fixed.nii.gz"]).get_fdata().T.tobytes() for case in CASES)
    assert given == sorted(phantom([2, number])[0].read().astype(float).tobytes() for number in range(3))


def test_development_cases_come_with_their_truth_once_released(local, person, connection, tmp_path):
    settings = {"accepts": "algorithms", "cases": {"dataset": "private_segmentation"}}
    phase = local.phase(**settings)
    with pytest.raises(Refusal, match=r"released no development cases.*containers only"):
        offered(connection, phase.target)
    for bundle in ("development", "test-inputs"):
        refusal(person.http.get(f"{api_of(phase)}/downloads/{bundle}/archive"), 404)
    assert answer(person.submit(phase, try_out=True))["simulated"] is True

    settings["cases"]["release_development"] = True
    phase = local.phase(phase.challenge.slug, **settings)
    assert offered(connection, phase.target) == ["development"]
    assert answer(person.submit(phase, try_out=True))["simulated"] is False
    files = fetch(local, connection, phase, "development", tmp_path / "cases")
    assert np.array_equal(nibabel.load(files["dev_00/truth/labels.nii.gz"]).get_fdata().T, phantom([3, 3])[1].read())
    assert json.loads(files["terminology.json"].read_text()) == {"1": "spleen", "2": "liver"}
    assert {name.partition("/")[0] for name in files} == {"dev_00", "dev_01", "terminology.json"}


def test_who_may_download(local, person, connection):
    refusal(local.person(verified=False).http.get(f"{api_of(local.phase())}/downloads/test-inputs"), 403)
    refusal(person.http.get(f"{api_of(local.phase(joining='approval'))}/downloads/test-inputs"), 403)
    early = local.phase(submission={"opens_at": "2998-01-01 00:00Z"})
    refusal(person.http.get(f"{api_of(early)}/downloads/test-inputs"), 404)
    with pytest.raises(Refusal, match="fidopt build open_registration"):
        offered(connection, "open_registration")
