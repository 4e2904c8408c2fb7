"""Which workers are alive, and whether any of them can run a job."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fidopt.sandbox.choice import runs_images
from fidopt_server.database.base import now
from fidopt_server.database.tables import Worker

_ONLY_GPUS = "Only GPU workers are running, and this job needs no GPU. The organiser starts one with `fidopt worker`."


def shared_clock(session: Session) -> datetime:
    """The database's time, since the clocks of several machines may differ by more than a lease."""
    if session.get_bind().dialect.name == "sqlite":
        return now()
    return session.execute(select(func.clock_timestamp())).scalar_one()


def live_workers(session: Session) -> list[Worker]:
    return list(session.scalars(select(Worker).where(Worker.died_at.is_(None)).order_by(Worker.name)))


def why_none_of(workers: list[Worker], *, gpu: bool, memory_mb: int, containers: bool = False) -> str | None:
    if not workers:
        return "No worker is running. The organiser starts one with `fidopt worker`."
    workers = [worker for worker in workers if (worker.gpu is not None) == gpu]
    if not workers:
        return "No worker has a GPU. The organiser starts one with `fidopt worker --gpu 0`." if gpu else _ONLY_GPUS
    workers = [worker for worker in workers if runs_images(worker.runtime) or not containers]
    if not workers:
        return "No worker can run containers. The organiser must start one on a machine with Docker."
    most = max(worker.memory_mb for worker in workers)
    workers = [worker for worker in workers if worker.memory_mb >= memory_mb]
    if not workers:
        return f"No worker has {memory_mb / 1024:.3g} GB of memory: the largest has {most / 1024:.3g} GB."
    if all(worker.paused for worker in workers):
        return f"The queue is paused. {workers[0].paused}"
    return None


def why_no_worker(session: Session, *, gpu: bool, memory_mb: int, containers: bool = False) -> str | None:
    return why_none_of(live_workers(session), gpu=gpu, memory_mb=memory_mb, containers=containers)
