"""What participants download: cases, and the installed files as a wheel, so that they run the server's release."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path, PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import StreamingResponse

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import METHOD_FILE, read_method
from fidopt.contracts.submissions import Bundle, Download
from fidopt.sandbox.build_files import own_context
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.queries import find_challenge, phases_of
from fidopt_server.database.tables import Account, PackedCases, Phase
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site
from fidopt_server.submissions.downloads import request_bundle
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.pages import attachment, render

router = APIRouter(tags=["downloads"])

_BUNDLE = "/api/v1/challenges/{challenge}/phases/{phase}/downloads/{bundle}"

_FROM_OFFSET = re.compile(r"bytes=([0-9]{1,18})-")

_VERSION = metadata.version("fidopt")
WHEEL_NAME = f"fidopt-{_VERSION}-py3-none-any.whl"

_FIRST_VERSION = "0.1.0"
_WHEEL = b"Wheel-Version: 1.0\nGenerator: fidopt\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_DESCRIPTION_SUFFIXES = (".json", ".py", ".sha256")


@router.get(_BUNDLE)
def read_download(challenge: str, phase: str, bundle: Bundle, site: TheSite, viewer: SignedIn) -> Download:
    """Has the cases packed if they are not, and says when they are."""
    _, packed = request_bundle(site, challenge, phase, bundle, viewer)
    return Download(ready=packed.key is not None, size=packed.size, sha256=packed.sha256)


@router.get(f"{_BUNDLE}/archive", response_class=StreamingResponse)
def read_archive(
    challenge: str, phase: str, bundle: Bundle, site: TheSite, viewer: SignedIn, range: Annotated[str, Header()] = ""
) -> StreamingResponse:
    """The ZIP archive. `Range: bytes=N-` resumes it."""
    return send_bundle(site, *request_bundle(site, challenge, phase, bundle, viewer), bundle, viewer, range)


@router.get("/c/{challenge}/{phase}/downloads/{bundle}", include_in_schema=False)
def download_page(
    challenge: str, phase: str, bundle: Bundle, request: Request, site: TheSite, viewer: SignedIn
) -> Response:
    found, packed = request_bundle(site, challenge, phase, bundle, viewer)
    archive = _BUNDLE.format(challenge=found.challenge.slug, phase=found.slug, bundle=bundle) + "/archive"
    return render(request, "submissions/bundle.html", phase=found, bundle=bundle, packed=packed, archive=archive)


@router.get(f"/client/{WHEEL_NAME}", include_in_schema=False)
def read_client(site: TheSite, _: Anyone) -> Response:
    return _send_client(site, _VERSION)


@router.get(f"/client/fidopt-{_FIRST_VERSION}-py3-none-any.whl", include_in_schema=False)
def read_client_at_first_address(site: TheSite, _: Anyone) -> Response:
    """Scripts install from here. They get today's client under the old number, since pip checks it against the name."""
    return _send_client(site, _FIRST_VERSION)


def _send_client(site: Site, version: str) -> Response:
    with site.reading() as session:
        editions = [phase.edition for phase in phases_of(session, find_challenge(session, BENCHMARK).id)]
        descriptors = {each.case_set.dataset: each.case_set.descriptor for each in editions if each and each.case_set}
    parents = {(descriptor.get("from") or {}).get("dataset") for descriptor in descriptors.values() if descriptor}
    datasets = frozenset(name for name in {*descriptors, *parents} if name)
    return Response(client_wheel(datasets, version), media_type="application/zip")


def send_bundle(
    site: Site, phase: Phase, packed: PackedCases, bundle: Bundle, account: Account, wanted_range: str
) -> StreamingResponse:
    """From an offset when one is asked for, so that a download resumes. Any other range gets the whole."""
    if packed.key is None or packed.size is None:
        raise Conflict("The cases are being packed. Ask again shortly.")
    if bundle == "test-inputs":
        with site.writing() as session:
            audit(session, phase.challenge_id, account, f"Downloaded the test inputs of {phase.slug}.")
    asked = _FROM_OFFSET.fullmatch(wanted_range)
    offset = int(asked[1]) if asked and int(asked[1]) < packed.size else 0
    response = attachment(site.files.stream(packed.key, offset), f"{phase.challenge.slug}-{phase.slug}-{bundle}.zip")
    response.headers.update(
        {"Accept-Ranges": "bytes", "Content-Length": str(packed.size - offset), "ETag": f'"{packed.sha256}"'}
    )
    if offset:
        response.status_code = 206
        response.headers["Content-Range"] = f"bytes {offset}-{packed.size - 1}/{packed.size}"
    return response


def _open_methods() -> set[str]:
    names = set()
    for file in shipped("methods").glob(f"*/{METHOD_FILE}"):
        with suppress(Refusal):
            if read_method(file.parent).unranked_reason is None:
                names.add(file.parent.name)
    return names


def _files(datasets: frozenset[str]) -> dict[str, Path]:
    """A server run from a checkout keeps its own datasets and methods beside the shipped ones. Those stay here."""
    methods, files = _open_methods(), {}
    for name, path in own_context().items():
        match PurePosixPath(name).parts:
            case ("fidopt", *_):
                files[name] = path
            case ("evaluation" | "server", *parts):
                files["/".join(parts)] = path
            case ("methods", method, _, *_) if method not in methods or path.name.startswith("."):
                continue
            case ("datasets", dataset, _, *deeper) if (
                deeper or dataset not in datasets or path.suffix not in _DESCRIPTION_SUFFIXES
            ):
                continue
            case _:
                files[f"fidopt/shipped/{name}"] = path
    return files


@lru_cache(maxsize=2)
def client_wheel(datasets: frozenset[str], version: str = _VERSION) -> bytes:
    """With the descriptors of those datasets."""
    files, info = _files(datasets), f"fidopt-{version}.dist-info"
    contents = {name: path.read_bytes() for name, path in sorted(files.items())} | {f"{info}/WHEEL": _WHEEL}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := metadata.distribution("fidopt").read_text(name):
            contents[f"{info}/{name}"] = text.replace(f"\nVersion: {_VERSION}\n", f"\nVersion: {version}\n", 1).encode()
    record = io.StringIO()
    for name, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        csv.writer(record).writerow([name, f"sha256={digest}", len(content)])
    contents[f"{info}/RECORD"] = f"{record.getvalue()}{info}/RECORD,,\r\n".encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, content in contents.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
