"""Takes the brightest spots of the body for lesions. Replace it with your algorithm."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from images import body, candidates, image_like, read


def run(images: dict[str, Path], output: Path, case: dict) -> None:
    """`images` holds `image`, and `mask` if the dataset gives one."""
    image, inside = read(images["image"]), body(images)
    voxels = sitk.GetArrayFromImage(image)
    values = voxels[inside]
    deviations = (voxels - values.mean()) / max(values.std(), 1e-6)
    probabilities = inside * (1 + np.tanh((deviations - 2) / 2)) / 2

    # 0 outside the candidates, and in each its confidence from 0 to 1.
    sitk.WriteImage(image_like(candidates(probabilities, threshold=0.5), image), output / "DET.nii.gz")
