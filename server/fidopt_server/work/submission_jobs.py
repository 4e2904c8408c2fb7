"""What a worker does for each of a submission's jobs. `submissions/flow.py` gives their order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.documents import read_data, read_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.contracts.jobs import METRICS_FILE
from fidopt.contracts.runs import Failure, Outcome
from fidopt.contracts.slices import SLICES_FILE, CaseSlices, Slices
from fidopt.contracts.versions import SCORER_VERSION, is_later_scorer
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.predictions import prediction_outputs
from fidopt.pipeline.score import (
    EvaluatorFailed,
    EvaluatorRejected,
    built_in_scores,
    evaluate,
    evaluate_predictions,
    render_cases,
)
from fidopt.sandbox.base import Program
from fidopt_server.boards.pictures import cases_of_result
from fidopt_server.challenges.case_sets import keep_evaluation
from fidopt_server.database.base import Document, now
from fidopt_server.database.tables import (
    CaseRun,
    CaseSetVersion,
    Drawing,
    Edition,
    EvaluatorRun,
    Fault,
    Form,
    Job,
    Result,
    Submission,
    TryOutEvaluator,
)
from fidopt_server.submissions.flow import Rejection, Verdicts, own_evaluator
from fidopt_server.submissions.status import runs_of, submission_of
from fidopt_server.work.attempts import Attempt, JobFailed

_BROKEN_TRUTH = 3
"""Our evaluator's exit code when the fault is the organiser's."""
_KEPT_BYTES = 1 << 18
"""Of each of an evaluator's two logs, and of a `metrics.json` that gave no result."""


def accept(attempt: Attempt) -> Verdicts:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        public_ids = session.get_one(CaseSetVersion, submission.case_set_id).public_ids
        runs = runs_of(session, submission)
    cases, files = attempt.outline(str(submission.case_set_id)), attempt.site.files
    if submission.form is Form.PREDICTIONS:
        outputs = _uploaded_predictions(attempt, submission, cases, public_ids)
    else:
        raw = {run.case_id: run.output_key for run in runs if run.output_key}
        outputs = {
            case_id: files.fetch_folder(key, attempt.folder / "raw" / str(number))
            for number, (case_id, key) in enumerate(raw.items())
        }
    checked = accept_outputs(
        attempt.sandbox,
        cases,
        outputs,
        attempt.folder / "accept",
        voxels=submission.voxels,
        grids=cases.grids,
        cancelled=attempt.cancelled,
    )
    failures = {case_id: failure for case_id, failure in checked.items() if isinstance(failure, Failure)}
    if failures and submission.form is Form.PREDICTIONS:
        # Whoever sends predictions has the inputs, and `accept` knows nothing else.
        problems = sorted(f"{public_ids[case_id]}: {failure.detail}" for case_id, failure in failures.items())
        raise JobFailed(Fault.PARTICIPANT, str(Refusal.listing("These predictions cannot be scored:", problems)))
    if submission.form is Form.PREDICTIONS and not submission.phase.settings.evaluator.image:
        _require_known_names(cases, [folder for folder in checked.values() if isinstance(folder, Path)])
    verdicts: Verdicts = dict(failures)
    for number, (case_id, folder) in enumerate(checked.items()):
        if isinstance(folder, Path):
            verdicts[case_id] = key = attempt.key(f"{number}.tar")
            files.put_folder(key, folder)
    return verdicts


def _require_known_names(cases: Cases, accepted: list[Path]) -> None:
    """Label maps that share no name with the dataset would score 0, and use up a submission."""
    files = (folder / TERMINOLOGY_FILE for folder in accepted)
    written = [name for file in files if file.is_file() for name in read_data(file).values()]
    if written and not cases.evaluation.structures.producible(written, cases.evaluation.names):
        problem = cases.evaluation.structures.unmatched(written, cases.evaluation.names)
        raise JobFailed(Fault.PARTICIPANT, f"These predictions cannot be scored. {problem}")


