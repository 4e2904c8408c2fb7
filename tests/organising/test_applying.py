from dataclasses import replace

import pytest

from fidopt.corpus.build import build_dataset
from fidopt.imaging.nifti import write_nifti
from tests.organising.hosts import PHASE, challenge_of
from tests.support.datasets import GRID, phantom, write_dataset
from tests.support.scores import metrics_of

SETTINGS = "/api/v1/challenges/liver/settings"
FINAL = {"slug": "final", "title": "Final"}
OWN = {
    "accepts": "predictions",
    "cases": {},
    "evaluator": {"image": "evaluator.tar", "truth": "truth.tar.gz"},
    "scoring": {"score": {"title": "AUC", "path": "auc"}},
}


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"cases": {"dataset": "hiden"}}, 'phases.1.cases.dataset: The server has no built dataset "hiden". Did you'),
        ({"cases": {"dataset": "hidden", "subset": "few"}}, 'phases.1.cases.subset: hidden has no subset "few"'),
        ({"cases": {"dataset": "hidden", "release_development": True}}, "has no built development cases"),
        ({"baselines": ["identity"]}, "phases.1.baselines: identity does not apply, since it is a registration"),
        ({"baselines": ["emty"]}, 'Did you mean "empty"?'),
        ({"scoring": {"score": {"title": "Best", "path": "aggregates.dice.max"}}}, "one hidden case's value"),
    ],
)
def test_one_wrong_setting_leaves_everything_as_it_was(host, phase, message):
    host.build()
    host.apply(challenge_of())
    before = host.admin.get(SETTINGS).json(), host.log()
    assert message in host.refusal(challenge_of({"title": "Renamed"}, FINAL | phase, title="Renamed"))
    assert (host.admin.get(SETTINGS).json(), host.log()) == before


def test_the_log_says_who_changed_what_and_applying_again_changes_nothing(either_host):
    host = either_host
    host.build()
    host.apply(challenge_of())
    changed = challenge_of({"submission": {"limit": 5}}, joining="approval")
    host.apply(changed)
    log = host.log()
    assert log[-2:] == ['Changed joining from "open" to "approval".', "test: changed submission.limit from 3 to 5."]
    assert "<td>admin</td>" in host.admin.get("/manage/liver/log").text
    host.apply(changed)
    assert host.log() == log


def test_a_phase_can_be_removed_until_it_has_an_entry(host):
    host.build()
    host.apply(challenge_of({}, FINAL))
    host.enter("admin", "entry", metrics_of(dice=[1, 1, 1], nsd=[1, 1, 1]))
    assert '"test" has submissions' in host.refusal(challenge_of(FINAL))
    host.apply(challenge_of())
    assert host.visitor.get("/api/v1/challenges/liver/phases/final/rules").status_code == 404


def test_a_phase_waits_for_the_files_that_it_names_and_keeps_those_it_has(either_host):
    host = either_host
    host.apply(challenge_of(OWN))
    status = host.status()
    assert not status["open"] and "evaluator.image: the server does not have evaluator.tar" in status["problems"][0]

    def send(truth):
        evaluator, truth = (
            host.upload("evaluator", "evaluator.tar", b"image"),
            host.upload("truth", "truth.tar.gz", truth),
        )
        host.apply(challenge_of(OWN), uploads={"test": {"evaluator": evaluator, "truth": truth}})

    def editions():
        return sum("the board shows edition" in line for line in host.log())

    send(b"first")
    assert host.status()["open"] and "score paths are unchecked" in host.status()["warnings"][0]
    host.apply(challenge_of(OWN))
    send(b"first")
    assert host.status()["open"] and editions() == 1
    send(b"second")
    assert host.status()["open"] and editions() == 2


def test_an_organiser_cannot_use_the_upload_of_another(host):
    others = host.upload("truth", "truth.tar.gz", b"theirs", host.account("other", admin=True))
    response = host.try_apply(challenge_of(OWN), uploads={"test": {"truth": others}})
    assert response.status_code == 404 and "Your account has no upload" in response.text


@pytest.mark.parametrize(
    ("subsets", "final", "warning"),
    [
        (("few", None), {}, "the cases of 1 of its 1 patients with final, which is later"),
        (
            (None, "few"),
            {"leaderboard": {"blind": True}},
            "the cases of 1 of its 3 patients with final, which is blind",
        ),
        (("few", "rest"), {"leaderboard": {"blind": True}}, None),
    ],
)
def test_a_phase_warns_of_cases_shared_with_a_blind_or_later_one(host, subsets, final, warning):
    host.build(subsets={"few": ["case_00"], "rest": ["case_01", "case_02"]})
    first, second = ({"cases": {"dataset": "hidden", "subset": subset}} for subset in subsets)
    host.apply(challenge_of(first | {"open": False}, FINAL | second | final))
    shared = [text for text in host.status()["warnings"] if "shares" in text]
    assert [warning in text for text in shared] == [True] * bool(warning)
    assert ("It shares the cases" in host.admin.get("/manage/liver/phases/test").text) == bool(warning)


def test_a_phase_warns_of_hidden_cases_unlike_the_development_ones(host, workspace):
    folder = write_dataset(workspace / "datasets" / "hidden", "segmentation", development=1, spdx="LicenseRef-private")
    flipped = replace(GRID, spacing=(1.5, 2.0, 6.0), direction=(-1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0))
    for role, volume in zip(("image", "labels"), phantom(9, grid=flipped), strict=False):
        write_nifti(folder / "case_01" / f"{role}.nii.gz", volume)
    for split in ("development", "test"):
        build_dataset(str(folder), split=split)
    host.apply(challenge_of())
    warnings = [text.partition(" from every")[0] for text in host.status()["warnings"] if "hidden cases" in text]
    assert warnings == [
        f"1 of the hidden cases, such as case_01, differ in {each}" for each in ("orientation", "spacing")
    ]


def test_a_refused_form_keeps_what_was_typed(host):
    host.build()
    host.apply(challenge_of())
    form = {"submission.instructions": "Read <b>this</b>", "submission.closes_at": "2027-01-31"}
    response = host.admin.post("/manage/liver/phases/test/edit/submission", data=form)
    assert response.status_code == 400
    assert "- submission.closes_at: Write 2027-01-31 as" in response.text and "Read &lt;b&gt;this" in response.text
    assert host.visitor.get(f"{PHASE}/rules").json()["closed"] is None


def test_a_draft_never_takes_the_slug_of_a_challenge_that_exists(host):
    host.build("Liver")
    draft = host.admin.get("/api/v1/datasets/Liver/draft").json()
    assert (draft["slug"], draft["phases"][0]["baselines"]) == ("liver", ["empty"])
    host.apply(draft)
    assert host.admin.get("/api/v1/datasets/Liver/draft").json()["slug"] == "liver-2"
