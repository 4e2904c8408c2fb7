"""Simulated cases with the interface of hidden ones, for try-outs and for `fidopt check`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fidopt.contracts.case_sets import CASE_SET_FILE, CaseEntry, CaseSet
from fidopt.contracts.documents import write_document
from fidopt.contracts.evaluation import EVALUATION_FILE, Evaluation, EvaluationCase
from fidopt.contracts.interfaces import SLIDE_ENDINGS, Socket, image_ending
from fidopt.contracts.tasks import CaseDescription
from fidopt.imaging.geometry import Volume
from fidopt.imaging.landmarks import write_landmarks
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.ome_zarr import write_store
from fidopt.imaging.volumes import open_volume
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under, read_json_value
from fidopt.tasks import task_interface, task_of
from fidopt.tasks.base import CaseContent
from fidopt.tasks.phantom import FEWEST_TISSUES, SIMULATED_CLASSES, Likeness, Phantom, phantom_grid, voxel_centres

_IMAGE_ROLES = ("fixed", "moving", "image", "target")
_DEEPEST_VALUE = 8
_LIST_LENGTH = 3


def simulate_cases(like: Cases | CaseDescription, folder: Path, count: int = 3) -> Cases:
    """Of real cases only the format is kept: no voxel, size, spacing, value or name of theirs."""
    if isinstance(like, CaseDescription):
        return simulate_task(likeness_of(like), folder, count)
    if like.interface.task is None:
        return _simulate_sockets(like, folder, count)
    return simulate_task(_likeness_of_cases(like), folder, count)


def likeness_of(description: CaseDescription, structures: tuple[str, ...] = ()) -> Likeness:
    task, names = task_of(description.task), structures or [f"tissue_{each + 1}" for each in range(FEWEST_TISSUES)]
    roles = frozenset((*task.roles, *task.simulated_roles))
    if "class" in roles and not description.classes:
        description = description.model_copy(update={"classes": SIMULATED_CLASSES})
    evaluation = Evaluation(
        dataset="simulated",
        labels=dict(enumerate(names, start=1)),
        cases=(),
        **description.model_dump(include={"task", "modalities", "dimension", "registration", "classes"}),
    )
    components = {"image": len(description.channels) or 1}
    return Likeness(description, evaluation, roles, components)


def _likeness_of_cases(cases: Cases) -> Likeness:
    first = cases.known(cases.ids[0])
    roles = frozenset(role for case in cases.evaluation.cases for role in case.files)
    components = {role: open_volume(first.files[role]).components for role in _IMAGE_ROLES if role in first.files}
    # No segmentation method would find anatomy in a phantom.
    evaluation = cases.evaluation.model_copy(update={"cases": (), "geometry": False})
    return Likeness(first.description, evaluation, roles, components)


def simulate_task(like: Likeness, folder: Path, count: int) -> Cases:
    # The axes of a large image are the world's.
    grid = phantom_grid(like.description.dimension, oblique=not like.evaluation.large)
    task, cases = task_of(like.description.task), {}
    for seed in range(count):
        content = task.simulate(like, Phantom(grid, seed, max(len(like.label_ids), FEWEST_TISSUES)))
        cases[_simulated_id(seed)] = {role: content[role] for role in content if role in like.roles}
    return write_cases(like, cases, folder)


def _simulated_id(number: int) -> str:
    return f"simulated-{number + 1}"


def write_cases(like: Likeness, cases: Mapping[str, CaseContent], folder: Path) -> Cases:
    interface, large = task_interface(like.description.task), like.evaluation.large
    slugs = {socket.relative_path.removesuffix(".nii.gz"): socket.slug for socket in interface.inputs}
    entries, truths = [], []
    for case_id, contents in cases.items():
        (folder / case_id).mkdir(parents=True)
        files = {role: f"{case_id}/{_write(folder / case_id, role, contents[role], large)}" for role in contents}
        inputs = {slug: files[role] for role, slug in slugs.items() if role in files}
        entries.append(CaseEntry(id=case_id, patient=case_id, inputs=inputs))
        truths.append(EvaluationCase(id=case_id, patient=case_id, files=files))
    write_document(folder / EVALUATION_FILE, like.evaluation.model_copy(update={"cases": tuple(truths)}))
    checksum = checksum_of(folder, files_under(folder))
    case_set = CaseSet(
        interface=interface, description=like.description, large=large, checksum=checksum, cases=tuple(entries)
    )
    write_document(folder / CASE_SET_FILE, case_set)
    return Cases(folder, case_set)


def _write(folder: Path, role: str, content: Volume | NDArray[np.float64] | str, large: bool) -> str:
    if isinstance(content, str):
        write_document(path := folder / f"{role}.json", content)
    elif not isinstance(content, Volume):
        write_landmarks(path := folder / f"{role}.csv", content)
    elif large:
        write_store(path := folder / f"{role}.ome.zarr", content, labels=role not in _IMAGE_ROLES)
    else:
        write_nifti(path := folder / f"{role}.nii.gz", content)
    return path.name


def _simulate_sockets(like: Cases, folder: Path, count: int) -> Cases:
    """For an organiser's own sockets. These cases have no ground truth, so they show only that an algorithm runs."""
    kinds = list(dict.fromkeys(like.interface_of(case_id).inputs for case_id in like.ids))
    # In the settings' order, since that of the cases is hidden.
    kinds = [each.inputs for each in like.interface.alternatives or [like.interface] if each.inputs in kinds]
    inputs: list[dict[str, str]] = [{} for _ in range(max(count, len(kinds)))]
    for socket in like.interface.inputs:
        real = [like.folder / entry.inputs[socket.slug] for entry in like.case_set.cases if socket.slug in entry.inputs]
        if not real:
            continue
        value = _blank([[read_json_value(file)] for file in real], _DEEPEST_VALUE) if socket.kind == "value" else None
        for seed, files in enumerate(inputs):
            if socket.slug not in {each.slug for each in kinds[seed % len(kinds)]}:
                continue
            is_slide = image_ending(real[0]) in SLIDE_ENDINGS
            image = "image.tif" if is_slide else f"image{image_ending(real[0])}"
            name = f"{socket.relative_path}/{image}" if socket.is_folder else socket.relative_path
            path = folder / _simulated_id(seed) / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            if is_slide:
                _write_slide(path, socket, seed)
            elif socket.is_image:
                _write_image(path, socket, real[0], seed)
            elif socket.kind == "folder":
                path.mkdir()
            elif socket.kind == "value":
                write_document(path, value)
            else:
                path.touch()
            files[socket.slug] = path.relative_to(folder).as_posix()
    entries = tuple(
        CaseEntry(id=_simulated_id(seed), patient=_simulated_id(seed), inputs=files)
        for seed, files in enumerate(inputs)
    )
    case_set = CaseSet(interface=like.interface, checksum=checksum_of(folder, files_under(folder)), cases=entries)
    write_document(folder / CASE_SET_FILE, case_set)
    return Cases(folder, case_set)


