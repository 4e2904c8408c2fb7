"""Makes a dataset of a folder of ground truth that has no descriptor, and says what it assumed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fidopt.contracts.corpus_files import StoredCase, StoredFile
from fidopt.contracts.datasets import SIDES, Descriptor, Layout
from fidopt.contracts.documents import read_data
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.contracts.tables import Row, column_key, read_table, values_of
from fidopt.contracts.tasks import Task
from fidopt.contracts.text import Progress, several
from fidopt.corpus import checks, classes, drafts
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.cases import BuiltCase, image_of, role_path
from fidopt.corpus.checksums import describe_file
from fidopt.corpus.layouts import find_case_ids, find_file, patterns_of
from fidopt.corpus.reading import CaseProblems, read_case
from fidopt.corpus.storing import store_volume
from fidopt.imaging.declared import plain_name
from fidopt.imaging.geometry import Grid, Volume
from fidopt.imaging.landmarks import write_landmarks
from fidopt.imaging.provided import IMAGE_SUFFIXES, read_provided
from fidopt.tasks import parse_descriptor, task_of

Files = dict[str, dict[str, Path]]
"""By case, then by role."""

_PATIENT_COLUMNS = ("patient", "patient_id", "patientid", "subject", "subject_id")
_PAIR_LISTS = ("eval_pairs", "registration_val", "registration_test", "training_paired_images")
_LEARN2REG_FOLDERS = {"labels": ("labels",), "mask": ("masks",), "landmarks": ("landmarks", "keypoints")}
_NO_IMAGE = Volume(np.zeros((2, 2), np.uint8), Grid((2, 2), (1.0, 1.0), (0.0, 0.0), (1.0, 0.0, 0.0, 1.0)))


@dataclass(frozen=True)
class Hints:
    """What the user said, and what else may tell how to read the ground truth."""

    predictions: Sequence[Path]
    task: Task | None = None
    images: Path | None = None
    masks: Path | None = None
    table: Path | None = None
    by: Sequence[str] = ()
    truth: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a descriptor's `truth`."""


@dataclass
class _Found:
    files: Files
    keys: dict[str, Any] = field(default_factory=dict)
    """Of the descriptor, besides `source` and `truth`."""
    source: dict[str, Any] = field(default_factory=dict)
    truth: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def dataset_of(truth: Path, hints: Hints, folder: Path, progress: Progress) -> tuple[BuiltDataset, list[str]]:
    """Reads each case as a build does and stores it in `folder`. Also gives what was assumed."""
    if not truth.exists():
        raise Refusal(f"{truth} does not exist. Give the folder of the ground truth first, then the predictions.")
    is_table = truth.is_file() and truth.suffix.casefold() in drafts.TABLE_ENDINGS
    found = _from_table(truth, hints) if is_table else _learn2reg(truth, hints) or _from_folder(truth, hints, folder)
    tables = [path for path in (hints.table, truth if is_table else None) if path]
    rows, patients = _read_rows(tables, list(found.files), hints.by, found.notes)
    descriptor = _describe(found, hints, patients, truth.resolve().name)
    stored = _store(found, descriptor, folder, progress)
    stored = classes.with_classes(folder, stored, classes.true_classes(descriptor, rows))
    if descriptor.has_target and descriptor.modalities[-1] != "ct" and "dynamic_range" not in hints.truth:
        descriptor = _with_observed_range(descriptor, found, folder, stored)
    cases = tuple(BuiltCase(c.id, descriptor.patient_of(c.id), folder, c.files, rows.get(c.id, {})) for c in stored)
    dataset = BuiltDataset("comparison", "test", descriptor, cases, {})
    warnings = [] if is_table else [f"Warning: {each}" for each in checks.check_settings(descriptor, cases)]
    return dataset, [*found.notes, *classes.class_counts(dataset), *warnings]


def _from_table(path: Path, hints: Hints) -> _Found:
    table = read_table(path)
    if unnamed := [str(line) for line, row in table.rows.items() if table.case_column not in row]:
        raise Refusal(f'{path} has no "{table.case_column}" on the lines {several(unnamed)}.')
    ids = [row[table.case_column] for row in table.rows.values()]
    if odd := [each for each in ids if re.search(r"[/\\\0]|^\.", each) or len(each.encode()) > 200]:
        raise Refusal(f"These cannot be the names of cases, in {path}: {several(odd)}. Give names, not paths.")
    column = hints.truth.get("class") or drafts.class_column(table)
    if column is None:
        raise Refusal(
            f"Say which column of {path} has the true class, with --class. It has {several(table.columns, 20)}."
        )
    note = f'Each case\'s true class is in the column "{table.column(column)}" of {path}.'
    keys = {"dimension": 2, "unit": "px"}
    return _Found({each: {} for each in ids}, keys, truth={"class": column}, notes=[note])


