"""Registration: a displacement field that takes each point of the fixed image to its match in the moving image."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import SIDES, Descriptor
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import FIELD_FILE, Socket
from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.nifti import read_nifti
from fidopt.tasks.base import CaseContent, KnownCase, Metric, Outputs, Probe, TaskDefinition, Verdict, nifti_socket
from fidopt.tasks.field_conventions import judge_field
from fidopt.tasks.phantom import Likeness, Phantom, Points, image_of, phantom_grid, voxel_centres

SHIFTS = {2: np.array([2.0, 6.5]), 3: np.array([2.0, 3.5, -5.0])}
"""By dimension, how far `fidopt check` moves a simulated image, in millimetres."""

_REAL_SHIFT_VOXELS = 5
_REAL_SHIFT_SHARE = 0.1
_MOST_POINTS = 5000
_SIMULATED_LANDMARKS = 20


class Registration(TaskDefinition):
    name = Task.REGISTRATION
    inputs = (
        *(nifti_socket(side) for side in SIDES),
        *(nifti_socket(f"{side}_mask", "segmentation", optional=True) for side in SIDES),
    )
    outputs = (Socket(slug="displacement-field", kind="field", relative_path=FIELD_FILE),)
    roles = SIDES
    optional_roles = tuple(f"{side}_{kind}" for kind in ("mask", "labels", "landmarks", "ignore") for side in SIDES)
    simulated_roles = ("fixed_landmarks", "moving_landmarks")
    keys = ("registration", "other_labels", "alignment")
    modality_count = 2
    scores_surfaces = True
    failed_case = "no registration"

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        unit, asked, rigid = evaluation.unit, evaluation.formulas, evaluation.registration == "rigid"
        points, labels = evaluation.has("fixed_landmarks"), evaluation.has("fixed_labels")
        return [
            Metric("tre", "TRE", "lower", unit, digits=2, ranked=True, applies=points),
            Metric("tre30", "TRE30", "lower", unit, digits=2, applies=points),
            Metric("rtre", "rTRE", "lower", digits=4, applies=points and evaluation.dimension == 2),
            Metric("l2r_tre", "TRE (Learn2Reg)", "lower", unit, digits=2, applies=points and "l2r_tre" in asked),
            Metric("dice", "Dice", "higher", digits=4, worst=0, ranked=True, applies=labels),
            Metric("hd95", "HD95", "lower", unit, digits=2, applies=labels),
            Metric("l2r_hd95", "HD95 (Learn2Reg)", "lower", "voxels", digits=2, applies=labels and "l2r_hd95" in asked),
            *(metric for name in evaluation.other_labels for metric in _other_label_metrics(name, unit)),
            Metric("sdlogj", "SDlogJ", "lower", digits=3, best_when_idle=True),
            Metric("folding", "Folding", "lower", "%", digits=3, worst=100, best_when_idle=True),
            Metric("ndv", "NDV", "lower", "%", digits=3, best_when_idle=True),
            Metric("non_rigidity", "Non-rigidity", "lower", unit, digits=2, best_when_idle=True, applies=rigid),
        ]

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        grid = case.volume("fixed").grid
        return {FIELD_FILE: Volume(np.zeros((*grid.shape, grid.dimension), np.float32), grid)}

    def perfect_output(self, case: KnownCase) -> Outputs:
        grid, files = case.volume("fixed").grid, case.files
        field = np.zeros((*grid.shape, grid.dimension), np.float32)
        if "fixed_labels" in files and "moving_labels" in files:
            _match_labels(field, grid, case.volume("fixed_labels"), case.volume("moving_labels"))
        if "fixed_landmarks" in files:
            _match_landmarks(field, grid, *(read_landmarks(files[f"{side}_landmarks"]) for side in SIDES))
        return {FIELD_FILE: Volume(field, grid)}

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        random, grid = np.random.default_rng(phantom.seed), phantom.grid
        shift, waves = random.uniform(-4, 4, grid.dimension), random.normal(scale=0.04, size=(grid.dimension,) * 2)
        amplitude = 0 if like.description.registration == "rigid" else 2.5

        def moved(points: Points) -> Points:
            return points + shift + amplitude * np.sin(points @ waves)

        centres, landmarks = voxel_centres(grid), phantom.inner_points(_SIMULATED_LANDMARKS)
        arrays, modalities = {}, like.description.modalities
        for side, points, modality in zip(SIDES, (moved(centres), centres), modalities, strict=True):
            anatomy = phantom.seen_at(points)
            arrays[side] = image_of(anatomy, modality, like.components.get(side, 1), opposite=modality != modalities[0])
            arrays[f"{side}_mask"] = anatomy.body.astype(np.uint8)
            for suffix in ("", *(f"_{name}" for name in like.evaluation.other_labels)):
                arrays[f"{side}_labels{suffix}"] = like.labels_of(anatomy)
        images = {role: Volume(array, grid) for role, array in arrays.items()}
        return {"fixed_landmarks": landmarks, "moving_landmarks": moved(landmarks), **images}

    def probes(self, method: Method | None, case: KnownCase | None) -> Iterator[Probe]:
        """An image and a copy of it that was shifted by a known amount, so that the field shows its convention."""
        return iter([_real_pair(case, method)]) if case else _simulated_pairs(method)

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        yield from super().descriptor_problems(descriptor)
        if ("fixed_landmarks" in descriptor.layout) != ("moving_landmarks" in descriptor.layout):
            yield 'The layout needs both "fixed_landmarks" and "moving_landmarks", or neither.'
        if descriptor.alignment and descriptor.registration == "rigid":
            yield 'The images of a rigid registration stay where they are: remove "alignment".'

    def descriptor_warnings(self, descriptor: Descriptor) -> Iterator[str]:
        if not ("fixed_landmarks" in descriptor.layout or {"fixed_labels", "moving_labels"} <= set(descriptor.layout)):
            yield "The pairs have neither landmarks nor labels on both sides, so no accuracy can be scored."


TASK = Registration()


def _other_label_metrics(name: str, unit: str) -> list[Metric]:
    """Of a further pair of label maps. A dot in the key would split the column's path."""
    key, arguments = name.replace(".", "_"), (name,)
    return [
        Metric(f"dice_{key}", f"Dice ({name})", "higher", digits=4, worst=0, function="dice", arguments=arguments),
        Metric(f"hd95_{key}", f"HD95 ({name})", "lower", unit, digits=2, function="hd95", arguments=arguments),
    ]


