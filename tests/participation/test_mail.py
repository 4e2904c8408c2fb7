"""What the site mails, through a real SMTP server on loopback."""

import socket
import ssl
import subprocess
from datetime import timedelta

import pytest
from aiosmtpd.smtp import AuthResult
from sqlalchemy import delete, func, select, update

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.identities import account_of_identity
from fidopt_server.accounts.mail import queue_mail
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, Fault, Mail, State, Topic
from fidopt_server.doctor import examine
from fidopt_server.settings import load_settings
from fidopt_server.work.mail import send_due_mail
from tests.participation.sites import PASSWORD, answer, post_form, unique
from tests.support.datasets import build_simulated
from tests.support.mail import SENDER, Inbox, link_in
from tests.support.servers import start_server
from tests.support.waiting import wait_for

SITE = "https://challenges.example.org"
NEW_PASSWORD = "another long password"


@pytest.fixture
def mailbox(local, configure):
    """Its server is not started."""
    box = Inbox()
    configure(public_url=SITE, **box.settings)
    yield box
    with local.site.writing() as session:
        session.execute(delete(Mail))


@pytest.fixture
def inbox(mailbox):
    with mailbox.serving():
        yield mailbox


def send(local):
    while send_due_mail(local.site) == 0:
        pass


def waiting(local):
    with local.site.reading() as session:
        return session.scalar(select(func.count(Mail.id)))


def let_time_pass(local, **time):
    with local.site.writing() as session:
        session.execute(update(Mail).values(due_at=now(), created_at=now() - timedelta(**time)))


def browser_of(local):
    return local.client(base_url=SITE)


def sign_up(local, address):
    browser, name = browser_of(local), unique("mailed")
    assert post_form(browser, "/sign-up", name=name, password=PASSWORD, email=address).status_code == 303
    return browser, name


def follow(local, inbox, browser, address, subject, **fields):
    send(local)
    link = link_in(inbox.to(address, subject)[-1])
    return post_form(browser, link, link.partition("?")[0], token=link.partition("token=")[2], **fields)


def confirmed(local, inbox, address=None):
    address = address or f"{unique('owner')}@example.org"
    browser, name = sign_up(local, address)
    assert follow(local, inbox, browser, address, "Confirm").status_code == 303
    return browser, name, address


def is_verified(browser):
    return answer(browser.get("/api/v1/account"))["verified"]


def with_address(local):
    person = local.person(password=PASSWORD)
    with local.site.writing() as session:
        person.account = session.get_one(Account, person.account.id)
        person.account.email = f"{person.account.name}@example.org"
    return person, person.account.email


def announce(local, person, subject="News", text="Something happened."):
    with local.site.writing() as session:
        queue_mail(session, session.get_one(Account, person.account.id), Topic.ANNOUNCEMENTS, subject, text)


def test_confirming_an_address_verifies_its_own_account_only(local, inbox):
    browser, _ = sign_up(local, " First.Last@Example.ORG ")
    send(local)
    [mail] = inbox.messages
    link = link_in(mail)
    assert (mail["From"], mail["To"]) == (SENDER, "first.last@example.org") and link.startswith(f"{SITE}/account/")
    stranger, _ = sign_up(local, "")
    assert stranger.get(link).status_code == 404 and browser_of(local).get(link).status_code == 303
    # A mail scanner that opens the link confirms nothing.
    assert browser.get(link).status_code == 200 and not is_verified(browser)
    follow(local, inbox, browser, "first.last@example.org", "Confirm")
    assert is_verified(browser) and not is_verified(stranger)
    assert browser.get(link).status_code == 404


def test_a_mailbox_verifies_one_account_even_after_that_is_deleted(local, inbox):
    first, name, _ = confirmed(local, inbox, "once@example.org")
    second, _ = sign_up(local, "once@example.org")
    assert follow(local, inbox, second, "once@example.org", "Confirm").status_code == 409
    assert not is_verified(confirmed(local, inbox, "once+again@example.org")[0])
    assert post_form(first, "/account/delete", name=name, current=PASSWORD).status_code == 303
    assert not is_verified(confirmed(local, inbox, "once@example.org")[0])


def test_mail_does_not_restore_a_withdrawn_verification_and_can_be_kept_from_verifying(local, inbox, configure):
    browser, name, _ = confirmed(local, inbox)
    answer(local.person(admin=True).http.put(f"/api/v1/accounts/{name}/verification", json={"verified": False}))
    post_form(browser, "/account", "/account/email", email="second@example.org", current=PASSWORD)
    follow(local, inbox, browser, "second@example.org", "Confirm")
    assert "Mail goes to <code>second@example.org" in browser.get("/account").text and not is_verified(browser)
    configure(mail_verifies=False)
    assert not is_verified(confirmed(local, inbox)[0])


