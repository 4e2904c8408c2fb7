"""TIFF, PNG, JPEG, BMP, GIF and WebP. None says where it lies in the world. The refusals do not name the file."""

import logging
import math
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.imaging.declared import PAGES, TIME_POINTS, Provided, ReadOptions, common_unit, positive, unplaced_grid
from fidopt.imaging.nifti import slabs

_SIGNATURES = {
    "TIFF": rb"II[*+]\0|MM\0[*+]", "PNG": rb"\x89PNG", "JPEG": rb"\xff\xd8\xff", "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0\0\0\0", "WEBP": rb"RIFF....WEBP",
}  # fmt: skip
_ORIENTATION = 0x0112
# For each value of that tag: whether rows and columns are swapped, and then whether each of the two is reversed.
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}
_PRINTED_DOTS_PER_INCH = (2.54, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "um"}
_SIDE_IMAGES = re.compile("label|macro|thumb|overview|preview", re.IGNORECASE)
_WHITE_IS_ZERO, _PALETTE, _YCBCR = 0, 3, 6
_JPEG_COMPRESSIONS = (6, 7, 34892)
_LOSSY = "JPEG invents values along the edges of a mask or a label map. Save it as PNG."
_DAMAGE = (
    OSError, SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, EOFError, struct.error,
    zlib.error, AssertionError, AttributeError, MemoryError,
)  # fmt: skip


def picture_format(path: Path) -> str | None:
    """By its first bytes, since a JPEG is often named .png."""
    with path.open("rb") as file:
        start = file.read(132)
    # DICOM's preamble may hold anything, and often holds the start of a TIFF.
    if start[128:] == b"DICM":
        return None
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


def read_picture(path: Path, kind: str, options: ReadOptions) -> Provided:
    try:
        found = _read_tiff(path, options) if kind == "TIFF" else _read_flat(path, kind, options)
    except _DAMAGE as error:
        raise Refusal(f"It cannot be read as an image ({error}). Get the whole file.") from None
    if found.components > 1 and found.components_are == "colours":
        found = replace(found, voxels=_without_idle_components(np.asarray(found.voxels)))
    return replace(found, placed=False, picture=True)


def _without_idle_components(voxels: NDArray[Any]) -> NDArray[Any]:
    """Drops an alpha that is opaque everywhere, and gives equal components as grey."""
    pieces = list(slabs(voxels.shape, voxels.itemsize))
    has_alpha = voxels.shape[-1] in (2, 4) and voxels.dtype.kind == "u"
    if has_alpha and all((voxels[rows][..., -1] == np.iinfo(voxels.dtype).max).all() for rows in pieces):
        voxels = voxels[..., :-1]
    return voxels[..., 0] if all((voxels[rows] == voxels[rows][..., :1]).all() for rows in pieces) else voxels


def _read_flat(path: Path, kind: str, options: ReadOptions) -> Provided:
    from PIL import Image

    from fidopt.imaging.itk import read_with_itk

    Image.init()
    # Unlike Image.open, a format's own class does not refuse a large image.
    with path.open("rb") as file, Image.OPEN[kind][0](file, "") as picture:
        options.check_size(picture.size)
        if options.labels and kind == "JPEG":
            raise Refusal(_LOSSY)
        if kind != "JPEG" and (frames := getattr(picture, "n_frames", 1)) > 1:
            raise Refusal(f"It is an animation of {frames} frames, where one image is expected. Save one frame.")
        # A PNG would be decoded whole in search of the tag.
        if (kind != "PNG" or "exif" in picture.info) and picture.getexif().get(_ORIENTATION) in _TURNS:
            raise Refusal(
                "Its EXIF tag turns it in some programs and not in others, so its labels may have been drawn either "
                "way. Save it without the tag: `mogrify -auto-orient` turns it, and `mogrify -strip` does not."
            )
        found = Provided(np.empty(0), unplaced_grid(picture.size[::-1]), components_are="colours")
        if options.labels and picture.mode in ("P", "1"):
            indices = np.asarray(picture).astype(np.uint8)
            palette = np.reshape(picture.getpalette() or [0] * 3 + [255] * 3, (-1, 3))
            return _palette_labels(replace(found, voxels=indices), palette, greys_first=kind != "PNG")
        # Pillow cuts 16-bit colour down to 8 bits, and ITK reads fewer kinds of BMP.
        if kind in ("PNG", "JPEG") and picture.mode != "CMYK":
            return replace(found, voxels=read_with_itk(path, kind).voxels)
        return replace(found, voxels=np.asarray(picture.convert("RGBA" if picture.mode == "RGBA" else "RGB")))


