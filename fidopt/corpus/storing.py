"""Writes a dataset's folder so that an interrupted command loses nothing and can resume.

Cases go into a new folder, each with a note once it is finished. Two renames then put that folder in place of the old
one, so one of the two is always there whole.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from fidopt.contracts.corpus_files import INDEX_FILE, Checksum, Index, StoredCase, StoredFile
from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.corpus.cases import NIFTI_SUFFIX, kind_of
from fidopt.corpus.checksums import describe_file, volume_checksum
from fidopt.imaging.geometry import Grid, Volume, check_same_grid
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.ome_zarr import write_store

_NOTES = ".finished"


def store_volume(
    folder: Path, path: str, role: str, volume: Volume, unit: str, fingerprint: str | None, checksum: Checksum | None
) -> StoredFile:
    """Reads the file back, and refuses one that is not the same image. `checksum` is the volume's, if known."""
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(NIFTI_SUFFIX):
        write_nifti(folder / path, volume)
    else:
        write_store(folder / path, volume, labels=kind_of(role) != "image", unit=unit)
    stored = describe_file(folder, path, role, fingerprint)
    facts = stored.image
    assert facts
    check_same_grid(Grid(facts.size, facts.spacing, facts.origin, facts.direction), volume.grid)
    if stored.checksum.content != (checksum or volume_checksum(volume)).content:
        raise Refusal(f"{folder / path} does not read back as it was written. Check the disk.")
    return stored


def resumed(folder: Path, case_id: str, signature: str, write: Callable[[], StoredCase]) -> tuple[StoredCase, bool]:
    """The case, and whether an earlier try had finished it from the same input, which `signature` stands for."""
    notes = folder / _NOTES / case_id
    try:
        case = StoredCase.model_validate_json((notes / f"{signature}.json").read_bytes())
        if all((folder / file.path).exists() for file in case.files.values()):
            return case, True
    except (FileNotFoundError, ValidationError):
        pass
    remove(notes)
    remove(folder / case_id)
    case = write()
    write_document(notes / f"{signature}.json", case)
    return case, False


def finish(folder: Path, index: Index) -> None:
    """Removes the notes and what earlier tries left of other cases, and writes the index."""
    kept = {case.id for case in index.cases} | {_NOTES}
    for path in folder.iterdir():
        if path.name not in kept:
            remove(path)
    write_document(folder / INDEX_FILE, index)
    remove(folder / _NOTES)


def readable_folder(folder: Path) -> Path:
    """The folder itself or, between the two renames that replace it, its old self."""
    old = _beside(folder, "old")
    return old if not folder.exists() and old.is_dir() else folder


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill. It is kept after a failure, so that the next try finds the work already done."""
    from filelock import FileLock, Timeout

    new, old = _beside(folder, "new"), _beside(folder, "old")
    new.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(_beside(folder, "lock")).acquire(timeout=0)
    except Timeout:
        raise Refusal(f"Another command is writing {folder}. Wait for it to finish.") from None
    with lock:
        real = folder.resolve()
        if old.exists() and not real.exists():
            old.rename(real)
        new.mkdir(exist_ok=True)
        yield new
        remove(old)
        if real.exists():
            real.rename(old)
        new.rename(real)
        remove(old)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _beside(folder: Path, what: str) -> Path:
    """Beside the real folder, where a link leads to another disk: a rename cannot cross disks."""
    real = folder.resolve()
    return real.with_name(f".{real.name}.{what}")
