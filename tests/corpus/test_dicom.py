"""What DICOM can declare. Each expected value comes from how the file was made, or from another reader."""

import gzip
import shutil
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.data import get_testdata_file

from fidopt.contracts.errors import Refusal
from fidopt.imaging.provided import read_provided
from fidopt.imaging.volumes import open_volume
from tests.support import formats as made
from tests.support.formats import IDS, OBLIQUE, SAGITTAL, SLICE, STACK, dicom, enhanced, positions, save, series, tags

EVEN = (0, 2, 4, 6, 8)


def read(tmp_path, dataset, dimension=3, **options):
    return read_provided(save(dataset, tmp_path / "image.dcm"), dimension, **options)


def centres(volume):
    """Where the first voxel of each slice lies."""
    return volume.grid.to_world(np.outer(range(volume.grid.size[2]), [0, 0, 1]))


@pytest.mark.parametrize("one_file", [False, True])
def test_slices_keep_their_place_and_their_own_rescaling_in_any_order(tmp_path, one_file):
    depths, rescaling = (4, 0, 8, 2, 6), [{"RescaleSlope": 0.5 + n, "RescaleIntercept": -n} for n in range(5)]
    if one_file:
        groups = [{"PixelValueTransformationSequence": [tags(**each)]} for each in rescaling]
        volume = read(tmp_path, enhanced(positions(depths, OBLIQUE), OBLIQUE, each=groups.__getitem__))
    else:
        volume = read_provided(series(tmp_path, depths, OBLIQUE, each=rescaling.__getitem__), 3)
    np.testing.assert_array_equal(volume.read(), [STACK[n] * (0.5 + n) - n for n in np.argsort(depths)])
    np.testing.assert_allclose(centres(volume), positions(EVEN, OBLIQUE), atol=1e-5)
    step = volume.grid.to_world(np.array([1, 10, 0])) - volume.grid.origin
    np.testing.assert_allclose(step, 0.7 * np.array(OBLIQUE[:3]) + 5 * np.array(OBLIQUE[3:]), atol=1e-9)


@pytest.mark.parametrize(
    ("places", "said"),
    [
        (positions((0, 2, 4, 9, 14)), "uneven, from 2 to 5 mm"),
        ([[0, z / 2, z] for z in EVEN], "tilted gantry"),
        (positions((0, 2, 4, 0, 2)), "2 of its slices lie in one place"),
    ],
)
def test_frames_that_form_no_grid_are_refused(tmp_path, places, said):
    with pytest.raises(Refusal, match=said):
        read(tmp_path, enhanced(places))


