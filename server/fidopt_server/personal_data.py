"""All that the site holds about one person: giving it to them, and deleting it."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from fidopt_server.accounts.accounts import DELETED, lock_account
from fidopt_server.accounts.addresses import remove_address
from fidopt_server.accounts.audit import audit
from fidopt_server.accounts.proofs import use_proof
from fidopt_server.accounts.verification import challenges_of
from fidopt_server.boards.renaming import rename_on_boards
from fidopt_server.challenges.agreements import acceptances_by
from fidopt_server.challenges.members import leave_team, members
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.database.base import Table, now
from fidopt_server.database.tables import (
    Account,
    AuditEvent,
    CaseRun,
    Challenge,
    Identity,
    Mail,
    Membership,
    Phase,
    Role,
    Submission,
    Team,
    Token,
    TokenKind,
    Upload,
)
from fidopt_server.refusals import Conflict
from fidopt_server.site import discard_files
from fidopt_server.submissions.flow import cancel_submission
from fidopt_server.submissions.status import view_submission
from fidopt_server.uploads.stored import discard_uploads_of
from fidopt_server.visibility import owned_by, visible_to

_BEFORE_A_NAME = (
    r"^(Verified|Withdrew the verification of|Issued a reset link for|Made a token for|Set the role of|Granted .*? to) "
)
"""How the audit log's texts begin where they name an account."""


def personal_data(session: Session, account: Account) -> dict[str, Any]:
    """A submission is given as its owner sees it on the site, so this tells nothing of hidden cases."""

    def rows(table: type[Table], columns: str) -> list[dict[str, Any]]:
        query = select(*(table.__table__.c[name] for name in columns.split())).filter_by(account_id=account.id)
        return [dict(row) for row in session.execute(query).mappings()]

    own = "name about email unconfirmed_email mail_announcements mail_submissions verified is_admin created_at"
    joined = (
        select(Challenge.slug.label("challenge"), Membership.role, Team.name.label("team"))
        .join_from(Membership, Challenge)
        .outerjoin(Team, Team.id == Membership.team_id)
        .where(Membership.account_id == account.id)
    )
    joined = joined.where(visible_to(account))
    sent = select(Submission).filter_by(account_id=account.id).where(owned_by(account)).order_by(Submission.created_at)
    return {
        "account": {name: getattr(account, name) for name in own.split()},
        "identities": rows(Identity, "issuer subject"),
        "tokens": rows(Token, "kind label created_at expires_at"),
        "challenges": [dict(row) for row in session.execute(joined).mappings()],
        "agreements": acceptances_by(session, account),
        "submissions": [
            view_submission(session, each, account).model_dump(mode="json")
            | {name: getattr(each, name) for name in ("licence", "comment", "supplementary_url", "upload_id")}
            for each in session.scalars(sent).all()
        ],
        "uploads": rows(Upload, "id kind label size created_at deleted_at"),
    }


def delete_account(session: Session, account: Account) -> None:
    """Its row stays under a number, and so do its charges: a team's quota does not grow when a member goes."""
    account = lock_account(session, account.id)
    # In the order in which a worker takes these locks: a submission, its challenge's quotas, its phase.
    sent = select(Submission).filter_by(account_id=account.id).order_by(Submission.id)
    submissions = session.scalars(sent.with_for_update(key_share=True)).all()
    challenge_ids = {*challenges_of(session, account), *(each.phase.challenge_id for each in submissions)}
    challenges = [session.get_one(Challenge, each) for each in sorted(challenge_ids)]
    for challenge in challenges:
        lock_quotas(session, challenge.id)
    _require_successors(session, account, challenges)
    for challenge in challenges:
        leave_team(session, account, challenge)
    session.execute(delete(Membership).filter_by(account_id=account.id))

    in_teams = select(Membership.team_id).where(Membership.challenge_id.in_(challenge_ids))
    living_teams = set(session.scalars(in_teams)) - {None}
    of_teams = [each for each in submissions if each.team_id in living_teams]
    for submission in submissions:
        if submission.team_id not in living_teams:
            _withdraw(session, submission)
    discard_uploads_of(session, account, but_for=of_teams)

    old_name = account.name
    _clear_account(session, account)
    _take_name_out(session, submissions, old_name, account.name)
    rename_on_boards(session, account, old_name)
    for challenge_id in [*sorted(challenge_ids), None]:
        audit(session, challenge_id, account, "The account was deleted.")


def _require_successors(session: Session, account: Account, challenges: Sequence[Challenge]) -> None:
    if account.is_admin:
        admins = select(Account.id).where(Account.is_admin).order_by(Account.id).with_for_update(key_share=True)
        if len(session.scalars(admins).all()) == 1:
            raise Conflict("This is the site's only admin. Make another with `fidopt admin add-user --admin` first.")
    for challenge in challenges:
        if [each.id for each, _ in members(session, challenge, Role.ORGANISER)] == [account.id]:
            raise Conflict(f"This is the only organiser of {challenge.slug}. Add another under People first.")


def _withdraw(session: Session, submission: Submission) -> None:
    if not submission.state.is_final:
        cancel_submission(session, submission.id)
    if not session.get_one(Phase, submission.phase_id, populate_existing=True).frozen_at:
        submission.published = False
    submission.comment, submission.supplementary_url, submission.supplementary_upload_id = "", None, None
    for run in session.scalars(select(CaseRun).filter_by(submission_id=submission.id)).all():
        for key in filter(None, (run.log_key, run.output_key)):
            discard_files(session, key)
        run.log_key = run.output_key = None


def _clear_account(session: Session, account: Account) -> None:
    for identity in session.scalars(select(Identity).filter_by(account_id=account.id)).all():
        use_proof(session, identity.issuer, identity.subject)
        session.delete(identity)
    remove_address(session, account)
    session.execute(delete(Mail).filter_by(account_id=account.id))
    # A reset link names the organiser who made it, and somebody else can now take that name.
    made_by_them = (Token.kind == TokenKind.RESET) & (Token.label == account.name)
    session.execute(delete(Token).where(or_(Token.account_id == account.id, made_by_them)))
    account.name = f"{DELETED} {account.id}"
    account.folded_name, account.deleted_at = account.name.casefold(), now()
    account.about, account.password_hash, account.verified, account.is_admin = "", None, False, False


def _take_name_out(session: Session, submissions: Sequence[Submission], old: str, new: str) -> None:
    """Of the names of its entries, of a team that is called after it, and of the audit log."""
    as_a_word = re.compile(rf"(?<![^\W_]){re.escape(old)}(?![^\W_])", re.IGNORECASE)
    for submission in submissions:
        submission.name = as_a_word.sub("deleted", submission.name)
    teams = {each.team_id for each in submissions}
    session.execute(update(Team).where(Team.id.in_(teams), Team.name == old).values(name=new))

    as_an_account = re.compile(rf"{_BEFORE_A_NAME}{re.escape(old)}(?=[.,]?(\s|$))")
    for event in session.scalars(select(AuditEvent).where(AuditEvent.action.icontains(old, autoescape=True))).all():
        event.action = as_an_account.sub(rf"\1 {new}", event.action)
        if any(each.id in event.action for each in submissions):
            event.action = as_a_word.sub("deleted", event.action)
