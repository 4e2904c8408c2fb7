"""Runs an organiser's evaluator as a server would, and holds a phase's columns against what it writes."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fidopt.boards.measuring import look_up
from fidopt.contracts.challenges import CHALLENGE_FILE, CaseSource, ChallengeSettings, FileRole, PhaseSettings
from fidopt.contracts.documents import read_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.corpus.built import open_dataset
from fidopt.corpus.export import export_cases
from fidopt.local.check import CheckOptions
from fidopt.local.templates import write_evaluator
from fidopt.pipeline.algorithms import image_algorithm
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import scratch_folder, unpack_upload
from fidopt.pipeline.own_cases import import_cases
from fidopt.pipeline.score import EvaluatorFailed, evaluate, evaluate_predictions
from fidopt.pipeline.trials import (
    number_paths,
    order_problems,
    path_problems,
    sample_outputs,
    try_references,
)
from fidopt.sandbox.base import Program, Sandbox
from fidopt.sandbox.choice import choose_sandbox
from fidopt.sandbox.processes import ProcessSandbox
from fidopt.tasks.base import Verdict

_SHOWN_PATHS = 40
_SHOWN_LOG_LINES = 20


@dataclass(frozen=True)
class _Trial:
    sandbox: Sandbox
    evaluator: Program
    phase: PhaseSettings
    home: Path
    """The folder of `challenge.yml`."""
    scratch: Path
    options: CheckOptions


def check_evaluator(image: str, options: CheckOptions) -> Verdict:
    """On the case that `options` names; else as the current folder's `challenge.yml` says; else as the template's."""
    sandbox = choose_sandbox()
    evaluator = image_algorithm(sandbox, image).program
    with scratch_folder() as scratch:
        phase, home, source = _choose_phase(image, options, scratch)
        options.progress(source)
        try:
            trials = _score(_Trial(sandbox, evaluator, phase, home, scratch, options))
        except EvaluatorFailed as failed:
            log = scratch / "run" / "stderr.log"
            ending = log.read_text("utf-8", "replace").splitlines()[-_SHOWN_LOG_LINES:] if log.exists() else []
            return Verdict("unknown", (source, *ending, f"The evaluator failed: {failed.last_line}"))
    return _judge(phase, trials).after(source)


def _choose_phase(image: str, options: CheckOptions, scratch: Path) -> tuple[PhaseSettings, Path, str]:
    if options.on:
        phase = PhaseSettings(slug="check", title="Check", cases=CaseSource(dataset=options.on[0]))
        return phase, Path.cwd(), f"A perfect and a do-nothing submission, on {' '.join(options.on)}."
    if not Path(CHALLENGE_FILE).is_file():
        write_evaluator(home := scratch / "template")
        (phase,) = read_document(ChallengeSettings, home / CHALLENGE_FILE).phases
        phase = phase.model_copy(update={"scoring": None})
        return phase, home, f"There is no {CHALLENGE_FILE} here, so the sample is that of `fidopt new --evaluator`."
    own = [phase for phase in read_document(ChallengeSettings, Path(CHALLENGE_FILE)).phases if phase.evaluator.image]
    if not own:
        raise Refusal(f'No phase in {CHALLENGE_FILE} has an evaluator of its own. Give one "evaluator.image".')
    phase = next((phase for phase in own if phase.evaluator.image == image), own[0])
    return phase, Path.cwd(), f"The phase {phase.slug} of {CHALLENGE_FILE}."


def _score(trial: _Trial) -> dict[str, Any]:
    phase, run = trial.phase, trial.scratch / "run"
    cases = _cases(trial)
    truth = _file(trial, "truth") or (cases.folder if cases and cases.interface.task else None)
    options: dict[str, Any] = {"truth": truth, "limits": phase.evaluator.resources.limits, "gpu": trial.options.gpu}
    sample = _file(trial, "sample")
    if sample and phase.accepts == "predictions":
        return {"sample": evaluate_predictions(trial.sandbox, trial.evaluator, sample, run, **options)}
    if cases is None or not (sample or cases.interface.task):
        raise Refusal(f'The phase {phase.slug} has nothing to score. Give it "evaluator.sample", and its cases.')

    def score(outputs: Mapping[str, Path], folder: Path) -> dict[str, Any]:
        return evaluate(trial.sandbox, cases, outputs, folder, evaluator=trial.evaluator, **options)

    if sample:
        return {"sample": score(sample_outputs(ProcessSandbox(None), cases, sample, trial.scratch / "accepted"), run)}
    return try_references(cases, score, trial.scratch, built_in=False)


def _cases(trial: _Trial) -> Cases | None:
    source, folder = trial.phase.cases, trial.scratch / "case-set"
    if source.dataset:
        dataset = open_dataset(source.dataset)
        if source.subset and source.subset not in dataset.subsets:
            raise Refusal(f'cases.subset: {dataset.name} has no subset "{source.subset}".')
        only = trial.options.on[1:] if trial.options.on else dataset.subsets.get(source.subset or "")
        return Cases(folder, export_cases(dataset, folder, only=only))
    files = _file(trial, "cases")
    if files is None or source.interface is None:
        return None
    # The organiser's own files need no container, and so no build of fidopt's image.
    return import_cases(ProcessSandbox(None), files, source.interface, folder, trial.scratch / "import")


def _file(trial: _Trial, role: FileRole) -> Path | None:
    """As the server would hold it: a tar archive unpacked, and everything readable by the container's user."""
    if role not in trial.phase.files:
        return None
    path, held = trial.home / Path(trial.phase.files[role]).expanduser(), trial.scratch / role
    if not path.exists():
        raise Refusal(f"{CHALLENGE_FILE} names {path} as the {role}, and there is no such file or folder.")
    if path.name.casefold().endswith((".tar", ".tar.gz", ".tgz")):
        held.mkdir()
        unpack_upload(path, held, shutil.disk_usage(held).free)
        return held
    if path.is_file():
        return path
    link_or_copy(path, held)
    return held


def _judge(phase: PhaseSettings, trials: dict[str, Any]) -> Verdict:
    first = next(iter(trials.values()))
    lines = [
        f"  {path}: " + ", ".join(f"{look_up(metrics, path)} ({name})" for name, metrics in trials.items())
        for path in islice(number_paths(first), _SHOWN_PATHS)
    ]
    problems = [] if lines else ['metrics.json holds no number that a board could show, outside "case".']
    if phase.scoring:
        problems += path_problems(phase.scoring, [*trials.values()])
        problems = problems or order_problems(phase.scoring, trials, built_in=False)
    return Verdict("unknown" if problems else None, ("It wrote:", *lines, *problems), first)
