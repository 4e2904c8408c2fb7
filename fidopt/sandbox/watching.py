"""Holds a running program to its limits, and says how it ended. Every runtime uses it."""

import contextlib
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from fidopt.contracts.files import ON_WINDOWS
from fidopt.contracts.runs import Cause, Failure, Limits
from fidopt.sandbox import trees
from fidopt.sandbox.base import Run, SandboxFault
from fidopt.sandbox.logs import FLOOD_FACTOR, Logs, last_line

MEGABYTE = 2**20
TICK_SECONDS = 0.05
DISK_SECONDS = 0.25

_CANCELLATION_SECONDS = 0.5
_GPU_SECONDS = 0.5
# Left for the database and the logs when a program would take the rest.
_RESERVE = 256 * MEGABYTE


class Gauge:
    """Repeats a measurement in a thread and keeps its peak. A slow one is repeated less often, and delays no other."""

    def __init__(
        self, measure: Callable[[], float | None], every: float, *, first: float | None = None, remote: bool = False
    ) -> None:
        """`remote` says that another process does the work, so that our own processor time does not show its cost."""
        self.peak: float | None = None
        self._clock = time.monotonic if remote else time.thread_time
        self._measure, self._every = measure, every
        self._first = every if first is None else first
        self._done = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._repeat, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()

    def exceeds(self, megabytes: float) -> bool:
        return (self.peak or 0) > megabytes * MEGABYTE

    @property
    def peak_mb(self) -> float | None:
        return None if self.peak is None else round(self.peak / MEGABYTE, 1)

    def record(self, value: float | None) -> None:
        if value is not None:
            self.peak = max(value, self.peak or 0)

    def read_now(self) -> None:
        with contextlib.suppress(OSError):  # What is measured may end at any moment.
            self.record(self._measure())

    def _repeat(self) -> None:
        pause = self._first
        while not self._done.wait(pause):
            started = self._clock()
            self.read_now()
            pause = max(self._every, 10 * (self._clock() - started))


def gpu_gauge(gpu: str | None) -> Gauge:
    """Measures the GPU memory in use, less what was in use before the run. A run has its GPU to itself.

    The driver's figures for each process cannot be used, since it does not report them across containers.
    """
    before = _gpu_memory_used(gpu)

    def measure() -> float | None:
        if before is None or (used := _gpu_memory_used(gpu)) is None:
            return None
        return max(used - before, 0)

    return Gauge(measure, _GPU_SECONDS)


def _gpu_memory_used(gpu: str | None) -> int | None:
    if gpu is None or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", f"--id={gpu}", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, check=True, timeout=20)
        return sum(int(line) for line in answer.stdout.split()) * MEGABYTE
    except (subprocess.SubprocessError, ValueError):
        return None


def watch(run: Run, ended: threading.Event, logs: Logs, breach: Callable[[], Failure | None]) -> Failure | None:
    """Returns when the program has ended, or with the reason to stop it. `breach` adds the runtime's own checks."""
    folder, limits = run.folder, run.limits
    asked = started = time.monotonic()
    with Gauge(lambda: _output_size(folder), DISK_SECONDS) as output:
        while not ended.wait(TICK_SECONDS):
            now = time.monotonic()
            if now - started > limits.seconds:
                return Failure(cause=Cause.TIMED_OUT, detail=f"It was stopped after {limits.seconds:g} s.")
            if output.exceeds(limits.output_mb):
                return too_much_output(limits)
            if logs.flooded:
                return _disk_limit(f"It printed more than {FLOOD_FACTOR * limits.log_mb} MB.")
            if failure := breach():
                return failure
            require_room(folder)
            if run.cancelled and now - asked > _CANCELLATION_SECONDS:
                asked = now
                if run.cancelled():
                    return Failure(cause=Cause.CANCELLED)
    return None


def require_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < _RESERVE:
        raise SandboxFault(f"The disk that holds {folder} is full. Free some space on it.")


def _output_size(folder: Path) -> float:
    try:
        return trees.size_of(folder / "output", bounded=True)
    except trees.Sprawl:
        return float("inf")


def largest_file(limits: Limits) -> int:
    """The kernel's limit on one file: just past ours, so that a file which met it is seen to be too large."""
    return (max(limits.output_mb, limits.scratch_mb) + 1) * MEGABYTE


def collect_output(folder: Path, limits: Limits) -> Failure | None:
    """Leaves only plain files in a finished program's output, or nothing when it is too large."""
    output = folder / "output"
    if output.is_symlink() or not output.is_dir():  # A local process can remove or replace the folder itself.
        reset_output(folder)
    try:
        removed = trees.keep_plain_files(output)
    except trees.Sprawl:
        removed = None
    if removed is None or _output_size(folder) > limits.output_mb * MEGABYTE:
        reset_output(folder)
        return too_much_output(limits)
    if removed:
        with (folder / "stdout.log").open("a", encoding="utf-8") as log:
            log.write(f"\nfidopt: outputs must be plain files. Links, pipes or devices left out: {removed[:5]!a}\n")
    return None


def reset_output(folder: Path) -> None:
    trees.remove_tree(folder / "output")
    (folder / "output").mkdir()


def crash(exit_code: int, folder: Path) -> Failure:
    """A shell reports death by a signal as 128 plus its number, and so does every runtime."""
    require_room(folder)
    number = 0 if ON_WINDOWS else exit_code - 128
    if number and number == signal.SIGXFSZ:
        return _disk_limit("It wrote a file that is larger than the limit.")
    name = f" ({signal.strsignal(number)})" if 0 < number < 32 else ""
    line = last_line(folder / "stderr.log")
    return Failure(
        cause=Cause.CRASHED, detail=f"It exited with code {exit_code}{name}" + (f": {line}" if line else ".")
    )


def out_of_memory(limits: Limits) -> Failure:
    return Failure(cause=Cause.OUT_OF_MEMORY, detail=f"It needed more than {limits.memory_mb} MB.")


def too_much_output(limits: Limits) -> Failure:
    return _disk_limit(
        f"Its output took more than {limits.output_mb} MB, {trees.MOST_OUTPUT_ENTRIES:,} files, "
        f"{trees.DEEPEST_OUTPUT} levels of folders or {trees.LONGEST_PATH} bytes for a path."
    )


def scratch_breach(written: Gauge, limits: Limits) -> Failure | None:
    if not written.exceeds(limits.scratch_mb):
        return None
    return _disk_limit(f"It wrote more than {limits.scratch_mb} MB outside its output folder.")


def _disk_limit(detail: str) -> Failure:
    return Failure(cause=Cause.DISK_LIMIT, detail=detail)
