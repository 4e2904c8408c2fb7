"""Boards and reports made of `results/`."""

import csv
import json

import numpy as np
import pytest
from scipy import stats

from fidopt.contracts.errors import Refusal
from fidopt.local.boards import Focus, local_board
from tests.support.commands import fidopt
from tests.support.datasets import LABELS, build_simulated
from tests.support.scores import metrics_of

DICE = {"good": np.linspace(0.8, 0.9, 12), "good@tuned": np.linspace(0.85, 0.99, 12)}


@pytest.fixture(scope="module")
def real_rows(tmp_path_factory):
    """The folder in which `empty` really ran on the dataset `tiny`."""
    folder = tmp_path_factory.mktemp("rows")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIDOPT_DATA", str(folder / "data"))
        (source := folder / "datasets/tiny").mkdir(parents=True)
        (source / "cases.csv").write_text(
            "case,centre\n" + "".join(f"case_{n:02},{'AAB'[n // 4]}\n" for n in range(12))
        )
        layout = {"image": "image.nii.gz", "labels": "labels.nii.gz"}
        keys = {"source": {"layout": layout, "table": "cases.csv"}, "groups": ["centre"]}
        build_simulated("segmentation", "tiny", cases=12, root=folder, **keys)
        fidopt("run", "empty", "tiny", cwd=folder, env={"FIDOPT_RUNTIME": "process", "FIDOPT_MACHINE": "desk"})
    return folder


@pytest.fixture
def write_rows(real_rows, workspace, monkeypatch):
    """Writes rows like the real ones, but for the scores and the provenance given."""
    monkeypatch.setenv("FIDOPT_DATA", str(real_rows / "data"))
    monkeypatch.delenv("FIDOPT_URL", raising=False)
    source = real_rows / "results/desk/empty"

    def write(name, dice=None, machine="desk", dataset="tiny", **provenance):
        rows = json.loads((source / "tiny.json").read_text())
        rows["provenance"] |= {"method": name, "dataset": dataset} | provenance
        if dice is not None:
            cases = list(rows["case"])
            rows |= metrics_of([row["patient"] for row in rows["case"].values()], dice=dice, nsd=dice)
            rows["case"] = {
                case: row | {"seconds": 5, "structures": {"liver": {"dice": 1 - row["dice"], "nsd": 0.5}}}
                for case, row in zip(cases, rows["case"].values(), strict=True)
            }
        (folder := workspace / "results" / machine / name).mkdir(parents=True, exist_ok=True)
        (folder / f"{dataset}.json").write_text(json.dumps(rows))
        (folder / f"{dataset}.evaluation.yml").write_bytes((source / "tiny.evaluation.yml").read_bytes())

    write("empty")
    write("good", DICE["good"])
    write("good@tuned", DICE["good@tuned"], unranked_reason="A variant")
    return write


def test_a_variant_is_ranked_only_unofficially(write_rows):
    board = json.loads(fidopt("leaderboard", "tiny", "--json").stdout)
    assert [(line["name"], line["rank"], line["baseline"]) for line in board["ranked"]] == [
        ("good", 1, False),
        ("empty", 2, True),
    ]
    assert board["official"] and board["verdict"] == ["good beats empty in Dice and NSD."]
    assert [line["reason"] for line in board["unranked"]] == ["A variant."]

    printed = fidopt("leaderboard", "tiny", "--all").stdout
    assert "(unofficial)" in printed and "good@tuned beats good and empty" in printed


@pytest.mark.parametrize("differing", [{"data_checksum": "0" * 64}, {"scorer": "0"}])
def test_rows_that_cannot_be_compared_are_refused(write_rows, workspace, monkeypatch, differing):
    write_rows("older", DICE["good"], **differing)
    monkeypatch.setenv("FIDOPT_DATA", str(workspace / "nothing_built"))
    with pytest.raises(Refusal, match=r"(?s)cannot share a board.*results/desk/older/tiny\.json"):
        local_board("tiny")


def test_rows_of_former_cases_are_not_ranked_and_the_others_are(write_rows):
    write_rows("older", DICE["good"] + 0.05, data_checksum="0" * 64)
    write_rows("good", DICE["good"] + 0.05, machine="cluster", data_checksum="0" * 64)
    board = local_board("tiny", every_entry=True).board
    assert {line.id for line in board.ranked} == {"desk/good@tuned", "desk/good", "desk/empty"}
    assert [(line.name, line.aggregates) for line in board.unranked] == [("older", {})]
    assert "ground truth changed. Score it again with `fidopt run older tiny`" in board.unranked[0].reason


def test_rows_from_before_a_correction_of_reading_are_ranked_and_named(write_rows):
    assert not any("before a correction" in note for note in local_board("tiny").board.notes)
    write_rows("older", DICE["good"], scorer="1")
    assert "older" in {line.name for line in local_board("tiny").board.ranked}
    printed = " ".join(fidopt("leaderboard", "tiny").stdout.split())
    assert "The outputs of older were read before a correction" in printed and "Label ids that a scale" in printed
    assert "NiftyReg" not in printed


