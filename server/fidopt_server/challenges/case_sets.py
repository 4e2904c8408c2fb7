"""Imports sets of cases into the file store. This is slow for large data: call it outside a transaction."""

import hashlib
import hmac
import logging
import os
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import yaml
from sqlalchemy import select, update
from sqlalchemy.orm import undefer

from fidopt.contracts.acceptance import Geometry
from fidopt.contracts.case_sets import CaseSet
from fidopt.contracts.corpus_files import ImageFacts
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import EVALUATION_FILE, Evaluation
from fidopt.contracts.versions import case_set_for_checksum
from fidopt.corpus.built import BuiltDataset, built_names, open_dataset
from fidopt.corpus.cases import BuiltCase
from fidopt.corpus.checksums import describe_file
from fidopt.corpus.export import case_set_of, export_cases
from fidopt.imaging.stored_form import undo_deflating
from fidopt.pipeline.accept import input_grids
from fidopt.pipeline.cases import Cases, open_cases
from fidopt.pipeline.files import checksum_of, files_under
from fidopt.pipeline.simulated import simulate_cases
from fidopt.tasks import default_scoring
from fidopt_server.database.base import Document, new_id
from fidopt_server.database.files import DamagedFile
from fidopt_server.database.tables import CaseSetVersion, Phase, StoredFile
from fidopt_server.site import Site, discard_files

_FAR = 1.5
"""A hidden case stands out when it is this many times beyond the development cases' range."""

log = logging.getLogger(__name__)


def import_dataset(
    site: Site, dataset: BuiltDataset, *, subset: str | None = None, public_names: bool = False
) -> CaseSetVersion:
    """`public_names` lets participants know the cases by their own names, as they do those of an open dataset."""
    if subset is not None and subset not in dataset.subsets:
        raise Refusal(f'{dataset.name} has no subset "{subset}". Name one with `fidopt draw --subset {subset}=N`.')
    only = None if subset is None else dataset.subsets[subset]
    if known := _find(site, case_set_of(dataset, only), public_names, dataset.name):
        if not site.files.find_damage(known.key):
            return known
        _require_unchanged(dataset, only)
    with _scratch(site) as folder:
        export_cases(dataset, folder, only=only)
        for target in folder.glob("*/target.nii.gz"):
            undo_deflating(target)
        return store_case_set(site, folder, public_names=public_names, dataset=dataset)


def simulate_version(site: Site, version: CaseSetVersion) -> CaseSetVersion:
    """Cases with the same interface, which keep nothing of the real ones but their format."""
    with _scratch(site) as folder:
        real = open_cases(site.files.fetch_folder(version.key, folder.with_name("real")))
        return store_case_set(site, simulate_cases(real, folder).folder, simulated=True, public_names=True)


def store_case_set(
    site: Site,
    folder: Path,
    *,
    simulated: bool = False,
    public_names: bool = False,
    dataset: BuiltDataset | None = None,
) -> CaseSetVersion:
    cases = open_cases(folder)
    known = _find(site, cases.case_set, public_names, dataset.name if dataset else None)
    if known and not site.files.find_damage(known.key):
        return known
    if problem := site.disk_problem(needed_bytes=2 * sum(file.stat().st_size for file in files_under(folder))):
        raise Refusal(problem)
    if known:
        return _replace_file(site, known, folder)
    task = cases.interface.task
    version = CaseSetVersion(
        id=(version_id := new_id()),
        key=f"cases/{version_id}.tar",
        checksum=cases.case_set.checksum,
        inputs_checksum=_inputs_checksum(cases),
        task=task,
        count=len(cases.ids),
        dataset=dataset.name if dataset else None,
        simulated=simulated,
        public_names=public_names,
        case_set=cases.case_set.model_dump(mode="json"),
        public_ids={case_id: case_id for case_id in cases.ids} if public_names else _neutral_ids(site, cases.ids),
        descriptor=dataset.descriptor.model_dump(mode="json") if dataset else None,
        default_scoring=default_scoring(cases.evaluation).model_dump(mode="json") if task else None,
        evaluation=_condensed(cases.evaluation) if task else None,
        grids=_grids(cases),
    )
    site.files.put_folder(version.key, folder)
    with site.writing() as session:
        session.add(version)
    return version


