import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import Method, find_method
from fidopt.contracts.runs import Limits
from fidopt.corpus.build import build_dataset
from fidopt.corpus.built import open_dataset
from fidopt.local.score import export
from fidopt.pipeline.algorithms import Algorithm, prepare_method
from fidopt.pipeline.files import files_under
from fidopt.pipeline.run import run_case
from fidopt.pipeline.stage import stage_case, with_atlases
from fidopt.sandbox.base import Program
from tests.support.datasets import build_simulated

ECHO = 'printf "%s\\n" "${@##*/}" "$FIDOPT_REGISTRATION" "$FIDOPT_VARIANT" "$FIDOPT_SETTINGS"'


@pytest.fixture
def one_case(workspace):
    """Builds a dataset of one case, `secret_name`, from SimpleITK images by their roles."""

    def build(files, *, nifti=False, **keys):
        (case := workspace / "datasets" / "own" / "secret_name").mkdir(parents=True)
        for role, image in files.items():
            image.SetMetaData("descrip", "secret header")
            sitk.WriteImage(image, case / f"{role}.nii")
        descriptor = {"spdx": "CC0-1.0", "source": {"layout": {role: f"{role}.nii" for role in files}}} | keys
        (case.parent / "dataset.json").write_text(json.dumps(descriptor))
        return export(build_dataset("own", nifti=nifti), workspace / "truth")

    return build


def noise(*shape, vector=False):
    return sitk.GetImageFromArray(np.random.default_rng(0).integers(1, 200, shape, np.uint8), isVector=vector)


def printed(sandbox, algorithm, cases, case_id, folder):
    run_case(sandbox, algorithm, cases, case_id, folder, Limits())
    return (folder / "stdout.log").read_text().splitlines()


@pytest.mark.parametrize("nifti", [False, True])
def test_the_input_holds_no_truth_no_name_and_no_header_text(workspace, one_case, nifti):
    image = noise(5, 6, 7, 2, vector=True)
    files = {"image": image, "labels": noise(5, 6, 7) > 100}
    cases = one_case(files, nifti=nifti, modalities=["mr"], channels=["t1", "flair"])

    stage_case(cases, "secret_name", folder := workspace / "input")

    assert sorted(file.name for file in folder.iterdir()) == ["case.json", "image.nii.gz", "inputs.json"]
    for file in folder.iterdir():
        assert b"secret" not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes())
    assert np.array_equal(*map(sitk.GetArrayFromImage, (sitk.ReadImage(folder / "image.nii.gz"), image)))
    assert json.loads((folder / "case.json").read_text())["channels"] == ["t1", "flair"]


def test_a_rigid_colour_pair_in_2d_with_only_a_moving_mask(workspace, one_case, add_method, sandbox):
    files = {
        "fixed": noise(8, 9, 3, vector=True),
        "moving": noise(8, 9, 3, vector=True),
        "moving_mask": noise(8, 9) > 9,
    }
    files |= {f"{side}_labels": noise(8, 9) > 100 for side in ("fixed", "moving")}
    cases = one_case(files, modalities=["photo", "fundus"], dimension=2, unit="px", registration="rigid")
    add_method("echo", ECHO, variants={"v": {"settings": "a='1 2' $b", "source": "a paper"}})

    lines = printed(sandbox, prepare_method(sandbox, find_method("echo@v")), cases, "secret_name", workspace / "run")

    arguments = ["fixed.nii.gz", "moving.nii.gz", "output", "photo", "fundus", "", "moving_mask.nii.gz"]
    assert lines == [*arguments, "rigid", "v", "a='1 2' $b"]
    fixed = sitk.ReadImage(workspace / "run" / "input" / "fixed.nii.gz")
    assert (fixed.GetSize(), fixed.GetNumberOfComponentsPerPixel()) == ((9, 8), 3)


