"""Reads a method's field, label map or image, and refuses whatever could be scored wrongly.

The grid is checked on the header, so a file takes no more memory than its case does. Refusals do not name the file.
"""

import math
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, LazyVoxels, largest_magnitude
from fidopt.imaging.declared import Provided, grid_in_unit, metres_of
from fidopt.imaging.geometry import Grid, Volume, check_covers, check_same_grid, reorder_along
from fidopt.imaging.label_maps import padded_onto, with_whole_values
from fidopt.imaging.nifti import check_finite, label_table, read_array, read_header, read_volume, slabs
from fidopt.imaging.nifti_header import RAS_DISPLACEMENT, VECTOR, Header

_IN_MEMORY_VOXELS = 1 << 24
_LONGEST_ARRAY_HEADER = 1 << 14
_MOST_VALUES = 32
"""For each voxel of the image, in a file of layers or components. A DICOM SEG has one bit for each segment."""
_FARTHEST = 20
"""A displacement may be this many times the largest distance between a fixed and a moving point."""

_NIFTYREG, _SPM = "NREG_TRANS", "Mapping"
_FSL_INTENTS = (2006, 2007, 2008, 2009, 2016, 2017, 2018)


@dataclass(frozen=True)
class _Convention:
    words: str
    ras: bool = False
    positions: bool = False


# Intent 1006 is turned to LPS as the file is read, as ITK does it.
_BY_INTENT = {
    VECTOR: _Convention("intent 1007, along LPS axes"),
    RAS_DISPLACEMENT: _Convention("intent 1006, along RAS axes"),
}
_BY_NIFTYREG_TYPE = {
    0: _Convention("NiftyReg's deformation, as positions along RAS axes", ras=True, positions=True),
    1: _Convention("NiftyReg's displacement, along RAS axes", ras=True),
}
_SPM_DEFORMATION = _Convention("SPM's deformation, as positions along RAS axes", ras=True, positions=True)


@dataclass(frozen=True)
class Expected:
    """Where an output must lie: on the image's grid or, for a large image, on any grid that covers it."""

    grid: Grid
    large: bool = False
    unit: str = "mm"
    moving: Grid | None = None
    """For a field, the grid of the image that it leads into."""
    any_format: bool = False
    """Formats besides NIfTI need others' decoders, which may crash, so only `accept` reads them."""

    def check(self, found: Grid) -> None:
        try:
            (check_covers if self.large else check_same_grid)(found, self.grid)
        except Refusal as refusal:
            raise Refusal(f"{refusal} Write it with the size, spacing, origin and direction of the input.") from None
        if found.count > 2 * self.grid.count:
            raise Refusal("It has more than twice the voxels of the image. Write it on a coarser grid.")

    def place(self, volume: Volume) -> Volume:
        """A checked volume along the image's axes, and on exactly its grid where it is the same one."""
        turned = reorder_along(volume, self.grid)
        try:
            check_same_grid(turned.grid, self.grid)
        except Refusal:
            return turned
        return Volume(turned.voxels, self.grid)


def read_field(path: Path, expected: Expected | None = None) -> Volume:
    """Displacements along LPS axes. Without `expected`, on whatever grid the file gives."""
    if not _is_nifti(path):
        found = _read_other(path, expected, field=True)
        _check_components(found.components, found.grid.dimension)
    else:
        header = read_header(path)
        convention = _convention(header)
        dimension = expected.grid.dimension if expected else header.grid(min(header.components, 3)).dimension
        found = _as_displacements(_read_nifti(path, header, expected, dimension, dimension), convention)
    unit = expected.unit if expected else "mm"
    if found.metres and found.metres != metres_of(unit):
        raise Refusal(f"Its header is not in {unit}, so the unit of its vectors is unclear. Write both in {unit}.")
    return expected.place(found) if expected else found


def field_reading(path: Path) -> str:
    """The convention by which `read_field` read a file."""
    return _convention(read_header(path)).words if _is_nifti(path) else f"{path.suffix[1:]}, along LPS axes"


def is_niftyreg_spline(header: Header) -> bool:
    """Whether it holds the control points of a cubic spline, which `read_transforms` applies."""
    return header.text("intent_name") == _NIFTYREG and header.fields["parameter"][0] == 2


def check_displacements(field: Volume, expected: Expected) -> None:
    """Refuses a field that leads far beyond the moving image. No registration needs that, but a wrong unit gives it."""
    if expected.moving is None:
        return
    fixed, moving = (grid.to_world(grid.corners) for grid in (expected.grid, expected.moving))
    span = np.linalg.norm(fixed[:, None] - moving, axis=-1).max()
    if (largest := largest_magnitude(field)) > _FARTHEST * span:
        raise Refusal(
            f"It holds a displacement of {largest:.3g} {expected.unit}, but no two points of the images are more than "
            f"{span:.3g} {expected.unit} apart. Check its unit, and that it holds no fill value and has not diverged."
        )


