import random
from datetime import timedelta

import pytest
from sqlalchemy import update

from fidopt.contracts.uploads import CHUNK_BYTES, MOST_FILES
from fidopt_server.commands import admin
from fidopt_server.database.base import now
from fidopt_server.database.files import DamagedFile
from fidopt_server.database.tables import Fault, State, Submission, Upload
from fidopt_server.site import delete_discarded_files
from fidopt_server.uploads import receiving
from fidopt_server.uploads.stored import discard_expired_uploads, fetch_upload, reclaim_chunks
from tests.participation.sites import CASES, answer, chunks_of, manifest_of, refusal

LARGE = random.Random(0).randbytes(2 * CHUNK_BYTES + 5)
DIGEST = "0" * 64


@pytest.fixture(scope="module")
def phase(shared_site, corpus):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in corpus.items():
            patch.setenv(name, value)
        return shared_site.phase()


@pytest.fixture
def person(local):
    return local.person()


def held(local, person):
    for chore in (discard_expired_uploads, reclaim_chunks, delete_discarded_files):
        chore(local.site)
    return sorted(local.site.files.get(key) for key in local.site.files.keys(f"chunks/{person.account.id}"))


def test_an_upload_resumes_in_any_order_and_is_put_together_again(local, person, phase, tmp_path):
    files = {"layers/large": LARGE, "layers/empty": b"", "config.json": b"{}"}
    begun, (*early, (last, content)) = answer(person.begin(phase, files)), chunks_of(LARGE)
    answer(person.http.put(f"/api/v1/uploads/{begun['id']}/chunks/{last}", content=content))
    assert "3 chunks" in refusal(person.submit(phase, begun["id"]), 409)
    assert person.left(phase) == (3, 20)

    again = answer(person.begin(phase, files))
    assert again["id"] == begun["id"]
    assert set(again["missing"]) == {digest for digest, _ in early + chunks_of(b"{}")}
    fetch_upload(local.site, person.upload(phase, files), tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in files} == files


def test_what_is_held_is_held_for_one_account(local, person, phase):
    upload = person.upload(phase, {"base": b"base", "top": b"one line"})
    changed = {"base": b"base", "top": b"one changed line"}
    assert answer(person.begin(phase, changed))["missing"] == [chunks_of(changed["top"])[0][0]]

    stranger = local.person()
    assert len(answer(stranger.begin(phase, changed))["missing"]) == 2
    refusal(stranger.submit(phase, upload), 404)
    for method in ("GET", "DELETE"):
        refusal(stranger.http.request(method, f"/api/v1/uploads/{upload}"), 404)
    refusal(stranger.http.put(f"/api/v1/uploads/{upload}/chunks/{chunks_of(b'base')[0][0]}", content=b"base"), 404)


def test_a_chunk_must_be_the_one_that_the_manifest_lists(local, person, phase):
    begun = answer(person.begin(phase, {"image.tar": b"right"}))
    address = f"/api/v1/uploads/{begun['id']}/chunks"
    for content in (b"wrong", b"righ", b""):
        assert "checksum" in refusal(person.http.put(f"{address}/{begun['missing'][0]}", content=content), 400)
    refusal(person.http.put(f"{address}/{chunks_of(b'other')[0][0]}", content=b"other"), 404)
    assert "8 MiB" in refusal(person.http.put(f"{address}/{begun['missing'][0]}", content=LARGE), 413)
    assert "8 MiB" in refusal(person.http.put(f"{address}/{begun['missing'][0]}", content=iter([LARGE])), 413)
    assert held(local, person) == []


