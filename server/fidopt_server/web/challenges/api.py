"""What `fidopt challenge` calls."""

from functools import partial
from itertools import chain, count
from typing import Annotated

from fastapi import APIRouter, Body, Request
from sqlalchemy import func, select

from fidopt.contracts.challenges import ChallengeSettings
from fidopt.contracts.errors import Refusal
from fidopt.contracts.organising import Application, ChallengeStatus, PhaseStatus
from fidopt.contracts.uploads import VERSION_HEADER
from fidopt_server.challenges.applying import apply_challenge
from fidopt_server.challenges.datasets import draft_challenge, find_dataset, watch_corpus
from fidopt_server.challenges.publishing import Decision, decide, switch_board
from fidopt_server.challenges.queries import challenge_document, find_phase
from fidopt_server.database.tables import Challenge
from fidopt_server.draft_deletion import delete_draft
from fidopt_server.web.access import Admin, AnyOrganiser, Organiser, TheSite
from fidopt_server.web.older_clients import keeping_unknown_settings
from fidopt_server.work.phase_status import challenge_status, phase_status

router = APIRouter(prefix="/api/v1", tags=["organising"])


@router.get("/datasets/{dataset}/draft")
def draft(dataset: str, site: TheSite, _: Admin) -> ChallengeSettings:
    """Settings for a challenge with one phase on a built dataset, and the baselines that install nothing."""
    watch_corpus(site)
    with site.reading() as session:
        settings = draft_challenge(find_dataset(session, dataset))
        taken = set(session.scalars(select(func.lower(Challenge.slug))))
    # Applying a draft must never replace a challenge that exists.
    slugs = chain([settings.slug], (f"{settings.slug[:90]}-{number}" for number in count(2)))
    return settings.model_copy(update={"slug": next(slug for slug in slugs if slug not in taken)})


@router.put("/challenges/{challenge}")
def apply(
    challenge: str, application: Application, request: Request, site: TheSite, account: AnyOrganiser
) -> ChallengeStatus:
    """Creates the challenge, or replaces all its settings. Only a site admin creates one."""
    if application.settings.slug != challenge:
        raise Refusal(f'The address names "{challenge}", and the settings "{application.settings.slug}".')
    merge = partial(keeping_unknown_settings, application.settings, client_version=request.headers.get(VERSION_HEADER))
    applied = apply_challenge(site, account, application.settings, application.uploads, merge)
    with site.reading() as session:
        return challenge_status(session, applied)


@router.delete("/challenges/{challenge}", status_code=204)
def delete(site: TheSite, organiser: Organiser) -> None:
    """Deletes a draft, with its submissions, cases and files. A public challenge cannot be deleted."""
    with site.writing() as session:
        delete_draft(session, organiser.account, organiser.challenge.slug)


@router.get("/challenges/{challenge}/settings")
def export(site: TheSite, organiser: Organiser) -> ChallengeSettings:
    """The content of its `challenge.yml`."""
    with site.reading() as session:
        return ChallengeSettings.model_validate(challenge_document(session, organiser.challenge))


@router.get("/challenges/{challenge}/status")
def status(site: TheSite, organiser: Organiser) -> ChallengeStatus:
    """For each phase: whether it is open, what the server is doing, and what is wrong."""
    with site.reading() as session:
        return challenge_status(session, organiser.challenge)


@router.post("/challenges/{challenge}/phases/{phase}/switch")
def switch(phase: str, edition: Annotated[int, Body(embed=True)], site: TheSite, organiser: Organiser) -> PhaseStatus:
    """Switches the whole board to the rescored edition that its status previews."""
    with site.writing() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        switch_board(session, organiser.account, found, edition)
    with site.reading() as session:
        return phase_status(session, find_phase(session, organiser.challenge.slug, phase))


@router.post("/challenges/{challenge}/phases/{phase}/decisions", status_code=204)
def make_decision(
    phase: str, decision: Annotated[Decision, Body(embed=True)], site: TheSite, organiser: Organiser
) -> None:
    """Releases a blind phase's scores, or freezes or unfreezes a closed phase's board."""
    with site.writing() as session:
        decide(session, organiser.account, find_phase(session, organiser.challenge.slug, phase), decision)
