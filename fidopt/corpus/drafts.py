"""Drafts a descriptor from a folder of cases, by the files' names, the images, and nnU-Net's description."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fidopt.contracts.datasets import DESCRIPTOR_FILE, Layout
from fidopt.contracts.documents import read_data, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tables import Table, column_key, read_table, values_of
from fidopt.contracts.tasks import Task
from fidopt.contracts.text import several
from fidopt.corpus.layouts import CASE, find_case_ids, find_file, is_litter
from fidopt.imaging.declared import Provided, plain_name
from fidopt.imaging.geometry import Volume, check_same_grid
from fidopt.imaging.label_maps import label_ids, with_ids_of, with_whole_values
from fidopt.imaging.ome_zarr import is_store
from fidopt.imaging.point_files import POINT_SUFFIXES
from fidopt.imaging.provided import IMAGE_SUFFIXES, read_provided
from fidopt.tasks import parse_descriptor
from fidopt.tasks.classification import obvious_positive

TABLE_ENDINGS = (".csv", ".tsv")

_DEEPEST = 4
_CLASS_COLUMNS = ("class", "label", "diagnosis", "target", "truth", "ground_truth", "true_class", "y", "y_true")
_MOST_IDS = 130
"""More different whole numbers than TotalSegmentator has structures may as well be an image's."""
_IMAGE_ROLES = ("fixed", "moving", "image", "target")
_KIND_WORDS = {
    "ignore": "ignore",
    "labels": "label|seg|gt$|truth|gold|annotation|contour|structure|rs$|rtstruct|rtss",
    "mask": "mask|body|roi$",
}
_SIDE_WORDS = {"fixed": "fix|ref|target|insp|inhale", "moving": "mov|source|src|flo|exp|exhale|atlas"}
_MODALITY_WORDS = {
    "cbct": "cbct", "ct": "ct$", "pet": "pet$", "spect": "spect$", "us": "us$|ultrasound", "xray": "xray",
    "mr": "mri?$|t1|t2|flair|dwi|adc",
}  # fmt: skip
_CHANNEL_WORDS = {
    "t1c": "t1w?(c|post|gd)", "t1": "t1", "flair": "flair|t2f$", "t2": "t2", "pd": "pd$", "dwi": "dwi", "adc": "adc",
    "ct": "ct(res)?$", "pet": "pet$|pt$|suv",
}  # fmt: skip
_CHANNEL_ORDER = ("t1", "t1c", "t2", "flair", "pd", "dwi", "adc", "ct", "pet")
_NUMBERED_CHANNEL = re.compile(rf"{re.escape(CASE)}_(0\d{{3}})\.")
_ENDING = re.compile(r"(\.ome|\.nii|\.mrk|\.seg(?=\.nrrd))?\.\w+$", re.IGNORECASE)
_ROLE_FOLDERS = "|".join(
    ["im(ag|g)|scan|landmark|keypoint|point", *_KIND_WORDS.values(), *_SIDE_WORDS.values(), *_MODALITY_WORDS.values()]
)


def draft_descriptor(folder: Path, cases: Path, task: Task | None = None) -> list[str]:
    """Writes `dataset.json` into the folder, and gives the guesses in it that its owner must check."""
    described = nnunet_description(cases)
    if described and folder.resolve() == cases.resolve():
        raise Refusal(
            f"{folder / DESCRIPTOR_FILE} is nnU-Net's. Name another folder for fidopt's, such as datasets/NAME."
        )
    if (folder / DESCRIPTOR_FILE).exists():
        raise Refusal(f"{folder / DESCRIPTOR_FILE} exists already. Edit it, or name another folder.")
    table = _table_in(cases) if task in (None, Task.CLASSIFICATION) else None
    patterns = _patterns(cases, table) if table else []
    if patterns and (task or _are_inputs(patterns)):
        task = Task.CLASSIFICATION
    elif task == Task.CLASSIFICATION:
        raise Refusal(f'{cases} needs a CSV file with the columns "case" and "class", and images named as its cases.')
    else:
        patterns = _patterns(cases)
        task = task or _task_of(patterns)
    layout = _layout(patterns, task)
    draft: dict[str, Any] = {
        "title": folder.resolve().name,
        "task": task.value,
        "modalities": ["mr"] * (2 if task in (Task.REGISTRATION, Task.SYNTHESIS) else 1),
        "spdx": "LicenseRef-private",
        "source": {"layout": layout},
    }
    about_classes = _add_classes(draft, table) if table and task == Task.CLASSIFICATION else []
    ids = find_case_ids(parse_descriptor(draft, f"The layout guessed from {several(patterns)}"), cases)
    findings = list(_look_at_images(draft, cases, ids[0], patterns, described))
    findings += _look_at_labels(draft, cases, ids, described)
    used = {role: files if isinstance(files, list) else [files] for role, files in draft["source"]["layout"].items()}
    notes = [f"{len(ids)} cases: {several(ids, 3)}.", *(f"{role}: {', '.join(files)}" for role, files in used.items())]
    if unused := [pattern for pattern in patterns if not any(pattern in files for files in used.values())]:
        notes.append(f"Not used: {several(unused)}.")
    if (cases / "imagesTr").is_dir() and (cases / "labelsTs").is_dir():
        notes.append('These are the training cases. For the test cases, write "Ts" for "Tr" in the layout.')
    notes += findings + about_classes
    notes.append('"spdx" is LicenseRef-private, which keeps the dataset off the public benchmark.')
    write_document(folder / DESCRIPTOR_FILE, draft)
    return notes


