"""Measures a container's memory, and what it has written outside its output folder."""

import functools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import docker

from fidopt.contracts.runs import Limits
from fidopt.sandbox import trees
from fidopt.sandbox.docker.engine import Engine, api_url
from fidopt.sandbox.watching import DISK_SECONDS, MEGABYTE, TICK_SECONDS, Gauge

# The second is where docker-compose.yml shows the host's cgroups to a worker.
ROOTS = (Path("/sys/fs/cgroup"), Path("/host/cgroup"))
# Version 1 has a tree for each controller. The engine's driver is cgroupfs, systemd, or a user's own systemd.
_PLACES = (
    "memory/docker/{id}",
    "memory/system.slice/docker-{id}.scope",
    "docker/{id}",
    "system.slice/docker-{id}.scope",
    "user.slice/user-{uid}.slice/user@{uid}.service/user.slice/docker-{id}.scope",
    "memory/libpod_parent/libpod-{id}",
    "libpod_parent/libpod-{id}",
    "machine.slice/libpod-{id}.scope",
    "user.slice/user-{uid}.slice/user@{uid}.service/user.slice/libpod-{id}.scope",
)


def memory_gauge(engine: Engine, container: str) -> Gauge:
    """The memory of a started container's processes, without the page cache that the kernel also charges to it.

    Reads its cgroup, or asks the engine where we cannot see that, as on a Mac.
    """
    statistics = _find_statistics(container)
    if statistics is None:
        return Gauge(functools.partial(_ask_engine, engine, container), TICK_SECONDS, first=0)
    return Gauge(lambda: _held_bytes(_parse(statistics.read_text())), TICK_SECONDS / 2, first=0)


def _find_statistics(container: str) -> Path | None:
    places = (place.format(id=container, uid=os.getuid()) for place in _PLACES)
    files = (root / place / "memory.stat" for place in places for root in ROOTS)
    return next(filter(Path.exists, files), None)


def _held_bytes(statistics: Mapping[str, int]) -> int | None:
    for private, shared in (("total_rss", "total_shmem"), ("anon", "shmem")):
        if private in statistics:
            return statistics[private] + statistics.get(shared, 0)
    return None


def _parse(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, text.splitlines())}


def _ask_engine(engine: Engine, container: str) -> int | None:
    try:
        answer = engine.stats(container, stream=False, one_shot=True)
    except docker.errors.DockerException:
        return None
    return _held_bytes(answer.get("memory_stats", {}).get("stats") or {})


def layer_gauge(engine: Engine, container: str, storage: Path | None, limits: Limits) -> Gauge:
    """The size of the writable layer, for which Docker's own quota needs XFS. `storage` is a path on its disk."""
    if upper := _upper_folder(engine, container):
        return Gauge(lambda: trees.size_of(upper), DISK_SECONDS)
    free, taken = _free(storage), 0

    def measure() -> int | None:
        nonlocal free, taken
        # Some storage drivers walk the whole image to answer, so the engine is asked only when there is a reason.
        # Only the falls in free space count, since another job may free more than this one writes.
        before, free = free, _free(storage)
        taken += max(before - free, 0)
        if free and taken < limits.scratch_mb * MEGABYTE / 2:
            return None
        address = api_url(engine, f"containers/{container}/json")
        answer = engine.get(address, params={"size": "true"}, timeout=engine.timeout)
        return answer.json().get("SizeRw") if answer.ok else None

    return Gauge(measure, 1, remote=True)


def _upper_folder(engine: Engine, container: str) -> Path | None:
    """The layer itself, which only root on the engine's machine can read."""
    upper = ((engine.inspect_container(container).get("GraphDriver") or {}).get("Data") or {}).get("UpperDir")
    return Path(upper) if upper and os.access(upper, os.R_OK) else None


def _free(storage: Path | None) -> int:
    return shutil.disk_usage(storage).free if storage and storage.exists() else 0
