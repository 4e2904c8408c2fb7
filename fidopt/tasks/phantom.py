"""A simulated body, an ellipsoid of textured cells, and what simulated cases know of real ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.tasks import CaseDescription
from fidopt.imaging.geometry import Grid, Volume

Points = NDArray[np.float64]

# Chosen with `fidopt check`'s shifts, so that each misreading of a field lies far from the truth and from the others.
_SIZES = {2: (128, 96), 3: (64, 48, 32)}
_SPACINGS = {2: (1.8, 2.6), 3: (1.6, 2.2, 3.0)}
_DEGREES = {2: (0, 0, -35), 3: (30, -15, -20)}
_ORIGIN = (-71.0, 38.0, 55.0)

_BODY = 0.68
"""The body's share of the image's width."""
_FEWEST_CELLS = 24
_WAVES = 12
_LESION_RADIUS = 7.0
FEWEST_TISSUES = 3
SIMULATED_CLASSES = ("benign", "malignant")


def phantom_grid(dimension: int, *, oblique: bool = True) -> Grid:
    """Every axis has another size and spacing, so that no mix-up of them goes unnoticed."""
    from scipy.spatial.transform import Rotation

    rotation = Rotation.from_euler("xyz", _DEGREES[dimension], degrees=True).as_matrix() if oblique else np.eye(3)
    direction = tuple(rotation[:dimension, :dimension].ravel().tolist())
    return Grid(_SIZES[dimension], _SPACINGS[dimension], _ORIGIN[:dimension], direction)


def voxel_centres(grid: Grid) -> Points:
    """Indexed as the voxels are."""
    return grid.to_world(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


@dataclass(frozen=True)
class Anatomy:
    tissues: NDArray[Any]
    """0 outside the body, and from 1 within it."""
    brightness: NDArray[np.float32]
    """From 0 to 1, rising with the tissue's number."""

    @property
    def body(self) -> NDArray[np.bool_]:
        return self.tissues > 0


@dataclass(frozen=True)
class Phantom:
    grid: Grid
    seed: int = 0
    tissue_count: int = FEWEST_TISSUES

    def inner_points(self, count: int) -> Points:
        """Points in the world that lie well inside the body."""
        random = np.random.default_rng([self.seed, count])
        directions = random.normal(size=(count, self.grid.dimension))
        radii = 0.9 * _BODY * random.random((count, 1)) ** (1 / self.grid.dimension)
        half = (np.array(self.grid.size) - 1) / 2
        return self.grid.to_world(half * (1 + radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)))

    def seen_at(self, points: Points) -> Anatomy:
        """The image whose voxels show these points of the body."""
        from scipy.ndimage import gaussian_filter
        from scipy.spatial import KDTree

        unit = self.grid.to_index(points) / (np.array(self.grid.size) - 1) * 2 - 1
        body = np.linalg.norm(unit, axis=-1) < _BODY
        cells = KDTree(self.inner_points(max(self.tissue_count, _FEWEST_CELLS))).query(points[body])[1]
        tissues = np.zeros(body.shape, np.min_scalar_type(self.tissue_count))
        tissues[body] = 1 + cells % self.tissue_count
        brightness = np.zeros(body.shape, np.float32)
        brightness[body] = 0.2 + 0.65 * tissues[body] / self.tissue_count + 0.05 * self._texture(points[body])
        return Anatomy(tissues, gaussian_filter(brightness, 0.6).clip(0, 1))

    def with_lesions(self, points: Points, count: int) -> tuple[Anatomy, NDArray[np.bool_]]:
        """As `seen_at`, with balls that are much brighter than any tissue, and where those are."""
        anatomy, lesions = self.seen_at(points), np.zeros(points.shape[:-1], bool)
        for centre in self.inner_points(count):
            lesions |= anatomy.body & (np.linalg.norm(points - centre, axis=-1) < _LESION_RADIUS)
        return Anatomy(anatomy.tissues, np.where(lesions, np.float32(1), anatomy.brightness / 2)), lesions

    def _texture(self, points: Points) -> NDArray[np.float64]:
        """Without it, the inside of a cell would tell a registration nothing."""
        random = np.random.default_rng(self.seed)
        waves = random.normal(scale=0.2, size=(self.grid.dimension, _WAVES))
        return np.sin(points @ waves + random.uniform(0, 2 * np.pi, _WAVES)).sum(axis=-1) / np.sqrt(_WAVES / 2)


def image_of(anatomy: Anatomy, modality: str, components: int = 1, *, opposite: bool = False) -> NDArray[Any]:
    """In Hounsfield units for a CT, in bytes for a 2D image in colour, and else up to 1,000."""
    brightness, body = anatomy.brightness, anatomy.body
    if opposite:
        brightness = np.where(body, 1.1 - brightness, 0).clip(0, 1)
    if modality in ("ct", "cbct"):
        voxels = np.where(body, 500 * brightness - 300, -1000)
    elif components > 1 and body.ndim == 2:
        return np.stack([255 * brightness ** (1 + part / 2) for part in range(components)], axis=-1).astype(np.uint8)
    else:
        voxels = 1000 * brightness
    if components > 1:
        voxels = np.stack([voxels * (1 - part / (2 * components)) for part in range(components)], axis=-1)
    return voxels.astype(np.float32)


@dataclass(frozen=True)
class Likeness:
    """All that simulated cases know of real ones."""

    description: CaseDescription
    evaluation: Evaluation
    """The scoring settings, with no cases."""
    roles: frozenset[str]
    components: Mapping[str, int] = field(default_factory=dict)

    @property
    def label_ids(self) -> list[int]:
        return sorted(self.evaluation.labels) or list(range(1, FEWEST_TISSUES + 1))

    def labels_of(self, anatomy: Anatomy) -> NDArray[Any]:
        """The brightest tissues take the dataset's ids."""
        ids = [0] * max(1, 1 + FEWEST_TISSUES - len(self.label_ids)) + self.label_ids
        return np.array(ids, np.min_scalar_type(max(ids)))[anatomy.tissues]

    def inputs_of(self, anatomy: Anatomy, grid: Grid) -> dict[str, Volume]:
        """The `image` and the `mask` of a task that is given one image."""
        image = image_of(anatomy, self.description.modalities[0], self.components.get("image", 1))
        return {"image": Volume(image, grid), "mask": Volume(anatomy.body.astype(np.uint8), grid)}