def _table_in(cases: Path) -> Table | None:
    """The table, directly in the folder, that has a column of classes."""
    for path in sorted(cases.glob("*")):
        if path.suffix.casefold() in TABLE_ENDINGS and not is_litter(path.name):
            with suppress(Refusal):
                if class_column(table := read_table(path, _CLASS_COLUMNS)):
                    return table
    return None


def class_column(table: Table) -> str | None:
    """The one that is named as a column of classes usually is, or else the only one beside the cases."""
    others = [column for column in table.columns if column != table.case_column]
    found = [column for column in others if column_key(column) in _CLASS_COLUMNS] or others
    return found[0] if len(found) == 1 else None


def _are_inputs(patterns: list[str]) -> bool:
    """Whether the files hold no ground truth: one image a case, or MR contrasts."""
    only_images = all(kind_of_name(pattern) == "image" for pattern in patterns)
    return only_images and (len(patterns) == 1 or all(_said(each, _MODALITY_WORDS) == "mr" for each in patterns))


def _add_classes(draft: dict[str, Any], table: Table) -> list[str]:
    column = str(class_column(table))
    draft["source"]["table"], draft["truth"] = table.path.name, {"class": column}
    counts = Counter(values_of({str(line): row for line, row in table.rows.items()}, column).values())
    notes = [f'The true class is the column "{column}" of {table.path.name}: {several(sorted(counts), 10)}.']
    if len(counts) == 2:
        draft["truth"]["positive"] = positive = obvious_positive(list(counts)) or counts.most_common()[1][0]
        notes.append(f'"truth.positive" is a guess: {positive}.')
    return notes


def task_of_values(truth: Volume, predictions: list[Path]) -> Task:
    """For one image of ground truth a case: by its values, and by those of some predictions."""
    values = np.unique(truth.read())
    if values[0] < 0 or np.abs(values - np.rint(values)).max() > 0.01 or len(values) > 2 * _MOST_IDS:
        return Task.SYNTHESIS
    if len(values) > _MOST_IDS:
        raise Refusal(f"The ground truth has {len(values)} different values. Add --task segmentation or synthesis.")
    for path in predictions:
        try:
            values = np.unique(read_provided(path, truth.grid.dimension).read())
        except Refusal:
            continue
        if values[0] >= 0 and values[-1] <= 1 and np.abs(values - np.rint(values)).max() > 0.01:
            if len(values) > _MOST_IDS:
                raise Refusal(
                    f"{path} holds each voxel's probability. For a segmentation, save its ids. If each region above 0 "
                    "is a candidate lesion, add --task detection."
                )
            return Task.DETECTION
    return Task.SEGMENTATION


def stem_of(name: str) -> str:
    return _ENDING.sub("", name)


def is_image_folder(folder: Path) -> bool:
    """Whether it is one image: a store, or a DICOM series."""
    return is_store(folder) or (any(map(_may_be_dicom, folder.iterdir())) and _is_series(folder))


def _may_be_dicom(path: Path) -> bool:
    return path.is_file() and not path.name.lower().endswith((".gz", ".nii", ".mha", ".nrrd", ".csv", ".json"))


def nnunet_description(cases: Path) -> dict[str, Any]:
    """The dataset.json of nnU-Net, or of its first version and the Medical Segmentation Decathlon. Otherwise empty."""
    described = read_data(cases / DESCRIPTOR_FILE) if (cases / DESCRIPTOR_FILE).is_file() else None
    if not isinstance(described, dict) or not isinstance(labels := described.get("labels"), dict):
        return {}
    channels = described.get("channel_names", described.get("modality"))
    if not isinstance(channels, dict) or "registration_direction" in described:
        return {}
    try:
        by_name = {name: int(key) for key, name in labels.items()} if all(map(str.isdecimal, labels)) else labels
        ids = {str(name): [int(each) for each in np.ravel(value)] for name, value in by_name.items()}
        return {"channels": [str(channels[key]) for key in sorted(channels, key=int)], "labels": ids}
    except (TypeError, ValueError):
        raise Refusal(f"{cases / DESCRIPTOR_FILE} must number its channels and labels, as nnU-Net asks.") from None


