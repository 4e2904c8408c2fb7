"""Subgroups, such as each centre or sex: their scores, each entry's worst, and which a public board may show."""

import functools
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fidopt.boards.board import Analysis
from fidopt.boards.measuring import (
    MEASURING_VERSION,
    Measurements,
    aggregate_of,
    case_rows,
    case_values,
    measure,
    only_cases,
    patient_of,
)
from fidopt.boards.visibility import rounded
from fidopt.boards.wording import PUBLIC_GROUP_DECIMALS, group_name, listed
from fidopt.contracts.boards import Board, Entry, Line, Subgroup
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.scoring import Column, Scoring

Groups = Mapping[str, Mapping[str, str]]
"""By the table's column, each case's value. A case whose cell is empty is in none of that column's groups."""

FEWEST_PUBLIC_PATIENTS = 10
_SEARCH_STEPS = 2000
"""Past this many, a group that is not proven safe at once stays hidden."""
_ZERO = 1e-9


def cases_by_group(groups: Groups) -> dict[tuple[str, str], frozenset[str]]:
    found: dict[tuple[str, str], frozenset[str]] = {}
    for column, values in groups.items():
        cases = defaultdict(list)
        for case, value in values.items():
            cases[value].append(case)
        found |= {(column, value): frozenset(cases[value]) for value in sorted(cases)}
    return found


def chosen_among(typed: str, known: Sequence[str], what: str) -> str:
    """The name that someone meant, whatever its letter case."""
    typed = typed.strip()
    alike = [name for name in known if name.casefold() == typed.casefold()]
    if not alike:
        raise Refusal(f'There is no {what} "{typed}".{suggest(typed, known)} There are: {listed(known) or "none"}.')
    return typed if typed in alike else alike[0]


def find_group(groups: Groups, asked: str) -> tuple[Subgroup, frozenset[str]]:
    """From `COLUMN=VALUE`, in any letter case: the group and its cases."""
    if not groups:
        raise Refusal('The dataset has no subgroups. Give its descriptor "source.table" and "groups", and build it.')
    if "=" not in asked:
        raise Refusal(f'Name a subgroup as COLUMN=VALUE, not "{asked}". The columns are: {listed(list(groups))}.')
    # A value may hold the sign too, as in age=>=70.
    column, value = asked.split("=", 1)
    column = chosen_among(column, list(groups), "column of subgroups")
    value = chosen_among(value, sorted(set(groups[column].values())), column)
    return Subgroup(column=column, value=value), cases_by_group(groups)[column, value]


def in_group(entry: Entry, scoring: Scoring, cases: frozenset[str]) -> Entry:
    """The entry as it scored on these cases alone. A board of such entries is the group's."""
    return entry.model_copy(update={"metrics": only_cases(entry.metrics, scoring, cases)})


def of_group(board: Board, group: Subgroup) -> Board:
    """Says on a board of `in_group` entries whose it is."""
    group = group.model_copy(update={"patients": board.patients})
    return board.model_copy(update={"title": f"{board.title}, {group_name(group)}", "group": group})


def measure_with_groups(metrics: Any, scoring: Scoring, groups: Groups) -> Measurements:
    """Adds each ranked column's value in each group, and whether a public board may show it."""
    found, members = [], cases_by_group(groups)
    ranked = scoring.model_copy(update={"extra_columns": scoring.deciding_columns[1:]})
    parts = {group: only_cases(metrics, ranked, cases) for group, cases in members.items()}
    for column in ranked.columns if members else ():
        patients = _counted_cases(metrics, column)
        public = publishable(tuple(members.items()), tuple(sorted(patients.items())), not column.statistic)
        for (name, value), cases in members.items():
            if size := len({patients[case] for case in cases if case in patients}):
                score = aggregate_of(parts[name, value], column)[0]
                group = {"column": name, "value": value, "patients": size, "public": (name, value) in public}
                found.append(group | {"key": column.key, "score": score})
    return replace(measure(metrics, scoring), groups=found)


def measuring_digest(scoring: Scoring, groups: Groups) -> str:
    """Stored `Measurements` stay valid for as long as this stays the same."""
    paths = [(each.path, each.error_path, each.case_path, each in scoring.deciding_columns) for each in scoring.columns]
    table = [(column, sorted(values.items())) for column, values in groups.items()]
    return hashlib.sha256(json.dumps([MEASURING_VERSION, paths, table]).encode()).hexdigest()


def _counted_cases(metrics: Any, column: Column) -> dict[str, str]:
    """The patient of each case that counts in the column. A rare structure has fewer than the dataset."""
    if column.statistic:
        return {case: patient_of(case, row) for case, row in case_rows(metrics).items()}
    return {case: patient for case, (patient, value) in case_values(metrics, column).items() if value is not None}


def with_groups(analysis: Analysis, *, public: bool) -> Board:
    """The board with its subgroups, from `measure_with_groups`. With `public`, only what anyone may see of them."""
    scoring, board = analysis.scoring, analysis.board
    decimals = {column.key: scoring.decimals_of(column) for column in scoring.columns}
    if public:
        decimals = {key: min(digits, PUBLIC_GROUP_DECIMALS) for key, digits in decimals.items()}
    shown: dict[tuple[str, str], Subgroup] = {}
    lines, lacks_a_value = [], False
    for line, contender in zip(board.ranked, analysis.ranked, strict=True):
        scores: dict[str, dict[str, dict[str, float]]] = {}
        for found in contender.measured.groups:
            column, value, key, score = (found[name] for name in ("column", "value", "key", "score"))
            # A blank on a public board would tell that a group has one class.
            if public and not (found["public"] and score is not None):
                continue
            group = Subgroup(column=column, value=value, patients=None if public else found["patients"])
            shown.setdefault((column, value), group)
            lacks_a_value |= score is None
            if score is not None:
                scores.setdefault(column, {}).setdefault(value, {})[key] = rounded(score, decimals[key])
        lines.append(_with_worst(line.model_copy(update={"groups": scores}), shown, scoring.score))
    notes = []
    if public and any(contender.measured.groups for contender in analysis.ranked):
        notes.append(
            f"A subgroup is shown only if it has {FEWEST_PUBLIC_PATIENTS} patients or more, and no smaller one "
            "follows from it by subtraction. The worst group is the worst of those shown."
        )
    if lacks_a_value:
        notes.append("A subgroup has no value where the metric is undefined, as AUROC is for one class.")
    update = {"ranked": tuple(lines), "groups": tuple(shown.values()), "notes": (*board.notes, *notes)}
    return board.model_copy(update=update)


