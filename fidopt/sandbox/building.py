"""Builds an image from files on this machine, through the engine's API alone."""

import collections
import contextlib
import hashlib
import os
import re
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from filelock import FileLock

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.sandbox.engine import Engine, connect, engine_faults, find_image

Context = Mapping[str, Path]
"""A build's files, by their names in it."""

# How this machine reaches packages. They do not change what is built, so they are no part of a tag.
_NETWORK_VARIABLES = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    "PIP_INDEX_URL",
)
_COLOUR = re.compile(r"\x1b\[\d+m")


def folder_context(folder: Path, name: str) -> dict[str, Path]:
    """The files of a folder, without Python's caches and hidden folders, as they are named under `name`."""
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [child for child in folders if child != "__pycache__" and not child.startswith(".")]
        for path in (Path(parent, child) for child in names):
            files[(name / path.relative_to(folder)).as_posix()] = path
    return files


def content_tag(repository: str, context: Context, *ingredients: str) -> str:
    digest = hashlib.sha256(repr(ingredients).encode())
    for name, path in sorted(context.items()):
        with path.open("rb") as file:
            digest.update(repr((name, _mode(path), hashlib.file_digest(file, "sha256").hexdigest())).encode())
    return f"{repository}:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def build_lock(name: str) -> Iterator[None]:
    """Two commands that need the same image build it once."""
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"image-{name.replace('/', '-')}.lock"):
        yield


def ensure_image(
    tag: str,
    context: Context,
    *,
    dockerfile: str = "Dockerfile",
    stage: str | None = None,
    arguments: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> str:
    """Builds the image unless the engine has that tag. A step that fails is a `Refusal` with the end of its output."""
    with connect() as engine:
        if find_image(engine, tag):
            return tag
        with build_lock(tag.partition(":")[0]), tempfile.TemporaryFile() as packed:
            if not find_image(engine, tag):
                print(f"Building the image {tag}.", file=sys.stderr)
                _pack(context, packed)
                _build(engine, tag, packed, dockerfile, stage, arguments or {}, labels or {})
    return tag


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


def _pack(context: Context, packed: IO[bytes]) -> None:
    """Owners, times and the umask are left out, so that the engine's cache of layers depends on content alone."""
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in sorted(context.items()):
            with path.open("rb") as file:
                member = tarfile.TarInfo(name)
                member.size, member.mode = os.fstat(file.fileno()).st_size, _mode(path)
                member.mtime = 946_684_800  # A wheel, being a zip file, cannot hold a date before 1980.
                archive.addfile(member, file)
    packed.seek(0)


def _build(
    engine: Engine,
    tag: str,
    packed: IO[bytes],
    dockerfile: str,
    stage: str | None,
    arguments: Mapping[str, str],
    labels: Mapping[str, str],
) -> None:
    network = {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}
    ending: collections.deque[str] = collections.deque(maxlen=40)
    with engine_faults(f"build {tag}"):
        for event in engine.build(
            fileobj=packed,
            custom_context=True,
            dockerfile=dockerfile,
            target=stage,
            tag=tag,
            buildargs=network | dict(arguments),
            labels=dict(labels) or None,
            network_mode="host",  # A proxy or a name server on this machine's loopback must be in reach.
            forcerm=True,
            rm=True,
            decode=True,
        ):
            ending.extend(filter(str.strip, _COLOUR.sub("", event.get("stream", "")).splitlines()))
            if "error" in event:
                raise Refusal("\n".join([f"The image {tag} could not be built:", *ending, event["error"]]))
