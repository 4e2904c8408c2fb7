"""A board over several boards: a track of datasets, or a challenge's phases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fidopt.boards.board import STABILITY_NOTE, rank_shares
from fidopt.boards.bootstrap import central_interval
from fidopt.boards.ranking import places
from fidopt.boards.wording import listed
from fidopt.contracts.boards import Board, Combination, Heading, Line
from fidopt.contracts.datasets import Group

_JOIN: dict[str, Callable[..., np.ndarray]] = {"mean": np.mean, "median": np.median, "sum": np.sum}
_JOINED = "combined rank"
"""The key of the deciding column. No part's name has a space."""


@dataclass(frozen=True)
class Part:
    name: str
    board: Board
    owners: Sequence[str | None]
    """Of the ranked lines."""
    rank_draws: np.ndarray | None


@dataclass(frozen=True)
class _Competitor:
    line: Line
    positions: dict[str, list[int]]
    """Its lines on each part, the best first."""


def _competitors(parts: Sequence[Part], by_method: bool) -> list[_Competitor]:
    found: dict[tuple[str | None, str], _Competitor] = {}
    for part in parts:
        for position, (line, owner) in enumerate(zip(part.board.ranked, part.owners, strict=True)):
            whole_team = owner is not None and not by_method
            key = (owner, "" if whole_team else line.name)
            if key not in found:
                name, team = (line.team, "") if whole_team else (line.name, line.team)
                credit = Line(id=line.id, name=name, team=team, baseline=line.baseline, aggregates={})
                found[key] = _Competitor(credit, defaultdict(list))
            found[key].positions[part.name].append(position)
    return list(found.values())


def _line(competitor: _Competitor, parts: Sequence[Part]) -> Line:
    entered = [part for part in parts if part.name in competitor.positions]
    best = {part.name: part.board.ranked[competitor.positions[part.name][0]] for part in entered}
    missing = [part.board.title for part in parts if part.name not in best]
    failures = [line.failed_cases for line in best.values() if line.failed_cases is not None]
    update = {
        "aggregates": {name: {"mean": line.rank} for name, line in best.items()},
        "ranks": {name: line.rank for name, line in best.items()},
        "failed_cases": sum(failures) if failures else None,
        "reason": f"It has no ranked entry on {listed(missing, 'or')}." if missing else None,
    }
    return competitor.line.model_copy(update=update)


def _drawn_ranks(competitors: Sequence[_Competitor], parts: Sequence[Part], method: Combination) -> np.ndarray | None:
    by_part = [
        [part.rank_draws[:, competitor.positions[part.name]].min(axis=1) for competitor in competitors]
        for part in parts
        if part.rank_draws is not None
    ]
    return places(_JOIN[method](np.array(by_part, dtype=np.int32), axis=0).T) if len(by_part) == len(parts) else None


def combine(parts: Sequence[Part], method: Combination = "mean", *, by_method: bool = False) -> Board:
    """Joins each owner's best ranks. With `by_method`, an owner's entries of different names compete apart."""
    competitors = _competitors(parts, by_method)
    complete = [competitor for competitor in competitors if len(competitor.positions) == len(parts)]
    partial = [_line(competitor, parts) for competitor in competitors if len(competitor.positions) < len(parts)]
    lines = [_line(competitor, parts) for competitor in complete]
    scores = np.array([_JOIN[method](list(line.ranks.values())) for line in lines], dtype=float)
    draws = _drawn_ranks(complete, parts, method) if complete else None
    intervals = [None] * len(lines) if draws is None else list(map(tuple, central_interval(draws).tolist()))
    order = np.argsort(scores, kind="stable")
    ranks = places(scores).tolist()
    ranked = tuple(_placed(lines[index], ranks[index], float(scores[index]), intervals[index]) for index in order)
    who = "method's" if by_method else "team's"
    return Board(
        official=all(part.board.official for part in parts),
        rule=f"Ranked by the {method} of each {who} best rank on {listed([part.board.title for part in parts])}.",
        notes=(STABILITY_NOTE,) * (draws is not None) + ("Significance tests are on each part's own board.",),
        columns=(
            Heading(key=_JOINED, title=f"{method.title()} of ranks", order="asc", ranked=True, decimals=2),
            *(Heading(key=part.name, title=part.board.title, order="asc", ranked=False, decimals=0) for part in parts),
        ),
        ranked=ranked,
        unranked=tuple(partial),
        stability=rank_shares(None if draws is None else draws[:, order], ranked),
    )


def _placed(line: Line, rank: int, score: float, interval: tuple | None) -> Line:
    aggregates = {_JOINED: {"mean": round(score, 2)}} | line.aggregates
    ranks = {_JOINED: rank} | line.ranks
    return line.model_copy(update={"rank": rank, "rank_interval": interval, "aggregates": aggregates, "ranks": ranks})


def coverage_notes(parts: int, track: Group) -> tuple[str, ...]:
    if parts == len(track.datasets):
        return ()
    return (f"It covers {parts} of the track's {len(track.datasets)} datasets. The rest are missing or unofficial.",)
