"""Times one scorer on one case of benchmarks/scoring.py, and prints the result as JSON.

    python benchmarks/scoring_runs.py SCORER FOLDER SECONDS

Each scorer imports what it needs and returns the work to time, so this file runs in the peers' environment too.
"""

import contextlib
import json
import re
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], dict[str, float]]


def fidopt(folder: Path) -> Work:
    from fidopt_evaluation.cases import read_cases
    from fidopt_evaluation.score import score_cases

    def work() -> dict[str, float]:
        aggregates = score_cases(cases)["aggregates"]
        return {key: each.get("mean", each.get("value")) for key, each in aggregates.items()}

    cases = read_cases(folder / "input", folder / "truth")
    return work


def arrays(folder: Path) -> Work:
    """Our function for arrays, without the reading."""
    from fidopt.imaging.nifti import read_nifti
    from fidopt_evaluation.metrics import label_overlap

    truth, prediction = (read_nifti(next(folder.rglob(f"{name}.nii.gz"))) for name in ("labels", "SEG"))
    return lambda: vars(label_overlap(truth.read(), prediction.read(), spacing=truth.grid.spacing[::-1])[1])


def lesion_scores(folder: Path) -> Work:
    """Only the lesion-wise scores, by every rule."""
    from fidopt.contracts.lesions import PRESETS, preset
    from fidopt.imaging.nifti import read_nifti
    from fidopt_evaluation.measures.lesions import compare_lesions

    def work() -> dict[str, float]:
        truth, prediction = (read_nifti(next(folder.rglob(f"{name}.nii.gz"))) for name in ("labels", "SEG"))
        maps: list[Any] = [truth.read().__getitem__, prediction.read().__getitem__]
        return {name: compare_lesions(maps[0], maps[1], truth.grid, preset(name)).found for name in PRESETS}

    return work


def reading(folder: Path) -> Work:
    from fidopt.imaging.nifti import read_nifti

    return lambda: {path.name: read_nifti(path).grid.count for path in folder.rglob("*.nii.gz")}


def _reader(folder: Path) -> Callable[[str], tuple[Any, Any]]:
    import SimpleITK as sitk

    def read(name: str) -> tuple[Any, Any]:
        image = sitk.ReadImage(next(folder.rglob(f"{name}.nii.gz")))
        return sitk.GetArrayFromImage(image), image

    return read


def _means(keys: str, rows: list[tuple[Any, ...]]) -> dict[str, float]:
    return dict(zip(keys.split(), np.mean(np.array(rows, float), axis=0).tolist(), strict=True))


def _labels(first: Any, second: Any) -> list[int]:
    """Those of both maps: the peers give no finite distance for another."""
    counts = [sum(np.bincount(plane.ravel(), minlength=256) for plane in each) for each in (first, second)]
    return np.flatnonzero(counts[0] * counts[1])[1:].tolist()


def surface_distance(folder: Path) -> Work:
    import surface_distance as peer

    read = _reader(folder)

    def work() -> dict[str, float]:
        (truth, image), (prediction, _), rows = read("labels"), read("SEG"), []
        for label in _labels(truth, prediction):
            masks = truth == label, prediction == label
            found = peer.compute_surface_distances(*masks, image.GetSpacing()[::-1])
            distances = peer.compute_robust_hausdorff(found, 95), peer.compute_surface_dice_at_tolerance(found, 1)
            rows.append((peer.compute_dice_coefficient(*masks), *distances))
        return _means("dice hd95 nsd", rows)

    return work


def monai(folder: Path) -> Work:
    import torch
    from monai import metrics
    from scipy.ndimage import find_objects

    read = _reader(folder)

    def work() -> dict[str, float]:
        (truth, image), (prediction, _), rows = read("labels"), read("SEG"), []
        options = {"include_background": True, "spacing": image.GetSpacing()[::-1]}
        for label, boxes in enumerate(zip(find_objects(truth), find_objects(prediction), strict=False), start=1):
            if all(boxes):
                box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(*boxes, strict=True))
                masks = [torch.from_numpy(each[box] == label)[None, None] for each in (prediction, truth)]
                hd95 = metrics.compute_hausdorff_distance(*masks, percentile=95, **options)
                nsd = metrics.compute_surface_dice(*masks, [1.0], **options)
                rows.append((metrics.compute_dice(*masks).item(), hd95.item(), nsd.item()))
        # Its surfaces are other ones, so only its Dice is comparable.
        return _means("dice monai_hd95 monai_nsd", rows)

    return work


