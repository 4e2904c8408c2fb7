"""How a job's state changes, and the checks for dead workers, overdue jobs and lost workflows."""

import logging
from collections.abc import Callable, Mapping
from datetime import timedelta
from time import monotonic
from typing import Any, Protocol

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt_server.database.base import now
from fidopt_server.database.tables import UNFINISHED, Fault, Job, JobState, Submission, Worker
from fidopt_server.queue.jobs import attempt_prefix, issue_ticket, waiting_deadline, workflow_id
from fidopt_server.queue.workers import Needs, live_workers, queue_for, shared_clock, why_no_worker, why_none_of
from fidopt_server.site import Site, discard_files

MOST_SETBACKS = 8
"""A job that has lost this many attempts fails as our fault. Perhaps it is what kills the workers."""
MOST_FREE_ATTEMPTS = 50
"""After this many, an attempt that an outage cut short counts as lost too. Perhaps the job causes the outages."""
FETCH_SECONDS = 3600
"""Added to an attempt's deadline, for fetching cases and loading images."""

log = logging.getLogger(__name__)


class Hooks(Protocol):
    """What follows from a job's start and end. `work/kinds.py` has these for each kind of job."""

    @property
    def started(self) -> Callable[[Session, Job], None] | None: ...

    @property
    def done(self) -> Callable[[Session, Job, Any], None]: ...

    @property
    def failed(self) -> Callable[[Session, Job], None]: ...


Kinds = Mapping[str, Hooks]


def lock_job(session: Session, job_id: int) -> Job | None:
    # Cancelling locks the submission and then its jobs, so everyone must take them in that order.
    owner = select(Job.submission_id).where(Job.id == job_id).scalar_subquery()
    session.execute(select(Submission.id).where(Submission.id == owner).with_for_update(key_share=True))
    return session.get(Job, job_id, with_for_update=True, populate_existing=True)


def begin_attempt(session: Session, job: Job, kinds: Kinds, worker_id: str, *, waits: bool = False) -> None:
    """One that `waits` in a cluster's queue has no deadline, and does not count as started, until `start_clock`."""
    job.state = JobState.RUNNING
    job.attempt += 1
    job.worker_id = worker_id
    job.started_at, job.deadline = None, now() + timedelta(days=3650)
    if not waits:
        start_clock(session, job, kinds)


def start_clock(session: Session, job: Job, kinds: Kinds) -> None:
    job.started_at = now()
    job.deadline = now() + timedelta(seconds=job.seconds + FETCH_SECONDS)
    if started := kinds[job.kind].started:
        started(session, job)


def complete(session: Session, job: Job, kinds: Kinds, result: Any) -> None:
    _end(job, JobState.DONE)
    kinds[job.kind].done(session, job, result)


def fail(session: Session, job: Job, kinds: Kinds, fault: Fault, problem: str) -> None:
    log.warning("A job failed", extra={"job": job.id, "kind": job.kind, "fault": fault, "problem": problem})
    _end(job, JobState.FAILED)
    job.fault = fault
    job.problem = problem
    discard_files(session, attempt_prefix(job))
    kinds[job.kind].failed(session, job)


def reopen(session: Session, job: Job) -> None:
    """Back to waiting. Whatever the attempt still reports is discarded."""
    discard_files(session, attempt_prefix(job))
    job.state = JobState.QUEUED
    job.worker_id = None
    job.deadline = waiting_deadline(session)


def set_back(session: Session, job: Job, kinds: Kinds, problem: str, *, same_ticket: bool = False) -> None:
    """An attempt was lost through our fault. `same_ticket` leaves it to DBOS to recover the workflow."""
    job.setbacks += 1
    job.problem = problem
    if job.setbacks >= MOST_SETBACKS:
        fail(session, job, kinds, Fault.PLATFORM, problem)
        return
    reopen(session, job)
    if not same_ticket:
        issue_ticket(session, job, delay_seconds=min(2 ** (job.setbacks - 1), 60))


def hand_back(session: Session, job: Job, kinds: Kinds, problem: str) -> None:
    """The attempt was cut short by something that is not the job's doing, so it does not count against it."""
    if job.attempt >= MOST_FREE_ATTEMPTS:
        set_back(session, job, kinds, problem)
        return
    job.problem = problem
    reopen(session, job)
    issue_ticket(session, job)


def postpone(session: Session, job: Job, problem: str) -> None:
    """The job waits for something that is under way, but no longer in all than it would wait for a worker."""
    job.problem = problem
    reopen(session, job)
    job.deadline -= now() - job.created_at
    issue_ticket(session, job, delay_seconds=min(2 * job.attempt, 60))


