"""A submission's way from its upload to the board, in order.

    receive -> prepare -> case (one for each) -> accept -> score -> the board is refreshed

Each step after the first is a job. A worker does the job's work (`work/submission_jobs.py`), and the function here
records its result and queues the next step, in one transaction. Uploaded predictions begin at `accept`, or at `score`
when they go to an organiser's evaluator as they are.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.licences import NOT_OPEN, why_unranked
from fidopt.contracts.methods import Method
from fidopt.contracts.runs import Failure
from fidopt.contracts.submissions import SubmissionRequest
from fidopt.pipeline.score import EVALUATOR_LIMITS
from fidopt_server.accounts.accounts import lock_account
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges import members
from fidopt_server.challenges.editions import can_rescore, corrected_edition, scoring_under
from fidopt_server.challenges.members import require_participant
from fidopt_server.challenges.queries import mark_board_stale, team_id_of
from fidopt_server.challenges.quotas import lock_quotas, reserve, reserve_again, settle
from fidopt_server.challenges.try_outs import try_out_evaluator
from fidopt_server.database.base import Document, now
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    CaseRun,
    CaseSetVersion,
    Edition,
    EvaluatorRun,
    Fault,
    Form,
    Job,
    Phase,
    Purpose,
    Result,
    State,
    Submission,
    TryOutEvaluator,
)
from fidopt_server.queue.jobs import cancel_jobs, enqueue, enqueue_many, offer_next
from fidopt_server.refusals import Conflict
from fidopt_server.site import discard_files
from fidopt_server.submissions import eligibility
from fidopt_server.submissions.status import mail_its_end, runs_of, submission_of
from fidopt_server.uploads.stored import discard_upload
from fidopt_server.visibility import owns, released_cases

_VARIANT = re.compile(r"[\w.-]+@([\w.-]+)", re.ASCII)

PREPARE_SECONDS = 4 * 3600
"""A method of the catalogue may have a large environment to install."""

Verdicts = dict[str, str | Failure]
"""For each case, the key of its accepted outputs, or why they were not."""

_NEEDS_EVERY_CASE = "A case failed, and this phase's evaluator needs an output for every case."
_NOT_THE_PARTICIPANT = {
    Fault.ORGANISER: (
        "The evaluation failed through no fault of yours, so it uses none of your quota. "
        "The organisers can see the error."
    ),
    Fault.PLATFORM: (
        "The server could not finish it, through no fault of yours, so it uses none of your quota. "
        "Submit it again, or ask an organiser to run it again."
    ),
}


# Receiving


def receive_submission(session: Session, phase: Phase, account: Account, request: SubmissionRequest) -> Submission:
    account = lock_account(session, account.id)
    if earlier := eligibility.repeated_submission(session, phase, account, request):
        return earlier
    lock_quotas(session, phase.challenge_id)
    session.refresh(phase)  # It may have been frozen while we waited for the lock.
    form = Form(request.form)
    eligibility.require_form(session, phase, form, try_out=request.try_out)
    upload, model, supplement = eligibility.take_uploads(session, account, request)
    arrived = eligibility.arrival_of(session, phase, [each for each in (upload, model, supplement) if each])
    eligibility.require_admission(session, phase, account, arrived, try_out=request.try_out)
    eligibility.require_details(phase, request.plan)
    require_participant(session, account, phase.challenge)
    team_id = team_id_of(session, account, phase.challenge_id)
    if not request.try_out:
        members.require_parent(session, phase, account, team_id, (upload, model) if form is Form.CONTAINER else None)
    variant = _VARIANT.fullmatch(request.name)
    submission = Submission(
        phase=phase,
        account_id=account.id,
        team_id=team_id,
        request_key=request.request_key,
        purpose=Purpose.TRY_OUT if request.try_out else Purpose.SCORED,
        form=form,
        name=request.name,
        upload_id=upload.id,
        model_upload_id=request.model,
        voxels=request.voxels,
        licence=request.licence,
        comment=request.comment.strip(),
        supplementary_url=request.supplementary_url,
        supplementary_upload_id=request.supplement,
        unranked_reason=why_unranked(variant[1] if variant else None, [request.licence] if request.licence else []),
        published=phase.settings.leaderboard.publish,
        downloadable=phase.challenge.settings.download_finalists,
    )
    session.add(submission)
    session.flush()
    reserve(session, submission, phase)
    start_submission(session, submission)
    return submission


def start_submission(session: Session, submission: Submission) -> None:
    session.flush()
    phase = submission.phase
    if submission.on_hidden_cases:
        if phase.edition is None:
            raise Conflict(f"{phase.target} cannot score yet. Its organisers can see the reason under Manage.")
        submission.edition_id, submission.case_set_id = phase.edition.id, phase.edition.case_set_id
    else:
        submission.case_set_id = phase.try_out_case_set_id
        evaluator = try_out_evaluator(session, phase) if submission.purpose is Purpose.TRY_OUT else None
        if evaluator:
            evaluator.submission_id = submission.id
            session.add(evaluator)
        elif submission.case_set_id is None:
            raise Conflict(f"{phase.target} has no cases to try out on.")
    version = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    submission.cases_total = version.count if version else 0
    released = released_cases(session, phase)
    submission.atlas_case_set_id = submission.atlas_case_set_id or (released.id if released and released.task else None)

    if submission.form is not Form.PREDICTIONS:
        is_image = submission.form is Form.CONTAINER
        enqueue(session, "prepare", "", seconds=PREPARE_SECONDS, containers=is_image, **_on_behalf_of(submission))
    elif version and version.task:
        queue_acceptance(session, submission)
    else:
        submission.cases_total = 0
        submission.outputs_kept = True
        queue_scoring(session, submission, phase.edition if submission.on_hidden_cases else None)


# After `prepare`


@dataclass(frozen=True)
class Prepared:
    case_ids: list[str]
    image_id: str | None
    method: Method | None
    unranked_reason: str | None


def queue_cases(session: Session, job: Job, prepared: Prepared) -> None:
    submission = submission_of(session, job)
    submission.cases_total = len(prepared.case_ids)
    submission.image_id = prepared.image_id
    # A challenge's licence rule can lift the reason of a licence, so that of a variant comes first.
    reasons = filter(None, (submission.unranked_reason, prepared.unranked_reason))
    submission.unranked_reason = min(reasons, key=lambda reason: reason.endswith(NOT_OPEN), default=None)
    if prepared.method:
        submission.method = prepared.method.model_dump(mode="json")
        submission.licence = submission.licence or prepared.method.licence
    resources = submission.phase.settings.resources
    is_cpu_baseline = submission.form is Form.METHOD and prepared.method is not None and prepared.method.device == "cpu"
    enqueue_many(
        session,
        "case",
        prepared.case_ids,
        gpu=resources.gpu and not is_cpu_baseline,
        containers=submission.form is Form.CONTAINER,
        memory_mb=resources.limits.memory_mb,
        seconds=resources.seconds,
        **_on_behalf_of(submission),
    )


# After each `case`


def mark_running(session: Session, job: Job) -> None:
    submission_of(session, job).state = State.RUNNING


def record_case(session: Session, job: Job, run: CaseRun) -> None:
    submission = submission_of(session, job)
    session.merge(run)
    if run.cause and submission.on_hidden_cases and needs_every_case(session, submission):
        # The cause is that of one hidden case, so it is not given. The case is not counted, as the run is incomplete.
        end_submission(session, submission, State.FAILED, Fault.PARTICIPANT, _NEEDS_EVERY_CASE)
        return
    submission.cases_done += 1
    if submission.cases_done < submission.cases_total:
        offer_next(session, submission.id)
    elif session.scalar(select(exists().where(CaseRun.submission_id == submission.id, CaseRun.cause.is_(None)))):
        submission.state = State.SCORING
        queue_acceptance(session, submission)
    else:
        fail_for_its_cases(session, submission)


def queue_acceptance(session: Session, submission: Submission) -> None:
    enqueue(session, "accept", "", seconds=EVALUATOR_LIMITS.seconds, **_on_behalf_of(submission))


# After `accept`


def mark_scoring(session: Session, job: Job) -> None:
    submission = submission_of(session, job)
    if not submission.state.is_final:
        submission.state = State.SCORING


def record_verdicts(session: Session, job: Job, verdicts: Verdicts) -> None:
    submission = submission_of(session, job)
    if submission.form is Form.PREDICTIONS:
        session.add_all(CaseRun(submission_id=submission.id, case_id=case_id) for case_id in verdicts)
        submission.cases_done = len(verdicts)
    runs = runs_of(session, submission)
    for run in runs:
        match verdicts.get(run.case_id):
            case str(key):
                run.accepted_key = key
            case Failure(cause=cause, detail=detail):
                run.cause, run.detail = cause, detail
    failed = [run.cause is not None for run in runs]
    if all(failed) or (any(failed) and needs_every_case(session, submission)):
        fail_for_its_cases(session, submission)
    elif submission.edition_id:
        submission.outputs_kept = True
        discard_raw_outputs(session, submission)
        queue_scoring(session, submission, session.get_one(Edition, submission.edition_id))
    elif session.get(TryOutEvaluator, submission.id) or (
        submission.replay_of is None and session.get_one(CaseSetVersion, submission.case_set_id).task
    ):
        queue_scoring(session, submission, None)
    else:
        # A replay is for its logs, and simulated cases for an organiser's own sockets have no truth.
        end_submission(session, submission, State.SCORED)


def queue_scoring(session: Session, submission: Submission, edition: Edition | None) -> None:
    """Without an edition, on the try-out cases."""
    own = own_evaluator(session, submission, edition) is not None
    resources = submission.phase.settings.evaluator.resources
    enqueue(
        session,
        "score",
        str(edition.id) if edition else "",
        seconds=resources.seconds if own else EVALUATOR_LIMITS.seconds,
        gpu=resources.gpu and (own or edition is not None),
        containers=own,
        memory_mb=resources.limits.memory_mb if own else 0,
        **_on_behalf_of(submission),
    )


# After `score`


@dataclass(frozen=True)
class Rejection:
    message: str


def record_result(session: Session, job: Job, metrics: Document | Rejection) -> None:
    submission = submission_of(session, job)
    if isinstance(metrics, Rejection):
        # An entry that an earlier edition scored stays on that edition's board.
        if not submission.state.is_final or submission.failed_blamelessly:
            end_submission(session, submission, State.REJECTED, Fault.PARTICIPANT, metrics.message)
        return
    if submission.failed_blamelessly and not reserve_again(session, submission):
        return
    if submission.state not in (State.SCORED, State.REJECTED):
        end_submission(session, submission, State.SCORED)
    edition_id = None
    if job.subject:
        mark_board_stale(session, submission.phase_id)
        edition_id = corrected_edition(session, session.get_one(Edition, int(job.subject))).id
        session.execute(update(EvaluatorRun).filter_by(job_id=job.id).values(edition_id=edition_id))
    if session.scalar(select(Result.id).filter_by(submission_id=submission.id, edition_id=edition_id)) is None:
        session.add(Result(submission_id=submission.id, edition_id=edition_id, metrics=metrics))
    if edition_id is None:
        return
    # Read after the lock above, so that an edition that came while it ran is never missed.
    phase = session.get_one(Phase, submission.phase_id, populate_existing=True)
    later = [session.get_one(Edition, each) for each in (phase.edition_id, phase.next_edition_id) if each]
    queued = [rescore_one(session, submission, edition) for edition in later]
    if not any(queued) and submission.form is Form.PREDICTIONS and not phase.settings.submission.keep_fields:
        _delete_fields(session, submission)


def _delete_fields(session: Session, submission: Submission) -> None:
    """A table of predictions for an organiser's evaluator has no cases, is small, and stays."""
    if runs := runs_of(session, submission):
        for run in runs:
            if run.accepted_key:
                discard_files(session, run.accepted_key)
                run.accepted_key = None
        submission.outputs_kept = False
        discard_upload(session, str(submission.upload_id))