def test_a_link_for_an_earlier_address_does_not_confirm_a_later_one(local, inbox):
    browser, _ = sign_up(local, "mine@example.org")
    send(local)
    change = {"page": "/account", "action": "/account/email", "email": "theirs@example.org"}
    assert post_form(browser, **change, current="a wrong password").status_code == 403
    assert post_form(browser, **change, current=PASSWORD).status_code == 303
    assert browser.get(link_in(inbox.wait("mine@example.org"))).status_code == 404


@pytest.mark.parametrize(
    "typed",
    ["nobody", "a@b.org, c@d.org", "a@b.org\r\nBcc: c@d.org", "Name <a@b.org>", "ü@b.org", "a@" + "b." * 200 + "c"],
)
def test_anything_but_one_address_is_refused_and_makes_no_account(local, mailbox, typed):
    browser, name = browser_of(local), unique("typo")
    assert "Give one email address" in post_form(browser, "/sign-up", name=name, password=PASSWORD, email=typed).text
    assert post_form(browser, "/sign-up", name=name, password=PASSWORD).status_code == 303
    assert waiting(local) == 0


def test_a_lost_password_is_reset_by_mail_whose_link_ignores_the_host_header(local, inbox):
    old_browser, name, address = confirmed(local, inbox)
    browser = local.client(base_url="https://elsewhere.example.com")
    answers = [post_form(browser, "/lost-password", name=each) for each in ("no-such-name", address.upper())]
    assert len({(each.status_code, each.headers["location"], each.text) for each in answers}) == 1
    browser = browser_of(local)
    assert follow(local, inbox, browser, address, "password", password=NEW_PASSWORD).status_code == 303
    link = link_in(inbox.wait(address, "password"))
    assert link.startswith(f"{SITE}/reset?") and browser.get(link).status_code == 404
    assert old_browser.get("/api/v1/account").status_code == 401
    assert post_form(browser_of(local), "/sign-in", name=name, password=NEW_PASSWORD).status_code == 303
    assert address in browser.get("/account").text


def test_nobody_can_flood_an_address(local, inbox):
    _, name, address = confirmed(local, inbox)
    for _ in range(6):
        assert post_form(browser_of(local), "/lost-password", name=name).status_code == 303
        post_form(browser_of(local), "/sign-up", name=unique("flood"), password=PASSWORD, email=address)
        send(local)
    assert (len(inbox.to(address, "password")), len(inbox.to(address, "Confirm"))) == (3, 3)


def test_a_link_that_an_admin_hands_over_ends_the_resets_by_mail(local, inbox):
    _, name, address = confirmed(local, inbox)
    post_form(browser_of(local), "/lost-password", name=name)
    send(local)
    link = answer(local.person(admin=True).http.post(f"/api/v1/accounts/{name}/reset-link"))["url"]
    browser = browser_of(local)
    post_form(browser, link, "/reset", token=link.partition("token=")[2], password=NEW_PASSWORD)
    assert address not in browser.get("/account").text
    assert browser.get(link_in(inbox.wait(address, "password"))).status_code == 404


def test_a_providers_address_gets_mail_but_no_password(local, inbox):
    account = account_of_identity(local.site, "https://id.test", "7", "sso", verified=True, email="SSO@example.org")
    unproven = account_of_identity(local.site, "https://id.test", "8", "sso", verified=False, email="x@example.org")
    assert (account.email, unproven.email) == ("sso@example.org", None)
    post_form(browser_of(local), "/lost-password", name="sso@example.org")
    assert waiting(local) == 0


def test_the_end_of_a_submission_is_mailed_unless_it_was_cancelled_or_turned_off(local, inbox):
    phase, (person, address) = local.phase(), with_address(local)
    scored = local.end(person.submit(phase, name="unet"))
    local.end(person.submit(phase, name="vnet"), State.FAILED, Fault.PARTICIPANT)
    local.end(person.submit(phase), State.CANCELLED, Fault.PARTICIPANT, ran=False)
    send(local)
    first, second = inbox.to(address, f"Your submission to {phase.target} has ended")
    assert '"unet" has been scored' in first.get_content() and '"vnet" has failed' in second.get_content()
    assert link_in(first) == f"{SITE}/submissions/{scored.id}" and person.http.get(link_in(first)).is_success

    local.end(person.submit(local.phase()))
    person.http.post("/account/mail", data={"announcements": True})
    announce(local, person)
    send(local)
    assert [each["Subject"] for each in inbox.to(address)[2:]] == ["News"]
    person.http.post("/account/mail")
    announce(local, person)
    assert waiting(local) == 0


