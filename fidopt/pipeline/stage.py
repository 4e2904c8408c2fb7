"""Fills an algorithm's input folder with one case: no truth, no name of the case and no header text."""

import json
from dataclasses import replace
from pathlib import Path

from fidopt.contracts.documents import write_document
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import INPUTS_FILE, TERMINOLOGY_FILE, Socket
from fidopt.contracts.jobs import SocketValue, describe_values
from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import CaseDescription
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.volumes import open_level, open_volume
from fidopt.pipeline.algorithms import Algorithm, Atlases
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.own_sockets import stage_own_input
from fidopt.sandbox.trees import open_to_all


def stage_case(cases: Cases, case_id: str, input_folder: Path, algorithm: Algorithm | None = None) -> None:
    input_folder.mkdir(parents=True, exist_ok=True)
    description = cases.case_set.description
    if description is None:
        values = [stage_own_input(socket, source, input_folder) for socket, source in cases.inputs(case_id)]
    else:
        method = algorithm.method if algorithm else None
        values = [
            _stage_image(socket, source, input_folder, cases.case_set.large, method)
            for socket, source in cases.inputs(case_id)
        ]
        write_description(description, algorithm, input_folder)
    (input_folder / INPUTS_FILE).write_text(json.dumps(describe_values(values)))


def write_description(description: CaseDescription, algorithm: Algorithm | None, input_folder: Path) -> None:
    if algorithm:
        description = description.model_copy(update={"variant": algorithm.variant, "settings": algorithm.settings})
    text = description.model_dump_json(indent=2, exclude=None if description.classes else {"classes"})
    (input_folder / "case.json").write_bytes(text.encode())


def _stage_image(socket: Socket, source: Path, input_folder: Path, large: bool, method: Method | None) -> SocketValue:
    if large and method and method.ome_zarr and source.is_dir():
        socket = socket.model_copy(update={"relative_path": socket.relative_path.replace(".nii.gz", ".ome.zarr")})
        link_or_copy(source, input_folder / socket.relative_path)
    else:
        write_nifti(input_folder / socket.relative_path, open_level(source, method) if large else open_volume(source))
    return SocketValue(socket, socket.relative_path)


def with_atlases(algorithm: Algorithm, development: Cases, folder: Path) -> Algorithm:
    """Writes the labelled development cases that a method with `"atlases": true` finds at `FIDOPT_MODEL`."""
    read = open_level if development.case_set.large else open_volume
    write_document(folder / TERMINOLOGY_FILE, development.evaluation.terminology)
    patients = {}
    for number, entry in enumerate(development.case_set.cases):
        atlas = folder / f"{number:03d}"
        atlas.mkdir()
        patients[atlas.name] = entry.patient
        for role, file in development.files(entry.id).items():
            if file.suffix in (".csv", ".json"):
                link_or_copy(file, atlas / f"{role}{file.suffix}")
            else:
                write_nifti(atlas / f"{role}.nii.gz", read(file))
    return replace(algorithm, atlases=Atlases(folder, patients))


def link_atlases(atlases: Atlases, patient: str, model_folder: Path) -> Path:
    """Those of everyone but `patient`, whose own truth would be among them."""
    link_or_copy(atlases.folder / TERMINOLOGY_FILE, model_folder / TERMINOLOGY_FILE)
    for name, owner in atlases.patients.items():
        if owner != patient:
            link_or_copy(atlases.folder / name, model_folder / name)
    open_to_all(model_folder)
    return model_folder
