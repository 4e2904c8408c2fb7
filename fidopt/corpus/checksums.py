"""Checksums of what a file means. Recorded ones must match for ever, so what goes into them never changes."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fidopt.contracts.corpus_files import Checksum, ImageFacts, StoredFile
from fidopt.contracts.documents import read_data
from fidopt.contracts.tables import value_key
from fidopt.corpus.cases import kind_of
from fidopt.imaging.chunks import blocks
from fidopt.imaging.geometry import Grid, Reordering, Volume
from fidopt.imaging.landmarks import read_landmarks
from fidopt.imaging.volumes import open_volume


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def volume_checksum(volume: Volume) -> Checksum:
    content = _digest_arrays(volume.voxels.shape, volume.voxels.dtype, blocks(volume))
    return Checksum(content=content, geometry=geometry_digest(volume.grid))


def geometry_digest(grid: Grid) -> str:
    """To the precision of a NIfTI header, so that a copy in that format has the same."""
    values = np.array([*grid.spacing, *np.round(grid.origin, 9), *np.round(grid.direction, 5)]) + 0.0
    return _digest_arrays(grid.size, np.float32, [values])


def landmarks_checksum(points: NDArray[np.float64]) -> Checksum:
    # The last bits of a matrix product differ between machines.
    return Checksum(content=_digest_arrays(points.shape, np.float64, [np.round(points, 6) + 0.0]))


def fingerprint(image: Volume) -> str:
    """Tells that two images are one, though one was moved, reordered or saved in another type."""
    upright = Reordering.towards(image.grid, np.eye(image.grid.dimension)).of_volume(image)
    return _digest_arrays(upright.voxels.shape, np.float32, blocks(upright))


def label_ids(labels: Volume) -> NDArray[Any]:
    """The distinct values, in order."""
    found = []
    for block in blocks(labels):
        row = block.ravel()
        # A label map is long runs of one value, and only the first of each need be sorted.
        found += [row[:1].copy(), np.unique(row[1:][row[1:] != row[:-1]])]
    return np.unique(np.concatenate(found))


def describe_file(folder: Path, path: str, role: str, known_fingerprint: str | None = None) -> StoredFile:
    """Reads a file of a built dataset for its index."""
    if role == "class":
        name = str(read_data(folder / path))
        return StoredFile(path=path, checksum=Checksum(content=digest(value_key(name))), true_class=name)
    if kind_of(role) == "landmarks":
        return StoredFile(path=path, checksum=landmarks_checksum(read_landmarks(folder / path)))
    volume = open_volume(folder / path)
    facts = ImageFacts(
        **asdict(volume.grid),
        type=volume.voxels.dtype.name,
        components=volume.components,
        labels=tuple(int(label) for label in label_ids(volume) if label) if kind_of(role) == "labels" else (),
        fingerprint=known_fingerprint or (fingerprint(volume) if kind_of(role) == "image" else None),
    )
    return StoredFile(path=path, checksum=volume_checksum(volume), image=facts)


def _digest_arrays(shape: tuple[int, ...], dtype: DTypeLike, arrays: Iterable[NDArray[Any]]) -> str:
    little = np.dtype(dtype).newbyteorder("<")
    hashed = hashlib.sha256(f"{little.name} {' '.join(map(str, shape))}\n".encode())
    for array in arrays:
        hashed.update(np.ascontiguousarray(array, little).data)
    return hashed.hexdigest()
