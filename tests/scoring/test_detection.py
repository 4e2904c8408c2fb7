"""Detection, from files to AP and AUROC, against picai_eval."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import read_nifti
from fidopt.tasks import default_scoring
from fidopt_evaluation.tasks import detection
from tests.scoring.trials import Trial, run_accept
from tests.support.grids import restored

GRID = Grid((14, 12, 6), (0.5, 0.5, 3.0), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel().tolist()))


def boxes(*filled, dtype="f4"):
    voxels = np.zeros(GRID.shape, dtype)
    for box, value in filled:
        voxels[box] = value
    return voxels


def add(trial, truth, confidences):
    labels = Volume(truth.astype("u1"), GRID)
    trial.add(None if confidences is None else {"DET.nii.gz": Volume(confidences, GRID)}, image=labels, labels=labels)


def values(metrics):
    return {key: aggregate["value"] for key, aggregate in metrics["aggregates"].items()}


def random_case(random, has_lesion):
    """Boxes, so that candidates often touch several lesions and lesions several candidates."""

    def box(near=None):
        start = (
            random.integers(0, np.array(GRID.shape) - 1)
            if near is None
            else np.maximum(near + random.integers(-1, 3, 3), 0)
        )
        return start, tuple(slice(low, low + random.integers(1, 5)) for low in start)

    lesions = [box() for _ in range(random.integers(1, 5) * has_lesion)]
    candidates = [box(start) for start, _ in lesions for _ in range(random.integers(3))]
    candidates += [box() for _ in range(random.integers(3))]
    confidences = boxes(*((where, random.integers(1, 11) / 10) for _, where in candidates))
    # picai_eval takes only maps in which each candidate has one value.
    ids, count = ndimage.label(confidences, np.ones((3, 3, 3)))
    uniform = np.append(0, ndimage.maximum(confidences, ids, np.arange(1, count + 1))).astype("f4")[ids]
    return boxes(*((where, 1) for _, where in lesions)), uniform


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_ap_and_auroc_are_those_of_picai_eval(tmp_path_factory, seed):
    from picai_eval import evaluate

    random, trial = np.random.default_rng(seed), Trial(tmp_path_factory.mktemp("detection"))
    cases = [random_case(random, has_lesion) for has_lesion in (True, False, *(random.random(6) < 0.7))]
    for truth, confidences in cases:
        add(trial, truth, confidences)
    metrics = trial.score("detection")
    with warnings.catch_warnings(action="ignore"):
        truths, maps = zip(*cases, strict=True)
        peer = evaluate(list(maps), [each.astype("i4") for each in truths], num_parallel_calls=1, verbose=0)
    assert values(metrics) == pytest.approx({"ap": peer.AP, "auroc": peer.auroc, "detection_score": peer.score})
    for row, lesions in zip(metrics["case"].values(), (peer.lesion_results[key] for key in range(8)), strict=True):
        assert row["hits"] == sorted((each for true, each, _ in lesions if true and each), reverse=True)
        assert row["false_alarms"] == sorted((each for true, each, _ in lesions if not true), reverse=True)
        assert row["lesions"] == sum(true for true, _, _ in lesions)


@pytest.mark.parametrize(
    ("maps", "ap", "auroc", "score", "counts"),
    [("confidence", 0.670095, 0.870370, 0.770233, (21, 9, 5)), ("ai", 0.678462, 1.0, 0.839231, (21, 4, 5))],
)
def test_pi_cai_s_lesions_get_the_scores_of_picai_eval(trial, real_data, maps, ap, auroc, score, counts):
    for file in sorted((real_data / "picai_lesions" / "truth").glob("*.nii.gz")):
        truth = read_nifti(file)
        trial.add({"DET.nii.gz": (file.parent.with_name(maps) / file.name).read_bytes()}, image=truth, labels=truth)
    metrics = trial.score("detection")
    assert values(metrics) == pytest.approx({"ap": ap, "auroc": auroc, "detection_score": score}, abs=1e-6)
    hits, false = (sum(len(row[key]) for row in metrics["case"].values()) for key in ("hits", "false_alarms"))
    assert (hits, false, sum(row["lesions"] for row in metrics["case"].values()) - hits) == counts
    assert [column.key for column in default_scoring(trial.evaluation).deciding_columns] == ["detection_score"]


@pytest.mark.parametrize("large", [False, True])
def test_a_candidate_is_matched_at_a_tenth_however_the_map_is_stored(trial, any_blocks, large):
    truth = boxes((np.s_[0, 0, :10], 3), (np.s_[2, 0, :11], 1), (np.s_[4, 2:9, 2:12], 2))
    confidences = boxes(
        (np.s_[0, 0, 0], 0.5),  # An IoU of exactly a tenth.
        (np.s_[2, 0, 0], 0.25),  # An eleventh.
        (np.s_[4, 2:9, 2:7], 0.125),
        (np.s_[4, 3, 3], 0.75),  # The highest voxel gives the candidate's confidence.
        (np.s_[4, 2:9, 9:12], 1),  # A spare candidate on the same lesion.
    )
    trial.stores, labels = large, Volume(truth.astype("u1"), GRID)
    trial.add(
        {"DET.nii.gz": restored(Volume(confidences, GRID), np.random.default_rng(1))}, image=labels, labels=labels
    )
    (row,) = trial.rows("detection", large=large)
    assert (row["lesions"], row["hits"], row["false_alarms"], row["confidence"]) == (3, [0.75, 0.5], [0.25], 1)


def test_of_candidates_that_fit_a_lesion_equally_the_first_is_its_hit_as_in_picai_eval(trial):
    from picai_eval.eval import evaluate_case

    truth = boxes((np.s_[1, 1, 1:8], 1), (np.s_[3, 1:8, 1], 1))
    for order in itertools.permutations([0.25, 0.5, 0.75, 1]):
        add(trial, truth, confidences := boxes((np.s_[1, 1, 1:8:2], order), (np.s_[3, 1:8:2, 1], order[::-1])))
        expected = sorted((each for _, each, _ in evaluate_case(confidences, truth)[0]), reverse=True)
        assert expected == sorted([order[0], order[-1]], reverse=True)
    hits = [sorted([order[0], order[-1]], reverse=True) for order in itertools.permutations([0.25, 0.5, 0.75, 1])]
    assert [row["hits"] for row in trial.rows("detection")] == hits


@pytest.mark.parametrize(
    ("background", "value", "said"),
    [
        (0, 255, "from 0 to 255"),
        (0, 1.01, "not an id, a percentage or a byte"),
        (-4, 0.5, "sigmoid"),
        (1e-6, 0.9, "whole image would be one candidate"),
        (0, np.nan, "finite"),
        (0, np.inf, "finite"),
    ],
)
def test_a_map_that_holds_no_confidences_fails_its_case_with_the_cause(trial, tmp_path, background, value, said):
    confidences = boxes((np.s_[:], background), (np.s_[1, 1, 1], value))
    add(trial, boxes((np.s_[1, 1, 1], 1)), confidences)
    (row,) = trial.rows("detection")
    assert (row["status"], row["confidence"], row["lesions"]) == ("failed", None, 1)
    (failure,) = run_accept(tmp_path, [{"DET.nii.gz": Volume(confidences, GRID)}], "detection", GRID)
    assert said in row["error"] and failure.detail == row["error"]


def test_a_map_of_more_candidates_than_can_be_kept_fails_its_case(trial, monkeypatch):
    monkeypatch.setattr(detection, "CANDIDATES_IN_ALL", 14)
    monkeypatch.setattr(detection, "CANDIDATES_ALWAYS_ALLOWED", 1)
    add(trial, boxes(), boxes((np.s_[0, 0, ::2], 0.5)))
    add(trial, boxes(), boxes((np.s_[0, 0, ::2], 0.5), (np.s_[3, 3, 3], 0.5)))
    allowed, refused = trial.rows("detection")
    assert len(allowed["false_alarms"]) == 7
    assert "8 separate candidates, and this dataset allows 7" in refused["error"]


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_case_scores_less_than_an_empty_map(tmp_path, failing):
    lesion = boxes((np.s_[1:3, 2:5, 2:5], 1))
    cases = [(lesion, 0.9 * lesion), (lesion, 0.4 * lesion), (0 * lesion, 0.6 * lesion), (0 * lesion, 0 * lesion)]
    found = []
    for name, output in (("failed", None), ("empty", 0 * lesion)):
        trial = Trial(tmp_path / name)
        for number, (truth, confidences) in enumerate(cases):
            add(trial, truth, output if number == failing else confidences)
        found.append(values(trial.score("detection")))
    assert all(found[0][key] < found[1][key] for key in ("ap", "auroc", "detection_score"))
