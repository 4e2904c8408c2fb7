"""The tasks' names, and the words that describe their images. `fidopt.tasks` says what each task is."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import StringConstraints

from fidopt.contracts.documents import Contract


class Task(StrEnum):
    REGISTRATION = "registration"
    SEGMENTATION = "segmentation"
    SYNTHESIS = "synthesis"
    DETECTION = "detection"
    CLASSIFICATION = "classification"


Modality = Literal[
    "ct", "cbct", "fluorescence", "fundus", "microct", "mr", "pet", "spect", "us", "xray", "photo", "shg",
    "brightfield", "chlorophyll", "optical", "sar", "em",
]  # fmt: skip
Channel = Annotated[str, StringConstraints(pattern=r"^\w[\w .+*/()-]{0,49}$")]
Split = Literal["test", "development"]


class CaseDescription(Contract):
    """`/input/case.json`: what an algorithm is told about a case. It never names the case."""

    format: Literal[1] = 1
    task: Task
    modalities: tuple[Modality, ...]
    """Fixed then moving, source then target, or the one image's."""
    dimension: Literal[2, 3] = 3
    channels: tuple[Channel, ...] = ()
    registration: Literal["deformable", "rigid"] = "deformable"
    variant: str | None = None
    settings: str | None = None
    classes: tuple[str, ...] = ()
    """The names of a classification's classes. Of two, the second is the positive one."""


def case_file_name(case_id: str) -> str:
    """A case's id as one file or folder name."""
    return case_id.replace("/", "__")
