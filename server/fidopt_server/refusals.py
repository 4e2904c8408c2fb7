"""The kinds of refusal. `web/guards.py` gives each its HTTP status."""

from fidopt.contracts.errors import Refusal


class NotSignedIn(Refusal):
    pass


class Forbidden(Refusal):
    pass


class NotFound(Refusal):
    pass


class Conflict(Refusal):
    """The request is valid, but not in the present state."""


class TooLarge(Refusal):
    pass


class TooMany(Refusal):
    pass


class NotYet(Refusal):
    """A client waits, and asks again."""
