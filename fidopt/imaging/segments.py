"""Structures that are stored one by one, and may overlap: DICOM SEG frames, RTSTRUCT contours and folders of masks.

Each reader gives named segments in as few layers as their overlaps allow. The refusals do not name the file.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.declared import Provided, ReadOptions, Segment
from fidopt.imaging.geometry import CORNER_TOLERANCE, Grid, reorder_onto
from fidopt.imaging.label_maps import MOST_IDS, label_ids, with_whole_values

MASK_NAME = re.compile(r"([^.].*?)\.(nii\.gz|nii|nrrd|mha|png|tiff?|bmp|gif)", re.IGNORECASE)

_MOST_LAYERS = 32
_OFF_SLICE = 0.25
"""How far from a slice's centre a contour may lie, in slices. Planning systems round its position."""

Part = tuple[Any, NDArray[np.bool_]]
"""An index into a volume, such as a slice's number, and the mask there."""


def _layered(grid: Grid, structures: Iterable[tuple[str, Sequence[Part]]]) -> Provided:
    """Numbers the structures from 1, and draws each into the first layer that has room for it."""
    layers, segments = [np.zeros(grid.shape, np.uint8)], []
    for number, (name, parts) in enumerate(structures, 1):
        free = (n for n, layer in enumerate(layers) if not any(layer[at][mask].any() for at, mask in parts))
        if (chosen := next(free, len(layers))) == len(layers):
            layers.append(np.zeros_like(layers[0]))
        if len(layers) > _MOST_LAYERS or number > MOST_IDS:
            raise Refusal(f"It has more than {MOST_IDS} structures, or more than {_MOST_LAYERS} that overlap.")
        layers[chosen] = layers[chosen].astype(np.min_scalar_type(number), copy=False)
        for at, mask in parts:
            layers[chosen][at][mask] = number
        segments.append(Segment(name, number, chosen))
    voxels = np.stack(layers, axis=-1) if layers[1:] else layers[0]
    return Provided(voxels, grid, segments=tuple(segments), numbered=False)


def from_frames(
    plane: Grid,
    origins: NDArray[np.float64],
    frames: Sequence[tuple[int | None, NDArray[Any]]],
    names: Mapping[int, str],
    options: ReadOptions,
) -> Provided:
    """A DICOM SEG. A frame is the mask of one segment or, without a number, holds ids. Empty ones may be left out."""
    normal, image = plane.axes[:, 2], options.onto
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
    options.check_size((*grid.shape, _MOST_LAYERS))

    def parts(segment: int) -> list[Part]:
        own = ((at, *frame) for at, frame in zip(slices, frames, strict=True) if frame[0] in (segment, None))
        return [(at, pixels > 0 if number else pixels == segment) for at, number, pixels in own]

    found = _layered(grid, ((name, parts(number)) for number, name in sorted(names.items()) if number))
    return replace(found, metres=1e-3, cropped=True)


def from_rtstruct(dataset: Any, image: Grid | None) -> Provided:
    """Fills the voxels whose centres lie inside an odd number of a structure's contours, so an inner one is a hole.

    Contours are placed by their positions, since the slices that they cite are often renamed by anonymisers. Without
    an image there are only the names.
    """
    names = {each.ROINumber: str(each.get("ROIName", "")) for each in dataset.StructureSetROISequence}
    closed: dict[int, list[NDArray[np.float64]]] = {}
    for structure in dataset.get("ROIContourSequence") or ():
        contours = structure.get("ContourSequence") or ()
        kept = [each for each in contours if each.ContourGeometricType.startswith("CLOSED")]
        if kept or not contours:
            points = (np.array(each.ContourData, float).reshape(-1, 3) for each in kept)
            closed.setdefault(structure.ReferencedROINumber, []).extend(each for each in points if len(each) > 2)
    if image is None:
        return _layered(
            Grid((2, 2, 2), (1.0,) * 3, (0.0,) * 3, tuple(np.eye(3).flat)), ((names[n], []) for n in closed)
        )
    if image.dimension != 3:
        raise Refusal("It is an RTSTRUCT, whose contours need a 3D image. Export them as a 2D label map.")
    found = _layered(image, ((names[n], list(_filled(names[n], each, image))) for n, each in closed.items()))
    if any(closed.values()) and not found.read().any():
        raise Refusal("None of its contours lies in the image. Name the series that they were drawn on.")
    return found


def _filled(name: str, contours: Sequence[NDArray[np.float64]], image: Grid) -> Iterator[Part]:
    planes: dict[tuple[int, int], list[NDArray[np.float64]]] = {}
    for contour in contours:
        # In the array's order, and with z first among axes along which the contour is equally flat.
        indices = image.to_index(contour)[:, ::-1]
        axis = int(np.ptp(indices, axis=0).round(2).argmin())
        if not np.abs(indices[:, axis] - (at := np.rint(indices[0, axis]))).max() <= _OFF_SLICE:
            raise Refusal(
                f'The contours of "{name}" do not lie on the image\'s slices. Name the series that they were drawn on.'
            )
        if 0 <= at < image.shape[axis]:
            planes.setdefault((axis, int(at)), []).append(np.delete(indices, axis, axis=1))
    for (axis, at), polygons in planes.items():
        rows, columns = (length for other, length in enumerate(image.shape) if other != axis)
        yield (*[slice(None)] * axis, at), _inside(polygons, rows, columns)


def _inside(polygons: Sequence[NDArray[np.float64]], rows: int, columns: int) -> NDArray[np.bool_]:
    """Along each row of centres, every edge that it crosses switches between outside and inside."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first, last = np.sort(np.ceil([starts[:, 0], ends[:, 0]]).clip(0, rows).astype(int), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(starts)), counts)
    row = first[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    (y0, x0), (y1, x1) = starts[edge].T, ends[edge].T
    crossings = np.zeros((rows, columns + 1), np.uint8)
    np.add.at(crossings, (row, np.ceil(x0 + (row - y0) * (x1 - x0) / (y1 - y0)).clip(0, columns).astype(int)), 1)
    return crossings[:, :-1].cumsum(axis=1, dtype=np.uint8) % 2 == 1


def from_masks(files: Sequence[Path], read: Callable[[Path], Provided], image: Grid | None) -> Provided:
    """Each file is the mask of the structure that it is named after."""
    first = read(files[0])
    grid = image if image and (first.placed or first.grid.size == image.size) else first.grid

    def parts(file: Path) -> list[Part]:
        try:
            mask = with_whole_values(first if file == files[0] else read(file))
            if mask.components > 1 or len(label_ids(mask)) > 1:
                raise Refusal("It holds several ids, where a folder's files are one mask for each structure.")
            on_grid = mask if not mask.placed and mask.grid.size == grid.size else reorder_onto(mask, grid)
        except Refusal as refusal:
            raise Refusal(f"{file.name}: {refusal}") from None
        return [(..., on_grid.read() != 0)]

    return _layered(grid, ((MASK_NAME.sub(r"\1", file.name), parts(file)) for file in files))
