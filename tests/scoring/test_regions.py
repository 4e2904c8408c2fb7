"""Regions, ignore labels, volumes and lesions, from a descriptor to the scores."""

import json

import numpy as np
import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.lesions import LesionRule, preset
from fidopt.corpus.build import build_dataset
from fidopt.imaging.geometry import Grid, Volume
from fidopt.local.boards import local_board
from fidopt.local.score import score_predictions
from fidopt.tasks import parse_descriptor
from tests.scoring.references import blobs, surface_scores
from tests.support.datasets import GRID

NAMES = {1: "necrosis", 2: "oedema", 3: "enhancing"}
REGIONS = {"whole": (1, 2, 3), "core": (1, 3), "enhancing": (3,)}
TOLERANCES = {"whole": 3.0, "core": 2.0, "enhancing": 1.0}
MILLILITRES = 1.5 * 2 * 2.5 / 1000


def row_of(trial, truth, prediction, names=NAMES, grid=GRID, ignore=None, **settings):
    truth = {"image": truth, "labels": truth} | ({} if ignore is None else {"ignore": ignore})
    outputs = {"SEG.nii.gz": Volume(np.uint8(prediction), grid)} | ({"terminology.json": names} if names else {})
    trial.add(outputs, **{role: Volume(np.uint8(voxels), grid) for role, voxels in truth.items()})
    return trial.rows("segmentation", labels=NAMES, dimension=grid.dimension, **settings)[-1]


def two_maps(count):
    truth = blobs(np.random.default_rng(0), GRID.shape, count)
    return truth, np.roll(truth, (1, 2), axis=(1, 2))


def test_each_region_is_scored_as_one_mask_at_its_own_tolerance(any_blocks, trial):
    truth, prediction = two_maps(3)
    row = row_of(trial, truth, prediction, regions=REGIONS, tolerance=TOLERANCES)
    assert list(row["structures"]) == list(REGIONS)
    for name, ids in REGIONS.items():
        masks = np.isin(truth, ids), np.isin(prediction, ids)
        expected = surface_scores(*masks, GRID.spacing[::-1], TOLERANCES[name])
        assert row["structures"][name] == pytest.approx(expected | {"volume_error": 0})
    assert row["nsd"] == pytest.approx(np.mean([scores["nsd"] for scores in row["structures"].values()]))


def test_a_prediction_may_name_regions_in_place_of_labels(trial):
    truth, _ = two_maps(3)
    nested = np.array([0, 2, 1, 3])[truth]
    row = row_of(trial, truth, nested, {1: "Whole", 2: "core", 3: "enhancing"}, regions=REGIONS)
    assert (row["dice"], row["hd95"], "diagnosis" in row) == (1, 0, False)
    swapped = row_of(trial, truth, nested, regions=REGIONS)
    assert [scores["dice"] == 1 for scores in swapped["structures"].values()] == [True, False, True]
    assert swapped["diagnosis"]["kind"] == "swapped-ids"


def test_a_region_that_neither_map_holds_is_right_and_an_absent_label_is_skipped(trial):
    truth, prediction = two_maps(2)
    row = row_of(trial, truth, prediction, regions=REGIONS, lesions=preset("brats-2023-glioma"))
    assert [row["structures"]["enhancing"][key] for key in ("dice", "hd95", "lesion_dice")] == [1, 0, 1]
    assert (row["produced"], row["missed"], row["false_positives"]) == (2, 0, 0)
    plain, with_lesions = (
        row_of(trial, truth, prediction),
        trial.rows("segmentation", labels=NAMES, lesions=LesionRule()),
    )
    assert with_lesions[-1]["dice"] == plain["dice"] < 1
    assert "dice" not in with_lesions[-1]["structures"]["enhancing"]


def test_ignored_labels_and_an_ignore_region_leave_both_maps(any_blocks, trial):
    (truth, prediction), region = two_maps(4), np.indices(GRID.shape)[0] < 4
    row = row_of(trial, truth, prediction, names=None, ignore=region, ignore_labels=(4,))
    for each, name in NAMES.items():
        masks = [(voxels == each) & (truth != 4) & ~region for voxels in (truth, prediction)]
        error = abs(int(masks[0].sum()) - int(masks[1].sum())) * MILLILITRES
        assert error > 0
        assert row["structures"][name] == pytest.approx(
            surface_scores(*masks, GRID.spacing[::-1]) | {"volume_error": error}
        )
    assert row["volume_error"] == pytest.approx(np.mean([each["volume_error"] for each in row["structures"].values()]))
    assert "diagnosis" not in row


