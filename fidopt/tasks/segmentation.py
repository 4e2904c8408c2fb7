"""Segmentation: a label map, whose structures are matched with the ground truth's by name."""

import numpy as np

from fidopt.contracts.documents import read_data
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import LABELS_FILE, TERMINOLOGY_FILE, Socket
from fidopt.contracts.structures import load_structures
from fidopt.contracts.tasks import Task
from fidopt.imaging.geometry import Volume
from fidopt.tasks.base import CaseContent, KnownCase, Metric, Outputs, Scored, TaskDefinition
from fidopt.tasks.phantom import Likeness, Phantom, voxel_centres

_SHOWN_NAMES = 10


class Segmentation(TaskDefinition):
    name = Task.SEGMENTATION
    outputs = (
        Socket(slug="segmentation", kind="segmentation", relative_path=LABELS_FILE),
        Socket(slug="terminology", kind="value", relative_path=TERMINOLOGY_FILE),
    )
    roles = ("image", "labels")
    optional_roles = ("mask", "ignore")
    failed_case = "an empty label map"
    predictions = f"One <case>.nii.gz for each case, and {TERMINOLOGY_FILE} unless the ids are the dataset's"

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        return [
            Metric("dice", "Dice", "higher", digits=3, worst=0, ranked=True),
            Metric("nsd", "NSD", "higher", digits=3, worst=0, ranked=True),
            Metric("hd95", "HD95", "lower", evaluation.unit, digits=2),
            Metric("assd", "ASSD", "lower", evaluation.unit, digits=2),
            Metric("produced", "Structures produced", "higher", digits=2, worst=0),
            Metric("missed", "Structures missed", "lower", digits=2),
            Metric("false_positives", "False positives", "lower", digits=2, best_when_idle=True),
        ]

    def perfect_output(self, case: KnownCase) -> Outputs:
        return {LABELS_FILE: case.volume("labels"), TERMINOLOGY_FILE: case.evaluation.labels}

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        grid = case.volume("labels").grid
        return {LABELS_FILE: Volume(np.zeros(grid.shape, np.uint8), grid), TERMINOLOGY_FILE: case.evaluation.labels}

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        anatomy = phantom.seen_at(voxel_centres(phantom.grid))
        return like.inputs_of(anatomy, phantom.grid) | {"labels": Volume(like.labels_of(anatomy), phantom.grid)}

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        structures = scored.scores["structures"]
        width = max(map(len, structures), default=0)
        lines = [
            f"    {name:{width}}  Dice {values['dice']:.3f}  NSD {values['nsd']:.3f}  HD95 {values['hd95']:.1f}"
            for name, values in structures.items()
        ]
        return lines, None if scored.scores["dice"] > 0 else _why_no_overlap(scored)


TASK = Segmentation()


def _why_no_overlap(scored: Scored) -> str:
    written = list(read_data(scored.output / TERMINOLOGY_FILE).values())
    truth = list(scored.case.evaluation.labels.values())
    if written and not load_structures().producible(written, truth):
        return (
            f"None of its names ({', '.join(written[:_SHOWN_NAMES])}) is one of the dataset's "
            f"({', '.join(truth[:_SHOWN_NAMES])}). Use those in terminology.json."
        )
    return (
        "It overlaps no structure of the ground truth. Check that terminology.json gives each id its own name, that "
        "left and right are not exchanged, and that the array is written in the order in which it was read."
    )
