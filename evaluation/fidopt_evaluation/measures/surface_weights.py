"""The area that marching cubes gives each pattern of eight voxels around a corner, or in 2D the length."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Point = tuple[int, ...]

_VOXELS = list(itertools.product((0, 2), repeat=3))
"""As (z, y, x), from a pattern's highest bit down. They lie 2 apart, so that the points between them are whole."""


@functools.lru_cache(16)
def surface_weights(spacing: tuple[float, ...]) -> NDArray[np.float64]:
    """One for each of the 256 patterns. The spacing is in the array's order. In 2D a pattern repeats its four bits."""
    if len(spacing) == 2:
        height, width = spacing
        corner = math.hypot(height, width) / 2
        sides = {0b0000: 0, 0b1111: 0, 0b0011: width, 0b1100: width, 0b0101: height, 0b1010: height}
        lengths = sides | {0b0110: 2 * corner, 0b1001: 2 * corner}
        return np.array([lengths.get(pattern & 15, corner) for pattern in range(256)], dtype=np.float64)
    patterns, normals = _triangles()
    faces = math.prod(spacing) / np.array(spacing)
    return np.bincount(patterns, np.linalg.norm(normals * faces, axis=1) / 8, minlength=256).astype(np.float64)


@functools.cache
def _triangles() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each triangle, its pattern and the cross product of two of its sides."""
    patterns, normals = [], []
    for pattern in range(1, 255):
        fewer = pattern if pattern.bit_count() <= 4 else ~pattern
        for group in _groups({voxel for bit, voxel in enumerate(_VOXELS) if fewer & (128 >> bit)}):
            patterns += [pattern] * len(_cap(group))
            normals += _cap(group)
    return np.array(patterns), np.array(normals)


def _groups(voxels: set[Point]) -> Iterator[frozenset[Point]]:
    """The voxels that touch by a face."""
    while voxels:
        group = [voxels.pop()]
        for voxel in group:
            touching = {other for other in voxels if math.dist(voxel, other) == 2}
            voxels -= touching
            group += touching
        yield frozenset(group)


@functools.cache
def _cap(group: frozenset[Point]) -> list[Point]:
    """The normals of the triangles that part a group from the other voxels. Of all ways to lay them, the largest."""
    crossings = {
        tuple((a + b) // 2 for a, b in zip(inside, outside, strict=True))
        for inside, outside in itertools.product(group, _VOXELS)
        if outside not in group and math.dist(inside, outside) == 2
    }
    outline = [min(crossings)]
    while rest := sorted(crossings.difference(outline)):
        outline.append(
            next(point for point in rest if any(a == b != 1 for a, b in zip(point, outline[-1], strict=True)))
        )
    return _largest_triangulation(tuple(outline))


@functools.cache
def _largest_triangulation(outline: tuple[Point, ...]) -> list[Point]:
    ways = (
        [
            _normal(outline[0], outline[apex], outline[-1]),
            *_largest_triangulation(outline[: apex + 1]),
            *_largest_triangulation(outline[apex:]),
        ]
        for apex in range(1, len(outline) - 1)
    )
    return max(ways, key=lambda normals: sum(math.hypot(*normal) for normal in normals), default=[])


def _normal(a: Point, b: Point, c: Point) -> Point:
    u, v = ([end - start for start, end in zip(a, point, strict=True)] for point in (b, c))
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
