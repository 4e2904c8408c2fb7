"""Reads NIfTI strictly and writes it without text.

SimpleITK is slow to import, turns NaN into 0, and takes whatever memory a header asks for, so files that others made
are read here.
"""

import gzip
import html
import io
import math
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import deflate
import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.declared import Segment
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti_header import LONGEST_HEADER, RAS_DISPLACEMENT, Header, pack_header, parse_header

_LABEL = re.compile(r'<Label Key="(\d{1,9})"[^<>]{0,300}>\s*(?:<!\[CDATA\[)?([^<>\]]{1,200})')
_GZIP = b"\x1f\x8b"
_BEST_GZIP_RATIO = 1032
_SLACK_BYTES = 1 << 18
_PIECE_BYTES = 1 << 24
_WHOLE_BYTES = 1 << 28
_LARGEST_VALUE = float(np.finfo(np.float32).max)


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Leads any refusal with the name of the file that it is about."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{name}: {refusal}") from None


def read_nifti(path: Path, *, dimension: int | None = None, lazy: bool = False) -> Volume:
    """The image as ITK reads it, scaled, and with a field of intent 1006 turned from RAS to LPS.

    `dimension` decides how a single slice is read. With `lazy` the voxels stay in a temporary file.
    """
    with naming(path):
        return read_volume(path, read_header(path), dimension=dimension, lazy=lazy)


def read_header(path: Path) -> Header:
    """Takes no memory to speak of, whatever the file declares. Its refusals do not name the file."""
    try:
        with path.open("rb") as file:
            start = file.read(_SLACK_BYTES)
    except OSError as error:
        raise Refusal(f"It cannot be read: {error.strerror}.") from None
    with _inflating(io.BytesIO(start)) as content:
        return parse_header(content.read(LONGEST_HEADER))


def label_table(path: Path, header: Header) -> tuple[Segment, ...]:
    """The names that TotalSegmentator and Connectome Workbench keep in an extension of the header."""
    with path.open("rb") as file, _inflating(file) as content:
        rows = _LABEL.findall(content.read(header.offset).decode(errors="replace"))
    return tuple(Segment(html.unescape(name.strip()), int(key)) for key, name in rows if int(key))


def read_volume(path: Path, header: Header, *, dimension: int | None = None, lazy: bool = False) -> Volume:
    """The second half of `read_nifti`, for a caller that has checked the header."""
    grid = header.grid(dimension)
    if lazy:
        voxels = _SpooledVoxels(_spool(path, header), header, grid.shape)
        for rows in slabs(voxels.shape, header.dtype.itemsize):
            check_finite(voxels[rows])
        return Volume(voxels, grid)
    return Volume(check_finite(_as_voxels(_read_stored(path, header), header, grid.shape, ...)), grid)


def read_any_volume(path: Path, header: Header) -> Volume:
    """It may hold NaN, and may be a series of volumes. A series has four axes, placed as ITK places them."""
    if header.extent(3) == 1 or header.components > 1:
        grid = header.grid()
        return Volume(_as_voxels(_read_stored(path, header), header, grid.shape, ...), grid)
    space, axes = replace(header, extents=(*header.extents[:3], 1, *header.extents[4:])).grid(3), np.eye(4)
    axes[:3, :3] = space.axes
    grid = Grid(
        (*space.size, header.extent(3)),
        (*space.spacing, header.seconds_between_volumes),
        (*space.origin, header.first_second),
        tuple(axes.ravel().tolist()),
    )
    return Volume(_scaled(_read_stored(path, header), header).reshape(grid.shape), grid)


def read_array(path: Path, header: Header) -> NDArray[Any]:
    """The scaled values, indexed as nibabel does it, whatever the header says of their place and meaning."""
    return check_finite(_scaled(_read_stored(path, header), header).reshape(header.extents, order="F"))


def check_finite(values: NDArray[Any]) -> NDArray[Any]:
    """Values beyond float32's range count as infinite, so that no sum or product of a metric can overflow."""
    if values.dtype.kind == "f" and not -_LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= _LARGEST_VALUE:
        raise Refusal("It holds NaN or infinite values. Replace them with finite ones.")
    return values


def slabs(shape: tuple[int, ...], itemsize: int) -> Iterator[slice]:
    """Ranges of an array's first axis that are small enough to hold."""
    step = max(1, _PIECE_BYTES // (math.prod(shape[1:]) * itemsize))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def write_nifti(path: Path, volume: Volume, *, level: int = 1) -> None:
    """Compressed if the name ends in `.gz`. Several components are written as a vector image, of intent 1007."""
    name = volume.voxels.dtype.name
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(name, name))
    header, pieces = pack_header(volume.grid, dtype, volume.components), _pieces(volume, dtype)
    with path.open("wb") as file:
        if path.suffix != ".gz":
            file.write(header)
            file.writelines(pieces)
        elif math.prod(volume.voxels.shape) * dtype.itemsize <= _WHOLE_BYTES:
            file.write(deflate.gzip_compress(b"".join([header, *pieces]), level))
        else:
            # libdeflate is several times faster, but cannot stream.
            with gzip.GzipFile("", "wb", level, file, mtime=0) as stream:
                stream.write(header)
                stream.writelines(pieces)


