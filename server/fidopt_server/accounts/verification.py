"""What others may do for an account: verify it, or issue a link to reset its password."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import exists, or_, select
from sqlalchemy.orm import Session

from fidopt_server.accounts.accounts import account_named, find_account, lock_account, organises
from fidopt_server.accounts.addresses import remove_address
from fidopt_server.accounts.audit import audit
from fidopt_server.accounts.tokens import find_token, issue_token, revoke_tokens
from fidopt_server.database.tables import Account, Identity, Membership, Role, Submission, Token, TokenKind, Upload
from fidopt_server.refusals import Forbidden, NotFound

MOST_LISTED = 200

RESET_HOURS = 24


def list_accounts(session: Session, search: str = "") -> Sequence[Account]:
    """Those that wait for verification first, then the newest."""
    matches = Account.folded_name.contains(search.strip().casefold()[:50], autoescape=True)
    query = select(Account).where(matches, Account.deleted_at.is_(None))
    return session.scalars(query.order_by(Account.verified, Account.id.desc()).limit(MOST_LISTED)).all()


def challenges_of(session: Session, account: Account) -> Sequence[int]:
    return session.scalars(select(Membership.challenge_id).where(Membership.account_id == account.id)).all()


def has_authority(session: Session, organiser: Account, account: Account) -> bool:
    """A reset link opens the whole account. So its owner must have joined, and it must hold nothing from elsewhere."""
    if organiser.is_admin:
        return True
    if organises(session, account) or session.scalar(select(exists().where(Identity.account_id == account.id))):
        return False
    memberships = session.scalars(select(Membership).filter_by(account_id=account.id)).all()
    return (
        any(each.role is Role.PARTICIPANT and not each.unconfirmed for each in memberships)
        and all(organises(session, organiser, each.challenge_id) for each in memberships)
        and not _has_unsubmitted_uploads(session, account)
    )


def _has_unsubmitted_uploads(session: Session, account: Account) -> bool:
    """They may be meant for another challenge."""
    named = (Submission.upload_id, Submission.model_upload_id, Submission.supplementary_upload_id)
    submitted = exists().where(Submission.account_id == account.id, or_(*(column == Upload.id for column in named)))
    held = select(Upload.id).where(Upload.account_id == account.id, Upload.deleted_at.is_(None))
    return session.scalar(held.where(~submitted).limit(1)) is not None


def may_unverify(organiser: Account, account: Account) -> bool:
    """Verification holds in every challenge, so an organiser may only undo their own."""
    return organiser.is_admin or account.verified_by == organiser.id


def note(session: Session, organiser: Account | None, account: Account, action: str) -> None:
    """In the audit log of each challenge that the account has joined, or else in the site's."""
    logs: list[int | None] = [*challenges_of(session, account)]
    for challenge_id in logs or [None]:
        audit(session, challenge_id, organiser, action)


def set_verified(session: Session, organiser: Account, name: str, verified: bool) -> Account:
    account = lock_account(session, find_account(session, name).id)
    if account.verified == verified:
        return account
    if not verified and not (may_unverify(organiser, account) and has_authority(session, organiser, account)):
        raise Forbidden(
            f"Ask a site admin to withdraw the verification of {account.name}. An organiser can withdraw only one "
            "that they gave, from a participant of their own challenges alone. To keep someone out of your "
            "challenge, refuse them under People."
        )
    account.verified, account.verified_by = verified, organiser.id if verified else None
    account.verification_withdrawn = not verified
    note(session, organiser, account, f"{'Verified' if verified else 'Withdrew the verification of'} {account.name}.")
    return account


def issue_reset_path(session: Session, account: Account, organiser: Account | None) -> str:
    """Without an organiser, it is asked for on the server's own machine."""
    if organiser and not has_authority(session, organiser, account):
        raise Forbidden(
            f"Ask a site admin for a reset link for {account.name}. An organiser can make one only for a participant "
            "who joined their challenge themselves, is in no other challenge, has no upload that was never "
            "submitted, and does not sign in through a provider."
        )
    revoke_tokens(session, account, TokenKind.RESET)
    issuer = organiser.name if organiser else ""
    secret = issue_token(session, account, TokenKind.RESET, label=issuer, lifetime=timedelta(hours=RESET_HOURS))
    note(session, organiser, account, f"Issued a reset link for {account.name}.")
    return f"/reset?token={secret}"


def _reset_link(session: Session, secret: str) -> tuple[Token, Account, Account | None]:
    """The link's token, its account, and the organiser who made it."""
    if token := find_token(session, secret, TokenKind.RESET, TokenKind.MAILED_RESET):
        account = session.get_one(Account, token.account_id)
        issuer = account_named(session, token.label) if token.label else None
        # The account may have gained rights since the link was issued, and the organiser may have lost theirs.
        if not token.label or (issuer and has_authority(session, issuer, account)):
            return token, account, issuer
    raise NotFound("This link has been used, or has expired. Ask for another.")


def account_to_reset(session: Session, secret: str) -> Account:
    return _reset_link(session, secret)[1]


def reset_password(session: Session, secret: str, password_hash: str) -> Account:
    lock_account(session, account_to_reset(session, secret).id)
    token, account, issuer = _reset_link(session, secret)
    if token.kind is TokenKind.RESET:
        # The organiser may be the one who uses the link. A site admin's link ends the confinement.
        account.confined = issuer is not None and not issuer.is_admin
        # The address may be that of whoever held the account, who could take it back by mail.
        remove_address(session, account)
    if account.password_hash or account.confined:
        # Whoever had the old password may have made API tokens.
        revoke_tokens(session, account, TokenKind.API)
    set_password(session, account, password_hash)
    return account


def why_confined(account: Account) -> str:
    return (
        f"The password of {account.name} was set through an organiser's reset link, so the account cannot join "
        "another challenge or gain rights. A reset link from a site admin lifts this."
    )


def set_password(session: Session, account: Account, password_hash: str) -> None:
    session.get_one(Account, account.id).password_hash = password_hash
    revoke_tokens(session, account, TokenKind.SESSION, TokenKind.RESET, TokenKind.MAILED_RESET)
