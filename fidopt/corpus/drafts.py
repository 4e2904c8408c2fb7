"""Drafts a descriptor from a folder of cases, going by the files' names and a look at the images."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from fidopt.contracts.datasets import DESCRIPTOR_FILE, Layout
from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tasks import Channel, Task
from fidopt.contracts.text import several
from fidopt.corpus.checksums import label_ids
from fidopt.corpus.layouts import CASE, find_case_ids, is_litter
from fidopt.imaging.geometry import Volume, check_same_grid
from fidopt.imaging.ome_zarr import is_store
from fidopt.imaging.point_files import POINT_SUFFIXES
from fidopt.imaging.provided import IMAGE_SUFFIXES, PICTURES, read_provided
from fidopt.tasks import parse_descriptor

_DEEPEST = 4
_KIND_WORDS = {
    "ignore": "ignore",
    "labels": "label|seg|gt$|truth|gold|annotation|contour|structure",
    "mask": "mask|body|roi$",
}
_SIDE_WORDS = {"fixed": "fix|ref|target|insp|inhale", "moving": "mov|source|src|flo|exp|exhale|atlas"}
_MODALITY_WORDS = {
    "cbct": "cbct", "ct": "ct$", "pet": "pet$", "spect": "spect$", "us": "us$|ultrasound", "xray": "xray",
    "mr": "mri?$|t1|t2|flair|dwi|adc",
}  # fmt: skip
_CHANNEL_WORDS = {
    "t1c": "t1(c|post|gd)",
    "t1": "t1",
    "flair": "flair",
    "t2": "t2",
    "pd": "pd$",
    "dwi": "dwi",
    "adc": "adc",
}
_ROLE_FOLDERS = "|".join(
    ["im(ag|g)|scan|landmark|keypoint|point", *_KIND_WORDS.values(), *_SIDE_WORDS.values(), *_MODALITY_WORDS.values()]
)


def draft_descriptor(folder: Path, cases: Path, task: Task | None = None) -> list[str]:
    """Writes `dataset.json` into the folder, and gives the guesses in it that its owner must check."""
    if (folder / DESCRIPTOR_FILE).exists():
        raise Refusal(f"{folder / DESCRIPTOR_FILE} exists already. Edit it, or name another folder.")
    patterns = _patterns(cases)
    task = task or _task_of(patterns)
    layout = _layout(patterns, task)
    draft: dict[str, Any] = {
        "title": folder.resolve().name,
        "task": task.value,
        "modalities": ["mr"] * (1 if task == Task.SEGMENTATION else 2),
        "spdx": "LicenseRef-private",
        "source": {"layout": layout},
    }
    if task == Task.SEGMENTATION and (channels := _channels(patterns)):
        draft |= {"channels": list(channels), "source": {"layout": layout | {"image": list(channels.values())}}}
    ids = find_case_ids(parse_descriptor(draft, f"The layout guessed from {several(patterns)}"), cases)
    used = {role: files if isinstance(files, list) else [files] for role, files in draft["source"]["layout"].items()}
    notes = [f"{len(ids)} cases: {several(ids, 3)}.", *(f"{role}: {', '.join(files)}" for role, files in used.items())]
    if unused := [pattern for pattern in patterns if not any(pattern in files for files in used.values())]:
        notes.append(f"Not used: {several(unused)}.")
    notes += _look_at_images(draft, layout, cases, ids)
    notes.append('"spdx" is LicenseRef-private, which keeps the dataset off the public benchmark.')
    write_document(folder / DESCRIPTOR_FILE, draft)
    return notes


def _items(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Images and landmark files. A store or a DICOM series is one item."""
    for path in sorted(path for path in folder.iterdir() if not is_litter(path.name)):
        if path.is_dir() and not is_store(path) and not _is_series(path):
            yield from _items(path, depth + 1) if depth < _DEEPEST else ()
        elif path.is_dir() or path.name.lower().endswith((*IMAGE_SUFFIXES, *POINT_SUFFIXES)):
            yield path


