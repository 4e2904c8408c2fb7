"""What identifies the cases, the evaluator and the containers behind a board."""

from typing import Literal

from fidopt.contracts.documents import Contract


class EntryDigests(Contract):
    id: str
    name: str
    team: str = ""
    image: str | None = None
    """The id of the image that ran, as `sha256:...`."""
    upload: str | None = None
    """Of the image's file as it was uploaded."""
    model: str | None = None
    """Of the uploaded weights."""


class Digests(Contract):
    """Each is a SHA-256. None stands for a part that the phase does not have."""

    format: Literal[1] = 1
    cases: str | None = None
    truth: str | None = None
    """Of a ground truth that was uploaded for the organisers' own evaluator. Any other is part of the cases."""
    evaluator: str | None = None
    """Of the organisers' own evaluator."""
    scorer_version: str | None = None
    """Of the built-in evaluator, where that scored."""
    entries: tuple[EntryDigests, ...] = ()
    """In the board's order."""
