"""Accounts, their tokens, their mail and their uploads."""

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
    verification_withdrawn: Mapped[bool] = mapped_column(default=False)
    """Confirming an address then does not verify it again."""
    is_admin: Mapped[bool] = mapped_column(default=False)
    email: Mapped[str | None] = mapped_column(index=True, unique=True)
    """Confirmed, and in lower case."""
    unconfirmed_email: Mapped[str | None]
    mail_announcements: Mapped[bool] = mapped_column(default=True)
    mail_submissions: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    deleted_at: Mapped[datetime | None]
    """The row stays, without anything personal, since entries and charges refer to it."""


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
    """A link that was handed over. Its label is the name of the organiser who made it."""
    MAILED_RESET = "mailed-reset"
    EMAIL = "email"
    """Confirms the address in its label."""


class Token(Table):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    kind: Mapped[TokenKind]
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]


class UsedProof(Table):
    """A mailbox or a provider's identity that verifies no further account."""

    __tablename__ = "used_proofs"

    digest: Mapped[str] = mapped_column(primary_key=True)


class Topic(StrEnum):
    VERIFICATION = "verification"
    RESET = "reset"
    ANNOUNCEMENTS = "announcements"
    SUBMISSIONS = "submissions"


class Mail(Table):
    """A mail that has not been sent yet."""

    __tablename__ = "mails"
    # SQLite would give a deleted row's id to the next mail, which the sender would then take for the old one.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), index=True)
    topic: Mapped[Topic]
    subject: Mapped[str]
    text: Mapped[str]
    path: Mapped[str]
    """The page that it links to, if any."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime] = mapped_column(default=now)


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
