"""Looks after the file store: finds damaged files, replaces those that can be made again, and says what takes space."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.uploads import UploadKind
from fidopt_server.challenges.imports import start_import
from fidopt_server.database.files import keys_in_row, named_keys
from fidopt_server.database.tables import (
    Account,
    CaseImport,
    CaseRun,
    CaseSetVersion,
    Chunk,
    Drawing,
    EditionState,
    Form,
    InputCopy,
    Job,
    JobState,
    Need,
    PackedCases,
    StoredFile,
    Submission,
    Upload,
)
from fidopt_server.queue.attempts import MOST_SETBACKS, withdraw
from fidopt_server.queue.jobs import enqueue, enqueue_for_server
from fidopt_server.site import Site, discard_files
from fidopt_server.submissions.downloads import PACK_CASES
from fidopt_server.submissions.flow import queue_acceptance, runs_of
from fidopt_server.uploads.stored import IS_HELD

_LOST_OUTPUTS = "The file store lost some outputs, which are made again."
_KINDS = {"cases": "case sets", "downloads": "downloads", "chunks": "uploads", "jobs": "outputs, logs and pictures"}


def list_suspects(site: Site) -> set[str]:
    """The files that are missing, have another size, or failed when last read. It reads and changes none."""
    with site.reading() as session:
        named = named_keys(session)
        records = {row.key: row for row in session.execute(select(*StoredFile.__table__.c["key", "size", "damage"]))}
    sizes = site.files.sizes()
    changed = {key for key, record in records.items() if record.damage or record.size != sizes.get(key)}
    return (named - sizes.keys()) | (named & changed)


def read_for_damage(site: Site, keys: Collection[str] | None = None) -> dict[str, str]:
    """Reads these files, or all, against their checksums. Gives a sentence for each that is damaged."""
    with site.reading() as session:
        given_up = set(session.scalars(select(StoredFile.key).where(StoredFile.given_up)))
        # Reading a file that was given up shows whether it has come back.
        wanted = named_keys(session) if keys is None else set(keys) - given_up
    found = {key: damage for key in sorted(wanted) if (damage := site.files.find_damage(key))}
    if not found:
        return {}
    # A file that the site deleted while we looked is not lost.
    with site.reading() as session:
        named = named_keys(session) - given_up
    return {key: damage for key, damage in found.items() if key in named}


def give_up(site: Site, keys: Collection[str]) -> None:
    """Backups and `doctor` then pass over these files. Reading one still fails."""
    with site.writing() as session:
        for key in keys:
            session.execute(update(StoredFile).filter_by(key=key).values(given_up=True))


def check_stored_files(site: Site) -> None:
    """A chore. It also gives checksums to the files of the first release, soon after an upgrade."""
    with site.reading() as session:
        unrecorded = named_keys(session) - set(session.scalars(select(StoredFile.key)))
    damaged = read_for_damage(site, unrecorded | list_suspects(site))
    with site.writing() as session:
        _import_again(session, EditionState.FAILED)
        if any(key.endswith(".png") for key in damaged):
            # They are drawn again when someone next looks.
            for drawing in session.scalars(select(Drawing).where(Drawing.slices.is_not(None))).all():
                if damaged.keys() & keys_in_row("drawings", {"slices": drawing.slices}):
                    session.delete(drawing)


def replace_damaged_files(site: Site) -> None:
    """A chore: imports a damaged case set again, and has what was made from one made again."""
    with site.reading() as session:
        if not session.scalar(select(exists().where(StoredFile.damage.is_not(None)))):
            return
    with site.writing() as session:
        _import_again(session, EditionState.READY)
        damaged = select(PackedCases).join(StoredFile, StoredFile.key == PackedCases.key)
        for packed in session.scalars(damaged.where(StoredFile.damage.is_not(None))).all():
            discard_files(session, str(packed.key))
            packed.key = packed.size = packed.sha256 = None
            enqueue_for_server(session, PACK_CASES, packed.case_set_id)
        is_damaged = InputCopy.key.in_(select(StoredFile.key).where(StoredFile.damage.is_not(None)))
        for key in session.scalars(delete(InputCopy).where(is_damaged).returning(InputCopy.key)).all():
            discard_files(session, str(key))


def _import_again(session: Session, state: EditionState) -> None:
    imports = (
        select(CaseImport)
        .join(CaseSetVersion, CaseSetVersion.id == CaseImport.case_set_id)
        .join(StoredFile, StoredFile.key == CaseSetVersion.key)
        .where(StoredFile.damage.is_not(None), CaseImport.state == state)
    )
    if state is EditionState.FAILED:
        imports = imports.where(~StoredFile.given_up)
    for request in session.scalars(imports).all():
        start_import(session, request)


def is_being_imported(site: Site, key: str) -> bool:
    """Whether `key` is a damaged case set that an import is about to replace."""
    imports = select(CaseImport.id).join(CaseSetVersion, CaseSetVersion.id == CaseImport.case_set_id)
    with site.reading() as session:
        under_way = imports.where(CaseSetVersion.key == key, CaseImport.state != EditionState.FAILED)
        return session.scalar(under_way.limit(1)) is not None


def plan_new_outputs(site: Site, job: Job, key: str) -> Callable[[Session, Job], None] | None:
    """If `key` is an output of the job's unfinished submission: the change that has its lost outputs made again."""
    with site.reading() as session:
        submission = session.get(Submission, job.submission_id) if job.submission_id else None
        if submission is None or submission.state.is_final:
            return None
        runs = runs_of(session, submission)
        earlier = select(func.count()).where(Job.submission_id == submission.id, Job.problem == _LOST_OUTPUTS)
        if session.execute(earlier).scalar_one() >= MOST_SETBACKS:
            return None
    keys = {run.case_id: list(filter(None, (run.output_key, run.accepted_key))) for run in runs}
    if not any(key in each for each in keys.values()):
        return None
    lost = {case_id for case_id, each in keys.items() if key in each or any(map(site.files.find_damage, each))}
    return partial(_make_outputs_again, lost)


