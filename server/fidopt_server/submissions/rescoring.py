"""Scoring submissions again: all of a phase under a new edition, or one that failed through no fault of its own."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.editions import can_rescore
from fidopt_server.challenges.quotas import lock_quotas, reserve_again
from fidopt_server.database.tables import Account, CaseRun, Edition, Purpose, State, Submission, Upload
from fidopt_server.queue.jobs import cancel_jobs
from fidopt_server.refusals import Conflict, Forbidden
from fidopt_server.site import discard_files
from fidopt_server.submissions.flow import queue_scoring, rescore_one, start_submission
from fidopt_server.submissions.status import runs_of
from fidopt_server.visibility import organises_its_challenge


def rescore(session: Session, edition: Edition) -> int:
    """Queues the scored submissions, and the refunded ones that still fit their quota, the oldest first."""
    ended = select(Submission).where(
        Submission.phase_id == edition.phase_id, Submission.state.in_([State.SCORED, State.FAILED])
    )
    return sum(
        rescore_one(session, submission, edition)
        for submission in session.scalars(ended.order_by(Submission.created_at)).all()
        if submission.state is State.SCORED or submission.failed_blamelessly
    )


def may_rerun(session: Session, submission: Submission, viewer: Account) -> bool:
    return organises_its_challenge(session, submission, viewer) and _why_no_rerun(session, submission) is None


def rerun(session: Session, submission: Submission, organiser: Account) -> None:
    """Also after the deadline. It stays the same submission, with the same time of arrival."""
    if not organises_its_challenge(session, submission, organiser):
        raise Forbidden("Only an organiser of the challenge can run a submission again. Ask one.")
    phase = submission.phase
    session.refresh(submission, with_for_update={"key_share": True})
    lock_quotas(session, phase.challenge_id)
    session.refresh(phase)
    if reason := _why_no_rerun(session, submission):
        raise Conflict(reason)
    start_again(session, submission)
    audit(session, phase.challenge_id, organiser, f"{phase.slug}: ran {submission.name} ({submission.id}) again.")


def start_again(session: Session, submission: Submission) -> None:
    """From its kept outputs if it has them. The submission and the quotas are locked."""
    phase = submission.phase
    if not reserve_again(session, submission):
        raise Conflict("Other submissions have used its slot of the quota. Grant its team a slot, then run it again.")
    cancel_jobs(session, submission.id)
    submission.fault, submission.message, submission.finished_at = None, "", None
    if phase.edition and can_rescore(session, submission, phase.edition):
        submission.state, submission.edition_id = State.SCORING, phase.edition.id
        queue_scoring(session, submission, phase.edition)
    else:
        _forget_runs(session, submission)
        start_submission(session, submission)


def _why_no_rerun(session: Session, submission: Submission) -> str | None:
    if submission.purpose is not Purpose.SCORED or not submission.failed_blamelessly:
        return "Only an entry that failed through the server's fault or an organiser's can be run again."
    return why_not_again(session, submission)


def why_not_again(session: Session, submission: Submission, *, needs_outputs: bool = True) -> str | None:
    phase = submission.phase
    if phase.frozen_at:
        return f"The board of {phase.slug} is frozen. Unfreeze it first."
    if phase.withdrawn:
        return f"The phase {phase.slug} has been removed."
    needed = filter(None, (submission.upload_id, submission.model_upload_id))
    # Predictions that go to an organiser's evaluator as they are have no cases, and their upload is their output.
    has_outputs = submission.cases_total and phase.edition and can_rescore(session, submission, phase.edition)
    if needs_outputs and not has_outputs and any(session.get_one(Upload, upload_id).deleted_at for upload_id in needed):
        return "Its upload has been deleted, so it cannot be run again."
    return None


def _forget_runs(session: Session, submission: Submission) -> None:
    for run in runs_of(session, submission):
        for key in filter(None, (run.log_key, run.output_key, run.accepted_key)):
            discard_files(session, key)
    session.execute(delete(CaseRun).filter_by(submission_id=submission.id))
    submission.state, submission.cases_done, submission.outputs_kept = State.QUEUED, 0, False
