"""A contact sheet: a row for each case, with its truth drawn on, so that a wrong layout is seen at once."""

import colorsys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.cases import IMAGES, BuiltCase, image_of, kind_of
from fidopt.corpus.export import evaluation_of
from fidopt.imaging.geometry import Grid, Reordering, Volume
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.ome_zarr import STORE_SUFFIX, open_store, store_grids
from fidopt.imaging.volumes import open_volume

_SIDE = 240
_CAPTION = 18
_MOST_VOXELS = 1 << 25
_MOST_IN_LEGEND = 48
_LEGEND_WIDTH = 200
_OUTLINES = {"mask": (80, 160, 255), "ignore": (255, 255, 255)}
_LANDMARK = (255, 220, 0)
# Each view's world axes across and down the page, and whether the second is turned so that the head is up.
_VIEWS = {3: {"axial": (0, 1, False), "coronal": (0, 2, True), "sagittal": (1, 2, True)}, 2: {"": (0, 1, False)}}


def write_preview(dataset: BuiltDataset, path: Path, *, most: int = 24, progress: Progress = silently) -> None:
    if path.suffix.lower() != ".png":
        raise Refusal(f"The contact sheet is a PNG file. Name it {path.stem}.png.")
    shown = np.unique(np.linspace(0, len(dataset.cases) - 1, most).round().astype(int))
    side = _SIDE * (2 if dataset.descriptor.dimension == 2 else 1)
    rows = []
    for number, at in enumerate(shown, 1):
        progress(f"[{number}/{len(shown)}] {dataset.cases[at].id}")
        rows.append(list(_panels(dataset.cases[at], side)))
    width = len(rows[0]) * side
    legend = _legend(dataset, len(rows), width)
    sheet = Image.new("RGB", (width, legend.height + len(rows) * (side + _CAPTION)))
    sheet.paste(legend)
    for down, row in enumerate(rows):
        for across, panel in enumerate(row):
            sheet.paste(panel, (across * side, legend.height + down * (side + _CAPTION)))
    sheet.save(path)


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring ids far apart in hue."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((label - 1) * 0.618 % 1, 0.7, 1))


