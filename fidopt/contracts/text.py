"""Text for people: lines of progress, short lists, and others' text made safe to print."""

from collections.abc import Callable, Sequence

Progress = Callable[[str], None]
"""Long work reports one line at a time. A warning is a line that starts with "Warning:"."""


def silently(line: str) -> None:
    """For a caller that shows nothing."""


def several(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def printable(text: str) -> str:
    """With nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter in "\n\t" else "?" for letter in text)