def _uploaded_predictions(
    attempt: Attempt, submission: Submission, cases: Cases, public_ids: dict[str, str]
) -> dict[str, Path]:
    upload, names = attempt.folder / "upload", dict(sorted(public_ids.items(), key=lambda pair: pair[1]))
    attempt.fetch_upload(str(submission.upload_id), upload)
    try:
        return prediction_outputs(upload, cases, attempt.folder / "raw", names=names, voxels=submission.voxels)
    except Refusal as refusal:
        message = str(refusal).replace(f"{upload}/", "").replace(str(upload), "The upload")
        raise JobFailed(Fault.PARTICIPANT, message) from None


def outcome_of(run: CaseRun) -> Outcome:
    return Outcome(
        failure=Failure(cause=run.cause, detail=run.detail) if run.cause else None,
        exit_code=run.exit_code,
        seconds=run.seconds or 0,
        peak_memory_mb=run.peak_memory_mb,
        gpu_memory_mb=run.gpu_memory_mb,
    )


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
        own = _own_evaluator(attempt, edition, settings, cases)
        return evaluate(attempt.sandbox, cases, outputs, folder, outcomes=outcomes, **own)
    keep_evaluation(attempt.site, edition.case_set, cases.evaluation)
    if edition.scorer_version and is_later_scorer(edition.scorer_version):
        versions = f"This worker has scorer {SCORER_VERSION}, and the board was made with {edition.scorer_version}."
        raise JobFailed(Fault.ORGANISER, f"{versions} Upgrade every worker, then try again.")
    return _our_scores(attempt, cases, outputs, outcomes, folder)


def score_predictions(
    attempt: Attempt, evaluator: Edition | TryOutEvaluator, settings: PhaseSettings, upload_id: str
) -> Document:
    """An organiser's evaluator on an upload as it is. Raises `EvaluatorFailed`."""
    folder, own = attempt.folder / "score", _own_evaluator(attempt, evaluator, settings, None)
    upload = folder.with_name(f"{folder.name}-upload")
    attempt.fetch_upload(upload_id, upload)
    files = list(upload.iterdir())
    try:
        return evaluate_predictions(
            attempt.sandbox, predictions=files[0] if len(files) == 1 else upload, folder=folder, **own
        )
    except Refusal as refusal:
        raise JobFailed(Fault.PARTICIPANT, str(refusal).replace(f"{upload}/", "")) from None


def _own_evaluator(
    attempt: Attempt, evaluator: Edition | TryOutEvaluator, settings: PhaseSettings, cases: Cases | None
) -> dict[str, Any]:
    truth = None
    if evaluator.truth_upload_id:
        truth = attempt.unpacked(evaluator.truth_upload_id)
    elif cases and cases.interface.task:
        truth = cases.folder
    return {
        "evaluator": Program(image=attempt.image(str(evaluator.evaluator_upload_id))),
        "truth": truth,
        "limits": settings.evaluator.resources.limits,
        "gpu": attempt.gpu,
        "cancelled": attempt.cancelled,
    }


def _our_scores(
    attempt: Attempt, cases: Cases, outputs: Mapping[str, Path], outcomes: Mapping[str, Outcome] | None, folder: Path
) -> Document:
    options: dict[str, Any] = {"outcomes": outcomes, "gpu": attempt.gpu, "cancelled": attempt.cancelled}
    return built_in_scores(attempt.sandbox, cases, outputs, folder, **options)[0]


def score(attempt: Attempt) -> Document | Rejection:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        edition = session.get_one(Edition, int(attempt.job.subject)) if attempt.job.subject else None
        runs = runs_of(session, submission)
        own = own_evaluator(session, submission, edition)
    settings, folder = submission.phase.settings, attempt.folder / "score"
    outcomes = {run.case_id: outcome_of(run) for run in runs}
    if own and any(outcome.failure for outcome in outcomes.values()):
        raise JobFailed(Fault.PARTICIPANT, "A case failed, and this evaluator needs them all.")
    outputs = {
        run.case_id: attempt.site.files.fetch_folder(run.accepted_key, attempt.folder / "outputs" / str(number))
        for number, run in enumerate(runs)
        if run.accepted_key
    }
    ran_in = folder if own else folder / "run"
    try:
        if own and not runs:
            metrics = score_predictions(attempt, own, settings, str(submission.upload_id))
        elif edition:
            metrics = score_outputs(attempt, edition, settings, outputs, outcomes)
        else:
            metrics = _score_try_out(attempt, submission, own, outputs, outcomes)
    except EvaluatorRejected as rejected:
        rejection = Rejection(f"The evaluator rejected it: {rejected.reason}")
        _keep_log(attempt, ran_in, rejection.message, rejected=True)
        return rejection
    except EvaluatorFailed as failed:
        _keep_log(attempt, ran_in, failed.last_line)
        if own and failed.exited_by_itself and settings.evaluator.failure_rejects:
            raise JobFailed(Fault.PARTICIPANT, failed.last_line) from None
        if own or failed.outcome.exit_code == _BROKEN_TRUTH:
            raise JobFailed(Fault.ORGANISER, failed.last_line) from None
        raise
    _keep_log(attempt, ran_in)
    return metrics


