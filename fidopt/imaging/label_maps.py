"""Turns a label map as a program saved it into one id a voxel: scaled values, palettes, named and layered segments."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several
from fidopt.imaging.chunks import LazyVoxels, blocks, mapped
from fidopt.imaging.declared import Provided, Segment, plain_name
from fidopt.imaging.geometry import CORNER_TOLERANCE, Grid, Volume, check_same_grid, reorder_along

LARGEST_ID = 2**32 - 1
MOST_IDS = 2**15 - 1

_ROUNDING = 0.005
"""Values this near to a whole number stand for it, though the file no longer holds the scale factor that moved them."""
_DEFAULT_NAME = re.compile(r"(segment|label|region|roi)? ?\d*")


def label_ids(labels: Volume) -> list[int]:
    """The ids that a label map holds besides 0. They may be stored as floats, but must be whole."""
    ids: set[float] = set()
    for block in blocks(labels) if labels.grid.dimension <= 3 else [labels.read()]:
        values = block.ravel(order="K")
        # One voxel of each run is enough, and far fewer to sort.
        ids.update(np.unique(np.append(values[1:][values[1:] != values[:-1]], values[0]))[: MOST_IDS + 2].tolist())
        if odd := [value for value in ids if not 0 <= value <= LARGEST_ID or value != int(value)]:
            raise Refusal(
                f"It holds the value {min(odd):.9g}, but ids are whole numbers from 0 to {LARGEST_ID}. "
                "Save ids, not probabilities, and resample by nearest neighbour."
            )
        if len(ids - {0}) > MOST_IDS:
            raise Refusal(f"It holds more than {MOST_IDS} different ids.")
    return sorted(int(value) for value in ids if value)


def with_whole_values(labels: Provided) -> Provided:
    """Rounds the values that are as near to a whole number as their scale factor allows, and leaves any others.

    nibabel stores floats under an integer header with such a factor, so that the id 1 is read as 1.000015.
    """
    if labels.voxels.dtype.kind != "f":
        return labels
    allowed = max(_ROUNDING, 0.501 * labels.value_step if labels.value_step < 0.99 else 0)

    def rounded(values: NDArray[Any]) -> NDArray[Any]:
        whole = np.rint(values)
        return values if np.array_equal(whole, values) else np.where(np.abs(values - whole) <= allowed, whole, values)

    return replace(labels, voxels=mapped(labels.voxels, rounded, labels.voxels.dtype))


def with_ids_of(labels: Provided, names: Mapping[int, str], dropped: Collection[int] = ()) -> Provided:
    """One id a voxel, numbered as in `names` wherever the file's own names or its palette say which is which.

    A segment whose name is not among `names` keeps its id, or becomes background if that id is in `dropped`.
    """
    if labels.components > 1 and not labels.segments:
        if labels.components_are == "colours":
            raise Refusal("It is in colour, where each voxel must hold one whole number. Save its ids.")
        raise Refusal(
            f"It has {labels.components} values a voxel, as one mask or probability for each class has. "
            "Save one id a voxel."
        )
    if labels.segments:
        return _by_name(labels, names, dropped)
    held, known = set(label_ids(labels) if labels.other_ids and names else ()), {0, *names, *dropped}
    for other in labels.other_ids if not held <= known else ():
        if held <= set(other) and set(other.values()) <= known:
            return replace(labels, voxels=mapped(labels.voxels, _renumbering(other), np.uint32), other_ids=())
    return labels


def _renumbering(new_ids: Mapping[int, int]) -> Any:
    table = {0: 0} | dict(new_ids)
    old = np.array(sorted(table))
    new = np.array([table[value] for value in old.tolist()], np.min_scalar_type(max(table.values())))
    return lambda values: new[np.searchsorted(old, values)]


def _by_name(labels: Provided, names: Mapping[int, str], dropped: Collection[int]) -> Provided:
    layers = [_layer(labels, number) for number in range(labels.components)]
    declared = {(segment.layer, segment.value): segment for segment in labels.segments}
    held = [
        declared.get((number, value), Segment("", value, number))
        for number, layer in enumerate(layers)
        for value in label_ids(layer)
    ]
    ids, notes = _match(held, labels.segments, names, dropped)
    found = replace(
        labels, segments=tuple(Segment(each.name, ids[each]) for each in held), warnings=labels.warnings + notes
    )
    if len(layers) == 1 and all(segment.value == new for segment, new in ids.items()):
        return found
    merged = np.zeros(labels.grid.shape, np.min_scalar_type(max(ids.values(), default=0)))
    for number, layer in enumerate(layers):
        values = _renumbering({each.value: new for each, new in ids.items() if each.layer == number})(layer.read())
        if (clash := (merged > 0) & (values > 0) & (merged != values)).any():
            first, second = (next(each.name for each in held if ids[each] == at[clash][0]) for at in (merged, values))
            raise Refusal(
                f'Its segments "{first}" and "{second}" overlap, and a label map holds one id a voxel. '
                'Remove the overlap. A structure that contains others can be scored as one of "truth.regions".'
            )
        np.maximum(merged, values, out=merged)
    return replace(found, voxels=merged)


def _layer(labels: Volume, number: int) -> Volume:
    if labels.components == 1:
        return labels
    voxels = labels.voxels
    return Volume(LazyVoxels(labels.grid.shape, voxels.dtype, lambda box: voxels[(*box, number)]), labels.grid)


def _match(
    held: Sequence[Segment], declared: Sequence[Segment], names: Mapping[int, str], dropped: Collection[int]
) -> tuple[dict[Segment, int], tuple[str, ...]]:
    """Each segment's id, and a warning about those whose names the dataset does not have."""
    known = {plain_name(name): each for each, name in names.items()}
    owners = {known[plain_name(each.name)]: each for each in declared if plain_name(each.name) in known}
    ids, unmet = {}, []
    for segment in held:
        ids[segment] = known.get(plain_name(segment.name), 0 if segment.value in dropped else segment.value)
        if plain_name(segment.name) in known or not ids[segment]:
            continue
        if (owner := owners.setdefault(segment.value, segment)) != segment:
            raise Refusal(
                f'Its segment "{segment.name}" has a name that the dataset does not have, and the id {segment.value}, '
                f'which belongs to "{owner.name}". Give it the same name in the file and in "truth.labels".'
            )
        if not _DEFAULT_NAME.fullmatch(plain_name(segment.name)):
            taken_as = f'"{names[segment.value]}"' if segment.value in names else f"id {segment.value}"
            unmet.append(f'"{segment.name}" as {taken_as}')
    return ids, (f'Names that "truth.labels" lacks were read by their ids ({several(unmet)})',) if unmet else ()