@pytest.mark.parametrize(
    "subject", ["Hi\r\nBcc: x@example.org", "=?utf-8?q?a=0D=0ABcc:_x@example.org?=", "Größe 肝 " * 30]
)
def test_a_users_text_stays_text_in_a_mail(local, inbox, subject):
    person, address = with_address(local)
    announce(local, person, subject, "One\r\n.\r\nQUIT\r\n<b>two</b> ü")
    send(local)
    [mail] = inbox.to(address)
    assert mail["Subject"] == " ".join(subject.split()) and mail["Bcc"] is None and b"\nBcc" not in inbox.raw[0]
    assert mail.get_content_type() == "text/plain" and "QUIT\r\n<b>two</b> ü" in mail.get_content()


def test_mail_waits_for_a_dead_server_and_a_reset_goes_first(local, mailbox):
    person, address = with_address(local)
    announce(local, person)
    post_form(browser_of(local), "/lost-password", name=address)
    send(local)
    assert waiting(local) == 2 and send_due_mail(local.site) > 0
    let_time_pass(local, hours=47)
    with mailbox.serving():
        send(local)
    assert [each["Subject"] for each in mailbox.messages] == ["Choose a new password", "News"]
    announce(local, person)
    let_time_pass(local, hours=49)
    send(local)
    assert send_due_mail(local.site) is None


def test_a_refused_recipient_holds_up_no_other(local, inbox):
    (gone, full, fine) = people = [with_address(local) for _ in range(3)]
    inbox.refusals = {gone[1]: "550 No such user", full[1]: "452 Mailbox full"}
    for person, _ in people:
        announce(local, person)
    send(local)
    assert [each["To"] for each in inbox.messages] == [fine[1]] and waiting(local) == 1
    inbox.refusals = {}
    let_time_pass(local, minutes=1)
    send(local)
    assert [each["To"] for each in inbox.messages] == [fine[1], full[1]]


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_password_goes_only_to_a_server_whose_certificate_is_trusted(
    local, mailbox, configure, tmp_path, monkeypatch, security
):
    key, certificate, logins = tmp_path / "key.pem", tmp_path / "certificate.pem", []
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    def authenticate(server, session, envelope, mechanism, login):
        logins.append(tuple(login))
        return AuthResult(success=True)

    configure(smtp_security=security, smtp_user="site", smtp_password="secret")
    tls = {"tls_context": context} if security == "starttls" else {"ssl_context": context, "auth_require_tls": False}
    person, address = with_address(local)
    announce(local, person)
    with mailbox.serving(authenticator=authenticate, **tls):
        send(local)
        assert not logins and waiting(local) == 1
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        let_time_pass(local, minutes=1)
        send(local)
    assert logins == [(b"site", b"secret")] and mailbox.to(address)


def test_without_smtp_no_address_is_asked_for_or_stored(local):
    browser = local.client()
    assert 'name="email"' not in browser.get("/sign-up").text and browser.get("/lost-password").status_code == 404
    post_form(browser, "/sign-up", name=unique("plain"), password=PASSWORD, email="a@example.org")
    assert "a@example.org" not in browser.get("/api/v1/account/data").text and waiting(local) == 0


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        ({"FIDOPT_DOMAIN": ""}, "FIDOPT_SMTP_HOST: Mail holds links"),
        ({"FIDOPT_SMTP_HOST": "mail.example.org:587"}, "The port goes in FIDOPT_SMTP_PORT"),
        ({"FIDOPT_MAIL_FROM": ""}, "FIDOPT_MAIL_FROM: Give the address"),
        ({"FIDOPT_SMTP_USER": "site"}, "together with FIDOPT_SMTP_USER"),
        ({"FIDOPT_SMTP_USER": "site", "FIDOPT_SMTP_PASSWORD": "secret"}, "sent unencrypted"),
    ],
)
def test_wrong_settings_are_named(monkeypatch, changed, problem):
    for name, value in (Inbox().env | {"FIDOPT_DOMAIN": "example.org"} | changed).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Refusal, match=problem):
        load_settings()


def test_doctor_tries_the_mail_server(local, mailbox, monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "process")
    assert dict(examine(local.site.settings, []))["mail"].level == "FAILED"
    with mailbox.serving():
        assert dict(examine(local.site.settings, []))["mail"].level == "ok"


def test_a_mail_server_that_hangs_delays_nothing_and_mail_outlasts_a_restart(tmp_path):
    inbox = Inbox()
    with start_server(tmp_path, env=inbox.env | {"FIDOPT_PUBLIC_URL": SITE}) as server:
        with socket.create_server(("127.0.0.1", inbox.port)) as silent:
            post_form(server.client(), "/sign-up", name="patient", password=PASSWORD, email="patient@example.org")
            silent.settimeout(60)
            with silent.accept()[0] as connection:
                # Importing cases is a job on the same queue.
                with server.environment():
                    build_simulated("segmentation", "meanwhile", root=tmp_path, cases=2)
                server.wait_until_open("benchmark/meanwhile")
                server.stop(server.process)
                connection.close()
        with inbox.serving():
            server.start()
            wait_for(lambda: inbox.to("patient@example.org", "Confirm"), "the mail")
