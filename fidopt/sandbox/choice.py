"""The list of runtimes, and the choice among them. Each is imported only when it is used."""

import os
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


def _docker(owner: str | None) -> Sandbox:
    if ON_WINDOWS:
        raise SandboxFault(f"fidopt cannot start containers on Windows. {USE_WSL}")
    from fidopt.sandbox.docker.runtime import DockerSandbox

    return DockerSandbox(owner)


def _process(owner: str | None) -> Sandbox:
    from fidopt.sandbox.processes import ProcessSandbox

    return ProcessSandbox(owner)


_RUNTIMES = {
    "docker": _Runtime(_docker, runs_images=True),
    "process": _Runtime(_process, runs_images=False),
}


def choose_sandbox(owner: str | None = None) -> Sandbox:
    """The one that FIDOPT_RUNTIME names, or else Docker if an engine answers. A worker gives its id as `owner`."""
    name = os.environ.get("FIDOPT_RUNTIME", "").strip().lower()
    if name and name not in _RUNTIMES:
        names = " or ".join(f'"{known}"' for known in _RUNTIMES)
        raise Refusal(f'FIDOPT_RUNTIME is "{name}". Set it to {names}, or leave it unset.')
    try:
        return _RUNTIMES[name or "docker"].open(owner)
    except SandboxFault as fault:
        if name:
            raise Refusal(str(fault)) from None
    return _process(owner)


def runs_images(runtime: str) -> bool:
    """Whether the runtime of that name can run an uploaded container."""
    return runtime in _RUNTIMES and _RUNTIMES[runtime].runs_images


def image_builder() -> "Builder":
    """What builds and saves images to hand on. That takes Docker, whichever runtime runs the programs."""
    from fidopt.sandbox.docker.building import Builder

    return Builder()
