"""Settings that do not fit the data are caught by the build. Every image here is simulated."""

import numpy as np
import pytest

from fidopt.corpus.build import build_dataset
from fidopt.imaging.geometry import Volume
from fidopt.imaging.otsu import scored_body
from tests.support.datasets import GRID, build_simulated

RADIUS = np.linalg.norm(np.indices(GRID.shape)[1:] - np.reshape([11.5, 13.5], (2, 1, 1, 1)), axis=0)
BODY = RADIUS < 7
RAMP = np.indices(GRID.shape)[2] / 27
CT = np.where(BODY, 80 * RAMP, -1000)
PADDED = np.where(RADIUS > 12, -3024, CT)


def synthesis(provider, modality, target, mask=None, **keys):
    volumes = {"image": np.float32(target.shape[-1] + np.zeros(target.shape)), "target": np.float32(target)}
    volumes |= {} if mask is None else {"mask": np.uint8(mask)}
    for role, voxels in volumes.items():
        provider.image(f"a/{role}.mha", voxels)
    provider.describe({role: f"{role}.mha" for role in volumes}, modalities=["mr", modality], **keys)


@pytest.mark.parametrize(
    ("modality", "target", "mask", "said"),
    [
        ("mr", BODY * (1 + RAMP) * 1500, None, None),
        ("ct", CT, None, None),
        ("ct", PADDED, None, None),
        ("ct", PADDED, BODY, None),
        ("mr", BODY * RAMP / RAMP[BODY].max(), BODY, "Set it to about 1: a"),
        ("mr", (RAMP - 0.5) * 6, BODY, "Set it to about 6: a"),
        ("pet", RAMP * 255, BODY, "Set it to about 255: a"),
        ("mr", RAMP * 9000, BODY, "raise it to 9000 or more"),
        ("ct", CT / 1000, BODY, "seems normalised"),
        ("ct", PADDED, RADIUS < 14, "mask takes in the padding"),
        ("ct", PADDED.clip(-1024), None, "takes in air"),
        ("cbct", PADDED, BODY, "starts at the target's padding"),
        ("ct", np.where(BODY, 1200, 100 * RAMP - 50), None, "leaves soft tissue out"),
        ("mr", np.where(BODY, 100 * RAMP, 3000), None, "background is bright"),
    ],
)
def test_a_target_that_does_not_fit_the_settings_is_warned_of(provider, modality, target, mask, said):
    synthesis(provider, modality, target, mask)
    provider.build()
    assert said in provider.warnings if said else not provider.warnings


def test_the_suggested_range_ends_the_warning_without_the_providers_files(provider, tmp_path):
    synthesis(provider, "mr", RAMP, BODY)
    provider.build()
    (provider.folder / "a").rename(tmp_path / "a")
    provider.build(None)
    assert "far wider" in provider.warnings
    provider.edit(truth={"dynamic_range": 1})
    provider.build(None)
    assert not provider.warnings


def test_a_derived_synthesis_is_checked_too(workspace):
    build_simulated("registration", "pairs", cases=1)
    (folder := workspace / "datasets" / "derived").mkdir()
    (folder / "dataset.json").write_text('{"from": {"dataset": "pairs", "source": "fixed", "target": "moving"}}')
    lines = []
    build_dataset("derived", progress=lines.append)
    assert "far wider" in lines[0]


@pytest.mark.parametrize(
    ("target", "mask", "said"),
    [
        (CT[:6], None, r"SSIM needs 7 voxels along each axis, and the target's size is (28, 24, 6)"),
        (CT[:, 12:13], None, '"dimension": 2'),
        (CT, np.indices(GRID.shape)[0] > 16, "3 or more voxels from every face"),
        (CT * 0 - 5, None, "no Otsu body"),
    ],
)
def test_a_target_that_cannot_be_scored_is_refused(provider, target, mask, said):
    synthesis(provider, "ct", target, mask)
    assert said in provider.refusal()


@pytest.mark.parametrize("padding", [-1500, -2000, -2048, -3024, -32768])
def test_the_body_of_a_padded_ct_is_that_of_one_with_air_in_its_corners(padding):
    padded = Volume(np.int16(np.where(RADIUS > 12, padding, CT)), GRID)
    assert (scored_body(padded, "ct")[...] == BODY).all()


@pytest.mark.parametrize("axis", range(3))
def test_a_single_slice_needs_a_2d_dataset(provider, axis):
    labels = np.expand_dims(np.uint8(BODY[0]), axis)
    provider.image("a/image.nii.gz", labels * 9)
    provider.image("a/labels.nii.gz", labels)
    provider.describe({"image": "image.nii.gz", "labels": "labels.nii.gz"})
    assert '"dimension": 2' in provider.refusal()
    provider.edit(dimension=2)
    assert sorted(provider.build().cases[0].grid("labels").size) == [24, 28]


@pytest.mark.parametrize(
    ("spacing", "said"),
    [(0.01, "a poor outline gets a high NSD"), (0.4, None), (3, None), (8, "surfaces that coincide")],
)
def test_the_default_tolerance_is_warned_of_where_voxels_are_far_from_a_millimetre(provider, spacing, said):
    provider.image("a/image.mha", np.float32(CT), [spacing] * 3)
    provider.image("a/labels.mha", np.uint8(BODY), [spacing] * 3)
    provider.describe({"image": "image.mha", "labels": "labels.mha"})
    provider.build()
    assert said in provider.warnings if said else not provider.warnings
    provider.edit(truth={"tolerance_mm": 2 * spacing})
    provider.build()
    assert not provider.warnings
