"""A challenge's boards at a glance."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from fidopt.boards import wording
from fidopt.boards.wording import counted
from fidopt.contracts.boards import Board
from fidopt_server.boards.progress import is_changing, still_running
from fidopt_server.boards.snapshots import BLIND, podium_of
from fidopt_server.challenges.queries import phases_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, Challenge, Phase
from fidopt_server.submissions.eligibility import why_closed


@dataclass(frozen=True)
class Card:
    title: str
    address: str
    about: str
    state: str = ""
    column: str = ""
    leaders: tuple[tuple[int | None, str, str], ...] = ()
    """The first lines' ranks, names and main scores."""
    remark: str = ""
    running: str = ""
    is_changing: bool = False


def state_of(phase: Phase) -> str:
    if phase.frozen_at:
        return "Final"
    return "Closed" if why_closed(phase, now()) else "Open"


def phase_cards(session: Session, challenge: Challenge, viewer: Account | None) -> list[Card]:
    phases = phases_of(session, challenge.id)
    titles = {phase.slug: phase.settings.title for phase in phases}
    combined = [
        Card(board.title, f"/c/{challenge.slug}/{board.slug}", "Combined board", remark=_joins(titles, board.phases))
        for board in challenge.combined_boards
    ]
    return [phase_card(session, phase, viewer) for phase in phases] + combined


def _joins(titles: dict[str, str], slugs: tuple[str, ...]) -> str:
    return " · ".join(titles[slug] for slug in slugs)


def phase_card(session: Session, phase: Phase, viewer: Account | None) -> Card:
    board, entries = podium_of(session, phase, viewer) or (Board(), 0)
    cases = phase.edition.case_set if phase.edition else None
    about = [cases.task.title() if cases.task else "", counted(cases.count, "case")] if cases else []
    about += [counted(entries, "entry", "entries") if entries else "", "" if board.official else "unofficial"]
    main = board.columns[0] if board.ranked else None
    return Card(
        title=phase.settings.title,
        address=f"/c/{phase.target}",
        about=" · ".join(filter(None, about)),
        state=state_of(phase),
        column=f"{wording.titled(main)} {wording.arrow(main)}" if main else "",
        leaders=tuple(
            (line.rank, line.name, wording.number(line.aggregates[main.key]["mean"], main.decimals))
            for line in board.ranked
            if main
        ),
        remark=BLIND if phase.is_blind else "" if entries else "No entry is ranked yet.",
        running=still_running(session, phase),
        is_changing=is_changing(session, phase),
    )
