"""Who may see what. Pages, the API and downloads all ask here, so that they cannot disagree."""

from sqlalchemy import ColumnElement, Select, or_, select, true
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.submissions import Bundle
from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.agreements import require_agreement
from fidopt_server.challenges.leaks import may_offer
from fidopt_server.challenges.members import require_parent, why_not_admitted
from fidopt_server.challenges.queries import no_such_challenge, team_id_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, CaseSetVersion, Challenge, Membership, Phase, Role, State, Submission
from fidopt_server.refusals import Forbidden, NotFound


def _organised(account: Account) -> Select[int]:
    return select(Membership.challenge_id).filter_by(account_id=account.id, role=Role.ORGANISER)


def visible_to(viewer: Account | None) -> ColumnElement[bool]:
    """A condition on challenges, which every list of them needs: a draft is for its organisers and the admins."""
    if viewer is None:
        return ~Challenge.is_draft
    return true() if viewer.is_admin else or_(~Challenge.is_draft, Challenge.id.in_(_organised(viewer)))


def may_see_challenge(session: Session, challenge: Challenge, viewer: Account | None) -> bool:
    return not challenge.is_draft or organises(session, viewer, challenge.id)


def require_visible(session: Session, slug: str, viewer: Account | None) -> None:
    """A draft gets the same answer as a challenge that does not exist."""
    if session.scalar(select(Challenge.id).where(Challenge.slug == slug, visible_to(viewer))) is None:
        raise no_such_challenge(slug)


def is_withheld(session: Session, phase: Phase, viewer: Account | None) -> bool:
    """Whether the phase's board is hidden from the viewer."""
    return phase.is_blind and not organises(session, viewer, phase.challenge_id)


def owns(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Whether the viewer sent it, or is in the team that did."""
    if viewer is None:
        return False
    team_id = team_id_of(session, viewer, submission.phase.challenge_id)
    return submission.account_id == viewer.id or (team_id is not None and submission.team_id == team_id)


def owned_by(account: Account) -> ColumnElement[bool]:
    """The submissions that the account owns and may see."""
    teams = select(Membership.team_id).where(Membership.account_id == account.id)
    is_visible = Submission.phase_id.in_(select(Phase.id).join(Challenge).where(visible_to(account)))
    return or_(Submission.account_id == account.id, Submission.team_id.in_(teams)) & is_visible


def organised_by(viewer: Account) -> ColumnElement[bool]:
    """A condition on phases."""
    return true() if viewer.is_admin else Phase.challenge_id.in_(_organised(viewer))


def organises_its_challenge(session: Session, submission: Submission, viewer: Account | None) -> bool:
    return organises(session, viewer, submission.phase.challenge_id)


def find_submission(session: Session, submission_id: str, viewer: Account | None) -> Submission:
    """For its owners and the organisers. To anyone else it does not exist."""
    submission = session.get(Submission, submission_id)
    if submission is None or not (
        (owns(session, submission, viewer) and not submission.phase.challenge.is_draft)
        or organises_its_challenge(session, submission, viewer)
    ):
        raise NotFound("There is no such submission of yours.")
    return submission


def may_see_cases(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Logs, outputs, pictures and scores of single cases."""
    if organises_its_challenge(session, submission, viewer):
        return True
    return not submission.on_hidden_cases and owns(session, submission, viewer)


def find_with_cases(session: Session, submission_id: str, viewer: Account, what: str) -> Submission:
    """For someone who asks for `what` of a single case. If the cases are hidden, the caller writes the audit log."""
    submission = find_submission(session, submission_id, viewer)
    if not may_see_cases(session, submission, viewer):
        raise Forbidden(f"The {what} of a hidden case is not shown. Send a try-out to see yours on public cases.")
    return submission


def may_see_scores(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Its scores over all cases, for someone who may see the submission."""
    return not submission.phase.is_blind or may_see_cases(session, submission, viewer)


def may_see_totals(session: Session, submission: Submission, viewer: Account | None) -> bool:
    """Its time, its memory and the causes of its failed cases.

    A total over only some hidden cases can be a single case's value. So there is none while it runs, nor after it was
    cancelled or stopped early.
    """
    ran_every_case = submission.state.is_final and submission.cases_done == submission.cases_total
    return (ran_every_case and submission.state is not State.CANCELLED) or may_see_cases(session, submission, viewer)


def shows_details(submission: Submission) -> bool:
    """Never our own evaluator's document, which lists the hidden cases."""
    phase = submission.phase
    has_own_evaluator = phase.edition is not None and phase.edition.evaluator_upload_id is not None
    return submission.on_hidden_cases and has_own_evaluator and phase.settings.result_details


def find_with_supplement(session: Session, submission_id: str, viewer: Account | None) -> Submission:
    """The supplementary file is public once the entry is on the board."""
    found = session.get(Submission, submission_id)
    is_entry = found and found.on_hidden_cases and found.state is State.SCORED and found.published
    if found and is_entry and not (found.phase.is_blind or found.phase.withdrawn or found.phase.challenge.is_draft):
        return found
    return find_submission(session, submission_id, viewer)


def shows_groups(phase: Phase) -> bool:
    """Whether the public board has subgroups. `fidopt.boards.subgroups` then decides which are large enough."""
    return phase.settings.leaderboard.groups


def require_group_boards(session: Session, challenge: Challenge, viewer: Account | None) -> Account:
    """A subgroup's own board has every column, intervals and tests, however few its patients."""
    if viewer is None or not organises(session, viewer, challenge.id):
        raise Forbidden(
            "Only organisers see the board of one subgroup. Where they publish subgroups, the whole board lists them."
        )
    return viewer


def released_cases(session: Session, phase: Phase) -> CaseSetVersion | None:
    """A dataset's development cases once an organiser has published them, or the cases uploaded for try-outs."""
    source = phase.settings.cases
    cases = session.get(CaseSetVersion, phase.try_out_case_set_id) if phase.try_out_case_set_id else None
    return cases if cases and not cases.simulated and (source.release_development or source.try_out_folder) else None


def test_inputs(session: Session, phase: Phase) -> CaseSetVersion | None:
    """The cases whose inputs participants may know: only where predictions are taken, and not before the opening."""
    has_opened = phase.is_open and not phase.opens_after(now())
    return phase.edition.case_set if phase.edition and has_opened and phase.settings.accepts != "algorithms" else None


def offered_bundles(session: Session, phase: Phase) -> dict[Bundle, CaseSetVersion]:
    if phase.challenge.slug == BENCHMARK:
        return {}  # Everyone builds the open corpus from its providers.
    bundles: dict[Bundle, CaseSetVersion | None] = {
        "development": released_cases(session, phase),
        "test-inputs": test_inputs(session, phase),
    }
    return {
        bundle: cases
        for bundle, cases in bundles.items()
        if cases and may_offer(session, phase, cases.id, public=bundle == "development")
    }


def find_bundle(session: Session, phase: Phase, bundle: Bundle, account: Account) -> CaseSetVersion:
    """The cases behind a download. The test inputs need all that a scored submission needs."""
    if reason := why_not_admitted(session, account, phase.challenge):
        raise Forbidden(reason)
    cases = offered_bundles(session, phase).get(bundle)
    if cases is None:
        raise NotFound(f'{phase.target} offers no download "{bundle}".')
    require_agreement(session, phase.challenge, account)
    if bundle == "test-inputs":
        if phase.settings.submission.verified_only and not account.verified:
            raise Forbidden(f"The test inputs are for verified accounts. Ask an organiser to verify {account.name}.")
        require_parent(session, phase, account, team_id_of(session, account, phase.challenge_id), None)
    return cases
