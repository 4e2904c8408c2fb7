"""Simulates challenges whose true order is known, and counts how often a board misleads.

Each method's score on a patient is its true mean, plus the patient's difficulty, plus noise of its own. Both are
normal, and gaps between methods are in standard deviations of that noise. A classifier's score is made alike, with
its skill added for a positive case.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy import stats

from fidopt.boards.board import build_board
from fidopt.cohort import cohort_aggregates
from fidopt.contracts.boards import Board, Entry
from fidopt.contracts.scoring import Column, Scoring

SCORES = {
    "Normal": stats.norm(0, 1),
    "Like Dice: beta(8, 2)": stats.beta(8, 2),
    "Exponential": stats.expon(),
    "Like HD95: log-normal, sigma 1": stats.lognorm(1),
}


@dataclass(frozen=True)
class Design:
    methods: int
    patients: int
    gap: float
    metrics: int = 1


@dataclass(frozen=True)
class Rates:
    told_apart: float
    """The share of trials in which any method is said to beat any other."""
    rank_coverage: float
    mean_coverage: float
    possible_rank_coverage: float


def _patients(count: int, random: np.random.Generator) -> list[str]:
    """New names in each trial, since the names seed the bootstrap."""
    study = random.integers(10**9)
    return [f"{study}-{number:04}" for number in range(count)]


def _board(values: np.ndarray, random: np.random.Generator) -> Board:
    """`values` is (methods, metrics, patients)."""
    keys, patients = [f"metric{number}" for number in range(values.shape[1])], _patients(values.shape[2], random)
    columns = [Column(title=key, path=key, case_path=f"case.{key}.*") for key in keys]
    entries = []
    for place, rows in enumerate(values):
        cases = {key: dict(zip(patients, row, strict=True)) for key, row in zip(keys, rows.tolist(), strict=True)}
        means = dict(zip(keys, rows.mean(axis=1), strict=True))
        entries.append(Entry(id=str(place), name=str(place), metrics={"case": cases} | means))
    return build_board(entries, Scoring(score=columns[0], extra_columns=tuple(columns[1:]), method="mean"))


def _tells_apart(board: Board) -> bool:
    return board.comparison is not None and any(board.comparison.wins.values())


def _holds(interval: tuple | list | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


def simulate(design: Design, trials: int, seed: int = 0) -> Rates:
    random, names = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    told_apart, ranks, means, possible = [], [], [], []
    for _ in range(trials):
        difficulty = random.normal(size=(design.metrics, design.patients))
        values = [
            difficulty + random.normal(-place * design.gap, 1, difficulty.shape) for place in range(design.methods)
        ]
        board = _board(np.array(values), names)
        told_apart.append(_tells_apart(board))
        for line in board.ranked:
            ranks.append(_holds(line.rank_interval, int(line.id) + 1))
            means.append(_holds(line.aggregates["metric0"]["interval"], -int(line.id) * design.gap))
            possible += [_holds(line.possible_ranks, int(line.id) + 1)] if line.possible_ranks else []
    return Rates(*(float(np.mean(outcomes)) for outcomes in (told_apart, ranks, means, possible)))


def mean_coverage(scores: str, patients: int, trials: int, seed: int = 0) -> float:
    random, distribution = np.random.default_rng(seed), SCORES[scores]
    boards = (_board(values, random) for values in distribution.rvs((trials, 1, 1, patients), random_state=random))
    truth = distribution.mean()
    return float(np.mean([_holds(board.ranked[0].aggregates["metric0"]["interval"], truth) for board in boards]))


@dataclass(frozen=True)
class Classifiers:
    aurocs: tuple[float, ...]
    """The true one of each."""
    patients: int
    positives: int
    statistic: str = "auroc"


def _classifier_boards(design: Classifiers, trials: int, seed: int) -> Iterator[tuple[Board, np.ndarray, np.ndarray]]:
    """Each with its labels and its classifiers' probabilities, which are calibrated and correlate by a half."""
    random, key = np.random.default_rng(seed), design.statistic
    scoring = Scoring(score=Column(title=key, path=f"aggregates.{key}.value"))
    skills = np.array([[2**0.5 * NormalDist().inv_cdf(auroc)] for auroc in design.aurocs])
    labels = (np.arange(design.patients) < design.positives).astype(int)
    prior = np.log(design.positives / (design.patients - design.positives))
    for _ in range(trials):
        noise = (random.normal(size=design.patients) + random.normal(size=(len(skills), design.patients))) / 2**0.5
        probabilities = 1 / (1 + np.exp(skills**2 / 2 - skills * (skills * labels + noise) - prior))
        patients, entries = _patients(design.patients, random), []
        for place, own in enumerate(probabilities.tolist()):
            rows = {
                patient: {"status": "ok", "label": label, "probabilities": [1 - each, each]}
                for patient, label, each in zip(patients, labels.tolist(), own, strict=True)
            }
            metrics = {"case": rows, "aggregates": cohort_aggregates(rows, [key])}
            entries.append(Entry(id=str(place), name=str(place), metrics=metrics))
        yield build_board(entries, scoring), labels, probabilities


