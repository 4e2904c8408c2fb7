"""People download their own data, and delete their accounts."""

import json

from sqlalchemy import select

from fidopt_server.accounts.identities import account_of_identity
from fidopt_server.boards.building import refresh_boards
from fidopt_server.database.tables import Chunk, State, Submission, Table, Upload
from fidopt_server.personal_data import delete_account
from fidopt_server.uploads.stored import reclaim_chunks
from tests.participation.sites import PASSWORD, answer, api_of, post_form, unique
from tests.support.commands import fidopt, refused


def delete(person, **fields):
    return person.http.post("/account/delete", data={"name": person.account.name, "current": PASSWORD} | fields)


def tables_holding(local, text):
    with local.site.reading() as session:
        rows = {name: repr(session.execute(select(table)).all()) for name, table in Table.metadata.tables.items()}
    return [name for name, content in rows.items() if text.lower() in content.lower()]


def board(local, phase):
    refresh_boards(local.site)
    return answer(local.client().get(f"{api_of(phase)}/board"))["ranked"]


def test_the_download_has_ones_own_data_and_no_blind_score_hidden_case_or_secret(local):
    person, other = local.person(password=PASSWORD), local.person()
    shown, blind = local.phase(), local.phase(leaderboard={"blind": True})
    local.enter(shown, person.account.name, "mine", comment="a comment")
    local.enter(blind, person.account.name, "blind")
    local.enter(shown, other.account.name, "theirs")
    answer(person.submit(shown, name="waiting"))
    response = person.http.get("/api/v1/account/data")
    data = answer(response)
    by_name = {each["name"]: each for each in data["submissions"]}
    assert data["account"]["name"] == person.account.name and set(by_name) == {"mine", "blind", "waiting"}
    assert by_name["mine"]["comment"] == "a comment" and by_name["mine"]["aggregates"]
    assert by_name["blind"]["aggregates"] is None and not any(each["cases"] for each in by_name.values())
    assert [each["challenge"] for each in data["challenges"]] == [shown.challenge.slug]
    assert [each["id"] for each in data["uploads"]] == [by_name["waiting"]["upload_id"]]
    assert "attachment" in response.headers["content-disposition"]
    assert not [text for text in ("argon2", "digest", "case-0", other.account.name) if text in response.text]


def test_the_name_leaves_the_whole_database_and_a_frozen_board_keeps_the_entry(local):
    person = local.person(unique("Leaver").replace("-", "x"), password=PASSWORD, verified=False)
    name, admin = person.account.name, local.person(admin=True)
    frozen, live = local.phase(open=False), local.phase()
    answer(admin.http.put(f"/api/v1/accounts/{name}/verification", json={"verified": True}))
    for phase in (frozen, live):
        local.enter(phase, "stayer", "vnet", 0.7)
        local.enter(
            phase, name, f"{name.lower()}_unet", 0.9, comment=f"By {name}", supplementary_url=f"https://{name}.test"
        )
    local.decide(frozen, "freeze")
    before = board(local, frozen)
    waiting = answer(person.submit(live, person.upload(live, label=f"{name}/unet:1")))["id"]
    answer(admin.http.post(f"/api/v1/accounts/{name}/reset-link"))
    answer(admin.http.post(f"{api_of(live)}/grants", json={"account": name, "count": 1, "reason": "A fault."}))

    assert delete(person, current="a wrong password").status_code == 403
    assert delete(person, name="someone else").is_client_error and tables_holding(local, name)
    assert delete(person).status_code == 303

    after = board(local, frozen)
    assert [line["name"] for line in board(local, live)] == ["vnet"]
    assert [(line["rank"], line["aggregates"]) for line in after] == [
        (line["rank"], line["aggregates"]) for line in before
    ]
    assert (after[0]["team"], after[0]["name"]) == (f"Deleted account {person.account.id}", "deleted_unet")
    assert tables_holding(local, name) == []
    assert person.http.get("/api/v1/account").status_code == 401
    assert "Deleted" not in json.dumps(answer(admin.http.get("/api/v1/accounts")))
    reclaim_chunks(local.site)
    with local.site.reading() as session:
        assert session.get_one(Submission, waiting).state is State.CANCELLED
        assert not session.scalars(select(Chunk).filter_by(account_id=person.account.id)).all()
    browser = local.client()
    assert post_form(browser, "/sign-up", name=name, password=PASSWORD).status_code == 303
    assert answer(browser.get("/api/v1/account/data"))["submissions"] == []


def test_a_team_keeps_what_was_sent_for_it_and_gains_no_quota(local):
    phase, leaver, mate = local.phase(), local.person(password=PASSWORD), local.person()
    local.team(phase, leaver, mate)
    upload = leaver.upload(phase)
    ended = local.end(leaver.submit(phase, upload))
    left = mate.left(phase)
    assert delete(leaver).status_code == 303
    assert mate.left(phase) == left and answer(mate.http.get(f"/api/v1/submissions/{ended.id}"))["state"] == "scored"
    with local.site.reading() as session:
        assert session.get_one(Upload, upload).deleted_at is None and session.get_one(Submission, ended.id).published


def test_the_only_organiser_stays_and_a_deleted_ones_reset_links_die(local):
    phase, participant = local.phase(), local.person()
    organiser = local.person(organises=phase, password=PASSWORD)
    local.end(participant.submit(phase))
    link = answer(organiser.http.post(f"/api/v1/accounts/{participant.account.name}/reset-link"))["url"]
    refused = delete(organiser)
    assert refused.status_code == 409 and "only organiser of" in refused.text
    local.person(organises=phase)
    assert local.client().get(link).is_success and delete(organiser).status_code == 303
    assert local.client().get(link).status_code == 404


def test_a_providers_identity_verifies_no_second_account(local):
    identity = (local.site, "https://id.test", unique("subject"), "sso")
    first = account_of_identity(*identity, verified=True)
    with local.site.writing() as session:
        delete_account(session, first)
    second = account_of_identity(*identity, verified=True)
    assert first.verified and not second.verified and second.id != first.id


def test_an_admin_deletes_accounts_from_the_command_line_but_not_the_last_admin(tmp_path, monkeypatch):
    monkeypatch.setenv("FIDOPT_SERVER", str(tmp_path / "server"))
    fidopt("admin", "add-user", "root", "--admin")
    fidopt("admin", "add-user", "guest")
    assert "Deleted guest." in fidopt("admin", "delete-user", "GUEST", "--yes").stdout
    assert "There is no account" in refused("admin", "reset-link", "guest")
    assert "only admin" in refused("admin", "delete-user", "root", "--yes")
