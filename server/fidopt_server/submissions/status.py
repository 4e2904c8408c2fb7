"""A submission's progress and result, as its viewer may see them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from fidopt.boards.measuring import case_values
from fidopt.boards.visibility import coarse, public_aggregates
from fidopt.contracts.documents import content_problem
from fidopt.contracts.results import CaseView, SubmissionView
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.submissions import SubmissionSummary
from fidopt_server.accounts.mail import queue_mail
from fidopt_server.challenges.editions import corrections_of
from fidopt_server.database.tables import (
    Account,
    CaseRun,
    CaseSetVersion,
    Job,
    JobState,
    Phase,
    Purpose,
    Result,
    State,
    Submission,
    Topic,
    TryOutEvaluator,
)
from fidopt_server.queue.workers import Needs, why_no_worker
from fidopt_server.submissions.evaluator_runs import rejection_under
from fidopt_server.visibility import (
    find_submission,
    may_see_cases,
    may_see_scores,
    may_see_totals,
    organises_its_challenge,
    owned_by,
    shows_details,
)

MOST_LISTED = 200


def own_submissions(
    session: Session, account: Account, *, phase: Phase | None = None, request_key: str | None = None
) -> list[SubmissionSummary]:
    """The newest first."""
    query = select(Submission).where(owned_by(account), Submission.purpose != Purpose.REPLAY)
    if phase is not None:
        query = query.where(Submission.phase_id == phase.id)
    if request_key is not None:
        query = query.where(Submission.account_id == account.id, Submission.request_key == request_key)
    newest = query.options(joinedload(Submission.phase)).order_by(Submission.created_at.desc()).limit(MOST_LISTED)
    return [
        SubmissionSummary(
            id=submission.id,
            name=submission.name,
            target=submission.phase.target,
            try_out=submission.purpose is Purpose.TRY_OUT,
            state=submission.state,
            created_at=submission.created_at,
        )
        for submission in session.scalars(newest)
    ]


def current_result(session: Session, submission: Submission) -> Result | None:
    edition_id = submission.phase.edition_id if submission.on_hidden_cases else None
    # While the board is rescored after a correction of the scorer, a new submission has only a corrected result.
    for each in (edition_id, *corrections_of(session, edition_id)):
        if result := session.scalar(select(Result).filter_by(submission_id=submission.id, edition_id=each)):
            return result
    return None


def view_submission(
    session: Session, submission: Submission, viewer: Account | None, *, with_cases: bool = False
) -> SubmissionView:
    """`with_cases` adds each case for those who may see them; of hidden ones, the caller must audit that."""
    find_submission(session, submission.id, viewer)
    sees_cases = may_see_cases(session, submission, viewer)
    version = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    runs = session.scalars(select(CaseRun).filter_by(submission_id=submission.id)).all()
    result = current_result(session, submission)
    blind = not may_see_scores(session, submission, viewer)
    metrics = None if blind or result is None else result.metrics
    scoring = scoring_of(session, submission)
    outdated = submission.on_hidden_cases and submission.state is State.SCORED and result is None
    totalled = runs if may_see_totals(session, submission, viewer) else []
    seconds = sum(run.seconds or 0 for run in totalled) or None
    memory = max((run.peak_memory_mb or 0 for run in totalled), default=0) or None
    return SubmissionView(
        id=submission.id,
        target=submission.phase.target,
        name=submission.name,
        purpose=submission.purpose.value,
        form=submission.form.value,
        created_at=submission.created_at,
        finished_at=submission.finished_at,
        state=submission.state.value,
        is_final=submission.state.is_final,
        fault=submission.fault.value if submission.fault else None,
        message=rejection_under(session, submission, submission.phase.edition_id) if outdated else submission.message,
        queue_place=_queue_place(session, submission),
        waiting_reason=_waiting_reason(session, submission),
        cases_total=submission.cases_total,
        cases_done=submission.cases_done,
        failures=dict(sorted(Counter(run.cause for run in totalled if run.cause).items())),
        seconds=seconds if sees_cases else coarse(seconds),
        peak_memory_mb=memory if sees_cases else coarse(memory),
        hardware=tuple(sorted({run.hardware for run in runs if run.hardware})),
        simulated=bool(version and version.simulated),
        replay_id=session.scalar(select(Submission.id).filter_by(replay_of=submission.id)),
        blind=blind,
        outdated=outdated,
        aggregates=public_aggregates(metrics, scoring) if metrics is not None and scoring else None,
        # fidopt 0.1 stored any metrics.json, even one that cannot be sent.
        details=metrics if shows_details(submission) and not content_problem(metrics) else None,
        cases=_cases(runs, _case_scores(session, submission, metrics)) if with_cases and sees_cases else None,
        problem=_problem(session, submission) if organises_its_challenge(session, submission, viewer) else None,
    )


def mail_its_end(session: Session, submission: Submission, state: State) -> None:
    """Only the state: the scores and the causes stay on the page, which knows who may see them."""
    if submission.account_id and submission.purpose is not Purpose.REPLAY and state is not State.CANCELLED:
        kind = "try-out" if submission.purpose is Purpose.TRY_OUT else "submission"
        outcome = {State.SCORED: "has been scored", State.FAILED: "has failed"}.get(state, f"was {state}")
        subject = f"Your {kind} to {submission.phase.target} has ended"
        text = f'Your {kind} "{submission.name}" {outcome}. Its page says more.'
        sender = session.get_one(Account, submission.account_id)
        queue_mail(session, sender, Topic.SUBMISSIONS, subject, text, f"/submissions/{submission.id}")


def scoring_of(session: Session, submission: Submission) -> Scoring | None:
    if submission.on_hidden_cases or session.get(TryOutEvaluator, submission.id) is not None:
        return submission.phase.scoring
    version = session.get(CaseSetVersion, submission.case_set_id)
    return version.scoring if version else None


def _queue_place(session: Session, submission: Submission) -> int | None:
    if submission.state is not State.QUEUED:
        return None
    unfinished = Submission.state.in_([state for state in State if not state.is_final])
    ahead = select(func.count()).where(unfinished, Submission.created_at < submission.created_at)
    return session.execute(ahead).scalar_one() + 1


def _waiting_reason(session: Session, submission: Submission) -> str | None:
    job = session.scalar(select(Job).filter_by(submission_id=submission.id, state=JobState.QUEUED).limit(1))
    if job and (reason := why_no_worker(session, Needs.of(job))):
        return reason
    in_slurm = select(func.count()).where(Job.submission_id == submission.id, Job.state == JobState.RUNNING)
    count = session.scalar(in_slurm.where(Job.started_at.is_(None)))
    return (
        f"It waits in the cluster's queue (Slurm), with {count} of its cases. That uses none of its time."
        if count
        else None
    )


def _problem(session: Session, submission: Submission) -> str | None:
    failed = select(Job.problem).filter_by(submission_id=submission.id, state=JobState.FAILED)
    return session.scalar(failed.order_by(Job.id.desc()).limit(1)) if submission.fault else None


def _case_scores(session: Session, submission: Submission, metrics: dict[str, Any] | None) -> dict[str, Any]:
    """An organiser's evaluator may keep anything under "case", so its try-outs show only the phase's columns."""
    if metrics is None:
        return {}
    if session.get(TryOutEvaluator, submission.id) is None:
        return rows if isinstance(rows := metrics.get("case"), dict) else {}
    version = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    entries = version.case_set["cases"] if version else ()
    # It knows a case by the name of one of its files.
    ids = {name: entry["id"] for entry in entries for name in entry.get("names", {}).values()}
    scores: dict[str, Any] = defaultdict(dict)
    for column in scoring.columns if (scoring := submission.phase.scoring) else ():
        for name, (_, value) in case_values(metrics, column).items():
            scores[ids.get(name, name)][column.key] = value
    return scores


def _cases(runs: Sequence[CaseRun], scores: dict[str, Any]) -> tuple[CaseView, ...]:
    return tuple(
        CaseView(
            id=run.case_id,
            cause=run.cause,
            detail=run.detail,
            exit_code=run.exit_code,
            seconds=run.seconds,
            peak_memory_mb=run.peak_memory_mb,
            scores=row if isinstance(row := scores.get(run.case_id), dict) else {},
            has_log=run.log_key is not None,
            has_output=run.output_key is not None,
        )
        for run in sorted(runs, key=lambda run: run.case_id)
    )


def submission_of(session: Session, job: Job) -> Submission:
    """With its phase, so that both can be read after the session."""
    return session.get_one(Submission, job.submission_id, options=[joinedload(Submission.phase)])


def runs_of(session: Session, submission: Submission) -> Sequence[CaseRun]:
    return session.scalars(select(CaseRun).filter_by(submission_id=submission.id).order_by(CaseRun.case_id)).all()
