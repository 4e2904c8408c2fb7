"""Jobs, workers, and the rows that belong to the site as a whole."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import JSON, BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from fidopt_server.database.base import Table, now


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (JobState.QUEUED, JobState.RUNNING)


class Fault(StrEnum):
    PARTICIPANT = "participant"
    ORGANISER = "organiser"
    PLATFORM = "platform"


class Job(Table):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "submission_id", "state", "ticket"),
        Index(None, "state", "deadline"),
        Index(None, "kind", "subject"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    subject: Mapped[str]
    """The id of what the job works on, which its kind knows how to read."""
    submission_id: Mapped[str | None] = mapped_column(ForeignKey("submissions.id"))
    party: Mapped[str]
    """Parties take turns."""
    gpu: Mapped[bool]
    containers: Mapped[bool]
    """Whether it runs somebody's image, which a worker without Docker cannot."""
    memory_mb: Mapped[int]
    seconds: Mapped[float]
    """How long an attempt may take."""
    state: Mapped[JobState] = mapped_column(default=JobState.QUEUED)
    deadline: Mapped[datetime]
    ticket: Mapped[int] = mapped_column(default=0)
    """The one queued workflow that may run the job; 0 until one is issued."""
    attempt: Mapped[int] = mapped_column(default=0)
    """A result counts only while this is the attempt that made it."""
    setbacks: Mapped[int] = mapped_column(default=0)
    """Attempts lost through our fault."""
    worker_id: Mapped[str | None]
    too_large_for: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    """The ids of the workers whose disks it has not fitted."""
    fault: Mapped[Fault | None]
    problem: Mapped[str] = mapped_column(default="")
    """Why it failed. It may describe hidden cases, so it is for organisers."""
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    """None while a running job waits in a cluster's own queue."""
    finished_at: Mapped[datetime | None]


class Worker(Table):
    """One life of one worker process. Once declared dead it never takes a job again; its successor has a new id."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    runtime: Mapped[str]
    gpu: Mapped[str | None]
    memory_mb: Mapped[int]
    hardware: Mapped[str]
    paused: Mapped[str | None]
    """Why it takes no job now."""
    refuses_images: Mapped[str | None]
    """Why its runtime may not run somebody's image on its machine."""
    started_at: Mapped[datetime] = mapped_column(default=now)
    seen_at: Mapped[datetime]
    died_at: Mapped[datetime | None] = mapped_column(index=True)


class SiteSecret(Table):
    """Generated once and kept here, so that every machine has the same."""

    __tablename__ = "site_secrets"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class StoredFile(Table):
    """What a file in the file store must hold."""

    __tablename__ = "stored_files"

    key: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int | None] = mapped_column(BigInteger)
    checksums: Mapped[bytes | None]
    """The SHA-256 of each block, joined. None for a file of the first release that was damaged when first read."""
    damage: Mapped[str | None] = mapped_column(index=True)
    """What was wrong when it was last read."""
    given_up: Mapped[bool] = mapped_column(default=False)
    """An admin has accepted its loss, so that backups go on without it."""


class DiscardedFiles(Table):
    """Files to delete. Noting them in a transaction means that a rollback loses none and a crash leaks none."""

    __tablename__ = "discarded_files"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
