"""The files that benchmarks/scoring.py scores: TotalSegmentator's example, enlarged. Warps and noise are simulated."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from fidopt.contracts.documents import write_document
from fidopt.contracts.evaluation import Evaluation, EvaluationCase
from fidopt.contracts.lesions import preset
from fidopt.contracts.tasks import Task
from fidopt.corpus.build import build_dataset
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.itk import from_itk, to_itk
from fidopt.imaging.nifti import read_nifti, write_nifti
from fidopt.imaging.ome_zarr import write_store
from fidopt.imaging.resampling import stretched
from fidopt.imaging.stored_form import undo_deflating
from fidopt.tasks import task_of

BRAIN_SIZE = (160, 192, 224)
LONG_SCAN = "example_seg_fast_force_split.nii.gz"


def resized(grid: Grid, size: tuple[int, ...]) -> Grid:
    """Over the same part of the world."""
    ratios = np.divide(grid.size, size)
    origin = grid.to_world((ratios - 1) / 2)
    return replace(grid, size=size, spacing=tuple((ratios * grid.spacing).tolist()), origin=tuple(origin.tolist()))


def enlarged(volume: Volume, size: tuple[int, ...], *, nearest: bool = True) -> Volume:
    return stretched(volume, resized(volume.grid, size), nearest=nearest)


def smooth_field(grid: Grid, size: tuple[int, ...], millimetres: float) -> Volume:
    knots = np.random.default_rng(0).normal(0, millimetres, (9, 9, 9, 3))
    field = enlarged(Volume(knots, resized(grid, (9, 9, 9))), size, nearest=False)
    return Volume(field.read().astype(np.float32), field.grid)


def label_maps(data: Path, size: tuple[int, ...] = BRAIN_SIZE) -> list[Volume]:
    """The full model's map and the fast model's, with the 35 largest structures."""
    maps = [read_nifti(data / name) for name in ("example_seg.nii.gz", "example_seg_fast.nii.gz")]
    kept = np.argsort(-np.bincount(maps[0].read().ravel()), kind="stable")[1:36]
    return [enlarged(Volume((each.read() * np.isin(each.read(), kept)).astype("u1"), each.grid), size) for each in maps]


def lay_out(
    folder: Path, task: Task, truth: dict[str, Volume], output: Volume, *, large: bool = False, **settings: Any
) -> None:
    """The evaluator's folders for one case. Unless it is large, every file is NIfTI as SimpleITK compresses it."""
    files = {role: f"{role}.ome.zarr" if large else f"{role}.nii.gz" for role in truth}
    outputs = folder / "input" / "job" / "output"
    outputs.mkdir(parents=True)
    (folder / "truth").mkdir()
    for role, volume in truth.items():
        if large:
            write_store(folder / "truth" / files[role], volume, labels=True)
        else:
            sitk.WriteImage(to_itk(volume), folder / "truth" / files[role])
    sitk.WriteImage(to_itk(output), outputs / task_of(task).outputs[0].relative_path)
    labels = names_of(truth["labels"]) if task is Task.SEGMENTATION else {}
    write_document(outputs / "terminology.json", labels)
    # Scoring needs only the grid of the images themselves.
    files["fixed" if task is Task.REGISTRATION else "image"] = next(iter(files.values()))
    case = EvaluationCase(id="case", patient="case", files=files)
    evaluation = Evaluation(
        dataset="bench", task=task, modalities=("ct", "ct"), labels=labels, large=large, cases=(case,), **settings
    )
    write_document(folder / "truth" / "evaluation.yml", evaluation)
    write_document(folder / "input" / "predictions.json", [{"pk": "job", "inputs": [{"image": {"name": "case"}}]}])


def names_of(labels: Volume) -> dict[int, str]:
    return {each: str(each) for each in np.unique(labels.read()).tolist() if each}


def labels(data: Path, folder: Path) -> None:
    truth, prediction = label_maps(data)
    lay_out(folder, Task.SEGMENTATION, {"labels": truth}, prediction)


def whole_body(data: Path, folder: Path) -> None:
    """The prediction is the same map, displaced by about 2 mm."""
    source = read_nifti(data / LONG_SCAN)
    truth = enlarged(Volume(source.read().astype("u1"), source.grid), (512, 512, 300))
    field = sitk.Cast(to_itk(smooth_field(source.grid, (32, 32, 32), 2)), sitk.sitkVectorFloat64)
    prediction = sitk.Resample(to_itk(truth), sitk.DisplacementFieldTransform(field), sitk.sitkNearestNeighbor)
    lay_out(folder, Task.SEGMENTATION, {"labels": truth}, from_itk(prediction))


def organ(data: Path, folder: Path) -> None:
    """The liver of the full model and of the fast one."""
    maps = [read_nifti(data / name) for name in ("example_seg.nii.gz", "example_seg_fast.nii.gz")]
    truth, prediction = (enlarged(Volume((each.read() == 5).astype("u1"), each.grid), (512, 512, 120)) for each in maps)
    lay_out(folder, Task.SEGMENTATION, {"labels": truth}, prediction)


def poor(data: Path, folder: Path) -> None:
    (truth, prediction), random = label_maps(data), np.random.default_rng(0)
    shifted = np.roll(prediction.read(), 15, axis=2)
    speckle = random.random(shifted.shape) < 0.002
    shifted[speckle] = random.choice(list(names_of(truth)), speckle.sum())
    lay_out(folder, Task.SEGMENTATION, {"labels": truth}, Volume(shifted, truth.grid))


