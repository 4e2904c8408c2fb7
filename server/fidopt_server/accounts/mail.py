"""Asks for a mail, in the transaction that gives the reason for it. `work/mail.py` sends it.

A worker has no SMTP settings, so nothing here reads them. On a site without SMTP, no account has an address.
"""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from fidopt_server.database.tables import Account, Mail, Topic
from fidopt_server.queue.jobs import enqueue_for_server

SEND_MAIL = "send-mail"


def recipient(account: Account, topic: Topic) -> str | None:
    """None where the account has no address for such mail, or has turned it off."""
    return {
        Topic.VERIFICATION: account.unconfirmed_email,
        Topic.RESET: account.email,
        Topic.ANNOUNCEMENTS: account.email if account.mail_announcements else None,
        Topic.SUBMISSIONS: account.email if account.mail_submissions else None,
    }[topic]


def queue_mail(session: Session, account: Account, topic: Topic, subject: str, text: str, path: str = "") -> None:
    """Plain text, followed by a link to `path` on the site. Mail is not private: put no score and no case in it."""
    if recipient(account, topic) is None:
        return
    session.add(Mail(account_id=account.id, topic=topic, subject=subject, text=text, path=path))
    # One job sends all that is due.
    if not session.info.get(SEND_MAIL):
        session.info[SEND_MAIL] = True
        enqueue_for_server(session, SEND_MAIL, "")


def forget_mail(session: Session, account: Account, *topics: Topic) -> None:
    session.execute(delete(Mail).where(Mail.account_id == account.id, Mail.topic.in_(topics)))
