"""Folders that a program wrote. Entries are listed, never opened, and no link is followed."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fidopt.contracts.files import ON_WINDOWS

MOST_OUTPUT_ENTRIES = 200_000
DEEPEST_OUTPUT = 32

# Empty files and folders fill a disk too.
_SMALLEST_ENTRY = 4096
# Leaves room within the system's limit for the folder that the output is moved to.
LONGEST_PATH = 700

Entry = tuple[str, os.stat_result]


class Sprawl(Exception):
    """More entries, or deeper ones, than we will walk through."""


def _list(folder: str) -> Iterator[Entry]:
    """A running program may remove an entry, or put a link in a folder's place, while we look."""
    if ON_WINDOWS:
        # Windows cannot hold a folder open like this, and only our own programs run there.
        with suppress(OSError), os.scandir(folder) as entries:
            yield from ((entry.path, entry.stat(follow_symlinks=False)) for entry in entries)
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                try:
                    yield f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                except OSError:
                    continue
    finally:
        os.close(descriptor)


def walk(root: Path, *, bounded: bool = False) -> Iterator[Entry]:
    """Every entry that we may list. A folder comes before its content, and is entered after it was yielded."""
    pending, count, longest = [(str(root), 1)], 0, len(os.fsencode(root)) + LONGEST_PATH
    while pending:
        folder, depth = pending.pop()
        for path, status in _list(folder):
            count += 1
            if bounded and (count > MOST_OUTPUT_ENTRIES or depth > DEEPEST_OUTPUT or len(os.fsencode(path)) > longest):
                raise Sprawl
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending.append((path, depth + 1))


def size_of(root: Path, *, bounded: bool = False) -> int:
    """Holes count, since a reader gets them as zeros, and so does space that is only reserved."""
    statuses = (status for _, status in walk(root, bounded=bounded))
    return sum(max(status.st_size, getattr(status, "st_blocks", 0) * 512, _SMALLEST_ENTRY) for status in statuses)


def link_tree(source: Path, target: Path) -> None:
    """Copies only the files that cannot be linked. Unlike `link_or_copy`, it keeps their modes."""

    def link(file: str, copy: str) -> None:
        try:
            os.link(file, copy)
        except OSError:
            shutil.copy(file, copy)

    shutil.copytree(source, target, copy_function=link)


def open_to_all(root: Path) -> None:
    """Lets a container's user read an input, whatever our umask."""
    for path, status in [(str(root), root.stat()), *walk(root)]:
        needed = 0o555 if stat.S_ISDIR(status.st_mode) else 0o444
        if not stat.S_ISLNK(status.st_mode) and status.st_mode & needed != needed:
            Path(path).chmod(stat.S_IMODE(status.st_mode) | needed)


def keep_plain_files(root: Path) -> list[str]:
    """Removes links, pipes, sockets and devices from a finished program's output, and gives their names.

    What stays becomes readable by the next container. Raises `PermissionError` where that takes more rights.
    """
    removed = []
    _claim(root, root.lstat())
    for name, status in walk(root, bounded=True):
        path = Path(name)
        if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
            _claim(path, status)
        else:
            path.unlink()
            removed.append(str(path.relative_to(root)))
    return removed


def _claim(path: Path, status: os.stat_result) -> None:
    is_folder = stat.S_ISDIR(status.st_mode)
    try:
        if not ON_WINDOWS and status.st_uid != os.geteuid():
            os.chown(path, os.geteuid(), os.getegid())
        path.chmod(0o755 if is_folder else 0o644)
    except PermissionError:
        needed = 0o007 if is_folder else 0o004
        if status.st_mode & needed != needed:
            raise


def remove_tree(root: Path) -> None:
    """Raises `PermissionError` when something stays."""
    if root.is_symlink() or root.is_file():
        root.unlink()
    elif root.exists() and ON_WINDOWS:
        shutil.rmtree(root)
    elif root.exists() and not _quietly("rm", "-rf", root):
        _quietly("chmod", "-R", "u+rwX", root)
        if not _quietly("rm", "-rf", root):
            raise PermissionError(f"Cannot remove {root}.")


def _quietly(*command: str | Path) -> bool:
    """Unlike shutil.rmtree, rm and chmod take any depth. Neither follows a link."""
    return subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode == 0