def _learn2reg(truth: Path, hints: Hints) -> _Found | None:
    """A folder or JSON file of Learn2Reg. Of its lists of pairs, the one that the predictions fit best is taken."""
    for file in [truth] if truth.is_file() else sorted(truth.glob("*.json")):
        described = read_data(file) if file.suffix == ".json" and not is_litter(file.name) else None
        if isinstance(described, dict) and (
            lists := {key: described[key] for key in _PAIR_LISTS if described.get(key)}
        ):
            break
    else:
        return None
    try:
        pairs = {key: [{side: file.parent / pair[side] for side in SIDES} for pair in lists[key]] for key in lists}
    except (TypeError, LookupError):
        raise Refusal(f'{file} must give each pair as {{"fixed": PATH, "moving": PATH}}.') from None
    names = " ".join(_predicted_names(hints))
    key = max(pairs, key=lambda key: np.mean([_pair_id(pair)[:4] in names for pair in pairs[key]]))
    files = {_pair_id(pair): pair | _beside_pair(pair) for pair in pairs[key]}
    shared = set.intersection(*(set(own) for own in files.values()))
    roles = [
        role for role in shared if role in SIDES or all(f"{side}_{role.split('_')[1]}" in shared for side in SIDES)
    ]
    if not {"fixed_labels", "fixed_landmarks"} & set(roles):
        raise Refusal(f'Not all the pairs under "{key}" in {file} have labels, landmarks or keypoints beside them.')
    found = _Found({case: {role: own[role] for role in sorted(roles)} for case, own in files.items()})
    found.source["landmarks"] = "voxel"
    found.notes.append(f'The pairs are those under "{key}" in {file}. Landmarks are voxel indices, as in Learn2Reg.')
    named = described.get("labels")
    if isinstance(named, dict) and isinstance(named := named.get("0"), dict) and all(map(str.isdecimal, named)):
        found.truth["labels"] = named
    return found


def _pair_id(pair: Mapping[str, Path]) -> str:
    """`0395_0000_0396_0000` for `OASIS_0395_0000.nii.gz` and `OASIS_0396_0000.nii.gz`."""
    return "_".join(part for side in SIDES for part in drafts.stem_of(pair[side].name).split("_")[-2:])


def _beside_pair(pair: Mapping[str, Path]) -> dict[str, Path]:
    found = {}
    for side, image in pair.items():
        for kind, words in _LEARN2REG_FOLDERS.items():
            name = f"{drafts.stem_of(image.name)}.csv" if kind == "landmarks" else image.name
            places = (image.parent.with_name(image.parent.name.replace("images", word)) / name for word in words)
            if path := next((place for place in places if place.is_file() and place != image), None):
                found[f"{side}_{kind}"] = path
    return found


def _predicted_names(hints: Hints) -> set[str]:
    return {drafts.stem_of(path.name) for folder in hints.predictions if folder.is_dir() for path in folder.rglob("*")}


def _from_folder(truth: Path, hints: Hints, scratch: Path) -> _Found:
    if not truth.is_dir():
        raise Refusal(f"{truth} is neither a folder of ground truth, a table of classes nor Learn2Reg's JSON.")
    images, notes = hints.images, []
    # nnU-Net's raw folder, or the Decathlon's.
    if parts := [truth / name for name in ("labelsTs", "labelsTr") if (truth / name).is_dir()]:
        names = _predicted_names(hints)
        truth = max(parts, key=lambda part: len(names & set(_by_case(part))))
        notes.append(f"The ground truth is in {truth}.")
    beside = truth.resolve().parent / truth.resolve().name.replace("labelsT", "imagesT")
    paths = _by_case(truth)
    if images is None and beside != truth.resolve() and beside.is_dir():
        with suppress(Refusal):  # They only serve the pictures.
            images = beside if _paired(beside, list(paths), "") else None
    if not paths:
        raise Refusal(f"{truth} holds no image. It needs one file or one folder for each case.")
    if all(map(_is_plain_folder, paths.values())) and (found := _drafted(truth, hints, scratch)):
        labels = {case: own["labels"] for case, own in found.files.items() if "labels" in own}
        if labels and not found.truth and task_of(found.keys["task"]).writes_terminology:
            _name_labels(found, labels, truth, hints)
        return found
    paths = {case: _labels_in(path) if _is_plain_folder(path) else path for case, path in paths.items()}
    found = _Found({case: {} for case in paths}, notes=notes)
    for role, folder in (("image", images), ("mask", hints.masks)):
        for case, path in _paired(folder, list(paths), f"--{role}s").items() if folder else ():
            found.files[case][role] = path
    _look_at_truth(found, paths, truth, hints)
    return found


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not drafts.is_image_folder(path)


