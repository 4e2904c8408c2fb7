"""The kinds of job that workers run. Their names are stored with queued jobs, so they never change."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy.orm import Session

from fidopt_server.boards.pictures import DRAW
from fidopt_server.challenges.editions import CHECK_EDITION, VERIFY_FILE
from fidopt_server.challenges.imports import IMPORT_UPLOAD
from fidopt_server.database.tables import Fault, Job
from fidopt_server.submissions import flow
from fidopt_server.work import case_jobs, phase_jobs, submission_jobs
from fidopt_server.work.attempts import Attempt

T = TypeVar("T")


@dataclass(frozen=True)
class JobKind(Generic[T]):
    work: Callable[[Attempt], T]
    """Runs outside any transaction, perhaps more than once. An unexpected exception is our fault, and is retried."""
    done: Callable[[Session, Job, T], None]
    """This or `failed` runs exactly once, in the transaction that ends the job. Neither does if it is cancelled."""
    failed: Callable[[Session, Job], None]
    blame: Fault
    """Whose fault a `Refusal` from `work` is."""
    started: Callable[[Session, Job], None] | None = None


KINDS: dict[str, JobKind[Any]] = {
    "prepare": JobKind(case_jobs.prepare, flow.queue_cases, flow.end_with_job, Fault.PARTICIPANT),
    # The upload has passed `prepare` by now, and a refusal from staging may describe a hidden case.
    "case": JobKind(case_jobs.run_one_case, flow.record_case, flow.end_with_job, Fault.PLATFORM, flow.mark_running),
    "accept": JobKind(
        submission_jobs.accept, flow.record_verdicts, flow.end_with_job, Fault.PLATFORM, flow.mark_scoring
    ),
    "score": JobKind(submission_jobs.score, flow.record_result, flow.end_with_job, Fault.ORGANISER, flow.mark_scoring),
    DRAW: JobKind(submission_jobs.draw, submission_jobs.record_drawings, submission_jobs.leave_undrawn, Fault.PLATFORM),
    VERIFY_FILE: JobKind(phase_jobs.verify_upload, phase_jobs.record_file, phase_jobs.record_file, Fault.ORGANISER),
    IMPORT_UPLOAD: JobKind(
        phase_jobs.import_upload, phase_jobs.record_import, phase_jobs.record_failed_import, Fault.ORGANISER
    ),
    CHECK_EDITION: JobKind(
        phase_jobs.try_edition, phase_jobs.record_trials, phase_jobs.record_failed_trial, Fault.ORGANISER
    ),
}
