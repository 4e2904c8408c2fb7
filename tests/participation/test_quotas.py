from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from threading import Barrier

import pytest
from sqlalchemy import select, update

from fidopt_server.database.base import now
from fidopt_server.database.tables import AuditEvent, CaseRun, Charge, Fault, Membership, Phase, State
from tests.participation.sites import answer, api_of, refusal


def backdate(local, response, days):
    then = now().replace(microsecond=0) - timedelta(days=days)
    with local.site.writing() as session:
        session.get_one(Charge, answer(response)["id"]).created_at = then
    return then


def test_the_default_is_three_in_thirty_rolling_days_for_each_phase(local):
    person, (phase, other) = local.person(), local.challenge({}, {"slug": "other"}).values()
    stored = person.upload(phase)
    sent = [person.submit(phase, stored) for _ in range(3)]
    next_slot = backdate(local, sent[1], 29) + timedelta(days=30)

    message = refusal(person.submit(phase, stored), 429)
    assert "3 in 30 days" in message and f"{next_slot:%Y-%m-%d %H:%M:%S} UTC" in message
    assert refusal(person.begin(phase, {"image.tar": b"never sent"}), 429) == message
    assert datetime.fromisoformat(person.quota(phase)["scored"]["next_slot_at"]) == next_slot
    assert person.left(other) == (3, 20)

    backdate(local, sent[1], 30.001)
    answer(person.submit(phase, stored))
    refusal(person.submit(phase, stored), 429)


def test_the_limit_and_the_period_are_settings(local):
    person, phase = local.person(), local.phase(submission={"limit": 2, "period_days": None})
    stored = person.upload(phase)
    oldest, newest = (backdate(local, person.submit(phase, stored), days) for days in (400, 300))
    assert "2 in all. An organiser" in refusal(person.submit(phase, stored), 429)

    phase = local.phase(phase.challenge.slug, submission={"limit": 1, "period_days": 500})
    assert (
        datetime.fromisoformat(person.quota(phase)["scored"]["next_slot_at"]) == newest + timedelta(days=500) > oldest
    )
    assert person.left(local.phase(phase.challenge.slug, submission={"limit": 2, "period_days": 350}))[0] == 1


@pytest.mark.parametrize(
    ("try_out", "state", "fault", "ran", "left", "note"),
    [
        (False, State.SCORED, None, True, (2, 20), "Scored"),
        (False, State.REFUSED, Fault.PARTICIPANT, True, (3, 20), "Refunded: refused before scoring"),
        (False, State.CANCELLED, Fault.PARTICIPANT, False, (3, 20), "Refunded: cancelled while waiting"),
        (False, State.CANCELLED, Fault.PARTICIPANT, True, (3, 19), "Cancelled while running"),
        (False, State.FAILED, Fault.PLATFORM, True, (3, 20), "no fault of yours"),
        (False, State.FAILED, Fault.ORGANISER, True, (3, 20), "no fault of yours"),
        (False, State.FAILED, Fault.PARTICIPANT, True, (3, 19), "the scored slot refunded"),
        (True, State.SCORED, None, True, (3, 19), "Try-out"),
        (True, State.FAILED, Fault.PARTICIPANT, True, (3, 19), "Try-out"),
        (True, State.FAILED, Fault.PLATFORM, True, (3, 20), "no fault of yours"),
    ],
)
def test_what_each_ending_costs(local, try_out, state, fault, ran, left, note):
    person, phase = local.person(), local.phase()
    sent = person.submit(phase, try_out=try_out)
    assert person.left(phase) == ((3, 19) if try_out else (2, 20))
    local.end(sent, state, fault, ran=ran)
    assert person.left(phase) == left
    assert note in person.quota(phase)["ledger"][0]["note"]


def test_cancelling_while_it_waits_is_free_and_safe_to_repeat(local):
    person, phase = local.person(), local.phase()
    address = f"/api/v1/submissions/{answer(person.submit(phase))['id']}"
    refusal(local.person().http.post(f"{address}/cancel"), 404)
    for _ in range(2):
        answer(person.http.post(f"{address}/cancel"))
    assert answer(person.http.get(address))["state"] == "cancelled"
    assert person.left(phase) == (3, 20)


def test_failures_are_not_free_once_the_attempts_are_spent(local):
    person, phase = local.person(), local.phase(submission={"limit": 1, "attempts": 2})
    stored = person.upload(phase)
    for left in ((1, 1), (1, 0), (0, 0)):
        local.end(person.submit(phase, stored), State.FAILED, Fault.PARTICIPANT)
        assert person.left(phase) == left
    assert "No scored submission is left" in refusal(person.submit(phase, stored), 429)
    assert "No try-out is left" in refusal(person.submit(phase, stored, try_out=True), 429)


