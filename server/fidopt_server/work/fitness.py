"""Whether a worker may take a job, and the cache that it empties when the disk is short of room."""

import fcntl
import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import Sandbox, SandboxFault
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.site import Site

STARTING = "The worker is starting."
IMAGE_ID_FILE = "image-id"
"""The runtime holds an uploaded image. Its entry in the cache has only this file."""
_FULL_BYTES = 32 << 20
_SECONDS_BETWEEN_LOOKS = 3

log = logging.getLogger(__name__)


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def holding(self, name: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        """The entry's folder, filled by the first to ask, and safe from eviction during the block."""
        entry = self.folder / name
        with self._guard(name) as guard:
            fcntl.flock(guard, fcntl.LOCK_SH)
            with FileLock(self.folder / f"{name}.filling"):
                if not entry.is_dir():
                    self._fill(entry, fill)
            entry.touch()
            yield entry

    def evict_until(self, enough: Callable[[], bool], release: Callable[[Path], object]) -> None:
        """Removes the entries that no job holds, the longest unused first. `release` sees each before it goes."""
        for entry in sorted(self.folder.glob("*/"), key=lambda folder: folder.stat().st_mtime):
            if enough():
                return
            with (
                self._guard(entry.name.removesuffix(".partial")) as guard,
                suppress(BlockingIOError, FileNotFoundError),
            ):
                fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
                release(entry)
                # Renamed first, so that a half-deleted entry is never taken for a whole one.
                shutil.rmtree(entry.rename(entry.with_suffix(".partial")))

    def _guard(self, name: str) -> IO[str]:
        return (self.folder / f"{name}.held").open("a")

    @staticmethod
    def _fill(entry: Path, fill: Callable[[Path], object]) -> None:
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            fill(partial)
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


class Fitness:
    sandbox: Sandbox

    def __init__(self, site: Site, owner: str, folder: Path, gpu: str | None) -> None:
        self.cache = Cache(site.settings.scratch_folder / "cache")
        self.problem: str | None = STARTING
        self._site, self._owner, self._folder, self._gpu = site, owner, folder, gpu
        self._engine_problem: str | None = STARTING
        self._looking = threading.Lock()

    def look(self, *, thoroughly: bool = False) -> str | None:
        """Why the worker is paused now. The canary runs only on request, or while the engine is in doubt."""
        with self._looking:
            problem = self._disk_problem()
            if problem is None and (thoroughly or self._engine_problem):
                problem = self._engine_problem = self._try_engine()
            if problem != self.problem:
                log.log(
                    logging.WARNING if problem else logging.INFO, f"Paused. {problem}" if problem else "Taking jobs"
                )
            self.problem = problem
            return problem

    def wait_until_fit(self) -> None:
        while self.problem and self.look():
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def disk_is_full(self) -> bool:
        return shutil.disk_usage(self._folder).free < _FULL_BYTES

    def _disk_problem(self) -> str | None:
        if self._site.disk_problem(self._folder):
            self.cache.evict_until(lambda: not self._site.disk_problem(self._folder), self._remove_image)
        return self._site.disk_problem(self._folder) or self._site.disk_problem()

    def _remove_image(self, entry: Path) -> None:
        if entry.name.startswith("image-"):
            with suppress(SandboxFault, Refusal, FileNotFoundError):
                choose_sandbox(self._owner).remove_image((entry / IMAGE_ID_FILE).read_text())

    def _try_engine(self) -> str | None:
        try:
            self.sandbox = choose_sandbox(self._owner)
            self.sandbox.remove_orphans()
            self.sandbox.check(self._folder, self._gpu)
        except (SandboxFault, Refusal) as fault:
            return str(fault)
        return None
