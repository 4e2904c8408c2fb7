"""Reads what `docker save` writes, in any version, into a configuration and uncompressed layers.

Files are recognised by their content and checked by their digests. No name or link in an archive is ever used as a
path, and its tags are not read at all.
"""

import contextlib
import gzip
import hashlib
import lzma
import posixpath
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.image_config import LARGEST_CONFIG, ImageConfig, check_image_config, parse_image_config

__all__ = ["LARGEST_IMAGE", "Allowance", "SavedImage", "check_image_config", "open_tar", "unpack_image"]

LARGEST_IMAGE = 50 * 10**9

_MOST_MEMBERS = 5000
_LARGEST_HEADER = 2**20
_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
_SAVE = "Write the archive with `docker save --output image.tar NAME`."
_FILE_SYSTEM = {".dockerenv", "bin", "dev", "etc", "lib", "proc", "usr"}


@dataclass(frozen=True)
class SavedImage:
    config: Path
    layers: tuple[Path, ...]
    """The lowest first. Each is named by its SHA-256."""


@dataclass(frozen=True)
class _Blob:
    name: str
    path: Path
    digest: str


class Allowance:
    """Counts unpacked bytes, and refuses as soon as there are too many."""

    def __init__(self, largest: int) -> None:
        self._largest = self._left = largest

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise Refusal(
                f"The image unpacks to more than the limit of {self._largest / 1e9:g} GB. "
                "`docker history NAME` shows which steps make it large."
            )


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads a long name or an extended header whole, however large it claims to be.
        if self.size < 0 or (not self.isreg() and self.size > _LARGEST_HEADER):
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _refuse_holes(self, *arguments: object) -> None:
        raise tarfile.ReadError("it holds a sparse file, which Docker never writes")

    _proc_sparse = _proc_gnusparse_00 = _proc_gnusparse_01 = _proc_gnusparse_10 = _refuse_holes


@contextlib.contextmanager
def open_tar(file: IO[bytes], mode: Any, what: str) -> Iterator[tarfile.TarFile]:
    """A stranger's tar archive. Damage that shows while it is read is a `Refusal` too."""
    try:
        with tarfile.open(fileobj=file, mode=mode, tarinfo=_Member) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault, not the archive's.
            raise
        reason = str(error).partition(":\n")[0]
        raise Refusal(f"{what} is damaged, cut short, or not a tar archive ({reason}). {_SAVE}") from None


def unpack_image(source: str | Path, folder: Path, *, largest: int = LARGEST_IMAGE) -> SavedImage:
    """Writes `config.json` and `layers/<SHA-256>` from an archive, or from the name of an image in the engine."""
    (folder / "layers").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        with _open_source(source) as archive:
            blobs = list(_extract(archive, Path(staging), Allowance(largest)))
        by_digest = {blob.digest: blob.path for blob in blobs}
        config = _choose_config(blobs, set(by_digest))
        layers = check_image_config(config.read_bytes()).layers
        for digest in dict.fromkeys(layers):
            if digest not in by_digest or by_digest[digest] == config:
                raise Refusal(f"The image's layer {digest[:12]} is missing from the archive, or damaged. {_SAVE}")
            by_digest[digest].replace(folder / "layers" / digest)
        return SavedImage(config.replace(folder / "config.json"), tuple(folder / "layers" / name for name in layers))


@contextlib.contextmanager
def _open_source(source: str | Path) -> Iterator[tarfile.TarFile]:
    if isinstance(source, Path):
        with source.open("rb") as file, open_tar(file, "r:*", "The image's archive") as archive:
            yield archive
        return
    from fidopt.sandbox.engine import connect, engine_faults, find_image

    with connect() as engine, engine_faults(f"save {source}"):
        if (image := find_image(engine, source)) is None:
            raise Refusal(f"{source} is neither a file nor an image in Docker. `docker images` lists the images.")
        address = f"{engine.base_url}/v{engine.api_version}/images/{image['Id']}/get"
        with engine.get(address, stream=True, timeout=engine.timeout) as answer:
            answer.raise_for_status()
            with open_tar(answer.raw, "r|", f"What Docker saved of {source}") as archive:
                yield archive


def _extract(archive: tarfile.TarFile, staging: Path, allowance: Allowance) -> Iterator[_Blob]:
    for number, member in enumerate(archive):
        _check_member(member)
        if number == _MOST_MEMBERS:
            raise Refusal(f"The archive holds more than {_MOST_MEMBERS} files, so it is not one image. {_SAVE}")
        if member.isreg():
            content: Any = archive.extractfile(member)
            path = staging / str(number)
            yield _Blob(member.name, path, _copy(content, member.size, path, allowance))


def _check_member(member: tarfile.TarInfo) -> None:
    name = posixpath.normpath(member.name)
    if name.partition("/")[0] in _FILE_SYSTEM:
        raise Refusal(f"This is a container's file system, as `docker export` writes it, not an image. {_SAVE}")
    # Older engines save a repeated layer as a link to the first.
    target = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname or name)
    for path in (name, posixpath.normpath(target)):
        if path.partition("/")[0] in ("", ".."):
            raise Refusal(f"{member.name[:80]!a} in the archive leads out of it. {_SAVE}")
    if not (member.isreg() or member.isdir() or member.issym() or member.islnk()):
        raise Refusal(f"{member.name[:80]!a} in the archive is not a file. {_SAVE}")


def _copy(content: Any, size: int, path: Path, allowance: Allowance) -> str:
    start = content.peek(4)
    if start.startswith(_ZSTD):
        raise Refusal(
            "The image's layers are compressed with zstd. Build it again with "
            "`docker build --output type=docker,compression=gzip,force-compression=true --tag NAME .`"
        )
    allowance.spend(size)
    if start.startswith(_GZIP):
        content = gzip.GzipFile(fileobj=content)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        while chunk := content.read(2**20):
            # The packed size was spent beforehand, so only what goes beyond it counts now.
            allowance.spend(min(len(chunk), max(file.tell() + len(chunk) - size, 0)))
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def _choose_config(blobs: list[_Blob], held: set[str]) -> Path:
    """The one runnable image, among attestations and other platforms. Without one, any, for its refusal."""
    images = {blob.digest: (blob.path, image) for blob in blobs if (image := _as_config(blob))}
    if not images:
        raise Refusal(f"The archive holds no image. {_SAVE}")

    def preference(image: ImageConfig) -> tuple[bool, ...]:
        return image.platform == "linux/amd64", image.os != "unknown", held.issuperset(image.layers), not image.variant

    best = max(preference(image) for _, image in images.values())
    chosen = [path for path, image in images.values() if preference(image) == best]
    if best[0] and len(chosen) > 1:
        raise Refusal(f"The archive holds {len(chosen)} images. Save only one, with its tag: `docker save NAME:TAG`.")
    return chosen[0]


def _as_config(blob: _Blob) -> ImageConfig | None:
    if blob.path.stat().st_size > LARGEST_CONFIG:
        return None
    content = blob.path.read_bytes()
    if not content.lstrip().startswith(b"{") or b'"diff_ids"' not in content:
        return None
    claimed = re.search("[0-9a-f]{64}", posixpath.basename(blob.name))
    if claimed and claimed[0] != blob.digest:
        raise Refusal(f"The image's configuration does not match its digest, so the archive is damaged. {_SAVE}")
    return parse_image_config(content)
