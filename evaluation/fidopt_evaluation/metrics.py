"""The benchmark's metrics on NumPy arrays and SimpleITK images.

An array is indexed (z, y, x), as SimpleITK gives it, with any components last. Its `spacing` is in that same order, and
its axes are the world's. A SimpleITK image brings its own geometry. Input that cannot be scored raises `ValueError`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE
from fidopt.imaging.geometry import Grid, Volume, reorder_onto
from fidopt.imaging.label_maps import label_ids
from fidopt.imaging.nifti import check_finite, naming
from fidopt.imaging.otsu import scored_body
from fidopt_evaluation.measures import warping
from fidopt_evaluation.measures.labels import numbered
from fidopt_evaluation.measures.overlap import Overlap, compare_structures
from fidopt_evaluation.measures.regularity import Regularity, measure_regularity
from fidopt_evaluation.measures.similarity import CT_LOW, Similarity, measure_similarity

__all__ = [
    "Overlap", "Regularity", "Similarity",
    "field_regularity", "image_similarity", "label_overlap", "landmark_errors", "warped_label_overlap",
]  # fmt: skip

Image = Any
"""A NumPy array or a SimpleITK image."""
Spacing = Sequence[float] | None
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _public(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        try:
            return function(*arguments, **options)
        except Refusal as refusal:
            raise ValueError(str(refusal)) from None

    return call


@_public
def label_overlap(
    truth: Image,
    prediction: Image,
    *,
    spacing: Spacing = None,
    tolerance: float | Mapping[int, float] = DEFAULT_TOLERANCE,
) -> dict[int, Overlap]:
    """Dice, surface Dice, HD95 and ASSD for each id that either map holds. `tolerance` may be given by id."""
    first = _volume("truth", truth, spacing)
    second = _volume("prediction", prediction, spacing, like=first)
    ids = sorted({*_ids("truth", first), *_ids("prediction", second)})
    numbers = {each: place + 1 for place, each in enumerate(ids)}
    tolerances = [
        tolerance.get(each, DEFAULT_TOLERANCE) if isinstance(tolerance, Mapping) else tolerance for each in ids
    ]
    overlaps = compare_structures(
        numbered(first.voxels, numbers), numbered(second.voxels, numbers), first.grid, tolerances
    )
    return {ids[place]: overlap for place, overlap in overlaps.items()}


@_public
def warped_label_overlap(fixed: Image, moving: Image, field: Image, *, spacing: Spacing = None) -> dict[int, Overlap]:
    """As `label_overlap` at a tolerance of 1, for the ids that both maps hold, after the field has moved `moving`."""
    first, second = _volume("fixed", fixed, spacing), _volume("moving", moving, spacing)
    if first.grid.dimension != second.grid.dimension or _is_array(fixed) != _is_array(moving):
        raise Refusal("fixed and moving must have one dimension, and both be arrays or both be SimpleITK images.")
    _ids("fixed", first)
    vectors = _volume("field", field, spacing, first, vectors=True)
    return warping.compare_warped(first, second, vectors, _ids("moving", second))


@_public
def landmark_errors(
    field: Image, fixed_points: ArrayLike, moving_points: ArrayLike, *, spacing: Spacing = None
) -> NDArray[np.float64]:
    """How far the field leaves each fixed point from its moving point. Points are rows of world (x, y, z)."""
    volume = _volume("field", field, spacing, vectors=True)
    fixed, moving = np.asarray(fixed_points, np.float64), np.asarray(moving_points, np.float64)
    return warping.landmark_errors(volume, fixed, moving, volume.grid)


@_public
def field_regularity(field: Image, mask: Image | None = None, *, spacing: Spacing = None) -> Regularity:
    """SDlogJ, and folding and non-diffeomorphic volume in percent. A vector is the world (x, y, z) displacement."""
    volume = _volume("field", field, spacing, vectors=True)
    return measure_regularity(volume, None if mask is None else _volume("mask", mask, spacing, like=volume))


@_public
def image_similarity(
    real: Image, synthetic: Image, mask: Image | None = None, *, low: float = CT_LOW, dynamic_range: float = 4095.0
) -> Similarity:
    """MAE, PSNR and SSIM inside the mask, or else the real image's Otsu body. The range starts at `low`."""
    if not (dynamic_range > 0 and np.isfinite([low, dynamic_range]).all()):
        raise Refusal("low must be finite, and dynamic_range finite and above 0.")
    first = _volume("real", real, None)
    modality = "ct" if low == CT_LOW else ""
    body = scored_body(first, modality) if mask is None else _volume("mask", mask, None, like=first).voxels
    return measure_similarity(first, _volume("synthetic", synthetic, None, like=first).voxels, body, low, dynamic_range)


def _is_array(image: Image) -> bool:
    return not hasattr(image, "GetDirection")


def _ids(name: str, labels: Volume) -> list[int]:
    with naming(name):
        return label_ids(labels)


def _volume(name: str, image: Image, spacing: Spacing, like: Volume | None = None, vectors: bool = False) -> Volume:
    """With `like`, on that volume's grid: an array is taken to lie on it, and an image is reordered onto it."""
    with naming(name):
        if _is_array(image):
            voxels = np.asarray(image)
            grid = _array_grid(voxels.shape[: voxels.ndim - vectors], spacing)
            volume = Volume(voxels, like.grid if like and like.grid.size == grid.size else grid)
        elif spacing is not None:
            raise Refusal("A SimpleITK image has its own spacing. Leave out the argument.")
        else:
            from fidopt.imaging.itk import from_itk

            volume = from_itk(image)
        grid = volume.grid
        if grid.dimension not in (2, 3) or volume.components != (grid.dimension if vectors else 1):
            raise Refusal(
                f"Expected a 2D or 3D {'field' if vectors else 'image'}, not the shape {volume.voxels.shape}."
            )
        if (
            volume.voxels.dtype.kind not in "biuf"
            or np.abs(grid.axes.T @ grid.axes - np.eye(grid.dimension)).max() > 1e-3
        ):
            raise Refusal("Expected real numbers on a grid with perpendicular axes.")
        check_finite(volume.read())
        return reorder_onto(volume, like.grid) if like else volume


def _array_grid(shape: tuple[int, ...], spacing: Spacing) -> Grid:
    steps = (1.0,) * len(shape) if spacing is None else tuple(map(float, spacing))
    if len(steps) != len(shape) or not all(0 < step < np.inf for step in steps) or 0 in shape:
        raise Refusal(f"Expected voxels, and a positive spacing for each axis, not the shape {shape} and {steps}.")
    return Grid(shape[::-1], steps[::-1], (0.0,) * len(shape), tuple(np.eye(len(shape)).ravel().tolist()))
