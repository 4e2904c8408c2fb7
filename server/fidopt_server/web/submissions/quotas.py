from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from sqlalchemy import func, select

from fidopt.contracts.documents import parse_document
from fidopt.contracts.quotas import GrantRequest, Quota
from fidopt_server.accounts.accounts import find_account
from fidopt_server.challenges.queries import find_phase
from fidopt_server.challenges.quotas import grant_slots, view_quota
from fidopt_server.database.tables import Account, Charge
from fidopt_server.web.access import Organiser, SignedIn, TheSite
from fidopt_server.web.pages import redirect, render

router = APIRouter(tags=["quotas"])

Field = Annotated[str, Form()]
_PHASE = "/api/v1/challenges/{challenge}/phases/{phase}"
_PAGE = "/c/{challenge}/{phase}/quotas"


@router.get(f"{_PHASE}/quota")
def read_quota(challenge: str, phase: str, site: TheSite, viewer: SignedIn) -> Quota:
    """Your team's, or your own if you have no team."""
    with site.reading() as session:
        return view_quota(session, find_phase(session, challenge, phase), viewer)


@router.post(f"{_PHASE}/grants")
def grant(phase: str, body: GrantRequest, site: TheSite, organised: Organiser) -> Quota:
    """Gives a team slots beyond the limit, and answers with its quota."""
    with site.writing() as session:
        found = find_phase(session, organised.challenge.slug, phase)
        return view_quota(session, found, grant_slots(session, found, organised.account, body))


@router.get(_PAGE, include_in_schema=False)
def quotas_page(phase: str, request: Request, site: TheSite, organised: Organiser, account: str = "") -> Response:
    with site.reading() as session:
        found = find_phase(session, organised.challenge.slug, phase)
        quota = view_quota(session, found, find_account(session, account)) if account else None
        charged = (
            select(Account.name, func.count(), func.max(Charge.created_at))
            .join(Charge)
            .where(Charge.phase_id == found.id)
        )
        senders = session.execute(charged.group_by(Account.name).order_by(Account.name)).all()
    return render(request, "submissions/quotas.html", phase=found, account=account, quota=quota, senders=senders)


@router.post(_PAGE, include_in_schema=False)
def grant_from_page(
    phase: str, site: TheSite, organised: Organiser, account: Field, budget: Field, count: Field, reason: Field = ""
) -> Response:
    asked = parse_document(
        GrantRequest, {"account": account, "budget": budget, "count": count, "reason": reason}, "The grant"
    )
    with site.writing() as session:
        found = find_phase(session, organised.challenge.slug, phase)
        name = grant_slots(session, found, organised.account, asked).name
    return redirect(f"/c/{found.target}/quotas?account={name}", "The slots are granted.")
