"""Synthesis: an image of another modality or contrast, on the grid of the one that is given."""

from collections.abc import Iterator

import numpy as np

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import Socket
from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import Modality, Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.otsu import otsu_body
from fidopt.tasks.base import CaseContent, KnownCase, Metric, Outputs, Scored, TaskDefinition
from fidopt.tasks.phantom import Likeness, Phantom, image_of, voxel_centres

IMAGE_FILE = "SYN.nii.gz"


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
            Metric("ssim", "SSIM", "higher", digits=3, worst=-1, ranked=True),
            Metric("synthrad_ms_ssim", "MS-SSIM (SynthRAD)", "higher", digits=3, worst=0, applies=synthrad),
            Metric("geometry_dice", "Dice (anatomy)", "higher", digits=3, worst=0, applies=geometry),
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
        is_ct = scored.case.evaluation.modalities[-1] == "ct"
        units = "Hounsfield units" if is_ct else "the units of the dataset's real images"
        return lines, (
            f"It does no better than a constant image. Check that the output is in {units}, not normalised, and that "
            "the array is written in the order in which it was read."
        )

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        yield from super().descriptor_problems(descriptor)
        if descriptor.alignment and not descriptor.resample:
            yield 'A synthesis pair must end on one grid: add "resample": "target" or "image".'


TASK = Synthesis()


def _median_image(case: KnownCase) -> Volume:
    """Filled with the real image's median inside the body that is scored."""
    target = case.volume("target")
    voxels = target.read().astype(np.float32)
    body = case.volume("mask").read() > 0 if "mask" in case.files else otsu_body(target)[...]
    return Volume(np.full_like(voxels, np.median(voxels[body])), target.grid)
