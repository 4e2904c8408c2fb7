"""Measures a container's processes through /proc, since an ordinary user may not be able to make a cgroup."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fidopt.sandbox.process_tree import ProcessTree

CHILDREN = Path("/proc/thread-self/children")
"""Missing in a kernel without CONFIG_PROC_CHILDREN."""

Status = dict[str, list[str]]


class ContainerTree(ProcessTree):
    """Counts what Docker counts: the container's processes, without Apptainer's own and without mapped files."""

    init: int | None = None
    """The container's first process, which is Apptainer's."""
    threads = 0

    def measure_memory(self) -> int | None:
        outside = len(_read(os.getpid(), "status")["NSpid"])
        statuses = {process: _read(process, "status") for process in _descendants(self.supervisor.pid)}
        inside = {process: status for process, status in statuses.items() if len(status.get("NSpid", ())) > outside}
        self.init = self.init or next(iter(inside), None)
        if self.init not in inside:
            return None
        del inside[self.init]
        self.threads = max(self.threads, sum(int(status["Threads"][0]) for status in inside.values()))
        files = sum(_used(f"/proc/{self.init}/root{folder}") for folder in ("/dev", "/dev/shm")) if inside else 0
        resident = _held(list(inside.values()), files)
        if len(inside) <= 1 or resident <= (self.memory.peak or 0):
            return resident
        # Forked workers share most of their pages. Dividing those among them takes longer.
        return _held([status | _shares(process) for process, status in inside.items()], files)


def _descendants(parent: int) -> Iterator[int]:
    """Parents come before their children."""
    pending = [parent]
    while pending:
        with contextlib.suppress(OSError):
            for task in list(Path(f"/proc/{pending.pop()}/task").iterdir()):
                with contextlib.suppress(OSError):
                    children = list(map(int, (task / "children").read_bytes().split()))
                    pending += children
                    yield from children


def _read(process: int, name: str) -> Status:
    try:
        lines = Path(f"/proc/{process}/{name}").read_text(errors="replace").split("\n")
    except OSError:
        return {}
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def _shares(process: int) -> Status:
    """In place of the resident sizes. Before Linux 5.3 there is only their sum, mapped files included."""
    rollup = _read(process, "smaps_rollup")
    if "Pss" not in rollup:
        return {}
    return {"RssAnon": rollup.get("Pss_Anon", rollup["Pss"]), "RssShmem": rollup.get("Pss_Shmem", ["0"])}


def _held(statuses: list[Status], files: int) -> int:
    """`files` is the size of those in memory. Most shared pages are such files, mapped, and must not count twice."""
    private, shared = (sum(int(status.get(key, "0")[0]) for status in statuses) for key in ("RssAnon", "RssShmem"))
    return private * 1024 + max(shared * 1024, files)


def _used(folder: str) -> int:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return 0
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize
