"""Takes the network's highest outputs for lesions. Replace it with your algorithm."""

from pathlib import Path

import network
import SimpleITK as sitk
from images import body, candidates, image_like, read


def run(images: dict[str, Path], output: Path, case: dict) -> None:
    """`images` holds `image`, and `mask` if the dataset gives one."""
    image, inside = read(images["image"]), body(images)
    scores = network.load()(network.as_batch(sitk.GetArrayFromImage(image))).reshape(inside.shape).cpu()
    logits = (scores - scores.numpy()[inside].mean()) / max(scores.numpy()[inside].std(), 1e-6) - 2
    probabilities = inside * logits.sigmoid().numpy()

    # 0 outside the candidates, and in each its confidence from 0 to 1.
    sitk.WriteImage(image_like(candidates(probabilities, threshold=0.5), image), output / "DET.nii.gz")
