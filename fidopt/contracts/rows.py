"""A rows file under `results/`: the evaluator's `metrics.json`, with a record of what was scored and how."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import AwareDatetime, ConfigDict

from fidopt.contracts.documents import Contract, OrLater
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import Split, Task

ROWS_FORMAT = 1


class Hardware(Contract):
    machine: str
    system: str
    cpu: str
    cores: int
    memory_mb: int
    gpu: str | None = None


class Provenance(Contract):
    method: str
    """The entry's name: `name`, or `name@variant`."""
    title: str | None = None
    version: str | None = None
    licence: str | None = None
    """None when a submitted entry declares none."""
    settings: str | None = None
    unranked_reason: str | None = None
    method_checksum: str | None = None

    dataset: str
    task: Task
    split: Split = "test"
    data_checksum: str
    """The case set's checksum. Rows with different ones cannot be compared."""
    atlas_checksum: str | None = None
    geometry_method: str | None = None

    source: Literal["run", "submitted"]
    """`submitted` predictions were computed elsewhere, and have no time, memory, limits or hardware."""
    scored_at: AwareDatetime
    fidopt: str
    scorer: str
    runtime: OrLater[Literal["docker", "process"]] | None = None
    """fidopt 0.1 refuses any other here, so the file names it in a key of its own, `runtime`."""
    images: tuple[str, ...] = ()
    """The id of the image that ran the cases. Several when fidopt was upgraded before a run was resumed."""
    limits: Limits | None = None
    hardware: Hardware | None = None


class Rows(Contract):
    model_config = ConfigDict(extra="allow")

    format: Literal[1] = 1
    provenance: Provenance
    case: dict[str, dict[str, Any]]
    aggregates: dict[str, Any]

    @property
    def metrics(self) -> dict[str, Any]:
        """The document that a board reads."""
        return {"case": self.case, "aggregates": self.aggregates, **(self.model_extra or {})}


def diagnoses(
    cases: Mapping[str, Mapping[str, Any]], aggregates: Mapping[str, Any] | None = None, *, simulated: bool = False
) -> Iterator[str]:
    """What our evaluator found wrong with the outputs: one line for each kind of mistake, the commonest first.

    Any method has bad cases, so one that nothing explains is mentioned only if most real cases are like it.
    """
    kinds = defaultdict(list)
    for case, row in cases.items():
        if isinstance(found := row.get("diagnosis"), dict) and found.keys() >= {"kind", "message"}:
            kinds[str(found["kind"])].append(case)
    for kind, affected in sorted(kinds.items(), key=lambda item: -len(item[1])):
        if kind != "unknown" or (2 * len(affected) > len(cases) and not simulated):
            message = cases[affected[0]]["diagnosis"]["message"]
            yield f"In {len(affected)} of {len(cases)} cases, such as {affected[0]}: {message}"
    auroc = (aggregates or {}).get("auroc", {}).get("value")
    if cases and not simulated and isinstance(auroc, float) and auroc < 0.5:
        yield (
            f"Its AUROC is {auroc:.2f}, which is worse than guessing. Check that the classes are not exchanged, and "
            "that a higher value means a likelier positive."
        )
