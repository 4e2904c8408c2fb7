"""Each wrong field is made with SimpleITK's and nibabel's own geometry, as a participant would make it."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.itk import to_itk
from fidopt.tasks.field_conventions import judge_field
from fidopt.tasks.phantom import Phantom, phantom_grid
from fidopt.tasks.registration import SHIFTS


def in_voxels(image: sitk.Image, points):
    return np.array([image.TransformPhysicalPointToContinuousIndex(point) for point in points.tolist()])


def ras(vectors):
    return vectors * [-1, -1, 1][: vectors.shape[1]]


def normalised(image, points):
    return in_voxels(image, points) / (np.array(image.GetSize()) - 1) * 2 - 1


# From the image, the points x and their displacements u to the values written.
WRITERS = {
    "right": (lambda image, x, u: u, None, []),
    "ras": (lambda image, x, u: ras(u), "ras", ["Negate the first two"]),
    "inverse": (lambda image, x, u: -u, "inverse", ["exchange the two images"]),
    "voxels": (lambda image, x, u: in_voxels(image, x + u) - in_voxels(image, x), "voxels", ["(spacing * u)"]),
    "over the spacing": (lambda image, x, u: u / image.GetSpacing(), "voxels", ["by its spacing"]),
    "no direction": (
        lambda image, x, u: (in_voxels(image, x + u) - in_voxels(image, x)) * image.GetSpacing(),
        "voxels",
        ["direction @ u"],
    ),
    "grid_sample": (lambda image, x, u: normalised(image, x + u) - normalised(image, x), "voxels", ["grid_sample"]),
    "reversed": (lambda image, x, u: u[:, ::-1], "axis-order", ["y, x, not x, y"]),
    "positions": (lambda image, x, u: x + u, "positions", ["Subtract"]),
    "ras positions": (lambda image, x, u: ras(x + u), "positions", ["2 mistakes", "RAS"]),
    "voxel positions": (lambda image, x, u: in_voxels(image, x + u), "positions", ["(positions, voxels)"]),
    "sampling grid": (lambda image, x, u: normalised(image, x + u), "positions", ["grid_sample"]),
    "own positions": (lambda image, x, u: x + 0 * u, "positions", ["does not move"]),
    "array flow": (
        lambda image, x, u: (in_voxels(image, x + u) - in_voxels(image, x))[:, ::-1],
        "axis-order",
        ["(axis-order, voxels)"],
    ),
    "zeros": (lambda image, x, u: 0 * u, "no-motion", []),
    "half": (lambda image, x, u: 0.4 * u, "unknown", ["times as long"]),
    "double": (lambda image, x, u: 2 * u, "unknown", ["times as long"]),
    "elsewhere": (lambda image, x, u: u + 40, "unknown", ["No usual mistake"]),
}


def judge(writer, dimension=3, grid=None, noise=0.0, scale=1.0, seed=0):
    grid, shift = grid or phantom_grid(dimension), SHIFTS[dimension]
    image, points = to_itk(Volume(np.zeros(grid.shape, np.uint8), grid)), Phantom(grid).inner_points(100)
    found = scale * shift + np.random.default_rng(seed).normal(scale=noise, size=points.shape)
    return judge_field(writer(image, points, found), points, grid, shift)


@pytest.mark.parametrize("dimension", [3, 2])
@pytest.mark.parametrize("name", WRITERS)
def test_each_mistake_is_named_with_its_mend(name, dimension):
    writer, diagnosis, phrases = WRITERS[name]
    if (name, dimension) == ("inverse", 2):
        diagnosis, phrases = "ras", ["would look the same", *phrases]
    verdict = judge(writer, dimension)
    assert verdict.diagnosis == diagnosis
    assert [phrase for phrase in phrases if phrase not in "\n".join(verdict.lines)] == []


@given(st.sampled_from(list(WRITERS)), st.floats(0, 0.8), st.floats(0.85, 1.1), st.integers(0, 1000))
def test_an_imperfect_registration_gets_the_same_diagnosis(name, noise, scale, seed):
    writer, diagnosis, _ = WRITERS[name]
    assert judge(writer, noise=noise, scale=scale, seed=seed).diagnosis == diagnosis


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1)])
def test_the_mend_of_any_order_gives_the_right_field(order):
    verdict = judge(lambda image, x, u: u[:, order])
    assert verdict.diagnosis == "axis-order"
    assert f"u[..., {np.argsort(order).tolist()}]" in verdict.lines[1]


def test_two_mistakes_are_both_described():
    assert "2 mistakes (ras, inverse)" in judge(lambda image, x, u: -ras(u)).lines[1]


def test_a_field_that_is_right_only_on_average_fails():
    assert judge(lambda image, x, u: u, noise=4).diagnosis == "unknown"


def test_a_pass_says_what_the_grid_cannot_show():
    plain = Grid((40, 40, 40), (1.0, 1.0, 1.0), (5.0, 6.0, 7.0), tuple(np.eye(3).ravel()))
    verdict = judge(WRITERS["voxels"][0], grid=plain)
    assert verdict.passed
    assert "not ruled out" in verdict.lines[-1]
