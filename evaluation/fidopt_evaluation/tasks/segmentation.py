"""Scores a label map structure by structure, matched by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE, Evaluation
from fidopt.contracts.interfaces import LABELS_FILE, TERMINOLOGY_FILE
from fidopt.contracts.structures import Structures
from fidopt.imaging.chunks import LazyVoxels, mapped
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.resampling import stretched
from fidopt_evaluation.measures.labels import Numbered, numbered
from fidopt_evaluation.measures.overlap import Overlap, compare_structures
from fidopt_evaluation.pictures import BLUE, MAGENTA, ORANGE, Canvas, Panel, Scene, values_at, window_of
from fidopt_evaluation.predictions import Prediction, read_segmentation
from fidopt_evaluation.tasks import Scorer, Wanted, once
from fidopt_evaluation.truth import Truth

_NOTHING_TO_FIND = {"dice": 1.0, "nsd": 1.0, "hd95": 0.0, "assd": 0.0}


@dataclass(frozen=True)
class Matched:
    """Two label maps whose structures have the same numbers: 1 for the first of `names`."""

    names: list[str]
    truth: Numbered
    prediction: Numbered
    grid: Grid

    def compare(self, tolerances: list[float]) -> dict[str, Overlap]:
        overlaps = compare_structures(self.truth, self.prediction, self.grid, tolerances)
        return {self.names[place]: overlap for place, overlap in overlaps.items()}


def structures_of(evaluation: Evaluation) -> Structures:
    return Structures(aliases=evaluation.aliases, merges=evaluation.merges)


def match_labels(
    truth: Prediction, prediction: Prediction | None, grid: Grid, structures: Structures, ignore: Volume | None = None
) -> Matched:
    """Ids of one name are one structure. Without a prediction, an empty map stands in."""
    prediction = prediction or Prediction(Volume(np.broadcast_to(np.uint8(0), grid.shape), grid))
    names = list({structures.key(name): name for name in (truth.names or {}).values()}.values())
    numbers = {name: place + 1 for place, name in enumerate(names)}

    def by_name(labels: Volume, terminology: Mapping[int, str]) -> Numbered:
        matches = structures.match(terminology.values(), names)
        ids = {each: numbers[matches[name]] for each, name in terminology.items() if name in matches}
        return numbered(stretched(labels, grid, nearest=True).voxels, ids, ignore.voxels if ignore else None)

    return Matched(
        names, by_name(truth.volume, truth.names or {}), by_name(prediction.volume, prediction.names or {}), grid
    )


def match_case(truth: Truth, prediction: Prediction | None) -> Matched:
    grid, names = truth.grid("image"), {each: name for each, name in truth.evaluation.labels.items() if each}
    if not names:
        raise Refusal('The dataset names no structures. List them under "labels" in the descriptor\'s "truth".')
    labels = Prediction(truth.volume("labels", grid), names)
    return match_labels(labels, prediction, grid, structures_of(truth.evaluation), truth.optional("ignore", grid))


class SegmentationScorer(Scorer[Prediction]):
    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Prediction:
        return read_segmentation(folder, wanted.expected, wanted.terminology)

    @staticmethod
    def write(prediction: Prediction, folder: Path) -> None:
        labels, smallest = prediction.volume, np.min_scalar_type(max(prediction.names or {}, default=0))
        write_nifti(folder / LABELS_FILE, Volume(mapped(labels.voxels, np.asarray, smallest), labels.grid))
        write_document(folder / TERMINOLOGY_FILE, prediction.names)

    def dice(self) -> float:
        return self._mean("dice")

    def nsd(self) -> float:
        return self._mean("nsd")

    def hd95(self) -> float:
        return self._mean("hd95")

    def assd(self) -> float:
        return self._mean("assd")

    def produced(self) -> int:
        return self._count(None)

    def missed(self) -> int:
        return self._count("missed")

    def false_positives(self) -> int:
        return self._count("false-positive")

    def details(self) -> dict[str, Any]:
        return {"structures": self._structures()}

    def _mean(self, metric: str) -> float:
        return fmean(scores[metric] for scores in self._structures().values() or [_NOTHING_TO_FIND])

    def _count(self, penalty: str | None) -> int:
        return sum(scores.get("penalty") == penalty for scores in self._structures().values())

    @once
    def _structures(self) -> dict[str, dict[str, Any]]:
        """The scores of each structure that either map holds."""
        matched, key = match_case(self.truth, self.prediction), structures_of(self.truth.evaluation).key
        tolerances = {key(name): tolerance for name, tolerance in self.truth.evaluation.tolerance.items()}
        overlaps = matched.compare([tolerances.get(key(name), DEFAULT_TOLERANCE) for name in matched.names])
        return {
            name: {metric: getattr(overlap, metric) for metric in _NOTHING_TO_FIND} | _penalty(overlap)
            for name, overlap in overlaps.items()
        }

    def scene(self, canvas: Canvas) -> Scene:
        truth, prediction = self.truth, self.prediction
        image, matched = truth.coarse_volume("image", canvas.pixel_size), match_case(truth, prediction)
        window, grid = window_of(image, truth.evaluation.modalities[0]), matched.grid
        maps = [
            Volume(LazyVoxels(grid.shape, np.dtype(np.uint16), read), grid)
            for read in (matched.truth, matched.prediction)
        ]

        def paint(index: int) -> tuple[list[Panel], float]:
            points = canvas.points(index)
            true, predicted = (values_at(labels, points) for labels in maps)
            outlines = canvas.grey(values_at(image, points), window)
            errors = outlines.copy()
            canvas.outline(outlines, true, BLUE, 2)
            canvas.outline(outlines, predicted, ORANGE)
            canvas.tint(errors, (true != predicted) & (predicted == 0), BLUE)
            canvas.tint(errors, (true != predicted) & (true == 0), ORANGE)
            canvas.tint(errors, (true != predicted) & (true > 0) & (predicted > 0), MAGENTA)
            return [outlines, errors], int(np.count_nonzero(true != predicted))

        legend = [(BLUE, "Ground truth"), (ORANGE, "Prediction"), (MAGENTA, "Taken for another structure")]
        return Scene(("Outlines", "Where they differ"), legend, paint)


SCORER = SegmentationScorer


def _penalty(overlap: Overlap) -> dict[str, Any]:
    if overlap.truth_voxels and overlap.predicted_voxels:
        return {}
    return {"penalty": "missed" if overlap.truth_voxels else "false-positive"}
