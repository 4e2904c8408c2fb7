"""`fidopt run`: a method on every case of a dataset, resumed where an earlier run stopped, then scored."""

import hashlib
import os
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.documents import Contract, read_document, write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import ChosenMethod
from fidopt.contracts.runs import Limits, Outcome
from fidopt.contracts.tasks import case_file_name
from fidopt.contracts.text import Progress
from fidopt.contracts.versions import case_set_for_checksum
from fidopt.corpus.built import BuiltDataset, dataset_folder, open_dataset
from fidopt.corpus.export import case_set_of
from fidopt.local.cluster_run import Ran, run_on_cluster
from fidopt.local.results import Result, describe_hardware, kept_folder, machine_name, rows_path
from fidopt.local.score import export, score_and_record
from fidopt.pipeline.algorithms import Algorithm, prepare_method
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under, scratch_folder
from fidopt.pipeline.method_folders import method_checksum
from fidopt.pipeline.run import run_staged
from fidopt.pipeline.stage import stage_case, with_atlases
from fidopt.sandbox.base import Cancelled, Cluster, Runner, Sandbox
from fidopt.sandbox.choice import choose_sandbox
from fidopt.sandbox.hardware import Processors, describe_processors

_RECORD_FILE = "run.json"


class Conditions(Contract):
    """All that decides a case's output and time, the limits aside. The truth and the scorer are not among it."""

    method_checksum: str
    variant: str | None
    settings: str | None
    inputs_checksum: str
    atlas_checksum: str | None
    runtime: str
    gpu: str | None


class KeptRun(Contract):
    format: Literal[1] = 1
    conditions: Conditions
    limits: Limits
    image: str | None
    outcome: Outcome
    output_checksum: str
    processors: Processors | None = None
    """Those that a cluster gave it."""

    def stands_under(self, limits: Limits) -> bool:
        """Whether the run would have ended the same way. Other limits give a failed case another chance."""
        if limits == self.limits:
            return True
        outcome, peak = self.outcome, self.outcome.peak_memory_mb or self.limits.memory_mb
        fits = outcome.seconds <= limits.seconds and peak <= limits.memory_mb
        return outcome.failure is None and fits and limits.threads == self.limits.threads


def find_kept(folder: Path, conditions: Conditions, limits: Limits) -> KeptRun | None:
    """A finished run that need not be repeated, and whose output nobody has changed since."""
    try:
        run = read_document(KeptRun, folder / _RECORD_FILE)
    except Refusal:
        return None
    is_current = run.conditions == conditions and run.stands_under(limits)
    return run if is_current and run.output_checksum == _output_checksum(folder) else None


