import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from fidopt.boards.board import analyse, build_board, contenders_of
from fidopt.boards.bootstrap import sample_patients
from fidopt.boards.html import Order
from fidopt.boards.insights import ranks_by_scheme
from fidopt.boards.ranking import places
from fidopt.contracts.scoring import Column
from fidopt.pipeline.trials import path_problems
from tests.support.scores import column, entry_of, metrics_of, scoring_of

DICE, HD95 = column("dice"), column("hd95", "asc")


def aggregated(name, day=0, owner=None, **means):
    return entry_of(name, {"aggregates": {key: {"mean": mean} for key, mean in means.items()}}, day, owner=owner)


def ranks(board):
    return {line.name: line.rank for line in board.ranked}


@given(st.lists(st.lists(st.integers(0, 4), min_size=6, max_size=6), min_size=1, max_size=5))
def test_places_are_scipys_lowest_ranks(rows):
    assert places(np.array(rows)).tolist() == stats.rankdata(rows, "min", axis=1).tolist()


@pytest.mark.parametrize(
    ("method", "expected", "scores"),
    [("absolute", {"A": 1, "B": 2, "C": 2}, [None] * 3), ("mean", {"B": 1, "A": 2, "C": 2}, [1.5, 2.0, 2.0])],
)
def test_grand_challenges_worked_example(method, expected, scores):
    table = {"A": (0.90, 6.0), "B": (0.85, 3.0), "C": (0.85, 4.0), "D": (0.95, None)}
    entries = [aggregated(name, dice=dice, hd95=hd95) for name, (dice, hd95) in table.items()]
    board = build_board(entries, scoring_of(DICE, HD95, method=method))
    assert list(ranks(board).items()) == list(expected.items())
    assert [line.rank_score for line in board.ranked] == scores
    assert {line.name: tuple(line.ranks.values()) for line in board.ranked} == {"A": (1, 3), "B": (2, 1), "C": (2, 2)}
    assert [(line.name, line.reason) for line in board.unranked] == [
        ("D", "Its hd95 is missing or not a finite number.")
    ]


TRADE_OFF = {"A": (0.90, 9.0), "B": (0.89, 5.0), "C": (0.50, 4.9)}


@pytest.mark.parametrize(
    ("method", "weights", "expected"),
    [
        ("mean", (1, 1), [("A", 1, 2), ("B", 1, 2), ("C", 1, 2)]),
        ("mean", (1, 3), [("C", 1, 1.5), ("B", 2, 2), ("A", 3, 2.5)]),
        ("Normalized", (1, 1), [("B", 1, round((39 / 40 + 40 / 41) / 2, 3)), ("A", 2, 0.5), ("C", 2, 0.5)]),
        ("normalised", (0.99, 0.01), [("A", 1, 0.99), ("B", 2, 0.975), ("C", 3, 0.01)]),
    ],
)
def test_weights_and_normalised_scores(method, weights, expected):
    entries = [aggregated(name, dice=dice, hd95=hd95) for name, (dice, hd95) in TRADE_OFF.items()]
    scoring = scoring_of(column("dice", weight=weights[0]), column("hd95", "asc", weight=weights[1]), method=method)
    board = build_board(entries, scoring)
    assert [(line.name, line.rank, line.rank_score) for line in board.ranked] == expected
    assert ("weight" in board.rule) == (weights != (1, 1))


def test_weights_that_add_up_alike_tie():
    columns = [column(key, weight=weight) for key, weight in zip("abc", (0.1, 0.2, 0.3), strict=True)]
    entries = [aggregated("A", a=1, b=1, c=0), aggregated("B", a=0, b=0, c=1)]
    assert ranks(build_board(entries, scoring_of(*columns, method="mean"))) == {"A": 1, "B": 1}


def test_a_column_in_which_all_are_equal_scores_a_half():
    entries = [aggregated("A", dice=1e308, hd95=2), aggregated("B", dice=-1e308, hd95=2)]
    board = build_board(entries, scoring_of(DICE, HD95, method="normalised"))
    assert [line.rank_score for line in board.ranked] == [0.75, 0.25]


