"""Scores a label map structure by structure, matched by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import DEFAULT_TOLERANCE, IGNORED
from fidopt.contracts.interfaces import LABELS_FILE, TERMINOLOGY_FILE
from fidopt.contracts.structures import Structures
from fidopt.contracts.text import several
from fidopt.imaging.chunks import Box, LazyVoxels, mapped
from fidopt.imaging.geometry import Grid, Volume, Voxels
from fidopt.imaging.label_maps import label_ids, overlaps_among
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.resampling import stretched
from fidopt.tasks.base import Verdict
from fidopt.tasks.segmentation import NO_OVERLAP
from fidopt_evaluation.measures.blocks import label_blocks
from fidopt_evaluation.measures.labels import Numbered, numbered
from fidopt_evaluation.measures.lesions import compare_lesions, voxel_size
from fidopt_evaluation.measures.overlap import Overlap, compare_structures
from fidopt_evaluation.pictures import BLUE, MAGENTA, ORANGE, Canvas, Panel, Scene, values_at, window_of
from fidopt_evaluation.predictions import Prediction, read_segmentation
from fidopt_evaluation.tasks import Scorer, Wanted, once
from fidopt_evaluation.truth import Truth

_NOTHING_TO_FIND = {"dice": 1.0, "nsd": 1.0, "hd95": 0.0, "assd": 0.0}
_ABSENT = Overlap(**_NOTHING_TO_FIND, truth_voxels=0, predicted_voxels=0)
_POOR_DICE = 0.05
_POOR_REGION_DICE = 0.8
_MOST_SUSPECTS = 300
_SWAPPED_DICE = 0.5
_SWAPPED_FIX = "Name each id in terminology.json, and check that left and right are not exchanged."


@dataclass(frozen=True)
class LabelMap:
    voxels: Voxels
    meanings: Mapping[int, frozenset[int]]
    """For each of its ids that counts, the truth's structures among which a voxel of it is: one, or a region's."""
    overlaps: Mapping[int, Sequence[int]]
    """The ids that stand for several of those at once."""

    def with_overlaps(self, numbers: dict[int, int]) -> dict[int, int]:
        return numbers | {each: max(numbers.get(one, 0) for one in ids) for each, ids in self.overlaps.items()}


@dataclass(frozen=True)
class Matched:
    """Two label maps in the terms of the truth's structures, which are numbered by their place in `names`."""

    names: list[str]
    truth: LabelMap
    prediction: LabelMap
    grid: Grid
    ignore: Voxels | None

    @property
    def each_alone(self) -> list[frozenset[int]]:
        return [frozenset([place]) for place in range(len(self.names))]

    def numbered(self, unions: Sequence[frozenset[int]]) -> tuple[Numbered, Numbered]:
        """The two maps, with 1 for the first of some unions of structures that do not overlap."""
        numbers = {place: number for number, union in enumerate(unions, 1) for place in union}

        def of(labels: LabelMap) -> Numbered:
            found = {each: {numbers.get(place, 0) for place in places} for each, places in labels.meanings.items()}
            own = {each: min(one) for each, one in found.items() if len(one) == 1}
            return numbered(labels.voxels, labels.with_overlaps(own), self.ignore)

        return of(self.truth), of(self.prediction)

    def compare(self, tolerances: list[float]) -> dict[str, Overlap]:
        """Of each structure that either map holds."""
        if self.truth.overlaps or self.prediction.overlaps:
            # A voxel holds one number, so structures that overlap are compared one at a time.
            overlaps = {
                place: overlap
                for place, alone in enumerate(self.each_alone)
                for overlap in compare_structures(*self.numbered([alone]), self.grid, [tolerances[place]]).values()
            }
        else:
            overlaps = compare_structures(*self.numbered(self.each_alone), self.grid, tolerances)
        return {self.names[place]: overlap for place, overlap in overlaps.items()}

    def pictured(self) -> list[Numbered]:
        """A predicted region is drawn as the first of its structures."""
        numbers = (
            {each: min(places) + 1 for each, places in one.meanings.items()} for one in (self.truth, self.prediction)
        )
        return [
            numbered(one.voxels, one.with_overlaps(next(numbers)), self.ignore) for one in (self.truth, self.prediction)
        ]

    def swapped(self) -> list[tuple[str, str]]:
        """Each predicted structure that lies on another of the truth's, with that one."""
        maps, count, voxels = self.numbered(self.each_alone), len(self.names) + 1, Counter[int]()
        for box in label_blocks(self.grid.shape):
            true, predicted = (read(box).reshape(-1) for read in maps)
            starts = np.append(0, np.flatnonzero((true[1:] != true[:-1]) | (predicted[1:] != predicted[:-1])) + 1)
            keys, places = np.unique(true[starts].astype(np.int64) * count + predicted[starts], return_inverse=True)
            voxels.update(dict(zip(keys.tolist(), np.bincount(places, np.diff(starts, append=len(true))), strict=True)))
        (rows, columns), shared = np.divmod(list(voxels), count), np.array(list(voxels.values()))
        dice = 2 * shared / (np.bincount(rows, shared)[rows] + np.bincount(columns, shared)[columns])
        found = (rows != columns) & (rows * columns > 0) & (dice > _SWAPPED_DICE)
        return [
            (self.names[p - 1], self.names[t - 1]) for p, t in sorted(zip(columns[found], rows[found], strict=True))
        ]