# Endings


def fail_for_its_cases(session: Session, submission: Submission) -> None:
    runs = runs_of(session, submission)
    causes = Counter(run.cause for run in runs if run.cause)
    every = causes.total() == submission.cases_total or not needs_every_case(session, submission)
    opening = "Every case failed." if every else _NEEDS_EVERY_CASE
    message = " ".join([opening, *(cause.sentence for cause in sorted(causes))])
    end_submission(session, submission, State.FAILED, Fault.PARTICIPANT, message)


def end_with_job(session: Session, job: Job) -> None:
    """A job's problem is shown only when the fault is the participant's: those jobs take care of what they say."""
    submission = submission_of(session, job)
    if submission.state.is_final:
        others = exists().where(Job.submission_id == submission.id, Job.state.in_(UNFINISHED))
        if submission.failed_blamelessly and not session.scalar(select(others)):
            settle(session, submission, ran=True)  # Its rescoring failed too, so its slot is refunded again.
        return
    if job.fault is not Fault.PARTICIPANT:
        end_submission(session, submission, State.FAILED, job.fault, _NOT_THE_PARTICIPANT[job.fault or Fault.PLATFORM])
    else:
        ran_a_case = any(run.seconds is not None for run in runs_of(session, submission))
        end_submission(session, submission, State.FAILED if ran_a_case else State.REFUSED, job.fault, job.problem)


