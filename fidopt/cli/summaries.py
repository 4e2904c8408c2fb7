"""What `run`, `score` and `tune` print."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.corpus.built import BuiltDataset
    from fidopt.local.results import Result

_SHOWN_FAILURES = 5


def report(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """A method's own words must not drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def open_test_cases(name: str) -> "BuiltDataset":
    from fidopt.corpus.built import open_dataset, stale_notice
    from fidopt.corpus.checks import single_slices

    dataset = open_dataset(name)
    if notice := stale_notice(name):
        report(notice)
    for warning in [*dataset.subset_warnings, *single_slices(dataset.descriptor, dataset.cases)]:
        report(f"Warning: {warning}")
    return dataset


@contextmanager
def plain_faults() -> Iterator[None]:
    from fidopt.pipeline.score import EvaluatorFailed
    from fidopt.sandbox.base import SandboxFault

    try:
        yield
    except EvaluatorFailed as failure:
        raise Refusal(f"Nothing was scored: {failure}") from None
    except SandboxFault as fault:
        raise Refusal(str(fault)) from None


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _summary(aggregate: dict[str, float]) -> tuple[str, str]:
    """A statistic of the cohort has a value, and no mean or deviation."""
    if "value" in aggregate:
        return f"{aggregate['value']:.6f}", ""
    return f"{aggregate['mean']:.6f}", f"± {aggregate['std']:.6f}"


def print_summary(result: "Result") -> None:
    from fidopt.contracts.rows import diagnoses
    from fidopt.local.results import kept_folder

    rows, provenance = result.rows, result.rows.provenance
    print(f"{provenance.method} on {provenance.dataset}")
    print_table([("", key, *_summary(aggregate)) for key, aggregate in rows.aggregates.items()])
    for line in diagnoses(rows.case, rows.aggregates):
        print(printable(f"Warning: {line}"))
    if provenance.unranked_reason:
        print(f"Not ranked: {provenance.unranked_reason}.")
    print(f"Rows: {result.path}")
    if provenance.source == "run":
        print(f"Outputs and logs: {kept_folder(result.path)}")
    failed = {case_id: row for case_id, row in rows.case.items() if row["status"] != "ok"}
    for case_id, row in list(failed.items())[:_SHOWN_FAILURES]:
        print(printable(f"  {case_id}: {row['error']}"))
    causes = ", ".join(
        f"{count} {cause}" for cause, count in Counter(row["cause"] for row in failed.values()).most_common()
    )
    print(f"{len(failed)} of {len(rows.case)} cases failed{': ' if causes else ''}{causes}.")


def print_references(dataset: "BuiltDataset") -> None:
    """Shows that a dataset can be scored, and the scale of its scores."""
    from fidopt.contracts.text import several
    from fidopt.corpus.export import evaluation_of
    from fidopt.local.score import score_references
    from fidopt.pipeline.score import EvaluatorFailed
    from fidopt.sandbox.base import SandboxFault
    from fidopt.tasks import metrics_of

    try:
        ids, found = score_references(dataset)
    except EvaluatorFailed as failure:
        raise Refusal(f"{dataset.name} was built, but cannot be scored: {failure}") from None
    except SandboxFault as fault:
        report(f"Warning: {dataset.name} was built, but this machine could not try scoring it: {fault}")
        return
    rows: list[tuple[str, ...]] = [("", "", "Perfect", "Do nothing")]
    ties = []
    for metric in metrics_of(evaluation_of(dataset, ids)):
        aggregates = [found[kind].get(metric.key, {}) for kind in ("perfect", "nothing")]
        values = [each.get("mean", each.get("value")) for each in aggregates]
        if None not in values:
            title = f"{metric.title} ({metric.unit})" if metric.unit else metric.title
            rows.append(("", title, *(f"{value:.{metric.digits}f}" for value in values)))
            ties += [values[0] == values[1]] * metric.ranked
    coarse = ", at the resolution that methods are given" * dataset.descriptor.large
    print(f"Scores of a perfect and a do-nothing output on {several(ids)}{coarse}:")
    print_table(rows)
    if ties and all(ties):
        report("Warning: doing nothing scores as well there as a perfect output. Check the ground truth's files.")
