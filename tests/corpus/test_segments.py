"""Label maps as clinics hold them: RTSTRUCT, DICOM SEG, folders of masks and Slicer's layers, which may overlap."""

import numpy as np
import pytest
import SimpleITK as sitk
from skimage.measure import points_in_poly

from fidopt.contracts.errors import Refusal
from fidopt.corpus.drafts import draft_descriptor
from fidopt.imaging.label_maps import overlaps_among
from fidopt.imaging.provided import read_provided
from fidopt.imaging.volumes import open_volume
from fidopt.local.score import score_predictions
from tests.support import formats
from tests.support.formats import STACK, tags
from tests.support.grids import random_grid

BODY, ORGAN, TUMOUR = np.zeros((3, *STACK.shape), "u1")
BODY[:, 1:, 1:], ORGAN[1:4, 2:5, 2:6], TUMOUR[2:, 3:, 4:7] = 1, 1, 1


def by_itk(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def masks_of(dataset):
    labels, names = open_volume(dataset.cases[0].files["labels"]).read(), dataset.descriptor.truth.labels
    overlaps = overlaps_among(np.unique(labels).tolist(), names)
    return {one: np.isin(labels, [one, *(each for each, own in overlaps.items() if one in own)]) for one in names}


def describe_real(provider, folder, name, labels):
    provider.place("a/image").symlink_to(folder / "image")
    provider.place("a/labels.dcm").symlink_to(folder / name)
    provider.describe({"image": "image", "labels": "labels.dcm"}, truth={"labels": labels})


def test_a_real_rtstruct_gives_its_publishers_mask(provider, real_data):
    describe_real(provider, real_data / "rtstruct", "RS.dcm", {"3": "tumour"})
    assert 'None of its structures ("GTV_Mass_MR_T1")' in provider.refusal()
    provider.edit(truth={"labels": {"3": "gtv_mass_mr_t1"}})
    np.testing.assert_array_equal(masks_of(provider.build())[3], by_itk(real_data / "rtstruct/mask.nii.gz"))


@pytest.mark.parametrize(
    ("file", "names"),
    [("liver", ["liver"]), ("partial_overlaps", ["green", "orange", "purple", "light blue", "dark blue"])],
)
def test_a_real_dicom_seg_gives_each_of_its_masks(provider, real_data, file, names):
    describe_real(provider, real_data / "dicom_seg", f"{file}.dcm", {str(9 - n): name for n, name in enumerate(names)})
    for label, mask in masks_of(provider.build()).items():
        np.testing.assert_array_equal(mask, by_itk(real_data / f"dicom_seg/masks/{file}_{10 - label}.nii.gz"))


def rtstruct(path, structures):
    dataset = formats.dicom(STACK[0], "481.3")
    del dataset.PixelData, dataset.Rows
    dataset.StructureSetROISequence = [tags(ROINumber=40 - n, ROIName=name) for n, name in enumerate(structures)]
    dataset.ROIContourSequence = [
        tags(
            ReferencedROINumber=40 - n,
            ContourSequence=[
                tags(
                    ContourGeometricType="CLOSED_PLANAR" if len(each) > 1 else "POINT",
                    ContourData=each.round(6).ravel().tolist(),
                )
                for each in contours
            ],
        )
        for n, contours in enumerate(structures.values())
    ]
    return formats.save(dataset, path)


@pytest.mark.parametrize("axis", range(3))
def test_contours_with_holes_on_an_oblique_series(tmp_path, random, axis):
    grid, angles = random_grid(random, 3, (20, 30)), np.linspace(0, 2 * np.pi, 17, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    # The outer one is not convex and leaves the image. The innermost is an island in the hole.
    polygons = [9.3 + ring * random.uniform(*radii, (17, 1)) for radii in ((8, 13), (5, 7), (1, 3))]
    contours = [grid.to_world(np.insert(each, axis, 4, axis=1)) for each in polygons]
    path = rtstruct(tmp_path / "a.dcm", {"ring": contours, "isocentre": [contours[0][:1]]})
    found = read_provided(path, 3, labels=True, onto=grid)
    indices = np.moveaxis(np.indices(grid.shape)[::-1], 0, -1)
    inside = sum(points_in_poly(np.delete(indices, axis, axis=-1).reshape(-1, 2), each) for each in polygons) % 2
    np.testing.assert_array_equal(found.read(), inside.reshape(grid.shape) * (indices[..., axis] == 4))
    assert [each.name for each in found.segments] == ["ring"]
    between = [grid.to_world(np.insert(polygons[0], axis, 4.5, axis=1))]
    with pytest.raises(Refusal, match="do not lie on the image's slices"):
        read_provided(rtstruct(path, {"ring": between}), 3, labels=True, onto=grid)


def outline(mask):
    """The contours of a box."""
    (z0, y0, x0), (z1, y1, x1) = np.argwhere(mask)[[0, -1]]
    corners = [(x0 - 0.5, y0 - 0.5), (x1 + 0.5, y0 - 0.5), (x1 + 0.5, y1 + 0.5), (x0 - 0.5, y1 + 0.5)]
    return [np.insert(np.array(corners), 2, z, axis=1) for z in range(z0, z1 + 1)]


def write(provider, stem, kind, masks):
    if kind == "dcm":
        return rtstruct(provider.place(f"{stem}.dcm"), {name: outline(mask) for name, mask in masks.items()})
    if kind == "nrrd":
        segments = [(name, 1, layer) for layer, name in enumerate(masks)]
        return formats.segmentation_nrrd(provider.place(f"{stem}.seg.nrrd"), list(masks.values()), segments)
    for name, mask in masks.items():
        provider.image(f"{stem}/{name}.nii.gz", 255 * mask)
    return provider.folder / stem


@pytest.mark.parametrize(("truth", "predicted"), [("dcm", "masks"), ("masks", "nrrd"), ("nrrd", "dcm")])
def test_structures_that_overlap_are_scored_one_by_one(provider, monkeypatch, truth, predicted):
    monkeypatch.setenv("FIDOPT_RUNTIME", "process")
    provider.image("cases/a/image.nii", STACK)
    path = write(provider, "cases/a/labels", truth, {"Tumour": TUMOUR, "BODY": BODY, "organ": ORGAN})
    provider.describe({"image": "image.nii", "labels": path.name}, truth={"labels": {"1": "organ", "2": "tumour"}})
    dataset = provider.build(provider.folder / "cases")
    assert '"BODY"' in provider.warnings and "No test case holds" not in provider.warnings
    write(provider, "out/a", predicted, {"couch": BODY, "organ": ORGAN, "tumour": (smaller := TUMOUR & ORGAN)})
    scores = score_predictions("mine", dataset, provider.folder / "out").rows.case["a"]["structures"]
    expected = {"organ": 1, "tumour": pytest.approx(2 * smaller.sum() / (smaller.sum() + TUMOUR.sum()))}
    assert {name: each["dice"] for name, each in scores.items()} == expected


def test_a_folder_of_label_maps_and_overlaps_in_a_registration_are_refused(provider):
    provider.image("a/image.nii", STACK)
    write(provider, "a/labels", "masks", {"organ": ORGAN, "tumour": TUMOUR})
    sides = {
        f"{side}{kind}": name
        for side in ("fixed", "moving")
        for kind, name in (("", "image.nii"), ("_labels", "labels"))
    }
    provider.describe(sides, truth={"labels": {"1": "organ", "2": "tumour"}})
    assert '"organ" and "tumour" overlap' in provider.refusal()
    provider.image("a/labels/tumour.nii.gz", ORGAN + TUMOUR)
    assert "tumour.nii.gz: It holds several ids" in provider.refusal()


@pytest.mark.parametrize(("kind", "stem"), [("dcm", "RS"), ("masks", "segmentations")])
def test_a_draft_lists_the_structures(provider, kind, stem):
    for number in (1, 2):
        provider.image(f"p{number}/ct.nii.gz", STACK + number)
        write(provider, f"p{number}/{stem}", kind, {"organ": ORGAN, "tumour": TUMOUR})
    draft_descriptor(provider.folder, provider.folder)
    assert provider.build().descriptor.truth.labels == {1: "organ", 2: "tumour"}


def test_another_name_needs_the_files_again(provider):
    provider.image("cases/a/image.nii", STACK)
    write(provider, "cases/a/labels", "dcm", {"GTV": TUMOUR, "CTV": ORGAN})
    provider.describe({"image": "image.nii", "labels": "labels.dcm"}, truth={"labels": {"1": "GTV"}})
    provider.build(provider.folder / "cases")
    provider.edit(truth={"labels": {"1": "CTV"}})
    assert "other cases or files" in provider.refusal(source=None)
