"""Writes the shipped templates for `fidopt new`: an algorithm, a method, or an evaluator with simulated cases."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import METHOD_FILE, check_method_name
from fidopt.contracts.tasks import Task

_ALGORITHM = shipped("algorithm-template")
_CONTAINER_FILES = ("Dockerfile", ".dockerignore", "README.md")


def write_algorithm(folder: Path, task: Task, *, torch: bool = False) -> None:
    _write(folder, _template_files(task, "torch" if torch else None))
    readme = folder / "README.md"
    readme.write_bytes(readme.read_bytes().replace(b"--task TASK", f"--task {task}".encode()))


def write_method(folder: Path, task: Task) -> None:
    name = folder.resolve().name
    check_method_name(name)
    _write(
        folder, {name: file for name, file in _template_files(task, "method").items() if name not in _CONTAINER_FILES}
    )
    description = {
        "title": name,
        "summary": "",
        "task": task,
        "device": "cpu",
        "version": "0.1",
        "licence": "Apache-2.0",
    }
    write_document(folder / METHOD_FILE, description)


def _template_files(task: Task, option: str | None) -> dict[str, Path]:
    """An option's files replace the plain ones of the same name. Other tasks' files are left out."""
    layers = [_ALGORITHM, *([_ALGORITHM / "options" / option] if option else [])]
    others = {f"{other}.py" for other in Task if other is not task}
    return {
        file.name: file for layer in layers for file in layer.iterdir() if file.is_file() and file.name not in others
    }


def _write(folder: Path, files: Mapping[str, Path]) -> None:
    """Not with the source's permissions: an installed copy may be read-only, or have lost the right to execute."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        (folder / name).write_bytes(file.read_bytes())
        if file.suffix == ".sh":
            (folder / name).chmod(0o755)


_SHAPE = (16, 24, 24)
_SPACING = (1.5, 1.5, 3.0)


def write_evaluator(folder: Path) -> str:
    """Gives the name of its image and of its challenge."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refusal(f"{folder} exists already. Choose another folder.")
    name = "-".join(re.findall("[a-z0-9]+", folder.resolve().name.lower()))[:64].strip("-") or "evaluator"
    folder.mkdir(parents=True, exist_ok=True)
    for file in filter(Path.is_file, shipped("evaluator-template").iterdir()):
        text = file.read_text(encoding="utf-8")
        # Quoted, since YAML would read a name such as `no` or `010` as something else.
        named = text.replace("NAME", f'"{name}"' if file.suffix == ".yml" else name)
        (folder / file.name).write_text(named, encoding="utf-8", newline="\n")
    (folder / ".dockerignore").write_text("cases\ntruth\nsample\n")
    for number, radius in enumerate((5, 6, 7), 1):
        _write_case(folder, f"case-{number}.mha", radius)
    return name


def _write_case(folder: Path, name: str, radius: int) -> None:
    import SimpleITK as sitk

    distance = np.linalg.norm(np.indices(_SHAPE).T - np.array(_SHAPE) / 2, axis=-1).T
    noise = np.random.default_rng(radius).normal(0, 10, _SHAPE)
    contents = {
        "cases": (100 * (distance <= radius) + noise).astype(np.int16),
        "truth": (distance <= radius).astype(np.uint8),
        "sample": (distance <= radius - 1).astype(np.uint8),
    }
    for part, voxels in contents.items():
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing(_SPACING)
        (folder / part).mkdir(exist_ok=True)
        sitk.WriteImage(image, folder / part / name, useCompression=True)