@pytest.mark.parametrize(
    ("tag", "said"),
    [
        ("EchoNumbers", "different echoes"),
        ("TriggerTime", "different cardiac"),
        ("TemporalPositionIdentifier", "different time points"),
        ("DiffusionBValue", "different b-values"),
    ],
)
def test_the_refusal_says_why_slices_lie_in_one_place(tmp_path, tag, said):
    with pytest.raises(Refusal, match=said):
        read_provided(series(tmp_path, (0, 2, 0, 2), kind=made.MR, each=lambda number: {tag: number // 2}), 3)


def test_a_copied_or_cut_slice_is_named(tmp_path):
    shutil.copy(series(tmp_path) / "9", tmp_path / "9 (1)")
    with pytest.raises(Refusal, match="copies of one slice"):
        read_provided(tmp_path, 3)
    (tmp_path / "9 (1)").unlink()
    whole = (tmp_path / "9").read_bytes()
    for length in (len(whole) - 20, 340):
        (tmp_path / "9").write_bytes(whole[:length])
        with pytest.raises(Refusal, match="cut short"):
            read_provided(tmp_path, 3)


def test_a_series_is_found_in_subfolders_and_among_other_files(tmp_path):
    folder = series(tmp_path / "study" / "series", ImageType=["ORIGINAL", "PRIMARY", "AXIAL"])
    save(dicom(SLICE[:4], made.CT, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), folder / "scout.dcm")
    shutil.copy(get_testdata_file("rtplan.dcm", download=False), folder)
    (folder / "notes.txt").write_text("thin slices")
    volume = read_provided(tmp_path, 3)
    np.testing.assert_array_equal(volume.read(), STACK, strict=True)
    assert "localiser" in volume.warnings[0]


def region(size, kind=1):
    units = {"PhysicalUnitsXDirection": 3 if kind == 1 else 4, "PhysicalUnitsYDirection": 3}
    return tags(RegionSpatialFormat=kind, PhysicalDeltaX=size, PhysicalDeltaY=2 * size, **units)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (made.CR, {"PixelSpacing": [0.4, 0.2]}),
        (made.DX, {"ImagerPixelSpacing": [0.4, 0.2]}),
        (made.DX, {"ImagerPixelSpacing": [0.5, 0.25], "PixelSpacing": [0.4, 0.2]}),
        (made.DX, {"ImagerPixelSpacing": [0.4, 0.2], "PixelSpacing": [0, 0]}),
        ("481.1", {"ImagePlanePixelSpacing": [0.4, 0.2]}),
        (made.CAPTURE, {"NominalScannedPixelSpacing": [0.4, 0.2]}),
        (made.ULTRASOUND, {"SequenceOfUltrasoundRegions": [region(0.5, kind=2), region(0.02), region(0.02)]}),
    ],
)
def test_each_kind_of_pixel_size_is_read_in_the_datasets_unit(tmp_path, kind, values):
    volume = read(tmp_path, dicom(SLICE, kind, **values), 2, unit="µm")
    assert (volume.grid.spacing, volume.no_spacing, volume.warnings) == (pytest.approx((200, 400)), None, ())


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"PixelAspectRatio": [1, 2]}, "declares no pixel size"),
        ({"SequenceOfUltrasoundRegions": [region(0.02), region(0.03)]}, "regions differ in pixel size"),
    ],
)
def test_a_missing_pixel_size_must_be_given(provider, values, said):
    save(dicom(SLICE, made.ULTRASOUND, **values), provider.place("a/image.dcm"))
    provider.image("a/labels.png", IDS)
    layout = {"image": "image.dcm", "labels": "labels.png"}
    provider.describe(layout, dimension=2)
    assert said in provider.refusal()
    provider.describe(layout, {"spacing": [0.3, 0.6]}, dimension=2)
    assert provider.build().cases[0].grid("labels").spacing == (0.3, 0.6)


def test_the_files_pixel_size_wins_unless_it_is_magnified(tmp_path):
    exact = read(tmp_path, dicom(SLICE, made.CR, PixelSpacing=[0.2, 0.2]), 2, spacing=(0.1, 0.1))
    assert exact.grid.spacing == (0.2, 0.2) and "source.spacing" in exact.warnings[0]
    magnified = dicom(SLICE, made.DX, ImagerPixelSpacing=[0.2, 0.2], EstimatedRadiographicMagnificationFactor=2)
    assert "magnified 2 times" in read(tmp_path, magnified, 2).warnings[0]
    assert read(tmp_path, magnified, 2, spacing=(0.1, 0.1)).grid.spacing == (0.1, 0.1)


def test_monochrome1_is_inverted_unless_its_values_are_ids_or_measurements(tmp_path):
    values = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12}
    np.testing.assert_array_equal(read(tmp_path, dicom(SLICE, made.CR, **values), 2).read(), 4095 - SLICE)
    np.testing.assert_array_equal(read(tmp_path, dicom(SLICE, made.CR, **values), 2, labels=True).read(), SLICE)
    np.testing.assert_array_equal(read(tmp_path, dicom(SLICE, made.NM, Modality="NM", **values), 2).read(), SLICE)


