"""Finds and creates accounts, and checks their passwords."""

import itertools
import re
import secrets
import threading
from functools import cache

from pwdlib import PasswordHash
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt_server.database.tables import Account, Membership, Role
from fidopt_server.refusals import Conflict, NotFound
from fidopt_server.site import Site

FIRST_ADMIN = "organiser"
DELETED = "Deleted account"
"""With its id, the name of an account that was deleted. Nobody can sign up under a name with spaces."""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")

SHORTEST_PASSWORD = 10
LONGEST_PASSWORD = 200

_ARGON2 = PasswordHash.recommended()
# Each hash takes 64 MB, so a crowd at the sign-in page must wait its turn.
_HASHING = threading.Semaphore(2)


def account_named(session: Session, name: str) -> Account | None:
    return session.scalar(select(Account).filter_by(folded_name=name.strip().casefold(), deleted_at=None))


def find_account(session: Session, name: str) -> Account:
    account = account_named(session, name)
    if account is None:
        raise NotFound(f'There is no account "{name}". Its owner must sign up first.')
    return account


def lock_account(session: Session, account_id: int, *, even_deleted: bool = False) -> Account:
    """Locks the account's row, so that changes to its uploads and rights run one at a time.

    The lock is FOR NO KEY UPDATE, which still lets others insert rows that refer to the account.
    """
    account = session.get_one(Account, account_id, with_for_update={"key_share": True}, populate_existing=True)
    if account.deleted_at and not even_deleted:
        raise NotFound("This account has been deleted.")
    return account


def organises(session: Session, account: Account | None, challenge_id: int | None = None) -> bool:
    """Whether the account organises that challenge or, without one, any. A site admin organises all."""
    if account is None or account.is_admin:
        return account is not None
    query = select(Membership.challenge_id).where(
        Membership.account_id == account.id, Membership.role == Role.ORGANISER
    )
    if challenge_id is not None:
        query = query.where(Membership.challenge_id == challenge_id)
    return session.scalar(query.limit(1)) is not None


def create_account(
    session: Session, name: str, *, password: str | None = None, admin: bool = False, verified: bool = False
) -> Account:
    # A transaction begins with its first statement, so a new one holds no lock while this is hashed.
    password_hash = None if password is None else hash_password(password)
    name = name.strip()
    if not _NAME.fullmatch(name):
        raise Refusal('A username has up to 40 letters, digits, "_", "." and "-", and starts with a letter or a digit.')
    account = Account(name=name, password_hash=password_hash, is_admin=admin, verified=verified or admin)
    try:
        with session.begin_nested():
            session.add(account)
    except IntegrityError:
        raise Conflict(f'The name "{name}" is taken. Choose another.') from None
    return account


def free_name(session: Session, wanted: str) -> str:
    """A valid name like the wanted one that no account has."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", wanted).strip("_.-")[:32] or "participant"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if account_named(session, name) is None)


def ensure_first_admin(site: Site) -> tuple[str, str] | None:
    """The name and password of an admin made now, or None when the site already has one."""
    with site.reading() as session:
        if session.scalar(select(Account.id).where(Account.is_admin).limit(1)):
            return None
        name, password = free_name(session, FIRST_ADMIN), secrets.token_urlsafe(15)
    try:
        with site.writing() as session:
            create_account(session, name, password=password, admin=True)
    except Conflict:
        return None  # Another process that started with us has made it.
    return name, password


def hash_password(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise Refusal(f"A password must have {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters. Choose another.")
    with _HASHING:
        return _ARGON2.hash(password.encode(errors="replace"))


@cache
def _decoy() -> str:
    return hash_password("matches no account")


def password_matches(password: str, password_hash: str | None) -> bool:
    """Takes as long without a hash as with one."""
    compared = password_hash or _decoy()
    with _HASHING:
        return _ARGON2.verify(password.encode(errors="replace"), compared) and password_hash is not None
