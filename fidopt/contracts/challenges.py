"""`challenge.yml`: a challenge and its phases. The organiser's forms are drawn from these models."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fidopt.contracts.boards import Combination, Display
from fidopt.contracts.documents import Contract, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface, Socket, Sockets
from fidopt.contracts.licences import method_standing, why_unranked
from fidopt.contracts.runs import Limits
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.uploads import UploadKind

BENCHMARK = "benchmark"
"""The built-in challenge, which has a phase for each open dataset."""
CHALLENGE_FILE = "challenge.yml"
LONGEST_MARKDOWN = 50_000

FileRole = Literal["cases", "evaluator", "truth", "sample", "try_out_cases", "try_out_truth"]
FILE_SETTINGS: dict[FileRole, tuple[str, str]] = {
    "cases": ("cases", "folder"),
    "evaluator": ("evaluator", "image"),
    "truth": ("evaluator", "truth"),
    "sample": ("evaluator", "sample"),
    "try_out_cases": ("cases", "try_out_folder"),
    "try_out_truth": ("evaluator", "try_out_truth"),
}
"""The group and the key of the setting that names each of a phase's files."""


def upload_kind(role: FileRole) -> UploadKind:
    return UploadKind(role.removeprefix("try_out_"))


def _check_slug(slug: str) -> str:
    plain = slug.isascii() and slug[:1].isalnum() and all(letter.isalnum() or letter in "._-" for letter in slug)
    if not plain or len(slug) > 100:
        raise ValueError('Use up to 100 letters, digits, ".", "_" and "-", such as "final-test".')
    return slug


def _choice(value: Any) -> Any:
    # YAML reads a bare `off` as false.
    return "off" if value is False else value.strip().lower() if isinstance(value, str) else value


Slug = Annotated[str, AfterValidator(_check_slug)]
Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Markdown = Annotated[str, StringConstraints(max_length=LONGEST_MARKDOWN), Field(json_schema_extra={"markdown": True})]
AnyCase = BeforeValidator(_choice)
Asked = Annotated[Literal["off", "optional", "required"], AnyCase]


class Group(Contract):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _default_when_left_empty(cls, data: Any) -> Any:
        """A key with nothing after it, such as a group whose lines are all commented out, takes its default."""
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        groups = [key for key, field in fields.items() if isinstance(field.default, Contract | tuple | str)]
        return {key: value for key, value in data.items() if value is not None or key not in groups}


class CaseSource(Group):
    dataset: Name | None = None
    """A built dataset that a site admin has given to this challenge."""
    subset: Name | None = None
    """One of the dataset's named subsets. Without it, all its test cases."""
    release_development: bool = Field(False, title="Release the development cases")
    """Publishes them, with their truth, for download and try-outs. Until then try-outs use simulated cases."""
    folder: Name | None = None
    """Cases with your own sockets: a folder, or an archive of one."""
    try_out_folder: Name | None = None
    """Public cases for try-outs, laid out the same way. Participants can download them, without their truth."""
    inputs: tuple[Socket, ...] = Field((), max_length=32)
    """For uploaded cases: what an algorithm is given."""
    outputs: tuple[Socket, ...] = Field((), max_length=32)
    """For uploaded cases: what it must write."""
    interfaces: tuple[Sockets, ...] = Field((), max_length=8)
    """In place of the two above, where cases differ in their inputs, such as CT for some and MR for others."""

    @property
    def interface(self) -> Interface | None:
        """The organiser's own sockets."""
        if self.interfaces:
            return Interface.of_several(self.interfaces)
        return Interface(inputs=self.inputs, outputs=self.outputs) if self.inputs else None

    @field_validator("inputs", "outputs")
    @classmethod
    def _be_one_side(cls, sockets: tuple[Socket, ...]) -> tuple[Socket, ...]:
        return sockets and Interface._check_sockets(sockets)

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        is_own = self.folder or self.try_out_folder or self.inputs or self.outputs or self.interfaces
        if self.dataset and is_own:
            raise ValueError(
                'A dataset has its task\'s sockets. Give "dataset", or "folder" with "inputs" and "outputs".'
            )
        if not self.dataset and (self.subset or self.release_development):
            raise ValueError('"subset" and "release_development" need a "dataset".')
        if self.interfaces and (self.inputs or self.outputs):
            raise ValueError('Give "inputs" and "outputs" for one interface, or "interfaces" for several.')
        if is_own and not (self.interface if self.interfaces else self.inputs and self.outputs):
            raise ValueError('Uploaded cases need at least one socket in "inputs" and one in "outputs".')
        return self


