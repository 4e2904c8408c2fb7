"""DICOM: a folder that holds one series, or one file. The refusals do not name it.

pydicom reads the tags. Every kind of file is taken apart into frames, each with its own place and rescaling, and the
same checks then decide whether the frames form one regular volume.
"""

import math
import struct
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels import apply_modality_lut, pixel_array

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter
from fidopt.imaging.declared import Provided, ReadOptions, positive
from fidopt.imaging.geometry import Grid, check_slices
from fidopt.imaging.itk import dicom_pixel_type, read_with_itk
from fidopt.imaging.segments import from_frames, from_rtstruct

_DAMAGE = (
    InvalidDicomError, BytesLengthException, struct.error, EOFError, AttributeError, LookupError, ValueError, TypeError,
    RuntimeError,
)  # fmt: skip
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing")
_CENTIMETRES, _TISSUE_IN_2D = 3, 1
# Their values are measurements, whichever way round they are displayed.
_MEASURED = ("CT", "PT", "NM", "RTDOSE")
_REPEATS = {
    "echoes": ("EchoNumbers", "EchoTime", "EffectiveEchoTime"),
    "b-values": ("DiffusionBValue",),
    "cardiac or breathing phases": (
        "TriggerTime", "NominalCardiacTriggerDelayTime", "NominalPercentageOfCardiacPhase",
        "NominalPercentageOfRespiratoryPhase",
    ),
    "kinds of image, such as magnitude and phase": ("ComplexImageComponent", "FrameType", "ImageType"),
    "time points": (
        "TemporalPositionIndex", "TemporalPositionIdentifier", "FrameReferenceTime", "AcquisitionNumber",
        "AcquisitionTime",
    ),
}  # fmt: skip
_NUCLEAR_VECTORS = {
    "EnergyWindowVector": "energy windows", "DetectorVector": "detectors", "AngularViewVector": "projection angles",
    "TimeSlotVector": "phases of a gated scan", "TimeSliceVector": "time points", "PhaseVector": "phases",
    "RRIntervalVector": "R-R intervals", "RotationVector": "rotations",
}  # fmt: skip


@dataclass(frozen=True)
class _Frame:
    pixels: NDArray[Any]
    sources: Sequence[Dataset]
    """Where its tags stand: the frame's own groups, then the shared ones, then the file."""
    shift: NDArray[np.float64] | None = None
    """From the position that its tags give, where the frames of a file share one."""

    def tag(self, *names: str) -> Any:
        """The first of these that has a value."""
        values = (source.get(name) for name in names for source in self.sources)
        return next((value for value in values if value is not None and value != ""), None)

    @property
    def position(self) -> NDArray[np.float64] | None:
        declared = self.tag("ImagePositionPatient", "ImagePositionVolume")
        if declared is None:
            return self.shift
        return np.array(declared, float) + (0 if self.shift is None else self.shift)

    @property
    def axes(self) -> NDArray[np.float64]:
        """As columns, made perpendicular as ITK does it, so that the checksums are those of ITK's reading."""
        declared = self.tag("ImageOrientationPatient", "ImageOrientationVolume") or (1, 0, 0, 0, 1, 0)
        along, down = np.array(declared, float).reshape(2, 3)
        normal = np.cross(along, down)
        if not np.linalg.norm(normal) > 0.9:
            raise Refusal(f"Its orientation, {list(declared)}, is not two perpendicular directions. Fix the tag.")
        axes = np.column_stack([np.cross(down, normal), down, normal])
        return axes / np.linalg.norm(axes, axis=0)

    @property
    def spacing(self) -> tuple[float, float]:
        """x first, where DICOM gives the distance between rows first."""
        for name in _SPACINGS:
            if not np.isnan(values := [positive(value) for value in np.ravel(self.tag(name))]).any():
                return values[-1], values[0]
        sizes = self.region_spacings
        return sizes.pop() if len(sizes) == 1 else (math.nan, math.nan)

    @property
    def region_spacings(self) -> set[tuple[float, float]]:
        """Of the ultrasound regions that show tissue. M-mode and Doppler traces have time along an axis."""
        return {
            (round(10 * positive(abs(each.PhysicalDeltaX)), 9), round(10 * positive(abs(each.PhysicalDeltaY)), 9))
            for each in self.tag("SequenceOfUltrasoundRegions") or ()
            if each.get("RegionSpatialFormat", _TISSUE_IN_2D) == _TISSUE_IN_2D
            and each.get("PhysicalUnitsXDirection") == each.get("PhysicalUnitsYDirection") == _CENTIMETRES
        }


