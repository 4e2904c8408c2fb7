"""`score`: from the jobs' outputs and the ground truth to `metrics.json`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median, pstdev
from typing import Any

from fidopt.cohort import cohort_aggregates
from fidopt.contracts.documents import write_atomically
from fidopt.tasks import metrics_of
from fidopt.tasks.base import Metric
from fidopt_evaluation.cases import Case, for_each_case, read_cases
from fidopt_evaluation.tasks import NotComputed

_SUMMARIES: dict[str, Any] = {"mean": fmean, "std": pstdev, "median": median, "min": min, "max": max, "count": len}


def score(inputs: Path, output: Path, truth: Path) -> None:
    # Not indented, which would take longer than scoring a map with many candidates.
    write_atomically(
        output / "metrics.json", json.dumps(score_cases(read_cases(inputs, truth)), allow_nan=False).encode()
    )


def score_cases(cases: Sequence[Case]) -> dict[str, Any]:
    evaluation = cases[0].truth.evaluation
    metrics = metrics_of(evaluation)
    means = [metric for metric in metrics if not metric.of_cohort]
    rows = for_each_case(lambda case: _score_case(case, means), cases)
    aggregates = _means(rows, means)
    if statistics := [metric.key for metric in metrics if metric.of_cohort]:
        aggregates |= cohort_aggregates(rows, statistics)
    return {"case": rows, "aggregates": aggregates} | ({"classes": evaluation.classes} if evaluation.classes else {})


def _score_case(case: Case, metrics: Sequence[Metric]) -> dict[str, Any]:
    scorer, failure = case.scorer(to_score=True)
    row: dict[str, Any] = {"status": "ok", "patient": case.truth.case.patient}
    if failure:
        row |= {"status": "failed", "cause": failure.cause.value, "error": failure.detail}
    for metric in metrics:
        with suppress(NotComputed):
            row[metric.key] = scorer.value(metric)
    return row | scorer.details()


def _means(rows: dict[str, dict[str, Any]], metrics: Sequence[Metric]) -> dict[str, dict[str, float]]:
    """Over patients, each the mean of their cases that have a value. A metric that some case lacks is left out."""
    patients = defaultdict(list)
    for row in rows.values():
        patients[row["patient"]].append(row)
    aggregates = {}
    for key in (metric.key for metric in metrics):
        if all(key in row for row in rows.values()):
            values = ([row[key] for row in own if row[key] is not None] for own in patients.values())
            if means := [fmean(own) for own in values if own]:
                aggregates[key] = {name: summarise(means) for name, summarise in _SUMMARIES.items()}
    return aggregates
