"""What a prediction's file can declare. Each expected value comes from how the file was made."""

import gzip
import io
import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from pytest import approx

from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.runs import Cause
from fidopt.imaging import outputs
from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import from_itk, to_itk
from tests.scoring.references import smooth_field
from tests.scoring.trials import Trial, run_accept
from tests.support import formats
from tests.support.formats import IDS, SLICE, STACK
from tests.support.grids import plain_grid, random_grid

RNG = np.random.default_rng(0)
GRID = random_grid(RNG, 3)
FIELD = smooth_field(RNG, GRID.shape)
POINTS = GRID.to_world(np.moveaxis(np.indices(GRID.shape)[::-1], 0, -1))
TO_RAS = np.array([-1, -1, 1])
LABELS, ORGANS = (STACK // 130 % 3).astype("u1"), {1: "liver", 2: "spleen"}
VOLUME, PLANE = plain_grid(STACK.shape), plain_grid(SLICE.shape, (0.5, 0.25))


def field_file(vectors, shape="XYZ1C", unit="mm", **header):
    affine = nibabel.affines.from_matvec(GRID.index_to_world * TO_RAS[:, None], GRID.origin * TO_RAS)
    values = vectors.transpose(2, 1, 0, 3).astype("f4")
    affine[:3] *= 1000 if unit == "micron" else 1
    image = nibabel.Nifti1Image(values[:, :, :, None] if "1" in shape else values, affine)
    image.header.set_xyzt_units(unit)
    for key, value in ({"intent_code": 1007} | header).items():
        image.header[key] = value
    return {"DVF.nii.gz": gzip.compress(image.to_bytes())}


def niftyreg(vectors, kind):
    return field_file(vectors * TO_RAS, intent_name="NREG_TRANS", intent_p1=kind)


def by_itk(path, volume):
    sitk.WriteImage(to_itk(volume), path)
    return {path.name: path.read_bytes()}


def by_pillow(picture, kind):
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


def accepted(folder, name):
    return sitk.GetArrayFromImage(sitk.ReadImage(folder / name))


def test_each_tools_field_gives_the_same_displacements(tmp_path):
    steps = " ".join("({},{},{})".format(*column) for column in GRID.index_to_world.T * TO_RAS)
    in_ras = ["space: RAS", f"space directions: none {steps}", "kinds: vector domain domain domain"]
    in_ras.append("space origin: ({},{},{})".format(*GRID.origin * TO_RAS))
    swapped = (FIELD * TO_RAS)[..., [1, 2, 0]].astype("f4"), "measurement frame: (0,1,0) (0,0,1) (1,0,0)"
    items = [
        niftyreg(FIELD, 1),
        niftyreg(POINTS + FIELD, 0),
        field_file((POINTS + FIELD) * TO_RAS, intent_name="Mapping"),
        by_itk(tmp_path / "DVF.mha", Volume(FIELD, GRID)),
        by_itk(tmp_path / "DVF.nrrd", Volume(FIELD, GRID)),
        {"DVF.nrrd": formats.nrrd(tmp_path / "a", (FIELD * TO_RAS).astype("f4"), *in_ras).read_bytes()},
        {"DVF.nrrd": formats.nrrd(tmp_path / "a", swapped[0], *in_ras, swapped[1]).read_bytes()},
    ]
    for folder in run_accept(tmp_path, items, "registration", GRID, GRID):
        assert accepted(folder, "DVF.nii.gz") == approx(FIELD, abs=1e-5)


def test_positions_are_converted_block_by_block_for_a_large_image(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_IN_MEMORY_VOXELS", 0)
    (tmp_path / "a.nii.gz").write_bytes(niftyreg(POINTS + FIELD, 0)["DVF.nii.gz"])
    field = outputs.read_field(tmp_path / "a.nii.gz", outputs.Expected(GRID, large=True))
    assert field.voxels[2:5, 1:, 3:4] == approx(FIELD[2:5, 1:, 3:4], abs=1e-5)


def test_a_row_says_which_tools_convention_was_read(tmp_path):
    trial, image, fixed = Trial(tmp_path), Volume(np.zeros(GRID.shape, "u1"), GRID), POINTS[4, 4, 3:6]
    truth = {"fixed": image, "moving": image, "fixed_landmarks": fixed, "moving_landmarks": fixed + FIELD[4, 4, 3:6]}
    trial.add(niftyreg(POINTS + FIELD, 0), **truth)
    trial.add(niftyreg(FIELD * 1e4, 1), **truth)
    good, absurd = trial.rows("registration")
    assert good["tre"] == approx(0, abs=1e-4) and "NiftyReg's deformation" in good["field"]
    assert "holds a displacement of" in absurd["error"]


def test_fields_that_cannot_be_meant_are_named(tmp_path):
    filled = FIELD.copy()
    filled[0, 0, 0] = -1e30
    bare = formats.nrrd(tmp_path / "a", FIELD.astype("f4"), "kinds: vector none none none")
    items = {
        "control points": niftyreg(FIELD, 2),
        "velocity field": niftyreg(FIELD, 4),
        "FSL": field_file(FIELD, "XYZC", intent_code=2006),
        "unit of its vectors is unclear": field_file(FIELD * 1000, unit="micron"),
        "displacement of 1e+30": field_file(filled),
        "declares no spacing": {"DVF.nrrd": bare.read_bytes()},
    }  # fmt: skip
    for said, failure in zip(items, run_accept(tmp_path, items.values(), "registration", GRID, GRID), strict=True):
        assert said in failure.detail
    items = {
        "FSL": field_file(FIELD, "XYZC", intent_code=2006),
        "MRtrix": field_file(FIELD, "XYZC", intent_code=0, descrip="MRtrix version: 3.0.4"),
        "holds a displacement of": field_file(FIELD * 1e5, "XYZC", intent_code=0),
    }
    failures = run_accept(tmp_path / "voxels", items.values(), "registration", GRID, GRID, voxels=True)
    assert [said in failure.detail for said, failure in zip(items, failures, strict=True)] == [True] * 3


def test_images_that_lie_far_apart_may_have_a_long_displacement(tmp_path):
    far = replace(GRID, origin=tuple(np.add(GRID.origin, 5000)))
    (folder,) = run_accept(tmp_path, [field_file(FIELD + 5000)], "registration", GRID, far)
    assert accepted(folder, "DVF.nii.gz") == approx(FIELD + 5000)


def structures(folder):
    """The voxels of each name."""
    ids, names = accepted(folder, "SEG.nii.gz"), json.loads((folder / "terminology.json").read_text())
    return {name.lower(): (ids == int(label)).tolist() for label, name in names.items() if name != "Milz"}


def packed(image):
    return {"SEG.nii.gz": gzip.compress(image.to_bytes())}


def test_each_way_of_saving_a_label_map_gives_the_same_structures(tmp_path):
    swapped, other_names = np.uint8([0, 2, 1])[LABELS], {1: "spleen", 2: "liver"}
    scaled, in_microns = formats.nifti(LABELS.astype(float)), formats.nifti(LABELS, np.diag([-1e3, -1e3, 1e3, 1]))
    scaled.set_data_dtype("i2")
    in_microns.header.set_xyzt_units("micron")
    layers = [(LABELS == 2).astype("u1"), (LABELS == 1).astype("u1")]
    slicer = formats.segmentation_nrrd(tmp_path / "a", layers, [("Spleen", 1, 0), ("Liver", 1, 1)])
    items = [
        packed(scaled),
        packed(in_microns),
        packed(formats.nifti(LABELS * np.float32(1.000015))),
        packed(formats.with_label_table(formats.nifti(swapped), other_names)),
        packed(formats.with_label_table(formats.nifti(LABELS), other_names)) | {"terminology.json": ORGANS},
        packed(formats.nifti(swapped)) | {"dataset.json": {"labels": {"background": 0, "spleen": 1, "liver": 2}}},
        packed(formats.nifti(LABELS)) | {"dataset.json": {"labels": {"background": 0, "Liver": 1, "Milz": 2}}},
        packed(formats.nifti(LABELS)) | {"dataset.json": {"labels": {"spleen": [1, 2], "liver": 2}}},
        by_itk(tmp_path / "SEG.mha", Volume(LABELS, VOLUME)),
        {"SEG.nrrd": slicer.read_bytes()},
        {
            "SEG.tif": tifffile.imwrite(tmp_path / "b", LABELS.astype("u2"), tile=(16, 16))
            or (tmp_path / "b").read_bytes()
        },
    ]
    expected = {name: (label == LABELS).tolist() for label, name in ORGANS.items()}
    folders = run_accept(tmp_path, items, "segmentation", VOLUME, terminology=ORGANS)
    assert [structures(folder) == expected for folder in folders] == [True] * len(items)


def test_pictures_are_taken_pixel_for_pixel(tmp_path):
    items = [{f"SEG.{kind}": by_pillow(formats.with_palette(IDS), kind)} for kind in ("png", "tiff", "bmp", "gif")]
    items.append({"SEG.png": by_pillow(Image.fromarray(IDS.T), "png")})
    *folders, turned = run_accept(tmp_path, items, "segmentation", PLANE, terminology=ORGANS)
    for folder in folders:
        found = from_itk(sitk.ReadImage(folder / "SEG.nii.gz"))
        assert (found.read().tolist(), found.grid) == (IDS.tolist(), PLANE)
    assert "Its size is (6, 8), but (8, 6) is expected" in turned.detail


def test_a_sagittal_slice_may_keep_the_geometry_of_its_original(tmp_path):
    sagittal = np.array([[-1, 0, 0, -5], [0, -0.5, 0, 0], [0, 0, 0.25, 0], [0, 0, 0, 1]])
    items = [packed(formats.nifti(IDS[:, :, None], sagittal))]
    (folder,) = run_accept(tmp_path, items, "segmentation", PLANE, terminology=ORGANS)
    assert accepted(folder, "SEG.nii.gz").tolist() == IDS.tolist()


def test_other_formats_may_neither_name_another_file_nor_be_far_too_large(tmp_path):
    (tmp_path / "other").write_bytes(STACK.tobytes())
    inside = formats.metaimage(tmp_path / "a", STACK, "ElementSpacing = 1 1 1").read_bytes()
    items = [
        ("not in the file itself", "mha", inside.replace(b"LOCAL", str(tmp_path / "other").encode())),
        ("not in the file itself", "nrrd", formats.nrrd(tmp_path / "b", STACK, "data file: ../../other").read_bytes()),
        ("far larger than the image", "mha", inside.replace(b"8 6 5", b"8000 6000 5000")),
        ("far larger than the image", "png", by_pillow(Image.new("L", (999, 999)), "png")),
        ("but the image is 3D", "png", by_pillow(Image.fromarray(IDS), "png")),
        ("not the .tif file", "tif", inside),
    ]
    failures = run_accept(
        tmp_path, [{f"SEG.{end}": data} for _, end, data in items], "segmentation", VOLUME, terminology={}
    )
    for (said, *_), failure in zip(items, failures, strict=True):
        assert said in failure.detail


def test_a_synthetic_image_far_beyond_its_range_fails(tmp_path):
    trial, real = Trial(tmp_path), Volume(np.tile(STACK, (2, 2, 2)).astype("f4"), plain_grid((10, 12, 16)))
    for factor in (10, 1e6):
        trial.add({"SYN.nii.gz": Volume(real.voxels * factor, real.grid)}, image=real, target=real)
    wrong, absurd = trial.rows("synthesis")
    assert wrong["status"] == "ok" and "far beyond" in absurd["error"]


@pytest.mark.parametrize("kind", ["image", "segmentation"])
def test_an_organisers_own_socket_gets_a_files_true_values_and_millimetres(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", SLICE, tile=(16, 16))
    microns = formats.nrrd(tmp_path / "a.nrrd", SLICE, "spacings: 500 250", 'units: "um" "um"')
    sockets = (Socket(slug="out", kind=kind, relative_path="images/out"),)
    interface = Interface(inputs=sockets, outputs=sockets)
    items = [{f"images/out/{path.name}": path.read_bytes()} for path in (tmp_path / "a.tif", microns)]
    images = [
        sitk.ReadImage(each / "images/out/image.mha") for each in run_accept(tmp_path, items, interface=interface)
    ]
    assert [sitk.GetArrayFromImage(image).tolist() for image in images] == [SLICE.tolist()] * 2
    assert images[1].GetSpacing() == (0.5, 0.25)


def test_a_damaged_label_map_in_any_format_fails_only_its_case(tmp_path):
    tifffile.imwrite(tmp_path / "SEG.tif", LABELS, imagej=True, metadata={"axes": "ZYX", "unit": "mm"})
    formats.segmentation_nrrd(tmp_path / "SEG.nrrd", [LABELS % 2] * 2, [("liver", 1, 0), ("spleen", 1, 1)])
    formats.save(formats.enhanced(formats.positions(range(5)), pixels=LABELS), tmp_path / "SEG.dcm")
    formats.with_palette(IDS).save(tmp_path / "SEG.gif")
    by_itk(tmp_path / "SEG.mha", Volume(LABELS, VOLUME))
    rng, items = np.random.default_rng(0), []
    for path in sorted(tmp_path.iterdir()):
        for _ in range(6):
            data = np.fromfile(path, "u1")
            data[rng.integers(0, min(len(data), 900), 2)] = rng.choice(list(b"\0\xff09-. \n"), 2)
            items.append({path.name: data.tobytes()})
    results = run_accept(tmp_path, items, "segmentation", VOLUME, terminology=ORGANS)
    assert {each.cause for each in results if not isinstance(each, Path)} == {Cause.INVALID_OUTPUT}
