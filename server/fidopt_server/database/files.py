"""The file store: a folder by default, S3 for several machines. A key is written once and never changed.

The database holds a checksum of each block of each file. No block is handed on before it has been checked.
"""

import errno
import hashlib
import io
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import obstore
from obstore.exceptions import BaseError as StoreError
from obstore.store import LocalStore, S3Store
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fidopt.pipeline.files import pack_folder, unpack_folder
from fidopt_server.database.base import Sessions
from fidopt_server.database.tables import StoredFile, Table
from fidopt_server.settings import ServerSettings

BLOCK_BYTES = 8 << 20
"""Recorded checksums depend on it, so it never changes."""
MOST_PARTS = 10_000
"""S3's limit for one object."""
MISSING, CHANGED = "is missing", "has changed"

KEY_COLUMNS = {
    "case_sets": ("key",),
    "packed_cases": ("key",),
    "input_copies": ("key",),
    "chunks": ("key",),
    "case_runs": ("log_key", "output_key", "accepted_key"),
    "drawings": ("slices",),
}
"""Every column that names stored files. A backup holds these files and no others."""

log = logging.getLogger(__name__)


class DamagedFile(Exception):
    """The file store has lost or changed a file. This is our fault, never a participant's."""

    def __init__(self, key: str, damage: str) -> None:
        super().__init__(f"The stored file {key} {damage}.")
        self.key = key


class StoreUnavailable(Exception):
    """The file store does not answer, or refuses us. That says nothing about its files."""


def keys_in_row(table: str, row: Mapping[Any, Any]) -> list[str]:
    values = [row[column] for column in KEY_COLUMNS.get(table, ()) if row[column]]
    return [each["file"] for value in values for each in value["slices"]] if table == "drawings" else values


def named_keys(session: Session) -> set[str]:
    """The files that the database's rows refer to."""
    keys: set[str] = set()
    for table, columns in KEY_COLUMNS.items():
        for row in session.execute(select(*Table.metadata.tables[table].c[columns])).mappings():
            keys.update(keys_in_row(table, row))
    return keys


