"""Runs a program in a Docker container."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import docker

from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.sandbox import trees, watching
from fidopt.sandbox.archives import api_method
from fidopt.sandbox.base import (
    FOLDERS,
    SPARE_USER,
    Cancelled,
    Image,
    MethodSource,
    Program,
    Run,
    SandboxFault,
    run_canary,
)
from fidopt.sandbox.docker import images
from fidopt.sandbox.docker.building import build_method
from fidopt.sandbox.docker.containers import (
    HELPER_LIMITS,
    Container,
    Ending,
    Launcher,
    bind,
    container_config,
    host_config,
)
from fidopt.sandbox.docker.engine import engine_faults, find_image, is_podman
from fidopt.sandbox.docker.gauges import layer_gauge, memory_gauge
from fidopt.sandbox.docker.users import Identity, choose_identity
from fidopt.sandbox.logs import Logs, last_line
from fidopt.sandbox.watching import Gauge, gpu_gauge

_KILLED = 137
# What Docker's or Podman's init prints when it cannot start the entry point.
_INIT_ERROR = re.compile(r"(?:\[FATAL tini.*?\]|ERROR \(catatonit:\d+\):) (.*)")
# A server may answer and exit at once, before the caller has read the answer.
_GRACE_SECONDS = 3


class _NotStarted(Exception):
    """The engine refused a container, for a reason that may be the image's or ours."""


@contextlib.contextmanager
def _within_reach(run: Run) -> Iterator[dict[str, Path]]:
    """The program's mounts, copied into the run's folder. The engine may be unable to see any other."""
    copies = run.folder.absolute() / "mounts"
    mounts = {target: copies / str(number) for number, target in enumerate(run.program.mounts)}
    try:
        for target, source in run.program.mounts.items():
            copies.mkdir(exist_ok=True)
            (trees.link_tree if source.is_dir() else shutil.copy)(source, mounts[target])
            trees.open_to_all(copies)
        yield mounts
    finally:
        trees.remove_tree(copies)


