"""`accept` for an organiser's own sockets, of which only the kind is known. An image becomes `image.mha`."""

import json
import math
import re
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter
from fidopt.contracts.interfaces import IMAGE_ENDINGS, SLIDE_ENDINGS, Socket, image_ending
from fidopt.contracts.runs import Cause
from fidopt.imaging.declared import Provided, ReadOptions, grid_in_unit
from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import from_itk, grid_of, read_metaimage, read_nrrd, to_itk
from fidopt.imaging.label_maps import label_ids, with_whole_values
from fidopt.imaging.nifti import check_finite, read_any_volume, read_header, write_nifti
from fidopt.imaging.pictures import read_picture
from fidopt_evaluation.predictions import BadOutput, read_json, reading

LARGEST_IMAGE = 2 << 30
LARGEST_JSON = 64 << 20

_DEEPEST_JSON = 100
_LONGEST_HEADER = 1 << 20
_NIFTI, _METAIMAGE = (".nii.gz", ".nii"), (".mha", ".mhd")
_READERS = {".tif": "TIFF", ".tiff": "TIFF", ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".nrrd": "Nrrd"}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TOO_LARGE = 'For a whole slide or a larger image, the organisers set "unchanged" on its socket.'
_METAIMAGE_KEYS = (
    "ObjectType", "NDims", "BinaryData", "BinaryDataByteOrderMSB", "ElementByteOrderMSB", "CompressedData",
    "TransformMatrix", "Rotation", "Orientation", "Offset", "Position", "Origin", "ElementSpacing", "ElementSize",
    "DimSize", "HeaderSize", "ElementNumberOfChannels", "ElementType", "DistanceUnits",
)  # fmt: skip


def accept_sockets(sockets: Sequence[Socket], source: Path, target: Path) -> None:
    claimed = {socket.relative_path for socket in sockets}
    for socket in sockets:
        try:
            name = _find_image(source, socket, claimed) if socket.is_folder else socket.relative_path
            with reading(source, name) as path:
                destination = target / socket.relative_path / ("image.mha" if socket.is_folder else "")
                destination.parent.mkdir(parents=True, exist_ok=True)
                if socket.unchanged:
                    _copy_image(path, destination.parent)
                elif socket.kind == "folder":
                    _copy_tree(source, name, target)
                else:
                    _rewrite(socket, path, destination)
        except BadOutput as bad:
            if not (socket.optional and bad.failure.cause is Cause.NO_OUTPUT):
                raise


def _find_image(source: Path, socket: Socket, claimed: set[str]) -> str:
    with reading(source, socket.relative_path) as folder:
        files = (path.relative_to(source).as_posix() for path in folder.iterdir() if not path.name.startswith("."))
        images = sorted(name for name in files if name.lower().endswith(IMAGE_ENDINGS) and name not in claimed)
        if len(images) > 1:
            raise Refusal(f"It holds {len(images)} images, such as {images[0]} and {images[1]}. Write exactly one.")
    if not images:
        place = socket.relative_path or "The output folder"
        raise BadOutput(Cause.NO_OUTPUT, f"{place} holds no image. Write one MetaImage, TIFF or NIfTI file into it.")
    return images[0]


def _copy_image(path: Path, folder: Path) -> None:
    ending = image_ending(path)
    if ending == ".mhd":
        raise Refusal("An image that is passed on unchanged is one file. Save it as .mha.")
    with path.open("rb") as file:
        if ending in SLIDE_ENDINGS and file.read(4) not in _TIFF_STARTS:
            raise Refusal("It is not a TIFF file.")
    shutil.copyfile(path, folder / f"image{ending}")


def _copy_tree(source: Path, name: str, target: Path) -> None:
    entries = [path.relative_to(source) for path in sorted((source / name).rglob("*"))]
    files = [entry for entry in entries if not is_litter(entry) and not stat.S_ISDIR((source / entry).lstat().st_mode)]
    if not files:
        raise BadOutput(Cause.NO_OUTPUT, f"{name} is not a folder with files in it.")
    for entry in files:
        with reading(source, entry.as_posix()) as file:
            (target / entry).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / entry)


def _rewrite(socket: Socket, path: Path, destination: Path) -> None:
    if socket.is_folder:
        sitk.WriteImage(to_itk(_read_image(socket, path)), destination, useCompression=True, compressionLevel=1)
    elif socket.is_image:
        write_nifti(destination, _read_image(socket, path))
    elif path.suffix == ".json":
        value = read_json(path, LARGEST_JSON, parse_constant=lambda _: None, parse_float=_finite_or_none)
        _check_depth(value)
        destination.write_text(json.dumps(value))
    else:
        shutil.copyfile(path, destination)


