"""Aligns a pair before it enters the corpus, and puts a synthesis pair on one grid."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.corpus.cases import image_of, kind_of
from fidopt.corpus.landmarks import outside
from fidopt.corpus.reading import Content
from fidopt.imaging.chunks import thinned
from fidopt.imaging.geometry import Grid, Volume

Matrix = NDArray[Any]
"""Homogeneous. It takes a fixed point to its moving point, both in LPS."""
Kind = Literal["translation", "rigid", "affine"]
Align = Callable[[Volume, Volume, Kind], Matrix]
"""Registers the second of two scalar images to the first by mutual information, starting from where they lie."""

_MOST_VOXELS = 1 << 24


def pair_roles(descriptor: Descriptor) -> tuple[str, str]:
    """The image that stays, and the one that moves."""
    return {None: ("fixed", "moving"), "target": ("image", "target"), "image": ("target", "image")}[descriptor.resample]


def find_matrix(descriptor: Descriptor, content: Content, align: Align | None) -> Matrix:
    fixed, moving = (content.volumes[role] for role in pair_roles(descriptor))
    shift = _centre(moving.grid) - _centre(fixed.grid)
    if descriptor.alignment == "image-centres":
        return _translation(shift)
    if align is None:
        raise Refusal(f'"{descriptor.alignment}" needs elastix. Build the dataset with `fidopt build`.')
    _, kind, *centred = str(descriptor.alignment).split("-")
    fixed, moving = _scalar(fixed), _scalar(moving)
    if centred:
        shift = _centre_of_mass(moving) - _centre_of_mass(fixed)
    elif kind != "affine" and (_holds_centre(fixed.grid, moving.grid) or _holds_centre(moving.grid, fixed.grid)):
        # Two scans of one session share a frame but not a field of view, so their centres are no better a start.
        shift = np.zeros_like(shift)
    start = _translation(shift)
    return start @ align(fixed, Volume(moving.voxels, _moved(moving.grid, start)), cast("Kind", kind))


def aligned(descriptor: Descriptor, content: Content, matrix: Matrix | None) -> Content:
    if descriptor.resample:
        return _on_one_grid(descriptor, content, np.eye(descriptor.dimension + 1) if matrix is None else matrix)
    if matrix is None:
        return content
    fixed, volumes = content.volumes["fixed"].grid, dict(content.volumes)
    for role, volume in content.volumes.items():
        if image_of(role) == "moving" and "affine" in str(descriptor.alignment):
            volumes[role] = _resampled(volume, fixed, matrix, labels=kind_of(role) != "image")
        elif image_of(role) == "moving":
            volumes[role] = Volume(volume.voxels, _moved(volume.grid, matrix))
    landmarks = dict(content.landmarks)
    if landmarks:
        landmarks["moving_landmarks"] = points = _mapped(np.linalg.inv(matrix), landmarks["moving_landmarks"])
        if stray := outside(points, volumes["moving"].grid):
            raise Refusal(f"The alignment leaves the moving landmarks {stray[:10]} outside the fixed image's grid.")
    return Content(volumes, landmarks)


def _on_one_grid(descriptor: Descriptor, content: Content, matrix: Matrix) -> Content:
    stays, moves = pair_roles(descriptor)
    grid, moving = content.volumes[stays].grid, content.volumes[moves]
    volumes = {stays: content.volumes[stays], moves: _resampled(moving, grid, matrix, labels=False)}
    everywhere = Volume(np.ones(moving.grid.shape, np.uint8), moving.grid)
    overlap = _resampled(everywhere, grid, matrix, labels=True).read()
    if given := content.volumes.get("mask"):
        # A mask on both grids at once is the image's, as it is without `resample`.
        owner = "image" if given.grid == content.volumes["image"].grid else "target"
        mask = overlap & (given if owner == stays else _resampled(given, grid, matrix, labels=True)).read()
    elif overlap.all():
        return Content(volumes)
    else:
        # Without a mask the scorer takes the Otsu body. The overlap alone would put the air around it into the score.
        mask = overlap & _body(volumes["target"], overlap)
    if not mask.any():
        raise Refusal('The image and the target do not overlap in the body. Add "aligned": false and an "alignment".')
    return Content(volumes | {"mask": Volume(mask, grid)})


def _body(target: Volume, within: NDArray[np.uint8]) -> NDArray[np.uint8]:
    import SimpleITK as sitk

    image, mask = sitk.GetImageFromArray(target.read()), sitk.GetImageFromArray(within)
    return sitk.GetArrayFromImage(sitk.OtsuThreshold(image, mask, 0, 1, 256, True, 1))


def _resampled(volume: Volume, grid: Grid, matrix: Matrix, *, labels: bool) -> Volume:
    """Linearly; by nearest neighbour for labels, and where the two lattices coincide, so that a crop is exact."""
    import SimpleITK as sitk

    from fidopt.imaging.itk import to_itk

    steps = np.vstack([np.zeros(grid.dimension), np.eye(grid.dimension), np.diag(grid.size)])
    indices = volume.grid.to_index(_mapped(matrix, grid.to_world(steps)))
    nearest = labels or np.abs(indices - np.rint(indices)).max() < 0.01
    voxels = volume.read()
    voxels = voxels if nearest else voxels.astype(np.result_type(voxels.dtype, np.float32))
    resampled = sitk.Resample(
        to_itk(Volume(voxels, volume.grid)),
        grid.size,
        sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist()),
        sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear,
        grid.origin,
        grid.spacing,
        grid.direction,
        0 if labels else float(voxels.min()),
    )
    return Volume(sitk.GetArrayFromImage(resampled), grid)


def _moved(grid: Grid, matrix: Matrix) -> Grid:
    """The header that puts a moving image where the fixed image sees it."""
    back = np.linalg.inv(matrix)
    left, _, right = np.linalg.svd(back[:-1, :-1])
    turn = np.eye(grid.dimension) if np.allclose(back[:-1, :-1], np.eye(grid.dimension), atol=1e-12) else left @ right
    origin = _mapped(back, np.array(grid.origin))
    return replace(grid, origin=tuple(origin.tolist()), direction=tuple((turn @ grid.axes).ravel().tolist()))


def _mapped(matrix: Matrix, points: NDArray[Any]) -> NDArray[np.float64]:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def _translation(shift: NDArray[np.float64]) -> Matrix:
    matrix = np.eye(len(shift) + 1)
    matrix[:-1, -1] = shift
    return matrix


def _scalar(image: Volume) -> Volume:
    small = thinned(image, _MOST_VOXELS)
    voxels = small.read().astype(np.float32)
    return Volume(voxels.mean(axis=-1) if small.components > 1 else voxels, small.grid)


def _centre(grid: Grid) -> NDArray[np.float64]:
    return grid.to_world((np.array(grid.size) - 1) / 2)


def _holds_centre(grid: Grid, other: Grid) -> bool:
    return not outside(_centre(other)[np.newaxis], grid)


def _centre_of_mass(image: Volume) -> NDArray[np.float64]:
    from scipy.ndimage import center_of_mass

    mass = image.read() - image.read().min()
    return image.grid.to_world(np.array(center_of_mass(mass))[::-1]) if mass.any() else _centre(image.grid)
