"""Multiscale OME-Zarr stores. We write NGFF 0.5, and read 0.1 to 0.5.

NGFF holds a scale and a translation but no direction, so the direction is an attribute of ours beside it. Other viewers
ignore that attribute, and show the image along its own axes.
"""

import itertools
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, LazyVoxels, box_shape, boxes
from fidopt.imaging.declared import Provided, ReadOptions, common_unit
from fidopt.imaging.geometry import Grid, Volume, Voxels
from fidopt.imaging.zarr_arrays import create_array, open_array, read_metadata

STORE_SUFFIX = ".ome.zarr"
UNIT_NAMES = {
    "nm": "nanometer", "µm": "micrometer", "mm": "millimeter", "cm": "centimeter", "m": "meter", "km": "kilometer",
}  # fmt: skip

_DESCRIPTIONS = ("zarr.json", ".zattrs")
_CHUNK = {2: (1024, 1024), 3: (32, 256, 256)}
_COARSEST_SIDE = {2: 256, 3: 64}


def write_store(path: Path, volume: Volume, *, labels: bool, unit: str = "mm") -> None:
    """Writes block by block. Coarser levels hold means, or for `labels` samples, so that no label is invented."""
    grid, dimension = volume.grid, volume.grid.dimension
    axes = "c" * (len(volume.voxels.shape) > dimension) + "zyx"[-dimension:]
    levels: list[Grid] = []
    voxels = volume.voxels
    # The levels' translations are along the image's own axes, as a viewer that knows no direction needs them.
    level = replace(grid, direction=tuple(np.eye(dimension).flat))
    while True:
        array = path / str(len(levels))
        _write_level(array, voxels, axes)
        levels.append(level)
        if max(level.size) <= _COARSEST_SIDE[dimension]:
            break
        factors = _halving(level)
        level = _coarser(level, factors)
        voxels = _shrunk(_as_volume_axes(open_array(array), axes), level.shape, factors[::-1], labels)
    attributes = {"ome": _multiscales(levels, axes, unit), "fidopt": {"format": 1, "direction": list(grid.direction)}}
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (path / "zarr.json").write_text(json.dumps(group, indent=2, default=float))


def _write_level(path: Path, voxels: Voxels, axes: str) -> None:
    dimension = len(axes.lstrip("c"))
    shape, components = voxels.shape[:dimension], voxels.shape[dimension:]
    chunks = [_chunk_edge(length, edge) for length, edge in zip(shape, _CHUNK[dimension], strict=True)]
    array = create_array(path, (*components, *shape), voxels.dtype, [1] * len(components) + chunks, axes)
    for box in boxes(shape, [2 * edge for edge in chunks]):
        array[(..., *box)] = np.moveaxis(voxels[box], -1, 0) if components else voxels[box]


def _chunk_edge(length: int, edge: int) -> int:
    """A short axis is cut evenly, since the padding of its last chunk would be decoded too."""
    return edge if length > 8 * edge else math.ceil(length / math.ceil(length / edge))


def _halving(grid: Grid) -> tuple[int, ...]:
    """Halves the axes that are finely spaced, so that thick slices wait for the others to catch up."""
    finest = min(spacing for spacing, size in zip(grid.spacing, grid.size, strict=True) if size > 2)
    return tuple(2 if size > 2 and step < 2 * finest else 1 for step, size in zip(grid.spacing, grid.size, strict=True))


def _coarser(grid: Grid, factors: tuple[int, ...]) -> Grid:
    by = np.array(factors)
    size = tuple(math.ceil(length / factor) for length, factor in zip(grid.size, factors, strict=True))
    origin = grid.to_world((by - 1) / 2)
    return Grid(size, tuple((by * grid.spacing).tolist()), tuple(origin.tolist()), grid.direction)


def _shrunk(fine: Voxels, shape: tuple[int, ...], factors: tuple[int, ...], labels: bool) -> LazyVoxels:
    def read_box(box: Box) -> NDArray[Any]:
        voxels = np.empty(box_shape(box), fine.dtype)
        for part in boxes(voxels.shape[: len(shape)], _CHUNK[len(shape)]):
            under = [
                slice((side.start + within.start) * factor, (side.start + within.stop) * factor)
                for side, within, factor in zip(box, part, factors, strict=False)
            ]
            voxels[part] = _shrink(fine[(*under, *box[len(shape) :])], factors, labels)
        return voxels

    return LazyVoxels((*shape, *fine.shape[len(shape) :]), fine.dtype, read_box)


def _shrink(voxels: NDArray[Any], factors: tuple[int, ...], labels: bool) -> NDArray[Any]:
    if labels:
        return voxels[tuple(slice(None, None, factor) for factor in factors)]
    padding = [(0, length % factor) for length, factor in itertools.zip_longest(voxels.shape, factors, fillvalue=1)]
    if any(after for _, after in padding):
        voxels = np.pad(voxels, padding, mode="edge")
    corners = itertools.product(*([slice(start, None, factor) for start in range(factor)] for factor in factors))
    mean = voxels[next(corners)].astype(np.result_type(voxels.dtype, np.float32))
    for corner in corners:
        mean += voxels[corner]
    mean /= math.prod(factors)
    return mean if voxels.dtype.kind == "f" else np.rint(mean)


