"""Scores a synthetic image inside the body and, where asked, by the anatomy that a segmentation finds in it."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE
from fidopt.imaging.chunks import largest_magnitude, thinned
from fidopt.imaging.geometry import Volume, Voxels
from fidopt.imaging.otsu import scored_body
from fidopt.imaging.outputs import read_image
from fidopt.imaging.resampling import stretched
from fidopt.imaging.stored_form import write_accepted
from fidopt.tasks.base import Verdict
from fidopt.tasks.synthesis import IMAGE_FILE, diagnose_image
from fidopt_evaluation.measures.overlap import Overlap
from fidopt_evaluation.measures.similarity import CT_LOW, Similarity, lowest_value, measure_similarity
from fidopt_evaluation.pictures import BLUE, ORANGE, Canvas, Colour, Panel, Scene, shades, values_at, window_of
from fidopt_evaluation.predictions import BadOutput, Prediction, read_segmentation, reading, saved_as
from fidopt_evaluation.tasks import NotComputed, Scorer, Wanted, once
from fidopt_evaluation.tasks.segmentation import match_labels
from fidopt_evaluation.truth import Truth

_MOST_RANGES = 1000
"""A synthetic value may be this many times the intensity range, or the real image's largest value."""
_DIAGNOSED_VOXELS = 50_000
_ERROR_SHARE = 0.05
"""The share of the intensity range at which an error is drawn in full colour."""


@dataclass(frozen=True)
class Pair:
    real: Volume
    synthetic: Voxels
    body: Voxels
    low: float
    """Where the intensity range starts."""


class SynthesisScorer(Scorer[Prediction]):
    always_read = "target"

    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Prediction:
        # Only the ground truth says whether the target is in colour, which a 2D one may be.
        unknown = None if wanted.expected.grid.dimension == 2 else 1
        components = wanted.truth.components("target") if wanted.truth else unknown
        with reading(folder, saved_as(folder, IMAGE_FILE, wanted.expected)) as path:
            image = read_image(path, wanted.expected, components)
            if wanted.truth:
                _check_magnitude(image, wanted.truth)
        return Prediction(image)

    @staticmethod
    def write(prediction: Prediction, folder: Path) -> None:
        write_accepted(folder / IMAGE_FILE, prediction.volume)

    def mae(self) -> float:
        return self._similarity().mae

    def psnr(self) -> float:
        return self._similarity().psnr

    def ssim(self) -> float:
        return self._similarity().ssim

    def synthrad_ms_ssim(self) -> float:
        from fidopt_evaluation.measures.challenges import synthrad_ms_ssim

        pair = self._pair()
        images = pair.real.read(), pair.synthetic[...], pair.body[...]
        return synthrad_ms_ssim(*images, pair.low, self.truth.evaluation.dynamic_range)

    def geometry_dice(self) -> float:
        return self._anatomy_mean("dice") if self.prediction else 0.0

    def geometry_hd95(self) -> float:
        return self._anatomy_mean("hd95") if self.prediction else self.truth.expected.grid.diagonal

    def details(self) -> dict[str, Any]:
        found = self._anatomy() if self.truth.evaluation.geometry and self.prediction else None
        verdict = self._diagnose() if self.prediction and not self.truth.evaluation.large else None
        return ({"geometry_error": found} if isinstance(found, str) else {}) | (verdict.for_row() if verdict else {})

    def _diagnose(self) -> Verdict | None:
        pair = self._pair()
        real, synthetic, body = (
            thinned(Volume(voxels, pair.real.grid), _DIAGNOSED_VOXELS).read()
            for voxels in (pair.real.voxels, pair.synthetic, pair.body)
        )
        values = (image[body > 0].astype(np.float64).reshape(-1) for image in (real, synthetic))
        return diagnose_image(next(values), next(values), self.truth.evaluation.modalities[-1])

    @once
    def _pair(self) -> Pair:
        """A failed case is scored as an image filled with the range's lower end."""
        truth, grid = self.truth, self.truth.grid("image")
        real, mask = truth.volume("target", grid), truth.optional("mask", grid)
        low = CT_LOW if truth.evaluation.modalities[-1] == "ct" else lowest_value(real)
        blank = np.broadcast_to(low, real.voxels.shape)
        synthetic = stretched(self.prediction.volume, grid, nearest=False).voxels if self.prediction else blank
        return Pair(real, synthetic, mask.voxels if mask else scored_body(real, truth.evaluation.modalities[-1]), low)

    @once
    def _similarity(self) -> Similarity:
        pair = self._pair()
        return measure_similarity(pair.real, pair.synthetic, pair.body, pair.low, self.truth.evaluation.dynamic_range)

    def _anatomy_mean(self, metric: str) -> float:
        if isinstance(found := self._anatomy(), str):
            raise NotComputed
        return fmean(getattr(overlap, metric) for overlap in found)

    @once
    def _anatomy(self) -> list[Overlap] | str:
        """How the two images' segmentations agree on each structure found in the real one, or why that is unknown."""
        assert self.job
        expected, folder = self.truth.expected, self.job / "geometry"
        try:
            real, synthetic = (read_segmentation(folder / side, expected) for side in ("real", "synthetic"))
        except BadOutput as bad:
            return f"The two images were not both segmented. {bad.failure.detail}"
        matched = match_labels(real, synthetic, expected.grid, self.truth.evaluation.structures)
        overlaps = matched.compare([DEFAULT_TOLERANCE] * len(matched.names)).values()
        return [each for each in overlaps if each.truth_voxels] or "No structure was found in the real image."

    def scene(self, canvas: Canvas) -> Scene:
        truth = self.truth
        pair, evaluation = self._pair(), truth.evaluation
        window = window_of(truth.coarse_volume("target", canvas.pixel_size), evaluation.modalities[-1])
        volumes = [pair.real, Volume(pair.synthetic, pair.real.grid), Volume(pair.body, pair.real.grid)]
        largest = float(f"{_ERROR_SHARE * evaluation.dynamic_range:.1g}")

        def paint(index: int) -> tuple[list[Panel], float]:
            points = canvas.points(index)
            real, synthetic, body = (values_at(volume, points) for volume in volumes)
            error = np.atleast_3d(synthetic.astype(np.float64) - real).mean(axis=-1) * (body > 0)
            colours = _scaled(error, largest, ORANGE) + _scaled(-error, largest, BLUE)
            panels = [canvas.grey(real, window), canvas.grey(synthetic, window), canvas.smooth(colours)]
            return panels, np.abs(error).sum()

        amount = f"{largest:g}{' HU' if evaluation.modalities[-1] == 'ct' else ''} or more"
        legend = [(ORANGE, f"Too high by {amount}"), (BLUE, f"Too low by {amount}")]
        return Scene(("Real", "Synthetic", "Error inside the body"), legend, paint)


SCORER = SynthesisScorer


def _check_magnitude(image: Volume, truth: Truth) -> None:
    largest = largest_magnitude(image) / _MOST_RANGES
    if largest > truth.evaluation.dynamic_range and largest > largest_magnitude(truth.volume("target")):
        raise Refusal(
            f"It holds a value of {largest * _MOST_RANGES:.3g}, far beyond any in such an image. "
            "Check its scaling, and that it holds no fill value and has not diverged."
        )


def _scaled(values: NDArray[Any], largest: float, colour: Colour) -> NDArray[np.float64]:
    return shades(values, (0, largest))[..., None] * colour
