"""Reads stored boards: a phase's, a challenge's combined board, or a track of the benchmark."""

import hashlib
import io
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from fidopt.boards.combining import Part, combine, coverage_notes
from fidopt.contracts.boards import Board, Combination, Line
from fidopt.contracts.challenges import BENCHMARK, CombinedBoard
from fidopt.contracts.datasets import Group
from fidopt.contracts.submissions import Standing
from fidopt.corpus.catalogue import load_tracks
from fidopt_server.challenges.queries import find_challenge, phases_of
from fidopt_server.database.tables import Account, Challenge, Phase, Snapshot, State, Submission
from fidopt_server.refusals import NotFound
from fidopt_server.visibility import is_withheld

T = TypeVar("T")

BLIND = "Scores and ranks stay hidden until the organisers release them."

_PHASE = select(Phase).join(Challenge).options(joinedload(Phase.challenge), joinedload(Phase.edition).joinedload("*"))


class Recent(Generic[T]):
    """Unlike `functools.lru_cache`, it makes a missing value once however many readers ask at the same moment."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._making = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if (value := self._values.get(key)) is not None:
            return value
        with self._making:
            if key not in self._values:
                self._values[key] = make()
                if len(self._values) > self._size:
                    self._values.popitem(last=False)
            return self._values[key]


_boards: Recent[Board] = Recent(32)
_combined_boards: Recent[Board] = Recent(16)


@dataclass(frozen=True)
class Shown:
    board: Board
    stamp: str
    """Equal stamps mean equal boards."""
    withheld: bool = False


def _nothing(title: str, withheld: bool) -> Shown:
    return Shown(Board(title=title, notes=(BLIND,) * withheld), f"nothing/{withheld}/{title}", withheld)


def _stamp(session: Session, phase: Phase) -> str | None:
    return session.scalar(select(Snapshot.stamp).where(Snapshot.phase_id == phase.id))


def show_phase(session: Session, phase: Phase, viewer: Account | None) -> Shown:
    def load() -> Board:
        return Board.model_validate_json(
            session.execute(select(Snapshot.board).filter_by(phase_id=phase.id)).scalar_one()
        )

    withheld = is_withheld(session, phase, viewer)
    stamp = None if withheld else _stamp(session, phase)
    return Shown(_boards.get(stamp, load), stamp) if stamp else _nothing(phase.settings.title, withheld)


def phase_board(session: Session, phase: Phase, viewer: Account | None) -> Board:
    return show_phase(session, phase, viewer).board


def podium_of(session: Session, phase: Phase, viewer: Account | None) -> tuple[Board, int] | None:
    """The board's first lines, and how many it ranks. None when it is withheld or not yet made."""
    found = session.execute(select(Snapshot.podium, Snapshot.entries).filter_by(phase_id=phase.id)).first()
    if found is None or is_withheld(session, phase, viewer):
        return None
    return Board.model_validate(found.podium), found.entries


def standing_of(session: Session, submission: Submission, viewer: Account | None) -> tuple[Board, Line | None] | None:
    """None while the snapshot is stale. The line is None when the board does not hold the submission."""
    revisions = select(Snapshot.revision, Phase.board_revision).join(Phase).where(Phase.id == submission.phase_id)
    found = session.execute(revisions).first()
    if not submission.phase.withdrawn and (found is None or found.revision != found.board_revision):
        return None
    board = phase_board(session, submission.phase, viewer)
    return board, next((line for line in (*board.ranked, *board.unranked) if line.id == submission.id), None)


def show_combined(
    session: Session,
    phases: Sequence[Phase],
    viewer: Account | None,
    heading: Board,
    method: Combination,
    *,
    by_method: bool,
) -> Shown:
    """`heading` gives the title, the summary and any further notes."""

    def make() -> Board:
        board = combine([_part(session, phase) for phase in phases], method, by_method=by_method)
        return board.model_copy(
            update={"title": heading.title, "summary": heading.summary, "notes": (*board.notes, *heading.notes)}
        )

    withheld = any(is_withheld(session, phase, viewer) for phase in phases)
    stamps = [_stamp(session, phase) for phase in phases]
    if withheld or not stamps or None in stamps:
        return _nothing(heading.title, withheld)
    made_of = repr((stamps, heading.title, heading.summary, heading.notes, method, by_method))
    stamp = hashlib.sha256(made_of.encode()).hexdigest()
    return Shown(_combined_boards.get(stamp, make), stamp)