def test_a_palette_gives_an_image_its_colours_and_a_label_map_its_ids(tmp_path):
    palette = np.random.default_rng(0).integers(0, 256, (256, 3)).astype("u2")
    dataset = dicom(IDS, made.ULTRASOUND, PhotometricInterpretation="PALETTE COLOR")
    for number in range(3):
        dataset.add_new(0x281101 + number, "US", [256, 0, 16])
        dataset.add_new(0x281201 + number, "OW", (palette[:, number] * 257).tobytes())
    np.testing.assert_array_equal(read(tmp_path, dataset, 2).read(), palette[IDS])
    np.testing.assert_array_equal(read(tmp_path, dataset, 2, labels=True).read(), IDS)


def test_other_ways_of_scaling_values(tmp_path):
    table = tags()
    table.add_new("LUTDescriptor", "US", [3, 0, 16])
    table.add_new("LUTData", "US", [7, 70, 700])
    looked_up = read(tmp_path, dicom(IDS, made.CR, ModalityLUTSequence=[table]), 2)
    np.testing.assert_array_equal(looked_up.read(), np.array([7, 70, 700])[IDS])
    mapping = {"RealWorldValueMappingSequence": [tags(RealWorldValueSlope=0.25, RealWorldValueIntercept=1)]}
    mapped = read(tmp_path, enhanced(positions(EVEN), kind="30", each=lambda _: mapping))
    np.testing.assert_array_equal(mapped.read(), STACK / 4 + 1)


def test_a_dose_has_its_offsets_and_its_scale(tmp_path):
    placed = {"ImagePositionPatient": [10, -20, 30], "ImageOrientationPatient": made.AXIAL, "PixelSpacing": [1, 1]}
    for offsets in ([0, -2, -4, -6, -8], [30, 28, 26, 24, 22]):
        dose = read(tmp_path, dicom(STACK, made.DOSE, GridFrameOffsetVector=offsets, DoseGridScaling=0.25, **placed))
        np.testing.assert_array_equal(dose.read(), STACK / 4)
        assert centres(dose)[:, 2].tolist() == [30, 28, 26, 24, 22]
    with pytest.raises(Refusal, match="uneven"):
        read(tmp_path, dicom(STACK, made.DOSE, GridFrameOffsetVector=[0, 2, 4, 8, 12], **placed))


def test_a_spect_volume_is_placed_by_its_detector_and_projections_are_refused(tmp_path):
    detector = tags(ImagePositionPatient=[10, -20, 30], ImageOrientationPatient=SAGITTAL)
    values = {"DetectorInformationSequence": [detector], "PixelSpacing": [4, 4], "SpacingBetweenSlices": -2}
    volume = read(tmp_path, dicom(STACK, made.NM, SliceVector=[1, 2, 3, 4, 5], **values))
    np.testing.assert_allclose(centres(volume), positions(np.negative(EVEN), SAGITTAL))
    for vector, said in {"AngularView": "angles", "EnergyWindow": "energy windows", "TimeSlot": "gated"}.items():
        with pytest.raises(Refusal, match=said):
            read(tmp_path, dicom(STACK, made.NM, **values, **{f"{vector}Vector": [1, 2, 3, 4, 5]}))


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_cine_loop_is_no_volume(tmp_path, dimension):
    with pytest.raises(Refusal, match="time series of 5 frames"):
        read(tmp_path, dicom(STACK, made.CINE, FrameTime=30, PixelSpacing=[1, 1]), dimension)


def test_frames_without_a_distance_need_one(tmp_path):
    assert "distance between its slices" in read(tmp_path, dicom(STACK, "7.3", PixelSpacing=[1, 1])).no_spacing


