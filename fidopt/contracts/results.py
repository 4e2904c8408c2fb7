"""What one person may know of one submission."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints

from fidopt.contracts.documents import Contract, OrLater
from fidopt.contracts.rows import diagnoses
from fidopt.contracts.runs import Cause

LONGEST_REASON = 1000
"""Of a rejection, in characters."""


class RejectionRequest(Contract):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_REASON)]
    """The participant reads it."""


class EvaluatorRunView(BaseModel):
    """For organisers: one time that an evaluator scored a submission, or tried to."""

    number: int
    """From 1, the oldest first."""
    time: datetime
    edition: int | None
    """None for a try-out."""
    outcome: OrLater[Literal["scored", "failed", "rejected"]]


class CaseView(BaseModel):
    """Only of try-out cases, or for an organiser."""

    id: str
    cause: OrLater[Cause] | None
    detail: str
    exit_code: int | None
    seconds: float | None
    peak_memory_mb: float | None
    scores: dict[str, Any]
    has_log: bool
    has_output: bool


class SubmissionView(BaseModel):
    id: str
    target: str
    name: str
    purpose: OrLater[Literal["scored", "baseline", "try-out", "replay"]]
    form: OrLater[Literal["container", "predictions", "method"]]
    created_at: datetime
    finished_at: datetime | None

    state: OrLater[Literal["queued", "running", "scoring", "scored", "refused", "failed", "cancelled", "rejected"]]
    is_final: bool
    fault: OrLater[Literal["participant", "organiser", "platform"]] | None
    message: str
    """Why it did not succeed."""
    queue_place: int | None
    """1 when no earlier submission is unfinished. Teams take turns, so it may start before those ahead end."""
    waiting_reason: str | None
    """Why no worker can take its next job."""
    cases_total: int
    cases_done: int
    failures: dict[OrLater[Cause], int]
    """How many cases failed of each cause."""
    seconds: float | None
    """The total over the cases; on hidden cases, to two significant digits. So is `peak_memory_mb`."""
    peak_memory_mb: float | None
    hardware: tuple[str, ...]
    simulated: bool
    """Whether it ran on simulated cases."""
    replay_id: str | None
    """The run on a try-out case that followed a failure on hidden ones."""

    blind: bool
    """Whether the scores are withheld until the organisers release them."""
    outdated: bool
    """Whether it was scored only with a truth or an evaluator that the phase no longer uses."""
    aggregates: dict[str, dict[str, Any]] | None
    details: dict[str, Any] | None = None
    """The evaluator's whole `metrics.json`, where the phase shows it."""
    cases: tuple[CaseView, ...] | None = None
    problem: str | None = None
    """For organisers: what the failed job reported."""

    @property
    def diagnoses(self) -> list[str]:
        """What seems wrong with the outputs. It comes from `cases`, so hidden cases tell a participant nothing."""
        return list(
            diagnoses({case.id: case.scores for case in self.cases or ()}, self.aggregates, simulated=self.simulated)
        )
