"""An evaluator's trial: it scores submissions whose order is known, and a phase's columns are checked against that."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from fidopt.boards.measuring import aggregate_of, case_rows, case_values, finite, structures_of
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import Interface
from fidopt.contracts.scoring import Column, Scoring
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.own_cases import import_cases
from fidopt.sandbox.base import Cancelled, Sandbox
from fidopt.tasks import is_best_when_idle, task_of
from fidopt.tasks.base import write_outputs

_SHOWN_PATHS = 60
_DEEPEST = 8
_WORSE = {"nothing": "a do-nothing submission", "incomplete": "an incomplete submission"}


def path_problems(scoring: Scoring, examples: Sequence[Any]) -> list[str]:
    """The paths at which none of these `metrics.json` documents has a number, and those at which they have."""
    found = chain(number_paths(examples[0]), _structure_paths(examples[0])) if examples else ()
    existing = list(islice(found, 2000))
    problems = [
        f'{field}.{key}: metrics.json has no number at "{path}".{suggest(path, existing)}'
        for field, column in _fields(scoring)
        for place, (key, path) in enumerate((("path", column.path), ("error_path", column.error_path)))
        if examples and path and all(aggregate_of(example, column)[place] is None for example in examples)
    ]
    if problems:
        more = f" and {len(existing) - _SHOWN_PATHS} more" * (len(existing) > _SHOWN_PATHS)
        problems[-1] += f" The paths that exist: {', '.join(existing[:_SHOWN_PATHS]) or 'none'}{more}."
    return problems + [
        f'{field}.case_path: metrics.json has no case\'s number at "{column.case_path}". Correct it, or remove it.'
        for field, column in _fields(scoring)
        if examples and column.case_path and not any(_has_cases(example, column) for example in examples)
    ]


def number_paths(document: Any, prefix: tuple[str, ...] = ()) -> Iterator[str]:
    """Means first: those are what a board usually shows."""
    if isinstance(document, dict) and len(prefix) < _DEEPEST:
        for key in sorted(document, key=lambda key: key not in ("aggregates", "mean")):
            if "." not in key and (prefix or key != "case"):
                yield from number_paths(document[key], (*prefix, key))
    elif finite(document) is not None:
        yield ".".join(prefix)


def _structure_paths(document: Any) -> Iterator[str]:
    """Those that a board works out from the cases."""
    rows = [structures_of(row).items() for row in case_rows(document).values()]
    keys = {f"{name}.{key}" for row in rows for name, scores in row for key in number_paths(scores) if key}
    return (f"aggregates.structures.{key}.mean" for key in sorted(keys))


def _has_cases(example: Any, column: Column) -> bool:
    return any(value is not None for _, value in case_values(example, column).values())


def _fields(scoring: Scoring) -> list[tuple[str, Column]]:
    extra = [(f"scoring.extra_columns.{number}", column) for number, column in enumerate(scoring.extra_columns)]
    return [("scoring.score", scoring.score), *extra]


def order_problems(scoring: Scoring, trials: Mapping[str, Any], *, built_in: bool) -> list[str]:
    """Where a submission that is known to be worse would be ranked above the perfect one."""
    problems = []
    for field, column in _fields(scoring):
        winners = [name for name in _WORSE if _lead(column, trials, name) < 0]
        if winners and column in scoring.deciding_columns and not (built_in and is_best_when_idle(column.key)):
            worse, perfect = (aggregate_of(trials[name], column)[0] for name in (winners[0], "perfect"))
            problems.append(
                f"{field}.order: with {column.order}, {_WORSE[winners[0]]} ({worse:.4g}) beats a perfect one "
                f"({perfect:.4g}) in {column.title}. Set it to {'asc' if column.order == 'desc' else 'desc'}."
            )
    return (
        problems
        or [
            f"scoring: {wording} would be ranked above a perfect one. Rank by a measure of accuracy."
            for name, wording in _WORSE.items()
            if sum(_lead(column, trials, name) for column in scoring.deciding_columns) < 0
        ][:1]
    )


def ties_with_nothing(scoring: Scoring, trials: Mapping[str, Any]) -> bool:
    return "nothing" in trials and not sum(_lead(column, trials, "nothing") for column in scoring.deciding_columns)


def _lead(column: Column, trials: Mapping[str, Any], rival: str) -> int:
    """1 when the perfect submission beats the rival in this column, -1 when it loses, else 0."""
    perfect, other = (aggregate_of(trials.get(name), column)[0] for name in ("perfect", rival))
    if perfect is None or other is None or perfect == other:
        return 0
    return 1 if (perfect > other) == (column.order == "desc") else -1


def try_references(
    cases: Cases, score: Callable[[Mapping[str, Path], Path], dict[str, Any]], folder: Path, *, built_in: bool
) -> dict[str, Any]:
    """The `metrics.json` of each reference submission, by its name. `score` takes outputs and a new folder."""
    perfect = reference_outputs(cases, "perfect", folder / "perfect")
    submissions = {"perfect": perfect, "nothing": reference_outputs(cases, "nothing", folder / "nothing")}
    if built_in:
        # An organiser's evaluator is never given an incomplete submission.
        submissions["incomplete"] = {case_id: perfect[case_id] for case_id in cases.ids[1::2]}
    trials = {}
    for name, outputs in submissions.items():
        trials[name] = score(outputs, folder / "run")
        shutil.rmtree(folder / "run")
    rows = trials["perfect"]["case"] if built_in else {}
    if failed := [f"{case_id}: {row['error']}" for case_id, row in rows.items() if row["status"] == "failed"]:
        raise Refusal.listing("cases: the ground truth itself fails as a submission. Fix and build these:", failed[:20])
    return trials


def reference_outputs(cases: Cases, kind: Literal["perfect", "nothing"], folder: Path) -> dict[str, Path]:
    """For each case, a folder with the task's perfect or do-nothing output."""
    if cases.interface.task is None:
        raise Refusal("Only the built-in tasks have reference outputs.")
    task = task_of(cases.interface.task)
    make = task.perfect_output if kind == "perfect" else task.do_nothing_output
    return {
        case_id: write_outputs(make(cases.known(case_id)), folder / str(number))
        for number, case_id in enumerate(cases.ids)
    }


def sample_outputs(
    sandbox: Sandbox, cases: Cases, source: Path, folder: Path, *, cancelled: Cancelled | None = None
) -> dict[str, Path]:
    """For each case, a folder of accepted outputs."""
    written = Interface(inputs=cases.interface.outputs, outputs=cases.interface.outputs)
    folders = folder / "outputs", folder / "import"
    try:
        sample = import_cases(sandbox, source, written, *folders, outputs_of=cases, cancelled=cancelled)
    except Refusal as refusal:
        raise Refusal(
            f"evaluator.sample: it is read as cases are, with the outputs as its sockets. {refusal}"
        ) from None
    if wrong := sorted(set(cases.ids) ^ set(sample.ids)):
        named = [f"{case_id} is {'missing' if case_id in cases.ids else 'not a case'}." for case_id in wrong[:50]]
        raise Refusal.listing("evaluator.sample: it needs the outputs of each case, under the case's name.", named)
    first_files = {entry.id: next(iter(entry.inputs.values())) for entry in sample.case_set.cases}
    return {case_id: sample.folder / Path(file).parts[0] for case_id, file in first_files.items()}
