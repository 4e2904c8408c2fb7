"""Dice and the surface distances of every structure of two label maps."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, occupied
from fidopt.imaging.geometry import Grid
from fidopt.imaging.label_maps import MOST_IDS
from fidopt_evaluation.kernels import run
from fidopt_evaluation.measures.blocks import label_blocks, widened
from fidopt_evaluation.measures.labels import InMemory, Numbered
from fidopt_evaluation.measures.surface_weights import surface_weights
from fidopt_evaluation.measures.threads import in_order

_ELEMENT_BYTES_IN_MEMORY = 1 << 27
_NEAR_ROWS = 240
_PLACE_BITS = 48

Elements = NDArray[np.int64]


@dataclass(frozen=True)
class Overlap:
    """One structure's scores. Distances are in the unit of the spacing."""

    dice: float
    nsd: float
    hd95: float
    assd: float
    truth_voxels: int
    predicted_voxels: int


def compare_structures(
    truth: Numbered, prediction: Numbered, grid: Grid, tolerances: Sequence[float]
) -> dict[int, Overlap]:
    """By place in `tolerances`, which has one for each structure, the scores of those that either map holds."""
    if len(tolerances) > MOST_IDS:
        raise Refusal(f"There are {len(tolerances)} structures, and at most {MOST_IDS} can be scored.")
    lattice = _Lattice(grid)
    counts = np.zeros((len(tolerances) + 1, 3), np.int64)

    def sweep(box: Box) -> tuple[NDArray[np.int64], Elements, Elements]:
        found = np.zeros_like(counts)
        if (part := _part_to_read(box, grid.shape, truth, prediction)) is None:
            return found, np.empty(0, np.int64), np.empty(0, np.int64)
        first, second = _framed(truth, part, grid.shape), _framed(prediction, part, grid.shape)
        run("count_overlap", first, second, *_marks(first), found)
        return found, lattice.elements(first, part), lattice.elements(second, part)

    def score(place: int) -> Overlap:
        in_truth, in_prediction, in_both = counts[place + 1].tolist()
        if not (in_truth and in_prediction):
            return Overlap(0.0, 0.0, grid.diagonal, grid.diagonal, in_truth, in_prediction)
        distances = lattice.compare(true.of(place), predicted.of(place), float(tolerances[place]))
        return Overlap(2 * in_both / (in_truth + in_prediction), *distances, in_truth, in_prediction)

    with (
        tempfile.SpooledTemporaryFile(_ELEMENT_BYTES_IN_MEMORY) as truth_file,
        tempfile.SpooledTemporaryFile(_ELEMENT_BYTES_IN_MEMORY) as predicted_file,
    ):
        true, predicted = _Surfaces(truth_file, len(tolerances)), _Surfaces(predicted_file, len(tolerances))
        for found, first, second in in_order(sweep, label_blocks(grid.shape)):
            counts += found
            true.add(first)
            predicted.add(second)
        present = np.flatnonzero(counts[1:].any(axis=1)).tolist()
        # With a single structure, `compare` has the cores for its two directions.
        return dict(zip(present, (in_order if present[1:] else map)(score, present), strict=True))


def _part_to_read(box: Box, shape: tuple[int, ...], *maps: Numbered) -> Box | None:
    """The corners of a block that can be on a surface. A corner goes with the voxel after it."""
    in_memory = [labels.values for labels in maps if isinstance(labels, InMemory)]
    if len(in_memory) < len(maps):
        return box
    wide = widened(box, shape, 1, 0)
    if not (held := [part for values in in_memory if (part := occupied(values[wide], wide))]):
        return None
    return tuple(
        slice(max(min(part.start for part in parts), side.start), min(max(part.stop for part in parts) + 1, side.stop))
        for side, *parts in zip(box, *held, strict=True)
    )


