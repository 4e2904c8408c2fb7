"""Chooses what to run a method or an image on, after its licence."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import ChosenMethod, Method
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import CaseDescription, Modality, Task
from fidopt.corpus.built import BuiltDataset, built_names, open_dataset
from fidopt.corpus.export import export_cases
from fidopt.local.check.registration import check_pairs, real_pair, simulated_pairs
from fidopt.local.check.scores import check_scores
from fidopt.local.check.trials import Trial
from fidopt.local.check.verdicts import Verdict
from fidopt.pipeline.algorithms import Algorithm, image_algorithm, prepare_method
from fidopt.pipeline.atlases import write_atlases
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import scratch_folder
from fidopt.pipeline.simulated.tasks import Likeness, simulate_task
from fidopt.sandbox.base import Sandbox
from fidopt.sandbox.choice import choose_sandbox

_SIMULATED_ATLASES = 3


@dataclass(frozen=True)
class CheckOptions:
    on: tuple[str, str] | None = None
    """A dataset and one of its cases."""
    limits: Limits = field(default_factory=Limits)
    gpu: str | None = None
    progress: Callable[[str], None] = lambda line: None


def check_method(chosen: ChosenMethod, options: CheckOptions) -> Verdict:
    method = chosen.method
    if method.variants_only and not chosen.variant:
        raise Refusal(f"{chosen.name} runs only through a variant. Check {chosen.name}@{next(iter(method.variants))}.")
    dataset = _dataset_holding(*options.on) if options.on else None
    # A case that the weights saw shows a wrong convention as well as any other.
    untrained = replace(chosen, method=method.model_copy(update={"trained_on": ()}))
    if dataset and (reason := why_not_applicable(untrained, dataset.name, dataset.descriptor)):
        raise Refusal(f"{chosen.full_name} is not run on {dataset.name}: {reason}.")
    sandbox = choose_sandbox()
    with _trial(sandbox, prepare_method(sandbox, chosen), options) as trial:
        if method.atlases:
            trial = _with_atlases(trial, method, dataset)
        verdict = _check(trial, method.task, dataset, options)
    standing = f"Shown apart, never ranked: {chosen.unranked_reason}." if chosen.unranked_reason else "It is ranked."
    return verdict.after(f"Licence: {' and '.join(dict.fromkeys(map(str, method.licences)))}. {standing}")


def check_image(image: str, task: Task | None, options: CheckOptions) -> Verdict:
    dataset = _dataset_holding(*options.on) if options.on else None
    sandbox = choose_sandbox()
    algorithm = image_algorithm(sandbox, image)
    tasks = {
        "--task": task,
        "the image's label": algorithm.method.task if algorithm.method else None,
        "the dataset": dataset.descriptor.task if dataset else None,
    }
    given = {source: task for source, task in tasks.items() if task}
    if len(set(given.values())) != 1:
        conflict = ", but ".join(f"{source} says {task}" for source, task in given.items())
        raise Refusal(f"The task is unclear: {conflict}." if given else f"Give the task: --task {', '.join(Task)}.")
    with _trial(sandbox, algorithm, options) as trial:
        return _check(trial, next(iter(given.values())), dataset, options)


@contextmanager
def _trial(sandbox: Sandbox, algorithm: Algorithm, options: CheckOptions) -> Iterator[Trial]:
    with scratch_folder() as scratch:
        if options.gpu is not None:
            sandbox.check(scratch, options.gpu)
        yield Trial(sandbox, algorithm, options.limits, options.gpu, scratch, options.progress)


def _check(trial: Trial, task: Task, dataset: BuiltDataset | None, options: CheckOptions) -> Verdict:
    method = trial.algorithm.method
    if dataset and options.on:
        case_id = options.on[1]
        cases = _export(dataset, trial.new_folder(), [case_id])
        if task is Task.REGISTRATION:
            return check_pairs(trial, iter([real_pair(cases, case_id, method)]))
        return check_scores(trial, cases, case_id, simulated=False)
    if task is Task.REGISTRATION:
        return check_pairs(trial, simulated_pairs(method))
    cases = simulate_task(_likeness(task, method), trial.new_folder(), 1)
    return check_scores(trial, cases, cases.ids[0], simulated=True)


def _dataset_holding(name: str, case_id: str) -> BuiltDataset:
    splits = [open_dataset(name, split) for split in ("test", "development") if name in built_names(split)]
    ids = {case.id: dataset for dataset in splits or [open_dataset(name)] for case in dataset.cases}
    if case_id not in ids:
        raise Refusal(f'{name} has no case "{case_id}".{suggest(case_id, ids)} Its first is "{next(iter(ids))}".')
    return ids[case_id]


def _export(dataset: BuiltDataset, folder: Path, only: list[str] | None = None) -> Cases:
    return Cases(folder, export_cases(dataset, folder, only=only))


def _likeness(task: Task, method: Method | None) -> Likeness:
    method = method or Method(task=task)
    declared = method.modalities or ("mr",)
    target: Modality = declared[-1] if len(declared) > 1 else "ct"
    modalities = (declared[0], target) if task is Task.SYNTHESIS else declared[:1]
    description = CaseDescription(
        task=task, modalities=modalities, dimension=max(method.dimensions), channels=method.channels
    )
    return Likeness.of_description(description, method.structures)


def _with_atlases(trial: Trial, method: Method, dataset: BuiltDataset | None) -> Trial:
    if dataset:
        development = _export(open_dataset(dataset.name, "development"), trial.new_folder())
    else:
        # The first is the case that is run, which is never among its own atlases.
        development = simulate_task(_likeness(method.task, method), trial.new_folder(), 1 + _SIMULATED_ATLASES)
    atlases = write_atlases(development, trial.new_folder())
    return replace(trial, algorithm=replace(trial.algorithm, atlases=atlases))
