"""Classifies a case by the network's highest output. Replace it with your algorithm."""

import json
from pathlib import Path

import network
import SimpleITK as sitk
import torch
from images import read


def run(images: dict[str, Path], output: Path, case: dict) -> None:
    """`images` holds `image`, and `mask` if the dataset gives one. Of two `case["classes"]` the second is positive."""
    scores = network.load()(network.as_batch(sitk.GetArrayFromImage(read(images["image"]))))
    logits = (scores.max().cpu() - 3).tanh() * torch.linspace(-1, 1, len(case["classes"]))

    # A probability for each class, by its name. Together they add up to 1.
    by_class = dict(zip(case["classes"], logits.softmax(0).tolist(), strict=True))
    (output / "probabilities.json").write_text(json.dumps(by_class))
