import json

import numpy as np
import pytest
from scipy import stats

from fidopt.boards.board import analyse, build_board, contenders_of
from fidopt.boards.combining import Part, combine
from fidopt.boards.exports import board_csv, board_latex
from fidopt.boards.html import BoardPages
from fidopt.boards.visibility import public_aggregates, single_case_paths
from fidopt.contracts.boards import Board
from fidopt.contracts.scoring import Column
from tests.support.releases import first_release  # noqa: F401
from tests.support.scores import column, entry_of, metrics_of, scoring_of

DICE = scoring_of(column("dice"))


def ladder(offsets, count, patients=None, noise=0.01):
    """Entries that share their cases' difficulty, by name and lead."""
    random = np.random.default_rng(0)
    difficulty = random.random(count)
    return [
        entry_of(name, metrics_of(patients, dice=difficulty + offset + random.normal(0, noise, count)))
        for name, offset in offsets.items()
    ]


def test_a_clear_leader_beats_the_others_although_the_means_ranges_overlap():
    board = build_board(ladder({"A": 0.1, "B": 0.05, "C": 0}, 20), DICE)
    assert board.verdict == ("A beats B and C in dice.",)
    assert board.comparison.wins == {"dice": ((0, 1), (0, 2), (1, 2))}
    assert board.ranked[0].aggregates["dice"]["interval"][0] < board.ranked[2].aggregates["dice"]["interval"][1]


def test_close_leaders_cannot_be_told_apart():
    board = build_board(ladder({"A": 0.103, "B": 0.1, "C": 0}, 20), DICE)
    first, second = (line.name for line in board.ranked[:2])
    assert board.verdict == (f"{first} cannot be told apart from {second}.", f"{first} beats C in dice.")


def test_the_range_shown_is_the_ranks_that_the_tests_do_not_rule_out():
    """A leads B on five patients only, which is stable in the bootstrap and too few for the test."""
    base = np.linspace(0.3, 0.6, 20)
    scores = {"A": base + 0.01 * (np.arange(20) < 5), "B": base, "C": base - 0.2}
    board = build_board([entry_of(name, metrics_of(dice=dice)) for name, dice in scores.items()], DICE)
    assert board.verdict[0] == "A cannot be told apart from B." and board.ranked[0].rank_interval == (1, 1)
    assert [line.possible_ranks for line in board.ranked] == [(1, 2), (1, 2), (3, 3)]
    assert "1–1" not in BoardPages(board).html() and "1 (1--2)" in board_latex(board)


def test_entries_beyond_the_tested_ones_may_beat_the_last_of_those():
    board = build_board(ladder({f"m{n}": -n for n in range(9)}, 10), DICE)
    assert [line.possible_ranks for line in board.ranked] == [*((n, n) for n in range(1, 7)), (7, 9), None, None]


def test_a_trade_off_is_told_as_one():
    base = np.linspace(0, 1, 20)
    entries = [entry_of("A", metrics_of(dice=base + 1, tre=base + 1)), entry_of("B", metrics_of(dice=base, tre=base))]
    board = build_board(entries, scoring_of(column("dice"), column("tre", "asc"), method="mean"))
    assert board.verdict == ("A beats B in dice, but loses in tre.",)
    assert [line.possible_ranks for line in board.ranked] == [(1, 2), (1, 2)]


def test_many_cases_of_few_patients_are_too_few():
    board = build_board(ladder({"A": 1, "B": 0}, 40, patients=list("pqrs") * 10), DICE)
    assert (board.cases, board.patients, board.comparison) == (40, 4, None)
    assert board.verdict == ("There are too few cases to tell entries apart: 4 patients, where a test needs 6.",)


def test_one_patient_gives_no_range():
    assert [line.rank_interval for line in build_board(ladder({"A": 1, "B": 0}, 1), DICE).ranked] == [None, None]


@pytest.mark.parametrize(("patients", "test_all", "tested"), [(30, False, 20), (30, True, 25), (10, False, 7)])
def test_the_leaders_that_are_tested(patients, test_all, tested):
    entries = ladder({f"m{n}": -n for n in range(25)}, patients)
    board = analyse(contenders_of(entries, DICE), DICE, test_all=test_all).board
    assert board.comparison.lines == tuple(range(tested))
    assert len(board.comparison.wins["dice"]) == tested * (tested - 1) // 2
    assert f" {tested} " in board.notes[-1]


