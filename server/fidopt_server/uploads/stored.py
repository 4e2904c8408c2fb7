"""The uploads that the server holds: finding, reading and deleting them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import Manifest, ManifestFile, UploadKind, UploadSummary
from fidopt_server.accounts.accounts import lock_account
from fidopt_server.database.base import Table, now
from fidopt_server.database.files import DamagedFile
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    CaseRun,
    Chunk,
    Finalist,
    Form,
    Job,
    Need,
    State,
    StoredFile,
    Submission,
    Upload,
)
from fidopt_server.refusals import Conflict, NotFound
from fidopt_server.site import Site, discard_files

# The size too, or a manifest could pass the limits by calling large chunks small.
IS_HELD = and_(Chunk.account_id == Need.account_id, Chunk.digest == Need.digest, Chunk.size == Need.size)
_IS_DAMAGED = exists().where(StoredFile.key == Chunk.key, StoredFile.damage.is_not(None))
_IS_MISSING = ~exists().where(IS_HELD, ~_IS_DAMAGED)
"""Of a `Need`. A chunk that the file store has damaged is asked for again."""
_IS_BUSY = Submission.state.in_([state for state in State if not state.is_final]) | exists().where(
    Job.submission_id == Submission.id, Job.state.in_(UNFINISHED)
)

_IS_FINALISTS = exists().where(or_(Finalist.upload_id == Upload.id, Finalist.model_upload_id == Upload.id))

MOST_LISTED = 200
_BATCH = 500

KEPT_DAYS = 7
"""For an upload that was never used, and for predictions that were refused and may come again with one file fixed."""


def is_used(*besides: type[Table]) -> ColumnElement[bool]:
    """Whether a submission, an edition or any other row names the upload."""
    ignored = [Need.__table__, *(table.__table__ for table in besides)]
    keys = [key for table in Table.metadata.tables.values() if table not in ignored for key in table.foreign_keys]
    return or_(*(exists().where(key.parent == Upload.id) for key in keys if key.column is Upload.__table__.c.id))


def find_upload(session: Session, account: Account, upload_id: str) -> Upload:
    upload = session.get(Upload, upload_id)
    if upload is None or upload.account_id != account.id or upload.deleted_at:
        raise NotFound(f'Your account has no upload "{upload_id}", or it has been deleted. Send it again.')
    return upload


def missing_chunks(session: Session, upload_id: str) -> list[str]:
    return list(session.scalars(select(Need.digest).where(Need.upload_id == upload_id, _IS_MISSING)))


def has_chunk(session: Session, account: Account, digest: str) -> bool:
    return bool(session.scalar(select(Chunk.key).filter_by(account_id=account.id, digest=digest).where(~_IS_DAMAGED)))


def complete_upload(session: Session, account: Account, upload_id: str, kind: UploadKind) -> Upload:
    """An upload that is ready for use, locked against deletion. Call it on every id that a request gives."""
    session.get(Upload, upload_id, with_for_update=True, populate_existing=True)
    upload = find_upload(session, account, upload_id)
    if upload.kind != kind:
        raise Refusal(f'The upload "{upload_id}" was sent as "{upload.kind}", and "{kind}" is needed here.')
    if missing := missing_chunks(session, upload_id):
        raise Conflict(f'{len(missing)} chunks of the upload "{upload_id}" have not arrived. Send it again to resume.')
    return upload


def completed_at(session: Session, upload: Upload) -> datetime:
    last = session.scalar(select(func.max(Chunk.created_at)).join(Need, IS_HELD).where(Need.upload_id == upload.id))
    return max(last or upload.created_at, upload.created_at)


def manifest_of(upload: Upload) -> Manifest:
    return Manifest.model_validate(upload.manifest)


def discard_upload(session: Session, upload_id: str) -> None:
    """A chore deletes its chunks later. That locks the account, which can deadlock while a submission is locked."""
    session.execute(update(Upload).where(Upload.id == upload_id, Upload.deleted_at.is_(None)).values(deleted_at=now()))


class StoredUpload:
    def __init__(self, site: Site, upload_id: str) -> None:
        self._site = site
        with site.reading() as session:
            self.manifest: Manifest = manifest_of(session.get_one(Upload, upload_id))
            chunks = select(Chunk.digest, Chunk.key).join(Need, IS_HELD).where(Need.upload_id == upload_id)
            self._keys = {chunk.digest: chunk.key for chunk in session.execute(chunks)}

    def content(self, file: ManifestFile) -> Iterator[bytes]:
        """The first chunk is read at once, so that a route can still answer with the damage that it finds."""
        return chain(list(map(self._read, file.chunks[:1])), map(self._read, file.chunks[1:]))

    def _read(self, digest: str) -> bytes:
        if digest not in self._keys:
            raise DamagedFile(f"with the checksum {digest}", "has been deleted")
        return self._site.files.get(self._keys[digest])


def fetch_upload(site: Site, upload_id: str, folder: Path) -> Path:
    """Writes the manifest's files into a folder."""
    stored = StoredUpload(site, upload_id)
    for file in stored.manifest.files:
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / file.path).open("wb") as target:
            target.writelines(stored.content(file))
    return folder