class SubmissionSettings(Group):
    time_zone: Name | None = None
    """Such as Europe/Amsterdam. It applies to the times below that have no offset of their own."""
    opens_at: datetime | None = None
    closes_at: datetime | None = None
    """An upload must be complete by then."""
    instructions: Markdown = ""
    """Markdown, shown where participants submit."""
    limit: int = Field(3, ge=0, le=100_000)
    """Scored submissions for each team in the period."""
    period_days: float | None = Field(30, gt=0, le=3650, title="Period in days")
    """The period rolls. Without one, the limit is for all time."""
    attempts: int = Field(20, ge=0, le=100_000)
    """Try-outs and failed runs for each team in the same period."""
    attempt_gpu_hours: float = Field(10, ge=0, le=100_000, title="GPU hours for attempts")
    """What those may use between them, in a phase with a GPU."""
    verified_only: bool = Field(True, title="Verified accounts only")
    comments: bool = False
    """A submission may carry a comment, which the board shows."""
    supplementary_file: Asked = "off"
    """A PDF or text file, such as a description of the method."""
    supplementary_url: Asked = Field("off", title="Supplementary URL")
    """An address, such as a preprint's."""
    parent: Slug | None = Field(None, title="Parent phase")
    """An earlier phase in which the team must first have been scored, with the same container if it sends one."""
    keep_fields: bool = Field(False, title="Keep uploaded fields")
    """Otherwise they are deleted once scored, and their entries cannot be rescored."""

    @field_validator("time_zone")
    @classmethod
    def _be_a_zone(cls, name: str | None) -> str | None:
        zones = _zones() if name else {}
        if name and name.casefold() not in zones:
            hint = suggest(name, zones.values()) or " Write one such as Europe/Amsterdam or UTC."
            raise ValueError(f'"{name}" is not a time zone.{hint}')
        return name and zones[name.casefold()]

    @field_validator("opens_at", "closes_at", mode="before")
    @classmethod
    def _read_moment(cls, value: Any, info: ValidationInfo) -> datetime | None:
        if value is None:
            return None
        zone = info.data.get("time_zone")
        moment = _moment(value)
        if moment.tzinfo:
            return moment.astimezone(ZoneInfo(zone)) if zone else moment
        if not zone:
            raise ValueError(f'{value} has no time zone. Add an offset, such as +01:00, or set "time_zone".')
        moment = moment.replace(tzinfo=ZoneInfo(zone))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"The clocks change at {value} in {zone}. Add an offset, or choose another time.")
        return moment

    @model_validator(mode="after")
    def _open_before_closing(self) -> Self:
        if self.opens_at and self.closes_at and self.closes_at.timestamp() <= self.opens_at.timestamp():
            raise ValueError('"closes_at" must be after "opens_at".')
        return self


@cache
def _zones() -> dict[str, str]:
    return {zone.casefold(): zone for zone in available_timezones()}


def _moment(value: Any) -> datetime:
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC") + "Z" * text.endswith(" UTC"))
    except ValueError:
        moment = None
    # A day alone could mean its start or its end.
    if moment is None or ":" not in text or not 1970 <= moment.year < 9999:
        raise ValueError(f"Write {value} as year, month, day and time, such as 2027-03-31 23:59+02:00.")
    return moment


class LeaderboardSettings(Group):
    show: Annotated[Display, AnyCase] = "all"
    """Which of a team's entries the board holds."""
    publish: bool = Field(True, title="Publish new entries")
    """Otherwise each waits until an organiser publishes it."""
    blind: bool = Field(False, title="Blind until released")
    """Hides scores and ranks from everyone but organisers, their owners too."""
    groups: bool = Field(False, title="Show subgroups")
    """Publishes the ranked scores in each of the dataset's groups of 10 patients or more. Organisers always see all."""


class Resources(Group):
    seconds: float = Field(1200, gt=0, le=7 * 86400, title="Time in seconds")
    """For one run: an algorithm's on one case, or an evaluator's on one submission."""
    memory_gb: float = Field(6, ge=0.02, le=4096, title="Memory in GB")
    gpu: bool = Field(False, title="GPU")
    """The phase opens only once a worker has a working one."""

    @property
    def limits(self) -> Limits:
        return Limits(seconds=self.seconds, memory_mb=round(self.memory_gb * 1024))


class EvaluatorResources(Resources):
    seconds: float = Field(3600, gt=0, le=7 * 86400, title="Time in seconds")
    """For one submission."""


