"""Detection: a map of candidate lesions, each holding the confidence that it is one. It is scored as in PI-CAI."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import Socket
from fidopt.contracts.tasks import Task
from fidopt.imaging.chunks import mapped
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import read_nifti
from fidopt.tasks.base import CaseContent, CaseFiles, KnownCase, Metric, Outputs, Scored, TaskDefinition
from fidopt.tasks.phantom import Likeness, Phantom, voxel_centres

MAP_FILE = "DET.nii.gz"
SMALLEST_IOU = 0.1
"""A candidate finds a lesion when their intersection over union is at least this."""

_POSITIVE, _NEGATIVE = "with a lesion", "without a lesion"
_SHOWN_CONFIDENCES = 8


class Detection(TaskDefinition):
    name = Task.DETECTION
    outputs = (Socket(slug="detection-map", kind="image", relative_path=MAP_FILE),)
    roles = ("image", "labels")
    failed_case = "missing all its lesions, with one false alarm above every candidate, and as the worst in AUROC"

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        # AUROC compares cases with and without a lesion. Where every case has one, AP alone ranks.
        both = not evaluation.all_positive
        shared: dict[str, Any] = {"digits": 4, "worst": 0, "of_cohort": True}
        return [
            Metric("detection_score", "Mean of AP and AUROC", "higher", ranked=True, applies=both, **shared),
            Metric("ap", "AP", "higher", ranked=not both, **shared),
            Metric("auroc", "AUROC", "higher", applies=both, **shared),
        ]

    def class_of(self, files: CaseFiles) -> str:
        labels = files["labels"].image
        return _POSITIVE if labels and labels.labels else _NEGATIVE

    def settings(
        self, descriptor: Descriptor, every: Sequence[CaseFiles], chosen: Sequence[CaseFiles]
    ) -> dict[str, Any]:
        return {"all_positive": _NEGATIVE not in map(self.class_of, chosen)}

    def perfect_output(self, case: KnownCase) -> Outputs:
        labels = case.volume("labels")
        return {MAP_FILE: Volume(mapped(labels.voxels, lambda ids: ids != 0, np.uint8), labels.grid)}

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        grid = case.volume("labels").grid
        return {MAP_FILE: Volume(np.zeros(grid.shape, np.uint8), grid)}

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        """Every other case has two bright lesions."""
        anatomy, lesions = phantom.with_lesions(voxel_centres(phantom.grid), 0 if phantom.seed % 2 else 2)
        return like.inputs_of(anatomy, phantom.grid) | {"labels": Volume(lesions.astype(np.uint8), phantom.grid)}

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        lesions, hits, alarms = (scored.scores[key] for key in ("lesions", "hits", "false_alarms"))
        lines = [
            f"    Lesions found  {len(hits)} of {lesions}{_listed(hits)}",
            f"    False alarms   {len(alarms)}{_listed(alarms)}",
        ]
        if len(confidences := [*hits, *alarms]) > 1 and len(set(confidences)) == 1:
            lines.append("Every candidate has the same confidence. AP and AUROC reward giving likelier ones more.")
        return lines, _why_nothing_is_found(scored) if lesions and not hits else None


TASK = Detection()


def _listed(confidences: list[float]) -> str:
    shown = ", ".join(f"{each:.2f}" for each in confidences[:_SHOWN_CONFIDENCES])
    return f", with the confidences {shown}{', ...' * (len(confidences) > _SHOWN_CONFIDENCES)}" if shown else ""


def _why_nothing_is_found(scored: Scored) -> str:
    if not scored.scores["false_alarms"]:
        return (
            "The map is empty, and this case has a lesion. Check the threshold, and that it is not saved as integers."
        )
    truth = scored.case.volume("labels")
    written = read_nifti(scored.output / MAP_FILE, dimension=truth.grid.dimension)
    if written.grid.size == truth.grid.size:
        true, marked = truth.read() != 0, written.read() != 0
        if (true & marked).sum() > true.sum() / 2:
            return (
                f"Its candidates cover the lesions, but are too large: a match needs an IoU of {SMALLEST_IOU}. All "
                "touching voxels above 0 are one candidate, so set low probabilities to 0."
            )
        if (true & marked).any():
            return (
                f"Its candidates touch a lesion, but a match needs an IoU of {SMALLEST_IOU}. Mark each lesion's whole "
                "extent, not only its centre."
            )
        for axis in range(true.ndim):
            if (true & np.flip(marked, axis)).sum() > true.sum() / 2:
                name = "xyz"[true.ndim - 1 - axis]
                return f"It would find the lesions if it were flipped along {name}. Write the array as it was read."
    return "No candidate touches a lesion. Check that the array is written in the order in which it was read."
