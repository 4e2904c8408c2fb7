"""The jobs that prepare a phase: verifying an organiser's files, importing cases, and trying an edition."""

import logging
from collections.abc import Mapping
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface
from fidopt.contracts.uploads import UploadKind
from fidopt.corpus.built import open_dataset
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under
from fidopt.pipeline.own_cases import import_cases
from fidopt.pipeline.score import EvaluatorFailed
from fidopt.pipeline.trials import sample_outputs, try_references
from fidopt_server.challenges.case_sets import findings_of, import_dataset, simulate_version, store_case_set
from fidopt_server.challenges.imports import dataset_checksum, fail_import, finish_import
from fidopt_server.database.base import Document
from fidopt_server.database.engine import is_outage
from fidopt_server.database.files import StoreUnavailable
from fidopt_server.database.tables import (
    CaseImport,
    CaseSetVersion,
    Edition,
    EditionState,
    Job,
    Phase,
    PhaseFile,
    Upload,
)
from fidopt_server.site import Site
from fidopt_server.work.attempts import Attempt
from fidopt_server.work.submission_jobs import score_outputs, score_predictions

log = logging.getLogger(__name__)


def verify_upload(attempt: Attempt) -> None:
    with attempt.site.reading() as session:
        upload = session.get_one(Upload, attempt.job.subject)
    (attempt.image if upload.kind is UploadKind.EVALUATOR else attempt.unpacked)(upload.id)


def record_file(session: Session, job: Job, _: None = None) -> None:
    for file in session.scalars(select(PhaseFile).where(PhaseFile.upload_id == job.subject)):
        file.state, file.problem = EditionState.FAILED if job.fault else EditionState.READY, job.problem


def _fetch(attempt: Attempt, upload_id: str) -> Path:
    """A folder of files, or a ZIP archive."""
    folder = attempt.folder / "upload"
    attempt.fetch_upload(upload_id, folder)
    first, *others = folder.iterdir()
    if not others and first.name.casefold().endswith((".tar", ".tar.gz", ".tgz")):
        return attempt.unpacked(upload_id)
    return first if not others and first.suffix.casefold() == ".zip" else folder


def import_upload(attempt: Attempt) -> tuple[str, Document]:
    with attempt.site.reading() as session:
        source = session.get_one(CaseImport, attempt.job.subject).source
    files, interface = _fetch(attempt, source["upload"]), Interface.model_validate(source["interface"])
    folders = attempt.folder / "cases", attempt.folder / "import"
    cases = import_cases(attempt.sandbox, files, interface, *folders, cancelled=attempt.cancelled)
    version = store_case_set(attempt.site, cases.folder)
    return version.id, {"patients": [[_content_of(cases, case_id)] for case_id in cases.ids]}


def _content_of(cases: Cases, case_id: str) -> str:
    """Uploaded cases name no patient, so two are the same when their images are, or else their files."""
    inputs = cases.inputs(case_id)
    files = [file for socket, file in inputs if socket.kind == "image"] or [file for _, file in inputs]
    return "".join(checksum_of(file, files_under(file)) for file in files)


def try_edition(attempt: Attempt) -> Document:
    with attempt.site.reading() as session:
        edition = session.get_one(Edition, int(attempt.job.subject))
        settings = session.get_one(Phase, edition.phase_id).settings
    try:
        if edition.sample_upload_id:
            return {"sample": _score_sample(attempt, edition, settings, edition.sample_upload_id)}
        return _score_references(attempt, edition, settings)
    except EvaluatorFailed as failed:
        raise Refusal(f"evaluator: it failed on a trial submission. {failed.last_line}") from None


def _score_references(attempt: Attempt, edition: Edition, settings: PhaseSettings) -> Document:
    def score(outputs: Mapping[str, Path], folder: Path) -> Document:
        return score_outputs(attempt, edition, settings, outputs, folder=folder)

    cases = attempt.cases(str(edition.case_set_id))
    return try_references(cases, score, attempt.folder, built_in=edition.evaluator_upload_id is None)


def _score_sample(attempt: Attempt, edition: Edition, settings: PhaseSettings, upload_id: str) -> Document:
    if settings.accepts == "predictions":
        return score_predictions(attempt, edition, settings, upload_id)
    cases, source = attempt.cases(str(edition.case_set_id)), _fetch(attempt, upload_id)
    outputs = sample_outputs(attempt.sandbox, cases, source, attempt.folder / "sample", cancelled=attempt.cancelled)
    return score_outputs(attempt, edition, settings, outputs)


def record_trials(session: Session, job: Job, trials: Document) -> None:
    edition = session.get_one(Edition, int(job.subject))
    edition.state, edition.trials = EditionState.READY, trials


def record_failed_trial(session: Session, job: Job) -> None:
    edition = session.get_one(Edition, int(job.subject))
    edition.state, edition.problem = EditionState.FAILED, job.problem


def record_import(session: Session, job: Job, imported: tuple[str, Document]) -> None:
    finish_import(session, job.subject, *imported)


def record_failed_import(session: Session, job: Job) -> None:
    fail_import(session, job.subject, job.problem)


def import_from_corpus(site: Site, import_id: str) -> None:
    """Runs in the server's process, which alone can read the corpus."""
    with site.reading() as session:
        request = session.get_one(CaseImport, import_id)
    if request.state is not EditionState.CHECKING:
        return
    try:
        version, findings = (
            _simulate(site, request.source) if "simulate" in request.source else _read(site, request.source)
        )
    except Exception as error:
        if is_outage(error) or isinstance(error, StoreUnavailable):
            raise
        # Whatever one dataset does, the others must still be imported.
        if not isinstance(error, Refusal | OSError):
            log.exception("Cases could not be imported")
        with site.writing() as session:
            fail_import(session, request.id, str(error) or type(error).__name__)
    else:
        with site.writing() as session:
            finish_import(session, request.id, version.id, findings)


def _simulate(site: Site, source: Document) -> tuple[CaseSetVersion, Document]:
    with site.reading() as session:
        version = session.get_one(CaseSetVersion, source["simulate"])
    return simulate_version(site, version), {}


def _read(site: Site, source: Document) -> tuple[CaseSetVersion, Document]:
    dataset = open_dataset(source["dataset"], source["split"])
    if dataset_checksum(dataset) != source["checksum"]:
        raise Refusal(f"{dataset.name} changed while it was read.")
    version = import_dataset(site, dataset, subset=source["subset"], public_names=source["public"])
    return version, findings_of(dataset, source["subset"])