class EvaluatorSettings(Group):
    image: Name | None = None
    """Your evaluation container: a `docker save` archive, or a local tag. Without it, the built-in evaluator."""
    truth: Name | None = None
    """A folder or a .tar.gz, which your evaluator finds at /opt/ml/input/data/ground_truth."""
    sample: Name | None = None
    """A submission that your evaluator must score before the phase opens: predictions, or each case's outputs."""
    try_out_truth: Name | None = None
    """The truth of the public cases. Your evaluator then scores try-outs, and finds this in place of the hidden one."""
    failure_rejects: bool = Field(False, title="A failure rejects the submission")
    """The participant then reads the last line that your evaluator wrote to standard error. It can leak the truth."""
    resources: EvaluatorResources = EvaluatorResources()


class PhaseSettings(Group):
    slug: Slug
    """Names the phase in addresses and commands."""
    title: Title
    open: bool = True
    """It opens once its checks pass."""
    accepts: Annotated[Literal["algorithms", "predictions", "both"], AnyCase] = "algorithms"
    """A phase that takes predictions lets participants download its test inputs."""
    cases: CaseSource = CaseSource()
    submission: SubmissionSettings = SubmissionSettings()
    scoring: Scoring | None = None
    """Without it, the built-in evaluator's columns for the task."""
    leaderboard: LeaderboardSettings = LeaderboardSettings()
    resources: Resources = Resources()
    evaluator: EvaluatorSettings = EvaluatorSettings()
    result_details: bool = Field(False, title="Show result details")
    """Shows a participant the whole metrics.json of your own evaluator, with whatever it says of single cases."""
    baselines: tuple[Name, ...] = Field((), max_length=50)
    """Methods of the catalogue, entered outside the quota."""
    may_reveal: tuple[Slug, ...] = Field((), max_length=1000, title="Downloads may reveal")
    """The hidden phases whose patients this phase's downloads may give away."""

    @property
    def files(self) -> dict[FileRole, str]:
        named = {role: getattr(getattr(self, group), key) for role, (group, key) in FILE_SETTINGS.items()}
        return {role: name for role, name in named.items() if name}

    @property
    def tries_out_files(self) -> bool:
        """Whether a try-out is a file of predictions that goes straight to the organiser's evaluator."""
        return self.accepts == "predictions" and not self.cases.dataset and bool(self.evaluator.try_out_truth)

    @model_validator(mode="after")
    def _hold_together(self) -> Self:
        if problems := list(self._contradictions()):
            raise ValueError(" ".join(problems))
        return self

    def _contradictions(self) -> Iterator[str]:
        evaluator = self.evaluator
        if self.cases.dataset and not evaluator.image:
            needing = {
                "evaluator.truth": evaluator.truth,
                "evaluator.try_out_truth": evaluator.try_out_truth,
                "evaluator.failure_rejects": evaluator.failure_rejects,
                "evaluator.resources.gpu": evaluator.resources.gpu,
                "result_details": self.result_details,
            }
            fix = 'is for your own evaluator. Give "evaluator.image" first, or remove it.'
            yield from (f'"{key}" {fix}' for key, value in needing.items() if value)
        if self.cases.dataset and evaluator.sample:
            yield 'A dataset gives its own trial submissions. Remove "evaluator.sample".'
        if self.baselines and not self.cases.dataset:
            yield 'The catalogue\'s methods run on datasets. Give "cases.dataset", or remove "baselines".'
        if self.accepts == "both" and not self.cases.dataset and (evaluator.image or self.cases.interface):
            yield 'Without a dataset, an evaluator reads outputs or predictions. Set "accepts" to one of the two.'
        if self.accepts == "predictions" and self.resources.gpu and not self.baselines:
            yield 'A phase for predictions runs no algorithm. Remove "resources.gpu".'
        has_public_cases = self.cases.release_development or self.cases.try_out_folder or self.tries_out_files
        if evaluator.try_out_truth and not has_public_cases:
            key = "release_development" if self.cases.dataset else "try_out_folder"
            yield f'"evaluator.try_out_truth" is the truth of public cases. Set "cases.{key}" too.'
        yield from _doubled("baselines", self.baselines)


class Page(Group):
    slug: Slug
    """Names the page in its address."""
    title: Title
    markdown: Markdown = Field("", title="Text")
    """Markdown, with tables, uploaded images and $formulas$. HTML in it is shown as text."""


class CombinedBoard(Group):
    slug: Slug
    title: Title
    phases: tuple[Slug, ...] = Field(min_length=2, max_length=100)
    """A team needs a ranked entry in each."""
    method: Annotated[Combination, AnyCase] = "mean"
    """How a team's best ranks in those phases are joined."""