def stored_uploads(session: Session, account: Account, ready: UploadKind | None = None) -> list[UploadSummary]:
    """The newest of each set of equal ones. With `ready`, the complete ones of that kind."""
    query = select(Upload).where(Upload.account_id == account.id, Upload.deleted_at.is_(None))
    if ready:
        lacks_a_chunk = exists().where(Need.upload_id == Upload.id, _IS_MISSING)
        query = query.where(Upload.kind == ready, ~lacks_a_chunk)
    newest: dict[tuple[str, str], Upload] = {}
    for upload in session.scalars(query.order_by(Upload.created_at.desc())):
        newest.setdefault((upload.kind, upload.digest), upload)
    return [UploadSummary.model_validate(upload, from_attributes=True) for upload in newest.values()][:MOST_LISTED]


def delete_upload(session: Session, account: Account, upload_id: str) -> None:
    """With the account's other uploads of the same files. Results and charges stay."""
    lock_account(session, account.id)
    chosen = find_upload(session, account, upload_id)
    same = select(Upload.id).filter_by(account_id=account.id, kind=chosen.kind, digest=chosen.digest, deleted_at=None)
    ids = session.scalars(same.with_for_update()).all()
    if session.scalar(select(Upload.id).where(Upload.id.in_(ids), _IS_FINALISTS).limit(1)):
        raise Conflict("A challenge's organisers keep this upload as a finalist's. Ask them to release it.")
    if chosen.kind in (UploadKind.IMAGE, UploadKind.MODEL):
        names_it = or_(Submission.upload_id.in_(ids), Submission.model_upload_id.in_(ids))
        needed = exists().where(names_it, _IS_BUSY)
        reason = "A submission that has not ended needs this upload. Cancel it, or wait."
    elif chosen.kind is UploadKind.PREDICTIONS:
        needed = exists().where(Submission.upload_id.in_(ids), _IS_BUSY | (Submission.state == State.SCORED))
        reason = "A submission needs these predictions. They can be deleted if it fails or is cancelled."
    else:
        needed = exists().where(Upload.id.in_(ids), is_used())
        reason = "A submission or a phase needs this upload, so it stays."
    if session.scalar(select(needed)):
        raise Conflict(reason)
    _discard_all(session, ids)


def discard_uploads_of(session: Session, account: Account, *, but_for: Sequence[Submission]) -> None:
    """For an account that is deleted. What these submissions or a challenge need stays."""
    kept = {
        upload for each in but_for for upload in (each.upload_id, each.model_upload_id, each.supplementary_upload_id)
    }
    theirs = select(Upload.id).filter_by(account_id=account.id, deleted_at=None).where(~is_used(Submission))
    _discard_all(session, [each for each in session.scalars(theirs.with_for_update()) if each not in kept])
    session.execute(update(Upload).filter_by(account_id=account.id).values(label=""))