def _marks(block: NDArray[np.uint16]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    words = np.zeros(block.shape[2] // 8 + 1, np.int64)
    return words.view(np.uint8), words


def _framed(labels: Numbered, box: Box, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """A block with the voxels before it, and with background beyond the image, which closes a surface there."""
    padding = [(int(side.start == 0), int(side.stop == length)) for side, length in zip(box, shape, strict=True)]
    block = labels(widened(box, shape, 1, 0))
    block = np.pad(block, padding) if any(map(any, padding)) else block
    # Between two equal slices the patterns of 3D are those of 2D, twice over.
    return block if block.ndim == 3 else np.stack([block, block])


class _Surfaces:
    """The elements of a label map's blocks, in a file that moves to disk when it is large."""

    def __init__(self, file: IO[bytes], structures: int) -> None:
        self._file: Any = file
        self._last_keys = (np.arange(structures + 1) << _PLACE_BITS) | ((1 << _PLACE_BITS) - 1)
        self._offsets: list[NDArray[np.int64]] = []
        self._reading = threading.Lock()

    def add(self, elements: Elements) -> None:
        self._offsets.append(self._file.tell() + elements.itemsize * elements.searchsorted(self._last_keys, "right"))
        self._file.write(elements.data)

    def of(self, place: int) -> Elements:
        spans = [offsets[place : place + 2].tolist() for offsets in self._offsets]
        content, filled = np.empty(sum(stop - start for start, stop in spans), np.uint8), 0
        with self._reading:
            for start, stop in (span for span in spans if span[0] < span[1]):
                self._file.seek(start)
                filled += self._file.readinto(content[filled : filled + stop - start])
        elements = content.view(np.int64)
        elements.sort(kind="stable")
        return elements


@lru_cache(16)
def _nearest_rows(spacing: tuple[float, ...], flat: bool) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Steps along z and y, the shortest first, and their squared lengths."""
    reach = np.arange(-_NEAR_ROWS // 2 - 1, _NEAR_ROWS // 2 + 2)
    steps = np.stack(np.meshgrid([0] if flat else reach, reach), axis=-1).reshape(-1, 2)
    squared = ((steps * spacing) ** 2).sum(axis=1)
    nearest = np.argsort(squared, kind="stable")[: _NEAR_ROWS + 1]
    return steps[nearest], squared[nearest]


class _Lattice:
    """The corners of an image's voxels, and what the kernels need to know of them."""

    def __init__(self, grid: Grid) -> None:
        depth, height, width = (0, *grid.shape)[-3:]
        self._spacing = np.array((1.0, *grid.spacing[::-1])[-3:], np.float64)
        steps, across = _nearest_rows(tuple(self._spacing[:2].tolist()), flat=grid.dimension == 2)
        # Empty rows between the slices, and an empty word at each end of a row, keep a step from wrapping round.
        row_shift, row_bits = 8 + width.bit_length(), (height + int(abs(steps[:, 1]).max())).bit_length()
        self._shifts = np.array([row_shift + row_bits, row_shift])
        if self._shifts[0] + depth.bit_length() > _PLACE_BITS:
            raise Refusal(f"An image of size {grid.size} is too large for surface distances.")
        offsets = steps @ (1 << row_bits, 1)
        self._ring_shape = (2 << int(abs(offsets).max()).bit_length(), width // 64 + 3)
        self._row_search = (row_shift, offsets, across, (np.arange(64) * self._spacing[2]) ** 2)
        self._areas = surface_weights(grid.spacing[::-1])
        self._rings = threading.local()
        self._room = 1 << 19

    def elements(self, block: NDArray[np.uint16], box: Box) -> Elements:
        """Sorted."""
        z, y, x = (0, *(side.start for side in box))[-3:]
        first = (z << self._shifts[0]) + (y << self._shifts[1]) + (x << 8)
        marks, found = _marks(block), np.empty(self._room, np.int64)
        while (count := run("collect_elements", block, first, self._shifts, *marks, found)) > len(found):
            self._room = count * 3 // 2
            found = np.empty(count, np.int64)
        found[:count].sort()
        return found[:count]

    def compare(self, true: Elements, predicted: Elements, tolerance: float) -> tuple[float, float, float]:
        """The surface Dice, HD95 and the pooled mean distance."""
        ways = (true, predicted, tolerance), (predicted, true, tolerance)
        both = np.array(list(in_order(lambda way: self._directed(*way), ways)))
        area, near, integral, _ = both.sum(axis=0).tolist()
        return near / area, float(both[:, 3].max()), integral / area

    def _directed(self, sources: Elements, targets: Elements, tolerance: float) -> NDArray[np.float64]:
        squared, waiting, summary = np.empty(len(sources)), np.empty(len(sources), np.int64), np.empty(4)
        if not hasattr(self._rings, "own"):
            self._rings.own = np.zeros(self._ring_shape, np.int64)
        far = run("search_rows", sources, targets, *self._row_search, self._rings.own, waiting, squared)
        if far:
            nodes, stack = np.empty((len(targets) // 3 + 1, 9), np.int64), np.empty((2 * _PLACE_BITS, 2))
            lattice = (self._shifts, self._spacing)
            run("search_tree", sources, waiting[:far], targets.copy(), *lattice, nodes, stack, squared)
        run("summarise", sources, squared, self._areas, tolerance, waiting.view(np.float64), summary)
        return summary
