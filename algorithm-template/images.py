"""Between image files and arrays. Arrays are indexed (z, y, x), with the components last."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk


def image_like(voxels: np.ndarray, reference: sitk.Image) -> sitk.Image:
    """An output must lie on its input's grid: the same size, spacing, origin and direction."""
    result = sitk.GetImageFromArray(voxels, isVector=voxels.ndim > reference.GetDimension())
    result.CopyInformation(reference)
    return result


def read(path: Path) -> sitk.Image:
    """Floats, one a voxel. A colour or multi-channel image becomes the mean of its components."""
    stored = sitk.ReadImage(path)
    voxels = sitk.GetArrayFromImage(stored).astype(np.float32)
    return image_like(voxels.mean(axis=-1) if voxels.ndim > stored.GetDimension() else voxels, stored)


def body(images: dict[str, Path]) -> np.ndarray:
    """The case's mask, or without one, whatever is brighter than the mean."""
    voxels = sitk.GetArrayFromImage(read(images.get("mask", images["image"])))
    return voxels > (0 if "mask" in images else voxels.mean())


def candidates(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """A detection map: each connected region above the threshold holds its highest probability, and the rest is 0."""
    above = sitk.GetImageFromArray((probabilities > threshold).astype(np.uint8))
    regions = sitk.GetArrayFromImage(sitk.ConnectedComponent(above, True))
    highest = np.zeros(regions.max() + 1, np.float32)
    np.maximum.at(highest, regions[regions > 0], probabilities[regions > 0])
    return highest[regions]