def read_image(path: Path, expected: Expected, components: int | None = 1) -> Volume:
    """None allows up to four components, as in a colour image."""
    if header := _plain_header(path, expected):
        found = _read_nifti(path, header, expected, expected.grid.dimension, components or min(header.components, 4))
    else:
        found = _read_other(path, expected)
        # A picture whose colours are all equal is read as grey.
        if found.picture and found.components == 1 and (components or 1) > 1:
            found = replace(found, voxels=np.stack([found.read()] * (components or 1), axis=-1))
        _check_components(found.components, components or min(found.components, 4))
    return expected.place(found)


def read_labels(path: Path, expected: Expected) -> Provided:
    """With the names and layers that the file declares, for `with_ids_of`."""
    if header := _plain_header(path, expected):
        found = replace(
            _read_nifti(path, header, expected, expected.grid.dimension, 1), segments=label_table(path, header)
        )
    else:
        found = _read_other(path, expected, labels=True)
    placed = expected.place(found)
    return with_whole_values(replace(found, voxels=placed.voxels, grid=placed.grid))


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".gz"))


def _plain_header(path: Path, expected: Expected) -> Header | None:
    """None for another format, and for a sagittal or oblique slice, which needs placing in its own plane."""
    header = read_header(path) if _is_nifti(path) else None
    if header and expected.grid.dimension == 2 and 1 in map(header.extent, range(3)):
        return None if header.leaves_plane or header.extent(2) > 1 else header
    return header


def _check_components(found: int, expected: int) -> None:
    if found != expected:
        raise Refusal(f"It has {found} components a voxel, but {expected} are expected.")


def _read_nifti(path: Path, header: Header, expected: Expected | None, dimension: int, components: int) -> Provided:
    converted = header.millimetres != 1
    grid = grid_in_unit(header.grid(dimension), 1e-3 if converted else None, expected.unit if expected else "mm")
    if expected:
        expected.check(grid)
    _check_components(header.components, components)
    lazy = bool(expected and expected.large and grid.count > _IN_MEMORY_VOXELS)
    voxels = read_volume(path, header, dimension=dimension, lazy=lazy).voxels
    metres = {0.001: 1e-6, 1000.0: 1.0}.get(header.millimetres)
    return Provided(voxels, grid, metres=metres, value_step=header.value_step)


def _read_other(path: Path, expected: Expected | None, *, labels: bool = False, field: bool = False) -> Provided:
    """MetaImage, NRRD or a picture. One that declares no place is taken pixel for pixel, unless it is a field."""
    from fidopt.imaging.provided import read_provided

    grid, unit = (expected.grid, expected.unit) if expected else (None, "mm")
    most = _MOST_VALUES * (8 if path.suffix == ".dcm" else 1) * grid.count if grid else 1 << 30
    lazy = bool(expected and expected.large)
    found = read_provided(
        path,
        grid.dimension if grid else None,
        unit="mm" if unit == "px" else unit,
        labels=labels,
        field=field,
        lazy=lazy,
        onto=grid,
        most_values=most,
    )
    if field and (found.no_spacing or not found.placed):
        raise Refusal("It declares no spacing, so the unit of its vectors is unknown. Write it as SimpleITK does.")
    if not expected:
        return found
    if not found.placed:
        if found.grid.size == expected.grid.size:
            return replace(found, grid=expected.grid)
        raise Refusal(f"Its size is {found.grid.size}, but {expected.grid.size} is expected, in that order.")
    if found.cropped:
        return replace(found, voxels=padded_onto(found, expected.grid).voxels, grid=expected.grid)
    expected.check(found.grid)
    return found


def _convention(header: Header) -> _Convention:
    _refuse_other_tools(header)
    if header.extent(4) == 1:
        raise Refusal(
            f"Its shape is {header.extents}, but a field is a vector image of shape (X, Y, Z, 1, 3), as SimpleITK "
            "writes it. Displacements in voxels of shape (X, Y, Z, 3), as in Learn2Reg, are read with --voxels."
        )
    if header.intent not in _BY_INTENT:
        raise Refusal(
            f"Its NIfTI intent is {header.intent}, which does not say which way its vectors point. "
            "Set the intent to 1007 for components along LPS axes, or to 1006 for RAS."
        )
    mark = header.text("intent_name") if header.intent == VECTOR else ""
    if mark != _NIFTYREG:
        return _SPM_DEFORMATION if mark == _SPM else _BY_INTENT[header.intent]
    if (kind := header.fields["parameter"][0]) not in _BY_NIFTYREG_TYPE:
        what = "velocity field" if kind in (3, 4, 5) else "grid of control points"
        raise Refusal(
            f"It is NiftyReg's {what}, not a displacement field. "
            "Make one with `reg_transform -ref FIXED -disp THIS_FILE DVF.nii.gz`."
        )
    return _BY_NIFTYREG_TYPE[kind]