def leave_to_other_workers(session: Session, job: Job, kinds: Kinds, problem: str) -> None:
    """The job did not fit its worker's disk. Once it has fitted no worker's, it is retried and at last fails."""
    job.too_large_for = sorted({*(job.too_large_for or ()), str(job.worker_id)})
    (hand_back if has_untried_worker(session, job) else set_back)(session, job, kinds, problem)


def has_untried_worker(session: Session, job: Job) -> bool:
    untried = [worker for worker in live_workers(session) if worker.id not in (job.too_large_for or ())]
    return not why_none_of(untried, Needs.of(job))


def withdraw(session: Session, job: Job, problem: str) -> None:
    """Ends a running job with no consequence, when others are queued in its place."""
    _end(job, JobState.CANCELLED)
    job.problem = problem
    discard_files(session, attempt_prefix(job))


def _end(job: Job, state: JobState) -> None:
    job.state = state
    job.finished_at = now()


def bury_worker(site: Site, kinds: Kinds, worker_id: str, *, orderly: bool = False) -> None:
    """From here on nothing that the worker reports counts, so its containers may be removed."""
    with site.writing() as session:
        worker = session.get(Worker, worker_id, with_for_update=True)
        if worker is None:
            return
        worker.died_at = worker.died_at or now()
        held = session.scalars(select(Job.id).where(Job.state == JobState.RUNNING, Job.worker_id == worker_id)).all()
        for job_id in held:
            job = lock_job(session, job_id)
            if job is None or job.state is not JobState.RUNNING or job.worker_id != worker_id:
                continue
            if orderly:
                reopen(session, job)
            else:
                set_back(session, job, kinds, f"The worker {worker.name} died.", same_ticket=True)


class LeaseWatch:
    """Buries silent workers, but not on a silence that this process shared, as when the database was away."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._last_look = self._watching_since = monotonic()

    def bury_silent_workers(self, site: Site) -> None:
        lease = site.settings.lease_seconds
        with site.reading() as session:
            latest = shared_clock(session) - timedelta(seconds=lease)
            silent = [worker for worker in live_workers(session) if worker.seen_at < latest]
        moment = monotonic()
        if moment - self._last_look > max(lease / 2, 3):
            self._watching_since = moment
        self._last_look = moment
        if moment - self._watching_since >= lease / 2:
            for worker in silent:
                log.warning("A worker is silent and counts as dead", extra={"worker": worker.name})
                bury_worker(site, self._kinds, worker.id)


def end_overdue_jobs(site: Site, kinds: Kinds) -> None:
    with site.reading() as session:
        overdue = session.scalars(
            select(Job.id).where(Job.state.in_(UNFINISHED), Job.deadline < now()).limit(100)
        ).all()
    for job_id in overdue:
        with site.writing() as session:
            job = lock_job(session, job_id)
            if job is not None and job.state in UNFINISHED and job.deadline < now():
                _end_overdue(session, job, kinds)


def _end_overdue(session: Session, job: Job, kinds: Kinds) -> None:
    if job.state is JobState.RUNNING:
        set_back(session, job, kinds, "The worker did not finish it in time.")
    else:
        reason = why_no_worker(session, Needs.of(job))
        fail(session, job, kinds, Fault.PLATFORM, f"It waited too long for a worker. {reason or job.problem}".strip())


def replace_lost_tickets(site: Site) -> None:
    """Queues again each waiting job that no workflow will run, as after a restore, or when a cluster has gone."""
    with site.reading() as session:
        waiting = session.scalars(
            select(Job).where(Job.state == JobState.QUEUED, Job.ticket > 0).order_by(Job.id)
        ).all()
    if not waiting:
        return
    workflows = site.queue.list_workflows(
        status=["ENQUEUED", "DELAYED", "PENDING"], load_input=False, load_output=False
    )
    with site.reading() as session:
        workers = live_workers(session)
    alive = {worker.id for worker in workers}
    taken = {flow.workflow_id for flow in workflows if flow.status == "PENDING" and flow.executor_id in alive}
    queues = {flow.workflow_id: flow.queue_name for flow in workflows if flow.status != "PENDING"}
    for seen in waiting:
        if (workflow := workflow_id(seen.id, seen.ticket)) not in taken and queues.get(workflow) != queue_for(
            seen, workers
        ):
            with site.writing() as session:
                job = lock_job(session, seen.id)
                if job is not None and job.state is JobState.QUEUED and job.ticket == seen.ticket:
                    issue_ticket(session, job)


def forget_ended_workflows(site: Site) -> None:
    """Our tables are the record, so DBOS need not keep its own."""
    ended = site.queue.list_workflows(
        status=["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"],
        end_time=(now() - timedelta(hours=1)).isoformat(),
        limit=5000,
        load_input=False,
        load_output=False,
    )
    if ended:
        site.queue.delete_workflows([flow.workflow_id for flow in ended])
