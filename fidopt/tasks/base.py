"""What every task must say about itself, and the types in which it says it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.corpus_files import StoredFile
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import write_document
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import TERMINOLOGY_FILE, Interface, Socket, SocketKind
from fidopt.contracts.methods import Method
from fidopt.contracts.scoring import Column
from fidopt.contracts.tables import Row, Table
from fidopt.contracts.tasks import CaseDescription, Modality, Task
from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.volumes import open_level, open_volume
from fidopt.tasks.phantom import Likeness, Phantom

Outputs = Mapping[str, Any]
"""What an algorithm writes for a case, by file name: a `Volume`, or the content of a JSON file."""
CaseContent = Mapping[str, Volume | NDArray[np.float64] | str]
"""What a case's files hold, by role: images, landmarks, or the true class."""
CaseFiles = Mapping[str, StoredFile]
"""What a built dataset's index says of a case's files, by role."""
Diagnosis = Literal[
    "ras", "inverse", "voxels", "axis-order", "positions", "no-motion", "names", "swapped-ids", "intensity-scale",
    "unknown",
]  # fmt: skip


@dataclass(frozen=True)
class Metric:
    """One score. Its function is the method of the same name in the evaluator's module for the task."""

    key: str
    title: str
    better: Literal["higher", "lower"]
    unit: str = ""
    _: KW_ONLY
    digits: int
    """The decimals that a board shows."""
    worst: float | None = None
    """None when there is no bound."""
    ranked: bool = False
    applies: bool = True
    of_cohort: bool = False
    """It is a statistic of the cohort, whose function is in `fidopt.cohort`, and not a mean over the patients."""
    best_when_idle: bool = False
    """Doing nothing gets the best value, as a field that moves nothing is perfectly smooth."""
    function: str | None = None
    """The evaluator's method, when several metrics share one. It is called with `arguments`."""
    arguments: tuple[Any, ...] = ()

    @property
    def column(self) -> Column:
        return Column(
            title=self.title,
            path=f"aggregates.{self.key}.{'value' if self.of_cohort else 'mean'}",
            error_path=None if self.of_cohort else f"aggregates.{self.key}.std",
            case_path=None if self.of_cohort else f"case.*.{self.key}",
            decimals=self.digits,
            order="desc" if self.better == "higher" else "asc",
            unit=self.unit,
            exclude_from_ranking=not self.ranked,
        )


@dataclass(frozen=True)
class KnownCase:
    """A case with its ground truth. Its files were checked when they were built, so reading them needs no sandbox."""

    id: str
    description: CaseDescription
    evaluation: Evaluation
    files: Mapping[str, Path]
    """By role."""

    def volume(self, role: str, method: Method | None = None) -> Volume:
        """Of a large image, the level that the method would be given."""
        return open_level(self.files[role], method) if self.evaluation.large else open_volume(self.files[role])


@dataclass(frozen=True)
class Verdict:
    """What `fidopt check` found."""

    diagnosis: Diagnosis | None
    """None on a pass."""
    lines: tuple[str, ...] = ()
    scores: dict[str, Any] | None = None
    """The case's entry in `metrics.json`, where the check scored one."""

    @property
    def passed(self) -> bool:
        return self.diagnosis is None

    def after(self, *lines: str) -> "Verdict":
        return replace(self, lines=(*lines, *self.lines))

    def for_row(self) -> dict[str, Any]:
        """As it stands in a case's entry in `metrics.json`, which participants see only for public cases."""
        return {"diagnosis": {"kind": self.diagnosis, "message": " ".join(self.lines)}}

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "diagnosis": self.diagnosis,
            "message": "\n".join(self.lines),
            "scores": self.scores,
        }


@dataclass(frozen=True)
class Probe:
    """Inputs made for `fidopt check`, whose right output is known without scoring."""

    title: str
    description: CaseDescription
    images: CaseContent = field(repr=False)
    judge: Callable[[Path], Verdict]
    """Takes the folder of accepted outputs."""


@dataclass(frozen=True)
class Scored:
    """One case's accepted outputs and their scores, for `fidopt check` to judge."""

    case: KnownCase
    output: Path
    scores: dict[str, Any]
    score_other: Callable[[str, Outputs], dict[str, Any]]
    """Scores other outputs on the same case, and keeps the result in the verdict under the given name."""