@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("segmentation", ["image.nii.gz", "output", "ct"]),
        ("synthesis", ["image.nii.gz", "output", "mr", "ct", "mask.nii.gz"]),
    ],
)
def test_the_arguments_of_the_other_tasks(workspace, add_method, sandbox, task, arguments):
    cases = export(build_simulated(task, cases=1), workspace / "truth")
    add_method("echo", ECHO + "\r\n", task=task)
    algorithm = prepare_method(sandbox, find_method("echo"))
    assert printed(sandbox, algorithm, cases, "case_00", workspace / "run") == [*arguments, "deformable", "", ""]


def test_a_large_image_comes_at_the_finest_level_that_fits(workspace, one_case, add_method, sandbox):
    files = {"image": noise(600, 1000), "mask": noise(600, 1000) > 9, "labels": noise(600, 1000) > 100}
    cases = one_case(files, modalities=["brightfield"], dimension=2, unit="px", large=True)

    for number, (keys, size) in enumerate(
        [
            ({}, (1000, 600)),
            ({"max_voxels": 150_000}, (500, 300)),
            ({"max_side": 499}, (250, 150)),
            ({"max_side": 200}, (125, 75)),
        ]
    ):
        stage_case(
            cases, "secret_name", folder := workspace / str(number), Algorithm(Program(), Method(title="m", **keys))
        )
        for image in (sitk.ReadImage(folder / name) for name in ("image.nii.gz", "mask.nii.gz")):
            assert (image.GetSize(), image.GetSpacing()) == (size, (1000 / size[0],) * 2)

    add_method("echo", ECHO, task="segmentation", ome_zarr=True)
    lines = printed(sandbox, prepare_method(sandbox, find_method("echo")), cases, "secret_name", workspace / "run")
    assert lines[:4] == ["image.ome.zarr", "output", "brightfield", "mask.ome.zarr"]
    assert not any(b"secret" in file.read_bytes() for file in files_under(workspace / "run" / "input"))


def test_the_atlases_never_hold_the_patient_being_run(workspace, add_method, sandbox):
    build_simulated("segmentation", cases=1, development=3, patients={"dev_00": "twice", "dev_02": "twice"})
    development = export(open_dataset("tiny_segmentation", "development"), workspace / "truth")
    add_method("lister", 'cd "$FIDOPT_MODEL"; ls -d */* *.json', task="segmentation", atlases=True)
    algorithm = prepare_method(sandbox, find_method("lister"))
    algorithm = with_atlases(algorithm, development, workspace / "atlases")

    lines = printed(sandbox, algorithm, development, "dev_00", workspace / "run")

    assert lines == ["001/image.nii.gz", "001/labels.nii.gz", "terminology.json"]
    given, original = (f"{folder}/labels.nii.gz" for folder in ("run/model/001", "datasets/tiny_segmentation/dev_01"))
    assert np.array_equal(*(sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in (given, original)))


def test_setup_runs_once_in_a_copy_and_again_after_a_failure_or_an_edit(workspace, add_method, sandbox):
    setup = f"echo >> {workspace}/setups; touch tool; ls {workspace}/mirror"
    folder = add_method("installed", "", setup)
    with pytest.raises(Refusal, match=r"(?s)setup\.sh of installed exited.*No such file"):
        prepare_method(sandbox, find_method("installed"))
    (workspace / "mirror").touch()

    programs = [prepare_method(sandbox, find_method("installed")).program for _ in range(2)]
    add_method("installed", "", setup + " # a later version")

    assert programs[0] == programs[1] != prepare_method(sandbox, find_method("installed")).program
    assert len((workspace / "setups").read_text()) == 3
    assert not (folder / "tool").exists()

    forgotten = Path(programs[0].command[-1]).parent
    os.utime(forgotten / ".ready", (0, 0))
    prepare_method(sandbox, find_method("identity"))
    assert not forgotten.exists()
    assert len(list(forgotten.parent.iterdir())) == 2
