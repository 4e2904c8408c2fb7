"""An organiser rejects an entry, with a reason for its team, and takes a rejection back."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fidopt.contracts.text import printable
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.editions import next_edition
from fidopt_server.challenges.queries import mark_board_stale
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.database.tables import Account, Fault, Purpose, Result, State, Submission
from fidopt_server.queue.jobs import cancel_jobs
from fidopt_server.refusals import Conflict
from fidopt_server.submissions.evaluator_runs import find_organised
from fidopt_server.submissions.flow import end_submission, rescore_one
from fidopt_server.submissions.rescoring import start_again, why_not_again
from fidopt_server.submissions.status import mail_its_end


def why_no_rejection(submission: Submission) -> str | None:
    if submission.purpose is not Purpose.SCORED:
        return "Only a participant's entry can be rejected, not a try-out or a baseline."
    if submission.phase.frozen_at:
        return f"The board of {submission.phase.slug} is frozen. Unfreeze it first."
    if submission.state.is_final and submission.state is not State.SCORED and not submission.failed_blamelessly:
        return f"It cannot reach the leaderboard as it is: it is {submission.state}."
    return None


def reject(session: Session, submission_id: str, organiser: Account, reason: str) -> None:
    """An entry that has ended keeps its charge. One that has not is charged as if it were cancelled."""
    submission = _locked(session, submission_id, organiser, "reject an entry")
    reason = printable(reason.replace("\r\n", "\n"))
    message, phase = f"The organisers rejected it: {reason}", submission.phase
    if submission.state is State.REJECTED and submission.message == message:
        return
    if problem := why_no_rejection(submission):
        raise Conflict(problem)
    if submission.state.is_final:
        cancel_jobs(session, submission.id)
        mail_its_end(session, submission, State.REJECTED)
        submission.state, submission.fault, submission.message = State.REJECTED, Fault.PARTICIPANT, message
    else:
        end_submission(session, submission, State.REJECTED, Fault.PARTICIPANT, message)
    mark_board_stale(session, phase.id)
    audit(
        session, phase.challenge_id, organiser, f"{phase.slug}: rejected {submission.name} ({submission.id}): {reason}"
    )


def why_no_reinstating(session: Session, submission: Submission) -> str | None:
    if submission.state is not State.REJECTED or submission.purpose is not Purpose.SCORED:
        return "Only a rejected entry can be reinstated."
    return why_not_again(session, submission, needs_outputs=not _was_scored(session, submission))


def reinstate(session: Session, submission_id: str, organiser: Account) -> None:
    """An entry that had its scores gets them back. Any other is scored now, and takes a scored slot."""
    submission = _locked(session, submission_id, organiser, "reinstate an entry")
    if problem := why_no_reinstating(session, submission):
        raise Conflict(problem)
    phase = submission.phase
    if _was_scored(session, submission):
        end_submission(session, submission, State.SCORED)
        mark_board_stale(session, phase.id)
        for edition in filter(None, (phase.edition, next_edition(session, phase))):
            rescore_one(session, submission, edition)
    else:
        start_again(session, submission)
    audit(session, phase.challenge_id, organiser, f"{phase.slug}: reinstated {submission.name} ({submission.id}).")


def _was_scored(session: Session, submission: Submission) -> bool:
    return bool(session.scalar(select(exists().where(Result.submission_id == submission.id))))


def _locked(session: Session, submission_id: str, organiser: Account, action: str) -> Submission:
    submission = find_organised(session, submission_id, organiser, action)
    session.refresh(submission, with_for_update={"key_share": True})
    lock_quotas(session, submission.phase.challenge_id)  # A freeze takes it too.
    session.refresh(submission.phase)
    return submission
