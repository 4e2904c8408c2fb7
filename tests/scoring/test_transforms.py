"""Registration results as the tools save them. The right field is that of the transform from which a file was made."""

import gzip

import nibabel
import numpy as np
import SimpleITK as sitk
from pytest import approx
from scipy.ndimage import map_coordinates

from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.itk import to_itk
from tests.scoring.references import smooth_field
from tests.scoring.trials import run_accept
from tests.support.grids import random_grid

RNG = np.random.default_rng(0)
GRID, FLIP = random_grid(RNG, 3), np.array([-1, -1, 1])
MATRIX, SHIFT, CENTRE = np.eye(3) + RNG.normal(0, 0.05, (3, 3)), RNG.normal(0, 2, 3), RNG.normal(0, 5, 3)
AFFINE = sitk.AffineTransform(MATRIX.ravel().tolist(), SHIFT.tolist(), CENTRE.tolist())
WARP = smooth_field(RNG, GRID.shape).astype(float)
SIZE = np.ceil(np.array(GRID.size) / 4 + 3).astype(int).tolist()
CONTROL = Grid(tuple(SIZE), tuple(4 * np.array(GRID.spacing)), tuple(GRID.to_world(np.full(3, -4.0))), GRID.direction)
STEPS = RNG.normal(0, 1, (*CONTROL.shape, 3))


def points_of(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))


POINTS = points_of(GRID)


def affine(points):
    return (points - CENTRE) @ MATRIX.T + CENTRE + SHIFT


def spline(points):
    at = np.moveaxis(CONTROL.to_index(points)[..., ::-1], -1, 0)
    return points + np.stack([map_coordinates(STEPS[..., axis], at, prefilter=False) for axis in range(3)], axis=-1)


def written(path, content):
    (sitk.WriteImage if isinstance(content, sitk.Image) else sitk.WriteTransform)(content, path)
    return {path.name: path.read_bytes()}


def elastix(kind, values, initial="NoInitialTransform", **more):
    values = np.ravel(values)
    keys = {"Transform": f'"{kind}"', "NumberOfParameters": len(values), "TransformParameters": values}
    keys |= {"InitialTransformParametersFileName": f'"{initial}"', "HowToCombineTransforms": '"Compose"'} | more
    return "\n".join(f"({key} {' '.join(map(str, np.ravel(value)))}) // a note" for key, value in keys.items()).encode()


def elastix_spline():
    placed = {"GridSize": SIZE, "GridSpacing": CONTROL.spacing, "GridDirection": CONTROL.axes.T}
    start = {"GridIndex": [1, 0, 0], "GridOrigin": CONTROL.to_world(np.array([-1, 0, 0]))}
    return elastix("BSplineTransform", np.moveaxis(STEPS, -1, 0), **placed | start)


def niftyreg_spline(kind=2):
    placement = nibabel.affines.from_matvec(CONTROL.index_to_world * FLIP[:, None], CONTROL.origin * FLIP)
    image = nibabel.Nifti1Image(((points_of(CONTROL) + STEPS) * FLIP).transpose(2, 1, 0, 3)[:, :, :, None], placement)
    image.header["intent_code"], image.header["intent_name"], image.header["intent_p1"] = 1007, "NREG_TRANS", kind
    return gzip.compress(image.to_bytes())


NIFTYREG_AFFINE = nibabel.affines.from_matvec(MATRIX * np.outer(FLIP, FLIP), affine(np.zeros(3)) * FLIP)
MATRIX_TEXT = "\n".join(" ".join(map(str, row)) for row in NIFTYREG_AFFINE).encode()
ELASTIX_AFFINE = {"kind": "AffineTransform", "values": [*MATRIX.ravel(), *SHIFT], "CenterOfRotationPoint": CENTRE}


def accept_each(tmp_path, items):
    folders = [{f"DVF.files/{name}": content for name, content in files.items()} for files in items]
    return run_accept(tmp_path, folders, "registration", GRID, GRID)


