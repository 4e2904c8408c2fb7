"""A map with no candidate in it."""

import sys
from pathlib import Path

import SimpleITK as sitk

image, output = sitk.ReadImage(sys.argv[1]), Path(sys.argv[2])
empty = sitk.Image(image.GetSize(), sitk.sitkUInt8)
empty.CopyInformation(image)
sitk.WriteImage(empty, output / "DET.nii.gz")
