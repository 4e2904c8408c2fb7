"""Each setting changes what a participant sees or may do. Those of the group `submission` are tested with intake."""

import io
import zipfile

import pytest
from sqlalchemy import select

from fidopt_server.database.tables import Submission
from tests.organising.hosts import PHASE, challenge_of
from tests.support.scores import metrics_of

DICE = {"title": "Overlap", "path": "aggregates.dice.mean"}
NSD = {"title": "Surface", "path": "aggregates.nsd.mean"}
HD95 = {"title": "Distance", "path": "aggregates.hd95.mean", "order": "asc"}
# Ranks in dice, nsd and hd95: a is 1, 2, 4; b is 2, 3, 1; c is 3, 1, 2; d is 4, 4, 3.
ENTRIES = {"a": (0.912345, 0.8, 9), "b": (0.8, 0.7, 1), "c": (0.7, 0.9, 2), "d": (0.6, 0.6, 3)}


def scores(dice, nsd=0.5, hd95=1):
    return metrics_of(dice=[dice - 0.05, dice + 0.05], nsd=[nsd] * 2, hd95=[hd95] * 2)


@pytest.fixture
def hosted(host):
    host.build(development=1, subsets={"few": ["case_00"]})
    host.apply(challenge_of())
    host.team = host.account("team-a")
    return host


def test_the_titles_and_the_summary_are_what_visitors_read(hosted):
    hosted.apply(challenge_of({"title": "Last round"}, title="Livers", summary="Find them all."))
    assert all(text in hosted.visitor.get("/c/liver").text for text in ("Last round", "Livers", "Find them all."))


def test_a_closed_phase_takes_nothing(hosted):
    assert hosted.why_refused(hosted.team) is None
    hosted.apply(challenge_of({"open": False}))
    assert "is not open" in hosted.why_refused(hosted.team)
    hosted.act("open")
    assert hosted.why_refused(hosted.team) is None


def test_accepts_decides_what_may_be_sent_and_whether_test_inputs_are_given(hosted):
    for accepts, forms in {"algorithms": ["container"], "predictions": ["predictions"]}.items():
        hosted.apply(challenge_of({"accepts": accepts}))
        assert [form for form in ("container", "predictions") if not hosted.why_refused(hosted.team, form)] == forms
        assert hosted.visitor.get(f"{PHASE}/rules").json()["downloads"] == ["test-inputs"] * (accepts == "predictions")


def test_the_dataset_and_the_subset_choose_the_cases(hosted):
    def cases():
        rules = hosted.visitor.get(f"{PHASE}/rules").json()
        return rules["task"], len(rules["cases"])

    assert cases() == ("segmentation", 3)
    hosted.apply(challenge_of({"cases": {"dataset": "hidden", "subset": "few"}}))
    assert cases() == ("segmentation", 1)
    hosted.build("pairs", "registration", cases=2)
    hosted.apply(challenge_of({"cases": {"dataset": "pairs"}}))
    assert cases() == ("registration", 2)


def test_development_cases_are_public_only_while_they_are_released(hosted):
    for released in (True, False):
        hosted.apply(challenge_of({"cases": {"dataset": "hidden", "release_development": released}}))
        rules = hosted.visitor.get(f"{PHASE}/rules").json()
        assert (len(rules["development_cases"]), "development" in rules["downloads"]) == (released, released)


def test_the_resources_are_the_limits_that_participants_are_told(hosted):
    hosted.apply(challenge_of({"resources": {"seconds": 90, "memory_gb": 1.5}}))
    limits = hosted.visitor.get(f"{PHASE}/rules").json()["limits"]
    assert (limits["seconds"], limits["memory_mb"]) == (90, 1536)


