"""Chooses between containers and local processes."""

import os

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import Sandbox, SandboxFault


def choose_sandbox(owner: str | None = None) -> Sandbox:
    """By FIDOPT_RUNTIME; unset, Docker when an engine answers. A worker gives its lasting name as `owner`."""
    runtime = os.environ.get("FIDOPT_RUNTIME", "").strip().lower()
    if runtime not in ("", "docker", "process"):
        raise Refusal(f'FIDOPT_RUNTIME is "{runtime}". Set it to "docker" or "process", or leave it unset.')
    if runtime != "process":
        from fidopt.sandbox.containers import DockerSandbox

        try:
            return DockerSandbox(owner)
        except SandboxFault as fault:
            if runtime == "docker":
                raise Refusal(str(fault)) from None
    from fidopt.sandbox.processes import ProcessSandbox

    return ProcessSandbox(owner)