@pytest.mark.parametrize("patients", [10, 60])
def test_a_means_interval_is_the_expanded_percentile_bootstraps(patients):
    values = np.random.default_rng(5).exponential(size=patients)
    level = 1 - 2 * stats.norm.sf((patients / (patients - 1)) ** 0.5 * stats.t.ppf(0.975, patients - 1))
    settings = {"method": "percentile", "confidence_level": level, "random_state": 0}
    expected = stats.bootstrap([values], np.mean, **settings).confidence_interval
    interval = public_aggregates(metrics_of(dice=values), DICE)["dice"]["interval"]
    assert interval == pytest.approx(expected, abs=0.3 * stats.sem(values))


def test_only_rounded_means_deviations_and_intervals_leave():
    values = [0.123456, 0.234567, 0.345678, 0.456789, 0.987654, 0.876543, 0.765432]
    metrics = metrics_of(dice=values, undeclared=values) | {"log": "secret"}
    shown = public_aggregates(metrics, DICE)
    assert shown.keys() == {"dice"} and shown["dice"].keys() == {"mean", "std", "interval"}
    assert (shown["dice"]["mean"], shown["dice"]["std"]) == (round(np.mean(values), 4), round(np.std(values), 4))
    published = build_board([entry_of("A", metrics), entry_of("B", metrics)], DICE).model_dump_json()
    assert not [text for text in ["case00", "patient0", "secret", *(f"{v:.4f}" for v in values)] if text in published]


def test_three_patients_have_no_interval_since_its_ends_would_be_two_of_them():
    assert "interval" not in public_aggregates(metrics_of(dice=[0.1, 0.5, 0.8]), DICE)["dice"]


def test_paths_to_single_cases_are_found():
    scoring = scoring_of(column("dice", error_path="aggregates.dice.max"), column("x", path="aggregates.x.median"))
    assert single_case_paths(scoring) == ["aggregates.dice.max", "aggregates.x.median"]


def test_time_and_memory_are_coarse_and_failures_counted():
    metrics = metrics_of(dice=[0.5, 0])
    metrics["case"]["case000"] |= {"seconds": 12.345, "peak_memory_mb": 1234.5}
    metrics["case"]["case001"] |= {"seconds": 14.567, "peak_memory_mb": 99, "status": "failed"}
    [line] = build_board([entry_of("A", metrics)], DICE).ranked
    assert (line.seconds, line.peak_memory_mb, line.failed_cases) == (13, 1200, 1)


def own_documents(form, statistic=np.mean):
    random = np.random.default_rng(0)
    difficulty = random.random(12)
    for name, lead in [("A", 0.1), ("B", 0)]:
        rows = [(f"c{n}", difficulty[n] + lead) for n in random.permutation(12)]
        yield entry_of(name, {"score": statistic(difficulty + lead)} | form(rows))


@pytest.mark.parametrize(
    ("case_path", "form"),
    [
        ("case.dice.*", lambda rows: {"case": {"dice": dict(rows)}}),
        ("results.*.scores.dice", lambda rows: {"results": {case: {"scores": {"dice": v}} for case, v in rows}}),
        ("results.*.dice", lambda rows: {"results": [{"case_id": case, "dice": v} for case, v in rows]}),
    ],
)
def test_an_own_evaluator_gets_the_statistics(case_path, form):
    board = build_board(list(own_documents(form)), scoring_of(Column(title="Dice", path="score", case_path=case_path)))
    assert board.verdict == ("A beats B in Dice.",)
    assert [line.rank_interval for line in board.ranked] == [(1, 1), (2, 2)]
    assert "interval" in board.ranked[0].aggregates["score"]


def test_a_list_that_does_not_name_its_cases_is_never_paired_by_position():
    entries = list(own_documents(lambda rows: {"results": [{"dice": value} for _, value in rows]}))
    board = build_board(entries, scoring_of(Column(title="Dice", path="score", case_path="results.*.dice")))
    assert [(line.rank, line.rank_interval) for line in board.ranked] == [(1, None), (2, None)]
    assert "cannot say" in board.verdict[0]


