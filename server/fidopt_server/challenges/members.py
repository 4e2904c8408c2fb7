"""Who takes part in a challenge, who organises it, and its teams."""

from typing import Any

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, aliased

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import find_account, lock_account
from fidopt_server.accounts.audit import audit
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
    lock_account(session, account.id)
    membership = membership_of(session, account, challenge)
    is_admitted = challenge.settings.joining == "open" or account.is_admin
    if membership is None:
        membership = Membership(challenge_id=challenge.id, account_id=account.id, role=Role.APPLICANT)
        session.add(membership)
    if membership.role is Role.APPLICANT and is_admitted:
        membership.role = Role.PARTICIPANT
    session.flush()
    return membership


def why_not_admitted(session: Session, account: Account, challenge: Challenge) -> str | None:
    membership = membership_of(session, account, challenge)
    role = membership.role if membership else None
    if account.is_admin or role in (Role.PARTICIPANT, Role.ORGANISER):
        return None
    if role is Role.REFUSED:
        return f"The organisers of {challenge.slug} have not admitted you. Ask them."
    if challenge.settings.joining == "open":
        return None
    if role is Role.APPLICANT:
        return f"Your request to join {challenge.slug} waits for an organiser's approval."
    return f"{challenge.slug} is joined by approval. Ask to join on its page, /c/{challenge.slug}."


def require_participant(session: Session, account: Account, challenge: Challenge) -> Membership:
    """In a writing session: an open challenge is joined by taking part."""
    if reason := why_not_admitted(session, account, challenge):
        raise Forbidden(reason)
    return join_challenge(session, account, challenge)


def set_role(session: Session, organiser: Account, challenge: Challenge, name: str, role: Role) -> None:
    session.get_one(Challenge, challenge.id, with_for_update={"key_share": True})
    account = find_account(session, name)
    if role is Role.APPLICANT:
        raise Refusal("People apply by themselves. Choose participant, organiser or refused.")
    membership = membership_of(session, account, challenge)
    if membership and membership.role is role:
        return
    was_organiser = membership is not None and membership.role is Role.ORGANISER
    if was_organiser and not organiser.is_admin and len(members(session, challenge, Role.ORGANISER)) == 1:
        raise Conflict("A challenge needs an organiser. Add another first.")
    membership = membership or Membership(challenge_id=challenge.id, account_id=account.id)
    membership.role = role
    if role is Role.REFUSED:
        membership.team_id = None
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
        raise Refusal(f"A team's name has 1 to {LONGEST_NAME} printable characters.")
    taken = session.scalars(select(Team.name).where(Team.challenge_id == challenge.id)).all()
    if name.casefold() in map(str.casefold, taken):
        raise Conflict(f'There is a team "{name}" already. Ask a member for its invitation, or choose another name.')
    if len(taken) >= MOST_TEAMS:
        raise Conflict(f"A challenge holds at most {MOST_TEAMS:,} teams.")
    team = Team(challenge_id=challenge.id, name=name)
    session.add(team)
    session.flush()
    membership.team_id = team.id
    audit(session, challenge.id, account, f"Founded the team {name}.")
    return team


def join_team(session: Session, account: Account, challenge: Challenge, invitation: str) -> Team:
    membership = _without_team(session, account, challenge)
    invited = select(Team).where(Team.challenge_id == challenge.id, Team.invitation == invitation.strip().lower())
    team = session.scalar(invited)
    if team is None:
        raise NotFound("No team has this invitation. Ask a member for the current one.")
    size = challenge.settings.team_size
    if len(session.scalars(select(Membership.account_id).where(Membership.team_id == team.id)).all()) >= size:
        raise Conflict(f"{team.name} is full: a team has at most {size} members here.")
    membership.team_id = team.id
    audit(session, challenge.id, account, f"Joined the team {team.name}.")
    return team


def leave_team(session: Session, account: Account, challenge: Challenge) -> None:
    """Submissions and charges stay with the team. Its invitation changes, so that leaving is for good."""
    membership = membership_of(session, account, challenge)
    if membership and membership.team_id:
        team = session.get_one(Team, membership.team_id)
        membership.team_id, team.invitation = None, new_id()
        audit(session, challenge.id, account, f"Left the team {team.name}.")


def _without_team(session: Session, account: Account, challenge: Challenge) -> Membership:
    if challenge.settings.team_size == 1:
        raise Refusal(f"{challenge.slug} has no teams: everyone takes part alone.")
    membership = require_participant(session, account, challenge)
    session.get_one(Challenge, challenge.id, with_for_update={"key_share": True})
    if membership.team_id:
        raise Conflict("You are in a team already. Leave it first.")
    return membership


def belongs_to(table: Any, account_id: int, team_id: int | None) -> ColumnElement[bool]:
    """A team's rows, with whatever its members did before they joined: changing team must bring no new slots."""
    if team_id is None:
        return table.account_id == account_id
    members = select(Membership.account_id).where(Membership.team_id == team_id)
    return or_(table.team_id == team_id, table.account_id.in_(members))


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
