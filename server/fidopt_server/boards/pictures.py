"""A submission's cases, the worst first, and the pictures of each."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.boards.insights import worst_first
from fidopt.boards.measuring import case_values
from fidopt.contracts.scoring import Column
from fidopt.contracts.slices import CaseSlices
from fidopt_server.accounts.audit import record_view
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    CaseRun,
    CaseSetVersion,
    Drawing,
    Edition,
    Job,
    Result,
    Submission,
)
from fidopt_server.queue.jobs import enqueue
from fidopt_server.queue.workers import Needs, why_no_worker
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site
from fidopt_server.submissions.status import current_result, scoring_of
from fidopt_server.visibility import find_with_cases

DRAW = "draw"
_CASES_A_JOB = 4
"""The one asked for and the next in the list, so that stepping through them seldom waits."""
_SECONDS = 1800


@dataclass(frozen=True)
class SeenCase:
    id: str
    run: CaseRun | None
    scores: dict[str, float | None]
    """By column key."""


@dataclass(frozen=True)
class Pictures:
    slices: CaseSlices | None = None
    waiting: str | None = None
    missing: str | None = None
    """Why there will be none."""
    can_retry: bool = False


def open_result(site: Site, submission_id: str, viewer: Account) -> tuple[Submission, Result]:
    with site.reading() as session:
        submission = find_with_cases(session, submission_id, viewer, "result")
        result, phase = current_result(session, submission), submission.phase
    if result is None:
        raise Conflict("This submission has no scores to show. Its own page says why.")
    if submission.on_hidden_cases:
        record_view(site, phase.challenge_id, viewer, f"the hidden cases of submission {submission.id}")
    return submission, result


def cases_of_result(session: Session, result: Result) -> CaseSetVersion | None:
    """The cases that it was scored on, when they are of a task that our evaluator can draw."""
    scored_with = session.get_one(Edition, result.edition_id) if result.edition_id else None
    case_set_id = (scored_with or session.get_one(Submission, result.submission_id)).case_set_id
    version = session.get(CaseSetVersion, case_set_id) if case_set_id else None
    return version if version and version.task else None


def list_cases(session: Session, submission: Submission, result: Result) -> tuple[list[SeenCase], tuple[Column, ...]]:
    scoring = scoring_of(session, submission)
    runs = {run.case_id: run for run in session.scalars(select(CaseRun).filter_by(submission_id=submission.id))}
    columns = tuple(column for column in scoring.columns if column.case_path) if scoring else ()
    values = {column.key: case_values(result.metrics, column) for column in columns}
    order = dict.fromkeys([*(worst_first(result.metrics, scoring) if scoring else ()), *sorted(runs)])
    scores = {case: {key: found.get(case, ("", None))[1] for key, found in values.items()} for case in order}
    # An evaluator could write anything as a case's id into the results that fidopt 0.1 stored.
    return [SeenCase(case.encode(errors="replace").decode(), runs.get(case), scores[case]) for case in order], columns


def pictures_of(site: Site, submission: Submission, result: Result, cases: list[SeenCase]) -> Pictures:
    """Of the first of `cases`. It asks for those that nobody has asked for yet."""
    run = cases[0].run
    with site.reading() as session:
        drawing = session.get(Drawing, (result.id, cases[0].id))
        if drawing and drawing.slices:
            return Pictures(slices=CaseSlices.model_validate(drawing.slices))
        if run is None or cases_of_result(session, result) is None:
            return Pictures(missing="Pictures are made only for the built-in tasks.")
        if run.accepted_key is None:
            return Pictures(missing=run.cause.sentence if run.cause else "Its output was deleted once it was scored.")
        if drawing and session.get_one(Job, drawing.job_id).state not in UNFINISHED:
            # The job may have ended since the row was read.
            session.refresh(drawing)
            if not drawing.slices:
                return Pictures(missing="The pictures could not be made.", can_retry=True)
        waiting = why_no_worker(session, Needs()) or "This takes a few seconds once a worker is free."
    if drawing is None:
        _ask(site, submission, result, [case.id for case in cases if case.run and case.run.accepted_key])
    return Pictures(waiting=waiting)


def _ask(site: Site, submission: Submission, result: Result, case_ids: list[str]) -> None:
    with site.writing() as session:
        session.execute(select(Result.id).filter_by(id=result.id).with_for_update(key_share=True))
        asked = set(session.scalars(select(Drawing.case_id).filter_by(result_id=result.id)))
        if case_ids[0] not in asked:
            party = "organisers" if submission.on_hidden_cases else submission.party
            job = enqueue(session, DRAW, str(result.id), seconds=_SECONDS, party=party)
            wanted = [case_id for case_id in case_ids[:_CASES_A_JOB] if case_id not in asked]
            session.add_all(Drawing(result_id=result.id, case_id=case_id, job_id=job.id) for case_id in wanted)


def forget_failed_drawings(site: Site, result: Result) -> None:
    """They are requested again when the page is next opened."""
    failed = select(Drawing).join(Job).where(Drawing.result_id == result.id, Job.state.not_in(UNFINISHED))
    with site.writing() as session:
        for drawing in session.scalars(failed.where(Drawing.slices.is_(None))):
            session.delete(drawing)
