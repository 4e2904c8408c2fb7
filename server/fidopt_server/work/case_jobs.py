"""The two jobs that handle a submission's algorithm, and so the only two that a worker on a cluster takes."""

import threading
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import ChosenMethod, find_method
from fidopt.pipeline.algorithms import Algorithm, image_algorithm, prepare_method
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.run import run_staged
from fidopt.pipeline.stage import stage_case, with_atlases
from fidopt.sandbox.base import Cluster
from fidopt.sandbox.trees import size_of
from fidopt_server.database.tables import (
    CaseRun,
    CaseSetVersion,
    Fault,
    Form,
    Job,
    JobState,
    Purpose,
    Submission,
)
from fidopt_server.submissions.flow import Prepared
from fidopt_server.submissions.status import submission_of
from fidopt_server.work.attempts import Attempt, JobFailed

_HEAVY_WORK = threading.Semaphore(2)
"""A worker on a cluster has many jobs at once, and shares its login node."""


def _algorithm(attempt: Attempt, submission: Submission) -> Algorithm:
    if submission.form is Form.METHOD:
        try:
            algorithm = prepare_method(attempt.sandbox, find_method(submission.name))
        except Refusal as refusal:
            raise JobFailed(Fault.ORGANISER, str(refusal)) from None
    else:
        algorithm = image_algorithm(attempt.sandbox, attempt.image(str(submission.upload_id)))
    if submission.model_upload_id:
        return replace(algorithm, model=attempt.unpacked(submission.model_upload_id))
    if algorithm.method and algorithm.method.atlases:
        if submission.atlas_case_set_id is None:
            raise Refusal("The method takes development cases as atlases, and this phase has released none.")
        return with_atlases(algorithm, attempt.cases(submission.atlas_case_set_id), attempt.folder / "atlases")
    return algorithm


def prepare(attempt: Attempt) -> Prepared:
    """Finds what is wrong with the upload itself, before any case is run or charged for."""
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        version = session.get_one(CaseSetVersion, submission.case_set_id)
        case_ids, descriptor = sorted(version.public_ids), version.descriptor
    with _HEAVY_WORK:
        algorithm = _algorithm(attempt, submission)
    unranked_reason = None
    if algorithm.method:
        chosen = ChosenMethod(submission.name, Path(), algorithm.method, algorithm.variant)
        unranked_reason = chosen.unranked_reason if algorithm.method.licence or algorithm.variant else None
        if version.dataset and (
            reason := why_not_applicable(chosen, version.dataset, Descriptor.model_validate(descriptor))
        ):
            raise Refusal(f"The method is not made for this phase: {reason}.")
    to_run = case_ids[:1] if submission.purpose is Purpose.REPLAY else case_ids
    return Prepared(to_run, algorithm.program.image, algorithm.method, unranked_reason)


def run_one_case(attempt: Attempt) -> CaseRun:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
    job, folder, sandbox = attempt.job, attempt.folder / "run", attempt.sandbox
    # The job's figures, not the phase's, so that a setting changed meanwhile does not split the cases.
    limits = submission.phase.settings.resources.limits.model_copy(
        update={"seconds": job.seconds, "memory_mb": job.memory_mb}
    )
    on_cluster = sandbox.job(attempt.start_clock) if isinstance(sandbox, Cluster) else None
    cases = (attempt.inputs if on_cluster else attempt.cases)(str(submission.case_set_id))
    with _HEAVY_WORK:
        algorithm = _algorithm(attempt, submission)
        _stage(attempt, cases, algorithm, folder / "input")
    case = cases.interface_of(job.subject), cases.entry(job.subject).patient
    outcome = run_staged(
        on_cluster or sandbox, algorithm, *case, folder, limits, gpu=attempt.gpu, cancelled=attempt.cancelled
    )
    run = CaseRun(
        submission_id=submission.id,
        case_id=job.subject,
        hardware=str(on_cluster.processors) if on_cluster and on_cluster.processors else attempt.hardware,
        **outcome.model_dump(exclude={"failure"}),
        **(outcome.failure.model_dump() if outcome.failure else {}),
    )
    if log := b"".join(file.read_bytes() for file in (folder / "stdout.log", folder / "stderr.log") if file.exists()):
        run.log_key = attempt.key("log.txt")
        attempt.site.files.put(run.log_key, log)
    if outcome.failure is None:
        run.output_key = attempt.key("output.tar")
        attempt.site.files.put_folder(run.output_key, folder / "output")
    return run


def _stage(attempt: Attempt, cases: Cases, algorithm: Algorithm, input_folder: Path) -> None:
    job, ahead = attempt.job, attempt.ahead
    if not (ahead and ahead.take(job.id, input_folder)):
        stage_case(cases, job.subject, input_folder, algorithm)
    if ahead is None:
        return
    waiting = select(Job).filter_by(submission_id=job.submission_id, kind=job.kind, state=JobState.QUEUED)
    with attempt.site.reading() as session:
        following = session.scalar(waiting.order_by(Job.id).limit(1))
    # Not where the disk is so short that the running case might be the one to lack room.
    if following and not attempt.site.disk_problem(attempt.folder, 4 * size_of(input_folder)):
        ahead.start(following.id, lambda folder: stage_case(cases, following.subject, folder, algorithm))
        attempt.holds.callback(ahead.wait)
