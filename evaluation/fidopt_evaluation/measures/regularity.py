"""How smooth and how invertible a field is, from the determinants of its derivatives in world space."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, box_shape
from fidopt.imaging.geometry import Grid, Reordering, Volume
from fidopt.imaging.resampling import ROUNDING, axis_indices
from fidopt_evaluation.kernels import run
from fidopt_evaluation.measures.blocks import float_blocks, label_blocks, solid, widened, within
from fidopt_evaluation.measures.threads import in_order


@dataclass(frozen=True)
class Regularity:
    sdlogj: float
    folding: float
    ndv: float


def measure_regularity(field: Volume, mask: Volume | None = None) -> Regularity:
    """On the field's own grid. The mask lies along the same axes, and may be finer."""
    if mask is not None and mask.grid != field.grid:
        mask = _pooled(mask, field.grid)
    # The diagonals of the non-diffeomorphic volume depend on the sense of the axes.
    to_lps = Reordering.towards(field.grid, np.eye(field.grid.dimension))
    senses = Reordering(tuple(sorted(to_lps.sources)), tuple(np.take(to_lps.flips, np.argsort(to_lps.sources))))
    field, mask = senses.of_volume(field), mask and senses.of_volume(mask)
    regularity = _measure(field, mask, margins=(2, 1)) or _measure(field, mask, margins=(0, 0))
    if regularity is None:
        raise Refusal("The fixed mask is empty.")
    return regularity


def determinants(field: Volume, box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For a box, each voxel's Jacobian determinant and its non-diffeomorphic volume."""
    count = field.grid.dimension
    axes = np.eye(3)
    axes[:count, :count] = field.grid.index_to_world
    central, folded = np.empty(box_shape(box)), np.empty(box_shape(box))
    scale = 1 / float(np.linalg.det(axes))
    run("measure_folds", _framed(field, box), axes, scale, int(count == 2), solid(central), solid(folded))
    return central, folded


def _measure(field: Volume, mask: Volume | None, margins: tuple[int, int]) -> Regularity | None:
    """`margins` are the voxels left out at each face for SDlogJ and for NDV. None if that leaves none."""
    shape = field.grid.shape
    log_box, ndv_box = (tuple(slice(m, n - m) if n > 2 * m else slice(0, n) for n in shape) for m in margins)

    def measure(box: Box) -> tuple[list[float], list[tuple[int, float, float]]]:
        inside = None if mask is None else mask.voxels[box] > 0
        if inside is not None and not inside.any():
            return [0] * 4, []
        central, folded = determinants(field, box)
        every, folded = _chosen(central, inside, within(box, box)), _chosen(folded, inside, within(ndv_box, box))
        sums = [int(np.count_nonzero(every <= 0)), every.size, folded.sum(), folded.size]
        if not (logs := _chosen(central, inside, within(log_box, box)) + 3).size:
            return sums, []
        np.log(logs.clip(1e-9, 1e9, out=logs), out=logs)
        logs -= (mean := logs.mean())
        return sums, [(logs.size, mean, np.square(logs, out=logs).mean())]

    totals, moments = np.zeros(4), []
    for sums, more in in_order(measure, float_blocks(shape)):
        totals += sums
        moments += more
    folds, volumes = totals.reshape(2, 2)
    if not moments:
        return None
    counts, means, variances = np.array(moments).T
    spread = np.average(variances + (means - np.average(means, weights=counts)) ** 2, weights=counts)
    return Regularity(math.sqrt(spread), float(100 * folds[0] / folds[1]), float(100 * volumes[0] / volumes[1]))


def _chosen(values: NDArray[Any], inside: NDArray[np.bool_] | None, part: Box) -> NDArray[Any]:
    return values[part] if inside is None else values[part][inside[part]]


def _framed(field: Volume, box: Box) -> NDArray[np.float64]:
    """Three components with a voxel more on every side. Beyond a face the field goes on in a straight line."""
    wide = widened(box, field.grid.shape, 1, 1)
    vectors = field.voxels[wide]
    frame = tuple(slice(side.start - 1, side.stop + 1) for side in box)
    known = (slice(1, 2), *within(wide, frame))[-3:]
    planes = np.zeros((3, *(3, *box_shape(frame))[-3:]))
    for component in range(field.grid.dimension):
        planes[component][known] = vectors[..., component]
    for axis, side in enumerate(known, start=1):
        layers, single = np.moveaxis(planes, axis, 0), side.stop - side.start == 1
        if side.start > 0:
            layers[0] = layers[1] if single else 2 * layers[1] - layers[2]
        if side.stop < len(layers):
            layers[-1] = layers[-2] if single else 2 * layers[-2] - layers[-3]
    return planes


def _pooled(mask: Volume, grid: Grid) -> Volume:
    """A voxel of the coarser grid is inside if any voxel of the mask in it is."""
    owners = [
        np.clip(places + ROUNDING, 0, length - 1).astype(np.int64)
        for places, length in zip(axis_indices(mask.grid, grid), grid.shape, strict=True)
    ]
    pooled = np.zeros(grid.shape, bool)
    for box in label_blocks(mask.grid.shape):
        inside, targets = mask.voxels[box] > 0, []
        for axis, side in enumerate(box):
            target, starts = np.unique(owners[axis][side], return_index=True)
            inside = np.logical_or.reduceat(inside, starts, axis)
            targets.append(target)
        pooled[np.ix_(*targets)] |= inside
    return Volume(pooled, grid)
