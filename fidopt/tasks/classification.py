"""Classification: the probability of each class, for two classes or more."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import read_data, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import Socket
from fidopt.contracts.methods import Method
from fidopt.contracts.tables import Row, Table, column_key, value_key
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.contracts.text import several
from fidopt.imaging.geometry import Volume
from fidopt.tasks.base import CaseContent, CaseFiles, KnownCase, Metric, Outputs, Probe, Scored, TaskDefinition, Verdict
from fidopt.tasks.phantom import SIMULATED_CLASSES, Likeness, Phantom, image_of, phantom_grid, voxel_centres

PROBABILITIES_FILE = "probabilities.json"
MOST_CLASSES = 1000

_OBVIOUS_PAIRS = (
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("negative", "positive"),
    ("benign", "malignant"),
)
_AFFIX = "(p|prob|proba|probability|probabilities|score|confidence|likelihood|pred|class)"
_SHOWN_CLASSES = 10


class Classification(TaskDefinition):
    name = Task.CLASSIFICATION
    outputs = (Socket(slug="probabilities", kind="value", relative_path=PROBABILITIES_FILE),)
    roles = ("image",)
    simulated_roles = ("class",)
    keys = ("channels", "truth.class", "truth.classes", "truth.positive")
    failed_case = "worse than any answer: wrong with certainty, and on the wrong side of every other case"
    predictions = 'One CSV file, with a column "case" and a column of probabilities for each class'

    def metrics(self, evaluation: Evaluation) -> list[Metric]:
        shared: dict[str, Any] = {"digits": 4, "of_cohort": True}
        return [
            Metric("auroc", "AUROC", "higher", worst=0, ranked=True, **shared),
            Metric("ap", "AP", "higher", worst=0, **shared),
            Metric("balanced_accuracy", "Balanced accuracy", "higher", worst=0, **shared),
            Metric("brier", "Brier score", "lower", worst=2 if len(evaluation.classes) > 2 else 1, **shared),
            Metric("ece", "ECE", "lower", worst=1, **shared),
        ]

    def class_of(self, files: CaseFiles) -> str | None:
        return files["class"].true_class

    def settings(
        self, descriptor: Descriptor, every: Sequence[CaseFiles], chosen: Sequence[CaseFiles]
    ) -> dict[str, Any]:
        return {"classes": _classes(descriptor, {str(self.class_of(files)) for files in every})}

    def descriptor_problems(self, descriptor: Descriptor) -> Iterator[str]:
        yield from super().descriptor_problems(descriptor)
        truth = descriptor.truth
        if not (truth.class_column and descriptor.source and descriptor.source.table):
            yield 'Give a table of the cases as "source.table", and its column of true classes as "truth.class".'
        if len(set(map(value_key, truth.classes))) < len(truth.classes):
            yield '"truth.classes" names one class twice.'
        if truth.class_column and column_key(truth.class_column) in map(column_key, descriptor.groups):
            yield f'"groups" cannot hold "{truth.class_column}": a group with a single class has no AUROC.'

    def perfect_output(self, case: KnownCase) -> Outputs:
        classes = case.evaluation.classes
        true = classes[true_class(case.files["class"], classes)]
        return {PROBABILITIES_FILE: {name: float(name == true) for name in classes}}

    def do_nothing_output(self, case: KnownCase) -> Outputs:
        return {PROBABILITIES_FILE: dict.fromkeys(case.evaluation.classes, 1 / len(case.evaluation.classes))}

    def outputs_of_rows(self, table: Table, rows: Mapping[str, Row], evaluation: Evaluation) -> dict[str, Outputs]:
        classes = evaluation.classes
        columns, outputs = _class_columns(table, classes), dict[str, Outputs]()
        for case_id, row in rows.items():
            given = {name: _number(row[column]) for name, column in columns.items() if column in row}
            if len(columns) == 1:
                # The other class comes last, so that a wrong cell is reported and not its complement.
                rest = [1 - value if isinstance(value, float) else value for value in given.values()]
                given |= {name: value for name in classes if name not in columns for value in rest}
            outputs[case_id] = {PROBABILITIES_FILE: given}
        return outputs

    def simulate(self, like: Likeness, phantom: Phantom) -> CaseContent:
        """The classes take turns, and each has one bright lesion more than the one before."""
        index = phantom.seed % len(like.evaluation.classes)
        anatomy, _ = phantom.with_lesions(voxel_centres(phantom.grid), index)
        return {"class": like.evaluation.classes[index], **like.inputs_of(anatomy, phantom.grid)}

    def probes(self, method: Method | None, case: KnownCase | None) -> Iterator[Probe] | None:
        """Without a dataset its classes are unknown, so the output is only validated, whatever it calls them."""
        if case:
            return None
        method = method or Method(task=self.name)
        modalities, grid = self.simulated_modalities(method), phantom_grid(max(method.dimensions))
        description = CaseDescription(
            task=self.name,
            modalities=modalities,
            dimension=max(method.dimensions),
            channels=method.channels,
            classes=SIMULATED_CLASSES,
        )
        image = image_of(Phantom(grid).seen_at(voxel_centres(grid)), modalities[0], len(method.channels) or 1)
        return iter([Probe("a simulated case", description, {"image": Volume(image, grid)}, _judge_unscored)])

    def judge(self, scored: Scored) -> tuple[list[str], str | None]:
        """A wrong answer on one case is no fault, so this only reports."""
        classes, probabilities = scored.case.evaluation.classes, scored.scores["probabilities"]
        true = classes[scored.scores["label"]]
        lines = [*_probability_lines(dict(zip(classes, probabilities, strict=True))), f"The true class is {true}."]
        if max(probabilities) == 1:
            lines.append(
                "It answers with certainty. AUROC and AP reward probabilities, so do not round them to 0 or 1."
            )
        if probabilities[scored.scores["label"]] < max(probabilities):
            lines.append("If most cases come out wrong, check that each probability has the right class's name.")
        return lines, None


TASK = Classification()


def true_class(file: Path, classes: Sequence[str]) -> int:
    """The place among `classes` of the one that a case's ground truth names."""
    name, keys = str(read_data(file)), [value_key(each) for each in classes]
    if value_key(name) not in keys:
        raise Refusal(f'Its class, "{name}", is not among the dataset\'s. Build the dataset again.')
    return keys.index(value_key(name))


