"""Runs a program as a limited child process. This guards against accidents, not against a hostile program."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import psutil

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.sandbox import trees, watching
from fidopt.sandbox.base import Cancelled, Program, Run
from fidopt.sandbox.canary import run_canary
from fidopt.sandbox.gpus import gpu_gauge
from fidopt.sandbox.logs import Logs
from fidopt.sandbox.owners import Owner
from fidopt.sandbox.process_trees import ProcessTree
from fidopt.sandbox.watching import Gauge

# What a program needs to find tools and libraries. Tokens, proxies and the corpus's address stay behind.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "TZ")
_OWNER_VARIABLE, _CREATOR_VARIABLE = "FIDOPT_RUN_OWNER", "FIDOPT_RUN_CREATOR"


class ProcessSandbox:
    runtime: Literal["process"] = "process"

    def __init__(self, owner: str | None = None) -> None:
        if os.name != "posix":
            raise Refusal("Programs cannot run as local processes on this system. Use Docker, or WSL.")
        self._owner = Owner.named(owner)

    def own_program(self, *arguments: str) -> Program:
        return Program(command=(sys.executable, *arguments), environment={"FIDOPT_CACHE": str(cache_folder())})

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        run_canary(self, scratch, gpu)

    def remove_orphans(self) -> None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError, KeyError):
                variables = process.environ()
                if self._owner.abandoned(variables[_OWNER_VARIABLE], variables[_CREATOR_VARIABLE]):
                    process.kill()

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
            raise Refusal("A container image needs Docker. Start a Docker engine, and leave FIDOPT_RUNTIME unset.")
        run = Run(program, folder.absolute(), limits, truth, model, gpu, cancelled)
        watching.require_room(folder)
        watching.reset_output(folder)
        marks = {_OWNER_VARIABLE: self._owner.name, _CREATOR_VARIABLE: self._owner.creator}
        with _scratch(run.folder) as scratch:
            return _run(run, _variables(run, scratch) | marks, scratch)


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


def _breach(tree: ProcessTree, written: Gauge, limits: Limits) -> Failure | None:
    if len(tree.members) > limits.processes:
        return Failure(cause=Cause.CRASHED, detail=f"It started more than {limits.processes} processes.")
    if tree.memory.exceeds(limits.memory_mb):
        return watching.out_of_memory(limits)
    return watching.scratch_breach(written, limits)
