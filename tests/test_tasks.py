import re

import pytest

from fidopt.cohort import STATISTICS
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Evaluation
from fidopt.contracts.tasks import Task
from fidopt.tasks import task_of
from fidopt_evaluation.tasks import scorer_of
from tests.conftest import ROOT

NAMES = "|".join(Task)
NAMING = re.compile(
    rf"""Task\.({NAMES.upper()})\b | ^\s+({NAMES.upper()})\ =\ " | tasks\.({NAMES})\b | Task[(\[]["']
    | task["'\]]*\ ?(==|!=|=|:|is|in)\ ?[(\[{{]?["']({NAMES})["']""",
    re.VERBOSE | re.MULTILINE,
)


def test_at_most_four_files_outside_the_tasks_and_the_demo_name_a_task():
    packages = [ROOT / name for name in ("fidopt", "evaluation", "server")]
    files = [file for package in packages for suffix in ("py", "html", "js") for file in package.rglob(f"*.{suffix}")]
    naming = {
        file.relative_to(ROOT).as_posix()
        for file in files
        if not (file.parent.name == "tasks" or file.name.startswith("demo")) and NAMING.search(file.read_text("utf-8"))
    }
    assert "fidopt/contracts/tasks.py" in naming
    assert len(naming) <= 4, naming


@pytest.mark.parametrize("find", [task_of, scorer_of])
@pytest.mark.parametrize("name", ["captioning", "base", ""])
def test_an_unknown_task_is_an_error(find, name):
    with pytest.raises(Refusal, match=f'no task "{name}"'):
        find(name)


@pytest.mark.parametrize("task", Task)
def test_every_declared_metric_has_its_function(task):
    evaluation = Evaluation(dataset="any", task=task, modalities=("ct", "ct"), other_labels=("vessels",), cases=())
    metrics = task_of(task).metrics(evaluation)
    assert task_of(task).name is task
    assert len({metric.key for metric in metrics}) == len(metrics) > 0
    means = [metric.function or metric.key for metric in metrics if not metric.of_cohort]
    assert {metric.key for metric in metrics if metric.of_cohort} <= set(STATISTICS)
    assert [name for name in means if not callable(getattr(scorer_of(task), name, None))] == []
