"""Classification, from `probabilities.json` to the cohort's statistics, against scikit-learn."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fidopt.imaging.geometry import Grid, Volume
from tests.scoring.trials import Trial, run_accept

GRID = Grid((4, 3, 2), (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), tuple(np.eye(3).ravel().tolist()))
IMAGE = Volume(np.arange(24, dtype="u1").reshape(GRID.shape), GRID)
TWO = ("benign", "malignant")


def scored(folder, classes, labels, outputs):
    trial = Trial(folder)
    for label, output in zip(labels, outputs, strict=True):
        trial.add(output and {"probabilities.json": output}, image=IMAGE, **{"class": classes[label]})
    metrics = trial.score("classification", classes=classes)
    return metrics, {key: aggregate["value"] for key, aggregate in metrics["aggregates"].items()}


def random_cohort(random, count):
    """Coarse probabilities, which tie often. The outputs name the classes in any order and letter case."""
    classes = ("normal", "cyst", "adenoma", "carcinoma")[:count]
    labels = np.append(np.arange(count), random.integers(count, size=12))
    probabilities = np.array(
        [random.multinomial(8, (1 + 2 * np.eye(count)[each]) / (count + 2)) / 8 for each in labels]
    )
    outputs = [{classes[each].upper(): row[each] for each in random.permutation(count)} for row in probabilities]
    return classes, labels, probabilities, outputs


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_the_statistics_are_those_of_scikit_learn(tmp_path_factory, seed, count):
    from sklearn import metrics as peer

    classes, labels, probabilities, outputs = random_cohort(np.random.default_rng(seed), count)
    metrics, found = scored(tmp_path_factory.mktemp("classification"), classes, labels, outputs)
    truth, scores = (labels, probabilities[:, 1]) if count == 2 else (np.eye(count)[labels], probabilities)
    expected = {
        "auroc": peer.roc_auc_score(truth, scores),
        "ap": peer.average_precision_score(truth, scores),
        "balanced_accuracy": peer.balanced_accuracy_score(labels, probabilities.argmax(axis=1)),
        "brier": peer.brier_score_loss(labels, scores),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert metrics["classes"] == list(classes)


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(2, 3))
def test_failing_a_case_never_pays(tmp_path_factory, seed, count):
    random = np.random.default_rng(seed)
    classes, labels, _, outputs = random_cohort(random, count)
    failing = [None if random.random() < 0.3 else output for output in outputs]
    answered, failed = (
        scored(tmp_path_factory.mktemp("failing"), classes, labels, each)[1] for each in (outputs, failing)
    )
    for key, sign in {"auroc": 1, "ap": 1, "balanced_accuracy": 1, "brier": -1, "ece": -1}.items():
        assert sign * failed[key] <= sign * answered[key] + 1e-12, key


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"malignant": 0.8}', "no probability for benign"),
        (b'{"benign": NaN, "malignant": 0.8}', '"benign" is nan, which is not a finite number'),
        (b'{"benign": 0, "malignant": 1e999}', "not a finite number"),
        (b'{"benign": null, "malignant": 1}', "not a finite number"),
        (b'{"benign": false, "malignant": true}', "not a finite number"),
        (b'{"benign": "0.2", "malignant": "0.8"}', "not a finite number"),
        (b'{"benign": 0, "malignant": ' + b"9" * 5000 + b"}", "not a finite number"),
        (b'{"benign": 1e308, "malignant": 1e308}', "from 0 to 1"),
        (b'{"benign": -1.3, "malignant": 2.1}', "softmax"),
        (b'{"benign": 20, "malignant": 80}', "Divide percentages"),
        (b'{"benign": 0.7, "malignant": 0.8}', "add up to 1.5"),
        (b'{"benign": 0.2, "malign": 0.8}', 'Did you mean "malignant"?'),
        (b'{"0": 0.2, "1": 0.8}', "They are benign"),
        (b'{"benign": 0.2, "malignant": 0.8, "Malignant": 0.1}', "twice"),
        (b"[0.2, 0.8]", 'as in {"benign": 0.5, "malignant": 0.5}'),
        (b"0.8", "each class's name"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"\\u001b[2J": 0.5}', "cannot be the name of a class"),
    ],
    ids=lambda value: str(value[:40]),
)
def test_an_output_that_holds_no_probabilities_fails_its_own_case(tmp_path, content, said):
    metrics, _ = scored(tmp_path, TWO, [0, 1], [{"benign": 0.67, "malignant": 0.34}, content])
    valid, invalid = metrics["case"].values()
    assert (valid["probabilities"], invalid["probabilities"]) == ([0.67, 0.34], None)
    assert (invalid["cause"], said in invalid["error"]) == ("invalid-output", True), invalid["error"]


def test_accept_writes_the_dataset_s_classes_and_nothing_else(tmp_path):
    items = [{"probabilities.json": {" MALIGNANT": 1, "Benign": 0}, "note.txt": b"x"}, {}]
    folder, missing = run_accept(tmp_path, items, "classification", GRID, classes=TWO)
    assert [(file.name, list(json.loads(file.read_text()).items())) for file in folder.iterdir()] == [
        ("probabilities.json", [("benign", 0), ("malignant", 1)])
    ]
    assert missing.cause == "no-output"
