"""Runs an algorithm on one case."""

import shutil
from pathlib import Path

from fidopt.contracts.interfaces import Interface
from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import describe_missing, output_files
from fidopt.pipeline.stage import link_atlases, stage_case
from fidopt.sandbox.base import Cancelled, Runner


def run_case(
    runner: Runner,
    algorithm: Algorithm,
    cases: Cases,
    case_id: str,
    folder: Path,
    limits: Limits,
    *,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
) -> Outcome:
    """Leaves the logs in `folder`, and in `folder/output` the declared outputs of a run that succeeded."""
    stage_case(cases, case_id, folder / "input", algorithm)
    patient = cases.entry(case_id).patient
    interface = cases.interface_of(case_id)
    return run_staged(runner, algorithm, interface, patient, folder, limits, gpu=gpu, cancelled=cancelled)


def run_staged(
    runner: Runner,
    algorithm: Algorithm,
    interface: Interface,
    patient: str,
    folder: Path,
    limits: Limits,
    *,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
) -> Outcome:
    """`run_case` once `folder/input` is filled."""
    model = link_atlases(algorithm.atlases, patient, folder / "model") if algorithm.atlases else algorithm.model
    outcome = runner.run(algorithm.program, folder, limits, model=model, gpu=gpu, cancelled=cancelled)
    output = folder / "output"
    if outcome.failure is None and (missing := describe_missing(interface, output)):
        outcome = outcome.model_copy(update={"failure": Failure(cause=Cause.NO_OUTPUT, detail=missing)})
    sockets = () if outcome.failure else interface.outputs
    _keep_only([file for socket in sockets for file in output_files(interface, socket, output)], output)
    return outcome


def _keep_only(files: list[Path], output: Path) -> None:
    written = output.rename(output.with_name("written"))
    output.mkdir()
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        (written / file.relative_to(output)).rename(file)
    shutil.rmtree(written)
