"""A child process with all its descendants: starting, measuring and stopping them. Apptainer is one too."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from io import BufferedReader
from pathlib import Path
from typing import Any, Self

import psutil

from fidopt.contracts.runs import Limits
from fidopt.sandbox import watching
from fidopt.sandbox.base import Owner, SandboxFault
from fidopt.sandbox.logs import CappedLog, Logs
from fidopt.sandbox.watching import Gauge

_OWNER_VARIABLE, _CREATOR_VARIABLE = "FIDOPT_RUN_OWNER", "FIDOPT_RUN_CREATOR"


def owner_marks(owner: Owner) -> dict[str, str]:
    """The variables by which `kill_orphans` knows a process."""
    return {_OWNER_VARIABLE: owner.name, _CREATOR_VARIABLE: owner.creator}


def kill_orphans(owner: Owner) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError, KeyError):
            variables = process.environ()
            if owner.abandoned(variables[_OWNER_VARIABLE], variables[_CREATOR_VARIABLE]):
                # A container's processes do not inherit the marks.
                for each in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.Error):
                        each.kill()


class ProcessTree:
    """A program and its descendants, under a supervisor. None of them outlives the `with` block."""

    def __init__(
        self, command: tuple[str, ...], variables: dict[str, str], scratch: Path, limits: Limits, logs: Logs
    ) -> None:
        self.ended = threading.Event()
        self.report: dict[str, Any] = {}
        self.members: list[psutil.Process] = []
        self.memory = Gauge(self.measure_memory, watching.TICK_SECONDS)
        (lifeline, self._lifeline), (self._report, report) = os.pipe(), os.pipe()
        numbers = (lifeline, report, watching.largest_file(limits))
        try:
            self.supervisor = psutil.Popen(
                [sys.executable, "-I", Path(__file__).with_name("supervisor.py"), *map(str, numbers), *command],
                env=variables,
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(lifeline, report),
                start_new_session=True,
            )
        finally:
            os.close(lifeline)
            os.close(report)
        streams = ((self.supervisor.stdout, logs.stdout), (self.supervisor.stderr, logs.stderr))
        self._readers = [threading.Thread(target=copy_stream, args=pair, daemon=True) for pair in streams]
        self._readers.append(threading.Thread(target=self._read_report, daemon=True))

    def __enter__(self) -> Self:
        for reader in self._readers:
            reader.start()
        self.memory.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.memory.__exit__()
        os.close(self._lifeline)
        self.supervisor.wait()
        self.ended.wait()
        # Only Linux hands the supervisor those that left their parents. Elsewhere we stop the ones that we saw.
        for member in self.members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        for reader in self._readers:
            reader.join(5)
        if kind is None and not self.report:
            raise SandboxFault("The process that supervised the program was killed.")

    def _read_report(self) -> None:
        with os.fdopen(self._report, "rb") as pipe:
            self.report = json.loads(pipe.read() or "{}")
        self.ended.set()

    def measure_memory(self) -> int | None:
        try:
            descendants = self.supervisor.children(recursive=True)
        except psutil.Error:
            return None
        self.members = [*descendants, *(lost for lost in set(self.members) - set(descendants) if lost.is_running())]
        resident = sum(_memory_of(member, shared_once=False) for member in self.members)
        if len(self.members) == 1 or resident <= (self.memory.peak or 0):
            return resident
        return sum(_memory_of(member, shared_once=True) for member in self.members)


def _memory_of(process: psutil.Process, *, shared_once: bool) -> int:
    """Forked workers share most of their pages. Linux can divide those among them, which takes longer."""
    try:
        if shared_once and sys.platform == "linux":
            return process.memory_full_info().pss
        return process.memory_info().rss
    except psutil.Error:
        return 0


def copy_stream(pipe: BufferedReader, log: CappedLog) -> None:
    with pipe:
        while chunk := pipe.read1():
            log.write(chunk)
