"""Follows all of this process's jobs with one `squeue`, since a whole cluster shares the controller that answers it."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.slurm import commands
from fidopt.sandbox.slurm.messages import REPORT_FILE, STARTED_FILE

_TICK_SECONDS = 0.2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 15

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Followed:
    folder: Path
    status: commands.Status | None = None
    """None until Slurm has been asked, and once it has forgotten the job."""
    started: bool = False
    reported: bool = False
    unwanted: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


class Follower:
    """It asks soon after a job has left its report or is to be cancelled, and then less and less often."""

    def __init__(self) -> None:
        self._jobs: set[Followed] = set()
        self._lock = threading.Lock()
        self._asked_at = self._news_at = 0.0
        self._is_running = False

    def follow(self, folder: Path) -> Followed:
        """From now until it has ended. It must have been submitted, or it would count as forgotten."""
        job = Followed(folder)
        with self._lock:
            self._jobs.add(job)
            if not self._is_running:
                self._is_running = True
                self._asked_at = self._news_at = time.monotonic()
                threading.Thread(target=self._repeat, daemon=True).start()
        return job

    def cancel(self, job: Followed) -> None:
        """Slurm is told as soon as it answers."""
        job.unwanted = True
        self._news_at = time.monotonic()

    def _repeat(self) -> None:
        for jobs in self._while_any():
            for job in jobs:
                self._look_in_folder(job)
            pause = min(max(self._asked_at - self._news_at, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            if time.monotonic() - self._asked_at >= pause:
                try:
                    self._ask(jobs)
                except SandboxFault as fault:
                    log.warning("Slurm does not answer, and is asked again. %s", fault)
                self._asked_at = time.monotonic()

    def _while_any(self) -> Iterator[list[Followed]]:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                self._jobs = {job for job in self._jobs if not job.ended.is_set()}
                jobs, self._is_running = list(self._jobs), bool(self._jobs)
            if not jobs:
                return
            yield jobs

    def _look_in_folder(self, job: Followed) -> None:
        with contextlib.suppress(OSError):
            job.started = job.started or (job.folder / STARTED_FILE).exists()
            if job.started and not job.reported and (job.folder / REPORT_FILE).exists():
                job.reported, self._news_at = True, time.monotonic()

    def _ask(self, jobs: list[Followed]) -> None:
        statuses, unwanted = commands.statuses(), []
        for job in jobs:
            job.status = status = statuses.get(job.folder.name)
            if status is None or status.has_ended:
                job.ended.set()
            elif job.unwanted and status.state != "COMPLETING":
                unwanted.append(status.id)
        if unwanted:
            commands.cancel(unwanted)


FOLLOWER = Follower()
