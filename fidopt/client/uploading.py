"""Sends files: their manifest first, then the chunks that the server lacks."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from fidopt.client.connection import Connection
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter
from fidopt.contracts.text import printable
from fidopt.contracts.uploads import CHUNK_BYTES, MOST_FILES, UploadKind, UploadRequest, UploadStatus

_SENDERS = 3


@contextmanager
def byte_progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds bytes to a bar, which only a terminal shows."""
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=total, completed=done)
        yield lambda count: progress.advance(task, count)


@dataclass(frozen=True)
class Destination:
    """The phase that a participant's upload is for."""

    target: str
    try_out: bool = False
    voxels: bool = False


@dataclass(frozen=True)
class Transfer:
    """An upload that the server has agreed to."""

    connection: Connection
    status: UploadStatus
    places: Mapping[str, tuple[Path, int, int]]
    """For each chunk, its file, offset and size."""

    def finish(self) -> str:
        missing = [digest for digest in self.status.missing if digest in self.places]
        size = sum(self.places[digest][2] for digest in missing)
        print(f"Sending {decimal(size)} of {decimal(self.status.size)} ({self.status.kind}).", file=sys.stderr)
        pool = ThreadPoolExecutor(_SENDERS)
        try:
            with byte_progress("Sending", size) as advance:
                for count in pool.map(self._send, missing):
                    advance(count)
        finally:
            pool.shutdown(cancel_futures=True)
        return self.status.id

    def _send(self, digest: str) -> int:
        path, offset, size = self.places[digest]
        with path.open("rb") as file:
            file.seek(offset)
            content = file.read(size)
        headers = {"Content-Type": "application/octet-stream"}
        self.connection.request("PUT", f"/uploads/{self.status.id}/chunks/{digest}", content=content, headers=headers)
        return size


def files_of(path: Path) -> dict[str, Path]:
    """One file by its name, or a folder's files by their paths in it, less the hidden ones."""
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise Refusal(f"There is no file or folder {path}.")
    entries = {entry.relative_to(path): entry for entry in sorted(path.rglob("*"))}
    kept = {name.as_posix(): entry for name, entry in entries.items() if not is_litter(name)}
    if odd := [
        name for name, entry in kept.items() if not entry.is_file() and (entry.is_symlink() or not entry.is_dir())
    ]:
        raise Refusal.listing(f"{path} must hold files and folders. Replace these links or devices:", odd[:50])
    return {name: entry for name, entry in kept.items() if entry.is_file()}


def _describe(name: str, path: Path, advance: Callable[[int], None]) -> dict[str, Any]:
    chunks, size = [], 0
    with path.open("rb") as file:
        while content := file.read(CHUNK_BYTES):
            chunks.append(hashlib.sha256(content).hexdigest())
            size += len(content)
            advance(len(content))
    return {"path": name, "size": size, "chunks": chunks}


def begin_transfer(
    connection: Connection,
    kind: UploadKind,
    files: Mapping[str, Path],
    label: str,
    destination: Destination | None = None,
) -> Transfer:
    if not 0 < len(files) <= MOST_FILES:
        raise Refusal(f"{label} holds {len(files):,} files, and an upload has 1 to {MOST_FILES:,}.")
    with byte_progress("Checksums", sum(path.stat().st_size for path in files.values())) as advance:
        described = [_describe(name, path, advance) for name, path in files.items()]
    fields = {"kind": kind, "label": printable(label[-300:]), "files": described}
    request = parse_document(
        UploadRequest, fields | (vars(destination) if destination else {}), f"The upload of {label}"
    )
    places = {
        digest: (files[file.path], index * CHUNK_BYTES, size)
        for file in request.files
        for index, (digest, size) in enumerate(file.chunk_sizes)
    }
    return Transfer(connection, connection.send("POST", "/uploads", request, UploadStatus), places)


def upload_path(connection: Connection, kind: UploadKind, path: Path, destination: Destination | None = None) -> str:
    """Sends a file or a folder, and gives the upload's id."""
    return begin_transfer(connection, kind, files_of(path), path.absolute().name, destination).finish()
