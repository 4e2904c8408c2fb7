"""What a board needs of each result: measured once, stored, and kept in memory while the board is changing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from fidopt.boards.measuring import Measurements
from fidopt.boards.subgroups import Groups, measure_with_groups, measuring_digest
from fidopt.contracts.scoring import Scoring
from fidopt_server.boards.snapshots import Recent
from fidopt_server.database.tables import CaseRun, Edition, MeasuredResult, Result

Measured = dict[str, tuple[Measurements, str | None]]
"""By the submission's id, with the machine that it ran on."""

_ROWS_AT_ONCE = 500
_of_editions: Recent[Measured] = Recent(4)


def measurements_of(
    session: Session,
    edition: Edition,
    rows: Sequence[Row[*tuple[Any, ...]]],
    scoring: Scoring,
    groups: Groups,
    newly_measured: list[MeasuredResult],
) -> Measured:
    """Each row has an `id` and a `result_id`. What is measured now is added to `newly_measured`, to be stored."""
    digest = measuring_digest(scoring, groups)
    # A submission's result under an edition never changes.
    known = _of_editions.get((edition.id, edition.created_at, digest), dict)
    unknown = [row for row in rows if row.result_id is not None and row.id not in known]
    patients: list[str] = []
    for start in range(0, len(unknown), _ROWS_AT_ONCE):
        some = unknown[start : start + _ROWS_AT_ONCE]
        is_wanted = MeasuredResult.result_id.in_([row.result_id for row in some])
        found = session.scalars(select(MeasuredResult).filter_by(columns=digest).where(is_wanted))
        stored = {each.result_id: each for each in found}
        for row in some:
            if (one := stored.get(row.result_id)) is None:
                newly_measured.append(one := _measure(session, row, scoring, groups, digest))
            measured = Measurements(**one.measurements)
            patients = measured.patients if measured.patients != patients else patients
            # One list serves all entries, which saves a third of the memory.
            known[row.id] = replace(measured, patients=patients), one.machine
    return known


def _measure(
    session: Session, row: Row[*tuple[Any, ...]], scoring: Scoring, groups: Groups, digest: str
) -> MeasuredResult:
    """Time and memory are our own measurements, whatever an organiser's evaluator wrote."""
    metrics = session.scalar(select(Result.metrics).filter_by(id=row.result_id))
    ran = select(CaseRun.seconds, CaseRun.peak_memory_mb, CaseRun.hardware).filter_by(submission_id=row.id)
    runs = session.execute(ran.where(CaseRun.seconds.is_not(None))).all()
    measured = replace(
        measure_with_groups(metrics, scoring, groups),
        seconds=sum(run.seconds for run in runs) / len(runs) if runs else None,
        peak_memory_mb=max((run.peak_memory_mb for run in runs if run.peak_memory_mb), default=None),
    )
    machine = " and ".join(sorted({run.hardware for run in runs if run.hardware})) or None
    return MeasuredResult(result_id=row.result_id, columns=digest, measurements=vars(measured), machine=machine)
