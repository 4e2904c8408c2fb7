"""The NIfTI header, versions 1 and 2: what a file declares, checked before any voxel is read."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.geometry import Grid, without_rounding

RAS_DISPLACEMENT = 1006
VECTOR = 1007
LONGEST_HEADER = 540

_MAX_EXTENSION_BYTES = 16 << 20
# A float32 quaternion near a half turn, as LPS axes are, fixes the rotation only to about a thousandth.
_FORMS_AGREE_WITHIN = 5e-3
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])
_MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_COLOUR_COMPONENTS = {128: 3, 2304: 4}

# By the header's length: the offset and `struct` format of each field that we use.
_LAYOUTS = {
    348: {
        "dim": (40, "8h"), "intent": (68, "h"), "datatype": (70, "h"), "bitpix": (72, "h"), "pixdim": (76, "8f"),
        "offset": (108, "f"), "scaling": (112, "2f"), "units": (123, "B"), "forms": (252, "2h"),
        "qform": (256, "6f"), "sform": (280, "12f"), "magic": (344, "4s"),
        "parameter": (56, "f"), "description": (148, "80s"), "intent_name": (328, "16s"), "time_offset": (136, "f"),
    },
    540: {
        "magic": (4, "8s"), "datatype": (12, "h"), "bitpix": (14, "h"), "dim": (16, "8q"), "pixdim": (104, "8d"),
        "offset": (168, "q"), "scaling": (176, "2d"), "forms": (344, "2i"), "qform": (352, "6d"),
        "sform": (400, "12d"), "units": (500, "i"), "intent": (504, "i"),
        "parameter": (80, "d"), "description": (240, "80s"), "intent_name": (508, "16s"), "time_offset": (216, "d"),
    },
}  # fmt: skip
_MAGIC = {348: b"n+1\0", 540: b"n+2\0\r\n\x1a\n"}


@dataclass(frozen=True)
class Header:
    extents: tuple[int, ...]
    """As the file lists them: x, y, z, time, components."""
    dtype: np.dtype[Any]
    colours: int
    """3 or 4 for interleaved colour, else 1."""
    intent: int
    offset: int
    slope: float
    intercept: float
    fields: dict[str, tuple[Any, ...]]

    @property
    def file_bytes(self) -> int:
        return self.offset + math.prod(self.extents) * self.colours * self.dtype.itemsize

    @property
    def components(self) -> int:
        return self.colours * self.extent(4)

    @property
    def millimetres(self) -> float:
        """The length of the header's unit. `grid` is in millimetres already."""
        return _MILLIMETRES_PER_UNIT.get(self.fields["units"][0] & 7, 1.0)

    @property
    def seconds_between_volumes(self) -> float:
        return abs(self.fields["pixdim"][4]) * self._seconds or 1.0

    @property
    def first_second(self) -> float:
        return self.fields["time_offset"][0] * self._seconds

    @property
    def _seconds(self) -> float:
        return {16: 1e-3, 24: 1e-6}.get(self.fields["units"][0] & 56, 1.0)

    @property
    def value_step(self) -> float:
        """The distance between the values that integers with a scale factor can hold."""
        return abs(self.slope) if self.dtype.kind in "iu" and (self.slope, self.intercept) != (1, 0) else 0.0

    @property
    def leaves_plane(self) -> bool:
        """Whether the first two axes have a part along the world's z, as those of a sagittal slice do."""
        has_qform, has_sform = (code > 0 for code in self.fields["forms"])
        with np.errstate(all="ignore"):
            axes = np.reshape(self.fields["sform"], (3, 4)) if has_sform else _rotation(*self.fields["qform"][:3])
            tilts = np.abs(axes[2, :2]) / np.linalg.norm(axes[:, :2], axis=0)
        return (has_qform or has_sform) and bool((tilts > 0.045).any())

    def text(self, name: str) -> str:
        return self.fields[name][0].partition(b"\0")[0].decode(errors="replace")

    def extent(self, axis: int) -> int:
        return self.extents[axis] if axis < len(self.extents) else 1

    def grid(self, dimension: int | None = None) -> Grid:
        """A single slice is read in `dimension` dimensions or, without one, as ITK reads it."""
        if self.extent(3) > 1 or math.prod(self.extents[5:]) > 1 or min(self.colours, self.extent(4)) > 1:
            raise Refusal(
                f"Its shape is {self.extents}: several volumes, such as time points, channels or the probability of "
                "each class, where one image is expected. Save one volume a file."
            )
        flat = len(self.extents) <= 2 or (self.extent(4) > 1 and self.extent(2) == 1)
        count = 3 if self.extent(2) > 1 else dimension or (2 if flat else 3)
        matrix, origin = _placement(self.fields, count)
        spacing = np.linalg.norm(matrix, axis=0)
        if not (np.isfinite(origin).all() and np.abs(origin).max() < 1e12 and all(1e-12 < s < 1e12 for s in spacing)):
            raise Refusal("Its header gives no usable spacing and origin. Copy the geometry from the input image.")
        axes = without_rounding(matrix / spacing)
        scale = self.millimetres
        # ITK takes the spacing from `pixdim`, which unlike an oblique matrix holds it with one rounding.
        declared = np.abs(self.fields["pixdim"][1 : count + 1])
        spacing = np.where(np.abs(declared - spacing) < 1e-5 * spacing, declared, spacing)
        return Grid(
            size=tuple(self.extent(axis) for axis in range(count)),
            spacing=tuple((spacing * scale).tolist()),
            origin=tuple((origin * scale + 0.0).tolist()),
            direction=tuple((axes + 0.0).ravel().tolist()),
        )


