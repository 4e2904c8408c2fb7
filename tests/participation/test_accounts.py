import re
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from alembic import command
from sqlalchemy import MetaData, select, update

from fidopt.client.connection import Connection
from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import ensure_first_admin
from fidopt_server.commands.admin import add_user, reset_link
from fidopt_server.database.base import now
from fidopt_server.database.schema import alembic_config
from fidopt_server.database.tables import Account, Membership, Token
from fidopt_server.settings import ServerSettings, load_settings
from fidopt_server.site import Site, open_site
from fidopt_server.web import rates
from fidopt_server.web.access import SESSION_COOKIE
from fidopt_server.web.accounts.sign_in import local_path
from tests.participation.sites import PASSWORD, answer, post_form, refusal, unique


def signed_up(local, **options):
    browser, name = local.client(**options), unique("Team")
    assert post_form(browser, "/sign-up", name=name, password=PASSWORD, about="<i>A lab</i>").status_code == 303
    return browser, name


def sign_in(browser, name, password=PASSWORD, **fields):
    return post_form(browser, "/sign-in", name=name, password=password, **fields)


def status_with(local, token):
    return local.client().get("/api/v1/account", headers={"Authorization": f"Bearer {token}"}).status_code


def test_a_visitor_signs_up_out_and_in(local):
    browser, name = signed_up(local)
    assert answer(browser.get("/api/v1/account"))["verified"] is False
    cookie = browser.cookies[SESSION_COOKIE]
    post_form(browser, "/account", "/sign-out")
    assert browser.get("/account").headers["location"] == "/sign-in?next=/account"
    refusal(local.client(cookies={SESSION_COOKIE: cookie}).get("/api/v1/account"), 401)

    assert sign_in(browser, name, "not the password").status_code == sign_in(browser, "nobody").status_code == 401
    before = browser.cookies[SESSION_COOKIE]
    assert sign_in(browser, f" {name.lower()} ", next="/c/benchmark").headers["location"] == "/c/benchmark"
    assert browser.cookies[SESSION_COOKIE] != before


def test_a_sign_up_that_is_refused_says_why_and_keeps_what_was_typed(local, configure):
    taken, browser = local.person().account.name, local.client()
    for name, password, cause in [
        (taken.upper(), PASSWORD, "is taken"),
        ("a/b", PASSWORD, "letters"),
        ("new", "short", "10 to"),
    ]:
        page = post_form(browser, "/sign-up", name=name, password=password, about="A lab")
        assert page.is_client_error and cause in page.text and 'value="A lab"' in page.text
    configure(sign_up=False)
    assert post_form(browser, "/sign-in", "/sign-up", name="new", password=PASSWORD).status_code == 403


@pytest.mark.parametrize("path", ["//site.invalid", "/\\site.invalid", "https://site.invalid", "/\t/site.invalid", ""])
def test_signing_in_never_leads_to_another_site(path):
    assert local_path(path) == "/account"


def test_tokens_are_shown_once_stored_hashed_and_revoked(local):
    browser, name = signed_up(local)
    token = re.search(
        r"FIDOPT_TOKEN=([\w-]+)", post_form(browser, "/account", "/account/tokens", label="<laptop>").text
    )[1]
    page = browser.get("/account").text
    assert token not in page and "&lt;laptop&gt;" in page
    stored = b"".join(path.read_bytes() for path in local.site.settings.folder.glob("*.sqlite*"))
    assert name.encode() in stored
    assert not any(secret.encode() in stored for secret in (token, PASSWORD, browser.cookies[SESSION_COOKIE]))

    revoke = re.search(r"/account/tokens/\d+/revoke", page)[0]
    local.person().http.post(revoke)
    assert (status_with(local, token), status_with(local, browser.cookies[SESSION_COOKIE])) == (200, 401)
    post_form(browser, "/account", revoke)
    assert status_with(local, token) == 401


