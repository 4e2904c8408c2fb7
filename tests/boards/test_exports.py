"""The organisers' CSV files of participants and entries."""

import csv
import io

import numpy as np
import pytest
from sqlalchemy import select

from fidopt_server.challenges.members import join_challenge, set_role
from fidopt_server.database.tables import Account, AuditEvent, Purpose, Role, Team

AWKWARD = ['=HYPERLINK("x")', "+1", "-1", "@sum", "\t=1", 'a "quoted", name\nin two lines', "Müller 李"]


def rows_of(person, phase, name):
    response = person.http.get(f"/api/v1/challenges/{phase.challenge.slug}/{name}.csv")
    return list(csv.DictReader(io.StringIO(response.raise_for_status().content.decode())))


def test_an_address_is_exported_only_when_it_is_confirmed_and_its_owner_has_joined(local):
    phase = local.phase()
    organiser, joined, added, unconfirmed, outsider = local.person(organises=phase), *(local.person() for _ in range(4))
    team = local.team(phase, joined)
    with local.site.writing() as session:
        for each in (joined, added, outsider):
            session.get_one(Account, each.account.id).email = f"{each.account.name}@example.org"
        session.get_one(Account, unconfirmed.account.id).unconfirmed_email = "typed@example.org"
        session.get_one(Team, team.id).name = "=team()"
        join_challenge(session, unconfirmed.account, phase.challenge)
        set_role(session, organiser.account, phase.challenge, added.account.name, Role.PARTICIPANT)
    local.enter(phase, joined.account.name)
    local.enter(phase, joined.account.name, purpose=Purpose.TRY_OUT)

    rows = {row["account"]: row for row in rows_of(organiser, phase, "participants")}
    assert {name: (row["email"], row["joined"], row["team"], row["submissions"]) for name, row in rows.items()} == {
        organiser.account.name: ("", "True", "", "0"),
        joined.account.name: (f"{joined.account.name}@example.org", "True", "'=team()", "1"),
        added.account.name: ("", "False", "", "0"),
        unconfirmed.account.name: ("", "True", "", "0"),
    }
    with local.site.reading() as session:
        logged = session.scalars(select(AuditEvent.action).filter_by(account_id=organiser.account.id)).all()
    assert any("email addresses" in action for action in logged)


def test_entries_of_every_phase_come_with_their_scores_and_their_text_stays_text(local):
    phases = local.challenge({"leaderboard": {"show": "all"}}, {"slug": "final", "leaderboard": {"blind": True}})
    for day, text in enumerate(AWKWARD):
        local.enter(phases["test"], "sender", text, 0.5 + day / 20, comment=text, day=day, published=day > 0)
    local.enter(phases["final"], "sender", "last")

    *tested, last = rows_of(local.person(organises=phases["test"]), phases["test"], "entries")
    expected = [f"'{text}" for text in AWKWARD[:5]] + AWKWARD[5:]
    assert [row["name"] for row in tested] == [row["comment"] for row in tested] == expected
    assert [row["rank"] for row in tested] == ["", "6", "5", "4", "3", "2", "1"]
    assert [last[key] for key in ("phase", "account", "state", "rank")] == ["final", "sender", "scored", "1"]
    dice = 0.8 + np.random.default_rng(800).normal(0, 0.02, (2, 30))[0]
    assert float(last["score_dice"]) == pytest.approx(dice.mean(), abs=1e-12)