def match_labels(
    truth: Prediction,
    prediction: Prediction | None,
    grid: Grid,
    structures: Structures,
    ignore: Voxels | None = None,
    regions: Mapping[str, Sequence[int]] | None = None,
) -> Matched:
    """Ids of one name are one structure. A prediction may also name a region. Without one, the map is empty."""
    prediction = prediction or Prediction(Volume(np.broadcast_to(np.uint8(0), grid.shape), grid))
    labels, key = truth.names or {}, structures.key
    names = list({key(name): name for name in labels.values()}.values())
    places = {key(name): place for place, name in enumerate(names)}
    meanings = {name: frozenset(places[key(labels[each])] for each in ids) for name, ids in (regions or {}).items()}
    meanings = {name: union for name, union in meanings.items() if key(name) not in places}
    meanings |= {name: frozenset([place]) for place, name in enumerate(names)}

    def by_name(labels: Prediction) -> LabelMap:
        terminology = labels.names or {}
        matches = structures.match(terminology.values(), meanings)
        ids = {each: meanings[matches[name]] for each, name in terminology.items() if name in matches}
        return LabelMap(stretched(labels.volume, grid, nearest=True).voxels, ids, labels.overlaps or {})

    return Matched(names, by_name(truth), by_name(prediction), grid, ignore)


def match_case(truth: Truth, prediction: Prediction | None) -> Matched:
    evaluation, grid = truth.evaluation, truth.grid("image")
    names = {each: name for each, name in evaluation.labels.items() if each}
    if not names:
        raise Refusal('The dataset names no structures. List them under "labels" in the descriptor\'s "truth".')
    labels, region = truth.volume("labels", grid), truth.optional("ignore", grid)

    def ignored(box: Box) -> NDArray[np.bool_]:
        return np.isin(labels.voxels[box], evaluation.ignore_labels) | (region.voxels[box] > 0 if region else False)

    ignore = region.voxels if region else None
    if evaluation.ignore_labels:
        lazy = LazyVoxels(grid.shape, np.dtype(bool), ignored)
        ignore = lazy if evaluation.large else lazy[...]
    structures = evaluation.structures
    overlaps = overlaps_among(label_ids(labels), names) if labels.voxels.dtype == np.uint32 else {}
    return match_labels(Prediction(labels, names, overlaps), prediction, grid, structures, ignore, evaluation.regions)


