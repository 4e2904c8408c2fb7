"""What a result shows to someone who may not see the cases. Every public page and download goes through here."""

from collections.abc import Iterable, Sequence
from typing import Any

from fidopt.boards.measuring import Measurements, measure
from fidopt.contracts.boards import Credit, Entry, Line
from fidopt.contracts.scoring import Scoring

FEWEST_PATIENTS_FOR_INTERVAL = 5
"""With fewer, an end of the interval is the best or the worst patient's own value, or nearly."""
_SINGLE_CASE_KEYS = ("min", "max", "median")


def rounded(value: float, decimals: int) -> float:
    # Adding zero turns -0.0 into 0.0.
    return round(value, decimals) + 0.0


def coarse(value: float | None) -> float | None:
    """Two significant digits, since an algorithm could encode a hidden image in its time or memory."""
    return None if value is None else float(f"{value:.2g}")


def _shown_columns(scoring: Scoring) -> list[tuple[str, int, bool]]:
    return [(column.key, scoring.decimals_of(column), bool(column.statistic)) for column in scoring.columns]


def _aggregates(measured: Measurements, columns: list[tuple[str, int, bool]]) -> dict[str, dict[str, Any]]:
    shown: dict[str, dict[str, Any]] = {}
    for key, decimals, is_statistic in columns:
        if key not in measured.values:
            continue
        value = rounded(measured.values[key], decimals)
        shown[key] = {"value": value, "mean": value} if is_statistic else {"mean": value}
        if key in measured.errors:
            shown[key]["std"] = rounded(measured.errors[key], decimals)
        if key in measured.intervals and _has_enough_patients(measured, key):
            shown[key]["interval"] = [rounded(end, decimals) for end in measured.intervals[key]]
    return shown


def _has_enough_patients(measured: Measurements, key: str) -> bool:
    values = measured.by_patient.get(key, [])
    # Counting them all takes most of the time of a long board.
    if len(values) >= FEWEST_PATIENTS_FOR_INTERVAL and None not in values[:FEWEST_PATIENTS_FOR_INTERVAL]:
        return True
    return len(measured.patients) - values.count(None) >= FEWEST_PATIENTS_FOR_INTERVAL


def public_aggregates(metrics: Any, scoring: Scoring) -> dict[str, dict[str, Any]]:
    """Each declared column's `mean` or `value`, `std` and `interval`, rounded, by the column's key. Nothing else."""
    return _aggregates(measure(metrics, scoring), _shown_columns(scoring))


def lines_of(entries: Iterable[tuple[Entry, Measurements, dict[str, Any]]], scoring: Scoring) -> tuple[Line, ...]:
    """Each entry comes with its standing: its ranks, or the reason why it has none."""
    columns, credit = _shown_columns(scoring), list(Credit.model_fields)
    return tuple(
        Line(
            **{name: getattr(entry, name) for name in credit},
            aggregates=_aggregates(measured, columns),
            failed_cases=measured.failed_cases,
            seconds=coarse(measured.seconds),
            peak_memory_mb=coarse(measured.peak_memory_mb),
            **standing,
        )
        for entry, measured, standing in entries
    )


def single_case_paths(scoring: Scoring) -> Sequence[str]:
    """The declared paths that, in our evaluator's document, hold one case's value. A phase must refuse them."""
    paths = [path for column in scoring.columns for path in (column.path, column.error_path) if path]
    return [path for path in paths if path.rpartition(".")[2] in _SINGLE_CASE_KEYS]
