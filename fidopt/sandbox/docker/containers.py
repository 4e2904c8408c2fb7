"""Creates containers with every restriction on them, follows each to its end, and removes it."""

import contextlib
import functools
import json
import math
import os
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import docker
import requests

from fidopt.contracts.runs import Limits
from fidopt.sandbox.base import FOLDERS, SPARE_USER, Owner, SandboxFault
from fidopt.sandbox.docker.building import ensure_own_image
from fidopt.sandbox.docker.engine import (
    ENGINE_ERRORS,
    Engine,
    api_url,
    connect,
    engine_faults,
    find_image,
    has_containerd_store,
    host_path,
    is_podman,
    own_container,
)
from fidopt.sandbox.logs import Logs
from fidopt.sandbox.watching import MEGABYTE, largest_file

OWNER_LABEL = "org.fidopt.owner"
HELPER_LIMITS = Limits(memory_mb=256, processes=32, shared_memory_mb=1)

_CREATOR_LABEL = "org.fidopt.creator"
_EXPIRY_LABEL = "org.fidopt.expires"
# This long past its time limit, a container is an orphan whoever started it.
_EXPIRY_MARGIN_SECONDS = 3600
_RETRY_SECONDS = 2

_unremoved: set[str] = set()
"""The names of this process's containers that the engine could not be made to remove, and that may still run."""


def host_config(
    limits: Limits, sources: Mapping[str, str], *, cores: int = 1, gpu: str | None = None
) -> dict[str, Any]:
    """`sources` gives the host's folder for some of FOLDERS. Unlike `-v`, such a mount fails when it is missing."""
    return {
        "NetworkMode": "none",
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Init": True,
        "Runtime": os.environ.get("FIDOPT_CONTAINER_RUNTIME", "").strip(),
        "Memory": limits.memory_mb * MEGABYTE,
        "MemorySwap": limits.memory_mb * MEGABYTE,
        "ShmSize": limits.shared_memory_mb * MEGABYTE,
        "NanoCpus": min(limits.threads or 0, cores) * 10**9,
        "PidsLimit": limits.processes + 1,  # The engine's init is one of them.
        "Ulimits": [_ulimit("fsize", largest_file(limits)), _ulimit("core", 0)],
        # We read the streams as they come, so the engine need keep nothing of them.
        "LogConfig": {"Type": "none"},
        "DeviceRequests": [] if gpu is None else [{"DeviceIDs": gpu.split(","), "Capabilities": [["gpu"]]}],
        "Mounts": [bind(source, FOLDERS[name], writable=name == "FIDOPT_OUTPUT") for name, source in sources.items()],
    }


def bind(source: str, target: str, *, writable: bool = False) -> dict[str, Any]:
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": not writable}


def container_config(
    image: str, command: tuple[str, ...], user: str, environment: Mapping[str, str], gpu: str | None = None
) -> dict[str, Any]:
    # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the engine's default.
    variables = {**environment, "NVIDIA_VISIBLE_DEVICES": gpu or "void"}
    return {
        "Image": image,
        "User": user,
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "Healthcheck": {"Test": ["NONE"]},
        "AttachStdout": True,
        "AttachStderr": True,
        **({"Entrypoint": list(command)} if command else {}),
    }


def _ulimit(name: str, value: int) -> dict[str, Any]:
    return {"Name": name, "Soft": value, "Hard": value}


@dataclass(frozen=True)
class Ending:
    exit_code: int
    seconds: float
    out_of_memory: bool
    killed_by_us: bool


class Container:
    def __init__(self, engine: Engine, config: dict[str, Any]) -> None:
        self._engine = engine
        self._follower: threading.Thread | None = None
        self._error: Exception | None = None
        # Named by us, so that it can be removed even if the engine's answer with its id is lost.
        self._name = f"fidopt-{uuid.uuid4().hex}"
        try:
            self.id: str = engine.create_container_from_config(config, self._name)["Id"]
        except requests.ConnectionError:
            _remove_or_keep_trying(engine, self._name)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _remove_or_keep_trying(self._engine, self._name)

    def start(self, logs: Logs, ended: threading.Event) -> None:
        """Sets `ended` once the container has stopped and its streams are read."""
        streams = self._engine.attach(self.id, stream=True, demux=True)
        try:
            self._engine.start(self.id)
        except BaseException:
            streams.close()
            raise
        self._follower = threading.Thread(target=self._follow, args=(streams, logs, ended), daemon=True)
        self._follower.start()

    def _follow(self, streams: Any, logs: Logs, ended: threading.Event) -> None:
        try:
            for out, error in streams:
                (logs.stdout if out else logs.stderr).write(out or error or b"")
            self._engine.wait(self.id)
        except Exception as error:
            self._error = error
        finally:
            # The stream's own `close` leaves the socket to the garbage collector.
            streams._response.close()
            ended.set()

    def has_ended(self, within: float) -> bool:
        assert self._follower is not None
        self._follower.join(within)
        return not self._follower.is_alive()

    def stop(self, grace: float = 0.05) -> Ending:
        """Kills every process that still runs in it after `grace` seconds."""
        killed = False
        if not self.has_ended(grace):
            with contextlib.suppress(docker.errors.APIError):  # It has stopped meanwhile.
                self._engine.kill(self.id)
                killed = True
            self.has_ended(60)
        if self._error is not None:
            raise SandboxFault(f"A container could not be followed to its end: {self._error}")
        state = self._engine.inspect_container(self.id)["State"]
        if state["Status"] != "exited":
            raise SandboxFault(f"A container that should have stopped is {state['Status']}.")
        if not killed and state["ExitCode"] and not state["OOMKilled"] and self._was_stopped_by_engine():
            raise SandboxFault("A container was stopped from outside, or by a restart of the Docker engine.")
        started, finished = (datetime.fromisoformat(state[moment]) for moment in ("StartedAt", "FinishedAt"))
        return Ending(state["ExitCode"], max((finished - started).total_seconds(), 0.0), state["OOMKilled"], killed)

    def _was_stopped_by_engine(self) -> bool:
        """Such a stop has the same exit code as a crash. But it leaves a `kill` event, and a restart erases all events.

        We may notice a restart in no other way, since systemd makes requests wait until the engine is back.
        """
        machine = self._engine.info()
        if is_podman(machine):  # Its containers do not depend on its service, and it may keep no events.
            return False
        until = datetime.fromisoformat(machine["SystemTime"]).timestamp()
        query = {"since": 1, "until": f"{until:.6f}", "filters": json.dumps({"container": [self.id]})}
        answer = self._engine.get(api_url(self._engine, "events"), params=query, timeout=self._engine.timeout)
        if not answer.ok:  # A proxy in front of the socket may hide the events.
            return False
        actions = {json.loads(line)["Action"] for line in answer.content.splitlines()}
        return "kill" in actions or "die" not in actions


