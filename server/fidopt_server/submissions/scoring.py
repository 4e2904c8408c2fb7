"""The job `score`: an evaluator reads a submission's accepted outputs and the truth."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import SCORER_VERSION
from fidopt.contracts.runs import Cause, Outcome
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.geometry import geometry_method, segment_both
from fidopt.pipeline.score import EvaluatorFailed, evaluate, evaluate_predictions
from fidopt.sandbox.base import Program
from fidopt_server.challenges.queries import mark_board_stale
from fidopt_server.challenges.tables import Edition, Phase
from fidopt_server.database.base import Document
from fidopt_server.jobs.kinds import JobFailed
from fidopt_server.jobs.tables import Fault, Job
from fidopt_server.site import discard_files
from fidopt_server.submissions.lifecycle import end_submission, rescore_one
from fidopt_server.submissions.steps import outcome_of, runs_of, submission_of
from fidopt_server.submissions.tables import Form, Result, State, Submission
from fidopt_server.uploads.assembly import fetch_upload
from fidopt_server.uploads.holdings import discard_upload
from fidopt_server.workers.attempts import Attempt

_BROKEN_TRUTH = 3
"""Our evaluator's exit code when the fault is the organiser's."""


def score_outputs(
    attempt: Attempt,
    edition: Edition,
    settings: PhaseSettings,
    outputs: Mapping[str, Path],
    outcomes: Mapping[str, Outcome] | None = None,
    folder: Path | None = None,
) -> Document:
    """The edition's evaluator on accepted outputs. Raises `EvaluatorFailed`."""
    cases, folder = attempt.cases(str(edition.case_set_id)), folder or attempt.folder / "score"
    if edition.evaluator_upload_id is not None:
        return evaluate(
            attempt.sandbox, cases, outputs, folder, outcomes=outcomes, **_own_evaluator(attempt, edition, settings)
        )
    if edition.scorer_version not in (None, SCORER_VERSION):
        versions = f"This worker has scorer {SCORER_VERSION}, and the board was made with {edition.scorer_version}."
        raise JobFailed(Fault.ORGANISER, f"{versions} Rescore the phase, with every worker on one release.")
    return _our_scores(attempt, cases, outputs, outcomes, folder)


def score_predictions(
    attempt: Attempt, edition: Edition, settings: PhaseSettings, upload_id: str, folder: Path | None = None
) -> Document:
    """An organiser's evaluator on an upload as it is. Raises `EvaluatorFailed`."""
    folder, own = folder or attempt.folder / "score", _own_evaluator(attempt, edition, settings)
    upload = folder.with_name(f"{folder.name}-upload")
    fetch_upload(attempt.site, upload_id, upload)
    files = list(upload.iterdir())
    try:
        return evaluate_predictions(
            attempt.sandbox, predictions=files[0] if len(files) == 1 else upload, folder=folder, **own
        )
    except Refusal as refusal:
        raise JobFailed(Fault.PARTICIPANT, str(refusal).replace(f"{upload}/", "")) from None


def _own_evaluator(attempt: Attempt, edition: Edition, settings: PhaseSettings) -> dict[str, Any]:
    truth = None
    if edition.truth_upload_id:
        truth = attempt.unpacked(edition.truth_upload_id)
    elif edition.case_set and edition.case_set.task:
        truth = attempt.cases(edition.case_set.id).folder
    return {
        "evaluator": Program(image=attempt.image(str(edition.evaluator_upload_id))),
        "truth": truth,
        "limits": settings.evaluator.resources.limits,
        "gpu": attempt.gpu,
        "cancelled": attempt.cancelled,
    }


def _our_scores(
    attempt: Attempt, cases: Cases, outputs: Mapping[str, Path], outcomes: Mapping[str, Outcome] | None, folder: Path
) -> Document:
    geometry = None
    if cases.evaluation.geometry:
        geometry = segment_both(
            attempt.sandbox,
            geometry_method(),
            cases,
            outputs,
            folder.with_name(f"{folder.name}-geometry"),
            gpu=attempt.gpu,
            cancelled=attempt.cancelled,
        )
    return evaluate(
        attempt.sandbox, cases, outputs, folder, outcomes=outcomes, geometry=geometry, cancelled=attempt.cancelled
    )


def score(attempt: Attempt) -> Document:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        edition = session.get_one(Edition, int(attempt.job.subject)) if attempt.job.subject else None
        runs = runs_of(session, submission)
    settings, own = submission.phase.settings, edition is not None and edition.evaluator_upload_id is not None
    outcomes = {run.case_id: outcome_of(run) for run in runs}
    if own and any(outcome.failure for outcome in outcomes.values()):
        raise JobFailed(Fault.PARTICIPANT, "A case failed, and this evaluator needs them all.")
    outputs = {
        run.case_id: attempt.site.files.fetch_folder(run.accepted_key, attempt.folder / "outputs" / str(number))
        for number, run in enumerate(runs)
        if run.accepted_key
    }
    try:
        if edition is None:
            return _our_scores(
                attempt, attempt.cases(str(submission.case_set_id)), outputs, outcomes, attempt.folder / "score"
            )
        if not runs:
            return score_predictions(attempt, edition, settings, str(submission.upload_id))
        return score_outputs(attempt, edition, settings, outputs, outcomes)
    except EvaluatorFailed as failed:
        exited = failed.outcome.failure is not None and failed.outcome.failure.cause is Cause.CRASHED
        if own and exited and settings.evaluator.failure_rejects:
            raise JobFailed(Fault.PARTICIPANT, failed.last_line) from None
        if own or failed.outcome.exit_code == _BROKEN_TRUTH:
            raise JobFailed(Fault.ORGANISER, failed.last_line) from None
        raise


def record_result(session: Session, job: Job, metrics: Document) -> None:
    submission = submission_of(session, job)
    edition_id = int(job.subject) if job.subject else None
    if session.scalar(select(Result.id).filter_by(submission_id=submission.id, edition_id=edition_id)) is None:
        session.add(Result(submission_id=submission.id, edition_id=edition_id, metrics=metrics))
    if submission.state is not State.SCORED:
        end_submission(session, submission, State.SCORED)
    if edition_id is None:
        return
    mark_board_stale(session, submission.phase_id)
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
