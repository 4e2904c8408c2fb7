"""Subgroups: their values, and what a public board may show of them."""

import csv
import io
import itertools
import json

import numpy as np
import pytest

from fidopt.boards import subgroups
from fidopt.boards.board import Contender, analyse, build_board
from fidopt.boards.exports import board_csv, groups_csv
from fidopt.boards.html import BoardPages
from fidopt.boards.subgroups import cases_by_group, find_group, in_group, measure_with_groups, with_groups
from fidopt.contracts.errors import Refusal
from fidopt.contracts.scoring import Column
from tests.support.scores import classified, cohort_document, column, entry_of, metrics_of, scoring_of, statistic

DICE = scoring_of(column("dice"), column("hd95", "asc", exclude_from_ranking=True))


def table(**columns):
    """Each column as a letter for each case. A dot is an empty cell."""
    return {
        name: {f"case{number:03}": value for number, value in enumerate(values) if value != "."}
        for name, values in columns.items()
    }


def board_of(entries, scoring, groups, public):
    contenders = [Contender(entry, measure_with_groups(entry.metrics, scoring, groups)) for entry in entries]
    return with_groups(analyse(contenders, scoring), public=public)


def shown(patients=None, **columns):
    values = np.random.default_rng(0).random(len(next(iter(columns.values()))))
    board = board_of([entry_of("A", metrics_of(patients, dice=values, hd95=values))], DICE, table(**columns), True)
    return "".join(group.value for group in board.groups)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"centre": "A" * 10 + "B" * 10 + "C" * 10}, "ABC"),
        ({"centre": "A" * 9 + "B" * 9}, ""),
        ({"centre": "A" * 20 + "B" * 9}, ""),
        ({"centre": "A" * 12 + "B" * 20 + "C" * 3}, "B"),
        ({"centre": "A" * 12 + "B" * 20 + "C" * 5 + "D" * 5}, "AB"),
        ({"centre": "A" * 12 + "B" * 20 + "."}, "B"),
        ({"centre": "A" * 15 + "B" * 15, "sex": "fm" * 15}, "ABfm"),
        ({"centre": "A" * 15 + "B" * 15, "scanner": "x" * 14 + "y" * 16}, "AB"),
        ({"centre": "A" * 15 + "B" * 15, "scanner": "x" * 15 + "y" * 15}, "ABxy"),
        ({"centre": "A" * 10 + "B" * 10 + "C" * 20, "scanner": "x" * 21 + "y" * 19}, "ABC"),
    ],
)
def test_which_groups_are_public(columns, expected):
    assert shown(**columns) == expected


