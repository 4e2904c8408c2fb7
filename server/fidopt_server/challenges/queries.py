"""Finds challenges and phases."""

from copy import deepcopy
from datetime import timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fidopt_server.database.base import Document
from fidopt_server.database.tables import Account, Challenge, Membership, Phase
from fidopt_server.refusals import NotFound

GRACE = timedelta(minutes=5)
"""An upload that is complete by the deadline may be submitted for this long after its last chunk arrived."""


def no_such_challenge(slug: str) -> NotFound:
    return NotFound(f'There is no challenge "{slug}". The home page lists them. To see your own drafts, sign in.')


def find_challenge(session: Session, slug: str) -> Challenge:
    challenge = session.scalar(select(Challenge).where(Challenge.slug == slug))
    if challenge is None:
        raise no_such_challenge(slug)
    return challenge


def find_phase(session: Session, challenge_slug: str, slug: str) -> Phase:
    phase = session.scalar(select(Phase).join(Challenge).where(Challenge.slug == challenge_slug, Phase.slug == slug))
    if phase is None or phase.withdrawn:
        raise NotFound(f'There is no phase "{challenge_slug}/{slug}". The home page lists them.')
    return phase


def lock_phase(session: Session, phase_id: int) -> Phase:
    # `key_share` leaves rows that point at the phase free to be inserted meanwhile.
    return session.get_one(Phase, phase_id, with_for_update={"key_share": True}, populate_existing=True)


def phases_of(session: Session, challenge_id: int) -> list[Phase]:
    listed = select(Phase).where(Phase.challenge_id == challenge_id, ~Phase.withdrawn)
    return list(session.scalars(listed.order_by(Phase.position, Phase.slug)))


def challenge_document(session: Session, challenge: Challenge) -> Document:
    """Its whole `challenge.yml`, as a copy that may be edited."""
    phases = [phase.document for phase in phases_of(session, challenge.id)]
    return deepcopy(challenge.document | {"phases": phases, "combined_boards": list(challenge.combined.values())})


def team_id_of(session: Session, account: Account, challenge_id: int) -> int | None:
    membership = session.get(Membership, (challenge_id, account.id))
    return membership.team_id if membership else None


def mark_board_stale(session: Session, phase_id: int) -> None:
    session.execute(update(Phase).where(Phase.id == phase_id).values(board_revision=Phase.board_revision + 1))
