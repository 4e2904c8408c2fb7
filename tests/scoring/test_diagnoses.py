"""An output that is worse than doing nothing gets the name of its mistake. Every case here is simulated."""

import numpy as np
import pytest

from fidopt.contracts.rows import diagnoses
from fidopt.imaging.geometry import Volume
from fidopt.tasks.phantom import voxel_centres
from tests.support.datasets import GRID, SHIFT, phantom

NAMES = {1: "spleen", 2: "liver"}
IMAGE, LABELS, LANDMARKS = phantom(0)
TRUE = np.full((*GRID.shape, 3), SHIFT)
ROUGH = 0.8 * TRUE + np.random.default_rng(0).normal(0, 0.3, TRUE.shape)
"""As a real method finds it: too short, and noisy."""


def kind_of(row):
    assert row["status"] == "ok", row
    return row.get("diagnosis", {}).get("kind")


@pytest.mark.parametrize("by", ["landmarks", "labels"])
@pytest.mark.parametrize(
    ("field", "kind"),
    [
        (ROUGH, None),
        (0 * TRUE, None),
        (-ROUGH, "inverse"),
        (ROUGH * (-1, -1, 1), "ras"),
        (ROUGH + voxel_centres(GRID), "positions"),
        (voxel_centres(GRID), "positions"),
        (0 * TRUE + (0, 9, 0), "unknown"),
    ],
)
def test_a_field(trial, by, field, kind):
    moving, moving_labels, moving_landmarks = phantom(0, SHIFT)
    truth = {"landmarks": (LANDMARKS, moving_landmarks), "labels": (LABELS, moving_labels)}[by]
    outputs = {"DVF.nii.gz": Volume(np.float32(field), GRID)}
    trial.add(outputs, fixed=IMAGE, moving=moving, **{f"fixed_{by}": truth[0], f"moving_{by}": truth[1]})
    assert kind_of(trial.rows("registration")[0]) == kind


@pytest.mark.parametrize(
    ("voxels", "names", "kind", "said"),
    [
        (LABELS.read(), NAMES | {3: "aorta"}, None, ""),
        (LABELS.read() * 0, NAMES, None, ""),
        (LABELS.read() % 2, {1: "Spleen"}, None, ""),
        (LABELS.read(), {1: "liver", 2: "spleen"}, "swapped-ids", 'its "spleen" lies on the ground truth\'s "liver"'),
        (LABELS.read(), {1: "Milz", 2: "Leber"}, "names", '"Leber" for "liver"'),
        (LABELS.read(), {1: "class_1", 2: "class_2"}, "names", "is one of the dataset's (spleen, liver)"),
        (LABELS.read(), {1: "splen", 2: "liver"}, "names", '"splen" for "spleen"'),
        (np.roll(LABELS.read(), 10, axis=0), NAMES, "unknown", "overlaps no structure"),
    ],
)
def test_a_label_map(trial, voxels, names, kind, said):
    trial.add({"SEG.nii.gz": Volume(voxels, GRID), "terminology.json": names}, image=IMAGE, labels=LABELS)
    (row,) = trial.rows("segmentation", labels=NAMES)
    assert kind_of(row) == kind
    assert said in row.get("diagnosis", {}).get("message", "")


CT = 4 * IMAGE.read() - 1000


@pytest.mark.parametrize(
    ("voxels", "kind", "said"),
    [
        (CT + 30, None, ""),
        (CT * 0, None, ""),
        ((CT + 1024) / 4095, "intensity-scale", "still normalised. Convert it to Hounsfield units"),
        ((CT - CT.mean()) / CT.std(), "intensity-scale", "still normalised"),
        (CT + 1024, "intensity-scale", "1 * output -1024"),
        (np.random.default_rng(0).normal(0, 500, GRID.shape), "unknown", "no better than a constant"),
    ],
)
def test_a_synthetic_ct(trial, voxels, kind, said):
    body = Volume(np.uint8(IMAGE.read() > 60), GRID)
    trial.add({"SYN.nii.gz": Volume(np.float32(voxels), GRID)}, image=IMAGE, target=Volume(CT, GRID), mask=body)
    (row,) = trial.rows("synthesis")
    assert kind_of(row) == kind
    assert said in row.get("diagnosis", {}).get("message", "")


def test_a_bad_case_that_nothing_explains_is_mentioned_only_when_most_real_cases_are_like_it():
    odd, flipped = ({"diagnosis": {"kind": kind, "message": kind}} for kind in ("unknown", "inverse"))
    assert list(diagnoses({"a": odd, "b": flipped, "c": {}})) == ["In 1 of 3 cases, such as b: inverse"]
    assert list(diagnoses({"a": odd, "b": odd, "c": {}})) == ["In 2 of 3 cases, such as a: unknown"]
    assert not list(diagnoses({"a": odd}, simulated=True))


@pytest.mark.parametrize(("auroc", "count"), [(0.2, 1), (0.5, 0), (0.9, 0)])
def test_an_auroc_below_chance_suggests_exchanged_classes(auroc, count):
    assert ["exchanged" in line for line in diagnoses({"a": {}}, {"auroc": {"value": auroc}})] == [True] * count


@pytest.mark.parametrize("padding", [-1000, -2048, -3024])
def test_a_padded_ct_without_a_mask_is_scored_in_its_body(trial, padding):
    radius = np.linalg.norm(np.indices(GRID.shape)[1:] - np.reshape([11.5, 13.5], (2, 1, 1, 1)), axis=0)
    real = np.int16(np.select([radius < 7, radius < 12], [IMAGE.read() / 4, -1000], padding))
    synthetic = np.float32(np.where(radius < 7, real + 60, -1000))
    trial.add({"SYN.nii.gz": Volume(synthetic, GRID)}, image=IMAGE, target=Volume(real, GRID))
    assert trial.rows("synthesis")[0]["mae"] == pytest.approx(60)
