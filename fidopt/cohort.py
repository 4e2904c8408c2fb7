"""Statistics of a whole cohort, such as AUROC, which are not means over patients.

The evaluator computes each from the cases' rows in `metrics.json`, and a board computes it again on every bootstrap
sample. So each takes `counts`, (samples, patients): how often each sample holds each patient, with all their cases.
It returns a value for each sample, which is NaN where the sample lacks a class that the statistic needs.

A classification's row has `label`, the index of the true class, and `probabilities`, one for each class. Of two
classes the second is the positive one. A detection's row has `lesions`, the number of true lesions, `hits` and
`false_alarms`, the confidences of the candidates that did and did not match one, and `confidence`, the case's highest.
In a failed case `probabilities` or `confidence` is null, and it counts as worse than any answer.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_BIN_EDGES = np.linspace(0, 1, 11)[1:-1]
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Scored:
    """Cases or candidate lesions: the score of each, and the index of its patient."""

    scores: np.ndarray
    patient: np.ndarray


@dataclass(frozen=True)
class Retrieval:
    """What one ROC or precision-recall curve is made of."""

    positives: Scored
    """One that was missed has the score -inf."""
    negatives: Scored


@dataclass(frozen=True)
class Cohort:
    patients: list[str]
    """Sorted. The arrays have a row for each case."""
    patient: np.ndarray
    label: np.ndarray
    probabilities: np.ndarray
    """(cases, classes). A failed case has -inf for its true class and inf for the others."""
    lesions: Retrieval | None = None
    """For a detection."""

    @property
    def everyone_once(self) -> np.ndarray:
        return np.ones((1, len(self.patients)))

    @property
    def failed(self) -> np.ndarray:
        return np.isinf(self.probabilities[:, 0])

    @property
    def is_true_class(self) -> np.ndarray:
        return self.label[:, np.newaxis] == np.arange(self.probabilities.shape[1])

    @property
    def patients_by_class(self) -> list[int]:
        """For the classes that occur."""
        return [len(np.unique(self.patient[members])) for members in self.is_true_class.T if members.any()]

    def one_against_rest(self) -> dict[int, Retrieval]:
        """By class. Of two classes, only the positive one."""
        classes = range(self.probabilities.shape[1])
        return {
            index: Retrieval(
                *(Scored(self.probabilities[side, index], self.patient[side]) for side in (members, ~members))
            )
            for index in (classes if len(classes) > 2 else classes[1:])
            for members in [self.label == index]
        }


def read_cohort(rows: Mapping[str, Mapping[str, Any]]) -> Cohort | None:
    """From the rows by their cases' ids. None for rows of another form, which an organiser's evaluator may write."""
    ordered = [rows[case] for case in sorted(rows)]
    names = [str(rows[case].get("patient", case)) for case in sorted(rows)]
    patients = sorted(set(names))
    indices = {name: index for index, name in enumerate(patients)}
    patient = np.array([indices[name] for name in names], dtype=np.intp)
    try:
        if "hits" in ordered[0]:
            lesions = _lesions(ordered, patient)
            labels = [int(row["lesions"] > 0) for row in ordered]
            answers = [None if (top := row["confidence"]) is None else (1 - top, top) for row in ordered]
        else:
            lesions, labels, answers = (
                None,
                [row["label"] for row in ordered],
                [row["probabilities"] for row in ordered],
            )
        label = np.array(labels).astype(np.intp, casting="safe")
        return Cohort(patients, patient, label, _probabilities(label, answers), lesions)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def _probabilities(label: np.ndarray, answers: list[Any]) -> np.ndarray:
    answered = np.array([answer is not None for answer in answers])
    given = np.array([answer for answer in answers if answer is not None], dtype=float)
    classes = given.shape[1] if answered.any() else max(int(label.max()) + 1, 2)
    if not (classes >= 2 and label.min() >= 0 and label.max() < classes and np.isfinite(given).all()):
        raise ValueError("These are no probabilities of these classes.")
    probabilities = np.where(label[:, np.newaxis] == np.arange(classes), -np.inf, np.inf)
    probabilities[answered] = given.reshape(-1, classes)
    return probabilities


def _lesions(rows: list[Mapping[str, Any]], patient: np.ndarray) -> Retrieval:
    """A failed case misses its lesions, and has one false alarm that outranks every candidate."""
    true, false = [], []
    for row in rows:
        hits, alarms = ([], [np.inf]) if row["confidence"] is None else (row["hits"], row["false_alarms"])
        true.append(np.concatenate([np.array(hits, dtype=float), np.full(row["lesions"] - len(hits), -np.inf)]))
        false.append(np.array(alarms, dtype=float))
    return Retrieval(*(Scored(np.concatenate(side), patient.repeat(list(map(len, side)))) for side in (true, false)))


def _reaching(items: Scored, thresholds: np.ndarray, counts: np.ndarray, *, strictly: bool = False) -> np.ndarray:
    """How many items of each sample score at least each of the descending thresholds: (samples, thresholds)."""
    first = np.searchsorted(-thresholds, -items.scores, "right" if strictly else "left")
    # A patient's items between two thresholds are counted together, so a map full of specks costs little more.
    pairs, sizes = np.unique(first * counts.shape[1] + items.patient, return_counts=True)
    first, patient = np.divmod(pairs, counts.shape[1])
    ends = np.searchsorted(first, np.arange(len(thresholds)), "right")
    reaching = np.empty((len(counts), len(thresholds)))
    step = max(_CELLS_AT_ONCE // (len(pairs) + 1), 1)
    for start in range(0, len(counts), step):
        some = counts[start : start + step]
        running = np.zeros((len(some), len(pairs) + 1))
        np.cumsum(some.take(patient, axis=1) * sizes, axis=1, out=running[:, 1:])
        reaching[start : start + step] = running.take(ends, axis=1)
    return reaching


def _total(patient: np.ndarray, counts: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """The sum of the items' values in each sample, or their number."""
    return np.einsum("sp,p->s", counts, np.bincount(patient, values, counts.shape[1]).astype(float))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)


