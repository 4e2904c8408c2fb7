"""The audit log: what was changed, and who viewed hidden data."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, AuditEvent
from fidopt_server.site import Site

_ONE_VIEW = timedelta(minutes=10)
"""A page's pictures and reloads within this time are logged as one view."""


def audit(session: Session, challenge_id: int | None, account: Account | None, action: str) -> None:
    session.add(AuditEvent(challenge_id=challenge_id, account_id=account.id if account else None, action=action))


def record_view(site: Site, challenge_id: int, viewer: Account, what: str) -> None:
    action = f"Viewed {what}."
    same = select(AuditEvent.id).filter_by(challenge_id=challenge_id, account_id=viewer.id, action=action)
    with site.reading() as session:
        is_recorded = session.scalar(same.where(AuditEvent.created_at > now() - _ONE_VIEW).limit(1)) is not None
    if not is_recorded:
        with site.writing() as session:
            audit(session, challenge_id, viewer, action)