def _match_labels(field: NDArray[np.float32], grid: Grid, fixed: Volume, moving: Volume) -> None:
    """No true field is known. This one sends each voxel on a wrong label to a right one, however it folds."""
    fixed_labels, moving_labels = fixed.read(), moving.read()
    ids, firsts = np.unique(moving_labels, return_index=True)
    homes = moving.grid.to_world(np.stack(np.unravel_index(firsts, moving_labels.shape)[::-1], axis=-1))
    plane = np.moveaxis(np.indices((1, *grid.shape[1:]))[::-1], 0, -1)[0]
    for position in range(grid.shape[0]):
        plane[..., -1] = position
        points = grid.to_world(plane)
        wanted = _labels_at(points, fixed_labels, fixed.grid)
        wrong = (wanted != _labels_at(points, moving_labels, moving.grid)) & np.isin(wanted, ids)
        field[position][wrong] = homes[np.searchsorted(ids, wanted[wrong])] - points[wrong]


def _labels_at(points: NDArray[np.float64], labels: NDArray[Any], grid: Grid) -> NDArray[Any]:
    indices = np.floor(grid.to_index(points) + 0.5).astype(np.intp)
    inside = ((indices >= 0) & (indices < grid.size)).all(axis=-1)
    nearest = np.clip(indices, 0, np.array(grid.size) - 1)
    return np.where(inside, labels[tuple(np.moveaxis(nearest, -1, 0)[::-1])], 0)