def _discard_all(session: Session, upload_ids: Sequence[str]) -> None:
    session.execute(update(Upload).where(Upload.id.in_(upload_ids)).values(deleted_at=now()))
    # Predictions for an organiser's evaluator are scored as they were uploaded, so nothing is left to score again.
    has_cases = exists().where(CaseRun.submission_id == Submission.id)
    session.execute(
        update(Submission).where(Submission.upload_id.in_(upload_ids), ~has_cases).values(outputs_kept=False)
    )


def unused_since(time: datetime) -> ColumnElement[bool]:
    """Uploads that nothing names, and images, models and unscored predictions whose submissions had all ended."""
    is_recent = _IS_BUSY | (Submission.finished_at >= time)
    is_entry = (Submission.form == Form.PREDICTIONS) & (Submission.state == State.SCORED)
    has_ended = and_(
        Upload.kind.in_([UploadKind.IMAGE, UploadKind.MODEL, UploadKind.PREDICTIONS]),
        ~exists().where(Submission.upload_id == Upload.id, is_recent | is_entry),
        ~exists().where(Submission.model_upload_id == Upload.id, is_recent),
        ~_IS_FINALISTS,
    )
    return Upload.deleted_at.is_(None) & (Upload.touched_at < time) & (has_ended | ~is_used())


def discard_uploads(site: Site, condition: ColumnElement[bool]) -> None:
    while True:
        with site.writing() as session:
            # Locked first, so that the second look sees a submission that took one meanwhile.
            chosen = select(Upload.id).where(condition)
            locked = session.scalars(chosen.limit(_BATCH).with_for_update(skip_locked=True)).all()
            _discard_all(session, session.scalars(chosen.where(Upload.id.in_(locked))).all())
        if len(locked) < _BATCH:
            return


def discard_expired_uploads(site: Site) -> None:
    ended = Submission.state.in_([State.REFUSED, State.CANCELLED])
    turned_away = (Upload.kind == UploadKind.PREDICTIONS) & exists().where(Submission.upload_id == Upload.id, ended)
    is_old = Upload.deleted_at.is_(None) & (Upload.touched_at < now() - timedelta(days=KEPT_DAYS))
    expired = unused_since(now() - timedelta(days=site.settings.keep_days))
    discard_uploads(site, Upload.expires & (expired | (is_old & (~is_used() | turned_away))))


def bytes_freed_by(session: Session, condition: ColumnElement[bool]) -> int:
    """What deleting these uploads would free. A chunk that another upload shares stays."""
    chosen = select(Upload.id).where(condition)
    goes = exists().where(IS_HELD, Need.upload_id.in_(chosen))
    others = select(Upload.id).where(Upload.deleted_at.is_(None), ~condition)
    stays = exists().where(IS_HELD, Need.upload_id.in_(others))
    return session.scalar(select(func.sum(Chunk.size)).where(goes, ~stays)) or 0


def reclaim_chunks(site: Site) -> None:
    with site.reading() as session:
        has_needs = exists().where(Need.upload_id == Upload.id)
        uploads = session.scalars(select(Upload).where(Upload.deleted_at.is_not(None), has_needs)).all()
    for upload in uploads:
        with site.writing() as session:
            _reclaim(session, upload)


def _reclaim(session: Session, upload: Upload) -> None:
    lock_account(session, upload.account_id, even_deleted=True)
    session.execute(delete(Need).where(Need.upload_id == upload.id))
    unneeded = delete(Chunk).where(Chunk.account_id == upload.account_id, ~exists().where(IS_HELD))
    for key in session.scalars(unneeded.returning(Chunk.key)).all():
        discard_files(session, key)
