"""The `align` function that building a dataset needs, made from the catalogue's elastix."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import read_method
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import CaseDescription
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import read_nifti, write_nifti
from fidopt.pipeline.algorithms import prepare_method
from fidopt.pipeline.files import scratch_folder
from fidopt.pipeline.stage import write_description
from fidopt.sandbox.choice import choose_sandbox


def elastix_align(fixed: Volume, moving: Volume, kind: str) -> NDArray[np.float64]:
    """The homogeneous matrix, a `translation`, `rigid` or `affine`, that takes a fixed point to its moving point."""
    sandbox = choose_sandbox()
    # The shipped one, so that a method of the same name in the current folder cannot change a corpus.
    chosen = read_method(shipped("methods") / "elastix")
    elastix = replace(prepare_method(sandbox, chosen), settings=f"transform={kind} initialise=none")
    # Its rigid stage compares any two modalities by mutual information, whatever their names.
    description = CaseDescription.model_validate(
        {
            "task": chosen.method.task,
            "modalities": ("ct", "mr"),
            "dimension": fixed.grid.dimension,
            "registration": "rigid",
        }
    )
    with scratch_folder() as folder:
        (folder / "input").mkdir()
        write_nifti(folder / "input" / "fixed.nii.gz", fixed)
        write_nifti(folder / "input" / "moving.nii.gz", moving)
        write_description(description, elastix, folder / "input")
        outcome = sandbox.run(elastix.program, folder, Limits(memory_mb=16384))
        if outcome.failure:
            raise Refusal(f"elastix could not align the pair ({outcome.failure.cause}): {outcome.failure.detail}")
        return fit_matrix(read_nifti(folder / "output" / "DVF.nii.gz", dimension=fixed.grid.dimension), kind)


def fit_matrix(field: Volume, kind: str) -> NDArray[np.float64]:
    """The field is linear, so its corners decide it. What float32 rounded off is restored."""
    grid, dimension = field.grid, field.grid.dimension
    corners = np.array(list(itertools.product(*((0, side - 1) for side in grid.size))))
    fixed = grid.to_world(corners)
    moving = fixed + field.read()[tuple(corners.T[::-1])]
    linear = np.eye(dimension)
    if kind != "translation":
        linear += np.linalg.lstsq(fixed - fixed.mean(axis=0), moving - fixed - (moving - fixed).mean(axis=0))[0].T
    if kind == "rigid":
        left, _, right = np.linalg.svd(linear)
        linear = left @ right
    matrix = np.eye(dimension + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, moving.mean(axis=0) - linear @ fixed.mean(axis=0)
    return matrix
