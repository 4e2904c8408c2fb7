"""Runs an evaluator, ours or an organiser's, on a submission's outputs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fidopt.contracts.documents import content_problem
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import INPUTS_FILE, READING_FILE
from fidopt.contracts.jobs import METRICS_FILE, PREDICTIONS_FILE, REJECTION_FILE, Job, SocketValue, describe_job, new_pk
from fidopt.contracts.results import LONGEST_REASON
from fidopt.contracts.runs import Cause, Limits, Outcome
from fidopt.contracts.text import Progress, printable, silently
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import read_json_value
from fidopt.pipeline.geometry import geometry_method, segment_both
from fidopt.pipeline.own_sockets import stage_outputs
from fidopt.sandbox.base import Cancelled, Program, Sandbox
from fidopt.sandbox.logs import last_line

EVALUATOR_LIMITS = Limits(seconds=6 * 3600, memory_mb=16384, output_mb=262144)
_LARGEST_METRICS_MB = 256


class EvaluatorFailed(Exception):
    """Nothing was scored. The last line is the evaluator's own, and may tell of the truth."""

    def __init__(self, last_line: str, outcome: Outcome) -> None:
        super().__init__(last_line, outcome)
        self.last_line = last_line
        self.outcome = outcome

    def __str__(self) -> str:
        return self.last_line

    @property
    def exited_by_itself(self) -> bool:
        return self.outcome.failure is not None and self.outcome.failure.cause is Cause.CRASHED