def _refuse_other_tools(header: Header) -> None:
    """Their files have the shape of Learn2Reg's, and would be scored as if they were."""
    if header.intent in _FSL_INTENTS:
        raise Refusal(
            "It is a warp of FSL, whose vectors are in FSL's own coordinates. Convert it to ITK's convention, as "
            "`wb_command -convert-warpfield -from-fnirt ... -to-itk` does."
        )
    if header.text("description").startswith("MRtrix") and header.extent(4) == 1:
        raise Refusal(
            "It is a warp of MRtrix, which does not say whether it holds positions or displacements. Save "
            "displacements in millimetres, along RAS axes, with the shape (X, Y, Z, 1, 3) and the intent 1006."
        )


def _as_displacements(field: Provided, convention: _Convention) -> Provided:
    if not convention.ras:
        return field
    grid, voxels = field.grid, field.voxels
    dtype = np.result_type(voxels.dtype, np.float32)

    def read_box(box: Box) -> NDArray[Any]:
        vectors = voxels[box[:-1]] * np.array([-1.0, -1.0, 1.0][: grid.dimension])
        if convention.positions:
            vectors -= grid.to_world(np.moveaxis(np.mgrid[box[:-1]][::-1], 0, -1))
        return vectors[..., box[-1]].astype(dtype)

    lazy = LazyVoxels(voxels.shape, dtype, read_box)
    if not isinstance(voxels, np.ndarray):
        return replace(field, voxels=lazy)
    return replace(field, voxels=np.concatenate([lazy[rows] for rows in slabs(lazy.shape, 8)]))


def read_voxel_field(path: Path, fixed: Grid, moving: Grid) -> Volume:
    """Learn2Reg's array of shape (X, Y, Z, 3), which leads from a fixed to a moving index, as a field in world units.

    As in Learn2Reg, the file's own geometry is ignored.
    """
    with path.open("rb") as file:
        is_npz = file.read(2) == b"PK"
    shape = (*fixed.size, fixed.dimension)
    steps = np.moveaxis((_read_npz if is_npz else _read_steps)(path, shape).T, 0, -1)
    # float64 keeps a step of exactly half a voxel on its side of the rounding.
    field = np.empty(steps.shape)
    for rows in slabs(field.shape, field.itemsize):
        indices = np.moveaxis(np.mgrid[(rows, *map(slice, fixed.shape[1:]))][::-1], 0, -1)
        field[rows] = moving.to_world(indices + steps[rows].astype(np.float64)) - fixed.to_world(indices)
    return Volume(check_finite(field), fixed)


def _check_shape(found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if found != expected:
        raise Refusal(
            f"Its shape is {found}, but displacements in voxels have the shape {expected}: "
            "the fixed image's axes as nibabel lists them, at full resolution, and then the components."
        )


def _read_steps(path: Path, shape: tuple[int, ...]) -> NDArray[Any]:
    header = read_header(path)
    _refuse_other_tools(header)
    if header.text("intent_name") in (_NIFTYREG, _SPM):
        raise Refusal("It is a field of NiftyReg or SPM, in world units. Leave out --voxels.")
    if header.colours > 1 or (header.extent(4) > 1 and header.intent in (VECTOR, RAS_DISPLACEMENT)):
        raise Refusal("It is a vector image as ITK writes them, in world units. Leave out --voxels.")
    volume = (*shape[:-1], 1)[:3]
    if header.extents not in ((*volume, shape[-1]), (*volume, 1, shape[-1])):
        _check_shape(header.extents, shape)
    return read_array(path, header).reshape(shape)


def _read_npz(path: Path, shape: tuple[int, ...]) -> NDArray[Any]:
    """Reads the array's header before its values, and never a pickle."""
    if path.stat().st_size > 9 * math.prod(shape) + _LONGEST_ARRAY_HEADER:
        raise Refusal(f"It is too large for one array of shape {shape}.")
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if len(entries) != 1 or entries[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Refusal("It must hold one array, as numpy.savez or numpy.savez_compressed writes it.")
            with archive.open(entries[0]) as entry:
                if np.lib.format.read_magic(entry) != (1, 0):
                    raise Refusal("Its array is not one of plain numbers.")
                found, fortran, dtype = np.lib.format.read_array_header_1_0(entry)
                if dtype.kind not in "fiu" or dtype.itemsize > 8:
                    raise Refusal(f"Its array holds {dtype}, not plain numbers. Save it as float16 or float32.")
                _check_shape(found, shape)
                values = np.frombuffer(entry.read(math.prod(shape) * dtype.itemsize), dtype)
                if entry.read(1):
                    raise Refusal("It holds more data than its header declares.")
        return check_finite(values.reshape(shape, order="F" if fortran else "C"))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, SyntaxError, TokenError):
        raise Refusal("It is damaged or truncated: it cannot be read as an .npz file.") from None
