"""A submission's files: each case's log and output, and the supplementary file."""

from pathlib import PurePosixPath

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from fidopt.contracts.results import SubmissionView
from fidopt.contracts.submissions import PhaseRules, Standing, SubmissionPlan, SubmissionRequest, SubmissionSummary
from fidopt.contracts.tasks import case_file_name
from fidopt_server.accounts.audit import audit
from fidopt_server.boards import snapshots
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Account, CaseRun
from fidopt_server.refusals import NotFound
from fidopt_server.site import Site
from fidopt_server.submissions import eligibility, flow
from fidopt_server.submissions.eligibility import phase_rules
from fidopt_server.submissions.rescoring import rerun
from fidopt_server.submissions.status import own_submissions, view_submission
from fidopt_server.uploads.stored import StoredUpload
from fidopt_server.visibility import find_submission, find_with_cases, find_with_supplement
from fidopt_server.web.access import Anyone, SignedIn, TheSite
from fidopt_server.web.pages import attachment, plain_text
from fidopt_server.web.rates import SUBMISSIONS, spend

router = APIRouter(prefix="/api/v1", tags=["submissions"])

PHASE = "/challenges/{challenge}/phases/{phase}"


@router.get(f"{PHASE}/rules")
def read_rules(challenge: str, phase: str, site: TheSite, _: Anyone) -> PhaseRules:
    """What the phase takes, and under which limits it runs a container."""
    with site.reading() as session:
        return phase_rules(session, find_phase(session, challenge, phase))


@router.post(f"{PHASE}/submissions/check", status_code=204)
def check_submission(challenge: str, phase: str, plan: SubmissionPlan, site: TheSite, viewer: SignedIn) -> None:
    """Refuses, before anything is uploaded, what the phase's rules or your quota would refuse afterwards."""
    with site.reading() as session:
        eligibility.check_plan(session, find_phase(session, challenge, phase), viewer, plan)


@router.post(f"{PHASE}/submissions")
def create_submission(
    challenge: str, phase: str, body: SubmissionRequest, request: Request, site: TheSite, viewer: SignedIn
) -> SubmissionView:
    """Submits a complete upload, and reserves a slot of the quota."""
    spend(request, SUBMISSIONS, viewer.id)
    with site.writing() as session:
        submission = flow.receive_submission(session, find_phase(session, challenge, phase), viewer, body)
    with site.reading() as session:
        return view_submission(session, find_submission(session, submission.id, viewer), viewer)


@router.get("/submissions")
def list_submissions(site: TheSite, viewer: SignedIn, request_key: str | None = None) -> list[SubmissionSummary]:
    """Your own and your teams' latest 200."""
    with site.reading() as session:
        return own_submissions(session, viewer, request_key=request_key)


@router.get("/submissions/{submission}")
def read_submission(submission: str, site: TheSite, viewer: SignedIn) -> SubmissionView:
    """For its team and the organisers: its progress, then its result. Only a try-out lists its cases."""
    with site.reading() as session:
        found = find_submission(session, submission, viewer)
        return view_submission(session, found, viewer, with_cases=not found.on_hidden_cases)


@router.get("/submissions/{submission}/standing")
def read_standing(submission: str, site: TheSite, viewer: SignedIn) -> Standing:
    """Its entry on the leaderboard."""
    with site.reading() as session:
        return snapshots.standing(session, find_submission(session, submission, viewer), viewer)


@router.post("/submissions/{submission}/cancel", status_code=204)
def cancel_submission(submission: str, site: TheSite, viewer: SignedIn) -> None:
    """It costs nothing while the submission still waits."""
    with site.writing() as session:
        flow.cancel(session, find_submission(session, submission, viewer), viewer)


@router.post("/submissions/{submission}/rerun", status_code=204)
def rerun_submission(submission: str, site: TheSite, viewer: SignedIn) -> None:
    """For organisers: runs again an entry that failed through no fault of its own. It keeps its time of arrival."""
    with site.writing() as session:
        rerun(session, find_submission(session, submission, viewer), viewer)


@router.get("/submissions/{submission}/log", response_class=StreamingResponse)
def read_log(submission: str, case: str, site: TheSite, viewer: SignedIn) -> StreamingResponse:
    """All that the algorithm printed on one try-out case. Organisers may read any case's, and that is logged."""
    return case_log(site, submission, case, viewer)


@router.get("/submissions/{submission}/output", response_class=StreamingResponse)
def read_output(submission: str, case: str, site: TheSite, viewer: SignedIn) -> StreamingResponse:
    """What the algorithm wrote for one try-out case, as a tar archive. Organisers may read any, and that is logged."""
    return case_output(site, submission, case, viewer)


@router.get("/submissions/{submission}/supplement", response_class=StreamingResponse)
def read_supplement(submission: str, site: TheSite, viewer: Anyone) -> StreamingResponse:
    """The supplementary file: for its team and the organisers, and for anyone once the entry is on the board."""
    return supplement(site, submission, viewer)


def _case_run(site: Site, submission_id: str, case_id: str, viewer: Account, what: str) -> CaseRun:
    with site.reading() as session:
        submission = find_with_cases(session, submission_id, viewer, what)
        run = session.get(CaseRun, (submission.id, case_id))
        challenge_id = submission.phase.challenge_id
    if run is None:
        raise NotFound(f'This submission has not run on a case "{case_id}".')
    if submission.on_hidden_cases:
        with site.writing() as session:
            audit(
                session, challenge_id, viewer, f"Read the {what} of submission {submission.id} on the case {case_id}."
            )
    return run


def case_log(site: Site, submission_id: str, case_id: str, viewer: Account) -> StreamingResponse:
    key = _case_run(site, submission_id, case_id, viewer, "log").log_key
    return plain_text(site.files.stream(key) if key else iter(()))


def case_output(site: Site, submission_id: str, case_id: str, viewer: Account) -> StreamingResponse:
    run = _case_run(site, submission_id, case_id, viewer, "output")
    if key := run.output_key or run.accepted_key:
        return attachment(site.files.stream(key), f"{case_file_name(case_id)}.tar")
    raise NotFound("No output is kept for this case.")


def supplement(site: Site, submission_id: str, viewer: Account | None) -> StreamingResponse:
    with site.reading() as session:
        submission = find_with_supplement(session, submission_id, viewer)
    if submission.supplementary_upload_id is None:
        raise NotFound("This submission has no supplementary file.")
    stored = StoredUpload(site, submission.supplementary_upload_id)
    file = stored.manifest.files[0]
    return attachment(stored.content(file), PurePosixPath(file.path).name)