class Files:
    """Its methods open their own transactions, so call them outside one."""

    def __init__(self, settings: ServerSettings, reading: Sessions, writing: Sessions) -> None:
        self.folder = None if settings.s3_bucket else settings.folder / "files"
        self.store = _s3(settings) if self.folder is None else LocalStore(self.folder, mkdir=True)
        self._scratch, self._reading, self._writing = settings.scratch_folder, reading, writing

    def put(self, key: str, content: bytes | Path) -> None:
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            record = _describe(key, file)
        self.put_unrecorded(key, content)
        with self._writing() as session:
            session.merge(record)

    def put_unrecorded(self, key: str, content: bytes | Path) -> None:
        """Without a checksum: for a restore, whose rows bring them."""
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        with _store_errors():
            obstore.put(self.store, key, content, chunk_size=part_bytes(size), max_concurrency=4)
        if self.folder is not None:
            # A row that names this key is about to be committed, and must not outlive the file in a power cut.
            _flush(self.folder / key)
            _flush((self.folder / key).parent)

    def put_folder(self, key: str, folder: Path) -> None:
        """Stores a folder as one tar archive, so that it is there whole or not at all."""
        with tempfile.NamedTemporaryFile(dir=folder.parent) as packed:
            pack_folder(folder, packed)
            packed.flush()
            self.put(key, Path(packed.name))

    def get(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def stream(self, key: str, offset: int = 0) -> Iterator[bytes]:
        """Raises `DamagedFile`: at once for a missing file or a bad first block, else at the block that is bad."""
        blocks = self._checked_blocks(self.record(key), offset // BLOCK_BYTES)
        return chain([next(blocks, b"")[offset % BLOCK_BYTES :]], blocks)

    def open(self, key: str) -> IO[bytes]:
        """`stream` as a file that cannot seek."""
        return io.BufferedReader(_BlockReader(self.stream(key)))

    def fetch_folder(self, key: str, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        with self.open(key) as packed:
            unpack_folder(packed, folder)
        return folder

    def find_damage(self, key: str) -> str | None:
        """Reads the whole file, and says what is wrong with it."""
        try:
            for _ in self.stream(key):
                pass
        except DamagedFile as damage:
            return str(damage)
        return None

    def record(self, key: str) -> StoredFile:
        """The file's size and checksums. One that the first release stored gets them now, once it has been checked."""
        with self._reading() as session:
            record = session.get(StoredFile, key)
        return record if record and record.checksums is not None else self._record_old_file(key)

    def sizes(self, prefix: str = "") -> dict[str, int]:
        """What the store holds, by its own listing."""
        with _store_errors():
            return {each["path"]: each["size"] for batch in obstore.list(self.store, prefix or None) for each in batch}

    def keys(self, prefix: str = "") -> Iterator[str]:
        return iter(self.sizes(prefix))

    def delete(self, key: str) -> list[str]:
        """Deletes a file or, when the key ends in a slash, all that is under it. Gives their keys."""
        keys = list(self.keys(key)) if key.endswith("/") else [key]
        for each in keys:
            with suppress(FileNotFoundError), _store_errors():
                obstore.delete(self.store, each)
        return keys

    def probe(self) -> None:
        """Raises unless a file can be stored, read and deleted."""
        key, content = f"probe-{secrets.token_hex(8)}", secrets.token_bytes(64)
        self.put_unrecorded(key, content)
        found = b"".join(self._blocks(key)[1])
        self.delete(key)
        if found != content:
            raise StoreUnavailable("The file store gave back another file than the one that was stored.")

    def _blocks(self, key: str, first: int = 0) -> tuple[int, Iterator[bytes]]:
        """The file's size and its blocks, unchecked."""
        options: Any = {"range": {"offset": first * BLOCK_BYTES}} if first else None
        with _store_errors():
            found = obstore.get(self.store, key, options=options)
        size, pieces = found.meta["size"], found.stream(1 << 20)

        def blocks() -> Iterator[bytes]:
            with _store_errors():
                yield from iter(partial(io.BufferedReader(_BlockReader(map(bytes, pieces))).read, BLOCK_BYTES), b"")

        return size, blocks()

    def _checked_blocks(self, record: StoredFile, first: int) -> Iterator[bytes]:
        try:
            size, blocks = self._blocks(record.key, first)
        except FileNotFoundError:
            raise self._damaged(record.key, MISSING) from None
        if size != record.size:
            raise self._damaged(record.key, CHANGED)
        expected, position = io.BytesIO(record.checksums or b""), first * BLOCK_BYTES
        expected.seek(32 * first)
        for block in blocks:
            position += len(block)
            if len(block) < BLOCK_BYTES and position < size:
                break
            if hashlib.sha256(block).digest() != expected.read(32):
                raise self._damaged(record.key, CHANGED)
            yield block
        if position < size:
            raise StoreUnavailable(f"The file store sent only a part of {record.key}.")
        if record.damage and not first:
            self._save(StoredFile(key=record.key, damage=None, given_up=False))

    def _record_old_file(self, key: str) -> StoredFile:
        from fidopt_server.database.old_files import is_intact  # It imports the readers of images.

        self._scratch.mkdir(parents=True, exist_ok=True)
        try:
            _, blocks = self._blocks(key)
        except FileNotFoundError:
            raise self._damaged(key, MISSING) from None
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            file.writelines(blocks)
            if not is_intact(self._reading, key, file, self._scratch):
                raise self._damaged(key, CHANGED)
            file.seek(0)
            self._save(record := _describe(key, file))
        return record

    def _damaged(self, key: str, damage: str) -> DamagedFile:
        """Notes it for `doctor`, and for the chore that replaces what it can."""
        log.warning("A stored file is damaged", extra={"key": key, "damage": damage})
        self._save(StoredFile(key=key, damage=damage))
        return DamagedFile(key, damage)

    def _save(self, record: StoredFile) -> None:
        # Another reader may have added the same row first.
        with suppress(IntegrityError), self._writing() as session:
            session.merge(record)


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def part_bytes(size: int) -> int:
    """The size of an upload's parts. Four are in memory at once, so they are no larger than S3's limit needs."""
    return BLOCK_BYTES * max(1, -(-size // (BLOCK_BYTES * MOST_PARTS)))


def _describe(key: str, file: IO[bytes]) -> StoredFile:
    checksums = b"".join(hashlib.sha256(block).digest() for block in iter(partial(file.read, BLOCK_BYTES), b""))
    return StoredFile(key=key, size=file.tell(), checksums=checksums, damage=None, given_up=False)


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(errno.ENOSPC, "The file store's disk is full") from None
        raise StoreUnavailable(f"The file store cannot be used: {str(error).splitlines()[0]}") from None


def _s3(settings: ServerSettings) -> S3Store:
    given = {
        "endpoint": settings.s3_endpoint,
        "region": settings.s3_region,
        "access_key_id": settings.s3_access_key,
        "secret_access_key": settings.s3_secret_key and settings.s3_secret_key.get_secret_value(),
    }
    config: dict[str, Any] = {name: value for name, value in given.items() if value}
    return S3Store(
        settings.s3_bucket,
        client_options={"allow_http": True, "timeout": "6h", "connect_timeout": "10s"},
        # In an outage a request must soon get its 503, or the server runs out of threads.
        retry_config={"max_retries": 5, "backoff": {"max_backoff": timedelta(seconds=2)}},
        # Without keys the client would go looking for a cloud machine's credentials.
        skip_signature=settings.s3_access_key is None,
        **config,
    )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
