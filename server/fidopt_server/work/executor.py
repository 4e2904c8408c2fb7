"""Runs a job: claims it, does its work, and reports unless the attempt has been superseded."""

import errno
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.choice import is_cluster
from fidopt.sandbox.trees import remove_tree
from fidopt_server.database.engine import is_outage
from fidopt_server.database.files import DamagedFile, StoreUnavailable
from fidopt_server.database.tables import UNFINISHED, Fault, Job, JobState, Worker
from fidopt_server.queue import attempts
from fidopt_server.queue.jobs import attempt_prefix, issue_ticket
from fidopt_server.queue.workers import Needs, why_no_worker, why_none_of
from fidopt_server.site import Site, discard_files
from fidopt_server.work.attempts import Attempt, JobFailed, NoRoom
from fidopt_server.work.fitness import Fitness
from fidopt_server.work.kinds import KINDS
from fidopt_server.work.staging import StagedAhead
from fidopt_server.work.storage import is_being_imported, plan_new_outputs

T = TypeVar("T")
Report = Callable[[Session, Job], None]

_SECONDS_TO_ABANDON = 5

log = logging.getLogger(__name__)


class Buried(BaseException):
    """This worker was declared dead, and must do nothing more."""


def persistently(site: Site, change: Callable[[Session], T]) -> T:
    """One transaction, repeated until the database is back. It may already have been committed once."""
    while True:
        try:
            with site.writing() as session:
                return change(session)
        except SQLAlchemyError as error:
            if not is_outage(error):
                raise
            log.warning("The database does not answer", extra={"error": str(error).splitlines()[0]})
            time.sleep(1)