def read_dicom(path: Path, options: ReadOptions) -> Provided:
    notes: list[str] = []
    with warnings.catch_warnings(action="ignore"):
        try:
            files = _series(path, notes) if path.is_dir() else [path]
            if options.labels and "StructureSetROISequence" in (first := _open(files[0], stop_before_pixels=True)):
                return from_rtstruct(first, options.onto)
            frames = [frame for file in files for frame in _frames(_open(file), options, notes)]
            if frames[0].tag("SegmentSequence"):
                return _segmentation(frames, options)
            return _volume(frames, len(files) == 1, options, notes)
        except _DAMAGE as error:
            raise Refusal(
                f"It cannot be read as an image: its DICOM data are damaged or cut short ({error})."
            ) from None


def _open(file: Path, **options: Any) -> Dataset:
    """Old files lack the preamble, and with it the name of their encoding."""
    dataset = pydicom.dcmread(file, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        explicit = uid.ExplicitVRLittleEndian if dataset.original_encoding[1] else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else explicit
    return dataset


def is_dicom(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(132)
    # Without a preamble, the first tag is of group 2 or 8.
    return start.endswith(b"DICM") or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _series(folder: Path, notes: list[str]) -> list[Path]:
    """The images of the one series, without the reports, plans and indexes that lie among them."""
    series: dict[str, dict[Path, Dataset]] = defaultdict(dict)
    for pattern in ("*", "*/**/*"):
        for file in sorted(folder.glob(pattern)) if not series else ():
            if file.is_file() and not is_litter(file.relative_to(folder)) and is_dicom(file):
                header = _open(file, stop_before_pixels=True)
                if "Rows" in header:
                    series[header.get("SeriesInstanceUID", "")][file] = header
                elif "Image Storage" in uid.UID(header.file_meta.get("MediaStorageSOPClassUID", "")).name:
                    raise Refusal(f"Its slice {file.name} is cut short. Get the whole file.")
    if len(series) != 1:
        firsts = [(next(iter(files.values())), len(files)) for files in series.values()]
        found = [f"{one.get('Modality', '')} {one.get('SeriesDescription', '')!r}, {n} files" for one, n in firsts[:5]]
        listed = f" ({'; '.join(found)})" if found else ""
        raise Refusal(f"It holds {len(series)} DICOM series{listed}. Name a folder that holds exactly one.")
    (headers,) = series.values()
    slices = [file for file, header in headers.items() if "LOCALIZER" not in (header.get("ImageType") or ())]
    if 0 < len(slices) < len(headers):
        notes.append("The localiser images among its slices were left out")
    return slices or list(headers)


def _stored_values(dataset: Dataset, options: ReadOptions) -> NDArray[Any]:
    """Indexed by frame, row, column and, in colour, component."""
    syntax, shown = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    if options.labels and syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        raise Refusal("JPEG invents values along the edges of a mask or a label map. Export it without loss.")
    if shown == "MONOCHROME1" or (options.labels and shown == "PALETTE COLOR"):
        dataset.PhotometricInterpretation = "MONOCHROME2"
    bits = dataset.get("BitsStored", dataset.BitsAllocated)
    is_plain = dataset.PhotometricInterpretation == "MONOCHROME2" and dataset.get("HighBit", bits - 1) == bits - 1
    values = pixel_array(dataset) if is_plain and not syntax.is_compressed else _decoded(dataset)
    shape = (-1, dataset.Rows, dataset.Columns, *(() if dataset.PhotometricInterpretation == "MONOCHROME2" else (3,)))
    values = values.astype(values.dtype.newbyteorder("="), copy=False).reshape(shape)
    if shown == "MONOCHROME1" and not options.labels and dataset.get("Modality") not in _MEASURED:
        return {"u": (1 << bits) - 1, "i": -1, "f": 0}[values.dtype.kind] - values
    return values


def _decoded(dataset: Dataset) -> NDArray[Any]:
    """ITK has decoders that pydicom lacks. It is shown the pixels alone, so that it rescales nothing."""
    bare = Dataset()
    for element in (*dataset.group_dataset(0x28), dataset["PixelData"]):
        if not any(word in element.keyword for word in ("Rescale", "Spacing", "Sequence", "Pointer", "Aspect")):
            bare.add(element)
    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1"
    bare.ensure_file_meta()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as scratch:
        pydicom.dcmwrite(file := Path(scratch, "pixels.dcm"), bare, enforce_file_format=True)
        return read_with_itk(file, "GDCM").read()


def _frames(dataset: Dataset, options: ReadOptions, notes: list[str]) -> list[_Frame]:
    if "Rows" not in dataset or not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise Refusal("It cannot be read as an image: it is DICOM without pixels, or is cut short.")
    options.check_size((int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns))
    values, kinds = _stored_values(dataset, options), dataset.get("ImageType") or ()
    for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData"):
        dataset.pop(name, None)
    shared = [*_groups(dataset, "SharedFunctionalGroupsSequence"), dataset, *_first(dataset, "DetectorInformation")]
    first = _Frame(values[0], shared)
    if "MOSAIC" in kinds:
        return _mosaic(first, dataset, notes)
    if "GRID" in kinds or "VFRAME" in kinds:
        raise Refusal("It is a United Imaging grid of slices. Convert it to NIfTI, as dcm2niix does.")
    if "TotalPixelMatrixRows" in dataset and len(values) > 1:
        return [replace(first, pixels=_untiled(values, dataset))]
    frames = [
        _Frame(pixels, [*_groups(dataset, "PerFrameFunctionalGroupsSequence", number), *shared])
        for number, pixels in enumerate(values)
    ]
    placing = ("PlanePositionSequence", "PlanePositionVolumeSequence")
    if len(frames) == 1 or any(
        name in each for each in _first(dataset, "PerFrameFunctionalGroups") for name in placing
    ):
        return frames
    normal = first.axes[:, 2]
    return [replace(frame, shift=depth * normal) for frame, depth in zip(frames, _depths(frames), strict=True)]


def _first(dataset: Dataset, sequence: str) -> list[Dataset]:
    return list((dataset.get(f"{sequence}Sequence") or ())[:1])


def _groups(dataset: Dataset, name: str, number: int = 0) -> list[Dataset]:
    """The standard functional groups. Philips repeats tags in private ones, with other values."""
    groups = dataset[name].value[number] if dataset.get(name) else ()
    return [group.value[0] for group in groups if group.VR == "SQ" and not group.is_private and group.value]


def _depths(frames: list[_Frame]) -> NDArray[np.float64]:
    """How far along the normal each frame lies, in a file that gives them no positions. NaN if it does not say."""
    first, count = frames[0], len(frames)
    for name, what in _NUCLEAR_VECTORS.items():
        if (kinds := len(set(np.ravel(first.tag(name))))) > 1:
            raise Refusal(f"Its frames are of {kinds} {what}, not the slices of one volume. Export one of them.")
    if (offsets := first.tag("GridFrameOffsetVector", "SliceLocationVector")) is not None:
        return np.array(offsets, float) - float(offsets[0])
    if step := float(first.tag("SpacingBetweenSlices") or 0):
        return step * (np.array(first.tag("SliceVector") or range(1, count + 1)) - 1)
    timed = first.tag("FrameTime", "FrameTimeVector", "CineRate") is not None or first.tag("Modality") in ("XA", "RF")
    if timed or len({frame.tag("TemporalPositionIndex") for frame in frames}) > 1:
        raise Refusal(f"It is a time series of {count} frames, where one image is expected. Export one frame.")
    return np.array([0, *[math.nan] * (count - 1)])


def _mosaic(whole: _Frame, dataset: Dataset, notes: list[str]) -> list[_Frame]:
    """Siemens lays a volume's slices out in a square, and gives the position of the square's corner."""
    from nibabel.nicom import csareader

    try:
        header = csareader.get_csa_header(dataset) or {"tags": {}}
    except csareader.CSAError:
        header = {"tags": {}}
    count = csareader.get_n_mosaic(header) or dataset.get((0x19, 0x100A), pydicom.DataElement(0, "US", 0)).value
    count = int.from_bytes(count, "little") if isinstance(count, bytes) else int(count or 0)
    step = positive(abs(float(whole.tag("SpacingBetweenSlices", "SliceThickness") or 0)))
    if not count or math.isnan(step):
        raise Refusal("It is a Siemens mosaic that has lost the number or distance of its slices. Get the original.")
    axes, side = whole.axes, math.ceil(math.sqrt(count))
    if (normal := csareader.get_slice_normal(header)) is None:
        notes.append("It is a Siemens mosaic without its private header, so its slices may be in reverse order")
    step *= -1 if normal is not None and normal @ axes[:, 2] < 0 else 1
    rows, columns = (length // side for length in whole.pixels.shape)
    tiles = whole.pixels.reshape(side, rows, side, columns).swapaxes(1, 2).reshape(-1, rows, columns)[:count]
    corner = axes[:, :2] @ (np.multiply([columns, rows], whole.spacing) * (side - 1) / 2)
    return [_Frame(tile, whole.sources, corner + at * step * axes[:, 2]) for at, tile in enumerate(tiles)]


def _untiled(tiles: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    """A whole-slide image, whose frames are its tiles."""
    rows, columns = dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns
    down, across = math.ceil(rows / dataset.Rows), math.ceil(columns / dataset.Columns)
    if dataset.get("DimensionOrganizationType") != "TILED_FULL" or len(tiles) != down * across:
        raise Refusal("It is a slide with sparse tiles, or of several planes. Convert one plane to OME-TIFF.")
    joined = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    return joined.reshape(down * dataset.Rows, across * dataset.Columns, *tiles.shape[3:])[:rows, :columns]


def _rescaled(frame: _Frame) -> NDArray[Any]:
    """In ITK's type: the smallest that holds whatever the stored bits could give, which a codec may count anew."""
    pixels, dataset = frame.pixels, next(source for source in frame.sources if "Rows" in source)
    if pixels.ndim > 2:
        return pixels
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(pixels, dataset)
    slope, intercept = frame.tag("DoseGridScaling", "RescaleSlope"), frame.tag("RescaleIntercept")
    slope, intercept = float(slope or 1), float(intercept or 0)
    if (slope, intercept) == (1, 0) and frame.tag("Modality") != "MR":
        mapping = next(iter(dataset.get("RealWorldValueMappingSequence") or ()), Dataset())
        slope = float(frame.tag("RealWorldValueSlope") or mapping.get("RealWorldValueSlope", 1))
        intercept = float(frame.tag("RealWorldValueIntercept") or mapping.get("RealWorldValueIntercept", 0))
    if (slope, intercept) == (1, 0):
        return pixels
    values = pixels * np.float64(slope) + intercept
    if pixels.dtype.kind == "f" or not (slope.is_integer() and intercept.is_integer()):
        return values
    if dataset.file_meta.TransferSyntaxUID.is_compressed and int(dataset.get("NumberOfFrames") or 1) == 1:
        narrow = values.astype(dicom_pixel_type(Path(str(dataset.filename))))
        return narrow if np.array_equal(narrow, values) else values
    span = 1 << dataset.BitsStored
    ends = slope * (np.array([0, span - 1]) - (span // 2 if pixels.dtype.kind == "i" else 0)) + intercept
    types = (np.iinfo(name) for name in (("u1", "u2", "u4") if ends.min() >= 0 else ("i1", "i2", "i4")))
    return values.astype(next((each.dtype for each in types if each.min <= ends.min() <= ends.max() <= each.max), "f8"))


def _volume(frames: list[_Frame], one_file: bool, options: ReadOptions, notes: list[str]) -> Provided:
    first = frames[0]
    _check_alike(frames)
    if len(frames) > 1 and any(frame.position is None for frame in frames):
        raise Refusal(f"Its {len(frames)} images have no ImagePositionPatient, so they form no volume. Name one file.")
    origins = np.array([np.zeros(3) if frame.position is None else frame.position for frame in frames])
    axes = first.axes
    depths = origins @ axes[:, 2]
    # The order of the slices moves no voxel in the world. This is ITK's, which label maps without a place follow.
    backwards = float(first.tag("SpacingBetweenSlices") or 0) < 0
    if (np.diff(depths) < 0).all() if one_file and len(frames) > 1 else backwards:
        axes, depths = axes * [1, 1, -1], -depths
    order = np.argsort(depths, kind="stable")
    frames, origins = [frames[at] for at in order], origins[order]
    step = positive(abs(float(first.tag("SpacingBetweenSlices", "SliceThickness") or 0)))
    size = (*first.pixels.shape[1::-1], len(frames))
    grid = Grid(size, (*first.spacing, step), tuple(origins[0].tolist()), tuple(axes.ravel().tolist()))
    if len(frames) > 1:
        grid = replace(grid, spacing=(*first.spacing, _regular_step(frames, origins, grid)))
    voxels = np.stack([_rescaled(frame) for frame in frames])
    if voxels.ndim > 3 and (options.labels or options.dimension == 3) and (voxels == voxels[..., :1]).all():
        voxels = voxels[..., 0]
    factor = float(first.tag("EstimatedRadiographicMagnificationFactor") or 1)
    magnified = factor != 1 and first.tag("PixelSpacing") in (None, first.tag("ImagerPixelSpacing"))
    return Provided(
        voxels,
        grid,
        metres=1e-3,
        no_spacing="Its ultrasound regions differ in pixel size." if len(first.region_spacings) > 1 else None,
        doubt=f"Its pixel size is the detector's, and the patient is magnified {factor:g} times" if magnified else None,
        placed=first.tag("ImagePositionPatient", "ImagePositionVolume") is not None,
        components_are="colours",
        warnings=tuple(dict.fromkeys(notes)),
    )


def _check_alike(frames: list[_Frame]) -> None:
    first, axes = frames[0], frames[0].axes
    for frame in frames[1:]:
        if frame.pixels.shape != first.pixels.shape:
            differing = f"size ({first.pixels.shape} and {frame.pixels.shape})"
        elif not np.allclose(frame.spacing, first.spacing, atol=1e-4, equal_nan=True):
            differing = f"pixel size ({first.spacing} and {frame.spacing})"
        elif not np.allclose(frame.axes, axes, atol=1e-4 / min(1, *np.nan_to_num(first.spacing, nan=1))):
            differing = "orientation, as several stacks or a rotating projection do"
        else:
            continue
        raise Refusal(f"Its slices differ in {differing}. Keep only the slices of one volume.")


def _regular_step(frames: list[_Frame], origins: NDArray[np.float64], grid: Grid) -> float:
    """The distance between sorted slices, if they form a rectangular grid."""
    gaps = np.diff(origins @ grid.axes[:, 2])
    if np.isnan(gaps).any():
        return math.nan
    # Repeated scans of one place differ by the rounding of their positions.
    if (together := gaps < np.clip(0.01 * gaps.max(), 1e-4, 0.05)).any():
        places = np.append(0, np.cumsum(~together))
        place, count = Counter(places.tolist()).most_common(1)[0]
        repeats = [frame for frame, at in zip(frames, places, strict=True) if at == place]
        raise Refusal(
            f"Up to {count} of its slices lie in one place: they are {next(_causes(repeats))}. "
            "Keep the slices of one volume, or convert it with dcm2niix and name the volumes as channels."
        )
    spacing = (*np.nan_to_num(grid.spacing[:2], nan=1).tolist(), float(gaps.mean()))
    check_slices(replace(grid, spacing=spacing), origins)
    return spacing[2]


def _causes(repeats: list[_Frame]) -> Iterator[str]:
    for what, names in _REPEATS.items():
        if any(len({str(frame.tag(name)) for frame in repeats}) > 1 for name in names):
            yield f"different {what}"
    same = all(np.array_equal(frame.pixels, repeats[0].pixels) for frame in repeats)
    yield "copies of one slice" if same else "several volumes, such as the phases of a time series"


def _segmentation(frames: list[_Frame], options: ReadOptions) -> Provided:
    first = frames[0]
    if not options.labels:
        raise Refusal("It is a DICOM segmentation, where an image is expected. Name the series that it was drawn on.")
    _check_alike(frames)
    names = {each.SegmentNumber: str(each.get("SegmentLabel", "")) for each in first.tag("SegmentSequence")}
    drawn = [(frame.tag("ReferencedSegmentNumber"), frame.pixels) for frame in frames]
    sure = (0, first.tag("MaximumFractionalValue") or 1)
    if first.tag("SegmentationType") == "FRACTIONAL" and not all(np.isin(each, sure).all() for _, each in drawn):
        raise Refusal("It is a fractional segmentation, which holds probabilities. Export a binary one.")
    plane = Grid((*first.pixels.shape[::-1], 1), (*first.spacing, 1.0), (0.0,) * 3, tuple(first.axes.ravel().tolist()))
    return from_frames(plane, np.array([frame.position for frame in frames], float), drawn, names, options)
