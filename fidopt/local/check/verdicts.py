"""What a check found."""

from dataclasses import dataclass, replace
from typing import Any, Literal

Diagnosis = Literal["ras", "inverse", "voxels", "axis-order", "positions", "no-motion", "unknown"]


@dataclass(frozen=True)
class Verdict:
    diagnosis: Diagnosis | None
    """None on a pass."""
    lines: tuple[str, ...] = ()
    scores: dict[str, Any] | None = None
    """The case's entry of `metrics.json`, for a segmentation or a synthesis."""

    @property
    def passed(self) -> bool:
        return self.diagnosis is None

    def after(self, *lines: str) -> "Verdict":
        return replace(self, lines=(*lines, *self.lines))

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "diagnosis": self.diagnosis,
            "message": "\n".join(self.lines),
            "scores": self.scores,
        }
