"""Brings a provider's landmarks into world coordinates, and pairs those of the fixed and the moving image."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.datasets import Descriptor, Source
from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several
from fidopt.imaging.declared import metres_of, plain_name
from fidopt.imaging.geometry import Grid
from fidopt.imaging.point_files import Convention, PointFile

Points = NDArray[np.float64]

_SIDE_WORDS = re.compile(r"\b(fixed|moving|source|target|reference|floating)\b")


def world_points(file: PointFile, descriptor: Descriptor, grid: Grid, plane: Points | None = None) -> Points:
    """`plane` takes 3D points to the coordinates of a slice that is read in 2D. Unplaced points stay NaN."""
    source = descriptor.source
    assert source
    convention = _convention(file, descriptor, source)
    scale = source.landmark_scale
    if convention != "voxel" and file.metres and (metres := metres_of(descriptor.unit)):
        # A descriptor may already convert the unit by its scale.
        scale *= 1 if math.isclose(scale, file.metres / metres) else file.metres / metres
    numbers = file.points[:, ::-1] if source.landmark_order == "zyx" and not file.axes_named else file.points
    world = numbers if file.depths is None else np.column_stack([numbers, file.depths])
    readings = {
        "lps": world * scale,
        "ras": world * scale * [-1, -1, 1][: world.shape[1]],
        "voxel": grid.to_world((numbers - source.first_index) * source.landmark_scale),
    }
    if file.depths is not None:
        plane = np.eye(2, 3) if plane is None else plane
        heights = file.depths if convention == "voxel" else readings[convention] @ np.cross(*plane)
        if np.ptp(heights[~np.isnan(numbers[:, 0])]) >= 1:
            raise Refusal("Its points do not lie in one slice, but the images are 2D.")
        readings |= {name: readings[name] @ plane.T for name in ("lps", "ras")}
    if stray := outside(readings[convention], grid):
        fitting = " or ".join(f'"{name}"' for name, points in readings.items() if not outside(points, grid))
        fix = f'All would be inside with "source.landmarks": {fitting}.' if fitting else "Check their unit and scale."
        raise Refusal(
            f"Read as {convention}, {len(stray)} of its {len(numbers)} points lie outside the image, "
            f"the first being point {stray[0]}. {fix}"
        )
    return readings[convention] + 0.0


def _convention(file: PointFile, descriptor: Descriptor, source: Source) -> Convention:
    # In pixels, world and voxel coordinates are the same numbers.
    alike = descriptor.unit == "px" and {file.convention, source.landmarks} == {"lps", "voxel"}
    if file.convention and source.landmarks and file.convention != source.landmarks and not alike:
        raise Refusal(
            f'It says that its points are {file.convention}, but "source.landmarks" says {source.landmarks}. '
            "Remove that key, or fix it."
        )
    convention = source.landmarks or file.convention or ("voxel" if descriptor.unit == "px" else "lps")
    if convention == "voxel" and file.metres and not file.convention and source.landmark_scale == 1:
        raise Refusal(
            "Its header gives its points in a unit of length, but they would be read as pixels. "
            'Give the images a spacing and remove "source.landmarks", or convert them by "source.landmark_scale".'
        )
    return convention


def outside(points: Points, grid: Grid) -> list[int]:
    """The numbers, from 1, of the placed points that are not in the image."""
    from_centre = np.abs(grid.to_index(points) - (np.array(grid.size) - 1) / 2)
    return (np.flatnonzero((from_centre > np.array(grid.size) / 2 + 1e-3).any(axis=1)) + 1).tolist()


def paired(fixed: PointFile, moving: PointFile) -> tuple[Points, Points, list[str]]:
    """The two sides' points in one order, without the pairs that lack one, and any warnings."""
    notes: list[str] = []
    if len(fixed.points) != len(moving.points):
        # An unplaced point needs no partner.
        fixed, moving = _without_lone_unplaced(fixed, moving), _without_lone_unplaced(moving, fixed)
    if len(fixed.points) != len(moving.points):
        raise Refusal(
            f"The fixed image has {len(fixed.points)} landmarks and the moving image {len(moving.points)}."
            f"{_differences(fixed.names, moving.names)} Give both the same points."
        )
    order = list(range(len(fixed.points)))
    if _is_named(fixed) and _is_named(moving):
        order, notes = _order(fixed.names, moving.names)
    placed = ~np.isnan(fixed.points + moving.points[order]).any(axis=1)
    if not placed.any():
        raise Refusal("No landmark is placed in both images.")
    if not placed.all():
        names = [fixed.names[row] if _is_named(fixed) else f"point {row + 1}" for row in np.flatnonzero(~placed)]
        notes.append(f"Landmarks that are marked as not placed were left out of both images ({several(names)})")
    return fixed.points[placed], moving.points[order][placed], notes