def keep(ran: Ran, folder: Path, conditions: Conditions, limits: Limits, image: str | None) -> KeptRun:
    """The record is written last: a folder without one was interrupted."""
    if folder.exists():
        (folder / _RECORD_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    for name in ("output", "stdout.log", "stderr.log"):
        shutil.move(ran.folder / name, folder / name)
    run = KeptRun(
        conditions=conditions,
        limits=limits,
        image=image,
        outcome=ran.outcome,
        output_checksum=_output_checksum(folder),
        processors=ran.processors,
    )
    write_document(folder / _RECORD_FILE, run)
    return run


def _output_checksum(folder: Path) -> str:
    output = folder / "output"
    return checksum_of(output, files_under(output) if output.is_dir() else [])


@dataclass(frozen=True)
class RunOptions:
    limits: Limits = field(default_factory=Limits)
    gpu: str | None = None
    rerun: Literal["failed", "all"] | None = None
    progress: Progress = lambda line: None


@dataclass(frozen=True)
class Trial:
    """Settings that `fidopt tune` tries."""

    label: str
    settings: str


@dataclass(frozen=True)
class _Run:
    sandbox: Sandbox
    chosen: ChosenMethod
    settings: str | None
    cases: Cases
    development: BuiltDataset | None
    options: RunOptions
    kept: Path
    scratch: Path

    def kept_case(self, case_id: str) -> Path:
        return self.kept / case_file_name(case_id)


def run_dataset(chosen: ChosenMethod, dataset: BuiltDataset, options: RunOptions, trial: Trial | None = None) -> Result:
    if reason := why_not_applicable(chosen, dataset.name, dataset.descriptor):
        raise Refusal(
            f"{chosen.full_name} is not run on {dataset.name}: {reason}. "
            f"`fidopt methods {dataset.name}` lists those that are."
        )
    development = open_development(dataset.name) if chosen.method.atlases else None
    path = rows_path(machine_name(), chosen.full_name, dataset.name)
    if trial:
        path = path.parent / "tuning" / trial.label / path.name
    settings = trial.settings if trial else chosen.settings
    with _sole_run(kept_folder(path)) as sandbox, scratch_folder() as scratch:
        cases = export(dataset, scratch / "truth")
        run = _Run(sandbox, chosen, settings, cases, development, options, kept_folder(path), scratch)
        runs = _finish_cases(run)
        conditions = next(iter(runs.values())).conditions
        provenance = {
            "source": "run",
            "method": chosen.full_name,
            "title": chosen.method.title,
            "version": chosen.method.version,
            "licence": " AND ".join(_bracketed(list(dict.fromkeys(filter(None, chosen.method.licences))))),
            "unranked_reason": chosen.unranked_reason,
            "images": tuple(dict.fromkeys(kept.image for kept in runs.values() if kept.image)),
            "limits": options.limits,
            "hardware": describe_hardware(_processors(runs.values()) or describe_processors(options.gpu)),
        } | conditions.model_dump(include={"method_checksum", "settings", "atlas_checksum", "runtime"})
        outputs = {case_id: run.kept_case(case_id) / "output" for case_id in runs}
        outcomes = {case_id: kept.outcome for case_id, kept in runs.items()}
        # Scoring stays on a cluster's login node, which has no GPU.
        gpu = None if isinstance(sandbox, Cluster) else options.gpu
        return score_and_record(
            sandbox, dataset, cases, outputs, outcomes, scratch, path, provenance, options.progress, gpu
        )


def _processors(runs: Iterable[KeptRun]) -> Processors | None:
    """A cluster's nodes may differ, and then each kind is named."""
    if not (used := [run.processors for run in runs if run.processors]):
        return None
    cpus, gpus = {each.cpu for each in used}, {each.gpu for each in used if each.gpu}
    cores = max(each.cores for each in used)
    return Processors(cpu=" and ".join(sorted(cpus)), cores=cores, gpu=" and ".join(sorted(gpus)) or None)


def open_development(name: str) -> BuiltDataset:
    if dataset_folder(name, "development").resolve() == dataset_folder(name, "test").resolve():
        raise Refusal(f"The development folder of {name} is its test folder. Point FIDOPT_DEV at another.")
    return open_dataset(name, "development")


def _bracketed(licences: list[str]) -> list[str]:
    return [f"({licence})" if licences[1:] and " " in licence else licence for licence in licences]


@contextmanager
def _sole_run(kept: Path) -> Iterator[Sandbox]:
    """The sandbox of the only run that writes to `kept`, rid of what a killed one left running."""
    kept.mkdir(parents=True, exist_ok=True)
    lock = FileLock(kept / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Refusal(f"Another run is writing {kept}. Wait for it to end, or stop it.") from None
    try:
        sandbox = choose_sandbox(f"run-{hashlib.sha256(os.fsencode(kept)).hexdigest()[:16]}")
        sandbox.remove_orphans()
        yield sandbox
    finally:
        lock.release()


def _finish_cases(run: _Run) -> dict[str, KeptRun]:
    options, total = run.options, len(run.cases.ids)
    conditions = _conditions(run)
    runs = {
        case_id: kept
        for case_id in run.cases.ids
        if options.rerun != "all"
        and (kept := find_kept(run.kept_case(case_id), conditions[case_id], options.limits))
        and not (options.rerun == "failed" and kept.outcome.failure)
    }
    if runs:
        options.progress(f"Reusing {len(runs)} of {total} cases, kept from an earlier run.")
    if waiting := [case_id for case_id in run.cases.ids if case_id not in runs]:
        algorithm = _prepare(run)
        with closing(_run_cases(run, algorithm, waiting)) as ended:
            for ran in ended:
                kept_in, image = run.kept_case(ran.case_id), algorithm.program.image
                runs[ran.case_id] = keep(ran, kept_in, conditions[ran.case_id], options.limits, image)
                shutil.rmtree(ran.folder, ignore_errors=True)
                options.progress(f"[{len(runs)}/{total}] {ran.case_id}: {_describe(ran.outcome)}")
    return {case_id: runs[case_id] for case_id in run.cases.ids}


def _run_cases(run: _Run, algorithm: Algorithm, case_ids: Sequence[str]) -> Generator[Ran, None, None]:
    def stage(case_id: str, folder: Path) -> None:
        stage_case(run.cases, case_id, folder, algorithm)

    def run_one(runner: Runner, case_id: str, folder: Path, cancelled: Cancelled | None = None) -> Outcome:
        case = run.cases.interface, run.cases.entry(case_id).patient
        return run_staged(
            runner, algorithm, *case, folder, run.options.limits, gpu=run.options.gpu, cancelled=cancelled
        )

    if isinstance(run.sandbox, Cluster):
        yield from run_on_cluster(run.sandbox, case_ids, run.scratch, stage, run_one, run.options.progress)
    else:
        for case_id, folder in _staged_ahead(case_ids, run.scratch, stage):
            yield Ran(case_id, folder, run_one(run.sandbox, case_id, folder))


def _conditions(run: _Run) -> dict[str, Conditions]:
    shared = Conditions(
        method_checksum=method_checksum(run.chosen),
        variant=run.chosen.variant,
        settings=run.settings,
        inputs_checksum="",
        atlas_checksum=case_set_of(run.development).checksum if run.development else None,
        runtime=run.sandbox.runtime,
        gpu=run.options.gpu,
    )
    return {
        case_id: shared.model_copy(update={"inputs_checksum": _inputs_checksum(run, case_id)})
        for case_id in run.cases.ids
    }


def _inputs_checksum(run: _Run, case_id: str) -> str:
    case_set = run.cases.case_set
    if case_set.large:
        # Too large to read for this. The level that is staged depends on the method's limits.
        content = case_set.checksum + run.chosen.method.model_dump_json(include={"max_voxels", "max_side", "ome_zarr"})
    else:
        content = "".join(
            socket.slug + checksum_of(path, files_under(path)) for socket, path in run.cases.inputs(case_id)
        )
    return hashlib.sha256(f"{case_set_for_checksum(case_set, 'description')}{content}".encode()).hexdigest()


def _prepare(run: _Run) -> Algorithm:
    gpu = run.options.gpu
    if gpu is None and run.chosen.method.device == "gpu":
        run.options.progress(f"{run.chosen.name} is made for a GPU and is given none. Name one with --gpu.")
    if isinstance(run.sandbox, Cluster):
        run.sandbox.require_taken(run.options.limits, gpu)  # Each job tries its own GPU.
    elif gpu is not None:
        run.sandbox.check(run.scratch, gpu)
    algorithm = replace(prepare_method(run.sandbox, run.chosen), settings=run.settings)
    if run.development is None:
        return algorithm
    development = export(run.development, run.scratch / "development")
    return with_atlases(algorithm, development, run.scratch / "atlases")


def _staged_ahead(
    case_ids: Sequence[str], scratch: Path, stage: Callable[[str, Path], None]
) -> Iterator[tuple[str, Path]]:
    """Each case and its folder. The next is staged while the caller runs this one."""
    folders = [scratch / f"attempt-{number}" for number in range(len(case_ids))]
    with ThreadPoolExecutor(1) as stager:
        staged = stager.submit(stage, case_ids[0], folders[0] / "input")
        for number, case_id in enumerate(case_ids):
            staged.result()
            if number + 1 < len(case_ids):
                staged = stager.submit(stage, case_ids[number + 1], folders[number + 1] / "input")
            yield case_id, folders[number]


def _describe(outcome: Outcome) -> str:
    memories = (("MB", outcome.peak_memory_mb), ("MB on the GPU", outcome.gpu_memory_mb))
    costs = ", ".join([f"{outcome.seconds:.1f} s", *(f"{size:.0f} {unit}" for unit, size in memories if size)])
    return f"failed ({outcome.failure.cause}), {costs}" if outcome.failure else costs
