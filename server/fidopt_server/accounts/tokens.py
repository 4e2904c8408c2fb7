"""Secrets that stand for an account. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, or_, select
from sqlalchemy.orm import Session

from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, Token, TokenKind

MOST_API_TOKENS = 50


def token_digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue_token(
    session: Session, account: Account, kind: TokenKind, *, label: str = "", lifetime: timedelta | None = None
) -> str:
    secret = f"fidopt_{secrets.token_urlsafe(32)}"
    expires_at = now() + lifetime if lifetime else None
    session.add(
        Token(account_id=account.id, kind=kind, digest=token_digest(secret), label=label, expires_at=expires_at)
    )
    return secret


def account_of_token(session: Session, secret: str, kind: TokenKind) -> Account | None:
    holders = select(Account).filter_by(deleted_at=None).join(Token)
    return session.scalar(holders.where(Token.digest == token_digest(secret), Token.kind == kind, _is_current()))


def find_token(session: Session, secret: str, *kinds: TokenKind) -> Token | None:
    query = select(Token).where(Token.digest == token_digest(secret), Token.kind.in_(kinds), _is_current())
    return session.scalar(query)


def api_tokens(session: Session, account: Account) -> Sequence[Token]:
    """The newest first."""
    query = select(Token).where(Token.account_id == account.id, Token.kind == TokenKind.API, _is_current())
    return session.scalars(query.order_by(Token.id.desc())).all()


def revoke_tokens(session: Session, account: Account, *kinds: TokenKind) -> None:
    session.execute(delete(Token).where(Token.account_id == account.id, Token.kind.in_(kinds)))


def _is_current() -> ColumnElement[bool]:
    return or_(Token.expires_at.is_(None), Token.expires_at > now())
