"""Opens an image of the corpus, whichever way it was built."""

import math
from dataclasses import replace
from pathlib import Path

from fidopt.contracts.methods import Method
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.nifti import read_nifti
from fidopt.imaging.ome_zarr import open_store, store_grids

_NIFTI_LONGEST_SIDE = 2**15 - 1
# A level is read whole, and an uploaded image chooses its own `max_voxels`.
_MOST_VOXELS = 2**29


def open_volume(path: Path) -> Volume:
    """A store's voxels stay on disk until they are sliced. A NIfTI file is read whole."""
    return open_store(path) if path.suffix == ".zarr" else read_nifti(path)


def open_level(source: Path, method: Method | None = None) -> Volume:
    """A large image at its finest level within the method's limits, or within the default ones."""
    max_voxels = min(method.max_voxels if method else Method.model_fields["max_voxels"].default, _MOST_VOXELS)
    max_side = min((method and method.max_side) or _NIFTI_LONGEST_SIDE, _NIFTI_LONGEST_SIDE)

    def fits(grid: Grid) -> bool:
        return math.prod(grid.size) <= max_voxels and max(grid.size) <= max_side

    if source.is_dir():
        grids = store_grids(source)
        volume = open_store(source, next((level for level, grid in enumerate(grids) if fits(grid)), len(grids) - 1))
    else:
        volume = open_volume(source)
    while not fits(volume.grid):
        volume = _every_other_voxel(volume)
    return volume


def _every_other_voxel(volume: Volume) -> Volume:
    grid = volume.grid
    size = tuple((side + 1) // 2 for side in grid.size)
    voxels = volume.read()[(slice(None, None, 2),) * grid.dimension]
    return Volume(voxels, replace(grid, size=size, spacing=tuple(2 * step for step in grid.spacing)))
