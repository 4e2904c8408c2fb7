"""Who takes part in a challenge, who organises it, and its teams."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import or_, select
from sqlalchemy.orm import Session, aliased

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import DELETED, find_account, lock_account
from fidopt_server.accounts.audit import audit
from fidopt_server.accounts.verification import why_confined
from fidopt_server.challenges.queries import mark_board_stale
from fidopt_server.challenges.quotas import belongs_to, lock_quotas, merging_quotas, share_charges
from fidopt_server.database.base import new_id
from fidopt_server.database.tables import (
    Account,
    Challenge,
    Membership,
    Phase,
    Purpose,
    Role,
    State,
    Submission,
    Team,
    Upload,
)
from fidopt_server.refusals import Conflict, Forbidden, NotFound

LONGEST_NAME = 64
MOST_TEAMS = 10_000


def membership_of(session: Session, account: Account | None, challenge: Challenge) -> Membership | None:
    return session.get(Membership, (challenge.id, account.id)) if account else None


def join_challenge(session: Session, account: Account, challenge: Challenge) -> Membership:
    """Makes a participant or, where joining is by approval, an applicant."""
    account = lock_account(session, account.id)
    membership = membership_of(session, account, challenge)
    if membership is None and account.confined:
        raise Forbidden(why_confined(account))
    is_admitted = challenge.settings.joining == "open" or account.is_admin
    if membership is None:
        membership = Membership(challenge_id=challenge.id, account_id=account.id, role=Role.APPLICANT)
        session.add(membership)
    if membership.role is Role.APPLICANT and is_admitted:
        membership.role = Role.PARTICIPANT
    membership.unconfirmed = False
    session.flush()
    return membership


def why_not_admitted(session: Session, account: Account, challenge: Challenge) -> str | None:
    membership = membership_of(session, account, challenge)
    role = membership.role if membership else None
    if account.is_admin or role in (Role.PARTICIPANT, Role.ORGANISER):
        return None
    if role is None and account.confined:
        return why_confined(account)
    if role is Role.REFUSED:
        return f"The organisers of {challenge.slug} have not admitted you. Ask them."
    if challenge.settings.joining == "open":
        return None
    if role is Role.APPLICANT:
        return f"Your request to join {challenge.slug} waits for an organiser's approval."
    return f"{challenge.slug} admits participants by approval. Ask to join on the challenge's page."


def require_participant(session: Session, account: Account, challenge: Challenge) -> Membership:
    """In a writing session: an open challenge is joined by taking part."""
    if reason := why_not_admitted(session, account, challenge):
        raise Forbidden(reason)
    return join_challenge(session, account, challenge)


def set_role(session: Session, organiser: Account, challenge: Challenge, name: str, role: Role) -> None:
    account = lock_account(session, find_account(session, name).id)
    lock_quotas(session, challenge.id)
    if role is Role.APPLICANT:
        raise Refusal("Only the person themselves can apply to join. Choose participant, organiser or refused.")
    membership = membership_of(session, account, challenge)
    if membership and membership.role is role:
        return
    if account.confined and (role is Role.ORGANISER or membership is None):
        raise Conflict(why_confined(account))
    was_organiser = membership is not None and membership.role is Role.ORGANISER
    if was_organiser and not organiser.is_admin and len(members(session, challenge, Role.ORGANISER)) == 1:
        raise Conflict("A challenge needs an organiser. Add another first.")
    membership = membership or Membership(challenge_id=challenge.id, account_id=account.id, unconfirmed=True)
    membership.role = role
    if role is Role.REFUSED and membership.team_id:
        _leave(session, membership)
    session.add(membership)
    audit(session, challenge.id, organiser, f"Set the role of {account.name} to {role}.")


def members(session: Session, challenge: Challenge, role: Role | None = None) -> list[tuple[Account, Membership]]:
    query = select(Account, Membership).join(Membership).where(Membership.challenge_id == challenge.id)
    query = query.where(Membership.role == role) if role else query
    return [(account, membership) for account, membership in session.execute(query.order_by(Account.name))]


def teams_of(session: Session, challenge: Challenge) -> dict[Team, list[str]]:
    """The teams that have members, with their names."""
    rows = select(Team, Account.name).join(Membership, Membership.team_id == Team.id).join(Account)
    teams: dict[Team, list[str]] = {}
    for team, name in session.execute(rows.where(Team.challenge_id == challenge.id).order_by(Team.name, Account.name)):
        teams.setdefault(team, []).append(name)
    return teams


def create_team(session: Session, account: Account, challenge: Challenge, name: str) -> Team:
    membership = _without_team(session, account, challenge)
    name = " ".join(name.split())
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise Refusal(f"A team's name must have 1 to {LONGEST_NAME} printable characters.")
    if name.startswith(DELETED):
        raise Refusal(f'A team\'s name cannot begin with "{DELETED}". Choose another.')
    taken = session.scalars(select(Team.name).where(Team.challenge_id == challenge.id)).all()
    if name.casefold() in map(str.casefold, taken):
        raise Conflict(
            f'There is a team "{name}" already. Ask a member for its invitation code, or choose another name.'
        )
    if len(taken) >= MOST_TEAMS:
        raise Conflict(f"A challenge holds at most {MOST_TEAMS:,} teams.")
    team = Team(challenge_id=challenge.id, name=name)
    session.add(team)
    session.flush()
    _enter(session, membership, team)
    audit(session, challenge.id, account, f"Created the team {name}.")
    return team


def join_team(session: Session, account: Account, challenge: Challenge, invitation: str) -> Team:
    membership = _without_team(session, account, challenge)
    invited = select(Team).where(Team.challenge_id == challenge.id, Team.invitation == invitation.strip().lower())
    team = session.scalar(invited)
    if team is None:
        raise NotFound("No team has this invitation code. Ask a member for the current one.")
    size = challenge.settings.team_size
    if len(session.scalars(select(Membership.account_id).where(Membership.team_id == team.id)).all()) >= size:
        raise Conflict(f"{team.name} is full: a team has at most {size} members here.")
    _enter(session, membership, team)
    audit(session, challenge.id, account, f"Joined the team {team.name}.")
    return team


def leave_team(session: Session, account: Account, challenge: Challenge) -> None:
    lock_account(session, account.id)
    lock_quotas(session, challenge.id)
    membership = membership_of(session, account, challenge)
    if membership and membership.team_id:
        audit(session, challenge.id, account, f"Left the team {_leave(session, membership).name}.")


def _enter(session: Session, membership: Membership, team: Team) -> None:
    with merging_quotas(session, membership, team):
        membership.team_id = team.id
    _rank_again(session, membership, team)


def _leave(session: Session, membership: Membership) -> Team:
    """The invitation changes, so that the former member needs a new one to come back."""
    team = session.get_one(Team, membership.team_id)
    share_charges(session, membership)
    membership.team_id, team.invitation = None, new_id()
    _rank_again(session, membership, team)
    return team


def _rank_again(session: Session, membership: Membership, team: Team) -> None:
    theirs = or_(Submission.account_id == membership.account_id, Submission.team_id == team.id)
    entered = select(Phase.id).join(Submission).where(Phase.challenge_id == team.challenge_id, theirs)
    for phase_id in session.scalars(entered.distinct().order_by(Phase.id)).all():
        mark_board_stale(session, phase_id)


def _without_team(session: Session, account: Account, challenge: Challenge) -> Membership:
    if challenge.settings.team_size == 1:
        raise Refusal(f"{challenge.slug} has no teams: everyone takes part alone.")
    membership = require_participant(session, account, challenge)
    lock_quotas(session, challenge.id)
    if membership.team_id:
        raise Conflict("You are in a team already. Leave it first.")
    return membership


class Owner(NamedTuple):
    """The team or the account that an entry is ranked for."""

    key: str
    name: str


def current_teams(session: Session, challenge_id: int) -> dict[str, int]:
    """Each account's team id. The keys are strings, as they are once stored as JSON."""
    in_teams = select(Membership).where(Membership.challenge_id == challenge_id, Membership.team_id.is_not(None))
    return {str(each.account_id): each.team_id for each in session.scalars(in_teams) if each.team_id}


