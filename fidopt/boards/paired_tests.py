"""Who beats whom: paired Wilcoxon signed-rank tests under Holm's correction.

The test is our own, since importing SciPy's takes longer than building a whole board.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fidopt.boards import wording
from fidopt.boards.measuring import Losses
from fidopt.contracts.boards import Comparison, Line
from fidopt.contracts.scoring import Column

LEVEL = 0.05
_Z_AT_LEVEL = 1.6448536269514722
_LARGEST_EXACT = 50


def _z_scores(differences: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, the evidence that the differences are positive, and that they are negative.

    This is the normal approximation with zeros dropped and corrections for ties and continuity. A patient who is
    drawn three times is a tie of three, so one sort serves every draw.
    """
    order = np.argsort(np.abs(differences))[np.count_nonzero(differences == 0) :]
    if not len(order):
        return np.full(len(counts), -np.inf), np.full(len(counts), -np.inf)
    tied = counts[:, order]
    positive = tied * (differences[order] > 0)
    starts = np.unique(np.abs(differences[order]), return_index=True)[1]
    if len(starts) < len(order):
        tied, positive = np.add.reduceat(tied, starts, axis=1), np.add.reduceat(positive, starts, axis=1)
    reached = tied.cumsum(axis=1)
    total = reached[:, -1]
    excess = (positive * (reached - (tied - 1) / 2)).sum(axis=1) - total * (total + 1) / 4
    variance = total * (total + 1) * (2 * total + 1) / 24 - ((tied * tied * tied).sum(axis=1) - total) / 48
    with np.errstate(divide="ignore"):
        return (excess - 0.5) / np.sqrt(variance), (-excess - 0.5) / np.sqrt(variance)


def _exact_p_values(differences: np.ndarray) -> tuple[float, float]:
    """Counts the ways of giving signs to the ranks. Doubled, tied ranks are whole numbers too."""
    _, group, tied = np.unique(np.abs(differences), return_inverse=True, return_counts=True)
    doubled = (2 * tied.cumsum() - tied + 1)[group]
    ways = np.zeros(doubled.sum() + 1)
    ways[0] = 1
    for rank in doubled:
        ways[rank:] += ways[:-rank].copy()
    observed = doubled[differences > 0].sum()
    return ways[observed:].sum() / ways.sum(), ways[: observed + 1].sum() / ways.sum()


def one_sided_p_values(differences: np.ndarray) -> tuple[float, float]:
    """For "the differences are positive", and for "they are negative". Exact up to 50 that are not zero."""
    differences = differences[differences != 0]
    if len(differences) <= _LARGEST_EXACT:
        return _exact_p_values(differences)
    greater, less = _z_scores(differences, np.ones((1, len(differences))))
    return math.erfc(greater[0] / math.sqrt(2)) / 2, math.erfc(less[0] / math.sqrt(2)) / 2


def pairwise_p_values(losses: np.ndarray) -> np.ndarray:
    """(entries, patients) to the p-values for "the row's entry has lower losses than the column's"."""
    p_values = np.full((len(losses), len(losses)), np.nan)
    for first, second in itertools.combinations(range(len(losses)), 2):
        p_values[first, second], p_values[second, first] = one_sided_p_values(losses[second] - losses[first])
    return p_values


def count_wins(losses: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many others each entry beats in each draw, by the normal approximation and uncorrected, as in challengeR."""
    wins = np.zeros((len(counts), len(losses)))
    for first, second in itertools.combinations(range(len(losses)), 2):
        for entry, z_score in zip((first, second), _z_scores(losses[second] - losses[first], counts), strict=True):
            wins[:, entry] += z_score >= _Z_AT_LEVEL
    return wins


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusts all the p-values of an array as one family. NaN marks a cell that holds no test."""
    flat = p_values.ravel()
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    adjusted = np.full(flat.shape, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted.reshape(p_values.shape)


def patients_needed(entries: int, columns: int) -> int:
    """With fewer, not even an entry that is better on every patient survives the correction."""
    return math.ceil(math.log2(entries * (entries - 1) * columns / LEVEL))


LEADERS = 20


@dataclass(frozen=True)
class PairedTests:
    lines: tuple[int, ...]
    keys: tuple[str, ...]
    p_values: np.ndarray
    """(columns, lines, lines), for "the row's line is better than the column's"."""
    adjusted: np.ndarray

    @property
    def decisions(self) -> Comparison:
        """All that is published: a p-value says more about single patients than a decision does."""
        wins = {
            key: tuple((self.lines[row], self.lines[column]) for row, column in np.argwhere(adjusted <= LEVEL))
            for key, adjusted in zip(self.keys, self.adjusted, strict=True)
        }
        return Comparison(lines=self.lines, wins=wins)


def compare_leaders(columns: Sequence[Column], losses: Sequence[Losses], every_entry: bool) -> PairedTests | None:
    """`losses` are in rank order. All pairs in all columns are one family, so a second metric is no second chance."""
    lines = np.flatnonzero(np.all([column.complete for column in losses], axis=0)).tolist()
    if not every_entry:
        lines = lines[:LEADERS]
        # Beyond this many the correction would leave nothing that could be significant.
        while len(lines) > 2 and patients_needed(len(lines), len(columns)) > losses[0].by_patient.shape[1]:
            lines.pop()
    if len(lines) < 2:
        return None
    p_values = np.array([pairwise_p_values(column.by_patient[lines]) for column in losses])
    return PairedTests(tuple(lines), tuple(column.key for column in columns), p_values, holm(p_values))


def conclude(
    tests: PairedTests | None, ranked: Sequence[Line], columns: Sequence[Column], patients: int
) -> tuple[list[str], list[str]]:
    """The verdict, and the notes that say how it was reached."""
    if len(ranked) < 2:
        return [], []
    if tests is None:
        return ["Without each case's values, this board cannot say whether its entries really differ."], []
    tested = len(tests.lines)
    needed = patients_needed(tested, len(columns))
    if patients < needed:
        few = wording.counted(patients, "patient")
        return [f"There are too few cases to tell entries apart: {few}, where a test needs {needed}."], []
    who = f"the {tested} {'ranked' if tested == len(ranked) else 'leading'} entries"
    note = f"Differences among {who} are tested with paired Wilcoxon tests and Holm's correction, at the 5 % level."
    if tested < min(len(ranked), LEADERS) and patients < patients_needed(tested + 1, len(columns)):
        note += f" {patients} patients are too few to test more."
    return wording.verdict(tests.decisions, ranked, columns), [note]