def _by_case(folder: Path) -> dict[str, Path]:
    """Its images by their names without the ending or, if it has none, its folders."""
    entries = sorted(path for path in folder.iterdir() if not is_litter(path.name))
    images = [path for path in entries if path.name.casefold().endswith((*IMAGE_SUFFIXES, ".zarr"))]
    found: dict[str, Path] = {}
    for path in images or [path for path in entries if path.is_dir()]:
        if (other := found.setdefault(drafts.stem_of(path.name) if images else path.name, path)) != path:
            raise Refusal(f"{other} and {path.name} are one case. Keep one.")
    return found


def _labels_in(case: Path) -> Path:
    """A case's only image, or else its folder of masks."""
    inside = [path for path in case.iterdir() if path.is_dir() and drafts.kind_of_name(path.name) == "labels"]
    held = list(_by_case(case).values())
    return inside[0] if len(inside) == 1 else held[0] if len(held) == 1 else case


def _paired(folder: Path, ids: Sequence[str], option: str) -> dict[str, Path]:
    if not folder.is_dir():
        raise Refusal(f"{option}: {folder} is not a folder.")
    held = {name.casefold(): path for name, path in _by_case(folder).items()}
    found = {case: held.get(case.casefold()) or held.get(f"{case.casefold()}_0000") for case in ids}
    if missing := [case for case, path in found.items() if path is None]:
        raise Refusal(f"{option}: {folder} has nothing named after the cases {several(missing)}.")
    return {case: path for case, path in found.items() if path}


def _drafted(truth: Path, hints: Hints, scratch: Path) -> _Found | None:
    """Folders with several files a case are read as `fidopt new --dataset` reads them, unless they hold only masks."""
    if any(_labels_in(case).is_dir() and _labels_in(case) != case for case in list(_by_case(truth).values())[:1]):
        return None
    with suppress(Refusal):
        drafts.draft_descriptor(scratch / ".draft", truth, hints.task)
        data = read_data(scratch / ".draft" / "dataset.json")
        descriptor = parse_descriptor(data, "The draft")
        target = descriptor.layout.get("target")
        if target and not hints.task and descriptor.modalities[-1] != "ct" and "target" not in str(target).casefold():
            return None
        patterns = {role: files[0] for role, files in patterns_of(descriptor).items()}
        ids = find_case_ids(descriptor, truth)
        files = {case: {role: find_file(truth, pattern, case) for role, pattern in patterns.items()} for case in ids}
        keys = {key: data[key] for key in ("task", "modalities", "dimension", "unit") if key in data}
        if isinstance(descriptor.layout.get("image"), str):
            keys["channels"] = descriptor.channels
        found = _Found(files, keys, truth=data.get("truth", {}))
        if all(name.startswith("label_") for name in found.truth.get("labels", {}).values()):
            found.truth.pop("labels", None)
        found.notes.append("Files: " + ", ".join(f"{role} is {pattern}" for role, pattern in patterns.items()) + ".")
        return found
    return None