def test_attempts_have_a_budget_of_gpu_time(local):
    person, phase = local.person(), local.phase(submission={"attempt_gpu_hours": 1})
    with local.site.writing() as session:
        # It would not have opened without a worker that has one.
        session.get_one(Phase, phase.id).document = phase.document | {"resources": {"gpu": True}}
    for used in (0.6, 1.2):
        sent = person.submit(phase, try_out=True)
        with local.site.writing() as session:
            session.add(CaseRun(submission_id=answer(sent)["id"], case_id="a", seconds=2001))
        local.end(sent)
        assert person.quota(phase)["gpu_hours_used"] == used
    assert "1 GPU hours" in refusal(person.check(phase, try_out=True), 429)
    assert person.quota(phase)["attempts"]["next_slot_at"]
    answer(person.submit(phase))


def test_a_team_shares_its_quota_and_changing_team_brings_no_slot(local):
    phase, (founder, joiner) = local.phase(), (local.person(), local.person())
    answer(founder.submit(phase))
    team = local.team(phase, founder, joiner)
    assert joiner.quota(phase)["holder"] == team.name
    answer(joiner.submit(phase))
    answer(founder.submit(phase))
    refusal(joiner.check(phase), 429)

    local.team(phase, founder)
    assert founder.left(phase)[0] == 1
    assert joiner.left(phase)[0] == 1, "the team keeps the charge of a member who has left"
    with local.site.writing() as session:
        session.execute(update(Membership).filter_by(account_id=founder.account.id).values(team_id=None))
    assert founder.left(phase)[0] == 1


def test_a_grant_serves_once_comes_back_with_a_refund_and_is_logged(local):
    phase = local.phase(submission={"limit": 1})
    person, mate, organiser = local.person(), local.person(), local.person(organises=phase)
    local.team(phase, person, mate)
    stored = person.upload(phase)
    first = person.submit(phase, stored)
    grant = {"account": mate.account.name.upper(), "reason": "Our worker was slow."}
    refusal(person.http.post(f"{api_of(phase)}/grants", json=grant), 403)
    assert answer(organiser.http.post(f"{api_of(phase)}/grants", json=grant))["scored"]["granted"] == 1

    local.end(person.submit(phase, stored), State.REFUSED, Fault.PARTICIPANT)
    answer(person.submit(phase, stored))
    refusal(person.submit(phase, stored), 429)
    backdate(local, first, 31)
    assert person.left(phase)[0] == 1
    assert [line["change"] for line in person.quota(phase)["ledger"]] == [-1, 0, 1, -1]
    with local.site.reading() as session:
        logged = session.scalar(select(AuditEvent.action).filter_by(account_id=organiser.account.id))
    assert "Our worker was slow." in logged
    assert "Our worker was slow." in organiser.http.get(f"/c/{phase.target}/quotas?account={person.account.name}").text


def test_a_repeated_request_makes_one_submission_even_with_no_slot_left(local):
    person, phase = local.person(), local.phase(submission={"limit": 1})
    stored = person.upload(phase)
    first, second = (answer(person.submit(phase, stored, request_key="once"))["id"] for _ in range(2))
    assert first == second
    assert first in refusal(person.submit(phase, stored, request_key="once", name="another"), 409)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def either_database(request, open_local_site, shared_site):
    if request.param == "sqlite":
        return shared_site
    return open_local_site(database_url=request.getfixturevalue("postgres").new_database())


def race(calls):
    start = Barrier(len(calls))

    def run(call):
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


@pytest.mark.parametrize("members", [1, 5])
def test_twenty_submissions_racing_for_one_slot_get_exactly_one(either_database, members):
    local, phase = either_database, either_database.phase(submission={"limit": 1})
    people = [local.person() for _ in range(members)]
    if members > 1:
        local.team(phase, *people)
    senders = [(person, person.upload(phase)) for person in people] * (20 // members)
    answers = race([lambda person=person, stored=stored: person.submit(phase, stored) for person, stored in senders])
    assert Counter(each.status_code for each in answers) == {200: 1, 429: 19}
    assert len(answer(people[0].http.get("/api/v1/submissions"))) == len(people[0].quota(phase)["ledger"]) == 1


def test_one_request_sent_ten_times_at_once_makes_one_submission(either_database):
    person, phase = either_database.person(), either_database.phase()
    uploads = set(race([lambda: person.upload(phase)] * 10))
    assert len(uploads) == 1
    answers = race([lambda: person.submit(phase, *uploads, request_key="once")] * 10)
    assert len({answer(each)["id"] for each in answers}) == 1
    assert person.left(phase) == (2, 20)


def test_joining_a_team_while_both_sides_submit_never_exceeds_the_quota(either_database):
    local = either_database
    for _ in range(4):
        phase, founder, joiner = local.phase(submission={"limit": 1}), local.person(), local.person()
        form = {"action": "join", "invitation": local.team(phase, founder).invitation}
        calls = [partial(person.submit, phase, person.upload(phase)) for person in (founder, joiner)]
        answers = race([*calls, partial(joiner.http.post, f"/teams/{phase.challenge.slug}", data=form)])
        assert sorted(each.status_code for each in answers) in ([200, 200, 409], [200, 303, 429])
