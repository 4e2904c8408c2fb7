"""Boards that rank by a statistic of the cohort, and their curves."""

import csv
import dataclasses
import json

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats
from sklearn import metrics as sklearn

from benchmarks.simulate_ranking import delong_p_value
from fidopt.boards.board import Contender, analyse, build_board, contenders_of
from fidopt.boards.bootstrap import sample_patients
from fidopt.boards.combining import Part, combine
from fidopt.boards.exports import cases_csv
from fidopt.boards.insights import worst_first
from fidopt.boards.measuring import Measurements
from fidopt.boards.plots import curves
from fidopt.boards.subgroups import measure_with_groups, with_groups
from fidopt.cohort import STATISTICS
from fidopt.contracts.scoring import COHORT_STATISTICS
from tests.support.scores import classified, cohort_document, entry_of, scoring_of, simulated_detections, statistic

AUROC = scoring_of(statistic("auroc"), statistic("ece", "asc", exclude_from_ranking=True))


def binary(name, labels, scores):
    rows = classified(labels, [None if score is None else (1 - score, score) for score in scores])
    return entry_of(name, cohort_document(rows))


def classifiers(labels, **skills):
    noise = np.random.default_rng(0).normal(size=(len(skills), len(labels)))
    scores = 1 / (1 + np.exp(noise - np.outer(list(skills.values()), labels)))
    return [binary(name, labels, own) for name, own in zip(skills, scores, strict=True)], scores


def analysed(entries, scoring=AUROC):
    return analyse(contenders_of(entries, scoring), scoring)


def test_every_statistic_can_be_a_column():
    assert set(COHORT_STATISTICS) == set(STATISTICS)


def test_psa_density_beats_psa_as_delongs_test_finds(real_data):
    """The expected values are those of scikit-learn, and of DeLong's method in R's pROC."""
    with (real_data / "picai_table/table.csv").open() as file:
        table = list(csv.DictReader(file))
    labels, entries, scores = np.array([int(row["label"]) for row in table]), [], []
    for name, half in [("psad", 0.15), ("psa", 10)]:
        scores.append(np.array([float(row[name]) / (float(row[name]) + half) for row in table]))
        entries.append(binary(name, labels, scores[-1]))
        for case, row in zip(entries[-1].metrics["case"].values(), table, strict=True):
            case["patient"] = row["patient_id"]
    groups = {name: {f"case{n:03}": row[name] for n, row in enumerate(table)} for name in ("centre", "age_band")}
    scoring = scoring_of(statistic("auroc"), statistic("ap"), statistic("brier", "asc"), decimals=6)
    analysis = analyse(
        [Contender(each, measure_with_groups(each.metrics, scoring, groups)) for each in entries], scoring
    )
    board = with_groups(analysis, public=False)

    values = [[each["value"] for each in line.aggregates.values()] for line in board.ranked]
    assert values == [[0.769918, 0.560447, 0.216402], [0.655307, 0.448684, 0.220883]]
    assert (board.cases, board.patients, board.verdict) == (300, 297, ("psad beats psa in auroc.",))
    assert board.ranked[0].aggregates["auroc"]["interval"] == pytest.approx([0.709733, 0.830103], abs=0.008)
    assert delong_p_value(labels, *scores) == pytest.approx(1.757713e-4, rel=1e-5)
    assert stats.norm.isf(analysis.tests.p_values[0, 0, 1]) == pytest.approx(3.751512, rel=0.07)
    by_centre = {name: each["auroc"] for name, each in board.ranked[0].groups["centre"].items()}
    assert by_centre == {"PCNN": 0.730824, "RUMC": 0.795378, "ZGT": 0.746423}
    assert [line.worst_group.value for line in board.ranked] == ["70plus", "70plus"]
    assert len(with_groups(analysis, public=True).groups) == 6


def test_ranks_are_those_of_scikit_learn_on_each_sample_that_has_both_classes():
    labels = np.array([1] * 2 + [0] * 10)
    entries, scores = classifiers(labels, A=2, B=1, C=0)
    analysis = analysed(entries)
    counts = sample_patients(tuple(analysis.patients))
    both = counts[(counts[:, :2].sum(axis=1) > 0) & (counts[:, 2:].sum(axis=1) > 0)][:40]
    order = ["ABC".index(line.name) for line in analysis.board.ranked]
    values = np.array([[sklearn.roc_auc_score(labels, scores[n], sample_weight=each) for n in order] for each in both])
    expected = 1 + (values[:, np.newaxis] > values[:, :, np.newaxis] + 1e-9).sum(axis=2)
    assert analysis.rank_draws.shape == (1000, 3) and (analysis.rank_draws[:40] == expected).all()
    assert "Bootstrap samples that hold only one class are left out." in analysis.board.notes
    assert analysis.board.verdict == (
        "There are too few cases to tell entries apart: a test needs 5 patients in each class.",
    )
    assert {line.possible_ranks for line in analysis.board.ranked} == {(1, 3)}
    combined = combine([Part(name, analysis.board, [None] * 3, analysis.rank_draws) for name in "xy"])
    assert [line.rank_interval for line in combined.ranked] == [line.rank_interval for line in analysis.board.ranked]


