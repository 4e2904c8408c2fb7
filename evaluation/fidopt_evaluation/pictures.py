"""Cuts volumes into slices as a radiologist views them, and turns slices into pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.imaging.chunks import thinned
from fidopt.imaging.geometry import Grid, Reordering, Volume
from fidopt.imaging.resampling import inside, sample

Colour = tuple[int, int, int]
Panel = NDArray[np.uint8]

# Blue against orange, and green against magenta, stay apart for people who confuse red and green.
BLUE, ORANGE, GREEN, MAGENTA, YELLOW = (70, 170, 255), (255, 150, 20), (0, 255, 0), (255, 0, 255), (255, 235, 0)

_SIDE = {2: 640, 3: 320}
_MOST_SLICES = 32
_WINDOW_VOXELS = 1 << 18


@dataclass(frozen=True)
class Scene:
    """What the pictures of one case show."""

    panels: tuple[str, ...]
    legend: list[tuple[Colour, str]]
    paint: Callable[[int], tuple[list[Panel], float]]
    """A slice's panels, and how wrong the result is there."""


class Canvas:
    """A grid's slices across the axis nearest to the body's long one, with anterior up and left on the right."""

    def __init__(self, grid: Grid) -> None:
        self._grid = Reordering.towards(grid, np.eye(grid.dimension)).of_grid(grid)
        extents, side = np.multiply(self._grid.size, self._grid.spacing)[:2], _SIDE[grid.dimension]
        self._pixels = [max(round(side * extent / extents.max()), 1) for extent in extents]
        # One sample for each voxel, or for each pixel where those are fewer.
        ticks = [
            np.floor((np.arange(min(size, pixels)) + 0.5) * size / min(size, pixels))
            for size, pixels in zip(self._grid.size, self._pixels, strict=False)
        ]
        self._plane = np.stack(np.meshgrid(*ticks), axis=-1)
        self.pixel_size = float(extents.max() / side)
        depth = self._grid.size[2] if grid.dimension == 3 else 1
        step = math.ceil(depth / _MOST_SLICES)
        self.indices = range((depth - 1) % step // 2, depth, step)

    def points(self, index: int) -> NDArray[np.float64]:
        """Where a slice's samples lie in the world."""
        indices = np.concatenate([self._plane, np.full_like(self._plane[..., :1], index)], axis=-1)
        return self._grid.to_world(indices[..., : self._grid.dimension])

    def grey(self, values: NDArray[Any], window: tuple[float, float]) -> Panel:
        """Three components are shown as colour; of any other number, the first."""
        if values.ndim == 3 and values.shape[-1] != 3:
            values = values[..., 0]
        return self.smooth(shades(values, window) * 255)

    def smooth(self, pixels: NDArray[Any]) -> Panel:
        from PIL import Image

        picture = Image.fromarray(pixels.round().astype(np.uint8))
        return np.array(picture.resize(self._pixels, Image.Resampling.BILINEAR).convert("RGB"))

    def blocky(self, labels: NDArray[Any]) -> NDArray[np.int32]:
        from PIL import Image

        return np.array(Image.fromarray(labels.astype(np.int32)).resize(self._pixels, Image.Resampling.NEAREST))

    def outline(self, panel: Panel, labels: NDArray[Any], colour: Colour, width: int = 1) -> None:
        """Just inside each structure."""
        large = self.blocky(labels)
        framed, edge = np.pad(large, width), np.zeros(large.shape, bool)
        for row, column in ((0, width), (2 * width, width), (width, 0), (width, 2 * width)):
            edge |= framed[row : row + large.shape[0], column : column + large.shape[1]] != large
        panel[edge & (large > 0)] = colour

    def tint(self, panel: Panel, region: NDArray[np.bool_], colour: Colour) -> None:
        chosen = self.blocky(region) > 0
        panel[chosen] = 0.3 * panel[chosen] + 0.7 * np.array(colour)


def values_at(
    volume: Volume, points: NDArray[np.float64], *, nearest: bool = True, beyond: float | None = None
) -> NDArray[Any]:
    """A slice of a volume. Outside it the value is `beyond`, or else that of its face."""
    indices = volume.grid.to_index(points.reshape(-1, points.shape[-1]))
    values = sample(volume, indices, nearest=nearest)
    if beyond is not None:
        values = np.where(inside(volume.grid, indices), values.T, beyond).T
    return values.reshape(*points.shape[:2], *values.shape[1:])


def shades(values: NDArray[Any], window: tuple[float, float]) -> NDArray[np.float64]:
    return np.clip((values.astype(np.float64) - window[0]) / (window[1] - window[0]), 0, 1)


def window_of(image: Volume, modality: str) -> tuple[float, float]:
    """The intensities shown as black and white: soft tissue for a CT in Hounsfield units, else nearly all."""
    voxels = thinned(image, _WINDOW_VOXELS).read()
    voxels = voxels[..., 0] if image.components not in (1, 3) else voxels
    low, high = np.percentile(voxels.astype(np.float64), [0.5, 99.5]).tolist()
    if modality == "ct" and low < -500 < 0 < high:
        return -450.0, 450.0
    return low, high if high > low else low + 1