def _palette_labels(found: Provided, palette: NDArray[Any], *, greys_first: bool = True) -> Provided:
    """The ids are the palette's indices, unless it holds only greys: a writer may store greys under any indices."""
    indices = found.read()
    used = np.unique(indices)
    colours = palette[used.clip(max=len(palette) - 1)]
    greys = colours[:, 0].tolist()
    if (colours != colours[:, :1]).any() or len(set(greys)) < len(used):
        return found
    if not greys_first:
        return replace(found, other_ids=(dict(zip(used.tolist(), greys, strict=True)),))
    others = (dict(zip(greys, used.tolist(), strict=True)), {grey: grey >> 8 for grey in greys if grey > 255})
    return replace(found, voxels=palette[:, 0].take(indices, mode="clip"), other_ids=others)


def _read_tiff(path: Path, options: ReadOptions) -> Provided:
    import tifffile

    # tifffile logs that pages are missing, and goes on with zeros in their place.
    complaints = _Complaints(logging.WARNING)
    tifffile.logger().addHandler(complaints)
    try:
        with tifffile.TiffFile(path, _multifile=options.most_values is None) as tiff:
            found = _read_series(tiff, path, options)
    finally:
        tifffile.logger().removeHandler(complaints)
    if complaints.serious:
        raise Refusal(f"Some of its pages are missing or damaged ({complaints.serious[0][-150:]}). Get the whole file.")
    return found


