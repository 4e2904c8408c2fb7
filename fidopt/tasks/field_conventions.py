"""Finds the convention in which a field was written, from a known shift or from the ground truth of a case."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fidopt.imaging.geometry import Grid
from fidopt.tasks.base import Diagnosis, Verdict
from fidopt.tasks.phantom import Points

TOLERANCE = 0.25
"""A reading fits when it gives the shift within this fraction of its length."""
_SPREAD = 2
"""Single points may err this many times as much."""
_STILL = 0.15
_NOISE = 0.05
_EXPLAINED = 0.75
"""On a real case, a reading explains a field when it leaves this share of the error of no registration, or less."""

Units = Literal["lps", "ras", "voxels", "spacings", "image axes", "normalised"]

_UNIT_MISTAKES: dict[Units, tuple[Diagnosis, str]] = {
    "ras": (
        "ras",
        "Its components are along the RAS axes (nibabel's and NiftyReg's), not ITK's LPS. Negate the first two.",
    ),
    "voxels": (
        "voxels",
        "It is in voxels, not millimetres. Multiply each vector by the fixed image's spacing, then by its direction "
        "matrix: direction @ (spacing * u).",
    ),
    "spacings": ("voxels", "It is divided by the spacing, and so in voxels. Multiply each component by its spacing."),
    "image axes": (
        "voxels",
        "It is in millimetres, but along the voxels' axes, not the world's. Multiply each vector by the fixed image's "
        "direction matrix: direction @ u.",
    ),
    "normalised": (
        "voxels",
        "It is in grid_sample's units, in which the image spans -1 to 1. Convert it to millimetres along the world's "
        "axes: direction @ (spacing * (size - 1) / 2 * u).",
    ),
}
_POSITIONS = (
    "It holds the matching positions, x + u(x), not the displacements u(x). Subtract each voxel's own position."
)
_INVERSE = (
    "It points the wrong way, from the moving image to the fixed one. The fixed point x must match the moving point "
    "x + u(x): exchange the two images in the call, or write the tool's other field. Negating inverts only a shift."
)
_NO_MOTION = (
    "The field does not move anything. Check that it is the result and not the initial field, and that the moving "
    "image is read. For a network that needs real anatomy, add --on DATASET CASE."
)
_WRONG_LENGTH = "Either the method stops early, or the field was computed at another resolution and not scaled."
_WORSE = "The field is worse than no registration."
_UNEXPLAINED_ON_CASE = "No usual mistake of convention explains that. `fidopt check` tests a method on a known shift."
_UNEXPLAINED = (
    "No usual mistake of convention explains that. Warp the moving image with your tool's own resampler: if that fits "
    "the fixed image, the conversion of the field is wrong, and if not, the registration failed. For a network that "
    "needs real anatomy, add --on DATASET CASE."
)


@dataclass(frozen=True)
class Reading:
    """One way in which a field may have been written."""

    order: tuple[int, ...]
    """For x, y and z, the component that holds it."""
    units: Units = "lps"
    positions: bool = False
    inverse: bool = False

    def displacements(self, values: Points, points: Points, grid: Grid) -> Points:
        """What the values at these points mean under this reading, in our convention."""
        half = (np.array(grid.size) - 1) / 2
        to_world, offset = {
            "lps": (np.eye(grid.dimension), 0),
            "ras": (np.diag([-1, -1, 1][: grid.dimension]), 0),
            "voxels": (grid.index_to_world, grid.origin),
            "spacings": (np.diag(grid.spacing), 0),
            "image axes": (grid.axes, grid.origin),
            "normalised": (grid.index_to_world * half, grid.to_world(half)),
        }[self.units]
        vectors = values[:, self.order] @ to_world.T
        return (vectors + offset - points if self.positions else vectors) * (-1 if self.inverse else 1)

    @property
    def mistakes(self) -> list[tuple[Diagnosis, str]]:
        """In the order in which to fix them."""
        found: list[tuple[Diagnosis, str]] = []
        if self.order != tuple(sorted(self.order)):
            stored = ", ".join("xyz"[self.order.index(place)] for place in sorted(self.order))
            wanted = ", ".join("xyz"[: len(self.order)])
            fix = f"Reorder them: u[..., {list(self.order)}]."
            found.append(("axis-order", f"Its components are in the order {stored}, not {wanted}. {fix}"))
        if self.positions:
            found.append(("positions", _POSITIONS))
        if self.units != "lps":
            found.append(_UNIT_MISTAKES[self.units])
        if self.inverse:
            found.append(("inverse", _INVERSE))
        return found


def _readings(dimension: int) -> Iterator[Reading]:
    natural = tuple(range(dimension))
    units: list[Units] = ["lps", *_UNIT_MISTAKES]
    for inverse, positions, order, unit in itertools.product(
        (False, True), (False, True), (natural, natural[::-1]), units
    ):
        yield Reading(order, unit, positions, inverse)
    # Other orders are rare, and combined with other mistakes they would explain nearly any field.
    yield from (Reading(order) for order in itertools.permutations(natural) if order not in (natural, natural[::-1]))


def judge_field(values: Points, points: Points, grid: Grid, shift: Points, unit: str = "mm") -> Verdict:
    """`values` are the field's at `points`, world positions inside an object that was moved by `shift`."""
    found, readings = np.median(values, axis=0), list(_readings(grid.dimension))
    seen = f"The image was shifted by {_vector(shift)} {unit}, and the field holds {_vector(found)}."
    meanings = {reading: reading.displacements(values, points, grid) for reading in readings}
    errors = {reading: _error(meaning, shift) for reading, meaning in meanings.items()}
    if errors[readings[0]] <= TOLERANCE:
        return Verdict(None, (seen, *_unseen_mistakes(grid, shift)))
    # A field that is merely too short can come near a field in voxels, but then the right length fits better.
    share = float(found @ shift / (shift @ shift))
    scaled_error = _error(values, share * shift) if abs(share) > _STILL else np.inf
    if min(errors.values()) <= min(TOLERANCE, scaled_error + _NOISE):
        return _explain(_best_fits(errors), seen)
    still = [reading for reading, meaning in meanings.items() if _error(meaning + shift, shift, spread=1) <= _STILL]
    if readings[0] in still:
        return Verdict("no-motion", (seen, _NO_MOTION))
    if any(reading.positions for reading in still):
        return Verdict("positions", (seen, _POSITIONS, _NO_MOTION))
    if scaled_error > TOLERANCE:
        return Verdict("unknown", (seen, _UNEXPLAINED))
    length = f"It is {abs(share):.2f} times as long as it should be. {_WRONG_LENGTH}"
    return Verdict("unknown", (seen, length)) if share > 0 else Verdict("inverse", (seen, _INVERSE, length))


