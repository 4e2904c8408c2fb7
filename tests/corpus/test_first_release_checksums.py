"""Files that the first release built rightly build with the same checksums today."""

import json

import nibabel
import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image

from tests.support import formats as made
from tests.support.formats import IDS, OBLIQUE, SLICE, STACK, dicom, enhanced, positions, save, series
from tests.support.releases import first_release  # noqa: F401

BUILD = """
from pathlib import Path
from fidopt.corpus.build import build_dataset
built = {Path(folder).name: build_dataset(folder, Path(source), nifti=True) for folder, source in given}
answer = {name: [case.identity for case in dataset.cases] for name, dataset in built.items()}
"""
COLOURS = np.stack([SLICE % 251, SLICE % 241, SLICE % 239], axis=-1).astype("u1")
FLAT, PIXELS = {"dimension": 2}, {"dimension": 2, "unit": "px"}


def by_itk(voxels):
    def write(path):
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing((0.7, 0.3, 2.1)[: voxels.ndim])
        image.SetOrigin((-91.3, 12.7, 1000.1)[: voxels.ndim])
        sitk.WriteImage(image, path)

    return write


def file(dataset):
    return lambda path: save(dataset, path)


def by_tifffile(voxels, **options):
    return lambda path: tifffile.imwrite(path, voxels, **options)


ROUNDED = [0.999391, 0.0348995, 0, -0.0342, 0.979, -0.200967]
RESCALED = {"RescaleSlope": 1, "RescaleIntercept": -1024}
IMAGES = {
    "ct": (lambda path: series(path, orientation=OBLIQUE, BitsStored=12, **RESCALED), {}),
    "ct16": (lambda path: series(path, orientation=ROUNDED, SpacingBetweenSlices=-2, **RESCALED), {}),
    "pet": (
        lambda path: series(path, kind="128", each=lambda n: {"RescaleSlope": 1 + n / 3, "RescaleIntercept": 0}),
        {},
    ),
    "enhanced.dcm": (file(enhanced(positions((8, 6, 4, 2, 0), OBLIQUE), OBLIQUE)), {}),
    "itk.dcm": (by_itk(STACK), {}),
    "xray.dcm": (
        file(dicom(SLICE, made.DX, ImagerPixelSpacing=[0.14, 0.15], PhotometricInterpretation="MONOCHROME1")),
        FLAT,
    ),
    "colour.dcm": (file(dicom(COLOURS, made.ULTRASOUND, colour=True)), PIXELS),
    "pair.hdr": (by_itk(STACK), {}),
    "analyze.hdr": (
        lambda path: nibabel.AnalyzeImage(STACK.T.astype("i2"), np.diag([-2, 3, 4, 1])).to_filename(path),
        {},
    ),
    "a.nrrd": (by_itk(STACK), {}),
    "a.mhd": (by_itk(STACK), {}),
    "a.vtk": (by_itk(STACK), {}),
    "slice.nii": (by_itk(STACK[:1]), FLAT),
    "microns.mha": (by_itk(SLICE), FLAT | {"unit": "µm"}),
    "stack.tif": (by_itk(STACK), {"spacing": [0.7, 0.3, 2.1]}),
    "ome.tif": (
        by_tifffile(SLICE, ome=True, metadata={"PhysicalSizeX": 333.33, "PhysicalSizeY": 500}),
        FLAT | {"spacing": [0.3333, 0.5]},
    ),
    "tiled.tif": (by_tifffile(COLOURS, tile=(16, 16)), PIXELS),
    "jpeg.tif": (by_tifffile(COLOURS, tile=(16, 16), compression="jpeg"), PIXELS),
    "flipped.tif": (by_tifffile(SLICE, extratags=[(274, "H", 1, 4)]), PIXELS),
    "palette.tif": (made.with_palette(IDS).save, PIXELS),
    "palette.bmp": (made.with_palette(IDS).save, PIXELS),
    "bits.tif": (Image.fromarray(IDS == 1).save, PIXELS),
    "a.png": (Image.fromarray(SLICE).save, PIXELS),
    "a.jpg": (Image.fromarray(COLOURS).save, PIXELS),
    "a.bmp": (Image.fromarray(COLOURS).save, PIXELS),
}
LABELS = {
    "palette.png": made.with_palette(IDS, [0, 0, 0, 9, 9, 9, 99, 99, 99]).save,
    "greys.bmp": made.with_palette(IDS, [0, 0, 0, 9, 9, 9, 99, 99, 99]).save,
    "bits.tif": Image.fromarray(IDS == 1).save,
    "floats.tif": by_tifffile(IDS.astype("f4")),
}
REAL = {
    "rtstruct": ("", {"image": "image", "labels": "mask.nii.gz"}, "rtstruct"),
    "jpeg2000": (
        "awkward/totalseg_dicom",
        {"image": "{case}_ct_dicom", "labels": "{case}_seg_dicom.nii.gz"},
        "example",
    ),
    "nrrd": ("awkward/pyradiomics", {"image": "{case}_image.nrrd", "labels": "{case}_label.nrrd"}, "breast1"),
    "scaled": ("totalseg_example", {"image": "{case}_ct_sm.nii.gz", "labels": "{case}_seg.nii.gz"}, "example"),
}


def test_what_was_built_rightly_keeps_its_checksums(workspace, real_data, first_release):  # noqa: F811
    given = []

    def describe(name, layout, source=None, spacing=None, **keys):
        (folder := workspace / "datasets" / name).mkdir(parents=True, exist_ok=True)
        modalities = ["mr"] * (2 if "fixed" in layout else 1)
        described = {"modalities": modalities, "spdx": "CC0-1.0", "source": {"layout": layout, "spacing": spacing}}
        (folder / "dataset.json").write_text(json.dumps(described | keys))
        given.append([str(folder), str(source or folder)])
        (folder / "a").mkdir()
        return folder / "a"

    for name, (write, keys) in IMAGES.items():
        write(describe(name, {"fixed": name, "moving": name}, **keys) / name)
    for name, write in LABELS.items():
        case = describe(f"labels-{name}", {"image": "image.png", "labels": name}, **PIXELS)
        write(case / name)
        Image.fromarray(SLICE).save(case / "image.png")
    for name, (folder, layout, case) in REAL.items():
        describe(name, layout, real_data / folder, test=[case])
    then = first_release.evaluate(BUILD, given, env={"FIDOPT_DATA": workspace / "first"})
    exec(BUILD, now := {"given": given})
    assert now["answer"] == then
