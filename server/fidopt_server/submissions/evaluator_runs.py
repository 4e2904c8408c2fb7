"""The evaluator's log and its `metrics.json`. They can tell of the truth, so only organisers read them, on record."""

import json
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.results import EvaluatorRunView
from fidopt_server.accounts.audit import audit
from fidopt_server.database.tables import Account, EvaluatorRun, Result, Submission
from fidopt_server.refusals import Forbidden, NotFound
from fidopt_server.site import Site
from fidopt_server.visibility import find_submission, organises_its_challenge


@dataclass(frozen=True)
class Reading:
    submission: Submission
    runs: list[EvaluatorRunView]
    chosen: EvaluatorRunView
    problem: str
    log: str | None
    """None for a result from before logs were kept."""
    metrics: str | None
    """None when the evaluator wrote none."""


def find_organised(session: Session, submission_id: str, viewer: Account, action: str) -> Submission:
    submission = find_submission(session, submission_id, viewer)
    if not organises_its_challenge(session, submission, viewer):
        raise Forbidden(f"Only the challenge's organisers can {action}.")
    return submission


def list_runs(session: Session, submission: Submission) -> list[EvaluatorRunView]:
    return [view for view, _ in _runs(session, submission)]


def _runs(session: Session, submission: Submission) -> list[tuple[EvaluatorRunView, EvaluatorRun | None]]:
    runs = session.scalars(select(EvaluatorRun).filter_by(submission_id=submission.id)).all()
    scored = {run.edition_id for run in runs if not run.problem}
    results = session.execute(select(Result.created_at, Result.edition_id).filter_by(submission_id=submission.id))
    found: list[tuple] = [(run.created_at, run.edition_id, run) for run in runs]
    found += [(time, edition_id, None) for time, edition_id in results if edition_id not in scored]
    return [
        (EvaluatorRunView(number=number, time=time, edition=edition_id, outcome=_outcome(run)), run)
        for number, (time, edition_id, run) in enumerate(sorted(found, key=lambda each: each[0]), 1)
    ]


def _outcome(run: EvaluatorRun | None) -> str:
    return "scored" if run is None or not run.problem else "rejected" if run.rejected else "failed"


def read_run(site: Site, submission_id: str, viewer: Account, number: int | None, what: str) -> Reading:
    """Without a number, the latest under the newest edition. The audit log records it before anything is handed out."""
    with site.reading() as session:
        submission = find_organised(session, submission_id, viewer, f"read the evaluator's {what}")
        runs, challenge_id = _runs(session, submission), submission.phase.challenge_id
        if not runs:
            raise NotFound("No evaluator has run on this submission. Its page says why.")
        if number is not None and not 1 <= number <= len(runs):
            raise NotFound(f"The evaluator's runs on this submission are numbered 1 to {len(runs)}.")
        view, run = runs[number - 1] if number else max(runs, key=lambda each: (each[0].edition or 0, each[0].number))
        if run and run.problem:
            metrics = run.unread_metrics
        else:
            result = select(Result.metrics).filter_by(submission_id=submission.id, edition_id=view.edition)
            metrics = None if (document := session.scalar(result)) is None else json.dumps(document, indent=2)
        views = [each for each, _ in runs]
        reading = Reading(submission, views, view, run.problem if run else "", run.log if run else None, metrics)
    with site.writing() as session:
        action = f"Read the evaluator's {what} of submission {submission.id}, run {view.number}."
        audit(session, challenge_id, viewer, action)
    return reading


def rejection_under(session: Session, submission: Submission, edition_id: int | None) -> str:
    """The reason that this edition's evaluator gave the participant, if it rejected an entry that it was to rescore."""
    rejected = select(EvaluatorRun.problem).filter_by(submission_id=submission.id, edition_id=edition_id, rejected=True)
    return session.scalar(rejected.order_by(EvaluatorRun.job_id.desc()).limit(1)) or ""
