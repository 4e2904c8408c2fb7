"""Turns a label map as a program saved it into one id a voxel: scaled values, palettes, named and layered segments."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several
from fidopt.imaging.chunks import LazyVoxels, blocks, mapped, occupied
from fidopt.imaging.declared import Provided, Segment, plain_name
from fidopt.imaging.geometry import Grid, Volume, check_same_grid, reorder_along

LARGEST_ID = 2**32 - 1
MOST_IDS = 2**15 - 1

_OVERLAP = 1 << 31
"""A voxel of several structures has this bit, and bit n - 1 for each structure whose id is n."""
_MOST_OVERLAPPING = 31
_ROUNDING = 0.005
"""Values this near to a whole number stand for it, though the file no longer holds the scale factor that moved them."""
_DEFAULT_NAME = re.compile(r"(segment|label|region|roi)? ?\d*")


def label_ids(labels: Volume) -> list[int]:
    """The ids that a label map holds besides 0. They may be stored as floats, but must be whole."""
    ids: set[float] = set()
    for block in blocks(labels) if labels.grid.dimension <= 3 else [labels.read()]:
        if (box := occupied(block)) is None:
            continue
        values = block[box].ravel(order="K")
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


def with_ids_of(
    labels: Provided, names: Mapping[int, str], dropped: Collection[int] = (), *, overlapping: bool = False
) -> Provided:
    """One id a voxel, numbered as in `names` wherever the file's own names or its palette say which is which.

    A segment whose name is not among `names` keeps its id, or becomes background if that id is in `dropped` or means
    nothing outside the file. With `overlapping`, a voxel of several segments gets an id that `overlaps_among` explains.
    """
    if labels.components > 1 and not labels.segments:
        if labels.components_are == "colours":
            raise Refusal("It is in colour, where each voxel must hold one whole number. Save its ids.")
        raise Refusal(
            f"It has {labels.components} values a voxel, as one mask or probability for each class has. "
            "Save one id a voxel."
        )
    if labels.segments:
        return _by_name(labels, names, dropped, overlapping)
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


def _by_name(labels: Provided, names: Mapping[int, str], dropped: Collection[int], overlapping: bool) -> Provided:
    layers = [_layer(labels, number) for number in range(labels.components)]
    declared = {(segment.layer, segment.value): segment for segment in labels.segments}
    held = [
        declared.get((number, value), Segment("", value, number))
        for number, layer in enumerate(layers)
        for value in label_ids(layer)
    ]
    ids, notes = _match(held, labels.segments, names, dropped) if labels.numbered else _pick(held, labels, names)
    found = replace(
        labels,
        segments=tuple(Segment(each.name, ids[each]) for each in held if ids[each]),
        warnings=labels.warnings + notes,
    )
    if len(layers) == 1 and all(segment.value == new for segment, new in ids.items()):
        return found
    merged = np.zeros(labels.grid.shape, np.min_scalar_type(max(ids.values(), default=0)))
    for number, layer in enumerate(layers):
        values = _renumbering({each.value: new for each, new in ids.items() if each.layer == number})(layer.read())
        clash = (merged > 0) & (values > 0) & (merged != values)
        earlier, later = merged[clash].astype(np.int64), values[clash].astype(np.int64)
        np.maximum(merged, values, out=merged)
        if not later.size:
            continue
        too_high = ((earlier > _MOST_OVERLAPPING) & (earlier < _OVERLAP)) | (later > _MOST_OVERLAPPING)
        if not overlapping or too_high.any():
            pair = {earlier[too_high.argmax()], later[too_high.argmax()]}
            both = " and ".join(f'"{each.name}"' for each in held if ids[each] in pair)
            fix = f"Give the structures that overlap ids up to {_MOST_OVERLAPPING}" if overlapping else "Leave one out"
            raise Refusal(f'Its segments {both} overlap. {fix} in "truth.labels".')
        merged = merged.astype(np.uint32, copy=False)
        merged[clash] = _OVERLAP | _as_bits(earlier) | _as_bits(later)
    return replace(found, voxels=merged)


def _as_bits(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(ids < _OVERLAP, 1 << (ids - 1).clip(max=_MOST_OVERLAPPING), ids)


def overlaps_among(ids: Iterable[int], named: Collection[int]) -> dict[int, list[int]]:
    """Those of a map's ids that stand for several of the named structures at once, each with these."""
    unnamed = (each for each in ids if each >= _OVERLAP and each not in named)
    members = {each: [bit + 1 for bit in range(_MOST_OVERLAPPING) if each >> bit & 1] for each in unnamed}
    return {each: own for each, own in members.items() if own[1:] and all(one in named for one in own)}


def structure_ids(ids: Collection[int], named: Collection[int]) -> set[int]:
    """A map's ids, with the structures that overlap in place of the ids of their overlaps."""
    overlaps = overlaps_among(ids, named)
    return {one for each in ids for one in overlaps.get(each, [each])}


def _pick(
    held: Sequence[Segment], labels: Provided, names: Mapping[int, str]
) -> tuple[dict[Segment, int], tuple[str, ...]]:
    """Each segment's id by its name alone, and a warning about those that are left out."""
    known = {plain_name(name): each for each, name in names.items()}
    if not any(plain_name(each.name) in known for each in labels.segments):
        own = several([f'"{each.name}"' for each in labels.segments], 20)
        raise Refusal(f'None of its structures ({own}) is named in "truth.labels". List there those to be scored.')
    ids = {each: known.get(plain_name(each.name), 0) for each in held}
    left = [f'"{each.name}"' for each in held if not ids[each]]
    return ids, (f'Structures that "truth.labels" does not name were left out ({several(left, 10)})',) if left else ()


def names_of_segments(segments: Sequence[Segment], first: Collection[str]) -> dict[int, str]:
    """Ids for a prediction's own structures. Those that the dataset has come first, since only low ids can overlap."""
    wanted = set(map(plain_name, first))
    own = list({plain_name(each.name): each.name for each in segments}.values())
    known = [name for name in own if plain_name(name) in wanted]
    others = [name for name in own if plain_name(name) not in wanted]
    room = max(_MOST_OVERLAPPING - len(known), 0)
    return dict(enumerate(known + (others[:room] if any(each.layer for each in segments) else others), 1))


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