def _remove(engine: Engine, container: str) -> None:
    try:
        engine.remove_container(container, force=True, v=True)
    except docker.errors.APIError as error:
        if error.status_code not in (404, 409):  # It is gone, or going.
            raise
    _unremoved.discard(container)


def _remove_or_keep_trying(engine: Engine, name: str) -> None:
    """A container goes on running while its engine is down, with nobody to hold it to its limits."""

    def keep_trying() -> None:
        while name in _unremoved:
            time.sleep(_RETRY_SECONDS)
            with contextlib.suppress(*ENGINE_ERRORS):
                _remove(engine, name)

    try:
        _remove(engine, name)
    except ENGINE_ERRORS:
        _unremoved.add(name)
        threading.Thread(target=keep_trying, daemon=True).start()
        raise


class Launcher:
    """Creates containers for one owner, whether fidopt runs on the engine's host or in one of its containers."""

    def __init__(self, owner: str | None) -> None:
        self.engine = connect()
        self.own_container = own_container(self.engine)
        self._owner = Owner.named(owner)
        self.labels = {OWNER_LABEL: self._owner.name, _CREATOR_LABEL: self._owner.creator}
        self._own_image: str | None = None

    @functools.cached_property
    def machine(self) -> dict[str, Any]:
        return self.engine.info()

    @property
    def cores(self) -> int:
        return self.machine["NCPU"]

    @property
    def storage(self) -> Path | None:
        """A path on the disk where the engine keeps writable layers. containerd may keep them on any."""
        if self.own_container:
            return Path("/")
        return None if has_containerd_store(self.machine) else Path(self.machine["DockerRootDir"])

    def sources(self, folders: Mapping[str, Path]) -> dict[str, str]:
        return {name: host_path(path, self.own_container) for name, path in folders.items()}

    def own_image(self) -> str:
        if self._own_image is None or not find_image(self.engine, self._own_image):
            self._own_image = ensure_own_image()
        return self._own_image

    def create(self, config: dict[str, Any], host: dict[str, Any], seconds: float = math.inf) -> Container:
        """`seconds` is its time limit."""
        labels = self.labels | {_EXPIRY_LABEL: f"{time.time() + seconds + _EXPIRY_MARGIN_SECONDS:.0f}"}
        return Container(self.engine, config | {"HostConfig": host, "Labels": labels})

    def create_helper(self, command: tuple[str, ...], host: dict[str, Any], user: int = SPARE_USER) -> Container:
        """A container of our own image."""
        return self.create(container_config(self.own_image(), command, f"{user}:{user}", {}), host)

    def run_helper(self, command: tuple[str, ...], host: dict[str, Any], user: int = SPARE_USER) -> None:
        with self.create_helper(command, host, user) as helper:
            self.engine.start(helper.id)
            self.engine.wait(helper.id)

    def remove_orphans(self) -> None:
        with engine_faults("remove abandoned containers"):
            for name in list(_unremoved):
                _remove(self.engine, name)
            for container in self.engine.containers(all=True, filters={"label": OWNER_LABEL}):
                if self._is_orphan(container["Labels"]):
                    _remove(self.engine, container["Id"])

    def _is_orphan(self, labels: Mapping[str, str]) -> bool:
        with contextlib.suppress(KeyError, ValueError):  # An image can set these labels for its containers, too.
            is_abandoned = self._owner.abandoned(labels[OWNER_LABEL], labels[_CREATOR_LABEL])
            return is_abandoned or float(labels[_EXPIRY_LABEL]) < time.time()
        return False