def _make_outputs_again(lost: set[str], session: Session, job: Job) -> None:
    submission = session.get_one(Submission, job.submission_id)
    withdraw(session, job, _LOST_OUTPUTS)
    # Until they are back, a rescoring would take the missing cases for failures.
    submission.outputs_kept = False
    is_upload = submission.form is Form.PREDICTIONS
    for run in runs_of(session, submission):
        is_redone = is_upload or run.case_id in lost
        # The next `accept` rewrites every output that is still kept as the algorithm wrote it.
        if run.accepted_key and (is_redone or run.output_key):
            discard_files(session, run.accepted_key)
            run.accepted_key = None
        if is_redone:
            for key in filter(None, (run.log_key, run.output_key)):
                discard_files(session, key)
            session.execute(delete(CaseRun).filter_by(submission_id=submission.id, case_id=run.case_id))
            submission.cases_done -= 1
    if is_upload:
        queue_acceptance(session, submission)
        return
    done = select(Job).filter_by(submission_id=submission.id, kind="case", state=JobState.DONE)
    like = session.scalars(done.order_by(Job.id.desc()).limit(1)).one()
    needs = {name: getattr(like, name) for name in ("seconds", "party", "gpu", "containers", "memory_mb")}
    for case_id in sorted(lost):
        enqueue(session, "case", case_id, submission_id=submission.id, **needs)


@dataclass(frozen=True)
class Space:
    """In bytes, the largest first."""

    by_kind: dict[str, int]
    by_upload_kind: dict[UploadKind, int]
    by_account: dict[str, int]


def measure_space(site: Site) -> Space:
    by_kind = dict.fromkeys(_KINDS.values(), 0)
    for key, size in site.files.sizes().items():
        kind = _KINDS.get(key.partition("/")[0], "other")
        by_kind[kind] = by_kind.get(kind, 0) + size
    held = select(Upload.kind, Chunk.key, Chunk.size).join(Need, Need.upload_id == Upload.id).join(Chunk, IS_HELD)
    chunks = held.where(Upload.deleted_at.is_(None)).distinct().subquery()
    with site.reading() as session:
        uploads = session.execute(select(chunks.c.kind, func.sum(chunks.c.size)).group_by(chunks.c.kind)).all()
        accounts = session.execute(select(Account.name, func.sum(Chunk.size)).join(Chunk).group_by(Account.name)).all()
    return Space(*(dict(sorted(pairs, key=lambda pair: -pair[1])) for pairs in (by_kind.items(), uploads, accounts)))
