"""Finds a provider's cases, and the file of each role, from the descriptor's layout."""

import glob
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.text import Progress
from fidopt.corpus.catalogue import Described

CASE = "{case}"
PREPARE_FILE = "prepare.py"


def is_litter(name: str) -> bool:
    """What archivers and file managers leave among people's files."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def patterns_of(descriptor: Descriptor) -> dict[str, tuple[str, ...]]:
    """Each role's files under the provider's folder. Once any pattern has `{case}`, one without it is shared."""
    layout = {role: (files,) if isinstance(files, str) else files for role, files in descriptor.layout.items()}
    prefix = "" if any(CASE in file for files in layout.values() for file in files) else f"{CASE}/"
    return {
        role: tuple(prefix + Path(file.replace("\\", "/")).as_posix() for file in files)
        for role, files in layout.items()
    }


def is_read_by_name(descriptor: Descriptor) -> bool:
    """Whether its labels are of a kind whose structures are picked by their names: DICOM, Slicer's, or a folder."""
    patterns = [files[0].lower() for role, files in patterns_of(descriptor).items() if role.endswith("labels")]
    return any(each.endswith((".dcm", ".seg.nrrd")) or not _split_ending(each)[1] for each in patterns)


def find_case_ids(descriptor: Descriptor, root: Path) -> list[str]:
    """The cases that have any file of their own, so that a missing one is reported and never skipped."""
    own = [pattern for patterns in patterns_of(descriptor).values() for pattern in patterns if CASE in pattern]
    found: set[str] = set()
    # `{case}_*` cannot tell where the case ends in `p_1_0000`, so the patterns without a wildcard speak first.
    for pattern in sorted(own, key=lambda pattern: "*" in pattern):
        known = found if "*" in pattern else ()
        claimed = {path for case in known for path in _matching(root, pattern.replace(CASE, case))}
        stem, ending = _split_ending(pattern)
        first, *rest = (re.escape(part).replace(r"\*", "[^/]*") for part in stem.split(CASE))
        expression = re.compile(f"{first}(?P<case>[^/]+?){'(?P=case)'.join(rest)}(?i:{re.escape(ending)})")
        unclaimed = set(_matching(root, pattern.replace(CASE, "*"))) - claimed
        found |= {match["case"] for match in map(expression.fullmatch, unclaimed) if match}
    return sorted(found - _of_other_roles(descriptor, found))


def _of_other_roles(descriptor: Descriptor, ids: set[str]) -> set[str]:
    """`{case}.nii` also matches `a_seg.nii`, which is the `{case}_seg.nii` of case `a` and no case of its own."""
    patterns = [pattern for patterns in patterns_of(descriptor).values() for pattern in patterns]
    owners: dict[str, list[str]] = {}
    for case in ids:
        for pattern in patterns:
            owners.setdefault(pattern.replace(CASE, case) if CASE in pattern else pattern, []).append(case)
    shared = {pattern for pattern in patterns if CASE not in pattern}
    return {
        case
        for case in ids
        for path in (pattern.replace(CASE, case) for pattern in patterns if CASE in pattern)
        if path in shared or len(case) > min(map(len, owners[path]))
    }


def find_file(root: Path, pattern: str, case_id: str) -> Path:
    wanted = pattern.replace(CASE, case_id)
    found = [wanted] if "*" not in pattern and (root / wanted).exists() else _matching(root, wanted)
    if len(found) > 1:
        raise Refusal(
            f"{root / wanted} matches {len(found)} files: {', '.join(found[:4])}. Narrow the layout's pattern."
        )
    if not found:
        path = root / wanted
        # Where the name holds the case, its neighbours are other cases' files.
        near = "" if CASE in Path(pattern).name else suggest(path.name, (each.name for each in path.parent.glob("*")))
        raise Refusal(f'{path} is missing.{near} Add it, or leave the case out with "exclude".')
    return root / found[0]


def stray_folders(descriptor: Descriptor, root: Path, ids: list[str]) -> list[str]:
    """The folders that would be cases, but hold none of the layout's files."""
    if not all(pattern.startswith(f"{CASE}/") for patterns in patterns_of(descriptor).values() for pattern in patterns):
        return []
    return sorted({path.name for path in root.iterdir() if path.is_dir() and not is_litter(path.name)} - set(ids))


@contextmanager
def case_folders(dataset: Described, source: Path, progress: Progress) -> Iterator[tuple[Path, list[str]]]:
    """The folder that fits the layout and its cases: the provider's as it lies, or what `prepare.py` makes of it."""
    if not source.exists():
        raise Refusal(f"{source} does not exist. Give the folder of the provider's files to --from.")
    script = dataset.folder / PREPARE_FILE
    ids = find_case_ids(dataset.descriptor, source) if source.is_dir() else []
    if ids or not script.is_file():
        yield source, _some(ids, dataset, source)
        return
    progress(f"Preparing the cases with {script}")
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="prepared-", dir=cache_folder()) as name:
        command = [sys.executable, str(script), str(source.resolve()), name]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if done.returncode:
            last = "\n".join(done.stderr.strip().splitlines()[-1:])
            raise Refusal(f"{script} could not prepare {source}: {last}{_about(dataset)}")
        yield Path(name), _some(find_case_ids(dataset.descriptor, Path(name)), dataset, source)


def _some(ids: list[str], dataset: Described, source: Path) -> list[str]:
    if not ids:
        example = next(iter(patterns_of(dataset.descriptor).values()))[0]
        raise Refusal(
            f"No case in {source} fits the layout of {dataset.name}, which expects files such as {example}. "
            f"Give the folder that holds them, or fix the layout.{_about(dataset)}"
        )
    return ids


def _about(dataset: Described) -> str:
    source = dataset.descriptor.source
    return f" {source.about}" if source and source.about else ""


def _matching(root: Path, pattern: str) -> list[str]:
    """`*` is the only wildcard, since names often hold brackets. The ending may be in either letter case."""
    stem, ending = _split_ending(pattern)
    escaped = "*".join(map(glob.escape, stem.split("*"))) + "".join(
        f"[{each.lower()}{each.upper()}]" for each in ending
    )
    paths = (Path(path) for path in glob.glob(escaped, root_dir=root))  # noqa: PTH207 (it gives relative paths)
    return sorted(path.as_posix() for path in paths if "__MACOSX" not in path.parts)


def _split_ending(pattern: str) -> tuple[str, str]:
    stem = re.sub(r"(\.[a-z][a-z0-9]{1,3}){1,2}$", "", pattern, flags=re.IGNORECASE)
    return stem, pattern[len(stem) :]
