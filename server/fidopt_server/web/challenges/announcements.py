"""Reading, posting and deleting announcements."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fidopt.contracts.documents import parse_document
from fidopt.contracts.organising import AnnouncementRequest, AnnouncementView
from fidopt_server.challenges.announcements import announce, announcements_of, delete_announcement
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.web.access import Anyone, Organiser, TheSite
from fidopt_server.web.challenges.pages import render_public
from fidopt_server.web.pages import redirect
from fidopt_server.web.rates import ANNOUNCEMENTS, spend

router = APIRouter(tags=["organising"])

_API, _PAGE = "/api/v1/challenges/{challenge}/announcements", "/announcements/{challenge}"
Text = Annotated[str, Form()]


@router.get(_API)
def list_announcements(challenge: str, site: TheSite, _: Anyone) -> list[AnnouncementView]:
    """The newest first."""
    with site.reading() as session:
        found = announcements_of(session, find_challenge(session, challenge).id)
    return [AnnouncementView.model_validate(each, from_attributes=True) for each in found]


@router.post(_API)
def post(body: AnnouncementRequest, request: Request, site: TheSite, organiser: Organiser) -> AnnouncementView:
    """Shows it on the challenge's pages, and mails it to the members who want such mail."""
    spend(request, ANNOUNCEMENTS, organiser.challenge.id)
    with site.writing() as session:
        announcement = announce(session, organiser.account, organiser.challenge, body)
    return AnnouncementView.model_validate(announcement, from_attributes=True)


@router.delete(f"{_API}/{{announcement}}", status_code=204)
def remove(announcement: str, site: TheSite, organiser: Organiser) -> None:
    """Takes it off the pages. Its mail has gone already."""
    with site.writing() as session:
        delete_announcement(session, organiser.account, organiser.challenge, announcement)


@router.get(_PAGE, include_in_schema=False)
def announcements_page(challenge: str, request: Request, site: TheSite, viewer: Anyone) -> Response:
    with site.reading() as session:
        found = find_challenge(session, challenge)
        context = {"announcements": announcements_of(session, found.id), "sends_mail": site.settings.sends_mail}
        return render_public(request, session, "announcements", found, viewer, **context)


@router.post(_PAGE, include_in_schema=False)
def post_from_page(request: Request, site: TheSite, organiser: Organiser, title: Text, markdown: Text = "") -> Response:
    written = {"title": title, "markdown": markdown.replace("\r\n", "\n")}
    post(parse_document(AnnouncementRequest, written, "The announcement"), request, site, organiser)
    return redirect(request.url.path)


@router.post(f"{_PAGE}/delete", include_in_schema=False)
def delete_from_page(announcement: Text, site: TheSite, organiser: Organiser) -> Response:
    remove(announcement, site, organiser)
    return redirect(_PAGE.format(challenge=organiser.challenge.slug))
