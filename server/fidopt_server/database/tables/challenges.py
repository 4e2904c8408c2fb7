"""Challenges, their members and phases, and the cases that they score on."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import BigInteger, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from fidopt.contracts.challenges import BENCHMARK, ChallengeSettings, CombinedBoard, PhaseSettings
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.tasks import Task
from fidopt.contracts.versions import SCORER_VERSION, comparable_version, is_later_scorer, with_later_metrics
from fidopt.tasks import default_scoring
from fidopt_server.database.base import Document, Table, new_id, now


class CaseSetVersion(Table):
    """A set of cases as it was when imported. It never changes, and every result names the one it was scored on."""

    __tablename__ = "case_sets"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    key: Mapped[str]
    """The folder in the file store."""
    checksum: Mapped[str] = mapped_column(index=True)
    inputs_checksum: Mapped[str]
    """Two versions that agree in this differ only in their truth, so an algorithm's outputs serve both."""
    task: Mapped[Task | None]
    """None for an organiser's own sockets."""
    count: Mapped[int]
    dataset: Mapped[str | None]
    simulated: Mapped[bool] = mapped_column(default=False)
    public_names: Mapped[bool] = mapped_column(default=False)
    case_set: Mapped[Document] = mapped_column(deferred=True)
    """Its `cases.json`."""
    public_ids: Mapped[Document] = mapped_column(deferred=True)
    """For each case's id, the one that participants may know."""
    descriptor: Mapped[Document | None] = mapped_column(deferred=True)
    grids: Mapped[Document | None] = mapped_column(deferred=True)
    """Each case's input grids, so that `accept` need not fetch the cases."""
    default_scoring: Mapped[Document | None]
    """Our evaluator's columns when the cases were imported. They serve only while `evaluation` is None."""
    evaluation: Mapped[Document | None]
    """Its `evaluation.yml`, with one case of each kind. In a set that fidopt 0.1 stored, it is filled in later."""
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def scoring(self) -> Scoring | None:
        """The columns that our evaluator gives for these cases today."""
        if self.evaluation:
            return default_scoring(Evaluation.model_validate(self.evaluation))
        return Scoring.model_validate(self.default_scoring) if self.default_scoring else None


class PackedCases(Table):
    """A ZIP archive of a set of cases. The row is made when someone first asks, and the server then packs it."""

    __tablename__ = "packed_cases"

    case_set_id: Mapped[str] = mapped_column(ForeignKey("case_sets.id"), primary_key=True)
    with_truth: Mapped[bool] = mapped_column(primary_key=True)
    key: Mapped[str | None]
    size: Mapped[int | None] = mapped_column(BigInteger)
    sha256: Mapped[str | None]
    failed: Mapped[bool] = mapped_column(default=False)


class InputCopy(Table):
    """A set's inputs alone. The row is made when a cluster's worker first asks, and the server then copies them."""

    __tablename__ = "input_copies"

    case_set_id: Mapped[str] = mapped_column(ForeignKey("case_sets.id"), primary_key=True)
    key: Mapped[str | None]
    problem: Mapped[str] = mapped_column(default="")


class Challenge(Table):
    __tablename__ = "challenges"

    id: Mapped[int] = mapped_column(primary_key=True)
    slug: Mapped[str] = mapped_column(unique=True)
    document: Mapped[Document]
    """Its settings, less the phases and the combined boards."""
    combined: Mapped[Document] = mapped_column(default=dict)
    """The combined boards by their slugs."""
    is_draft: Mapped[bool] = mapped_column(default=False)
    """Its `draft` setting, for queries."""
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def settings(self) -> ChallengeSettings:
        return ChallengeSettings.model_validate(self.document)

    @property
    def combined_boards(self) -> list[CombinedBoard]:
        return [CombinedBoard.model_validate(board) for board in self.combined.values()]

    @property
    def is_benchmark(self) -> bool:
        return self.slug == BENCHMARK


class ChallengeImage(Table):
    """A logo, or a figure of a challenge's pages."""

    __tablename__ = "challenge_images"

    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    media_type: Mapped[str]
    content: Mapped[bytes] = mapped_column(deferred=True)
    sha256: Mapped[str]
    """Of the file as it was sent."""