def cancel(session: Session, submission: Submission, viewer: Account) -> None:
    if submission.state is State.CANCELLED:
        return
    cancel_submission(session, submission.id)
    if not owns(session, submission, viewer):
        audit(session, submission.phase.challenge_id, viewer, f"Cancelled the submission {submission.id}.")


def cancel_submission(session: Session, submission_id: str) -> None:
    submission = session.get_one(Submission, submission_id, with_for_update={"key_share": True}, populate_existing=True)
    if submission.state.is_final:
        raise Conflict(f"The submission has already ended: it is {submission.state}.")
    end_submission(session, submission, State.CANCELLED, Fault.PARTICIPANT, "It was cancelled.")


def end_submission(
    session: Session, submission: Submission, state: State, fault: Fault | None = None, message: str = ""
) -> None:
    """`message` is shown to the owner, so it tells nothing of hidden cases."""
    ran = submission.state is not State.QUEUED
    was_final = submission.state.is_final
    if state is not submission.state:
        mail_its_end(session, submission, state)
    submission.state, submission.fault, submission.message, submission.finished_at = state, fault, message, now()
    if not was_final:
        cancel_jobs(session, submission.id)
        if submission.on_hidden_cases:
            discard_raw_outputs(session, submission)
        _replay_after_failure(session, submission)
    settle(session, submission, ran=ran)


