"""Whatever is done to a file, its parser reads it or refuses it. No other exception, and no warning, comes out."""

import gzip
import io
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.acceptance import AcceptItem, AcceptRequest, Geometry
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.tasks import Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import to_itk
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.zfp import write_field
from fidopt.tasks import task_interface
from fidopt_evaluation.accept import accept_item
from tests.scoring.trials import run_accept, write_files
from tests.support.grids import random_grid

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
GRID = random_grid(np.random.default_rng(0), 3, (4, 7))
FIELD = Volume(np.random.default_rng(0).normal(size=(*GRID.shape, 3)).astype("f4"), GRID)
LABELS = Volume((FIELD.read()[..., 0] > 0).astype("u1"), GRID)
TOKENS = [
    b"\xff" * 8,
    bytes(8),
    b"\0\0\xc0\x7f",
    b"\0\0\x80\x7f",
    b"\xff\x7f",
    b"\xff\xff\x7f\x7f",
    b"-1",
    b"1e999",
    b"[",
    b'"',
    b"9" * 30,
]
ROUNDS = pytest.mark.parametrize("rounds", [150, pytest.param(2000, marks=pytest.mark.full)])


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, token = (
            rng.integers(min(len(content), rng.choice([130, 560, 1 << 20])) + 1),
            TOKENS[rng.integers(len(TOKENS))],
        )
        kind = rng.choice(["byte", "overwrite", "insert", "cut"], p=[0.45, 0.4, 0.1, 0.05])
        length = {"byte": 1, "overwrite": len(token), "insert": 0, "cut": len(content)}[kind]
        content[at : at + length] = {"byte": rng.bytes(1), "cut": b""}.get(kind, token)
    return bytes(content)


def seed_files(folder, kind):
    """Valid outputs, and the request that accepts them."""
    folder.mkdir()
    request = {"interface": task_interface(Task.SEGMENTATION if kind == "labels" else Task.REGISTRATION)}
    if kind == "zfp":
        write_field(folder / "DVF.zfp.zarr", FIELD)
    elif kind == "npz":
        np.savez(file := io.BytesIO(), FIELD.read().transpose(2, 1, 0, 3))
        write_files(folder, {"DVF.npz": file.getvalue()})
    else:
        write_nifti(folder / "plain.nii", LABELS if kind == "labels" else FIELD)
        content = (folder / "plain.nii").read_bytes()
        content = (
            nib.Nifti2Image.from_image(nib.Nifti1Image.from_bytes(content)).to_bytes() if kind == "nifti2" else content
        )
        (folder / "plain.nii").unlink()
        files = {"SEG.nii.gz": content, "terminology.json": {"1": "spleen"}} if kind == "labels" else {}
        write_files(folder, files or {"DVF.nii.gz": gzip.compress(content) if kind == "gzip" else content})
    return AcceptRequest(items=[], voxels=kind == "npz", large=kind == "large", **request)


@ROUNDS
@pytest.mark.parametrize("kind", ["nifti1", "nifti2", "gzip", "large", "labels", "npz", "zfp"])
def test_a_damaged_output_is_accepted_or_refused(tmp_path, kind, rounds):
    rng, request = np.random.default_rng(rounds), seed_files(tmp_path / "in", kind)
    item = AcceptItem(folder="in", grid=Geometry.model_validate(GRID), moving_grid=Geometry.model_validate(GRID))
    files = sorted(path for path in (tmp_path / "in").rglob("*") if path.is_file())
    assert accept_item(request, item, tmp_path / "in", tmp_path / "out") is None
    refused = 0
    for _ in range(rounds):
        path = files[rng.integers(len(files))]
        path.write_bytes(mutated(original := path.read_bytes(), rng))
        shutil.rmtree(tmp_path / "out")
        refused += accept_item(request, item, tmp_path / "in", tmp_path / "out") is not None
        path.write_bytes(original)
    assert refused > rounds / 5


@pytest.mark.parametrize("rounds", [25, pytest.param(250, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["a.mha", "a.tif"])
def test_a_damaged_image_of_an_organisers_socket_fails_only_its_case(tmp_path, name, rounds):
    rng, socket = np.random.default_rng(rounds), Socket(slug="mask", kind="segmentation", relative_path="")
    sitk.WriteImage(to_itk(LABELS), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    items = [{name: each} for each in (content, *(mutated(content, rng) for _ in range(rounds)))]
    good, *others = run_accept(tmp_path, items, interface=Interface(inputs=[socket], outputs=[socket]))
    assert good.is_dir()
    assert any(hasattr(result, "cause") for result in others)