def registration(data: Path, folder: Path) -> None:
    fixed, moving = label_maps(data)
    truth = {"fixed_labels": fixed, "moving_labels": moving}
    lay_out(folder, Task.REGISTRATION, truth, smooth_field(fixed.grid, BRAIN_SIZE, 2))


def synthesis(data: Path, folder: Path) -> None:
    scan = enlarged(read_nifti(data / "example_ct.nii.gz"), (400, 400, 150), nearest=False)
    real = scan.read().round().astype(np.int16)
    synthetic = real + 40 * np.random.default_rng(0).standard_normal(real.shape, np.float32)
    truth = {"target": Volume(real, scan.grid), "mask": Volume((real > -500).astype("u1"), scan.grid)}
    lay_out(folder, Task.SYNTHESIS, truth, Volume(synthetic, scan.grid))


def lesion_maps() -> tuple[Volume, Volume]:
    """Simulated: 20 balls of radius 2 to 12, and confidences that miss three, add three and shift the rest."""
    random, grid = (
        np.random.default_rng(0),
        Grid((240, 240, 155), (1.0,) * 3, (0.0,) * 3, tuple(np.eye(3).ravel().tolist())),
    )
    truth, confidences = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    offsets = np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0)
    # Each ball has a cell of its own, so that no two touch.
    for number, cell in enumerate(random.choice(3 * 5 * 5, 23, replace=False)):
        corner = 10 + 44 * np.array(np.unravel_index(cell, (3, 5, 5))) + random.integers(0, 10, 3)
        ball = offsets <= random.integers(2, 13)
        if number < 20:
            truth[tuple(slice(low, low + 25) for low in corner)] = ball
        if number >= 3:
            shifted = corner + random.integers(-1, 2, 3)
            confidences[tuple(slice(low, low + 25) for low in shifted)] = ball * random.uniform(0.1, 1)
    return Volume(truth, grid), Volume(confidences, grid)


def with_specks(volume: Volume, count: int = 100_000) -> Volume:
    """With single voxels that touch no other speck."""
    random, voxels = np.random.default_rng(1), volume.read().copy()
    lattice = voxels[::2, ::2, ::2]
    lattice[np.unravel_index(random.choice(lattice.size, count, replace=False), lattice.shape)] = random.uniform(
        0.01, 1, count
    )
    return Volume(voxels, volume.grid)


def lesions(data: Path, folder: Path, specks: int = 0) -> None:
    truth, confidences = lesion_maps()
    prediction = Volume((with_specks(confidences, specks).read() > 0).astype("u1"), truth.grid)
    lay_out(folder, Task.SEGMENTATION, {"labels": truth}, prediction, lesions=preset("panoptica"))


def lesion_specks(data: Path, folder: Path) -> None:
    lesions(data, folder, 100_000)


def detection(data: Path, folder: Path) -> None:
    truth, confidences = lesion_maps()
    lay_out(folder, Task.DETECTION, {"labels": truth}, confidences)


def detection_specks(data: Path, folder: Path) -> None:
    truth, confidences = lesion_maps()
    lay_out(folder, Task.DETECTION, {"labels": truth}, with_specks(confidences))


def huge(data: Path, folder: Path) -> None:
    source = read_nifti(data / LONG_SCAN)
    each = enlarged(Volume(source.read().astype("u1"), source.grid), (1024, 1024, 2048))
    truth = {"fixed_labels": each, "moving_labels": each}
    lay_out(folder, Task.REGISTRATION, truth, smooth_field(source.grid, (128, 128, 256), 0.5), large=True)


def command(count: int, size: tuple[int, ...]) -> Callable[[Path, Path], None]:
    """A built dataset called after the folder, and predictions for it."""

    def make(data: Path, folder: Path) -> None:
        truth, prediction = label_maps(data, size)
        (folder / "predictions").mkdir(parents=True)
        for number in range(count):
            case = folder / "source" / folder.name / f"case{number}"
            case.mkdir(parents=True)
            for path, volume in [
                (case / "labels.nii.gz", truth),
                (folder / f"predictions/{case.name}.nii.gz", prediction),
            ]:
                write_nifti(path, Volume(np.roll(volume.read(), number, axis=2), volume.grid))
        descriptor = {
            "task": "segmentation",
            "modalities": ["ct"],
            "spdx": "Apache-2.0",
            "source": {"layout": {"image": "labels.nii.gz", "labels": "labels.nii.gz"}},
            "truth": {"labels": names_of(truth)},
        }
        (folder / "source" / folder.name / "dataset.json").write_text(json.dumps(descriptor))
        build_dataset(str(folder / "source" / folder.name))

    return make


def synthesis_on_server(data: Path, folder: Path) -> None:
    """The same files, in the form in which a server keeps them."""
    synthesis(data, folder)
    for name in ("target", "SYN"):
        undo_deflating(next(folder.rglob(f"{name}.nii.gz")))


MAKERS = {
    maker.__name__: maker
    for maker in (
        labels,
        whole_body,
        organ,
        synthesis_on_server,
        poor,
        lesions,
        lesion_specks,
        registration,
        synthesis,
        detection,
        detection_specks,
        huge,
    )
} | {
    "one_case": command(1, (122, 101, 30)),
    "twenty_cases": command(20, BRAIN_SIZE),
}
