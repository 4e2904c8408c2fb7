"""Text that is not Unicode, documents nested too deep, lost files and impossible options each get their cause."""

import json
import sys

import pytest

from fidopt.contracts.challenges import ChallengeSettings
from fidopt.contracts.documents import read_document
from fidopt.contracts.errors import Refusal
from fidopt.pipeline.score import EvaluatorFailed, evaluate_predictions
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.database.tables import CaseRun, Edition, Phase
from tests.organising.hosts import PHASE, Host, challenge_of
from tests.support.scores import column, metrics_of

HALF = "\ud800"
DEEP = json.loads('{"a":' * 300 + "1" + "}" * 300)


@pytest.fixture
def host(workspace):
    with Host(workspace / "server") as made:
        yield made


def spoilt(document):
    """Each copy in which one key or value holds half of a character, or is nested 300 deep, with the cause."""
    if isinstance(document, dict):
        yield document | {f"key{HALF}": 1}, "half of a character"
        for key, value in document.items():
            yield from ((document | {key: each}, cause) for each, cause in spoilt(value))
    elif isinstance(document, list) and document:
        yield from (([each, *document[1:]], cause) for each, cause in spoilt(document[0]))
    else:
        yield from ((f"2030-01-01 {HALF}", "half of a character"), (DEEP, "nested more than 64"))


def test_any_place_in_a_request_or_a_file(host, tmp_path):
    whole = ChallengeSettings.model_validate(challenge_of({"scoring": {"score": column("dice")}})).model_dump(
        mode="json"
    )
    for settings, cause in spoilt(whole):
        body, headers = json.dumps({"settings": settings}), {"Content-Type": "application/json"}
        answer = host.admin.put("/api/v1/challenges/liver", content=body, headers=headers)
        assert answer.status_code == 422 and cause in answer.json()["detail"]
        (tmp_path / "challenge.json").write_text(json.dumps(settings))
        with pytest.raises(Refusal, match=cause):
            read_document(ChallengeSettings, tmp_path / "challenge.json")
    form = '--x\r\nContent-Disposition: form-data; name="title"\r\n\r\n+2AA-\r\n--x--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x; charset=utf-7"}
    assert host.admin.post("/manage", content=form, headers=headers).status_code == 415


def test_a_yaml_file_that_names_one_part_a_billion_times_is_refused_at_once(tmp_path):
    lines = [f"k{level}: &k{level} [{', '.join([f'*k{level - 1}'] * 10)}]" for level in range(1, 10)]
    (tmp_path / "challenge.yml").write_text("\n".join(["k0: &k0 [a]", *lines]))
    with pytest.raises(Refusal, match='Unknown key "k0"'):
        read_document(ChallengeSettings, tmp_path / "challenge.yml")


@pytest.mark.parametrize(("metrics", "cause"), [({"case": {HALF: 1}}, "half of a character"), (DEEP, "nested more")])
def test_an_evaluator_that_writes_them_is_told(workspace, metrics, cause):
    script = "import os, sys; open(os.environ['FIDOPT_OUTPUT'] + '/metrics.json', 'w').write(sys.argv[1])"
    (workspace / "predictions.csv").write_text("case,value\n")
    evaluator = Program(command=(sys.executable, "-S", "-c", script, json.dumps(metrics)))
    with pytest.raises(EvaluatorFailed, match=f"metrics.json .*{cause}"):
        evaluate_predictions(choose_sandbox(), evaluator, workspace / "predictions.csv", workspace / "run")


def test_stored_results_that_hold_them_and_a_lost_log_break_no_page(host):
    host.build()
    host.apply(challenge_of())
    upload = host.upload("evaluator", "evaluator.tar", b"never run")
    with host.site.writing() as session:
        session.query(Edition).one().evaluator_upload_id = upload
        phase = session.query(Phase).filter_by(slug="test").one()
        scoring = {"score": column("dice").model_dump(mode="json")}
        phase.document = phase.document | {"result_details": True, "evaluator": {"image": "x"}, "scoring": scoring}
    metrics = metrics_of([f"p{HALF}", "q"], dice=[0.5, 0.7])
    metrics["case"][f"c{HALF}"] = metrics["case"].pop("case000")
    entry = host.enter("ann", "odd", metrics | {"deep": DEEP})
    with host.site.writing() as session:
        session.add(CaseRun(submission_id=entry, case_id="case001", log_key="logs/gone"))
    pages = ["", "/c/liver/test", "/c/liver/test/analysis", f"/submissions/{entry}", f"/submissions/{entry}/cases"]
    files = [f"{PHASE}/{name}" for name in ("board", "cases.csv", "pairs.csv", "report.html")]
    for address in (*pages, *files, f"/api/v1/submissions/{entry}"):
        assert host.admin.get(address or "/").status_code == 200, address
    lost = host.admin.get(f"/api/v1/submissions/{entry}/log", params={"case": "case001"})
    assert lost.status_code == 404 and "lost this file" in lost.json()["detail"]


def test_voxels_are_refused_for_large_images_before_the_upload(host):
    host.build(task="registration", cases=1, large=True)
    host.apply(challenge_of())
    plan = {"name": "entry", "form": "predictions", "voxels": True}
    ann = host.account("ann")
    assert "large images" in ann.post(f"{PHASE}/submissions/check", json=plan).json()["detail"]
    assert ann.post(f"{PHASE}/submissions/check", json=plan | {"voxels": False}).is_success
