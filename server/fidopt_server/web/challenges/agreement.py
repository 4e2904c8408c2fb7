"""Reading and accepting a challenge's data-use agreement."""

from typing import Annotated

from fastapi import APIRouter, Body, Form, Request, Response

from fidopt.contracts.organising import AgreementView
from fidopt_server.challenges.agreements import accept_agreement, accepted_at, find_agreement
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.challenges.pages import render_public
from fidopt_server.web.pages import redirect

router = APIRouter(tags=["submissions"])

_API, _PAGE = "/api/v1/challenges/{challenge}/agreement", "/agreement/{challenge}"


@router.get(_API)
def read_agreement(challenge: str, site: TheSite, viewer: Anyone, sha256: str | None = None) -> AgreementView:
    """The current text, or the earlier one with this SHA-256, and when you accepted it."""
    with site.reading() as session:
        text = find_agreement(session, find_challenge(session, challenge), sha256)
        return AgreementView(markdown=text.markdown, sha256=text.sha256, accepted_at=accepted_at(session, text, viewer))


@router.post(_API, status_code=204)
def accept(challenge: str, sha256: Annotated[str, Body(embed=True)], site: TheSite, viewer: SignedIn) -> None:
    """Accepts the text that you have read, named by its SHA-256."""
    with site.writing() as session:
        accept_agreement(session, find_challenge(session, challenge), viewer, sha256)


@router.get(_PAGE, include_in_schema=False)
def agreement_page(challenge: str, request: Request, site: TheSite, viewer: Anyone, sha256: str = "") -> Response:
    agreement = read_agreement(challenge, site, viewer, sha256)
    with site.reading() as session:
        found = find_challenge(session, challenge)
        return render_public(request, session, "agreement", found, viewer, agreement=agreement, is_named=bool(sha256))


@router.post(_PAGE, include_in_schema=False)
def accept_from_page(challenge: str, sha256: Annotated[str, Form()], site: TheSite, viewer: SignedIn) -> Response:
    accept(challenge, sha256, site, viewer)
    return redirect(f"/c/{challenge}", "You have accepted the agreement.")
