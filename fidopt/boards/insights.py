"""What only someone who may see the cases is shown: single cases, structures, and the ranks under other rules."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from fidopt.boards.board import Analysis
from fidopt.boards.measuring import case_rows, case_values, finite, losses_of
from fidopt.boards.ranking import MOST_TESTED_THEN_RANKED, places, rank_scores
from fidopt.contracts.scoring import Scoring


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
        where = (case, str(row.get("patient", case)), row["status"])
        yield from (
            Observation(*where, "", key, finite(row[key])) for key in ("seconds", "peak_memory_mb") if key in row
        )
        structures = row.get("structures")
        for structure, scores in structures.items() if isinstance(structures, dict) else ():
            numbers = {key: finite(value) for key, value in scores.items()} if isinstance(scores, dict) else {}
            yield from (
                Observation(*where, structure, key, value) for key, value in numbers.items() if value is not None
            )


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
    if len(columns) > 2:
        scores["Median of ranks"] = rank_scores(columns, "median")
    if all(column.complete.all() for column in columns):
        medians = [replace(column, overall=np.median(column.by_patient, axis=1)) for column in columns]
        scores["Median patient"] = rank_scores(medians, "mean")
        scores["Rank, then aggregate"] = rank_scores(columns, "rank-then-aggregate")
        if len(measured) <= MOST_TESTED_THEN_RANKED:
            scores["Test, then rank"] = rank_scores(columns, "test-then-rank")
    return {name: places(score).tolist() for name, score in scores.items()}


def worst_first(metrics: Any, scoring: Scoring) -> list[str]:
    """The cases: those that failed, then from the worst main score to the best."""
    rows, values = case_rows(metrics), case_values(metrics, scoring.score)
    sign = 1 if scoring.score.order == "desc" else -1

    def merit(case: str) -> tuple[bool, float]:
        value = values.get(case, ("", None))[1]
        return rows.get(case, {}).get("status") != "failed", -np.inf if value is None else sign * value

    return sorted(sorted(rows.keys() | values.keys()), key=merit)