def _write_image(path: Path, socket: Socket, real: Path, seed: int) -> None:
    """With the real image's number of dimensions and of components, and its pixel type."""
    import SimpleITK as sitk

    header = sitk.ImageFileReader()
    header.SetFileName(str(real))
    header.ReadImageInformation()
    grid, components = phantom_grid(min(header.GetDimension(), 3), oblique=False), header.GetNumberOfComponents()
    anatomy = Phantom(grid, seed).seen_at(voxel_centres(grid))
    voxels = {"image": 127 * anatomy.brightness, "segmentation": anatomy.body}.get(socket.kind, np.zeros(grid.shape))
    voxels = np.stack([voxels] * components, axis=-1) if components > 1 else voxels
    image = sitk.Cast(sitk.GetImageFromArray(voxels.astype(np.float32), isVector=components > 1), header.GetPixelID())
    image.SetSpacing(grid.spacing)
    for _ in range(header.GetDimension() - 3):
        image = sitk.JoinSeries([image] * _LIST_LENGTH)
    sitk.WriteImage(image, path, useCompression=True)


def _write_slide(path: Path, socket: Socket, seed: int) -> None:
    """A tiled pyramid at half a micrometre a pixel, which OpenSlide opens."""
    import tifffile

    grid = phantom_grid(2, oblique=False)
    anatomy = Phantom(grid, seed).seen_at(voxel_centres(grid))
    stained = 240 - np.multiply.outer(np.clip(anatomy.brightness, 0, 1), (90, 170, 70))
    pixels = (anatomy.body if socket.kind == "segmentation" else stained).astype(np.uint8)
    with tifffile.TiffWriter(path) as slide:
        for level, zoom in enumerate((16, 4, 1)):
            slide.write(
                pixels.repeat(zoom, axis=0).repeat(zoom, axis=1),
                tile=(256, 256),
                compression="zlib",
                subfiletype=min(level, 1),
                resolution=(1250 * zoom, 1250 * zoom),
                resolutionunit="centimeter",
                metadata=None,
            )


def _blank(values_by_case: list[list[Any]], depth: int) -> Any:
    """A value of the same type. An object keeps only the keys that two or more cases all have: others may be data."""
    values = [value for values in values_by_case for value in values if value is not None]
    if not values or not depth:
        return None
    kind = type(values[0])
    alike = [kept for values in values_by_case if (kept := [value for value in values if isinstance(value, kind)])]
    if kind is dict:
        objects = [value for values in alike for value in values]
        keys = sorted(set.intersection(*map(set, objects))) if len(alike) > 1 else []
        return {key: _blank([[value[key] for value in values] for values in alike], depth - 1) for key in keys}
    if kind is list:
        item = _blank([[item for value in values for item in value] for values in alike], depth - 1)
        return [] if item is None else [item] * _LIST_LENGTH
    return {bool: False, int: 1, float: 1.0, str: "simulated"}[kind]
