"""The connected components of a mask, their overlaps with those of another, and the matching of the two.

A mask is held as its runs along x, so the work after reading it grows with its surface and not with the image or the
number of components.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.lesions import MOST_DILATION
from fidopt.imaging.chunks import Box
from fidopt.imaging.geometry import Voxels
from fidopt_evaluation.kernels import run
from fidopt_evaluation.measures.blocks import label_blocks, solid

Integers = NDArray[np.int64]

_GAP = 2 * MOST_DILATION + 2
"""Unused places after each row, and rows after each slice, so that neither a step nor a dilation wraps round."""
_CHANGED_AXES = {4: 1, 6: 1, 8: 2, 18: 2, 26: 3}
"""By the number of neighbours, along how many axes a neighbour may differ."""


@dataclass(frozen=True)
class Runs:
    """Each run's first place and the place after its last. A place is z, y and x in one number: see `_strides`."""

    shape: tuple[int, ...]
    starts: Integers
    stops: Integers

    def __getitem__(self, chosen: Any) -> "Runs":
        return Runs(self.shape, self.starts[chosen], self.stops[chosen])

    @cached_property
    def corners(self) -> tuple[Integers, Integers, Integers]:
        """The z, y and x at which each run starts."""
        per_slice, per_row = _strides(self.shape)
        z, rest = np.divmod(self.starts, per_slice)
        return (z, *np.divmod(rest, per_row))

    def box(self) -> Box:
        """The smallest that holds every run."""
        z, y, x = self.corners
        ends = (z + 1, y + 1, x + self.stops - self.starts)
        box = tuple(slice(int(low.min()), int(high.max())) for low, high in zip((z, y, x), ends, strict=True))
        return box[-len(self.shape) :]

    def paint(self, box: Box) -> NDArray[np.uint16]:
        """A box of the mask, as 0 and 1."""
        shape = tuple(side.stop - side.start for side in box)
        _, first, last = self._within(box)
        changes = np.zeros(int(np.prod(shape)) + 1, np.int16)
        changes[first] = 1
        changes[last] -= 1
        return changes[:-1].cumsum(dtype=np.int16).view(np.uint16).reshape(shape)

    def maxima(self, values: Voxels) -> NDArray[np.float64]:
        """The highest value along each run."""
        highest = np.full(len(self.starts), -np.inf)
        for box in label_blocks(self.shape):
            inside, first, last = self._within(box)
            if len(inside):
                lengths = last - first
                offsets = lengths.cumsum() - lengths
                along = values[box].reshape(-1)[np.repeat(first - offsets, lengths) + np.arange(lengths.sum())]
                highest[inside] = np.maximum(highest[inside], np.maximum.reduceat(along, offsets))
        return highest

    def dilated(self) -> "Runs":
        """By one voxel, with 18 neighbours. It may reach beyond the image, which joins nothing that is apart in it."""
        rows = _rows(self.shape, 18)
        starts = np.concatenate([self.starts + step - slack for step, slack in rows])
        return _merged(self.shape, starts, np.concatenate([self.stops + step + slack for step, slack in rows]))

    def _within(self, box: Box) -> tuple[Integers, Integers, Integers]:
        """The runs that cross a box, and where each starts and stops in its flattened array."""
        slices, rows, columns = (slice(0, 1), *box)[-3:]
        z, y, x = self.corners
        low, high = np.maximum(x, columns.start), np.minimum(x + self.stops - self.starts, columns.stop)
        crosses = (slices.start <= z) & (z < slices.stop) & (rows.start <= y) & (y < rows.stop) & (low < high)
        inside = np.flatnonzero(crosses)
        row = (z[inside] - slices.start) * (rows.stop - rows.start) + y[inside] - rows.start
        origin = row * (columns.stop - columns.start) - columns.start
        return inside, origin + low[inside], origin + high[inside]


