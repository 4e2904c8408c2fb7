"""What only someone who may see the cases is shown: single cases, structures, and the ranks under other rules."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fidopt.boards.board import Analysis
from fidopt.boards.bootstrap import confidence_interval, effective_patients, sample_patients, sampled_means
from fidopt.boards.measuring import (
    case_rows,
    case_values,
    cohort_of,
    finite,
    look_up,
    losses_of,
    patient_of,
    structures_of,
)
from fidopt.boards.ranking import MOST_TESTED_THEN_RANKED, places, rank_scores
from fidopt.boards.visibility import FEWEST_PATIENTS_FOR_INTERVAL
from fidopt.contracts.scoring import Column, Scoring


class Observation(NamedTuple):
    case: str
    patient: str
    status: str
    structure: str
    """Empty for the case as a whole."""
    metric: str
    value: float | None


def observations(metrics: Any, scoring: Scoring) -> Iterator[Observation]:
    rows = case_rows(metrics)
    for column in scoring.columns:
        for case, (patient, value) in case_values(metrics, column).items():
            yield Observation(case, patient, rows.get(case, {}).get("status", ""), "", column.key, value)
    for case, row in rows.items():
        where = (case, patient_of(case, row), row["status"])
        if any(column.statistic for column in scoring.columns):
            yield from (Observation(*where, "", key, value) for key, value in _answers(row, classes_of(metrics)))
        yield from (
            Observation(*where, "", key, finite(row[key])) for key in ("seconds", "peak_memory_mb") if key in row
        )
        for structure, scores in structures_of(row).items():
            numbers = {key: finite(value) for key, value in scores.items()} if isinstance(scores, dict) else {}
            yield from (
                Observation(*where, structure, key, value) for key, value in numbers.items() if value is not None
            )


def classes_of(metrics: Any) -> dict[int, str]:
    """A classification's names, by index."""
    names = look_up(metrics, "classes")
    return dict(enumerate(map(str, names))) if isinstance(names, list) else {}


def _answers(row: dict[str, Any], classes: dict[int, str]) -> Iterator[tuple[str, float | None]]:
    """What a case adds to the statistics of the cohort."""
    yield from ((key, finite(row[key])) for key in ("label", "lesions", "confidence") if key in row)
    yield from ((key, len(row[key])) for key in ("hits", "false_alarms") if isinstance(row.get(key), list))
    if isinstance(probabilities := row.get("probabilities"), list):
        yield from ((f"probability_{classes.get(n, n)}", finite(each)) for n, each in enumerate(probabilities))


def structure_means(metrics: Any, scoring: Scoring) -> dict[str, dict[str, float]]:
    """By metric, then structure: the mean over the patients, each the mean of their cases."""
    grouped: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seen in observations(metrics, scoring):
        if seen.structure and seen.value is not None:
            grouped[seen.metric, seen.structure][seen.patient].append(seen.value)
    means: dict[str, dict[str, float]] = defaultdict(dict)
    for (metric, structure), by_patient in grouped.items():
        means[metric][structure] = fmean(map(fmean, by_patient.values()))
    return dict(means)


def ranks_by_scheme(analysis: Analysis) -> dict[str, list[int]]:
    """The ranked lines' ranks under each rule that their values allow, by the rule's name."""
    if not analysis.ranked:
        return {}
    scoring, measured = analysis.scoring, [contender.measured for contender in analysis.ranked]
    columns = [losses_of(measured, column, analysis.patients) for column in scoring.required_columns]
    scores = {f"{scoring.score.title} alone": rank_scores(columns, "absolute")}
    if len(columns) > 1:
        scores["Mean of ranks"] = rank_scores(columns, "mean")
        scores["Normalised scores"] = rank_scores(columns, "normalised")
    if len(columns) > 2:
        scores["Median of ranks"] = rank_scores(columns, "median")
    if analysis.patients and all(np.isfinite(column.by_patient).all() for column in columns):
        medians = [replace(column, overall=np.median(column.by_patient, axis=1)) for column in columns]
        scores["Median patient"] = rank_scores(medians, "mean")
        scores["Rank, then aggregate"] = rank_scores(columns, "rank-then-aggregate")
        if len(measured) <= MOST_TESTED_THEN_RANKED:
            scores["Test, then rank"] = rank_scores(columns, "test-then-rank")
    return {name: places(score).tolist() for name, score in scores.items()}


class Difference(NamedTuple):
    """One ranked entry's score minus another's, on the patients for whom both have one."""

    column: Column
    first: int
    """A position among the ranked entries, before `second`."""
    second: int
    value: float
    interval: list[float] | None
    p_value: float
    """After Holm's correction, for the direction that the test favours."""


def differences(analysis: Analysis, *, first_only: bool = False) -> list[Difference]:
    """In each ranked column, for each tested pair, or for the first tested entry against each other."""
    tests = analysis.tests
    if tests is None:
        return []
    measured, found = [analysis.ranked[place].measured for place in tests.lines], []
    for column, adjusted in zip(analysis.scoring.deciding_columns, tests.adjusted, strict=True):
        losses, sign = losses_of(measured, column, analysis.patients), 1 if column.order == "asc" else -1
        pairs = itertools.combinations(range(len(measured)), 2)
        for one, other in itertools.islice(pairs, len(measured) - 1 if first_only else None):
            if losses.sampled is not None:
                value = losses.overall[one] - losses.overall[other]
                sampled, size = losses.sampled[one] - losses.sampled[other], len(analysis.patients)
                effective = effective_patients(measured[0].patients_by_class)
            else:
                paired = losses.by_patient[one] - losses.by_patient[other]
                shared = ~np.isnan(paired)
                if not shared.any():
                    continue
                counts = sample_patients(tuple(itertools.compress(analysis.patients, shared)))
                value, sampled = paired[shared].mean(), sampled_means(paired[np.newaxis, shared], counts)[:, 0]
                effective = size = int(shared.sum())
            interval = confidence_interval(sign * sampled, effective) if size >= FEWEST_PATIENTS_FOR_INTERVAL else None
            p_value = float(min(adjusted[one, other], adjusted[other, one]))
            found.append(
                Difference(column, tests.lines[one], tests.lines[other], float(sign * value), interval, p_value)
            )
    return found


def worst_first(metrics: Any, scoring: Scoring) -> list[str]:
    """The cases: those that failed, then from the worst main score to the best."""
    rows, values = case_rows(metrics), case_values(metrics, scoring.score)
    sign = 1 if scoring.score.order == "desc" else -1
    if scoring.score.statistic and (cohort := cohort_of(metrics, scoring)):
        # A statistic of the cohort has no value for one case, so the least probable true class comes first.
        of_true_class = cohort.probabilities[cohort.is_true_class].tolist()
        values, sign = {case: ("", each) for case, each in zip(sorted(rows), of_true_class, strict=True)}, 1

    def merit(case: str) -> tuple[bool, float]:
        value = values.get(case, ("", None))[1]
        # In our evaluator's rows, a case that did not fail lacks a value only where there was nothing to find.
        lacking = np.inf if case in rows else -np.inf
        return rows.get(case, {}).get("status") != "failed", lacking if value is None else sign * value

    return sorted(sorted(rows.keys() | values.keys()), key=merit)
