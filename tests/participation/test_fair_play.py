"""Sequences that once got round a rule: changing teams, refunds, early ends, and the minutes around the deadline."""

from datetime import timedelta

import pytest
from sqlalchemy import select, update

from fidopt.client.connection import Connection
from fidopt.client.submitting import Parcel, send_submission
from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Cause
from fidopt.contracts.submissions import SubmissionDetails
from fidopt_server.boards.building import refresh_board
from fidopt_server.database.base import now
from fidopt_server.database.tables import CaseRun, Chunk, Edition, Fault, Membership, Submission, Team, Upload
from fidopt_server.submissions.flow import Prepared, queue_scoring
from fidopt_server.submissions.rescoring import rescore
from tests.participation.archives import write_archive
from tests.participation.sites import answer, api_of, refusal
from tests.support.jobs import end_job, run_to_scoring, score_with
from tests.support.scores import metrics_of

JSON = {"accept": "application/json"}


def change_team(person, phase, action, **fields):
    return person.http.post(f"/teams/{phase.challenge.slug}", data={"action": action} | fields, headers=JSON)


def join(local, phase, person, member):
    with local.site.reading() as session:
        team = session.get_one(Team, session.get_one(Membership, (phase.challenge_id, member.account.id)).team_id)
    return change_team(person, phase, "join", invitation=team.invitation)


def team_of(local, phase, name, founder, *others):
    assert change_team(founder, phase, "create", name=name).status_code == 303
    assert all(join(local, phase, person, founder).status_code == 303 for person in others)


def enter(local, person, phase, tre, name="entry"):
    submission_id = answer(person.submit(phase, name=name))["id"]
    score_with(local.site, submission_id, metrics_of(tre=[tre] * 3, dice=[1 / tre] * 3))
    return submission_id


def view(person, submission_id):
    return answer(person.http.get(f"/api/v1/submissions/{submission_id}"))


def ranked(local, phase):
    refresh_board(local.site, phase.id)
    return [(line["name"], line["team"]) for line in answer(local.client().get(f"{api_of(phase)}/board"))["ranked"]]


@pytest.fixture
def best(local):
    scoring = {"score": {"title": "TRE", "path": "aggregates.tre.mean", "order": "asc"}}
    return local.phase(leaderboard={"show": "best"}, scoring=scoring)


def test_leaving_a_team_frees_no_slot(local):
    phase, (founder, mate) = local.phase(), (local.person(), local.person())
    team_of(local, phase, "Lab", founder, mate)
    for _ in range(3):
        answer(founder.submit(phase))
    change_team(mate, phase, "leave")
    refusal(mate.check(phase), 429)
    team_of(local, phase, "Other", mate)
    refusal(mate.check(phase), 429)
    change_team(mate, phase, "leave")
    assert join(local, phase, mate, founder).status_code == 303


def test_being_refused_and_admitted_again_frees_no_slot(local):
    phase, (founder, mate) = local.phase(submission={"limit": 1}), (local.person(), local.person())
    team_of(local, phase, "Lab", founder, mate)
    answer(founder.submit(phase))
    organiser = local.person(organises=phase)
    for role in ("refused", "participant"):
        organiser.http.post(f"/manage/{phase.challenge.slug}/people", data={"name": mate.account.name, "role": role})
    refusal(mate.check(phase), 429)


def test_those_who_are_over_the_quota_together_need_a_grant_to_form_a_team(local):
    phase, (founder, mate) = local.phase(), (local.person(), local.person())
    team_of(local, phase, "Lab", founder)
    for person in (founder, founder, mate, mate):
        answer(person.submit(phase))
    assert "by 1. An organiser can grant" in refusal(join(local, phase, mate, founder), 409)
    answer(local.person(organises=phase).http.post(f"{api_of(phase)}/grants", json={"account": mate.account.name}))
    assert join(local, phase, mate, founder).status_code == 303
    assert mate.left(phase)[0] == 0


def test_new_teams_give_one_person_no_second_rank(local, best):
    person = local.person()
    enter(local, person, best, 1, "alone")
    for name in ("First", "Second"):
        team_of(local, best, name, person)
        enter(local, person, best, 2, name)
        change_team(person, best, "leave")
    assert ranked(local, best) == [("alone", "Second")]


def test_splitting_a_team_after_its_submissions_gives_it_no_second_rank(local, best):
    founder, mate = local.person(), local.person()
    team_of(local, best, "Lab", founder, mate)
    enter(local, founder, best, 2)
    enter(local, mate, best, 1, "better")
    change_team(mate, best, "leave")
    team_of(local, best, "Splinter", mate)
    assert ranked(local, best) == [("better", "Lab")]


