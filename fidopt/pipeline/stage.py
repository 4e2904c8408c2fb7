"""Fills an algorithm's input folder with one case: no truth, no name of the case and no header text."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import INPUTS_FILE, Socket
from fidopt.contracts.jobs import SocketValue, describe_values, new_pk
from fidopt.contracts.methods import Method
from fidopt.contracts.tasks import CaseDescription
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.ome_zarr import open_store, store_grids
from fidopt.imaging.volumes import open_volume
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import read_json_value

_NIFTI_LONGEST_SIDE = 2**15 - 1
# A level is read whole, and an uploaded image chooses its own `max_voxels`.
_MOST_VOXELS = 2**29


def stage_case(cases: Cases, case_id: str, input_folder: Path, algorithm: Algorithm | None = None) -> None:
    input_folder.mkdir(parents=True, exist_ok=True)
    description = cases.case_set.description
    if description is None:
        values = [_stage_own_input(socket, source, input_folder) for socket, source in cases.inputs(case_id)]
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
    (input_folder / "case.json").write_bytes(description.model_dump_json(indent=2).encode())


def _stage_own_input(socket: Socket, source: Path, input_folder: Path) -> SocketValue:
    """These images lost their header text when they were imported."""
    pk = new_pk()
    target = input_folder / socket.relative_path
    if socket.is_folder:
        target /= pk + source.suffix
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not a link, whose dates would tell one case from another.
    shutil.copyfile(source, target)
    return SocketValue(socket, target.name, read_json_value(source) if socket.kind == "value" else None, pk)


def _stage_image(socket: Socket, source: Path, input_folder: Path, large: bool, method: Method | None) -> SocketValue:
    if large and method and method.ome_zarr and source.is_dir():
        socket = socket.model_copy(update={"relative_path": socket.relative_path.replace(".nii.gz", ".ome.zarr")})
        link_or_copy(source, input_folder / socket.relative_path)
    else:
        write_nifti(input_folder / socket.relative_path, open_level(source, method) if large else open_volume(source))
    return SocketValue(socket, socket.relative_path)


def open_level(source: Path, method: Method | None = None) -> Volume:
    """A large image at its finest level within the method's limits, or within the default ones."""
    max_voxels = min(method.max_voxels if method else Method.model_fields["max_voxels"].default, _MOST_VOXELS)
    max_side = min((method and method.max_side) or _NIFTI_LONGEST_SIDE, _NIFTI_LONGEST_SIDE)

    def fits(grid: Grid) -> bool:
        return math.prod(grid.size) <= max_voxels and max(grid.size) <= max_side

    if source.is_dir():
        grids = store_grids(source)
        volume = open_store(source, next((level for level, grid in enumerate(grids) if fits(grid)), len(grids) - 1))
    else:
        volume = open_volume(source)
    while not fits(volume.grid):
        volume = _every_other_voxel(volume)
    return volume


def _every_other_voxel(volume: Volume) -> Volume:
    grid = volume.grid
    size = tuple((side + 1) // 2 for side in grid.size)
    voxels = volume.read()[(slice(None, None, 2),) * grid.dimension]
    return Volume(voxels, replace(grid, size=size, spacing=tuple(2 * step for step in grid.spacing)))
