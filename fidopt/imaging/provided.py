"""Reads an image in whichever format it was saved, and brings it into the dataset's unit and dimension.

docs/formats.md says what each format can declare. The refusals here do not name the file.
"""

import gzip
import math
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, LazyVoxels, mapped
from fidopt.imaging.declared import PAGES, TIME_POINTS, Provided, ReadOptions, grid_in_unit
from fidopt.imaging.geometry import Grid, without_rounding
from fidopt.imaging.nifti import check_finite, label_table, read_header, read_volume
from fidopt.imaging.nifti_header import as_single_file
from fidopt.imaging.ome_zarr import is_store, read_store
from fidopt.imaging.pictures import picture_format, read_picture
from fidopt.imaging.segments import MASK_NAME, from_masks

NIFTI = (".nii.gz", ".nii")
PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".svs", ".ndpi", ".lsm", ".btf")
IMAGE_SUFFIXES = (*NIFTI, ".ome.zarr", ".zarr", ".mha", ".mhd", ".nrrd", ".nhdr", ".dcm", ".ima", ".hdr", *PICTURES)

_PAIR = re.compile(r"(.+)\.(hdr|img)(\.gz)?", re.IGNORECASE)


def read_provided(
    path: Path, dimension: int | None, *, unit: str = "mm", spacing: Sequence[float] | None = None, **choices: Any
) -> Provided:
    """`spacing` is the descriptor's, and `choices` are the fields of `ReadOptions`.

    Without a dimension it keeps the file's. A spacing that nothing gives is 1, and `no_spacing` says why.
    """
    options = ReadOptions(dimension or 3, **choices)
    found = _read(path, options, unit)
    found = _in_dimension(found, options) if dimension else found
    found = replace(found, grid=grid_in_unit(found.grid, found.metres, unit))
    found = _in_pixels(found) if unit == "px" else _with_spacing(found, spacing, unit)
    voxels = found.voxels if options.lazy else found.read()
    if voxels.dtype.kind not in "buif":
        raise Refusal(f"Its voxels are {voxels.dtype}. Save them as integers or floats.")
    dtype = {"bool": "uint8", "float16": "float32"}.get(voxels.dtype.name, voxels.dtype.name)
    return replace(found, voxels=mapped(voxels, check_finite, dtype), grid=_rectangular(found.grid))


def _read(path: Path, options: ReadOptions, unit: str) -> Provided:
    name = path.name.lower()
    if is_store(path):
        return read_store(path, options)
    if name.endswith(NIFTI):
        return _read_nifti(path, options, unit)
    if options.labels and path.is_dir() and (masks := _masks_in(path)):
        choices: dict[str, Any] = {"unit": unit, "labels": True, "most_values": options.most_values}
        return from_masks(masks, lambda file: read_provided(file, options.dimension, **choices), options.onto)
    if path.is_file() and (kind := picture_format(path)):
        return read_picture(path, kind, options)

    from fidopt.imaging import itk

    if name.endswith((".nrrd", ".nhdr")):
        return itk.read_nrrd(path, options)
    if name.endswith((".mha", ".mhd")):
        return itk.read_metaimage(path, options)
    if options.most_values is not None and not name.endswith(".dcm"):
        raise Refusal(f"It cannot be read as an image: it is not the {path.suffix} file that its name says.")
    if pair := _pair(path):
        return _read_nifti_pair(*pair, options, unit) or itk.read_analyze(pair[0], options)

    from fidopt.imaging import dicom

    if path.is_dir() or name.endswith(".dcm") or dicom.is_dicom(path):
        return dicom.read_dicom(path, options)
    return itk.read_unchecked(path, options)


def _masks_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if MASK_NAME.fullmatch(file.name) and file.is_file())


