"""Deletes a draft challenge, with all that it stored."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Table, delete, exists, or_, select, update
from sqlalchemy.orm import Session

from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.datasets import align_benchmark, lock_benchmark
from fidopt_server.challenges.editions import CHECK_EDITION
from fidopt_server.challenges.imports import IMPORT_UPLOAD, find_import, hidden_source, public_source
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.challenges.try_outs import try_out_source
from fidopt_server.database.base import now
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    AuditEvent,
    CaseImport,
    CaseSetVersion,
    Edition,
    EditionState,
    InputCopy,
    Job,
    JobState,
    PackedCases,
    Phase,
    Submission,
    Upload,
)
from fidopt_server.refusals import Conflict, NotYet
from fidopt_server.site import discard_files
from fidopt_server.uploads.stored import discard_upload, is_used

Named = dict[str, set[str]]
"""By table, the ids that the deleted rows pointed at."""


def delete_draft(session: Session, organiser: Account, slug: str) -> None:
    """Cases and uploads that another challenge uses stay. So does the audit log, as part of the site's."""
    lock_benchmark(session)
    challenge = find_challenge(session, slug)
    if not challenge.is_draft:
        raise Conflict(f"Only a draft can be deleted, and {slug} is public.")
    phases = session.scalars(select(Phase).filter_by(challenge_id=challenge.id)).all()
    in_phases = [phase.id for phase in phases]
    sent = select(Submission.id).where(Submission.phase_id.in_(in_phases))
    session.execute(sent.order_by(Submission.id).with_for_update(key_share=True))
    lock_quotas(session, challenge.id)
    imports = _finished_imports(session, phases)
    editions = map(str, session.scalars(select(Edition.id).where(Edition.phase_id.in_(in_phases))))
    _end_jobs(session, Job.submission_id.in_(sent) | ((Job.kind == CHECK_EDITION) & Job.subject.in_(list(editions))))
    kept = {"challenge_id": None, "action": f"{slug}: " + AuditEvent.action}
    session.execute(update(AuditEvent).filter_by(challenge_id=challenge.id).values(kept))

    named: Named = {"uploads": set(), "case_sets": {each.case_set_id for each in imports if each.case_set_id}}
    table = challenge.metadata.tables["challenges"]
    _delete_rows(session, table, table.c.id == challenge.id, named)
    _delete_unused_cases(session, named["case_sets"], [each.id for each in imports])
    for upload_id in session.scalars(select(Upload.id).where(Upload.id.in_(named["uploads"]), ~is_used())).all():
        discard_upload(session, upload_id)
    align_benchmark(session)
    audit(session, None, organiser, f"Deleted the draft {slug}.")


def _finished_imports(session: Session, phases: Collection[Phase]) -> list[CaseImport]:
    """An import that is under way would store its cases after the rest had gone."""
    sources = [find(session, phase) for phase in phases for find in (hidden_source, public_source, try_out_source)]
    imports = list(filter(None, (find_import(session, source) for source in sources)))
    waiting = set(session.scalars(select(Job.subject).filter_by(kind=IMPORT_UPLOAD, state=JobState.QUEUED)))
    if any(each.state is EditionState.CHECKING and each.id not in waiting for each in imports):
        raise NotYet("Its cases are being imported.")
    return imports


def _end_jobs(session: Session, which: ColumnElement[bool]) -> None:
    """Their rows stay, so that a worker finds its job cancelled and no later job gets its id."""
    for job_id in session.scalars(select(Job.id).where(which, Job.attempt > 0)).all():
        discard_files(session, f"jobs/{job_id}/")
    cancelled = {"state": JobState.CANCELLED, "finished_at": now()}
    session.execute(update(Job).where(which, Job.state.in_(UNFINISHED)).values(cancelled))
    session.execute(update(Job).where(which).values(submission_id=None, subject="", problem=""))


def _delete_rows(session: Session, table: Table, which: ColumnElement[bool], named: Named) -> None:
    """With every row that depends on them."""
    for other in table.metadata.tables.values():
        for key in other.foreign_keys:
            if key.column.table is table and other is not table:
                _delete_rows(session, other, key.parent.in_(select(key.column).where(which)), named)
    for key in table.foreign_keys:
        if key.column.table.name in named:
            named[key.column.table.name].update(filter(None, session.scalars(select(key.parent).where(which))))
    session.execute(delete(table).where(which))


def _delete_unused_cases(session: Session, case_set_ids: Collection[str], import_ids: Collection[str]) -> None:
    columns = (Edition.case_set_id, Phase.try_out_case_set_id, Submission.case_set_id, Submission.atlas_case_set_id)
    is_wanted = exists().where(Phase.import_id == CaseImport.id)
    is_needed = or_(
        *(exists().where(column == CaseSetVersion.id) for column in columns),
        CaseSetVersion.id.in_(select(CaseImport.case_set_id).where(CaseImport.case_set_id.is_not(None), is_wanted)),
    )
    for cases in session.scalars(select(CaseSetVersion).where(CaseSetVersion.id.in_(case_set_ids), ~is_needed)).all():
        for packed in session.scalars(select(PackedCases).filter_by(case_set_id=cases.id)).all():
            if packed.key is None and not packed.failed:
                raise NotYet("Its cases are being packed for download.")
            if packed.key:
                discard_files(session, packed.key)
        session.execute(delete(PackedCases).filter_by(case_set_id=cases.id))
        if copy := session.scalar(delete(InputCopy).filter_by(case_set_id=cases.id).returning(InputCopy.key)):
            discard_files(session, copy)
        session.execute(delete(CaseImport).filter_by(case_set_id=cases.id))
        session.execute(delete(CaseSetVersion).filter_by(id=cases.id))
        discard_files(session, cases.key)
    unfinished = delete(CaseImport).where(CaseImport.id.in_(import_ids), CaseImport.case_set_id.is_(None), ~is_wanted)
    gone = session.scalars(unfinished.returning(CaseImport.id)).all()
    _end_jobs(session, (Job.kind == IMPORT_UPLOAD) & Job.subject.in_(gone))
