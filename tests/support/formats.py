"""Small simulated files, written by other libraries or by hand as scanners and programs write them."""

import nibabel
import numpy as np
import pydicom
from PIL import Image

CT, ENHANCED_CT, MR, ULTRASOUND, CINE, CR, DX, NM, DOSE, SEG, CAPTURE = (
    "2", "2.1", "4", "6.1", "3.1", "1", "1.1", "20", "481.2", "66.4", "7",
)  # fmt: skip
AXIAL, SAGITTAL, OBLIQUE = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1], [0.8, 0.6, 0, -0.48, 0.64, 0.6]
STACK = np.arange(5 * 6 * 8, dtype="u2").reshape(5, 6, 8) * 13
"""No two voxels are alike, and no two axes are equally long."""
SLICE = STACK[1]
IDS = (SLICE // 13 % 3).astype("u1")


def tags(**values):
    dataset = pydicom.Dataset()
    for name, value in values.items():
        setattr(dataset, name, value)
    return dataset


def dicom(pixels, kind, colour=False, **values):
    bits, plane = pixels.itemsize * 8, pixels.shape[:-1] if colour else pixels.shape
    usual = {
        "SOPClassUID": f"1.2.840.10008.5.1.4.1.1.{kind}",
        "SOPInstanceUID": pydicom.uid.generate_uid(),
        "SeriesInstanceUID": "1.2.3",
        "Rows": plane[-2],
        "Columns": plane[-1],
        "SamplesPerPixel": 3 if colour else 1,
        "PhotometricInterpretation": "RGB" if colour else "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": values.get("BitsStored", bits) - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": pixels.tobytes(),
    }
    usual |= {"NumberOfFrames": plane[0]} if len(plane) == 3 else {}
    dataset = tags(**usual | ({"PlanarConfiguration": 0} if colour else {}) | values)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def positions(depths, orientation=AXIAL):
    normal = np.cross(orientation[:3], orientation[3:])
    return [np.round([10, -20, 30] + depth * normal, 6).tolist() for depth in depths]


def series(folder, depths=(0, 2, 4, 6, 8), orientation=AXIAL, kind=CT, each=lambda number: {}, **values):
    for number, position in enumerate(positions(depths, orientation)):
        placed = {"ImagePositionPatient": position, "ImageOrientationPatient": orientation, "PixelSpacing": [0.5, 0.7]}
        save(dicom(STACK[number % 5], kind, **placed | values | each(number)), folder / f"{9 - number}")
    return folder


def enhanced(places, orientation=AXIAL, pixels=STACK, kind=ENHANCED_CT, each=lambda number: {}, **values):
    shared = tags(
        PixelMeasuresSequence=[tags(PixelSpacing=[0.5, 0.7], SliceThickness=9)],
        PlaneOrientationSequence=[tags(ImageOrientationPatient=orientation)],
    )
    frames = [
        tags(PlanePositionSequence=[tags(ImagePositionPatient=place)], **each(number))
        for number, place in enumerate(places)
    ]
    return dicom(
        pixels, kind, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames, **values
    )


def nrrd(path, voxels, *lines):
    kind = {"u1": "uchar", "u2": "ushort", "f4": "float"}[voxels.dtype.str[1:]]
    sizes = " ".join(map(str, voxels.shape[::-1]))
    start = ["NRRD0005", f"type: {kind}", f"dimension: {voxels.ndim}", f"sizes: {sizes}", "endian: little"]
    path.write_bytes("\n".join([*start, "encoding: raw", *lines, "", ""]).encode() + voxels.tobytes())
    return path


def segmentation_nrrd(path, layers, segments, origin=(0, 0, 0)):
    """As Slicer saves it. Each segment is a name, a value and a layer."""
    listed = len(layers) > 1
    keys = [
        f"Segment{number}_{key}:={value}"
        for number, segment in enumerate(segments)
        for key, value in zip(("Name", "LabelValue", "Layer"), segment, strict=False)
    ]
    return nrrd(
        path,
        np.stack(layers, axis=-1) if listed else layers[0],
        "space: left-posterior-superior",
        f"space directions: {'none ' * listed}(1,0,0) (0,1,0) (0,0,1)",
        f"kinds: {'list ' * listed}domain domain domain",
        "space origin: ({},{},{})".format(*origin),
        *keys,
    )


def metaimage(path, voxels, *lines):
    start = ["ObjectType = Image", f"NDims = {voxels.ndim}", f"DimSize = {' '.join(map(str, voxels.shape[::-1]))}"]
    end = ["ElementType = MET_USHORT", "ElementDataFile = LOCAL", ""]
    path.write_bytes("\n".join([*start, *lines, *end]).encode() + voxels.tobytes())
    return path


def nifti(voxels, affine=None):
    """By default along LPS axes, with a spacing of 1."""
    return nibabel.Nifti1Image(voxels.T, np.diag([-1.0, -1, 1, 1]) if affine is None else affine)


def with_label_table(image, names):
    rows = "".join(f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>\n' for key, name in names.items())
    table = f"<CaretExtension><VolumeInformation><LabelTable>{rows}</LabelTable></VolumeInformation></CaretExtension>"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table.encode()))
    return image


def with_palette(ids, palette=(0, 0, 0, 200, 0, 0, 0, 0, 200)):
    picture = Image.frombytes("P", ids.shape[::-1], ids.tobytes())
    picture.putpalette(palette)
    return picture
