"""A phase's editions: the files that make one, its checks, and what keeps the phase from scoring with it."""

from collections.abc import Iterator, Mapping

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import FILE_SETTINGS, FileRole, PhaseSettings, upload_kind
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.versions import SCORER_VERSION, corrections_since, is_later_scorer
from fidopt.pipeline.trials import order_problems, path_problems
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.imports import CHECK_SECONDS, find_import, hidden_source
from fidopt_server.challenges.next_step import Hindrance, Parts
from fidopt_server.challenges.try_outs import is_hidden_truth
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    CaseSetVersion,
    Edition,
    EditionState,
    Job,
    Phase,
    PhaseFile,
    Purpose,
    Result,
    State,
    Submission,
    Upload,
)
from fidopt_server.queue.jobs import enqueue
from fidopt_server.queue.workers import Needs, why_no_worker
from fidopt_server.refusals import Conflict
from fidopt_server.uploads.stored import complete_upload

_VERIFIED = {"evaluator": "evaluator", "truth": "ground truth", "try_out_truth": "ground truth for try-outs"}
"""Cases are verified as they are imported, and a sample as it is scored."""

VERIFY_FILE = "verify-file"

CHECK_EDITION = "check-edition"


def phase_files(session: Session, phase: Phase) -> dict[FileRole, PhaseFile]:
    files = {file.role: file for file in session.scalars(select(PhaseFile).where(PhaseFile.phase_id == phase.id))}
    return {role: files[role] for role in FILE_SETTINGS if role in files}


def missing_parts(session: Session, phase: Phase) -> Iterator[Hindrance]:
    """Why the settings do not yet make an edition."""
    settings, files = phase.settings, phase_files(session, phase)
    if not settings.cases.dataset:
        if not settings.cases.folder and (settings.accepts != "predictions" or settings.cases.interface):
            yield Hindrance("cases: choose a dataset, or upload cases with their sockets.")
        if not settings.evaluator.image:
            yield Hindrance("evaluator.image: upload an evaluator. The built-in one scores only datasets.")
    for role, name in settings.files.items():
        field, file = ".".join(FILE_SETTINGS[role]), files.get(role)
        if file is None:
            yield Hindrance(f"{field}: the server does not have {name}. Upload it.")
        elif file.state is EditionState.FAILED:
            yield Hindrance(f"{field}: {file.problem}")
        elif file.state is EditionState.CHECKING:
            yield Hindrance(f"Verifying the {_VERIFIED[role]}.", passing=True)
    if source := hidden_source(session, phase):
        request = find_import(session, source)
        if request is None or request.state is EditionState.CHECKING:
            yield Hindrance("Importing the cases.", passing=True)
        elif request.state is EditionState.FAILED:
            yield Hindrance(f"cases: {request.problem}")
    if (truth := files.get("try_out_truth")) and is_hidden_truth(session, phase, truth):
        yield Hindrance("evaluator.try_out_truth: it is a phase's hidden truth. Give that of the public cases.")


def edition_hindrances(session: Session, phase: Phase, edition: Edition) -> Iterator[Hindrance]:
    """Why the phase should not score with this edition."""
    settings = phase.settings
    if edition.state is EditionState.CHECKING:
        yield Hindrance("Scoring trial submissions.", passing=True)
    elif edition.state is EditionState.FAILED:
        yield Hindrance(edition.problem)
    elif edition.scorer_version and is_later_scorer(edition.scorer_version):
        yield Hindrance(f"A later fidopt, with scorer {edition.scorer_version}, made the board. Upgrade this server.")
    elif settings.accepts != "predictions" and edition.case_set_id is None:
        yield Hindrance("Algorithms need cases, and the board's edition has none. Switch to the new edition.")
    else:
        yield from map(Hindrance, scoring_problems(session, settings, edition, with_results=not phase.is_open))


def examples_of(session: Session, edition: Edition, *, with_results: bool = True) -> list:
    """`metrics.json` documents that this edition's evaluator wrote."""
    latest = select(Result.metrics).where(Result.edition_id == edition.id).order_by(Result.id.desc()).limit(5)
    return list(edition.trials.values()) or (list(session.scalars(latest)) if with_results else [])


