"""The organiser's pages for a challenge as a whole."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response
from sqlalchemy import select

from fidopt.contracts.challenge_files import challenge_text
from fidopt.contracts.challenges import CHALLENGE_FILE, ChallengeSettings
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.agreements import acceptances_in
from fidopt_server.challenges.applying import create_challenge, edit_challenge
from fidopt_server.challenges.datasets import give_dataset, given_datasets, present_datasets, take_dataset_back
from fidopt_server.challenges.members import members, set_role, teams_of
from fidopt_server.challenges.queries import challenge_document, find_challenge, phases_of
from fidopt_server.database.base import Document
from fidopt_server.database.tables import Account, AuditEvent, Challenge, Role
from fidopt_server.draft_deletion import delete_draft
from fidopt_server.web.access import Admin, AnyOrganiser, Organised, Organiser, TheSite
from fidopt_server.web.challenges.forms import CHALLENGE_SECTIONS, Posted, find_section, read_form, render_form
from fidopt_server.web.pages import attachment, redirect, render
from fidopt_server.work.phase_status import missing_images, phase_status

router = APIRouter(prefix="/manage", include_in_schema=False)

Text = Annotated[str, Form()]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
PAGE_SIZE = 200


def render_managed(
    request: Request, template: str, organiser: Organised, status: int = 200, **context: Any
) -> Response:
    base = f"/manage/{organiser.challenge.slug}"
    settings = [(f"{base}/edit/{name}", section.title) for name, section in CHALLENGE_SECTIONS.items()]
    tabs = [
        (base, "Phases"),
        *settings,
        *((f"{base}/{name}", name.title()) for name in ("images", "people", "finalists")),
    ]
    tabs.append((f"{base}/log", "Audit log"))
    shared = {"challenge": organiser.challenge, "base": base, "tabs": tabs}
    return render(request, f"challenges/{template}.html", status, **shared, **context)


def without_position(refusal: Refusal) -> str:
    """A form shows one phase, so its place in the file says nothing."""
    return re.sub(r"\bphases\.\d+(\.|: )", "", str(refusal))


@router.get("")
def list_challenges(request: Request, site: TheSite, account: AnyOrganiser) -> Response:
    with site.reading() as session:
        every = session.scalars(select(Challenge).order_by(Challenge.slug)).all()
        challenges = [challenge for challenge in every if organises(session, account, challenge.id)]
    return render(request, "challenges/manage.html", challenges=challenges)


@router.post("")
def create(site: TheSite, admin: Admin, slug: Text, title: Text, draft: Annotated[bool, Form()] = False) -> Response:
    settings = parse_document(
        ChallengeSettings, {"slug": slug.strip(), "title": title, "draft": draft}, "The challenge"
    )
    create_challenge(site, admin, settings)
    return redirect(f"/manage/{settings.slug}")


@router.get("/{challenge}")
def overview(request: Request, site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        phases = [(phase, phase_status(session, phase)) for phase in phases_of(session, organiser.challenge.id)]
        given = given_datasets(session, organiser.challenge.id)
        others = [name for name in present_datasets(session) if name not in given and organiser.account.is_admin]
        applicants = len(members(session, organiser.challenge, Role.APPLICANT))
        context: Document = {"applicants": applicants, "warnings": missing_images(session, organiser.challenge)}
    return render_managed(request, "overview", organiser, phases=phases, given=given, others=others, **context)


@router.post("/{challenge}/publish")
def publish(site: TheSite, organiser: Organiser) -> Response:
    edit_challenge(site, organiser.account, organiser.challenge.slug, lambda document: document.update(draft=False))
    return redirect(
        f"/manage/{organiser.challenge.slug}", "It is public. Set draft to false in your challenge.yml too."
    )


@router.post("/{challenge}/delete")
def delete(site: TheSite, organiser: Organiser) -> Response:
    with site.writing() as session:
        delete_draft(session, organiser.account, organiser.challenge.slug)
    return redirect("/", f"The draft {organiser.challenge.slug} is deleted.")


@router.post("/{challenge}/phases")
def add_phase(site: TheSite, organiser: Organiser, slug: Text, title: Text, accepts: Text) -> Response:
    phase, challenge = {"slug": slug.strip(), "title": title, "accepts": accepts, "open": False}, organiser.challenge
    try:
        edit_challenge(site, organiser.account, challenge.slug, lambda document: document["phases"].append(phase))
    except Refusal as refusal:
        raise Refusal(without_position(refusal)) from None
    return redirect(f"/manage/{challenge.slug}/phases/{phase['slug']}")


@router.post("/{challenge}/datasets")
def change_datasets(
    challenge: str, site: TheSite, admin: Admin, dataset: Text, take_back: Annotated[bool, Form()] = False
) -> Response:
    with site.writing() as session:
        (take_dataset_back if take_back else give_dataset)(session, admin, find_challenge(session, challenge), dataset)
    return redirect(f"/manage/{challenge}")


@router.get(f"/{{challenge}}/{CHALLENGE_FILE}")
def download_settings(site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        settings = ChallengeSettings.model_validate(challenge_document(session, organiser.challenge))
    return attachment(iter([challenge_text(settings).encode()]), CHALLENGE_FILE)


@router.get("/{challenge}/edit/{section}")
def show_settings(section: str, request: Request, site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        return _settings_form(request, organiser, section, challenge_document(session, organiser.challenge))


@router.post("/{challenge}/edit/{section}")
def save_settings(section: str, request: Request, site: TheSite, organiser: Organiser, form: Posted) -> Response:
    values = read_form(ChallengeSettings, find_section(CHALLENGE_SECTIONS, section).keys, form)
    try:
        edit_challenge(site, organiser.account, organiser.challenge.slug, lambda document: document.update(values))
    except Refusal as refusal:
        return _settings_form(request, organiser, section, values, str(refusal))
    return redirect(request.url.path, "Saved.")


def _settings_form(
    request: Request, organiser: Organised, section: str, values: Document, problem: str = ""
) -> Response:
    controls = render_form(ChallengeSettings, find_section(CHALLENGE_SECTIONS, section).keys, values)
    return render_managed(request, "settings", organiser, 400 if problem else 200, controls=controls, problem=problem)


@router.get("/{challenge}/people")
def people(request: Request, site: TheSite, organiser: Organiser) -> Response:
    order = [Role.APPLICANT, Role.ORGANISER, Role.PARTICIPANT, Role.REFUSED]
    with site.reading() as session:
        listed = sorted(members(session, organiser.challenge), key=lambda pair: order.index(pair[1].role))
        teams = {team.id: team.name for team in teams_of(session, organiser.challenge)}
        acceptances = acceptances_in(session, organiser.challenge)
    return render_managed(request, "people", organiser, members=listed, teams=teams, acceptances=acceptances)


@router.post("/{challenge}/people")
def change_role(
    request: Request, site: TheSite, organiser: Organiser, name: Text, role: Annotated[Role, Form()]
) -> Response:
    with site.writing() as session:
        set_role(session, organiser.account, organiser.challenge, name, role)
        still_organises = organises(session, organiser.account, organiser.challenge.id)
    return redirect(request.url.path if still_organises else f"/c/{organiser.challenge.slug}")


@router.get("/{challenge}/log")
def log(request: Request, site: TheSite, organiser: Organiser, page: PageNumber = 1) -> Response:
    events = (
        select(AuditEvent, Account.name).outerjoin(Account).where(AuditEvent.challenge_id == organiser.challenge.id)
    )
    with site.reading() as session:
        rows = session.execute(
            events.order_by(AuditEvent.id.desc()).offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)
        ).all()
    return render_managed(request, "log", organiser, events=rows[:PAGE_SIZE], page=page, more=len(rows) > PAGE_SIZE)