def _look_at_truth(found: _Found, paths: Mapping[str, Path], truth: Path, hints: Hints) -> None:
    """Decides the task from the first cases, and gives every case's file its role."""
    first, path = next(iter(paths.items()))
    image = found.files[first].get("image")
    is_plain = path.is_file() and not path.name.casefold().endswith((".dcm", ".seg.nrrd"))
    dimension, (sample,) = drafts.read_any([image]) if image and not is_plain else _read_truth(path, is_plain)
    if image and (count := drafts.read_any([image])[1][0].components) > 1 and dimension == 3:
        found.keys["channels"] = [f"channel_{number}" for number in range(count)]
    if dimension == 2:
        found.keys |= {"dimension": 2, "unit": "px" if sample.no_spacing else "mm"}
        found.notes += ["The files give no pixel size, so distances are in pixels."] * bool(sample.no_spacing)
    predicted = [file for folder in hints.predictions if folder.is_dir() for file in _images_under(folder)[:6]]
    task = hints.task or (drafts.task_of_values(sample, predicted) if is_plain else None)
    roles = task_of(task).roles if task else ("image", "labels")
    if roles[0] != "image" or len(roles) != 2:
        raise Refusal(
            f"A {task} cannot be scored from one image a case. Give a table of classes, Learn2Reg's folder, or a "
            "folder for each pair with its fixed and moving images and their labels or landmarks."
        )
    for case, path in paths.items():
        found.files[case][roles[1]] = path
    found.keys |= {"task": task} if task else {}
    if roles[1] == "target":
        found.keys["modalities"] = ["mr", "ct" if sample.read().min() < -900 else "mr"]
        body = "--masks" if hints.masks else "Otsu's threshold on the real image, since --masks is not given"
        kind = "CT" if found.keys["modalities"][1] == "ct" else "not CT"
        found.notes.append(f"The real images are {kind}. The body is taken from {body}.")
    elif task is None or task_of(task).writes_terminology:
        _name_labels(found, paths, truth, hints)


def _read_truth(path: Path, is_plain: bool) -> Any:
    try:
        return drafts.read_any([path]) if is_plain else (3, [read_provided(path, 3, labels=True)])
    except Refusal as refusal:
        raise Refusal(f"{refusal}{'' if is_plain else ' If it needs its image, give --images DIR.'}") from None


def _images_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.name.endswith((".nii.gz", ".nii", ".mha", ".nrrd")))


def _name_labels(found: _Found, paths: Mapping[str, Path], truth: Path, hints: Hints) -> None:
    """By a terminology or nnU-Net's description nearby, or else by the names in the files themselves."""
    near = [truth, truth.resolve().parent, *hints.predictions]
    for folder in [*near, *(parent for each in hints.predictions for parent in each.resolve().parents[:2])]:
        if folder in near and (folder / TERMINOLOGY_FILE).is_file():
            if folder in hints.predictions:
                raise Refusal(f"{folder} names its ids, and {truth} does not. Put a {TERMINOLOGY_FILE} there too.")
            found.truth["labels"] = read_data(folder / TERMINOLOGY_FILE)
            found.notes.append(f"The structures' names are from {folder / TERMINOLOGY_FILE}.")
            return
        if folder.is_dir() and (described := drafts.nnunet_description(folder)):
            found.truth |= drafts.nnunet_truth(described["labels"], regions_allowed=True)
            found.notes.append(f"The structures are those of nnU-Net's {folder / 'dataset.json'}.")
            return
        if folder == near[1] and (names := _declared_names(found, paths)):
            found.truth["labels"] = names
            found.notes.append("The structures' names are those in the ground truth's files.")
            return
    found.notes.append("Nothing names the structures, so they are paired by their ids.")


def _declared_names(found: _Found, paths: Mapping[str, Path]) -> dict[str, str]:
    names: dict[str, tuple[str, int]] = {}
    dimension = found.keys.get("dimension", 3)
    for case, path in paths.items():
        if path.is_dir() or path.name.casefold().endswith((".dcm", ".nrrd")):
            with suppress(Refusal):  # Reading the case reports it.
                image = found.files[case].get("image")
                grid = read_provided(image, dimension, channels=True, lazy=True).grid if image else None
                for each in read_provided(path, dimension, labels=True, onto=grid).segments:
                    names.setdefault(plain_name(each.name), (each.name, each.value))
    # The files' own ids where those are distinct, since a prediction without names may use them.
    own = {str(value): name for name, value in names.values()}
    return own if len(own) == len(names) else {str(at): name for at, (name, _) in enumerate(names.values(), 1)}


def _read_rows(
    paths: Sequence[Path], ids: list[str], by: Sequence[str], notes: list[str]
) -> tuple[dict[str, Row], dict[str, str]]:
    """Each case's row, and its patient."""
    if by and not paths:
        raise Refusal("--by names a column of a table. Give the table with --table FILE.")
    rows: dict[str, Row] = {}
    patients: dict[str, str] = {}
    for table in (read_table(path, by) for path in paths):
        own = table.rows_of(ids)
        if missing := [case for case in ids if case not in own]:
            raise Refusal(f'{table.path} has no row for {several(missing)} in its column "{table.case_column}".')
        rows = {case: rows.get(case, {}) | own[case] for case in ids}
        columns = [each for each in table.columns if column_key(each) in _PATIENT_COLUMNS and each != table.case_column]
        if columns and not patients:
            patients = values_of(own, columns[0])
            notes.append(f'Cases with the same "{columns[0]}" in {table.path} are one patient.')
    for column in by:
        if not values_of(rows, column):
            raise Refusal(f'--by: no case has a "{column}". The columns are {several(list(rows[ids[0]]), 20)}.')
    notes += ["Each case is taken to be a patient of its own. --table can say otherwise."] * (not patients)
    return rows, patients


