"""Where an image's voxels lie in the world, by ITK's conventions: LPS axes, and x before y before z."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal

CORNER_TOLERANCE = 0.05
"""Two grids are the same when their corners agree within this fraction of a voxel."""
_MAX_SHEAR = 1e-3


@dataclass(frozen=True)
class Grid:
    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    """Row-major. Column i is the world direction of index axis i."""

    @property
    def dimension(self) -> int:
        return len(self.size)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the voxel array, which is indexed (z, y, x)."""
        return self.size[::-1]

    @property
    def axes(self) -> NDArray[np.float64]:
        return np.array(self.direction, dtype=np.float64).reshape(self.dimension, self.dimension)

    @property
    def index_to_world(self) -> NDArray[np.float64]:
        """The linear part of the map from an (x, y, z) index to the world."""
        return self.axes * np.array(self.spacing)

    @property
    def count(self) -> int:
        return math.prod(self.size)

    @property
    def diagonal(self) -> float:
        return math.hypot(*(size * spacing for size, spacing in zip(self.size, self.spacing, strict=True)))

    @property
    def corners(self) -> NDArray[np.float64]:
        """The indices of the image's outer corners, which lie half a voxel beyond the outermost centres."""
        return np.array(list(itertools.product(*((-0.5, size - 0.5) for size in self.size))))

    def to_world(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        return indices @ self.index_to_world.T + np.array(self.origin)

    def to_index(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return (points - np.array(self.origin)) @ np.linalg.inv(self.index_to_world).T


class Voxels(Protocol):
    """An array that may lie on disk: slicing it gives a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, selection: Any, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Volume:
    """An image in 2D or 3D. Its voxels are indexed (z, y, x), with the components last where there are several."""

    voxels: Voxels
    grid: Grid

    @property
    def components(self) -> int:
        return self.voxels.shape[-1] if len(self.voxels.shape) > self.grid.dimension else 1

    def read(self) -> NDArray[Any]:
        """Every voxel, in memory."""
        return self.voxels[...]


@dataclass(frozen=True)
class Reordering:
    """Swaps and flips of axes, which move no voxel in the world."""

    sources: tuple[int, ...]
    """For each new axis, in the order x, y, z, the old axis that it is."""
    flips: tuple[bool, ...]

    @classmethod
    def towards(cls, grid: Grid, axes: NDArray[np.float64]) -> "Reordering":
        """The one that brings a grid's axes nearest to the columns of `axes`."""
        cosines, new = axes.T @ grid.axes, range(grid.dimension)
        sources = max(itertools.permutations(new), key=lambda old: np.abs(cosines[new, old]).sum())
        return cls(sources, tuple(bool(cosine < 0) for cosine in cosines[new, sources]))

    def of_grid(self, grid: Grid) -> Grid:
        first = np.zeros(grid.dimension)
        for source, flip in zip(self.sources, self.flips, strict=True):
            first[source] = flip * (grid.size[source] - 1)
        axes = grid.axes[:, self.sources] * np.where(self.flips, -1, 1) + 0.0
        return Grid(
            size=tuple(grid.size[source] for source in self.sources),
            spacing=tuple(grid.spacing[source] for source in self.sources),
            origin=tuple(grid.to_world(first).tolist()),
            direction=tuple(axes.ravel().tolist()),
        )

    def of_array(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """A view, not a copy."""
        last = len(self.sources) - 1
        swapped = voxels.transpose(*(last - source for source in self.sources[::-1]), *range(last + 1, voxels.ndim))
        return swapped[tuple(slice(None, None, -1 if flip else 1) for flip in self.flips[::-1])]

    def of_volume(self, volume: Volume) -> Volume:
        """Voxels that lie on disk stay there."""
        if self.sources == tuple(sorted(self.sources)) and not any(self.flips):
            return volume
        voxels = volume.voxels
        reordered = self.of_array(voxels) if isinstance(voxels, np.ndarray) else _ReorderedVoxels(voxels, self)
        return Volume(reordered, self.of_grid(volume.grid))


@dataclass(frozen=True)
class _ReorderedVoxels:
    stored: Voxels
    reordering: Reordering

    @property
    def shape(self) -> tuple[int, ...]:
        return self.reordering.of_array(np.broadcast_to(0, self.stored.shape)).shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    def __getitem__(self, selection: Any, /) -> NDArray[Any]:
        """Takes `...`, or forward slices of the leading axes."""
        dimension = len(self.reordering.sources)
        given = () if selection is ... else np.index_exp[selection]
        wanted = [*given, *[slice(None)] * (dimension - len(given))]
        stored = [slice(None)] * dimension
        for axis, (source, flip) in enumerate(zip(self.reordering.sources, self.reordering.flips, strict=True)):
            old = dimension - 1 - source
            indices = range(self.stored.shape[old])[:: -1 if flip else 1][wanted[dimension - 1 - axis]]
            forward = indices[::-1] if flip else indices
            stored[old] = slice(forward.start, forward.stop, forward.step)
        return self.reordering.of_array(self.stored[(*stored, *given[dimension:])])


def check_same_grid(found: Grid, expected: Grid) -> None:
    """Refuses a grid that is not the expected one, whatever the order and sense of its axes."""
    turned = _along(found, expected)
    if turned.size != expected.size:
        raise Refusal(f"Its size is {_listed(found.size, ' × ')}, but {_listed(expected.size, ' × ')} is expected.")
    off = np.abs(expected.to_index(turned.to_world(expected.corners)) - expected.corners).max()
    if off <= CORNER_TOLERANCE:
        return
    # One of the three parts causes at least a third of the distance.
    noticeable, sizes, differences = CORNER_TOLERANCE / 3, np.array(expected.size), []
    if (np.abs(np.divide(turned.spacing, expected.spacing) - 1) * sizes).max() > noticeable:
        differences.append(f"its spacing is ({_listed(turned.spacing)}), not ({_listed(expected.spacing)})")
    if _tilt(turned, expected) > noticeable:
        differences.append(f"its direction is ({_listed(found.direction)}), not ({_listed(expected.direction)})")
    if np.abs(expected.to_index(np.array(turned.origin))).max() > noticeable:
        if turned != found:
            pointing = f"({_listed(found.direction)}), not ({_listed(expected.direction)})"
            differences.append(f"its axes point along {pointing}")
        if np.abs(expected.to_index(np.array(found.origin))).max() > noticeable:
            differences.append(f"its origin is ({_listed(found.origin)}), not ({_listed(expected.origin)})")
    raise Refusal(
        f"Its corners lie up to {off:.3g} voxels from those expected ({CORNER_TOLERANCE} is allowed): "
        f"{'; '.join(dict.fromkeys(differences))}."
    )


def check_covers(found: Grid, image: Grid) -> None:
    """Refuses a grid that is not along the image's axes, or that stops a whole voxel of its own short of a face."""
    turned = _along(found, image)
    if _tilt(image, turned) > CORNER_TOLERANCE:
        raise Refusal(f"Its direction is ({_listed(found.direction)}), not ({_listed(image.direction)}).")
    corners = turned.to_index(image.to_world(image.corners))
    short = np.maximum(-0.5 - corners, corners - (np.array(turned.size) - 0.5))
    # Halving an odd size may drop the last voxel of the image, so a coarse grid can fall short by all but one.
    allowed = np.maximum(1 - np.divide(image.spacing, turned.spacing), 0) + CORNER_TOLERANCE
    if (short > allowed).any():
        raise Refusal(f"It does not cover the image, which reaches {short.max():.3g} of its voxels beyond it.")


def check_slices(grid: Grid, origins: NDArray[np.float64]) -> None:
    """Refuses slices, given in order by where each starts, that do not lie where the grid has them."""
    off = np.abs(grid.to_index(origins) - np.outer(range(len(origins)), [0, 0, 1])).max(axis=0)
    if off[2] > CORNER_TOLERANCE:
        gaps = np.diff(origins @ grid.axes[:, 2])
        raise Refusal(
            f"Its slices are uneven, from {gaps.min():.4g} to {gaps.max():.4g} mm apart. "
            "Add the missing ones, or resample it onto a regular grid."
        )
    if off[:2].max() > CORNER_TOLERANCE:
        raise Refusal("Its slices are sheared, as a tilted gantry leaves them. Resample it onto a rectangular grid.")


def reorder_onto(volume: Volume, grid: Grid) -> Volume:
    """The volume on exactly this grid, its axes flipped and swapped as needed. Any other difference is refused."""
    check_same_grid(volume.grid, grid)
    return Volume(reorder_along(volume, grid).voxels, grid)


def reorder_along(volume: Volume, grid: Grid) -> Volume:
    """The volume with its axes in the order and sense nearest to the grid's."""
    return Reordering.towards(volume.grid, grid.axes).of_volume(volume)


def without_rounding(axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Directions as they are if they are perpendicular within float32's precision, repaired if nearly so."""
    shear = np.abs(axes.T @ axes - np.eye(len(axes))).max()
    if shear > _MAX_SHEAR:
        raise Refusal("Its axes are sheared, not perpendicular. Resample it onto a rectangular grid.")
    if shear < 1e-6:
        return axes
    left, _, right = np.linalg.svd(axes)
    return left @ right


def _along(found: Grid, expected: Grid) -> Grid:
    if found.dimension != expected.dimension:
        raise Refusal(f"It has {found.dimension} dimensions, but {expected.dimension} are expected.")
    return Reordering.towards(found, expected.axes).of_grid(found)


def _tilt(found: Grid, expected: Grid) -> float:
    """How far the difference of directions alone moves a corner of `found`, in voxels of `expected`."""
    moved = (found.axes - expected.axes) * np.multiply(found.size, found.spacing)
    return float(np.abs(np.linalg.solve(expected.index_to_world, moved)).sum(axis=1).max())


def _listed(values: tuple[float, ...], separator: str = ", ") -> str:
    return separator.join(f"{value + 0:.7g}" if isinstance(value, float) else str(value) for value in values)
