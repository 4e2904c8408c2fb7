"""MAE, PSNR and SSIM of a synthetic image inside a body, as SynthRAD defines them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, occupied
from fidopt.imaging.geometry import Volume, Voxels
from fidopt_evaluation.kernels import run
from fidopt_evaluation.measures.blocks import float_blocks, label_blocks, solid, widened, within
from fidopt_evaluation.measures.threads import in_order

CT_LOW = -1024.0
WINDOW = 7
_BEST_PSNR = 100.0


@dataclass(frozen=True)
class Similarity:
    mae: float
    psnr: float
    ssim: float


def measure_similarity(real: Volume, synthetic: Voxels, mask: Voxels, low: float, width: float) -> Similarity:
    """The intensity range starts at `low`. The components of a colour image are pooled."""
    shape = real.grid.shape
    if min(shape) < WINDOW:
        raise Refusal(f"SSIM needs at least {WINDOW} voxels along each axis, and the image's size is {real.grid.size}.")

    def measure(block: Box) -> tuple[NDArray[np.float64], int]:
        if (box := occupied(mask[block] > 0, block)) is None:
            return np.zeros(4), 0
        count = 0
        wide = widened(box, shape, WINDOW // 2, WINDOW // 2)
        inside, core = np.greater(mask[wide], 0, order="C").view(np.uint8), within(box, wide)
        counted = np.zeros_like(inside)
        counted[core] = inside[core]
        inside, counted, columns = solid(inside), solid(counted), np.zeros((4, inside.shape[-1]))
        for one, other in zip(_components(real.voxels[wide], shape), _components(synthetic[wide], shape), strict=True):
            run("compare_and_clip", one, other, inside, counted, float(low), float(width), columns)
            planes, rows = np.zeros((4, *one.shape[1:])), np.zeros((4, one.shape[2]))
            run("sum_similarity", one, other, counted, float(width), planes, rows, columns)
            count += int(np.count_nonzero(counted))
        return columns.sum(axis=1), count

    sums, count = np.zeros(4), 0
    for more, counted in in_order(measure, float_blocks(shape)):
        sums, count = sums + more, count + counted
    absolute, squared, similarity, windows = sums.tolist()
    if not windows:
        raise Refusal(f"The body holds no voxel that lies {WINDOW // 2} or more from the image's faces.")
    if not math.isfinite(absolute + similarity):
        raise Refusal("The real image holds NaN or infinite values.")
    psnr = min(10 * math.log10(width**2 * count / squared), _BEST_PSNR) if squared else _BEST_PSNR
    return Similarity(absolute / count, psnr, similarity / windows)


def _components(block: NDArray[Any], shape: tuple[int, ...]) -> Iterator[NDArray[np.float64]]:
    for component in np.moveaxis(block, -1, 0) if block.ndim > len(shape) else [block]:
        yield solid(component.astype(np.float64, order="C"))


def lowest_value(image: Volume) -> float:
    return min(float(image.voxels[box].min()) for box in label_blocks(image.grid.shape))