def test_patients_count_and_not_cases():
    assert shown([str(number // 2) for number in range(36)], centre="A" * 18 + "B" * 18) == ""


def test_a_patient_in_two_groups_does_not_follow_from_them():
    """The two groups' sums less the whole's would be that patient's mean."""
    patients = [*map(str, range(21)), "0"]
    assert shown(patients, age="y" * 11 + "o" * 11) == "o"


@pytest.mark.parametrize("seed", range(40))
def test_the_rule_agrees_with_trying_every_small_set_of_patients(seed, monkeypatch):
    monkeypatch.setattr(subgroups, "FEWEST_PUBLIC_PATIENTS", 3)
    random = np.random.default_rng(seed)
    patient = np.array([*range(11), *random.integers(11, size=seed % 3)])
    cases = [f"case{number:03}" for number in range(len(patient))]
    members = cases_by_group(table(**{name: random.choice(list(values), len(cases)) for name, values in _COLUMNS}))

    def weights(group):
        inside = np.isin(cases, list(group))
        return [each / max((inside & (patient == own)).sum(), 1) for each, own in zip(inside, patient, strict=True)]

    def leaks(groups):
        sums = np.array([weights(cases), *(weights(members[group]) for group in groups)])
        without = (sums[:, ~np.isin(patient, pair)] for pair in itertools.combinations(range(11), 2))
        return any(np.linalg.matrix_rank(rest) < np.linalg.matrix_rank(sums) for rest in without)

    pairs = tuple(zip(cases, map(str, patient), strict=True))
    public = subgroups.publishable.__wrapped__(tuple(members.items()), pairs, True)
    assert not leaks(public)
    assert all(leaks([*public, hidden]) for hidden in members.keys() - public)


_COLUMNS = [("centre", "ABC"), ("sex", "fm"), ("scanner", "xxy.")]


def test_many_groups_are_decided_quickly():
    random = np.random.default_rng(0)
    columns = {name: random.choice(list("abcdefgh"), 300) for name in "uvwx"}
    assert len(shown(**columns)) >= 24


def test_a_public_board_has_two_decimals_of_the_ranked_columns_and_no_hidden_name():
    dice = np.r_[np.full(20, 0.81234), np.full(12, 0.70456), np.full(5, 0.1), np.full(5, 0.9)]
    groups = {"centre": table(centre="A" * 20 + "B" * 12)["centre"]}
    groups["centre"] |= {f"case{number:03}": f"secret{number // 37}" for number in range(32, 42)}
    entries = [entry_of("A", metrics_of(dice=dice, hd95=dice))]

    public = board_of(entries, DICE, groups, public=True)
    [line] = json.loads(public.model_dump_json())["ranked"]
    assert line["groups"] == {"centre": {"A": {"dice": 0.81}, "B": {"dice": 0.7}}}
    assert line["worst_group"] == {"column": "centre", "value": "B", "patients": None}
    assert "secret" not in public.model_dump_json() + BoardPages(public).html() + board_csv(public)

    private = board_of(entries, DICE, groups, public=False)
    assert (private.ranked[0].worst_group.value, private.ranked[0].worst_group.patients) == ("secret0", 5)
    rows = list(csv.DictReader(io.StringIO(groups_csv(private))))
    assert [(row["group"], row["value"]) for row in rows[:2]] == [("A", "0.8123"), ("B", "0.7046")]


def test_a_rare_structure_counts_only_its_own_patients():
    metrics = metrics_of(dice=[0.5] * 40)
    for number, row in enumerate(metrics["case"].values()):
        row["structures"] = {"cyst": {"dice": number / 40}} if number < 21 else {}
    scoring = scoring_of(column("dice").of_structure("cyst"))
    entries, groups = [entry_of("A", metrics)], table(centre="A" * 20 + "B" * 20)
    assert board_of(entries, scoring, groups, public=True).groups == ()
    assert [group.patients for group in board_of(entries, scoring, groups, public=False).groups] == [20, 1]


def test_a_group_with_one_class_has_no_auroc_and_is_not_public():
    labels = [0] * 10 + [0, 1] * 10
    entries = [entry_of("A", cohort_document(classified(labels, [(1 - each, each) for each in labels])))]
    scoring, groups = scoring_of(statistic("auroc")), table(centre="A" * 10 + "B" * 20)
    private = board_of(entries, scoring, groups, public=False)
    assert private.ranked[0].groups == {"centre": {"B": {"auroc": 1}}} and len(private.groups) == 2
    assert "one class" in private.notes[-1]
    assert [group.value for group in board_of(entries, scoring, groups, public=True).groups] == ["B"]
    alone = build_board([in_group(entries[0], scoring, find_group(groups, "centre=A")[1])], scoring)
    assert alone.unranked[0].reason == "These cases are all of one class, so they have no auroc."


def test_a_groups_board_is_the_board_of_its_cases_alone():
    values, patients = np.random.default_rng(0).random((3, 24)), [f"p{number // 2}" for number in range(24)]
    cases = find_group(table(centre="A" * 15 + "B" * 9), " Centre = a")[1]

    def entries(count):
        return [
            entry_of(str(n), metrics_of(patients[:count], dice=row[:count], hd95=-row[:count]))
            for n, row in enumerate(values)
        ]

    assert build_board([in_group(entry, DICE, cases) for entry in entries(24)], DICE) == build_board(entries(15), DICE)


@pytest.mark.parametrize(("aggregate", "expected"), [(np.mean, 3), (np.median, 2), (np.max, None)])
def test_an_own_evaluators_aggregate_is_repeated_only_if_it_is_known(aggregate, expected):
    values = [1, 2, 6, 40, 90]
    metrics = {"score": float(aggregate(values)), "rows": [{"id": f"c{n}", "x": x} for n, x in enumerate(values)]}
    scoring = scoring_of(Column(title="X", path="score", case_path="rows.*.x"))
    assert in_group(entry_of("A", metrics), scoring, frozenset({"c0", "c1", "c2"})).metrics.get("score") == expected


@pytest.mark.parametrize(
    ("asked", "message"),
    [("centre", "COLUMN=VALUE"), ("center=A", 'Did you mean "centre"'), ("centre=C", "There are: A and B")],
)
def test_a_group_that_does_not_exist_is_refused(asked, message):
    with pytest.raises(Refusal, match=message):
        find_group(table(centre="AB"), asked)


def test_the_tables_text_stays_text():
    groups = {"<b>": {"case000": "=<i>", "case001": "=<i>"}}
    board = board_of([entry_of("A", metrics_of(dice=[0.1, 0.2], hd95=[1, 2]))], DICE, groups, public=False)
    page = BoardPages(board).html()
    assert "=&lt;i&gt;" in page and "<i>" not in page and '"\'=<i>"' in groups_csv(board)
    assert find_group(groups, "<b>==<i>")[0].value == "=<i>"
