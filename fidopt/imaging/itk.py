"""SimpleITK: its images as our volumes, and NRRD, MetaImage and Analyze with what it overlooks in their headers.

Importing SimpleITK is slow, so the scorer's path avoids this module. The refusals do not name the file.
"""

import math
import re
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.chunks import Box, LazyVoxels, mapped
from fidopt.imaging.declared import TIME_POINTS, Provided, ReadOptions, Segment, common_unit, metres_of, positive
from fidopt.imaging.geometry import Grid, Volume

_PIECE_BYTES = 1 << 24
_LONGEST_HEADER = 1 << 22
_NRRD_DOMAINS = ("domain", "space", "time", "none", "???")
_NRRD_TO_LPS = {"ras": (-1, -1, 1), "las": (1, -1, 1)}
# MetaImage names the side at which each axis starts.
_STARTING_SIDES = {"R": (1, 0, 0), "L": (-1, 0, 0), "A": (0, 1, 0), "P": (0, -1, 0), "I": (0, 0, 1), "S": (0, 0, -1)}
_NOT_ALONE = "Its voxels are not in the file itself. Save it as one file."


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    return Grid(image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection())


def from_itk(image: sitk.Image) -> Volume:
    return Volume(sitk.GetArrayFromImage(image), grid_of(image))


def to_itk(volume: Volume) -> sitk.Image:
    voxels = volume.read()
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim > volume.grid.dimension)
    image.SetSpacing(volume.grid.spacing)
    image.SetOrigin(volume.grid.origin)
    image.SetDirection(volume.grid.direction)
    return image


@contextmanager
def refusing(what: str = "an image") -> Iterator[None]:
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    except (RuntimeError, OSError, ValueError, LookupError, zlib.error, struct.error) as error:
        cause = str(error).strip().splitlines()[-1].rpartition("ERROR: ")[2].rstrip(".")
        raise Refusal(f"It cannot be read as {what} ({cause}). Get the whole file, or save it as NIfTI.") from None
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)


def _opened(path: Path, kind: str, options: ReadOptions | None = None) -> sitk.ImageFileReader:
    """With its reader named, since ITK would go by the name's ending, and only in lower case."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(kind and f"{kind}ImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if options:
        options.check_size((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def read_with_itk(path: Path, kind: str) -> Volume:
    with refusing():
        return from_itk(_opened(path, kind).Execute())


def dicom_pixel_type(path: Path) -> np.dtype[Any]:
    """The type in which ITK would give the file's rescaled values."""
    with refusing():
        return sitk.GetArrayFromImage(sitk.Image([1, 1], _opened(path, "GDCM").GetPixelID())).dtype


def read_unchecked(path: Path, options: ReadOptions) -> Provided:
    """Any other format that SimpleITK knows."""
    volume = read_with_itk(path, "")
    kind = sitk.ImageFileReader.GetImageIOFromFileName(str(path)).removesuffix("ImageIO")
    note = (
        f"Its format ({kind}) is read by SimpleITK alone. Its unit, spacing, orientation, scaling and the meaning of "
        "its axes were not checked, so check `fidopt preview` or save it as NIfTI"
    )
    return Provided(volume.voxels, volume.grid, warnings=(note,))


def read_analyze(header_file: Path, options: ReadOptions) -> Provided:
    """Analyze 7.5, with the unit in its header and the scale factor that SPM keeps there."""
    with refusing():
        header, volume = header_file.read_bytes(), from_itk(_opened(header_file, "Nifti").Execute())
        order = "<" if header.startswith(struct.pack("<i", 348)) else ">"
        sizes = struct.unpack_from(f"{order}{volume.grid.dimension}f", header, 80)
        slope, intercept = np.nan_to_num(struct.unpack_from(f"{order}2f", header, 112), posinf=0, neginf=0)
    unit = re.match(rb"[mcu]m", header[56:60].lower())
    note = "Analyze does not say reliably which side is left, and SPM's origin and .mat file are not read"
    found = Provided(volume.voxels, volume.grid, metres=metres_of(unit and unit[0].decode()), warnings=(note,))
    return _scaled(_with_known_spacing(found, [size != 0 for size in sizes]), slope or 1, intercept if slope else 0)


def _with_known_spacing(found: Provided, known: Sequence[bool]) -> Provided:
    """ITK gives 1 where the file gives nothing."""
    return replace(found, grid=replace(found.grid, spacing=tuple(np.where(known, found.grid.spacing, np.nan).tolist())))


def _scaled(found: Provided, slope: float, intercept: float) -> Provided:
    if (slope, intercept) == (1, 0):
        return found
    dtype = np.result_type(found.voxels.dtype, np.float32)
    voxels = mapped(found.voxels, lambda values: values * np.float64(slope) + intercept, dtype)
    return replace(found, voxels=voxels, value_step=abs(slope) if found.voxels.dtype.kind in "iu" else 0)