def diagnose_field(values: Points, points: Points, grid: Grid, error_of: Callable[[Points], float]) -> Verdict | None:
    """For a field that is worse than no registration. `error_of` takes displacements at `points`."""
    nothing, own = error_of(np.zeros_like(values)), error_of(values)
    if not nothing or own <= (1 + _NOISE) * nothing:
        return None
    errors = {each: error_of(each.displacements(values, points, grid)) / nothing for each in _readings(grid.dimension)}
    # Positions are plain to see even where the registration itself achieves nothing.
    best = min(errors, key=errors.__getitem__)
    is_plain = best.positions and np.linalg.norm(best.displacements(values, points, grid)) < np.linalg.norm(values) / 4
    limit = 1 + TOLERANCE if is_plain else _EXPLAINED
    if fitting := _best_fits(errors, limit):
        return _explain(fitting, _WORSE)
    return Verdict("unknown", (_WORSE, _UNEXPLAINED_ON_CASE))


def _error(displacements: Points, wanted: Points, spread: float = _SPREAD) -> float:
    """As a fraction of the wanted length: the median vector's error, or the typical point's divided by `spread`."""
    overall = np.linalg.norm(np.median(displacements, axis=0) - wanted)
    typical = np.median(np.linalg.norm(displacements - wanted, axis=1))
    return float(max(overall, typical / spread) / np.linalg.norm(wanted))


def _best_fits(errors: dict[Reading, float], limit: float = TOLERANCE) -> list[Reading]:
    """The readings that fit about as well as the best, those with the fewest mistakes first."""
    limit = min(limit, min(errors.values()) + TOLERANCE / 2)
    fitting = [reading for reading, error in errors.items() if error <= limit]
    return sorted(fitting, key=lambda reading: (len(reading.mistakes), round(errors[reading], 6)))


def _explain(fitting: list[Reading], seen: str) -> Verdict:
    mistakes = fitting[0].mistakes
    lines = [fix for _, fix in mistakes]
    if len(lines) > 1:
        lines = [f"It combines {len(lines)} mistakes ({', '.join(name for name, _ in mistakes)}). In order:"]
        lines += [f"{number}. {fix}" for number, (_, fix) in enumerate(mistakes, start=1)]
    names = [name for name, _ in mistakes]
    for other in (reading.mistakes for reading in fitting[1:]):
        if len(other) == len(mistakes) and [name for name, _ in other] != names:
            lines.append(" ".join(["On this grid, this would look the same:", *(fix for _, fix in other)]))
            break
    # Nothing else about a field of positions shows until they are subtracted.
    return Verdict("positions" if "positions" in names else names[0], (seen, *lines))


def _unseen_mistakes(grid: Grid, shift: Points) -> list[str]:
    in_voxels = np.linalg.solve(grid.index_to_world, shift)
    if np.linalg.norm(in_voxels - shift) > TOLERANCE * np.linalg.norm(shift):
        return []
    return ["On this case's grid a field in voxels would look the same, so that mistake is not ruled out."]


def _vector(values: Points) -> str:
    return f"({', '.join(f'{value:.3g}' for value in np.round(values, 3) + 0.0)})"
