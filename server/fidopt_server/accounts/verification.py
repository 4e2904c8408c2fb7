"""What others may do for an account: verify it, or issue a link to reset its password."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fidopt_server.accounts.accounts import account_named, find_account, lock_account, organises
from fidopt_server.accounts.audit import audit
from fidopt_server.accounts.tokens import account_of_token, issue_token, revoke_tokens, token_digest
from fidopt_server.database.tables import Account, Identity, Membership, Token, TokenKind
from fidopt_server.refusals import Forbidden, NotFound

MOST_LISTED = 200

RESET_HOURS = 24


def list_accounts(session: Session, search: str = "") -> Sequence[Account]:
    """Those that wait for verification first, then the newest."""
    query = select(Account).where(Account.folded_name.contains(search.strip().casefold()[:50], autoescape=True))
    return session.scalars(query.order_by(Account.verified, Account.id.desc()).limit(MOST_LISTED)).all()


def challenges_of(session: Session, account: Account) -> Sequence[int]:
    return session.scalars(select(Membership.challenge_id).where(Membership.account_id == account.id)).all()


def has_authority(session: Session, organiser: Account, account: Account) -> bool:
    """A reset link opens the whole account, so an organiser has it only over one with no more rights than theirs."""
    if organiser.is_admin:
        return True
    if organises(session, account) or session.scalar(select(exists().where(Identity.account_id == account.id))):
        return False
    joined = challenges_of(session, account)
    return bool(joined) and all(organises(session, organiser, challenge_id) for challenge_id in joined)


def require_authority(session: Session, organiser: Account, account: Account) -> None:
    if not has_authority(session, organiser, account):
        raise Forbidden(
            f"Ask a site admin to do this for {account.name}. An organiser may only for a participant "
            "who has a password and has joined no challenge but theirs."
        )


def note(session: Session, organiser: Account | None, account: Account, action: str) -> None:
    """In the log of each challenge that the account has joined, or else in the site's."""
    logs: list[int | None] = [*challenges_of(session, account)]
    for challenge_id in logs or [None]:
        audit(session, challenge_id, organiser, action)


def set_verified(session: Session, organiser: Account, name: str, verified: bool) -> Account:
    account = find_account(session, name)
    if account.verified != verified:
        if not verified:
            require_authority(session, organiser, account)
        account.verified = verified
        note(
            session, organiser, account, f"{'Verified' if verified else 'Withdrew the verification of'} {account.name}."
        )
    return account


def issue_reset_path(session: Session, account: Account, organiser: Account | None) -> str:
    """Without an organiser, it is asked for on the server's own machine."""
    if organiser:
        require_authority(session, organiser, account)
    revoke_tokens(session, account, TokenKind.RESET)
    issuer = organiser.name if organiser else ""
    secret = issue_token(session, account, TokenKind.RESET, label=issuer, lifetime=timedelta(hours=RESET_HOURS))
    note(session, organiser, account, f"Issued a reset link for {account.name}.")
    return f"/reset?token={secret}"


def account_to_reset(session: Session, secret: str) -> Account:
    account = account_of_token(session, secret, TokenKind.RESET)
    issued_by = session.scalar(select(Token.label).where(Token.digest == token_digest(secret)))
    issuer = account_named(session, issued_by) if issued_by else None
    # The account may have gained rights since the link was issued.
    if account is None or (issuer and not has_authority(session, issuer, account)):
        raise NotFound("This link has been used, or has expired. Ask an organiser for another.")
    return account


def reset_password(session: Session, secret: str, password_hash: str) -> Account:
    lock_account(session, account_to_reset(session, secret).id)
    account = account_to_reset(session, secret)
    if account.password_hash:
        # Whoever had the old password may have made some.
        revoke_tokens(session, account, TokenKind.API)
    set_password(session, account, password_hash)
    return account


def set_password(session: Session, account: Account, password_hash: str) -> None:
    session.get_one(Account, account.id).password_hash = password_hash
    revoke_tokens(session, account, TokenKind.SESSION, TokenKind.RESET)