class DockerSandbox:
    runtime = "docker"

    def __init__(self, owner: str | None = None) -> None:
        self._launcher = Launcher(owner)
        self._engine = self._launcher.engine
        # A researcher's containers run as that user, who then owns the outputs. A service's own user would own
        # the hidden data too, so its containers run as another.
        self._spare_user = SPARE_USER if self._launcher.own_container else os.getuid() or SPARE_USER
        self._identities: dict[str, Identity] = {}

    def own_program(self, *arguments: str) -> Program:
        return Program(self._launcher.own_image(), ("python", *arguments))

    def method_program(self, method: MethodSource) -> Program:
        if not method.installs_nothing:
            return Program(self._id_of(build_method(method)))
        # As docker/method.Dockerfile would have it, without the wait for a build.
        folder = f"/opt/methods/{method.chosen.name}"
        command = ("env", "--chdir=/tmp", "python", "-I", "-S", "/opt/entry_point.py", folder)
        mounts = {"/opt/entry_point.py": method.entry_point, folder: method.set_up()}
        return Program(self._id_of(self._launcher.own_image()), command, mounts=mounts)

    def _id_of(self, tag: str) -> str:
        if (image := self.find_image(tag)) is None:
            raise SandboxFault(f"The image {tag} was removed just after it was built.")
        return image.id

    def find_image(self, name: str) -> Image | None:
        return images.describe_image(self._engine, name)

    def load_image(self, folder: Path, largest: int) -> str:
        return images.load_image(folder, largest=largest)

    def remove_image(self, image_id: str) -> None:
        images.remove_image(image_id)

    def why_no_images(self) -> str | None:
        return None

    def describe(self) -> str:
        with engine_faults("describe itself"):
            machine = self._launcher.machine
        name = "Podman" if is_podman(machine) else "Docker"
        limits = {"memory": machine.get("MemoryLimit"), "processes": machine.get("PidsLimit")}
        if unenforced := [limit for limit, enforced in limits.items() if not enforced]:
            raise SandboxFault(f"{name} cannot limit {' or '.join(unenforced)}. Turn on those cgroup controllers.")
        text = f"{name} {machine['ServerVersion']} ran a container that read an input and wrote an output."
        return f"{text} It ignores requests for a GPU or for gVisor, which need Docker." if is_podman(machine) else text

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        advice = (
            "A Docker engine must run on this machine, be allowed to share that folder, and know the runtime that "
            "FIDOPT_CONTAINER_RUNTIME names, if it is set."
        )
        run_canary(self, scratch, gpu, advice)

    def remove_orphans(self) -> None:
        self._launcher.remove_orphans()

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
        run = Run(program, folder, limits, truth, model, gpu, cancelled)
        image = find_image(self._engine, program.image) if program.image else None
        if image is None:
            raise SandboxFault(f"The Docker engine has no image {program.image}.")
        with engine_faults("run a container"), _within_reach(run) as mounts:
            sources = self._launcher.sources(run.folders)
            host = host_config(limits, sources, cores=self._launcher.cores, gpu=gpu)
            host["Mounts"] += [bind(source, target) for target, source in self._launcher.sources(mounts).items()]
            self._require_runtime(host["Runtime"])
            self._prepare_folders(run)
            try:
                outcome = self._run_or_blame_image(run, image, host)
            except BaseException:
                # The program may still be running, so its output is not walked, only removed.
                with contextlib.suppress(Exception):
                    self._with_rights(folder, lambda: watching.reset_output(folder))
                raise
            oversized = self._with_rights(folder, lambda: watching.collect_output(folder, limits))
        if oversized and (outcome.failure is None or outcome.failure.cause is Cause.CRASHED):
            return outcome.model_copy(update={"failure": oversized})
        return outcome

    def _require_runtime(self, name: str) -> None:
        """Docker refuses a runtime that it lacks. Podman would silently run the container with less isolation."""
        machine = self._launcher.machine
        if name and is_podman(machine) and name != machine["DefaultRuntime"]:
            raise SandboxFault(
                f"Podman ignores the request for the runtime {name}. Make it the default in containers.conf, "
                "or unset FIDOPT_CONTAINER_RUNTIME."
            )

    def _prepare_folders(self, run: Run) -> None:
        watching.require_room(run.folder)
        for shared in filter(None, (run.truth, run.model)):
            if shared.stat().st_mode & 0o005 != 0o005:
                raise SandboxFault(f"A container's user may not read {shared}. Run `chmod -R a+rX` on it.")
        trees.open_to_all(run.folder / "input")
        self._with_rights(run.folder, lambda: watching.reset_output(run.folder))
        (run.folder / "output").chmod(0o777)

    def _run_or_blame_image(self, run: Run, image: dict[str, Any], host: dict[str, Any]) -> Outcome:
        """It is the image's fault if it fails to start twice, and in between ours starts with the same settings."""
        with contextlib.suppress(_NotStarted):
            return self._run(run, image, host)
        self._launcher.run_helper(("true",), host)
        try:
            return self._run(run, image, host)
        except _NotStarted as refusal:
            return Outcome(failure=Failure(cause=Cause.DID_NOT_START, detail=str(refusal)))

    def _run(self, run: Run, image: dict[str, Any], host: dict[str, Any]) -> Outcome:
        ended = threading.Event()
        with contextlib.ExitStack() as stack:
            with Logs(run.folder, run.limits) as logs, gpu_gauge(run.gpu) as gpu_memory:
                try:
                    invoked = not run.program.command and api_method(image.get("Config") or {}) == "invoke"
                    container = self._create(run, image, host, stack)
                    layer = layer_gauge(self._engine, container.id, self._launcher.storage, run.limits)
                    container.start(logs, ended)
                except (docker.errors.APIError, Refusal) as error:
                    raise _NotStarted(getattr(error, "explanation", None) or str(error)) from None
                with memory_gauge(self._engine, container.id) as memory, layer:
                    call = _Invocation(self._launcher, container, ended, stack) if invoked else None
                    stopped = watching.watch(run, ended, logs, lambda: watching.scratch_breach(layer, run.limits))
                stopped = stopped or (call.failure() if call else None)
                ending = container.stop()
            if stopped and stopped.cause is Cause.TIMED_OUT and not call and _ended_in_time(ending, run.limits):
                stopped = None  # The engine was slow to say so.
            exit_code = 0 if call and not stopped else ending.exit_code
            return Outcome(
                failure=_verdict(run, ending, stopped, memory, layer) if stopped or exit_code else None,
                exit_code=exit_code,
                seconds=ending.seconds,
                peak_memory_mb=memory.peak_mb,
                gpu_memory_mb=gpu_memory.peak_mb,
            )

    def _create(self, run: Run, image: dict[str, Any], host: dict[str, Any], stack: contextlib.ExitStack) -> Container:
        if image["Id"] not in self._identities:
            self._identities[image["Id"]] = choose_identity(
                self._engine, image, self._spare_user, self._launcher.labels
            )
        identity = self._identities[image["Id"]]
        environment = identity.environment | {name: FOLDERS[name] for name in run.folders} | run.environment
        config = container_config(image["Id"], run.program.command, identity.user, environment, run.gpu)
        container = stack.enter_context(self._launcher.create(config, host, run.limits.seconds))
        if identity.overlay:
            self._engine.put_archive(container.id, "/", identity.overlay)
        return container

    def _with_rights(self, folder: Path, action: Callable[[], Failure | None]) -> Failure | None:
        """Where we are not root, what the image's own user wrote may be closed to us until a container opens it."""
        try:
            return action()
        except PermissionError:
            sources = self._launcher.sources({"FIDOPT_OUTPUT": folder / "output"})
            host = host_config(HELPER_LIMITS, sources) | {"CapAdd": ["DAC_OVERRIDE", "FOWNER"]}
            self._launcher.run_helper(("chmod", "-R", "a+rwX,a-st", "/output"), host, user=0)
            return action()


class _Invocation:
    """Calls an `invoke` image, whose command is an HTTP server, from a second container that runs `invoker.py`."""

    def __init__(
        self, launcher: Launcher, server: Container, ended: threading.Event, stack: contextlib.ExitStack
    ) -> None:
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


def _ended_in_time(ending: Ending, limits: Limits) -> bool:
    return (ending.exit_code == 0 or not ending.killed_by_us) and ending.seconds <= limits.seconds


def _verdict(run: Run, ending: Ending, stopped: Failure | None, memory: Gauge, layer: Gauge) -> Failure:
    """Why a container failed. `stopped` is what we saw go wrong, if anything."""
    if stopped and stopped.cause in (Cause.CANCELLED, Cause.DISK_LIMIT):
        return stopped
    # Under cgroup v2 the engine can learn of the exit before it learns of the kernel's reason.
    killed_when_full = not stopped and ending.exit_code == _KILLED and memory.exceeds(0.95 * run.limits.memory_mb)
    if ending.out_of_memory or killed_when_full:
        return watching.out_of_memory(run.limits)
    if stopped and (stopped.cause is Cause.TIMED_OUT or ending.exit_code in (0, _KILLED)):
        return stopped
    if ending.exit_code in (1, 126, 127) and (init := _INIT_ERROR.match(last_line(run.folder / "stderr.log"))):
        return Failure(cause=Cause.DID_NOT_START, detail=init[1])
    layer.read_now()
    return watching.scratch_breach(layer, run.limits) or watching.crash(ending.exit_code, run.folder)
