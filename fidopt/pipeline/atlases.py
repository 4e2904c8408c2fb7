"""The labelled development cases that a method with `"atlases": true` finds at `FIDOPT_MODEL`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.documents import write_document
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.pipeline.cases import Cases
from fidopt.sandbox.trees import open_to_all


@dataclass(frozen=True)
class Atlases:
    folder: Path
    patients: Mapping[str, str]
    """Each atlas's patient, by the name of its folder."""


def write_atlases(development: Cases, folder: Path) -> Atlases:
    from fidopt.imaging.nifti import write_nifti
    from fidopt.imaging.volumes import open_level, open_volume

    read = open_level if development.case_set.large else open_volume
    write_document(folder / TERMINOLOGY_FILE, development.evaluation.labels)
    patients = {}
    for number, entry in enumerate(development.case_set.cases):
        atlas = folder / f"{number:03d}"
        atlas.mkdir()
        patients[atlas.name] = entry.patient
        for role, file in development.files(entry.id).items():
            if file.suffix == ".csv":
                link_or_copy(file, atlas / f"{role}.csv")
            else:
                write_nifti(atlas / f"{role}.nii.gz", read(file))
    return Atlases(folder, patients)


def link_atlases(atlases: Atlases, patient: str, model_folder: Path) -> Path:
    """Those of everyone but `patient`, whose own truth would be among them."""
    link_or_copy(atlases.folder / TERMINOLOGY_FILE, model_folder / TERMINOLOGY_FILE)
    for name, owner in atlases.patients.items():
        if owner != patient:
            link_or_copy(atlases.folder / name, model_folder / name)
    open_to_all(model_folder)
    return model_folder