def parse_header(start: bytes) -> Header:
    """From the first bytes of an uncompressed file."""
    known = [(size, order) for size in _LAYOUTS for order in "<>" if start[:4] == struct.pack(f"{order}i", size)]
    if not known or len(start) < known[0][0]:
        raise Refusal("It is not a NIfTI file.")
    length, order = known[0]
    fields = {name: struct.unpack_from(order + code, start, at) for name, (at, code) in _LAYOUTS[length].items()}
    if fields["magic"][0] != _MAGIC[length]:
        raise Refusal("It is not a single-file NIfTI: its voxels are kept in another file. Save it as .nii.gz.")
    rank, *extents = fields["dim"]
    if not 1 <= rank <= 7 or min(extents[:rank]) < 1:
        raise Refusal(f"Its header is damaged: it declares the dimensions {fields['dim']}.")
    (datatype,), (offset,), (slope, intercept) = fields["datatype"], fields["offset"], fields["scaling"]
    if datatype not in _TYPES and datatype not in _COLOUR_COMPONENTS:
        raise Refusal(f"Its voxels are of NIfTI type {datatype}. Save them as integers, float32 or float64.")
    if not length <= offset <= _MAX_EXTENSION_BYTES:
        raise Refusal(f"Its header is damaged: it says that the voxels start at byte {offset:g}.")
    if slope == 0 or math.isnan(slope):
        slope, intercept = 1.0, 0.0
    return Header(
        extents=tuple(extents[:rank]),
        dtype=np.dtype(order + _TYPES.get(datatype, "u1")),
        colours=_COLOUR_COMPONENTS.get(datatype, 1),
        intent=fields["intent"][0],
        offset=int(offset),
        slope=slope,
        intercept=0.0 if math.isnan(intercept) else intercept,
        fields=fields,
    )


def as_single_file(pair_header: bytes) -> tuple[bytes, int] | None:
    """The .hdr of a NIfTI pair as the start of a .nii, and where the voxels start in the .img. None for Analyze."""
    for length, layout in _LAYOUTS.items():
        (magic_at, _), (offset_at, code) = layout["magic"], layout["offset"]
        if len(pair_header) >= length and pair_header.startswith(_MAGIC[length].replace(b"+", b"i"), magic_at):
            code = ("<" if pair_header.startswith(struct.pack("<i", length)) else ">") + code
            header = bytearray(pair_header[:length] + bytes(4))
            header[magic_at + 1] = ord("+")
            struct.pack_into(code, header, offset_at, length + 4)
            return bytes(header), int(struct.unpack_from(code, pair_header, offset_at)[0])
    return None