def _items(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Images and landmark files. A store or a DICOM series is one item."""
    for path in sorted(path for path in folder.iterdir() if not is_litter(path.name)):
        if path.is_dir() and not is_image_folder(path) and not (depth and _holds_masks(path)):
            yield from _items(path, depth + 1) if depth < _DEEPEST else ()
        elif path.is_dir() or path.name.lower().endswith((*IMAGE_SUFFIXES, *POINT_SUFFIXES)):
            yield path


def _holds_masks(folder: Path) -> bool:
    """A case's folder of masks lies beside its image, as TotalSegmentator's `segmentations` does."""
    beside = (path.name.lower().endswith(IMAGE_SUFFIXES) for path in folder.parent.iterdir())
    return kind_of_name(folder.name) == "labels" and len(list(_items(folder, _DEEPEST))) > 1 and any(beside)


def _is_series(folder: Path) -> bool:
    """A folder of radiographs, one for each case, is none."""
    import pydicom

    from fidopt.imaging.dicom import is_dicom

    files = filter(is_dicom, [path for path in sorted(folder.iterdir()) if path.is_file()][:9])
    headers = (pydicom.dcmread(file, force=True, stop_before_pixels=True) for file in files)
    return max(Counter(header.get("SeriesInstanceUID") for header in headers).values(), default=0) > 1


def _patterns(cases: Path, table: Table | None = None) -> list[str]:
    """The paths, with `{case}` for the part that varies, that at least half of the cases have."""
    if not cases.is_dir():
        raise Refusal(f"{cases} is not a folder. Give the folder of the cases to --from.")
    items = [path for path in _items(cases) if table is None or path != table.path]
    paths = [_ENDING.sub(lambda found: found[0].lower(), path.relative_to(cases).as_posix()) for path in items]
    # nnU-Net's and Learn2Reg's folders of test images have no labels beside them.
    paths = [path for path in paths if re.match(r"\w+Tr/", path)] or paths
    by_folder = [(path.partition("/")[0], path) for path in paths if "/" in path]
    numbered = [(found[1], path) for path in paths if (found := re.search(r"([^/]*?\d+)[^/]*$", path))]
    names = {path: _ENDING.sub("", Path(path).name) for path in paths}
    known = set(names.values())
    # nnU-Net numbers the channels of the case whose label map has the bare name.
    stems = [
        (name[:-5] if re.search(r"_0\d{3}$", name) and name[:-5] in known else name, path)
        for path, name in names.items()
    ]
    if table:
        # A table names the cases, of which one image may be all.
        known_cases = [table.rows_of({case for case, _ in named}) for named in (stems, numbered, by_folder)]
        named, found_cases = max(
            zip((stems, numbered, by_folder), known_cases, strict=True), key=lambda each: len(each[1])
        )
        return sorted(_shared(named)) if found_cases else []
    # Files of one name in several folders are either one case's roles or one role's cases: the folders' names tell.
    folders_are_roles = all(re.match(_ROLE_FOLDERS, folder.lower()) for folder, _ in by_folder)
    if not folders_are_roles and len(counts := _shared(by_folder)) > 1 and not _shared(stems).total() > counts.total():
        return sorted(counts)
    readings = [_shared(named) for named in (stems, numbered, by_folder)]
    # The right reading explains the most files by the fewest patterns, of which a case has at least two.
    best = max(readings, key=lambda counts: (len(counts) > 1, counts.total() - len(counts)))
    if len(best) < 2:
        raise Refusal(
            f"No cases were recognised in {cases}. Give each case a folder with the same file names, or lay the files "
            "out as images/<case>.nii.gz and labels/<case>.nii.gz."
        )
    return sorted(best)


def _shared(named: list[tuple[str, str]]) -> Counter[str]:
    def pattern(case: str, path: str) -> str:
        return re.sub(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", CASE, path)

    counts = Counter(pattern(case, path) for case, path in named)
    cases = len({case for case, _ in named})
    return Counter({pattern: count for pattern, count in counts.items() if 2 * count >= cases and CASE in pattern})


def _said(pattern: str, vocabulary: dict[str, str]) -> str | None:
    words = re.findall(r"[a-z0-9]+", pattern.replace(CASE, " ").lower())
    return next((name for name, starts in vocabulary.items() if any(re.match(starts, word) for word in words)), None)


def kind_of_name(pattern: str) -> str:
    return "landmarks" if pattern.lower().endswith(POINT_SUFFIXES) else _said(pattern, _KIND_WORDS) or "image"


def _task_of(patterns: list[str]) -> Task:
    images = [pattern for pattern in patterns if kind_of_name(pattern) == "image"]
    kinds = Counter(map(kind_of_name, patterns))
    sides = {_said(image, _SIDE_WORDS) for image in images}
    if len(images) > 1 and (kinds["landmarks"] > 1 or kinds["labels"] > 1 or {"fixed", "moving"} <= sides):
        return Task.REGISTRATION
    return Task.SEGMENTATION if len(images) < 2 or kinds["labels"] else Task.SYNTHESIS


def _layout(patterns: list[str], task: Task) -> dict[str, str]:
    of_kind = {kind: [p for p in patterns if kind_of_name(p) == kind] for kind in ("image", "landmarks", *_KIND_WORDS)}
    layout: dict[str, str] = {}
    if task == Task.REGISTRATION:
        for kind, found in of_kind.items():
            # Where the names give no side, both images and their truth sort in the same order.
            sides = [_said(pattern, _SIDE_WORDS) for pattern in found]
            sides = sides if any(sides) or (len(found) < 2) else ["fixed", "moving"]
            roles = (side and (side if kind == "image" else f"{side}_{kind}") for side in sides)
            layout |= {role: pattern for role, pattern in reversed(list(zip(roles, found, strict=False))) if role}
    elif task == Task.CLASSIFICATION:
        layout = dict(zip(["image"], of_kind["image"], strict=False))
    elif task in (Task.SEGMENTATION, Task.DETECTION):
        if not of_kind["labels"]:
            of_kind["labels"], of_kind["mask"] = of_kind["mask"], []
        # A mask goes to the methods. Beside labels it might be truth too, so it is left for the owner to add.
        layout = {kind: found[0] for kind in ("image", "labels", "ignore") if (found := of_kind[kind])}
        layout = {role: layout[role] for role in layout if role != "ignore" or task == Task.SEGMENTATION}
    else:
        images = sorted(of_kind["image"], key=lambda p: "target" in p.lower() or _said(p, _MODALITY_WORDS) == "ct")
        layout = dict(zip(("image", "target"), [*images[:1], *images[1:][-1:]], strict=False))
        layout |= {"mask": of_kind["mask"][0]} if len(of_kind["mask"]) == 1 else {}
    return {role: layout[role] for role in Layout.model_fields if role in layout}


def _channels(patterns: list[str], described: dict[str, Any]) -> dict[str, str]:
    """Each channel's file, in order, where the images are numbered as nnU-Net's or named by their contrasts."""
    images = [pattern for pattern in patterns if kind_of_name(pattern) == "image"]
    if numbered := [pattern for pattern in images if _NUMBERED_CHANNEL.search(pattern)]:
        return dict(zip(_channel_names(described, len(numbered)), numbered, strict=True))
    said = Counter(_said(image, _CHANNEL_WORDS) for image in images)
    named = {_said(image, _CHANNEL_WORDS): image for image in images}
    return {channel: named[channel] for channel in _CHANNEL_ORDER if said[channel] == 1}


def _channel_names(described: dict[str, Any], count: int) -> list[str]:
    """nnU-Net's names, as ours where they mean the same. It also names a channel by how it is normalised."""
    given = described["channels"] if len(described.get("channels", ())) == count else ["channel"] * count
    words = ["_".join(re.findall(r"\w+", name.lower()))[:40] or "channel" for name in given]
    ours = [_said(word.replace("_", ""), _CHANNEL_WORDS) or word for word in words]
    names = ours if len(set(ours)) == count else words
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names)]


