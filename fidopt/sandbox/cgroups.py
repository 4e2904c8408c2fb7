"""The memory that a container's processes hold, without the page cache that the kernel also charges to it."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

import docker

from fidopt.sandbox.engine import Engine
from fidopt.sandbox.watching import TICK_SECONDS, Gauge

# The second is where docker-compose.yml shows the host's cgroups to a worker.
ROOTS = (Path("/sys/fs/cgroup"), Path("/host/cgroup"))
# Version 1 has a tree for each controller. The engine's driver is cgroupfs, systemd, or a user's own systemd.
_PLACES = (
    "memory/docker/{id}",
    "memory/system.slice/docker-{id}.scope",
    "docker/{id}",
    "system.slice/docker-{id}.scope",
    "user.slice/user-{uid}.slice/user@{uid}.service/user.slice/docker-{id}.scope",
)


def memory_gauge(engine: Engine, container: str) -> Gauge:
    """For a started container. Reads its cgroup, or asks the engine where we cannot see that, as on a Mac."""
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