class Announcement(Table):
    __tablename__ = "announcements"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"), index=True)
    title: Mapped[str]
    markdown: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class AgreementText(Table):
    """A version of a challenge's data-use agreement. It stays when the setting changes."""

    __tablename__ = "agreement_texts"
    __table_args__ = (UniqueConstraint("challenge_id", "sha256"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"))
    sha256: Mapped[str]
    markdown: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class AgreementAcceptance(Table):
    __tablename__ = "agreement_acceptances"

    text_id: Mapped[int] = mapped_column(ForeignKey("agreement_texts.id"), primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), primary_key=True, index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class KnownDataset(Table):
    """A built dataset, as the server last saw it in FIDOPT_DATA."""

    __tablename__ = "known_datasets"

    name: Mapped[str] = mapped_column(primary_key=True)
    present: Mapped[bool]
    stamp: Mapped[str]
    """Changes whenever either split is built again."""
    checksum: Mapped[str]
    development_checksum: Mapped[str | None]
    descriptor: Mapped[Document]
    subsets: Mapped[Document]
    """How many cases each holds."""
    origin: Mapped[str]
    """The dataset that its images come from, by default itself."""
    is_open: Mapped[bool]
    """Whether its licence is."""
    groups: Mapped[Document | None] = mapped_column(deferred=True)
    """For each column to show boards by, each test case's value. A change of it rescores nothing."""


class DatasetGrant(Table):
    __tablename__ = "dataset_grants"

    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"), primary_key=True)
    dataset: Mapped[str] = mapped_column(ForeignKey("known_datasets.name"), primary_key=True)


class Team(Table):
    __tablename__ = "teams"
    __table_args__ = (UniqueConstraint("challenge_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"))
    name: Mapped[str]
    invitation: Mapped[str] = mapped_column(default=new_id, unique=True)
    """The code with which someone joins."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class Role(StrEnum):
    APPLICANT = "applicant"
    PARTICIPANT = "participant"
    ORGANISER = "organiser"
    REFUSED = "refused"


class Membership(Table):
    __tablename__ = "memberships"

    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"), primary_key=True)
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"), primary_key=True, index=True)
    role: Mapped[Role]
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"))
    unconfirmed: Mapped[bool] = mapped_column(default=False)
    """An organiser added the account, and its owner has not yet joined, submitted or entered a team."""


class AuditEvent(Table):
    __tablename__ = "audit_events"

    id: Mapped[int] = mapped_column(primary_key=True)
    challenge_id: Mapped[int | None] = mapped_column(ForeignKey("challenges.id"), index=True)
    account_id: Mapped[int | None] = mapped_column(ForeignKey("accounts.id"))
    """None when the server acted by itself."""
    action: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class EditionState(StrEnum):
    CHECKING = "checking"
    READY = "ready"
    FAILED = "failed"


class CaseImport(Table):
    """A request to store a dataset's cases or uploaded ones. Phases that ask for the same cases share one."""

    __tablename__ = "case_imports"

    id: Mapped[str] = mapped_column(primary_key=True)
    """A digest of `source`."""
    source: Mapped[Document]
    state: Mapped[EditionState] = mapped_column(default=EditionState.CHECKING, index=True)
    problem: Mapped[str] = mapped_column(default="")
    case_set_id: Mapped[str | None] = mapped_column(ForeignKey("case_sets.id"))
    findings: Mapped[Document] = mapped_column(default=dict, deferred=True)
    """`patients`: for each, the marks by which it is known in other phases. `warnings`: for the organiser."""


class PhaseFile(Table):
    """The upload behind a file that a phase's settings name."""

    __tablename__ = "phase_files"

    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"), primary_key=True)
    role: Mapped[str] = mapped_column(primary_key=True)
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id"), index=True)
    state: Mapped[EditionState] = mapped_column(default=EditionState.CHECKING)
    problem: Mapped[str] = mapped_column(default="")


class Edition(Table):
    """What a phase scores with: its cases, its truth and its evaluator. A board holds the results of one edition."""

    __tablename__ = "editions"

    id: Mapped[int] = mapped_column(primary_key=True)
    phase_id: Mapped[int] = mapped_column(ForeignKey("phases.id"), index=True)
    case_set_id: Mapped[str | None] = mapped_column(ForeignKey("case_sets.id"))
    """None only where predictions go straight to an organiser's evaluator."""
    evaluator_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"))
    """None for our evaluator."""
    truth_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"))
    scorer_version: Mapped[str | None]
    """Ours when the edition was made. Later versions score with it too, until a correction applies to its cases."""
    corrects_id: Mapped[int | None] = mapped_column(index=True, unique=True)
    """The edition that this one repeats with a corrected scorer."""
    first_scoring: Mapped[Document | None]
    """Our evaluator's columns when the edition was made. They decide its ranks for good."""
    state: Mapped[EditionState] = mapped_column(default=EditionState.CHECKING)
    problem: Mapped[str] = mapped_column(default="")
    sample_upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id"))
    rescored: Mapped[bool] = mapped_column(default=False)
    """Whether the phase's kept outputs have been queued for it."""
    trials: Mapped[Document] = mapped_column(default=dict, deferred=True)
    """The `metrics.json` of each submission that its check scored: `perfect`, `nothing`, `incomplete`, `sample`."""
    created_at: Mapped[datetime] = mapped_column(default=now)

    case_set: Mapped[CaseSetVersion | None] = relationship(lazy="selectin")

    @property
    def default_scoring(self) -> Scoring | None:
        """Our evaluator's columns, when it is the one that scores."""
        today = self.case_set.scoring if self.case_set and self.evaluator_upload_id is None else None
        if today and self.first_scoring:
            return with_later_metrics(Scoring.model_validate(self.first_scoring), today)
        return today

    @property
    def is_outdated(self) -> bool:
        """Whether our scorer has since been corrected in a way that can change its scores."""
        made_with, document = self.scorer_version, self.case_set and self.case_set.evaluation
        if made_with in (None, SCORER_VERSION) or not document or is_later_scorer(str(made_with)):
            return False
        evaluation = Evaluation.model_validate(document)
        return comparable_version(str(made_with), evaluation) != comparable_version(SCORER_VERSION, evaluation)


class Phase(Table):
    __tablename__ = "phases"
    __table_args__ = (UniqueConstraint("challenge_id", "slug"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    challenge_id: Mapped[int] = mapped_column(ForeignKey("challenges.id"))
    slug: Mapped[str]
    position: Mapped[int] = mapped_column(default=0)
    document: Mapped[Document]
    # No foreign key: editions already point here, and SQLite cannot add the second half of a cycle.
    edition_id: Mapped[int | None]
    """The edition that the board shows and new submissions are scored with."""
    next_edition_id: Mapped[int | None]
    """The edition that the settings now ask for, while it is checked, rescored and previewed."""
    import_id: Mapped[str | None] = mapped_column(ForeignKey("case_imports.id"))
    """The cases that the settings now ask for."""
    settled: Mapped[bool] = mapped_column(default=False)
    """Whether the server has done all that the settings ask."""
    withdrawn: Mapped[bool] = mapped_column(default=False)
    """Removed from its challenge. It is listed and found nowhere, and keeps its submissions."""
    try_out_case_set_id: Mapped[str | None] = mapped_column(ForeignKey("case_sets.id"))
    """The development cases once they are released, simulated ones until then."""
    is_open: Mapped[bool] = mapped_column(default=False)
    """Its settings ask for that, and its checks have passed. The dates are a further condition."""
    released_at: Mapped[datetime | None]
    frozen_at: Mapped[datetime | None]
    frozen_teams: Mapped[Document | None] = mapped_column(deferred=True)
    """Each account's team id when the board was frozen."""
    board_revision: Mapped[int] = mapped_column(default=0)
    """Counts the changes to what the board should show, so that a stale snapshot is noticed."""

    challenge: Mapped[Challenge] = relationship(lazy="selectin")
    edition: Mapped[Edition | None] = relationship(
        primaryjoin="foreign(Phase.edition_id) == Edition.id", lazy="selectin", viewonly=True
    )

    @property
    def settings(self) -> PhaseSettings:
        return PhaseSettings.model_validate(self.document)

    @property
    def target(self) -> str:
        return f"{self.challenge.slug}/{self.slug}"

    def opens_after(self, time: datetime) -> datetime | None:
        """Its opening date, if that is still to come. A draft is rehearsed long before it, and does not wait."""
        opens_at = self.settings.submission.opens_at
        return opens_at if opens_at and time < opens_at and not self.challenge.is_draft else None

    @property
    def is_blind(self) -> bool:
        return self.settings.leaderboard.blind and self.released_at is None

    @property
    def scoring(self) -> Scoring | None:
        """The organiser's columns, or else our evaluator's. None until the phase has its cases."""
        return self.scoring_under(self.edition)

    def scoring_under(self, edition: Edition | None) -> Scoring | None:
        chosen, default = self.settings.scoring, edition.default_scoring if edition else None
        return chosen.with_decimals_of(default) if chosen else default
