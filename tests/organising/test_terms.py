"""What a challenge hands out and keeps: downloads that would give a hidden phase away, licences and finalists."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from fidopt_server.database.base import now
from fidopt_server.database.tables import Form, Submission, Upload
from fidopt_server.uploads.stored import discard_uploads, unused_since
from tests.organising.hosts import PHASE, challenge_of
from tests.support.scores import metrics_of

API = "/api/v1/challenges/liver"
FINAL = {"slug": "final", "title": "Final", "accepts": "algorithms"}


def on(subset):
    return {"cases": {"dataset": "hidden", "subset": subset}}


def dice(value):
    return metrics_of(dice=[value] * 3, hd95=[1] * 3, nsd=[value] * 3)


@pytest.mark.parametrize(
    ("first", "final", "is_withheld"),
    [
        ({}, {}, True),
        ({}, {"accepts": "both", "open": False}, True),
        ({}, {"accepts": "predictions", "submission": {"opens_at": "2099-01-01 00:00Z"}}, True),
        ({}, {"accepts": "both"}, False),
        ({}, on("rest"), False),
        ({"may_reveal": ["final"]}, {}, False),
    ],
)
def test_test_inputs_are_withheld_while_a_hidden_phase_uses_their_patients(host, first, final, is_withheld):
    host.build(subsets={"few": ["case_00"], "rest": ["case_01", "case_02"]})
    host.apply(challenge_of(on("few") | first, FINAL | final))
    ada = host.account("ada")
    for path in (f"{PHASE}/downloads/test-inputs", f"{PHASE}/downloads/test-inputs/archive"):
        assert (ada.get(path).status_code == 404) == is_withheld
    assert [('hidden phase "final" uses 1 of' in each) for each in host.status()["problems"]] == [True] * is_withheld


def test_development_cases_that_another_dataset_hides_serve_neither_downloads_nor_try_outs(host):
    host.build(development=1)
    # The same images, as the test cases of another dataset.
    host.build("copy", cases=4)
    released, final = {"accepts": "algorithms", "cases": {"dataset": "hidden", "release_development": True}}, FINAL
    host.apply(challenge_of(released))
    assert host.visitor.get(f"{PHASE}/rules").json()["development_cases"]
    host.apply(challenge_of(released, final | {"cases": {"dataset": "copy"}}))
    rules = host.visitor.get(f"{PHASE}/rules").json()
    assert (rules["downloads"], rules["development_cases"]) == ([], [])
    assert "public cases are withheld" in host.status()["problems"][0]


def test_the_licence_rule_is_the_challenge_s_own_and_reaches_earlier_entries(host):
    host.build()
    host.apply(challenge_of())
    for name, licence in {"mit": "MIT", "gpl": "GPL-3.0-only", "closed": "LicenseRef-ours", "silent": None}.items():
        reason = f"its licence ({licence}) is not among the open ones" if name in ("gpl", "closed") else None
        host.enter("admin", name, dice(0.5), licence=licence, unranked_reason=reason)
    for rule, ranked in [
        ({}, {"mit", "silent"}),
        ({"also_open": ["GPL-3.0-only"], "required": True}, {"mit", "gpl"}),
        ({"ranked": "any"}, {"mit", "gpl", "closed", "silent"}),
    ]:
        host.apply(challenge_of(licences=rule))
        assert host.ranks().keys() == ranked


def test_a_rejected_entry_leaves_the_board_with_its_reason_until_it_is_reinstated(host):
    host.build()
    host.apply(challenge_of())
    ada = host.account("ada")
    entry = f"/api/v1/submissions/{host.enter('ada', 'entry', dice(0.5))}"
    assert ada.post(f"{entry}/reject", json={"reason": "Mine"}).status_code == 403
    host.admin.post(f"{entry}/reject", json={"reason": "It was trained on the test set."}).raise_for_status()
    host.settle()
    assert host.board()["ranked"] == host.board()["unranked"] == []
    assert ada.get(entry).json()["message"] == "The organisers rejected it: It was trained on the test set."
    host.admin.post(f"{entry}/reinstate").raise_for_status()
    host.settle()
    assert host.ranks() == {"entry": 1}


def test_finalists_outlast_retention_run_once_on_a_phase_and_download_only_under_the_terms(host):
    host.build()
    host.apply(challenge_of({"accepts": "algorithms"}, FINAL | {"open": False}))
    clients, entries, uploads = {name: host.account(name) for name in ("ada", "bo", "cy")}, {}, {}
    for name, score in (("ada", 0.9), ("ada", 0.8), ("bo", 0.7), ("cy", 0.6)):
        uploads[score] = host.upload("image", "image.tar", str(score).encode(), clients[name])
        fields = {"form": Form.CONTAINER, "upload_id": uploads[score], "downloadable": name == "ada"}
        entries[score] = host.enter(name, f"entry {score}", dice(score), **fields)
    assert clients["ada"].post(f"{PHASE}/finalists", json={"top": 2}).status_code == 403
    host.admin.post(f"{PHASE}/finalists", json={"top": 2}).raise_for_status()
    assert [each["name"] for each in host.admin.get(f"{API}/finalists").json()] == ["entry 0.9", "entry 0.7"]

    discard_uploads(host.site, unused_since(now() + timedelta(days=1)))
    assert "finalist" in clients["bo"].delete(f"/api/v1/uploads/{uploads[0.7]}").json()["detail"]
    with host.site.reading() as session:
        assert set(session.scalars(select(Upload.id).filter_by(deleted_at=None))) == {uploads[0.9], uploads[0.7]}
    assert "has been deleted" in host.admin.put(f"{API}/finalists/{entries[0.6]}").json()["detail"]
    assert host.admin.get(f"{API}/finalists/{entries[0.9]}/image").content == b"0.9"
    assert host.admin.get(f"{API}/finalists/{entries[0.7]}/image").status_code == 403
    assert any(line.startswith("Downloaded the image") for line in host.log())

    started = host.admin.post(f"{API}/phases/final/finalist-runs").json()
    assert host.admin.post(f"{API}/phases/final/finalist-runs").json() == []
    with host.site.reading() as session:
        assert [session.get_one(Submission, each).upload_id for each in started] == [uploads[0.9], uploads[0.7]]
    assert clients["ada"].get(f"{API}/phases/final/quota").json()["ledger"] == []
    host.admin.delete(f"{API}/finalists/{entries[0.7]}")
    assert len(host.admin.get(f"{API}/finalists").json()) == 1
