"""A leaderboard: the entries that go in, and the snapshot that anyone may read."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, SerializerFunctionWrapHandler, model_serializer

from fidopt.contracts.documents import Contract, OrLater

Display = Literal["all", "latest", "best"]
"""Which of an owner's entries a board holds."""
Combination = Literal["mean", "median", "sum"]
"""How a combined board joins the ranks on its parts."""


class Credit(Contract):
    """What an entry's line says about it, besides its scores."""

    id: str
    name: str
    team: str = ""
    time: datetime | None = None
    kind: OrLater[Literal["container", "method", "predictions"]] | None = None
    """`method` is one of the catalogue's."""
    baseline: bool = False
    """The do-nothing line."""
    licence: str | None = None
    machine: str | None = None
    """The hardware on which time and memory were measured."""
    comment: str = ""
    links: dict[str, str] = {}
    """Addresses by their labels."""


class Entry(Credit):
    metrics: Any = None
    """The evaluator's `metrics.json`, or a rows file."""
    owner: str | None = None
    """Identifies the team or account of which `latest` and `best` keep one entry. None stands alone."""
    unranked_reason: str | None = None


_ONLY_WHEN_SET = ("possible_ranks", "group", "groups", "worst_group", "rank_score_title")
"""fidopt 0.1 did not have these keys, and the boards that it stored are given out as they were."""


def _without_unset(document: dict[str, Any]) -> dict[str, Any]:
    for name in _ONLY_WHEN_SET:
        if not document.get(name):
            document.pop(name, None)
    return document


class _Published(Contract):
    # A client must go on reading the boards of a newer server.
    model_config = ConfigDict(extra="ignore")


class Subgroup(_Published):
    """The cases that have one value in one column of the dataset's table."""

    column: str
    value: str
    patients: int | None = None
    """Not on a public board."""


class Line(Credit, _Published):
    aggregates: dict[str, dict[str, Any]]
    """For each column's key: `mean`, and where there is one `std` and `interval`.

    A statistic of the cohort, such as AUROC, is under `value`, and repeated under `mean`.
    """
    rank: int | None = None
    rank_interval: tuple[int, int] | None = None
    """The ranks in 95 % of the bootstrap samples."""
    possible_ranks: tuple[int, int] | None = None
    """The best and the worst rank that the paired tests do not rule out."""
    ranks: dict[str, int] = {}
    """The rank in each column, on unrounded values."""
    rank_score: float | None = None
    """The mean or median of ranks, or the mean normalised score, that gave `rank`."""
    reason: str | None = None
    failed_cases: int | None = None
    seconds: float | None = None
    """The mean over the cases, to two significant digits. So is the highest `peak_memory_mb`."""
    peak_memory_mb: float | None = None
    groups: dict[str, dict[str, dict[str, float]]] = {}
    """The ranked columns' values: by the table's column, its value, and the ranked column's key."""
    worst_group: Subgroup | None = None
    """In the main column."""

    @model_serializer(mode="wrap")
    def _give_rank_or_reason(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        # With a return annotation, the API's schema would lose the fields.
        document = _without_unset(serialize(self))
        for name in ("reason",) if self.rank else ("rank", "rank_interval", "ranks", "rank_score"):
            document.pop(name, None)
        return document


class Heading(_Published):
    key: str
    title: str
    unit: str = ""
    order: Literal["asc", "desc"]
    ranked: bool
    decimals: int


class Comparison(_Published):
    """The paired tests among the leading entries."""

    lines: tuple[int, ...]
    """The tested lines' positions in `ranked`."""
    wins: dict[str, tuple[tuple[int, int], ...]]
    """For each tested column's key, the pairs of positions in which the first line beats the second."""


class Record(_Published):
    """A main score that was better than every earlier one."""

    time: datetime
    name: str
    value: float


class Board(_Published):
    """Holds nothing about any single case."""

    format: Literal[1] = 1
    title: str = ""
    summary: str = ""
    official: bool = True
    rule: str = ""
    """How the order is decided, as a sentence."""
    verdict: tuple[str, ...] = ()
    """What the paired tests allow one to say about first place."""
    notes: tuple[str, ...] = ()
    cases: int | None = None
    patients: int | None = None
    columns: tuple[Heading, ...] = ()
    ranked: tuple[Line, ...] = ()
    unranked: tuple[Line, ...] = ()
    comparison: Comparison | None = None
    stability: tuple[dict[int, float], ...] = ()
    """For the leading lines, in order: the share of the bootstrap samples that gave each rank."""
    records: tuple[Record, ...] = ()
    facts: dict[str, str] = {}
    """The design and the versions behind the scores, by their labels."""
    rank_score_title: str = ""
    """Set where a reader cannot work out `rank_score` from the ranks alone."""
    groups: tuple[Subgroup, ...] = ()
    """Those for which the entries have values."""
    group: Subgroup | None = None
    """Set when the board is that of one subgroup."""

    @property
    def range_key(self) -> Literal["possible_ranks", "rank_interval"]:
        """The range shown beside a rank. A board without tests, or stored by fidopt 0.1, has only the second."""
        return "possible_ranks" if any(line.possible_ranks for line in self.ranked) else "rank_interval"

    @model_serializer(mode="wrap")
    def _leave_out_unset(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        return _without_unset(serialize(self))
