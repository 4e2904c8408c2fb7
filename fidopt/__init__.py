"""A benchmark for medical image registration, segmentation, synthesis, detection and classification on hidden data."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """`fidopt.compare` is imported on first use, so that importing any other part stays quick."""
    if name == "compare":
        return importlib.import_module("fidopt.local.compare").compare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