def read_nrrd(path: Path, options: ReadOptions) -> Provided:
    with refusing():
        fields, keys = _nrrd_header(path)
        if options.most_values is not None and "datafile" in fields:
            raise Refusal(_NOT_ALONE)
        volume = from_itk(_opened(path, "Nrrd", options).Execute())
        sizes = [int(size) for size in fields["sizes"].split()]
        kinds = fields.get("kinds", "").lower().split() or ["domain"] * len(sizes)
        axes = [axis for axis, kind in enumerate(kinds) if kind in _NRRD_DOMAINS][: volume.grid.dimension]
        steps = [sizes[axis] for axis in axes if kinds[axis] == "time" and sizes[axis] > 1]
        if steps and not (options.channels and len(axes) == 4 and kinds[-1] == "time"):
            raise Refusal(f"It is a time series of {steps[0]} images, where one is expected. Save one of them.")
        # Slicer keeps a sequence of volumes along a list axis.
        timed = any(key.startswith(("MultiVolume.", "axis 0 index", "axis 3 index")) for key in keys)
        found = Provided(
            volume.voxels,
            volume.grid,
            components_are=TIME_POINTS if timed else "colours" if "color" in " ".join(kinds) else "values",
            segments=_slicer_segments(keys),
            cropped="Segment0_Name" in keys,
            # In layers, values do not tell segments apart.
            numbered=volume.components == 1,
        )
        found = _in_nrrd_units(_with_nrrd_spacing(found, fields, axes), fields, axes)
        return _with_lps_vectors(found, fields) if options.field else found


