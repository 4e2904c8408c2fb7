"""`score`: from the jobs' outputs and the ground truth to `metrics.json`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median, pstdev
from typing import Any

from fidopt.contracts.documents import write_document
from fidopt.tasks import metrics_of
from fidopt.tasks.base import Metric
from fidopt_evaluation.cases import Case, for_each_case, read_cases

_SUMMARIES: dict[str, Any] = {"mean": fmean, "std": pstdev, "median": median, "min": min, "max": max, "count": len}


def score(inputs: Path, output: Path, truth: Path) -> None:
    cases = read_cases(inputs, truth)
    metrics = metrics_of(cases[0].truth.evaluation)
    rows = for_each_case(lambda case: _score_case(case, metrics), cases)
    write_document(output / "metrics.json", {"case": rows, "aggregates": _aggregate(rows, metrics)})


def _score_case(case: Case, metrics: Sequence[Metric]) -> dict[str, Any]:
    scorer, failure = case.scorer()
    row: dict[str, Any] = {"status": "ok", "patient": case.truth.case.patient}
    if failure:
        row |= {"status": "failed", "cause": failure.cause.value, "error": failure.detail}
    values = {metric.key: scorer.value(metric) for metric in metrics}
    return row | {key: value for key, value in values.items() if value is not None} | scorer.details()


def _aggregate(rows: dict[str, dict[str, Any]], metrics: Sequence[Metric]) -> dict[str, dict[str, float]]:
    """Over patients, each the mean of their cases. A metric that some case lacks is left out whole."""
    patients = defaultdict(list)
    for row in rows.values():
        patients[row["patient"]].append(row)
    aggregates = {}
    for key in (metric.key for metric in metrics):
        if all(key in row for row in rows.values()):
            means = [fmean(row[key] for row in own) for own in patients.values()]
            aggregates[key] = {name: summarise(means) for name, summarise in _SUMMARIES.items()}
    return aggregates