def _require_unchanged(dataset: BuiltDataset, only: Sequence[str] | None) -> None:
    """Whatever damaged the file store may have damaged the corpus, whose index alone gives the checksum."""
    chosen = None if only is None else set(only)
    for case in dataset.cases:
        for role, stored in case.stored.items() if chosen is None or case.id in chosen else ():
            if describe_file(case.dataset_folder, stored.path, role).checksum != stored.checksum:
                raise Refusal(f"{case.files[role]} has changed since its build. Build {dataset.name} again.")


def _replace_file(site: Site, version: CaseSetVersion, folder: Path) -> CaseSetVersion:
    """The version keeps its id, so its editions and results stand."""
    site.files.put_folder(key := f"cases/{version.id}-{new_id()}.tar", folder)
    with site.writing() as session:
        version = session.get_one(CaseSetVersion, version.id, with_for_update={"key_share": True})
        discard_files(session, version.key)
        version.key = key
    if version.task and not version.evaluation:
        with site.writing() as session:
            session.execute(update(Phase).values(settled=False))
    return version


@dataclass(frozen=True)
class Outline(Cases):
    """A case set as its row describes it, with no file. That is enough to accept outputs."""

    settings: Document | None
    grids: dict[str, list[Geometry]]

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.model_validate(self.settings)


def read_outline(site: Site, case_set_id: str) -> Outline | None:
    with site.reading() as session:
        version = session.get_one(CaseSetVersion, case_set_id, options=[undefer("*")])
    if version.grids is None:
        return None
    grids = {case_id: list(map(Geometry.model_validate, each)) for case_id, each in version.grids.items()}
    return Outline(Path(os.devnull), CaseSet.model_validate(version.case_set), version.evaluation, grids)


def keep_outline(site: Site, case_set_id: str, cases: Cases) -> Outline:
    grids = _grids(cases)
    with site.writing() as session:
        version = session.get_one(CaseSetVersion, case_set_id)
        version.grids, version.evaluation = grids, _condensed(cases.evaluation) if version.task else None
    return cast(Outline, read_outline(site, case_set_id))


def _grids(cases: Cases) -> Document:
    return {case_id: [grid.model_dump(mode="json") for grid in input_grids(cases, case_id)] for case_id in cases.ids}


def _condensed(evaluation: Evaluation) -> Document:
    """Columns and corrections depend on which roles the cases have, so one nameless case of each kind is enough."""
    kinds = {tuple(case.files): case for case in evaluation.cases}
    cases = [
        case.model_copy(update={"id": "", "patient": "", "files": dict.fromkeys(roles, "")})
        for roles, case in kinds.items()
    ]
    return evaluation.model_copy(update={"cases": tuple(cases)}).model_dump(mode="json")


def keep_evaluation(site: Site, version: CaseSetVersion | None, evaluation: Evaluation | None = None) -> None:
    """Copies the scoring settings of a set that fidopt 0.1 stored from the file store into its row."""
    if version is None or version.task is None or version.evaluation:
        return
    try:
        evaluation = evaluation or _stored_evaluation(site, version)
    except DamagedFile as problem:
        # Nothing can be scored on these cases either, and their board stays as it is until they are imported again.
        log.warning("The stored cases %s cannot be read: %s", version.key, problem)
        return
    with site.writing() as session:
        session.get_one(CaseSetVersion, version.id).evaluation = _condensed(evaluation)


def _stored_evaluation(site: Site, version: CaseSetVersion) -> Evaluation:
    with site.reading() as session:
        if damage := session.scalar(select(StoredFile.damage).filter_by(key=version.key)):
            raise DamagedFile(version.key, damage)
    with site.files.open(version.key) as packed, tarfile.open(fileobj=packed, mode="r|") as archive:
        file = archive.extractfile(next(member for member in archive if member.name == EVALUATION_FILE))
        return parse_document(Evaluation, file and yaml.safe_load(file), EVALUATION_FILE)


