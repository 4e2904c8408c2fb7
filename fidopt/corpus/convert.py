"""Converts a copy in NIfTI to OME-Zarr. The old folder stays whole until the new one is."""

from functools import partial
from pathlib import Path

from fidopt.contracts.corpus_files import INDEX_FILE, Index, StoredCase
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.tasks import Split
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.built import corpus_folder, dataset_folder, dataset_name, index_of
from fidopt.corpus.cases import NIFTI_SUFFIX, role_path
from fidopt.corpus.catalogue import descriptor_folder
from fidopt.corpus.checksums import digest
from fidopt.corpus.storing import finish, replacing, resumed, store_volume
from fidopt.corpus.verify import write_record
from fidopt.imaging.nifti import read_nifti


def convert_dataset(
    name_or_path: str, split: Split = "test", *, record: bool = False, progress: Progress = silently
) -> int:
    """Gives the number of files converted."""
    name = dataset_name(name_or_path)
    index = index_of(name, split)
    if derivation := index.descriptor.derivation:
        raise Refusal(f"{name} has no files of its own. Convert {derivation.dataset}.")
    count = sum(file.path.endswith(NIFTI_SUFFIX) for case in index.cases for file in case.files.values())
    if count or not (dataset_folder(name, split) / INDEX_FILE).is_file():
        with replacing(corpus_folder(split) / name) as folder:
            index = _convert(index, dataset_folder(name, split), folder, progress)
    if record:
        progress(f"Recorded the checksums in {write_record(name, descriptor_folder(name_or_path), index)}")
    return count


def _convert(index: Index, old: Path, new: Path, progress: Progress) -> Index:
    cases = []
    for number, case in enumerate(index.cases, 1):
        progress(f"[{number}/{len(index.cases)}] {case.id}")
        write = partial(_convert_case, case, old, new, index.descriptor.unit)
        cases.append(resumed(new, case.id, digest(case.model_dump(mode="json")), write)[0])
    converted = index.model_copy(update={"cases": tuple(cases)})
    finish(new, converted)
    # Whatever else the copy holds, its owner's notes for one, stays in it.
    known = {INDEX_FILE, *(file.path for case in index.cases for file in case.files.values())}
    for path in (path.relative_to(old) for path in old.rglob("*") if path.is_file()):
        if known.isdisjoint(part.as_posix() for part in (path, *path.parents)):
            link_or_copy(old / path, new / path)
    return converted


def _convert_case(case: StoredCase, old: Path, new: Path, unit: str) -> StoredCase:
    files = dict(case.files)
    for role, file in case.files.items():
        if not (file.image and file.path.endswith(NIFTI_SUFFIX)):
            link_or_copy(old / file.path, new / file.path)
            continue
        volume = read_nifti(old / file.path, dimension=len(file.image.size), lazy=True)
        files[role] = store_volume(
            new, f"{case.id}/{role_path(role)}", role, volume, unit, file.image.fingerprint, None
        )
        if files[role].checksum != file.checksum:
            raise Refusal(f"{old / file.path} has changed since it was built. Build the dataset again.")
    return case.model_copy(update={"files": files})
