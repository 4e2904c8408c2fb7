"""How each task's output is read, scored and pictured. `fidopt.tasks` declares the metrics that are computed here."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from fidopt.imaging.geometry import Grid
from fidopt.imaging.outputs import Expected
from fidopt.tasks import task_of
from fidopt.tasks.base import Metric
from fidopt_evaluation.pictures import Canvas, Scene
from fidopt_evaluation.truth import Truth

Output = TypeVar("Output")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Wanted:
    """What is known of an output before it is read."""

    expected: Expected
    terminology: Mapping[int, str] | None = None
    """Names a label map's ids when it comes without names. None makes them necessary."""
    voxels_to: Grid | None = None
    """The moving image's grid, when a field is in voxels."""
    classes: Sequence[str] = ()
    """The classes that need a probability. With none, an output may name its own."""
    truth: Truth | None = None
    """None in `accept`, which has no ground truth."""


class NotComputed(Exception):
    """A metric that is defined for this case is unknown. A mean over the others would mislead, so there is none."""


class Scorer(ABC, Generic[Output]):
    """One case's output against its ground truth. A subclass has a method for each metric, named by its key."""

    always_read: str | None = None
    """The role of a file of the truth that every scoring reads, and which may be read while the output is."""

    def __init__(self, truth: Truth, prediction: Output | None, job: Path | None = None) -> None:
        """Without a prediction the case has failed, and the task's substitute is scored. May raise `BadOutput`."""
        self.truth, self.prediction, self.job = truth, prediction, job
        self.computed: dict[tuple[Any, ...], Any] = {}

    @staticmethod
    @abstractmethod
    def read(folder: Path, wanted: Wanted) -> Output:
        """Raises `BadOutput` for whatever cannot be scored."""

    @staticmethod
    @abstractmethod
    def write(prediction: Output, folder: Path) -> None:
        """As plain files that hold nothing else, and that `read` reads back the same."""

    @abstractmethod
    def scene(self, canvas: Canvas) -> Scene: ...

    def value(self, metric: Metric) -> float | None:
        """None when the metric is undefined for this case, which then does not count in its mean."""
        return getattr(self, metric.function or metric.key)(*metric.arguments)

    def details(self) -> dict[str, Any]:
        """What the case's entry in `metrics.json` holds besides its metrics."""
        return {}


def once(method: Callable[..., Value]) -> Callable[..., Value]:
    """For work that several metrics share. Python 3.11's `cached_property` would let only one case run at a time."""

    @functools.wraps(method)
    def remembered(scorer: Scorer, *arguments: Any) -> Value:
        if (key := (method.__name__, *arguments)) not in scorer.computed:
            scorer.computed[key] = method(scorer, *arguments)
        return scorer.computed[key]

    return remembered


def scorer_of(task: str) -> type[Scorer]:
    return importlib.import_module(f"{__name__}.{task_of(task).name}").SCORER
