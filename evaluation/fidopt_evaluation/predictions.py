"""One case's outputs, read with distrust. `accept`, `score` and `draw` all read them here."""

import json
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fidopt.contracts.acceptance import NNUNET_FILE, OTHER_ENDINGS, SEVERAL_FILES, ZFP_FIELD
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import FIELD_FILE, LABELS_FILE, TERMINOLOGY_FILE
from fidopt.contracts.runs import Cause, Failure
from fidopt.imaging.declared import plain_name
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.label_maps import (
    LARGEST_ID,
    label_ids,
    names_of_segments,
    overlaps_among,
    with_declared_names,
    with_ids_of,
)
from fidopt.imaging.nifti import read_header
from fidopt.imaging.outputs import (
    Expected,
    check_displacements,
    field_reading,
    is_niftyreg_spline,
    read_field,
    read_labels,
    read_voxel_field,
)

_LARGEST_TERMINOLOGY = 4 << 20
_LONGEST_NAME = 200
_LONGEST_DETAIL = 1000


class BadOutput(Exception):
    """The participant's fault. It fails one case, where a `Refusal` stops the evaluation."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.failure = Failure(cause=cause, detail=detail[:_LONGEST_DETAIL].encode(errors="replace").decode())


@dataclass(frozen=True)
class Prediction:
    volume: Volume
    names: Mapping[int, str] | None = None
    """For a label map, the terminology."""
    overlaps: Mapping[int, Sequence[int]] | None = None
    """For a label map, the ids that stand for several structures at once, each with the ids of these."""
    reading: str | None = None
    """For a field, the convention by which it was read."""


@contextmanager
def reading(folder: Path, name: str) -> Iterator[Path]:
    """The path of an output that is no link and lies behind none. Refusals inside fail the case, and name the file."""
    path = folder
    for part in Path(name).parts:
        path /= part
        if not path.is_symlink() and not path.exists():
            raise BadOutput(Cause.NO_OUTPUT, f"{name} is missing.")
        if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise BadOutput(Cause.INVALID_OUTPUT, f"{name}: It is a link or a device. Write a plain file.")
    try:
        yield path
    except Refusal as refusal:
        raise BadOutput(Cause.INVALID_OUTPUT, f"{name}: {refusal}" if name else str(refusal)) from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise BadOutput(Cause.INVALID_OUTPUT, f"{name}: It cannot be read: {error.strerror}.") from None


def saved_as(folder: Path, name: str, expected: Expected) -> str:
    """The name of an image output: that of its NIfTI file, unless it was saved in another format instead."""
    endings = (*OTHER_ENDINGS, SEVERAL_FILES) if expected.any_format else ()
    names = [name, *(name.removesuffix(".nii.gz") + ending for ending in endings)]
    return next((each for each in names if os.path.lexists(folder / each)), name)


def _plain_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.is_symlink())


def read_world_field(folder: Path, expected: Expected) -> Prediction:
    name = ZFP_FIELD if (folder / ZFP_FIELD).exists() else saved_as(folder, FIELD_FILE, expected)
    with reading(folder, name) as path:
        if name == ZFP_FIELD:
            from fidopt.imaging import zfp

            field = Prediction(zfp.read_field(path, expected), reading="ZFP, along LPS axes")
        elif name.endswith(SEVERAL_FILES) or (name == FIELD_FILE and is_niftyreg_spline(read_header(path))):
            from fidopt.imaging.transforms import read_transforms

            volume, convention = read_transforms(_plain_files(path) if path.is_dir() else [path], expected)
            field = Prediction(volume, reading=convention)
        else:
            field = Prediction(read_field(path, expected), reading=field_reading(path))
        check_displacements(field.volume, expected)
    return field


def read_field_in_voxels(folder: Path, fixed: Grid, moving: Grid) -> Prediction:
    with reading(folder, "DVF.npz" if (folder / "DVF.npz").exists() else FIELD_FILE) as path:
        field = read_voxel_field(path, fixed, moving)
        check_displacements(field, Expected(fixed, moving=moving))
    return Prediction(field)


def read_segmentation(folder: Path, expected: Expected, fallback: Mapping[int, str] | None = None) -> Prediction:
    """The folder's terminology names its ids. Without one, `fallback` does, with any names that the file declares."""
    with reading(folder, saved_as(folder, LABELS_FILE, expected)) as path:
        known = set(map(plain_name, (fallback or {}).values()))
        # One file in a case's folder is a mask if it is named after a structure, and otherwise a label map.
        if (
            path.is_dir()
            and len(files := _plain_files(path)) == 1
            and plain_name(files[0].name.split(".")[0]) not in known
        ):
            path = files[0]
        labels = read_labels(path, expected)
        if not labels.numbered:
            names = names_of_segments([each for each in labels.segments if _is_named(each.value, each.name)], known)
            source = "the file"
        elif fallback is None or (folder / TERMINOLOGY_FILE).exists():
            names, source = _read_terminology(folder), TERMINOLOGY_FILE
        else:
            own = {each.value: each.name for each in labels.segments}
            declared = (own or _read_nnunet_names(folder)).items()
            names = with_declared_names(fallback, {each: name for each, name in declared if _is_named(each, name)})
            source = f"the dataset's labels, which stand in for a missing {TERMINOLOGY_FILE}"
        labels = with_ids_of(replace(labels, segments=()) if labels.numbered else labels, names, overlapping=True)
        ids = label_ids(labels)
        overlaps = overlaps_among(ids, names)
        if unknown := [str(each) for each in ids if each not in names and each not in overlaps]:
            listed = ", ".join(unknown[:20]) + (f" and {len(unknown) - 20} more" if len(unknown) > 20 else "")
            raise Refusal(f"It holds ids that are not named in {source}: {listed}. Name each id in {TERMINOLOGY_FILE}.")
    return Prediction(labels, names, overlaps)


