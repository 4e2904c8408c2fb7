from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from fidopt.imaging.geometry import Volume
from fidopt.imaging.itk import from_itk, to_itk
from fidopt.local.alignment import elastix_align, fit_matrix
from tests.support.datasets import GRID, phantom
from tests.support.grids import random_grid


def matrix_of(transform):
    origin, *units = (np.array(transform.TransformPoint(point.tolist())) for point in np.eye(4)[[3, 0, 1, 2], :3])
    return np.vstack([np.column_stack([*(unit - origin for unit in units), origin]), [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("translation", sitk.TranslationTransform(3, (3, -2, 4))),
        ("rigid", sitk.Euler3DTransform((5, 6, 7), 0.1, -0.2, 0.3, (3, -2, 4))),
        ("affine", sitk.AffineTransform((1.1, 0.1, 0, 0, 0.9, 0.2, 0.1, 0, 1), (3, -2, 4))),
    ],
)
def test_the_matrix_is_recovered_from_its_field(kind, transform):
    grid = random_grid(np.random.default_rng(0), 3)
    geometry = (grid.size, grid.origin, grid.spacing, grid.direction)
    field = from_itk(sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, *geometry))
    assert fit_matrix(field, kind) == pytest.approx(matrix_of(transform), abs=1e-5)


@pytest.mark.full
def test_elastix_finds_a_known_motion_across_contrasts(monkeypatch):
    monkeypatch.setenv("FIDOPT_RUNTIME", "process")
    grid = replace(GRID, size=(56, 56, 56), spacing=(1.0, 1.0, 1.0))
    fixed = phantom(0, grid=grid)[0]
    centre = grid.to_world(np.full(3, 27.5))
    motion = sitk.Euler3DTransform(centre.tolist(), 0.05, -0.04, 0.08, (3, -2, 1))
    moved = from_itk(sitk.Resample(to_itk(fixed), motion.GetInverse()))

    found = elastix_align(fixed, Volume(400 - moved.read(), grid), "rigid")

    points = np.column_stack([centre + 10 * np.eye(3), np.ones(3)]).T
    assert found @ points == pytest.approx(matrix_of(motion) @ points, abs=0.5)