def _mean_of_defined(by_class: Iterable[np.ndarray]) -> np.ndarray:
    values = np.array(list(by_class))
    return _ratio(np.nansum(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0))


def _area_under_roc(found: Retrieval, counts: np.ndarray) -> np.ndarray:
    thresholds = np.unique(found.positives.scores)[::-1]
    positives = np.diff(_reaching(found.positives, thresholds, counts), axis=1, prepend=0)
    ahead = sum(_reaching(found.negatives, thresholds, counts, strictly=strictly) for strictly in (False, True))
    pairs = positives.sum(axis=1) * _total(found.negatives.patient, counts)
    return _ratio(pairs - (positives * ahead).sum(axis=1) / 2, pairs)


def _area_under_precision(found: Retrieval, counts: np.ndarray) -> np.ndarray:
    scores = found.positives.scores
    thresholds = np.unique(scores[scores > -np.inf])[::-1]
    true, false = (_reaching(side, thresholds, counts) for side in (found.positives, found.negatives))
    area = (np.diff(true, axis=1, prepend=0) * (true / np.maximum(true + false, 1))).sum(axis=1)
    return _ratio(area, _total(found.positives.patient, counts))


def _with_two_classes(values: np.ndarray, cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    present = sum(_total(cohort.patient[members], counts) > 0 for members in cohort.is_true_class.T)
    return np.where(present >= 2, values, np.nan)


def auroc(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """The chance that a positive case outscores a negative one, with ties as half. Of more classes, their mean."""
    return _mean_of_defined(_area_under_roc(found, counts) for found in cohort.one_against_rest().values())


def average_precision(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """The sum of precision times each rise in recall. A detection pools the lesions, and a missed one adds nothing."""
    if cohort.lesions:
        return _area_under_precision(cohort.lesions, counts)
    by_class = (_area_under_precision(found, counts) for found in cohort.one_against_rest().values())
    return _with_two_classes(_mean_of_defined(by_class), cohort, counts)


def detection_score(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """PI-CAI's ranking score."""
    return (average_precision(cohort, counts) + auroc(cohort, counts)) / 2


def balanced_accuracy(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """The mean recall of the classes. The most probable class is the prediction, and of equals the first."""
    correct = cohort.probabilities.argmax(axis=1) == cohort.label
    recalls = (
        _ratio(_total(cohort.patient[members & correct], counts), _total(cohort.patient[members], counts))
        for members in cohort.is_true_class.T
    )
    return _with_two_classes(_mean_of_defined(recalls), cohort, counts)


def brier(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """The mean squared error of the positive class's probability. Of more classes, its sum over them, up to 2."""
    squares = (cohort.probabilities - cohort.is_true_class) ** 2
    errors, worst = (squares[:, 1], 1) if squares.shape[1] == 2 else (squares.sum(axis=1), 2)
    return _ratio(_total(cohort.patient, counts, np.minimum(errors, worst)), _total(cohort.patient, counts))


def calibration_error(cohort: Cohort, counts: np.ndarray) -> np.ndarray:
    """ECE over 10 equal bins: of the positive class's probability, or with more classes of the highest."""
    probabilities, failed = cohort.probabilities, cohort.failed
    chosen = probabilities.argmax(axis=1) if probabilities.shape[1] > 2 else np.ones_like(cohort.label)
    confidence = probabilities[np.arange(len(chosen)), chosen]
    # Failed cases get a bin of their own, since in another their error could cancel that of the other cases.
    bins = np.where(failed, -1, np.searchsorted(_BIN_EDGES, confidence))
    gaps = np.where(failed, 1, (chosen == cohort.label) - confidence)
    by_bin = [_total(cohort.patient[bins == each], counts, gaps[bins == each]) for each in np.unique(bins)]
    return _ratio(np.abs(by_bin).sum(axis=0), _total(cohort.patient, counts))


STATISTICS: dict[str, Callable[[Cohort, np.ndarray], np.ndarray]] = {
    "auroc": auroc,
    "ap": average_precision,
    "detection_score": detection_score,
    "balanced_accuracy": balanced_accuracy,
    "brier": brier,
    "ece": calibration_error,
}


def value_of(key: str, cohort: Cohort) -> float | None:
    """On the cases as they are. None where they lack a class that the statistic needs."""
    [value] = STATISTICS[key](cohort, cohort.everyone_once).tolist()
    return None if np.isnan(value) else value


def cohort_aggregates(rows: Mapping[str, Mapping[str, Any]], keys: Iterable[str]) -> dict[str, dict[str, float]]:
    """For `aggregates` in `metrics.json`. A statistic that is undefined on these cases is left out."""
    cohort = read_cohort(rows)
    if cohort is None:
        raise ValueError("These rows are neither a classification's nor a detection's.")
    values = {key: value_of(key, cohort) for key in keys}
    return {key: {"value": value, "count": len(cohort.patients)} for key, value in values.items() if value is not None}


def _operating_points(found: Retrieval) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of true and of false positives at each threshold, from the highest down. None reaches a miss."""
    scores = np.concatenate([found.positives.scores, found.negatives.scores])
    thresholds = np.unique(scores[scores > -np.inf])[::-1]
    true, false = (
        np.searchsorted(np.sort(-side.scores), -thresholds, "right") for side in (found.positives, found.negatives)
    )
    return true, false


def roc_curve(found: Retrieval) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates. The area under the straight lines between them is the AUROC."""
    true, false = _operating_points(found)
    return np.r_[0, false / len(found.negatives.scores), 1], np.r_[0, true / len(found.positives.scores), 1]


def precision_recall_curve(found: Retrieval) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision. Each precision holds back to the recall before it, and the area under that is the AP."""
    true, false = _operating_points(found)
    precision = true / (true + false)
    return np.r_[0, true / len(found.positives.scores)], np.r_[precision[:1] if len(true) else 0, precision]


def froc_curve(found: Retrieval, cases: int) -> tuple[np.ndarray, np.ndarray]:
    """False positives per case, and the share of the lesions that are found."""
    true, false = _operating_points(found)
    return np.r_[0, false / cases], np.r_[0, true / len(found.positives.scores)]