def _multiscales(levels: list[Grid], axes: str, unit: str) -> dict[str, Any]:
    space = {"type": "space"} | ({"unit": UNIT_NAMES[unit]} if unit in UNIT_NAMES else {})
    channel = axes.count("c")
    datasets = [
        {
            "path": str(number),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1.0] * channel + list(level.spacing[::-1])},
                {"type": "translation", "translation": [0.0] * channel + list(level.origin[::-1])},
            ],
        }
        for number, level in enumerate(levels)
    ]
    described = [{"name": name} | ({"type": "channel"} if name == "c" else space) for name in axes]
    return {"version": "0.5", "multiscales": [{"name": "image", "axes": described, "datasets": datasets}]}


@dataclass(frozen=True)
class _Store:
    axes: str
    """One letter for each stored axis: x, y, z, c, or t for any other."""
    space: list[dict[str, Any]]
    """What the store says of its axes x, y and z."""
    arrays: list[Path]
    grids: list[Grid]


def is_store(path: Path) -> bool:
    return any((path / name).is_file() for name in (*_DESCRIPTIONS, ".zgroup", ".zarray"))


def open_store(path: Path, level: int = 0) -> Volume:
    """The voxels stay on disk until they are sliced."""
    with _refusing(path):
        store = _describe(path)
        return Volume(_as_volume_axes(open_array(store.arrays[level]), store.axes), store.grids[level])


def store_grids(path: Path) -> list[Grid]:
    """The grid of each level, the finest first."""
    with _refusing(path):
        return _describe(path).grids


def read_store(path: Path, options: ReadOptions) -> Provided:
    """A store that anyone wrote, with what it says of its units."""
    with _refusing(path):
        store = _describe(_image_group(path))
        volume = Volume(_as_volume_axes(open_array(store.arrays[0]), store.axes), store.grids[0])
    grid = volume.grid
    metres, factors = common_unit([axis.get("unit") for axis in store.space])
    # A scale is compulsory, so writers give 1 and no unit where they know none.
    unsized = not metres and set(grid.spacing) == {1}
    spacing = np.multiply(grid.spacing, math.nan if unsized else factors)
    origin = np.multiply(grid.origin, np.nan_to_num(factors, nan=1))
    sides = [(axis.get("orientation") or {}).get("value") for axis in store.space]
    notes = []
    if any(sides) and not all(side in _ORIENTATIONS for side in sides):
        notes.append(f"The orientation of its axes, {sides}, is not one of a human body, and was not used")
    return Provided(
        volume.voxels,
        replace(grid, spacing=tuple(spacing.tolist()), origin=tuple(origin.tolist())),
        metres=metres,
        doubt=None if metres or unsized else "It names no unit, so its scale was taken to be in the dataset's",
        placed=not unsized,
        components_are="channels",
        warnings=tuple(notes),
    )


def _image_group(path: Path) -> Path:
    """bioformats2raw keeps each image of the original file in a group of its own, numbered from 0."""
    ome, _ = _attributes(path)
    if "multiscales" in ome:
        return path
    if "plate" in ome or "well" in ome:
        raise Refusal("It is a plate or a well of many images. Name one image's folder in it, such as A/1/0.")
    groups = sorted(each.name for each in path.iterdir() if each.name.isdecimal())
    if "bioformats2raw.layout" not in ome:
        groups = ome.get("labels", [])
    images = [name for name in groups if not _is_side_image(path / name)]
    if len(images) > 1:
        raise Refusal(f"It holds {len(images)} images. Name the folder of one, such as {path.name}/{images[0]}.")
    if not images:
        raise Refusal('It is Zarr without the "multiscales" of OME-Zarr, which say what its axes are. Add them.')
    return path / images[0]


def _is_side_image(group: Path) -> bool:
    """A slide's small photographs of itself and of its label."""
    return _attributes(group)[0]["multiscales"][0].get("name") in ("label image", "macro image", "thumbnail")


