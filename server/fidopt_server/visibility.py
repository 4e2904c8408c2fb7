"""Who may see what. Pages, the API and downloads all ask here, so that they cannot disagree."""

from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.submissions import Bundle
from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.queries import team_id_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, CaseSetVersion, Phase, State, Submission
from fidopt_server.refusals import NotFound


def is_withheld(session: Session, phase: Phase, viewer: Account | None) -> bool:
    return phase.is_blind and not organises(session, viewer, phase.challenge_id)


def owns(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Whether the viewer sent it, or is in the team that did."""
    if viewer is None:
        return False
    team_id = team_id_of(session, viewer, submission.phase.challenge_id)
    return submission.account_id == viewer.id or (team_id is not None and submission.team_id == team_id)


def organises_its_challenge(session: Session, submission: Submission, viewer: Account | None) -> bool:
    return organises(session, viewer, submission.phase.challenge_id)


def find_submission(session: Session, submission_id: str, viewer: Account | None) -> Submission:
    """For its owners and the organisers. To anyone else it does not exist."""
    submission = session.get(Submission, submission_id)
    if submission is None or not (
        owns(session, submission, viewer) or organises_its_challenge(session, submission, viewer)
    ):
        raise NotFound("There is no such submission of yours.")
    return submission


def may_see_cases(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Logs, outputs, pictures and scores of single cases."""
    if organises_its_challenge(session, submission, viewer):
        return True
    return not submission.on_hidden_cases and owns(session, submission, viewer)


def shows_details(submission: Submission) -> bool:
    """Never our own evaluator's document, which lists the hidden cases."""
    phase = submission.phase
    has_own_evaluator = phase.edition is not None and phase.edition.evaluator_upload_id is not None
    return submission.on_hidden_cases and has_own_evaluator and phase.settings.result_details


def is_on_board(submission: Submission) -> bool:
    is_entry = submission.on_hidden_cases and submission.state is State.SCORED and submission.published
    return is_entry and not (submission.phase.is_blind or submission.phase.withdrawn)


def released_cases(session: Session, phase: Phase) -> CaseSetVersion | None:
    """The development cases, once an organiser has published them."""
    cases = session.get(CaseSetVersion, phase.try_out_case_set_id) if phase.try_out_case_set_id else None
    return cases if cases and not cases.simulated and phase.settings.cases.release_development else None


def test_inputs(phase: Phase) -> CaseSetVersion | None:
    """The cases whose inputs participants may know: only where predictions are taken, and not before the opening."""
    opens_at = phase.settings.submission.opens_at
    has_opened = phase.is_open and not (opens_at and now() < opens_at)
    return phase.edition.case_set if phase.edition and has_opened and phase.settings.accepts != "algorithms" else None


def offered_bundles(session: Session, phase: Phase) -> dict[Bundle, CaseSetVersion]:
    if phase.challenge.slug == BENCHMARK:
        return {}  # Everyone builds the open corpus from its providers.
    bundles: dict[Bundle, CaseSetVersion | None] = {
        "development": released_cases(session, phase),
        "test-inputs": test_inputs(phase),
    }
    return {bundle: cases for bundle, cases in bundles.items() if cases}
