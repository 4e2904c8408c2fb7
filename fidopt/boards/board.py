"""Builds a board: chooses the entries to show, ranks them, and adds intervals and tests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fidopt.boards import wording
from fidopt.boards.bootstrap import SAMPLES, central_interval, sample_patients
from fidopt.boards.measuring import Losses, Measurements, losses_of, measure, overall_losses, usual_patients
from fidopt.boards.paired_tests import LEADERS, PairedTests, compare_leaders, conclude, possible_ranks
from fidopt.boards.ranking import MOST_TESTED_THEN_RANKED, places, rank_scores, sampled_ranks
from fidopt.boards.visibility import lines_of, rounded
from fidopt.contracts.boards import Board, Display, Entry, Heading, Line, Record
from fidopt.contracts.scoring import PER_CASE_SCHEMES, Column, Scheme, Scoring

STABILITY_NOTE = (
    f"A rank's range holds its rank in 95 % of {SAMPLES:,} bootstrap samples of the patients. "
    "It shows how stable the rank is, and is not a confidence interval."
)
_POSSIBLE_RANKS_NOTE = "A rank's range holds the ranks that the paired tests do not rule out."
_UNDEFINED_ONLY_WHEN_ABSENT = ("dice", "nsd", "hd95", "assd")
"""A structure has these unless both maps lack it."""


@dataclass(frozen=True)
class Contender:
    entry: Entry
    measured: Measurements

    @property
    def age(self) -> tuple[float, str]:
        """Sorts from the oldest to the newest."""
        return (self.entry.time.timestamp() if self.entry.time else 0.0, self.entry.id)


def usable_scheme(scheme: Scheme, entries: int) -> Scheme:
    return "mean" if scheme == "test-then-rank" and entries > MOST_TESTED_THEN_RANKED else scheme


def _has_every_patient(by_patient: dict[str, list[float | None]], column: Column) -> bool:
    may_lack = column.structure is not None and column.structure[1] in _UNDEFINED_ONLY_WHEN_ABSENT
    return column.key in by_patient and (may_lack or None not in by_patient[column.key])


def why_unrankable(measured: Measurements, scoring: Scoring, patients: list[str]) -> str | None:
    if measured.cases and measured.failed_cases == measured.cases:
        return "It failed on every case."
    required = scoring.required_columns
    if missing := [column.title for column in required if column.key not in measured.values]:
        if len(measured.patients_by_class) == 1:
            return f"These cases are all of one class, so they have no {wording.listed(missing, 'or')}."
        return f"Its {wording.listed(missing)} {'is' if len(missing) == 1 else 'are'} missing or not a finite number."
    if scoring.method in PER_CASE_SCHEMES:
        complete = measured.by_patient if measured.patients == patients else {}
        if missing := [column.title for column in required if not _has_every_patient(complete, column)]:
            return f"This board ranks case by case, and {wording.listed(missing)} is not a finite number in every case."
    return None


def _best(own: Sequence[Contender], scoring: Scoring, patients: list[str]) -> Contender:
    """Chosen among the owner's entries alone, so that nobody's extra entries can move a rival."""
    newest_first = [entry for entry in reversed(own) if not why_unrankable(entry.measured, scoring, patients)]
    if len(newest_first) < 2:
        return (newest_first or own)[-1]
    measured = [entry.measured for entry in newest_first]
    columns = [losses_of(measured, column, patients) for column in scoring.deciding_columns]
    scores = rank_scores(columns, usable_scheme(scoring.method, len(measured)))
    return newest_first[min(range(len(measured)), key=lambda index: (scores[index], columns[0].overall[index]))]


def select(contenders: Sequence[Contender], scoring: Scoring, display: Display, patients: list[str]) -> list[Contender]:
    """The entries to show, oldest first."""
    kept, owned = [], defaultdict(list)
    for contender in sorted(contenders, key=lambda contender: contender.age):
        if display == "all" or contender.entry.owner is None or contender.entry.unranked_reason:
            kept.append(contender)
        else:
            owned[contender.entry.owner].append(contender)
    kept += [own[-1] if display == "latest" else _best(own, scoring, patients) for own in owned.values()]
    return sorted(kept, key=lambda contender: contender.age)


@dataclass(frozen=True)
class Analysis:
    """A board, and what lies behind it. Only `board` is for people who may not see the cases."""

    board: Board
    scoring: Scoring
    ranked: Sequence[Contender]
    """In the order of `board.ranked`."""
    patients: list[str]
    rank_draws: np.ndarray | None = None
    """The ranks in each bootstrap sample: (samples, ranked entries)."""
    tests: PairedTests | None = None


def build_board(entries: Sequence[Entry], scoring: Scoring, *, display: Display = "all") -> Board:
    return analyse(contenders_of(entries, scoring), scoring, display=display).board


def contenders_of(entries: Sequence[Entry], scoring: Scoring) -> list[Contender]:
    return [Contender(entry, measure(entry.metrics, scoring)) for entry in entries]


def analyse(
    contenders: Sequence[Contender], scoring: Scoring, *, display: Display = "all", test_all: bool = False
) -> Analysis:
    patients = usual_patients([contender.measured for contender in contenders])
    ranked, unranked = [], []
    for contender in select(contenders, scoring, display, patients):
        if reason := contender.entry.unranked_reason or why_unrankable(contender.measured, scoring, patients):
            unranked.append((contender.entry, contender.measured, {"reason": wording.sentence(reason)}))
        else:
            ranked.append(contender)
    scheme = usable_scheme(scoring.method, len(ranked))
    board = Board(
        rule=wording.rule(scheme, scoring.deciding_columns),
        notes=(f"Test-then-rank handles up to {MOST_TESTED_THEN_RANKED} entries, so this board uses the mean.",)
        * (scheme != scoring.method),
        cases=next((each.measured.cases for each in ranked if each.measured.patients == patients), None),
        patients=len(patients) or None,
        columns=_headings(scoring),
        unranked=lines_of(unranked, scoring),
        records=_records(contenders, scoring, patients),
    )
    unordered = Analysis(board, scoring.model_copy(update={"method": scheme}), ranked, patients)
    return _rank(unordered, test_all) if ranked else unordered


def _rank(unordered: Analysis, test_all: bool) -> Analysis:
    scoring, patients, deciding = unordered.scoring, unordered.patients, unordered.scoring.deciding_columns
    measured = [contender.measured for contender in unordered.ranked]
    losses = [losses_of(measured, column, patients) for column in deciding]
    scores = rank_scores(losses, scoring.method)
    order = np.lexsort((losses[0].overall, scores))
    ranked, scores = [unordered.ranked[index] for index in order], scores[order]
    losses, ranks = [column.in_order(order) for column in losses], places(scores).tolist()

    complete = np.all([column.complete for column in losses], axis=0) & (len(patients) > 1)
    sampled = sampled_ranks(losses, scoring.method, sample_patients(tuple(patients))) if complete.any() else None
    intervals = central_interval(sampled).tolist() if sampled is not None else []
    by_class = ranked[complete.argmax()].measured.patients_by_class
    tests = compare_leaders(deciding, losses, by_class, test_all)
    possible = possible_ranks(tests, ranks) if tests else {}
    shown = [round(1 - score, 3) if scoring.method == "normalised" else round(score, 2) for score in scores.tolist()]
    standings = [
        {
            "rank": rank,
            "rank_interval": tuple(intervals[index]) if intervals and complete[index] else None,
            "possible_ranks": possible.get(index),
            "rank_score": shown[index] if len(deciding) > 1 else None,
        }
        for index, rank in enumerate(ranks)
    ]
    lines = _ranked_lines(ranked, scoring, standings)
    verdict, test_notes = conclude(tests, lines, deciding, len(patients))
    range_notes = _range_notes(sampled, complete, tested=tests is not None, columns=len(deciding))
    update = {
        "ranked": lines,
        "verdict": tuple(verdict),
        "notes": (*unordered.board.notes, *range_notes, *_one_class_notes(losses), *test_notes),
        "comparison": tests.decisions if tests and test_notes else None,
        "stability": rank_shares(sampled, lines),
        "rank_score_title": wording.rank_score_title(scoring.method, deciding),
    }
    return Analysis(unordered.board.model_copy(update=update), scoring, ranked, patients, sampled, tests)


def _ranked_lines(ranked: Sequence[Contender], scoring: Scoring, standings: Sequence[dict]) -> tuple[Line, ...]:
    measured = [contender.measured for contender in ranked]
    by_column = {column.key: places(overall_losses(measured, column)).tolist() for column in scoring.columns}
    ranks = ({key: by_column[key][index] for key in each.values} for index, each in enumerate(measured))
    complete = (standing | {"ranks": own} for standing, own in zip(standings, ranks, strict=True))
    return lines_of(zip((contender.entry for contender in ranked), measured, complete, strict=True), scoring)


def _range_notes(sampled: np.ndarray | None, complete: np.ndarray, *, tested: bool, columns: int) -> list[str]:
    notes = []
    if tested:
        every = " An entry is surely ahead of another only if it beats it in every ranked metric." * (columns > 1)
        notes.append(_POSSIBLE_RANKS_NOTE + every)
    elif sampled is not None:
        notes.append(STABILITY_NOTE)
    if sampled is None and complete.any():
        notes.append("There is no bootstrap, since a ranked score is neither the mean nor the median over patients.")
    if sampled is not None and not complete.all():
        lacking = wording.counted(int(np.count_nonzero(~complete)), "entry lacks", "entries lack")
        notes.append(f"{lacking} a value for some case, and cannot be tested.")
    return notes


def _one_class_notes(losses: Sequence[Losses]) -> list[str]:
    """It gives no count, which would tell how rare a class is."""
    lacks = any(column.sampled is not None and np.isnan(column.sampled[column.complete]).any() for column in losses)
    return ["Bootstrap samples that hold only one class are left out."] * lacks


def rank_shares(sampled: np.ndarray | None, lines: Sequence[Line]) -> tuple[dict[int, float], ...]:
    if sampled is None:
        return ()
    shares = []
    for own, line in zip(sampled.T[:LEADERS], lines, strict=False):
        ranks, counts = np.unique(own, return_counts=True)
        shares.append(dict(zip(ranks.tolist(), (counts / SAMPLES).tolist(), strict=True)) if line.rank_interval else {})
    return tuple(shares)


def _headings(scoring: Scoring) -> tuple[Heading, ...]:
    return tuple(
        Heading(
            key=column.key,
            title=column.title,
            unit=column.unit,
            order=column.order,
            ranked=column in scoring.deciding_columns,
            decimals=scoring.decimals_of(column),
        )
        for column in scoring.columns
    )


def _records(contenders: Sequence[Contender], scoring: Scoring, patients: list[str]) -> tuple[Record, ...]:
    """Compares rounded values, so that the history reveals no more than the board does."""
    sign = 1 if scoring.score.order == "asc" else -1
    records: list[Record] = []
    key, decimals = scoring.score.key, scoring.decimals_of(scoring.score)
    for contender in sorted(contenders, key=lambda contender: contender.age):
        entry, measured = contender.entry, contender.measured
        if entry.time and not entry.unranked_reason and key in measured.values:
            value = rounded(measured.values[key], decimals)
            is_best = not records or sign * value < sign * records[-1].value
            if is_best and not why_unrankable(measured, scoring, patients):
                records.append(Record(time=entry.time, name=entry.name, value=value))
    return tuple(records)
