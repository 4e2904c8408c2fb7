"""The call of an `invoke` image, whose command is an HTTP server. `invoker.py` makes it."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import docker

from fidopt.contracts.runs import Cause, Failure
from fidopt.sandbox.confinement import host_config
from fidopt.sandbox.launching import HELPER_LIMITS, Launcher
from fidopt.sandbox.logs import Logs, last_line
from fidopt.sandbox.running_container import Container

# A server may answer and exit at once, before the caller has read the answer.
_GRACE_SECONDS = 3


class Invocation:
    def __init__(self, launcher: Launcher, server: Container, ended: threading.Event, stack: ExitStack) -> None:
        """Starts the caller, which sets `ended` when it is done. `stack` removes it."""
        self._server = server
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._caller: Container | None = None
        host = host_config(HELPER_LIMITS, {}) | {"NetworkMode": f"container:{server.id}"}
        caller = stack.enter_context(launcher.create_helper(("python", "-m", "fidopt.sandbox.invoker"), host))
        try:
            caller.start(stack.enter_context(Logs(self._folder, HELPER_LIMITS)), ended)
            self._caller = caller
        except docker.errors.APIError:
            if not ended.wait(_GRACE_SECONDS):  # Otherwise the server has gone, and its network with it.
                raise

    def failure(self) -> Failure | None:
        if self._caller and self._caller.stop(_GRACE_SECONDS).exit_code == 0:
            return None
        if self._server.has_ended(within=1):
            return Failure(cause=Cause.CRASHED, detail="Its server ended before it had answered POST /invoke.")
        return Failure(cause=Cause.CRASHED, detail=last_line(self._folder / "stderr.log"))
