"""The body of an image that comes without a mask."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, LazyVoxels, blocks, boxes, mapped
from fidopt.imaging.geometry import Volume, Voxels

CT_AIR = -1000
CT_PADDING = -1400.0
"""Scanners fill a CT outside their field of view with a value below this, such as -2000 or -3024."""
IN_HOUNSFIELD_UNITS = ("ct", "cbct")
_BINS = 256


def scored_body(target: Volume, modality: str) -> Voxels:
    """The Otsu body of a real image. A CT's padding counts as air, or the threshold would fall between the two."""
    if modality in IN_HOUNSFIELD_UNITS and any(block.min() < CT_PADDING for block in blocks(target)):
        target = Volume(mapped(target.voxels, lambda voxels: voxels.clip(CT_AIR), target.voxels.dtype), target.grid)
    return otsu_body(target)


def otsu_body(image: Volume, within: Voxels | None = None) -> Voxels:
    """The voxels above Otsu's threshold, which is the centre of one of 256 bins between the extremes.

    Only voxels `within` have a say in the threshold. A colour image counts as the mean of its components.
    """
    shape = image.grid.shape

    def grey(box: Box) -> NDArray[Any]:
        block = image.voxels[box]
        return block.mean(axis=-1) if block.ndim > len(shape) else block

    def voters(box: Box) -> NDArray[Any]:
        return grey(box) if within is None else grey(box)[within[box] > 0]

    extremes = np.array([(each.min(), each.max()) for each in map(voters, boxes(shape)) if each.size], np.float64)
    low, high = extremes.min(initial=math.inf), extremes.max(initial=-math.inf)
    if not -math.inf < low < high < math.inf:
        raise Refusal("The real image is constant or not finite, so it has no Otsu body. Give the dataset a mask.")
    counts = np.sum([np.histogram(voters(box), _BINS, (low, high))[0] for box in boxes(shape)], axis=0, dtype=float)
    centres = low + (np.arange(_BINS) + 0.5) * (high - low) / _BINS
    below, moment = np.cumsum(counts), np.cumsum(counts * centres)
    above = below[-1] - below[:-1]
    between = below[:-1] * above * (moment[:-1] / below[:-1] - (moment[-1] - moment[:-1]) / above) ** 2
    threshold = centres[np.argmax(between)]
    return LazyVoxels(shape, np.dtype(bool), lambda box: grey(box) > threshold)
