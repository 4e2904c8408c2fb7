"""Takes from a `metrics.json` the few numbers that a board needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fidopt.boards.bootstrap import agrees, central_interval, draw_patients, drawn_means
from fidopt.contracts.scoring import Column, Scoring

_CASE_ID_KEYS = ("case", "case_id", "id", "name")
_LARGEST_CASE_VALUE = 1e150
"""Sums and differences of larger values could overflow."""


@dataclass(frozen=True)
class Measurements:
    """Plain data, so that a server can store it and never parse the whole document again."""

    values: dict[str, float]
    """By column key, as are the other mappings. A value that is missing or not finite is left out."""
    errors: dict[str, float]
    patients: list[str]
    by_patient: dict[str, list[float]]
    """The mean of each patient's cases, for the columns that have a finite value in every case."""
    intervals: dict[str, list[float]]
    """For the columns whose value is the mean over the patients."""
    cases: int | None
    failed_cases: int | None
    seconds: float | None
    peak_memory_mb: float | None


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


def case_values(metrics: Any, column: Column) -> dict[str, tuple[str, float | None]]:
    """Each case's patient and value."""
    if not column.case_path:
        return {}
    before, _, after = f".{column.case_path}.".partition(".*.")
    found = {}
    for case, row in _by_case(look_up(metrics, before[1:])).items():
        patient = row.get("patient") if isinstance(row, dict) else None
        found[case] = (case if patient is None else str(patient), finite(look_up(row, after[:-1])))
    return found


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


def _patient_means(cases: dict[str, tuple[str, float | None]]) -> dict[str, float]:
    grouped = defaultdict(list)
    for patient, value in cases.values():
        if value is None or abs(value) > _LARGEST_CASE_VALUE:
            return {}
        grouped[patient].append(value)
    return {patient: math.fsum(values) / len(values) for patient, values in grouped.items()}


def _numbers_at(metrics: Any, paths: dict[str, str | None]) -> dict[str, float]:
    found = {key: finite(look_up(metrics, path)) for key, path in paths.items() if path}
    return {key: value for key, value in found.items() if value is not None}


def _intervals(values: dict[str, float], by_patient: dict[str, list[float]], patients: list[str]) -> dict[str, list]:
    keys = [key for key in by_patient if key in values]
    if not keys:
        return {}
    rows = np.array([by_patient[key] for key in keys])
    is_mean = agrees(np.array([values[key] for key in keys]), rows, np.mean)
    ends = central_interval(drawn_means(rows, draw_patients(tuple(patients)))).tolist()
    return {key: interval for key, interval, kept in zip(keys, ends, is_mean, strict=True) if kept}


def case_rows(metrics: Any) -> dict[str, dict[str, Any]]:
    """The cases of a document in our evaluator's form. Another evaluator may keep anything under `case`."""
    rows = _by_case(look_up(metrics, "case")).items()
    return {case: row for case, row in rows if isinstance(row, dict) and row.get("status") in ("ok", "failed")}


def measure(metrics: Any, scoring: Scoring) -> Measurements:
    values = _numbers_at(metrics, {column.key: column.path for column in scoring.columns})
    cases = {column.key: case_values(metrics, column) for column in scoring.columns}
    means = {key: found for key in cases if (found := _patient_means(cases[key]))}
    patients = sorted(next(iter(means.values()), ()))
    by_patient = {
        key: [found[patient] for patient in patients] for key, found in means.items() if sorted(found) == patients
    }
    rows = case_rows(metrics).values()
    seconds = [value for row in rows if (value := finite(row.get("seconds"))) is not None]
    memory = [value for row in rows if (value := finite(row.get("peak_memory_mb"))) is not None]
    return Measurements(
        values=values,
        errors=_numbers_at(metrics, {column.key: column.error_path for column in scoring.columns}),
        patients=patients,
        by_patient=by_patient,
        intervals=_intervals(values, by_patient, patients),
        cases=len(rows) or max(map(len, cases.values())) or None,
        failed_cases=sum(row["status"] == "failed" for row in rows) if rows else None,
        seconds=finite(sum(seconds) / len(seconds)) if seconds else None,
        peak_memory_mb=max(memory, default=None),
    )


@dataclass(frozen=True)
class Losses:
    """One column of a board."""

    overall: np.ndarray
    """(entries,)"""
    by_patient: np.ndarray
    """(entries, patients), with a row of NaN for an entry that lacks a patient."""

    @property
    def complete(self) -> np.ndarray:
        return np.isfinite(self.by_patient).all(axis=1) & (self.by_patient.shape[1] > 0)


def usual_patients(measured: Sequence[Measurements]) -> list[str]:
    """The patients on whom most entries were scored, so that one odd entry takes no statistics from the others."""
    counted = Counter(tuple(entry.patients) for entry in measured if entry.patients)
    return list(max(counted, key=lambda patients: (counted[patients], len(patients), patients), default=()))


def losses_of(measured: Sequence[Measurements], column: Column, patients: list[str]) -> Losses:
    key, sign = column.key, 1.0 if column.order == "asc" else -1.0
    by_patient = np.full((len(measured), len(patients)), np.nan)
    for row, entry in zip(by_patient, measured, strict=True):
        if key in entry.by_patient and entry.patients == patients:
            row[:] = entry.by_patient[key]
    return Losses(sign * np.array([entry.values.get(key, np.nan) for entry in measured]), sign * by_patient)
