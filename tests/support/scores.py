"""Simulated results in the evaluator's format."""

from datetime import UTC, datetime, timedelta

import numpy as np

from fidopt.cohort import cohort_aggregates
from fidopt.contracts.boards import Entry
from fidopt.contracts.scoring import COHORT_STATISTICS, Column, Scoring

START = datetime(2026, 3, 1, tzinfo=UTC)


def column(key, order="desc", **settings):
    paths = {"path": f"aggregates.{key}.mean", "error_path": f"aggregates.{key}.std", "case_path": f"case.*.{key}"}
    return Column(**{"title": key, "order": order} | paths | settings)


def scoring_of(*columns, **settings):
    return Scoring(score=columns[0], extra_columns=columns[1:], **settings)


def metrics_of(patients=None, **values):
    """`metrics_of(dice=[0.9, 0.8])` is a document of two cases, each its own patient unless `patients` is given."""
    count = len(next(iter(values.values())))
    patients = np.array(patients or [f"patient{index:03}" for index in range(count)])
    cases = {
        f"case{index:03}": {"status": "ok", "patient": str(patients[index])}
        | {key: float(column[index]) for key, column in values.items()}
        for index in range(count)
    }
    patient_of = np.unique(patients, return_inverse=True)[1]
    aggregates = {}
    for key, column in values.items():
        means = np.bincount(patient_of, column) / np.bincount(patient_of)
        statistics = {"mean": np.mean, "std": np.std, "median": np.median, "min": np.min, "max": np.max}
        aggregates[key] = {name: float(statistic(means)) for name, statistic in statistics.items()}
        aggregates[key]["count"] = len(means)
    return {"case": cases, "aggregates": aggregates}


def entry_of(name, metrics, day=0, **fields):
    return Entry(**{"id": name, "name": name, "time": START + timedelta(days=day), "metrics": metrics} | fields)


def _rows(values):
    return {
        f"case{index:03}": {"status": "ok", "patient": f"patient{index:03}"} | row for index, row in enumerate(values)
    }


def classified(labels, probabilities):
    """A classification's rows. A case whose probabilities are None has failed."""
    return _rows(
        {"label": int(label), "probabilities": None if given is None else [float(each) for each in given]}
        for label, given in zip(labels, probabilities, strict=True)
    )


def detected(cases):
    """A detection's rows, from each case's number of lesions, hits and false alarms. With None it has failed."""
    return _rows(
        {"lesions": int(lesions), "hits": hits or [], "false_alarms": alarms or []}
        | {"confidence": None if hits is None else max([0, *hits, *alarms])}
        for lesions, hits, alarms in cases
    )


def simulated_detections(random, lesions, digits=3):
    def confidences(low, count):
        return random.uniform(low, 1, count).round(digits).tolist()

    return detected(
        (n, confidences(0.3, random.binomial(n, 0.8)), confidences(0.1, random.poisson(0.7))) for n in lesions
    )


def statistic(key, order="desc", **settings):
    return Column(title=key, path=f"aggregates.{key}.value", order=order, **settings)


def cohort_document(rows, **further):
    keys = ("ap", "auroc", "detection_score") if "hits" in next(iter(rows.values())) else COHORT_STATISTICS
    return {"case": rows, "aggregates": cohort_aggregates(rows, keys)} | further
