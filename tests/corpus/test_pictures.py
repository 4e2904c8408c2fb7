"""What TIFF, PNG, JPEG, BMP and GIF can declare. Each expected value comes from how the file was made."""

import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image

from fidopt.contracts.errors import Refusal
from fidopt.imaging.provided import read_provided
from fidopt.imaging.volumes import open_volume
from tests.support.formats import IDS, SLICE, STACK, with_palette

COLOURS = np.stack([SLICE, SLICE[::-1], SLICE[:, ::-1]], axis=-1)


def read_tiff(tmp_path, voxels, dimension, options=None, **writing):
    tifffile.imwrite(tmp_path / "a.tif", voxels, **writing)
    return read_provided(tmp_path / "a.tif", dimension, **options or {})


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("voxels", "writing"),
    [
        (SLICE, {"tile": (16, 16)}),
        (SLICE.astype("f4") / 7, {"tile": (16, 16), "compression": "lzw", "bigtiff": True}),
        (SLICE.astype("i4") - 900, {"compression": "zstd", "byteorder": ">"}),
        (COLOURS, {"tile": (16, 16), "photometric": "rgb"}),
    ],
)
def test_a_tiff_keeps_its_values_however_it_is_packed(tmp_path, voxels, writing, lazy):
    np.testing.assert_array_equal(read_tiff(tmp_path, voxels, 2, {"lazy": lazy}, **writing).read(), voxels, strict=True)


def test_colour_planes_and_pages_are_told_apart(tmp_path):
    planes = read_tiff(tmp_path, np.moveaxis(COLOURS, -1, 0), 2, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(planes.read(), COLOURS)
    with tifffile.TiffWriter(tmp_path / "pages.tif") as pages:
        for page in STACK:
            pages.write(page)
    np.testing.assert_array_equal(read_provided(tmp_path / "pages.tif", 3).read(), STACK)
    with pytest.raises(Refusal, match="5 pages"):
        read_provided(tmp_path / "pages.tif", 2)


OME_SIZES = {"PhysicalSizeX": 500, "PhysicalSizeY": 250, "PhysicalSizeZ": 2, "PhysicalSizeZUnit": "mm"}


@pytest.mark.parametrize(
    "writing",
    [
        {"ome": True, "metadata": {"axes": "ZYX"} | OME_SIZES},
        {
            "imagej": True,
            "resolution": (1 / 500, 1 / 250),
            "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 2e3},
        },
        {
            "imagej": True,
            "resolution": (2, 4),
            "metadata": {"axes": "ZYX", "unit": "mm", "zunit": "cm", "spacing": 0.2},
        },
    ],
)
def test_a_microscopes_voxel_size_is_read(tmp_path, writing):
    volume = read_tiff(tmp_path, STACK, 3, **writing)
    assert (volume.grid.spacing, volume.no_spacing) == (pytest.approx((0.5, 0.25, 2)), None)
    np.testing.assert_array_equal(volume.read(), STACK)


@pytest.mark.parametrize(
    ("writing", "expected"),
    [
        ({"resolution": (20000, 40000), "resolutionunit": "centimeter"}, (0.5, 0.25)),
        ({"description": "Aperio Image Library v12\n8x6|AppMag = 20|MPP = 0.499", "metadata": None}, (0.499, 0.499)),
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "\\u00B5m"}}, (0.5, 0.25)),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (28.35, 28.35), "resolutionunit": "centimeter"}, None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
        ({"ome": True}, None),
    ],
)
def test_a_resolution_counts_unless_it_is_about_printing(tmp_path, writing, expected):
    picture = read_tiff(tmp_path, SLICE, 2, {"unit": "µm"}, **writing)
    assert (None if picture.no_spacing else picture.grid.spacing) == (expected and pytest.approx(expected))


def test_a_stack_without_a_slice_distance_takes_the_descriptors_spacing_and_says_if_it_differs(tmp_path):
    writing = {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "unit": "mm"}}
    assert "distance between its slices" in read_tiff(tmp_path, STACK, 3, **writing).no_spacing
    assert read_tiff(tmp_path, STACK, 3, {"spacing": (0.5, 0.25, 3)}, **writing).warnings == ()
    other = read_tiff(tmp_path, STACK, 3, {"spacing": (1, 1, 3)}, **writing)
    assert other.grid.spacing == (1, 1, 3) and "0.5 × 0.25 × ?" in other.warnings[0]


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "ZCYX"), ("ome", "ZCYX"), ("ome", "CZYX")])
def test_a_hyperstacks_channels_are_not_slices(tmp_path, kind, axes):
    voxels = np.stack([STACK, STACK + 1], axis=axes.index("C"))
    volume = read_tiff(tmp_path, voxels, 3, metadata={"axes": axes}, **{kind: True})
    np.testing.assert_array_equal(volume.read(), np.stack([STACK, STACK + 1], axis=-1))


@pytest.mark.parametrize(
    ("voxels", "axes", "said"),
    [
        (STACK, "TYX", "5 time points"),
        (np.stack([STACK] * 2), "TZYX", "2 time points"),
        (STACK, "CYX", "5 channels and no z axis"),
        (np.zeros((2, 3, 4, 6, 8), "u1"), "TZCYX", "2 time points and 4 channels"),
    ],
)
def test_other_axes_are_never_taken_for_z(tmp_path, voxels, axes, said):
    with pytest.raises(Refusal, match=said):
        read_tiff(tmp_path, voxels, 3, imagej=True, metadata={"axes": axes})


