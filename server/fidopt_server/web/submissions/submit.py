"""A phase's page for submitting: its rules, the commands to copy, and the forms."""

import hashlib
import secrets
import shlex
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.submissions import PhaseRules, SubmissionRequest
from fidopt.contracts.uploads import UploadKind
from fidopt.tasks import task_of
from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.agreements import must_accept
from fidopt_server.challenges.announcements import latest_announcement
from fidopt_server.challenges.queries import find_phase
from fidopt_server.challenges.quotas import view_quota
from fidopt_server.database.tables import Account, Phase
from fidopt_server.submissions import eligibility, flow
from fidopt_server.submissions.eligibility import phase_rules
from fidopt_server.submissions.status import own_submissions
from fidopt_server.uploads.receiving import upload_limits
from fidopt_server.uploads.stored import stored_uploads
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.pages import redirect, render, site_address
from fidopt_server.web.rates import SUBMISSIONS, spend
from fidopt_server.web.submissions.downloads import WHEEL_NAME

router = APIRouter(include_in_schema=False)

_PAGE = "/c/{challenge}/{phase}/submit"


def _commands(rules: PhaseRules, address: str) -> Iterator[tuple[str, str]]:
    target = rules.target.removeprefix(f"{BENCHMARK}/")
    wheel, url = shlex.quote(f"{address}/client/{WHEEL_NAME}"), shlex.quote(address)
    needed = " --supplement method.pdf" * (rules.supplementary_file == "required")
    needed += " --url https://..." * (rules.supplementary_url == "required")
    yield "", f"pip install {wheel}\nexport FIDOPT_URL={url}"
    if rules.downloads:
        yield "Get the cases:", f"fidopt download {target}"
    if rules.accepts != "predictions":
        if rules.task:
            start = f"fidopt new my-algorithm --task {rules.task}\ndocker build -t my-algorithm my-algorithm"
            yield "Start from a container that works:", start
        send = f"fidopt submit my-algorithm {target} --image my-algorithm"
        yield "Try it out, then submit it:", f"{send} --try-out\n{send}{needed}"
    if rules.accepts != "algorithms":
        in_folder = rules.task and not task_of(rules.task).predictions_in_table
        yield (
            "Submit predictions:",
            f"fidopt submit my-method {target} --predictions {'DIR' if in_folder else 'FILE'}{needed}",
        )


def _obstacle(session: Session, phase: Phase, viewer: Account, *, try_out: bool) -> str | None:
    try:
        eligibility.check_account(session, phase, viewer, None, try_out)
    except Refusal as refusal:
        return str(refusal)
    return None


@router.get(_PAGE)
def submit_page(challenge: str, phase: str, request: Request, site: TheSite, viewer: Anyone) -> Response:
    with site.reading() as session:
        found = find_phase(session, challenge, phase)
        rules = phase_rules(session, found)
        cases = found.edition and found.edition.case_set
        classes = (cases.case_set.get("description") or {}).get("classes", ()) if cases else ()
        personal = {
            "is_organiser": organises(session, viewer, found.challenge_id),
            "announcement": latest_announcement(session, found.challenge_id),
            "must_accept": viewer and must_accept(session, found.challenge, viewer),
            "obstacle": viewer and _obstacle(session, found, viewer, try_out=False),
            "try_out_obstacle": viewer and _obstacle(session, found, viewer, try_out=True),
            "quota": viewer and view_quota(session, found, viewer),
            "submissions": viewer and own_submissions(session, viewer, phase=found),
            "images": viewer and stored_uploads(session, viewer, UploadKind.IMAGE),
            "models": viewer and stored_uploads(session, viewer, UploadKind.MODEL),
        }
    return render(
        request,
        "submissions/submit.html",
        200,
        phase=found,
        rules=rules,
        classes=classes,
        task=task_of(rules.task) if rules.task else None,
        interface=task_of(rules.task).interface if rules.task else found.settings.cases.interface,
        limits=upload_limits(site),
        commands=list(_commands(rules, site_address(request))),
        hf_tokens=site.settings.hf_tokens,
        request_key=secrets.token_hex(12),
        **personal,
    )


async def _filled_in(request: Request, _: SignedIn) -> SubmissionRequest:
    form = {name: value for name, value in (await request.form()).items() if isinstance(value, str) and value.strip()}
    for name in ("upload", "model"):
        if stored := form.pop(f"stored_{name}", None):
            if name in form:
                raise Refusal("You chose both a file and one that you sent before. Keep one.")
            form[name] = stored
    if "upload" not in form:
        raise Refusal("Choose what to submit.")
    known = {name: value for name, value in form.items() if name in SubmissionRequest.model_fields}
    return parse_document(SubmissionRequest, known, "The submission")


FilledIn = Annotated[SubmissionRequest, Depends(_filled_in)]


@router.post(f"{_PAGE}/check", status_code=204)
def check_form(challenge: str, phase: str, filled: FilledIn, site: TheSite, viewer: SignedIn) -> None:
    with site.reading() as session:
        eligibility.check_plan(session, find_phase(session, challenge, phase), viewer, filled.plan)


@router.post(_PAGE)
def submit_form(
    challenge: str, phase: str, filled: FilledIn, request: Request, site: TheSite, viewer: SignedIn
) -> Response:
    spend(request, SUBMISSIONS, viewer.id)
    # A page that is gone back to keeps its key, and may be filled in differently.

    keyed = filled.model_copy(update={"request_key": hashlib.sha256(filled.model_dump_json().encode()).hexdigest()})
    with site.writing() as session:
        submission = flow.receive_submission(session, find_phase(session, challenge, phase), viewer, keyed)
    return redirect(f"/submissions/{submission.id}")
