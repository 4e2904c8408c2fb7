"""A worker process: it registers, sends heartbeats, takes jobs from DBOS, and clears up after dead workers."""

import itertools
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

from dbos import DBOS
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.documents import write_atomically
from fidopt.contracts.errors import Refusal
from fidopt.local.results import machine_name
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.choice import choose_sandbox, is_cluster
from fidopt.sandbox.hardware import describe_processors
from fidopt.sandbox.slurm.commands import most_jobs
from fidopt.sandbox.trees import remove_tree
from fidopt_server.database.base import new_id, now
from fidopt_server.database.tables import Job, JobState, Worker
from fidopt_server.queue.attempts import LeaseWatch, bury_worker, replace_lost_tickets
from fidopt_server.queue.jobs import WORKFLOW, executor_config
from fidopt_server.queue.workers import queue_name, shared_clock
from fidopt_server.site import Site
from fidopt_server.work.chores import Chore, doing_chores
from fidopt_server.work.executor import Buried, Executor, persistently
from fidopt_server.work.fitness import STARTING, Fitness
from fidopt_server.work.kinds import KINDS

_STUCK_SECONDS = 120
"""An attempt that goes on this long after it was superseded is stuck, and only a new process frees the worker."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Slot:
    number: int
    folder: Path
    lock: BaseFileLock

    @property
    def predecessor(self) -> str | None:
        """It is certainly dead, since its lock was free."""
        record = self.folder / "worker"
        return record.read_text() if record.exists() else None

    def occupy(self, worker_id: str) -> Path:
        """An empty folder for the worker's attempts."""
        write_atomically(self.folder / "worker", worker_id.encode())
        remove_tree(self.folder / "attempts")
        (self.folder / "attempts").mkdir(exist_ok=True)
        return self.folder / "attempts"


def take_slot(scratch: Path) -> Slot:
    """The first that no living process holds."""
    for number in itertools.count(1):
        folder = scratch / f"slot-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            continue
        return Slot(number, folder, lock)
    raise AssertionError


def _remove_containers(worker_id: str) -> bool:
    with suppress(SandboxFault, Refusal):
        choose_sandbox(worker_id).remove_orphans()
        return True
    return False


@dataclass
class _Watch:
    """What a worker keeps doing beside its job."""

    executor: Executor
    stop: threading.Event
    """Ends this life. The supervisor starts a successor, which recovers its workflow."""
    cleared: set[str] = field(default_factory=set)
    superseded_since: dict[Path, float] = field(default_factory=dict)

    def beat(self, site: Site) -> None:
        with site.writing() as session:
            me = session.get_one(Worker, self.executor.worker.id, with_for_update=True)
            if me.died_at is not None:
                log.warning("This worker was silent for too long and counts as dead")
                self.stop.set()
            me.seen_at = shared_clock(session)
            was_paused, fitness = me.paused, self.executor.fitness
            me.paused, me.refuses_images = fitness.problem, fitness.refuses_images
        if was_paused and not me.paused and is_cluster(me.runtime):
            replace_lost_tickets(site)  # Brings over the cases that were queued for other workers.

    def watch_attempts(self, site: Site) -> None:
        if not (current := list(self.executor.current.values())):
            return
        mine = select(Job.id, Job.attempt).filter_by(state=JobState.RUNNING, worker_id=self.executor.worker.id)
        with site.reading() as session:
            running = set(session.execute(mine).tuples())
        ended = [attempt for attempt in current if (attempt.job.id, attempt.job.attempt) not in running]
        for attempt in ended:
            attempt.superseded.set()
        moment = time.monotonic()
        self.superseded_since = {each.folder: self.superseded_since.get(each.folder, moment) for each in ended}
        if moment - min(self.superseded_since.values(), default=moment) > _STUCK_SECONDS:
            log.warning("An attempt does not stop")
            self.stop.set()

    def watch_fitness(self, _site: Site) -> None:
        if not self.executor.current:
            self.executor.fitness.look()

    def clear_up_after_the_dead(self, site: Site) -> None:
        """Every worker does this, since only one on the same engine can remove a dead worker's container."""
        with site.reading() as session:
            dead = set(session.scalars(select(Worker.id).where(Worker.died_at > now() - timedelta(hours=1))))
        for worker_id in dead - self.cleared - {self.executor.worker.id}:
            DBOS.recover_workflows([worker_id])
            if _remove_containers(worker_id):
                self.cleared.add(worker_id)


def _register(worker: Worker, session: Session) -> None:
    worker.seen_at = shared_clock(session)
    session.merge(worker)


def _listen(executor: Executor, predecessor: str | None, stop: threading.Event) -> Chore:
    """Gives the chore that has DBOS look for work whenever the database has changed."""
    on_cluster = is_cluster(executor.worker.runtime)
    queue = queue_name(gpu=executor.worker.gpu is not None, cluster=on_cluster)

    def look_at_queue(_site: Site | None = None) -> None:
        DBOS.wake_queue(queue)

    @DBOS.step()
    def attempt_job(job_id: int, ticket: int) -> None:
        try:
            executor.run(job_id, ticket)
        except Buried:
            # The workflow must not end: whoever recovers it runs the job.
            stop.set()
            threading.Event().wait()

    @DBOS.workflow(name=WORKFLOW)
    def run_job(job_id: int, ticket: int) -> None:
        attempt_job(job_id, ticket)
        # DBOS frees the place a moment after this returns, and tells nobody.
        for seconds in (0.02, 0.3):
            threading.Timer(seconds, look_at_queue).start()

    at_once = most_jobs() if on_cluster else 1
    DBOS(config=executor_config(executor.site.engine.url, executor.worker.id))
    DBOS.listen_queues([queue])
    DBOS.launch()
    # A partition is a party, and DBOS picks among the partitions at random.
    DBOS.register_queue(queue, worker_concurrency=at_once, partition_worker_concurrency=at_once, polling_interval_sec=2)
    if predecessor:
        DBOS.recover_workflows([predecessor])
    return Chore(look_at_queue, every_seconds=0.05, after_changes=True)


def run_worker(site: Site, *, runtime: str, gpu: str | None, memory_mb: int, stop: threading.Event) -> None:
    slot = take_slot(site.settings.scratch_folder)
    if predecessor := slot.predecessor:
        bury_worker(site, KINDS, predecessor)
        _remove_containers(predecessor)
    worker = Worker(
        id=new_id(),
        name=f"{machine_name()}-{slot.number}",
        runtime=runtime,
        gpu=gpu,
        memory_mb=memory_mb,
        hardware="A Slurm cluster" if is_cluster(runtime) else str(describe_processors(gpu)),
        paused=STARTING,
    )
    folder = slot.occupy(worker.id)
    persistently(site, partial(_register, worker))
    executor = Executor(site, worker, Fitness(site, worker.id, folder, gpu), folder)
    watch = _Watch(executor, stop)
    chores = (
        _listen(executor, predecessor, stop),
        Chore(watch.beat, every_seconds=min(site.settings.lease_seconds / 6, 3)),
        Chore(watch.watch_attempts, every_seconds=0.5),
        Chore(watch.watch_fitness, every_seconds=5),
        Chore(executor.fitness.evict_unused, every_seconds=3600),
        Chore(watch.clear_up_after_the_dead, every_seconds=1, after_changes=True),
        Chore(LeaseWatch(KINDS).bury_silent_workers, every_seconds=1),
    )
    with doing_chores(site, chores):
        stop.wait()
    bury_worker(site, KINDS, worker.id, orderly=True)
    executor.abandon()
