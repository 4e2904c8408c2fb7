"""Scores a segmentation or a synthesis on one case, and says whether it knows anything."""

from pathlib import Path
from typing import Any

import numpy as np

from fidopt.contracts.documents import read_data
from fidopt.contracts.structures import load_structures
from fidopt.contracts.tasks import Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.otsu import otsu_body
from fidopt.imaging.volumes import open_volume
from fidopt.local.check.trials import Trial
from fidopt.local.check.verdicts import Verdict
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.score import evaluate
from fidopt.pipeline.stage import open_level

_SIMULATED = (
    "The output is valid. The case is simulated, so its scores prove nothing: add --on DATASET CASE for a real one."
)
_SHOWN_NAMES = 10


def check_scores(trial: Trial, cases: Cases, case_id: str, *, simulated: bool) -> Verdict:
    """On a simulated case any valid output passes, since a trained model may find nothing in a phantom."""
    title = "a simulated case" if simulated else case_id
    trial.progress(f"Running it on {title}.")
    output = trial.run(cases, case_id)
    if isinstance(output, Verdict):
        return output.after(f"On {title}:")
    scores = _score(trial, cases, case_id, output)
    if cases.interface.task is Task.SEGMENTATION:
        lines, problem = _structure_lines(scores), _segmentation_problem(cases, output, scores)
    else:
        constant = _score(trial, cases, case_id, _write_constant(cases, case_id, trial.new_folder()))
        lines, problem = _synthesis_lines(scores, constant), _synthesis_problem(cases, scores, constant)
        scores |= {"constant": constant}
    lines = [f"On {title}:", *lines]
    if simulated:
        return Verdict(None, (*lines, _SIMULATED), scores)
    return Verdict("unknown", (*lines, problem), scores) if problem else Verdict(None, tuple(lines), scores)


def _score(trial: Trial, cases: Cases, case_id: str, output: Path) -> dict[str, Any]:
    return evaluate(trial.sandbox, cases, {case_id: output}, trial.new_folder())["case"][case_id]


def _structure_lines(scores: dict[str, Any]) -> list[str]:
    width = max(map(len, scores["structures"]), default=0)
    return [
        f"    {name:{width}}  Dice {values['dice']:.3f}  NSD {values['nsd']:.3f}  HD95 {values['hd95']:.1f}"
        for name, values in scores["structures"].items()
    ]


def _segmentation_problem(cases: Cases, output: Path, scores: dict[str, Any]) -> str | None:
    if scores["dice"] > 0:
        return None
    written, truth = list(read_data(output / "terminology.json").values()), list(cases.evaluation.labels.values())
    if written and not load_structures().producible(written, truth):
        return (
            f"None of its names ({', '.join(written[:_SHOWN_NAMES])}) is one of the dataset's "
            f"({', '.join(truth[:_SHOWN_NAMES])}). Use those in terminology.json."
        )
    return (
        "It overlaps no structure of the truth. Check that terminology.json gives each id its own name, that left and "
        "right are not exchanged, and that the array is written in the order in which it was read."
    )


def _write_constant(cases: Cases, case_id: str, folder: Path) -> Path:
    """The real image's median in the body that is scored."""
    files, read = cases.files(case_id), open_level if cases.case_set.large else open_volume
    target = read(files["target"])
    voxels = target.read().astype(np.float32)
    body = read(files["mask"]).read() > 0 if "mask" in files else otsu_body(target)[...]
    write_nifti(folder / "SYN.nii.gz", Volume(np.full_like(voxels, np.median(voxels[body])), target.grid))
    return folder


def _synthesis_lines(scores: dict[str, Any], constant: dict[str, Any]) -> list[str]:
    return [
        f"    {name:30}  MAE {values['mae']:.1f}  PSNR {values['psnr']:.2f}  SSIM {values['ssim']:.3f}"
        for name, values in (("the method", scores), ("a constant at the real median", constant))
    ]


def _synthesis_problem(cases: Cases, scores: dict[str, Any], constant: dict[str, Any]) -> str | None:
    if scores["mae"] < constant["mae"]:
        return None
    units = "Hounsfield units" if cases.evaluation.modalities[-1] == "ct" else "the units of the dataset's real images"
    return (
        f"It does no better than an image that knows nothing. Check that the output is in {units}, not normalised, and "
        "that the array is written in the order in which it was read."
    )
