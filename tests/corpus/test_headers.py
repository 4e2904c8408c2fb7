"""What NIfTI, Analyze, NRRD, MetaImage and OME-Zarr can declare. Expected values come from how each file was made."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import zarr

from fidopt.contracts.errors import Refusal
from fidopt.imaging.provided import read_provided
from fidopt.imaging.volumes import open_volume
from tests.support.formats import SLICE, STACK, metaimage, nifti, nrrd, segmentation_nrrd, with_label_table

SPACE = ("space: left-posterior-superior", "space origin: (1000,2000,3000)")
STEPS = "space directions: (500,0,0) (0,250,0) (0,0,2000)"
SERIES = np.stack([STACK, STACK + 1])
LIVER, SPLEEN = np.zeros((2, *STACK.shape), "u1")
LIVER[1:3, 1:3, 2:5], SPLEEN[2:4, 3:5, 3:7] = 1, 1
ORGANS = {"1": "liver", "2": "spleen"}


def store(path, voxels, axes, scale=None, version="0.4", **more):
    zarr.create_array(path / "0", data=voxels, zarr_format=2)
    level = {"path": "0"} | ({"coordinateTransformations": [{"type": "scale", "scale": scale}]} if scale else {})
    multiscale = {"version": version, "datasets": [level]} | ({"axes": axes} if axes else {}) | more
    zarr.open_group(path, zarr_format=2).attrs["multiscales"] = [multiscale]
    return path


def in_space(*units):
    return [
        {"name": name, "type": "space"} | ({"unit": unit} if unit else {})
        for name, unit in zip("zyx", units, strict=True)
    ]


def in_microns(path):
    image = nifti(STACK, np.diag([-500.0, -250, 2000, 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path)
    return path


def analyze(path, unit=b"um", slope=1):
    image = nibabel.Spm99AnalyzeImage(STACK.T.astype("i2"), np.diag([-500.0, 250, 2000, 1]))
    image.header["vox_units"], image.header["scl_slope"] = unit, slope
    image.to_filename(path)
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda at: nrrd(at / "a.nrrd", STACK, *SPACE, STEPS, 'space units: "microns" "microns" "microns"'),
        lambda at: nrrd(at / "a.NRRD", STACK, "spacings: 0.05 250 0.002", 'units: "cm" "µm" "m"'),
        lambda at: nrrd(at / "a.nrrd", STACK, "axis mins: 0 0 0", "axis maxs: 4 1.5 8", "centerings: cell cell node"),
        lambda at: metaimage(at / "a.MHA", STACK, "ElementSpacing = 500 250 2000", "DistanceUnits = um"),
        lambda at: metaimage(at / "a.mha", STACK, "ElementSize = 0.5 0.25 2"),
        lambda at: in_microns(at / "a.NII.GZ"),
        lambda at: in_microns(at / "a.img.gz"),
        lambda at: analyze(at / "a.hdr"),
        lambda at: store(at / "a.zarr", STACK, in_space("millimeter", "micrometer", "angstrom"), [2, 250, 5e6]),
    ],
)
def test_every_way_of_declaring_a_voxel_size(tmp_path, write):
    volume = read_provided(write(tmp_path), 3)
    assert (volume.grid.spacing, volume.no_spacing) == (pytest.approx((0.5, 0.25, 2)), None)
    np.testing.assert_array_equal(volume.read(), STACK)


def test_an_nrrds_origin_is_converted_too_and_an_unknown_unit_refused(tmp_path):
    lines = ("space: right-anterior-superior", SPACE[1], STEPS)
    grid = read_provided(nrrd(tmp_path / "a.nrrd", STACK, *lines, 'space units: "um" "um" "um"'), 3).grid
    assert grid.to_world(np.array([2, 4, 1])) == pytest.approx([-2, -3, 5])
    with pytest.raises(Refusal, match='"furlong"'):
        read_provided(nrrd(tmp_path / "a.nrrd", STACK, *lines, 'space units: "furlong" "um" "um"'), 3)


def without_geometry(path, spacing):
    path.write_bytes(
        (data := nibabel.Nifti1Image(STACK.T, None).to_bytes())[:80] + np.float32(spacing).tobytes() + data[92:]
    )
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda at: nrrd(at / "a.nrrd", STACK),
        lambda at: nrrd(at / "a.nrrd", STACK, "spacings: 0.5 0.25 nan"),
        lambda at: nrrd(at / "a.nrrd", STACK, "spacings: 1 1 1", 'units: "pixel" "pixel" "pixel"'),
        lambda at: metaimage(at / "a.mha", STACK),
        lambda at: without_geometry(at / "a.nii", [0.5, 0.25, 0]),
        lambda at: store(at / "a.zarr", STACK, in_space(None, None, None), [1, 1, 1]),
        lambda at: store(at / "a.zarr", STACK, in_space(None, "micrometer", "micrometer"), [1, 250, 500]),
        lambda at: store(at / "a.zarr", STACK, ["z", "y", "x"], version="0.3"),
        lambda at: store(at / "a.zarr", STACK[None, None], None, version="0.2"),
    ],
)
def test_a_missing_spacing_is_never_taken_as_one_millimetre(provider, write):
    image = write(provider.place("a/labels.nrrd").parent)
    nrrd(provider.place("a/labels.nrrd"), LIVER)
    layout = {"image": image.name, "labels": "labels.nrrd"}
    provider.describe(layout)
    assert 'Give it as "source.spacing"' in provider.refusal()
    provider.describe(layout, {"spacing": [0.5, 0.25, 2]})
    assert provider.build().cases[0].grid("labels").spacing == pytest.approx((0.5, 0.25, 2))


def test_a_spacing_that_may_be_only_a_default_is_warned_of(tmp_path):
    bare = without_geometry(tmp_path / "a.nii", [1, 1, 1])
    assert "only a default" in read_provided(bare, 3).warnings[0]
    assert read_provided(bare, 3, spacing=(2, 2, 3)).grid.spacing == (2, 2, 3)
    assert "no unit" in read_provided(store(tmp_path / "a.zarr", STACK, in_space("", "", ""), [2, 2, 3]), 3).warnings[0]
    sitk.WriteImage(sitk.GetImageFromArray(SLICE), tmp_path / "b.nii")
    assert "taken as µm" in read_provided(tmp_path / "b.nii", 2, unit="µm").warnings[0]


@pytest.mark.parametrize(
    "write",
    [
        lambda at: nrrd(at / "a.nrrd", STACK, "kinds: space space time", "spacings: 1 1 1"),
        lambda at: nrrd(at / "a.nrrd", SERIES, "kinds: space space space time", "spacings: 1 1 1 1"),
        lambda at: nrrd(at / "a.seq.nrrd", SERIES, "kinds: space space space list", "axis 3 index type:=numeric"),
        lambda at: metaimage(at / "a.mha", SERIES, "ElementSpacing = 1 1 1 1"),
        lambda at: nibabel.save(nibabel.AnalyzeImage(SERIES.T.astype("i2"), None), at / "a.hdr") or at / "a.hdr",
        lambda at: nibabel.save(nifti(SERIES), at / "a.nii") or at / "a.nii",
        lambda at: store(at / "a.zarr", SERIES, [{"name": "t", "type": "time"}, *in_space("", "", "")], [1, 1, 1, 1]),
    ],
)
def test_a_time_series_is_refused_as_one(tmp_path, write):
    with pytest.raises(Refusal, match=r"time (series|points)"):
        read_provided(write(tmp_path), 3)


def test_a_fourth_axis_holds_the_channels_that_a_descriptor_names(tmp_path):
    volume = read_provided(metaimage(tmp_path / "a.mha", SERIES, "ElementSpacing = 1 2 3 4"), 3, channels=True)
    np.testing.assert_array_equal(volume.read(), np.moveaxis(SERIES, 0, -1))
    assert volume.grid.spacing == (1, 2, 3)


def test_scale_factors_and_orientations_that_itk_ignores(tmp_path):
    lines = ("ElementToIntensityFunctionSlope = 2", "ElementToIntensityFunctionOffset = -1024")
    volume = read_provided(metaimage(tmp_path / "a.mha", STACK, *lines, "AnatomicalOrientation = ASL"), 3)
    np.testing.assert_array_equal(volume.read(), STACK * 2.0 - 1024)
    # ITK writes both the matrix and the letters.
    sitk.WriteImage(sitk.DICOMOrient(sitk.Image(2, 2, 2, sitk.sitkUInt8), "PIR"), tmp_path / "b.mha")
    assert b"AnatomicalOrientation = ASL" in (tmp_path / "b.mha").read_bytes()
    assert volume.grid.direction == sitk.ReadImage(tmp_path / "b.mha").GetDirection()
    scaled = read_provided(analyze(tmp_path / "c.img", slope=0.5), 3)
    np.testing.assert_array_equal(scaled.read().T, nibabel.load(tmp_path / "c.img").get_fdata())
    assert "which side is left" in scaled.warnings[0]


def test_a_nifti_pair_gets_the_checks_of_a_single_file(tmp_path):
    nibabel.save(nifti(np.full((2, 2, 2), np.nan, "f4")), tmp_path / "a.hdr")
    with pytest.raises(Refusal, match="NaN"):
        read_provided(tmp_path / "a.hdr", 3)


@pytest.mark.parametrize("shape", [(6, 8), (1, 6, 8)])
def test_a_tilted_nifti_slice_keeps_its_pixel_size_in_2d(tmp_path, shape):
    tilt = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(x=0.5) * [2, 3, 4])
    nibabel.save(nifti(SLICE.reshape(shape), tilt), tmp_path / "a.nii")
    assert read_provided(tmp_path / "a.nii", 2).grid.spacing == pytest.approx((2, 3))


def test_bioformats2raws_layout_is_read_and_several_images_are_named(tmp_path):
    root, axes = tmp_path / "a.ome.zarr", in_space(*["millimeter"] * 3)
    zarr.open_group(root, zarr_format=2).attrs["bioformats2raw.layout"] = 3
    store(root / "0", STACK, axes, [2, 1, 1])
    store(root / "1", STACK[:1], axes, [2, 1, 1], name="macro image")
    np.testing.assert_array_equal(read_provided(root, 3).read(), STACK)
    store(root / "2", STACK, axes, [2, 1, 1])
    with pytest.raises(Refusal, match=r"2 images.*a.ome.zarr/0"):
        read_provided(root, 3)
    with pytest.raises(Refusal, match='without the "multiscales"'):
        read_provided(root / "0" / "0", 3)
    zarr.open_group(root, zarr_format=2).attrs["plate"] = {}
    with pytest.raises(Refusal, match="plate"):
        read_provided(root, 3)


def test_a_stores_anatomical_orientation_is_used_or_warned_of(tmp_path):
    def oriented(*sides):
        axes = [
            axis | {"orientation": {"value": side}} for axis, side in zip(in_space(*["meter"] * 3), sides, strict=True)
        ]
        return read_provided(store(tmp_path / f"{sides[0]}.zarr", STACK, axes, [1, 1, 1]), 3)

    sagittal = oriented("left-to-right", "superior-to-inferior", "anterior-to-posterior")
    assert sagittal.grid.axes.T.tolist() == [[0, 1, 0], [0, 0, -1], [-1, 0, 0]]
    assert "not used" in oriented("rostral-to-caudal", "dorsal-to-ventral", "left-to-right").warnings[0]


def test_another_format_builds_with_a_warning(provider):
    provider.image("a/image.vtk", STACK)
    provider.image("a/labels.nii", LIVER)
    provider.describe({"image": "image.vtk", "labels": "labels.nii"})
    np.testing.assert_array_equal(open_volume(provider.build().cases[0].files["image"]).read(), STACK)
    assert "(VTK) is read by SimpleITK alone" in provider.warnings


def describe_labels(provider, name, **truth):
    provider.image("a/image.nii", STACK)
    provider.describe({"image": "image.nii", "labels": name}, truth={"labels": ORGANS} | truth)


def built_labels(provider):
    return open_volume(provider.build().cases[0].files["labels"]).read()


@pytest.mark.parametrize(
    ("layers", "segments", "origin"),
    [
        ([2 * LIVER + SPLEEN], [("Spleen", 1, 0), ("Liver", 2, 0)], (0, 0, 0)),
        ([SPLEEN, LIVER], [("spleen", 1, 0), ("liver", 1, 1)], (0, 0, 0)),
        ([SPLEEN, LIVER], [("spleen",), ("liver",)], (0, 0, 0)),
        ([(9 * LIVER + SPLEEN)[1:4, 1:, 2:]], [("liver", 9, 0), ("spleen", 1, 0)], (2, 1, 1)),
        ([LIVER + 2 * SPLEEN], [("Segment_1", 1, 0), ("Segment_2", 2, 0)], (0, 0, 0)),
    ],
)
def test_slicers_segments_get_the_descriptors_ids(provider, layers, segments, origin):
    segmentation_nrrd(provider.place("a/labels.seg.nrrd"), layers, segments, origin)
    describe_labels(provider, "labels.seg.nrrd")
    np.testing.assert_array_equal(built_labels(provider), LIVER + 2 * SPLEEN)
    assert "truth.labels" not in provider.warnings


def test_segments_whose_names_do_not_meet_are_named(provider):
    path = provider.place("a/labels.seg.nrrd")
    describe_labels(provider, path.name)
    segmentation_nrrd(path, [LIVER + 2 * SPLEEN], [("liver", 1, 0), ("Milz", 2, 0)])
    np.testing.assert_array_equal(built_labels(provider), LIVER + 2 * SPLEEN)
    assert '"Milz" as "spleen"' in provider.warnings
    segmentation_nrrd(path, [2 * LIVER + SPLEEN], [("liver", 2, 0), ("Milz", 1, 0)])
    assert 'the id 1, which belongs to "liver"' in provider.refusal()


def test_two_sides_segments_meet_by_name_though_the_descriptor_names_none(provider):
    for side, (liver, spleen) in {"fixed": (1, 2), "moving": (2, 1)}.items():
        provider.image(f"a/{side}.nii", STACK + liver)
        segments = [("liver", liver, 0), ("spleen", spleen, 0)]
        segmentation_nrrd(provider.place(f"a/{side}.nrrd"), [liver * LIVER + spleen * SPLEEN], segments)
    provider.describe(
        {s + k: f"{s}.{e}" for s in ("fixed", "moving") for k, e in {"": "nii", "_labels": "nrrd"}.items()}
    )
    np.testing.assert_array_equal(
        open_volume(provider.build().cases[0].files["moving_labels"]).read(), LIVER + 2 * SPLEEN
    )


def test_a_nifti_label_table_names_the_ids(provider):
    image = with_label_table(nifti(5 * LIVER + SPLEEN), {1: "spleen", 2: "kidney_right", 5: "liver"})
    image.to_filename(provider.place("a/labels.nii.gz"))
    describe_labels(provider, "labels.nii.gz")
    np.testing.assert_array_equal(built_labels(provider), LIVER + 2 * SPLEEN)


@pytest.mark.parametrize("stored", ["i2", "u1", "i4"])
def test_labels_that_a_scale_factor_moved_are_whole_again_but_probabilities_are_not(provider, stored):
    ids = LIVER + 100.0 * SPLEEN
    describe_labels(provider, "labels.nii", labels={"1": "liver", "100": "spleen"})
    (image := nifti(ids)).set_data_dtype(stored)
    image.to_filename(path := provider.place("a/labels.nii"))
    assert not np.array_equal(nibabel.load(path).get_fdata().T, ids)
    np.testing.assert_array_equal(built_labels(provider), ids)
    (image := nifti(LIVER + 0.6 * SPLEEN)).set_data_dtype(stored)
    image.to_filename(path)
    assert "not whole numbers" in provider.refusal()


def test_labels_saved_without_their_images_geometry_are_told_so(provider):
    nifti(LIVER, np.eye(4)).to_filename(provider.place("a/labels.nii"))
    describe_labels(provider, "labels.nii")
    assert "save it with the image's geometry" in (refusal := provider.refusal()) and "its origin" not in refusal
