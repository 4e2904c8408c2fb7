"""Matches a map's candidates with the true lesions. `fidopt.cohort` computes AP and AUROC from all the cases."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Cause
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.outputs import read_image
from fidopt.imaging.resampling import stretched
from fidopt.tasks.detection import MAP_FILE, SMALLEST_IOU
from fidopt_evaluation.measures.blocks import label_blocks
from fidopt_evaluation.measures.components import find_components, overlaps
from fidopt_evaluation.pictures import BLUE, ORANGE, Canvas, Panel, Scene, shades, values_at, window_of
from fidopt_evaluation.predictions import BadOutput, reading, saved_as
from fidopt_evaluation.tasks import Scorer, Wanted
from fidopt_evaluation.truth import Truth

CANDIDATES_IN_ALL = 4_000_000
CANDIDATES_ALWAYS_ALLOWED = 1000
"""Each candidate is kept for the bootstrap. So a map may have its share of the first number, or else the second."""

_ROUNDING = 1e-4
"""How far above 1 a confidence of 1 may come out when a file stores it as a scaled integer."""


class DetectionScorer(Scorer[Volume]):
    def __init__(self, truth: Truth, prediction: Volume | None, job: Path | None = None) -> None:
        super().__init__(truth, prediction, job)
        self._grid = grid = truth.grid("image")
        blank = Volume(np.broadcast_to(np.uint8(0), grid.shape), grid)
        self._map = stretched(prediction, grid, nearest=True) if prediction else blank
        self._candidates = find_components(self._map.voxels.__getitem__, grid.shape)
        most = max(CANDIDATES_IN_ALL // len(truth.evaluation.cases), CANDIDATES_ALWAYS_ALLOWED)
        if self._candidates.count > most:
            found = f"It has {self._candidates.count:,} separate candidates, and this dataset allows {most:,} a case."
            raise BadOutput(Cause.INVALID_OUTPUT, f"{MAP_FILE}: {found} Set low confidences to 0.")

    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Volume:
        with reading(folder, saved_as(folder, MAP_FILE, wanted.expected)) as path:
            volume = read_image(path, wanted.expected)
            blocks = (volume.voxels[box] for box in label_blocks(volume.grid.shape))
            ends = np.array([(block.min(), block.max()) for block in blocks], np.float64)
            _check_range(float(ends.min()), float(ends.max()))
        return volume

    @staticmethod
    def write(prediction: Volume, folder: Path) -> None:
        write_nifti(folder / MAP_FILE, prediction)

    def details(self) -> dict[str, Any]:
        labels = self.truth.volume("labels", self._grid)
        lesions = find_components(labels.voxels.__getitem__, self._grid.shape)
        confidences = np.minimum(self._candidates.maxima(self._map.voxels), 1)
        near = overlaps(lesions, self._candidates).at_least(SMALLEST_IOU)
        return {
            "lesions": lesions.count,
            "hits": _descending(confidences[near.one_to_one().predicted]),
            # A second candidate on a lesion that is found already is neither a hit nor a false alarm.
            "false_alarms": _descending(np.delete(confidences, near.predicted)),
            "confidence": float(confidences.max(initial=0)) if self.prediction else None,
        }

    def scene(self, canvas: Canvas) -> Scene:
        image, labels = self.truth.coarse_volume("image", canvas.pixel_size), self.truth.volume("labels", self._grid)
        window = window_of(image, self.truth.evaluation.modalities[0])

        def paint(index: int) -> tuple[list[Panel], float]:
            points = canvas.points(index)
            true, confidence = values_at(labels, points) != 0, values_at(self._map, points)
            outlines = canvas.grey(values_at(image, points), window)
            heat = canvas.smooth(shades(confidence, (0, 1))[..., None] * ORANGE)
            for panel in (outlines, heat):
                canvas.outline(panel, true, BLUE, 2)
            canvas.outline(outlines, confidence > 0, ORANGE)
            return [outlines, heat], float(np.abs(true - confidence.astype(np.float64)).sum() + true.any())

        legend = [(BLUE, "True lesions"), (ORANGE, "Candidates, brighter with more confidence")]
        return Scene(("Outlines", "Confidence"), legend, paint)


SCORER = DetectionScorer


def _check_range(lowest: float, highest: float) -> None:
    found = f"Its values go from {lowest:.6g} to {highest:.6g}, but confidences go from 0 to 1."
    if lowest < 0:
        raise Refusal(f"{found} If they are logits, apply a sigmoid. If it was resampled, use nearest neighbour.")
    if highest > 1 + _ROUNDING:
        raise Refusal(f"{found} Give each candidate its probability, not an id, a percentage or a byte.")
    if lowest > 0:
        raise Refusal(
            f"No voxel is 0 (the lowest is {lowest:.3g}), so the whole image would be one candidate. If these are each "
            "voxel's probabilities, set those outside the candidates to 0. Save the map as floats."
        )


def _descending(confidences: NDArray[np.float64]) -> list[float]:
    return np.sort(confidences)[::-1].tolist()