def with_declared_names(names: Mapping[int, str], declared: Mapping[int, str]) -> dict[int, str]:
    """The names of a prediction's ids, from the dataset's and from those that the prediction declares itself.

    Its own names count as soon as one of them is the dataset's under another id. Otherwise it uses the dataset's ids.
    """
    known = {plain_name(name): each for each, name in names.items()}
    shared = {each: known[plain_name(name)] for each, name in declared.items() if plain_name(name) in known}
    if any(own != theirs for own, theirs in shared.items()):
        return dict(declared)
    return {**(declared if shared else {}), **names}


def lattice_of(plane: Grid, origins: NDArray[np.float64], image: Grid | None) -> tuple[Grid, list[int]]:
    """The smallest grid that holds slices like `plane` at these places, some perhaps missing, and each one's index."""
    normal = plane.axes[:, 2]
    depths = origins @ normal - (origins @ normal).min()
    if image and image.dimension == 3:
        step = float(np.abs(normal @ image.index_to_world).max())
    else:
        step = float(min(np.diff(np.unique(depths.round(3))), default=1))
    slices = np.rint(depths / step).astype(int)
    origin = tuple(origins[depths.argmin()].tolist())
    grid = Grid((*plane.size[:2], int(slices.max()) + 1), (*plane.spacing[:2], step), origin, plane.direction)
    if not np.abs(grid.to_index(origins) - np.outer(slices, [0, 0, 1])).max() <= CORNER_TOLERANCE:
        raise Refusal("Its frames do not lie on the slices of its image. Name the series that it was drawn on.")
    return grid, slices.tolist()


def from_slices(
    grid: Grid, slices: Sequence[int], drawn: Sequence[tuple[int | None, NDArray[Any]]], names: Mapping[int, str]
) -> Provided:
    """Each slice is the mask of one numbered segment or, without a number, holds ids. Overlaps go to further layers."""
    layers = [np.zeros(grid.shape, np.min_scalar_type(max(names)))]
    masks: dict[int, list[tuple[int, NDArray[Any]]]] = {number: [] for number in sorted(names) if number}
    for at, (number, pixels) in zip(slices, drawn, strict=True):
        if number is None:
            layers[0][at] = pixels
        else:
            masks[number].append((at, pixels))
    segments = []
    for number, own in masks.items():
        free = (n for n, layer in enumerate(layers) if not any(layer[at][mask > 0].any() for at, mask in own))
        if (chosen := next(free, len(layers))) == len(layers):
            layers.append(np.zeros_like(layers[0]))
        for at, mask in own:
            layers[chosen][at][mask > 0] = number
        segments.append(Segment(names[number], number, chosen))
    return Provided(
        np.stack(layers, axis=-1) if layers[1:] else layers[0], grid, cropped=True, segments=tuple(segments)
    )


def padded_onto(labels: Volume, grid: Grid) -> Volume:
    """A label map that was cropped to its segments, back on the whole of its image's grid."""
    part = reorder_along(labels, grid)
    start = np.rint(grid.to_index(np.array(part.grid.origin))).astype(int)
    check_same_grid(part.grid, replace(grid, size=part.grid.size, origin=tuple(grid.to_world(start).tolist())))
    values = part.read()
    whole = np.zeros((*grid.shape, *values.shape[grid.dimension :]), values.dtype)
    low, high = start.clip(0, grid.size), (start + part.grid.size).clip(0, grid.size)
    inside = values[tuple(map(slice, (low - start).clip(0), (high - start).clip(0)))[::-1]]
    if np.count_nonzero(inside) < np.count_nonzero(values):
        raise Refusal("Some of its segments lie outside the image.")
    whole[tuple(map(slice, low, high))[::-1]] = inside
    return Volume(whole, grid)
