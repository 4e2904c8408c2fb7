"""Each of a phase's submission settings changes what a participant may do."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from fidopt_server.challenges.members import set_role
from fidopt_server.database.base import now
from fidopt_server.database.tables import Chunk, Phase, Role, Submission, Upload
from tests.participation.sites import answer, api_of, refusal


def hours(count):
    return (now() + timedelta(hours=count)).isoformat()


def refused_everywhere(person, phase, stored, status, **fields):
    """The check beforehand and the submission itself give one answer."""
    message = refusal(person.submit(phase, stored, **fields), status)
    assert refusal(person.check(phase, **fields), status) == message
    return message


@pytest.fixture
def person(local):
    return local.person()


@pytest.fixture
def stored(local, person):
    """An image that was sent to another challenge."""
    return person.upload(local.phase())


def test_a_phase_takes_try_outs_but_no_scored_submission_before_it_opens(local, person, stored):
    phase = local.phase(submission={"opens_at": "2998-06-01 09:00", "time_zone": "Europe/Amsterdam"})
    assert "opens on 2998-06-01 07:00:00 UTC" in refused_everywhere(person, phase, stored, 409)
    assert "opens on" in refusal(person.begin(phase, {"image.tar": b"early"}), 409)
    assert answer(person.http.get(f"{api_of(phase)}/rules"))["cases"] == []
    assert answer(person.submit(phase, stored, try_out=True))["purpose"] == "try-out"

    phase = local.phase(phase.challenge.slug, submission={"opens_at": hours(-1), "closes_at": hours(1)})
    assert answer(person.submit(phase, stored))["state"] == "queued"


@pytest.mark.parametrize(("completed", "closed", "status"), [(-2, -1, 200), (-1, -2, 409), (-60, -1, 409)])
def test_the_moment_that_the_upload_completed_decides_the_deadline(local, person, completed, closed, status):
    phase = local.phase()
    upload, then = person.upload(phase), now() + timedelta(minutes=completed)
    with local.site.writing() as session:
        for table in (Upload, Chunk):
            session.execute(update(table).filter_by(account_id=person.account.id).values(created_at=then))
    phase = local.phase(phase.challenge.slug, submission={"closes_at": hours(closed / 60)})
    assert person.submit(phase, upload).status_code == status
    assert "closed on" in refusal(person.check(phase), 409)


def test_a_closed_or_frozen_phase_takes_nothing(local, person, stored):
    closed, frozen = local.phase(open=False), local.phase()
    with local.site.writing() as session:
        session.get_one(Phase, frozen.id).frozen_at = now()
    for try_out in (False, True):
        assert "is not open" in refused_everywhere(person, closed, stored, 409, try_out=try_out)
        assert "frozen" in refused_everywhere(person, frozen, stored, 409, try_out=try_out)


def test_only_a_scored_submission_needs_a_verified_account(local):
    person, phase = local.person(verified=False), local.phase()
    stored = person.upload(phase, try_out=True)
    assert f"verify {person.account.name}" in refused_everywhere(person, phase, stored, 403)
    answer(person.submit(phase, stored, try_out=True))
    answer(person.submit(local.phase(submission={"verified_only": False}), stored))

    organiser = local.person(organises=phase)
    answer(organiser.http.put(f"/api/v1/accounts/{person.account.name}/verification", json={"verified": True}))
    answer(person.submit(phase, stored))


def test_a_challenge_joined_by_approval_takes_only_those_who_were_let_in(local, person, stored):
    phase = local.phase(joining="approval")
    assert "admits participants by approval" in refused_everywhere(person, phase, stored, 403, try_out=True)
    with local.site.writing() as session:
        set_role(session, person.account, phase.challenge, person.account.name, Role.PARTICIPANT)
    answer(person.submit(phase, stored))
    with local.site.writing() as session:
        set_role(session, person.account, phase.challenge, person.account.name, Role.REFUSED)
    assert "not admitted" in refused_everywhere(person, phase, stored, 403)


def test_what_a_phase_accepts(local, person, stored):
    both, containers, predictions = (local.phase(accepts=each) for each in ("both", "algorithms", "predictions"))
    fields = person.upload_fields(both)
    assert "--image" in refused_everywhere(person, containers, fields, 400, form="predictions")
    assert "--predictions" in refused_everywhere(person, predictions, stored, 400)
    assert answer(person.http.get(f"{api_of(containers)}/rules"))["cases"] == []
    answer(person.submit(predictions, fields, form="predictions"))


def test_comments(local, person, stored):
    assert "takes no comment" in refused_everywhere(person, local.phase(), stored, 400, comment="<b>tuned</b>")
    sent = answer(person.submit(local.phase(submission={"comments": True}), stored, comment="<b>tuned</b>"))
    assert "&lt;b&gt;tuned&lt;/b&gt;" in person.http.get(f"/submissions/{sent['id']}").text


@pytest.mark.parametrize(
    ("setting", "without", "with_one"), [("off", 200, 400), ("optional", 200, 200), ("required", 400, 200)]
)
def test_a_supplementary_file_and_url(local, person, stored, setting, without, with_one):
    phase = local.phase(submission={"supplementary_file": setting})
    paper = person.upload(phase, {"method.pdf": b"%PDF"}, "supplement")
    assert (
        person.submit(phase, stored).status_code == person.submit(phase, stored, supplement=None).status_code == without
    )
    assert person.submit(phase, stored, supplement=paper).status_code == with_one

    phase = local.phase(submission={"supplementary_url": setting})
    assert person.submit(phase, stored).status_code == without
    assert person.submit(phase, stored, supplementary_url="https://example.org/paper").status_code == with_one
    assert "https://" in refusal(person.submit(phase, stored, supplementary_url="javascript:alert(1)"), 422)
    answer(person.submit(phase, stored, try_out=True))


def test_a_supplementary_file_becomes_public_with_its_entry(local, person, stored):
    phase = local.phase(submission={"supplementary_file": "required"})
    assert ".pdf" in refusal(person.begin(phase, {"method.html": b"<script>"}, "supplement"), 400)
    sent = person.submit(phase, stored, supplement=person.upload(phase, {'mé"thod.pdf': b"%PDF"}, "supplement"))
    address = f"/api/v1/submissions/{answer(sent)['id']}/supplement"
    assert local.client().get(address).status_code == 404
    assert person.http.get(address).content == b"%PDF"
    local.end(sent)
    public = local.client().get(address)
    assert public.content == b"%PDF"
    assert public.headers["content-disposition"] == "attachment; filename*=UTF-8''m%C3%A9%22thod.pdf"


def test_a_parent_phase_must_have_scored_the_same_image_and_model(local, person, stored):
    first, final = local.challenge({}, {"slug": "final", "submission": {"parent": "test"}}).values()
    model = person.upload(first, {"model.tar.gz": b"weights"}, "model")
    sent = person.submit(first, stored, model=model)
    assert "Submit there first" in refused_everywhere(person, final, stored, 403)
    local.end(sent)

    other = person.upload(final, {"image.tar": b"another image"})
    assert "only an image and model" in refusal(person.submit(final, other, model=model), 403)
    assert "only an image and model" in refusal(person.submit(final, stored), 403)
    assert "Submit there first" in refusal(local.person().check(final), 403)
    answer(person.submit(final, person.upload(final), model=model))


def test_a_model_is_one_archive_that_goes_with_a_container(local, person, stored):
    phase = local.phase()
    assert "tar -czf" in refusal(person.begin(phase, {"weights.pt": b"weights"}, "model"), 400)
    model = person.upload(phase, {"model.tar.gz": b"weights"}, "model")
    assert "--model" in refusal(person.submit(phase, person.upload_fields(phase), form="predictions", model=model), 400)
    assert '"model" is needed' in refusal(person.submit(phase, stored, model=stored), 400)
    assert local.end(person.submit(phase, stored, model=model)).model_upload_id == model


def test_new_entries_wait_where_the_phase_does_not_publish_them(local, person, stored):
    sent = local.end(person.submit(local.phase(leaderboard={"publish": False}), stored))
    assert "publish" in answer(person.http.get(f"/api/v1/submissions/{sent.id}/standing"))["reason"]


def test_instructions_are_markdown_whose_html_stays_text(local):
    phase = local.phase(submission={"instructions": "Read **this** <script>x</script> [link](javascript:alert(1))"})
    page = local.client().get(f"/c/{phase.target}/submit").text
    assert "<strong>this</strong> &lt;script&gt;x&lt;/script&gt; [link](javascript:alert(1))" in page


def test_licences_and_variants_decide_whether_an_entry_is_ranked(local, person, stored):
    phase = local.phase(submission={"limit": 9})

    def reason(**fields):
        with local.site.reading() as session:
            return session.get_one(Submission, answer(person.submit(phase, stored, **fields))["id"]).unranked_reason

    assert reason() is reason(licence="mit") is None
    assert "GPL-3.0-only" in reason(licence="GPL-3.0-only")
    assert "variant" in reason(name="mine@tuned")
    assert 'Did you mean "Apache-2.0"' in refused_everywhere(person, phase, stored, 400, licence="Apache2.0")
    assert "no licence" in refused_everywhere(person, phase, stored, 400, licence="NOASSERTION")
