"""Runs one container to its end under the limits, and names the cause of a failure. A compute node runs this too."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.contracts.text import printable
from fidopt.sandbox import invoker, trees, watching
from fidopt.sandbox.apptainer.command_line import Container, command_line, variables_script
from fidopt.sandbox.apptainer.gauges import CHILDREN, ContainerTree
from fidopt.sandbox.apptainer.host import system_mounts
from fidopt.sandbox.apptainer.layers import RootFolder, hand_over
from fidopt.sandbox.base import Program, Run, SandboxFault
from fidopt.sandbox.logs import Logs, last_line
from fidopt.sandbox.watching import Gauge, gpu_gauge

__all__ = ["Container", "network_problem", "run_container"]

# Its last line. Its starter colours an error whatever the options say.
_APPTAINER_ERROR = re.compile(r"^(?:\x1b\[\d+m)*(?:FATAL|ERROR) *: +(.{1,1000})\s*(?:\x1b\[0m\s*)?\Z", re.MULTILINE)
_PROBE_LIMITS = Limits(seconds=120)
# A server may answer and exit at once, before the caller has read the answer.
_GRACE_SECONDS = 3


class _NotStarted(Exception):
    """Apptainer refused a container, for a reason that may be the image's or this machine's."""


def run_container(container: Container, run: Run, scratch: Path, marks: Mapping[str, str] | None = None) -> Outcome:
    """Does what `Sandbox.run` promises. `scratch` is on a local disk, since an overlay cannot write to NFS."""
    with contextlib.suppress(_NotStarted):
        return _run(container, run, scratch, marks or {}, network=False)
    problem = _probe(run, scratch)
    if problem and container.foreign:
        raise SandboxFault(problem)
    try:
        return _run(container, run, scratch, marks or {}, network=problem is not None)
    except _NotStarted as refusal:
        return Outcome(failure=Failure(cause=Cause.DID_NOT_START, detail=str(refusal)))


def network_problem(scratch: Path) -> str | None:
    """Why this machine cannot cut a container off from the network. Raises `SandboxFault` if none starts at all."""
    with _private_folder(scratch) as folder:
        (folder / "input").mkdir()
        return _probe(Run(Program(), folder, _PROBE_LIMITS, None, None, None, None), scratch)


def _probe(run: Run, scratch: Path) -> str | None:
    """Starts a program of ours with the same folders and GPU. If that works, a refusal was the image's fault."""
    container, run = Container(command=("true",), mounts=system_mounts()), replace(run, limits=_PROBE_LIMITS)
    try:
        _run(container, run, scratch, {}, network=False)
        return None
    except _NotStarted as refusal:
        reason = str(refusal).rstrip(".")
    try:
        _run(container, run, scratch, {}, network=True)
    except _NotStarted as refusal:
        raise SandboxFault(f"Apptainer cannot start a container: {str(refusal).rstrip('.')}.") from None
    return (
        f"Apptainer cannot cut a container off from the network here ({reason}), so uploaded images are refused. "
        "Ask the machine's admin to allow network namespaces: the sysctl user.max_net_namespaces must be above 0."
    )


