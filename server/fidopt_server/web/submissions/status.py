"""A submission's own page."""

from fastapi import APIRouter, Request, Response

from fidopt.boards.html import scores_html
from fidopt.contracts.results import LONGEST_REASON
from fidopt.contracts.submissions import progress_sentence
from fidopt_server.accounts.audit import audit
from fidopt_server.boards import snapshots
from fidopt_server.database.tables import TryOutEvaluator
from fidopt_server.submissions import flow
from fidopt_server.submissions.evaluator_runs import list_runs
from fidopt_server.submissions.rejecting import why_no_reinstating, why_no_rejection
from fidopt_server.submissions.rescoring import may_rerun, rerun
from fidopt_server.submissions.status import scoring_of, view_submission
from fidopt_server.visibility import find_submission, may_see_cases, organises_its_challenge
from fidopt_server.web.access import SignedIn, TheSite
from fidopt_server.web.pages import redirect, render

router = APIRouter(include_in_schema=False)


@router.get("/submissions/{submission}")
def submission_page(
    submission: str, request: Request, site: TheSite, viewer: SignedIn, cases: bool = False
) -> Response:

    with site.reading() as session:
        found = find_submission(session, submission, viewer)
        view = view_submission(session, found, viewer, with_cases=cases or not found.on_hidden_cases)
        scoring, phase = scoring_of(session, found), found.phase
        organises = organises_its_challenge(session, found, viewer)
        is_ours = not found.on_hidden_cases and session.get(TryOutEvaluator, found.id) is None
        shown = {
            "has_evaluator_runs": organises and bool(list_runs(session, found)),
            "may_reject": organises and not why_no_rejection(found),
            "may_reinstate": organises and not why_no_reinstating(session, found),
            "longest_reason": LONGEST_REASON,
            "by_other_evaluator": is_ours and bool(phase.settings.evaluator.image),
            "standing": snapshots.standing(session, found, viewer),
            "may_rerun": may_rerun(session, found, viewer),
            "sees_cases": may_see_cases(session, found, viewer),
            "has_pictures": bool(phase.edition and phase.edition.case_set and phase.edition.case_set.task),
            "scores": scores_html(view.aggregates, scoring) if view.aggregates and scoring else None,
            "score_keys": [
                key for key in view.aggregates or () if any(key in case.scores for case in view.cases or ())
            ],
        }
    if view.cases and found.on_hidden_cases:
        with site.writing() as session:
            audit(session, phase.challenge_id, viewer, f"Listed the hidden cases of submission {found.id}.")
    progress = progress_sentence(view)
    return render(
        request,
        "submissions/submission.html",
        200,
        view=view,
        submission=found,
        phase=phase,
        progress=progress,
        **shown,
    )


@router.post("/submissions/{submission}/cancel")
def cancel(submission: str, site: TheSite, viewer: SignedIn) -> Response:
    with site.writing() as session:
        found = find_submission(session, submission, viewer)
        flow.cancel(session, found, viewer)
    return redirect(f"/submissions/{found.id}")


@router.post("/submissions/{submission}/rerun")
def run_again(submission: str, site: TheSite, viewer: SignedIn) -> Response:
    with site.writing() as session:
        found = find_submission(session, submission, viewer)
        rerun(session, found, viewer)
    return redirect(f"/submissions/{found.id}", "It is queued again, and keeps its time of arrival.")