def _part(session: Session, phase: Phase) -> Part:
    # One statement, so that all three come from one snapshot.
    stored = session.execute(
        select(Snapshot.board, Snapshot.owners, Snapshot.rank_draws).filter_by(phase_id=phase.id)
    ).one()
    board = Board.model_validate_json(stored.board)
    draws = np.load(io.BytesIO(stored.rank_draws)) if stored.rank_draws else None
    return Part(phase.slug, board, [stored.owners[line.id] for line in board.ranked], draws)


def standing(session: Session, submission: Submission, viewer: Account) -> Standing:
    if submission.state is not State.SCORED:
        return Standing(pending=False, reason="it has not been scored")
    if not submission.on_hidden_cases:
        return Standing(pending=False, reason="it is a try-out")
    if submission.phase.is_blind:
        return Standing(pending=False, reason="the phase is blind, and its scores are hidden until they are released")
    if not submission.published:
        return Standing(pending=False, reason="an organiser has not published it yet")
    found = standing_of(session, submission, viewer)
    if found is None or found[1]:
        return Standing(pending=found is None, line=found[1] if found else None)
    shown = submission.phase.settings.leaderboard.show
    if submission.phase.frozen_at or shown == "all":
        return Standing(pending=False, reason="it is not on the current leaderboard")
    return Standing(pending=False, reason=f"the leaderboard shows only each team's {shown} entry")


@dataclass(frozen=True)
class Target:
    challenge: Challenge
    slug: str
    shown: Shown
    phase: Phase | None = None
    parts: tuple[Phase, ...] = ()
    """Of a combined board or a track."""

    @property
    def phases(self) -> tuple[Phase, ...]:
        return (self.phase,) if self.phase else self.parts


def find_target(session: Session, challenge_slug: str, slug: str, viewer: Account | None) -> Target:
    phase = session.scalar(_PHASE.where(Challenge.slug == challenge_slug, Phase.slug == slug, ~Phase.withdrawn))
    if phase is not None:
        return Target(phase.challenge, slug, show_phase(session, phase, viewer), phase)
    challenge = find_challenge(session, challenge_slug)
    if slug in challenge.combined:
        return _combined(session, challenge, CombinedBoard.model_validate(challenge.combined[slug]), viewer)
    if challenge.is_benchmark and slug in load_tracks():
        return find_track(session, slug, viewer)
    raise NotFound(f'There is no board "{challenge_slug}/{slug}". The home page lists them.')


def _combined(session: Session, challenge: Challenge, combined: CombinedBoard, viewer: Account | None) -> Target:
    by_slug = {phase.slug: phase for phase in phases_of(session, challenge.id)}
    parts = tuple(by_slug[slug] for slug in combined.phases)
    shown = show_combined(session, parts, viewer, Board(title=combined.title), combined.method, by_method=False)
    return Target(challenge, combined.slug, shown, parts=parts)


def offered_tracks(session: Session) -> dict[str, tuple[Group, tuple[Phase, ...]]]:
    """The tracks of which the benchmark has an official dataset, each with those datasets' phases."""
    listed = select(Phase, Snapshot.podium).join(Challenge).join(Snapshot)
    rows = session.execute(listed.where(Challenge.slug == BENCHMARK, ~Phase.withdrawn))
    official = {phase.slug: phase for phase, podium in rows if podium["official"]}
    return {
        name: (track, parts)
        for name, track in load_tracks().items()
        if (parts := tuple(official[dataset] for dataset in track.datasets if dataset in official))
    }


def find_track(session: Session, name: str, viewer: Account | None) -> Target:
    found = offered_tracks(session).get(name)
    if found is None:
        raise NotFound(f'This server has no official dataset of a track "{name}". The home page lists its tracks.')
    track, parts = found
    heading = Board(title=track.title, summary=track.about or "", notes=coverage_notes(len(parts), track))
    shown = show_combined(session, parts, viewer, heading, "mean", by_method=True)
    return Target(parts[0].challenge, name, shown, parts=parts)
