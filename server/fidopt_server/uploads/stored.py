"""The uploads that the server holds: finding, reading and deleting them."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import Manifest, ManifestFile, UploadKind, UploadSummary
from fidopt_server.accounts.accounts import lock_account
from fidopt_server.database.base import Table, now
from fidopt_server.database.tables import Account, Chunk, Need, State, Submission, Upload
from fidopt_server.refusals import Conflict, NotFound
from fidopt_server.site import Site, discard_files

# The size too, or a manifest could pass the limits by calling large chunks small.
IS_HELD = and_(Chunk.account_id == Need.account_id, Chunk.digest == Need.digest, Chunk.size == Need.size)

MOST_LISTED = 200

KEPT_DAYS = 7
"""For an upload that was never used, and for predictions that were refused and may come again with one file mended."""


def is_used() -> ColumnElement[bool]:
    """Whether a submission, an edition or any other row names the upload."""
    keys = [
        key for table in Table.metadata.tables.values() if table is not Need.__table__ for key in table.foreign_keys
    ]
    return or_(*(exists().where(key.parent == Upload.id) for key in keys if key.column is Upload.__table__.c.id))


def find_upload(session: Session, account: Account, upload_id: str) -> Upload:
    upload = session.get(Upload, upload_id)
    if upload is None or upload.account_id != account.id or upload.deleted_at:
        raise NotFound(f'Your account has no upload "{upload_id}", or it has been deleted. Send it again.')
    return upload


def missing_chunks(session: Session, upload_id: str) -> list[str]:
    return list(session.scalars(select(Need.digest).where(Need.upload_id == upload_id, ~exists().where(IS_HELD))))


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
    """A chore then deletes the chunks that no other upload needs. It takes the account's lock, which we may not."""
    session.execute(update(Upload).where(Upload.id == upload_id, Upload.deleted_at.is_(None)).values(deleted_at=now()))


class DamagedUpload(Exception):
    """The file store has lost or changed what arrived intact: our fault, never the sender's."""


class StoredUpload:
    def __init__(self, site: Site, upload_id: str) -> None:
        self._site = site
        with site.reading() as session:
            self.manifest: Manifest = manifest_of(session.get_one(Upload, upload_id))
            chunks = session.scalars(select(Chunk).join(Need, IS_HELD).where(Need.upload_id == upload_id))
            self._chunks = {chunk.digest: chunk for chunk in chunks}

    def content(self, file: ManifestFile) -> Iterator[bytes]:
        return map(self._read, file.chunks)

    def _read(self, digest: str) -> bytes:
        if (chunk := self._chunks.get(digest)) is None:
            raise DamagedUpload(f"The chunk {digest} is no longer held.")
        try:
            content = self._site.files.get(chunk.key)
        except FileNotFoundError:
            content = b""
        if hashlib.sha256(content).hexdigest() != digest:
            self._forget(chunk)
            raise DamagedUpload(f"{chunk.key} in the file store is missing or has changed.")
        return content

    def _forget(self, chunk: Chunk) -> None:
        """Otherwise its owner would never be asked for it again."""
        with self._site.writing() as session:
            if session.execute(delete(Chunk).where(Chunk.key == chunk.key).returning(Chunk.key)).first():
                discard_files(session, chunk.key)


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
        lacks_a_chunk = exists().where(Need.upload_id == Upload.id, ~exists().where(IS_HELD))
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
    if chosen.kind in (UploadKind.IMAGE, UploadKind.MODEL):
        names_it = or_(Submission.upload_id.in_(ids), Submission.model_upload_id.in_(ids))
        needed = exists().where(names_it, Submission.state.in_([state for state in State if not state.is_final]))
        reason = "A submission that has not ended needs this upload. Cancel it, or wait."
    elif chosen.kind is UploadKind.PREDICTIONS:
        needed = exists().where(
            Submission.upload_id.in_(ids), Submission.state.not_in([State.REFUSED, State.CANCELLED])
        )
        reason = "A submission needs these predictions. They are deleted once it is scored."
    else:
        needed = exists().where(Upload.id.in_(ids), is_used())
        reason = "A submission or a phase needs this upload, so it stays."
    if session.scalar(select(needed)):
        raise Conflict(reason)
    for each in ids:
        discard_upload(session, each)


def discard_abandoned_uploads(site: Site) -> None:
    ended = Submission.state.in_([State.REFUSED, State.CANCELLED])
    turned_away = (Upload.kind == UploadKind.PREDICTIONS) & exists().where(Submission.upload_id == Upload.id, ended)
    is_old = Upload.touched_at < now() - timedelta(days=KEPT_DAYS)
    abandoned = (Upload.deleted_at.is_(None), is_old, or_(~is_used(), turned_away))
    with site.writing() as session:
        # Locked first, so that the second look sees a submission that took one meanwhile.
        locked = session.scalars(select(Upload.id).where(*abandoned).limit(500).with_for_update(skip_locked=True)).all()
        session.execute(update(Upload).where(Upload.id.in_(locked), *abandoned).values(deleted_at=now()))


def reclaim_chunks(site: Site) -> None:
    with site.reading() as session:
        has_needs = exists().where(Need.upload_id == Upload.id)
        uploads = session.scalars(select(Upload).where(Upload.deleted_at.is_not(None), has_needs)).all()
    for upload in uploads:
        with site.writing() as session:
            _reclaim(session, upload)


def _reclaim(session: Session, upload: Upload) -> None:
    lock_account(session, upload.account_id)
    session.execute(delete(Need).where(Need.upload_id == upload.id))
    unneeded = delete(Chunk).where(Chunk.account_id == upload.account_id, ~exists().where(IS_HELD))
    for key in session.scalars(unneeded.returning(Chunk.key)).all():
        discard_files(session, key)
