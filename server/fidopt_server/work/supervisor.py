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

from fidopt.sandbox.choice import choose_sandbox, is_cluster, runs_images

_NO_DOCKER = "Docker is not in use: methods run as local processes, and container uploads need Docker."
_SECONDS_TO_STOP = 8
_ANY_MEMORY_MB = 4096 * 1024
"""The most that a phase can ask for. Slurm decides what its nodes can give."""

log = logging.getLogger(__name__)


def _keep_alive(command: list[str], environment: dict[str, str], stop: threading.Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        # A session of its own keeps Ctrl-C from reaching a container's runner before the job has been given back.
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as process:
            while process.poll() is None and not stop.wait(0.5):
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
    *,
    slots: int = 1,
    gpus: Sequence[str] = (),
    memory_gb: float | None = None,
    quiet: bool = False,
    for_whole_site: bool = True,
    runtime: str | None = None,
) -> Iterator[None]:
    """A cluster's workers never score. With `for_whole_site`, the slots do that here, under Apptainer."""
    if runtime is None:
        # Chosen once, so that losing the engine pauses the workers and changes nothing else.
        runtime = choose_sandbox().runtime
        if not runs_images(runtime):
            print(_NO_DOCKER, flush=True)
    share_mb = psutil.virtual_memory().total // 2**20 // max(slots, len(gpus), 1)
    workers: list[tuple[str, str | None]] = [(runtime, gpu) for gpu in gpus]
    if is_cluster(runtime):
        workers += [(runtime, None), *[("apptainer", None)] * slots * for_whole_site]
    else:
        workers = [(runtime, None)] * slots + workers
    stop = threading.Event()

    def keeper(runtime: str, gpu: str | None) -> threading.Thread:
        usual_mb = _ANY_MEMORY_MB if is_cluster(runtime) else share_mb
        options = [f"--memory-mb={usual_mb if memory_gb is None else round(memory_gb * 1024)}", *["--quiet"] * quiet]
        command = [sys.executable, "-P", "-m", "fidopt_server.work", *options, *[f"--gpu={gpu}"] * (gpu is not None)]
        return threading.Thread(target=_keep_alive, args=(command, os.environ | {"FIDOPT_RUNTIME": runtime}, stop))

    threads = [keeper(*each) for each in workers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