def pack_header(grid: Grid, dtype: np.dtype[Any], components: int) -> bytes:
    """A header without any text. It is NIfTI-1, which every tool reads, unless an axis is too long for that."""
    length = 348 if max(grid.size) < 1 << 15 else 540
    count, is_series = min(grid.dimension, 3), grid.dimension == 4
    axes, origin = np.eye(3), np.zeros(3)
    axes[:count, :count], origin[:count] = grid.axes[:count, :count], grid.origin[:count]
    axes, origin = _RAS_TO_LPS @ axes, _RAS_TO_LPS @ origin
    spacing, handedness = (*grid.spacing, 1.0)[:3], np.sign(np.linalg.det(axes))
    fields = {
        "magic": [_MAGIC[length]],
        "dim": [5 if components > 1 else grid.dimension, *(*grid.size, 1, 1)[:4], components, 1, 1],
        "intent": [VECTOR if components > 1 else 0],
        "datatype": [next(code for code, name in _TYPES.items() if np.dtype(name) == dtype)],
        "bitpix": [dtype.itemsize * 8],
        "pixdim": [handedness, *spacing, grid.spacing[3] if is_series else 0, 0, 0, 0],
        "time_offset": [grid.origin[3] if is_series else 0],
        "offset": [length + 4],
        "scaling": [1, 0],
        "units": [10 if is_series else 2],
        "forms": [1, 1],
        "qform": [*_quaternion(axes * [1, 1, handedness]), *origin],
        "sform": np.column_stack([axes * spacing, origin]).ravel().tolist(),
    }
    header = bytearray(struct.pack("<i", length) + bytes(length))
    for name, values in fields.items():
        at, code = _LAYOUTS[length][name]
        struct.pack_into(f"<{code}", header, at, *values)
    return bytes(header)


@np.errstate(all="ignore")
def _placement(fields: dict[str, tuple[Any, ...]], count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The matrix and origin that take an index to LPS."""
    has_qform, has_sform = (code > 0 for code in fields["forms"])
    handedness, *spacing = fields["pixdim"][:4]
    if not has_qform and not has_sform:
        return np.diag(spacing[:count]), np.zeros(count)
    scales = np.multiply(spacing, [1, 1, -1 if handedness < 0 else 1])
    qform = np.column_stack([_rotation(*fields["qform"][:3]) * scales, fields["qform"][3:]])
    sform = np.reshape(fields["sform"], (3, 4))
    used = np.ix_(range(count), [*range(count), 3])
    if has_qform and has_sform:
        lengths = np.linalg.norm(sform[:, :count], axis=0)
        # The origins may differ by a twentieth of a voxel.
        allowed = _FORMS_AGREE_WITHIN * np.append(lengths, 10 * lengths.min())
        if not (np.abs(qform - sform)[used] <= allowed).all():
            raise Refusal(
                "Its qform and sform place it differently, so tools disagree on where it lies. "
                "Save it with the two equal, or with only the right one set."
            )
    chosen = (np.diag(_RAS_TO_LPS)[:, None] * (sform if has_sform else qform))[used]
    return np.clip(chosen[:, :count], -1e12, 1e12), chosen[:, count]


def _rotation(b: float, c: float, d: float) -> NDArray[np.float64]:
    vector = np.array([b, c, d])
    rest = 1 - vector @ vector
    a, vector = (np.sqrt(rest), vector) if rest > 1e-7 else (0.0, vector / np.linalg.norm(vector))
    cross = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * a * cross + 2 * cross @ cross


def _quaternion(rotation: NDArray[np.float64]) -> NDArray[np.float64]:
    """Its vector part. The whole is the leading eigenvector of the matrix that equals 4qqᵀ − 1."""
    trace, skew = np.trace(rotation), (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    products = np.block([[trace, skew], [skew[:, None], rotation + rotation.T - trace * np.eye(3)]])
    quaternion = np.linalg.eigh(products).eigenvectors[:, -1]
    return quaternion[1:] * (-1 if quaternion[0] < 0 else 1)
