"""`fidopt submit --fields` against a real server and worker."""

import json
import math
import re
import zipfile

import numpy as np
import pytest
from sqlalchemy import select

from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.zfp import write_field
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Upload
from tests.participation.sites import Person, answer, unique
from tests.support.challenges import open_challenge
from tests.support.commands import fidopt, refused
from tests.support.datasets import GRID, SHIFT, phantom
from tests.support.waiting import wait_for

CASES = ("case_00", "case_01", "case_02")
TARGET = "open_registration"


def field(shift):
    return Volume(np.broadcast_to(np.float32(shift), (*GRID.shape, 3)).copy(), GRID)


@pytest.fixture
def token(server):
    server.wait_until_open(TARGET)
    return server.token(unique("team"))


@pytest.fixture
def env(server, token, tmp_path):
    return {"FIDOPT_URL": server.url, "FIDOPT_TOKEN": token, "FIDOPT_CACHE": tmp_path / "cache"}


def left(server, token):
    return answer(server.client(token).get(f"/api/v1/challenges/benchmark/phases/{TARGET}/quota"))["scored"]["left"]


def test_fields_travel_as_zfp_get_their_line_and_are_deleted(server, token, env, tmp_path):
    shift = (2.3, -1.1, 2.5)
    for case in CASES:
        write_nifti(tmp_path / f"{case}.nii.gz", field(shift))
    command = ("submit", "mine", TARGET, "--fields", tmp_path, "--licence", "MIT")
    sent = fidopt(*command, "--json", env=env)
    line = json.loads(sent.stdout)
    assert (line["name"], line["rank"], len(line["rank_interval"])) == ("mine", 1, 2)
    assert line["aggregates"]["tre"]["mean"] == pytest.approx(math.dist(shift, SHIFT), abs=0.02)
    assert line["cases"] is None and not re.search('"(min|max|median)"|case_0', sent.stdout)

    upload_id = server.submission(line["id"]).upload_id
    with server.site.reading() as session:
        upload = session.scalar(select(Upload).filter_by(id=upload_id))
        assert {file["path"].partition("/")[0] for file in upload.manifest["files"]} == {
            f"{case}.zfp.zarr" for case in CASES
        }
    wait_for(lambda: not list(server.site.files.keys(f"chunks/{upload.account_id}")), "the fields to be deleted")

    again = fidopt(*command, "--resume", upload_id, env=env | {"FIDOPT_URL": ""})
    assert re.search(r"tre +1\.1\d+ ± .*Rank 1", again.stdout, re.DOTALL)
    assert left(server, token) == 2


def test_a_field_off_its_grid_costs_nothing_and_only_its_mend_is_sent_again(server, token, env, tmp_path):
    for number, case in enumerate(CASES):
        write_nifti(tmp_path / f"{case}.nii.gz", field((number, 1, 0)))
    moved = GRID.__class__(GRID.size, GRID.spacing, (0.0, 0.0, 0.0), GRID.direction)
    write_nifti(tmp_path / "case_01.nii.gz", Volume(field((1, 1, 0)).read(), moved))
    message = refused("submit", "mine", TARGET, "--predictions", tmp_path, env=env)
    assert "case_01: " in message and "case_00: " not in message
    assert left(server, token) == 3

    write_nifti(tmp_path / "case_01.nii.gz", field((1, 1, 0)))
    assert re.search(r"Sending \d+ bytes of", fidopt("submit", "mine", TARGET, "--fields", tmp_path, env=env).stderr)


def test_every_bad_field_is_named_before_anything_is_sent(server, token, env, tmp_path):
    write_nifti(tmp_path / "case_00.nii.gz", phantom(0)[0])
    write_nifti(tmp_path / "case_01.nii.gz", field((np.nan, 0, 0)))
    (tmp_path / "case_02.nii.gz").write_text("not an image")
    message = refused("submit", "mine", TARGET, "--fields", tmp_path, env=env)
    assert all(f"{case}.nii.gz: " in message for case in CASES)
    assert answer(server.client(token).get("/api/v1/uploads")) == []


