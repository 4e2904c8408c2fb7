"""What participants see of a challenge: its phases, its pages and its teams."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from sqlalchemy.orm import Session

from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.agreements import must_accept
from fidopt_server.challenges.announcements import latest_announcement
from fidopt_server.challenges.members import (
    create_team,
    join_challenge,
    join_team,
    leave_team,
    membership_of,
    teams_of,
    why_not_admitted,
)
from fidopt_server.challenges.queries import find_challenge, phases_of
from fidopt_server.database.tables import Account, Challenge
from fidopt_server.refusals import NotFound
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.boards.cards import phase_cards
from fidopt_server.web.pages import redirect, render

router = APIRouter(include_in_schema=False)


def render_public(
    request: Request, session: Session, template: str, challenge: Challenge, viewer: Account | None, **context: Any
) -> Response:
    settings = challenge.settings
    announcement, manages = latest_announcement(session, challenge.id), organises(session, viewer, challenge.id)
    tabs = [(f"/c/{challenge.slug}", "Overview")]
    tabs += [(f"/pages/{challenge.slug}/{page.slug}", page.title) for page in settings.pages]
    tabs += [(f"/announcements/{challenge.slug}", "Announcements")] * bool(announcement or manages)
    tabs += [(f"/agreement/{challenge.slug}", "Agreement")] * bool(settings.agreement.strip())
    tabs += [(f"/teams/{challenge.slug}", "Teams")] * (settings.team_size > 1)
    shared = {
        "challenge": challenge,
        "settings": settings,
        "tabs": tabs,
        "membership": membership_of(session, viewer, challenge),
        "not_admitted": why_not_admitted(session, viewer, challenge) if viewer else None,
        "manages": manages,
        "announcement": announcement,
        "must_accept": viewer and must_accept(session, challenge, viewer),
    }
    return render(request, f"challenges/{template}.html", **shared, **context)


@router.get("/c/{challenge}")
def show_challenge(challenge: str, request: Request, site: TheSite, viewer: Anyone) -> Response:
    with site.reading() as session:
        found = find_challenge(session, challenge)
        phases, cards = phases_of(session, found.id), phase_cards(session, found, viewer)
        dates = [
            (moment, f"{phase.settings.title} {event}")
            for phase in phases
            for event in ("opens", "closes")
            if (moment := getattr(phase.settings.submission, f"{event}_at"))
        ]
        running = [phase for phase in phases if phase.settings.open and not phase.frozen_at]
        return render_public(
            request, session, "challenge", found, viewer, cards=cards, dates=sorted(dates), running=running
        )


@router.post("/c/{challenge}")
def join(challenge: str, request: Request, site: TheSite, account: SignedIn) -> Response:
    with site.writing() as session:
        join_challenge(session, account, find_challenge(session, challenge))
    return redirect(request.url.path)


@router.get("/pages/{challenge}/{page}")
def show_page(challenge: str, page: str, request: Request, site: TheSite, viewer: Anyone) -> Response:
    with site.reading() as session:
        found = find_challenge(session, challenge)
        chosen = next((each for each in found.settings.pages if each.slug == page), None)
        if chosen is None:
            raise NotFound(f'{found.slug} has no page "{page}".')
        return render_public(request, session, "page", found, viewer, page=chosen)


@router.get("/teams/{challenge}")
def show_teams(challenge: str, request: Request, site: TheSite, viewer: Anyone) -> Response:
    with site.reading() as session:
        found = find_challenge(session, challenge)
        return render_public(request, session, "teams", found, viewer, teams=teams_of(session, found))


@router.post("/teams/{challenge}")
def change_team(
    challenge: str,
    request: Request,
    site: TheSite,
    account: SignedIn,
    action: Annotated[Literal["create", "join", "leave"], Form()],
    name: Annotated[str, Form()] = "",
    invitation: Annotated[str, Form()] = "",
) -> Response:
    with site.writing() as session:
        found = find_challenge(session, challenge)
        if action == "create":
            create_team(session, account, found, name)
        elif action == "join":
            join_team(session, account, found, invitation)
        else:
            leave_team(session, account, found)
    return redirect(request.url.path)