def write_outputs(outputs: Outputs, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in outputs.items():
        (write_nifti if isinstance(content, Volume) else write_document)(folder / name, content)
    return folder


def nifti_socket(role: str, kind: SocketKind = "image", *, optional: bool = False) -> Socket:
    return Socket(slug=role.replace("_", "-"), kind=kind, relative_path=f"{role}.nii.gz", optional=optional)


class TaskDefinition(ABC):
    name: Task
    inputs: tuple[Socket, ...] = (nifti_socket("image"), nifti_socket("mask", "segmentation", optional=True))
    outputs: tuple[Socket, ...]
    roles: tuple[str, ...]
    """What a dataset's layout must name."""
    optional_roles: tuple[str, ...] = ("mask",)
    simulated_roles: tuple[str, ...] = ()
    """What a simulated case has besides, when there is no real dataset to follow."""
    keys: tuple[str, ...] = ("channels",)
    """The descriptor's keys that this task takes and some other does not, such as `truth.geometry`."""
    modality_count: int = 1
    scores_surfaces: bool = False
    """Whether its label maps are compared by the distances between their surfaces."""
    failed_case: str
    """Ends the sentence "A failed case is scored as"."""
    predictions: str = "One <case>.nii.gz for each case"
    """What a folder of predictions holds."""

    @property
    def interface(self) -> Interface:
        return Interface(task=self.name, inputs=self.inputs, outputs=self.outputs)

    @property
    def writes_field(self) -> bool:
        return self.outputs[0].kind == "field"

    @property
    def writes_terminology(self) -> bool:
        """Whether the output is a label map whose ids are matched with the ground truth's by name."""
        return any(socket.relative_path == TERMINOLOGY_FILE for socket in self.outputs)

    @property
    def predictions_in_table(self) -> bool:
        """Whether predictions come as one table with a row for each case, and not as a file for each."""
        return self.outputs[0].kind == "value"

    @abstractmethod
    def metrics(self, evaluation: Evaluation) -> Sequence[Metric]: ...

    def structure_columns(self, evaluation: Evaluation) -> Sequence[Column]:
        """Columns for single structures, which a board shows after the metrics."""
        return ()

    @abstractmethod
    def perfect_output(self, case: KnownCase) -> Outputs: ...

    @abstractmethod
    def do_nothing_output(self, case: KnownCase) -> Outputs: ...

    @abstractmethod
    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        """A simulated case, with a file for every role that a dataset of this task can have."""

    def settings(
        self, descriptor: Descriptor, every: Sequence[CaseFiles], chosen: Sequence[CaseFiles]
    ) -> dict[str, Any]:
        """The keys of `Evaluation` that depend on the cases: on all of a split's, or on those chosen to be scored."""
        return {}

    def class_of(self, files: CaseFiles) -> str | None:
        """For a task whose statistics compare the cases of different classes, the case's class."""
        return None

    def outputs_of_rows(self, table: Table, rows: Mapping[str, Row], evaluation: Evaluation) -> dict[str, Outputs]:
        """With `predictions_in_table`, each case's outputs from its row."""
        raise NotImplementedError

    def simulated_modalities(self, method: Method) -> tuple[Modality, ...]:
        return (method.modalities or ("mr",))[:1] * self.modality_count

    def probes(self, method: Method | None, case: KnownCase | None) -> Iterator[Probe] | None:
        """What `fidopt check` runs an algorithm on. With None it runs a whole case, scores it and calls `judge`."""
        return None

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        """The lines that report the scores, and what is probably wrong if the output is no better than guessing."""
        return [], None

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        name, count = self.name, self.modality_count
        if descriptor.source:
            given = descriptor.source.layout.roles
            yield from (f'The layout of a {name} needs "{role}".' for role in self.roles if role not in given)
            allowed = (*self.roles, *self.optional_roles)
            yield from (f'The layout of a {name} has no "{role}".' for role in given if role not in allowed)
        if len(descriptor.modalities) != count and (descriptor.modalities or not descriptor.derivation):
            example = '["ct"]' if count == 1 else '["mr", "ct"]'
            yield f'A {name} needs {count} in "modalities", such as {example}.'
        if descriptor.contrasts and len(descriptor.contrasts) != count:
            yield f'A {name} needs {count} in "contrasts", or none.'

    def descriptor_warnings(self, descriptor: Descriptor) -> Iterator[str]:
        """What `fidopt build` says of a dataset that builds, but may not be what its owner meant."""
        yield from ()
