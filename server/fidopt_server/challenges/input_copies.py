"""A case set's inputs alone, without its truth and its names. A worker on a cluster fetches nothing else of it."""

import logging
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sqlalchemy import delete
from sqlalchemy.exc import IntegrityError

from fidopt.contracts.case_sets import CaseSet
from fidopt.contracts.files import link_or_copy
from fidopt_server.database.base import new_id
from fidopt_server.database.tables import CaseSetVersion, InputCopy
from fidopt_server.queue.jobs import enqueue_for_server
from fidopt_server.site import Site, discard_files

COPY_INPUTS = "copy-inputs"

log = logging.getLogger(__name__)


def as_copied(case_set: CaseSet) -> CaseSet:
    """With the paths that its inputs have in the copy."""

    def paths(number: int, inputs: dict[str, str]) -> dict[str, str]:
        return {slug: f"{number}/{slug}/{PurePosixPath(path).name}" for slug, path in inputs.items()}

    entries = [each.model_copy(update={"inputs": paths(n, each.inputs)}) for n, each in enumerate(case_set.cases)]
    return case_set.model_copy(update={"cases": tuple(entries)})


def request_copy(site: Site, case_set_id: str) -> str | None:
    """Its key in the file store, or None while the server makes it."""
    with site.reading() as session:
        copy = session.get(InputCopy, case_set_id)
    if copy is None:
        with suppress(IntegrityError), site.writing() as session:
            if session.get(InputCopy, case_set_id) is None:
                session.add(InputCopy(case_set_id=case_set_id))
                enqueue_for_server(session, COPY_INPUTS, case_set_id)
    elif copy.problem:
        with site.writing() as session:
            session.execute(delete(InputCopy).filter_by(case_set_id=case_set_id, problem=copy.problem))
        raise OSError(f"The server could not copy the cases' inputs: {copy.problem}")
    return copy.key if copy else None


def copy_inputs(site: Site, case_set_id: str) -> None:
    with site.reading() as session:
        if (wanted := session.get(InputCopy, case_set_id)) is None or wanted.key:
            return
    try:
        key, problem = _store_copy(site, case_set_id), ""
    except Exception as error:
        log.exception("Cases' inputs could not be copied")
        key, problem = None, str(error) or type(error).__name__
    with site.writing() as session:
        if (copy := session.get(InputCopy, case_set_id, with_for_update=True)) and not copy.key:
            copy.key, copy.problem = key, problem
        elif key:
            discard_files(session, key)


def _store_copy(site: Site, case_set_id: str) -> str:
    with site.reading() as session:
        version = session.get_one(CaseSetVersion, case_set_id)
        whole = CaseSet.model_validate(version.case_set)
    if problem := site.disk_problem(site.settings.folder, 3 * (site.files.record(version.key).size or 0)):
        raise OSError(problem)
    with tempfile.TemporaryDirectory(prefix="packing-", dir=site.settings.folder) as scratch:
        source, folder = site.files.fetch_folder(version.key, Path(scratch, "cases")), Path(scratch, "inputs")
        for entry, copied in zip(whole.cases, as_copied(whole).cases, strict=True):
            for slug, path in entry.inputs.items():
                link_or_copy(source / path, folder / copied.inputs[slug])
        site.files.put_folder(key := f"cases/inputs-{new_id()}.tar", folder)
    return key
