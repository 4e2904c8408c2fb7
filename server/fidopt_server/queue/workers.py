"""Which workers are alive, and whether any of them can run a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Row, func, select
from sqlalchemy.orm import Session

from fidopt.sandbox.choice import is_cluster, runs_images
from fidopt_server.database.base import now
from fidopt_server.database.tables import Job, Worker

ALGORITHM_KINDS = ("prepare", "case")
"""The kinds of job that need no ground truth. A worker on a cluster takes no other."""

_ONLY_GPUS = "Only GPU workers are running, and this job needs no GPU. The organiser starts one with `fidopt worker`."
_ONLY_CLUSTERS = "Only a cluster's worker is running, and it runs only algorithms. The organiser starts another."


@dataclass(frozen=True)
class Needs:
    gpu: bool = False
    memory_mb: int = 0
    containers: bool = False
    algorithm: bool = False
    """Whether it only runs an algorithm, as a cluster may."""

    @classmethod
    def of(cls, job: Job | Row[*tuple[Any, ...]]) -> "Needs":
        return cls(job.gpu, job.memory_mb, job.containers, job.kind in ALGORITHM_KINDS)


def shared_clock(session: Session) -> datetime:
    """The database's time, since the clocks of several machines may differ by more than a lease."""
    if session.get_bind().dialect.name == "sqlite":
        return now()
    return session.execute(select(func.clock_timestamp())).scalar_one()


def live_workers(session: Session) -> list[Worker]:
    return list(session.scalars(select(Worker).where(Worker.died_at.is_(None)).order_by(Worker.name)))


def why_none_of(workers: Sequence[Worker], needs: Needs) -> str | None:
    if not workers:
        return "No worker is running. The organiser starts one with `fidopt worker`."
    workers = [worker for worker in workers if (worker.gpu is not None) == needs.gpu]
    if not workers:
        return (
            "No worker has a GPU. The organiser starts one with `fidopt worker --gpu 0`." if needs.gpu else _ONLY_GPUS
        )
    workers = [worker for worker in workers if needs.algorithm or not is_cluster(worker.runtime)]
    if not workers:
        return _ONLY_CLUSTERS
    refusal = next((worker.refuses_images for worker in workers if runs_images(worker.runtime)), None)
    workers = [
        each for each in workers if not needs.containers or (runs_images(each.runtime) and not each.refuses_images)
    ]
    if not workers:
        return f"No worker can run containers. {refusal or 'The organiser must start one with Docker or Apptainer.'}"
    most = max(worker.memory_mb for worker in workers)
    workers = [worker for worker in workers if worker.memory_mb >= needs.memory_mb]
    if not workers:
        return f"No worker has {needs.memory_mb / 1024:.3g} GB of memory: the largest has {most / 1024:.3g} GB."
    if all(worker.paused for worker in workers):
        return f"The queue is paused. {workers[0].paused}"
    return None


def why_no_worker(session: Session, needs: Needs) -> str | None:
    return why_none_of(live_workers(session), needs)


def queue_name(*, gpu: bool, cluster: bool) -> str:
    return "cluster-" * cluster + ("gpu" if gpu else "cpu")


def queue_for(job: Job, workers: Sequence[Worker]) -> str:
    """A cluster's while one can take the job. So a submission's cases run on the same kind of machine."""
    clusters = [each for each in workers if is_cluster(each.runtime) and each.id not in (job.too_large_for or ())]
    return queue_name(gpu=job.gpu, cluster=not why_none_of(clusters, Needs.of(job)))