@pytest.mark.parametrize(
    ("own", "every", "expected"), [(None, None, [4, 2]), (3, None, [4, 3]), (None, 6, [6, 6]), (3, 1, [1, 1])]
)
def test_each_metric_has_its_own_digits(own, every, expected):
    built_in = scoring_of(column("dice", decimals=4), column("hd95", "asc", decimals=2))
    scoring = scoring_of(DICE, column("hd95", "asc", decimals=own), decimals=every).with_decimals_of(built_in)
    board = build_board([aggregated("A", dice=1 / 3, hd95=1 / 3)], scoring)
    assert [heading.decimals for heading in board.columns] == expected
    assert [each["mean"] for each in board.ranked[0].aggregates.values()] == [round(1 / 3, n) for n in expected]


def with_cysts(name, cysts):
    """None for a case in which neither map has one."""
    metrics = metrics_of(dice=[0.5] * len(cysts))
    for row, dice in zip(metrics["case"].values(), cysts, strict=True):
        row["structures"] = {"kidney": {"dice": 0.9}} | ({} if dice is None else {"cyst no. 1": {"dice": dice}})
    return entry_of(name, metrics)


@pytest.mark.parametrize("method", ["absolute", "rank-then-aggregate", "test-then-rank"])
def test_a_single_structure_is_ranked_on_the_cases_that_have_it(method):
    good, poor = np.linspace(0.7, 0.9, 8), np.linspace(0.3, 0.6, 8)
    entries = [with_cysts("poor", [*poor, 0, None]), with_cysts("good", [*good, None, None])]
    scoring = scoring_of(DICE.of_structure("cyst no. 1"), method=method)
    analysis = analyse(contenders_of(entries, scoring), scoring)
    first, second = (line.aggregates["structures.cyst no. 1.dice"] for line in analysis.board.ranked)
    assert (first["mean"], first["std"], second["mean"]) == (0.8, round(good.std(), 4), 0.4)
    assert good.min() < first["interval"][0] < 0.8 < first["interval"][1] < good.max()
    assert analysis.board.verdict == ("good beats poor in dice of cyst no. 1.",)
    assert analysis.tests.p_values[0, 0, 1] == stats.wilcoxon(good, poor, alternative="greater").pvalue
    assert [line.rank_interval for line in analysis.board.ranked] == [(1, 1), (2, 2)]


def test_a_structure_of_few_patients_has_no_interval():
    board = build_board([with_cysts("A", [0.1, 0.7, *[None] * 20])], scoring_of(DICE.of_structure("cyst no. 1")))
    assert board.ranked[0].aggregates["structures.cyst no. 1.dice"] == {"mean": 0.4, "std": 0.3}


def test_a_misspelt_structure_is_named_before_a_phase_opens():
    example = with_cysts("A", [0.5]).metrics
    assert path_problems(scoring_of(DICE.of_structure("kidney")), [example]) == []
    problems = path_problems(scoring_of(DICE.of_structure("kidny")), [example])
    assert 'Did you mean "aggregates.structures.kidney.dice.mean"' in problems[0]


def test_the_median_of_ranks_forgives_one_bad_metric():
    table = {"A": (9, 9, 0), "B": (8, 8, 9), "C": (7, 7, 8), "D": (6, 6, 7), "E": (5, 5, 6)}
    entries = [aggregated(name, a=a, b=b, c=c) for name, (a, b, c) in table.items()]
    columns = [column(key) for key in "abc"]
    assert list(ranks(build_board(entries, scoring_of(*columns, method="median")))) == list("ABCDE")
    assert list(ranks(build_board(entries, scoring_of(*columns, method="mean")))) == list("BACDE")


@pytest.mark.parametrize("value", [None, float("nan"), float("inf"), -float("inf"), "0.99", [1], {}, 10**400])
def test_a_value_that_is_no_finite_number_is_never_ranked(value):
    board = build_board([aggregated("odd", dice=value), aggregated("plain", dice=0.1)], scoring_of(DICE))
    document = json.loads(board.model_dump_json())
    assert ranks(board) == {"plain": 1}
    assert "dice is missing" in document["unranked"][0]["reason"]
    assert "rank" not in document["unranked"][0] and "reason" not in document["ranked"][0]


