"""Keeping finalists, downloading their containers, and running them on a phase."""

from typing import Annotated, Literal

from fastapi import APIRouter, Body, Form, Request, Response
from fastapi.responses import StreamingResponse

from fidopt.contracts.organising import FinalistView
from fidopt_server.boards.snapshots import phase_board
from fidopt_server.challenges.queries import find_phase, phases_of
from fidopt_server.database.tables import Form as SubmissionForm
from fidopt_server.refusals import Conflict
from fidopt_server.submissions import finalists
from fidopt_server.uploads.image_archives import as_archive
from fidopt_server.uploads.stored import StoredUpload
from fidopt_server.web.access import Organiser, TheSite
from fidopt_server.web.challenges.manage import render_managed
from fidopt_server.web.pages import attachment, redirect

router = APIRouter(tags=["organising"])

_API, _PAGE = "/api/v1/challenges/{challenge}", "/manage/{challenge}/finalists"


@router.get(f"{_API}/finalists")
def list_finalists(site: TheSite, organiser: Organiser) -> list[FinalistView]:
    """The entries whose containers are kept past any retention rule."""
    with site.reading() as session:
        return finalists.list_finalists(session, organiser.challenge)


@router.put(f"{_API}/finalists/{{submission}}", status_code=204)
def keep(submission: str, site: TheSite, organiser: Organiser) -> None:
    """Keeps a scored entry's image and model."""
    with site.writing() as session:
        finalists.keep_finalist(session, organiser.account, organiser.challenge, submission)


@router.post(f"{_API}/phases/{{phase}}/finalists", status_code=204)
def keep_best(phase: str, top: Annotated[int, Body(embed=True, ge=1)], site: TheSite, organiser: Organiser) -> None:
    """Keeps the best container of each of the board's first teams, and of those that tie with the last of them."""
    with site.writing() as session:
        board = phase_board(session, find_phase(session, organiser.challenge.slug, phase), organiser.account)
        best: dict[str, tuple[int, str]] = {}
        for line in board.ranked:
            if line.kind == SubmissionForm.CONTAINER:
                best.setdefault(line.team, (line.rank or 0, line.id))
        if not best:
            raise Conflict(f"The board of {phase} ranks no container.")
        last = max(rank for rank, _ in list(best.values())[:top])
        for submission in (submission for rank, submission in best.values() if rank <= last):
            finalists.keep_finalist(session, organiser.account, organiser.challenge, submission)


@router.delete(f"{_API}/finalists/{{submission}}", status_code=204)
def release(submission: str, site: TheSite, organiser: Organiser) -> None:
    """The usual retention rule applies to it again."""
    with site.writing() as session:
        finalists.release_finalist(session, organiser.account, organiser.challenge, submission)


@router.get(f"{_API}/finalists/{{submission}}/{{part}}", response_class=StreamingResponse)
def download(submission: str, part: finalists.Part, site: TheSite, organiser: Organiser) -> StreamingResponse:
    """An archive for `docker load`, or the model, if the terms allowed that when it was submitted. It is logged."""
    with site.writing() as session:
        upload_id = finalists.upload_to_download(session, organiser.account, organiser.challenge, submission, part)
    name = f"{submission}.tar" if part == "image" else f"{submission}-model.tar.gz"
    return attachment(as_archive(StoredUpload(site, upload_id)), name)


@router.post(f"{_API}/phases/{{phase}}/finalist-runs")
def run(phase: str, site: TheSite, organiser: Organiser) -> list[str]:
    """Runs each finalist that is not in this phase yet, outside the quota. Gives the new submissions' ids."""
    with site.writing() as session:
        found = find_phase(session, organiser.challenge.slug, phase)
        return [each.id for each in finalists.run_finalists(session, organiser.account, found)]


@router.get(_PAGE, include_in_schema=False)
def finalists_page(request: Request, site: TheSite, organiser: Organiser) -> Response:
    with site.reading() as session:
        phases = [each for each in phases_of(session, organiser.challenge.id) if each.settings.accepts != "predictions"]
    options = [(phase.slug, phase.settings.title) for phase in phases]
    return render_managed(request, "finalists", organiser, finalists=list_finalists(site, organiser), phases=options)


@router.post(_PAGE, include_in_schema=False)
def act(
    request: Request,
    site: TheSite,
    organiser: Organiser,
    action: Annotated[Literal["keep", "keep-best", "release", "run"], Form()],
    submission: Annotated[str, Form()] = "",
    phase: Annotated[str, Form()] = "",
    top: Annotated[int, Form(ge=1)] = 1,
) -> Response:
    match action:
        case "keep":
            keep(submission, site, organiser)
        case "keep-best":
            keep_best(phase, top, site, organiser)
        case "release":
            release(submission, site, organiser)
        case "run":
            count = len(run(phase, site, organiser))
            return redirect(
                request.url.path, f"Runs started: {count}." if count else "Every finalist is there already."
            )
    return redirect(request.url.path)