def test_a_pyramid_gives_its_finest_level_and_several_images_are_refused(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as slide:
        slide.write(SLICE, subifds=1)
        slide.write(SLICE[::2, ::2], subfiletype=1)
        slide.write(SLICE[:2], metadata={"Name": "label"})
    with tifffile.TiffWriter(tmp_path / "b.tif") as slide:
        slide.write(SLICE, metadata=None)
        slide.write(SLICE[::2, ::2], subfiletype=1, metadata=None)
    for name in ("a.ome.tif", "b.tif"):
        np.testing.assert_array_equal(read_provided(tmp_path / name, 2).read(), SLICE)
    with tifffile.TiffWriter(tmp_path / "c.ome.tif") as positions:
        positions.write(SLICE)
        positions.write(SLICE)
    with pytest.raises(Refusal, match="2 separate images"):
        read_provided(tmp_path / "c.ome.tif", 3)


@pytest.mark.parametrize("writing", [{"metadata": None}, {"imagej": True}, {"ome": True, "metadata": {"axes": "ZYX"}}])
def test_a_stack_that_is_cut_short_is_never_read_as_a_thinner_one(tmp_path, writing):
    tifffile.imwrite(path := tmp_path / "a.tif", np.tile(STACK, (1, 9, 9)), **writing)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(Refusal, match="Get the whole file"):
        read_provided(path, 3)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_turned_as_pillow_turns_it(tmp_path, orientation):
    picture = read_tiff(tmp_path, SLICE, 2, extratags=[(274, "H", 1, orientation)], compression="zlib")
    np.testing.assert_array_equal(picture.read(), Image.open(tmp_path / "a.tif"))
    assert "Orientation" in picture.warnings[0]


def build_labels(provider, name, truth):
    provider.image("a/image.png", SLICE)
    provider.describe({"image": "image.png", "labels": name}, dimension=2, unit="px", truth={"labels": truth})
    return open_volume(provider.build().cases[0].files["labels"]).read()


@pytest.mark.parametrize("ending", ["tif", "bmp", "gif", "png"])
def test_a_palette_gives_the_ids_that_the_descriptor_names(provider, ending):
    path = provider.place(f"a/labels.{ending}")
    with_palette(IDS).save(path)
    np.testing.assert_array_equal(build_labels(provider, path.name, {"1": "a", "2": "b"}), IDS)
    colours = read_provided(path, 2).read()
    np.testing.assert_array_equal(colours > 0, np.array([[0, 0, 0], [1, 0, 0], [0, 0, 1]])[IDS])
    with_palette(IDS, np.repeat([0, 128, 255], 3).tolist()).save(path)
    np.testing.assert_array_equal(build_labels(provider, path.name, {"1": "a", "2": "b"}), IDS)
    np.testing.assert_array_equal(
        build_labels(provider, path.name, {"128": "a", "255": "b"}), np.take([0, 128, 255], IDS)
    )


@pytest.mark.parametrize(("ending", "label"), [*itertools.product(["tif", "bmp", "png"], [1, 255]), ("gif", 255)])
def test_a_mask_of_one_bit_is_read(provider, ending, label):
    Image.fromarray(IDS == 1).save(provider.place(f"a/labels.{ending}"))
    np.testing.assert_array_equal(build_labels(provider, f"labels.{ending}", {str(label): "a"}), label * (IDS == 1))


def test_a_mask_that_tifffile_calls_white_on_black_keeps_its_bits(provider):
    tifffile.imwrite(provider.place("a/labels.tif"), IDS == 1, photometric="miniswhite")
    np.testing.assert_array_equal(build_labels(provider, "labels.tif", {"1": "a"}), IDS == 1)


def test_a_picture_is_known_by_its_content_and_found_with_any_ending(provider):
    for case, ending in (("a", "PNG"), ("b", "png")):
        Image.fromarray(IDS + ord(case)).save(provider.place(f"images/{case}.{ending}"), "BMP")
        Image.fromarray(IDS).save(provider.place(f"masks/{case}.{ending}"), "PNG")
    provider.describe({"image": "images/{case}.png", "labels": "masks/{case}.png"}, dimension=2, unit="px")
    assert [open_volume(case.files["image"]).read().min() for case in provider.build().cases] == [97, 98]


def test_what_would_be_a_guess_is_refused(tmp_path):
    (exif := Image.Exif())[0x0112] = 3
    picture = Image.fromarray(IDS)
    picture.save(tmp_path / "turned.png", exif=exif)
    picture.save(tmp_path / "film.gif", save_all=True, append_images=[Image.fromarray(IDS + 9)])
    picture.save(tmp_path / "lossy.png", "JPEG")
    picture.save(tmp_path / "lossy.tif", compression="jpeg")
    for name, said in {"turned.png": "EXIF", "film.gif": "2 frames", "lossy.png": "JPEG", "lossy.tif": "JPEG"}.items():
        with pytest.raises(Refusal, match=said):
            read_provided(tmp_path / name, 2, labels=True)