def obvious_positive(classes: Sequence[str]) -> str | None:
    by_key = {value_key(name): name for name in classes}
    return next((by_key[pair[1]] for pair in _OBVIOUS_PAIRS if set(pair) == set(by_key)), None)


def _classes(descriptor: Descriptor, found: set[str]) -> tuple[str, ...]:
    """In the order of the scores. Of two classes the positive one is the second."""
    truth = descriptor.truth
    classes = list(truth.classes) or sorted(found, key=lambda name: (len(name) * name.isdecimal(), value_key(name)))
    keys, column = [value_key(name) for name in classes], f'The column "{truth.class_column}"'
    if stray := sorted(name for name in found if value_key(name) not in keys):
        raise Refusal(f'{column} holds {several(stray)}, which "truth.classes" lacks.{suggest(stray[0], classes)}')
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise Refusal(
            f"A classification has 2 to {MOST_CLASSES:,} classes, and these cases have {len(classes)}: "
            f'{several(classes)}. Check "truth.class", or list all the classes as "truth.classes".'
        )
    if len(classes) > 2:
        if truth.positive:
            raise Refusal(
                f'"truth.positive" is for two classes, and there are {len(classes)}: {several(classes, 10)}. '
                "Correct the table, or remove the key."
            )
        return tuple(classes)
    positive = value_key(truth.positive or obvious_positive(classes) or "")
    if positive not in keys:
        raise Refusal(f'Say which class is the positive one, as "truth.positive": "{classes[0]}" or "{classes[1]}".')
    return tuple(sorted(classes, key=lambda name: value_key(name) == positive))


def _class_columns(table: Table, classes: Sequence[str]) -> dict[str, str]:
    """The column of each class that has one: all of them, or one of two."""
    others = [column for column in table.columns if column != table.case_column]
    columns: dict[str, str] = {}
    for name in classes:
        word = re.escape(column_key(name))
        decorated = re.compile(rf"({_AFFIX}[_.:(]*)+{word}\)?|{word}[_.]{_AFFIX}")
        found = [column for column in others if value_key(column) == value_key(name)] or [
            column
            for column in others
            if column_key(column) == column_key(name) or decorated.fullmatch(column_key(column))
        ]
        if len(found) > 1:
            raise Refusal(f'{table.path} has several columns for "{name}": {several(found)}. Keep one.')
        if found:
            columns[name] = found[0]
    if len(set(columns.values())) == len(classes) or (len(classes) == 2 and len(columns) == 1):
        return columns
    # A name such as "not_malignant" or "benign_risk" may well hold the other class's probability.
    words = f"_{re.sub(r'[^a-z0-9]+', '_', others[0].casefold())}_" if others else ""
    if len(classes) == 2 and len(others) == 1 and not any(f"_{column_key(name)}_" in words for name in classes):
        return {classes[1]: others[0]}
    single = f', or a single column with the probability of "{classes[1]}"' * (len(classes) == 2)
    raise Refusal(
        f'{table.path} needs a column "case", then one named after each class ({several(classes, 20)}){single}. '
        f"Its columns are {several(table.columns, 20)}."
    )


def _number(cell: str) -> float | str:
    """A cell that is no finite number stays text, and so fails its own case."""
    try:
        number = float(cell.replace(",", ".").removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return cell
    return number if math.isfinite(number) else cell


def _probability_lines(probabilities: Mapping[str, float]) -> list[str]:
    likeliest = sorted(probabilities, key=lambda name: -probabilities[name])[:_SHOWN_CLASSES]
    return [f"    {name:{max(map(len, likeliest))}}  {probabilities[name]:.3f}" for name in likeliest]


def _judge_unscored(output: Path) -> Verdict:
    valid = "The output is valid. To check that these are a dataset's classes, add --on DATASET CASE."
    return Verdict(None, (*_probability_lines(read_data(output / PROBABILITIES_FILE)), valid))
