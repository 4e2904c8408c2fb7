"""Keeps one worker process alive for each slot and each GPU of this machine."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

from fidopt.sandbox.choice import choose_sandbox, runs_images

_SECONDS_TO_STOP = 8

log = logging.getLogger(__name__)


def _keep_alive(command: list[str], environment: dict[str, str], stop: threading.Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        # A session of its own keeps Ctrl-C from reaching a container's runner before the job has been given back.
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as process:
            while process.poll() is None and not stop.wait(0.2):
                pass
            try:
                process.communicate(timeout=_SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
        if not stop.is_set():
            log.warning("A worker process ended and is started again", extra={"exit_code": process.returncode})
            stop.wait(max(0, 5 - (time.monotonic() - started)))


@contextmanager
def running_workers(
    *, slots: int = 1, gpus: Sequence[str] = (), memory_gb: float | None = None, quiet: bool = False
) -> Iterator[None]:
    # Chosen once, so that losing the engine pauses the workers and changes nothing else.
    runtime = choose_sandbox().runtime
    if not runs_images(runtime):
        print("Docker is not in use: methods run as local processes, and container uploads need Docker.", flush=True)
    share_mb = psutil.virtual_memory().total // 2**20 // max(slots, len(gpus), 1)
    memory_mb = share_mb if memory_gb is None else round(memory_gb * 1024)
    command = [sys.executable, "-P", "-m", "fidopt_server.work", f"--memory-mb={memory_mb}", *["--quiet"] * quiet]
    commands = [command] * slots + [[*command, f"--gpu={gpu}"] for gpu in gpus]
    stop = threading.Event()
    environment = os.environ | {"FIDOPT_RUNTIME": runtime}
    threads = [threading.Thread(target=_keep_alive, args=(each, environment, stop)) for each in commands]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
