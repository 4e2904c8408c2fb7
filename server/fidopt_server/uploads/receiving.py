"""Takes a manifest, then its chunks. Nothing here looks inside a file."""

import hashlib
from pathlib import PurePosixPath

from sqlalchemy import exists, func, insert, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import Manifest, UploadKind, UploadLimits, UploadRequest, UploadStatus
from fidopt_server.accounts.accounts import lock_account
from fidopt_server.database.base import new_id, now
from fidopt_server.database.tables import Account, Chunk, Need, Upload
from fidopt_server.refusals import Conflict, NotFound, TooLarge, TooMany
from fidopt_server.site import Site, discard_files
from fidopt_server.uploads.stored import find_upload, has_chunk, is_used, missing_chunks
from fidopt_server.wording import byte_size

MOST_UNUSED_UPLOADS = 50
SUPPLEMENT_BYTES = 20_000_000
SUPPLEMENT_SUFFIXES = (".pdf", ".txt", ".md")


def upload_limits(site: Site) -> UploadLimits:
    settings = site.settings
    return UploadLimits(
        upload_bytes=round(settings.max_upload_gb * 1e9), account_bytes=round(settings.max_account_gb * 1e9)
    )


def check_files(site: Site, request: UploadRequest) -> None:
    is_supplement = request.kind is UploadKind.SUPPLEMENT
    limit = SUPPLEMENT_BYTES if is_supplement else upload_limits(site).upload_bytes
    if request.size > limit:
        raise TooLarge(
            f"This upload has {byte_size(request.size)}, and the limit is {byte_size(limit)}. Make it smaller."
        )
    if request.size == 0:
        raise Refusal("This upload is empty. Check the files that you chose.")
    names = [file.path.casefold() for file in request.files]
    if is_supplement and (names[1:] or PurePosixPath(names[0]).suffix not in SUPPLEMENT_SUFFIXES):
        raise Refusal(f"A supplementary file is one file, of one of the types {', '.join(SUPPLEMENT_SUFFIXES)}.")
    if request.kind is UploadKind.MODEL and (names[1:] or not names[0].endswith((".tar.gz", ".tgz"))):
        raise Refusal("A model is one .tar.gz file. Make it with `tar -czf model.tar.gz -C FOLDER .`.")


def begin_upload(site: Site, account: Account, request: UploadRequest) -> UploadStatus:
    """The same files give the same upload until something uses it, so that sending them again resumes."""
    manifest = Manifest.model_construct(files=tuple(sorted(request.files, key=lambda file: file.path)))
    digest = hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
    with site.writing() as session:
        lock_account(session, account.id)
        unused = select(Upload).where(Upload.account_id == account.id, Upload.deleted_at.is_(None), ~is_used())
        upload = session.scalar(unused.where(Upload.digest == digest, Upload.kind == request.kind).limit(1))
        if upload is None:
            if len(session.scalars(unused).all()) >= MOST_UNUSED_UPLOADS:
                raise TooMany(
                    f"Your account has {MOST_UNUSED_UPLOADS} unused uploads. Delete some on your account page."
                )
            upload = _add_upload(session, account, request, manifest, digest)
            if not request.kind.is_for_organisers:
                _require_room(site, session, account)
        upload.touched_at = now()
        status, sizes = upload_status(session, upload), manifest.chunk_sizes
        if status.missing:
            _require_disk(site, sum(sizes[chunk] for chunk in status.missing))
        return status


def _add_upload(session: Session, account: Account, request: UploadRequest, manifest: Manifest, digest: str) -> Upload:
    upload = Upload(
        account_id=account.id,
        kind=request.kind,
        label=request.label or manifest.files[0].path,
        manifest=manifest.model_dump(mode="json"),
        digest=digest,
        size=manifest.size,
    )
    session.add(upload)
    session.flush()
    shared = {"upload_id": upload.id, "account_id": account.id}
    session.execute(
        insert(Need), [shared | {"digest": chunk, "size": size} for chunk, size in manifest.chunk_sizes.items()]
    )
    return upload


def held_bytes(session: Session, account: Account) -> int:
    """With the chunks that are announced and have not arrived."""
    needs = (
        select(Need.digest, Need.size).join(Upload).where(Need.account_id == account.id, Upload.deleted_at.is_(None))
    )
    return session.scalar(select(func.sum(needs.distinct().subquery().c.size))) or 0


def _require_room(site: Site, session: Session, account: Account) -> None:
    held, limit = held_bytes(session, account), upload_limits(site).account_bytes
    if held > limit:
        raise TooLarge(
            f"With this upload the server would hold {byte_size(held)} for you, and the limit is {byte_size(limit)}. "
            "Delete old uploads on your account page."
        )


def _require_disk(site: Site, needed_bytes: int) -> None:
    if site.disk_problem(needed_bytes=needed_bytes):
        raise Conflict(
            "The server's disk has no room for this upload. Tell an organiser, then send it again to resume."
        )


def upload_status(session: Session, upload: Upload) -> UploadStatus:
    return UploadStatus(
        id=upload.id,
        kind=upload.kind,
        label=upload.label,
        size=upload.size,
        created_at=upload.created_at,
        missing=tuple(missing_chunks(session, upload.id)),
    )


def store_chunk(site: Site, account: Account, upload_id: str, digest: str, content: bytes) -> None:
    with site.reading() as session:
        find_upload(session, account, upload_id)
        need = session.get(Need, (upload_id, digest))
        if need is None:
            raise NotFound(f"The upload's manifest lists no chunk {digest}.")
        if has_chunk(session, account, digest):
            return
    if len(content) != need.size or hashlib.sha256(content).hexdigest() != digest:
        raise Refusal("A chunk differs from the manifest's size or checksum. If its file has changed, upload it again.")
    _require_disk(site, len(content))
    key = f"chunks/{account.id}/{digest}-{new_id()}"
    site.files.put(key, content)
    with site.writing() as session:
        lock_account(session, account.id)
        alive = session.scalar(select(exists().where(Upload.id == upload_id, Upload.deleted_at.is_(None))))
        if not alive or has_chunk(session, account, digest):
            discard_files(session, key)
            return
        if damaged := session.get(Chunk, (account.id, digest)):
            discard_files(session, damaged.key)
        session.merge(Chunk(account_id=account.id, digest=digest, size=len(content), key=key))
        session.execute(update(Upload).where(Upload.id == upload_id).values(touched_at=now()))