class _Complaints(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.serious: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if re.search("missing|invalid page offset|invalid offset|corrupted|failed to re", record.getMessage()):
            self.serious.append(record.getMessage())


def _read_series(tiff: Any, path: Path, options: ReadOptions) -> Provided:
    main, *others = tiff.series
    page, axes = main.keyframe, main.get_axes(False)
    # A slide also holds small photographs of itself and its label, and a pyramid its coarser levels.
    others = [each for each in others if not _SIDE_IMAGES.search(each.name) and not each.keyframe.is_reduced]
    if others and (tiff.is_ome or any(each.shape != main.shape or each.dtype != main.dtype for each in others)):
        raise Refusal(f"It holds {len(others) + 1} separate images, where one is expected. Save each as its own file.")
    options.check_size((len(others) + 1, *main.shape))
    options.check_size(page.chunks if math.prod(page.chunks) > 1 << 24 else ())
    if options.labels and page.compression in _JPEG_COMPRESSIONS:
        raise Refusal(_LOSSY)
    if page.photometric > _PALETTE and (colours := _as_rgb_by_itk(path, tiff, main)) is not None:
        values, axes = colours, "YXS"
    elif page.photometric > _PALETTE and not (page.photometric == _YCBCR and page.compression in _JPEG_COMPRESSIONS):
        raise Refusal(f"Its colours are {page.photometric.name}. Save it in RGB or in grey.")
    else:
        values = main.asarray(out="memmap" if options.lazy else None).reshape(main.get_shape(False))
    if others:
        values, axes = np.stack([values, *(each.asarray().reshape(values.shape) for each in others)]), "I" + axes
    voxels, space, components_are = _arranged(values, axes, options)
    metres, spacing = _pixel_size(tiff, page)
    notes = []
    if turn := _TURNS.get(int(page.tags.valueof(_ORIENTATION, 1))):
        rows = space - 2
        voxels = voxels.swapaxes(rows, rows + 1) if turn[0] else voxels
        voxels = np.flip(voxels, tuple(rows + axis for axis in (0, 1) if turn[1 + axis]))
        spacing = [spacing[1], spacing[0], spacing[2]] if turn[0] else spacing
        notes.append("It was turned as its Orientation tag says, which some programs ignore. Check `fidopt preview`")
    grid = unplaced_grid(voxels.shape[:space], spacing[:space])
    found = Provided(voxels, grid, metres=metres, components_are=components_are, warnings=tuple(notes))
    if voxels.dtype == bool:
        inverted = page.photometric == _WHITE_IS_ZERO and not options.labels
        return replace(found, voxels=(voxels ^ inverted) * np.uint8(255), other_ids=({255: 1},))
    if page.photometric != _PALETTE:
        return found
    if options.labels:
        return _palette_labels(found, page.colormap.T)
    # ImageJ saves the lookup table by which it shows intensities as a palette.
    if found.components > 1 or (tiff.is_imagej and space == 3 and np.ptp(page.colormap, axis=0).any()):
        return found
    return replace(found, voxels=page.colormap.T[voxels], components_are="colours")


def _as_rgb_by_itk(path: Path, tiff: Any, series: Any) -> NDArray[Any] | None:
    """One upright picture in YCbCr, CMYK or Lab. Decoders round colours differently, and checksums are of ITK's."""
    from fidopt.imaging.itk import read_with_itk

    page = series.keyframe
    alone = len(series.pages) == 1 and all(other.is_reduced for other in tiff.pages[1:])
    if not alone or page.dtype != np.uint8 or page.size > 1 << 30 or page.tags.valueof(_ORIENTATION, 1) != 1:
        return None
    colours = read_with_itk(path, "TIFF").read()
    return colours if colours.shape[:-1] == (page.imagelength, page.imagewidth) else None


def _arranged(values: NDArray[Any], axes: str, options: ReadOptions) -> tuple[NDArray[Any], int, str]:
    """The array as (z, y, x, components), how many of its axes are in space, and what the components are."""
    kept = [at for at, axis in enumerate(axes) if values.shape[at] > 1 or axis in "YX"]
    values, axes = values.reshape([values.shape[at] for at in kept]), "".join(axes[at] for at in kept)
    # I and Q are tifffile's letters for pages of which the file does not say what they are.
    if "Z" not in axes and options.dimension == 3:
        axes = re.sub("[IQ]", "Z", axes, count=1)
    space = [axes.index(axis) for axis in "ZYX" if axis in axes]
    rest = [at for at in range(len(axes)) if at not in space]
    words = {"S": "colours", "C": "channels", "T": TIME_POINTS}
    if len(rest) > 1:
        listed = " and ".join(f"{values.shape[at]} {words.get(axes[at], PAGES)}" for at in rest)
        raise Refusal(f"It holds {listed}, where one image is expected. Save one of them.")
    return values.transpose(*space, *rest), len(space), words.get(axes[rest[0]], PAGES) if rest else "values"


def _pixel_size(tiff: Any, page: Any) -> tuple[float | None, list[float]]:
    """The unit in metres, and the spacing along x, y and z."""
    from_tags = [1 / positive(dots) for dots in page.resolution] if "XResolution" in page.tags else [math.nan] * 2
    sizes: list[Any] = [None] * 3
    units: list[Any] = [None] * 3
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        declared = {} if pixels is None else pixels.attrib
        sizes = [declared.get(f"PhysicalSize{axis}") for axis in "XYZ"]
        units = [declared.get(f"PhysicalSize{axis}Unit", "µm").replace("reference frame", "") for axis in "XYZ"]
    elif tiff.is_imagej and "unit" in (notes := tiff.imagej_metadata):
        sizes = [*from_tags, notes.get("spacing")]
        units = [str(notes.get(f"{axis}unit", notes["unit"])).replace("\\u00B5", "µ") for axis in ("", "y", "z")]
    elif tiff.is_lsm:
        sizes, units = [tiff.lsm_metadata[f"VoxelSize{axis}"] for axis in "XYZ"], ["m"] * 3
    elif tiff.is_svs and (found := re.search(r"\bMPP\s*=\s*([\d.]+)", page.description)):
        sizes, units = [found[1], found[1], None], ["µm"] * 3
    if sizes[0] is None and (unit := _RESOLUTION_UNITS.get(page.resolutionunit)):
        sizes, units = [*from_tags, None], [unit] * 3
    metres, factors = common_unit(units)
    spacing = ([positive(size) for size in sizes] * factors).tolist()
    # Image editors convert their default dots per inch into other units, and ImageJ takes them for a calibration.
    printed = metres and np.isclose(0.0254 / metres / spacing[0], _PRINTED_DOTS_PER_INCH, rtol=2e-3).any()
    if not metres or metres == 0.0254 or (printed and not tiff.is_ome and not tiff.is_imagej):
        return None, [math.nan] * 3
    return metres, spacing
