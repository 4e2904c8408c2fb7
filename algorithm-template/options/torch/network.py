"""The network and its weights. Run as a script, this file writes the stand-in weights."""

import os
from pathlib import Path

import numpy as np
import torch

WEIGHTS = Path(__file__).with_name("weights.pt")
# FIDOPT_GPU is set when the job was given a GPU. If PyTorch cannot use it, the first call to CUDA says why.
DEVICE = torch.device("cuda" if os.environ.get("FIDOPT_GPU") or torch.cuda.is_available() else "cpu")


def load() -> torch.nn.Module:
    """A stand-in for yours: one convolution, which denoises."""
    print(f"The network runs on {DEVICE}.")
    network = torch.nn.Conv3d(1, 1, 3, padding=1, padding_mode="replicate", bias=False)
    network.load_state_dict(torch.load(WEIGHTS, map_location="cpu", weights_only=True))
    return network.to(DEVICE).eval().requires_grad_(False)


def as_batch(voxels: np.ndarray) -> torch.Tensor:
    """Of shape (1, 1, z, y, x), with a mean of 0 and a deviation of 1. A 2D image is one slice."""
    batch = torch.from_numpy(voxels).reshape(1, 1, -1, *voxels.shape[-2:]).to(DEVICE)
    return (batch - batch.mean()) / batch.std().clamp(min=1e-6)


if __name__ == "__main__":
    taps = torch.tensor([1.0, 4.0, 1.0]) / 6
    torch.save({"weight": torch.einsum("i,j,k->ijk", taps, taps, taps)[None, None]}, WEIGHTS)