def _is_named(file: PointFile) -> bool:
    """One word for every point, such as the name of the image, names none of them."""
    return len(set(file.names)) > 1


def _without_lone_unplaced(file: PointFile, other: PointFile) -> PointFile:
    if not (_is_named(file) and _is_named(other)):
        return file
    partners = set(map(plain_name, other.names))
    kept = [
        row for row, name in enumerate(file.names) if plain_name(name) in partners or not np.isnan(file.points[row, 0])
    ]
    return replace(file, points=file.points[kept], names=tuple(file.names[row] for row in kept))


def _order(fixed: Sequence[str], moving: Sequence[str]) -> tuple[list[int], list[str]]:
    """For each fixed point, the row of its partner.

    Rows are paired in spite of their names only where the names point the same way: none stands in another row of the
    other file, and those that differ are numbered or nearly alike.
    """
    rows = list(range(len(fixed)))
    ours, theirs = ([plain_name(name) for name in names] for names in (fixed, moving))
    for wanted, offered in ((fixed, moving), (ours, theirs), (list(map(_bare, ours)), list(map(_bare, theirs)))):
        places = {name: row for row, name in enumerate(offered)}
        if len(places) == len(rows) and set(wanted) == set(places):
            return [places[name] for name in wanted], []
    if ours == theirs:
        return rows, []
    numbers = _numbering(ours), _numbering(theirs)
    if numbers[0] and numbers[1]:
        if numbers[0] == numbers[1] or {(*numbers[0],), (*numbers[1],)} == {(*rows,), (*rows[1:], len(rows))}:
            return rows, []
        ours, theirs = ([str(number) for number in each] for each in numbers)
    differing = [row for row in rows if ours[row] != theirs[row]]
    moved = {ours[row] for row in differing} & {theirs[row] for row in differing}
    # A file whose points are only numbered in order says no more than its rows do.
    counted = any(each and each == sorted(each) for each in numbers)
    if not moved and (counted or _nearly_alike(ours, theirs, differing)):
        pairs = several([f'"{fixed[row]}" with "{moving[row]}"' for row in differing])
        return rows, [f"Landmarks whose names differ were paired by their rows ({pairs})"]
    repeated = [name for names in (fixed, moving) for name, count in Counter(names).items() if count > 1]
    raise Refusal(
        f"The landmarks cannot be paired by name.{_differences(fixed, moving)}"
        f"{f' Used twice: {several(repeated)}.' if repeated else ''} "
        "Give each point one name in both files, or remove the names to pair them by row."
    )


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", _SIDE_WORDS.sub("", name))


def _numbering(names: Sequence[str]) -> list[int]:
    """The numbers of names such as Slicer's F-1 and F-2, which differ in nothing else. Otherwise empty."""
    parts = [found for name in names if (found := re.search(r"(?<!\d)\d{1,9}$", name))]
    is_numbered = len(parts) == len(names) and len({found.string[: found.start()] for found in parts}) == 1
    return [int(found[0]) for found in parts] if is_numbered else []


def _nearly_alike(ours: Sequence[str], theirs: Sequence[str], rows: Sequence[int]) -> bool:
    """Whether, in each of these rows, the other file's name is the nearest of them all."""
    others = [theirs[row] for row in rows]
    return len(rows) <= 300 and all(
        difflib.get_close_matches(ours[row], others, 1, 0.5) == [theirs[row]] for row in rows
    )


def _differences(fixed: Sequence[str], moving: Sequence[str]) -> str:
    said = ""
    for side, names, others in (("fixed", fixed, moving), ("moving", moving, fixed)):
        partners = set(map(plain_name, others))
        if others and (alone := [name for name in names if plain_name(name) not in partners]):
            said += f" Only the {side} image has {several(alone, 10)}."
    return said
