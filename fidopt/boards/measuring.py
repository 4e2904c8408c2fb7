"""Takes from a `metrics.json` the few numbers that a board needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fidopt.boards.bootstrap import (
    SAMPLES,
    agrees,
    confidence_interval,
    effective_patients,
    sample_patients,
    sampled_means,
)
from fidopt.cohort import STATISTICS, Cohort, read_cohort, value_of
from fidopt.contracts.scoring import Column, Scoring

MEASURING_VERSION = 3
"""Raise it when `Measurements` changes, and a server makes every stored one again."""
_CASE_ID_KEYS = ("case", "case_id", "id", "name")
_LARGEST_CASE_VALUE = 1e150
"""Sums and differences of larger values could overflow."""

CaseValues = dict[str, tuple[str, float | None]]
"""Each case's patient and value."""


@dataclass(frozen=True)
class Measurements:
    """Plain data, so that a server can store it and never parse the whole document again."""

    values: dict[str, float]
    """By column key, as are the other mappings. A value that is missing or not finite is left out."""
    errors: dict[str, float]
    patients: list[str]
    by_patient: dict[str, list[float | None]]
    """The mean of each patient's cases. None where the metric is undefined, and the column's mean skips it."""
    intervals: dict[str, list[float]]
    """For the means over the patients, and the statistics of the cohort."""
    cases: int | None
    failed_cases: int | None
    seconds: float | None
    peak_memory_mb: float | None
    sampled: dict[str, list[float | None]] = field(default_factory=dict)
    """A ranked statistic of the cohort in each bootstrap sample. None where the sample lacks a class."""
    patients_by_class: list[int] = field(default_factory=list)
    groups: list[dict[str, Any]] = field(default_factory=list)
    """See `subgroups.measure_with_groups`."""


def look_up(document: Any, path: str) -> Any:
    for key in path.split(".") if path else ():
        document = document.get(key) if isinstance(document, dict) else None
    return document


def finite(value: Any) -> float | None:
    try:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return float(value) if is_number and math.isfinite(value) else None
    except OverflowError:
        return None


def case_values(metrics: Any, column: Column) -> CaseValues:
    if column.case_path:
        container, inside = _split_at_case(column.case_path)
        found = {case: (row, look_up(row, inside)) for case, row in _by_case(look_up(metrics, container)).items()}
    elif column.structure:
        name, metric = column.structure
        found = {case: (row, look_up(structures_of(row).get(name), metric)) for case, row in case_rows(metrics).items()}
    else:
        return {}
    return {case: (patient_of(case, row), finite(value)) for case, (row, value) in found.items()}


def patient_of(case: str, row: Any) -> str:
    patient = look_up(row, "patient")
    return case if patient is None else str(patient)


def structures_of(row: dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := row.get("structures"), dict) else {}


def _split_at_case(case_path: str) -> tuple[str, str]:
    before, _, after = f".{case_path}.".partition(".*.")
    return before[1:], after[:-1]


def _by_case(rows: Any) -> dict[str, Any]:
    """The rows of a list must name their cases, since nothing promises that two runs list them in one order."""
    if isinstance(rows, dict):
        return rows
    if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        for key in _CASE_ID_KEYS:
            named = {str(row[key]): row for row in rows if key in row}
            if len(named) == len(rows):
                return named
    return {}


def case_rows(metrics: Any) -> dict[str, dict[str, Any]]:
    """The cases of a document in our evaluator's form. Another evaluator may keep anything under `case`."""
    rows = _by_case(look_up(metrics, "case")).items()
    return {case: row for case, row in rows if isinstance(row, dict) and row.get("status") in ("ok", "failed")}


def _patient_means(cases: CaseValues) -> dict[str, float]:
    """Of the cases that have a value."""
    grouped = defaultdict(list)
    for patient, value in cases.values():
        if value is not None:
            if abs(value) > _LARGEST_CASE_VALUE:
                return {}
            grouped[patient].append(value)
    return {patient: math.fsum(grouped[patient]) / len(grouped[patient]) for patient in sorted(grouped)}


def _means_of(cases: CaseValues) -> np.ndarray:
    return np.array(list(_patient_means(cases).values()))


def _mean(values: np.ndarray) -> float:
    return math.fsum(values) / len(values)


def aggregate_of(metrics: Any, column: Column) -> tuple[float | None, float | None]:
    """The column's value and its error. A single structure's are worked out from the cases."""
    value = finite(look_up(metrics, column.path))
    if value is None and column.structure and len(means := _means_of(case_values(metrics, column))):
        return _mean(means), float(means.std()) if column.error_path else None
    return value, finite(look_up(metrics, column.error_path)) if column.error_path else None


def cohort_of(metrics: Any, scoring: Scoring) -> Cohort | None:
    return read_cohort(case_rows(metrics)) if any(column.statistic for column in scoring.columns) else None


def _is_ours(column: Column, value: float | None, cohort: Cohort | None) -> bool:
    """An organiser's evaluator may define a statistic of the same name otherwise."""
    again = value_of(column.key, cohort) if cohort and column.statistic else None
    return again is not None and value is not None and bool(agrees(value, np.array([again]), np.mean))


