"""The one exception whose message is meant for the person who caused it."""

from collections.abc import Sequence


class Refusal(Exception):
    """Input that cannot be used. The message names the cause and the fix, and is safe to show."""

    @classmethod
    def listing(cls, summary: str, problems: Sequence[str]) -> "Refusal":
        """Several problems at once, so that they can all be fixed before the next try."""
        return cls("\n".join([summary, *(f"  - {problem}" for problem in problems)]))
