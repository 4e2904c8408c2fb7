"""Runs one job at a time: claims it, does its work, and reports unless the attempt has been superseded."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.trees import remove_tree
from fidopt_server.database.tables import UNFINISHED, Fault, Job, JobState, Worker
from fidopt_server.queue import attempts
from fidopt_server.queue.jobs import attempt_prefix, issue_ticket
from fidopt_server.queue.workers import why_no_worker, why_none_of
from fidopt_server.site import Site, discard_files
from fidopt_server.work.attempts import Attempt, JobFailed
from fidopt_server.work.fitness import Fitness
from fidopt_server.work.kinds import KINDS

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
        except DBAPIError as error:
            if not (error.connection_invalidated or isinstance(error, OperationalError | InterfaceError)):
                raise
            log.warning("The database does not answer", extra={"error": str(error.orig).strip()})
            time.sleep(1)


@dataclass
class Executor:
    site: Site
    worker: Worker
    fitness: Fitness
    folder: Path
    current: Attempt | None = None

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
        while (attempt := self.current) and time.monotonic() < deadline:
            attempt.superseded.set()
            time.sleep(0.1)

    def _claim(self, job_id: int, ticket: int, session: Session) -> Job | None:
        me = session.get_one(Worker, self.worker.id, with_for_update=True)
        if me.died_at is not None:
            raise Buried
        job = attempts.lock_job(session, job_id)
        if job is None or job.ticket != ticket or job.state not in UNFINISHED:
            return None
        me.paused = self.fitness.problem
        if why_none_of([me], gpu=job.gpu, memory_mb=job.memory_mb, containers=job.containers):
            nobody_can = why_no_worker(session, gpu=job.gpu, memory_mb=job.memory_mb, containers=job.containers)
            if job.state is JobState.RUNNING:
                attempts.reopen(session, job)
            issue_ticket(session, job, delay_seconds=0 if me.paused else 10 if nobody_can else 1)
            return None
        attempts.begin_attempt(session, job, KINDS, me.id)
        return job

    def _attempt(self, job: Job) -> None:
        folder = self.folder / f"{job.id}-{job.attempt}"
        attempt = Attempt(
            self.site, self.fitness.sandbox, job, folder, self.fitness.cache, self.worker.gpu, self.worker.hardware
        )
        self.current = attempt
        started = time.monotonic()
        try:
            with attempt.holds:
                report = self._work(attempt)
            try:
                self.report(job, report)
            except Exception as error:
                self.report(job, self._setback(job, error))
        finally:
            self.current = None
            remove_tree(folder)
        seconds = round(time.monotonic() - started, 3)
        log.info(
            "An attempt ended", extra={"job": job.id, "kind": job.kind, "worker": self.worker.name, "seconds": seconds}
        )

    def _work(self, attempt: Attempt) -> Report:
        kind = KINDS[attempt.job.kind]
        report: Report
        try:
            attempt.folder.mkdir(parents=True)
            report = partial(attempts.complete, kinds=KINDS, result=kind.work(attempt))
        except JobFailed as failure:
            report = partial(attempts.fail, kinds=KINDS, fault=failure.fault, problem=str(failure))
        except Refusal as refusal:
            report = partial(attempts.fail, kinds=KINDS, fault=kind.blame, problem=str(refusal))
            if kind.blame is Fault.PLATFORM:
                report = self._setback(attempt.job, refusal)
        except Exception as error:
            if self.fitness.look(thoroughly=isinstance(error, SandboxFault)):
                return _hand_back
            report = self._setback(attempt.job, error)
        # A program that met a full disk fails in ways that look like its own.
        return (
            partial(attempts.set_back, kinds=KINDS, problem="The disk was full.")
            if self.fitness.disk_is_full()
            else report
        )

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


def _hand_back(session: Session, job: Job) -> None:
    attempts.reopen(session, job)
    issue_ticket(session, job)
