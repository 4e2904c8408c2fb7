"""Describes the engine's images, loads an uploaded one under a name made from its digest, and removes it again."""

import contextlib
import hashlib
import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.archives import LARGEST_IMAGE, uploaded_image
from fidopt.sandbox.base import Image, SandboxFault
from fidopt.sandbox.docker.engine import Engine, connect, engine_faults, find_image, platform_of, tags_of

REPOSITORY = "fidopt-loaded"

# Our name for the image, and folders of the worker's machine. Neither is of use to the participant.
_ENGINE_DETAILS = re.compile(
    r'^.*?error for "\S+": |mount callback failed on \S+ |/\S*/containerd-mount\d+'
    r"| for docker-archive:\S+| with blob \S+"
)


def describe_image(engine: Engine, name: str) -> Image | None:
    if (found := find_image(engine, name)) is None:
        return None
    config = found.get("Config") or {}
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    return Image(found["Id"], platform_of(found), config.get("Labels") or {}, environment)


def load_image(folder: Path, *, largest: int = LARGEST_IMAGE) -> str:
    with uploaded_image(folder, largest) as image, connect() as engine:
        return _load(engine, _without_volumes(image.config.read_bytes()), list(image.layers))


def remove_image(image_id: str) -> None:
    """Takes our name from an image. The engine then removes it, unless it has another name or a container."""
    with connect() as engine, engine_faults("remove an unused image"):
        for tag in tags_of(find_image(engine, image_id) or {}):
            if tag.startswith(f"{REPOSITORY}:"):
                with contextlib.suppress(docker.errors.APIError):  # A container uses it, or it has just gone.
                    engine.remove_image(tag)


def _without_volumes(config: bytes) -> bytes:
    """What is written to a VOLUME escapes the limit on the writable layer. Without it, the same files are there."""
    document = json.loads(config)
    if not document["config"].pop("Volumes", None):
        return config
    return json.dumps(document).encode()


def _load(engine: Engine, config: bytes, layers: list[Path]) -> str:
    tag = f"{REPOSITORY}:{hashlib.sha256(config).hexdigest()}"
    with engine_faults("load an image"):
        problem = None if find_image(engine, tag) else _send(engine, _archive(tag, config, layers))
        if image := find_image(engine, tag):
            if not (problem := problem or _config_problem(image.get("Config") or {})):
                return image["Id"]
            engine.remove_image(tag)
    if problem is None or "no space left" in problem:
        raise SandboxFault(f"The Docker engine could not load an image. {problem or ''}")
    raise Refusal(f"Docker cannot load the image: {problem[:300]}")


def _send(engine: Engine, archive: Iterator[bytes]) -> str | None:
    """Returns why the engine did not take the archive. Each kind of engine says that in its own way."""
    try:
        events = list(engine.load_image(archive) or ())
    except docker.errors.APIError as error:
        if podman := re.search(r"docker-archive: (?:unable to copy from source \S+ )?(.*)", error.explanation or ""):
            return _ENGINE_DETAILS.sub("", podman[1])
        raise
    for event in events:
        if "error" in event:
            return event["error"]
        # The containerd store keeps the image all the same, and reports this as ordinary output.
        if event.get("stream", "").startswith("Error unpacking"):
            return _ENGINE_DETAILS.sub("", event["stream"]).strip()
    return None


def _config_problem(config: dict[str, Any]) -> str | None:
    """Judges the configuration as the engine understood it, which may differ from how we did."""
    if config.get("Volumes"):
        return "it declares a VOLUME in a way that Docker does not write. Build it without one."
    if not (config.get("Entrypoint") or config.get("Cmd")):
        return "its configuration cannot be read. Build it again."
    return None


def _archive(tag: str, config: bytes, layers: list[Path]) -> Iterator[bytes]:
    """The layout that every engine loads, streamed so that no second copy is written."""
    config_name = f"{hashlib.sha256(config).hexdigest()}.json"
    manifest = [{"Config": config_name, "RepoTags": [tag], "Layers": [f"{layer.name}.tar" for layer in layers]}]
    for name, content in ((config_name, config), ("manifest.json", json.dumps(manifest).encode())):
        yield _header(name, len(content)) + content + _padding(len(content))
    for layer in dict.fromkeys(layers):
        size = layer.stat().st_size
        yield _header(f"{layer.name}.tar", size)
        with layer.open("rb") as file:
            while chunk := file.read(2**20):
                yield chunk
        if _padding(size):
            yield _padding(size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf()


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
