"""Our one image: server, worker and evaluator, and the base of the catalogue's methods."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import docker
import requests

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.sandbox.building import Context, build_lock, content_tag, ensure_image, folder_context
from fidopt.sandbox.debian_images import debian_base_tag, ensure_debian_base
from fidopt.sandbox.engine import Engine, connect, engine_faults, find_image, own_container

PUBLIC_BASE = "python:3.11-slim-bookworm"
REPOSITORY = "fidopt"

_PACKAGES = {
    "fidopt": "fidopt",
    "fidopt_evaluation": "evaluation/fidopt_evaluation",
    "fidopt_server": "server/fidopt_server",
}
_SHIPPED = ("algorithm-template", "datasets", "docker", "evaluator-template", "methods")
_REGISTRY_SECONDS = 10
_LABEL = "org.fidopt.image"
_BUILT_TAG = re.compile(r"fidopt(-method-\w+)?:[0-9a-f]{16}")
_KEEP_SECONDS = 14 * 24 * 3600


def ensure_base_image() -> str:
    """FIDOPT_BASE_IMAGE; else a base that the engine holds; else the public one; else one from Debian's packages."""
    with connect() as engine:
        if named := os.environ.get("FIDOPT_BASE_IMAGE"):
            return _require(engine, named, "FIDOPT_BASE_IMAGE")
        for held in (debian_base_tag(), PUBLIC_BASE):
            if find_image(engine, held):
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
        if container and _LABEL in (container["Config"]["Labels"] or {}):
            return container["Image"]
        base = ensure_base_image()
        base_id = (find_image(engine, base) or {}).get("Id", "")
        if find_image(engine, tag := content_tag(REPOSITORY, own_context(), base_id)):
            return tag
        # From a copy, so that the tag is true of the image even while somebody edits a checkout.
        with build_lock("own-source"), tempfile.TemporaryDirectory() as folder:
            context = _copy(own_context(), Path(folder))
            tag = content_tag(REPOSITORY, context, base_id)
            ensure_image(tag, context, dockerfile="docker/Dockerfile", arguments={"BASE_IMAGE": base})
        _remove_old_builds(engine, keep=tag)
        return tag


def own_context() -> Context:
    """The installed files, laid out as in a checkout however they were installed."""
    context = {"pyproject.toml": shipped("pyproject.toml")}
    for package, name in _PACKAGES.items():
        spec = find_spec(package)
        assert spec and spec.origin
        context |= folder_context(Path(spec.origin).parent, name)
    for name in _SHIPPED:
        context |= folder_context(shipped(name), name)
    return {name: path for name, path in context.items() if not name.startswith("fidopt/shipped/")}


def _copy(context: Context, folder: Path) -> Context:
    return {name: Path(shutil.copy(path, folder / str(number))) for number, (name, path) in enumerate(context.items())}


def _remove_old_builds(engine: Engine, keep: str) -> None:
    """Of our image and of the methods' on it. Recent ones stay, since another command may be between two cases."""
    with engine_faults("list its images"):
        for image in engine.images(filters={"label": _LABEL}):
            for tag in image["RepoTags"] or ():
                if tag != keep and _BUILT_TAG.fullmatch(tag) and image["Created"] < time.time() - _KEEP_SECONDS:
                    with contextlib.suppress(docker.errors.APIError):  # A container uses it.
                        engine.remove_image(tag)


def _require(engine: Engine, image: str, variable: str) -> str:
    if not (find_image(engine, image) or _pull(engine, image)):
        raise Refusal(
            f"{variable} names the image {image}, which the Docker engine neither holds nor can pull. "
            f"Load that image, or unset {variable}."
        )
    return image


def _pull(engine: Engine, image: str) -> bool:
    try:
        # Behind a firewall that drops packets, a pull takes minutes to give up.
        with connect() as impatient:
            impatient.timeout = _REGISTRY_SECONDS
            impatient.inspect_distribution(image)
        print(f"Pulling the image {image}.", file=sys.stderr)
        engine.pull(image, platform="linux/amd64")
    except (docker.errors.DockerException, requests.RequestException):
        return False
    return find_image(engine, image) is not None
