"""The more the brightest spot stands out, the likelier it finds the later classes. Replace it with your algorithm."""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from images import body, read


def run(images: dict[str, Path], output: Path, case: dict) -> None:
    """`images` holds `image`, and `mask` if the dataset gives one. Of two `case["classes"]` the second is positive."""
    values = sitk.GetArrayFromImage(read(images["image"]))[body(images)]
    contrast = (values.max() - values.mean()) / max(values.std(), 1e-6)
    logits = float(np.tanh(contrast - 2.5)) * np.linspace(-1, 1, len(case["classes"]))
    probabilities = np.exp(logits) / np.exp(logits).sum()

    # A probability for each class, by its name. Together they add up to 1.
    by_class = dict(zip(case["classes"], probabilities.tolist(), strict=True))
    (output / "probabilities.json").write_text(json.dumps(by_class))
