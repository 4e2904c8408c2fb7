"""The list of runtimes, and the choice among them. Each is imported only when it is used."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import ON_WINDOWS
from fidopt.sandbox.base import USE_WSL, Sandbox, SandboxFault

if TYPE_CHECKING:
    from fidopt.sandbox.docker.building import Builder


@dataclass(frozen=True)
class _Runtime:
    open: Callable[[str | None], Sandbox]
    runs_images: bool
    is_cluster: bool = False


def _docker(owner: str | None) -> Sandbox:
    if ON_WINDOWS:
        raise SandboxFault(f"fidopt cannot start containers on Windows. {USE_WSL}")
    from fidopt.sandbox.docker.runtime import DockerSandbox

    return DockerSandbox(owner)


def _apptainer(owner: str | None) -> Sandbox:
    if sys.platform != "linux":
        raise SandboxFault("Apptainer runs only on Linux. Unset FIDOPT_RUNTIME.")
    from fidopt.sandbox.apptainer.command_line import find_apptainer
    from fidopt.sandbox.apptainer.runtime import ApptainerSandbox

    find_apptainer()
    return ApptainerSandbox(owner)


def _slurm(owner: str | None) -> Sandbox:
    _apptainer(owner)
    from fidopt.sandbox.slurm.runtime import SlurmSandbox

    return SlurmSandbox(owner)


def _process(owner: str | None) -> Sandbox:
    from fidopt.sandbox.processes import ProcessSandbox

    return ProcessSandbox(owner)


_RUNTIMES = {
    "docker": _Runtime(_docker, runs_images=True),
    "apptainer": _Runtime(_apptainer, runs_images=True),
    "slurm": _Runtime(_slurm, runs_images=True, is_cluster=True),
    "process": _Runtime(_process, runs_images=False),
}


def choose_sandbox(owner: str | None = None) -> Sandbox:
    """The one that FIDOPT_RUNTIME names, or else Docker if an engine answers. A worker gives its id as `owner`."""
    name = os.environ.get("FIDOPT_RUNTIME", "").strip().lower()
    if name and name not in _RUNTIMES:
        names = ", ".join(f'"{known}"' for known in _RUNTIMES)
        raise Refusal(f'FIDOPT_RUNTIME is "{name}". Set it to one of {names}, or leave it unset.')
    try:
        return _RUNTIMES[name or "docker"].open(owner)
    except SandboxFault as fault:
        if name:
            raise Refusal(str(fault)) from None
    return _process(owner)


def runs_images(runtime: str) -> bool:
    """Whether the runtime of that name can run an uploaded container."""
    return runtime in _RUNTIMES and _RUNTIMES[runtime].runs_images


def is_cluster(runtime: str) -> bool:
    """Whether the runtime of that name hands its cases to a scheduler."""
    return runtime in _RUNTIMES and _RUNTIMES[runtime].is_cluster


def image_builder() -> "Builder":
    """What builds and saves images to hand on. That takes Docker, whichever runtime runs the programs."""
    from fidopt.sandbox.docker.building import Builder

    return Builder()