def _look_at_images(
    draft: dict[str, Any], cases: Path, case_id: str, patterns: list[str], described: dict[str, Any]
) -> Iterator[str]:
    """Completes the draft from one case, and gives its notes."""
    layout = draft["source"]["layout"]
    roles = [role for role in _IMAGE_ROLES if role in layout]
    channels = _channels(patterns, described) if roles == ["image"] else {}
    files = list(channels.values()) if len(channels) > 1 else [layout[role] for role in roles]
    dimension, images = read_any([find_file(cases, file, case_id) for file in files])
    on_one_grid = all(_is_on(image, images[0]) for image in images)
    if len(channels) > 1 and on_one_grid:
        draft["channels"], layout["image"] = list(channels), files
    elif len(channels) > 1:
        layout["image"] = files[0]
        yield "The images of a case are on different grids, so they cannot be its channels. Resample them to use all."
    elif roles == ["image"] and images[0].components > 1 and images[0].components_are != "colours":
        draft["channels"] = _channel_names(described, images[0].components)
    if dimension == 2:
        unit = "px" if images[0].no_spacing else "µm" if min(images[0].grid.spacing) < 0.005 else "mm"
        draft |= {"dimension": 2, "unit": unit}
    elif images[0].no_spacing:
        yield f'The first image: {images[0].no_spacing} Give it as "source.spacing", x first.'
    called = [" ".join(described.get("channels", ())[:1])] * len(roles)
    draft["modalities"] = [
        _said(f"{name} {file}", _MODALITY_WORDS) or _modality(image)
        for name, file, image in zip(called, files, images, strict=False)
    ]
    yield f'"modalities" is a guess: {", ".join(draft["modalities"])}.'
    if "target" in layout and not on_one_grid:
        draft["resample"] = "target"
        yield 'The target is on another grid, so it is resampled. If the two are not aligned, add an "alignment".'
    if "fixed" in layout:
        yield 'The pairs are taken as they lie. To align them first, add "aligned": false and an "alignment".'
    if "fixed_landmarks" in layout:
        yield 'Landmarks are LPS millimetres unless their file says otherwise. For others, set "source.landmarks".'


