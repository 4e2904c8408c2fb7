"""Sends the mail that `accounts/mail.py` has queued. It is a job of its own, so a dead mail server delays no other."""

import logging
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from email import policy
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid, parseaddr

from sqlalchemy import ColumnElement, delete, func, select, update

from fidopt_server.accounts.accounts import lock_account
from fidopt_server.accounts.addresses import link_path
from fidopt_server.accounts.mail import recipient
from fidopt_server.database.base import now
from fidopt_server.database.tables import Mail, Topic
from fidopt_server.settings import ServerSettings
from fidopt_server.site import Site

GIVEN_UP_AFTER = timedelta(days=2)
_SHORTEST_WAIT, _LONGEST_WAIT = timedelta(seconds=5), timedelta(minutes=15)
_TIMEOUT_SECONDS = 30
_BATCH = 20
"""Mails on one connection. A reset link waits for no more announcements than this."""
_AWAITED = (Topic.VERIFICATION, Topic.RESET)

log = logging.getLogger(__name__)


@contextmanager
def mail_server(settings: ServerSettings) -> Iterator[smtplib.SMTP]:
    """Connected and signed in. Every failure is an `OSError`."""
    host, port, context = str(settings.smtp_host), settings.smtp_port or 0, ssl.create_default_context()
    if settings.smtp_security == "tls":
        connection: smtplib.SMTP = smtplib.SMTP_SSL(host, port or 465, timeout=_TIMEOUT_SECONDS, context=context)
    else:
        usual_port = 587 if settings.smtp_security == "starttls" else 25
        connection = smtplib.SMTP(host, port or usual_port, timeout=_TIMEOUT_SECONDS)
    with closing(connection):
        if settings.smtp_security == "starttls":
            connection.starttls(context=context)
        if settings.smtp_user and settings.smtp_password:
            connection.login(settings.smtp_user, settings.smtp_password.get_secret_value())
        yield connection
        with suppress(OSError):
            connection.quit()


def send_due_mail(site: Site, _subject: str = "") -> float | None:
    """Gives the seconds after which to call it again, or None when no mail is left."""
    with site.reading() as session:
        oldest = session.scalar(select(func.min(Mail.created_at)))
        due = select(Mail).where(Mail.due_at <= now()).order_by(Mail.topic.not_in(_AWAITED), Mail.id)
        batch = session.scalars(due.limit(_BATCH)).all()
    if oldest is None:
        return None
    if (expiry := now() - (GIVEN_UP_AFTER if site.settings.sends_mail else timedelta())) >= oldest:
        log.warning("Mail that could not be sent was dropped")
        _forget(site, Mail.created_at <= expiry)
        return 0
    if not batch:
        return 1
    try:
        with mail_server(site.settings) as connection:
            for mail in batch:
                _send(site, connection, mail)
    except OSError as error:
        log.warning("Mail cannot be sent, and will be tried again", extra={"reason": repr(error)[:500]})
        _postpone(site, Mail.due_at <= now())
    return 0


def _send(site: Site, connection: smtplib.SMTP, mail: Mail) -> None:
    with site.writing() as session:
        account = lock_account(session, mail.account_id, even_deleted=True)
        # Its owner may have turned such mail off, or changed the address, since it was queued.
        address = recipient(account, mail.topic) if session.get(Mail, mail.id) else None
        path = link_path(session, account, mail) if address else ""
    try:
        if address:
            sender = parseaddr(str(site.settings.mail_from))[1]
            connection.sendmail(sender, [address], _message(site.settings, mail, address, path))
    except (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError) as error:
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            code, reason = error.recipients[str(address)]
        else:
            code, reason = error.smtp_code, str(error.smtp_error).encode()
        log.warning("The mail server refused a mail", extra={"account": account.id, "reason": f"{code} {reason!r}"})
        if code < 500:
            _postpone(site, Mail.id == mail.id)
            return
    _forget(site, Mail.id == mail.id)


def _message(settings: ServerSettings, mail: Mail, address: str, path: str) -> bytes:
    site = settings.public_address
    parts = [mail.text.strip(), f"{site}{path}" if path else ""]
    if mail.topic not in _AWAITED:
        parts.append(f"-- \nYou can turn such mail off at {site}/account#mail")
    message = MIMEText("\n\n".join(filter(None, parts)) + "\n", "plain", "utf-8")
    name, sender = parseaddr(str(settings.mail_from))
    # Always encoded. `EmailMessage` would decode what looks encoded in a user's text, line breaks included.
    message["Subject"] = Header(" ".join(mail.subject.split()), "utf-8", header_name="Subject")  # type: ignore[assignment]
    message["From"], message["To"] = formataddr((name, sender)), address
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain=sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    return message.as_bytes(policy=policy.compat32.clone(linesep="\r\n"))


def _postpone(site: Site, which: ColumnElement[bool]) -> None:
    """Each wait is as long as all before it, so the pauses double."""
    with site.writing() as session:
        newest = session.scalar(select(func.max(Mail.created_at)).where(which)) or now()
        wait = min(max(now() - newest, _SHORTEST_WAIT), _LONGEST_WAIT)
        session.execute(update(Mail).where(which).values(due_at=now() + wait))


def _forget(site: Site, which: ColumnElement[bool]) -> None:
    with site.writing() as session:
        session.execute(delete(Mail).where(which))
