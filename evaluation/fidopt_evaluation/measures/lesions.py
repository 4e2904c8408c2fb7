"""Lesion-wise scores of one structure. Every challenge's rule is a setting of this one engine."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.lesions import LesionRule
from fidopt.imaging.chunks import Box
from fidopt.imaging.geometry import Grid
from fidopt_evaluation.measures.components import Components, Pairs, Runs, find_components, overlaps
from fidopt_evaluation.measures.labels import Numbered
from fidopt_evaluation.measures.overlap import compare_structures


@dataclass(frozen=True)
class LesionScores:
    found: int
    """True lesions with a match."""
    false: int
    """Predicted lesions without one."""
    missed: int
    scores: dict[str, float | None]
    """The rule's scores. None where the rule skips a structure with nothing to find."""


def voxel_size(grid: Grid) -> float:
    """In millilitres. Of a 2D image, a pixel's area in the square of its unit."""
    return math.prod(grid.spacing) / (1000 if grid.dimension == 3 else 1)


def compare_lesions(truth: Numbered, prediction: Numbered, grid: Grid, rule: LesionRule) -> LesionScores:
    """Every voxel that is not 0 is lesion."""
    neighbours = rule.neighbours if grid.dimension == 3 else rule.neighbours_2d
    true, predicted = (find_components(each, grid.shape, neighbours) for each in (truth, prediction))
    if rule.dilation:
        true, dilated = true.joined_by_dilation(rule.dilation, neighbours)
        pairs, matches = overlaps(true, predicted), overlaps(dilated, predicted)
    else:
        pairs = overlaps(true, predicted).at_least(rule.min_iou)
        pairs = matches = pairs.one_to_one() if rule.matching == "one-to-one" else pairs

    scored = true.voxels * math.prod(grid.spacing) > rule.min_volume_mm3
    hit = np.bincount(matches.truth, minlength=true.count) > 0
    is_false = np.ones(predicted.count, bool)
    is_false[matches.predicted] = False
    found, false, missed = (int(np.count_nonzero(each)) for each in (scored & hit, is_false, scored & ~hit))
    pairs, matches = pairs[scored[pairs.truth]], matches[scored[matches.truth]]
    lesions = found + missed + false

    def share(part: float, whole: float, best: float = 1.0) -> float | None:
        return part / whole if whole else None if rule.empty == "skip" else best

    scores = {
        "lesion_f1": share(2 * found, found + lesions),
        # Predicting nothing is precise only where there is nothing to find.
        "lesion_precision": share(found, found + false or missed),
        "lesion_recall": share(found, found + missed),
        "panoptic_quality": share(2 * float(matches.iou.sum()), found + lesions),
        "lesion_dice": share(_sum_of_dice(true, predicted, pairs, matches), lesions),
        "count_error": abs(found + missed - false - len(np.unique(matches.predicted))),
        "false_volume": int(predicted.voxels[is_false].sum()) * voxel_size(grid),
        "missed_volume": int(true.voxels[scored & ~hit].sum()) * voxel_size(grid),
    }
    if "lesion_hd95" in rule.scores:
        penalties = (missed + false) * (rule.penalty_hd95 or grid.diagonal)
        scores["lesion_hd95"] = share(_sum_of_hd95(true, predicted, matches, grid) + penalties, lesions, best=0.0)
    return LesionScores(found, false, missed, {key: scores[key] for key in rule.scores})


def _sum_of_dice(true: Components, predicted: Components, pairs: Pairs, matches: Pairs) -> float:
    """Each true lesion is compared with the union of its matches. `pairs` are the matches that share voxels."""
    shared = np.bincount(pairs.truth, pairs.shared, true.count)
    matched = np.bincount(matches.truth, predicted.voxels[matches.predicted], true.count)
    return float((2 * shared / (true.voxels + matched)).sum())


def _sum_of_hd95(true: Components, predicted: Components, matches: Pairs, grid: Grid) -> float:
    lesions, firsts = np.unique(matches.truth, return_index=True)
    partners = np.split(matches.predicted, firsts[1:]) if len(lesions) else []
    both = zip(lesions[:, None], partners, strict=True)
    return math.fsum(_hd95(true.union(lesion), predicted.union(own), grid) for lesion, own in both)


def _hd95(one: Runs, other: Runs, grid: Grid) -> float:
    """Measured in the box around the two."""
    sides = list(zip(one.box(), other.box(), strict=True))
    origin = [min(first.start, second.start) for first, second in sides]
    shape = [max(first.stop, second.stop) - start for (first, second), start in zip(sides, origin, strict=True)]

    def read(runs: Runs, box: Box) -> NDArray[np.uint16]:
        return runs.paint(tuple(slice(s.start + start, s.stop + start) for s, start in zip(box, origin, strict=True)))

    cropped = replace(grid, size=tuple(shape[::-1]))
    return compare_structures(partial(read, one), partial(read, other), cropped, [1.0])[0].hd95
