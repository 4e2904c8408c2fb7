"""What organisers tell a challenge's participants, on its pages and by mail."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fidopt.contracts.organising import AnnouncementRequest
from fidopt_server.accounts.audit import audit
from fidopt_server.accounts.mail import queue_mail
from fidopt_server.challenges.members import members
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.database.tables import Account, Announcement, Challenge, Role, Topic
from fidopt_server.refusals import NotFound


def announcements_of(session: Session, challenge_id: int, most: int = 200) -> Sequence[Announcement]:
    """The newest first."""
    listed = select(Announcement).filter_by(challenge_id=challenge_id)
    return session.scalars(listed.order_by(Announcement.created_at.desc()).limit(most)).all()


def latest_announcement(session: Session, challenge_id: int) -> Announcement | None:
    return next(iter(announcements_of(session, challenge_id, 1)), None)


def announce(session: Session, organiser: Account, challenge: Challenge, request: AnnouncementRequest) -> Announcement:
    """Sending the latest one again changes nothing, so a repeated request mails nobody twice."""
    lock_quotas(session, challenge.id)
    latest = latest_announcement(session, challenge.id)
    if latest and (latest.title, latest.markdown) == (request.title, request.markdown):
        return latest
    session.add(announcement := Announcement(challenge_id=challenge.id, **request.model_dump()))
    session.flush()
    audit(session, challenge.id, organiser, f"Announced: {request.title}")
    subject, path = f"{challenge.settings.title}: {request.title}", f"/announcements/{challenge.slug}"
    readers = [Role.ORGANISER] if challenge.is_draft else [Role.ORGANISER, Role.PARTICIPANT]
    for account, membership in members(session, challenge):
        # An organiser can add any account, and that must not let them mail it.
        if membership.role in readers and not membership.unconfirmed:
            queue_mail(session, account, Topic.ANNOUNCEMENTS, subject, request.markdown, path)
    return announcement


def delete_announcement(session: Session, organiser: Account, challenge: Challenge, announcement_id: str) -> None:
    chosen = delete(Announcement).filter_by(challenge_id=challenge.id, id=announcement_id)
    if (title := session.scalar(chosen.returning(Announcement.title))) is None:
        raise NotFound(f"{challenge.slug} has no such announcement.")
    audit(session, challenge.id, organiser, f"Deleted the announcement: {title}")
