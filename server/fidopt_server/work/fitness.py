"""Whether a worker may take a job, and the cache that it empties when the disk is short of room."""

import fcntl
import hashlib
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
from fidopt.contracts.runs import Limits
from fidopt.pipeline.files import files_under
from fidopt.sandbox.base import Cluster, Sandbox, SandboxFault
from fidopt.sandbox.choice import choose_sandbox
from fidopt.sandbox.watching import require_room
from fidopt_server.database.files import StoreUnavailable
from fidopt_server.site import Site

STARTING = "The worker is starting."
IMAGE_ID_FILE = "image-id"
"""The runtime holds an uploaded image. Its entry in the cache has only this file."""
_SECONDS_BETWEEN_LOOKS = 3
_CACHE_DAYS = 7

log = logging.getLogger(__name__)


class Cache:
    """What a machine has fetched from the file store: case sets, models and images. Its workers share it."""

    def __init__(self, folder: Path, release: Callable[[Path], object]) -> None:
        """`release` sees each entry before it is evicted."""
        self.folder, self._release = folder, release
        folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def holding(self, name: str, fill: Callable[[Path], object]) -> Iterator[Path]:
        """The entry's folder, filled by the first to ask, and safe from eviction during the block."""
        entry, stamp = self.folder / name, self.folder / f"{name}.stamp"
        with self._guard(name) as guard:
            fcntl.flock(guard, fcntl.LOCK_SH)
            with FileLock(self.folder / f"{name}.filling"):
                # A power cut can leave files empty, and the first release's entries were never verified.
                if not (entry.is_dir() and stamp.exists() and stamp.read_bytes() == _stamp_of(entry)):
                    stamp.unlink(missing_ok=True)
                    shutil.rmtree(entry, ignore_errors=True)
                    self._fill(entry, fill)
                    stamp.write_bytes(_stamp_of(entry))
            entry.touch()
            yield entry

    def evict_until(self, enough: Callable[[float], bool]) -> None:
        """Removes the entries that no job holds, the longest unused first. `enough` is told the next's idle seconds."""
        last_used = {}
        for entry in self.folder.glob("*/"):
            with suppress(FileNotFoundError):
                last_used[entry] = entry.stat().st_mtime
        for entry in sorted(last_used, key=last_used.__getitem__):
            if enough(time.time() - last_used[entry]):
                return
            with (
                self._guard(entry.name.removesuffix(".partial")) as guard,
                suppress(BlockingIOError, FileNotFoundError),
            ):
                fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._release(entry)
                entry.with_suffix(".stamp").unlink(missing_ok=True)
                shutil.rmtree(entry)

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


def _stamp_of(folder: Path) -> bytes:
    """Changes when a file is added, removed or written. It reads none."""
    marks = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files_under(folder)]
    return hashlib.sha256(repr(marks).encode()).digest()


class Fitness:
    sandbox: Sandbox
    refuses_images: str | None = None
    _proven: Cluster | None = None

    def __init__(self, site: Site, owner: str, folder: Path, gpu: str | None) -> None:
        self.cache = Cache(site.settings.scratch_folder / "cache", self._remove_image)
        self.problem: str | None = STARTING
        self._site, self._owner, self._folder, self._gpu = site, owner, folder, gpu
        self._service_problem: str | None = STARTING
        self._looking = threading.Lock()

    def look(self, *, thoroughly: bool = False) -> str | None:
        """Why the worker is paused now. The file store and the engine are tried on request, or while in doubt."""
        with self._looking:
            problem = self._disk_problem()
            if problem is None and (thoroughly or self._service_problem):
                problem = self._service_problem = self._try_services()
            if problem != self.problem:
                log.log(
                    logging.WARNING if problem else logging.INFO, f"Paused. {problem}" if problem else "Taking jobs"
                )
            self.problem = problem
            return problem

    def wait_until_fit(self) -> None:
        while self.problem and self.look():
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def why_disk_is_full(self) -> str | None:
        """Set when the sandbox would stop a program for want of room, whatever FIDOPT_MIN_FREE_GB says."""
        try:
            require_room(self._folder)
        except SandboxFault as fault:
            return str(fault)
        return None

    def evict_unused(self, _site: Site) -> None:
        """Images take the engine's disk, which we do not watch, so they must also go with time."""
        self.cache.evict_until(lambda idle_seconds: idle_seconds < _CACHE_DAYS * 86400)

    def _disk_problem(self) -> str | None:
        def scratch_problem() -> str | None:
            return self._site.disk_problem(self._folder) or self.why_disk_is_full()

        if scratch_problem():
            self.cache.evict_until(lambda _: not scratch_problem())
        return scratch_problem() or self._site.disk_problem()

    def _remove_image(self, entry: Path) -> None:
        if entry.name.startswith("image-"):
            with suppress(SandboxFault, Refusal, FileNotFoundError):
                choose_sandbox(self._owner).remove_image((entry / IMAGE_ID_FILE).read_text())

    def _try_services(self) -> str | None:
        try:
            self._site.files.probe()
            if self._proven:
                # Another test job could wait for hours, and one preempted case is no reason to doubt the cluster.
                self._proven.require_taken(Limits(seconds=60, memory_mb=128), self._gpu)
                return None
            self.sandbox = choose_sandbox(self._owner)
            self.sandbox.remove_orphans()
            self.sandbox.check(self._folder, self._gpu)
            self.refuses_images = self.sandbox.why_no_images()
            self._proven = self.sandbox if isinstance(self.sandbox, Cluster) else None
        except (SandboxFault, Refusal, StoreUnavailable, OSError) as fault:
            return str(fault)
        return None