def test_a_column_that_is_only_shown_may_be_missing():
    shown = column("hd95", "asc", exclude_from_ranking=True)
    board = build_board(
        [aggregated("A", dice=1), aggregated("B", dice=0, hd95=3)], scoring_of(DICE, shown, method="mean")
    )
    assert [(line.rank, line.ranks.get("hd95")) for line in board.ranked] == [(1, None), (2, 1)]


@pytest.mark.parametrize(("failures", "ranked"), [(2, ["broken", "poor"]), (3, ["poor"])])
def test_an_entry_that_failed_on_every_case_is_not_ranked(failures, ranked):
    broken = metrics_of(dice=[0.4, 0.4, 0.4])
    for row in list(broken["case"].values())[:failures]:
        row["status"] = "failed"
    board = build_board([entry_of("broken", broken), entry_of("poor", metrics_of(dice=[0.1] * 3))], scoring_of(DICE))
    assert list(ranks(board)) == ranked
    assert [line.reason for line in board.unranked] == ["It failed on every case."] * (failures == 3)
    assert [record.name for record in board.records] == ranked[:1]


def test_rounding_changes_no_order():
    entries = [aggregated("A", dice=0.90002, hd95=1.00002), aggregated("B", dice=0.90001, hd95=1.00001)]
    board = build_board(entries, scoring_of(DICE, HD95, decimals=2))
    assert board.ranked[0].aggregates == board.ranked[1].aggregates
    assert ranks(board) == {"A": 1, "B": 2}
    assert [line.name for line in Order(board, "hd95").page(1).ranked] == ["B", "A"]


def test_a_variant_is_not_ranked_and_moves_nobody():
    variant = entry_of("A@tuned", {"aggregates": {"dice": {"mean": 1}}}, unranked_reason="it is a variant", owner="a")
    board = build_board([aggregated("A", dice=0.5, owner="a"), variant], scoring_of(DICE), display="best")
    assert ranks(board) == {"A": 1}
    assert (board.unranked[0].reason, board.unranked[0].aggregates) == ("It is a variant.", {"dice": {"mean": 1}})
    assert [record.name for record in board.records] == ["A"]


@pytest.mark.parametrize(
    ("display", "ranked", "unranked"),
    [("all", ["a1", "a2", "b1", "a3"], ["b2"]), ("best", ["a2", "b1"], []), ("latest", ["a3"], ["b2"])],
)
def test_which_of_a_teams_entries_is_shown(display, ranked, unranked):
    scores = {"a1": 0.9, "a2": 0.9, "b1": 0.8, "a3": 0.7, "b2": None}
    entries = [aggregated(name, day, name[0], dice=dice) for day, (name, dice) in enumerate(scores.items())]
    board = build_board(entries, scoring_of(DICE), display=display)
    assert (list(ranks(board)), [line.name for line in board.unranked]) == (ranked, unranked)


@given(st.lists(st.tuples(st.floats(0, 0.89), st.floats(1.01, 9)), max_size=8))
def test_a_teams_worse_entries_cannot_move_its_rivals(extras):
    table = {"a": (0.9, 1), "b1": (0.8, 5), "b2": (0.3, 4), "c": (0.5, 4.5)}
    entries = [aggregated(name, 0, name[0], dice=dice, hd95=hd95) for name, (dice, hd95) in table.items()]
    flood = [aggregated(f"a{n}", 1, "a", dice=dice, hd95=hd95) for n, (dice, hd95) in enumerate(extras)]
    scoring = scoring_of(DICE, HD95, method="mean")
    before, after = (ranks(build_board(each, scoring, display="best")) for each in (entries, entries + flood))
    assert before == after


