"""The jobs that run an algorithm: `prepare` once, then `case` for each case."""

from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import ChosenMethod, Method, find_method
from fidopt.pipeline.algorithms import Algorithm, image_algorithm, prepare_method
from fidopt.pipeline.run import run_case
from fidopt_server.cases.tables import CaseSetVersion
from fidopt_server.jobs.kinds import JobFailed
from fidopt_server.jobs.queueing import enqueue_many, offer_next
from fidopt_server.jobs.tables import Fault, Job
from fidopt_server.submissions.lifecycle import queue_acceptance
from fidopt_server.submissions.steps import fail_for_its_cases, needs_every_case, submission_of
from fidopt_server.submissions.tables import CaseRun, Form, Purpose, State, Submission
from fidopt_server.workers.attempts import Attempt


@dataclass(frozen=True)
class Prepared:
    case_ids: list[str]
    image_id: str | None
    method: Method | None
    unranked_reason: str | None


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
        return replace(algorithm, atlases=attempt.atlases(submission.atlas_case_set_id))
    return algorithm


def prepare(attempt: Attempt) -> Prepared:
    """Finds what is wrong with the upload itself, before any case is run or charged for."""
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        version = session.get_one(CaseSetVersion, submission.case_set_id)
        case_ids, descriptor = sorted(version.public_ids), version.descriptor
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


def queue_cases(session: Session, job: Job, prepared: Prepared) -> None:
    submission = submission_of(session, job)
    submission.cases_total = len(prepared.case_ids)
    submission.image_id = prepared.image_id
    submission.unranked_reason = submission.unranked_reason or prepared.unranked_reason
    if prepared.method:
        submission.method = prepared.method.model_dump(mode="json")
        submission.licence = submission.licence or prepared.method.licence
    resources = submission.phase.settings.resources
    is_cpu_baseline = submission.form is Form.METHOD and prepared.method is not None and prepared.method.device == "cpu"
    enqueue_many(
        session,
        "case",
        prepared.case_ids,
        submission_id=submission.id,
        party=submission.party,
        gpu=resources.gpu and not is_cpu_baseline,
        containers=submission.form is Form.CONTAINER,
        memory_mb=resources.limits.memory_mb,
        seconds=resources.seconds,
    )


def mark_running(session: Session, job: Job) -> None:
    submission_of(session, job).state = State.RUNNING


def run_one_case(attempt: Attempt) -> CaseRun:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
    job, folder = attempt.job, attempt.folder / "run"
    # The job's figures, not the phase's, so that a setting changed meanwhile does not split the cases.
    limits = submission.phase.settings.resources.limits.model_copy(
        update={"seconds": job.seconds, "memory_mb": job.memory_mb}
    )
    algorithm, cases = _algorithm(attempt, submission), attempt.cases(str(submission.case_set_id))
    outcome = run_case(
        attempt.sandbox, algorithm, cases, job.subject, folder, limits, gpu=attempt.gpu, cancelled=attempt.cancelled
    )
    run = CaseRun(
        submission_id=submission.id,
        case_id=job.subject,
        hardware=attempt.hardware,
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


def record_case(session: Session, job: Job, run: CaseRun) -> None:
    submission = submission_of(session, job)
    session.merge(run)
    submission.cases_done += 1
    if run.cause and needs_every_case(session, submission):
        fail_for_its_cases(session, submission)
    elif submission.cases_done < submission.cases_total:
        offer_next(session, submission.id)
    elif session.scalar(select(exists().where(CaseRun.submission_id == submission.id, CaseRun.cause.is_(None)))):
        submission.state = State.SCORING
        queue_acceptance(session, submission)
    else:
        fail_for_its_cases(session, submission)
