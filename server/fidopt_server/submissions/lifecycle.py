"""A submission's path: prepare, run each case, accept, score. Each step is a job, whose end queues the next.

Uploaded predictions begin at `accept`, or at `score` when they go to an organiser's evaluator as they are.
"""

from sqlalchemy import ColumnElement, exists, func, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.licences import method_standing
from fidopt.pipeline.score import EVALUATOR_LIMITS
from fidopt_server.cases.tables import CaseSetVersion
from fidopt_server.challenges.tables import Edition, Phase
from fidopt_server.database.base import now
from fidopt_server.jobs.queueing import cancel_jobs, enqueue
from fidopt_server.jobs.tables import UNFINISHED, Fault, Job
from fidopt_server.quotas.ledger import settle
from fidopt_server.refusals import Conflict
from fidopt_server.site import discard_files
from fidopt_server.submissions.tables import CaseRun, Form, Purpose, Result, State, Submission

PREPARE_SECONDS = 4 * 3600
"""A method of the catalogue may have a large environment to install."""


def start_submission(session: Session, submission: Submission) -> None:
    session.flush()
    phase = submission.phase
    if submission.on_hidden_cases:
        if phase.edition is None:
            raise Conflict(f"{phase.target} cannot score yet. Its organisers see why on its page.")
        submission.edition_id, submission.case_set_id = phase.edition.id, phase.edition.case_set_id
    elif phase.try_out_case_set_id is None:
        raise Conflict(f"{phase.target} has no cases to try out on.")
    else:
        submission.case_set_id = phase.try_out_case_set_id
    version = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    submission.cases_total = version.count if version else 0
    submission.atlas_case_set_id = submission.atlas_case_set_id or _released_cases(session, phase)
    if submission.licence and method_standing(submission.licence) != "ranked":
        submission.unranked_reason = f"its licence ({submission.licence}) is not among the open ones"

    if submission.form is not Form.PREDICTIONS:
        queue_step(session, submission, "prepare", PREPARE_SECONDS, containers=submission.form is Form.CONTAINER)
    elif version and version.task:
        queue_acceptance(session, submission)
    else:
        submission.cases_total = 0
        submission.outputs_kept = True
        queue_scoring(session, submission, phase.edition)


def _released_cases(session: Session, phase: Phase) -> str | None:
    version = session.get(CaseSetVersion, phase.try_out_case_set_id) if phase.try_out_case_set_id else None
    return version.id if version and not version.simulated else None


def queue_step(
    session: Session, submission: Submission, kind: str, seconds: float, *, containers: bool = False
) -> None:
    enqueue(
        session, kind, "", seconds=seconds, party=submission.party, containers=containers, submission_id=submission.id
    )


def queue_acceptance(session: Session, submission: Submission) -> None:
    queue_step(session, submission, "accept", EVALUATOR_LIMITS.seconds)


def queue_scoring(session: Session, submission: Submission, edition: Edition | None) -> None:
    """Without an edition, our evaluator scores the try-out cases."""
    own = edition is not None and edition.evaluator_upload_id is not None
    resources = submission.phase.settings.evaluator.resources
    enqueue(
        session,
        "score",
        str(edition.id) if edition else "",
        seconds=resources.seconds if own else EVALUATOR_LIMITS.seconds,
        party=submission.party,
        gpu=resources.gpu and edition is not None,
        containers=own,
        memory_mb=resources.limits.memory_mb if own else 0,
        submission_id=submission.id,
    )


def end_submission(
    session: Session, submission: Submission, state: State, fault: Fault | None = None, message: str = ""
) -> None:
    """`message` is shown to the owner, so it tells nothing of hidden cases."""
    ran = submission.state is not State.QUEUED
    was_final = submission.state.is_final
    submission.state, submission.fault, submission.message, submission.finished_at = state, fault, message, now()
    if not was_final:
        cancel_jobs(session, submission.id)
        if submission.on_hidden_cases:
            discard_raw_outputs(session, submission)
        _replay_after_failure(session, submission)
    settle(session, submission, ran=ran)


def cancel_submission(session: Session, submission_id: str) -> None:
    submission = session.get_one(Submission, submission_id, with_for_update={"key_share": True}, populate_existing=True)
    if submission.state.is_final:
        raise Conflict(f"The submission has already ended: it is {submission.state}.")
    end_submission(session, submission, State.CANCELLED, Fault.PARTICIPANT, "It was cancelled.")


def discard_raw_outputs(session: Session, submission: Submission) -> None:
    of_submission = CaseRun.submission_id == submission.id
    for key in session.scalars(select(CaseRun.output_key).where(of_submission, CaseRun.output_key.is_not(None))):
        discard_files(session, str(key))
    session.execute(update(CaseRun).where(of_submission).values(output_key=None))


def _replay_after_failure(session: Session, submission: Submission) -> None:
    wanted = submission.purpose is Purpose.SCORED and submission.form is Form.CONTAINER
    if not wanted or submission.state is State.CANCELLED or submission.phase.try_out_case_set_id is None:
        return
    if session.scalar(select(exists().where(CaseRun.submission_id == submission.id, CaseRun.cause.is_not(None)))):
        same = ("phase_id", "account_id", "team_id", "form", "name", "upload_id", "model_upload_id")
        replay = Submission(
            purpose=Purpose.REPLAY,
            replay_of=submission.id,
            published=False,
            **{column: getattr(submission, column) for column in same},
        )
        session.add(replay)
        start_submission(session, replay)


def can_rescore(session: Session, submission: Submission, edition: Edition) -> bool:
    """Whether its outputs were kept, and answer the same inputs as the edition has."""
    if not (submission.on_hidden_cases and submission.outputs_kept):
        return False
    ran_on = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    return (ran_on and ran_on.inputs_checksum) == (edition.case_set and edition.case_set.inputs_checksum)


def rescore_one(session: Session, submission: Submission, edition: Edition) -> bool:
    scored = exists().where(Result.submission_id == submission.id, Result.edition_id == edition.id)
    under_way = exists().where(Job.submission_id == submission.id, *_scoring_under(edition))
    if not can_rescore(session, submission, edition) or session.scalar(select(scored | under_way)):
        return False
    queue_scoring(session, submission, edition)
    return True


def rescore(session: Session, edition: Edition) -> int:
    """Queues the phase's scored submissions, and those that failed through no fault of theirs. Gives their number."""
    blameless = (Submission.state == State.FAILED) & (Submission.fault != Fault.PARTICIPANT)
    candidates = select(Submission).where(
        Submission.phase_id == edition.phase_id, (Submission.state == State.SCORED) | blameless
    )
    return sum(rescore_one(session, submission, edition) for submission in session.scalars(candidates).all())


def rescoring_left(session: Session, edition: Edition) -> int:
    return session.execute(select(func.count(Job.id)).where(*_scoring_under(edition))).scalar_one()


def _scoring_under(edition: Edition) -> tuple[ColumnElement[bool], ...]:
    return Job.kind == "score", Job.subject == str(edition.id), Job.state.in_(UNFINISHED)
