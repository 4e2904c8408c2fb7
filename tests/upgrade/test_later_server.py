"""Today's client against the answers of a later release."""

import json
from importlib import metadata

import httpx
import pytest

from fidopt.client import following
from fidopt.client.connection import Connection
from fidopt.client.predictions import prediction_files
from fidopt.contracts.boards import Board
from fidopt.contracts.challenges import ChallengeSettings
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.organising import ChallengeStatus
from fidopt.contracts.results import SubmissionView
from fidopt.contracts.runs import Cause
from fidopt.contracts.submissions import PhaseRules, Standing, SubmissionDetails, progress_sentence
from fidopt.local.results import read_rows

LATER = {"added_later": {"a": 1}}


def answered(document, model):
    def answer(request):
        assert request.headers["Fidopt-Version"] == metadata.version("fidopt")
        return httpx.Response(200, json=document)

    connection = Connection("http://127.0.0.1:1")
    connection._http._transport = httpx.MockTransport(answer)
    return connection.get("/anything", model)


def test_a_submission_with_a_later_state_and_cause_is_followed_and_printed():
    case = {"id": "a", "cause": "overheated", "detail": "", "scores": {}, "has_log": False, "has_output": False}
    case |= dict.fromkeys(("exit_code", "seconds", "peak_memory_mb"))
    view = dict.fromkeys(name for name, field in SubmissionView.model_fields.items() if field.is_required()) | LATER
    view |= {"id": "1", "target": "a/b", "name": "mine", "created_at": "2030-01-01T00:00:00Z", "message": ""}
    view |= dict.fromkeys(("is_final", "simulated", "blind", "outdated"), False) | {"hardware": [], "cases": [case]}
    view |= {"purpose": "audit", "form": "notebook", "state": "paused", "fault": "weather"}
    view |= {"cases_total": 3, "cases_done": 3, "failures": {"overheated": 1, "crashed": 2}}
    read = answered(view, SubmissionView)
    assert progress_sentence(read) == "Paused."
    assert list(following.result_lines(read, Standing(pending=False)))[1:] == [
        "1 of 3 cases failed. The cause: overheated.",
        f"2 of 3 cases failed. {Cause.CRASHED.sentence}",
        "  a: The cause: overheated.",
    ]
    assert read.model_dump(mode="json", warnings="error")["failures"] == view["failures"]


def test_predictions_for_a_later_task_are_sent_as_they_are(tmp_path):
    rules = {"target": "a/b", "title": "", "closed": None, "accepts": "notebooks", "task": "tracking"} | LATER
    rules |= {"own_evaluator": False, "gpu": False, "comments": False, "limits": {"seconds": 5, "watts": 300}}
    rules |= dict.fromkeys(("cases", "development_cases", "downloads", "hardware"), ())
    read = answered(rules | dict.fromkeys(("supplementary_file", "supplementary_url"), "encouraged"), PhaseRules)
    (tmp_path / "tracks.csv").write_text("x")
    details = SubmissionDetails(name="mine", form="predictions")
    assert read.limits.seconds == 5 and list(prediction_files(tmp_path, read, details, tmp_path)) == ["tracks.csv"]


def test_later_boards_statuses_and_settings_are_read():
    line = {"id": "1", "name": "mine", "kind": "notebook", "aggregates": {}, "rank": 1} | LATER
    assert answered({"ranked": [line]} | LATER, Board).ranked[0].kind == "notebook"
    phase = {"slug": "a", "open": True, "files": {"licence": {"name": "x", "state": "scanning"}}} | LATER
    assert answered({"slug": "c", "phases": [phase]}, ChallengeStatus).phases[0].files["licence"].state == "scanning"
    settings = {"slug": "c", "title": "C", "phases": [{"slug": "a", "title": "A", "leaderboard": LATER}]} | LATER
    assert answered(settings, ChallengeSettings).phases[0].title == "A"
    with pytest.raises(Refusal, match='Unknown key "added_later"'):
        parse_document(ChallengeSettings, settings, "A file that a person wrote")


def test_results_from_a_later_runtime_are_read(tmp_path):
    provenance = {"method": "m", "dataset": "d", "task": "segmentation", "data_checksum": "0", "source": "run"}
    provenance |= {"scored_at": "2030-01-01T00:00:00Z", "fidopt": "9", "scorer": "1", "runtime": "cloud"}
    provenance |= {"limits": {"watts": 300}} | LATER
    (tmp_path / "d.json").write_text(json.dumps({"provenance": provenance, "case": {}, "aggregates": {}}))
    assert read_rows(tmp_path / "d.json").provenance.runtime == "cloud"
