"""The form in which a server keeps the NIfTI files that it scores from: true images and accepted outputs.

Inflating a CT or a field takes longer than scoring it, and saves little space. Such an image is kept in gzip's stored
blocks: still a `.nii.gz` for every reader, but read at the speed of a copy. An image that shrinks a lot costs little to
inflate, so it stays deflated.
"""

import gzip
import shutil
from pathlib import Path

import deflate
import numpy as np

from fidopt.imaging.geometry import Volume
from fidopt.imaging.nifti import read_header, write_nifti

WORTH_DEFLATING = 8
"""How many times smaller it must make a file."""
_SAMPLES, _SAMPLE_VALUES = 8, 1 << 18


def write_accepted(path: Path, volume: Volume) -> None:
    """Slices from all over the image tell how far it would shrink."""
    length = volume.voxels.shape[0]
    rows = sorted({length * (2 * number + 1) // (2 * _SAMPLES) for number in range(_SAMPLES)})
    sample = b"".join(np.ravel(volume.voxels[row : row + 1])[:_SAMPLE_VALUES].tobytes() for row in rows)
    shrinks = len(sample) >= WORTH_DEFLATING * len(deflate.deflate_compress(sample, 1))
    write_nifti(path, volume, level=int(shrinks))


def undo_deflating(path: Path) -> None:
    """Where it gains little. The content stays the same to the byte, and so does a file that this one is linked to."""
    if read_header(path).file_bytes >= WORTH_DEFLATING * path.stat().st_size:
        return
    stored = path.with_name(f".{path.name}")
    with gzip.open(path) as content, stored.open("wb") as file, gzip.GzipFile("", "wb", 0, file, mtime=0) as blocks:
        shutil.copyfileobj(content, blocks, 1 << 22)
    stored.chmod(0o644)
    stored.replace(path)