def test_the_scoring_settings_shape_the_board(hosted):
    for name, values in ENTRIES.items():
        hosted.enter(f"team-{name}", name, scores(*values))

    def order(score=DICE, **scoring):
        hosted.apply(challenge_of({"scoring": {"score": score} | scoring}))
        return [hosted.ranks()[name] for name in ENTRIES]

    assert order() == [1, 2, 3, 4]
    assert hosted.board()["ranked"][0]["aggregates"] == {"dice": {"mean": 0.9123}}
    assert order(DICE | {"order": "asc"}) == [4, 3, 2, 1]
    assert order(NSD) == [2, 3, 1, 4]
    assert order(extra_columns=[NSD, HD95], method="absolute") == [1, 2, 3, 4]
    assert order(extra_columns=[NSD, HD95], method="mean") == [3, 1, 1, 4]
    assert order(extra_columns=[NSD, HD95], method="median") == [1, 1, 1, 4]
    assert order(extra_columns=[NSD, HD95 | {"exclude_from_ranking": True}], method="mean") == [1, 3, 2, 4]

    order(DICE | {"error_path": "aggregates.dice.std", "unit": "share", "case_path": "case.*.dice"}, decimals=2)
    board = hosted.board()
    assert board["ranked"][0]["aggregates"] == {"dice": {"mean": 0.91, "std": 0.05}}
    assert (board["columns"][0]["title"], board["columns"][0]["unit"]) == ("Overlap", "share")
    assert board["ranked"][0]["rank_interval"] == [1, 1]


def test_a_mistyped_path_is_caught_against_the_results_so_far(hosted):
    hosted.enter("team-a", "a", scores(0.9))
    message = hosted.refusal(challenge_of({"scoring": {"score": DICE | {"error_path": "aggregates.dice.sd"}}}))
    assert 'scoring.score.error_path: metrics.json has no number at "aggregates.dice.sd"' in message
    assert 'Did you mean "aggregates.dice.std"?' in message and "aggregates.hd95.mean" in message


def test_the_board_shows_all_the_latest_or_the_best(hosted):
    for day, (name, dice) in enumerate({"first": 0.5, "best": 0.9, "latest": 0.7}.items()):
        hosted.enter("team-a", name, scores(dice), day=day)
    for show, names in {"all": ["best", "latest", "first"], "latest": ["latest"], "best": ["best"]}.items():
        hosted.apply(challenge_of({"leaderboard": {"show": show}}))
        assert list(hosted.ranks()) == names


def test_entries_wait_to_be_published_where_the_phase_says_so(hosted):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("predictions.csv", "case,risk")
    own = {"accepts": "predictions", "cases": {}, "evaluator": {"image": "image"}, "scoring": {"score": DICE}}
    for publish in (True, False):
        uploads = {"test": {"evaluator": hosted.upload("evaluator", "image", b"image")}}
        hosted.apply(challenge_of(own | {"leaderboard": {"publish": publish}}), uploads=uploads)
        upload = hosted.upload("predictions", "predictions.zip", packed.getvalue(), hosted.team)
        request = {"name": str(publish), "form": "predictions", "upload": upload}
        hosted.team.post(f"{PHASE}/submissions", json=request).raise_for_status()
    with hosted.site.reading() as session:
        assert dict(session.execute(select(Submission.name, Submission.published)).all()) == {"True": 1, "False": 0}

    held = hosted.enter("team-a", "held", scores(0.9), published=False)
    assert hosted.ranks() == {}
    for form, ranks in (({"published": "true"}, {"held": 1}), ({"published": "false", "submission": held}, {})):
        hosted.admin.post("/manage/liver/phases/test/entries", data=form).raise_for_status()
        hosted.settle()
        assert hosted.ranks() == ranks


