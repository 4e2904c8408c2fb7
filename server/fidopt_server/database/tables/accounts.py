"""Accounts, their tokens and their uploads."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from fidopt.contracts.uploads import UploadKind
from fidopt_server.database.base import Document, Table, new_id, now


def _folded_name(context: Any) -> str:
    return context.get_current_parameters()["name"].casefold()


class Account(Table):
    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    folded_name: Mapped[str] = mapped_column(unique=True, default=_folded_name)
    """Names that differ only in letter case are one name."""
    password_hash: Mapped[str | None]
    about: Mapped[str] = mapped_column(default="")
    """What its owner told the organisers who verify it."""
    signed_up: Mapped[bool] = mapped_column(default=False)
    """Made by a visitor, and not by whoever runs the site."""
    verified: Mapped[bool] = mapped_column(default=False)
    verified_by: Mapped[int | None]
    """The id of the organiser who verified it, if one did."""
    confined: Mapped[bool] = mapped_column(default=False)
    """Its password was set through an organiser's link, so it stays within that organiser's challenges."""
    is_admin: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Identity(Table):
    """An account at a sign-in provider, known by the id that survives a change of name there."""

    __tablename__ = "identities"

    issuer: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)


class TokenKind(StrEnum):
    API = "api"
    SESSION = "session"
    RESET = "reset"


class Token(Table):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    kind: Mapped[TokenKind]
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]


class Upload(Table):
    """Files that an account sent. `uploads/stored.py` says how long they are kept."""

    __tablename__ = "uploads"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    kind: Mapped[UploadKind]
    label: Mapped[str] = mapped_column(default="")
    manifest: Mapped[Document] = mapped_column(deferred=True)
    digest: Mapped[str]
    """Of the manifest: two complete uploads with one digest hold the same files."""
    size: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime] = mapped_column(default=now)
    touched_at: Mapped[datetime] = mapped_column(default=now)
    """When its owner last began it or sent a chunk."""
    deleted_at: Mapped[datetime | None]
    expires: Mapped[bool] = mapped_column(default=True)
    """False for what the first release stored, which stays until its owner or an admin deletes it."""


class Need(Table):
    """A chunk that an upload is made of."""

    __tablename__ = "upload_needs"
    __table_args__ = (Index(None, "account_id", "digest"),)

    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    size: Mapped[int]


class Chunk(Table):
    """A chunk that has arrived. Accounts share none, so that a checksum never tells what another has sent."""

    __tablename__ = "chunks"

    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]
    key: Mapped[str]
    """New each time that the chunk arrives, so that deleting an old copy cannot take a new one."""
    created_at: Mapped[datetime] = mapped_column(default=now)