def test_a_held_chunk_cannot_be_passed_off_as_a_smaller_one(person, phase):
    person.upload(phase, {"image.tar": b"twelve bytes"})
    lying = [manifest_of({"image.tar": b"twelve bytes"})[0] | {"size": 1}]
    begun = answer(person.http.post("/api/v1/uploads", json={"kind": "image", "target": phase.target, "files": lying}))
    refusal(person.submit(phase, begun["id"]), 409)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        *(([path], "outside the upload") for path in ("../x", "/etc/x", "a/../../x", "a\\x", "C:x", "a//x", "", "a/.")),
        (["a\0b"], "no file name may"),
        (["a/" * 12 + "b"], "too long"),
        (["é" * 200], "too long"),
        (["case", "CASE"], "names two files"),
        (["a", "a/b"], "a file and a folder"),
    ],
)
def test_a_path_that_could_do_harm_is_refused(person, phase, paths, cause):
    assert cause in refusal(person.begin(phase, dict.fromkeys(paths, b"x")), 422)


def test_the_limits_are_checked_before_anything_is_sent(local, person, phase, configure, monkeypatch):
    def declare(*files, **fields):
        return person.http.post(
            "/api/v1/uploads", json={"kind": "image", "target": phase.target, "files": files} | fields
        )

    huge = {"path": "image.tar", "size": 6000 * CHUNK_BYTES, "chunks": [DIGEST] * 6000}
    assert "has 50.3 GB, and the limit is 50 GB" in refusal(declare(huge), 413)
    assert "1 chunks" in refusal(declare(huge | {"size": 5}), 422)
    assert "empty" in refusal(person.begin(phase, {"image.tar": b""}), 400)
    assert "later" in refusal(person.begin(phase, {"image.tar": b"x"}, format=2), 422)
    refusal(declare(*({"path": str(n), "size": 0, "chunks": []} for n in range(MOST_FILES + 1))), 422)
    assert "organiser" in refusal(person.begin(None, {"truth.tar.gz": b"x"}, "truth"), 403)

    configure(max_account_gb=10e-9)
    first = person.upload(phase, {"image.tar": b"eight by"})
    assert "Delete old uploads" in refusal(person.begin(phase, {"image.tar": b"more"}), 413)
    answer(person.http.delete(f"/api/v1/uploads/{first}"))
    person.upload(phase, {"image.tar": b"more"})

    configure(min_free_gb=1e9)
    assert "disk has no room" in refusal(person.begin(phase, {"image.tar": b"full"}), 409)
    monkeypatch.setattr(receiving, "MOST_UNUSED_UPLOADS", 1)
    assert "unused uploads" in refusal(person.begin(phase, {"image.tar": b"two"}), 429)


def test_misnamed_predictions_are_all_listed_before_anything_is_sent(person, phase):
    names = [f"{CASES[0]}.nii.gz", f"{CASES[0]}.nii", "case-9.nii.gz"]
    message = refusal(person.begin(phase, dict.fromkeys(names, b"x"), "predictions"), 400)
    for problem in ("are one case", "case-9.nii.gz names no case", f"{CASES[1]}.nii.gz is missing", CASES[2]):
        assert problem in message
    wrapped = {f"results/{case}.nii.gz": b"x" for case in CASES} | {"__MACOSX/._x": b"x", "results/.DS_Store": b"x"}
    answer(person.begin(phase, wrapped, "predictions"))


def test_predictions_serve_one_submission(person, phase):
    fields = person.upload_fields(phase)
    answer(person.submit(phase, fields, form="predictions"))
    assert "have been submitted" in refusal(person.submit(phase, fields, form="predictions"), 409)
    assert person.upload_fields(phase) != fields


def test_abandoned_uploads_are_reclaimed_and_used_ones_stay(local, person, phase):
    answer(person.submit(phase, person.upload(phase, {"base": b"base", "top": b"used"})))
    person.upload(phase, {"base": b"base", "top": b"abandoned"})
    local.end(person.submit(phase, person.upload_fields(phase), form="predictions"), State.REFUSED, Fault.PARTICIPANT)
    assert len(held(local, person)) == 6
    with local.site.writing() as session:
        session.execute(
            update(Upload).filter_by(account_id=person.account.id).values(touched_at=now() - timedelta(days=8))
        )
    assert held(local, person) == [b"base", b"used"]