class LicenceRule(Group):
    ranked: Annotated[Literal["open", "any"], AnyCase] = Field("open", title="Ranked licences")
    """With "open", an entry under a licence that is not permissive is listed, but not ranked."""
    also_open: tuple[Name, ...] = Field((), max_length=50, title="Further open licences")
    """SPDX identifiers that count as open in this challenge, such as GPL-3.0-only."""
    required: bool = Field(False, title="An entry must declare its licence")
    """Otherwise an entry that declares none is ranked."""

    @field_validator("also_open")
    @classmethod
    def _be_identifiers(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            try:
                standing = method_standing(name)
            except Refusal as refusal:
                raise ValueError(str(refusal)) from None
            if standing == "refused" or " " in name:
                raise ValueError(f'"{name}" is not one licence. List SPDX identifiers, such as GPL-3.0-only.')
        return names

    @property
    def is_default(self) -> bool:
        return self.ranked == "open" and not self.also_open and not self.required

    @property
    def sentence(self) -> str:
        """For participants."""
        needed = "An entry that declares none is not ranked. " * self.required
        if self.ranked == "any":
            return f"{needed}Any licence is ranked."
        further = f" Here, these count as open too: {', '.join(self.also_open)}." * bool(self.also_open)
        return f"{needed}If the licence is not open, the entry is listed but not ranked.{further}"

    def why_unranked(self, declared: Iterable[str | None]) -> str | None:
        """`declared` holds what an entry says of its code and its weights."""
        licences = [licence for licence in declared if licence]
        if self.required and all(method_standing(licence) == "refused" for licence in licences):
            return "it declares no licence"
        return None if self.ranked == "any" else why_unranked(None, licences, self.also_open)


class ChallengeSettings(Group):
    format: Literal[1] = 1
    slug: Slug
    """Names the challenge in addresses and commands."""
    title: Title
    summary: Annotated[str, StringConstraints(max_length=1000)] = ""
    """A sentence or two for the home page."""
    draft: bool = False
    """Only its organisers and the site's admins see a draft. They can submit to it, and delete it."""
    logo: Name | None = None
    """The name of one of the challenge's images."""
    description: Markdown = ""
    """Markdown, for the front page."""
    agreement: Markdown = Field("", title="Data-use agreement")
    """Markdown. Everyone must accept it before they download or submit, and again whenever it changes."""
    licences: LicenceRule = LicenceRule()
    download_finalists: bool = Field(False, title="Organisers may download finalists' containers")
    """Participants read this before they submit. It covers only what is submitted while it is set."""
    joining: Annotated[Literal["open", "approval"], AnyCase] = "open"
    """Whether anyone may take part, or only those whom an organiser lets in."""
    team_size: int = Field(10, ge=1, le=1000)
    """The most members that a team may have. With 1 there are no teams."""
    pages: tuple[Page, ...] = Field((), max_length=20)
    phases: tuple[PhaseSettings, ...] = Field((), max_length=1000)
    combined_boards: tuple[CombinedBoard, ...] = Field((), max_length=20)

    @field_validator("format", mode="before")
    @classmethod
    def _be_readable(cls, version: Any) -> Any:
        if isinstance(version, int) and version > 1:
            raise ValueError(f"{version} is from a later fidopt. Upgrade fidopt to read it.")
        return version

    @model_validator(mode="after")
    def _name_what_exists(self) -> Self:
        if problems := list(self._wrong_names()):
            raise ValueError(" ".join(problems))
        return self

    def _wrong_names(self) -> Iterator[str]:
        slugs = [phase.slug for phase in self.phases]
        yield from _doubled("pages", (page.slug for page in self.pages))
        yield from _doubled("phases and combined_boards", [*slugs, *(board.slug for board in self.combined_boards)])
        for position, phase in enumerate(self.phases):
            if (parent := phase.submission.parent) and parent not in slugs[:position]:
                hint = suggest(parent, slugs[:position]) or " List the parent first."
                yield f'phases.{position}.submission.parent: "{parent}" is not an earlier phase.{hint}'
            for slug in phase.may_reveal:
                if slug not in slugs:
                    yield f'phases.{position}.may_reveal: there is no phase "{slug}".{suggest(slug, slugs)}'
        for position, board in enumerate(self.combined_boards):
            field = f"combined_boards.{position}.phases"
            yield from _doubled(field, board.phases)
            for slug in board.phases:
                if slug not in slugs:
                    yield f'{field}: there is no phase "{slug}".{suggest(slug, slugs)}'


def _doubled(field: str, names: Iterable[str]) -> Iterator[str]:
    return (f'{field}: "{name}" is there {n} times. Keep one.' for name, n in Counter(names).items() if n > 1)
