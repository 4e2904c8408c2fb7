"""The connection to the Docker engine, and finding fidopt's own container in it."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import docker
import requests

from fidopt.sandbox.base import PLATFORM, SandboxFault

Engine: TypeAlias = docker.APIClient

ENGINE_ERRORS = (docker.errors.DockerException, requests.RequestException)

# While it loads an image of many gigabytes, the engine sends nothing for minutes.
_PATIENCE_SECONDS = 1800
# The engine mounts /etc/hostname from the container's folder. Podman has `userdata` in between.
_OWN_CONTAINER = re.compile(rb"/([0-9a-f]{64})/(?:userdata/)?hostname /etc/hostname ")


def connect() -> Engine:
    try:
        engine = docker.from_env(timeout=20, max_pool_size=64).api
    except docker.errors.DockerException as error:
        raise SandboxFault(
            f"No Docker engine answers ({error}). Start Docker and check that `docker info` works for this user, "
            "or name the engine in DOCKER_HOST."
        ) from None
    engine.timeout = _PATIENCE_SECONDS
    return engine


def api_url(engine: Engine, path: str) -> str:
    """For the few requests that the `docker` library has no call for."""
    return f"{engine.base_url}/v{engine.api_version}/{path}"


@contextlib.contextmanager
def engine_faults(action: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        reason = getattr(error, "explanation", None) or error
        raise SandboxFault(f"The Docker engine could not {action}: {reason}") from None


def find_image(engine: Engine, name: str) -> dict[str, Any] | None:
    """The engine's description of an image that it holds."""
    with engine_faults(f"look for the image {name}"):
        try:
            return engine.inspect_image(name)
        except docker.errors.NotFound:
            return None


def holds_for_platform(engine: Engine, name: str) -> bool:
    """Whether the engine holds the image for the server's platform, which on an Arm machine is not its own."""
    wanted = dict(zip(("os", "architecture"), PLATFORM.split("/"), strict=True))
    with engine_faults(f"look for the image {name}"):
        # The containerd store keeps several platforms under one name. Older engines ignore the parameter.
        address = api_url(engine, f"images/{name}/json")
        answer = engine.get(address, params={"platform": json.dumps(wanted)}, timeout=engine.timeout)
        return answer.ok and platform_of(answer.json()) == PLATFORM


def tags_of(image: dict[str, Any]) -> list[str]:
    """As we gave them. Podman puts `localhost/` before a name that has no registry."""
    return [tag.removeprefix("localhost/") for tag in image.get("RepoTags") or ()]


def platform_of(image: dict[str, Any]) -> str:
    return f"{image.get('Os')}/{image.get('Architecture')}"


def is_podman(machine: dict[str, Any]) -> bool:
    """From what `docker info` says."""
    return "BuildahVersion" in machine


def has_containerd_store(machine: dict[str, Any]) -> bool:
    """From what `docker info` says. New installations keep their images and layers there."""
    return ["driver-type", "io.containerd.snapshotter.v1"] in (machine.get("DriverStatus") or ())


def own_container(engine: Engine) -> dict[str, Any] | None:
    """The description of the container that we run in, if it is one of this engine's."""
    mounts = Path("/proc/self/mountinfo")
    found = mounts.exists() and _OWN_CONTAINER.search(mounts.read_bytes())
    if not found:
        return None
    with engine_faults("describe the container that fidopt runs in"):
        try:
            return engine.inspect_container(found[1].decode())
        except docker.errors.NotFound:
            return None


def host_path(path: Path, container: dict[str, Any] | None) -> str:
    """Where the engine finds a path that we see from inside `container`."""
    path = path.resolve()
    if container is None:
        return str(path)
    holders = [mount for mount in container["Mounts"] if mount["Source"] and path.is_relative_to(mount["Destination"])]
    if not holders:
        raise SandboxFault(
            f"{path} exists only inside fidopt's own container, so the engine cannot give it to another. "
            "Mount a volume there, or move the folder into one."
        )
    mount = max(holders, key=lambda mount: len(mount["Destination"]))
    return str(mount["Source"] / path.relative_to(mount["Destination"]))