def _is_series(folder: Path) -> bool:
    def is_dicom(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(132).endswith(b"DICM")

    return sum(map(is_dicom, [path for path in folder.iterdir() if path.is_file()][:5])) > 1


def _patterns(cases: Path) -> list[str]:
    """The paths, with `{case}` for the part that varies, that at least half of the cases have."""
    if not cases.is_dir():
        raise Refusal(f"{cases} is not a folder. Give the folder of the cases to --from.")
    paths = [path.relative_to(cases).as_posix() for path in _items(cases)]
    by_folder = [(path.partition("/")[0], path) for path in paths if "/" in path]
    numbered = [(found[1], path) for path in paths if (found := re.search(r"([^/]*?\d+)[^/]*$", path))]
    stems = [(re.sub(r"(_0000)?(\.ome|\.nii|\.mrk)?\.\w+$", "", Path(path).name), path) for path in paths]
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


def _kind(pattern: str) -> str:
    return "landmarks" if pattern.lower().endswith(POINT_SUFFIXES) else _said(pattern, _KIND_WORDS) or "image"


def _task_of(patterns: list[str]) -> Task:
    images = [pattern for pattern in patterns if _kind(pattern) == "image"]
    kinds = Counter(map(_kind, patterns))
    sides = {_said(image, _SIDE_WORDS) for image in images}
    if len(images) > 1 and (kinds["landmarks"] > 1 or kinds["labels"] > 1 or {"fixed", "moving"} <= sides):
        return Task.REGISTRATION
    return Task.SEGMENTATION if len(images) < 2 or kinds["labels"] else Task.SYNTHESIS


def _layout(patterns: list[str], task: Task) -> dict[str, str]:
    of_kind = {kind: [p for p in patterns if _kind(p) == kind] for kind in ("image", "landmarks", *_KIND_WORDS)}
    layout: dict[str, str] = {}
    if task == Task.REGISTRATION:
        for kind, found in of_kind.items():
            # Where the names give no side, both images and their truth sort in the same order.
            sides = [_said(pattern, _SIDE_WORDS) for pattern in found]
            sides = sides if any(sides) or (len(found) < 2) else ["fixed", "moving"]
            roles = (side and (side if kind == "image" else f"{side}_{kind}") for side in sides)
            layout |= {role: pattern for role, pattern in reversed(list(zip(roles, found, strict=False))) if role}
    elif task == Task.SEGMENTATION:
        if not of_kind["labels"]:
            of_kind["labels"], of_kind["mask"] = of_kind["mask"], []
        # A mask goes to the methods. Beside labels it might be truth too, so it is left for the owner to add.
        layout = {kind: found[0] for kind in ("image", "labels", "ignore") if (found := of_kind[kind])}
    else:
        images = sorted(of_kind["image"], key=lambda p: "target" in p.lower() or _said(p, _MODALITY_WORDS) == "ct")
        layout = dict(zip(("image", "target"), [*images[:1], *images[1:][-1:]], strict=False))
        layout |= {"mask": of_kind["mask"][0]} if len(of_kind["mask"]) == 1 else {}
    return {role: layout[role] for role in Layout.model_fields if role in layout}


def _channels(patterns: list[str]) -> dict[str, str]:
    """Each MR contrast's file in the usual order, where the images are several and all name one."""
    images = [pattern for pattern in patterns if _kind(pattern) == "image"]
    named = {_said(image, _CHANNEL_WORDS): image for image in images}
    known = {channel: named[channel] for channel in get_args(Channel) if channel in named}
    return known if len(known) == len(images) > 1 else {}


def _look_at_images(draft: dict[str, Any], layout: dict[str, str], cases: Path, ids: list[str]) -> Iterator[str]:
    """Completes the draft, and gives its notes."""
    roles = [role for role in ("fixed", "moving", "image", "target") if role in layout]
    paths = [cases / layout[role].replace(CASE, ids[0]) for role in roles]
    dimension, images = _read_any(paths)
    if dimension == 2:
        draft |= {"dimension": 2, "unit": "px" if paths[0].name.lower().endswith(PICTURES) else "mm"}
    draft["modalities"] = [
        _said(layout[r], _MODALITY_WORDS) or _modality(i) for r, i in zip(roles, images, strict=True)
    ]
    yield f'"modalities" is a guess: {", ".join(draft["modalities"])}.'
    if "target" in layout:
        try:
            check_same_grid(images[1].grid, images[0].grid)
        except Refusal:
            draft["resample"] = "target"
            yield 'The target is on another grid, so it is resampled. If the two are not aligned, add an "alignment".'
    found: set[int] = set()
    for path in (cases / layout[r].replace(CASE, case) for r in layout if r.endswith("labels") for case in ids):
        # The build reports the files that cannot be read, all at once.
        with suppress(Refusal):
            found |= {int(label) for label in label_ids(read_provided(path, dimension, labels=True)) if label >= 1}
    if found:
        draft["truth"] = {"labels": {str(label): f"label_{label}" for label in sorted(found)}}
        yield 'Name the structures in "truth.labels": methods\' outputs are matched to them by name.'
    if "fixed" in layout:
        yield 'The pairs are taken as they lie. To align them first, add "aligned": false and an "alignment".'
    if "fixed_landmarks" in layout:
        yield 'Landmarks are read as LPS millimetres. For others, set "source.landmarks" to "ras" or "voxel".'


def _read_any(paths: list[Path]) -> tuple[int, list[Volume]]:
    refusals = []
    for dimension in (2, 3):
        try:
            return dimension, [read_provided(path, dimension, channels=True, lazy=True) for path in paths]
        except Refusal as refusal:
            refusals.append(refusal)
    raise Refusal(f"{' or '.join(map(str, paths))}: {refusals[-1]}")


def _modality(image: Volume) -> str:
    if image.grid.dimension == 2 and image.components > 1:
        return "photo"
    middle = image.grid.shape[0] // 2
    return "ct" if image.voxels[middle : middle + 1].min() < -900 else "mr"