def test_a_frozen_board_and_its_exports_ignore_later_changes_of_team(local, best):
    first, second, organiser = local.person(), local.person(), local.person(organises=best)
    enter(local, first, best, 1, "one")
    enter(local, second, best, 2, "two")
    organiser.http.post(f"/manage/{best.challenge.slug}/phases/test", data={"action": "close"})
    answer(organiser.http.post(f"{api_of(best)}/decisions", json={"decision": "freeze"}))
    before = ranked(local, best), organiser.http.get(f"{api_of(best)}/report.html").text.count("two")
    team_of(local, best, "Lab", first, second)
    assert (ranked(local, best), organiser.http.get(f"{api_of(best)}/report.html").text.count("two")) == before


def test_rescoring_revives_only_the_refunded_entries_that_fit_the_quota(local):
    person, phase = local.person(), local.phase()
    failed = []
    for _ in range(4):
        failed.append(answer(person.submit(phase))["id"])
        run_to_scoring(local.site, failed[-1])
        end_job(local.site, failed[-1], fault=Fault.ORGANISER)
    enter(local, person, phase, 1)

    for fault, left in ((Fault.ORGANISER, 2), (None, 0)):
        with local.site.writing() as session:
            assert rescore(session, session.get_one(Edition, phase.edition_id)) == 2
        assert person.left(phase)[0] == 0
        for each in failed[:2]:
            end_job(local.site, each, metrics_of(tre=[1] * 3), fault=fault)
        assert person.left(phase)[0] == left
    assert [view(person, each)["state"] for each in failed] == ["scored", "scored", "failed", "failed"]
    assert "other submissions have used its slot" in person.quota(phase)["ledger"][1]["note"]


@pytest.mark.parametrize("ending", ["cancelled", "our fault", "stopped at the first", "stopped at the last"])
def test_a_run_that_ends_early_shows_nothing_of_the_cases_that_ran(local, ending):
    person, phase = local.person(), local.phase()
    sent = answer(person.submit(phase))["id"]
    if ending.startswith("stopped"):
        with local.site.writing() as session:
            session.get_one(Edition, phase.edition_id).evaluator_upload_id = session.get_one(Submission, sent).upload_id
    end_job(local.site, sent, Prepared(["a", "b"], None, None, None))
    if ending == "stopped at the last":
        end_job(local.site, sent, CaseRun(submission_id=sent, case_id="b", seconds=1))
    telling = {"cause": Cause.CRASHED, "seconds": 37, "peak_memory_mb": 410}
    end_job(local.site, sent, CaseRun(submission_id=sent, case_id="a", **telling))
    if ending == "cancelled":
        answer(person.http.post(f"/api/v1/submissions/{sent}/cancel"))
    elif ending == "our fault":
        end_job(local.site, sent, fault=Fault.PLATFORM)

    shown, page = view(person, sent), person.http.get(f"/submissions/{sent}").text
    assert shown["is_final"] and (shown["seconds"], shown["peak_memory_mb"], shown["failures"]) == (None, None, {})
    assert Cause.CRASHED.sentence not in shown["message"] + page and "410 MB" not in page
    assert bool(shown["replay_id"]) == ending.startswith("stopped")
    assert view(local.person(organises=phase), sent)["failures"] == {"crashed": 1}


def close(local, phase, minutes_ago):
    closes_at = (now() - timedelta(minutes=minutes_ago)).isoformat()
    return local.phase(phase.challenge.slug, submission={"closes_at": closes_at, "limit": 1})


@pytest.mark.parametrize("has_outputs", [False, True])
def test_an_organiser_runs_again_after_the_deadline_what_we_failed(local, has_outputs):
    person, phase = local.person(), local.phase()
    sent = answer(person.submit(phase))
    address, organiser = f"/api/v1/submissions/{sent['id']}/rerun", local.person(organises=phase)
    refusal(organiser.http.post(address), 409)
    if has_outputs:
        run_to_scoring(local.site, sent["id"])
    else:
        end_job(local.site, sent["id"], Prepared(["a", "b"], None, None, None))
        end_job(local.site, sent["id"], CaseRun(submission_id=sent["id"], case_id="a", cause=Cause.CRASHED))
    end_job(local.site, sent["id"], fault=Fault.PLATFORM)
    phase = close(local, phase, 60)

    refusal(person.http.post(address), 403)
    refusal(local.person(organises=local.phase()).http.post(address), 404)
    pages = (f"/submissions/{sent['id']}", f"/manage/{phase.challenge.slug}/phases/test/entries")
    assert all("Run it again" in organiser.http.get(page).text for page in pages)
    assert "Run it again" not in person.http.get(pages[0]).text
    answer(organiser.http.post(address))
    refusal(organiser.http.post(address), 409)
    assert view(person, sent["id"])["state"] == ("scoring" if has_outputs else "queued")
    score_with(local.site, sent["id"], metrics_of(tre=[1] * 3))
    shown = view(person, sent["id"])
    assert (shown["state"], shown["created_at"], shown["failures"]) == ("scored", sent["created_at"], {})
    assert person.left(phase)[0] == 0


