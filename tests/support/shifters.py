"""A registration that answers with a constant shift, or misbehaves as its plan says. It needs only Python.

On the simulated datasets its TRE is the distance from its shift to the true one, which no scorer is needed to know.
"""

import gzip
import hashlib
import io
import json
import math
import tarfile
import tempfile
import uuid
from pathlib import Path

import numpy as np
from sqlalchemy import select

from fidopt.client.connection import Connection
from fidopt.client.images import begin_image
from fidopt.client.uploading import Destination, upload_path
from fidopt.contracts.submissions import phase_path
from fidopt.contracts.uploads import UploadKind
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt_server.accounts.accounts import account_named
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Form, Purpose, Submission
from fidopt_server.submissions.flow import start_submission
from tests.support.challenges import open_challenge
from tests.support.datasets import GRID, SHIFT, build_simulated, phantom

SCRIPT = """
import gzip, hashlib, json, os, struct, sys, time
inputs, output = os.environ["FIDOPT_INPUT"], os.environ["FIDOPT_OUTPUT"]
plan = json.load(open(os.environ["FIDOPT_MODEL"] + "/plan.json"))
image = gzip.open(inputs + "/fixed.nii.gz").read()
header, voxels = bytearray(image[:352]), image[352:]
misdeed = plan.get("misdeeds", {}).get(hashlib.sha256(voxels).hexdigest(), plan.get("misdeed"))
print("GPU", os.environ.get("CUDA_VISIBLE_DEVICES"), plan.get("say"), flush=True)
time.sleep(600 if misdeed == "hang" else plan.get("sleep", 0))
if misdeed == "tell":
    told = [open(inputs + "/" + name, "rb").read() for name in ("inputs.json", "case.json")]
    sys.exit(f"{plan['say']}-{hashlib.sha256(voxels).hexdigest()} {header} {told} {os.listdir(inputs)}")
if misdeed == "crash":
    sys.exit(41)
if misdeed == "devour":
    hoard = b"x" * 2**31
if misdeed != "nothing":
    size = struct.unpack_from("<3h", header, 42)
    struct.pack_into("<8h", header, 40, 5, *size, 1, 3, 1, 1)
    struct.pack_into("<3h", header, 68, 1007, 16, 32)
    shift = [float("nan")] * 3 if misdeed == "nan" else plan.get("shift", [0, 0, 0])
    field = b"".join(struct.pack("<f", component) * (len(voxels) // 4) for component in shift)
    open(output + "/DVF.nii.gz", "wb").write(gzip.compress(bytes(header) + field, 1))
"""


def true_error(shift):
    return math.dist(shift, SHIFT)


def fingerprint(case_number):
    """How the script knows a case of a simulated dataset, which nothing in its input names."""
    return hashlib.sha256(phantom([0, case_number])[0].read().tobytes()).hexdigest()


class Shifter:
    """One account's uploaded container. Each submission's plan travels as its model."""

    def __init__(self, server, token, image, target):
        self.connection, self.target = Connection(server.url, token), target
        with tempfile.TemporaryDirectory() as scratch:
            self.upload = begin_image(
                self.connection, UploadKind.IMAGE, image, Path(scratch), Destination(target)
            ).finish()

    def submit(self, *, target=None, try_out=False, **plan):
        target, content = target or self.target, json.dumps(plan).encode()
        with tempfile.TemporaryDirectory() as scratch:
            with tarfile.open(model := Path(scratch) / "model.tar.gz", "w:gz") as archive:
                member = tarfile.TarInfo("plan.json")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            model_id = upload_path(self.connection, UploadKind.MODEL, model, Destination(target, try_out))
        request = {"name": "shifter", "form": "container", "upload": self.upload, "model": model_id, "try_out": try_out}
        path = f"{phase_path(target)}/submissions"
        return self.connection.request("POST", path, json=request | {"request_key": uuid.uuid4().hex}).json()["id"]


def submit_fields(connection, target, shift, cases, mark=0):
    """The same answer as uploaded predictions. Another `mark` gives other bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        write_nifti(field := Path(scratch, "field.nii"), Volume(np.full((*GRID.shape, 3), shift, np.float32), GRID))
        (folder := Path(scratch, "fields")).mkdir()
        for number in range(1, cases + 1):
            (folder / f"case-{number:04}.nii.gz").write_bytes(gzip.compress(field.read_bytes(), 1, mtime=mark))
        return submit_predictions(connection, target, folder)


def submit_predictions(connection, target, path):
    upload = upload_path(connection, UploadKind.PREDICTIONS, path, Destination(target))
    request = {"name": "shifter", "form": "predictions", "upload": upload, "request_key": uuid.uuid4().hex}
    return connection.request("POST", f"{phase_path(target)}/submissions", json=request).json()["id"]


def submit_method(server, account, target, *, device="cpu", **plan):
    """The same script as a method in the server's folder, for workers that have no Docker."""
    folder = server.folder / "methods" / f"shifter-{len(list(server.folder.glob('methods/*')))}"
    folder.mkdir(parents=True)
    files = {
        "method.json": json.dumps({"title": "Shifter", "licence": "MIT", "device": device}),
        "plan.json": json.dumps(plan),
        "main.py": SCRIPT,
        "setup.sh": "",
        "run.sh": 'export FIDOPT_MODEL=$(dirname "$0"); exec "$FIDOPT_PYTHON" -S "$FIDOPT_MODEL/main.py"',
    }
    for name, content in files.items():
        (folder / name).write_text(content)
    with server.site.writing() as session:
        submission = Submission(
            phase=find_phase(session, *target.split("/")),
            account_id=account_named(session, account).id,
            purpose=Purpose.SCORED,
            form=Form.METHOD,
            name=folder.name,
        )
        session.add(submission)
        start_submission(session, submission)
    return submission.id


def host_phases(server, phases, **dataset):
    """Opens the challenge `trial`, whose phases share one simulated dataset and differ in the settings given."""
    shared = {"cases": {"dataset": "pairs"}, "submission": {"limit": 10_000, "attempts": 10_000}}
    listed = [
        {"slug": slug, "title": slug, **shared, "resources": {"memory_gb": 0.25}} | own for slug, own in phases.items()
    ]
    with server.environment():
        build_simulated("registration", "pairs", root=server.folder, spdx="LicenseRef-private", **dataset)
        return open_challenge(server.site, {"slug": "trial", "title": "Trial", "phases": listed})


def rows_of(server, table, submission_id, **equal):
    with server.site.reading() as session:
        return session.scalars(select(table).filter_by(submission_id=submission_id, **equal)).all()