@dataclass(frozen=True)
class Components:
    runs: Runs
    labels: Integers
    """Each run's component, from 0."""
    count: int

    @cached_property
    def voxels(self) -> Integers:
        """The size of each."""
        return np.bincount(self.labels, self.runs.stops - self.runs.starts, self.count).astype(np.int64)

    def maxima(self, values: Voxels) -> NDArray[np.float64]:
        """The highest value in each."""
        highest = np.full(self.count, -np.inf)
        np.maximum.at(highest, self.labels, self.runs.maxima(values))
        return highest

    def union(self, chosen: Integers) -> Runs:
        """The runs of some of them, in no order."""
        order, bounds = self._by_component
        lengths = bounds[chosen + 1] - bounds[chosen]
        return self.runs[order[np.repeat(bounds[chosen + 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())]]

    def joined_by_dilation(self, times: int, neighbours: int) -> tuple["Components", "Components"]:
        """The same voxels, as one component wherever their dilations join; and those dilations, numbered alike."""
        runs = self.runs
        for _ in range(times):
            runs = runs.dilated()
        dilated = _labelled(runs, neighbours)
        holders = runs.starts.searchsorted(self.runs.starts, "right") - 1
        return Components(self.runs, dilated.labels[holders], dilated.count), dilated

    @cached_property
    def _by_component(self) -> tuple[Integers, Integers]:
        sizes = np.bincount(self.labels, minlength=self.count)
        return np.argsort(self.labels, kind="stable"), np.append(0, sizes.cumsum())


@dataclass(frozen=True)
class Pairs:
    """True and predicted components that share voxels, in the order of the true ones."""

    truth: Integers
    predicted: Integers
    shared: Integers
    iou: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, chosen: Any) -> "Pairs":
        return Pairs(self.truth[chosen], self.predicted[chosen], self.shared[chosen], self.iou[chosen])

    def at_least(self, iou: float) -> "Pairs":
        return self[self.iou >= iou]

    def one_to_one(self) -> "Pairs":
        """The matches with no component in two of them whose number plus total IoU is greatest, as PI-CAI assigns."""
        true, rows = np.unique(self.truth, return_inverse=True)
        predicted, columns = np.unique(self.predicted, return_inverse=True)
        if len(true) == len(predicted) == len(self):
            return self

        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        # The solver must match every row, so each has a column of its own that stands for no match.
        own = np.arange(len(true))
        costs = np.append(2 - self.iou, np.full(len(true), 3.0))
        places = np.append(rows, own).astype(np.int32), np.append(columns, len(predicted) + own).astype(np.int32)
        _, partners = min_weight_full_bipartite_matching(csr_array((costs, places)))
        return self[partners[rows] == columns]


def find_components(read: Callable[[Box], NDArray[Any]], shape: tuple[int, ...], neighbours: int = 26) -> Components:
    """Of the voxels that are not 0 in the blocks that `read` gives. In 2D, 18 and 26 neighbours mean 8."""
    per_slice, per_row = _strides(shape)
    edges = []
    for box in label_blocks(shape):
        block = solid(read(box))
        depth, height, width = block.shape
        # A background voxel before each row, and one after the last, ends every run in its own row.
        framed = np.zeros(depth * height * (width + 1) + 1, bool)
        np.not_equal(block, 0, out=framed[:-1].reshape(depth, height, width + 1)[..., 1:])
        changes = np.flatnonzero(framed[1:] != framed[:-1])
        z, y, x = (0, *(side.start for side in box))[-3:]
        rows = np.add.outer(np.arange(z, z + depth) * per_slice, np.arange(y, y + height) * per_row).reshape(-1)
        edges.append(changes + (rows + x - np.arange(len(rows)) * (width + 1))[changes // (width + 1)])
    starts, stops = (np.concatenate([each[side::2] for each in edges]) for side in (0, 1))
    in_order = (starts[1:] > stops[:-1]).all()
    return _labelled(Runs(shape, starts, stops) if in_order else _merged(shape, starts, stops), neighbours)


def overlaps(truth: Components, predicted: Components) -> Pairs:
    found = np.empty((len(truth.labels) + len(predicted.labels), 3), np.int64)
    count = run(
        "intersect_runs", truth.runs.starts, truth.runs.stops, predicted.runs.starts, predicted.runs.stops, found
    )
    ones, others, lengths = found[:count].T
    keys, places = np.unique(truth.labels[ones] * predicted.count + predicted.labels[others], return_inverse=True)
    true, guessed = np.divmod(keys, max(predicted.count, 1))
    shared = np.bincount(places, lengths, len(keys)).astype(np.int64)
    return Pairs(true, guessed, shared, shared / (truth.voxels[true] + predicted.voxels[guessed] - shared))


def _strides(shape: tuple[int, ...]) -> tuple[int, int]:
    """The places in a slice, and in a row."""
    return (shape[-2] + _GAP) * (shape[-1] + _GAP), shape[-1] + _GAP


def _rows(shape: tuple[int, ...], neighbours: int) -> list[tuple[int, int]]:
    """The step to each row that holds neighbours, the own row included, and how far along x they reach."""
    per_slice, per_row = _strides(shape)
    most, slices = _CHANGED_AXES[neighbours], (-1, 0, 1) if len(shape) == 3 else (0,)
    steps = [(z * per_slice + y * per_row, abs(z) + abs(y)) for z in slices for y in (-1, 0, 1)]
    return [(step, int(changed < most)) for step, changed in steps if changed <= most]


def _merged(shape: tuple[int, ...], starts: Integers, stops: Integers) -> Runs:
    """In order, and as one run wherever they touch or overlap."""
    starts, stops = np.sort(starts, kind="stable"), np.sort(stops, kind="stable")
    apart = np.ones(len(starts) + 1, bool)
    apart[1:-1] = starts[1:] > stops[:-1]
    return Runs(shape, starts[apart[:-1]], stops[apart[1:]])


def _labelled(runs: Runs, neighbours: int) -> Components:
    earlier = np.array([row for row in _rows(runs.shape, neighbours) if row[0] < 0], np.int64)
    labels = np.empty(len(runs.starts), np.int64)
    return Components(runs, labels, run("label_runs", runs.starts, runs.stops, earlier, labels))
