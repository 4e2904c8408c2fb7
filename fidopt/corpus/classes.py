"""Each case's true class: taken from the table of cases, stored as ground truth, and counted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fidopt.contracts.corpus_files import Index, StoredCase
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.tables import Row, value_key, values_of
from fidopt.contracts.text import several
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.cases import role_path
from fidopt.corpus.checksums import describe_file
from fidopt.tasks import task_of

_LONGEST_NAME = 200


def true_classes(descriptor: Descriptor, rows: Mapping[str, Row]) -> dict[str, str]:
    """By case, from their rows. Empty unless the descriptor names a column of classes."""
    if not (column := descriptor.truth.class_column):
        return {}
    cells = {case: " ".join(cell.split()) for case, cell in values_of(rows, column).items()}
    if empty := [case for case in rows if case not in cells]:
        raise Refusal(f'The table has no "{column}" for {several(empty)}. Fill it in, or list them in "exclude".')
    if odd := [case for case, cell in cells.items() if len(cell) > _LONGEST_NAME or not cell.isprintable()]:
        raise Refusal(f'The "{column}" of {several(odd)} is too long for a class, or is not plain text.')
    # A column with an empty cell comes out of pandas as 1.0 and 0.0.
    return {case: value_key(cell) if value_key(cell).lstrip("-").isdecimal() else cell for case, cell in cells.items()}


def with_classes(folder: Path, cases: Sequence[StoredCase], classes: Mapping[str, str]) -> tuple[StoredCase, ...]:
    """Writes each case's class among its ground truth."""
    stored = []
    for case in cases:
        if case.id in classes:
            write_document(folder / (path := f"{case.id}/{role_path('class')}"), classes[case.id])
            case = case.model_copy(update={"files": case.files | {"class": describe_file(folder, path, "class")}})
        stored.append(case)
    return tuple(stored)


def stored_classes(index: Index) -> dict[str, str]:
    return {case.id: str(case.files["class"].true_class) for case in index.cases if "class" in case.files}


def check_same_classes(index: Index, other: Index) -> None:
    """An algorithm is told the same classes in both splits."""
    own, others = ({value_key(name) for name in stored_classes(each).values()} for each in (index, other))
    if own != others and own and others and not index.descriptor.truth.classes:
        raise Refusal(
            f"Only one of the two splits has the classes {several(sorted(own ^ others))}. "
            'List all the classes as "truth.classes", and build both again.'
        )


def class_counts(dataset: BuiltDataset) -> Iterator[str]:
    """For `fidopt build` to print: the cases of each class, and a warning where AUROC has nothing to compare."""
    task = task_of(dataset.descriptor.task)
    classes = {case.id: name for case in dataset.cases if (name := task.class_of(case.stored))}
    if not classes:
        return
    counts = [f"{count} {name}" for name, count in Counter(classes.values()).most_common()]
    yield f"Cases by class: {several(counts, 20)}."
    parts = {f"the {dataset.split} cases": list(classes)} | {
        f'the cases of "{k}"': v for k, v in dataset.subsets.items()
    }
    for part, cases in parts.items():
        if len(found := {classes[case] for case in cases}) == 1:
            yield f"Warning: all {part} are of one class ({found.pop()}), so they have no AUROC."
