"""Scores a field by landmarks, labels and regularity."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.interfaces import FIELD_FILE, READING_FILE
from fidopt.contracts.text import printable
from fidopt.imaging.chunks import LazyVoxels, thinned
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.label_maps import label_ids
from fidopt.imaging.nifti import naming
from fidopt.imaging.outputs import field_reading
from fidopt.imaging.resampling import inside, sample
from fidopt.imaging.stored_form import write_accepted
from fidopt.tasks.base import Verdict
from fidopt.tasks.field_conventions import diagnose_field
from fidopt.tasks.phantom import Points, voxel_centres
from fidopt_evaluation.measures.regularity import Regularity, determinants, measure_regularity
from fidopt_evaluation.measures.warping import (
    compare_warped,
    hardest_mean,
    landmark_errors,
    no_displacement,
    non_rigidity,
)
from fidopt_evaluation.pictures import BLUE, GREEN, MAGENTA, ORANGE, YELLOW, Canvas, Panel, Scene, values_at, window_of
from fidopt_evaluation.predictions import Prediction, read_field_in_voxels, read_world_field
from fidopt_evaluation.tasks import Scorer, Wanted, once

_IN_VOXELS = "Learn2Reg's, in voxels along the array's axes"
_LONGEST_READING = 200
_DIAGNOSED_POINTS = 20_000
_FEWEST_LABELLED_POINTS = 30


class RegistrationScorer(Scorer[Prediction]):
    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Prediction:
        if wanted.voxels_to:
            return replace(read_field_in_voxels(folder, wanted.expected.grid, wanted.voxels_to), reading=_IN_VOXELS)
        field, note = read_world_field(folder, wanted.expected), folder / READING_FILE
        # Only `accept` writes that note, so it reads none.
        if wanted.truth and note.is_file():
            return replace(field, reading=printable(note.read_text("utf-8", "replace")[:_LONGEST_READING]))
        return field

    @staticmethod
    def write(prediction: Prediction, folder: Path) -> None:
        write_accepted(folder / FIELD_FILE, prediction.volume)
        if prediction.reading and prediction.reading != field_reading(folder / FIELD_FILE):
            (folder / READING_FILE).write_text(prediction.reading, "utf-8")

    def tre(self) -> float:
        return float(self._landmark_errors().mean())

    def tre30(self) -> float:
        return hardest_mean(self._landmark_errors(), *self._landmarks())

    def rtre(self) -> float:
        return self.tre() / self._grid().diagonal

    def l2r_tre(self) -> float:
        from fidopt_evaluation.measures.challenges import learn2reg_tre

        return learn2reg_tre(self._field(), self.truth.grid("moving"), *self._landmarks())

    def dice(self, label_set: str = "") -> float:
        return fmean(scores["dice"] for scores in self._structures(label_set).values())

    def hd95(self, label_set: str = "") -> float:
        return fmean(scores["hd95"] for scores in self._structures(label_set).values())

    def l2r_hd95(self) -> float:
        return fmean(scores["l2r_hd95"] for scores in self._structures("").values())

    def sdlogj(self) -> float:
        return self._regularity().sdlogj

    def folding(self) -> float:
        return self._regularity().folding

    def ndv(self) -> float:
        return self._regularity().ndv

    def non_rigidity(self) -> float:
        return non_rigidity(self._field()) if self.prediction else 0.0

    def details(self) -> dict[str, Any]:
        evaluation, found = self.truth.evaluation, dict[str, Any]()
        if evaluation.has("fixed_labels"):
            structures = self._structures("").items()
            found["structures"] = {evaluation.labels.get(each, str(each)): scores for each, scores in structures}
        if self.prediction:
            verdict = self._diagnose()
            found |= {"field": self.prediction.reading} | (verdict.for_row() if verdict else {})
        return found

    def _diagnose(self) -> Verdict | None:
        """By the landmarks, or else by the Dice of a lattice of points."""
        evaluation, field = self.truth.evaluation, self._field()
        if evaluation.has("fixed_landmarks"):
            points, partners = self._landmarks()

            def error_of(steps: Points) -> float:
                return float(np.linalg.norm(points + steps - partners, axis=1).mean())

        elif evaluation.has("fixed_labels") and not evaluation.large:
            fixed, moving = self._labels("_labels")
            lattice = thinned(fixed, _DIAGNOSED_POINTS)
            points, wanted = voxel_centres(lattice.grid).reshape(-1, fixed.grid.dimension), lattice.read().reshape(-1)
            if np.count_nonzero(wanted) < _FEWEST_LABELLED_POINTS:
                return None

            def error_of(steps: Points) -> float:
                indices = moving.grid.to_index(points + steps)
                landed = sample(moving, indices, nearest=True) * inside(moving.grid, indices)
                agreeing = np.count_nonzero((landed == wanted) & (wanted > 0))
                return 1 - 2 * agreeing / (np.count_nonzero(wanted) + np.count_nonzero(landed))

        else:
            return None
        values = sample(field, field.grid.to_index(points), nearest=not evaluation.has("fixed_landmarks"))
        return diagnose_field(values.astype(np.float64), points, self._grid(), error_of)

    @once
    def _labels(self, suffix: str) -> tuple[Volume, Volume]:
        return self.truth.volume(f"fixed{suffix}", self._grid()), self.truth.volume(f"moving{suffix}")

    @once
    def _grid(self) -> Grid:
        return self.truth.grid("fixed")

    def _field(self) -> Volume:
        """A failed case is scored as no registration."""
        return self.prediction.volume if self.prediction else no_displacement(self._grid())

    @once
    def _landmarks(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self.truth.landmarks()

    @once
    def _landmark_errors(self) -> NDArray[np.float64]:
        fixed, moving = self._landmarks()
        return landmark_errors(self._field(), fixed, moving, self._grid())

    @once
    def _structures(self, label_set: str) -> dict[int, dict[str, float]]:
        """Each structure's scores by its id, in one of `other_labels` or else in the main label maps."""
        truth, suffix = self.truth, f"_labels_{label_set}" if label_set else "_labels"
        fixed, moving = self._labels(suffix)
        named = {} if label_set else truth.evaluation.labels
        with naming(f"moving{suffix}"):
            ids = [each for each in label_ids(moving) if each in named or not named]
        overlaps = compare_warped(fixed, moving, self._field(), ids)
        structures = {each: {"dice": overlap.dice, "hd95": overlap.hd95} for each, overlap in overlaps.items()}
        if "l2r_hd95" in truth.evaluation.formulas and not label_set:
            for each, overlap in compare_warped(fixed, moving, self._field(), ids, learn2reg=True).items():
                structures[each]["l2r_hd95"] = overlap.hd95
        return structures

    @once
    def _regularity(self) -> Regularity:
        mask = self.truth.optional("fixed_mask", self._grid())
        return measure_regularity(self._field(), mask) if self.prediction else Regularity(0.0, 0.0, 0.0)

    def scene(self, canvas: Canvas) -> Scene:
        truth = self.truth
        fixed, moving = (truth.coarse_volume(role, canvas.pixel_size) for role in ("fixed", "moving"))
        windows = [window_of(fixed, truth.evaluation.modalities[0]), window_of(moving, truth.evaluation.modalities[-1])]
        field = self._field()
        folds = Volume(
            LazyVoxels(field.grid.shape, np.dtype(bool), lambda box: determinants(field, box)[0] <= 0), field.grid
        )
        labels = [truth.volume(role) for role in ("fixed_labels", "moving_labels") if truth.evaluation.has(role)]

        def paint(index: int) -> tuple[list[Panel], float]:
            points = canvas.points(index)
            landed = points + values_at(field, points, nearest=field.grid == fixed.grid)
            images = values_at(fixed, points), values_at(moving, landed, nearest=False, beyond=windows[1][0])
            first, second = map(canvas.grey, images, windows)
            overlay = np.stack([second.mean(axis=-1), first.mean(axis=-1), second.mean(axis=-1)], axis=-1).astype(
                np.uint8
            )
            wrong = np.abs(first.astype(int) - second).mean()
            if labels:
                true, warped = values_at(labels[0], points), values_at(labels[1], landed, beyond=0)
                canvas.outline(first, true, BLUE, 2)
                canvas.outline(first, warped, ORANGE)
                wrong = np.count_nonzero(true != warped)
            canvas.tint(second, values_at(folds, points), YELLOW)
            return [first, second, overlay], wrong

        legend = [(BLUE, "Fixed labels"), (ORANGE, "Warped labels")] if labels else []
        legend += [(YELLOW, "Folds"), (GREEN, "Brighter in the fixed image"), (MAGENTA, "Brighter in the warped image")]
        return Scene(("Fixed", "Warped", "Both"), legend, paint)


SCORER = RegistrationScorer