def owners_of(session: Session, phase: Phase, submissions: Sequence[Submission]) -> dict[str, Owner]:
    """By the submission's id. A baseline has no owner."""
    entries = sorted((each for each in submissions if each.account_id), key=lambda each: (each.created_at, each.id))
    teams = phase.frozen_teams if phase.frozen_at else current_teams(session, phase.challenge_id)
    # A board that was frozen before teams were recorded keeps each entry with the team that sent it.
    team_ids = {each.id: each.team_id for each in entries} if teams is None else _ranked_teams(entries, teams)
    senders = select(Account.id, Account.name).join(Submission).where(Submission.phase_id == phase.id).distinct()
    accounts = {row.id: Owner(f"account-{row.id}", row.name) for row in session.execute(senders)}
    named = session.execute(select(Team.id, Team.name).filter_by(challenge_id=phase.challenge_id))
    by_team = {row.id: Owner(f"team-{row.id}", row.name) for row in named}
    return {each.id: by_team.get(team_ids[each.id]) or accounts[each.account_id] for each in entries}


def _ranked_teams(entries: Sequence[Submission], teams: Mapping[str, int]) -> dict[str, int | None]:
    """All of one sender's entries count for the team of their latest one, so nobody holds two ranks.

    What was sent alone, or for a team that has no member left, counts for the sender's present team. So a change of
    teams can join two ranks into one, but only a new submission can split a team's entries between two.
    """
    last_team = {each.account_id: each.team_id for each in entries}
    last_sender = {last_team[each.account_id]: each.account_id for each in entries}
    with_members = set(teams.values())

    def team_of(sender: int | None) -> int | None:
        team_id = last_team[sender]
        if team_id is None:
            return teams.get(str(sender))
        return team_id if team_id in with_members else teams.get(str(last_sender[team_id]), team_id)

    return {each.id: team_of(each.account_id) for each in entries}


def require_parent(
    session: Session,
    phase: Phase,
    account: Account,
    team_id: int | None,
    container: tuple[Upload, Upload | None] | None,
) -> None:
    """`container` is the image and its model, once they are known."""
    parent = phase.settings.submission.parent
    if parent is None:
        return
    image, model = aliased(Upload), aliased(Upload)
    scored = session.execute(
        select(image.digest, model.digest)
        .select_from(Submission)
        .join(Phase)
        .join(image, image.id == Submission.upload_id)
        .outerjoin(model, model.id == Submission.model_upload_id)
        .where(Phase.challenge_id == phase.challenge_id, Phase.slug == parent)
        .where(Submission.purpose == Purpose.SCORED, Submission.state == State.SCORED)
        .where(belongs_to(Submission, account.id, team_id))
    ).all()
    first = f"{phase.challenge.slug}/{parent}"
    if not scored:
        raise Forbidden(f"{phase.target} is for those who have been scored in {first}. Submit there first.")
    if container and tuple(upload and upload.digest for upload in container) not in scored:
        raise Forbidden(
            f"{phase.target} takes only an image and model that have been scored in {first}. "
            "Submit these there first, or choose the stored ones that you sent there."
        )
