"""What each task is. A task is one module here and one in `fidopt_evaluation.tasks`, both named after it."""

import importlib
from typing import Any

from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import parse_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.interfaces import Interface
from fidopt.contracts.lesions import LesionRule
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.tasks import Task
from fidopt.tasks.base import Metric, TaskDefinition


def task_of(name: str) -> TaskDefinition:
    if name not in list(Task):
        raise Refusal(f'This fidopt has no task "{name}". It has: {", ".join(Task)}. A later release may have it.')
    return importlib.import_module(f"{__name__}.{name}").TASK


def task_interface(name: str) -> Interface:
    return task_of(name).interface


def metrics_of(evaluation: Evaluation) -> list[Metric]:
    """The metrics that apply to a dataset, the ranked ones first."""
    declared = task_of(evaluation.task).metrics(evaluation)
    return sorted((metric for metric in declared if metric.applies), key=lambda metric: not metric.ranked)


def default_scoring(evaluation: Evaluation) -> Scoring:
    """A column for each of the dataset's metrics."""
    first, *others = (metric.column for metric in metrics_of(evaluation))
    others += task_of(evaluation.task).structure_columns(evaluation)
    several = any(not column.exclude_from_ranking for column in others)
    return Scoring(score=first, extra_columns=tuple(others), method="mean" if several else "absolute")


def is_best_when_idle(key: str) -> bool:
    """Whether our evaluator gives a do-nothing output the best value of this metric."""
    blanks = (Evaluation(dataset="", task=name, modalities=("ct",), lesions=LesionRule(), cases=()) for name in Task)
    return any(
        each.best_when_idle and each.key == key for blank in blanks for each in task_of(blank.task).metrics(blank)
    )


def parse_descriptor(data: Any, source: str) -> Descriptor:
    """A descriptor as someone wrote it, checked against the rules of its task too."""
    descriptor = parse_document(Descriptor, data, source)
    task, tasks = task_of(descriptor.task), [task_of(name) for name in Task]
    problems = list(task.descriptor_problems(descriptor))
    given = descriptor.model_dump(exclude_defaults=True)
    given |= {f"truth.{key}": value for key, value in given.get("truth", {}).items()}
    for key in given:
        if key not in task.keys and (owners := [other.name for other in tasks if key in other.keys]):
            problems.append(f'A {task.name} has no "{key}", which is for {" or ".join(owners)}.')
    if problems:
        raise Refusal.listing(f"{source} is not valid:", problems)
    return descriptor
