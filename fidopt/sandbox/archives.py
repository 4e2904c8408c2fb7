"""Reads what `docker save` writes, in any version, into a configuration and uncompressed layers.

Files are recognised by their content and checked by their digests. No name or link in an archive is ever used as a
path, and its tags are not read at all.
"""

import contextlib
import gzip
import hashlib
import json
import lzma
import posixpath
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import PLATFORM

LARGEST_IMAGE = 50 * 10**9
SMALLEST_FILE = 4096

_LARGEST_CONFIG = 4 * 2**20
_API_LABEL = "org.grand-challenge.api-method"
_MOST_LAYERS = 128  # Docker stops just short of this.
_MOST_MEMBERS = 5000
_LARGEST_HEADER = 2**20
_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
# The engine would unpack a layer that starts like this, past our count of its size.
_COMPRESSED = (b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd")
_SKIPPABLE_ZSTD_FRAME = b"\x2a\x4d\x18"
_SAVE = "Write the archive with `docker save --output image.tar NAME`."
_FILE_SYSTEM = {".dockerenv", "bin", "dev", "etc", "lib", "proc", "usr"}


class _Process(BaseModel):
    Entrypoint: list[str] | None = None
    Cmd: list[str] | None = None
    Labels: dict[str, str] | None = None


class _Layers(BaseModel):
    diff_ids: list[Annotated[str, StringConstraints(pattern="^sha256:[0-9a-f]{64}$")]] = Field(max_length=_MOST_LAYERS)


class ImageConfig(BaseModel):
    """The part that we read of the document whose digest is an image's id."""

    os: str = Field(max_length=32)
    architecture: str = Field(max_length=32)
    variant: str | None = None
    config: _Process | None = None
    rootfs: _Layers

    @property
    def platform(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def layers(self) -> list[str]:
        """The SHA-256 of each uncompressed layer, the lowest first."""
        return [digest.removeprefix("sha256:") for digest in self.rootfs.diff_ids]


def parse_image_config(content: bytes) -> ImageConfig:
    if len(content) > _LARGEST_CONFIG:
        raise Refusal(f"The image's configuration is larger than {_LARGEST_CONFIG // 2**20} MB.")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise Refusal("The image's configuration is not JSON. Save the image again with `docker save`.") from None
    return parse_document(ImageConfig, data, "The image's configuration")


def check_image_config(content: bytes) -> ImageConfig:
    """Refuses an image that could never run, and says how to fix it."""
    image = parse_image_config(content)
    if image.platform != PLATFORM:
        raise Refusal(
            f"The image is built for {image.platform!r}, and containers run here on {PLATFORM}. "
            f"Build it again with `docker build --platform {PLATFORM} --tag NAME .`"
        )
    if image.config is None or not (image.config.Entrypoint or image.config.Cmd):
        raise Refusal("The image does not say what to run. Add an ENTRYPOINT to its Dockerfile and build it again.")
    api_method(image.config.model_dump())
    return image


def api_method(config: Mapping[str, Any]) -> Literal["exec", "invoke"]:
    """Whether the image's command handles a case and exits, or is a server to be called."""
    label = (config.get("Labels") or {}).get(_API_LABEL, "exec")
    match label.strip().strip("'\"").strip().lower():
        case "exec":
            return "exec"
        case "invoke":
            return "invoke"
    raise Refusal(f'The image\'s label {_API_LABEL} is {label[:40]!r}. Set it to "exec" or "invoke".')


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
    """Opens an untrusted tar archive. Damage that shows while it is read is a `Refusal` too."""
    try:
        with tarfile.open(fileobj=file, mode=mode, tarinfo=_Member) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault, not the archive's.
            raise
        reason = str(error).partition(":\n")[0]
        raise Refusal(f"{what} is damaged, cut short, or not a tar archive ({reason}). {_SAVE}") from None


def unpack_image(source: Path | IO[bytes], folder: Path, *, largest: int = LARGEST_IMAGE) -> SavedImage:
    """Writes `config.json` and `layers/<SHA-256>` from an archive, which is a file or a stream."""
    (folder / "layers").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        with (
            source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as file,
            open_tar(file, "r:*" if isinstance(source, Path) else "r|", "The image's archive") as archive,
        ):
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
def uploaded_image(folder: Path, largest: int = LARGEST_IMAGE) -> Iterator[SavedImage]:
    """The image in an upload's folder, which holds one archive or what `unpack_image` writes, with all of it checked.

    An engine skips a layer that it holds, so without the check, naming another team's layer would be enough to get it.
    """
    files = list(folder.iterdir())
    with tempfile.TemporaryDirectory(dir=folder.parent) as unpacked:
        if len(files) == 1 and files[0].is_file() and files[0].name != "config.json":
            folder = unpack_image(files[0], Path(unpacked), largest=largest).config.parent
        if not (config := folder / "config.json").is_file():
            raise Refusal(
                "An image is one archive, or config.json with its layers. Send it again with `fidopt submit`."
            )
        with config.open("rb") as file:
            digests = check_image_config(file.read(_LARGEST_CONFIG + 1)).layers
        layers = tuple(folder / "layers" / digest for digest in digests)
        sizes = {layer: _unpacked_size(layer) for layer in dict.fromkeys(layers)}
        Allowance(largest).spend(sum(sizes[layer] for layer in layers))
        yield SavedImage(config, layers)


def _unpacked_size(layer: Path) -> int:
    what = f"The image's layer {layer.name[:12]}"
    if not layer.is_file():
        raise Refusal(f"{what} is missing. Send the image again.")
    with layer.open("rb") as file:
        start = file.peek(8)
        if start.startswith(_COMPRESSED) or start[1:4] == _SKIPPABLE_ZSTD_FRAME:
            raise Refusal(f"{what} is compressed. Send the image with `fidopt submit`, or as one archive.")
        if hashlib.file_digest(file, "sha256").hexdigest() != layer.name:
            raise Refusal(f"{what} does not match its digest. Send the image again.")
        file.seek(0)
        with open_tar(file, "r:", what) if start else contextlib.nullcontext() as archive:
            size = 0
            while archive and (member := archive.next()):
                size += max(member.size, SMALLEST_FILE)
                archive.members.clear()  # type: ignore[attr-defined]
            return size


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
    """The one runnable image, among attestations and other platforms. If there is none, any, to be refused."""
    images = {blob.digest: (blob.path, image) for blob in blobs if (image := _as_config(blob))}
    if not images:
        raise Refusal(f"The archive holds no image. {_SAVE}")

    def preference(image: ImageConfig) -> tuple[bool, ...]:
        return image.platform == PLATFORM, image.os != "unknown", held.issuperset(image.layers), not image.variant

    best = max(preference(image) for _, image in images.values())
    chosen = [path for path, image in images.values() if preference(image) == best]
    if best[0] and len(chosen) > 1:
        raise Refusal(f"The archive holds {len(chosen)} images. Save only one, with its tag: `docker save NAME:TAG`.")
    return chosen[0]


def _as_config(blob: _Blob) -> ImageConfig | None:
    if blob.path.stat().st_size > _LARGEST_CONFIG:
        return None
    content = blob.path.read_bytes()
    if not content.lstrip().startswith(b"{") or b'"diff_ids"' not in content:
        return None
    claimed = re.search("[0-9a-f]{64}", posixpath.basename(blob.name))
    if claimed and claimed[0] != blob.digest:
        raise Refusal(f"The image's configuration does not match its digest, so the archive is damaged. {_SAVE}")
    return parse_image_config(content)
