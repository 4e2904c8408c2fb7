"""Shifts an image by a known amount, has the algorithm register it back, and reads the field."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import read_nifti
from fidopt.imaging.volumes import open_volume
from fidopt.local.check.conventions import judge_field
from fidopt.local.check.trials import Trial
from fidopt.local.check.verdicts import Verdict
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.simulated.phantom import Phantom, Points, image_of, phantom_grid, voxel_centres
from fidopt.pipeline.simulated.tasks import Likeness, write_cases
from fidopt.pipeline.stage import open_level

SHIFTS = {2: np.array([2.0, 6.5]), 3: np.array([2.0, 3.5, -5.0])}

_CASE = "shifted"
_REAL_SHIFT_VOXELS = 5
_REAL_SHIFT_SHARE = 0.1
_MOST_POINTS = 5000


@dataclass(frozen=True)
class ShiftedPair:
    title: str
    description: CaseDescription
    images: dict[str, Volume] = field(repr=False)
    shift: Points
    region: NDArray[np.bool_]
    """The fixed voxels at which the field is read: those with something to see."""
    unit: str = "mm"


def check_pairs(trial: Trial, pairs: Iterator[ShiftedPair]) -> Verdict:
    """Stops at the first pair that fails."""
    lines: list[str] = []
    for pair in pairs:
        trial.progress(f"Running it on {pair.title}.")
        verdict = _check_pair(trial, pair).after(*lines, f"On {pair.title}:")
        if not verdict.passed:
            break
        lines = list(verdict.lines)
    return verdict


def _check_pair(trial: Trial, pair: ShiftedPair) -> Verdict:
    cases = write_cases(Likeness.of_description(pair.description), {_CASE: pair.images}, trial.new_folder())
    output = trial.run(cases, _CASE)
    if isinstance(output, Verdict):
        return output
    grid, indices = pair.images["fixed"].grid, np.argwhere(pair.region)
    indices = indices[:: 1 + len(indices) // _MOST_POINTS]
    values = read_nifti(output / "DVF.nii.gz", dimension=grid.dimension).read()[tuple(indices.T)]
    return judge_field(values.astype(np.float64), grid.to_world(indices[:, ::-1]), grid, pair.shift, pair.unit)


def simulated_pairs(method: Method | None) -> Iterator[ShiftedPair]:
    """One for each dimension and stage that the method declares, since each has its own way to go wrong."""
    modality = method.modalities[0] if method and method.modalities else "mr"
    stages: list[Literal["deformable", "rigid"]] = (
        ["deformable", "rigid"] if method and method.rigid else ["deformable"]
    )
    for dimension in sorted(set(method.dimensions), reverse=True) if method else [3]:
        grid, shift = phantom_grid(dimension), SHIFTS[dimension]
        fixed, moving = (Phantom(grid).seen_at(voxel_centres(grid) - moved) for moved in (0, shift))
        images = {"fixed": Volume(image_of(fixed, modality), grid), "moving": Volume(image_of(moving, modality), grid)}
        for stage in stages:
            description = CaseDescription(
                task=Task.REGISTRATION, modalities=(modality, modality), dimension=dimension, registration=stage
            )
            yield ShiftedPair(f"a simulated {dimension}D pair ({stage})", description, images, shift, fixed.body)


def real_pair(cases: Cases, case_id: str, method: Method | None) -> ShiftedPair:
    """The case's fixed image against a shifted copy of itself."""

    def read(path: Path) -> Volume:
        volume = open_level(path, method) if cases.case_set.large else open_volume(path)
        return Volume(volume.read(), volume.grid)

    files, description = cases.files(case_id), cases.case_set.description
    assert description
    fixed = read(files["fixed"])
    shift = _shift_for(fixed.grid)
    images = {"fixed": fixed, "moving": _shifted(fixed, shift, order=1)}
    for side in ("fixed", "moving"):
        if f"{side}_mask" in files and "fixed_mask" in files:
            mask = read(files["fixed_mask"])
            images[f"{side}_mask"] = mask if side == "fixed" else _shifted(mask, shift, order=0)
    description = description.model_copy(update={"modalities": description.modalities[:1] * 2})
    region = _detailed_region(fixed, images.get("fixed_mask"))
    return ShiftedPair(f"the fixed image of {case_id}", description, images, shift, region, cases.evaluation.unit)


def _shift_for(grid: Grid) -> Points:
    narrowest = min(np.multiply(grid.size, grid.spacing))
    length = min(_REAL_SHIFT_VOXELS * geometric_mean(grid.spacing), _REAL_SHIFT_SHARE * narrowest)
    return SHIFTS[grid.dimension] * length / np.linalg.norm(SHIFTS[grid.dimension])


def _shifted(volume: Volume, shift: Points, order: int) -> Volume:
    voxels = volume.read()
    steps = [*np.linalg.solve(volume.grid.index_to_world, shift)[::-1], 0][: voxels.ndim]
    return Volume(ndimage.shift(voxels, steps, order=order, mode="nearest"), volume.grid)


def _detailed_region(image: Volume, mask: Volume | None) -> NDArray[Any]:
    """The quarter with the steepest gradients, of the mask or else of the image without its margins."""
    voxels = image.read().astype(np.float32).reshape(*image.grid.shape, -1).mean(axis=-1)
    inside = np.zeros(voxels.shape, bool)
    inside[tuple(slice(side // 8, side - side // 8) for side in voxels.shape)] = True
    if mask and mask.grid == image.grid and mask.read().any():
        inside = mask.read() > 0
    gradients = ndimage.gaussian_gradient_magnitude(voxels, 1)
    return inside & (gradients >= np.percentile(gradients[inside], 75))