def _finite_or_none(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(_DEEPEST_JSON + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [member for members in nested for member in members]
    if level:
        raise Refusal(f"It is nested more than {_DEEPEST_JSON} deep.")


def _read_image(socket: Socket, path: Path) -> Volume:
    if path.name.lower().endswith(_NIFTI):
        header = read_header(path)
        _check_bytes(header.file_bytes)
        read = read_any_volume(path, header)
        volume = Provided(read.voxels, read.grid, value_step=header.value_step)
    else:
        volume = _read_metaimage(path) if path.suffix.lower() in _METAIMAGE else _read_with_itk(socket, path)
        # An organiser's evaluator gets what ITK would give it, which is 1 for a spacing that is not declared.
        grid = grid_in_unit(volume.grid, volume.metres, "mm")
        volume = replace(volume, grid=replace(grid, spacing=tuple(np.nan_to_num(grid.spacing, nan=1).tolist())))
    if not socket.allow_nan:
        check_finite(volume.read())
    grid = volume.grid
    bounded = all(abs(value) < 1e12 for value in (*grid.spacing, *grid.origin, *grid.direction))
    if not bounded or min(grid.spacing) < 1e-12 or not 0.5 < abs(np.linalg.det(grid.axes)) < 2:
        raise Refusal("Its header gives no usable spacing, origin and direction.")
    if socket.kind == "segmentation":
        if volume.components > 1:
            raise Refusal(f"It has {volume.components} components a voxel, but a segmentation has one.")
        label_ids(volume := with_whole_values(volume))
    if socket.kind == "field" and volume.components != grid.dimension and grid.size[3:] != (3,):
        raise Refusal("A field is a vector image with a component for each axis, or a 4D image of size (x, y, z, 3).")
    return volume


def _check_bytes(count: int) -> None:
    if count > LARGEST_IMAGE:
        raise Refusal(
            f"Its header declares {count / 2**30:.3g} GiB of voxels, and at most {LARGEST_IMAGE >> 30} are read. "
            + _TOO_LARGE
        )


def _open(path: Path, kind: str) -> sitk.ImageFileReader:
    """With the reader named, since ITK would otherwise pick one by the file's content."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(f"{kind}ImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID(), 1)).dtype
    except (RuntimeError, TypeError, OverflowError):
        raise Refusal(f"It is not a {kind} image of real numbers.") from None
    if not 2 <= reader.GetDimension() <= 4 or 0 in reader.GetSize() or dtype.kind == "c":
        raise Refusal(f"Its size is {reader.GetSize()}, but an image of real numbers with 2 to 4 axes is expected.")
    _check_bytes(math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * dtype.itemsize)
    return reader


def _read_with_itk(socket: Socket, path: Path) -> Provided:
    if (kind := _READERS.get(path.suffix.lower())) is None:
        raise Refusal(f"It is a scanner's slide. {_TOO_LARGE}")
    if kind == "Nrrd":
        with path.open("rb") as file:
            header, *data = re.split(rb"\r?\n\r?\n", file.read(_LONGEST_HEADER), maxsplit=1)
        if not data or re.search(rb"data ?file", header, re.IGNORECASE):
            raise Refusal("Its voxels are not in the file itself. Save it as one .nrrd file.")
    reader, labels = _open(path, kind), socket.kind == "segmentation"
    options = ReadOptions(reader.GetDimension(), labels=labels, channels=True, most_values=LARGEST_IMAGE)
    if kind == "Nrrd":
        return read_nrrd(path, options)
    # ITK turns a palette's ids into colours, and any TIFF that it has no reader for into four bytes a pixel.
    components = reader.GetNumberOfComponents()
    if (labels and components > 1 and kind != "JPEG") or (kind == "TIFF" and components == 4):
        picture = read_picture(path, kind, options)
        if labels or picture.voxels.dtype != np.uint8:
            return Provided(picture.voxels, grid_of(reader) if picture.grid.size == reader.GetSize() else picture.grid)
    try:
        image = from_itk(reader.Execute())
    except RuntimeError:
        raise Refusal("It is damaged or truncated.") from None
    # A JPEG's dots per inch are about printing.
    return Provided(image.voxels, replace(image.grid, spacing=(1.0, 1.0)) if kind == "JPEG" else image.grid)


def _read_metaimage(path: Path) -> Provided:
    """ITK sees only a header of our making, which can name no other file."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            line = file.readline(_LONGEST_HEADER)
            if not line or file.tell() > _LONGEST_HEADER:
                raise Refusal("It is not a MetaImage: its header names no ElementDataFile.")
            key, _, value = line.decode(errors="replace").partition("=")
            fields[key.strip()] = value.strip()
        name, offset = fields["ElementDataFile"], file.tell()
    if name.upper() != "LOCAL":
        beside = {other.name: other for other in path.parent.iterdir() if not other.is_symlink()}
        if name not in beside or not beside[name].is_file():
            raise Refusal("Its ElementDataFile is not a plain file in the same folder. Save it as one .mha file.")
        path, offset = beside[name], 0
    kept = {key: fields[key] for key in _METAIMAGE_KEYS if key in fields}
    if not all(re.fullmatch(r"[\w .+\t-]{1,400}", value, re.ASCII) for value in kept.values()) or not (
        re.fullmatch(r"-1|\d{1,9}", kept.get("HeaderSize", "0")) and kept.get("BinaryData", "true").lower() == "true"
    ):
        raise Refusal("Its header is damaged, or its voxels are written as text.")
    with tempfile.TemporaryDirectory() as scratch:
        header = Path(scratch, "image.mhd")
        header.write_text("".join(f"{key} = {value}\n" for key, value in (*kept.items(), ("ElementDataFile", "data"))))
        with path.open("rb") as data, header.with_name("data").open("wb") as copy:
            data.seek(offset)
            shutil.copyfileobj(data, copy)
        _open(header, "Meta")
        volume = read_metaimage(header, ReadOptions(3, lazy=True))
        return replace(volume, voxels=volume.read())