def _is_named(label: int, name: str) -> bool:
    return 0 < label <= LARGEST_ID and 0 < len(name.strip()) <= _LONGEST_NAME and name.isprintable()


def _read_nnunet_names(folder: Path) -> dict[int, str]:
    """nnU-Net copies the description of its training data among its predictions. Regions name no single id."""
    if not (folder / NNUNET_FILE).exists():
        return {}
    with reading(folder, NNUNET_FILE) as path:
        described = read_json(path, _LARGEST_TERMINOLOGY)
    labels = described.get("labels") if isinstance(described, dict) else None
    if not isinstance(labels, dict) or not all(isinstance(each, int) for each in labels.values()):
        return {}
    return {each: name for name, each in labels.items()}


def read_json(path: Path, largest: int, **options: Any) -> Any:
    if path.stat().st_size > largest:
        raise Refusal(f"It is larger than {largest >> 20} MiB.")
    try:
        return json.loads(path.read_bytes(), **options)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"It is not valid JSON: {error}.") from None


def _read_terminology(folder: Path) -> dict[int, str]:
    with reading(folder, TERMINOLOGY_FILE) as path:
        # Pairs, since a dictionary would hide an id that is given twice.
        pairs = read_json(path, _LARGEST_TERMINOLOGY, object_pairs_hook=tuple)
        form = 'It must map ids to names, as in {"1": "spleen", "2": "kidney_right"}'
        if not isinstance(pairs, tuple):
            raise Refusal(f"{form}.")
        names: dict[int, str] = {}
        for key, name in pairs:
            is_id = key.strip().isdecimal() and len(key) < 20 and int(key.strip()) <= LARGEST_ID
            if not is_id or not isinstance(name, str) or not 0 < len(name.strip()) <= _LONGEST_NAME:
                raise Refusal(f"{form}, but the entry {key[:40]!r} does not.")
            if not name.strip().isprintable():
                raise Refusal(f"The name of id {key} holds characters that cannot be printed.")
            if names.setdefault(int(key.strip()), name.strip()) != name.strip():
                raise Refusal(f"It gives id {key} two names. Keep one.")
    return {each: name for each, name in names.items() if each}