def test_each_tools_result_gives_the_field_of_its_transform(tmp_path):
    warp = to_itk(Volume(WARP, GRID))
    ants = written(tmp_path / "a0GenericAffine.mat", AFFINE) | written(tmp_path / "a1Warp.nii.gz", warp)
    ants |= written(tmp_path / "a1InverseWarp.nii.gz", warp)
    composite = sitk.CompositeTransform([AFFINE, sitk.DisplacementFieldTransform(sitk.Image(warp))])
    chain = {"TransformParameters.0.txt": elastix_spline(), "TransformParameters.0.R0.txt": elastix_spline()}
    chain["TransformParameters.1.txt"] = elastix(**ELASTIX_AFFINE, initial=r"C:\runs\TransformParameters.0.txt")
    rigid = sitk.Euler3DTransform(CENTRE.tolist(), 0.1, 0.2, 0.3, SHIFT.tolist())
    rigid.SetComputeZYX(True)
    euler = elastix("EulerTransform", [0.1, 0.2, 0.3, *SHIFT], CenterOfRotationPoint=CENTRE, ComputeZYX='"true"')
    similar = elastix("SimilarityTransform", [0, 0, 0.5**0.5, *SHIFT, 1.1], CenterOfRotationPoint=CENTRE)
    cases = [
        (ants, affine(POINTS + WARP)),
        (written(tmp_path / "aComposite.h5", composite), affine(POINTS + WARP)),
        (written(tmp_path / "a.tfm", AFFINE), affine(POINTS)),
        (chain, affine(spline(POINTS))),
        ({"a.txt": euler}, (POINTS - CENTRE) @ np.reshape(rigid.GetMatrix(), (3, 3)).T + CENTRE + SHIFT),
        ({"a.txt": elastix("TranslationTransform", SHIFT)}, POINTS + SHIFT),
        ({"a.txt": similar}, 1.1 * (POINTS - CENTRE)[..., [1, 0, 2]] * [-1, 1, 1] + CENTRE + SHIFT),
        ({"aff.txt": MATRIX_TEXT}, affine(POINTS)),
        ({"aff.txt": MATRIX_TEXT, "cpp.nii.gz": niftyreg_spline()}, spline(POINTS)),
    ]
    for folder, (_, moved) in zip(accept_each(tmp_path, [files for files, _ in cases]), cases, strict=True):
        # elastix's spline ends exactly at the first voxel of this grid, where rounding decides.
        found = sitk.GetArrayFromImage(sitk.ReadImage(folder / "DVF.nii.gz"))
        assert found[1:, 1:, 1:] == approx((moved - POINTS)[1:, 1:, 1:], abs=1e-4)
    assert found == approx(moved - POINTS, abs=1e-4)


def test_what_cannot_be_applied_exactly_is_refused_with_the_tools_command(tmp_path):
    added = elastix(**ELASTIX_AFFINE, initial="0.txt", HowToCombineTransforms='"Add"')
    cases = [
        ("transformix -def all", {"a.txt": elastix("SplineKernelTransform", [1, 2, 3])}),
        ("added, not composed", {"0.txt": elastix_spline(), "1.txt": added}),
        ("goes on with 0.txt", {"1.txt": elastix(**ELASTIX_AFFINE, initial="/etc/0.txt")}),
        ("several results", {"0.txt": elastix_spline(), "1.txt": elastix(**ELASTIX_AFFINE)}),
        ("reg_transform -ref", {"cpp.nii.gz": niftyreg_spline(5), "aff.txt": MATRIX_TEXT}),
        ("FLIRT", {"a.mat": MATRIX_TEXT}),
        ("is 2D", written(tmp_path / "a.tfm", sitk.Euler2DTransform())),
        ("cannot be read as a transform", {"a.tfm": b"#Insight Transform File V1.0\nTransform: Nothing"}),
        ("no transform", {"notes.txt": b"it ran well"}),
    ]
    for failure, (said, _) in zip(accept_each(tmp_path, [files for _, files in cases]), cases, strict=True):
        assert said in failure.detail
