"""Builds images through the engine's API: our own, each method's on top of it, and those of docker-compose.yml."""

import collections
import contextlib
import gzip
import os
import re
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import docker

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import METHOD_LABEL
from fidopt.sandbox.archives import LARGEST_IMAGE, SavedImage, unpack_image
from fidopt.sandbox.base import PLATFORM, MethodSource, SandboxFault
from fidopt.sandbox.build_files import Context, build_lock, content_tag, file_mode, folder_context, own_context
from fidopt.sandbox.docker.debian import also_latest, debian_base_tag, ensure_debian_base
from fidopt.sandbox.docker.engine import (
    ENGINE_ERRORS,
    Engine,
    api_url,
    connect,
    engine_faults,
    find_image,
    has_containerd_store,
    holds_for_platform,
    own_container,
    platform_of,
    tags_of,
)

PUBLIC_BASE = "python:3.11-slim-bookworm"
REPOSITORY = "fidopt"

_REGISTRY_SECONDS = 10
_LABEL = "org.fidopt.image"
_BUILT_TAG = re.compile(r"fidopt(-method-\w+)?:[0-9a-f]{16}")
_KEEP_SECONDS = 14 * 24 * 3600
# How this machine reaches packages. They do not change what is built, so they are no part of a tag.
_NETWORK_VARIABLES = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    "PIP_INDEX_URL",
)
_NO_EMULATION = (
    f"Images are built for {PLATFORM}, which this engine cannot run. Turn on its emulation (Rosetta in Docker Desktop, "
    "or the package qemu-user-static on Linux), or set FIDOPT_RUNTIME=process to run methods without containers."
)
_COLOUR = re.compile(r"\x1b\[\d+m")


class Builder:
    """What the commands that make and send images need of Docker."""

    def holds(self, name: str) -> bool:
        """False also when no engine answers."""
        with contextlib.suppress(SandboxFault), connect() as engine:
            return find_image(engine, name) is not None
        return False

    def build_method(self, method: MethodSource) -> str:
        return build_method(method)

    def build_base(self, *, mirror: str | None = None, again: bool = False) -> str:
        """The tag of an image, made from Debian's packages, that stands in for the public Python image."""
        return ensure_debian_base(mirror=mirror, again=again)

    def build_service(self, name: str, base: str) -> str:
        """The tag of docker-compose.yml's `postgres` or `proxy` image, built on that base."""
        context = {path.name: path for path in shipped("docker").glob(f"{name}*")}
        tag = content_tag(f"fidopt-{name}", context, _id_of(base))
        return also_latest(ensure_image(tag, context, dockerfile=f"{name}.Dockerfile", arguments={"BASE_IMAGE": base}))

    def save(self, name: str, archive: Path) -> None:
        """Writes what `docker save | gzip` does. The archive appears only when it is complete."""
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_name(f".{archive.name}.partial")
        try:
            with (
                partial.open("wb") if archive.suffix == ".tar" else gzip.open(partial, "wb", compresslevel=1) as file,
                connect() as engine,
                engine_faults(f"save {name}"),
            ):
                for chunk in engine.get_image(name):
                    file.write(chunk)
            partial.replace(archive)
        finally:
            partial.unlink(missing_ok=True)

    def unpack(self, name: str, folder: Path, *, largest: int = LARGEST_IMAGE) -> SavedImage:
        """`unpack_image` for an image in the engine."""
        with connect() as engine, engine_faults(f"save {name}"):
            if (image := find_image(engine, name)) is None:
                raise Refusal(f"{name} is neither a file nor an image in Docker. `docker images` lists the images.")
            address = api_url(engine, f"images/{image['Id']}/get")
            with engine.get(address, stream=True, timeout=engine.timeout) as answer:
                answer.raise_for_status()
                return unpack_image(answer.raw, folder, largest=largest)


def ensure_base_image() -> str:
    """FIDOPT_BASE_IMAGE; else a base that the engine holds; else the public one; else one from Debian's packages."""
    with connect() as engine:
        if named := os.environ.get("FIDOPT_BASE_IMAGE"):
            return _require(engine, named, "FIDOPT_BASE_IMAGE")
        for held in (debian_base_tag(), PUBLIC_BASE):
            if holds_for_platform(engine, held):
                return held
        if _pull(engine, PUBLIC_BASE):
            return PUBLIC_BASE
    return ensure_debian_base()


def ensure_own_image() -> str:
    """FIDOPT_IMAGE; else the image that we run in; else one built from the installed files, tagged by their content."""
    with connect() as engine:
        if named := os.environ.get("FIDOPT_IMAGE"):
            return _require(engine, named, "FIDOPT_IMAGE")
        container = own_container(engine)
        if container and _LABEL in (container["Config"]["Labels"] or {}) and _keep(engine, container["Image"]):
            return container["Image"]
        base = ensure_base_image()
        base_id = _id_of(base)
        if find_image(engine, tag := content_tag(REPOSITORY, own_context(), base_id)):
            return tag
        # From a copy, so that the tag is true of the image even while somebody edits a checkout.
        with build_lock("own-source"), tempfile.TemporaryDirectory() as folder:
            context = _copy(own_context(), Path(folder))
            tag = content_tag(REPOSITORY, context, base_id)
            ensure_image(tag, context, dockerfile="docker/Dockerfile", arguments={"BASE_IMAGE": base})
        _remove_old_builds(engine, keep=tag)
        return tag