@dataclass
class Executor:
    site: Site
    worker: Worker
    fitness: Fitness
    folder: Path
    current: dict[Path, Attempt] = field(default_factory=dict)
    """By their folders. Only a worker on a cluster has more than one."""

    @cached_property
    def ahead(self) -> StagedAhead:
        return StagedAhead(self.folder / "ahead")

    def run(self, job_id: int, ticket: int) -> None:
        self.fitness.look()
        job = persistently(self.site, partial(self._claim, job_id, ticket))
        if job is not None:
            self._attempt(job)
        # Staying in the workflow keeps DBOS from handing a paused worker one job after another.
        self.fitness.wait_until_fit()

    def abandon(self) -> None:
        """Once the worker is buried: gives the sandbox a moment to stop what it runs."""
        deadline = time.monotonic() + _SECONDS_TO_ABANDON
        while self.current and time.monotonic() < deadline:
            for attempt in list(self.current.values()):
                attempt.superseded.set()
            time.sleep(0.1)

    def _claim(self, job_id: int, ticket: int, session: Session) -> Job | None:
        me = session.get_one(Worker, self.worker.id, with_for_update=True)
        if me.died_at is not None:
            raise Buried
        job = attempts.lock_job(session, job_id)
        if job is None or job.ticket != ticket or job.state not in UNFINISHED:
            return None
        me.paused, me.refuses_images = self.fitness.problem, self.fitness.refuses_images
        fits_another = me.id in (job.too_large_for or ()) and attempts.has_untried_worker(session, job)
        if fits_another or why_none_of([me], Needs.of(job)):
            nobody_can = why_no_worker(session, Needs.of(job))
            if job.state is JobState.RUNNING:
                attempts.reopen(session, job)
            issue_ticket(session, job, delay_seconds=0 if me.paused else 10 if nobody_can else 1)
            return None
        attempts.begin_attempt(session, job, KINDS, me.id, waits=is_cluster(me.runtime) and job.kind == "case")
        return job

    def _attempt(self, job: Job) -> None:
        folder = self.folder / f"{job.id}-{job.attempt}"
        self.current[folder] = attempt = Attempt(
            self.site,
            self.fitness.sandbox,
            job,
            folder,
            self.fitness.cache,
            self.worker.gpu,
            self.worker.hardware,
            start_clock=partial(self.report, job, partial(attempts.start_clock, kinds=KINDS)),
            ahead=None if is_cluster(self.worker.runtime) else self.ahead,
        )
        started = time.monotonic()
        try:
            report = self._work(attempt)
            try:
                self.report(job, report)
            except Exception as error:
                self.report(job, self._setback(job, error))
        finally:
            del self.current[folder]
            remove_tree(folder)
        seconds = round(time.monotonic() - started, 3)
        log.info(
            "An attempt ended", extra={"job": job.id, "kind": job.kind, "worker": self.worker.name, "seconds": seconds}
        )

    def _work(self, attempt: Attempt) -> Report:
        try:
            with attempt.holds:
                attempt.folder.mkdir(parents=True)
                report = self._try(attempt)
                # A program that met a full disk fails in ways that look like its own.
                if self.fitness.why_disk_is_full():
                    raise OSError(errno.ENOSPC, "The disk is full")
                return report
        except Exception as error:
            return self._after_our_fault(attempt, error)

    def _try(self, attempt: Attempt) -> Report:
        kind = KINDS[attempt.job.kind]
        try:
            return partial(attempts.complete, kinds=KINDS, result=kind.work(attempt))
        except JobFailed as failure:
            return partial(attempts.fail, kinds=KINDS, fault=failure.fault, problem=str(failure))
        except Refusal as refusal:
            if kind.blame is Fault.PLATFORM:
                raise
            return partial(attempts.fail, kinds=KINDS, fault=kind.blame, problem=str(refusal))
        except DamagedFile as damage:
            if is_being_imported(self.site, damage.key):
                return partial(attempts.postpone, problem=f"{damage} Its cases are being imported again.")
            if redo := plan_new_outputs(self.site, attempt.job, damage.key):
                return redo
            raise

    def _after_our_fault(self, attempt: Attempt, error: Exception) -> Report:
        if _is_out_of_room(error) or self.fitness.why_disk_is_full():
            remove_tree(attempt.folder)
            self.ahead.drop()
            if not isinstance(error, NoRoom):
                self.fitness.cache.evict_until(lambda _: False)
            # If the disk is still full without this job's files, the job was not the cause.
            if paused := self.fitness.look():
                return partial(attempts.hand_back, kinds=KINDS, problem=paused)
            cause = error if isinstance(error, NoRoom) else "It filled the disk."
            problem = f"The job does not fit the disk of the worker {self.worker.name}. {cause}"
            log.warning(problem, extra={"job": attempt.job.id, "kind": attempt.job.kind})
            return partial(attempts.leave_to_other_workers, kinds=KINDS, problem=problem)
        paused = self.fitness.look(thoroughly=isinstance(error, SandboxFault | StoreUnavailable))
        if paused or is_outage(error):
            return partial(attempts.hand_back, kinds=KINDS, problem=paused or "The database did not answer.")
        return self._setback(attempt.job, error)

    def _setback(self, job: Job, error: Exception) -> Report:
        log.error("An attempt failed through our fault", exc_info=error, extra={"job": job.id, "kind": job.kind})
        return partial(attempts.set_back, kinds=KINDS, problem=f"{type(error).__name__}: {error}"[:2000])

    def report(self, mine: Job, report: Report) -> None:
        def record(session: Session) -> None:
            if session.get_one(Worker, self.worker.id).died_at is not None:
                raise Buried
            job = attempts.lock_job(session, mine.id)
            if job is not None and job.attempt == mine.attempt and job.state is JobState.RUNNING:
                report(session, job)
            elif job is None or job.attempt != mine.attempt or job.state is not JobState.DONE:
                discard_files(session, attempt_prefix(mine))

        persistently(self.site, record)


def _is_out_of_room(error: Exception) -> bool:
    # The engine and the evaluator report it only in words.
    is_errno = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_errno or isinstance(error, NoRoom) or "no space left" in str(error).casefold()
