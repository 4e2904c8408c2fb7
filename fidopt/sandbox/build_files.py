"""The files that go into an image, and the name that their content gives it."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from fidopt.contracts.locations import cache_folder, shipped

Context = Mapping[str, Path]
"""A build's files, by their names in it."""

_PACKAGES = {
    "fidopt": "fidopt",
    "fidopt_evaluation": "evaluation/fidopt_evaluation",
    "fidopt_server": "server/fidopt_server",
}
_SHIPPED = ("algorithm-template", "datasets", "docker", "evaluator-template", "methods")


def own_folders() -> dict[str, Path]:
    """Where fidopt is installed, by each folder's name in a checkout."""
    folders = {name: shipped(name) for name in _SHIPPED}
    for package, name in _PACKAGES.items():
        spec = find_spec(package)
        assert spec and spec.origin
        folders[name] = Path(spec.origin).parent
    return folders


def own_context() -> Context:
    """The installed files, laid out as in a checkout however they were installed."""
    context = {"pyproject.toml": shipped("pyproject.toml")}
    for name, folder in own_folders().items():
        context |= folder_context(folder, name)
    return {name: path for name, path in context.items() if not name.startswith("fidopt/shipped/")}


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
            digest.update(repr((name, file_mode(path), hashlib.file_digest(file, "sha256").hexdigest())).encode())
    return f"{repository}:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def build_lock(name: str) -> Iterator[None]:
    """Two commands that need the same image build it once."""
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"image-{name.replace('/', '-')}.lock"):
        yield


def file_mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