def _nrrd_header(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The format's own fields, named without spaces, and the writer's keys."""
    with path.open("rb") as file:
        text, *rest = re.split(rb"\r?\n\r?\n", start := file.read(_LONGEST_HEADER), maxsplit=1)
    if not rest and len(start) == _LONGEST_HEADER:
        raise Refusal(f"Its header is longer than {_LONGEST_HEADER >> 20} MB.")
    lines = [re.match(r"([^#].*?)(:=|: )(.*)", line) for line in re.split(r"[\r\n]", text.decode(errors="replace"))]
    fields = {line[1].lower().replace(" ", ""): line[3].strip() for line in lines if line and line[2] == ": "}
    return fields, {line[1]: line[3].strip() for line in lines if line and line[2] == ":="}


def _with_nrrd_spacing(found: Provided, fields: dict[str, str], axes: list[int]) -> Provided:
    def numbers(name: str) -> NDArray[np.float64]:
        return np.array(fields[name].split(), float)[axes] if name in fields else np.full(len(axes), np.nan)

    if directions := re.findall(r"\([^)]*\)|none", fields.get("spacedirections", "")):
        return _with_known_spacing(found, [directions[axis] != "none" for axis in axes])
    centres = fields.get("centerings", fields.get("centers", "")).split()
    cells = np.array(found.grid.size) - [centres[axis : axis + 1] == ["node"] for axis in axes]
    between_ends = [positive(step) for step in (numbers("axismaxs") - numbers("axismins")) / cells.clip(1)]
    spacing = np.where(np.isnan(numbers("spacings")), between_ends, found.grid.spacing)
    grid = replace(found.grid, spacing=tuple(spacing.tolist()))
    return replace(found, grid=grid, placed=not np.isnan(spacing).all())


def _in_nrrd_units(found: Provided, fields: dict[str, str], axes: list[int]) -> Provided:
    """`space units` are those of the world's axes, and `units` those of the image's, which are then the same."""
    grid = found.grid
    world, own = (re.findall(r'"([^"]*)"', fields.get(name, "")) for name in ("spaceunits", "units"))
    units = (world or [unit for axis, unit in enumerate(own) if axis in axes])[:3]
    metres, factors = common_unit(units)
    if any(units) and not metres:
        return _with_known_spacing(found, [False] * grid.dimension)
    if (factors != 1).any():
        factors = np.append(factors, np.ones(grid.dimension))[: grid.dimension]
        stretched = np.nan_to_num(factors, nan=1)[:, None] * grid.axes
        lengths = np.linalg.norm(stretched, axis=0)
        spacing = np.where(np.isnan(factors), np.nan, lengths * grid.spacing)
        origin = np.nan_to_num(factors, nan=1) * grid.origin
        grid = Grid(grid.size, *(tuple(each.ravel().tolist()) for each in (spacing, origin, stretched / lengths)))
    return replace(found, grid=grid, metres=metres)


def _with_lps_vectors(found: Provided, fields: dict[str, str]) -> Provided:
    """A vector's components are along the measurement frame, whose axes are given in the file's space."""
    space = fields.get("space", "").lower()
    initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space
    if found.components != 3 or not (initials in _NRRD_TO_LPS or "measurementframe" in fields):
        return found
    columns = re.findall(r"[^\s(),]+", fields.get("measurementframe", "1 0 0 0 1 0 0 0 1"))
    return replace(found, voxels=found.read() @ np.array(columns, float).reshape(3, 3) * _NRRD_TO_LPS.get(initials, 1))


def _slicer_segments(keys: dict[str, str]) -> tuple[Segment, ...]:
    """Before Slicer 4.11 each segment had a layer of its own, with the value 1."""
    numbers = [found[1] for key in keys if (found := re.fullmatch(r"Segment(\d+)_Name", key))]
    return tuple(
        Segment(
            keys[f"Segment{number}_Name"],
            int(keys.get(f"Segment{number}_LabelValue", 1)),
            int(keys.get(f"Segment{number}_Layer", 0 if f"Segment{number}_LabelValue" in keys else number)),
        )
        for number in numbers
    )


def read_metaimage(path: Path, options: ReadOptions) -> Provided:
    with refusing():
        header, _ = _metaimage_header(path)
        reader, sent = _opened(path, "Meta", options), options.most_values is not None
        if sent and header["elementdatafile"].upper() != "LOCAL":
            raise Refusal(_NOT_ALONE)
        volume = _open_metaimage(path, reader) if options.lazy or sent else None
        if sent and not volume:
            raise Refusal("Its voxels are written as text. Save them in binary.")
        volume = volume or from_itk(reader.Execute())
        sized, count = "elementspacing" in header or "elementsize" in header, volume.grid.dimension
        found = Provided(volume.voxels, volume.grid, metres=metres_of(header.get("distanceunits")), placed=sized)
        found = _with_known_spacing(found, [sized] * count)
        sides = header.get("anatomicalorientation", "RAI").upper()
        has_matrix = any(key in header for key in ("transformmatrix", "rotation", "orientation"))
        if count == 3 and sides != "RAI" and not has_matrix and set(sides) <= set(_STARTING_SIDES):
            direction = np.array([_STARTING_SIDES[side] for side in sides], float).reshape(3, 3).T
            note = f"Its axes start at the sides {sides}, as its AnatomicalOrientation says, which ITK would ignore"
            found = replace(found, grid=replace(found.grid, direction=tuple(direction.flat)), warnings=(note,))
        slope, offset = (header.get(f"elementtointensityfunction{part}") for part in ("slope", "offset"))
        return _scaled(found, float(slope or 1) or 1, float(offset or 0))


def _open_metaimage(path: Path, reader: sitk.ImageFileReader) -> Volume | None:
    """With its voxels left on disk; None where they are spread over several files or written as text."""
    header, offset = _metaimage_header(path)
    name = header["elementdatafile"]
    if name.startswith("LIST") or "%" in name or header.get("binarydata", "true").lower() != "true":
        return None
    grid, components = grid_of(reader), reader.GetNumberOfComponents()
    shape = grid.shape if components == 1 else (*grid.shape, components)
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    big = "true" in (header.get(key, "").lower() for key in ("binarydatabyteordermsb", "elementbyteordermsb"))
    length = math.prod(shape) * dtype.itemsize
    if name.upper() != "LOCAL":
        path, offset = path.parent / name, max(int(header.get("headersize", 0)), 0)
    data: Path | IO[bytes] = path
    if header.get("compresseddata", "").lower() == "true":
        data, offset = _inflated(path, offset, length), 0
    elif header.get("headersize") == "-1":
        offset = path.stat().st_size - length
    if offset < 0 or (path.stat().st_size if isinstance(data, Path) else data.tell()) < offset + length:
        raise Refusal(f"It is truncated: it has fewer than the {length} bytes of voxels that it declares.")

    def read_box(box: Box) -> NDArray[Any]:
        # Mapped anew each time, so that the pages read do not stay in the process's memory.
        return np.array(np.memmap(data, dtype.newbyteorder(">" if big else "<"), "r", offset, shape)[box], dtype)

    return Volume(LazyVoxels(shape, dtype, read_box), grid)


def _metaimage_header(path: Path) -> tuple[dict[str, str], int]:
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in header and (line := file.readline(_LONGEST_HEADER)):
            key, _, value = line.decode(errors="replace").partition("=")
            header[key.strip().lower()] = value.strip()
        return header, file.tell()


def _inflated(path: Path, offset: int, length: int) -> IO[bytes]:
    """A compressed stream cannot be entered in the middle, so it is unpacked once into a temporary file."""
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the voxels do)
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    with path.open("rb") as file:
        file.seek(offset)
        while unpacked.tell() < length and not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(_PIECE_BYTES // 16)
            if not unpacked.write(inflater.decompress(packed, _PIECE_BYTES)) and not packed:
                break
    unpacked.flush()
    return unpacked