def delong_p_value(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided, for the difference of two AUROCs on the same cases."""

    def wins(scores: np.ndarray) -> np.ndarray:
        return np.sign(scores[labels == 1, np.newaxis] - scores[labels == 0]) / 2

    lead = wins(first) - wins(second)
    variance = sum(means.var(ddof=1) / len(means) for means in (lead.mean(axis=0), lead.mean(axis=1)))
    return 2 * NormalDist().cdf(-abs(lead.mean()) / variance**0.5) if variance else 1.0


@dataclass(frozen=True)
class ClassifierRates:
    told_apart: float
    by_delong: float
    """How often DeLong's test tells the first two apart, in the same trials."""
    auroc_coverage: float


def simulate_classifiers(design: Classifiers, trials: int, seed: int = 0) -> ClassifierRates:
    told_apart, by_delong, covered = [], [], []
    for board, labels, probabilities in _classifier_boards(design, trials, seed):
        told_apart.append(_tells_apart(board))
        by_delong.append(delong_p_value(labels, *probabilities[:2]) <= 0.05)
        for line in board.ranked:
            covered.append(_holds(line.aggregates[design.statistic]["interval"], design.aurocs[int(line.id)]))
    return ClassifierRates(*(float(np.mean(outcomes)) for outcomes in (told_apart, by_delong, covered)))


def _equal_methods(trials: int) -> Iterator[tuple]:
    yield "Equal methods", "Patients", "Ranked metrics", "Any pair told apart"
    for methods, patients, metrics in [(2, 10, 1), (2, 100, 1), (5, 25, 1), (5, 25, 3), (10, 50, 2), (30, 25, 1)]:
        yield methods, patients, metrics, simulate(Design(methods, patients, 0, metrics), 2 * trials).told_apart


def _ranks(trials: int) -> Iterator[tuple]:
    yield "Gap between 10 methods", "Patients", "True rank in `possible_ranks`", "True rank in `rank_interval`"
    for gap, patients in [(0.3, 25), (0.1, 25), (0.001, 25)]:
        rates = simulate(Design(10, patients, gap), trials // 2)
        yield str(gap), patients, rates.possible_rank_coverage, rates.rank_coverage


def _means(trials: int) -> Iterator[tuple]:
    sizes = (10, 15, 25, 100)
    yield "Scores", *(f"{patients} patients" for patients in sizes)
    for scores in SCORES:
        yield scores, *(mean_coverage(scores, patients, 4 * trials) for patients in sizes)


def _equal_classifiers(trials: int) -> Iterator[tuple]:
    yield "Patients", "Positive", "2 entries", "20 entries"
    for patients, positives in [(30, 10), (100, 5), (100, 30)]:
        pair, twenty = (Classifiers((0.8,) * entries, patients, positives) for entries in (2, 20))
        rates = simulate_classifiers(pair, 4 * trials), simulate_classifiers(twenty, trials // 2)
        yield patients, positives, *(each.told_apart for each in rates)


def _other_statistics(trials: int) -> Iterator[tuple]:
    yield "Statistic", "2 entries", "20 entries"
    for key in ("ap", "balanced_accuracy", "brier"):
        pair, twenty = (Classifiers((0.8,) * entries, 50, 15, key) for entries in (2, 20))
        rates = simulate_classifiers(pair, 2 * trials), simulate_classifiers(twenty, trials // 5)
        yield f"`{key}`", *(each.told_apart for each in rates)


def _power(trials: int) -> Iterator[tuple]:
    yield "True AUROCs", "Patients", "Positive", "Told apart", "By DeLong's test", "True AUROC in its interval"
    for aurocs, patients, positives in [
        ((0.85, 0.65), 30, 10),
        ((0.85, 0.7), 60, 20),
        ((0.85, 0.75), 100, 30),
        ((0.85, 0.75), 200, 20),
        ((0.85, 0.8), 300, 75),
    ]:
        rates = simulate_classifiers(Classifiers(aurocs, patients, positives), trials)
        yield f"{aurocs[0]} and {aurocs[1]}", patients, positives, *vars(rates).values()


TABLES: dict[str, Callable[[int], Iterator[tuple]]] = {
    "equal-methods": _equal_methods,
    "ranks": _ranks,
    "means": _means,
    "equal-classifiers": _equal_classifiers,
    "other-statistics": _other_statistics,
    "power": _power,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--table", action="append", choices=TABLES, help="By default all.")
    options = parser.parse_args()
    for name in options.table or TABLES:
        for number, row in enumerate(TABLES[name](options.trials)):
            cells = [f"{100 * cell:.1f} %" if isinstance(cell, float) else str(cell) for cell in row]
            print(f"| {' | '.join(cells)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
