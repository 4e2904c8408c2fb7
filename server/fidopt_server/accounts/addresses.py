"""An account's email address: giving it, confirming it, and resetting a password through it."""

import re
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import account_named, lock_account
from fidopt_server.accounts.mail import forget_mail, queue_mail
from fidopt_server.accounts.proofs import use_proof
from fidopt_server.accounts.tokens import find_token, issue_token, revoke_tokens
from fidopt_server.database.tables import Account, Mail, TokenKind, Topic
from fidopt_server.refusals import Conflict, NotFound

CONFIRMATION_HOURS = 48
MAILED_RESET_HOURS = 2

_ATOM, _LABEL = r"[a-z0-9#$&'*+/=^_`{|}~-]+", r"[a-z0-9-]+"
_ADDRESS = re.compile(rf"{_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})+")


def clean_address(typed: str) -> str:
    address = typed.strip().lower()
    if len(address) > 254 or not _ADDRESS.fullmatch(address):
        raise Refusal("Give one email address, such as name@example.org, without a name or accented letters.")
    return address


def ask_to_confirm(session: Session, account: Account, address: str) -> None:
    """A confirmed address stays in use until the new one is confirmed."""
    account = lock_account(session, account.id)
    forget_mail(session, account, Topic.VERIFICATION)
    revoke_tokens(session, account, TokenKind.EMAIL)
    account.unconfirmed_email = clean_address(address)
    text = (
        f"This address was given for the account {account.name}. If that is yours, sign in and open this link within "
        f"{CONFIRMATION_HOURS} hours. If it is not, ignore this mail."
    )
    queue_mail(session, account, Topic.VERIFICATION, "Confirm your email address", text, "/account/email/confirm")


def address_to_confirm(session: Session, account: Account, secret: str) -> str:
    """The link works only for its own account, so nobody verifies a stranger's by clicking on it."""
    token = find_token(session, secret, TokenKind.EMAIL)
    if token is None or token.account_id != account.id or token.label != account.unconfirmed_email:
        raise NotFound(
            "This link has been used, has expired, or is for another account. Ask for a new one on your account page."
        )
    return token.label


def confirm_address(session: Session, account: Account, secret: str, *, verifies: bool) -> Account:
    account = lock_account(session, account.id)
    address = address_to_confirm(session, account, secret)
    remove_address(session, account)
    try:
        with session.begin_nested():
            account.email = address
            is_first_use = use_mailbox(session, address)
    except IntegrityError:
        raise Conflict(
            "Another account has this address. If it is yours, reset its password from the sign-in page."
        ) from None
    account.verified |= verifies and is_first_use and not account.verification_withdrawn
    return account


def use_mailbox(session: Session, address: str) -> bool:
    """`name+tag@host` is the mailbox of `name@host`."""
    return use_proof(session, re.sub(r"\+[^@]*@", "@", address))


def take_provider_address(session: Session, account: Account, stated: str) -> None:
    """For a new account, from a provider that has confirmed it. One that we cannot use is left out."""
    address = stated.strip().lower()
    if len(address) <= 254 and _ADDRESS.fullmatch(address) and account_at(session, address) is None:
        account.email = address
        use_mailbox(session, address)


def remove_address(session: Session, account: Account) -> None:
    account.email = account.unconfirmed_email = None
    revoke_tokens(session, account, TokenKind.EMAIL, TokenKind.MAILED_RESET)
    forget_mail(session, account, Topic.VERIFICATION, Topic.RESET)


def account_at(session: Session, name_or_address: str) -> Account | None:
    by_address = select(Account).where(Account.email == name_or_address.strip().lower())
    return session.scalar(by_address) or account_named(session, name_or_address)


def ask_for_reset(session: Session, account: Account) -> None:
    """An account without a password signs in through a provider, which may have shut its owner out."""
    if account.password_hash is None:
        return
    forget_mail(session, account, Topic.RESET)
    text = (
        f"Somebody asked for a new password for the account {account.name}. If that was you, open this link within "
        f"{MAILED_RESET_HOURS} hours. If it was not, ignore this mail: your password stays as it is."
    )
    queue_mail(session, account, Topic.RESET, "Choose a new password", text, "/reset")


def link_path(session: Session, account: Account, mail: Mail) -> str:
    """A link's secret is made when its mail is sent, so the database never holds it."""
    if mail.topic is Topic.VERIFICATION:
        kind, hours, label = TokenKind.EMAIL, CONFIRMATION_HOURS, str(account.unconfirmed_email)
    elif mail.topic is Topic.RESET:
        kind, hours, label = TokenKind.MAILED_RESET, MAILED_RESET_HOURS, ""
    else:
        return mail.path
    revoke_tokens(session, account, kind)
    return f"{mail.path}?token={issue_token(session, account, kind, label=label, lifetime=timedelta(hours=hours))}"