def _run(container: Container, run: Run, scratch: Path, marks: Mapping[str, str], *, network: bool) -> Outcome:
    if not CHILDREN.exists():
        raise SandboxFault(f"A container's memory cannot be limited, since this kernel has no {CHILDREN}.")
    watching.require_room(run.folder)
    watching.reset_output(run.folder)
    hand_over(run.folder / "output")
    trees.open_to_all(run.folder / "input")
    with _private_folder(scratch) as private:
        command = command_line(container, run, _prepare(container, run, private), private, network=network)
        # Nothing else of ours gets through: APPTAINER_BIND or APPTAINERENV_* would change what the program sees.
        variables = {"PATH": os.environ.get("PATH", os.defpath), **marks}
        written = Gauge(lambda: trees.size_of(private / "layer"), watching.DISK_SECONDS)
        with (
            Logs(run.folder, run.limits) as logs,
            gpu_gauge(run.gpu) as gpu_memory,
            ContainerTree(command, variables, private, run.limits, logs) as tree,
            written,
        ):
            if container.invoke:
                stopped = _invoke(run, tree, logs, written, private)
            else:
                stopped = watching.watch(run, tree.ended, logs, lambda: _breach(tree, written, run.limits, private))
            answered = container.invoke and not stopped
        written.read_now()
        oversized = watching.collect_output(run.folder, run.limits)
        if "error" in tree.report:
            raise SandboxFault(f"Apptainer could not be started: {tree.report['error']}")
        exit_code = 0 if answered else tree.report["exit_code"]
        failure = stopped or _breach(tree, written, run.limits, private)
        if exit_code and (failure is None or failure is _SERVER_ENDED):
            failure = _crash(exit_code, tree.report["signalled"], run.folder)
    return Outcome(
        failure=oversized if oversized and (failure is None or failure.cause is Cause.CRASHED) else failure,
        exit_code=exit_code,
        seconds=tree.report["seconds"],
        peak_memory_mb=tree.memory.peak_mb,
        gpu_memory_mb=gpu_memory.peak_mb,
    )


@contextlib.contextmanager
def _private_folder(scratch: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="fidopt-container-", dir=scratch)).absolute()
    try:
        yield folder
    finally:
        trees.remove_tree(folder)


def _prepare(container: Container, run: Run, private: Path) -> Path:
    """Makes what `command_line` names, and gives the root folder."""
    for name in ("empty", "layer", "layer/upper", "layer/work"):
        (private / name).mkdir()
    (private / "layer/upper").chmod(0o755)
    hand_over(private / "layer/upper")
    (private / "variables.sh").write_text(variables_script(container, run), "utf-8", "replace")
    hand_over(private / "variables.sh")
    if container.root:
        return container.root
    root = RootFolder(private / "root")
    root.complete(container.workdir)
    return root.path


def _breach(tree: ContainerTree, written: Gauge, limits: Limits, private: Path) -> Failure | None:
    if tree.threads > limits.processes:
        return Failure(cause=Cause.CRASHED, detail=f"It started more than {limits.processes} processes and threads.")
    if tree.memory.exceeds(limits.memory_mb):
        return watching.out_of_memory(limits)
    watching.require_room(private)
    return watching.scratch_breach(written, limits)


def _crash(exit_code: int, signalled: bool, folder: Path) -> Failure:
    ending = (folder / "stderr.log").read_bytes()[-2048:].decode(errors="replace")
    if exit_code in (1, 126, 127, 255) and (error := _APPTAINER_ERROR.search(ending)):
        raise _NotStarted(printable(error[1]))
    if signalled:  # Apptainer reports the program's death by a signal as an exit code.
        raise SandboxFault("A container was stopped from outside.")
    return watching.crash(exit_code, folder)


_SERVER_ENDED = Failure(cause=Cause.CRASHED, detail="Its server ended before it had answered POST /invoke.")


def _invoke(run: Run, tree: ContainerTree, logs: Logs, written: Gauge, private: Path) -> Failure | None:
    """Calls an `invoke` image's server from a process of ours that enters its network, and nothing else of it."""
    done, callers = threading.Event(), list[subprocess.Popen[bytes]]()

    def look() -> Failure | None:
        if not callers and tree.threads:
            user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
            command = ["nsenter", f"--target={tree.init}", "--net", *user, sys.executable, "-I", invoker.__file__]
            with (private / "caller.log").open("wb") as log:
                callers.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        if tree.ended.is_set() or (callers and callers[0].poll() is not None):
            done.set()
        return _breach(tree, written, run.limits, private)

    try:
        if stopped := watching.watch(run, done, logs, look):
            return stopped
        with contextlib.suppress(subprocess.TimeoutExpired):
            if callers and callers[0].wait(_GRACE_SECONDS) == 0:
                return None
    finally:
        for caller in callers:
            caller.kill()
            caller.wait()
    if tree.ended.wait(1):
        return _SERVER_ENDED
    if (line := last_line(private / "caller.log")).startswith("nsenter"):
        raise SandboxFault(f"A container's server could not be called. {line}")
    return Failure(cause=Cause.CRASHED, detail=line)