def _look_at_labels(draft: dict[str, Any], cases: Path, ids: list[str], described: dict[str, Any]) -> Iterator[str]:
    layout = draft["source"]["layout"]
    if draft["task"] == Task.DETECTION:
        yield "Every voxel of a label map that is not 0 is lesion."
        return
    if described and "labels" in layout:
        draft["truth"] = nnunet_truth(described["labels"], regions_allowed=draft["task"] == Task.SEGMENTATION)
        yield f"""{" and ".join(f'"truth.{key}"' for key in draft["truth"])}: as in nnU-Net's {DESCRIPTOR_FILE}."""
        return
    found: set[int] = set()
    named: dict[str, tuple[str, int]] = {}
    for pattern, case in ((layout[role], case) for role in layout if role.endswith("labels") for case in ids):
        # The build reports the files that cannot be read, all at once.
        with suppress(Refusal):
            labels = read_provided(find_file(cases, pattern, case), draft.get("dimension", 3), labels=True)
            if labels.segments:
                named = {plain_name(each.name): (each.name, each.value) for each in labels.segments} | named
            else:
                found.update(label_ids(with_ids_of(with_whole_values(labels), {})))
    names = {label: f"label_{label}" for label in found}
    # Files that name their segments may number them differently from case to case.
    for name, label in named.values():
        names[max(names) + 1 if label in names and names[label] != f"label_{label}" else label] = name
    if names:
        draft["truth"] = {"labels": {str(label): names[label] for label in sorted(names)}}
        yield 'Name the structures in "truth.labels": methods\' outputs are matched to them by name.'


def nnunet_truth(labels: dict[str, list[int]], regions_allowed: bool) -> dict[str, Any]:
    """Once one name stands for several ids, nnU-Net takes every name as a region."""
    ignored = labels.get("ignore", [])
    scored = {name: [each for each in ids if each] for name, ids in labels.items() if any(ids) and name != "ignore"}
    if regions_allowed and any(len(ids) > 1 for ids in scored.values()):
        truth: dict[str, Any] = {"regions": scored}
    else:
        truth = {"labels": {str(ids[0]): name for name, ids in scored.items() if len(ids) == 1}}
    return truth | ({"ignore_labels": ignored} if ignored else {})


def _is_on(image: Volume, other: Volume) -> bool:
    try:
        check_same_grid(image.grid, other.grid)
    except Refusal:
        return False
    return True


def read_any(paths: list[Path]) -> tuple[int, list[Provided]]:
    """In the fewest dimensions, and only then with a further axis as channels."""
    refusals = []
    for channels, dimension in ((False, 2), (False, 3), (True, 2), (True, 3)):
        try:
            return dimension, [read_provided(path, dimension, channels=channels, lazy=True) for path in paths]
        except Refusal as refusal:
            refusals.append(refusal)
    raise Refusal(f"{' or '.join(map(str, paths))}: {refusals[-1]}")


def _modality(image: Volume) -> str:
    if image.grid.dimension == 2 and image.components > 1:
        return "photo"
    middle = image.grid.shape[0] // 2
    return "ct" if image.voxels[middle : middle + 1].min() < -900 else "mr"
