"""Registration results as ANTs, ITK, elastix and NiftyReg save them, as a displacement field on the fixed grid.

All of these lead from a fixed to a moving point. What cannot be applied exactly is refused, with the tool's own
command that makes a field of it. The refusals do not name the folder.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import several
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.itk import from_itk, refusing, to_itk
from fidopt.imaging.nifti import check_finite, read_header, read_volume
from fidopt.imaging.nifti_header import Header
from fidopt.imaging.outputs import Expected, field_reading, is_niftyreg_spline, read_field

_MOST_VOXELS = 1 << 28
_LONGEST_TEXT = 1 << 28
_TO_LPS = np.array([-1.0, -1.0, 1.0])
_ANTS_STAGE = re.compile(r"(.*)(\d)(GenericAffine\.mat|Warp\.nii(\.gz)?)", re.IGNORECASE)
_ELASTIX_LINE = re.compile(r"^[ \t]*\((\w+)[ \t]([^\n]*)\)", re.MULTILINE)
_TRANSFORMIX = "Make a field of it with `transformix -def all -tp TransformParameters.N.txt -out DIR`."

Parameters = Mapping[str, list[str]]


def read_transforms(files: Sequence[Path], expected: Expected) -> tuple[Volume, str]:
    """One case's field, and how it was read. The files may include a tool's images, logs and inverse results."""
    grid = expected.grid
    if grid.count > _MOST_VOXELS:
        raise Refusal("The image is too large to apply a transform to it whole. Send a field on a coarser grid.")
    files = [file for file in files if "inverse" not in file.name.lower()]
    headers = {file: read_header(file) for file in files if file.name.lower().endswith((".nii", ".nii.gz"))}
    fields = [file for file, header in headers.items() if header.extent(4) > 1]
    texts = {file: _text(file) for file in files if file.suffix.lower() == ".txt"}
    elastix = {file.name: _parameters(text) for file, text in texts.items() if "(NumberOfParameters " in text}
    matrices = [file for file, text in texts.items() if _matrix(text) is not None]
    by_itk = [file for file in files if file.suffix.lower() in (".tfm", ".h5", ".mat")]
    by_itk += [file for file, text in texts.items() if text.startswith("#Insight Transform")]
    splines = [file for file in fields if is_niftyreg_spline(headers[file])]
    stages = [file for file in (*by_itk, *fields) if _ANTS_STAGE.fullmatch(file.name)]
    with refusing("a transform"):
        if elastix:
            transform, reading = _elastix_chain(elastix, grid.dimension), "elastix's parameters"
        elif stages and len(stages) == len(by_itk + fields):
            transform, reading = _ants_stages(stages, expected), "ANTs' transforms"
        elif splines:
            # The control points already hold the affine transform from which they started.
            spline = _only(splines)
            transform, reading = _niftyreg_spline(spline, headers[spline], grid), "NiftyReg's control points"
        elif fields and not by_itk:
            return read_field(_only(fields), expected), field_reading(fields[0])
        elif by_itk:
            transform, reading = _read_itk(_only(by_itk + fields)), "an ITK transform"
        else:
            transform, reading = _niftyreg_affine(texts[_only(matrices)], grid.dimension), "NiftyReg's affine, in RAS"
        if transform.GetDimension() != grid.dimension:
            raise Refusal(f"Its transform is {transform.GetDimension()}D, but the images are {grid.dimension}D.")
        field = sitk.TransformToDisplacementField(
            transform, sitk.sitkVectorFloat32, grid.size, grid.origin, grid.spacing, grid.direction
        )
    return Volume(check_finite(from_itk(field).read()), grid), reading


def _only(files: Sequence[Path]) -> Path:
    if not files:
        raise Refusal("It holds no displacement field, and no transform of ANTs, ITK, elastix or NiftyReg.")
    if len(files) > 1:
        names = several([file.name for file in files])
        raise Refusal(f"It holds several results ({names}), and does not say how they combine. Keep the final one.")
    return files[0]


def _text(file: Path) -> str:
    if file.stat().st_size > _LONGEST_TEXT:
        raise Refusal(f"{file.name} is larger than {_LONGEST_TEXT >> 20} MB.")
    return file.read_text(errors="replace")


def _matrix(text: str) -> NDArray[np.float64] | None:
    numbers = text.split(maxsplit=16)
    is_matrix = len(numbers) == 16 and all(re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", each, re.I) for each in numbers)
    return np.array(numbers, float).reshape(4, 4) if is_matrix else None


def _read_itk(file: Path) -> sitk.Transform:
    if file.suffix.lower() == ".mat" and _matrix(_text(file)) is not None:
        raise Refusal(
            f"{file.name} is a matrix as FLIRT and greedy write it, each in its own coordinates. "
            "Convert it to an ITK transform with `c3d_affine_tool ... -oitk`."
        )
    return sitk.ReadTransform(file)


def _ants_stages(files: Sequence[Path], expected: Expected) -> sitk.Transform:
    """A point passes through the stage with the highest number first, as in `-t 1Warp.nii.gz -t 0GenericAffine.mat`."""
    names = [name for file in files if (name := _ANTS_STAGE.fullmatch(file.name))]
    if len({name[1] for name in names}) > 1 or len({name[2] for name in names}) < len(names):
        _only(files)
    stages = []
    for file in sorted(files, key=lambda file: file.name):
        if file.suffix.lower() == ".mat":
            stages.append(_read_itk(file))
        else:
            warp = read_field(file, replace(expected, large=False))
            stages.append(sitk.DisplacementFieldTransform(to_itk(Volume(warp.read().astype(float), warp.grid))))
    return sitk.CompositeTransform(stages)


def _niftyreg_affine(text: str, dimension: int) -> sitk.Transform:
    matrix = _matrix(text)
    if matrix is None or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise Refusal("Its matrix does not end with the row 0 0 0 1, so it is no affine transform.")
    linear, shift = matrix[:3, :3] * np.outer(_TO_LPS, _TO_LPS), matrix[:3, 3] * _TO_LPS
    return sitk.AffineTransform(linear[:dimension, :dimension].ravel().tolist(), shift[:dimension].tolist())


def _niftyreg_spline(file: Path, header: Header, fixed: Grid) -> sitk.Transform:
    """Each control point holds the place, along RAS axes, to which it leads."""
    count, grid = fixed.dimension, header.grid(fixed.dimension)
    reached = grid.to_index(fixed.to_world(fixed.corners.clip(0, np.array(fixed.size) - 1)))
    covers = reached.min() > 0.99 and (reached < np.array(grid.size) - 1.99).all()
    if not covers or header.components != count or grid.count > 8 * fixed.count + 1000:
        raise Refusal(f"The control points of {file.name} were not made for this fixed image.")
    if header.offset > 352:
        raise Refusal(
            f"{file.name} keeps an affine transform in its header. "
            f"Make a field of it with `reg_transform -ref FIXED -disp {file.name} DVF.nii.gz`."
        )
    places = grid.to_world(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))
    steps = read_volume(file, header, dimension=count).read() * _TO_LPS[:count] - places
    # The image's first voxel lies exactly on the border beyond which ITK's spline is 0, so the grid gets a margin.
    wider = replace(grid, size=tuple(n + 2 for n in grid.size), origin=tuple(grid.to_world(-np.ones(count)).tolist()))
    return _spline(wider, [np.pad(steps[..., axis], 1, mode="edge") for axis in range(count)], 3)


def _spline(grid: Grid, coefficients: Sequence[NDArray[np.float64]], order: int) -> sitk.Transform:
    return sitk.BSplineTransform([to_itk(Volume(each, grid)) for each in coefficients], order)


def _parameters(text: str) -> dict[str, list[str]]:
    words = ((key, re.findall(r'"([^"]*)"|(\S+)', values)) for key, values in _ELASTIX_LINE.findall(text))
    return {key: ["".join(word) for word in values] for key, values in words}


def _initial(parameters: Parameters) -> str | None:
    """The name alone, since the path is that of the machine that ran elastix."""
    named = parameters.get("InitialTransformParameterFileName", parameters.get("InitialTransformParametersFileName"))
    return re.split(r"[/\\]", named[0])[-1] if named and named[0] != "NoInitialTransform" else None


def _elastix_chain(files: Mapping[str, Parameters], dimension: int) -> sitk.Transform:
    """Each file names the one that is applied before it, and the last is named by none."""
    named = set(map(_initial, files.values()))
    # elastix can also save the state after each resolution, as TransformParameters.0.R1.txt.
    name: str | None = _only([Path(n) for n in files if n not in named and not re.search(r"\.R\d+\.", n)]).name
    left, stages = dict(files), []
    while name:
        if name not in left:
            raise Refusal(f"Its chain of transforms goes on with {name}, which is not among its files. Add it.")
        parameters = left.pop(name)
        name = _initial(parameters)
        if name and parameters.get("HowToCombineTransforms", ["Compose"]) != ["Compose"]:
            raise Refusal(f"Its transforms are added, not composed. {_TRANSFORMIX}")
        stages.append(_elastix_stage(parameters, dimension))
    return sitk.CompositeTransform(stages)


def _elastix_stage(parameters: Parameters, count: int) -> sitk.Transform:
    def numbers(key: str) -> list[float]:
        if key not in parameters:
            raise Refusal(f"Its parameters lack {key}. {_TRANSFORMIX}")
        return [float(each) for each in parameters[key]]

    def is_set(key: str) -> bool:
        return parameters.get(key) == ["true"]

    kind, flat = parameters["Transform"][0], count == 2
    if parameters.get("UseDirectionCosines") == ["false"]:
        raise Refusal("It was computed without the images' directions. Run elastix with UseDirectionCosines true.")
    linear: dict[str, Callable[[], sitk.Transform]] = {
        "TranslationTransform": lambda: sitk.TranslationTransform(count),
        "EulerTransform": sitk.Euler2DTransform if flat else sitk.Euler3DTransform,
        "SimilarityTransform": sitk.Similarity2DTransform if flat else sitk.Similarity3DTransform,
        "AffineTransform": lambda: sitk.AffineTransform(count),
    }
    unusual = is_set("UseCyclicTransform") or is_set("UseBinaryFormatForTransformationParameters")
    if unusual or kind not in (*linear, "BSplineTransform", "RecursiveBSplineTransform"):
        raise Refusal(f"Its {kind} is of a kind that fidopt cannot apply exactly. {_TRANSFORMIX}")
    values = numbers("TransformParameters")
    if kind in linear:
        transform = linear[kind]()
        if len(values) != transform.GetNumberOfParameters():
            raise Refusal(f"Its {kind} has {len(values)} parameters, which does not fit {count}D images.")
        if kind != "TranslationTransform":
            transform.SetCenter(numbers("CenterOfRotationPoint"))
        if kind == "EulerTransform" and not flat:
            transform.SetComputeZYX(is_set("ComputeZYX"))
        transform.SetParameters(values)
        return transform
    size = tuple(map(int, numbers("GridSize")))
    if len(size) != count or len(values) != count * math.prod(size):
        raise Refusal(
            f"Its spline has {len(values)} parameters on a grid of {size}, which does not fit {count}D images."
        )
    # elastix lists a direction column by column.
    direction = np.reshape(numbers("GridDirection"), (count, count)).T
    grid = Grid(size, tuple(numbers("GridSpacing")), tuple(numbers("GridOrigin")), tuple(direction.ravel().tolist()))
    grid = replace(grid, origin=tuple(grid.to_world(np.array(numbers("GridIndex"))).tolist()))
    order = int(parameters.get("BSplineTransformSplineOrder", ["3"])[0])
    return _spline(grid, list(np.reshape(values, (count, *grid.shape))), order)
