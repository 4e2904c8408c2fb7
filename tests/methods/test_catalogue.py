"""The catalogue on real images, scored with SimpleITK and NumPy. benchmarks/catalogue.py runs every case."""

import os
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.contracts.methods import find_method
from fidopt.corpus.build import build_dataset
from fidopt.imaging.itk import to_itk
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.volumes import open_volume
from fidopt.local.check import CheckOptions, check_method
from fidopt.pipeline.method_folders import set_up_method

HEAVY = ["ants", "convexadam", "elastix", "greedy", "niftyreg"]


def heavy(*names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


def run(name, *arguments, **variables):
    variables = {"FIDOPT_PYTHON": sys.executable} | {
        f"FIDOPT_{key.upper()}": str(value) for key, value in variables.items()
    }
    script = set_up_method(find_method(name)) / "run.sh"
    return subprocess.run(["bash", script, *arguments], env=os.environ | variables, capture_output=True, text=True)


def register(name, fixed, moving, folder, *masks, modalities=("mr", "mr"), **variables):
    result = run(name, fixed, moving, folder, *modalities, *masks, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return sitk.DisplacementFieldTransform(sitk.ReadImage(folder / "DVF.nii.gz", sitk.sitkVectorFloat64))


def dice(first, second, labels):
    first, second = map(sitk.GetArrayFromImage, (first, second))
    return np.mean(
        [2 * ((first == k) & (second == k)).sum() / ((first == k).sum() + (second == k).sum()) for k in labels]
    )


def landmark_error(transform, fixed, moving):
    return np.linalg.norm([transform.TransformPoint(point) for point in fixed.tolist()] - moving, axis=1).mean()


def shrunk_case(dataset, case, factor, folder):
    """The paths of a built case's two images, made smaller to save time, and its two sets of landmarks."""
    files = dataset.cases[case].files
    for side in ("fixed", "moving"):
        image = to_itk(open_volume(files[side]))
        sitk.WriteImage(sitk.BinShrink(image, [factor] * image.GetDimension()), folder / f"{side}.nii.gz")
    return [folder / "fixed.nii.gz", folder / "moving.nii.gz"], [
        read_landmarks(files[f"{side}_landmarks"]) for side in ("fixed", "moving")
    ]


@pytest.fixture
def crops(real_data):
    folder = real_data / "msd_hippocampus"
    return [(image, folder / "labels" / image.name) for image in sorted((folder / "images").iterdir())]


@pytest.fixture(scope="module")
def brains(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("brains")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIDOPT_DATA", str(folder / "data"))
        return shrunk_case(build_dataset("MNI_AFIDs", real_data / "mni_afids"), 0, 3, folder)


@pytest.mark.parametrize("name", ["demons", *heavy(*HEAVY, "atropos")])
def test_a_method_passes_its_check(workspace, name):
    verdict = check_method(find_method(name), CheckOptions())
    assert verdict.passed, verdict.lines


@pytest.mark.parametrize("name", ["demons", *heavy(*HEAVY)])
def test_a_registration_brings_two_hippocampi_together(tmp_path, crops, name):
    (fixed, fixed_labels), (moving, moving_labels) = crops[6], crops[31]
    fixed_labels, moving_labels = map(sitk.ReadImage, (fixed_labels, moving_labels))
    before, after = (
        dice(fixed_labels, sitk.Resample(moving_labels, fixed_labels, transform, sitk.sitkNearestNeighbor), (1, 2))
        for transform in (sitk.Transform(), register(name, fixed, moving, tmp_path))
    )
    assert before < 0.45
    assert after > (0.72 if name == "demons" else 0.62)


@pytest.mark.parametrize("name", heavy("demons", *HEAVY))
def test_a_registration_brings_real_landmarks_closer(tmp_path, brains, name):
    images, landmarks = brains
    assert landmark_error(sitk.Transform(), *landmarks) == pytest.approx(4.050, abs=0.001)
    assert landmark_error(register(name, *images, tmp_path), *landmarks) < 4.0


@pytest.mark.parametrize("name", heavy("ants", "elastix", "greedy", "niftyreg"))
def test_a_rigid_stage_turns_a_colour_image_back_within_masks(workspace, real_data, name):
    (fixed, moving), (points, _) = shrunk_case(
        build_dataset("CIMA_Histology", real_data / "histology_landmarks"), 0, 4, workspace
    )
    image, turn = sitk.ReadImage(fixed), sitk.Euler2DTransform((446, 330), 0.06, (9, -6))
    sitk.WriteImage(sitk.Resample(image, turn.GetInverse(), useNearestNeighborExtrapolator=True), moving)
    mask = sitk.Image(image.GetSize(), sitk.sitkUInt8)
    mask.CopyInformation(image)
    mask[10:-10, 10:-10] = 1
    sitk.WriteImage(mask, workspace / "mask.nii.gz")
    found = register(name, fixed, moving, workspace, *[workspace / "mask.nii.gz"] * 2, registration="rigid")
    assert landmark_error(found, points, np.array([turn.TransformPoint(point) for point in points.tolist()])) < 2


@pytest.mark.parametrize("name", heavy("ants", "elastix", "greedy", "niftyreg"))
def test_a_registration_brings_two_stains_closer(workspace, real_data, name):
    # The two that compare colours need the slides' full size: on a third of it they end further off than they began.
    factor = 1 if name in {"greedy", "niftyreg"} else 3
    slides = build_dataset("CIMA_Histology", real_data / "histology_landmarks")
    images, landmarks = shrunk_case(slides, 0, factor, workspace)
    assert landmark_error(register(name, *images, workspace, modalities=["brightfield"] * 2), *landmarks) < 0.9 * 19.82


def test_a_misspelt_setting_lists_the_right_ones(tmp_path, crops):
    result = run("demons", crops[0][0], crops[1][0], tmp_path, "mr", "mr", settings="sigma=2 level=1")
    assert result.returncode == 1
    assert '"level=1". The settings, with their defaults, are: levels=3' in result.stderr


def test_atlases_segment_a_hippocampus(tmp_path, crops):
    for number, files in enumerate(crops[1:6]):
        (tmp_path / str(number)).mkdir()
        for role, file in zip(("image", "labels"), files, strict=True):
            (tmp_path / str(number) / f"{role}.nii.gz").symlink_to(file)
    (tmp_path / "terminology.json").write_text('{"1": "anterior", "2": "posterior"}')
    (output := tmp_path / "output").mkdir()
    assert run("multi_atlas", crops[0][0], output, "mr", model=tmp_path).returncode == 0
    assert dice(sitk.ReadImage(crops[0][1]), sitk.ReadImage(output / "SEG.nii.gz"), (1, 2)) > 0.75


def test_the_ramp_beats_a_constant_at_each_real_median_by_a_tenth(tmp_path, real_data):
    errors = []
    for patient in ("002", "008", "015", "024", "025"):
        folder = real_data / "sts_mr_ct" / f"STS_{patient}"
        source = folder / "MR_T1_image.nii.gz"
        ct = sitk.Resample(
            sitk.ReadImage(folder / "CT_image.nii.gz"), sitk.ReadImage(source), interpolator=sitk.sitkNearestNeighbor
        )
        sitk.WriteImage(ct > -500, tmp_path / "mask.nii.gz")
        assert run("mr_to_ct", source, tmp_path, "mr", "ct", tmp_path / "mask.nii.gz").returncode == 0
        real, synthetic = map(sitk.GetArrayFromImage, (ct, sitk.ReadImage(tmp_path / "SYN.nii.gz")))
        real, synthetic = real[real > -500], synthetic[real > -500]
        errors.append([np.abs(real - synthetic).mean(), np.abs(real - np.median(real)).mean()])
    ramp, constant = np.mean(errors, axis=0)
    assert ramp < 0.9 * constant


def test_the_bias_field_is_what_the_mixture_adds_to_thresholds(tmp_path):
    tissues = np.random.default_rng(0).integers(1, 4, (8, 8, 8)).repeat(3, 0).repeat(3, 1).repeat(3, 2)
    truth, biased = sitk.GetImageFromArray(tissues), (50 + 100 * tissues) * np.linspace(0.75, 1.25, 24)
    sitk.WriteImage(
        sitk.GetImageFromArray(biased + np.random.default_rng(1).normal(0, 5, biased.shape)), tmp_path / "image.nii.gz"
    )
    sitk.WriteImage(truth > 0, tmp_path / "mask.nii.gz")
    scores = {}
    for name in ("tissue_otsu", "tissue_em"):
        assert run(name, tmp_path / "image.nii.gz", tmp_path, "mr", tmp_path / "mask.nii.gz").returncode == 0
        scores[name] = dice(truth, sitk.ReadImage(tmp_path / "SEG.nii.gz"), (1, 2, 3))
    assert 0.7 < scores["tissue_otsu"] < 0.9 < 0.99 < scores["tissue_em"]
