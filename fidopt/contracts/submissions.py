"""What a phase asks of a submission, and what a participant sends."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, Field, StringConstraints

from fidopt.contracts.boards import Line
from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.documents import Contract, OrLater
from fidopt.contracts.errors import Refusal
from fidopt.contracts.results import SubmissionView
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import Task
from fidopt.contracts.uploads import Message

Asked = Literal["off", "optional", "required"]
Bundle = Literal["development", "test-inputs"]


def split_target(target: str) -> tuple[str, str]:
    """The challenge and the phase. A dataset's name alone is a phase of the built-in challenge."""
    match target.strip().strip("/").split("/"):
        case [dataset] if dataset.strip("."):
            return BENCHMARK, dataset
        case [challenge, phase] if challenge.strip(".") and phase.strip("."):
            return challenge, phase
    raise Refusal(f'"{target}" names no phase. Give a dataset\'s name, or challenge/phase.')


def phase_path(target: str) -> str:
    """Under `/api/v1`."""
    challenge, phase = (quote(part, safe="", errors="replace") for part in split_target(target))
    return f"/challenges/{challenge}/phases/{phase}"


def _check_name(name: str) -> str:
    if not name.isprintable():
        raise ValueError("Use one line of visible characters.")
    return name


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable() or " " in url:
        raise ValueError("Give a whole web address, which starts with https://.")
    return url


def _trimmed(longest: int) -> StringConstraints:
    return StringConstraints(strip_whitespace=True, min_length=1, max_length=longest)


class SubmissionDetails(Contract):
    """All that can be checked before anything is uploaded."""

    name: Annotated[str, _trimmed(100), AfterValidator(_check_name)]
    """The line's name on the board."""
    form: Literal["container", "predictions"]
    try_out: bool = False
    voxels: bool = False
    """The fields are Learn2Reg's, in voxels."""
    licence: Annotated[str, _trimmed(300)] | None = None
    """An SPDX expression."""
    comment: str = Field(default="", max_length=500)
    supplementary_url: Annotated[str, _trimmed(500), AfterValidator(_check_url)] | None = None


class SubmissionPlan(SubmissionDetails):
    with_model: bool = False
    with_supplement: bool = False


Id = Annotated[str, _trimmed(100)]


class SubmissionRequest(SubmissionDetails):
    upload: Id
    """The image's or the predictions' id."""
    model: Id | None = None
    supplement: Id | None = None
    request_key: Id | None = None
    """A request that repeats an earlier one's key gets that submission, and makes no other."""

    @property
    def plan(self) -> SubmissionPlan:
        details = {name: getattr(self, name) for name in SubmissionDetails.model_fields}
        return SubmissionPlan(**details, with_model=bool(self.model), with_supplement=bool(self.supplement))


class SubmissionSummary(Message):
    id: str
    name: str
    target: str
    try_out: bool
    state: str
    created_at: datetime


class Standing(Message):
    pending: bool
    """The board is being worked out again. Ask again shortly."""
    line: Line | None = None
    """None when the board does not hold the submission."""
    reason: str | None = None
    """Why it does not."""


class PhaseRules(Message):
    target: str
    title: str
    closed: str | None
    """Why it takes no scored submission now."""
    accepts: OrLater[Literal["algorithms", "predictions", "both"]]
    task: OrLater[Task] | None
    """None for an organiser's own sockets."""
    own_evaluator: bool
    cases: tuple[str, ...]
    """The public ids of the test cases, where predictions are accepted."""
    development_cases: tuple[str, ...]
    """The ids of the released development cases."""
    downloads: tuple[str, ...]
    limits: Limits
    """For one case."""
    gpu: bool
    hardware: tuple[str, ...]
    comments: bool
    supplementary_file: OrLater[Asked]
    supplementary_url: OrLater[Asked]


class Download(Message):
    """A ZIP archive of cases."""

    ready: bool
    """It is packed when first asked for."""
    size: int | None = None
    sha256: str | None = None


def progress_sentence(view: SubmissionView) -> str:
    """Where an unfinished submission stands."""
    if view.state == "queued":
        stage = f"Queued, in place {view.queue_place}."
    elif view.state == "running":
        stage = f"Running: {view.cases_done} of {view.cases_total} cases done."
    else:
        stage = f"{view.state.capitalize()}."
    return f"{stage} {view.waiting_reason}" if view.waiting_reason else stage