def _legend(dataset: BuiltDataset, shown: int, width: int) -> Image.Image:
    facts = [(role, image) for case in dataset.cases for role, image in case.images.items()]
    names, roles = evaluation_of(dataset).labels, dataset.cases[0].stored
    entries = [(kind, colour) for kind, colour in _OUTLINES.items() if any(kind_of(role) == kind for role in roles)]
    if "fixed_landmarks" in roles:
        entries.append(("landmarks, projected; filled if near", _LANDMARK))
    labels = sorted({label for role, image in facts if role.endswith("labels") for label in image.labels})
    keys = [*entries, *((f"{label}  {names.get(label, '')}", _colour(label)) for label in labels[:_MOST_IN_LEGEND])]
    columns = width // _LEGEND_WIDTH
    legend = Image.new("RGB", (width, _CAPTION * (2 + (len(keys) + columns - 1) // columns)))
    pen = ImageDraw.Draw(legend)
    pen.text((4, 3), f"{dataset.name}: {shown} of {len(dataset.cases)} {dataset.split} cases", "white", font_size=12)
    for at, (text, colour) in enumerate(keys):
        pen.text((4 + at % columns * _LEGEND_WIDTH, 3 + _CAPTION * (1 + at // columns)), text, colour, font_size=11)
    return legend


def _open_small(path: Path) -> Volume:
    """Upright, and at a level that fits in memory."""
    if path.name.endswith(STORE_SUFFIX):
        level = sum(np.prod(grid.size, dtype=float) > _MOST_VOXELS for grid in store_grids(path)[:-1])
        volume = open_store(path, int(level))
    else:
        volume = open_volume(path)
    whole = Volume(volume.read(), volume.grid)
    return Reordering.towards(whole.grid, np.eye(whole.grid.dimension)).of_volume(whole)


def _panels(case: BuiltCase, side: int) -> Iterator[Image.Image]:
    true_class = case.stored["class"].true_class if "class" in case.stored else None
    for role in (role for role in IMAGES if role in case.files):
        image = _open_small(case.files[role])
        own = {kind_of(each): path for each, path in case.files.items() if _drawn_on(each, role)}
        points = read_landmarks(own.pop("landmarks")) if "landmarks" in own else np.empty((0, image.grid.dimension))
        overlays = {kind: _open_small(path).read() for kind, path in own.items()}
        indices = image.grid.to_index(points)
        focus = _focus(image.grid, overlays.get("labels"), indices)
        window = np.percentile(image.read().ravel()[::7], [0.5, 99.5])
        for name, view in _VIEWS[image.grid.dimension].items():
            panel = Image.new("RGB", (side, side + _CAPTION))
            panel.paste(_slice(image, overlays, indices, focus, view, window, side - 4), (2, _CAPTION))
            caption = f"{case.id}  {true_class or role}" if view == (0, 1, False) else name
            ImageDraw.Draw(panel).text((4, 3), caption, "white", font_size=11)
            yield panel


def _drawn_on(role: str, image: str) -> bool:
    belongs = image_of(role) == ("image" if image == "target" else image)
    return belongs and kind_of(role) not in ("image", "class") and role.count("_") < 2


def _focus(grid: Grid, labels: NDArray[Any] | None, indices: NDArray[Any]) -> NDArray[Any]:
    """The index, x first, that the views pass through: the middle of the truth."""
    if labels is not None and labels.any():
        indices = np.argwhere(labels)[:, ::-1]
    middle = np.median(indices, axis=0) if len(indices) else (np.array(grid.size) - 1) / 2
    return np.clip(middle.round().astype(int), 0, np.array(grid.size) - 1)


def _slice(
    image: Volume,
    overlays: dict[str, NDArray[Any]],
    indices: NDArray[Any],
    focus: NDArray[Any],
    view: tuple[int, int, bool],
    window: NDArray[Any],
    side: int,
) -> Image.Image:
    grid, (across, down, turned) = image.grid, view
    extents = np.multiply(grid.size, grid.spacing)[[across, down]]
    pixels = np.maximum((extents / extents.max() * side).astype(int), 1)
    at: list[Any] = list(focus)
    at[across] = ((np.arange(pixels[0]) + 0.5) * grid.size[across] / pixels[0]).astype(int)[np.newaxis]
    at[down] = ((np.arange(pixels[1]) + 0.5) * grid.size[down] / pixels[1]).astype(int)[:: -1 if turned else 1, None]
    values = image.read()[tuple(at[::-1])].astype(float)
    if values.ndim == 3:
        values = values[..., :3] if grid.dimension == 2 and image.components in (3, 4) else values[..., 0]
    grey = np.clip((values - window[0]) / (np.ptp(window) or 1), 0, 1) * 255
    colours = np.array(Image.fromarray(grey.astype(np.uint8)).convert("RGB"))
    for kind, voxels in overlays.items():
        plane = voxels[tuple(at[::-1])]
        around = np.pad(plane, 1)
        inner = [around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]]
        edges = np.where((plane == np.array(inner)).all(axis=0), 0, plane)
        for label in np.unique(edges[edges > 0]):
            colours[edges == label] = _OUTLINES.get(kind) or _colour(int(label))
    picture = Image.fromarray(colours)
    pen = ImageDraw.Draw(picture)
    for index in indices:
        x, y = (index[[across, down]] + 0.5) / np.array(grid.size)[[across, down]] * pixels
        near = (np.abs(np.delete(index - focus, [across, down])) <= 2).all()
        pen.circle(
            (x, pixels[1] - y if turned else y), 2.5, _LANDMARK if near else None, "black" if near else _LANDMARK
        )
    return picture