def discard_raw_outputs(session: Session, submission: Submission) -> None:
    of_submission = CaseRun.submission_id == submission.id
    for key in session.scalars(select(CaseRun.output_key).where(of_submission, CaseRun.output_key.is_not(None))):
        discard_files(session, str(key))
    session.execute(update(CaseRun).where(of_submission).values(output_key=None))


def _replay_after_failure(session: Session, submission: Submission) -> None:
    wanted = submission.purpose is Purpose.SCORED and submission.form is Form.CONTAINER
    is_partial = submission.state in (State.CANCELLED, State.REJECTED) or submission.failed_blamelessly
    if not wanted or is_partial or submission.phase.try_out_case_set_id is None:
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


# Scoring again


def rescore_one(session: Session, submission: Submission, edition: Edition) -> bool:
    scored = exists().where(Result.submission_id == submission.id, Result.edition_id == edition.id)
    under_way = exists().where(Job.submission_id == submission.id, *scoring_under(edition))
    if (
        edition.is_outdated
        or not can_rescore(session, submission, edition)
        or session.scalar(select(scored | under_way))
    ):
        return False
    if submission.failed_blamelessly and not reserve_again(session, submission):
        return False
    queue_scoring(session, submission, edition)
    return True


def needs_every_case(session: Session, submission: Submission) -> bool:
    """An organiser's evaluator, as on grand-challenge.org, knows no penalty for a failed case."""
    edition = session.get(Edition, submission.edition_id) if submission.edition_id else None
    return own_evaluator(session, submission, edition) is not None


def own_evaluator(
    session: Session, submission: Submission, edition: Edition | None
) -> Edition | TryOutEvaluator | None:
    """What names the organiser's evaluator and its truth: the edition, or without one the try-out's own row."""
    if edition is None:
        return session.get(TryOutEvaluator, submission.id)
    return edition if edition.evaluator_upload_id else None


def _on_behalf_of(submission: Submission) -> dict[str, Any]:
    return {"party": submission.party, "submission_id": submission.id}
