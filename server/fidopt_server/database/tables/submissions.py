"""Submissions, their results and charges, and the stored boards."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from fidopt.contracts.quotas import Budget
from fidopt.contracts.runs import Cause
from fidopt_server.database.base import Document, Table, new_id, now
from fidopt_server.database.tables.challenges import Phase
from fidopt_server.database.tables.jobs import Fault


class Purpose(StrEnum):
    SCORED = "scored"
    BASELINE = "baseline"
    TRY_OUT = "try-out"
    REPLAY = "replay"
    """A container that failed on hidden cases, run again on one try-out case for its logs."""


class Form(StrEnum):
    CONTAINER = "container"
    PREDICTIONS = "predictions"
    METHOD = "method"
    """One of the catalogue."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SCORING = "scoring"
    SCORED = "scored"
    REFUSED = "refused"
    """Nothing ran on hidden cases and nothing was scored."""
    FAILED = "failed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"
    """By the evaluator or by an organiser, with a reason for the participant."""

    @property
    def is_final(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING, State.SCORING)


class Submission(Table):
    __tablename__ = "submissions"
    __table_args__ = (UniqueConstraint("account_id", "request_key"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"), index=True)
    account_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    """None for a baseline."""
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"))
    request_key: Mapped[str | None]
    """Chosen by the client, so that a repeated request makes one submission."""
    purpose: Mapped[Purpose]
    form: Mapped[Form]
    name: Mapped[str]
    """For a method of the catalogue, its name there."""
    upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"), index=True)
    model_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"), index=True)
    voxels: Mapped[bool] = mapped_column(default=False)
    licence: Mapped[str | None]
    comment: Mapped[str] = mapped_column(default="")
    supplementary_url: Mapped[str | None]
    supplementary_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"))
    replay_of: Mapped[str | None] = mapped_column(ForeignKey("submissions.id"), index=True)
    finalist_id: Mapped[str | None] = mapped_column(index=True)
    """The entry of an earlier phase whose container an organiser has run here."""
    downloadable: Mapped[bool] = mapped_column(default=False)
    """The terms under which it was sent let organisers download it as a finalist's container."""
    published: Mapped[bool] = mapped_column(default=True)
    created_at: Mapped[datetime] = mapped_column(default=now)

    edition_id: Mapped[int | None] = mapped_column(ForeignKey("editions.id"))
    """None on try-out cases."""
    case_set_id: Mapped[str | None] = mapped_column(ForeignKey("case_sets.id"))
    atlas_case_set_id: Mapped[str | None] = mapped_column(ForeignKey("case_sets.id"))
    """The development cases, for a method that takes atlases."""
    state: Mapped[State] = mapped_column(default=State.QUEUED, index=True)
    fault: Mapped[Fault | None]
    message: Mapped[str] = mapped_column(default="")
    """Why it did not succeed, in words that its owner may read."""
    cases_total: Mapped[int] = mapped_column(default=0)
    cases_done: Mapped[int] = mapped_column(default=0)
    image_id: Mapped[str | None]
    method: Mapped[Document | None]
    """The `method.json` that came with it."""
    unranked_reason: Mapped[str | None]
    outputs_kept: Mapped[bool] = mapped_column(default=False)
    """Whether it can be scored again without running anything."""
    finished_at: Mapped[datetime | None]

    phase: Mapped[Phase] = relationship()

    @property
    def party(self) -> str:
        """Whose turn and whose quota it takes."""
        return f"team-{self.team_id}" if self.team_id else f"account-{self.account_id or 0}"

    @property
    def failed_blamelessly(self) -> bool:
        """Through the server's fault or an organiser's, so that it was refunded."""
        return self.state is State.FAILED and self.fault in (Fault.ORGANISER, Fault.PLATFORM)

    @property
    def on_hidden_cases(self) -> bool:
        return self.purpose in (Purpose.SCORED, Purpose.BASELINE)


class CaseRun(Table):
    """What became of one case of a submission. Its key makes sure that each is recorded once."""

    __tablename__ = "case_runs"

    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id"), primary_key=True)
    case_id: Mapped[str] = mapped_column(primary_key=True)
    cause: Mapped[Cause | None]
    detail: Mapped[str] = mapped_column(default="")
    exit_code: Mapped[int | None]
    seconds: Mapped[float | None]
    """None for uploaded predictions."""
    peak_memory_mb: Mapped[float | None]
    gpu_memory_mb: Mapped[float | None]
    hardware: Mapped[str | None]
    log_key: Mapped[str | None]
    output_key: Mapped[str | None]
    """The folder as the algorithm wrote it; on hidden cases, only until it has passed `accept`."""
    accepted_key: Mapped[str | None]


class Result(Table):
    __tablename__ = "results"
    __table_args__ = (UniqueConstraint("submission_id", "edition_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id"))
    edition_id: Mapped[int | None] = mapped_column(ForeignKey("editions.id"), index=True)
    """None on try-out cases."""
    metrics: Mapped[Document]
    """The whole `metrics.json`. Of hidden cases, it leaves the server only through the visibility rule."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class EvaluatorRun(Table):
    """What an evaluator left of scoring one submission. It can tell of the truth, so only organisers read it."""

    __tablename__ = "evaluator_runs"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id", ondelete="CASCADE"), index=True)
    edition_id: Mapped[int | None] = mapped_column(ForeignKey("editions.id", ondelete="CASCADE"))
    """None on try-out cases."""
    problem: Mapped[str] = mapped_column(default="")
    """Why it gave no scores."""
    rejected: Mapped[bool] = mapped_column(default=False)
    """Whether `problem` is its reason for the participant."""
    log: Mapped[str] = mapped_column(deferred=True)
    unread_metrics: Mapped[str | None] = mapped_column(deferred=True)
    """The text of a `metrics.json` that did not become a result."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class TryOutEvaluator(Table):
    """The organiser's evaluator that scores a try-out, as the phase had it when the try-out arrived."""

    __tablename__ = "try_out_evaluators"

    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id", ondelete="CASCADE"), primary_key=True)
    evaluator_upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id"))
    truth_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"))
    """The public cases' truth. None for a dataset's, which hold their own."""


class Finalist(Table):
    """An entry whose image and model no rule and no person deletes, until an organiser releases it."""

    __tablename__ = "finalists"

    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id", ondelete="CASCADE"), primary_key=True)
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id"), index=True)
    model_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Grant(Table):
    """Slots that an organiser gave beyond the phase's limit. Each serves once, and none expires."""

    __tablename__ = "grants"

    id: Mapped[int] = mapped_column(primary_key=True)
    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"), index=True)
    account_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"))
    budget: Mapped[Budget]
    count: Mapped[int]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Charge(Table):
    """What one submission cost. It stays, whatever becomes of the entry or of the team."""

    __tablename__ = "charges"
    __table_args__ = (Index(None, "phase_id", "account_id"), Index(None, "phase_id", "team_id"))

    submission_id: Mapped[str] = mapped_column(ForeignKey("submissions.id"), primary_key=True)
    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"))
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"))
    budget: Mapped[Budget | None]
    """None once refunded."""
    grant_id: Mapped[int | None] = mapped_column(ForeignKey("grants.id"), index=True)
    gpu_hours: Mapped[float] = mapped_column(default=0)
    note: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class ChargeShare(Table):
    """A charge that counts against an account because its team held the charge when a member left."""

    __tablename__ = "charge_shares"

    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), primary_key=True)
    submission_id: Mapped[str] = mapped_column(ForeignKey("charges.submission_id"), primary_key=True, index=True)