def scoring_problems(session: Session, settings: PhaseSettings, edition: Edition, *, with_results: bool) -> list[str]:
    """Participants' results must never close an open phase, so the caller says whether they count."""
    scoring = settings.scoring or edition.default_scoring
    if scoring is None:
        return ["scoring.score: give the title and the path of the score that your evaluator writes."]
    examples = examples_of(session, edition, with_results=with_results)
    paths = path_problems(_without_later_metrics(scoring, edition), examples)
    return paths or order_problems(scoring, edition.trials, built_in=edition.evaluator_upload_id is None)


def _without_later_metrics(scoring: Scoring, edition: Edition) -> Scoring:
    """Our evaluator gives them now, though the edition's trials and first results lack them. They may be shown."""
    if not (edition.first_scoring and (today := edition.default_scoring)):
        return scoring
    first = Scoring.model_validate(edition.first_scoring)
    later = {column.path for column in today.columns} - {column.path for column in first.columns}
    kept = [column for column in scoring.extra_columns if not (column.exclude_from_ranking and column.path in later)]
    return scoring.model_copy(update={"extra_columns": tuple(kept)})


def gpu_problems(session: Session, settings: PhaseSettings) -> list[str]:
    needs = {"resources.gpu": settings.resources, "evaluator.resources.gpu": settings.evaluator.resources}
    return [
        f"{field}: {reason}"
        for field, resources in needs.items()
        if resources.gpu
        and (
            reason := why_no_worker(
                session, Needs(True, resources.limits.memory_mb, algorithm=field == "resources.gpu")
            )
        )
    ]


def attach_files(
    session: Session,
    account: Account | None,
    phase: Phase,
    old_names: Mapping[FileRole, str],
    uploads: Mapping[FileRole, str],
) -> None:
    """A file under the same name stays unless an upload with other content replaces it."""
    names, held, changed = phase.settings.files, phase_files(session, phase), changed_files(session, phase, uploads)
    for role in FILE_SETTINGS:
        file = held.get(role)
        if role in changed:
            _attach(session, account, phase, role, _own_upload(session, account, phase, role, uploads[role]), file)
        elif file and (role not in names or (role not in uploads and names[role] != old_names.get(role))):
            session.delete(file)


def changed_files(session: Session, phase: Phase, uploads: Mapping[FileRole, str]) -> set[FileRole]:
    def digest(upload_id: str) -> str | None:
        upload = session.get(Upload, upload_id)
        return upload.digest if upload else None

    held = phase_files(session, phase)
    return {role for role in uploads if role not in held or digest(held[role].upload_id) != digest(uploads[role])}


def _own_upload(session: Session, account: Account | None, phase: Phase, role: FileRole, upload_id: str) -> Upload:
    field = f"{phase.slug}: {'.'.join(FILE_SETTINGS[role])}"
    if role not in phase.settings.files:
        raise Refusal(f"{field} is empty, but a file was uploaded for it. Set it to the file's name.")
    owner = account or session.get_one(Account, session.get_one(Upload, upload_id).account_id)
    return complete_upload(session, owner, upload_id, upload_kind(role))


def _attach(
    session: Session, account: Account | None, phase: Phase, role: FileRole, upload: Upload, file: PhaseFile | None
) -> None:
    if phase.frozen_at:
        raise Conflict(f"The board of {phase.slug} is frozen. Unfreeze it before replacing its {role}.")
    file = file or PhaseFile(phase_id=phase.id, role=role)
    file.upload_id = upload.id
    session.add(file)
    verify_file(session, file)
    audit(session, phase.challenge_id, account, f"{phase.slug}: uploaded {phase.settings.files[role]} as its {role}.")


def verify_file(session: Session, file: PhaseFile) -> None:
    file.state, file.problem = EditionState.READY, ""
    if file.role in _VERIFIED:
        file.state = EditionState.CHECKING
        enqueue(session, VERIFY_FILE, file.upload_id, seconds=CHECK_SECONDS, containers=file.role == "evaluator")


def next_edition(session: Session, phase: Phase) -> Edition | None:
    return session.get(Edition, phase.next_edition_id) if phase.next_edition_id else None


