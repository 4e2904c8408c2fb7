"""Takes a person's name off the stored boards. A frozen board is never ranked again, so it is edited in place."""

from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.boards import wording
from fidopt.contracts.boards import Board, Line
from fidopt.contracts.scoring import Column
from fidopt_server.boards.building import links_of, set_board
from fidopt_server.challenges.queries import lock_phase
from fidopt_server.database.tables import Account, Snapshot, Submission


def rename_on_boards(session: Session, account: Account, old_name: str) -> None:
    """In the transaction that changed them: shows the account's new name, and its entries' names, comments and links.

    Every rank and score stays.
    """
    entries = {each.id: each for each in session.scalars(select(Submission).filter_by(account_id=account.id))}
    for phase_id in sorted({each.phase_id for each in entries.values()}):
        # A refresh that has already read the old name then knows that it is stale.
        lock_phase(session, phase_id).board_revision += 1
        if snapshot := session.get(Snapshot, phase_id, populate_existing=True):
            set_board(snapshot, _renamed(Board.model_validate_json(snapshot.board), entries, old_name, account.name))


def _renamed(board: Board, entries: Mapping[str, Submission], old_name: str, new_name: str) -> Board:
    def credited(line: Line) -> Line:
        if (entry := entries.get(line.id)) is None:
            return line
        team = new_name if line.team == old_name else line.team
        return line.model_copy(
            update={"team": team, "name": entry.name, "comment": entry.comment, "links": links_of(entry)}
        )

    ranked, verdict = tuple(map(credited, board.ranked)), board.verdict
    if board.comparison and wording.distinct_names(ranked) != wording.distinct_names(board.ranked):
        verdict = tuple(wording.verdict(board.comparison, ranked, _ranked_columns(board)))
    # A record has no id, and may be of an entry that a later one has replaced on the board.
    names = {entry.created_at: entry.name for entry in entries.values()}
    records = tuple(each.model_copy(update={"name": names.get(each.time, each.name)}) for each in board.records)
    unranked = tuple(map(credited, board.unranked))
    return board.model_copy(update={"ranked": ranked, "unranked": unranked, "verdict": verdict, "records": records})


def _ranked_columns(board: Board) -> list[Column]:
    """From the board itself, since the phase's settings may have changed since it was frozen."""
    scores = board.ranked[0].aggregates
    return [
        Column(title=each.title, path=f"aggregates.{each.key}.{'value' if 'value' in scores[each.key] else 'mean'}")
        for each in board.columns
        if each.ranked
    ]
