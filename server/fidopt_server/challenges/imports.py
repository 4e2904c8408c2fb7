"""Requests to copy a phase's cases into the file store. Jobs carry them out."""

import hashlib
import json

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.versions import descriptor_for_checksum, interface_for_checksum
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.splits import independent_subsets
from fidopt_server.database.base import Document
from fidopt_server.database.tables import CaseImport, EditionState, KnownDataset, Phase, PhaseFile
from fidopt_server.queue.jobs import enqueue, enqueue_for_server

IMPORT_UPLOAD = "import-cases"
IMPORT_TEST_CASES, IMPORT_TRY_OUT_CASES = "import-test-cases", "import-try-out-cases"
"""Two kinds, so that a phase's opening never waits for try-out cases."""
CHECK_SECONDS = 6 * 3600


def dataset_checksum(dataset: BuiltDataset) -> str:
    """The descriptor counts too, since it holds the subsets, the patients and the scoring settings."""
    content: Document = {"cases": dataset.checksum, "descriptor": descriptor_for_checksum(dataset.descriptor)}
    # In fidopt 0.1 the descriptor decided the subsets. They count only where they are not those, so its checksums hold.
    if (
        dataset.subsets
        and not independent_subsets(dataset.descriptor, dataset.patients).items() <= dataset.subsets.items()
    ):
        content["subsets"] = dataset.subsets
    return _digest(content)


def hidden_source(session: Session, phase: Phase) -> Document | None:
    """What describes the phase's cases wholly. None while it has no cases."""
    cases = phase.settings.cases
    if cases.dataset:
        checksum = session.get_one(KnownDataset, cases.dataset).checksum
        public = phase.challenge.is_benchmark
        return {
            "dataset": cases.dataset,
            "split": "test",
            "subset": cases.subset,
            "checksum": checksum,
            "public": public,
        }
    return _uploaded_source(session, phase, "cases")


def public_source(session: Session, phase: Phase) -> Document | None:
    """The cases that an organiser uploaded for try-outs."""
    return _uploaded_source(session, phase, "try_out_cases")


def _uploaded_source(session: Session, phase: Phase, role: str) -> Document | None:
    file, interface = session.get(PhaseFile, (phase.id, role)), phase.settings.cases.interface
    return {"upload": file.upload_id, "interface": interface_for_checksum(interface)} if file and interface else None


def development_source(session: Session, phase: Phase) -> Document | None:
    """Those of the dataset that the board is on, if the settings still name it."""
    name, live = phase.settings.cases.dataset, phase.edition and phase.edition.case_set
    checksum = live and name and live.dataset == name and session.get_one(KnownDataset, name).development_checksum
    source = {"dataset": name, "split": "development", "subset": None, "checksum": checksum, "public": True}
    return source if checksum else None


def find_import(session: Session, source: Document | None) -> CaseImport | None:
    return session.get(CaseImport, _digest(source)) if source else None


def request_import(session: Session, source: Document | None) -> CaseImport | None:
    request = find_import(session, source)
    if source and request is None:
        request = CaseImport(id=_digest(source), source=source)
        session.add(request)
        start_import(session, request)
    return request


def start_import(session: Session, request: CaseImport) -> None:
    """An upload is read by a worker, in the sandbox. The corpus is read by the server, which alone sees it."""
    request.state, request.problem = EditionState.CHECKING, ""
    session.flush()
    if (kind := import_kind(request)) == IMPORT_UPLOAD:
        enqueue(session, kind, request.id, seconds=CHECK_SECONDS)
    else:
        enqueue_for_server(session, kind, request.id)


def import_kind(request: CaseImport) -> str:
    if "upload" in request.source:
        return IMPORT_UPLOAD
    return IMPORT_TEST_CASES if request.source.get("split") == "test" else IMPORT_TRY_OUT_CASES


def _digest(source: Document) -> str:
    return hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()


def finish_import(session: Session, import_id: str, case_set_id: str, findings: Document) -> None:
    request = session.get_one(CaseImport, import_id)
    if request.case_set_id not in (None, case_set_id):
        # A lost set has come back as another, as simulated cases may under a later release.
        session.execute(update(Phase).values(settled=False))
    else:
        # Another phase of the challenge may have made these cases public.
        challenges = select(Phase.challenge_id).where(
            Phase.import_id == import_id, ~Phase.challenge.has(slug=BENCHMARK)
        )
        has_public = Phase.try_out_case_set_id.is_not(None)
        session.execute(update(Phase).where(Phase.challenge_id.in_(challenges), has_public).values(settled=False))
    request.state, request.case_set_id, request.findings = EditionState.READY, case_set_id, findings


def fail_import(session: Session, import_id: str, problem: str) -> None:
    request = session.get_one(CaseImport, import_id)
    request.state, request.problem = EditionState.FAILED, problem
