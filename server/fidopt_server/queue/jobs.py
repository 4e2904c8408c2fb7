"""Puts jobs on the queue, in the transaction that asks for them, so that neither exists without the other.

DBOS queues and recovers the work. Our own tables say what state a job is in.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from dbos import DBOSConfig, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import URL, insert, select, update
from sqlalchemy.orm import Session

from fidopt_server.database.base import now
from fidopt_server.database.engine import IDLE_TRANSACTION_SECONDS
from fidopt_server.database.tables import UNFINISHED, Job, JobState, Worker
from fidopt_server.queue.workers import live_workers, queue_for
from fidopt_server.site import APPLICATION, discard_files

APPLICATION_VERSION = "1"
"""Queued work waits for a worker of the same version, so this changes only with the workflow's arguments."""
WORKFLOW = "run_job"
SERVER_QUEUE, SERVER_WORKFLOW = "server", "run_server_job"

WINDOW = 64
"""How many of a submission's cases are offered to the workers at once. The others follow as these end."""


def executor_config(url: URL, worker_id: str) -> DBOSConfig:
    return DBOSConfig(
        name=APPLICATION,
        system_database_url=url.render_as_string(hide_password=False),
        application_version=APPLICATION_VERSION,
        executor_id=worker_id,
        serializer=DBOSPortableJSONSerializer(),
        run_migrations=False,
        sys_db_pool_size=5,
        sys_db_idle_transaction_timeout_sec=IDLE_TRANSACTION_SECONDS,
        log_level="WARNING",
    )


def waiting_deadline(session: Session) -> datetime:
    return now() + timedelta(days=session.info["site"].settings.queue_days)


def workflow_id(job_id: int, ticket: int) -> str:
    return f"job-{job_id}-{ticket}"


def attempt_prefix(job: Job) -> str:
    return f"jobs/{job.id}/{job.attempt}/"


def enqueue(
    session: Session,
    kind: str,
    subject: str,
    *,
    seconds: float,
    party: str = "organisers",
    gpu: bool = False,
    containers: bool = False,
    memory_mb: int = 0,
    submission_id: str | None = None,
) -> Job:
    job = Job(
        kind=kind,
        subject=subject,
        submission_id=submission_id,
        party=party,
        gpu=gpu,
        containers=containers,
        memory_mb=memory_mb,
        seconds=seconds,
        deadline=waiting_deadline(session),
    )
    session.add(job)
    session.flush()
    issue_ticket(session, job)
    return job


def enqueue_many(session: Session, kind: str, subjects: Sequence[str], *, submission_id: str, **needs: Any) -> None:
    """One job for each subject, with the needs that `enqueue` takes."""
    shared = {"kind": kind, "submission_id": submission_id, "deadline": waiting_deadline(session), **needs}
    session.execute(insert(Job), [{"subject": subject, **shared} for subject in subjects])
    offer_next(session, submission_id, WINDOW)


def offer_next(session: Session, submission_id: str, count: int = 1) -> None:
    held_back = select(Job).where(Job.submission_id == submission_id, Job.state == JobState.QUEUED, Job.ticket == 0)
    if jobs := session.scalars(held_back.order_by(Job.id).limit(count)).all():
        workers = live_workers(session)
        for job in jobs:
            _issue_ticket(session, job, workers)


def issue_ticket(session: Session, job: Job, delay_seconds: float = 0) -> None:
    """Queues a workflow that may run the job. Any earlier one now finds nothing to do."""
    _issue_ticket(session, job, live_workers(session), delay_seconds)


def _issue_ticket(session: Session, job: Job, workers: Sequence[Worker], delay_seconds: float = 0) -> None:
    job.ticket += 1
    options = EnqueueOptions(
        workflow_name=WORKFLOW,
        workflow_id=workflow_id(job.id, job.ticket),
        app_version=APPLICATION_VERSION,
        queue_name=queue_for(job, workers),
        queue_partition_key=job.party,
        # Within a party's turn, finishing a submission comes before running more cases.
        priority=2 if job.kind == "case" else 1,
    )
    if delay_seconds:
        options["delay_seconds"] = delay_seconds
    session.info["site"].queue.enqueue_in_transaction(session, options, job.id, job.ticket)


def enqueue_for_server(session: Session, kind: str, subject: str) -> None:
    """Work that the server does itself (`work/server.py`). The row that `subject` names records its state."""
    options = EnqueueOptions(
        workflow_name=SERVER_WORKFLOW,
        app_version=APPLICATION_VERSION,
        queue_name=SERVER_QUEUE,
        queue_partition_key=kind,
    )
    session.info["site"].queue.enqueue_in_transaction(session, options, kind, subject)


def cancel_jobs(session: Session, submission_id: str) -> None:
    """Workers notice within a second, and stop the containers."""
    of_submission = Job.submission_id == submission_id
    for job in session.scalars(select(Job).where(of_submission, Job.state == JobState.RUNNING)):
        discard_files(session, attempt_prefix(job))
    cancelled = {"state": JobState.CANCELLED, "finished_at": now()}
    session.execute(update(Job).where(of_submission, Job.state.in_(UNFINISHED)).values(cancelled))
