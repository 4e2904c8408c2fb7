"""One container, from its creation to its removal."""

import contextlib
import threading
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import docker

from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.engine import Engine
from fidopt.sandbox.logs import Logs


@dataclass(frozen=True)
class Ending:
    exit_code: int
    seconds: float
    out_of_memory: bool


class Container:
    def __init__(self, engine: Engine, config: dict[str, Any]) -> None:
        self._engine = engine
        self._follower: threading.Thread | None = None
        self._error: Exception | None = None
        self.id: str = engine.create_container_from_config(config)["Id"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        remove_container(self._engine, self.id)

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
        if not self.has_ended(grace):
            with contextlib.suppress(docker.errors.APIError):  # It has just stopped by itself.
                self._engine.kill(self.id)
            self.has_ended(60)
        if self._error is not None:
            raise SandboxFault(f"A container could not be followed to its end: {self._error}")
        state = self._engine.inspect_container(self.id)["State"]
        if state["Status"] != "exited":
            raise SandboxFault(f"A container that should have stopped is {state['Status']}.")
        started, finished = (datetime.fromisoformat(state[moment]) for moment in ("StartedAt", "FinishedAt"))
        return Ending(state["ExitCode"], max((finished - started).total_seconds(), 0.0), state["OOMKilled"])


def remove_container(engine: Engine, container: str) -> None:
    try:
        engine.remove_container(container, force=True, v=True)
    except docker.errors.APIError as error:
        if error.status_code not in (404, 409):  # It is gone, or going.
            raise
