"""Puts an uploaded image into the engine, under a name made from its own digest, and takes it out again."""

import contextlib
import hashlib
import json
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import docker

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.archives import LARGEST_IMAGE, Allowance, open_tar, unpack_image
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.engine import Engine, connect, engine_faults, find_image
from fidopt.sandbox.image_config import LARGEST_CONFIG, check_image_config

REPOSITORY = "fidopt-loaded"

# The engine would unpack a layer that starts like this, past our count of its size.
_COMPRESSED = (b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd")
_SKIPPABLE_ZSTD_FRAME = b"\x2a\x4d\x18"
_SMALLEST_FILE = 4096


def load_image(folder: Path, *, largest: int = LARGEST_IMAGE) -> str:
    """The id of the image in a folder that holds `config.json` and `layers/`, or one archive.

    A `Refusal` is the image's fault, a `SandboxFault` ours.
    """
    files = list(folder.iterdir())
    if len(files) == 1 and files[0].is_file() and files[0].name != "config.json":
        with tempfile.TemporaryDirectory(dir=folder.parent) as unpacked:
            unpack_image(files[0], Path(unpacked), largest=largest)
            return load_image(Path(unpacked), largest=largest)
    if not (folder / "config.json").is_file():
        raise Refusal("An image is one archive, or config.json with its layers. Send it again with `fidopt submit`.")
    with (folder / "config.json").open("rb") as file:
        config = file.read(LARGEST_CONFIG + 1)
    layers = [folder / "layers" / digest for digest in check_image_config(config).layers]
    _check_layers(layers, Allowance(largest))
    with connect() as engine:
        return _load(engine, _without_volumes(config), layers)


def remove_image(image_id: str) -> None:
    """Takes our name from an image. The engine then removes it, unless it has another name or a container."""
    with connect() as engine, engine_faults("remove an unused image"):
        for tag in (find_image(engine, image_id) or {}).get("RepoTags") or ():
            if tag.startswith(f"{REPOSITORY}:"):
                with contextlib.suppress(docker.errors.APIError):  # A container uses it, or it has just gone.
                    engine.remove_image(tag)


def _check_layers(layers: list[Path], allowance: Allowance) -> None:
    """The engine skips a layer that it holds, so naming another team's layer would otherwise be enough to get it."""
    sizes = {layer: _unpacked_size(layer) for layer in dict.fromkeys(layers)}
    allowance.spend(sum(sizes[layer] for layer in layers))


def _unpacked_size(layer: Path) -> int:
    what = f"The image's layer {layer.name[:12]}"
    if not layer.is_file():
        raise Refusal(f"{what} is missing. Send the image again.")
    with layer.open("rb") as file:
        start = file.peek(8)
        if start.startswith(_COMPRESSED) or start[1:4] == _SKIPPABLE_ZSTD_FRAME:
            raise Refusal(f"{what} is compressed. Send the image with `fidopt submit`, or as one archive.")
        if hashlib.file_digest(file, "sha256").hexdigest() != layer.name:
            raise Refusal(f"{what} does not match its digest. Send the image again.")
        file.seek(0)
        with open_tar(file, "r:", what) if start else contextlib.nullcontext() as archive:
            size = 0
            while archive and (member := archive.next()):
                size += max(member.size, _SMALLEST_FILE)
                archive.members.clear()  # type: ignore[attr-defined]
            return size


def _without_volumes(config: bytes) -> bytes:
    """What is written to a VOLUME escapes the limit on the writable layer. Without it, the same files are there."""
    document = json.loads(config)
    if not document["config"].pop("Volumes", None):
        return config
    return json.dumps(document).encode()


def _load(engine: Engine, config: bytes, layers: list[Path]) -> str:
    tag = f"{REPOSITORY}:{hashlib.sha256(config).hexdigest()}"
    problems = []
    with engine_faults("load an image"):
        if not find_image(engine, tag):
            events = engine.load_image(_archive(tag, config, layers))
            problems = [event["error"] for event in events if "error" in event]
        image = find_image(engine, tag)
        if image and image["Config"].get("Volumes"):
            engine.remove_image(tag)
            raise Refusal("The image declares a VOLUME in a way that Docker does not write. Build it without one.")
    if image:
        return image["Id"]
    if not problems or "no space left" in problems[0]:
        raise SandboxFault(f"The Docker engine could not load an image. {' '.join(problems)}")
    raise Refusal(f"Docker cannot load the image: {problems[0][:300]}")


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
