"""An organiser's decisions about a board: its entries, its release, its edition and its end."""

from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.editions import (
    edition_hindrances,
    is_rescored,
    next_edition,
    rescoring_left,
    switch_edition,
)
from fidopt_server.challenges.members import current_teams
from fidopt_server.challenges.queries import GRACE, lock_phase
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, Phase, Purpose, State, Submission
from fidopt_server.refusals import Conflict, NotFound
from fidopt_server.wording import moment

Decision = Literal["release", "freeze", "unfreeze"]


def decide(session: Session, account: Account, phase: Phase, decision: Decision) -> None:
    """Making a decision twice changes nothing."""
    lock_quotas(session, phase.challenge_id)  # So that no submission arrives, and no team changes, during a freeze.
    phase = lock_phase(session, phase.id)
    match decision:
        case "release" if phase.is_blind:
            phase.released_at, done = now(), "released the scores"
        case "freeze" if not phase.frozen_at:
            _require_ended(session, phase)
            phase.frozen_at, phase.is_open, done = now(), False, "froze the board"
            phase.frozen_teams = current_teams(session, phase.challenge_id)
        case "unfreeze" if phase.frozen_at:
            phase.frozen_at, done = None, "unfroze the board"
        case _:
            return
    phase.settled = False
    phase.board_revision += 1
    audit(session, phase.challenge_id, account, f"{phase.slug}: {done}.")


def _require_ended(session: Session, phase: Phase) -> None:
    closes_at = phase.settings.submission.closes_at
    if phase.settings.open and not (closes_at and closes_at < now()):
        raise Conflict(f"{phase.slug} is not closed. Close it, or wait for its closing date, and then freeze it.")
    if closes_at and closes_at < now() <= closes_at + GRACE:
        raise Conflict(
            f"An upload that was complete by the deadline can still be submitted to {phase.slug} "
            f"until {moment(closes_at + GRACE)}. Freeze the board after that."
        )
    unfinished = select(Submission.id).where(
        Submission.phase_id == phase.id,
        Submission.purpose.in_([Purpose.SCORED, Purpose.BASELINE]),
        Submission.state.in_([state for state in State if not state.is_final]),
    )
    if session.scalar(unfinished.limit(1)) or (phase.edition and rescoring_left(session, phase.edition)):
        raise Conflict(f"Submissions to {phase.slug} are still being scored. Wait for them, or cancel them.")
    if phase.next_edition_id:
        raise Conflict(f"A new edition of {phase.slug} is waiting. Switch to it, or undo the change of settings.")


def switch_board(session: Session, account: Account, phase: Phase, edition_id: int) -> None:
    """The id makes sure that the board goes to the edition whose preview was seen."""
    phase = lock_phase(session, phase.id)
    if phase.edition_id == edition_id:
        return
    coming = next_edition(session, phase)
    if coming is None or coming.id != edition_id or phase.frozen_at:
        raise Conflict(f"Edition {edition_id} is not the next edition of {phase.slug}. Look at the preview again.")
    if hindrances := [each.text for each in edition_hindrances(session, phase, coming)]:
        raise Conflict.listing("The board cannot switch yet:", hindrances)
    if not is_rescored(session, coming):
        raise Conflict("Entries are still being rescored. Switch when the preview appears.")
    switch_edition(session, account, phase, coming)


def set_published(session: Session, account: Account, phase: Phase, submission_id: str | None, published: bool) -> None:
    """Without an id, every scored entry."""
    entries = select(Submission).where(Submission.phase_id == phase.id, Submission.purpose == Purpose.SCORED)
    chosen = Submission.id == submission_id if submission_id else Submission.state == State.SCORED
    submissions = session.scalars(entries.where(chosen).order_by(Submission.id).with_for_update(key_share=True)).all()
    if submission_id and not submissions:
        raise NotFound(f'{phase.slug} has no entry "{submission_id}".')
    phase = lock_phase(session, phase.id)
    if phase.frozen_at:
        raise Conflict(f"The board of {phase.slug} is frozen. Unfreeze it first.")
    for submission in submissions:
        if submission.published != published:
            submission.published = published
            verb = "published" if published else "unpublished"
            audit(session, phase.challenge_id, account, f"{phase.slug}: {verb} {submission.name} ({submission.id}).")
    phase.board_revision += 1