def create_edition(session: Session, phase: Phase, parts: Parts, sample_upload_id: str | None) -> Edition:
    edition = Edition(phase_id=phase.id, sample_upload_id=sample_upload_id, **vars(parts))
    if parts.evaluator_upload_id is None:
        scoring = session.get_one(CaseSetVersion, parts.case_set_id).scoring
        edition.scorer_version = SCORER_VERSION
        edition.first_scoring = scoring.model_dump(mode="json") if scoring else None
    session.add(edition)
    check_edition(session, phase, edition)
    return edition


def describe_corrections(edition: Edition, *, of_reading: bool = False) -> str:
    """What has been corrected since its scorer, in sentences."""
    document = edition.case_set and edition.case_set.evaluation
    if not (edition.scorer_version and document):
        return ""
    corrections = corrections_since(edition.scorer_version, Evaluation.model_validate(document))
    return " ".join(f"Scorer {each.version}: {each.what}" for each in corrections if each.reading_only == of_reading)


def corrected_edition(session: Session, edition: Edition) -> Edition:
    """The edition under which today's scorer records what was meant for this one. The phase is locked."""
    while edition.is_outdated:
        later = session.scalar(select(Edition).filter_by(corrects_id=edition.id))
        if later is None:
            same = ("phase_id", "case_set_id", "first_scoring", "trials")
            later = Edition(
                corrects_id=edition.id,
                scorer_version=SCORER_VERSION,
                state=EditionState.READY,
                **{column: getattr(edition, column) for column in same},
            )
            session.add(later)
            session.flush()
        edition = later
    return edition


def corrections_of(session: Session, edition_id: int | None) -> list[int]:
    """The editions that repeat this one with a corrected scorer, the oldest first."""
    later = session.scalar(select(Edition.id).filter_by(corrects_id=edition_id)) if edition_id else None
    return [later, *corrections_of(session, later)] if later else []


def check_edition(session: Session, phase: Phase, edition: Edition) -> None:
    """`benchmark` needs no trial: its columns are the evaluator's own, and a build has verified its cases."""
    settings = phase.settings
    has_trials = (settings.cases.dataset or edition.sample_upload_id) and not phase.challenge.is_benchmark
    edition.state, edition.problem = EditionState.CHECKING if has_trials else EditionState.READY, ""
    edition.trials = {}
    session.flush()
    if has_trials:
        resources, is_own = settings.evaluator.resources, edition.evaluator_upload_id is not None
        enqueue(
            session,
            CHECK_EDITION,
            str(edition.id),
            seconds=3 * resources.seconds + CHECK_SECONDS,
            gpu=resources.gpu,
            containers=is_own,
            memory_mb=resources.limits.memory_mb * is_own,
        )


def has_entries(session: Session, phase: Phase) -> bool:
    entries = select(Submission.id).where(
        Submission.phase_id == phase.id,
        Submission.purpose == Purpose.SCORED,
        Submission.state.in_([state for state in State if state is State.SCORED or not state.is_final]),
    )
    return session.scalar(entries.limit(1)) is not None


def is_rescored(session: Session, edition: Edition) -> bool:
    return edition.state is EditionState.READY and edition.rescored and not rescoring_left(session, edition)


def rescoring_left(session: Session, edition: Edition) -> int:
    return session.execute(select(func.count(Job.id)).where(*scoring_under(edition))).scalar_one()


def scoring_under(edition: Edition) -> tuple[ColumnElement[bool], ...]:
    return Job.kind == "score", Job.subject == str(edition.id), Job.state.in_(UNFINISHED)


def switch_edition(session: Session, account: Account | None, phase: Phase, edition: Edition) -> None:
    """The phase is locked. The old edition and its results are kept."""
    before = f", in place of edition {phase.edition_id}" if phase.edition_id else ""
    audit(session, phase.challenge_id, account, f"{phase.slug}: the board shows edition {edition.id}{before}.")
    phase.edition_id, phase.next_edition_id, phase.settled = edition.id, None, False
    phase.board_revision += 1
    edition.rescored = False
    session.flush()
    session.refresh(phase)


def can_rescore(session: Session, submission: Submission, edition: Edition) -> bool:
    """Whether its outputs were kept, and answer the same inputs as the edition has."""
    if not (submission.on_hidden_cases and submission.outputs_kept):
        return False
    ran_on = session.get(CaseSetVersion, submission.case_set_id) if submission.case_set_id else None
    return (ran_on and ran_on.inputs_checksum) == (edition.case_set and edition.case_set.inputs_checksum)
