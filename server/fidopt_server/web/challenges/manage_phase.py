"""The organiser's pages for one phase."""

from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.errors import Refusal
from fidopt.pipeline.trials import number_paths
from fidopt_server.challenges.applying import Uploads, edit_challenge, retry_failures
from fidopt_server.challenges.datasets import given_datasets
from fidopt_server.challenges.editions import examples_of, next_edition
from fidopt_server.challenges.publishing import decide, set_published, switch_board
from fidopt_server.challenges.queries import find_phase, lock_phase
from fidopt_server.database.base import Document
from fidopt_server.database.tables import Account, Edition, Phase, Purpose, Submission, Team
from fidopt_server.site import Site
from fidopt_server.web.access import Organised, Organiser, TheSite
from fidopt_server.web.challenges.forms import (
    FILE_CONTROLS,
    PHASE_SECTIONS,
    Posted,
    find_section,
    read_phase_form,
    render_form,
    shown_values,
)
from fidopt_server.web.challenges.manage import PAGE_SIZE, PageNumber, without_position
from fidopt_server.web.pages import redirect, render
from fidopt_server.work.phase_status import DETAILS_WARNING, phase_status

router = APIRouter(prefix="/manage/{challenge}/phases/{phase}", include_in_schema=False)

Action = Literal["open", "close", "remove", "retry", "switch", "release", "freeze", "unfreeze"]
_NOT_ON_BENCHMARK = ("evaluator", "scoring", "details")
_SHOWN_PATHS = 100


def _address(phase: Phase) -> str:
    return f"/manage/{phase.challenge.slug}/phases/{phase.slug}"


def _render(
    request: Request, session: Session, template: str, phase: Phase, code: int = 200, **context: Any
) -> Response:
    base, hidden = _address(phase), _NOT_ON_BENCHMARK if phase.challenge.is_benchmark else ()
    settings = [
        (f"{base}/edit/{name}", section.title) for name, section in PHASE_SECTIONS.items() if name not in hidden
    ]
    tabs = [(base, "Status"), *settings, (f"{base}/entries", "Entries")]
    shared = {"phase": phase, "status": phase_status(session, phase), "base": base, "tabs": tabs}
    return render(request, f"challenges/{template}.html", code, this=shared, **context)


def _edit(site: Site, organiser: Organised, slug: str, values: Document | None, uploads: Uploads | None = None) -> None:
    """Without values, removes the phase."""

    def edit(document: Document) -> None:
        kept = [each for each in document["phases"] if values is not None or each["slug"] != slug]
        document["phases"] = [each | (values or {}) if each["slug"] == slug else each for each in kept]

    try:
        edit_challenge(site, organiser.account, organiser.challenge.slug, edit, uploads)
    except Refusal as refusal:
        raise type(refusal)(without_position(refusal)) from None


@router.get("")
def show_status(phase: str, request: Request, site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        editions = session.scalars(select(Edition).where(Edition.phase_id == found.id).order_by(Edition.id.desc()))
        return _render(request, session, "phase", found, editions=editions.all())


@router.post("")
def act(
    phase: str,
    site: TheSite,
    organiser: Organiser,
    action: Annotated[Action, Form()],
    edition: Annotated[int, Form()] = 0,
) -> Response:
    with site.writing() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        match action:
            case "retry":
                retry_failures(session, lock_phase(session, found.id))
            case "switch":
                switch_board(session, organiser.account, found, edition)
            case "release" | "freeze" | "unfreeze":
                decide(session, organiser.account, found, action)
    if action in ("open", "close", "remove"):
        _edit(site, organiser, phase, None if action == "remove" else {"open": action == "open"})
    return redirect(f"/manage/{organiser.challenge.slug}" if action == "remove" else _address(found))


@router.get("/edit/{section}")
def show_settings(phase: str, section: str, request: Request, site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        return _settings_form(request, session, found, section, shown_values(found))


@router.post("/edit/{section}")
def save_settings(
    phase: str, section: str, request: Request, site: TheSite, organiser: Organiser, form: Posted
) -> Response:
    with site.reading() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        values, uploads = read_phase_form(
            session, organiser.account, found, find_section(PHASE_SECTIONS, section), form
        )
    try:
        _edit(site, organiser, phase, values, {phase: uploads})
    except Refusal as refusal:
        with site.reading() as session:
            found = find_phase(session, organiser.challenge.slug, phase)
            return _settings_form(request, session, found, section, values, str(refusal))
    return redirect(_address(found) if uploads else request.url.path, "Saved.")


def _settings_form(
    request: Request, session: Session, phase: Phase, section: str, values: Document, problem: str = ""
) -> Response:
    edition = next_edition(session, phase) or phase.edition
    examples = examples_of(session, edition) if edition and section == "scoring" else []
    return _render(
        request,
        session,
        "phase_settings",
        phase,
        400 if problem else 200,
        controls=render_form(PhaseSettings, find_section(PHASE_SECTIONS, section).keys, values),
        problem=problem,
        warning=DETAILS_WARNING if section == "details" else "",
        file_roles=FILE_CONTROLS,
        datasets=given_datasets(session, phase.challenge_id),
        paths=list(islice(number_paths(examples[0]), _SHOWN_PATHS)) if examples else [],
    )


@router.get("/entries")
def entries(phase: str, request: Request, site: TheSite, organiser: Organiser, page: PageNumber = 1) -> Response:
    with site.reading() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        listed = (
            select(Submission, Account.name, Team.name)
            .outerjoin(Account, Account.id == Submission.account_id)
            .outerjoin(Team, Team.id == Submission.team_id)
            .where(Submission.phase_id == found.id, Submission.purpose.in_([Purpose.SCORED, Purpose.BASELINE]))
            .order_by(Submission.created_at.desc())
        )
        rows = session.execute(listed.offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)).all()
        return _render(
            request, session, "entries", found, entries=rows[:PAGE_SIZE], page=page, more=len(rows) > PAGE_SIZE
        )


@router.post("/entries")
def publish(
    phase: str,
    request: Request,
    site: TheSite,
    organiser: Organiser,
    published: Annotated[bool, Form()],
    submission: Annotated[str, Form()] = "",
) -> Response:
    with site.writing() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        set_published(session, organiser.account, found, submission or None, published)
    return redirect(request.url.path)
