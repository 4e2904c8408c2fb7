"""The built-in evaluator, on a real server: the trials before opening, baselines, and a corrected truth."""

import json

import numpy as np
import pytest

from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.pipeline.trials import order_problems
from tests.organising.programs import write_challenge
from tests.support.commands import fidopt
from tests.support.datasets import GRID, SHIFT, build_simulated
from tests.support.scores import column, metrics_of, scoring_of
from tests.support.waiting import wait_for

TRE = {"title": "TRE", "path": "aggregates.tre.mean", "order": "asc"}


@pytest.mark.full
def test_a_phase_opens_only_in_the_right_order_and_then_enters_its_baselines(server, tmp_path):
    with server.environment():
        build_simulated("registration", "pairs", cases=2, root=tmp_path, spdx="LicenseRef-private")
    admin, board = server.client(server.admin["FIDOPT_TOKEN"]), "/api/v1/challenges/pairs/phases/test/board"

    def apply(score, *flags, **phase):
        settings = {"accepts": "both", "cases": {"dataset": "pairs"}, "baselines": ["identity"]} | phase
        write_challenge(tmp_path, "pairs", scoring={"score": score}, **settings)
        return fidopt("challenge", "apply", *flags, cwd=tmp_path, env=server.admin, check=False)

    wrong = apply(TRE | {"order": "desc"})
    assert wrong.returncode == 1 and "pairs/test is closed." in wrong.stdout
    assert "scoring.score.order: with desc, a do-nothing submission (4.387) beats a perfect one" in wrong.stdout
    assert "Set it to asc." in wrong.stdout
    mistyped = apply(TRE | {"path": "aggregates.TRE.mean"})
    assert 'Did you mean "aggregates.tre.mean"?' in mistyped.stderr and "aggregates.dice.mean" in mistyped.stderr
    assert "pairs/test is open." in apply(TRE).stdout
    (line,) = wait_for(lambda: admin.get(board).json()["ranked"], "the baseline", 600)
    assert (line["name"], line["baseline"]) == ("identity", True)
    assert line["aggregates"]["tre"]["mean"] == round(np.linalg.norm(SHIFT), 2)

    (fields := tmp_path / "fields").mkdir()
    for case in admin.get("/api/v1/challenges/pairs/phases/test/rules").json()["cases"]:
        write_nifti(fields / f"{case}.nii.gz", Volume(np.full((*GRID.shape, 3), SHIFT, np.float32), GRID))
    fidopt("submit", "deleted", "pairs/test", "--fields", fields, env=server.team)
    apply(TRE, submission={"keep_fields": True})
    fidopt("submit", "kept", "pairs/test", "--fields", fields, env=server.team)

    # The corrected landmarks say that nothing moved.
    for case in (tmp_path / "datasets" / "pairs").glob("case_*"):
        (case / "moving_landmarks.csv").write_bytes((case / "fixed_landmarks.csv").read_bytes())
    fidopt("build", tmp_path / "datasets" / "pairs", "--record", env=server.env)
    preview = apply(TRE, submission={"keep_fields": True}).stdout
    rows = {words[0]: words[2:] for line in preview.splitlines() if (words := line.split())}
    assert (rows["identity"], rows["kept"]) == (["3", "1"], ["1", "2"])
    assert rows["deleted"] == ["1", "-", "cannot", "be", "rescored"]
    assert admin.get(board).json()["ranked"][-1]["name"] == "identity"

    assert "The board has switched." in apply(TRE, "--switch", submission={"keep_fields": True}).stdout
    wait_for(lambda: admin.get(board).json()["ranked"][0]["name"] == "identity", "the new board")
    switched = json.loads(fidopt("leaderboard", "pairs/test", "--json", "--server", server.url).stdout)
    assert [line["name"] for line in switched["ranked"]] == ["identity", "kept"]
    assert [(line["name"], "not been scored since" in line["reason"]) for line in switched["unranked"]] == [
        ("deleted", True)
    ]


TRIALS = {
    "perfect": metrics_of(dice=[1, 1], hd95=[0, 0], sdlogj=[2, 2]),
    "nothing": metrics_of(dice=[0, 0], hd95=[9, 9], sdlogj=[0, 0]),
    "incomplete": metrics_of(dice=[1, 0], hd95=[0, 9], sdlogj=[2, 0]),
}


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ([column("dice"), column("hd95", "asc")], None),
        ([column("dice"), column("hd95", "desc")], "scoring.extra_columns.0.order"),
        ([column("dice"), column("hd95", "desc", exclude_from_ranking=True)], None),
        ([column("dice"), column("hd95", "asc"), column("sdlogj", "asc")], None),
        ([column("sdlogj", "asc")], "would be ranked above a perfect one"),
    ],
)
def test_smoothness_may_be_ranked_but_must_not_let_doing_nothing_win(columns, problem):
    found = order_problems(scoring_of(*columns, method="mean"), TRIALS, built_in=True)
    assert [problem in text for text in found] == [True] * bool(problem)
