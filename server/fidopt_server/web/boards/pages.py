"""The home page, datasets' pages, and boards."""

import functools
import gzip
from importlib import metadata
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.boards.design import dataset_facts
from fidopt.boards.html import BoardPages, Listing, checked, plotly_script
from fidopt.boards.wording import counted
from fidopt.contracts.datasets import Descriptor
from fidopt_server.accounts.accounts import organises
from fidopt_server.boards.analysis import analyse_phase, analysis_html, group_board
from fidopt_server.boards.digests import digests_of
from fidopt_server.boards.progress import is_changing, still_running
from fidopt_server.boards.snapshots import Recent, Target, find_target, find_track, offered_tracks
from fidopt_server.challenges.announcements import latest_announcement
from fidopt_server.database.tables import CaseSetVersion, Challenge, Edition, Phase
from fidopt_server.refusals import NotFound
from fidopt_server.visibility import visible_to
from fidopt_server.web.access import Anyone, Organiser, TheSite
from fidopt_server.web.boards.cards import Card, phase_card, phase_cards, state_of
from fidopt_server.web.caching import CACHED, depends_on_dates
from fidopt_server.web.pages import is_for_archive, render

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

_PLOTLY = f"/assets/plotly-{metadata.version('plotly')}.js"
_pages: Recent[BoardPages] = Recent(32)
_bodies: Recent[Markup] = Recent(256)


async def _listing(
    sort: str = "", page: Annotated[int, Query(ge=1)] = 1, only: Literal["", "run", "predictions"] = ""
) -> Listing:
    return Listing(sort, page, only)


Listed = Annotated[Listing, Depends(_listing)]


@router.get("/")
def home(request: Request, site: TheSite, viewer: Anyone) -> HTMLResponse:
    with site.reading() as session:
        newest_first = session.scalars(select(Challenge).where(visible_to(viewer)).order_by(Challenge.id.desc())).all()
        challenges = [
            (challenge, cards)
            for challenge in sorted(newest_first, key=lambda challenge: challenge.is_benchmark)
            if (cards := phase_cards(session, challenge, viewer)) or not challenge.is_benchmark
        ]
        tracks = [
            Card(track.title, f"/tracks/{name}", counted(len(parts), "dataset"), remark=track.about or "")
            for name, (track, parts) in offered_tracks(session).items()
        ]
    return render(
        request, "boards/home.html", challenges=challenges, tracks=tracks, building_demo=site.is_building_demo
    )


@router.get("/datasets/{name}")
def dataset(name: str, request: Request, site: TheSite, viewer: Anyone) -> HTMLResponse:
    """A dataset that no board uses does not exist here."""
    using = select(Phase).join(Edition, Edition.id == Phase.edition_id).join(CaseSetVersion, Edition.case_set)
    using = using.where(Phase.challenge.has(visible_to(viewer)))
    with site.reading() as session:
        phases = session.scalars(using.where(CaseSetVersion.dataset == name, ~Phase.withdrawn).order_by(Phase.id)).all()
        versions = [phase.edition.case_set for phase in phases if phase.edition and phase.edition.case_set]
        if not versions:
            raise NotFound(f'No board uses a dataset "{name}". The home page lists the boards.')
        descriptor = Descriptor.model_validate(max(versions, key=lambda version: version.created_at).descriptor)
        cards = [phase_card(session, phase, viewer) for phase in phases]
    facts = dataset_facts(descriptor)
    return render(request, "boards/dataset.html", name=name, descriptor=descriptor, facts=facts, cards=cards)


@router.get("/c/{challenge}/{phase}", dependencies=CACHED)
def board(challenge: str, phase: str, listing: Listed, request: Request, site: TheSite, viewer: Anyone) -> HTMLResponse:
    with site.reading() as session:
        target = find_target(session, challenge, phase, viewer)
        is_organiser = organises(session, viewer, target.challenge.id)
        progress = _progress(session, target)
    return _board_page(request, target, listing, is_organiser, progress)


@router.get("/c/{challenge}/{phase}/digests")
def digests(challenge: str, phase: str, request: Request, site: TheSite, viewer: Anyone) -> HTMLResponse:
    with site.reading() as session:
        target = find_target(session, challenge, phase, viewer)
        found, is_organiser = digests_of(session, target), organises(session, viewer, target.challenge.id)
    return render(request, "boards/digests.html", target=target, digests=found, is_organiser=is_organiser)


@router.get("/tracks/{name}", dependencies=CACHED)
def track(name: str, listing: Listed, request: Request, site: TheSite, viewer: Anyone) -> HTMLResponse:
    with site.reading() as session:
        target = find_track(session, name, viewer)
        progress = _progress(session, target)
    return _board_page(request, target, listing, False, progress)


def _progress(session: Session, target: Target) -> dict[str, Any]:
    running = [(phase, still_running(session, phase)) for phase in target.phases]
    return {
        "running": [text if target.phase else f"{phase.settings.title}. {text}" for phase, text in running if text],
        "is_changing": any(is_changing(session, phase) for phase in target.phases),
        "announcement": latest_announcement(session, target.challenge.id),
    }


def _board_page(
    request: Request, target: Target, listing: Listing, is_organiser: bool, progress: dict[str, Any]
) -> HTMLResponse:
    shown, phase = target.shown, target.phase
    depends_on_dates(request, target.phases)
    listing, line_address = checked(listing, shown.board), "/submissions/" if is_organiser and phase else ""
    pages = _pages.get(shown.stamp, lambda: BoardPages(shown.board))
    if is_for_archive(request):
        body = pages.html(with_files=True)
    else:
        body = _bodies.get((shown.stamp, listing, line_address), lambda: pages.html(listing, line_address))
    return render(
        request,
        "boards/board.html",
        target=target,
        body=body,
        state=state_of(phase) if phase else "",
        is_organiser=is_organiser,
        plotly=_PLOTLY,
        **progress,
    )


@router.get("/c/{challenge}/{phase}/analysis")
def analysis(phase: str, request: Request, site: TheSite, organised: Organiser) -> HTMLResponse:
    analysed = analyse_phase(site, organised.account, organised.challenge.slug, phase)
    context = {"phase": analysed.phase, "board": analysed.analysis.board, "body": analysis_html(site, analysed)}
    return render(request, "boards/analysis.html", plotly=_PLOTLY, has_groups=bool(analysed.groups), **context)


@router.get("/c/{challenge}/{phase}/groups")
def groups(phase: str, request: Request, site: TheSite, organised: Organiser, group: str = "") -> HTMLResponse:
    analysed = analyse_phase(site, organised.account, organised.challenge.slug, phase)
    whole = analysed.board
    shown = group_board(site, analysed, group) if group else whole
    context = {"phase": analysed.phase, "board": shown, "groups": whole.groups}
    return render(
        request, "boards/groups.html", plotly=_PLOTLY, body=BoardPages(shown).html(None, "/submissions/"), **context
    )


@functools.cache
def _compressed_plotly() -> bytes:
    return gzip.compress(plotly_script(), compresslevel=5)


@router.get(_PLOTLY)
def plotly(_: Anyone) -> Response:
    headers = {"Content-Encoding": "gzip", "Cache-Control": "public, max-age=31536000, immutable"}
    return Response(_compressed_plotly(), headers=headers, media_type="text/javascript")
