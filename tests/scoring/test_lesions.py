import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from fidopt.contracts.lesions import PRESETS, LesionRule, preset
from fidopt.imaging.geometry import Grid
from fidopt.imaging.nifti import read_nifti
from fidopt_evaluation.measures.components import find_components, overlaps
from fidopt_evaluation.measures.lesions import compare_lesions
from tests.scoring.references import surface_scores
from tests.support.grand_challenge import tool_environment

PANOPTICA = "panoptica==2.1.7"
RANKS = {4: 1, 6: 1, 8: 2, 18: 2, 26: 3}


def lesions(seed, shape=(14, 22, 19)):
    """Two simulated masks whose lesions partly agree, touch the border, and touch each other at edges and corners."""
    random = np.random.default_rng(seed)
    shared, *own = (ndimage.gaussian_filter(random.normal(size=shape), 1.1) for _ in range(3))
    fields = [shared + random.uniform(0.1, 0.6) * each for each in own]
    return [(field > 1.7 * field.std()) | (random.random(shape) < 0.002) for field in fields]


def labelled(mask, neighbours):
    return ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, min(RANKS[neighbours], mask.ndim)))


def compare(truth, prediction, rule, spacing=(2.5, 1.0, 1.5)):
    count = truth.ndim
    grid = Grid(truth.shape[::-1], spacing[-count:][::-1], (0.0,) * count, tuple(np.eye(count).ravel()))
    return compare_lesions(truth.__getitem__, prediction.__getitem__, grid, rule)


@pytest.mark.parametrize(("dimension", "neighbours"), [(3, 6), (3, 18), (3, 26), (2, 4), (2, 8)])
def test_components_are_those_of_scipy(any_blocks, dimension, neighbours):
    random = np.random.default_rng(neighbours)
    for density in (0, 0.05, 0.15, 0.3, 0.5, 1):
        values = random.random((11, 13, 20)[-dimension:])
        mask = random.random(values.shape) < density
        expected, count = labelled(mask, neighbours)
        found, ids = find_components(mask.__getitem__, mask.shape, neighbours), np.arange(1, count + 1)
        assert found.voxels.tolist() == np.bincount(expected.ravel())[1:].tolist()
        assert found.maxima(values).tolist() == [values[expected == each].max() for each in ids]
        whole = tuple(slice(0, length) for length in mask.shape)
        assert (found.union(ids[::2] - 1).paint(whole) == expected % 2).all()


@pytest.mark.parametrize("seed", range(10))
def test_the_assignment_is_the_optimal_one(seed):
    masks = np.random.default_rng(seed).random((2, 30, 30)) < 0.5
    pairs = overlaps(*(find_components(mask.__getitem__, mask.shape, 4) for mask in masks))
    (true, rows), (predicted, columns) = (labelled(mask, 4) for mask in masks)
    table = np.zeros((rows + 1, columns + 1))
    np.add.at(table, (true, predicted), 1)
    iou = (table / (table.sum(axis=0) + table.sum(axis=1, keepdims=True) - table))[1:, 1:]
    worth = np.where(iou >= 0.1, 1 + iou, 0)
    matches = pairs.at_least(0.1).one_to_one()
    assert len(set(matches.truth)) == len(set(matches.predicted)) == len(matches) < len(pairs.at_least(0.1))
    assert (1 + matches.iou).sum() == pytest.approx(worth[linear_sum_assignment(worth, maximize=True)].sum())


def test_the_panoptica_rule_agrees_with_panoptica(tmp_path):
    masks = {str(seed): np.uint8(lesions(seed, (40, 50) if seed % 3 else (14, 22, 19))) for seed in range(30)}
    masks |= {"nothing predicted": masks["0"] * np.uint8([1, 0])[:, None, None, None]}
    masks |= {"nothing to find": masks["nothing predicted"][::-1], "nothing": masks["0"] * 0}
    np.savez(tmp_path / "masks.npz", **masks)
    script, python = Path(__file__).with_name("panoptica_runs.py"), tool_environment(PANOPTICA) / "bin" / "python"
    subprocess.run([python, script, "masks.npz", "rows.json"], cwd=tmp_path, check=True, capture_output=True)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert sum(row["tp"] for row in rows.values()) > 100
    for name, pair in masks.items():
        ours = compare(*pair, preset("panoptica"))
        scores = [
            math.nan if ours.scores[key] is None else ours.scores[key] for key in ("lesion_f1", "panoptic_quality")
        ]
        assert [ours.found, ours.false, ours.missed, *scores] == pytest.approx([*rows[name].values()], nan_ok=True), (
            name
        )


