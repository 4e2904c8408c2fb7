"""The statistics of a cohort, against scikit-learn and picai_eval."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from picai_eval.metrics import Metrics
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from fidopt.cohort import STATISTICS, cohort_aggregates, read_cohort, value_of
from tests.support.scores import classified, detected, simulated_detections

CLASSIFICATION = ("auroc", "ap", "balanced_accuracy", "brier", "ece")
DETECTION = ("ap", "auroc", "detection_score")
SEEDS = st.integers(0, 10**6)


def values(rows, keys=CLASSIFICATION):
    return {key: found["value"] for key, found in cohort_aggregates(rows, keys).items()}


def simulated_classes(seed, classes, count=30):
    """With many ties, and with probabilities on the bins' edges."""
    random = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), random.integers(classes, size=count - classes)])
    return labels, np.array([random.multinomial(10, random.dirichlet(1 + np.eye(classes)[n])) / 10 for n in labels])


def by_scikit_learn(labels, probabilities):
    classes, chosen = probabilities.shape[1], probabilities.argmax(axis=1)
    scores, truth = (probabilities[:, 1], labels) if classes == 2 else (probabilities, np.eye(classes)[labels])
    outcome, confidence = (labels, scores) if classes == 2 else (chosen == labels, probabilities.max(axis=1))
    frequency, mean = calibration_curve(outcome, confidence, n_bins=10, pos_label=1)
    sizes = np.unique(np.maximum(np.round(confidence * 10), 1), return_counts=True)[1]
    return {
        "auroc": sklearn.roc_auc_score(labels, scores, multi_class="ovr"),
        "ap": sklearn.average_precision_score(truth, scores),
        "balanced_accuracy": sklearn.balanced_accuracy_score(labels, chosen),
        "brier": sklearn.brier_score_loss(labels, scores),
        "ece": np.average(np.abs(frequency - mean), weights=sizes),
    }


@settings(max_examples=30)
@given(SEEDS, st.integers(2, 4))
def test_a_classification_agrees_with_scikit_learn(seed, classes):
    labels, probabilities = simulated_classes(seed, classes)
    assert values(classified(labels, probabilities)) == pytest.approx(by_scikit_learn(labels, probabilities))


@settings(max_examples=30)
@given(SEEDS)
def test_a_detection_agrees_with_picai_eval(seed):
    rows = simulated_detections(np.random.default_rng(seed), [0, 1, 2, 0, 3, 1, 0, 0, 1, 2], digits=1)
    theirs = Metrics(
        {
            case: [(1, hit, 0.5) for hit in row["hits"]]
            + [(1, 0, 0)] * (row["lesions"] - len(row["hits"]))
            + [(0, alarm, 0) for alarm in row["false_alarms"]]
            for case, row in rows.items()
        }
    )
    expected = {"ap": theirs.AP, "auroc": theirs.auroc, "detection_score": theirs.score}
    assert values(rows, DETECTION) == pytest.approx(expected)


@settings(max_examples=15)
@given(SEEDS, st.sampled_from([0, 2, 3]))
def test_a_bootstrap_sample_is_the_cohort_with_its_patients_repeated(seed, classes):
    random = np.random.default_rng(seed)
    if classes:
        rows, keys = classified(*simulated_classes(seed, classes, 12)), CLASSIFICATION
    else:
        rows, keys = simulated_detections(random, random.integers(3, size=12)), DETECTION
    for number, row in enumerate(rows.values()):
        row["patient"] = str(number % 8)
    counts = random.multinomial(8, [1 / 8] * 8, size=4)
    found = {key: STATISTICS[key](read_cohort(rows), counts.astype(float)) for key in keys}
    for sample, times in enumerate(counts):
        repeated = {f"{case}-{n}": row for case, row in rows.items() for n in range(times[int(row["patient"])])}
        defined = {key: each[sample] for key, each in found.items() if not np.isnan(each[sample])}
        assert defined == pytest.approx(values(repeated, keys))


@settings(max_examples=60)
@given(SEEDS, st.integers(2, 3), st.integers(0, 9))
def test_failing_a_case_never_improves_a_classification(seed, classes, case):
    rows = classified(*simulated_classes(seed, classes, 10))
    before = values(rows)
    list(rows.values())[case]["probabilities"] = None
    for key, after in values(rows).items():
        assert (after - before[key]) * (1 if key in ("brier", "ece") else -1) >= -1e-12, key


def test_a_failed_detection_misses_its_lesions_and_outranks_the_true_ones():
    right = [(1, [0.9], []), (1, [0.8], []), (0, [], [])]
    assert values(detected([*right, (0, None, None)]), DETECTION[:2]) == pytest.approx({"ap": 7 / 12, "auroc": 0.5})
    assert values(detected([*right, (2, None, None)]), DETECTION[:2]) == pytest.approx({"ap": 7 / 24, "auroc": 2 / 3})


@pytest.mark.parametrize(("labels", "brier"), [([0, 1], 1), ([0, 1, 2], 2)])
def test_an_entry_that_always_fails_has_the_worst_values(labels, brier):
    worst = {"auroc": 0, "ap": 0, "balanced_accuracy": 0, "brier": brier, "ece": 1}
    assert values(classified(labels, [None] * len(labels))) == worst


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_only_the_statistics_of_calibration(label):
    assert values(classified([label] * 2, [(0.5, 0.5)] * 2)) == {"brier": 0.25, "ece": 0.5}


def test_cases_without_a_lesion_have_no_detection_score():
    assert values(detected([(0, [], [0.4]), (0, [], [])]), DETECTION) == {}
    assert values(detected([(2, [0.4], [])]), DETECTION) == {"ap": 0.5}


def test_a_class_that_no_case_has_is_left_out_of_the_mean():
    rows = classified([0, 1, 1], [(0.5, 0.3, 0.2), (0.1, 0.8, 0.1), (0.6, 0.4, 0)])
    assert value_of("auroc", read_cohort(rows)) == (0.5 + 1) / 2


@pytest.mark.parametrize(
    "row",
    [
        {},
        {"label": "benign", "probabilities": [0.5, 0.5]},
        {"label": 0.5, "probabilities": [0.5, 0.5]},
        {"label": 2, "probabilities": [0.5, 0.5]},
        {"label": 1, "probabilities": 0.5},
        {"label": 1, "probabilities": {"benign": 1}},
        {"label": 1, "probabilities": [None, 1]},
        {"lesions": 0, "hits": [0.5], "false_alarms": [], "confidence": 0.5},
    ],
)
def test_rows_of_another_form_are_no_cohort(row):
    assert read_cohort({"case": row}) is None