def test_an_image_can_be_deleted_once_nothing_waits_for_it_and_its_charge_stays(local, person, phase):
    first = person.upload(phase)
    sent = person.submit(phase, first)
    same = person.upload(phase)
    assert [each["id"] for each in answer(person.http.get("/api/v1/uploads"))] == [same]
    assert "has not ended" in refusal(person.http.delete(f"/api/v1/uploads/{same}"), 409)
    local.end(sent)
    answer(person.http.delete(f"/api/v1/uploads/{same}"))
    assert held(local, person) == []
    assert "Send it again" in refusal(person.submit(phase, first), 404)
    assert person.left(phase) == (2, 20)


def test_a_chunk_that_rots_in_the_store_is_never_used_and_is_asked_for_again(local, person, phase, tmp_path):
    upload = person.upload(phase, {"image.tar": b"sound"})
    (key,) = local.site.files.keys(f"chunks/{person.account.id}")
    (local.site.files.folder / key).write_bytes(b"rotten")
    with pytest.raises(DamagedFile):
        fetch_upload(local.site, upload, tmp_path)
    assert len(answer(person.begin(phase, {"image.tar": b"sound"}))["missing"]) == 1
    person.upload(phase, {"image.tar": b"sound"})
    assert (fetch_upload(local.site, upload, tmp_path) / "image.tar").read_bytes() == b"sound"
    assert held(local, person) == [b"sound"]


def age(local, person, days, **values):
    then, theirs = now() - timedelta(days=days), {"account_id": person.account.id}
    with local.site.writing() as session:
        session.execute(update(Upload).filter_by(**theirs).values(touched_at=then, **values))
        session.execute(
            update(Submission).filter_by(**theirs).filter(Submission.finished_at.is_not(None)).values(finished_at=then)
        )


def fill_account(local, person, phase):
    """An image and a model that were scored, an image that waits, failed predictions, and scored ones."""
    model = person.upload(phase, {"model.tar.gz": b"model"}, "model")
    local.end(person.submit(phase, person.upload(phase, {"base": b"base", "top": b"old"}), model=model))
    answer(person.submit(phase, person.upload(phase, {"base": b"base", "top": b"waiting"})))
    for content, state, fault in ((b"failed", State.FAILED, Fault.PLATFORM), (b"scored", State.SCORED, None)):
        fields = person.upload(phase, {f"{case}.nii.gz": content for case in CASES}, "predictions")
        local.end(person.submit(phase, fields, form="predictions"), state, fault)


def test_images_models_and_failed_predictions_expire_once_no_submission_needs_them(local, person, phase):
    fill_account(local, person, phase)
    age(local, person, 179)
    assert len(held(local, person)) == 6
    age(local, person, 181)
    assert held(local, person) == [b"base", b"scored", b"waiting"]


def test_what_the_first_release_stored_goes_only_when_an_admin_asks(local, person, phase, monkeypatch, capsys):
    person.upload(phase, {"image.tar": b"unused"})
    fill_account(local, person, phase)
    age(local, person, 1000, expires=False)
    monkeypatch.setenv("FIDOPT_SERVER", str(local.site.settings.folder))
    admin.free_space(30, person.account.name)
    admin.space()
    shown = capsys.readouterr().out
    assert f"4 uploads, which take {len('modeloldfailedunused')} bytes" in shown
    assert f" 37 bytes  {person.account.name}\n" in shown and len(held(local, person)) == 7
    admin.free_space(30, person.account.name, delete=True)
    assert held(local, person) == [b"base", b"scored", b"waiting"]


def test_failed_predictions_can_be_deleted(local, person, phase):
    sent = person.submit(phase, fields := person.upload_fields(phase), form="predictions")
    assert "needs these predictions" in refusal(person.http.delete(f"/api/v1/uploads/{fields}"), 409)
    local.end(sent, State.FAILED, Fault.ORGANISER)
    answer(person.http.delete(f"/api/v1/uploads/{fields}"))
    assert held(local, person) == []