class SegmentationScorer(Scorer[Prediction]):
    always_read = "labels"

    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Prediction:
        return read_segmentation(folder, wanted.expected, wanted.terminology)

    @staticmethod
    def write(prediction: Prediction, folder: Path) -> None:
        labels = prediction.volume
        smallest = np.min_scalar_type(max([0, *(prediction.names or ()), *(prediction.overlaps or ())]))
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

    def mean(self, metric: str) -> float | None:
        """Over the structures that have the metric."""
        values = [scores[metric] for scores in self._structures().values() if metric in scores]
        if not values:
            return _NOTHING_TO_FIND.get(metric, 0.0)
        defined = [value for value in values if value is not None]
        return fmean(defined) if defined else None

    def details(self) -> dict[str, Any]:
        verdict = self._diagnose(self.prediction) if self.prediction else None
        return {"structures": self._structures()} | (verdict.for_row() if verdict else {})

    def _mean(self, metric: str) -> float:
        return self.mean(metric) or 0.0

    def _count(self, penalty: str | None) -> int:
        present = (name for name, overlap in self._overlaps().items() if overlap is not _ABSENT)
        return sum(self._structures()[name].get("penalty") == penalty for name in present)

    @once
    def _matched(self) -> Matched:
        return match_case(self.truth, self.prediction)

    @once
    def _scored(self) -> dict[str, frozenset[int]]:
        """The regions, or else the structures, each as a union of structures."""
        matched, regions = self._matched(), self.truth.evaluation.regions
        unions = {
            name: frozenset().union(*map(matched.truth.meanings.__getitem__, ids)) for name, ids in regions.items()
        }
        return unions or dict(zip(matched.names, matched.each_alone, strict=True))

    @once
    def _overlaps(self) -> dict[str, Overlap]:
        """Of each structure that either map holds, or of every region: as in BraTS and KiTS, an absent one is right."""
        matched, evaluation = self._matched(), self.truth.evaluation
        key = evaluation.structures.key
        given = {key(name): tolerance for name, tolerance in evaluation.tolerance.items()}
        tolerances = {name: given.get(key(name), DEFAULT_TOLERANCE) for name in self._scored()}
        if not evaluation.regions:
            return matched.compare(list(tolerances.values()))
        return {
            name: compare_structures(*matched.numbered([union]), matched.grid, [tolerances[name]]).get(0, _ABSENT)
            for name, union in self._scored().items()
        }

    @once
    def _structures(self) -> dict[str, dict[str, Any]]:
        matched, rule, overlaps = self._matched(), self.truth.evaluation.lesions, self._overlaps()
        structures: dict[str, dict[str, Any]] = {}
        for name, union in self._scored().items():
            if overlap := overlaps.get(name):
                error = abs(overlap.predicted_voxels - overlap.truth_voxels) * voxel_size(matched.grid)
                scores = {metric: getattr(overlap, metric) for metric in _NOTHING_TO_FIND}
                structures[name] = scores | {"volume_error": error} | _penalty(overlap)
            if rule:
                lesions = compare_lesions(*matched.numbered([union]), matched.grid, rule)
                counts = {"found": lesions.found, "false": lesions.false, "missed": lesions.missed}
                structures.setdefault(name, {}).update(lesions.scores, lesions=counts)
        return structures

    def _diagnose(self, prediction: Prediction) -> Verdict | None:
        evaluation, overlaps = self.truth.evaluation, self._overlaps().values()
        written = [
            name for name in (prediction.names or {}).values() if name != IGNORED or not evaluation.ignore_labels
        ]
        if problem := evaluation.structures.unmatched(written, evaluation.names):
            return Verdict("names", (problem,))
        if self._may_be_swapped() and (swapped := self._matched().swapped()):
            pairs = several([f'its "{one}" lies on the ground truth\'s "{other}"' for one, other in swapped])
            return Verdict("swapped-ids", (f"The ids seem swapped: {pairs}. {_SWAPPED_FIX}",))
        has_both = any(each.predicted_voxels for each in overlaps) and any(each.truth_voxels for each in overlaps)
        return Verdict("unknown", (NO_OVERLAP,)) if has_both and not self.dice() else None

    def _may_be_swapped(self) -> bool:
        """Spares most outputs another pass: two structures must each fail, and be of about one size."""
        overlaps = self._overlaps().values()
        if self.truth.evaluation.regions:
            return any(each.dice < _POOR_REGION_DICE for each in overlaps)
        pairs = permutations([each for each in overlaps if each.dice < _POOR_DICE][:_MOST_SUSPECTS], 2)
        return any(other.truth_voxels / 3 < one.predicted_voxels < other.truth_voxels * 3 for one, other in pairs)

    def scene(self, canvas: Canvas) -> Scene:
        truth = self.truth
        image, matched = truth.coarse_volume("image", canvas.pixel_size), self._matched()
        window, grid = window_of(image, truth.evaluation.modalities[0]), matched.grid
        maps = [Volume(LazyVoxels(grid.shape, np.dtype(np.uint16), read), grid) for read in matched.pictured()]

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
    if bool(overlap.truth_voxels) == bool(overlap.predicted_voxels):
        return {}
    return {"penalty": "missed" if overlap.truth_voxels else "false-positive"}