def test_a_blind_phase_hides_scores_from_their_owner_until_it_is_released(hosted):
    blind = challenge_of({"leaderboard": {"blind": True}})
    hosted.apply(blind)
    entry = hosted.enter("team-a", "a", scores(0.8123))

    def seen(client):
        api = (f"{PHASE}/board", f"{PHASE}/board.csv", f"/api/v1/submissions/{entry}")
        return [
            "0.8123" in client.get(path).text for path in (*api, "/c/liver", "/c/liver/test", f"/submissions/{entry}")
        ]

    assert not any(seen(hosted.team)) and all(seen(hosted.admin))
    hosted.admin.post(f"{PHASE}/decisions", json={"decision": "release"}).raise_for_status()
    hosted.apply(blind)
    assert all(seen(hosted.team))


def test_a_combined_board_joins_the_ranks_of_its_phases(hosted):
    phases = [{"slug": slug, "scoring": {"score": DICE}} for slug in ("one", "two", "three")]
    hosted.apply(challenge_of(*phases))
    for phase, values in {"one": (0.9, 0.8, 0.7), "two": (0.9, 0.8, 0.7), "three": (0.1, 0.9, 0.8)}.items():
        for name, dice in zip("abc", values, strict=True):
            hosted.enter(f"team-{name}", name, scores(dice), phase)
    for method, ranks in {"mean": [1, 1, 3], "median": [1, 2, 3]}.items():
        board = {"slug": "all", "title": "All", "phases": ["one", "two", "three"], "method": method}
        hosted.apply(challenge_of(*phases, combined_boards=[board]))
        assert sorted(hosted.ranks(phase="all").values()) == ranks


def test_a_closed_board_can_be_frozen_and_then_nothing_moves_it(hosted):
    entry = hosted.enter("team-a", "a", scores(0.9))
    assert "is not closed" in hosted.act("freeze").text
    hosted.act("close")
    hosted.act("freeze")
    frozen = hosted.board()
    assert "its board is frozen" in hosted.why_refused(hosted.team)
    assert "scoring: the board is frozen" in hosted.refusal(challenge_of({"open": False, "scoring": {"score": NSD}}))
    assert hosted.act("open").status_code == 400
    unpublish = {"published": "false", "submission": entry}
    assert hosted.admin.post("/manage/liver/phases/test/entries", data=unpublish).status_code == 409
    hosted.build(development=1, subsets={"few": ["case_00"]}, seed=1)
    assert hosted.board() == frozen and hosted.status()["preview"] is None

    hosted.act("unfreeze")
    assert hosted.status()["preview"]["changes"][0]["rescored"] is False


def test_result_details_show_an_own_evaluators_whole_file_after_a_warning(hosted):
    own = {"accepts": "predictions", "cases": {}, "evaluator": {"image": "image"}, "scoring": {"score": DICE}}
    hosted.apply(challenge_of(own), uploads={"test": {"evaluator": hosted.upload("evaluator", "image", b"image")}})
    entry = f"/api/v1/submissions/{hosted.enter('team-a', 'a', scores(0.9))}"
    assert "case001" not in hosted.team.get(entry).text
    assert "no longer hidden" in hosted.admin.get("/manage/liver/phases/test/edit/details").text
    hosted.apply(challenge_of(own | {"result_details": True}))
    assert hosted.team.get(entry).json()["details"] == scores(0.9)
    assert "no longer hidden" in hosted.status()["warnings"][0]


def test_a_gpu_phase_stays_closed_without_a_gpu_worker(hosted):
    hosted.apply(challenge_of({"resources": {"gpu": True}}))
    assert "is not open" in hosted.why_refused(hosted.team)
    assert hosted.status()["problems"][0].startswith("resources.gpu: No worker")
    hosted.add_worker(gpu=None)
    assert "No worker has a GPU" in hosted.status()["problems"][0]
    hosted.add_worker(gpu="0", paused="The containers see no GPU.")
    assert not hosted.status()["open"] and "see no GPU" in hosted.status()["problems"][0]
    hosted.add_worker(gpu="1")
    assert hosted.why_refused(hosted.team) is None and hosted.visitor.get(f"{PHASE}/rules").json()["gpu"]