def test_a_truncated_and_a_lying_chunk_are_refused_in_the_sandbox(server, token, tmp_path):
    import zfpy

    noise = np.random.default_rng(0).normal(size=(*GRID.shape, 3)).astype(np.float32)
    for case in CASES:
        write_field(tmp_path / f"{case}.zfp.zarr", Volume(noise, GRID))
    files = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    files["case_00.zfp.zarr/x/c.0.0.0"] = files["case_00.zfp.zarr/x/c.0.0.0"][:200]
    files["case_01.zfp.zarr/y/c.0.0.0"] = zfpy.compress_numpy(np.zeros((128,) * 3, np.float32), tolerance=0.01)
    person, phase = Person(None, server.client(token)), server.wait_until_open(TARGET)
    sent = answer(person.submit(phase, person.upload(phase, files, "predictions"), form="predictions"))
    ended = server.wait_until_final(sent["id"])
    assert ended.state == "refused"
    assert re.search("case_00: .*truncated.*case_01: .*declares another shape", ended.message, re.DOTALL)
    assert left(server, token) == 3


@pytest.mark.full
def test_learn2reg_fields_in_voxels(env, tmp_path):
    for case in CASES:
        np.savez(tmp_path / f"disp_{case}.npz", np.broadcast_to(np.divide(SHIFT, GRID.spacing), (*GRID.size, 3)))
    assert "--voxels" in refused("submit", "mine", TARGET, "--fields", tmp_path, env=env)
    line = json.loads(fidopt("submit", "mine", TARGET, "--fields", tmp_path, "--voxels", "--json", env=env).stdout)
    assert line["aggregates"]["tre"]["mean"] == pytest.approx(0, abs=1e-3)


@pytest.mark.full
def test_downloaded_truth_scores_perfectly_as_a_try_out_from_a_wrapped_zip(server, env, tmp_path):
    cases = {"dataset": "private_segmentation", "release_development": True}
    phases = [{"slug": "test", "title": "Test", "accepts": "predictions", "cases": cases}]
    target = open_challenge(server.site, {"slug": unique("labels"), "title": "Labels", "phases": phases})["test"].target
    development, inputs = fidopt("download", target, "-o", tmp_path, env=env).stdout.split()
    assert (development, inputs) == (str(tmp_path / "development"), str(tmp_path / "test-inputs"))
    with zipfile.ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.writestr("__MACOSX/._labels", "")
        for truth in (tmp_path / "development").glob("*/truth/labels.nii.gz"):
            archive.write(truth, f"labels/{truth.parent.parent.name}.nii.gz")
    sent = fidopt("submit", "copy", target, "--predictions", tmp_path / "labels.zip", "--try-out", "--json", env=env)
    result = json.loads(sent.stdout)
    assert {case["id"]: case["scores"]["dice"] for case in result["cases"]} == {"dev_00": 1, "dev_01": 1}
    assert result["reason"] == "it is a try-out"


def test_swapped_ids_are_named_in_a_try_out_and_never_on_hidden_cases(server, token, env, tmp_path):
    cases = {"dataset": "private_segmentation", "release_development": True}
    phases = [{"slug": "test", "title": "Test", "accepts": "predictions", "cases": cases}]
    target = open_challenge(server.site, {"slug": unique("labels"), "title": "Labels", "phases": phases})["test"].target

    def send(folder, numbers, names, *options):
        (folder := tmp_path / folder).mkdir(exist_ok=True)
        for case, number in numbers.items():
            write_nifti(folder / f"{case}.nii.gz", phantom([3, number])[1])
        (folder / "terminology.json").write_text(json.dumps(dict(enumerate(names, 1))))
        return fidopt("submit", "mine", target, "--predictions", folder, *options, env=env, check=False)

    tried = send("public", {"dev_00": 3, "dev_01": 4}, ["liver", "spleen"], "--try-out")
    assert "In 2 of 2 cases, such as dev_00: The ids seem swapped" in tried.stdout
    with server.site.reading() as session:
        public_ids = find_phase(session, *target.split("/")).edition.case_set.public_ids
    hidden = {public_ids[case]: number for number, case in enumerate(CASES)}
    assert '"Leber" for "liver"' in send("hidden", hidden, ["Milz", "Leber"]).stderr
    scored = send("hidden", hidden, ["liver", "spleen"], "--json").stdout
    assert json.loads(scored)["aggregates"]["dice"]["mean"] < 0.05
    path = f"/submissions/{json.loads(scored)['id']}"
    seen = [server.client(token).get(each).text for each in (path, f"/api/v1{path}", f"/api/v1{path}?cases=true")]
    assert not [text for text in (scored, *seen) if "swapped" in text]