def _read_nifti(path: Path, options: ReadOptions, unit: str) -> Provided:
    header = read_header(path)
    options.check_size(header.extents)
    if options.channels and len(header.extents) == 4:
        header = replace(header, extents=(*header.extents[:3], 1, header.extents[3]))
    (units,), pixdim = header.fields["units"], header.fields["pixdim"]
    placed = max(header.fields["forms"]) > 0
    known = np.array([placed or 0 < abs(size) < math.inf for size in pixdim[1:4]])
    header = replace(header, fields=header.fields | {"pixdim": (pixdim[0], *np.where(known, pixdim[1:4], 1))})
    volume = read_volume(path, header, dimension=3 if header.leaves_plane else options.dimension, lazy=options.lazy)
    spacing = np.where(known[: volume.grid.dimension], volume.grid.spacing, np.nan)
    unset = not placed and not units & 7 and set(spacing) == {1}
    doubt = f"Its header has no qform, sform or unit, so its spacing of 1 {unit} may be only a default"
    # ITK and others write millimetres whatever the numbers mean.
    misnamed = units & 7 == 2 and unit not in ("mm", "px")
    note = f"Its header says mm, as many programs write by default, but its numbers were taken as {unit}"
    return Provided(
        volume.voxels,
        replace(volume.grid, spacing=tuple(spacing.tolist())),
        metres=1e-3 if header.millimetres != 1 else None,
        doubt=doubt if unset else None,
        warnings=(note,) if misnamed else (),
        components_are="colours" if header.colours > 1 else "values",
        value_step=header.value_step,
        segments=label_table(path, header) if options.labels else (),
    )


def _pair(path: Path) -> tuple[Path, Path] | None:
    """The .hdr and the .img, whichever of the two is named."""
    if not path.is_file() or not (named := _PAIR.fullmatch(path.name)):
        return None
    beside = filter(None, (_PAIR.fullmatch(other.name) for other in sorted(path.parent.iterdir())))
    files = {other[2].lower(): path.with_name(other[0]) for other in beside if other[1] == named[1]}
    return (files["hdr"], files["img"]) if len(files) == 2 else None


def _read_nifti_pair(header_file: Path, data_file: Path, options: ReadOptions, unit: str) -> Provided | None:
    """Joined into one file, so that it gets the same checks. None if the pair is Analyze."""

    def opened(file: Path) -> Any:
        return gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb")

    with opened(header_file) as header, opened(data_file) as data, tempfile.TemporaryDirectory() as scratch:
        if not (single := as_single_file(header.read(1024))):
            return None
        data.seek(single[1])
        with (path := Path(scratch, "joined.nii")).open("wb") as joined:
            joined.write(single[0])
            shutil.copyfileobj(data, joined)
        return _read_nifti(path, options, unit)


def _in_dimension(found: Provided, options: ReadOptions) -> Provided:
    """Drops axes of length 1, and with `channels` takes a last axis too many as the components."""
    if found.components > 1 and found.components_are in (TIME_POINTS, PAGES) and not options.channels:
        raise Refusal(
            f"It holds {found.components} {found.components_are}, where one {options.dimension}D image is expected. "
            "Save one of them, or, if they are slices, save them as a z stack for a 3D dataset."
        )
    while (grid := found.grid).dimension > options.dimension:
        single = [axis for axis in range(grid.dimension) if grid.size[axis] == 1 and (axis > 2 or grid.dimension == 3)]
        if not single and not (options.channels and grid.dimension == 4 and found.components == 1):
            what = "a series of volumes, such as time points" if grid.dimension > 3 else "a volume"
            size = " × ".join(map(str, grid.size))
            raise Refusal(f"It is {what} ({size}), where one {options.dimension}D image is expected. Give one a file.")
        found = _without_axis(found, max(single, default=3))
    if grid.dimension < options.dimension:
        size = " × ".join(map(str, grid.size))
        if options.most_values is not None:
            raise Refusal(f"It is 2D ({size}), but the image is 3D. Save the whole volume, as NIfTI.")
        if found.components > 1 and found.components_are != "colours":
            raise Refusal(
                f"It is 2D ({size}), with {found.components} {found.components_are} and no z axis. If these are "
                'slices, save it with the axes ZYX. For 2D images add "dimension": 2 to the descriptor.'
            )
        raise Refusal(f'It is 2D ({size}). For 2D images add "dimension": 2 and their "unit" to the descriptor.')
    return found


