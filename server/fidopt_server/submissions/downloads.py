"""Cases for download, packed as an algorithm would find them, each in a folder named by its public id."""

import hashlib
import logging
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.contracts.methods import Method
from fidopt.contracts.submissions import Bundle
from fidopt.contracts.tasks import case_file_name
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.volumes import open_volume
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import open_cases
from fidopt.pipeline.files import files_under
from fidopt.pipeline.stage import stage_case
from fidopt.sandbox.base import Program
from fidopt.tasks import task_of
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.base import new_id
from fidopt_server.database.tables import Account, CaseSetVersion, PackedCases, Phase
from fidopt_server.queue.jobs import enqueue_for_server
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site, discard_files
from fidopt_server.visibility import find_bundle

PACK_CASES = "pack-cases"

log = logging.getLogger(__name__)


def request_bundle(
    site: Site, challenge: str, slug: str, bundle: Bundle, account: Account
) -> tuple[Phase, PackedCases]:
    with site.reading() as session:
        phase = find_phase(session, challenge, slug)
        cases = find_bundle(session, phase, bundle, account)
        wanted = PackedCases(case_set_id=cases.id, with_truth=bundle == "development", failed=False)
        packed = session.get(PackedCases, (wanted.case_set_id, wanted.with_truth))
    if packed is None or packed.failed:
        with suppress(IntegrityError), site.writing() as session:
            if session.get(PackedCases, (wanted.case_set_id, wanted.with_truth)) is None or packed:
                session.merge(wanted)
                enqueue_for_server(session, PACK_CASES, wanted.case_set_id)
    if packed and packed.failed:
        raise Conflict("The server could not pack these cases, and is trying again. If it goes on, tell an organiser.")
    return phase, packed or wanted


def _add(archive: zipfile.ZipFile, folder: Path) -> None:
    for file in files_under(folder):
        # With no date, which would tell the order of the cases' own names.
        with (
            file.open("rb") as source,
            archive.open(file.relative_to(folder).as_posix(), "w", force_zip64=True) as target,
        ):
            shutil.copyfileobj(source, target)
    shutil.rmtree(folder)


def _write_truth(files: dict[str, Path], inputs: set[Path], large: bool, folder: Path) -> None:
    folder.mkdir()
    for role, source in files.items():
        if source in inputs:
            continue
        if source.is_dir() and not large:
            write_nifti(folder / f"{role}.nii.gz", open_volume(source))
        else:
            link_or_copy(source, folder / source.name)


def _write_archive(case_set: Path, public_ids: dict[str, str], with_truth: bool, path: Path) -> None:
    cases, staged = open_cases(case_set), path.with_name("staged")
    # Large images are given whole, as their stores.
    reader = Algorithm(Program(), Method(title="download", ome_zarr=True))
    with zipfile.ZipFile(path, "w") as archive:
        for case_id, public_id in sorted(public_ids.items(), key=lambda pair: pair[1]):
            folder = staged / case_file_name(public_id)
            stage_case(cases, case_id, folder, reader)
            if with_truth and cases.interface.task:
                inputs = {source for _, source in cases.inputs(case_id)}
                _write_truth(cases.files(case_id), inputs, cases.case_set.large, folder / "truth")
            _add(archive, staged)
        if cases.interface.task and task_of(cases.interface.task).writes_terminology:
            write_document(staged / TERMINOLOGY_FILE, cases.evaluation.terminology)
            _add(archive, staged)


def _pack(site: Site, wanted: PackedCases) -> tuple[str, int, str]:
    with site.reading() as session:
        version = session.get_one(CaseSetVersion, wanted.case_set_id)
        public_ids = version.public_ids
    with tempfile.TemporaryDirectory(prefix="packing-", dir=site.settings.folder) as scratch:
        cases, path = site.files.fetch_folder(version.key, Path(scratch) / "cases"), Path(scratch) / "cases.zip"
        needed = 3 * sum(file.stat().st_size for file in files_under(cases))
        if problem := site.disk_problem(Path(scratch), needed):
            raise Refusal(problem)
        _write_archive(cases, public_ids, wanted.with_truth, path)
        site.files.put(key := f"downloads/{new_id()}.zip", path)
        with path.open("rb") as file:
            return key, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest()


def pack_cases(site: Site, case_set_id: str) -> None:
    """Makes the archives of these cases that have been asked for."""
    with site.reading() as session:
        waiting = session.scalars(select(PackedCases).filter_by(case_set_id=case_set_id, key=None, failed=False)).all()
    for wanted in waiting:
        try:
            packed = _pack(site, wanted)
        except Exception:
            log.exception("Cases could not be packed for download")
            packed = None
        with site.writing() as session:
            row = session.get_one(PackedCases, (wanted.case_set_id, wanted.with_truth), with_for_update=True)
            if packed is None:
                row.failed = row.key is None
            elif row.key:
                discard_files(session, packed[0])
            else:
                row.key, row.size, row.sha256 = packed
