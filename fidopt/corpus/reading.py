"""Reads one case from its provider's files, checks it, and brings it into the corpus's conventions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.corpus.cases import image_of, kind_of
from fidopt.corpus.checksums import label_ids
from fidopt.corpus.landmarks import paired, world_points
from fidopt.corpus.layouts import find_file, patterns_of
from fidopt.imaging.chunks import LazyVoxels, mapped
from fidopt.imaging.geometry import Grid, Volume, reorder_onto
from fidopt.imaging.point_files import PointFile, read_point_file
from fidopt.imaging.provided import is_picture, read_provided


@dataclass(frozen=True)
class Content:
    """A case's files, by role."""

    volumes: dict[str, Volume] = field(default_factory=dict)
    landmarks: dict[str, NDArray[np.float64]] = field(default_factory=dict)


class CaseProblems(Exception):
    """Each of its arguments is one problem."""


def read_case(descriptor: Descriptor, root: Path, case_id: str) -> Content:
    content, problems = Content(), list[str]()
    point_files: dict[str, PointFile] = {}
    # The images come first, since everything else is checked against their grids.
    for role, patterns in sorted(patterns_of(descriptor).items(), key=lambda item: kind_of(item[0]) != "image"):
        with _noting(problems, case_id):
            paths = [find_file(root, pattern, case_id) for pattern in patterns]
            if kind_of(role) == "image":
                content.volumes[role] = _read_image(descriptor, role, paths)
                continue
            with _naming(paths[0]):
                image = content.volumes.get(image_of(role))
                if kind_of(role) != "landmarks":
                    volume = _read_labels(descriptor, role, paths[0])
                    content.volumes[role] = _placed(volume, image, content, paths[0]) if image else volume
                elif image:
                    points = read_point_file(paths[0], descriptor.dimension)
                    point_files[role] = replace(points, points=world_points(points, descriptor, image.grid))
    with _noting(problems, case_id):
        if len(point_files) == 2:
            content.landmarks.update(paired(point_files))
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


def _read_volume(descriptor: Descriptor, path: Path, *, labels: bool = False, channels: bool = False) -> Volume:
    dimension, unit, large = descriptor.dimension, descriptor.unit, descriptor.large
    volume = read_provided(path, dimension, unit=unit, labels=labels, channels=channels, lazy=large)
    grid, spacing = volume.grid, descriptor.source and descriptor.source.spacing
    if unit == "px":
        grid = Grid(grid.size, (1.0, 1.0), (0.0, 0.0), (1.0, 0.0, 0.0, 1.0))
    elif is_picture(path) and spacing:
        grid = replace(grid, spacing=spacing)
    elif is_picture(path) and not labels:
        mend = ', or say "unit": "px"' if dimension == 2 else ""
        raise Refusal(f'Its format gives no pixel size that can be trusted. Give it as "source.spacing"{mend}.')
    if large and not np.allclose(grid.axes, np.eye(dimension), atol=1e-6):
        raise Refusal('The axes of a "large" image must be the world\'s (LPS). Reorient it, or remove "large".')
    return Volume(volume.voxels, grid)


def _read_image(descriptor: Descriptor, role: str, paths: list[Path]) -> Volume:
    channels = descriptor.channels if role == "image" else ()
    parts: list[Volume] = []
    for path in paths:
        with _naming(path):
            part = _read_volume(descriptor, path, channels=bool(channels))
            expected = len(channels) // len(paths) or 1
            in_colour = descriptor.dimension == 2 and not channels and role != "target"
            if part.components != expected and not in_colour:
                mend = "Give one value a voxel." if role != "image" else 'Name each component in "channels".'
                raise Refusal(f"It has {part.components} values a voxel, where {expected} are expected. {mend}")
            parts.append(reorder_onto(part, parts[0].grid) if parts else part)
    if len(parts) == 1:
        return parts[0]
    stacked = LazyVoxels(
        (*parts[0].grid.shape, len(parts)),
        np.result_type(*(part.voxels.dtype for part in parts)),
        lambda box: np.stack([part.voxels[box[:-1]] for part in parts], axis=-1)[..., box[-1]],
    )
    return Volume(stacked if descriptor.large else stacked[...], parts[0].grid)


def _read_labels(descriptor: Descriptor, role: str, path: Path) -> Volume:
    """A mask as 0 and 1, and a label map in the smallest unsigned type that holds it."""
    volume = _read_volume(descriptor, path, labels=True)
    if volume.components > 1:
        raise Refusal("It is in colour, where each voxel must hold one whole number. Save its ids.")
    values = label_ids(volume)
    if len(wrong := values[(values != np.rint(values)) | (values < 0) | (values > np.iinfo(np.uint32).max)]):
        raise Refusal(
            f"It holds values such as {wrong[0]:g}, which are not whole numbers from 0. "
            "If it was resampled, do that by nearest neighbour."
        )
    if kind_of(role) != "labels":
        if kind_of(role) == "mask" and not values.any():
            raise Refusal('It is empty. Mend it, or leave the case out with "exclude".')
        return Volume(mapped(volume.voxels, lambda voxels: voxels != 0, np.uint8), volume.grid)
    truth, ids = descriptor.truth, {int(value) for value in values} - {0}
    main = role.endswith("labels") and role.count("_") < 2
    dropped = sorted(ids & set(truth.unscored_labels)) if main else []
    if main and truth.labels and (unknown := sorted(ids - set(truth.labels) - set(dropped))):
        raise Refusal(
            f'It holds the ids {unknown[:20]}, which "truth.labels" does not name. '
            'Name them there, or list them in "truth.unscored_labels".'
        )
    dtype = np.min_scalar_type(max(ids - set(dropped), default=0))
    return Volume(
        mapped(volume.voxels, lambda v: np.where(np.isin(v, dropped), 0, v) if dropped else v, dtype), volume.grid
    )


def _placed(volume: Volume, image: Volume, content: Content, path: Path) -> Volume:
    """On its image's grid. The mask of a synthesis pair may be on either's."""
    if is_picture(path) and volume.grid.size == image.grid.size:
        return Volume(volume.voxels, image.grid)
    try:
        return reorder_onto(volume, image.grid)
    except Refusal as refusal:
        if target := content.volumes.get("target"):
            return _placed(volume, target, Content(), path)
        raise Refusal(f"It is not on its image's grid. {refusal} Resample it by nearest neighbour.") from None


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