def test_the_schemes_differ_on_an_entry_with_one_disaster():
    steady = np.linspace(0.7, 0.8, 12)
    brilliant = np.array([0.0, *(steady[1:] + np.linspace(0.01, 0.02, 11))])
    entries = [entry_of("steady", metrics_of(dice=steady)), entry_of("brilliant", metrics_of(dice=brilliant))]
    for method, first in [
        ("absolute", "steady"),
        ("rank-then-aggregate", "brilliant"),
        ("test-then-rank", "brilliant"),
    ]:
        assert ranks(build_board(entries, scoring_of(DICE, method=method))) == {"steady": 2, "brilliant": 2} | {
            first: 1
        }
    analysis = analyse(contenders_of(entries, scoring_of(DICE)), scoring_of(DICE))
    assert analysis.board.verdict == ("steady loses to brilliant in dice, patient by patient.",)
    others = {name: [2, 1] for name in ["Median patient", "Rank, then aggregate", "Test, then rank"]}
    assert ranks_by_scheme(analysis) == {"dice alone": [1, 2]} | others


def test_test_then_rank_gives_way_to_means_beyond_fifty_entries():
    entries = [entry_of(f"m{n}", metrics_of(dice=[n, n + 1, n + 3])) for n in range(51)]
    board = build_board(entries, scoring_of(DICE, method="test-then-rank"))
    assert [line.name for line in board.ranked] == [f"m{n}" for n in reversed(range(51))]
    assert "up to 50 entries" in board.notes[0] and board.rule == "Ranked by dice."


def test_a_scheme_by_case_leaves_an_entry_without_every_case_unranked():
    entries = [
        entry_of(name, metrics_of(dice=[0.5, 0.6, 0.7][:count])) for name, count in [("A", 3), ("B", 3), ("C", 2)]
    ]
    board = build_board(entries, scoring_of(DICE, method="rank-then-aggregate"))
    assert ranks(board) == {"A": 1, "B": 1}
    assert "case by case" in board.unranked[0].reason


@pytest.mark.parametrize("method", ["absolute", "mean", "median", "rank-then-aggregate"])
def test_rank_ranges_are_those_of_ranking_every_sample_afresh(method):
    values = np.random.default_rng(3).normal(size=(3, 6, 9)) + np.linspace(0, 2.5, 6)[:, None]
    entries = [entry_of(str(n), metrics_of(**dict(zip("abc", values[:, n], strict=True)))) for n in range(6)]
    board = build_board(entries, scoring_of(*map(column, "abc"), method=method))

    counts = sample_patients(tuple(f"patient{n:03}" for n in range(9))).astype(int)
    losses = np.array([np.repeat(-values, draw, axis=2) for draw in counts])
    losses = stats.rankdata(losses, "min", axis=2) if method == "rank-then-aggregate" else losses
    by_metric = stats.rankdata(losses.mean(axis=3), "min", axis=2)
    joined = {"absolute": by_metric[:, 0], "median": np.median(by_metric, axis=1)}.get(method, by_metric.mean(axis=1))
    drawn = stats.rankdata(joined, "min", axis=1)
    low, high = np.percentile(drawn, 2.5, axis=0, method="lower"), np.percentile(drawn, 97.5, axis=0, method="higher")
    assert {line.name: line.rank_interval for line in board.ranked} == {str(n): (low[n], high[n]) for n in range(6)}
    assert board.stability[0][1] == (drawn[:, int(board.ranked[0].name)] == 1).mean()


def test_equal_entries_tie_in_every_draw_and_the_order_of_entries_changes_nothing():
    values = np.random.default_rng(0).random(37)
    entries = [entry_of(f"m{n}", metrics_of(dice=values)) for n in range(13)]
    board = build_board(entries, scoring_of(DICE))
    assert {line.rank_interval for line in board.ranked} == {(1, 1)}
    assert build_board(entries[::-1], scoring_of(DICE)) == board


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Column(title="x", path="case.c01.dice"), "single case"),
        (lambda: Column(title="x", path="dice", case_path="case.dice"), "needs one \\*"),
        (lambda: scoring_of(DICE, Column(title="x", path="dice")), "same metric"),
        (lambda: scoring_of(Column(title="AUC", path="auc"), method="test-then-rank"), "Give AUC a case_path"),
        (lambda: scoring_of(DICE, column("nsd", weight=2), method="median"), "takes no weights"),
        (lambda: column("dice", weight=0), "greater than"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, message):
    with pytest.raises(ValidationError, match=message):
        make()