def _pieces(volume: Volume, dtype: np.dtype[Any]) -> Iterator[memoryview]:
    """The voxels in the file's order, one component after the other."""
    small = math.prod(volume.voxels.shape) * dtype.itemsize <= _WHOLE_BYTES
    voxels = volume.read() if small else volume.voxels
    for component in range(volume.components):
        for rows in slabs(voxels.shape, dtype.itemsize):
            slab = voxels[rows] if len(voxels.shape) == volume.grid.dimension else voxels[rows][..., component]
            yield np.ascontiguousarray(slab, dtype.newbyteorder("<")).data.cast("B")


@contextmanager
def _inflating(file: IO[bytes]) -> Iterator[IO[bytes] | gzip.GzipFile]:
    compressed = file.read(2) == _GZIP
    file.seek(0)
    try:
        yield gzip.GzipFile(fileobj=file) if compressed else file
    except EOFError:
        raise Refusal("It is truncated: its compressed data end early.") from None
    except (gzip.BadGzipFile, zlib.error):
        raise Refusal("Its compressed data are damaged.") from None


def _check_length(path: Path, header: Header) -> None:
    length = path.stat().st_size
    if header.file_bytes > length * _BEST_GZIP_RATIO:
        raise Refusal(f"It is truncated: its header declares the shape {header.extents}, but it has {length} bytes.")
    if length > 2 * header.file_bytes + _SLACK_BYTES:
        raise Refusal("It holds far more data than its header declares.")


def _read_stored(path: Path, header: Header) -> NDArray[Any]:
    """The values as they are stored, in one row."""
    _check_length(path, header)
    count = math.prod(header.extents) * header.colours
    # NumPy asks for huge pages, which fill several times faster than those of a bytes object.
    packed = np.fromfile(path, np.uint8).data
    # A gzip file of one member ends with its content's length. Any other file is measured on disk first.
    if packed[:2] == _GZIP and int.from_bytes(packed[-4:], "little") == header.file_bytes:
        try:
            content = deflate.gzip_decompress(packed, header.file_bytes)
        except deflate.DeflateError:
            content = b""
        if len(content) == header.file_bytes:
            return np.frombuffer(content, header.dtype, count, header.offset)
    del packed
    with _spool(path, header) as spooled:
        spooled.seek(header.offset)
        return np.fromfile(spooled, header.dtype, count)


def _spool(path: Path, header: Header) -> IO[bytes]:
    """The uncompressed file, in a temporary one that never grows much beyond what the header declares."""
    _check_length(path, header)
    spooled = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the voxels do)
    with path.open("rb") as file, _inflating(file) as content:
        while piece := content.read(_SLACK_BYTES):
            spooled.write(piece)
            if spooled.tell() > header.file_bytes + _SLACK_BYTES:
                raise Refusal("It holds far more data than its header declares.")
    if spooled.tell() < header.file_bytes:
        raise Refusal(f"It is truncated: it has {spooled.tell()} of the {header.file_bytes} bytes that it declares.")
    spooled.flush()
    return spooled


@np.errstate(all="ignore")
def _scaled(stored: NDArray[Any], header: Header) -> NDArray[Any]:
    values = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    if (header.slope, header.intercept) == (1, 0):
        return values
    return (values * np.float64(header.slope) + header.intercept).astype(np.result_type(values.dtype, np.float32))


def _as_voxels(stored: NDArray[Any], header: Header, shape: tuple[int, ...], selection: Any) -> NDArray[Any]:
    if header.colours > 1:
        return stored.reshape(*shape, -1)[selection]
    if header.components == 1:
        return _scaled(stored.reshape(shape)[selection], header)
    vectors = _scaled(np.moveaxis(stored.reshape(-1, *shape), 0, -1)[selection], header)
    if header.intent == RAS_DISPLACEMENT:
        vectors = vectors.astype(np.result_type(vectors.dtype, np.float32))
        vectors[..., :2] *= -1
    return vectors


@dataclass(frozen=True)
class _SpooledVoxels:
    file: IO[bytes]
    header: Header
    grid_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid_shape if self.header.components == 1 else (*self.grid_shape, self.header.components)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self[:0].dtype

    def __getitem__(self, selection: Any, /) -> NDArray[Any]:
        # Mapped anew each time, so that the pages read do not stay in the process's memory.
        stored = np.memmap(self.file, self.header.dtype, "r", self.header.offset, math.prod(self.shape))
        return np.array(_as_voxels(stored, self.header, self.grid_shape, selection))
