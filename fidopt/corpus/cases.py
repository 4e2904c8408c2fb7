"""A case of a built dataset, and the roles of its files, such as `fixed`, `moving_mask` or `fixed_labels_<set>`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fidopt.contracts.corpus_files import ImageFacts, StoredFile
from fidopt.imaging.geometry import Grid
from fidopt.imaging.ome_zarr import STORE_SUFFIX

IMAGES = ("fixed", "moving", "image", "target")
INPUTS = ("fixed", "moving", "fixed_mask", "moving_mask", "image", "mask")
"""What a method is given. Every other role is truth."""
NIFTI_SUFFIX = ".nii.gz"


def kind_of(role: str) -> str:
    """`image`, `mask`, `ignore`, `labels`, `landmarks` or `class`."""
    return "image" if role in IMAGES else role.split("_")[:2][-1]


def image_of(role: str) -> str:
    """The role of the image that a file describes."""
    first = role.split("_")[0]
    return first if first in IMAGES else "image"


def role_path(role: str, *, nifti: bool = False) -> str:
    """Where the role's file lies in a case's folder."""
    suffix = {"landmarks": ".csv", "class": ".json"}.get(kind_of(role), NIFTI_SUFFIX if nifti else STORE_SUFFIX)
    return role + suffix if role in INPUTS else f"truth/{role}{suffix}"


@dataclass(frozen=True)
class BuiltCase:
    id: str
    patient: str
    dataset_folder: Path
    stored: dict[str, StoredFile]
    """By role."""
    row: dict[str, str] = field(default_factory=dict)
    """The case's row of `source.table`. It is as secret as the truth."""

    @property
    def files(self) -> dict[str, Path]:
        return {role: self.dataset_folder / file.path for role, file in self.stored.items()}

    @property
    def images(self) -> dict[str, ImageFacts]:
        return {role: file.image for role, file in self.stored.items() if file.image}

    @property
    def identity(self) -> list[Any]:
        """What the dataset's checksum covers of this case."""
        checksums = {role: [file.checksum.content, file.checksum.geometry] for role, file in self.stored.items()}
        return [self.id, self.patient, checksums]

    def grid(self, role: str) -> Grid:
        facts = self.images[role]
        return Grid(facts.size, facts.spacing, facts.origin, facts.direction)
