"""The evaluation container's program. It exits with 3 when the fault is the organiser's."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from fidopt.contracts.errors import Refusal

ORGANISERS_FAULT = 3
_STEPS = {"accept": "accept", "score": "score", "draw": "render"}
"""The module and function behind each step of the command line."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m fidopt_evaluation", description=__doc__)
    parser.add_argument("step", choices=list(_STEPS))
    step = _STEPS[parser.parse_args().step]
    # Cases run in parallel already, and OpenBLAS starts its threads when NumPy is imported.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    folders = [os.environ.get("FIDOPT_INPUT", "/input"), os.environ.get("FIDOPT_OUTPUT", "/output")]
    if step != "accept":
        folders.append(os.environ.get("FIDOPT_TRUTH", "/opt/ml/input/data/ground_truth"))
    try:
        getattr(importlib.import_module(f"fidopt_evaluation.{step}"), step)(*map(Path, folders))
    except Refusal as refusal:
        # The last line is what the organiser is shown.
        print(" ".join(str(refusal).split()), file=sys.stderr)
        return ORGANISERS_FAULT
    return 0


if __name__ == "__main__":
    sys.exit(main())