def _find(site: Site, case_set: CaseSet, public_names: bool, dataset: str | None) -> CaseSetVersion | None:
    same = select(CaseSetVersion).filter_by(checksum=case_set.checksum, public_names=public_names, dataset=dataset)
    with site.reading() as session:
        return session.scalar(same.order_by(CaseSetVersion.created_at).limit(1))


def _neutral_ids(site: Site, case_ids: list[str]) -> dict[str, str]:
    """Numbered in an order that tells nothing of the names, and that a corrected truth does not change."""
    key = site.secret_key.encode()
    shuffled = sorted(case_ids, key=lambda case_id: hmac.digest(key, case_id.encode(), "sha256"))
    return {case_id: f"case-{number:04d}" for number, case_id in enumerate(shuffled, 1)}


def _inputs_checksum(cases: Cases) -> str:
    told = case_set_for_checksum(cases.case_set, "interface", "description", "large")
    digest = hashlib.sha256(told.encode())
    for case_id in sorted(cases.ids):
        for socket, path in cases.inputs(case_id):
            digest.update(f"{case_id}\0{socket.slug}\0{checksum_of(path, files_under(path))}".encode())
    return digest.hexdigest()


@contextmanager
def _scratch(site: Site) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="importing-", dir=site.settings.folder) as folder:
        yield Path(folder) / "cases"


def findings_of(dataset: BuiltDataset, subset: str | None) -> Document:
    chosen = set(dataset.subsets[subset]) if subset else None
    cases = [case for case in dataset.cases if chosen is None or case.id in chosen]
    origin = dataset.descriptor.derivation.dataset if dataset.descriptor.derivation else dataset.name
    marks: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        marks[case.patient] += [f"{origin}/{case.patient}", *(facts.fingerprint or "" for facts in _inputs(case))]
    has_public = dataset.split == "test" and dataset.name in built_names("development")
    public = open_dataset(dataset.name, "development").cases if has_public else ()
    return {
        "patients": [sorted(set(each) - {""}) for each in marks.values()],
        "warnings": list(_surprises(cases, public)) if public else [],
    }


def _inputs(case: BuiltCase) -> list[ImageFacts]:
    return [facts for role, facts in case.images.items() if role in ("fixed", "moving", "image")]


def _orientation(facts: ImageFacts) -> tuple[int, ...]:
    axes = np.reshape(facts.direction, (len(facts.size), -1)).T
    return tuple(int(np.sign(axis[nearest]) * (nearest + 1)) for axis in axes for nearest in [np.abs(axis).argmax()])


def _surprises(hidden: Sequence[BuiltCase], public: Sequence[BuiltCase]) -> Iterator[str]:
    known = [facts for case in public for facts in _inputs(case)]
    orientations, types = set(map(_orientation, known)), {facts.type for facts in known}
    spacings, largest = np.sort([facts.spacing for facts in known]), max(np.prod(facts.size) for facts in known)
    finest, coarsest = spacings.min(axis=0) / _FAR, spacings.max(axis=0) * _FAR
    tests: dict[str, Callable[[ImageFacts], object]] = {
        "orientation": lambda facts: _orientation(facts) not in orientations,
        "voxel type": lambda facts: facts.type not in types,
        "spacing": lambda facts: np.any((np.sort(facts.spacing) < finest) | (np.sort(facts.spacing) > coarsest)),
        "size": lambda facts: np.prod(facts.size) > _FAR * largest,
    }
    for quality, differs in tests.items():
        if odd := [case.id for case in hidden if any(map(differs, _inputs(case)))]:
            yield (
                f"{len(odd)} of the hidden cases, such as {odd[0]}, differ in {quality} from every development case. "
                "Say so in the instructions: an algorithm may fail on them."
            )
