"""Checks a file that the first release stored without a checksum, against whatever else was recorded of it."""

import errno
import gzip
import hashlib
import json
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from typing import IO, Any

from sqlalchemy import select
from sqlalchemy.orm import undefer

from fidopt.contracts.case_sets import CASE_SET_FILE, CaseSet
from fidopt.contracts.errors import Refusal
from fidopt.corpus.built import open_dataset
from fidopt.corpus.cases import kind_of
from fidopt.corpus.checksums import describe_file, digest
from fidopt.corpus.export import case_set_of
from fidopt.imaging.ome_zarr import check_levels
from fidopt.pipeline.cases import open_cases
from fidopt.pipeline.files import checksum_of, files_under, unpack_folder
from fidopt_server.database.base import Sessions
from fidopt_server.database.tables import CaseSetVersion, PackedCases

_NOT_EXPORTED = ("fixed_ignore", "moving_ignore")
"""A dataset's checksum covers these roles, although its case set does not hold them."""
_OUR_TROUBLES = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOMEM, errno.EROFS)


def is_intact(reading: Sessions, key: str, file: IO[bytes], scratch: Path) -> bool:
    """Nothing was recorded of a log or a picture, so those pass."""
    with reading() as session:
        # A chunk's name begins with its checksum.
        sha256 = key.rpartition("/")[2][:64] if key.startswith("chunks/") else None
        sha256 = sha256 or session.scalar(select(PackedCases.sha256).filter_by(key=key))
        version = session.scalar(select(CaseSetVersion).filter_by(key=key).options(undefer("*")))
    file.seek(0)
    if sha256:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256  # type: ignore[call-overload]
    try:
        if version:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                unpack_folder(file, Path(folder))
                return _is_case_set(Path(folder), version)
        # What an algorithm wrote may be broken through its own fault. What `accept` wrote is not.
        return not key.endswith(".tar") or _is_whole_tar(file, accepted=not key.endswith("/output.tar"))
    except Exception as error:
        # Each decoder has its own errors for damaged bytes.
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in _OUR_TROUBLES:
            raise
        return False


def _is_whole_tar(file: IO[bytes], *, accepted: bool) -> bool:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            if accepted and member.isfile() and member.name.endswith(".nii.gz"):
                with gzip.open(archive.extractfile(member)) as content:  # type: ignore[arg-type]
                    for _ in iter(partial(content.read, 1 << 20), b""):
                        pass
        # tarfile takes a damaged header, or a file that stops short, for the archive's end.
        file.seek(archive.offset)
    return file.read(2 * tarfile.BLOCKSIZE) == bytes(2 * tarfile.BLOCKSIZE)


def _is_case_set(folder: Path, version: CaseSetVersion) -> bool:
    """Works out the set's checksum again, in the way that its origin did."""
    if open_cases(folder).case_set != CaseSet.model_validate(version.case_set):
        return False
    if version.dataset:
        return _is_dataset(folder, version)
    content = checksum_of(folder, [file for file in files_under(folder) if file != folder / CASE_SET_FILE])
    uploaded = json.dumps(version.case_set | {"checksum": content}, separators=(",", ":"), ensure_ascii=False)
    return version.checksum in (content, hashlib.sha256(uploaded.encode()).hexdigest())


def _is_dataset(folder: Path, version: CaseSetVersion) -> bool:
    evaluation, descriptor = open_cases(folder).evaluation, version.descriptor or {}
    others = _checksums_not_exported(version)
    identities = []
    for case in evaluation.cases:
        checksums = {}
        for role, path in case.files.items():
            file = describe_file(folder, path, role, known_fingerprint="not needed")
            checksums[role] = [file.checksum.content, file.checksum.geometry]
            if evaluation.large and (folder / path).is_dir():
                check_levels(folder / path, labels=kind_of(role) != "image")
        identities.append([case.id, case.patient, checksums | (others or {}).get(case.id, {})])
    settings = evaluation.model_dump(mode="json", exclude={"cases", "scorer"}, exclude_defaults=True)
    # Without the corpus, a set with ignore regions can only be shown to be readable.
    return others is None or digest([digest(identities), settings, descriptor.get("channels", [])]) == version.checksum


def _checksums_not_exported(version: CaseSetVersion) -> dict[str, dict[str, Any]] | None:
    """By case and role, from the corpus. None if the set has such roles and the corpus no longer has the set."""
    layout = ((version.descriptor or {}).get("source") or {}).get("layout") or {}
    if not any(layout.get(role) for role in _NOT_EXPORTED):
        return {}
    for split in ("test", "development"):
        try:
            dataset = open_dataset(str(version.dataset), split)
            if case_set_of(dataset, list(version.public_ids)).checksum != version.checksum:
                continue
        except (Refusal, OSError):
            continue
        return {
            case.id: {role: checksums for role, checksums in case.identity[2].items() if role in _NOT_EXPORTED}
            for case in dataset.cases
        }
    return None