@pytest.mark.parametrize(("statistic", "interval"), [(np.median, (1, 1)), (np.max, None)])
def test_an_aggregate_that_is_no_mean_is_not_drawn_as_one(statistic, interval):
    entries = list(own_documents(lambda rows: {"case": dict(rows)}, statistic))
    board = build_board(entries, scoring_of(Column(title="Dice", path="score", case_path="case.*")))
    assert (board.ranked[0].rank_interval, board.ranked[0].aggregates["score"].keys()) == (interval, {"mean"})


def test_an_entry_that_lacks_a_case_takes_no_statistics_from_the_others():
    entries = ladder({"A": 0.2, "B": 0.1, "C": 0}, 20)
    entries[1].metrics["case"]["case003"]["dice"] = None
    board = build_board(entries, DICE)
    assert [line.rank_interval is None for line in board.ranked] == [False, True, False]
    assert (board.comparison.wins, board.verdict) == ({"dice": ((0, 2),)}, ("A beats C in dice.",))


def test_a_board_of_the_first_release_is_shown_as_it_was(first_release):  # noqa: F811
    entries = ladder({"A": 0.103, "B": 0.1, "C": 0}, 20)
    script = """
from fidopt.boards.board import build_board
from fidopt.boards.exports import board_csv, board_latex
from fidopt.contracts.boards import Board, Entry
from fidopt.contracts.scoring import Scoring
board = build_board([Entry(**each) for each in given["entries"]], Scoring(**given["scoring"]))
answer = [board.model_dump_json(), board_csv(board), board_latex(board), Board(**given["today"]).ranked[0].rank]
"""
    given = {
        "entries": [json.loads(entry.model_dump_json()) for entry in entries],
        "scoring": DICE.model_dump(mode="json", exclude_defaults=True),
        "today": json.loads(build_board(entries, DICE).model_dump_json()) | {"groups": [], "rank_score_title": "x"},
    }
    stored, table, latex, rank = first_release.evaluate(script, given)
    board = Board.model_validate_json(stored)
    assert (board.model_dump_json(), board_csv(board), board_latex(board), rank) == (stored, table, latex, 1)
    assert "</span>3–3</small>" in BoardPages(board).html()


def part(name, order):
    """`order` lists entries from the best, each named after its team and a number."""
    entries = [
        entry.model_copy(update={"team": entry.name[0], "owner": entry.name[0]})
        for entry in ladder({entry: -place for place, entry in enumerate(order.split())}, 8)
    ]
    analysis = analyse(contenders_of(entries, DICE), DICE)
    owners = [contender.entry.owner for contender in analysis.ranked]
    return Part(name, analysis.board.model_copy(update={"title": name}), owners, analysis.rank_draws)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("mean", [("a", 1, 2.0), ("b", 1, 2.0), ("c", 3, 2.67)]),
        ("sum", [("a", 1, 6), ("b", 1, 6), ("c", 3, 8)]),
        ("median", [("a", 1, 1), ("b", 2, 2), ("c", 3, 3)]),
    ],
)
def test_a_combined_board_joins_each_teams_best_ranks(method, expected):
    board = combine([part("x", "a1 b1 a2 c1 d1"), part("y", "a2 b1 c1 d1"), part("z", "c1 b1 c2 a1")], method)
    assert [(line.name, line.rank, line.aggregates[board.columns[0].key]["mean"]) for line in board.ranked] == expected
    assert [line.rank_interval for line in board.ranked] == [(rank, rank) for _, rank, _ in expected]
    assert [(line.name, line.reason) for line in board.unranked] == [("d", "It has no ranked entry on z.")]


def test_on_a_track_a_teams_methods_compete_apart():
    board = combine([part("x", "a1 a2 b1"), part("y", "a1 b1 a2 b2")], by_method=True)
    assert [(line.name, line.rank) for line in board.ranked] == [("a1", 1), ("a2", 2), ("b1", 2)]


def test_a_combined_board_of_empty_boards_is_empty():
    assert combine([part("x", ""), part("y", "a1")]).ranked == ()