class Snapshot(Table):
    """A phase's board as it was last worked out. Pages read this and never rank."""

    __tablename__ = "board_snapshots"

    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"), primary_key=True)
    revision: Mapped[int]
    """It is stale while this is behind the phase's `board_revision`."""
    stamp: Mapped[str] = mapped_column(default=new_id)
    """Changes with the content, which may therefore be cached under it."""
    frozen_at: Mapped[datetime | None]
    """The phase's, when the snapshot was made."""
    entries: Mapped[int]
    """How many are ranked."""
    podium: Mapped[Document] = mapped_column(deferred=True)
    """The board cut down to its first lines, for the pages that list many boards."""
    board: Mapped[bytes] = mapped_column(deferred=True)
    """As JSON."""
    owners: Mapped[Document] = mapped_column(deferred=True)
    """By each ranked line's id. Combined boards need them, and the draws."""
    rank_draws: Mapped[bytes | None] = mapped_column(deferred=True)
    """In NumPy's `.npy` format."""


class MeasuredResult(Table):
    """The little that a board needs of a result, so that a refresh parses only the new results."""

    __tablename__ = "measured_results"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id", ondelete="CASCADE"), primary_key=True)
    columns: Mapped[str]
    """A digest of the paths that it was read with."""
    measurements: Mapped[Document]
    machine: Mapped[str | None]


class Drawing(Table):
    """The pictures of one case of one result. They are made when somebody first asks for them."""

    __tablename__ = "drawings"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id", ondelete="CASCADE"), primary_key=True)
    case_id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    slices: Mapped[Document | None]
    """A `CaseSlices`, whose files are keys in the file store. None until the job is done."""
