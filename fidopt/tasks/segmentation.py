"""Segmentation: a label map, whose structures are matched with the ground truth's by name."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import LABELS_FILE, TERMINOLOGY_FILE, Socket
from fidopt.contracts.scoring import Column
from fidopt.contracts.structures import Structures
from fidopt.contracts.tasks import Task
from fidopt.imaging.geometry import Volume
from fidopt.tasks.base import CaseContent, KnownCase, Metric, Outputs, Scored, TaskDefinition
from fidopt.tasks.phantom import Likeness, Phantom, voxel_centres

NO_OVERLAP = (
    "It overlaps no structure of the ground truth. Check that terminology.json gives each id its own name, that "
    "left and right are not exchanged, and that the array is written in the order in which it was read."
)
_SHOWN_REGIONS = 8


class Segmentation(TaskDefinition):
    name = Task.SEGMENTATION
    outputs = (
        Socket(slug="segmentation", kind="segmentation", relative_path=LABELS_FILE),
        Socket(slug="terminology", kind="value", relative_path=TERMINOLOGY_FILE),
    )
    roles = ("image", "labels")
    optional_roles = ("mask", "ignore")
    keys = (*TaskDefinition.keys, "truth.regions", "truth.ignore_labels", "truth.lesions")
    scores_surfaces = True
    failed_case = "an empty label map"
    predictions = f"One <case>.nii.gz for each case, and {TERMINOLOGY_FILE} unless the ids are the dataset's"

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        rule, unit = evaluation.lesions, evaluation.unit
        size, size_unit = ("Volume", "mL") if evaluation.dimension == 3 else ("Area", f"{unit}²")
        lesion_metrics = [
            Metric("lesion_f1", "Lesion F1", "higher", digits=4, worst=0),
            Metric("lesion_precision", "Lesion precision", "higher", digits=4, worst=0),
            Metric("lesion_recall", "Lesion recall", "higher", digits=4, worst=0),
            Metric("panoptic_quality", "Panoptic quality", "higher", digits=4, worst=0),
            Metric("lesion_dice", "Lesion-wise Dice", "higher", digits=4, worst=0),
            Metric("lesion_hd95", "Lesion-wise HD95", "lower", unit, digits=2),
            Metric("count_error", "Lesion count error", "lower", digits=2),
            Metric("false_volume", f"False {size.lower()}", "lower", size_unit, digits=3, best_when_idle=True),
            Metric("missed_volume", f"Missed {size.lower()}", "lower", size_unit, digits=3),
        ]
        of_lesions = {metric.key: metric for metric in lesion_metrics}
        return [
            Metric("dice", "Dice", "higher", digits=4, worst=0, ranked=True),
            Metric("nsd", "NSD", "higher", digits=4, worst=0, ranked=True),
            Metric("hd95", "HD95", "lower", evaluation.unit, digits=2),
            Metric("assd", "ASSD", "lower", evaluation.unit, digits=2),
            Metric("produced", "Structures produced", "higher", digits=2, worst=0),
            Metric("missed", "Structures missed", "lower", digits=2),
            Metric("false_positives", "False positives", "lower", digits=2, best_when_idle=True),
            Metric(
                "volume_error",
                f"{size} error",
                "lower",
                size_unit,
                digits=2,
                function="mean",
                arguments=("volume_error",),
            ),
            *(replace(of_lesions[key], function="mean", arguments=(key,)) for key in (rule.scores if rule else ())),
        ]

    def structure_columns(self, evaluation: Evaluation) -> list[Column]:
        dice = replace(self.metrics(evaluation)[0], ranked=False).column
        return [dice.of_structure(name) for name in evaluation.regions if 1 < len(evaluation.regions) <= _SHOWN_REGIONS]

    def perfect_output(self, case: KnownCase) -> Outputs:
        return {LABELS_FILE: case.volume("labels"), TERMINOLOGY_FILE: case.evaluation.terminology}

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        grid = case.volume("labels").grid
        return {
            LABELS_FILE: Volume(np.zeros(grid.shape, np.uint8), grid),
            TERMINOLOGY_FILE: case.evaluation.terminology,
        }

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        anatomy = phantom.seen_at(voxel_centres(phantom.grid))
        return like.inputs_of(anatomy, phantom.grid) | {"labels": Volume(like.labels_of(anatomy), phantom.grid)}

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        structures = scored.scores["structures"]
        width = max(map(len, structures), default=0)
        lines = [
            f"    {name:{width}}  Dice {values['dice']:.3f}  NSD {values['nsd']:.3f}  HD95 {values['hd95']:.1f}"
            for name, values in structures.items()
            if "dice" in values
        ]
        found = scored.scores.get("diagnosis")
        if scored.scores["dice"] > 0:
            return [*lines, found["message"]] if found else lines, None
        return lines, found["message"] if found else NO_OVERLAP

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        yield from super().descriptor_problems(descriptor)
        truth = descriptor.truth
        for name, ids in truth.regions.items():
            if "." in name or "*" in name or not name.isprintable():
                yield f'The region "{name}" needs a name without "." or "*", since columns name it in their paths.'
            if taken := sorted({*truth.ignore_labels, *truth.unscored_labels}.intersection(ids)):
                yield f'The region "{name}" holds {taken}, which "ignore_labels" or "unscored_labels" takes out.'
            elif truth.labels and (unnamed := sorted(set(ids) - set(truth.labels))):
                yield f'The region "{name}" holds {unnamed}, which "truth.labels" does not name.'
        if len(set(map(Structures().key, truth.regions))) < len(truth.regions):
            yield '"truth.regions" has two names that differ only in letter case or separators. Keep one.'
        if both := sorted(set(truth.ignore_labels) & set(truth.unscored_labels)):
            yield f'{both} are in both "truth.ignore_labels" and "truth.unscored_labels".'


TASK = Segmentation()
