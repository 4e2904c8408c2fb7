"""What a result shows to someone who may not see the cases. Every public page and download goes through here."""

from collections.abc import Sequence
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


def _aggregates(measured: Measurements, scoring: Scoring) -> dict[str, dict[str, Any]]:
    shown: dict[str, dict[str, Any]] = {}
    for column in scoring.columns:
        key, decimals = column.key, scoring.decimals_of(column)
        if key not in measured.values:
            continue
        value = rounded(measured.values[key], decimals)
        shown[key] = {"value": value, "mean": value} if column.statistic else {"mean": value}
        if key in measured.errors:
            shown[key]["std"] = rounded(measured.errors[key], decimals)
        patients = len(measured.patients) - measured.by_patient.get(key, []).count(None)
        if key in measured.intervals and patients >= FEWEST_PATIENTS_FOR_INTERVAL:
            shown[key]["interval"] = [rounded(end, decimals) for end in measured.intervals[key]]
    return shown


def public_aggregates(metrics: Any, scoring: Scoring) -> dict[str, dict[str, Any]]:
    """Each declared column's `mean` or `value`, `std` and `interval`, rounded, by the column's key. Nothing else."""
    return _aggregates(measure(metrics, scoring), scoring)


def line_of(entry: Entry, measured: Measurements, scoring: Scoring) -> Line:
    """An entry's line before it is ranked."""
    return Line(
        **{name: getattr(entry, name) for name in Credit.model_fields},
        aggregates=_aggregates(measured, scoring),
        reason=entry.unranked_reason,
        failed_cases=measured.failed_cases,
        seconds=coarse(measured.seconds),
        peak_memory_mb=coarse(measured.peak_memory_mb),
    )


def single_case_paths(scoring: Scoring) -> Sequence[str]:
    """The declared paths that, in our evaluator's document, hold one case's value. A phase must refuse them."""
    paths = [path for column in scoring.columns for path in (column.path, column.error_path) if path]
    return [path for path in paths if path.rpartition(".")[2] in _SINGLE_CASE_KEYS]