def measure(metrics: Any, scoring: Scoring) -> Measurements:
    values, errors, intervals, sampled = {}, {}, {}, {}
    cohort = cohort_of(metrics, scoring)
    patients = cohort.patients if cohort else []
    by_patient: dict[str, list[float | None]] = {}
    most_cases = 0
    for column in scoring.columns:
        key, (value, error), cases = column.key, aggregate_of(metrics, column), case_values(metrics, column)
        values[key], errors[key], most_cases = value, error, max(most_cases, len(cases))
        if cohort and value is not None and _is_ours(column, value, cohort):
            again = STATISTICS[key](cohort, sample_patients(tuple(patients)))
            low, high = confidence_interval(again, effective_patients(cohort.patients_by_class))
            # ECE is higher in most samples than in the cohort itself.
            intervals[key] = [min(low, value), max(high, value)]
            if column in scoring.deciding_columns:
                sampled[key] = [None if math.isnan(each) else each for each in again.round(12).tolist()]
        elif means := _patient_means(cases):
            defined = np.array([list(means.values())])
            is_mean = value is not None and agrees(value, defined, np.mean).all()
            # A case without a value is undefined only if the evaluator's own mean skips it too.
            if is_mean or all(each is not None for _, each in cases.values()):
                own_patients = sorted({patient for patient, _ in cases.values()})
                patients = patients or own_patients
                if own_patients == patients:
                    by_patient[key] = [means.get(patient) for patient in patients]
                    if is_mean:
                        again = sampled_means(defined, sample_patients(tuple(means)))[:, 0]
                        intervals[key] = confidence_interval(again, len(means))
    rows = case_rows(metrics).values()
    seconds = [value for row in rows if (value := finite(row.get("seconds"))) is not None]
    memory = [value for row in rows if (value := finite(row.get("peak_memory_mb"))) is not None]
    return Measurements(
        values={key: value for key, value in values.items() if value is not None},
        errors={key: error for key, error in errors.items() if error is not None},
        patients=patients,
        by_patient=by_patient,
        intervals=intervals,
        cases=len(rows) or most_cases or None,
        failed_cases=sum(row["status"] == "failed" for row in rows) if rows else None,
        seconds=finite(sum(seconds) / len(seconds)) if seconds else None,
        peak_memory_mb=max(memory, default=None),
        sampled=sampled,
        patients_by_class=cohort.patients_by_class if cohort else [],
    )


def only_cases(metrics: Any, scoring: Scoring, kept: Collection[str]) -> dict[str, Any]:
    """The document as it would be for these cases alone. An aggregate that the cases do not explain is left out."""
    part: dict[str, Any] = {"classes": look_up(metrics, "classes")}
    containers = {_split_at_case(column.case_path)[0] for column in scoring.columns if column.case_path}
    for container in containers | ({"case"} if case_rows(metrics) else set()):
        for case, row in _by_case(look_up(metrics, container)).items():
            if case in kept:
                _made(part, container)[case] = row
    whole_cohort, cohort = cohort_of(metrics, scoring), cohort_of(part, scoring)
    for column in scoring.columns:
        (value, error), found = aggregate_of(metrics, column), {}
        everyone, means = (_means_of(case_values(document, column)) for document in (metrics, part))
        if cohort and _is_ours(column, value, whole_cohort):
            found[column.path] = value_of(column.key, cohort)
        elif value is not None and len(means) and len(everyone):
            if agrees(value, everyone, np.mean):
                found[column.path] = _mean(means)
            elif agrees(value, everyone, np.median):
                found[column.path] = float(np.median(means))
            if column.error_path and error is not None and agrees(error, everyone, np.std):
                found[column.error_path] = float(means.std())
        for path, number in found.items():
            parent, _, name = path.rpartition(".")
            _made(part, parent)[name] = number
    return part


def _made(document: dict[str, Any], path: str) -> dict[str, Any]:
    for key in path.split(".") if path else ():
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    return document


@dataclass(frozen=True)
class Losses:
    """One column of a board, with the sign that makes lower better."""

    overall: np.ndarray
    """(entries,)"""
    by_patient: np.ndarray
    """(entries, patients). NaN where a value is undefined, and throughout for an entry that lacks the patients."""
    sampled: np.ndarray | None = None
    """(entries, samples), for a statistic of the cohort. NaN likewise."""
    weight: float = 1

    @property
    def complete(self) -> np.ndarray:
        """Which entries can be resampled and tested."""
        return ~np.isnan(self.by_patient if self.sampled is None else self.sampled).all(axis=1)

    def in_order(self, order: np.ndarray) -> "Losses":
        sampled = None if self.sampled is None else self.sampled[order]
        return Losses(self.overall[order], self.by_patient[order], sampled, self.weight)


def usual_patients(measured: Sequence[Measurements]) -> list[str]:
    """The patients on whom most entries were scored, so that one odd entry takes no statistics from the others."""
    counted = Counter(tuple(entry.patients) for entry in measured if entry.patients)
    return list(max(counted, key=lambda patients: (counted[patients], len(patients), patients), default=()))


def overall_losses(measured: Sequence[Measurements], column: Column) -> np.ndarray:
    key, sign = column.key, 1.0 if column.order == "asc" else -1.0
    return sign * np.array([entry.values.get(key, np.nan) for entry in measured])


def losses_of(measured: Sequence[Measurements], column: Column, patients: list[str]) -> Losses:
    key, sign = column.key, 1.0 if column.order == "asc" else -1.0

    def stacked(rows: list[list[float | None] | None], length: int) -> np.ndarray:
        table = np.full((len(rows), length), np.nan)
        for place, (row, entry) in enumerate(zip(rows, measured, strict=True)):
            if row and entry.patients == patients:
                table[place] = row
        return sign * table

    sampled = [entry.sampled.get(key) for entry in measured]
    return Losses(
        overall=overall_losses(measured, column),
        by_patient=stacked([entry.by_patient.get(key) for entry in measured], len(patients)),
        sampled=stacked(sampled, SAMPLES) if any(sampled) else None,
        weight=column.weight,
    )
