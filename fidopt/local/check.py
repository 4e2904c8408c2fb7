"""`fidopt check`: runs an algorithm as the server would, on a case whose answer is known, and says what is wrong."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import ChosenMethod, Method
from fidopt.contracts.runs import Cause, Failure, Limits
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.corpus.built import BuiltDataset, built_names, open_dataset
from fidopt.local.score import export
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.algorithms import Algorithm, image_algorithm, prepare_method
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import scratch_folder
from fidopt.pipeline.run import run_case
from fidopt.pipeline.score import evaluate
from fidopt.pipeline.simulated import likeness_of, simulate_task, write_cases
from fidopt.pipeline.stage import with_atlases
from fidopt.sandbox.base import Cluster, Sandbox
from fidopt.sandbox.choice import choose_sandbox
from fidopt.tasks import task_of
from fidopt.tasks.base import Outputs, Probe, Scored, Verdict, write_outputs
from fidopt.tasks.phantom import Likeness

_SIMULATED_ATLASES = 3
_SIMULATED = (
    "The output is valid. The case is simulated, so its scores prove nothing: add --on DATASET CASE for a real one."
)
_SHOWN_LINES = 15
_LONGEST_LINE = 300
_REFUSED_PATH = re.compile(r"(?<![\w/.])/[^\s'\":,]+")
_FIXES = {
    "getpwuid|uid not found|cannot find name for user": (
        "The user that it runs as has no entry in /etc/passwd. Add `ENV USER=algorithm HOME=/tmp` to the Dockerfile."
    ),
    "name resolution|Name or service not known|Network is unreachable|Could not resolve host": (
        "An algorithm has no network. Download what it needs beforehand, in the Dockerfile or in setup.sh."
    ),
    "Read-only file system": "It may write only to /output, /tmp and its home folder.",
    "no NVIDIA driver|No CUDA GPUs": "It needs a GPU. Name one with --gpu 0.",
    "exec format error": "Build it with `--platform linux/amd64`, and start each script with a line such as #!/bin/sh.",
}
_LIMIT_FIXES = {Cause.TIMED_OUT: "Allow more with --timeout.", Cause.OUT_OF_MEMORY: "Allow more with --memory."}


@dataclass(frozen=True)
class CheckOptions:
    on: tuple[str, str] | None = None
    """A dataset and one of its cases."""
    limits: Limits = field(default_factory=Limits)
    gpu: str | None = None
    progress: Callable[[str], None] = lambda line: None


@dataclass(frozen=True)
class Trial:
    """Runs the algorithm under check through the server's own sandbox and validator."""

    sandbox: Sandbox
    algorithm: Algorithm
    limits: Limits
    gpu: str | None
    scratch: Path
    progress: Callable[[str], None]

    def new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        # A container's user must be able to enter it.
        folder.chmod(0o755)
        return folder

    def run(self, cases: Cases, case_id: str) -> Path | Verdict:
        """The folder of accepted outputs, or why there is none."""
        folder = self.new_folder()
        runner = self.sandbox.job() if isinstance(self.sandbox, Cluster) else self.sandbox
        outcome = run_case(runner, self.algorithm, cases, case_id, folder, self.limits, gpu=self.gpu)
        if outcome.failure:
            return _failed(outcome.failure, _log_ending(folder))
        self.progress(f"It ran in {outcome.seconds:.1f} s, with {outcome.peak_memory_mb or 0:.0f} MB of memory.")
        accepted = accept_outputs(self.sandbox, cases, {case_id: folder / "output"}, self.new_folder())[case_id]
        return _failed(accepted, []) if isinstance(accepted, Failure) else accepted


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
    method, case_id = trial.algorithm.method, options.on[1] if options.on else ""
    real = export(dataset, trial.new_folder(), [case_id]) if dataset else None
    if probes := task_of(task).probes(method, real.known(case_id) if real else None):
        return _check_probes(trial, probes)
    cases = real or simulate_task(_likeness(task, method), trial.new_folder(), 1)
    return _check_scores(trial, cases, simulated=real is None)


