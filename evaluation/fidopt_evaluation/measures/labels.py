"""Label maps as the kernels want them: each voxel holds the number of its structure, from 1, or 0."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.imaging.chunks import Box
from fidopt.imaging.geometry import Voxels
from fidopt_evaluation.kernels import run

Numbered = Callable[[Box], NDArray[np.uint16]]
"""Gives a box of a label map as a new array."""


@dataclass(frozen=True)
class InMemory:
    """A `Numbered` that can say where it is not empty without being read."""

    read: Numbered
    values: NDArray[Any]

    def __call__(self, box: Box) -> NDArray[np.uint16]:
        return self.read(box)


def numbered(labels: Voxels, numbers: Mapping[int, int], ignore: Voxels | None = None) -> Numbered:
    """`numbers` gives each id's structure. Other ids, and voxels where `ignore` is set, become background."""
    ids = np.array(sorted({0, *numbers}))
    structures = np.array([numbers.get(each, 0) for each in ids.tolist()], np.uint16)
    table = np.zeros(1 << 16, np.uint16)
    tabled = ids < (1 << 15 if labels.dtype.kind == "i" else 1 << 16)
    table[ids[tabled]] = structures[tabled]
    # Most maps number their structures from 1 already.
    first_changed = np.argmax(table != np.arange(1 << 16))

    def read(box: Box) -> NDArray[np.uint16]:
        values = labels[box]
        if values.dtype.kind != "f" and values.dtype.itemsize <= 2:
            block = values.astype(np.uint16, order="C")
            if block.max() >= first_changed:
                run("relabel", block.reshape(-1), table)
        else:
            block = _by_runs(values.reshape(-1), ids, structures).reshape(values.shape)
        if ignore is not None:
            block[ignore[box] > 0] = 0
        return block

    return InMemory(read, labels) if isinstance(labels, np.ndarray) and not numbers.get(0) else read


def _by_runs(values: NDArray[Any], ids: NDArray[Any], structures: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Ids too wide for a table are looked up once for each run of equal voxels."""
    starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
    places = np.searchsorted(ids, values[starts]).clip(max=len(ids) - 1)
    return np.repeat(structures[places] * (ids[places] == values[starts]), np.diff(starts, append=len(values)))
