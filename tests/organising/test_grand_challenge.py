"""Containers that were written for grand-challenge.org reach a leaderboard."""

import csv
import json
import shutil
import tarfile

import numpy as np
import pytest
from sqlalchemy import func, select

from fidopt_server.database.tables import Job
from tests.organising.programs import INVOKE_ALGORITHM, INVOKE_LABELS, MAPPING_EVALUATOR, write_challenge, write_images
from tests.support.commands import fidopt, refused
from tests.support.grand_challenge import build_on, evalutils_project, forge_phase, torch_base
from tests.support.waiting import wait_for


def packed(folder):
    with tarfile.open(archive := folder.with_suffix(".tar.gz"), "w:gz") as opened:
        opened.add(folder, ".")
    return archive


def submit(server, target, *arguments):
    return json.loads(fidopt("submit", "entry", target, *arguments, "--json", env=server.team).stdout)


@pytest.mark.full
def test_an_invoke_algorithm_is_scored_by_an_evaluator_that_maps_file_names(server, images, tmp_path):
    cases = {f"patient_{number}.mha": np.arange(24).reshape(2, 3, 4) + 3 * number for number in (1, 2)}
    write_images(tmp_path / "cases", cases)
    write_images(tmp_path / "truth", {name: voxels >= 12 for name, voxels in cases.items()})
    write_images(tmp_path / "sample", {name: voxels * 0 for name, voxels in cases.items()})
    generic = [{"slug": "generic-medical-image", "kind": "image", "relative_path": ""}]
    write_challenge(
        tmp_path,
        "masks",
        cases={"folder": "cases", "inputs": generic, "outputs": generic},
        evaluator={"image": images.python(MAPPING_EVALUATOR), "truth": "truth", "sample": "sample"},
        scoring={"score": {"title": "Accuracy", "path": "aggregates.accuracy.mean", "case_path": "case.*.accuracy"}},
    )
    assert "masks/test is open." in fidopt("challenge", "apply", cwd=tmp_path, env=server.admin).stdout
    (model := tmp_path / "model").mkdir()
    (model / "threshold.txt").write_text("18")
    algorithm = images.python(INVOKE_ALGORITHM, labels=INVOKE_LABELS)
    line = submit(server, "masks/test", "--image", algorithm, "--model", packed(model))
    # In each case the six voxels from 12 to 17 are wrong.
    assert (line["rank"], line["aggregates"]["accuracy"]["mean"]) == (1, 18 / 24)

    def cases_run():
        with server.site.reading() as session:
            return session.scalar(select(func.count()).where(Job.kind == "case"))

    before = cases_run()
    write_images(tmp_path / "truth", {name: voxels >= 18 for name, voxels in cases.items()})
    assert "The board has switched." in fidopt("challenge", "apply", "--switch", tmp_path, env=server.admin).stdout
    board = "/api/v1/challenges/masks/phases/test/board"
    wait_for(lambda: server.client().get(board).json()["ranked"][0]["aggregates"]["accuracy"]["mean"] == 1, "the score")
    assert cases_run() == before


@pytest.mark.full
def test_an_evaluator_made_with_evalutils(server, tmp_path):
    project = evalutils_project(tmp_path, "Classification")
    submission = project / "test" / "submission.csv"
    write_challenge(
        tmp_path,
        "lesions",
        accepts="predictions",
        evaluator={"image": build_on(project), "sample": str(submission), "failure_rejects": True},
        scoring={"score": {"title": "Accuracy", "path": "aggregates.accuracy_score"}},
    )
    fidopt("challenge", "apply", cwd=tmp_path, env=server.admin)
    truth, given = (
        list(csv.reader(file.open()))[1:] for file in (project / "ground-truth" / "reference.csv", submission)
    )
    line = submit(server, "lesions/test", "--predictions", submission)
    assert (line["rank"], line["aggregates"]["accuracy_score"]["mean"]) == (1, sum(row in truth for row in given) / 8)

    (short := tmp_path / "short.csv").write_text("".join(submission.read_text().splitlines(True)[:-1]))
    assert "We expected to find 8" in refused(
        "submit", "short", "lesions/test", "--predictions", short, env=server.team
    )


@pytest.mark.full
def test_the_algorithm_and_the_evaluator_of_a_forge_pack(server, tmp_path):
    def sockets(image, value):
        ours = [
            {"slug": image, "kind": "image", "relative_path": f"images/{image}"},
            {"slug": value, "kind": "value", "relative_path": f"{value}.json"},
        ]
        kinds = [
            {"kind": "Image", "super_kind": "Image"},
            {"kind": "Float", "super_kind": "Value", "example_value": 0.5},
        ]
        return ours, [socket | kind for socket, kind in zip(ours, kinds, strict=True)]

    (inputs, their_inputs), (outputs, their_outputs) = sockets("ct", "age"), sockets("vessels", "risk")
    pack = forge_phase(tmp_path, their_inputs, their_outputs)
    algorithm, evaluator = pack / "example-algorithm", pack / "example-evaluation-method"
    shutil.copytree(pack / "upload-to-archive" / "interf0", tmp_path / "cases")
    write_challenge(
        tmp_path,
        "vessels",
        cases={"folder": "cases", "inputs": inputs, "outputs": outputs},
        evaluator={"image": build_on(evaluator), "truth": str(packed(evaluator / "ground_truth"))},
        scoring={"score": {"title": "Mine", "path": "aggregates.my_metric"}},
        result_details=True,
    )
    fidopt("challenge", "apply", cwd=tmp_path, env=server.admin)
    image = build_on(algorithm, torch_base(tmp_path))
    line = submit(server, "vessels/test", "--image", image, "--model", packed(algorithm / "model"))
    # Its example metric is a coin toss for each case.
    details = server.client(server.team["FIDOPT_TOKEN"]).get(f"/api/v1/submissions/{line['id']}").json()["details"]
    tosses = [result["my_metric"] for result in details["results"]]
    assert (line["rank"], len(tosses)) == (1, 3)
    assert line["aggregates"]["my_metric"]["mean"] == pytest.approx(np.mean(tosses), abs=1e-4)
