"""Sends a submission: asks whether it would be taken, uploads its files, and submits them."""

import hashlib
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from fidopt.client.connection import Connection, Refused, Unreachable
from fidopt.client.images import begin_image
from fidopt.client.predictions import prediction_files
from fidopt.client.uploading import Destination, Transfer, begin_transfer, upload_path
from fidopt.contracts.documents import write_atomically
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.results import SubmissionView
from fidopt.contracts.submissions import (
    PhaseRules,
    SubmissionDetails,
    SubmissionPlan,
    SubmissionRequest,
    SubmissionSummary,
    phase_path,
    split_target,
)
from fidopt.contracts.uploads import UploadKind, UploadStatus
from fidopt.pipeline.files import scratch_folder

STORED = "stored:"
"""Before an upload's id, in place of an image or a model."""


@dataclass(frozen=True)
class Parcel:
    target: str
    details: SubmissionDetails
    source: str
    """The image's tag or archive, or the predictions' path."""
    model: str | None = None
    supplement: Path | None = None

    @property
    def destination(self) -> Destination:
        return Destination(self.target, self.details.try_out, self.details.voxels)

    @property
    def plan(self) -> SubmissionPlan:
        return SubmissionPlan(**dict(self.details), with_model=bool(self.model), with_supplement=bool(self.supplement))


def _note_of(resume_id: str) -> Path:
    return cache_folder() / "resume" / hashlib.sha256(resume_id.encode(errors="replace")).hexdigest()


def server_of(resume_id: str) -> str | None:
    """Where this machine sent the upload, so that `--resume` needs no `--server`."""
    note = _note_of(resume_id)
    return note.read_bytes().decode() if note.is_file() else None


def send_submission(connection: Connection, parcel: Parcel, resume: str | None = None) -> tuple[str, str]:
    """The submission's id, and the one that resumes it."""
    if resume and (earlier := _made_already(connection, parcel, resume)):
        return earlier, resume
    path = phase_path(parcel.target)
    connection.request("POST", f"{path}/submissions/check", json=parcel.plan.model_dump(mode="json"))
    with scratch_folder() as scratch:
        is_stored = parcel.details.form == "container" and parcel.source.startswith(STORED)
        transfer = None if is_stored else _begin(connection, parcel, scratch, resume)
        key = transfer.status.id if transfer else resume or secrets.token_hex(12)
        write_atomically(_note_of(key), connection.url.encode())
        print(f"If the connection is cut, add --resume {key} to this command.", file=sys.stderr)
        try:
            request = SubmissionRequest(
                **dict(parcel.details),
                model=_extra(connection, UploadKind.MODEL, parcel.model, parcel),
                supplement=_extra(connection, UploadKind.SUPPLEMENT, parcel.supplement, parcel),
                upload=transfer.finish() if transfer else _stored_id(parcel.source),
                request_key=key,
            )
            submission = connection.send("POST", f"{path}/submissions", request, SubmissionView)
        except Unreachable as outage:
            raise Refusal(f"{outage} Nothing that arrived is lost: continue with --resume {key}.") from None
    if transfer and parcel.details.form == "container":
        print(f"The server keeps this image. To send it again: --image {STORED}{request.upload}", file=sys.stderr)
    return submission.id, key


def _made_already(connection: Connection, parcel: Parcel, resume: str) -> str | None:
    made = connection.get(
        f"/submissions?request_key={quote(resume, safe='', errors='replace')}", list[SubmissionSummary]
    )
    if not made:
        return None
    earlier = made[0]
    asked = ("/".join(split_target(parcel.target)), parcel.details.name, parcel.details.try_out)
    if (earlier.target, earlier.name, earlier.try_out) != asked:
        what = "try-out" if earlier.try_out else "submission"
        raise Refusal(
            f'{resume} is the {what} "{earlier.name}" to {earlier.target}. For a new one, leave --resume out.'
        )
    return earlier.id


def _begin(connection: Connection, parcel: Parcel, scratch: Path, resume: str | None) -> Transfer:
    if resume:
        try:
            connection.get(f"/uploads/{quote(resume, safe='', errors='replace')}", UploadStatus)
        except Refused:
            raise Refusal(f'Your account has no upload "{resume}" at {connection.url}. Leave --resume out.') from None
    if parcel.details.form == "container":
        return begin_image(connection, UploadKind.IMAGE, parcel.source, scratch, parcel.destination)
    source = Path(parcel.source).expanduser()
    rules = connection.get(f"{phase_path(parcel.target)}/rules", PhaseRules)
    files = prediction_files(source, rules, parcel.details, scratch)
    return begin_transfer(connection, UploadKind.PREDICTIONS, files, source.absolute().name, parcel.destination)


def _stored_id(source: str) -> str:
    if not 0 < len(upload_id := source.removeprefix(STORED).strip()) <= 100:
        raise Refusal(f'"{source}" names no upload. Your account page lists their ids.')
    return upload_id


def _extra(connection: Connection, kind: UploadKind, source: str | Path | None, parcel: Parcel) -> str | None:
    if isinstance(source, str) and source.startswith(STORED):
        return _stored_id(source)
    return upload_path(connection, kind, Path(source).expanduser(), parcel.destination) if source else None
