"""The file store: a folder by default, S3 for several machines. A key is written once and never changed."""

import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import obstore
from obstore.store import LocalStore, S3Store

from fidopt.pipeline.files import pack_folder, unpack_folder
from fidopt_server.settings import ServerSettings

_BLOCK_BYTES = 4 << 20


class Files:
    def __init__(self, settings: ServerSettings) -> None:
        self.folder = None if settings.s3_bucket else settings.folder / "files"
        self.store = _s3(settings) if self.folder is None else LocalStore(self.folder, mkdir=True)

    def put(self, key: str, content: bytes | Path) -> None:
        obstore.put(self.store, key, content, max_concurrency=4)
        if self.folder is not None:
            # A row that names this key is about to be committed, and must not outlive the file in a power cut.
            _flush(self.folder / key)
            _flush((self.folder / key).parent)

    def get(self, key: str) -> bytes:
        """Raises FileNotFoundError when the key is not there."""
        return bytes(obstore.get(self.store, key).bytes())

    def stream(self, key: str) -> Iterator[bytes]:
        return (bytes(block) for block in obstore.get(self.store, key).stream(_BLOCK_BYTES))

    def open(self, key: str) -> io.BufferedReader:
        """For reading a small part of a large file."""
        return io.BufferedReader(_Reader(obstore.open_reader(self.store, key, buffer_size=1 << 16)))

    def keys(self, prefix: str = "") -> Iterator[str]:
        return (entry["path"] for batch in obstore.list(self.store, prefix or None) for entry in batch)

    def delete(self, key: str) -> None:
        """Deletes a file or, when the key ends in a slash, all that is under it."""
        for each in list(self.keys(key)) if key.endswith("/") else [key]:
            try:
                obstore.delete(self.store, each)
            except FileNotFoundError:
                continue

    def put_folder(self, key: str, folder: Path) -> None:
        """Stores a folder as one tar archive, so that it is there whole or not at all."""
        with tempfile.NamedTemporaryFile(dir=folder.parent) as packed:
            pack_folder(folder, packed)
            packed.flush()
            self.put(key, Path(packed.name))

    def fetch_folder(self, key: str, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder.parent) as packed:
            packed.writelines(self.stream(key))
            packed.seek(0)
            unpack_folder(packed, folder)
        return folder


class _Reader(io.RawIOBase):
    def __init__(self, file: "obstore.ReadableFile") -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        block = self._file.read(len(buffer))
        buffer[: len(block)] = memoryview(block)
        return len(block)


def _s3(settings: ServerSettings) -> S3Store:
    given = {
        "endpoint": settings.s3_endpoint,
        "region": settings.s3_region,
        "access_key_id": settings.s3_access_key,
        "secret_access_key": settings.s3_secret_key and settings.s3_secret_key.get_secret_value(),
    }
    config = {name: value for name, value in given.items() if value}
    # Without keys the client would go looking for a cloud machine's credentials.
    unsigned = settings.s3_access_key is None
    options = {"allow_http": True, "timeout": "6h", "connect_timeout": "10s"}
    return S3Store(settings.s3_bucket, client_options=options, skip_signature=unsigned, **config)  # type: ignore[arg-type]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