def build_method(method: MethodSource) -> str:
    """The tag of a method's image, built by the one Dockerfile that serves them all. Variants share every layer."""
    base, chosen = ensure_own_image(), method.chosen
    arguments = {
        "BASE_IMAGE": base,
        "NAME": chosen.name,
        "VARIANT": chosen.variant or "",
        "SETTINGS": chosen.settings or "",
    }
    label = chosen.method.model_dump_json(exclude_defaults=True)
    with tempfile.TemporaryDirectory() as copy:
        method.copy_to(Path(copy))
        context = folder_context(Path(copy), f"opt/methods/{chosen.name}")
        context |= {"Dockerfile": shipped("docker") / "method.Dockerfile", "opt/entry_point.py": method.entry_point}
        name = "".join(letter for letter in chosen.name.lower() if letter.isalnum())
        tag = content_tag(f"fidopt-method-{name}", context, _id_of(base), label, *arguments.values())
        stage = "variant" if chosen.variant or chosen.settings else "method"
        return ensure_image(tag, context, stage=stage, arguments=arguments, labels={METHOD_LABEL: label})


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


def _pack(context: Context, packed: IO[bytes]) -> None:
    """Owners, times and the umask are left out, so that the engine's cache of layers depends on content alone."""
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in sorted(context.items()):
            with path.open("rb") as file:
                member = tarfile.TarInfo(name)
                member.size, member.mode = os.fstat(file.fileno()).st_size, file_mode(path)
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
    # The library would ask every configured credential helper for all its passwords, and fail if one is missing or
    # locked. The base image is in the engine by now, so the build needs none. There is no public switch for this.
    engine._set_auth_headers = lambda headers: None
    with engine_faults(f"build {tag}"):
        for event in engine.build(
            fileobj=packed,
            custom_context=True,
            dockerfile=dockerfile,
            target=stage,
            platform=PLATFORM,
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
                lines = [f"The image {tag} could not be built:", *ending, event["error"]]
                raise Refusal("\n".join([*lines, *([_NO_EMULATION] if "exec format error" in str(lines) else [])]))


def _id_of(name: str) -> str:
    with connect() as engine:
        if (image := find_image(engine, name)) is None:
            raise SandboxFault(f"The Docker engine has no image {name}.")
    return image["Id"]


def _keep(engine: Engine, image_id: str) -> bool:
    """Keeps the image that we run in. False if it has gone already.

    The containerd store deletes an image when a new build takes its name, even while a container runs in it.
    """
    if not find_image(engine, image_id):
        return False
    with engine_faults("name the image that fidopt runs in"):
        if has_containerd_store(engine.info()):
            version = image_id.removeprefix("sha256:")[:16]
            engine.tag(image_id, REPOSITORY, version)
            _remove_old_builds(engine, keep=f"{REPOSITORY}:{version}")
    return True


def _copy(context: Context, folder: Path) -> Context:
    return {name: Path(shutil.copy(path, folder / str(number))) for number, (name, path) in enumerate(context.items())}


def _remove_old_builds(engine: Engine, keep: str) -> None:
    """Removes old builds of our image and of methods. Recent ones stay: another command may still be using them."""
    with engine_faults("list its images"):
        for image in engine.images(filters={"label": _LABEL}):
            for tag in tags_of(image):
                if tag != keep and _BUILT_TAG.fullmatch(tag) and image["Created"] < time.time() - _KEEP_SECONDS:
                    with contextlib.suppress(docker.errors.APIError):  # A container uses it.
                        engine.remove_image(tag)


def _require(engine: Engine, image: str, variable: str) -> str:
    if not (holds_for_platform(engine, image) or _pull(engine, image)):
        held = find_image(engine, image)
        problem = f"is built for {platform_of(held)}" if held else "the Docker engine neither holds nor can pull"
        raise Refusal(
            f"{variable} names the image {image}, which {problem}. Load it for {PLATFORM}, or unset {variable}."
        )
    return image


def _pull(engine: Engine, image: str) -> bool:
    try:
        credentials = _credentials_for(image)
        # Behind a firewall that drops packets, a pull takes minutes to give up.
        with connect() as impatient:
            impatient.timeout = _REGISTRY_SECONDS
            impatient.inspect_distribution(image, auth_config=credentials)
        print(f"Pulling the image {image}.", file=sys.stderr)
        engine.pull(image, platform=PLATFORM, auth_config=credentials)
    except ENGINE_ERRORS:
        return False
    return holds_for_platform(engine, image)


def _credentials_for(image: str) -> dict[str, Any]:
    """Empty when the credential helper is missing or fails, since a public image can be pulled without."""
    with contextlib.suppress(docker.errors.DockerException):
        return docker.auth.load_config().resolve_authconfig(docker.auth.resolve_repository_name(image)[0]) or {}
    return {}