def untouched(mask, other, neighbours):
    labels, count = labelled(mask, neighbours)
    return count, [(labels == each).sum() for each in range(1, count + 1) if not other[labels == each].any()]


@pytest.mark.parametrize("seed", range(8))
def test_the_isles_2022_and_autopet_rules_follow_their_definitions(seed):
    truth, prediction = lesions(seed)
    (true, missed), (predicted, false) = untouched(truth, prediction, 26), untouched(prediction, truth, 26)
    found = true - len(missed)
    assert compare(truth, prediction, preset("isles-2022")).scores == pytest.approx(
        {
            "lesion_f1": found / (found + (len(false) + len(missed)) / 2),
            "lesion_precision": found / (found + len(false)),
            "lesion_recall": found / true,
            "count_error": abs(true - predicted),
        }
    )
    assert compare(truth, prediction, preset("autopet")).scores == pytest.approx(
        {
            "false_volume": sum(untouched(prediction, truth, 18)[1]) * 0.00375,
            "missed_volume": sum(untouched(truth, prediction, 18)[1]) * 0.00375,
        }
    )


@pytest.mark.parametrize(
    ("name", "times", "smallest"), [("glioma", 3, 50), ("meningioma", 1, 50), ("metastases", 1, 2)]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_brats_rules_follow_their_definition(any_blocks, seed, name, times, smallest):
    truth, prediction = lesions(seed)
    truth[:, 7:15] = False
    dilated, count = labelled(ndimage.binary_dilation(truth, ndimage.generate_binary_structure(3, 2), times), 26)
    predicted, candidates = labelled(prediction, 26)
    rows = []
    for each in range(1, count + 1):
        lesion, union = truth & (dilated == each), prediction & np.isin(predicted, predicted[dilated == each])
        if lesion.sum() * 3.75 > smallest:
            rows.append(surface_scores(lesion, union, (2.5, 1, 1.5)) if union.any() else {"dice": 0, "hd95": 374})
    rows += [{"dice": 0, "hd95": 374}] * (candidates - len(set(predicted[dilated > 0].tolist()) - {0}))
    scores = compare(truth, prediction, preset(f"brats-2023-{name}")).scores
    for key in ("dice", "hd95"):
        assert scores[f"lesion_{key}"] == pytest.approx(np.mean([row[key] for row in rows]))


@pytest.mark.parametrize("name", [*PRESETS, None])
def test_empty_maps_score_as_each_rule_says(name):
    rule, nothing = preset(name) if name else LesionRule(), np.zeros((14, 22, 19), bool)
    best = compare(lesions(0)[0], lesions(0)[0], rule).scores
    assert set(best.values()) <= {0, 1}
    assert compare(nothing, nothing, rule).scores == (dict.fromkeys(best) if name == "panoptica" else best)
    missing = compare(lesions(0)[0], nothing, rule).scores
    assert [key for key in best if missing[key] == best[key]] == ["false_volume"] * ("false_volume" in best)


@pytest.mark.parametrize(
    ("name", "means"),
    [
        ("panoptica", {"lesion_f1": 0.277778}),
        ("isles-2022", {"lesion_f1": 0.9}),
        ("autopet", {"false_volume": 0.171213, "missed_volume": 0.039095}),
        ("brats-2023-glioma", {"lesion_dice": 0.684364, "lesion_hd95": 42.217641}),
        ("brats-2023-metastases", {"lesion_dice": 0.682138, "lesion_hd95": 44.120291}),
    ],
)
def test_real_prostate_lesions_score_as_the_challenges_own_programs_do(real_data, name, means):
    rows = []
    for path in sorted((real_data / "picai_lesions" / "truth").glob("*.nii.gz")):
        truth, prediction = read_nifti(path), read_nifti(path.parent.with_name("ai") / path.name)
        rows.append(compare(truth.read(), prediction.read(), preset(name), truth.grid.spacing[::-1]).scores)
    found = {key: np.mean([row[key] for row in rows if row[key] is not None]) for key in means}
    assert found == pytest.approx(means, abs=1e-5)
