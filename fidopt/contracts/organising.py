"""What an organiser sends to a server, and what it answers."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict

from fidopt.contracts.challenges import ChallengeSettings, FileRole, Markdown, Title
from fidopt.contracts.documents import Contract, OrLater
from fidopt.contracts.uploads import Message


class Application(Contract):
    # FastAPI warns of a request's model that is built late.
    model_config = ConfigDict(defer_build=False)

    settings: ChallengeSettings
    uploads: dict[str, dict[FileRole, str]] = {}
    """By phase, the finished uploads of the files that its settings name. A file left out stays as it is."""


class FileStatus(Message):
    name: str
    state: OrLater[Literal["missing", "checking", "ready", "failed"]]
    problem: str = ""


class RankChange(Message):
    submission: str
    name: str
    team: str
    before: int | None
    after: int | None
    """None where the entry is not ranked."""
    rescored: bool


class Preview(Message):
    """The board under new cases, a new truth or a new evaluator, beside the one that is shown."""

    edition: int
    changes: tuple[RankChange, ...]


class PhaseStatus(Message):
    slug: str
    open: bool
    busy: tuple[str, ...] = ()
    """What the server is still doing."""
    waits_for: tuple[str, ...] = ()
    """Why no worker can do that now."""
    problems: tuple[str, ...] = ()
    """What an organiser must fix."""
    awaits: tuple[str, ...] = ()
    """What else keeps participants out: a decision of the organisers, or a date."""
    warnings: tuple[str, ...] = ()
    """What is allowed, but unwise."""
    files: dict[OrLater[FileRole], FileStatus] = {}
    baselines: dict[str, str] = {}
    """The state of each one's submission."""
    preview: Preview | None = None


class ChallengeStatus(Message):
    slug: str
    draft: bool = False
    warnings: tuple[str, ...] = ()
    phases: tuple[PhaseStatus, ...]


class AnnouncementRequest(Contract):
    model_config = ConfigDict(defer_build=False)

    title: Title
    markdown: Markdown = ""


class AnnouncementView(Message):
    id: str
    title: str
    markdown: str
    created_at: datetime


class AgreementView(Message):
    markdown: str
    sha256: str
    """Of the text, without the blanks around it and with Unix line ends."""
    accepted_at: datetime | None


class FinalistView(Message):
    submission: str
    name: str
    team: str
    phase: str
    has_model: bool
    downloadable: bool
    runs: dict[str, str]
    """By phase, the latest submission that an organiser made of it."""