def _match_landmarks(field: NDArray[np.float32], grid: Grid, fixed: NDArray[Any], moving: NDArray[Any]) -> None:
    """Every voxel around a landmark gets its displacement, so that interpolation gives it exactly."""
    below = np.floor(grid.to_index(fixed)).astype(np.intp)
    for corner in itertools.product((0, 1), repeat=grid.dimension):
        indices = np.clip(below + corner, 0, np.array(grid.size) - 1)
        field[tuple(indices.T[::-1])] = moving - fixed


def _probe(
    title: str, description: CaseDescription, images: dict[str, Volume], shift: Points, region: NDArray[Any], unit: str
) -> Probe:
    """The field is read in `region`: the fixed voxels that have something to see."""

    def judge(output: Path) -> Verdict:
        grid, indices = images["fixed"].grid, np.argwhere(region)
        indices = indices[:: 1 + len(indices) // _MOST_POINTS]
        values = read_nifti(output / FIELD_FILE, dimension=grid.dimension).read()[tuple(indices.T)]
        return judge_field(values.astype(np.float64), grid.to_world(indices[:, ::-1]), grid, shift, unit)

    return Probe(title, description, images, judge)


def _simulated_pairs(method: Method | None) -> Iterator[Probe]:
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
            yield _probe(f"a simulated {dimension}D pair ({stage})", description, images, shift, fixed.body, "mm")


def _real_pair(case: KnownCase, method: Method | None) -> Probe:
    """The case's fixed image against a shifted copy of itself."""

    def read(role: str) -> Volume:
        volume = case.volume(role, method)
        return Volume(volume.read(), volume.grid)

    fixed = read("fixed")
    shift = _shift_for(fixed.grid)
    images = {"fixed": fixed, "moving": _shifted(fixed, shift, order=1)}
    if "fixed_mask" in case.files:
        images["fixed_mask"] = read("fixed_mask")
        if "moving_mask" in case.files:
            images["moving_mask"] = _shifted(images["fixed_mask"], shift, order=0)
    description = case.description.model_copy(update={"modalities": case.description.modalities[:1] * 2})
    region = _detailed_region(fixed, images.get("fixed_mask"))
    return _probe(f"the fixed image of {case.id}", description, images, shift, region, case.evaluation.unit)


def _shift_for(grid: Grid) -> Points:
    narrowest = min(np.multiply(grid.size, grid.spacing))
    length = min(_REAL_SHIFT_VOXELS * geometric_mean(grid.spacing), _REAL_SHIFT_SHARE * narrowest)
    return SHIFTS[grid.dimension] * length / np.linalg.norm(SHIFTS[grid.dimension])


def _shifted(volume: Volume, shift: Points, order: int) -> Volume:
    from scipy import ndimage

    voxels = volume.read()
    steps = [*np.linalg.solve(volume.grid.index_to_world, shift)[::-1], 0][: voxels.ndim]
    return Volume(ndimage.shift(voxels, steps, order=order, mode="nearest"), volume.grid)


def _detailed_region(image: Volume, mask: Volume | None) -> NDArray[Any]:
    """The quarter with the steepest gradients, of the mask or else of the image without its margins."""
    from scipy import ndimage

    voxels = image.read().astype(np.float32).reshape(*image.grid.shape, -1).mean(axis=-1)
    inside = np.zeros(voxels.shape, bool)
    inside[tuple(slice(side // 8, side - side // 8) for side in voxels.shape)] = True
    if mask and mask.grid == image.grid and mask.read().any():
        inside = mask.read() > 0
    gradients = ndimage.gaussian_gradient_magnitude(voxels, 1)
    return inside & (gradients >= np.percentile(gradients[inside], 75))
