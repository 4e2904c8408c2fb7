"""Synthesis: an image of another modality or contrast, on the grid of the one that is given."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import Socket
from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import Modality, Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.otsu import scored_body
from fidopt.tasks.base import CaseContent, KnownCase, Metric, Outputs, Scored, TaskDefinition, Verdict
from fidopt.tasks.phantom import Likeness, Phantom, image_of, voxel_centres

IMAGE_FILE = "SYN.nii.gz"

_NO_BETTER = "It does no better than a constant image."
_NEARLY = 0.95
_NARROW = 20
"""An image whose values span this many times less than the real one's was left normalised."""
_CORRELATED = 0.7


class Synthesis(TaskDefinition):
    name = Task.SYNTHESIS
    outputs = (Socket(slug="synthetic-image", kind="image", relative_path=IMAGE_FILE),)
    roles = ("image", "target")
    keys = ("channels", "alignment", "resample")
    modality_count = 2
    failed_case = "an image filled with the lower end of the intensity range"

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        is_ct, geometry = evaluation.modalities[-1] == "ct", evaluation.geometry
        synthrad = "synthrad_ms_ssim" in evaluation.formulas
        # An error is in the image's own units, so its digits follow the range: 1 for 4095, and 4 for 1.
        error_digits = int(np.clip(4 - np.floor(np.log10(evaluation.dynamic_range)), 0, 10))
        return [
            Metric("mae", "MAE", "lower", "HU" if is_ct else "", digits=error_digits, ranked=True),
            Metric("psnr", "PSNR", "higher", "dB", digits=2, worst=0, ranked=True),
            Metric("ssim", "SSIM", "higher", digits=4, worst=-1, ranked=True),
            Metric("synthrad_ms_ssim", "MS-SSIM (SynthRAD)", "higher", digits=4, worst=0, applies=synthrad),
            Metric("geometry_dice", "Dice (anatomy)", "higher", digits=4, worst=0, applies=geometry),
            Metric("geometry_hd95", "HD95 (anatomy)", "lower", evaluation.unit, digits=2, applies=geometry),
        ]

    def perfect_output(self, case: KnownCase) -> Outputs:
        return {IMAGE_FILE: case.volume("target")}

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        target = case.volume("target")
        return {IMAGE_FILE: Volume(np.zeros(target.voxels.shape, np.uint8), target.grid)}

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        anatomy = phantom.seen_at(voxel_centres(phantom.grid))
        target = image_of(anatomy, like.description.modalities[-1], like.components.get("target", 1), opposite=True)
        return like.inputs_of(anatomy, phantom.grid) | {"target": Volume(target, phantom.grid)}

    def simulated_modalities(self, method: Method) -> tuple[Modality, ...]:
        declared = method.modalities or ("mr",)
        return declared[0], declared[-1] if len(declared) > 1 else "ct"

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        constant = scored.score_other("constant", {IMAGE_FILE: _median_image(scored.case)})
        lines = [
            f"    {name:30}  MAE {values['mae']:.1f}  PSNR {values['psnr']:.2f}  SSIM {values['ssim']:.3f}"
            for name, values in (("the method", scored.scores), ("a constant at the real median", constant))
        ]
        if scored.scores["mae"] < constant["mae"]:
            return lines, None
        found = scored.scores.get("diagnosis")
        return lines, found["message"] if found else _no_better(scored.case.evaluation.modalities[-1])

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        yield from super().descriptor_problems(descriptor)
        if descriptor.alignment and not descriptor.resample:
            yield 'A synthesis pair must end on one grid: add "resample": "target" or "image".'


TASK = Synthesis()


def diagnose_image(real: NDArray[np.float64], synthetic: NDArray[np.float64], modality: str) -> Verdict | None:
    """From the two images' values at some voxels of the body, if a constant image would do as well."""
    if not real.size or not np.ptp(synthetic):
        return None
    error = np.abs(synthetic - real).mean()
    if not error or error < _NEARLY * np.abs(real - np.median(real)).mean():
        return None
    units, (low, high) = _units(modality), (synthetic.min(), synthetic.max())
    if max(-low, high) < _NARROW / 2 and _NARROW * max(-low, high) < np.abs(real).max():
        found = f"Its values lie between {low:.2g} and {high:.2g}, so it is still normalised. Convert it to {units}."
        return Verdict("intensity-scale", (_NO_BETTER, found))
    if np.ptp(real) and abs(np.corrcoef(real, synthetic)[0, 1]) > _CORRELATED:
        slope, offset = np.polyfit(synthetic, real, 1)
        if np.abs(slope * synthetic + offset - real).mean() < error / 2:
            found = f"It follows the real image on another scale, as {slope:.3g} * output {offset:+.4g}."
            return Verdict("intensity-scale", (_NO_BETTER, found, f"Write it in {units}."))
    return Verdict("unknown", (_no_better(modality),))


def _units(modality: str) -> str:
    return "Hounsfield units" if modality == "ct" else "the units of the dataset's real images"


def _no_better(modality: str) -> str:
    return (
        f"{_NO_BETTER} Check that the output is in {_units(modality)}, not normalised, and that the array is written "
        "in the order in which it was read."
    )


def _median_image(case: KnownCase) -> Volume:
    """Filled with the real image's median inside the body that is scored."""
    target = case.volume("target")
    voxels = target.read().astype(np.float32)
    body = (
        case.volume("mask").read() > 0
        if "mask" in case.files
        else scored_body(target, case.evaluation.modalities[-1])[...]
    )
    return Volume(np.full_like(voxels, np.median(voxels[body])), target.grid)