def _check_probes(trial: Trial, probes: Iterator[Probe]) -> Verdict:
    """Stops at the first that fails."""
    verdict = Verdict(None)
    for probe in probes:
        trial.progress(f"Running it on {probe.title}.")
        like = likeness_of(probe.description)
        # A probe has no ground truth, so the algorithm may name classes of its own.
        like = replace(like, evaluation=like.evaluation.model_copy(update={"classes": ()}))
        cases = write_cases(like, {"probe": probe.images}, trial.new_folder())
        output = trial.run(cases, "probe")
        found = output if isinstance(output, Verdict) else probe.judge(output)
        verdict = found.after(*verdict.lines, f"On {probe.title}:")
        if not verdict.passed:
            break
    return verdict


def _check_scores(trial: Trial, cases: Cases, *, simulated: bool) -> Verdict:
    """On a simulated case any valid output passes, since a trained model may find nothing in a phantom."""
    case = cases.known(cases.ids[0])
    title = "a simulated case" if simulated else case.id
    trial.progress(f"Running it on {title}.")
    output = trial.run(cases, case.id)
    if isinstance(output, Verdict):
        return output.after(f"On {title}:")

    def score(folder: Path) -> dict[str, Any]:
        return evaluate(trial.sandbox, cases, {case.id: folder}, trial.new_folder())["case"][case.id]

    def score_other(name: str, outputs: Outputs) -> dict[str, Any]:
        scores[name] = score(write_outputs(outputs, trial.new_folder()))
        return scores[name]

    scores = score(output)
    lines, problem = task_of(case.evaluation.task).judge(Scored(case, output, scores, score_other))
    lines = [f"On {title}:", *lines]
    if simulated:
        return Verdict(None, (*lines, _SIMULATED), scores)
    return Verdict("unknown", (*lines, problem), scores) if problem else Verdict(None, tuple(lines), scores)


def _dataset_holding(name: str, case_id: str) -> BuiltDataset:
    splits = [open_dataset(name, split) for split in ("test", "development") if name in built_names(split)]
    ids = {case.id: dataset for dataset in splits or [open_dataset(name)] for case in dataset.cases}
    if case_id not in ids:
        raise Refusal(f'{name} has no case "{case_id}".{suggest(case_id, ids)} Its first is "{next(iter(ids))}".')
    return ids[case_id]


def _likeness(task: Task, method: Method | None) -> Likeness:
    method = method or Method(task=task)
    description = CaseDescription(
        task=task,
        modalities=task_of(task).simulated_modalities(method),
        dimension=max(method.dimensions),
        channels=method.channels,
    )
    return likeness_of(description, method.structures)


def _with_atlases(trial: Trial, method: Method, dataset: BuiltDataset | None) -> Trial:
    if dataset:
        development = export(open_dataset(dataset.name, "development"), trial.new_folder())
    else:
        # The first is the case that is run, which is never among its own atlases.
        development = simulate_task(_likeness(method.task, method), trial.new_folder(), 1 + _SIMULATED_ATLASES)
    return replace(trial, algorithm=with_atlases(trial.algorithm, development, trial.new_folder()))


def _log_ending(folder: Path) -> list[str]:
    texts = ((folder / name).read_text("utf-8", "replace") for name in ("stdout.log", "stderr.log"))
    return [line.expandtabs()[:_LONGEST_LINE] for text in texts for line in text.splitlines() if line.strip()][
        -_SHOWN_LINES:
    ]


def _failed(failure: Failure, log: list[str]) -> Verdict:
    lines = [f"{failure.cause.sentence} {failure.detail}".strip()]
    if log:
        lines += ["The end of its log:", *(f"    {line}" for line in log)]
    text = "\n".join([*log, failure.detail])
    lines += _permission_fixes(text)
    lines += [fix for sign, fix in _FIXES.items() if re.search(sign, text, re.IGNORECASE)]
    if failure.cause in _LIMIT_FIXES:
        lines.append(_LIMIT_FIXES[failure.cause])
    return Verdict("unknown", tuple(lines))


def _permission_fixes(text: str) -> list[str]:
    refusals = [line for line in text.splitlines() if "permission denied" in line.casefold()]
    if not refusals:
        return []
    path = next(reversed(_REFUSED_PATH.findall("\n".join(refusals))), "that file")
    return [
        f"An algorithm never runs as root, and its user may not open {path}. To read it, add `RUN chmod -R a+rX` with "
        "its folder to the Dockerfile, and `chmod a+x` for a script. To write, use /tmp or /output."
    ]