def _with_worst(line: Line, shown: Mapping[tuple[str, str], Subgroup], main: Column) -> Line:
    """Compares rounded values, so that it reveals no more than they do."""
    scores = {
        (column, value): by_key[main.key]
        for column, by_value in line.groups.items()
        for value, by_key in by_value.items()
        if main.key in by_key
    }
    worst = (min if main.order == "desc" else max)(scores, key=scores.__getitem__, default=None)
    return line.model_copy(update={"worst_group": worst and shown[worst]})


@functools.lru_cache(maxsize=64)
def publishable(
    groups: tuple[tuple[tuple[str, str], frozenset[str]], ...], cases: tuple[tuple[str, str], ...], by_patient: bool
) -> frozenset[tuple[str, str]]:
    """The groups that a public board may show, of these `groups` with their cases and `cases` with their patients.

    Each shown mean, and that of the whole, is a weighted sum over the cases. No sum or difference of multiples of
    them may leave fewer than 10 patients, whichever columns the groups are of. Larger groups are tried first, within
    each column in turn. With `by_patient`, a patient's cases in a group share one weight, as in a mean over patients.
    """
    patient = np.unique([patient for _, patient in cases], return_inverse=True)[1]

    def weights(members: frozenset[str]) -> np.ndarray:
        inside = np.array([case in members for case, _ in cases], dtype=float)
        return inside / np.maximum(np.bincount(patient, inside)[patient], 1) if by_patient else inside

    patients, columns = dict(cases), list(dict.fromkeys(column for (column, _), _ in groups))
    sizes = {group: len({patients[case] for case in members if case in patients}) for group, members in groups}
    large = {group: weights(members) for group, members in groups if sizes[group] >= FEWEST_PUBLIC_PATIENTS}
    if not large:
        return frozenset()
    known, search = weights(frozenset(patients))[:, np.newaxis], _Search()
    for group in sorted(large, key=lambda group: (columns.index(group[0]), -sizes[group])):
        more = np.column_stack([known, large[group]])
        if not _follows(large[group], known) and not search.isolates_few(more, patient):
            known = more
    # What follows from the shown groups is shown too, so no hidden group does.
    return frozenset(group for group in large if _follows(large[group], known))


def _follows(weights: np.ndarray, known: np.ndarray) -> bool:
    return bool(np.abs(known @ np.linalg.lstsq(known, weights, rcond=None)[0] - weights).max() < _ZERO)


class _Search:
    """Looks for a combination of some independent sums in which all but a few patients cancel.

    There is one exactly if, without those few patients, the sums are no longer independent. Patients who count alike
    in every sum are one kind, and the search takes out whole kinds.
    """

    def __init__(self) -> None:
        self._steps = _SEARCH_STEPS

    def isolates_few(self, sums: np.ndarray, patient: np.ndarray) -> bool:
        """`sums` is (cases, sums)."""
        rows = defaultdict(set)
        for index, row in zip(patient.tolist(), sums.tolist(), strict=True):
            rows[index].add(tuple(row))
        kinds = Counter(tuple(sorted(own)) for own in rows.values())
        self._rows = np.array([row for kind in kinds for row in kind])
        self._kind = np.repeat(np.arange(len(kinds)), list(map(len, kinds)))
        return self._can_break(np.array(list(kinds.values()), dtype=float), FEWEST_PUBLIC_PATIENTS - 1)

    def _can_break(self, sizes: np.ndarray, allowed: float) -> bool:
        """Whether taking out kinds with at most `allowed` patients in all makes the sums dependent."""
        sizes = np.where(sizes > allowed, np.inf, sizes)
        needed = self._enough_kinds(sizes)
        if needed is None:
            return True
        # Each further set of patients that keeps the sums independent by itself must lose a patient too.
        left, sets, another = sizes.copy(), 0.0, needed
        while another is not None:
            sets += (times := left[another].min())
            if sets > allowed:
                return False
            left[another] -= times
            another = self._enough_kinds(left)  # type: ignore[assignment]
        if self._steps <= 0:
            return True
        for kind in needed[np.isfinite(sizes[needed])]:
            size, sizes[kind] = sizes[kind], 0
            if self._can_break(sizes, allowed - size):
                return True
            sizes[kind] = np.inf
        return False

    def _enough_kinds(self, sizes: np.ndarray) -> np.ndarray | None:
        """Some kinds, the largest first, whose patients keep the sums independent. None if all together do not."""
        self._steps -= 1
        rest, size, chosen = self._rows.copy(), sizes[self._kind], []
        for _ in range(rest.shape[1]):
            useful = np.where(np.abs(rest).max(axis=1) > _ZERO, size, 0)
            if not useful.any():
                return None
            chosen.append(row := useful.argmax())
            pivot = np.abs(rest[row]).argmax()
            rest -= np.outer(rest[:, pivot], rest[row] / rest[row, pivot])
        return np.unique(self._kind[chosen])