def test_a_perfect_answer_beats_a_constant_one_and_its_twin_ties():
    labels = [0, 1] * 8
    board = build_board(
        [binary("A", labels, labels), binary("B", labels, labels), binary("C", labels, [0.5] * 16)], AUROC
    )
    assert board.verdict == ("A cannot be told apart from B.", "A beats C in auroc.")
    assert [(line.rank, line.possible_ranks) for line in board.ranked] == [(1, (1, 2)), (1, (1, 2)), (3, (3, 3))]
    assert board.ranked[2].aggregates["auroc"] == {"value": 0.5, "mean": 0.5, "interval": [0.5, 0.5]}


def test_copies_of_a_patients_case_are_no_further_evidence():
    entries, _ = classifiers(np.array([0, 1] * 10), A=1.5, B=0.7)
    copied = [
        entry_of(
            each.name,
            cohort_document({f"{case}-{n}": row for case, row in each.metrics["case"].items() for n in range(9)}),
        )
        for each in entries
    ]
    assert analysed(copied).tests.p_values[0, 0, 1] == pytest.approx(analysed(entries).tests.p_values[0, 0, 1])


def test_stored_measurements_give_the_same_board():
    entries, _ = classifiers(np.array([1] * 5 + [0] * 9), A=3, B=0)
    stored = [
        dataclasses.replace(each, measured=Measurements(**json.loads(json.dumps(vars(each.measured), allow_nan=False))))
        for each in contenders_of(entries, AUROC)
    ]
    assert analyse(stored, AUROC).board == build_board(entries, AUROC)


def test_an_own_evaluators_other_auroc_is_ranked_but_not_resampled():
    entries, _ = classifiers(np.array([0, 1] * 10), A=3, B=0)
    for entry in entries:
        entry.metrics["aggregates"]["auroc"]["value"] /= 2
    board = build_board(entries, AUROC)
    assert [(line.rank, line.rank_interval) for line in board.ranked] == [(1, None), (2, None)]
    assert "interval" not in board.ranked[0].aggregates["auroc"] and "cannot say" in board.verdict[0]


def test_a_statistic_cannot_be_ranked_case_by_case():
    with pytest.raises(ValidationError, match="only for all cases together"):
        scoring_of(statistic("auroc"), method="rank-then-aggregate")


def test_organisers_get_each_cases_answer_and_the_worst_first():
    entry = binary("A", [1, 0, 1, 0], [0.9, 0.8, None, 0.3])
    assert worst_first(entry.metrics, AUROC)[:2] == ["case002", "case001"]
    entry.metrics["classes"] = ["benign", "malignant"]
    assert '"case001","patient001","ok","","probability_malignant",0.8' in "".join(cases_csv([entry], AUROC))


def areas(plots):
    traces = [(plot.title, plot.data[0]) for plot in plots if "FROC" not in plot.title]
    return {
        title: np.diff(trace["x"]) @ trace["y"][1:]
        if "shape" in trace["line"]
        else np.trapezoid(trace["y"], trace["x"])
        for title, trace in traces
    }


def test_the_areas_under_the_curves_are_the_scores():
    labels = np.array([0, 1, 0] * 20)
    scores = [None, None, *classifiers(labels, A=1)[1][0, 2:].round(1)]
    entry = binary("A", labels, scores)
    found = {key: each["value"] for key, each in entry.metrics["aggregates"].items()}
    expected = {"ROC curve": found["auroc"], "Precision-recall curve": found["ap"]}
    assert areas(curves([entry], AUROC)) == pytest.approx(expected, abs=1e-3)


def test_a_detection_has_three_curves():
    rows = simulated_detections(np.random.default_rng(0), [0, 1, 2] * 10)
    entry = entry_of("A", cohort_document(rows))
    plots, found = curves([entry], AUROC), entry.metrics["aggregates"]
    expected = {"ROC curve": found["auroc"]["value"], "Precision-recall curve of the lesions": found["ap"]["value"]}
    assert areas(plots) == pytest.approx(expected, abs=1e-3)
    false, true = (sum(len(row[key]) for row in rows.values()) for key in ("false_alarms", "hits"))
    assert (plots[2].data[0]["x"][-1], plots[2].data[0]["y"][-1]) == pytest.approx((false / 30, true / 30), abs=1e-3)


def test_each_of_several_classes_has_its_curves():
    rows = classified([0, 1, 2] * 4, np.random.default_rng(0).dirichlet([1, 1, 1], 12))
    plots = curves([entry_of("A", cohort_document(rows, classes=["cyst", "stone", "tumour"]))], AUROC)
    assert len(plots) == 6 and plots[2].title == "ROC curve, stone against the rest"
