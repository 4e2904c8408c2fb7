"""Reads a case's probabilities. `fidopt.cohort` computes the metrics from all the cases' values."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fidopt.contracts.documents import suggest, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tables import value_key
from fidopt.contracts.text import several
from fidopt.tasks.classification import MOST_CLASSES, PROBABILITIES_FILE, true_class
from fidopt_evaluation.pictures import BLUE, ORANGE, Canvas, Panel, Scene, values_at, window_of
from fidopt_evaluation.predictions import read_json, reading
from fidopt_evaluation.tasks import Scorer, Wanted

Probabilities = dict[str, float]
"""By class, in the dataset's order and spelling."""

_LARGEST_FILE = 1 << 20
_LONGEST_NAME = 200
_ROUNDING = 0.005
"""How far each probability may be off, as when it is written with two decimals."""
_LOOSEST_SUM = 0.05
_SHOWN_CLASSES = 6
_OTHER = (150, 150, 150)


class ClassificationScorer(Scorer[Probabilities]):
    @staticmethod
    def read(folder: Path, wanted: Wanted) -> Probabilities:
        with reading(folder, PROBABILITIES_FILE) as path:
            # Pairs, since a dictionary would hide a class that is given twice.
            pairs = read_json(path, _LARGEST_FILE, object_pairs_hook=tuple, parse_int=float)
            if not isinstance(pairs, tuple) or len(pairs) > MOST_CLASSES:
                example = ", ".join(f'"{name}": 0.5' for name in (wanted.classes or ("benign", "malignant"))[:2])
                raise Refusal(f"It must give each class's name and its probability, as in {{{example}}}.")
            given = _by_class(pairs, wanted.classes or [name for name, _ in pairs])
            _check_values(given)
        return {name: given[name] for name in wanted.classes or given}

    @staticmethod
    def write(prediction: Probabilities, folder: Path) -> None:
        write_document(folder / PROBABILITIES_FILE, prediction)

    def details(self) -> dict[str, Any]:
        return {"label": self._label(), "probabilities": list(self.prediction.values()) if self.prediction else None}

    def scene(self, canvas: Canvas) -> Scene:
        image, given = self.truth.coarse_volume("image", canvas.pixel_size), self.prediction or {}
        window = window_of(image, self.truth.evaluation.modalities[0])
        true = self.truth.evaluation.classes[self._label()]
        likeliest = max(given, key=given.__getitem__, default=true)

        def paint(index: int) -> tuple[list[Panel], float]:
            panel = canvas.grey(values_at(image, canvas.points(index)), window)
            return [panel, _bars(given, true, likeliest, panel.shape[:2])], 0

        legend = [(BLUE, f"True class: {true}")] + [(ORANGE, f"Predicted instead: {likeliest}")] * (likeliest != true)
        return Scene(("Image", "Probabilities"), legend, paint)

    def _label(self) -> int:
        return true_class(self.truth.path("class"), self.truth.evaluation.classes)


SCORER = ClassificationScorer


def _by_class(pairs: Sequence[tuple[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """Names are matched whatever their letter case."""
    spellings, given = {value_key(name): name for name in classes}, {}
    for written, value in pairs:
        if not (0 < len(written) <= _LONGEST_NAME and written.isprintable()):
            raise Refusal(f"{written[:40]!a} cannot be the name of a class.")
        if (name := spellings.get(value_key(written))) is None:
            raise Refusal(f'"{written}" is not a class.{suggest(written, classes)} They are {several(classes, 20)}.')
        if name in given:
            raise Refusal(f'It gives "{name}" twice. Keep one.')
        given[name] = value
    if missing := [name for name in classes if name not in given]:
        raise Refusal(f"It has no probability for {several(missing)}.")
    if len(given) < 2:
        raise Refusal("It must give a probability for each of two classes or more.")
    return given


def _check_values(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if not (isinstance(value, float) and math.isfinite(value)):
            raise Refusal(f'The probability of "{name}" is {ascii(value)[:40]}, which is not a finite number.')
    total = math.fsum(given.values()) if max(map(abs, given.values())) < 1e300 else math.inf
    for name, value in given.items():
        if not 0 <= value <= 1:
            fix = "Divide percentages by 100." if abs(total - 100) < 1 else "If these are logits, apply a softmax."
            raise Refusal(f'The probability of "{name}" is {value:.9g}, but must be from 0 to 1. {fix}')
    if abs(total - 1) > min(_ROUNDING * len(given), _LOOSEST_SUM) + 1e-9:
        raise Refusal(f"The probabilities add up to {total:.4g}, but must add up to 1. Divide each by their sum.")


def _bars(given: Probabilities, true: str, likeliest: str, shape: tuple[int, ...]) -> Panel:
    """The most probable classes and the true one, as far as they fit."""
    from PIL import Image, ImageDraw

    height, width = shape
    size = max(width // 24, 10)
    panel, step = Image.new("RGB", (width, height)), 3 * size
    pen, room = ImageDraw.Draw(panel), min(max((height - size) // step, 1), _SHOWN_CLASSES)
    shown = sorted(given, key=lambda name: (name != true, -given[name]))[:room]
    for place, name in enumerate(sorted(shown, key=lambda name: -given[name])):
        top, colour = size + place * step, BLUE if name == true else ORANGE if name == likeliest else _OTHER
        pen.text((size, top), f"{given[name]:.2f}  {name}", "white", font_size=size)
        pen.rectangle((size, top + 1.4 * size, size + given[name] * max(width - 2 * size, 0), top + 2.2 * size), colour)
    if not given:
        pen.text((size, size), "No valid output", "white", font_size=size)
    return np.array(panel)
