"""From outputs to a rows file: the end of `fidopt run`, and all of `fidopt score`."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from fidopt.contracts.documents import write_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.interfaces import TERMINOLOGY_FILE
from fidopt.contracts.licences import method_standing
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.methods import NAME_PATTERN
from fidopt.contracts.rows import Provenance, Rows
from fidopt.contracts.runs import Failure, Outcome
from fidopt.corpus.built import BuiltDataset
from fidopt.corpus.export import export_cases
from fidopt.local.results import SUBMITTED, Result, rows_path, write_result
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import scratch_folder
from fidopt.pipeline.predictions import find_predictions, find_terminology, lay_out_predictions
from fidopt.pipeline.score import evaluate
from fidopt.sandbox.base import Sandbox
from fidopt.sandbox.choice import choose_sandbox

Progress = Callable[[str], None]


def export(dataset: BuiltDataset, folder: Path, only: Sequence[str] | None = None) -> Cases:
    return Cases(folder, export_cases(dataset, folder, only=only))


def score_outputs(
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
    geometry, segmenter = None, None
    if cases.evaluation.geometry:
        from fidopt.pipeline.geometry import geometry_method, segment_both

        segmenter = geometry_method()
        whole = {case_id: output for case_id, output in outputs.items() if any(output.iterdir())}
        geometry = segment_both(
            sandbox,
            segmenter,
            cases,
            whole,
            scratch / "geometry",
            gpu=gpu,
            remembered=cache_folder() / "geometry",
            progress=progress,
        )
    progress(f"Scoring {len(cases.ids)} case{'s' * (len(cases.ids) != 1)}.")
    metrics = evaluate(sandbox, cases, outputs, scratch / "evaluation", outcomes=outcomes, geometry=geometry)
    record = Provenance(
        **provenance,
        dataset=dataset.name,
        task=cases.evaluation.task,
        split=dataset.split,
        data_checksum=cases.case_set.checksum,
        geometry_method=segmenter if geometry else None,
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
    progress: Progress = lambda line: None,
) -> Result:
    """`source` is a folder with a file for each case, or a ZIP archive of one."""
    provenance = {
        "source": SUBMITTED,
        "method": name,
        "licence": licence,
        "unranked_reason": _why_unranked(name, licence),
    }
    task = dataset.descriptor.task
    with scratch_folder() as scratch:
        if source.suffix.casefold() == ".zip" and source.is_file():
            from fidopt.pipeline.prediction_files import unpack_zip

            unpack_zip(source, source := scratch / source.name)
        files = find_predictions(source, [case.id for case in dataset.cases], task, voxels)
        sandbox = choose_sandbox()
        cases = export(dataset, scratch / "truth")
        terminology = find_terminology(files) or dataset_terminology(cases, scratch)
        outputs = lay_out_predictions(files, task, terminology, scratch / "predictions")
        outcomes: dict[str, Outcome] = {}
        if voxels or any(file.is_dir() for file in files.values()):
            from fidopt.pipeline.accept import accept_outputs

            accepted = accept_outputs(sandbox, cases, outputs, scratch / "acceptance", voxels=voxels)
            outputs = {case_id: item for case_id, item in accepted.items() if isinstance(item, Path)}
            outcomes = {
                case_id: Outcome(failure=item) for case_id, item in accepted.items() if isinstance(item, Failure)
            }
        path = rows_path(SUBMITTED, name, dataset.name)
        return score_outputs(sandbox, dataset, cases, outputs, outcomes, scratch, path, provenance, progress)


def dataset_terminology(cases: Cases, folder: Path) -> Path:
    """Label maps that come without a terminology use the dataset's ids."""
    write_document(folder / TERMINOLOGY_FILE, cases.evaluation.labels)
    return folder / TERMINOLOGY_FILE


def _why_unranked(name: str, licence: str | None) -> str | None:
    parts = name.split("@", 1)
    if len(name) > 128 or not all(re.fullmatch(NAME_PATTERN, part) for part in parts):
        raise Refusal(f'"{name}" cannot name an entry. Use letters, digits, "_", "." and "-", such as my_method.')
    standing = "ranked" if licence is None else method_standing(licence)
    if standing == "refused":
        raise Refusal(f'A method with no licence ("{licence}") is not scored. Give an SPDX identifier, such as MIT.')
    if parts[1:]:
        return f"a variant ({parts[1]})"
    return None if standing == "ranked" else f"its licence ({licence}) is not among the open ones"
