"""Arrays on disk, taken a block at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fidopt.imaging.geometry import Volume, Voxels

Box = tuple[slice, ...]

_BLOCK = {2: (4096, 4096), 3: (64, 512, 512)}


def boxes(shape: Sequence[int], block: Sequence[int] | None = None) -> Iterator[Box]:
    """Tiles an array, by default in blocks of 2^24 voxels. The checksums depend on that default."""
    edges = block or _BLOCK[len(shape)]
    sides = [
        [slice(start, min(start + edge, length)) for start in range(0, length, edge)]
        for length, edge in zip(shape, edges, strict=True)
    ]
    return itertools.product(*sides)


def occupied(values: NDArray[Any], frame: Box | None = None) -> Box | None:
    """The smallest box around all that is not 0. With `frame`, the array is that box of a larger one."""
    box: list[slice] = []
    # Both are true of all but 0, and the first is several times faster.
    reduce: Any = np.max if values.dtype.kind in "ub" else np.any
    while values.ndim:
        if not (held := np.flatnonzero(reduce(values, axis=tuple(range(1, values.ndim))))).size:
            return None
        box.append(slice(int(held[0]), int(held[-1]) + 1))
        values = reduce(values[box[-1]], axis=0)
    return shifted(tuple(box), frame) if frame else tuple(box)


def shifted(box: Box, frame: Box) -> Box:
    """Where a box of the array of `frame` lies in the whole."""
    return tuple(slice(at.start + side.start, at.start + side.stop) for side, at in zip(box, frame, strict=True))


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


@dataclass(frozen=True)
class LazyVoxels:
    """Gives NumPy's basic indexing to anything that can read a box."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_box: Callable[[Box], NDArray[Any]]
    """Takes a slice for every axis, each with its start and stop and no step."""

    def __getitem__(self, selection: Any, /) -> NDArray[Any]:
        parts = list(selection) if isinstance(selection, tuple) else [selection]
        at = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
        before, after = parts[:at], parts[at + 1 :]
        parts = [*before, *[slice(None)] * (len(self.shape) - len(before) - len(after)), *after]
        chosen = [range(length)[part] for length, part in zip(self.shape, parts, strict=True)]
        box = tuple(_span(indices) for indices in chosen)
        voxels = self.read_box(box) if math.prod(box_shape(box)) else np.empty(box_shape(box), self.dtype)
        return voxels[tuple(slice(None, None, each.step) if isinstance(each, range) else 0 for each in chosen)]


def mapped(voxels: Voxels, change: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike) -> Voxels:
    """Changes each voxel: at once if they are in memory, else as they are read."""
    if isinstance(voxels, np.ndarray):
        return change(voxels).astype(dtype, copy=False)
    return LazyVoxels(voxels.shape, np.dtype(dtype), lambda box: change(voxels[box]).astype(dtype, copy=False))


def blocks(volume: Volume) -> Iterator[NDArray[Any]]:
    return (volume.voxels[box] for box in boxes(volume.grid.shape))


def largest_magnitude(volume: Volume) -> float:
    pieces = [volume.voxels] if isinstance(volume.voxels, np.ndarray) else blocks(volume)
    return max(max(-float(piece.min()), float(piece.max())) for piece in pieces)


def thinned(volume: Volume, most: int) -> Volume:
    """Every n-th voxel along each axis, in memory, for an n that leaves about `most` or fewer."""
    grid = volume.grid
    step = math.ceil((math.prod(grid.size) / most) ** (1 / grid.dimension))
    size = tuple(math.ceil(length / step) for length in grid.size)
    voxels = np.empty((*size[::-1], *volume.voxels.shape[grid.dimension :]), volume.voxels.dtype)
    for box in boxes(grid.shape):
        kept = tuple(slice(math.ceil(side.start / step), math.ceil(side.stop / step)) for side in box)
        voxels[kept] = volume.voxels[box][tuple(slice(-side.start % step, None, step) for side in box)]
    return Volume(voxels, replace(grid, size=size, spacing=tuple(step * spacing for spacing in grid.spacing)))


def _span(indices: range | int) -> slice:
    if isinstance(indices, int):
        return slice(indices, indices + 1)
    return slice(min(indices[0], indices[-1]), max(indices[0], indices[-1]) + 1) if indices else slice(0, 0)
