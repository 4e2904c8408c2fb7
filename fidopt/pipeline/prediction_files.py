"""Predictions for an organiser's own evaluator: a CSV or JSON file, a ZIP archive or a folder.

Their format is the organiser's, so `accept` cannot rewrite them. The evaluator reads them beside the truth, so whatever
could make it read another file, or run code, is refused.
"""

import mmap
import posixpath
import re
import shutil
import stat
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter, link_or_copy
from fidopt.contracts.interfaces import INPUTS_FILE
from fidopt.pipeline.files import files_under

MOST_FILES = 100_000
MOST_BYTES = 64 * 2**30
# Deflate reaches 1,032 to 1 on an empty label map. Only entries that share their bytes go beyond it.
_MOST_EXPANSION = 1100
_DEEPEST = 32

_PICKLES = {".pkl", ".pickle", ".joblib", ".dill", ".pt", ".pth"}
_METAIMAGE_DATA = re.compile(rb"ElementDataFile(?=([^\n]{0,300}))", re.IGNORECASE)
_NRRD_DATA = re.compile(rb"data ?file:(?=([^\n]{0,300}))", re.IGNORECASE)
_DATA_FILE_KEYS = {".mha": _METAIMAGE_DATA, ".mhd": _METAIMAGE_DATA, ".nrrd": _NRRD_DATA, ".nhdr": _NRRD_DATA}
_SIBLING = re.compile(rb"[ \t]{0,8}=?[ \t]{0,8}(?!LIST\b)\w[\w .+-]{0,250}\r?", re.IGNORECASE)
_ARRAY_OF_NUMBERS = re.compile(
    rb"\x93NUMPY.{4,6}\{'descr': '[<>|=][biufcSU]\d+', 'fortran_order': \w+, 'shape': [(\d, )]*\} *\n", re.DOTALL
)


def stage_predictions(predictions: Path, input_folder: Path) -> None:
    input_folder.mkdir(parents=True)
    suffix = predictions.suffix.casefold()
    if predictions.is_dir():
        _copy_folder(predictions, input_folder)
    elif suffix == ".zip":
        unpack_zip(predictions, input_folder)
    elif suffix in (".csv", ".json"):
        link_or_copy(predictions, input_folder / f"predictions{suffix}")
    else:
        raise Refusal(f"Predictions are a .csv, .json or .zip file, and {predictions.name!a} is none of these.")
    problems = [
        f"{file.relative_to(input_folder).as_posix()!a} {problem}"
        for file in files_under(input_folder)
        if (problem := danger_of(file))
    ]
    if (input_folder / INPUTS_FILE).exists():
        problems.append(f"{INPUTS_FILE} is a name that the evaluator's input needs. Rename it.")
    if problems:
        raise Refusal.listing("These predictions cannot be given to the evaluator:", problems[:50])
    (input_folder / INPUTS_FILE).write_text("[]")


def unpack_zip(archive: Path, folder: Path, *, unwrap: bool = True) -> None:
    """Without litter, and with `unwrap` without the folders that wrap every file."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as opened:
            members = _checked_members(opened, archive.stat().st_size)
            paths = _unwrapped(list(members)) if unwrap else members
            for path, member in zip(paths, members.values(), strict=True):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                # The reader stops at the size that the member declares.
                with opened.open(member) as source, (folder / path).open("xb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, NotImplementedError) as error:
        raise Refusal(f"{archive.name!a} is not a whole ZIP archive ({error}). Make it again.") from None
    except (FileExistsError, NotADirectoryError):
        raise Refusal(f"{archive.name!a} gives one name to two of its entries. Make it again.") from None


def _checked_members(opened: zipfile.ZipFile, archive_bytes: int) -> dict[PurePosixPath, zipfile.ZipInfo]:
    everything = opened.infolist()
    if len(everything) > MOST_FILES:
        raise Refusal(f"The archive has {len(everything):,} entries, and the limit is {MOST_FILES:,}. Send fewer.")
    # Some Windows tools separate folders with backslashes.
    named = [(member.filename.replace("\\", "/"), member) for member in everything]
    problems = [f"{name!a} {problem}" for name, member in named if (problem := _unsafe_member(name, member))]
    files = [(PurePosixPath(name), member) for name, member in named if not name.endswith("/")]
    files = [(path, member) for path, member in files if path.parts and not is_litter(path)]
    problems += [
        f"{str(path)!a} is there {n} times." for path, n in Counter(path for path, _ in files).items() if n > 1
    ]
    if problems:
        raise Refusal.listing("The archive must hold plain files and folders, each once:", problems[:50])
    size, limit = sum(member.file_size for _, member in files), min(MOST_BYTES, _MOST_EXPANSION * archive_bytes)
    if size > limit:
        raise Refusal(f"The archive unpacks to {size:,} bytes, and its limit is {limit:,}. Send only the predictions.")
    return dict(files)


def _unsafe_member(name: str, member: zipfile.ZipInfo) -> str | None:
    parts = PurePosixPath(name).parts
    if name.startswith("/") or ".." in parts or re.match("[A-Za-z]:", name):
        return "lies outside the archive's folder."
    if len(parts) > _DEEPEST or len(name.encode()) > 1024 or any(len(part.encode()) > 255 for part in parts):
        return "has too long a path."
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a device."
    if member.flag_bits & 1:
        return "is encrypted."
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "is compressed by another method than Deflate."
    return None


def _unwrapped(paths: list[PurePosixPath]) -> list[PurePosixPath]:
    if not paths:
        raise Refusal("The predictions hold no file. Check what was packed.")
    wrapper = posixpath.commonpath([path.parent for path in paths])
    return [path.relative_to(wrapper) for path in paths]


def _copy_folder(source: Path, folder: Path) -> None:
    entries = {PurePosixPath(path.relative_to(source).as_posix()): path for path in sorted(source.rglob("*"))}
    modes = {name: path.lstat().st_mode for name, path in entries.items() if not is_litter(name)}
    if odd := [ascii(str(name)) for name, mode in modes.items() if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))]:
        raise Refusal.listing("Predictions are plain files. Replace these links or devices:", odd[:50])
    files = [name for name, mode in modes.items() if stat.S_ISREG(mode)]
    for name, unwrapped in zip(files, _unwrapped(files), strict=True):
        link_or_copy(entries[name], folder / unwrapped)


def danger_of(file: Path) -> str | None:
    suffix = file.suffix.casefold()
    if suffix in _PICKLES or (suffix in (".npy", ".npz") and not _holds_only_numbers(file)):
        return "is or may hold a pickle, which runs code when it is read. Save plain arrays or images."
    if suffix in _DATA_FILE_KEYS and file.stat().st_size:
        # The whole file, since readers disagree on where a header ends.
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if not all(_SIBLING.fullmatch(name) for name in _DATA_FILE_KEYS[suffix].findall(content)):
                return "names a data file that is not beside it. Save it as one self-contained file."
    return None


def _holds_only_numbers(file: Path) -> bool:
    if file.suffix.casefold() == ".npy":
        with file.open("rb") as array:
            return bool(_ARRAY_OF_NUMBERS.match(array.read(1024)))
    try:
        with file.open("rb") as start, zipfile.ZipFile(file) as arrays:
            members = arrays.infolist()
            heads = (arrays.open(member).read(1024) for member in members)
            is_deflated = all(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members)
            return start.read(2) == b"PK" and is_deflated and all(map(_ARRAY_OF_NUMBERS.match, heads))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError):
        return False