def _score_try_out(
    attempt: Attempt,
    submission: Submission,
    own: Edition | TryOutEvaluator | None,
    outputs: Mapping[str, Path],
    outcomes: Mapping[str, Outcome],
) -> Document:
    cases, folder = attempt.cases(str(submission.case_set_id)), attempt.folder / "score"
    if own is None:
        return _our_scores(attempt, cases, outputs, outcomes, folder)
    options = _own_evaluator(attempt, own, submission.phase.settings, cases)
    return evaluate(attempt.sandbox, cases, outputs, folder, outcomes=outcomes, **options)


def _keep_log(attempt: Attempt, folder: Path, problem: str = "", *, rejected: bool = False) -> None:
    """In the database, since the files of a job that fails are discarded."""
    job, metrics = attempt.job, folder / "output" / METRICS_FILE
    logs = [_both_ends(file) for name in ("stdout.log", "stderr.log") if (file := folder / name).is_file()]
    run = EvaluatorRun(
        job_id=job.id,
        submission_id=job.submission_id,
        edition_id=int(job.subject) if job.subject else None,
        problem=problem,
        rejected=rejected,
        log="".join(log.removesuffix("\n") + "\n" for log in logs if log),
        unread_metrics=_both_ends(metrics) if problem and metrics.is_file() else None,
        created_at=now(),
    )
    if not attempt.cancelled():
        with attempt.site.writing() as session:
            session.merge(run)


def _both_ends(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_KEPT_BYTES // 2)
        if path.stat().st_size > _KEPT_BYTES:
            start += b"\n[... the middle was left out ...]\n"
            file.seek(-_KEPT_BYTES // 2, os.SEEK_END)
        return (start + file.read()).decode(errors="replace")


def draw(attempt: Attempt) -> dict[str, CaseSlices]:
    with attempt.site.reading() as session:
        result = session.get_one(Result, int(attempt.job.subject))
        version = cases_of_result(session, result)
        asked = select(CaseRun).join(Drawing, Drawing.case_id == CaseRun.case_id)
        runs = session.scalars(
            asked.where(Drawing.job_id == attempt.job.id, CaseRun.submission_id == result.submission_id)
        ).all()
    outputs = {
        run.case_id: attempt.site.files.fetch_folder(run.accepted_key, attempt.folder / "outputs" / str(number))
        for number, run in enumerate(runs)
        if run.accepted_key
    }
    if version is None or not outputs:
        return {}
    try:
        folder = render_cases(attempt.sandbox, attempt.cases(version.id), outputs, attempt.folder / "draw")
    except EvaluatorFailed as failed:
        raise Refusal(failed.last_line) from None
    drawn = {}
    for case_id, case in read_document(Slices, folder / SLICES_FILE).cases.items():
        stored = [each.model_copy(update={"file": attempt.key(each.file)}) for each in case.slices]
        for each, kept in zip(case.slices, stored, strict=True):
            attempt.site.files.put(kept.file, folder / each.file)
        drawn[case_id] = case.model_copy(update={"slices": tuple(stored)})
    return drawn


def record_drawings(session: Session, job: Job, drawn: dict[str, CaseSlices]) -> None:
    for drawing in session.scalars(select(Drawing).filter_by(job_id=job.id)):
        if drawing.case_id in drawn:
            drawing.slices = drawn[drawing.case_id].model_dump(mode="json")


def leave_undrawn(_session: Session, _job: Job) -> None:
    """The page reads the job's state, and offers to try again."""
