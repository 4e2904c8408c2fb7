"""What organisers do with one submission: read the evaluator's log and scores, reject it, and reinstate it."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import PlainTextResponse

from fidopt.contracts.documents import parse_document
from fidopt.contracts.results import EvaluatorRunView, RejectionRequest
from fidopt_server.refusals import NotFound
from fidopt_server.submissions.evaluator_runs import find_organised, list_runs, read_run
from fidopt_server.submissions.rejecting import reinstate, reject
from fidopt_server.web.access import SignedIn, TheSite
from fidopt_server.web.pages import redirect, render

router = APIRouter(tags=["submissions"])

_API, _PAGE = "/api/v1/submissions/{submission}", "/submissions/{submission}"
_SHOWN_CHARACTERS = 100_000


@router.get(f"{_API}/evaluator")
def list_evaluator_runs(submission: str, site: TheSite, viewer: SignedIn) -> list[EvaluatorRunView]:
    """For organisers: each time that an evaluator ran on it, the oldest first."""
    with site.reading() as session:
        return list_runs(session, find_organised(session, submission, viewer, "list the evaluator's runs"))


@router.get(f"{_API}/evaluator/log", response_class=PlainTextResponse)
def read_evaluator_log(submission: str, site: TheSite, viewer: SignedIn, run: int | None = None) -> PlainTextResponse:
    """For organisers, and logged: what the evaluator printed in its latest run, or in the one with this number."""
    if (log := read_run(site, submission, viewer, run, "log").log) is None:
        raise NotFound("It was scored before this server kept the evaluator's logs.")
    return PlainTextResponse(log)


@router.get(f"{_API}/evaluator/metrics", response_class=PlainTextResponse)
def read_metrics(submission: str, site: TheSite, viewer: SignedIn, run: int | None = None) -> PlainTextResponse:
    """For organisers, and logged: the evaluator's whole metrics.json. That of a failed run need not be JSON."""
    reading = read_run(site, submission, viewer, run, "metrics.json")
    if reading.metrics is None:
        raise NotFound(f"The evaluator left no metrics.json. {reading.problem}".strip())
    return PlainTextResponse(reading.metrics)


@router.post(f"{_API}/reject", status_code=204)
def reject_submission(submission: str, body: RejectionRequest, site: TheSite, viewer: SignedIn) -> None:
    """For organisers: stops an entry or takes it off the board. Its team reads the reason."""
    with site.writing() as session:
        reject(session, submission, viewer, body.reason)


@router.post(f"{_API}/reinstate", status_code=204)
def reinstate_submission(submission: str, site: TheSite, viewer: SignedIn) -> None:
    """For organisers: takes back their own rejection, or has an entry that the evaluator rejected scored again."""
    with site.writing() as session:
        reinstate(session, submission, viewer)


@router.get(f"{_PAGE}/evaluator", include_in_schema=False)
def evaluator_page(
    submission: str, request: Request, site: TheSite, viewer: SignedIn, run: int | None = None
) -> Response:
    reading = read_run(site, submission, viewer, run, "log and metrics.json")
    return render(request, "submissions/evaluator.html", reading=reading, shown=_SHOWN_CHARACTERS)


@router.post(f"{_PAGE}/reject", include_in_schema=False)
def reject_from_page(submission: str, site: TheSite, viewer: SignedIn, reason: Annotated[str, Form()] = "") -> Response:
    asked = parse_document(RejectionRequest, {"reason": reason.replace("\r\n", "\n")}, "The rejection")
    reject_submission(submission, asked, site, viewer)
    return redirect(f"/submissions/{submission}")


@router.post(f"{_PAGE}/reinstate", include_in_schema=False)
def reinstate_from_page(submission: str, site: TheSite, viewer: SignedIn) -> Response:
    reinstate_submission(submission, site, viewer)
    return redirect(f"/submissions/{submission}", "It is reinstated.")