def test_a_real_siemens_mosaic_is_read_as_nibabel_reads_it(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        from nibabel.nicom.dicomwrappers import wrapper_from_data
    path = tmp_path / "mosaic.IMA"
    with gzip.open(Path(nibabel.__file__).parent / "nicom/tests/data/siemens_dwi_0.dcm.gz") as shipped:
        dataset = pydicom.dcmread(shipped)
    dataset.PixelData = np.random.default_rng(0).integers(0, 4000, (dataset.Rows, dataset.Columns), "u2").tobytes()
    volume, theirs = read_provided(save(dataset, path), 3), wrapper_from_data(dataset)
    np.testing.assert_array_equal(volume.read(), theirs.get_data().transpose(2, 0, 1))
    expected = nibabel.affines.apply_affine(theirs.affine, [[0, 0, 0], [100, 7, 47]])
    np.testing.assert_allclose(volume.grid.to_world(np.array([[0, 0, 0], [7, 100, 47]])), expected, atol=0.01)
    del dataset[0x29, 0x1010]
    assert "reverse order" in read_provided(save(dataset, path), 3).warnings[0]


def test_the_tiles_of_a_slide_are_joined(tmp_path):
    tiles = np.array([np.pad(SLICE, (0, 4))[y : y + 4, x : x + 5] for y in (0, 4) for x in (0, 5)])
    sizes = {"TotalPixelMatrixRows": 6, "TotalPixelMatrixColumns": 8}
    slide = dicom(tiles, "77.1.6", DimensionOrganizationType="TILED_FULL", **sizes)
    np.testing.assert_array_equal(read(tmp_path, slide, 2).read(), SLICE)
    with pytest.raises(Refusal, match="sparse tiles"):
        read(tmp_path, dicom(tiles, "77.1.6", **sizes), 2)


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_every_encoding_gives_the_same_values(name):
    expected = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False)).pixel_array
    found = read_provided(Path(get_testdata_file(f"MR_small_{name}.dcm", download=False)), 2)
    np.testing.assert_array_equal(found.read(), expected, strict=True)


def test_a_jpeg_2000_stream_with_more_bits_than_its_tag_is_read_as_itk_reads_it():
    path = Path(get_testdata_file("693_J2KI.dcm", download=False))
    expected = sitk.GetArrayFromImage(sitk.ReadImage(path))[0]
    np.testing.assert_array_equal(read_provided(path, 2).read(), expected, strict=True)


def test_a_file_without_its_preamble_is_read(tmp_path):
    dataset = dicom(SLICE, made.CR, PixelSpacing=[1, 1])
    del dataset.file_meta
    dataset.save_as(tmp_path / "old", implicit_vr=True, little_endian=True)
    np.testing.assert_array_equal(read_provided(tmp_path / "old", 2).read(), SLICE)


def test_a_sagittal_slice_meets_its_labels_and_landmarks_however_they_are_stored(provider):
    for side in ("fixed", "moving"):
        placed = {"ImagePositionPatient": [5, 10, 20], "ImageOrientationPatient": SAGITTAL, "PixelSpacing": [2, 3]}
        save(dicom(SLICE, made.MR, **placed), provider.place(f"a/{side}.dcm"))
        # One slice along its first axis, with the rows going up.
        affine = np.array([[-1, 0, 0, -5], [0, -3, 0, -10], [0, 0, 2, 10], [0, 0, 0, 1]], float)
        made.nifti(IDS[::-1, :, None], affine).to_filename(provider.place(f"a/{side}.nii"))
        provider.place(f"a/{side}.csv").write_text("r,a,s\n-5,-22,18\n")
    endings = {"": "dcm", "_labels": "nii", "_landmarks": "csv"}
    provider.describe({s + k: f"{s}.{e}" for s in ("fixed", "moving") for k, e in endings.items()}, dimension=2)
    (case,) = provider.build().cases
    np.testing.assert_array_equal(open_volume(case.files["fixed_labels"]).read(), IDS)
    assert case.grid("fixed").spacing == (3, 2)
    assert case.grid("fixed").to_index(np.loadtxt(case.files["fixed_landmarks"], delimiter=",")).tolist() == [4, 1]


def test_a_fractional_segmentation_is_no_label_map(tmp_path):
    values = {"SegmentSequence": [tags(SegmentNumber=1)], "SegmentationType": "FRACTIONAL"}
    group = {"SegmentIdentificationSequence": [tags(ReferencedSegmentNumber=1)]}
    fractional = enhanced(positions(EVEN), pixels=STACK.astype("u1"), kind=made.SEG, each=lambda _: group, **values)
    with pytest.raises(Refusal, match="probabilities"):
        read(tmp_path, fractional, labels=True)
