"""Who beats whom: paired tests under Holm's correction.

A mean over patients gets the Wilcoxon signed-rank test, and a statistic of the cohort a bootstrap test. The Wilcoxon
test is our own, since importing SciPy's takes longer than building a whole board.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fidopt.boards import wording
from fidopt.boards.bootstrap import effective_patients, z_from_t
from fidopt.boards.measuring import Losses
from fidopt.contracts.boards import Comparison, Line
from fidopt.contracts.scoring import Column

LEVEL = 0.05
LEADERS = 20
FEWEST_IN_A_CLASS = 5
"""The bootstrap cannot see how much a class varies from fewer patients."""
_Z_AT_LEVEL = 1.6448536269514722
_LARGEST_EXACT = 50
_NO_SPREAD = 1e-9
"""Above rounding errors, so that those are never significant."""


def _z_scores(differences: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, the evidence that the differences are positive, and that they are negative.

    This is the normal approximation with zeros dropped and corrections for ties and continuity. A patient who is
    sampled three times is a tie of three, so one sort serves every sample.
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
    return _upper_tail(greater[0]), _upper_tail(less[0])


def _upper_tail(z_score: float) -> float:
    return math.erfc(z_score / math.sqrt(2)) / 2


def _lead(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Zero, which the test drops, for a patient on whom either has no value."""
    return np.nan_to_num(second - first, nan=0.0)


def pairwise_p_values(losses: np.ndarray) -> np.ndarray:
    """(entries, patients) to the p-values for "the row's entry has lower losses than the column's"."""
    p_values = np.full((len(losses), len(losses)), np.nan)
    for first, second in itertools.combinations(range(len(losses)), 2):
        p_values[first, second], p_values[second, first] = one_sided_p_values(_lead(losses[first], losses[second]))
    return p_values


def count_wins(losses: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How many others each entry beats in each sample, by the normal approximation, uncorrected as in challengeR."""
    wins = np.zeros((len(counts), len(losses)))
    for first, second in itertools.combinations(range(len(losses)), 2):
        z_scores = _z_scores(_lead(losses[first], losses[second]), counts)
        for entry, z_score in zip((first, second), z_scores, strict=True):
            wins[:, entry] += z_score >= _Z_AT_LEVEL
    return wins


def bootstrap_p_values(losses: np.ndarray, sampled: np.ndarray, by_class: list[int]) -> np.ndarray:
    """As `pairwise_p_values`, from each difference over its standard deviation in the same bootstrap samples.

    Counting the samples instead could give no p-value below 0.001, and Holm's correction asks for much smaller ones.
    """
    sampled = sampled[:, ~np.isnan(sampled).any(axis=0)]
    # In simulation, normal tails tell equal entries apart too often when a class is rare, and Welch's too seldom.
    freedom = 2 * (effective_patients(by_class) - 1)
    p_values = np.full((len(losses), len(losses)), np.nan)
    for first, second in itertools.permutations(range(len(losses)), 2):
        lead, spread = losses[second] - losses[first], np.std(sampled[second] - sampled[first])
        t = float(lead / max(spread, _NO_SPREAD))
        # Even where every sample agrees, as for a perfect and a constant answer, few patients prove only so much.
        p_values[first, second] = max(_upper_tail(z_from_t(t, freedom)), 0.5 ** sum(by_class))
    return p_values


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


@dataclass(frozen=True)
class PairedTests:
    lines: tuple[int, ...]
    keys: tuple[str, ...]
    p_values: np.ndarray
    """(columns, lines, lines), for "the row's line is better than the column's"."""
    adjusted: np.ndarray
    too_few: str | None = None
    """Why the tests decide nothing."""

    @property
    def decisions(self) -> Comparison:
        """All that is published: a p-value says more about single patients than a decision does."""
        wins = {
            key: tuple((self.lines[row], self.lines[column]) for row, column in np.argwhere(adjusted <= LEVEL))
            for key, adjusted in zip(self.keys, self.adjusted, strict=True)
        }
        return Comparison(lines=self.lines, wins=wins)


def _too_few(entries: int, losses: Sequence[Losses], by_class: list[int]) -> str | None:
    """Why no test among this many entries could be trusted, or come out significant."""
    patients, needed = losses[0].by_patient.shape[1], patients_needed(entries, len(losses))
    if patients < needed:
        return f"{wording.counted(patients, 'patient')}, where a test needs {needed}"
    if any(column.sampled is not None for column in losses) and min(by_class) < FEWEST_IN_A_CLASS:
        return f"a test needs {FEWEST_IN_A_CLASS} patients in each class"
    return None


def compare_leaders(
    columns: Sequence[Column], losses: Sequence[Losses], by_class: list[int], every_entry: bool
) -> PairedTests | None:
    """`losses` are in rank order. All pairs in all columns are one family, so a second metric is no second chance."""
    lines = np.flatnonzero(np.all([column.complete for column in losses], axis=0)).tolist()
    if not every_entry:
        lines = lines[:LEADERS]
        # Beyond this many the correction would leave nothing that could be significant.
        while len(lines) > 2 and patients_needed(len(lines), len(columns)) > losses[0].by_patient.shape[1]:
            lines.pop()
    if len(lines) < 2:
        return None
    too_few = _too_few(len(lines), losses, by_class)

    def tested(column: Losses) -> np.ndarray:
        if column.sampled is None:
            return pairwise_p_values(column.by_patient[lines])
        if too_few:
            return np.where(np.eye(len(lines)), np.nan, 1.0)
        return bootstrap_p_values(column.overall[lines], column.sampled[lines], by_class)

    p_values = np.array(list(map(tested, losses)))
    return PairedTests(tuple(lines), tuple(column.key for column in columns), p_values, holm(p_values), too_few)


def possible_ranks(tests: PairedTests, ranks: Sequence[int]) -> dict[int, tuple[int, int]]:
    """By position: the best and the worst rank that the tests do not rule out.

    An entry is surely ahead of another only if it beats it in every ranked column. The entries after the last tested
    one are taken to be no better than that one. A range always holds the entry's own rank.
    """
    ahead = (tests.adjusted.max(axis=0) <= LEVEL) & (not tests.too_few)
    found = {}
    for place, position in enumerate(tests.lines):
        among = tests.lines[-1] + 1 if ahead[place, -1] else len(ranks)
        best, worst = 1 + int(ahead[:, place].sum()), among - int(ahead[place].sum())
        found[position] = (min(best, ranks[position]), max(worst, ranks[position]))
    return found


def conclude(
    tests: PairedTests | None, ranked: Sequence[Line], columns: Sequence[Column], patients: int
) -> tuple[list[str], list[str]]:
    """The verdict, and the notes that say how it was reached."""
    if len(ranked) < 2:
        return [], []
    if tests is None:
        return ["Without each case's values, this board cannot say whether its entries really differ."], []
    if tests.too_few:
        return [f"There are too few cases to tell entries apart: {tests.too_few}."], []
    tested = len(tests.lines)
    who = f"the {tested} {'ranked' if tested == len(ranked) else 'leading'} entries"
    kinds = wording.listed(sorted({"bootstrap" if column.statistic else "Wilcoxon" for column in columns}))
    note = f"Differences among {who} are tested with paired {kinds} tests and Holm's correction, at the 5 % level."
    if tested < min(len(ranked), LEADERS) and patients < patients_needed(tested + 1, len(columns)):
        note += f" {patients} patients are too few to test more."
    return wording.verdict(tests.decisions, ranked, columns), [note]