class EvaluatorRejected(EvaluatorFailed):
    """An organiser's evaluator has turned the submission down, with a reason that is meant for the participant."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"It rejected the submission: {reason}", Outcome())
        self.reason = reason


def evaluate(
    sandbox: Sandbox,
    cases: Cases,
    outputs: Mapping[str, Path],
    folder: Path,
    *,
    evaluator: Program | None = None,
    truth: Path | None = None,
    outcomes: Mapping[str, Outcome] | None = None,
    geometry: Mapping[str, Path] | None = None,
    limits: Limits = EVALUATOR_LIMITS,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
) -> dict[str, Any]:
    """The `metrics.json` of `evaluator`, or of ours, which penalises each case that has no output.

    `geometry` is what `segment_both` returned.
    """
    outcomes = outcomes or {}
    jobs = _stage_jobs(cases, outputs, outcomes, folder / "input", inline=evaluator is not None)
    if evaluator:
        return _run_own_evaluator(sandbox, evaluator, folder, limits, truth=truth, gpu=gpu, cancelled=cancelled)
    for case_id, segmentations in (geometry or {}).items():
        if case_id in jobs:
            link_or_copy(segmentations, folder / "input" / jobs[case_id] / "geometry")
    run_evaluator(sandbox, our_evaluator(sandbox, "score"), folder, limits, truth=cases.folder, cancelled=cancelled)
    metrics = _read_metrics(folder)
    for case_id, outcome in outcomes.items():
        metrics["case"][case_id] |= _describe_run(outcome)
    return metrics


def built_in_scores(
    sandbox: Sandbox,
    cases: Cases,
    outputs: Mapping[str, Path],
    folder: Path,
    *,
    outcomes: Mapping[str, Outcome] | None = None,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
    remembered: Path | None = None,
    progress: Progress = silently,
) -> tuple[dict[str, Any], str | None]:
    """Every score of our evaluator, and the method that segmented the images for `truth.geometry`, if one did."""
    geometry, segmenter = {}, geometry_method()
    if cases.evaluation.geometry:
        whole = {case_id: output for case_id, output in outputs.items() if any(output.iterdir())}
        options: dict[str, Any] = {"gpu": gpu, "cancelled": cancelled, "remembered": remembered, "progress": progress}
        geometry = segment_both(sandbox, segmenter, cases, whole, folder / "geometry", **options)
    progress(f"Scoring {len(cases.ids)} case{'s' * (len(cases.ids) != 1)}.")
    metrics = evaluate(
        sandbox, cases, outputs, folder / "run", outcomes=outcomes, geometry=geometry, cancelled=cancelled
    )
    return metrics, segmenter if geometry else None


def evaluate_predictions(
    sandbox: Sandbox,
    evaluator: Program,
    predictions: Path,
    folder: Path,
    *,
    truth: Path | None = None,
    limits: Limits = EVALUATOR_LIMITS,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
) -> dict[str, Any]:
    """An organiser's evaluator on a CSV, JSON or ZIP file, or a folder. A `Refusal` is the participant's fault."""
    from fidopt.pipeline.prediction_files import stage_predictions

    stage_predictions(predictions, folder / "input")
    return _run_own_evaluator(sandbox, evaluator, folder, limits, truth=truth, gpu=gpu, cancelled=cancelled)


def render_cases(sandbox: Sandbox, cases: Cases, outputs: Mapping[str, Path], folder: Path) -> Path:
    """The folder with `slices.json` and its pictures."""
    _stage_jobs(cases, outputs, {}, folder / "input")
    run_evaluator(sandbox, our_evaluator(sandbox, "draw"), folder, EVALUATOR_LIMITS, truth=cases.folder)
    return folder / "output"


def our_evaluator(sandbox: Sandbox, step: str) -> Program:
    return sandbox.own_program("-m", "fidopt_evaluation", step)


def run_evaluator(sandbox: Sandbox, program: Program, folder: Path, limits: Limits, **options: Any) -> None:
    outcome = sandbox.run(program, folder, limits, **options)
    if outcome.failure:
        exited_by_itself = outcome.failure.cause is Cause.CRASHED
        line = last_line(folder / "stderr.log") if exited_by_itself else ""
        raise EvaluatorFailed(line or outcome.failure.cause.sentence.replace("algorithm", "evaluator"), outcome)


def _run_own_evaluator(
    sandbox: Sandbox, evaluator: Program, folder: Path, limits: Limits, **options: Any
) -> dict[str, Any]:
    """A rejection counts with any exit code, but not from an evaluator that was stopped at a limit."""
    try:
        run_evaluator(sandbox, evaluator, folder, limits, **options)
    except EvaluatorFailed as failed:
        if failed.exited_by_itself:
            _raise_rejection(folder)
        raise
    _raise_rejection(folder)
    return _read_metrics(folder)


def _raise_rejection(folder: Path) -> None:
    if not (file := folder / "output" / REJECTION_FILE).is_file():
        return
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        reason = printable(text.read(LONGEST_REASON)).strip()
    if not reason:
        raise EvaluatorFailed(f"/output/{REJECTION_FILE} is empty. Write the reason into it.", Outcome(exit_code=0))
    raise EvaluatorRejected(reason)


def _read_metrics(folder: Path) -> dict[str, Any]:
    def invalid(problem: str) -> EvaluatorFailed:
        return EvaluatorFailed(f"/output/{METRICS_FILE} {problem}", Outcome(exit_code=0))

    file = folder / "output" / METRICS_FILE
    if not file.is_file():
        raise invalid("was not written.")
    if file.stat().st_size > _LARGEST_METRICS_MB * 2**20:
        raise invalid(f"is larger than {_LARGEST_METRICS_MB} MB.")
    try:
        metrics = read_json_value(file)
    except (ValueError, RecursionError) as error:
        raise invalid(f"is not JSON: {error}") from None
    if problem := content_problem(metrics):
        raise invalid(problem)
    if not isinstance(metrics, dict):
        raise invalid('must hold an object, such as {"accuracy": 0.9}.')
    return metrics


def _describe_run(outcome: Outcome) -> dict[str, Any]:
    row: dict[str, Any] = {}
    # An uploaded prediction that was refused has a failure, but was never run.
    if outcome.seconds:
        row = outcome.model_dump(include={"seconds", "peak_memory_mb", "gpu_memory_mb"}, exclude_none=True)
    if failure := outcome.failure:
        row |= {"cause": failure.cause.value, "error": failure.detail or failure.cause.sentence}
    return row


def _stage_jobs(
    cases: Cases,
    outputs: Mapping[str, Path],
    outcomes: Mapping[str, Outcome],
    input_folder: Path,
    *,
    inline: bool = False,
) -> dict[str, str]:
    """Writes a job for each case that has not failed, and returns their keys by case.

    `inline` repeats the values in `predictions.json`, and so needs outputs that were accepted.
    """
    input_folder.mkdir(parents=True)
    jobs = {}
    for case_id, output in outputs.items():
        outcome = outcomes.get(case_id, Outcome())
        if outcome.failure is None:
            pk = new_pk()
            values = stage_outputs(cases.interface_of(case_id), output, input_folder / pk / "output", inline=inline)
            if not inline and (note := output / READING_FILE).is_file() and not note.is_symlink():
                link_or_copy(note, input_folder / pk / "output" / READING_FILE)
            jobs[case_id] = Job(pk, _describe_inputs(cases, case_id), values, outcome.seconds or None)
    (input_folder / PREDICTIONS_FILE).write_text(json.dumps([describe_job(job) for job in jobs.values()]))
    (input_folder / INPUTS_FILE).write_text("[]")
    return {case_id: job.pk for case_id, job in jobs.items()}


def _describe_inputs(cases: Cases, case_id: str) -> list[SocketValue]:
    names = cases.entry(case_id).names
    return [
        SocketValue(socket, names.get(socket.slug, case_id), read_json_value(file) if socket.kind == "value" else None)
        for socket, file in cases.inputs(case_id)
    ]
