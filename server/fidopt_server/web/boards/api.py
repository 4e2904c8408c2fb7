"""Boards as JSON and CSV, and the organisers' exports."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from fidopt.boards.exports import board_csv, board_latex, groups_csv, pairs_csv
from fidopt.contracts.boards import Board
from fidopt.contracts.digests import Digests
from fidopt_server.boards.analysis import analyse_phase, analysis_csv, analysis_report, group_board
from fidopt_server.boards.digests import digests_of
from fidopt_server.boards.snapshots import Recent, Shown, find_target
from fidopt_server.database.tables import Account
from fidopt_server.site import Site
from fidopt_server.visibility import require_group_boards
from fidopt_server.web.access import Anyone, Organiser, TheSite
from fidopt_server.web.caching import CACHED
from fidopt_server.web.pages import attachment

router = APIRouter(prefix="/api/v1/challenges/{challenge}/phases/{phase}", tags=["leaderboards"])

BoardName = Annotated[str, Path(description="A phase, a combined board or, in `benchmark`, a track.")]
OneGroup = Annotated[str | None, Query(max_length=500, description="For organisers: one subgroup, as COLUMN=VALUE.")]
_encoded: Recent[bytes] = Recent(16)


def _shown(site: Site, challenge: str, name: str, viewer: Account | None) -> Shown:
    with site.reading() as session:
        return find_target(session, challenge, name, viewer).shown


def _whole(text: str) -> Iterator[bytes]:
    yield text.encode(errors="replace")


@router.get("/board", response_model=Board, dependencies=CACHED)
def board(challenge: str, phase: BoardName, site: TheSite, viewer: Anyone, group: OneGroup = None) -> Response:
    """The ranked entries in order, and the unranked ones with their reasons. A blind board has neither."""
    if group is not None:
        with site.reading() as session:
            organiser = require_group_boards(session, find_target(session, challenge, phase, viewer).challenge, viewer)
        narrowed = group_board(site, analyse_phase(site, organiser, challenge, phase), group)
        return Response(narrowed.model_dump_json(), media_type="application/json")
    shown = _shown(site, challenge, phase, viewer)
    content = _encoded.get((shown.stamp, "json"), lambda: shown.board.model_dump_json().encode())
    return Response(content, media_type="application/json")


@router.get("/board.csv", response_class=StreamingResponse)
def board_as_csv(challenge: str, phase: BoardName, site: TheSite, viewer: Anyone) -> StreamingResponse:
    """A row for each entry."""
    shown = _shown(site, challenge, phase, viewer)
    content = _encoded.get((shown.stamp, "csv"), lambda: board_csv(shown.board).encode())
    return attachment(iter([content]), f"{phase}.csv")


@router.get("/board.tex", response_class=StreamingResponse)
def board_as_latex(challenge: str, phase: BoardName, site: TheSite, viewer: Anyone) -> StreamingResponse:
    """The ranked columns, as a table for LaTeX's booktabs."""
    shown = _shown(site, challenge, phase, viewer)
    content = _encoded.get((shown.stamp, "tex"), lambda: board_latex(shown.board).encode())
    return attachment(iter([content]), f"{phase}.tex")


@router.get("/digests")
def digests(challenge: str, phase: str, site: TheSite, viewer: Anyone) -> Digests:
    """The SHA-256 of the cases, the evaluator and the image of each entry on the board. A blind board has none."""
    with site.reading() as session:
        return digests_of(session, find_target(session, challenge, phase, viewer))


@router.get("/cases.csv", response_class=StreamingResponse)
def cases(phase: str, site: TheSite, organised: Organiser) -> StreamingResponse:
    """A row for each published entry, case, structure and metric."""
    return attachment(
        analysis_csv(site, analyse_phase(site, organised.account, organised.challenge.slug, phase)),
        f"{phase}-cases.csv",
    )


@router.get("/pairs.csv", response_class=StreamingResponse)
def pairs(phase: str, site: TheSite, organised: Organiser) -> StreamingResponse:
    """The p-value of each paired test, before and after Holm's correction."""
    return attachment(
        _whole(pairs_csv(analyse_phase(site, organised.account, organised.challenge.slug, phase).analysis)),
        f"{phase}-pairs.csv",
    )


@router.get("/groups.csv", response_class=StreamingResponse)
def groups(phase: str, site: TheSite, organised: Organiser) -> StreamingResponse:
    """A row for each ranked entry, subgroup and ranked metric, however small the subgroup."""
    analysed = analyse_phase(site, organised.account, organised.challenge.slug, phase)
    return attachment(_whole(groups_csv(analysed.board)), f"{phase}-groups.csv")


@router.get("/report.html", response_class=StreamingResponse)
def report(phase: str, site: TheSite, organised: Organiser) -> StreamingResponse:
    """One self-contained file: the design, the versions, the board, single cases and the changes to the rules."""
    return attachment(
        _whole(analysis_report(site, analyse_phase(site, organised.account, organised.challenge.slug, phase))),
        f"{phase}-report.html",
    )