def _attributes(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """OME's attributes, and ours."""
    metadata = read_metadata(path, ".zattrs") if any((path / name).exists() for name in _DESCRIPTIONS) else {}
    attributes = metadata.get("attributes", metadata)
    return attributes.get("ome", attributes), attributes.get("fidopt", {})


def check_levels(path: Path, *, labels: bool) -> None:
    """Refuses a store of ours in which a coarser level is not what the level above it gives."""
    grids = store_grids(path)
    for level in range(1, len(grids)):
        fine, coarse = open_store(path, level - 1), open_store(path, level)
        factors = _halving(fine.grid)
        grid = _coarser(fine.grid, factors)
        expected = _shrunk(fine.voxels, grid.shape, factors[::-1], labels)
        placed = np.allclose([*grid.spacing, *grid.origin], [*coarse.grid.spacing, *coarse.grid.origin])
        if not placed or not all(np.array_equal(expected[box], coarse.voxels[box]) for box in boxes(grid.shape)):
            raise Refusal(f"Level {level} of {path} is not what the level above it gives.")


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"its metadata lack {error}" if isinstance(error, KeyError) else error
        raise Refusal(f"{path} is not a whole OME-Zarr store: {cause}.") from None


def _describe(path: Path) -> _Store:
    ome, ours = _attributes(path)
    multiscale = ome["multiscales"][0]
    version = ome.get("version") or multiscale.get("version", "0.4")
    if version not in ("0.1", "0.2", "0.3", "0.4", "0.5") or ours.get("format", 1) != 1:
        raise Refusal(f"{path} is in a format that this fidopt does not read (NGFF {version}). Save it as NGFF 0.5.")
    # Before 0.4 an axis had only a name, and before 0.3 the axes were always these five.
    described = [{"name": axis} if isinstance(axis, str) else axis for axis in multiscale.get("axes", "tczyx")]
    axes = "".join(map(_letter, described))
    if "x" not in axes or "y" not in axes:
        raise Refusal(f"The axes of {path} are {[axis['name'] for axis in described]}. Name those in space x, y and z.")
    space = [axes.index(name) for name in ("xyz" if "z" in axes else "xy")]
    arrays = [path / dataset["path"] for dataset in multiscale["datasets"]]
    shared = multiscale.get("coordinateTransformations", [])
    placements = [
        _placement([*dataset.get("coordinateTransformations", []), *shared], space)
        for dataset in multiscale["datasets"]
    ]
    direction = np.reshape(ours.get("direction") or _oriented(described, space), (len(space), len(space)))
    first = placements[0][1]
    grids = [
        Grid(
            tuple(read_metadata(array, ".zarray")["shape"][axis] for axis in space),
            tuple(scale.tolist()),
            tuple((first + direction @ (translation - first)).tolist()),
            tuple(direction.astype(float).ravel().tolist()),
        )
        for array, (scale, translation) in zip(arrays, placements, strict=True)
    ]
    return _Store(axes, [described[axis] for axis in space], arrays, grids)


def _letter(axis: dict[str, Any]) -> str:
    name = axis["name"].lower()
    kind = axis.get("type") or ("channel" if name == "c" else "space")
    return "c" if kind == "channel" else name if kind == "space" and name in ("x", "y", "z") else "t"


_ORIENTATIONS = {
    "right-to-left": (1, 0, 0), "left-to-right": (-1, 0, 0), "anterior-to-posterior": (0, 1, 0),
    "posterior-to-anterior": (0, -1, 0), "inferior-to-superior": (0, 0, 1), "superior-to-inferior": (0, 0, -1),
}  # fmt: skip


def _oriented(axes: list[dict[str, Any]], space: list[int]) -> NDArray[Any]:
    """The direction of another's store: that of its axes' anatomical orientations, else the world's."""
    values = [(axes[axis].get("orientation") or {}).get("value", "") for axis in space]
    if not all(value in _ORIENTATIONS for value in values):
        return np.eye(len(space))
    return np.array([_ORIENTATIONS[value][: len(space)] for value in values]).T


def _placement(transformations: list[dict[str, Any]], space: list[int]) -> tuple[NDArray[Any], NDArray[Any]]:
    scale, translation = np.ones(len(space)), np.zeros(len(space))
    for step in transformations:
        if step["type"] == "scale":
            factors = np.array(step["scale"], dtype=float)[space]
            scale, translation = scale * factors, translation * factors
        elif step["type"] != "identity":
            translation = translation + np.array(step["translation"], dtype=float)[space]
    return scale, translation


def _as_volume_axes(array: LazyVoxels, axes: str) -> LazyVoxels:
    """The stored axes as (z, y, x), then the channels where there are several."""
    if steps := [length for name, length in zip(axes, array.shape, strict=True) if name == "t" and length > 1]:
        raise Refusal(f"It is a series of {steps[0]} images, such as time points, where one is expected. Save one.")
    kept = [axes.index(name) for name in "zyxc" if name in axes and (name != "c" or array.shape[axes.index(name)] > 1)]
    if kept == list(range(len(axes))):
        return array
    order = kept + [axis for axis in range(len(axes)) if axis not in kept]

    def read_box(box: Box) -> NDArray[Any]:
        stored = tuple(box[kept.index(axis)] if axis in kept else slice(0, 1) for axis in range(len(axes)))
        return np.ascontiguousarray(array.read_box(stored).transpose(order)).reshape(box_shape(box))

    return LazyVoxels(tuple(array.shape[axis] for axis in kept), array.dtype, read_box)