def _without_axis(found: Provided, axis: int) -> Provided:
    """An axis that is longer than 1 becomes the components."""
    grid, voxels, at = found.grid, found.voxels, found.grid.dimension - 1 - axis
    kept = [other for other in range(grid.dimension) if other != axis]
    plane = _plane(grid.axes[:, kept]) if grid.dimension == 3 else np.eye(len(kept), grid.dimension)
    origin, axes = plane @ grid.origin + 0.0, plane @ grid.axes[:, kept]
    size, spacing = tuple(grid.size[other] for other in kept), tuple(grid.spacing[other] for other in kept)
    flat = Grid(size, spacing, tuple(origin.tolist()), tuple(axes.ravel().tolist()))
    shape, components = (*voxels.shape[:at], *voxels.shape[at + 1 :]), grid.size[axis]

    def read_box(box: Box) -> NDArray[Any]:
        if components > 1:
            return np.moveaxis(voxels[(*box[:at], box[-1], *box[at:-1])], at, -1)
        return voxels[(*box[:at], slice(0, 1), *box[at:])].squeeze(at)

    lazy = LazyVoxels((*shape, components) if components > 1 else shape, voxels.dtype, read_box)
    return replace(found, voxels=lazy, grid=flat, plane=plane if grid.dimension == 3 else None)


def _plane(axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """2D coordinates for a slice with these two axes: the world's, without the one that the slice faces.

    They depend on the plane alone, so an image and its labels get the same ones however each is stored.
    """
    if np.allclose(np.linalg.norm(axes[:2], axis=0), 1, atol=1e-3):
        return np.eye(2, 3)
    normal = np.cross(*axes.T) / np.linalg.norm(np.cross(*axes.T))
    first, second = np.delete(np.eye(3) - np.outer(normal, normal), np.abs(normal).round(3).argmax(), axis=0)
    second = second - first * (first @ second) / (first @ first)
    return np.array([first / np.linalg.norm(first), second / np.linalg.norm(second)])


def _in_pixels(found: Provided) -> Provided:
    grid = Grid(found.grid.size, (1.0, 1.0), (0.0, 0.0), (1.0, 0.0, 0.0, 1.0))
    return replace(found, grid=grid, no_spacing=None, doubt=None, plane=None)


def _with_spacing(found: Provided, given: Sequence[float] | None, unit: str) -> Provided:
    """The descriptor's spacing fills what the file lacks. It overrules only a picture's, or one that is in doubt."""
    own = np.array(found.grid.spacing)
    missing, why, notes = np.isnan(own), None, []
    listed = " × ".join("?" if math.isnan(size) else f"{size:.6g}" for size in own)
    if given is None:
        spacing = np.where(missing, 1.0, own)
        notes += [f'{found.doubt}. To correct it, give "source.spacing"'] if found.doubt else []
        if missing.any():
            what = "pixel size" if missing[:2].any() else "distance between its slices"
            why = found.no_spacing or f"It declares no {what}{' that can be trusted' if found.picture else ''}."
    else:
        overruled = found.picture or bool(found.doubt)
        spacing = np.where(missing | overruled, given, own)
        if not found.doubt and (np.abs(own / given - 1) > 5e-3).any():
            used = '"source.spacing"' if overruled else "its own"
            notes.append(f'It declares the spacing {listed} {unit}, unlike "source.spacing", and was given {used}')
    grid = replace(found.grid, spacing=tuple(spacing.tolist()))
    return replace(found, grid=grid, no_spacing=why, warnings=(*found.warnings, *notes))


def _rectangular(grid: Grid) -> Grid:
    if not (np.isfinite([*grid.spacing, *grid.origin, *grid.direction]).all() and min(grid.spacing) > 0):
        raise Refusal("Its header gives no usable spacing and origin. Fix the header.")
    return replace(grid, direction=tuple((without_rounding(grid.axes) + 0.0).ravel().tolist()))
