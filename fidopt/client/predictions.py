"""Gets predictions ready to send: paired with the cases, checked, and compressed if they are fields."""

import sys
from pathlib import Path

from fidopt.client.uploading import files_of
from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.submissions import PhaseRules, SubmissionDetails
from fidopt.contracts.tasks import Task, case_file_name
from fidopt.pipeline.prediction_files import unpack_zip
from fidopt.pipeline.predictions import ending_of, find_predictions, find_terminology, read_prediction_table
from fidopt.tasks import task_of


def prediction_files(source: Path, rules: PhaseRules, details: SubmissionDetails, scratch: Path) -> dict[str, Path]:
    """The files to upload, by their paths in the upload."""
    if not isinstance(rules.task, Task):
        # An organiser's own sockets, or the task of a later release. The server checks the files.
        return files_of(source)
    if source.suffix.casefold() == ".zip" and source.is_file():
        unpack_zip(source, source := scratch / source.name)
    case_ids = rules.development_cases if details.try_out else rules.cases
    if task_of(rules.task).predictions_in_table:
        table, _ = read_prediction_table(source, case_ids, rules.task, details.voxels)
        return {table.path.name: table.path}
    found = find_predictions(source, case_ids, rules.task, details.voxels)
    single = {case_id: own for case_id, own in found.items() if isinstance(own, Path)}
    files = {
        f"{case_file_name(case_id)}/{file.name}": file
        for case_id, own in found.items()
        for file in (() if isinstance(own, Path) else own)
    }
    if task_of(rules.task).writes_field and not details.voxels:
        return files | (_compressed_fields(single, scratch / "fields") if single else {})
    terminology = find_terminology(found, source) if task_of(rules.task).writes_terminology else None
    files |= {case_file_name(case_id) + ending_of(file): file for case_id, file in single.items()}
    return files | ({terminology.name.casefold(): terminology} if terminology else {})


def _compressed_fields(found: dict[str, Path], folder: Path) -> dict[str, Path]:
    from fidopt.imaging.outputs import read_field
    from fidopt.imaging.zfp import write_field

    print(f"Compressing {len(found)} fields.", file=sys.stderr)
    problems = []
    for case_id, file in found.items():
        try:
            store = folder / f"{case_file_name(case_id)}.zfp.zarr"
            if file.is_dir():
                link_or_copy(file, store)
            else:
                write_field(store, read_field(file))
        except Refusal as refusal:
            problems.append(f"{file.name}: {refusal}")
    if problems:
        raise Refusal.listing("These fields cannot be scored, so nothing was sent:", problems)
    return files_of(folder)
