"""Handling people's files, for every layer."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path, PurePath

ON_WINDOWS = os.name == "nt"
_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}


def link_or_copy(source: Path, target: Path) -> None:
    """A file or a tree, readable by any user. A file that is not is copied, since a link would share its mode."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _link_or_copy(source, target)


def _link_or_copy(source: Path, target: Path) -> None:
    mode = source.stat().st_mode
    if stat.S_ISDIR(mode):
        target.mkdir(exist_ok=True)
        target.chmod(0o755)
        for child in source.iterdir():
            _link_or_copy(child, target / child.name)
        return
    target.unlink(missing_ok=True)
    if mode & 0o444 == 0o444:
        with suppress(OSError):
            target.hardlink_to(source.resolve() if source.is_symlink() else source)
            return
    shutil.copyfile(source, target)
    target.chmod(0o644)


def is_litter(path: PurePath | str) -> bool:
    """Whether a name or relative path is hidden, or among what archivers and file managers leave behind."""
    return any(part.startswith(".") or part.casefold() in _LITTER for part in PurePath(path).parts)