def test_an_entry_is_not_run_again_beyond_the_quota(local):
    person, phase = local.person(), local.phase(submission={"limit": 1})
    failed, organiser = answer(person.submit(phase))["id"], local.person(organises=phase)
    end_job(local.site, failed, fault=Fault.PLATFORM)
    answer(person.submit(phase))
    assert "Grant its team a slot" in refusal(organiser.http.post(f"/api/v1/submissions/{failed}/rerun"), 409)
    answer(organiser.http.post(f"{api_of(phase)}/grants", json={"account": person.account.name}))
    answer(organiser.http.post(f"/api/v1/submissions/{failed}/rerun"))
    assert person.left(phase)[0] == 0


def test_a_board_is_not_frozen_during_the_grace_period(local):
    phase = close(local, local.phase(), 1)
    organiser, freeze = (
        local.person(organises=phase),
        {"url": f"{api_of(phase)}/decisions", "json": {"decision": "freeze"}},
    )
    assert "can still be submitted" in refusal(organiser.http.post(**freeze), 409)
    organiser.http.post(f"/manage/{phase.challenge.slug}/phases/test", data={"action": "close"})
    refusal(organiser.http.post(**freeze), 409)
    close(local, phase, 6)
    answer(organiser.http.post(**freeze))


@pytest.mark.parametrize(("completed", "closed", "in_time"), [(2, 1, True), (1, 2, False), (7, 6, False)])
def test_the_client_resumes_within_the_grace_period(local, address, tmp_path, monkeypatch, completed, closed, in_time):
    monkeypatch.setenv("FIDOPT_CACHE", str(tmp_path / "cache"))
    person, phase = local.person(), local.phase()
    write_archive(tmp_path / "image.tar", [{"file": b"content"}])
    connection = Connection(address, person.http.headers["authorization"].split()[1])
    parcel = Parcel(
        phase.target, SubmissionDetails(name="late", form="container"), str(tmp_path / "image.tar"), None, None
    )
    send = connection.send

    def cut_before_submitting(method, path, *arguments):
        if path.endswith("/submissions"):
            raise KeyboardInterrupt
        return send(method, path, *arguments)

    with monkeypatch.context() as cut, pytest.raises(KeyboardInterrupt):
        cut.setattr(connection, "send", cut_before_submitting)
        send_submission(connection, parcel)
    with local.site.writing() as session:
        key, then = (
            session.scalar(select(Upload.id).filter_by(account_id=person.account.id)),
            now() - timedelta(minutes=completed),
        )
        for table in (Upload, Chunk):
            session.execute(update(table).filter_by(account_id=person.account.id).values(created_at=then))
    close(local, phase, closed)

    if in_time:
        assert view(person, send_submission(connection, parcel, key)[0])["state"] == "queued"
    else:
        with pytest.raises(Refusal, match="closed on"):
            send_submission(connection, parcel, key)


def test_an_evaluators_true_is_no_score(local, best):
    person = local.person()
    sent = answer(person.submit(best))["id"]
    score_with(local.site, sent, {"aggregates": {"tre": {"mean": True}}})
    assert ranked(local, best) == [] and not view(person, sent)["aggregates"]


def test_a_rescoring_that_the_first_release_queued_is_held_to_the_quota_when_it_ends(local):
    person, phase = local.person(), local.phase(submission={"limit": 1})
    failed = []
    for _ in range(3):
        failed.append(answer(person.submit(phase))["id"])
        run_to_scoring(local.site, failed[-1])
        end_job(local.site, failed[-1], fault=Fault.ORGANISER)
    answer(local.person(organises=phase).http.post(f"{api_of(phase)}/grants", json={"account": person.account.name}))
    for each in failed:
        with local.site.writing() as session:
            queue_scoring(session, session.get_one(Submission, each), session.get_one(Edition, phase.edition_id))
        end_job(local.site, each, metrics_of(tre=[1] * 3))
    assert [view(person, each)["state"] for each in failed] == ["scored", "scored", "failed"]
    assert person.left(phase)[0] == 0