def test_sizes_in_2d_are_areas(trial):
    truth, prediction = np.zeros((2, 9, 9))
    truth[:2, :2] = prediction[6:, 6:] = 1
    row = row_of(trial, truth, prediction, grid=Grid((9, 9), (2, 3), (0, 0), (1, 0, 0, 1)), lesions=preset("autopet"))
    assert row["volume_error"] == 30
    assert [row["structures"]["necrosis"][key] for key in ("false_volume", "missed_volume")] == [54, 24]


def test_a_case_with_no_lesion_is_left_out_of_the_mean_by_the_panoptica_rule(trial):
    truth = np.uint8(two_maps(3)[0] == 1)
    for maps in ((truth, truth), (truth * 0, truth * 0), (truth * 0, truth)):
        row_of(trial, *maps)
    metrics = trial.score("segmentation", labels=NAMES, lesions=preset("panoptica"))
    assert [row["lesion_f1"] for row in metrics["case"].values()] == [1, None, 0]
    assert metrics["aggregates"]["lesion_f1"]["mean"] == 0.5


def described(**truth):
    source = {"layout": {"image": "{case}.nii.gz", "labels": "{case}.nii.gz"}}
    return {"modalities": ["ct"], "spdx": "CC-BY-NC-SA-4.0", "source": source, "truth": truth}


@pytest.mark.parametrize(
    ("truth", "said"),
    [
        ({"labels": {"whole": [1, 2]}}, "truth.regions"),
        ({"labels": NAMES, "regions": {"whole": [1, 4]}}, r'"whole" holds \[4\], which "truth.labels" does not name'),
        ({"regions": {"whole": [1, 4]}, "ignore_labels": 4}, "takes out"),
        ({"regions": {"a.b": [1]}}, "needs a name without"),
        ({"regions": {"Tumour core": [1], "tumour_core": [2]}}, "differ only in letter case"),
        ({"regions": {"whole": []}}, "at least 1"),
        ({"lesions": "isles2022"}, 'Did you mean "isles-2022"'),
        ({"lesions": {"dilation": 1, "min_iou": 0.5}}, "whatever touches"),
        ({"lesions": {"preset": "autopet", "neighbors": 6}}, 'Did you mean "neighbours"'),
    ],
)
def test_a_descriptor_that_cannot_be_meant_is_refused(truth, said):
    with pytest.raises(Refusal, match=said):
        parse_descriptor(described(**truth), "dataset.json")


def test_a_rule_is_named_after_its_preset_until_a_parameter_changes():
    given = [
        "BraTS 2023 glioma",
        {"preset": "brats-2023-glioma", "dilation": 1},
        {"preset": "autopet", "neighbours": 6},
    ]
    names = [parse_descriptor(described(lesions=each), "").truth.lesions.name for each in given]
    assert names == ["brats-2023-glioma", "brats-2023-meningioma", "custom"]


def test_real_kidneys_score_as_the_programs_of_kits_and_brats_do(real_data, workspace):
    regions = {"kidney+masses": [1, 2, 3], "masses": [2, 3], "tumour": [2]}
    tolerances = dict(zip(regions, (1.0330772532390826, 1.1328796488598762, 1.1498198361434828), strict=True))
    labels = {"1": "kidney", "2": "tumour", "3": "cyst"}
    (folder := workspace / "datasets" / "kits").mkdir(parents=True)
    descriptor = described(labels=labels, regions=regions, tolerance_mm=tolerances, lesions="brats-2023-glioma")
    (folder / "dataset.json").write_text(json.dumps(descriptor))
    dataset = build_dataset("kits", real_data / "kits_regions" / "rater1", nifti=True)
    expected = {
        "rater3": {"dice": [0.981249, 0.944817, 0.951297], "nsd": [0.971737, 0.958540, 0.954717]},
        "rater2": {"dice": [0.979396, 0.948537, 0.952004], "nsd": [0.973078, 0.964719, 0.959718]},
    }
    for rater, means in expected.items():
        rows = score_predictions(rater, dataset, real_data / "kits_regions" / rater).rows.case.values()
        for key, values in means.items():
            found = [np.mean([row["structures"][name][key] for row in rows]) for name in regions]
            assert found == pytest.approx(values, abs=1e-6)
    masses = [row["structures"]["masses"] for row in rows]
    assert [each["lesions"]["found"] for each in masses] == [1, 2, 5, 9, 4, 2]
    found = [np.mean([each[key] for each in masses]) for key in ("lesion_dice", "lesion_hd95")]
    assert found == pytest.approx([0.929291, 1.118229], abs=1e-5)
    board = local_board("kits").board
    tumour = {line.name: line.aggregates["structures.tumour.dice"]["mean"] for line in board.ranked}
    assert tumour == pytest.approx({"rater2": 0.9520, "rater3": 0.9513})
    assert board.facts["Lesion rule"].startswith("brats-2023-glioma: 26 neighbours")
