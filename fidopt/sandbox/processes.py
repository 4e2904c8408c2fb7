"""Runs a program as a limited child process. This guards against accidents, not against a hostile program."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import ON_WINDOWS
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.sandbox import trees, watching
from fidopt.sandbox.base import USE_WSL, Cancelled, Image, MethodSource, Owner, Program, Run, SandboxFault, run_canary
from fidopt.sandbox.logs import Logs
from fidopt.sandbox.process_tree import ProcessTree, copy_stream, kill_orphans, owner_marks
from fidopt.sandbox.watching import Gauge, gpu_gauge

# What a program needs to find tools and libraries. Tokens, proxies and the corpus's address stay behind.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "TZ")
_INHERITED_ON_WINDOWS = ("SYSTEMROOT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROCESSOR_ARCHITECTURE")
_NO_IMAGES = "A container image needs Docker. Start Docker, and unset FIDOPT_RUNTIME or set it to docker."


class ProcessSandbox:
    runtime = "process"

    def __init__(self, owner: str | None = None) -> None:
        self._owner = Owner.named(owner)

    def own_program(self, *arguments: str) -> Program:
        return Program(command=(sys.executable, *arguments), environment={"FIDOPT_CACHE": str(cache_folder())})

    def method_program(self, method: MethodSource) -> Program:
        if ON_WINDOWS:
            raise Refusal(f"A method's scripts need a Unix shell. {USE_WSL}")
        return Program(command=(sys.executable, "-I", "-S", str(method.entry_point), str(method.set_up())))

    def find_image(self, name: str) -> Image | None:
        if ON_WINDOWS:
            raise Refusal(f"fidopt cannot start containers on Windows. {USE_WSL}")
        raise Refusal("An image runs only under Docker. Start Docker, and unset FIDOPT_RUNTIME or set it to docker.")

    def load_image(self, folder: Path, largest: int) -> str:
        raise SandboxFault(_NO_IMAGES)

    def remove_image(self, image_id: str) -> None:
        """There is none to remove."""

    def why_no_images(self) -> str | None:
        return _NO_IMAGES

    def describe(self) -> str:
        fix = "unset FIDOPT_RUNTIME" if os.environ.get("FIDOPT_RUNTIME") else "start Docker: `docker info` must work"
        return f"Programs run as local processes. To run uploaded containers, {fix}."

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        run_canary(self, scratch, gpu, "This user must be able to write to that folder.")

    def remove_orphans(self) -> None:
        kill_orphans(self._owner)

    def run(
        self,
        program: Program,
        folder: Path,
        limits: Limits,
        *,
        truth: Path | None = None,
        model: Path | None = None,
        gpu: str | None = None,
        cancelled: Cancelled | None = None,
    ) -> Outcome:
        if program.image is not None:
            raise Refusal(_NO_IMAGES)
        run = Run(program, folder.absolute(), limits, truth, model, gpu, cancelled)
        watching.require_room(folder)
        watching.reset_output(folder)
        marks = owner_marks(self._owner)
        with _scratch(run.folder) as scratch:
            return (_run_on_windows if ON_WINDOWS else _run)(run, _variables(run, scratch) | marks, scratch)


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    scratch = folder / "tmp"
    scratch.mkdir(exist_ok=True)
    try:
        yield scratch
    finally:
        trees.remove_tree(scratch)


def _variables(run: Run, scratch: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **{name: str(path) for name, path in (run.folders | {"HOME": scratch, "TMPDIR": scratch}).items()},
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "CUDA_VISIBLE_DEVICES": run.gpu or "",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # The order of nvidia-smi and of Docker.
        **run.environment,
    }


def _run(run: Run, variables: dict[str, str], scratch: Path) -> Outcome:
    with (
        Logs(run.folder, run.limits) as logs,
        gpu_gauge(run.gpu) as gpu_memory,
        ProcessTree(run.program.command, variables, scratch, run.limits, logs) as tree,
        Gauge(lambda: trees.size_of(scratch), watching.DISK_SECONDS) as written,
    ):
        stopped = watching.watch(run, tree.ended, logs, lambda: _breach(tree, written, run.limits))
    oversized = watching.collect_output(run.folder, run.limits)
    if "error" in tree.report:
        return Outcome(failure=Failure(cause=Cause.DID_NOT_START, detail=tree.report["error"]))
    tree.memory.record(tree.report["largest_process"])
    written.read_now()
    failure = stopped or oversized or _breach(tree, written, run.limits)
    if failure is None and tree.report["exit_code"]:
        failure = watching.crash(tree.report["exit_code"], run.folder)
    return Outcome(
        failure=failure,
        exit_code=tree.report["exit_code"],
        seconds=tree.report["seconds"],
        peak_memory_mb=tree.memory.peak_mb,
        gpu_memory_mb=gpu_memory.peak_mb,
    )


def _run_on_windows(run: Run, variables: dict[str, str], scratch: Path) -> Outcome:
    """Only our own evaluator runs here. It is held to the limits on time and output, and its memory is not measured."""
    inherited = {name: os.environ[name] for name in _INHERITED_ON_WINDOWS if name in os.environ}
    variables = variables | inherited | {"TEMP": str(scratch), "TMP": str(scratch), "PYTHONUTF8": "1"}
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    started, ended = time.monotonic(), threading.Event()

    def follow() -> None:
        process.wait()
        ended.set()

    with Logs(run.folder, run.limits) as logs:
        process = psutil.Popen(run.program.command, env=variables, cwd=scratch, **streams)
        pipes = ((process.stdout, logs.stdout), (process.stderr, logs.stderr))
        readers = [threading.Thread(target=copy_stream, args=pair, daemon=True) for pair in pipes]
        for thread in (*readers, threading.Thread(target=follow, daemon=True)):
            thread.start()
        try:
            failure = watching.watch(run, ended, logs, lambda: None)
        finally:
            with contextlib.suppress(psutil.Error):
                for member in () if ended.is_set() else (*process.children(recursive=True), process):
                    member.kill()
            ended.wait(30)
            for reader in readers:
                reader.join(5)
    failure = failure or watching.collect_output(run.folder, run.limits)
    if failure is None and process.returncode:
        failure = watching.crash(process.returncode, run.folder)
    return Outcome(failure=failure, exit_code=process.returncode, seconds=time.monotonic() - started)


def _breach(tree: ProcessTree, written: Gauge, limits: Limits) -> Failure | None:
    if len(tree.members) > limits.processes:
        return Failure(cause=Cause.CRASHED, detail=f"It started more than {limits.processes} processes.")
    if tree.memory.exceeds(limits.memory_mb):
        return watching.out_of_memory(limits)
    return watching.scratch_breach(written, limits)
