"""The files that the pipeline's steps handle: checksums, declared outputs, scratch folders and tar archives."""

import errno
import hashlib
import json
import math
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from filelock import FileLock, Timeout

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import is_litter
from fidopt.contracts.interfaces import Interface, Socket
from fidopt.contracts.locations import cache_folder


def visible_entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_litter(path.name))


def files_under(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def checksum_of(root: Path, files: Iterable[Path]) -> str:
    """Covers the files' contents and their paths under `root`."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(os.fsencode(file.relative_to(root).as_posix()) + b"\0")
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def read_json_value(path: Path) -> Any:
    """As on grand-challenge.org, NaN and the infinities become null."""

    def finite(text: str) -> float | None:
        return number if math.isfinite(number := float(text)) else None

    return json.loads(path.read_bytes(), parse_constant=finite, parse_float=finite)


def output_files(interface: Interface, socket: Socket, folder: Path) -> list[Path]:
    """A socket's file or tree, or the files directly in an image's folder that belong to no other socket."""
    path = folder / socket.relative_path
    if socket.kind == "folder":
        return files_under(path) if path.is_dir() else []
    if not socket.is_folder:
        return [path] if path.is_file() else []
    others = {folder / other.relative_path for other in interface.outputs}
    return sorted(file for file in path.iterdir() if file.is_file() and file not in others) if path.is_dir() else []


def describe_missing(interface: Interface, folder: Path) -> str | None:
    """Names the outputs that must be there and are not, and what is there instead."""
    missing = [
        f"{'an image in ' * socket.is_folder}{'files in ' * (socket.kind == 'folder')}/output/{socket.relative_path}"
        for socket in interface.outputs
        if not socket.optional and not output_files(interface, socket, folder)
    ]
    if not missing:
        return None
    written = sorted(path.name for path in folder.iterdir())
    found = f"holds {', '.join(map(ascii, written[:5]))}{', ...' * (len(written) > 5)}" if written else "is empty"
    return f"Expected {' and '.join(missing)}. /output {found}."


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the cache, since a Docker engine in a virtual machine sees the home folder but often not `/tmp`.

    Each is locked while it is used, so that those of killed commands can be told apart and removed.
    """
    root = cache_folder() / "scratch"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "sweep.lock"):
        for other in root.glob("work-*/"):
            _remove_if_abandoned(other)
        folder = Path(tempfile.mkdtemp(prefix="work-", dir=root))
        lock = FileLock(folder / ".lock")
        lock.acquire()
    try:
        yield folder
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(Timeout, OSError):
        with FileLock(folder / ".lock", timeout=0):
            pass
        shutil.rmtree(folder, ignore_errors=True)


MOST_MEMBERS = 1_000_000
_IMPOSSIBLE_PATH = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


def pack_folder(folder: Path, packed: IO[bytes]) -> None:
    """With no owner, time or link: the archive may go to a participant."""
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(folder.rglob("*")):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            if path.is_file() and not path.is_symlink():
                member.size = path.stat().st_size
                with path.open("rb") as content:
                    archive.addfile(member, content)
            elif path.is_dir():
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Only plain files and folders. Python's own extraction filters are missing from Debian 12's 3.11."""
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts or "\0" in member.name:
        raise tarfile.TarError(f"{member.name!a} lies outside its folder")
    if member.isdir():
        (folder / name).mkdir(parents=True, exist_ok=True)
    elif member.isfile() and (content := archive.extractfile(member)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(content, file)
        (folder / name).chmod(0o755 if member.mode & 0o100 else 0o644)
    else:
        raise tarfile.TarError(f"{member.name!a} is a link or a device")


def unpack_folder(packed: IO[bytes], folder: Path) -> None:
    with tarfile.open(fileobj=packed, mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            _extract(archive, member, folder)


def unpack_upload(upload: Path, folder: Path, most_bytes: int) -> None:
    """Refuses an archive that would write outside the folder, or more than the limit, before it does."""
    size = 0
    try:
        with tarfile.open(upload, "r:*") as archive:
            for count, member in enumerate(archive, 1):
                if count > MOST_MEMBERS or (size := size + member.size) > most_bytes:
                    raise Refusal(f"{upload.name} holds more than {most_bytes / 1e9:g} GB or {MOST_MEMBERS:,} files.")
                _extract(archive, member, folder)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_IMPOSSIBLE_PATH):
            raise
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(":")
        fix = "Make it with `tar --dereference --hard-dereference -czf FILE -C FOLDER .`."
        raise Refusal(f"{upload.name} cannot be unpacked: {cause}. {fix}") from None