def mikan(folder: Path) -> Work:
    """Without the reading. Its surfaces are other ones, so only its Dice is comparable."""
    import mikan as peer

    (truth, image), (prediction, _) = map(_reader(folder), ("labels", "SEG"))

    def work() -> dict[str, float]:
        found = peer.ArrayEvaluator(truth, prediction, image.GetSpacing()).labels(1).metrics(["dice", "hd95", "assd"])
        return dict(zip(("dice", "mikan_hd95", "mikan_assd"), found, strict=True))

    return work


def panoptica(folder: Path) -> Work:
    import panoptica as peer

    read = _reader(folder)
    evaluator = peer.Panoptica_Evaluator(
        expected_input=peer.InputType.SEMANTIC,
        instance_approximator=peer.ConnectedComponentsInstanceApproximator(),
        instance_matcher=peer.NaiveThresholdMatching(),
    )

    def work() -> dict[str, float]:
        result = evaluator.evaluate(read("SEG")[0], read("labels")[0], verbose=False)["ungrouped"]
        return {"lesion_f1": float(result.rq), "panoptic_quality": float(result.pq)}

    return work


def learn2reg(folder: Path) -> Work:
    import surface_distance as peer
    from scipy import ndimage

    read = _reader(folder)

    def work() -> dict[str, float]:
        (fixed, image), (moving, _), (field, _) = read("fixed_labels"), read("moving_labels"), read("DVF")
        spacing, rows = image.GetSpacing()[::-1], []
        steps = np.moveaxis(field[..., ::-1] * np.divide(image.GetDirection()[::4][::-1], spacing), -1, 0)
        warped = ndimage.map_coordinates(moving, np.indices(fixed.shape) + steps, order=0, mode="grid-constant")
        for label in _labels(fixed, moving):
            masks = fixed == label, warped == label
            found = peer.compute_surface_distances(*masks, spacing)
            rows.append((peer.compute_dice_coefficient(*masks), peer.compute_robust_hausdorff(found, 95)))
        (a, b, c), (d, e, f), (g, h, i) = (
            [ndimage.correlate1d(step, [-0.5, 0, 0.5], axis)[2:-2, 2:-2, 2:-2] + (axis == row) for axis in range(3)]
            for row, step in enumerate(steps)
        )
        jacobians = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        return _means("dice hd95", rows) | {"sdlogj": float(np.log((jacobians + 3).clip(1e-9, 1e9)).std())}

    return work


def scikit_image(folder: Path) -> Work:
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    read = _reader(folder)

    def work() -> dict[str, float]:
        real, synthetic, mask = read("target")[0].astype(np.float32), read("SYN")[0], read("mask")[0] > 0
        one, other = (np.where(mask, image.clip(-1024, 3071) + 1024, 0) for image in (real, synthetic))
        core = (slice(3, -3),) * 3
        return {
            "mae": float(np.abs(real - synthetic)[mask].mean()),
            "psnr": float(peak_signal_noise_ratio(one[mask], other[mask], data_range=4095)),
            "ssim": float(structural_similarity(one, other, data_range=4095, full=True)[1][core][mask[core]].mean()),
        }

    return work


def picai_eval(folder: Path) -> Work:
    with contextlib.redirect_stdout(sys.stderr):  # It prints a greeting.
        from picai_eval import evaluate

    read = _reader(folder)
    return lambda: {"ap": float(evaluate([read("DET")[0]], [read("labels")[0]], num_parallel_calls=1, verbose=0).AP)}


def main(scorer: str, folder: str, duration: str) -> None:
    """Repeats the work for so long and takes the least time, since a busy host only ever adds to it."""
    warnings.simplefilter("ignore")
    work, seconds, wall = globals()[scorer](Path(folder)), [], []
    while sum(seconds) < float(duration):
        start, began = time.process_time(), time.perf_counter()
        scores = work()
        wall.append(time.perf_counter() - began)
        seconds.append(time.process_time() - start)
    # getrusage would count the memory of the process that started this one.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    print(json.dumps({"seconds": min(seconds), "wall": min(wall), "peak_mb": peak, "scores": scores}))


if __name__ == "__main__":
    main(*sys.argv[1:])
