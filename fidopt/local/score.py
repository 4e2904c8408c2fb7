"""From outputs to a results file: the end of `fidopt run`, and all of `fidopt score`."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from fidopt.contracts.errors import Refusal
from fidopt.contracts.licences import method_standing, why_unranked
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.methods import NAME_PATTERN
from fidopt.contracts.rows import Provenance, Rows
from fidopt.contracts.runs import Failure, Outcome
from fidopt.contracts.text import Progress, silently
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.cases import BuiltCase
from fidopt.corpus.export import export_cases
from fidopt.local.results import SUBMITTED, Result, rows_path, write_result
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import scratch_folder
from fidopt.pipeline.predictions import needs_accepting, prediction_outputs
from fidopt.pipeline.score import built_in_scores, evaluate
from fidopt.pipeline.trials import reference_outputs
from fidopt.sandbox.base import Sandbox
from fidopt.sandbox.choice import choose_sandbox
from fidopt.sandbox.processes import ProcessSandbox
from fidopt.tasks import task_of


def export(dataset: BuiltDataset, folder: Path, only: Sequence[str] | None = None) -> Cases:
    return Cases(folder, export_cases(dataset, folder, only=only))


def score_and_record(
    sandbox: Sandbox,
    dataset: BuiltDataset,
    cases: Cases,
    outputs: Mapping[str, Path],
    outcomes: Mapping[str, Outcome],
    scratch: Path,
    path: Path,
    provenance: Mapping[str, Any],
    progress: Progress,
    gpu: str | None = None,
) -> Result:
    options: dict[str, Any] = {"outcomes": outcomes, "gpu": gpu, "remembered": cache_folder() / "geometry"}
    metrics, segmenter = built_in_scores(sandbox, cases, outputs, scratch / "scoring", progress=progress, **options)
    if provenance.get("runtime") not in (None, "docker", "process"):
        metrics, provenance = metrics | {"runtime": provenance["runtime"]}, {**provenance, "runtime": None}
    record = Provenance(
        **provenance,
        dataset=dataset.name,
        task=cases.evaluation.task,
        split=dataset.split,
        data_checksum=cases.case_set.checksum,
        geometry_method=segmenter,
        scored_at=datetime.now(UTC).replace(microsecond=0),
        fidopt=metadata.version("fidopt"),
        scorer=cases.evaluation.scorer,
    )
    return write_result(path, Rows(**metrics, provenance=record), cases.evaluation)


def score_predictions(
    name: str,
    dataset: BuiltDataset,
    source: Path,
    *,
    voxels: bool = False,
    licence: str | None = None,
    progress: Progress = silently,
) -> Result:
    """`source` is a folder with a file for each case, or a ZIP archive of one."""
    provenance = {
        "source": SUBMITTED,
        "method": name,
        "licence": licence,
        "unranked_reason": _why_unranked(name, licence),
    }
    with scratch_folder() as scratch:
        cases = export(dataset, scratch / "truth")
        outputs = prediction_outputs(source, cases, scratch / "predictions", voxels=voxels)
        sandbox = choose_sandbox()
        outputs, outcomes = accepted_outputs(sandbox, cases, outputs, scratch / "acceptance", voxels=voxels)
        path = rows_path(SUBMITTED, name, dataset.name)
        return score_and_record(sandbox, dataset, cases, outputs, outcomes, scratch, path, provenance, progress)


def score_references(dataset: BuiltDataset) -> tuple[list[str], dict[str, dict[str, Any]]]:
    """The cases that were tried, and the aggregates of a `perfect` output and of one that does `nothing` on them.

    The files are our own, so the evaluator runs as a plain process and a build needs no container engine.
    """
    ids = _cases_to_try(dataset)
    with scratch_folder() as scratch:
        cases, found = export(dataset, scratch / "truth", ids), {}
        for kind in ("perfect", "nothing"):
            outputs = reference_outputs(cases, kind, scratch / kind)
            metrics = evaluate(ProcessSandbox(), cases, outputs, scratch / f"{kind}-scores")
            if failed := [f"{case}: {row['error']}" for case, row in metrics["case"].items() if row["status"] != "ok"]:
                raise Refusal.listing(f"{dataset.name} was built, but its ground truth fails as an output:", failed)
            found[kind] = metrics["aggregates"]
    return ids, found


def _cases_to_try(dataset: BuiltDataset) -> list[str]:
    """The smallest case with something to find, and where scores compare classes, that of each class."""
    task, smallest = task_of(dataset.descriptor.task), dict[str | None, str]()

    def order(case: BuiltCase) -> tuple[bool, int]:
        images = case.images.values()
        return not any(facts.labels for facts in images), max(math.prod(facts.size) for facts in images)

    for case in sorted(dataset.cases, key=order):
        smallest.setdefault(task.class_of(case.stored), case.id)
    return sorted(smallest.values())


def accepted_outputs(
    sandbox: Sandbox, cases: Cases, outputs: dict[str, Path], folder: Path, *, voxels: bool
) -> tuple[dict[str, Path], dict[str, Outcome]]:
    """The outputs that the scorer can read, and the failures of the others. Plain NIfTI files need no `accept`."""
    if not voxels and not needs_accepting(outputs):
        return outputs, {}
    accepted = accept_outputs(sandbox, cases, outputs, folder, voxels=voxels).items()
    failures = {case_id: Outcome(failure=item) for case_id, item in accepted if isinstance(item, Failure)}
    return {case_id: item for case_id, item in accepted if isinstance(item, Path)}, failures


def _why_unranked(name: str, licence: str | None) -> str | None:
    parts = name.split("@", 1)
    if len(name) > 128 or not all(re.fullmatch(NAME_PATTERN, part) for part in parts):
        raise Refusal(f'"{name}" cannot name an entry. Use letters, digits, "_", "." and "-", such as my_method.')
    if licence is not None and method_standing(licence) == "refused":
        raise Refusal(f'A method with no licence ("{licence}") is not scored. Give an SPDX identifier, such as MIT.')
    return why_unranked(parts[1] if parts[1:] else None, [] if licence is None else [licence])