def _describe(found: _Found, hints: Hints, patients: dict[str, str], title: str) -> Descriptor:
    roles = list(next(iter(found.files.values())))
    # The layout only says which roles there are. Images that were not given are made from the ground truth's grid.
    layout = {role: role for role in [*roles, *(map(image_of, roles) if roles else ["image"])]}
    layout |= {"image": "image"} if "target" in roles else {}
    truth = found.truth | dict(hints.truth)
    data = {"title": title, "modalities": ["mr"] * (2 if "fixed" in layout else 1), "spdx": "LicenseRef-private"}
    data |= {"source": found.source | {"layout": layout, "table": "table"}, "truth": truth, "groups": list(hints.by)}  # type: ignore[dict-item]
    asked = {"task": hints.task} if hints.task else {}
    return parse_descriptor(data | found.keys | asked | {"patients": patients}, "What was asked for")


def _store(found: _Found, descriptor: Descriptor, folder: Path, progress: Progress) -> tuple[StoredCase, ...]:
    """One case at a time, so that the memory does not grow with their number."""
    assert descriptor.source
    stored, problems, warnings = [], list[str](), dict[str, list[str]]()
    tell = _now_and_then(progress, len(found.files))
    for number, (case_id, paths) in enumerate(found.files.items(), 1):
        tell(number)
        source = descriptor.source.model_copy(update={"layout": Layout.model_validate({role: role for role in paths})})
        try:
            files = _store_case(descriptor.model_copy(update={"source": source}), case_id, paths, folder, warnings)
        except CaseProblems as each:
            problems += each.args
        else:
            stored.append(StoredCase(id=case_id, files=files))
    if problems:
        raise Refusal.listing("The ground truth cannot be read:", problems)
    found.notes += [f"Warning: {warning}: {several(cases)}." for warning, cases in warnings.items()]
    return tuple(stored)


def _now_and_then(progress: Progress, total: int) -> Callable[[int], None]:
    step = max(total // 10, 25)
    return lambda number: progress(f"Reading the ground truth: {number} of {total}") if number % step == 0 else None


def _store_case(
    descriptor: Descriptor, case_id: str, paths: Mapping[str, Path], folder: Path, warnings: dict[str, list[str]]
) -> dict[str, StoredFile]:
    content, files = read_case(descriptor, folder, case_id, paths), {}
    for warning in content.warnings:
        warnings.setdefault(warning, []).append(case_id)
    for role, volume in (content.volumes or {"image": _NO_IMAGE}).items():
        if (unknown := getattr(volume, "no_spacing", None)) and descriptor.unit != "px" and image_of(role) not in paths:
            raise CaseProblems(f"{case_id}: {unknown} Give the images with --images, or save it with its spacing.")
        path = f"{case_id}/{role_path(role, nifti=True)}"
        files[role] = store_volume(folder, path, role, volume, descriptor.unit, case_id, None)
    for role, points in content.landmarks.items():
        (folder / (path := f"{case_id}/{role_path(role)}")).parent.mkdir(exist_ok=True)
        write_landmarks(folder / path, points)
        files[role] = describe_file(folder, path, role)
    # Scoring needs only an image's grid, which the ground truth has too.
    if truth := files.get("labels") or files.get("target"):
        files.setdefault("image", truth)
    return files


def _with_observed_range(
    descriptor: Descriptor, found: _Found, folder: Path, cases: Sequence[StoredCase]
) -> Descriptor:
    """Only a CT has a fixed scale."""
    images = (read_provided(folder / case.files["target"].path, descriptor.dimension).read() for case in cases)
    width = max(float(voxels.max()) - float(voxels.min()) for voxels in images) or 1.0
    found.notes.append(f"PSNR and SSIM use the range {width:.6g}, the widest of the real images. --range sets another.")
    return descriptor.model_copy(update={"truth": descriptor.truth.model_copy(update={"dynamic_range": width})})
