"""Reads one case from its provider's files, checks it, and brings it into the corpus's conventions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several
from fidopt.corpus.cases import image_of, kind_of
from fidopt.corpus.checksums import label_ids
from fidopt.corpus.landmarks import paired, world_points
from fidopt.corpus.layouts import find_file, patterns_of
from fidopt.imaging.chunks import LazyVoxels, mapped
from fidopt.imaging.declared import Provided
from fidopt.imaging.geometry import Volume, reorder_onto
from fidopt.imaging.label_maps import padded_onto, structure_ids, with_ids_of, with_whole_values
from fidopt.imaging.point_files import PointFile, read_point_file
from fidopt.imaging.provided import read_provided
from fidopt.tasks import task_of


@dataclass(frozen=True)
class Content:
    """A case's files, by role."""

    volumes: dict[str, Volume] = field(default_factory=dict)
    landmarks: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Each ends where the cases that it is about can follow."""


class CaseProblems(Exception):
    """Each of its arguments is one problem."""


def read_case(descriptor: Descriptor, root: Path, case_id: str, files: Mapping[str, Path] | None = None) -> Content:
    """`files` gives each role's file, where the layout's patterns do not find it."""
    content, problems = Content(), list[str]()
    images: dict[str, Provided] = {}
    label_maps: dict[str, Provided] = {}
    point_files: dict[str, PointFile] = {}
    # The images come first, since everything else is checked against their grids.
    for role, patterns in sorted(patterns_of(descriptor).items(), key=lambda item: kind_of(item[0]) != "image"):
        with _noting(problems, case_id):
            paths = [files[role]] if files else [find_file(root, pattern, case_id) for pattern in patterns]
            if kind_of(role) == "image":
                content.volumes[role] = images[role] = _read_image(descriptor, role, paths)
                content.warnings.extend(f'"{role}": {warning}' for warning in images[role].warnings)
                continue
            with _naming(paths[0]):
                image = images.get(image_of(role))
                if kind_of(role) != "landmarks":
                    # Where the descriptor names no ids, the fixed image's file does so for the moving image's.
                    fixed = label_maps.get(role.replace("moving", "fixed", 1))
                    labels = _read_labels(descriptor, role, paths[0], image, fixed)
                    label_maps[role] = labels = _placed(labels, image, images.get("target")) if image else labels
                    content.volumes[role] = labels
                    content.warnings.extend(f'"{role}": {warning}' for warning in labels.warnings)
                elif image:
                    points = read_point_file(paths[0], descriptor.dimension)
                    world = world_points(points, descriptor, image.grid, image.plane)
                    point_files[role] = replace(points, points=world)
    with _noting(problems, case_id):
        if len(point_files) == 2:
            ours, theirs, warnings = paired(point_files["fixed_landmarks"], point_files["moving_landmarks"])
            content.landmarks.update(fixed_landmarks=ours, moving_landmarks=theirs)
            content.warnings.extend(warnings)
    with _noting(problems, case_id):
        _check_pair(descriptor, content)
    if problems:
        raise CaseProblems(*problems)
    return content


@contextmanager
def _noting(problems: list[str], case_id: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        problems.append(f"{case_id}: {refusal}")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(str(refusal) if str(path) in str(refusal) else f"{path}: {refusal}") from None
    except OSError as error:
        raise Refusal(f"{path}: It cannot be read: {error.strerror}.") from None


def _read_volume(descriptor: Descriptor, path: Path, **choices: Any) -> Provided:
    dimension, spacing = descriptor.dimension, descriptor.source.spacing if descriptor.source else None
    found = read_provided(path, dimension, unit=descriptor.unit, spacing=spacing, lazy=descriptor.large, **choices)
    if descriptor.large and not np.allclose(found.grid.axes, np.eye(dimension), atol=1e-6):
        raise Refusal('The axes of a "large" image must be the world\'s (LPS). Reorient it, or remove "large".')
    return found


def _read_image(descriptor: Descriptor, role: str, paths: list[Path]) -> Provided:
    channels = descriptor.channels if role == "image" else ()
    parts: list[Provided] = []
    for path in paths:
        with _naming(path):
            part = _read_volume(descriptor, path, channels=bool(channels))
            if part.no_spacing:
                other = ', or say "unit": "px"' if descriptor.dimension == 2 else ""
                raise Refusal(f'{part.no_spacing} Give it as "source.spacing"{other}.')
            expected = len(channels) // len(paths) or 1
            in_colour = descriptor.dimension == 2 and not channels and role != "target"
            if part.components != expected and not in_colour:
                fix = "Give one value a voxel." if role != "image" else 'Name each component in "channels".'
                held = f"{part.components} {part.components_are} a voxel"
                raise Refusal(f"It has {held}, where {expected} are expected. {fix}")
            parts.append(_with(part, reorder_onto(part, parts[0].grid)) if parts else part)
    if len(parts) == 1:
        return parts[0]
    stacked = LazyVoxels(
        (*parts[0].grid.shape, len(parts)),
        np.result_type(*(part.voxels.dtype for part in parts)),
        lambda box: np.stack([part.voxels[box[:-1]] for part in parts], axis=-1)[..., box[-1]],
    )
    warnings = tuple(dict.fromkeys(warning for part in parts for warning in part.warnings))
    return replace(parts[0], voxels=stacked if descriptor.large else stacked[...], warnings=warnings)


def _with(found: Provided, volume: Volume) -> Provided:
    return replace(found, voxels=volume.voxels, grid=volume.grid)


def _read_labels(
    descriptor: Descriptor, role: str, path: Path, image: Volume | None, fixed: Provided | None
) -> Provided:
    """A mask as 0 and 1, and a label map in the smallest unsigned type that holds it."""
    found = with_whole_values(_read_volume(descriptor, path, labels=True, onto=image.grid if image else None))
    truth, main = descriptor.truth, role.endswith("labels") and role.count("_") < 2
    if kind_of(role) == "labels":
        names = (main and truth.labels) or {each.value: each.name for each in (fixed.segments if fixed else ())}
        may_overlap = task_of(descriptor.task).writes_terminology
        found = with_ids_of(found, names, truth.unscored_labels if main else (), overlapping=may_overlap)
    elif len(found.segments) > 1:
        note = f"All its structures were taken together ({several([each.name for each in found.segments])})"
        voxels = found.read().max(axis=-1) if found.components > 1 else found.voxels
        found = replace(found, voxels=voxels, warnings=(*found.warnings, note))
    else:
        found = with_ids_of(replace(found, segments=()), {})
    values = label_ids(found)
    if len(wrong := values[(values != np.rint(values)) | (values < 0) | (values > np.iinfo(np.uint32).max)]):
        raise Refusal(
            f"It holds values such as {wrong[0]:g}, which are not whole numbers from 0. "
            "If it was resampled, do that by nearest neighbour."
        )
    if kind_of(role) != "labels":
        if kind_of(role) == "mask" and not values.any():
            raise Refusal('It is empty. Fix it, or leave the case out with "exclude".')
        return replace(found, voxels=mapped(found.voxels, lambda voxels: voxels != 0, np.uint8))
    ids = {int(value) for value in values} - {0}
    dropped = sorted(ids & set(truth.unscored_labels)) if main else []
    unknown = sorted(structure_ids(ids, truth.labels) - truth.named_ids - set(dropped))
    if main and truth.labels and unknown:
        called = "".join(
            f' It calls {each.value} "{each.name}".' for each in found.segments if each.value in unknown[:5]
        )
        raise Refusal(
            f'It holds the ids {unknown[:20]}, which "truth.labels" does not name.{called} '
            'Name them there, or list them in "truth.unscored_labels".'
        )
    dtype = np.min_scalar_type(max(ids - set(dropped), default=0))
    kept = mapped(found.voxels, lambda v: np.where(np.isin(v, dropped), 0, v) if dropped else v, dtype)
    return replace(found, voxels=kept)


def _placed(labels: Provided, image: Provided, target: Provided | None = None) -> Provided:
    """On its image's grid. The mask of a synthesis pair may be on either's."""
    same_size = labels.grid.size == image.grid.size
    if same_size and not labels.placed:
        differs = not labels.no_spacing and not np.allclose(labels.grid.spacing, image.grid.spacing, rtol=5e-3)
        note = ("It declares another spacing than its image, and was given the image's",)
        return replace(labels, grid=image.grid, warnings=labels.warnings + (note if differs and labels.metres else ()))
    try:
        return _with(labels, (padded_onto if labels.cropped else reorder_onto)(labels, image.grid))
    except Refusal as refusal:
        if target:
            return _placed(labels, target)
        if same_size:
            fix = "If it was drawn on this image voxel for voxel, save it with the image's geometry. Otherwise resample"
        elif labels.grid.size[::-1] == image.grid.size:
            fix = "Its axes may have been saved in reverse order. If they were not, resample"
        else:
            fix = "Resample"
        raise Refusal(f"It is not on its image's grid. {refusal} {fix} it by nearest neighbour.") from None


def _check_pair(descriptor: Descriptor, content: Content) -> None:
    volumes = content.volumes
    if {"image", "target"} <= set(volumes) and not descriptor.resample:
        try:
            for role in (role for role in ("target", "mask") if role in volumes):
                volumes[role] = reorder_onto(volumes[role], volumes["image"].grid)
        except Refusal as refusal:
            raise Refusal(
                f'The target is not on the image\'s grid. {refusal} Add "resample": "target" or "image" to the '
                'descriptor, and an "alignment" if the two are not aligned.'
            ) from None
    for fixed in (role for role in volumes if role.startswith("fixed_labels")):
        moving = volumes.get(fixed.replace("fixed", "moving", 1))
        if moving and not np.intersect1d(label_ids(volumes[fixed]), label_ids(moving)).any():
            raise Refusal(f'Its "{fixed}" share no id with the moving image\'s, so there is nothing to score.')
