"""What a file can declare besides its voxels and its grid. The reader of each format answers in these terms."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.geometry import Grid, Volume

TIME_POINTS = "time points"
PAGES = "pages"

_SPELLINGS = {
    1e-12: "pm picometer",
    1e-10: "å angstrom",
    1e-9: "nm nanometer",
    1e-6: "μm um micron micrometer",
    1e-3: "mm millimeter",
    1e-2: "cm centimeter",
    1e-1: "dm decimeter",
    0.0254: "in inch inche",
    1.0: "m meter",
    1e3: "km kilometer",
}
_METRES = {name: metres for metres, names in _SPELLINGS.items() for name in names.split()}
_NO_LENGTH = {"", "px", "pixel", "voxel", "vox", "?"}


@dataclass(frozen=True)
class ReadOptions:
    """What the caller knows of a file before it is read."""

    dimension: int
    labels: bool = False
    channels: bool = False
    field: bool = False
    lazy: bool = False
    """Leave the voxels on disk where the format allows it."""
    onto: Grid | None = None
    """For a label map, its image's grid."""
    most_values: int | None = None
    """For a file that a participant sent: how many values it may hold. Such a file may name no other file."""

    def check_size(self, shape: Sequence[int]) -> None:
        """To be called before anything is decoded."""
        if self.most_values is not None and math.prod(shape) > self.most_values:
            raise Refusal(f"Its shape is {tuple(shape)}, far larger than the image. Write it on the image's grid.")


@dataclass(frozen=True)
class Segment:
    """A structure that a label map names. Structures that overlap lie in different layers, which are its components."""

    name: str
    value: int
    layer: int = 0


@dataclass(frozen=True)
class Provided(Volume):
    """A reader gives NaN as the spacing of an axis for which the file declares none."""

    metres: float | None = None
    """The length of the grid's unit, where the file names one."""
    no_spacing: str | None = None
    """Why a spacing is missing."""
    doubt: str | None = None
    """Why the spacing may not be the true one."""
    placed: bool = True
    """False if the file does not say where in the world it lies."""
    cropped: bool = False
    """The format leaves out the empty parts of a label map."""
    picture: bool = False
    components_are: str = "values"
    value_step: float = 0.0
    """The distance between the values that integers with a scale factor can hold."""
    segments: tuple[Segment, ...] = ()
    numbered: bool = True
    """False if the segments' values mean nothing outside this file, so that only their names count."""
    other_ids: tuple[Mapping[int, int], ...] = ()
    """Where a palette leaves open which numbers are the ids, what else each value may stand for."""
    plane: NDArray[np.float64] | None = None
    """For a slice that is read in 2D, the two rows that take a 3D point to its 2D coordinates."""
    warnings: tuple[str, ...] = ()


def unplaced_grid(shape: Sequence[int], spacing: Sequence[float] | None = None) -> Grid:
    """At the origin and along the world's axes, for an array indexed (z, y, x)."""
    count = len(shape)
    spacing = tuple(spacing or (math.nan,) * count)
    return Grid(tuple(shape[::-1]), spacing, (0.0,) * count, tuple(np.eye(count).ravel().tolist()))


def metres_of(unit: str | None) -> float | None:
    """The length of a unit in any usual spelling. None for no unit, and for pixels."""
    name = re.sub(r"s$", "", (unit or "").strip().casefold().replace("metre", "meter"))
    if name in _NO_LENGTH:
        return None
    if name not in _METRES:
        raise Refusal(f'Its unit is "{unit}", which is not a length that fidopt knows. Save it in millimetres.')
    return _METRES[name]


def grid_in_unit(grid: Grid, metres: float | None, unit: str) -> Grid:
    """A grid whose numbers are in units of `metres`, converted into a dataset's unit."""
    if not metres or not (wanted := metres_of(unit)) or metres == wanted:
        return grid
    spacing, origin = (tuple(metres / wanted * value for value in values) for values in (grid.spacing, grid.origin))
    return replace(grid, spacing=spacing, origin=origin)


def common_unit(units: Sequence[str | None]) -> tuple[float | None, NDArray[np.float64]]:
    """The first unit that any axis names, in metres, and the factor that brings each axis into it.

    An axis without a unit, beside others that have one, has no known size: its factor is NaN.
    """
    lengths = [metres_of(unit) for unit in units]
    first = next(filter(None, lengths), None)
    return first, np.array([(length or math.nan) / first if first else 1.0 for length in lengths])


def positive(value: Any) -> float:
    """A declared size as a number, or NaN if it is absent, zero or no number."""
    try:
        return float(value) if 0 < float(value) < math.inf else math.nan
    except (TypeError, ValueError):
        return math.nan


def plain_name(name: str) -> str:
    """A name without its letter case and its choice of spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())
