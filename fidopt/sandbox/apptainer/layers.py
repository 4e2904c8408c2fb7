"""Unpacks an image's layers into the folder that Apptainer runs.

We unpack them with the rights of the account that also holds the ground truth, so no link in an image is ever followed.
Where a layer writes below a link, a folder takes the link's place, as it does in Docker's overlay.
"""

import errno
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fidopt.contracts.errors import Refusal
from fidopt.sandbox import trees
from fidopt.sandbox.archives import LARGEST_IMAGE, SMALLEST_FILE, Allowance, open_tar
from fidopt.sandbox.base import SPARE_USER

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_IMAGES_FAULT = (errno.ENAMETOOLONG, errno.EMLINK, errno.ENOENT)
_LARGEST_TEXT = 2**20

Parts = tuple[str, ...]


def hand_over(path: Path) -> None:
    """Gives a file to the container's user. That is our own user, unless we are root."""
    if os.geteuid() == 0:
        os.chown(path, SPARE_USER, SPARE_USER, follow_symlinks=False)


def parts_of(name: str) -> Parts:
    """A path inside the image. `..` stops at its root."""
    return tuple(filter(None, posixpath.normpath(f"/{name}").split("/")))


class RootFolder:
    """An image's file system while it is being unpacked."""

    def __init__(self, path: Path, largest: int = LARGEST_IMAGE) -> None:
        self.path, self._allowance = path, Allowance(largest)
        self._folders: set[Parts] = set()
        self._make_folder(path)

    def apply(self, layer: Path) -> None:
        what = f"The image's layer {layer.name[:12]}"
        try:
            # A whiteout hides only what lower layers hold, wherever it stands in its own.
            for _, _, parts in _entries(layer, what):
                if parts[-1].startswith(_WHITEOUT):
                    self._white_out(parts)
            for archive, member, parts in _entries(layer, what):
                if not any(part.startswith(_WHITEOUT) for part in parts):
                    self._add(archive, member, parts)
        except (OSError, OverflowError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in _IMAGES_FAULT:
                raise
            raise Refusal(f"{what} cannot be unpacked: {getattr(error, 'strerror', error)}.") from None

    def complete(self, workdir: str) -> None:
        """Adds what Docker would give a container, and replaces what Apptainer reads from outside it."""
        for name in ("/.singularity.d", "/environment", "/singularity"):
            self._remove(parts_of(name))
        for name in ("/.singularity.d/env", "/.singularity.d/libs", "/dev", "/proc", "/sys"):
            self._folder(parts_of(name))
        self._folder(("tmp",)).chmod(0o1777)
        self._write("/etc/passwd", self.read("/etc/passwd") + f"fidopt:x:{SPARE_USER}:{SPARE_USER}::/root:/bin/sh\n")
        self._write("/etc/group", self.read("/etc/group") + f"fidopt:x:{SPARE_USER}:\n")
        self._write("/etc/hosts", "127.0.0.1 localhost case\n::1 localhost\n")
        self._write("/etc/hostname", "case\n")
        self._write("/etc/resolv.conf", "")
        for parts in (("root",), parts_of(workdir)):
            if all(self._kind(parts[: depth + 1]) in (stat.S_IFDIR, None) for depth in range(len(parts))):
                self._folder(parts)

    def read(self, name: str) -> str:
        """The lines of a plain file, or nothing."""
        if self._kind(parts := parts_of(name)) != stat.S_IFREG:
            return ""
        with self.path.joinpath(*parts).open(encoding="utf-8", errors="replace") as file:
            return "".join(f"{line}\n" for line in file.read(_LARGEST_TEXT).splitlines() if line)

    def is_folder(self, name: str) -> bool:
        return self._kind(parts_of(name)) == stat.S_IFDIR

    def _write(self, name: str, text: str) -> None:
        path = self._vacant(parts_of(name))
        path.write_text(text, encoding="utf-8")
        path.chmod(0o644)
        hand_over(path)

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo, parts: Parts) -> None:
        if member.isdir():
            self._folder(parts).chmod(member.mode & 0o1777 | 0o700)
            return
        path = self._vacant(parts)
        self._allowance.spend(max(member.size, SMALLEST_FILE))
        if member.islnk():
            if self._kind(source := parts_of(member.linkname)) in (None, stat.S_IFDIR):
                raise ValueError(f"{member.name[:80]!a} is a hard link to a file that the image lacks")
            os.link(self.path.joinpath(*source), path, follow_symlinks=False)
        elif member.issym():
            path.symlink_to(member.linkname)
        elif member.isreg():
            content: Any = archive.extractfile(member)
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, 2**20)
            path.chmod(member.mode & 0o777 | 0o600)
            os.utime(path, (member.mtime, member.mtime))  # Python's byte code holds the time of its source.
        else:
            return  # A device or a pipe.
        hand_over(path)

    def _white_out(self, parts: Parts) -> None:
        if parts[-1] != _OPAQUE:
            if (name := parts[-1].removeprefix(_WHITEOUT)) not in ("", ".", ".."):
                self._remove((*parts[:-1], name))
        elif self._kind(parts[:-1]) == stat.S_IFDIR:
            for child in list(self.path.joinpath(*parts[:-1]).iterdir()):
                self._remove((*parts[:-1], child.name))

    def _kind(self, parts: Parts) -> int | None:
        """What is there. None also if the way there leads through anything but folders."""
        if not parts or parts in self._folders:
            return stat.S_IFDIR
        known = len(parts) - 1 if parts[:-1] in self._folders else 0
        kind = stat.S_IFDIR
        for depth in range(known, len(parts)):
            if kind != stat.S_IFDIR:
                return None
            try:
                kind = stat.S_IFMT(self.path.joinpath(*parts[: depth + 1]).lstat().st_mode)
            except FileNotFoundError:
                return None
        return kind

    def _folder(self, parts: Parts) -> Path:
        for depth in range(0 if parts in self._folders else len(parts)):
            if self._kind(above := parts[: depth + 1]) != stat.S_IFDIR:
                self._remove(above)
                self._allowance.spend(SMALLEST_FILE)
                self._make_folder(self.path.joinpath(*above))
            self._folders.add(above)
        return self.path.joinpath(*parts)

    def _vacant(self, parts: Parts) -> Path:
        folder = self._folder(parts[:-1])
        self._remove(parts)
        return folder / parts[-1]

    def _remove(self, parts: Parts) -> None:
        if (kind := self._kind(parts)) == stat.S_IFDIR:
            self._folders.clear()
            trees.remove_tree(self.path.joinpath(*parts))
        elif kind is not None:
            self.path.joinpath(*parts).unlink()

    @staticmethod
    def _make_folder(path: Path) -> None:
        path.mkdir()
        path.chmod(0o755)
        hand_over(path)


def _entries(layer: Path, what: str) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, Parts]]:
    if layer.stat().st_size == 0:
        return
    with layer.open("rb") as file, open_tar(file, "r:", what) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if parts := parts_of(member.name):
                yield archive, member, parts