def test_rows_of_former_settings_are_not_ranked_even_when_all_are(write_rows, workspace, monkeypatch):
    monkeypatch.setenv("FIDOPT_DATA", str(workspace / "rebuilt"))
    build_simulated("segmentation", "tiny", cases=12, truth={"labels": LABELS, "tolerance_mm": 3})
    board = local_board("tiny").board
    assert not board.ranked
    assert {"settings (tolerance) changed" in line.reason for line in board.unranked} == {True}


def test_a_board_has_each_entrys_worst_group_and_can_rank_on_one(write_rows):
    write_rows("uneven", np.r_[np.full(8, 0.99), np.full(4, 0.7)])
    whole = local_board("tiny").board
    assert [(line.name, line.worst_group.value) for line in whole.ranked[:2]] == [("uneven", "B"), ("good", "A")]
    board = json.loads(fidopt("leaderboard", "tiny", "--group", "Centre=b", "--json").stdout)
    assert board["group"] == {"column": "centre", "value": "B", "patients": 4}
    means = [(line["name"], line["aggregates"]["dice"]["mean"]) for line in board["ranked"]]
    assert means == [("good", pytest.approx(DICE["good"][8:].mean(), abs=5e-4)), ("uneven", 0.7), ("empty", 0)]


def test_a_board_ranks_on_one_structure_or_metric(write_rows):
    write_rows("poor", DICE["good"] - 0.3)
    board = local_board("tiny", focus=Focus(structures=("Liver",), metrics=("DICE",))).board
    assert board.rule == "Ranked by Dice of liver."
    assert [line.name for line in board.ranked] == ["poor", "good", "empty"]
    assert "Dice of liver and NSD of liver" in local_board("tiny", focus=Focus(structures=("liver",))).board.rule
    assert [line.name for line in local_board("tiny", focus=Focus(metrics=("hd95",))).board.ranked] == ["empty"]


@pytest.mark.parametrize(
    ("target", "focus", "message"),
    [
        ("tiny", Focus(structures=("lever",)), 'Did you mean "liver"'),
        ("tiny", Focus(metrics=("hd",)), "There are: dice, nsd"),
        ("tiny", Focus(structures=("liver",), metrics=("missed",)), "A single structure has no missed"),
        ("registration-lung", Focus(group="centre=A"), "is a track"),
    ],
)
def test_what_a_board_lacks_is_refused(write_rows, target, focus, message):
    with pytest.raises(Refusal, match=message):
        local_board(target, focus=focus)


def test_times_come_from_one_machine(write_rows):
    write_rows("far", DICE["good"] - 0.1, machine="cluster")

    def timed(**options):
        return {line.name for line in local_board("tiny", **options).board.ranked if line.seconds}

    assert timed() == {"empty", "good"} and timed(machine="cluster") == {"far"}


def test_a_track_joins_the_ranks_and_leaves_out_a_closed_dataset(write_rows):
    for dataset in ("POPI", "Lung250M"):
        write_rows("good", DICE["good"], dataset=dataset)
        write_rows("poor", DICE["good"] - 0.3, dataset=dataset)
    write_rows("once", DICE["good"] + 0.05, dataset="POPI")
    assert not local_board("POPI").board.official

    board = local_board("registration-lung", every_entry=True).board
    assert [(line.name, line.aggregates["combined rank"]["mean"]) for line in board.ranked] == [
        ("good", 1.5),
        ("poor", 2.5),
    ]
    assert [line.name for line in board.unranked] == ["once"] and not board.official


def test_a_report_writes_what_a_paper_needs(write_rows, workspace, page):
    write_rows("50%_R&D", DICE["good"] + np.random.default_rng(0).normal(0, 0.02, 12))
    fidopt("report", "tiny", "--output", "paper")

    def rows_of(name):
        with (workspace / f"paper/tiny-report-{name}.csv").open() as file:
            return list(csv.DictReader(file))

    def dice_of(name):
        found = [
            row for row in rows_of("cases") if (row["name"], row["metric"], row["structure"]) == (name, "dice", "")
        ]
        return [float(row["value"]) for row in found]

    assert dice_of("good") == pytest.approx(DICE["good"])
    [pair] = [
        row for row in rows_of("pairs") if (row["metric"], row["name"], row["other"]) == ("dice", "good", "50%_R&D")
    ]
    expected = stats.wilcoxon(dice_of("good"), dice_of("50%_R&D"), alternative="greater").pvalue
    assert float(pair["p"]) == pytest.approx(expected)
    assert {row["group"] for row in rows_of("groups")} == {"A", "B"}
    assert r"50\%\_R\&D" in (workspace / "paper/tiny-report-table.tex").read_text()

    page.goto((workspace / "paper/tiny-report.html").as_uri())
    page.locator("figure.plot .js-plotly-plot").last.wait_for()
    assert {"Dice by case", "Dice by structure"} <= {*page.locator("figure h3").all_inner_texts()}
