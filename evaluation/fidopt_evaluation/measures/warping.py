"""Moves labels and landmarks through a field: the fixed point x matches x + u(x) in the moving image."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, box_shape, boxes
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.resampling import ROUNDING, sample, stretched
from fidopt_evaluation.kernels import run
from fidopt_evaluation.measures.blocks import solid
from fidopt_evaluation.measures.labels import Numbered, numbered
from fidopt_evaluation.measures.overlap import Overlap, compare_structures

_PIECE = {2: (8192, 8192), 3: (128, 768, 768)}


def no_displacement(grid: Grid) -> Volume:
    return Volume(np.broadcast_to(np.float32(0), (*grid.shape, grid.dimension)), grid)


def warped(moving: Numbered, moving_grid: Grid, field: Volume, *, margin: float = 0.5) -> Numbered:
    """The moving labels on the field's grid. A point may lie `margin` voxels beyond the outermost centres."""
    count = moving_grid.dimension
    from_world = np.linalg.inv(moving_grid.index_to_world)
    size = np.array((*moving_grid.size, 1)[:3])
    limits = np.array([np.full(3, 0.5 - margin), size if margin else size - 1 + 2 * ROUNDING - 0.5], np.float64)

    def read(box: Box) -> NDArray[np.uint16]:
        planes, out = _planes(field.voxels[box]), np.zeros(box_shape(box), np.uint16)
        first = field.grid.to_world(np.array([side.start for side in box[::-1]]))
        to_moving = np.zeros((3, 7))
        to_moving[:count, :count] = from_world @ field.grid.index_to_world
        to_moving[:count, 3 : 3 + count] = from_world
        to_moving[:count, 6] = moving_grid.to_index(first)
        to_moving[:, 6] += ROUNDING
        for piece in _pieces_reached(planes, to_moving, moving_grid):
            start, stop = np.array([(side.start, side.stop) for side in (*piece[::-1], slice(0, 1))[:3]]).T.copy()
            bounds = np.array([np.maximum(limits[0], start), np.minimum(limits[1], stop)])
            run("warp_labels", planes, to_moving, bounds, start, solid(moving(piece)), solid(out))
        return out

    return read


def _planes(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """A block of a field as the kernels want it: three components, each a block of its own."""
    planes = (np.empty if vectors.shape[-1] == 3 else np.zeros)((3, *solid(vectors[..., 0]).shape))
    for component in range(vectors.shape[-1]):
        planes[component] = vectors[..., component]
    return planes


def _pieces_reached(planes: NDArray[np.float64], to_moving: NDArray[np.float64], moving: Grid) -> Iterator[Box]:
    """Boxes of the moving image, each small enough to hold, that contain every point where a block lands."""
    least = [0, 0, 0, *planes.min(axis=(1, 2, 3)), 1]
    most = [*(np.array(planes.shape[:0:-1]) - 1), *planes.max(axis=(1, 2, 3)), 1]
    terms = np.array([to_moving * least, to_moving * most])[:, : moving.dimension]
    start = np.clip(terms.min(axis=0).sum(axis=1) - 1e-3, 0, moving.size).astype(int)[::-1].tolist()
    stop = np.clip(terms.max(axis=0).sum(axis=1) + 1.001, 0, moving.size).astype(int)[::-1].tolist()
    for box in boxes(np.subtract(stop, start).tolist(), _PIECE[moving.dimension]):
        yield tuple(slice(at + side.start, at + side.stop) for at, side in zip(start, box, strict=True))


def landmark_errors(
    field: Volume, fixed: NDArray[np.float64], moving: NDArray[np.float64], image: Grid
) -> NDArray[np.float64]:
    """How far each fixed point lands from its partner. The field is read linearly."""
    if fixed.shape != moving.shape or fixed.shape[1:] != (image.dimension,) or not fixed.size:
        raise Refusal(
            f"The landmarks have the shapes {fixed.shape} and {moving.shape}, "
            f"but equally many points of {image.dimension} coordinates are expected."
        )
    indices = image.to_index(fixed)
    if not (within := ((indices >= -1) & (indices <= image.size) & np.isfinite(moving)).all(axis=1)).all():
        raise Refusal(f"Landmark {np.argmin(within) + 1} lies outside the fixed image, or is not a number.")
    return np.linalg.norm(fixed + sample(field, field.grid.to_index(fixed), nearest=False) - moving, axis=1)


def hardest_mean(errors: NDArray[np.float64], fixed: NDArray[np.float64], moving: NDArray[np.float64]) -> float:
    """The mean over the 30 % of landmarks, rounded up, that were farthest apart. Of equals, the first listed."""
    order = np.argsort(-np.linalg.norm(fixed - moving, axis=1), kind="stable")
    return float(errors[order[: math.ceil(len(errors) * 3 / 10)]].mean())


def non_rigidity(field: Volume) -> float:
    """The root mean square distance from the best rigid transform, on a lattice of up to 32 points an axis."""
    ticks = [np.unique(np.linspace(0, size - 1, 32).round()) for size in field.grid.size]
    indices = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, field.grid.dimension)
    before = field.grid.to_world(indices)
    after = before + sample(field, indices, nearest=True)
    before, after = before - before.mean(axis=0), after - after.mean(axis=0)
    left, _, right = np.linalg.svd(before.T @ after)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    return math.sqrt(((before @ left @ right - after) ** 2).sum(axis=1).mean())


def compare_warped(
    fixed: Volume, moving: Volume, field: Volume, ids: list[int], *, learn2reg: bool = False
) -> dict[int, Overlap]:
    """By id, the scores of those of the moving map's `ids` that the fixed map holds too."""
    numbers = {each: place + 1 for place, each in enumerate(ids)}
    field = stretched(field, fixed.grid, nearest=False)
    moved = warped(numbered(moving.voxels, numbers), moving.grid, field, margin=0.0 if learn2reg else 0.5)
    grid = replace(fixed.grid, spacing=(1.0,) * fixed.grid.dimension) if learn2reg else fixed.grid
    overlaps = compare_structures(numbered(fixed.voxels, numbers), moved, grid, [1.0] * len(ids))
    if shared := {ids[place]: overlap for place, overlap in overlaps.items() if overlap.truth_voxels}:
        return shared
    raise Refusal("The fixed and the moving labels have no structure in common.")