def test_a_form_from_elsewhere_is_refused_even_at_sign_in(local):
    browser, name = signed_up(local)
    anothers = re.search(r'name="csrf-token" content="(\w+)"', local.client().get("/sign-in").text)[1]
    without_cookie = re.search(r'name="csrf-token" content="(\w+)"', local.client().get("/api/docs").text)[1]
    for token in ("", "é", anothers, without_cookie):
        form = {"csrf_token": token, "name": name, "password": PASSWORD}
        assert browser.post("/account/tokens", data=form).status_code == 403
        assert local.client().post("/sign-in", data=form).status_code == 403
    refusal(browser.delete("/api/v1/uploads/any"), 403)
    browser.headers["Sec-Fetch-Site"] = "same-site"
    assert post_form(browser, "/account", "/account/tokens").status_code == 403


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_cookies_and_headers(local, scheme):
    page = local.client(base_url=f"{scheme}://testserver").get("/sign-in")
    cookie, policy = page.headers["set-cookie"], page.headers["content-security-policy"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert ("Secure" in cookie) == ("strict-transport-security" in page.headers) == (scheme == "https")
    assert "default-src 'none'; script-src 'self';" in policy and "frame-ancestors 'none'" in policy
    assert (page.headers["cache-control"], page.headers["x-content-type-options"]) == ("no-store", "nosniff")


def test_guessing_is_slowed_without_locking_the_owner_out(local, monkeypatch):
    name = local.person(password=PASSWORD).account.name
    guesser, owner = (local.client(client=(f"127.0.0.{number}", 1)) for number in (2, 3))
    assert [sign_in(guesser, name, "a wrong guess").status_code for _ in range(6)] == [401] * 5 + [429]
    assert "Try again in" in sign_in(guesser, name).text
    assert sign_in(owner, name).status_code == 303
    later = rates.monotonic() + 301
    monkeypatch.setattr(rates, "monotonic", lambda: later)
    assert sign_in(guesser, name).status_code == 303


def test_a_new_password_signs_other_browsers_out_and_sessions_expire(local):
    (browser, name), other = signed_up(local), local.client()
    sign_in(other, name)
    assert (
        post_form(browser, "/account", "/account/password", current="wrong", password="a new password").status_code
        == 403
    )
    post_form(browser, "/account", "/account/password", current=PASSWORD, password="a new password")
    assert (browser.get("/account").status_code, other.get("/account").status_code) == (200, 303)
    assert sign_in(other, name, "a new password").status_code == 303
    with local.site.writing() as session:
        own = Token.account_id == select(Account.id).filter_by(name=name).scalar_subquery()
        session.execute(update(Token).where(own).values(expires_at=now() - timedelta(seconds=1)))
    assert other.get("/account").status_code == 303


def test_a_reset_link_works_once_and_revokes_what_the_old_password_opened(local):
    phase = local.phase()
    organiser, person = local.person(organises=phase), local.person(password=PASSWORD)
    local.team(phase, person)
    link = answer(organiser.http.post(f"/api/v1/accounts/{person.account.name}/reset-link"))["url"]
    browser, token = local.client(), link.partition("token=")[2]
    assert status_with(local, token) == 401
    assert post_form(browser, link, "/reset", token=token, password="short").status_code == 400
    assert post_form(browser, link, "/reset", token=token, password="a new password").status_code == 303
    assert answer(browser.get("/api/v1/account"))["name"] == person.account.name
    assert browser.get(link).status_code == 404
    refusal(person.http.get("/api/v1/account"), 401)


def test_the_accounts_page_shows_a_reset_link_only_once_it_is_made(local):
    admin, person = local.person(admin=True), local.person(password=PASSWORD)
    assert "A reset link for" not in admin.http.get("/accounts").text
    assert "/reset?token=" in admin.http.post(f"/accounts/{person.account.name}/reset-link").text


def test_an_organiser_cannot_reset_an_account_that_reaches_further(local):
    ours, theirs = local.phase(), local.phase()
    organiser, admin, stranger, rival, promoted = (
        local.person(organises=ours),
        local.person(admin=True),
        *(local.person() for _ in range(3)),
    )
    local.team(ours, admin, rival, promoted)
    local.team(theirs, rival)
    for person in (admin, stranger, rival, local.person(organises=ours)):
        address = f"/api/v1/accounts/{person.account.name}"
        assert "site admin" in refusal(organiser.http.post(f"{address}/reset-link"), 403)
        refusal(organiser.http.put(f"{address}/verification", json={"verified": False}), 403)
        answer(admin.http.post(f"{address}/reset-link"))

    link = answer(organiser.http.post(f"/api/v1/accounts/{promoted.account.name}/reset-link"))["url"]
    local.team(theirs, promoted)
    assert local.client().get(link).status_code == 404


def test_organisers_read_what_a_visitor_said_as_text(local):
    _, name = signed_up(local)
    assert "&lt;i&gt;A lab" in local.person(admin=True).http.get(f"/accounts?search={name}").text


def test_the_commands_beside_the_servers_folder(local, monkeypatch, capsys):
    monkeypatch.setenv("FIDOPT_SERVER", str(local.site.settings.folder))
    name = unique("team")
    add_user(name, admin=True)
    reset_link(name)
    token, path = capsys.readouterr().out.splitlines()
    post_form(local.client(), path, "/reset", token=path.partition("=")[2], password=PASSWORD)
    assert sign_in(local.client(), name).status_code == 303
    assert local.client().get("/accounts", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert ensure_first_admin(local.site) is None
    with pytest.raises(Refusal, match="A visitor has signed up"):
        add_user(signed_up(local)[1], admin=True)


def test_adding_a_stranger_to_a_challenge_gives_no_reset_link(local):
    phase = local.phase()
    organiser, stranger, page = (
        local.person(organises=phase),
        local.person(password=PASSWORD),
        f"/c/{phase.challenge.slug}",
    )
    address = f"/api/v1/accounts/{stranger.account.name}/reset-link"
    organiser.http.post(
        f"/manage/{phase.challenge.slug}/people", data={"name": stranger.account.name, "role": "participant"}
    )
    refusal(organiser.http.post(address), 403)
    assert "/reset-link" not in organiser.http.get(f"/accounts?search={stranger.account.name}").text
    assert f'action="{page}"' in stranger.http.get(page).text
    stranger.http.post(page)
    answer(organiser.http.post(address))
    stranger.upload(local.phase())
    assert "never submitted" in refusal(organiser.http.post(address), 403)


def test_an_account_that_an_organisers_link_opened_stays_in_their_challenge(local, monkeypatch):
    ours, theirs = local.phase(), local.phase()
    person, browser = local.person(), local.client()
    local.team(ours, person)
    for issuer, status in ((local.person(organises=ours), 403), (local.person(admin=True), 204)):
        link = answer(issuer.http.post(f"/api/v1/accounts/{person.account.name}/reset-link"))["url"]
        post_form(browser, link, "/reset", token=link.partition("=")[2], password=PASSWORD)
        refusal(person.http.get("/api/v1/account"), 401)
        for phase, expected in ((ours, 204), (theirs, status)):
            check = f"/c/{phase.target}/submit/check"
            assert post_form(browser, "/account", check, name="a", form="container", upload="a").status_code == expected
        if status == 403:
            monkeypatch.setenv("FIDOPT_SERVER", str(local.site.settings.folder))
            with pytest.raises(Refusal, match="organiser's reset link"):
                add_user(person.account.name, admin=True)


def test_links_carry_the_address_at_which_people_open_the_site(local, configure, address, monkeypatch, capsys):
    admin, phase = local.person(admin=True), local.phase()
    monkeypatch.setenv("FIDOPT_URL", address)
    monkeypatch.setenv("FIDOPT_LOCAL_URL", "http://0.0.0.0:9000")
    monkeypatch.setenv("FIDOPT_SERVER", str(local.site.settings.folder))
    connection = Connection(address)
    connection.request("GET", "/limits")
    assert connection.site == "http://localhost:9000"
    local.site.settings.address_file.write_text("http://127.0.0.1:8123")
    reset_link(admin.account.name)
    local.site.settings.address_file.unlink()
    assert capsys.readouterr().out.startswith("http://127.0.0.1:8123/reset?token=")

    configure(public_url=" https://example.org:8443/ ")
    connection.request("GET", "/limits")
    assert connection.site == "https://example.org:8443"
    link = answer(admin.http.post(f"/api/v1/accounts/{admin.account.name}/reset-link"))["url"]
    assert link.startswith("https://example.org:8443/reset?")
    page = admin.http.get(f"/c/{phase.target}/submit").text
    assert "pip install https://example.org:8443/client/" in page and "testserver" not in page
    assert admin.http.get(f"/c/{phase.target}/?page=2").headers["location"] == f"/c/{phase.target}?page=2"
    assert local.client().get("/accounts?search=a").headers["location"] == "/sign-in?next=/accounts%3Fsearch%3Da"


@pytest.mark.parametrize("typed", ["example.org", "https://example.org/benchmark", "ftp://example.org"])
def test_a_public_address_is_a_scheme_and_a_host(monkeypatch, typed):
    monkeypatch.setenv("FIDOPT_PUBLIC_URL", typed)
    with pytest.raises(Refusal, match=r"FIDOPT_PUBLIC_URL: .*with no path"):
        load_settings()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_membership_of_the_first_schema_counts_as_consent_only_with_evidence(request, tmp_path, database):
    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else None
    old = Site(settings := ServerSettings(server=tmp_path, database_url=url))
    with old.engine.begin() as connection:
        command.upgrade(alembic_config(connection), "0001")
        (schema := MetaData()).reflect(connection)

        def insert(table, **values):
            blank = {str: "", int: 0, bool: False, datetime: now()}
            required = [column for column in schema.tables[table].columns if not column.nullable]
            filled = {column.name: blank.get(column.type.python_type, {}) for column in required}
            connection.execute(schema.tables[table].insert().values(filled | values))

        insert("challenges", id=1)
        insert("phases", id=1, challenge_id=1)
        insert("teams", id=1, challenge_id=1)
        people = {"added": {}, "applied": {"role": "applicant"}, "in a team": {"team_id": 1}, "submitted": {}}
        for number, (name, membership) in enumerate(people.items(), 1):
            insert("accounts", id=number, name=name, folded_name=name)
            insert("memberships", challenge_id=1, account_id=number, **{"role": "participant"} | membership)
        insert("submissions", phase_id=1, account_id=4)
    old.close()

    with closing(open_site(settings)) as site, site.reading() as session:
        assert session.scalars(select(Account.name).join(Membership).where(Membership.unconfirmed)).all() == ["added"]
