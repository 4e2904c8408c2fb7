"""Has outputs checked and rewritten in the sandbox, without the truth, before any evaluator reads them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fidopt.contracts.acceptance import ACCEPT_FILE, ACCEPTED_FILE, Accepted, AcceptItem, AcceptRequest, Geometry
from fidopt.contracts.documents import read_document
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.interfaces import Interface
from fidopt.contracts.runs import Cause, Failure
from fidopt.imaging.nifti import read_header
from fidopt.imaging.ome_zarr import store_grids
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import files_under
from fidopt.pipeline.prediction_files import danger_of
from fidopt.pipeline.score import EVALUATOR_LIMITS, our_evaluator, run_evaluator
from fidopt.sandbox.base import Cancelled, Sandbox


def accept_outputs(
    sandbox: Sandbox,
    cases: Cases,
    outputs: Mapping[str, Path],
    folder: Path,
    *,
    voxels: bool = False,
    grids: Mapping[str, Sequence[Geometry]] | None = None,
    cancelled: Cancelled | None = None,
) -> dict[str, Path | Failure]:
    """Each case's folder of rewritten outputs, or the participant's fault. `EvaluatorFailed` is not their fault.

    Given the cases' `input_grids`, it reads none of their files.
    """
    grids = grids or {case_id: input_grids(cases, case_id) for case_id in outputs}
    items = {
        case_id: _describe_item(str(number), cases.interface_of(case_id), *grids[case_id][:2])
        for number, case_id in enumerate(outputs)
    }
    for case_id, item in items.items():
        link_or_copy(outputs[case_id], folder / "input" / item.folder)
    request = AcceptRequest(
        interface=cases.interface,
        large=cases.case_set.large,
        unit=cases.evaluation.unit if cases.interface.task else "mm",
        voxels=voxels,
        terminology=cases.evaluation.terminology if cases.interface.task else None,
        classes=cases.evaluation.classes if cases.interface.task else (),
        items=tuple(items.values()),
    )
    results = zip(items.items(), run_accept(sandbox, request, folder, cancelled), strict=True)
    return {case_id: _unless_dangerous(item, result) for (case_id, item), result in results}


def _unless_dangerous(item: AcceptItem, result: Path | Failure) -> Path | Failure:
    """What `accept` did not rewrite is held to the rules of predictions for an organiser's evaluator."""
    if isinstance(result, Failure):
        return result
    for socket in item.outputs:
        is_copied = socket.unchanged or socket.kind == "folder"
        for file in filter(Path.is_file, files_under(result / socket.relative_path)) if is_copied else ():
            if problem := danger_of(file):
                return Failure(cause=Cause.INVALID_OUTPUT, detail=f"{file.relative_to(result).as_posix()!a} {problem}")
    return result


def run_accept(
    sandbox: Sandbox, request: AcceptRequest, folder: Path, cancelled: Cancelled | None
) -> list[Path | Failure]:
    """The items are in `folder/input` already."""
    if not request.items:
        return []
    (folder / "input" / ACCEPT_FILE).write_bytes(request.model_dump_json().encode())
    run_evaluator(sandbox, our_evaluator(sandbox, "accept"), folder, EVALUATOR_LIMITS, cancelled=cancelled)
    failures = read_document(Accepted, folder / "output" / ACCEPTED_FILE).items
    return [failures[item.folder] or folder / "output" / item.folder for item in request.items]


def input_grids(cases: Cases, case_id: str) -> list[Geometry]:
    """Those of a built-in task's input images, at full resolution."""
    if cases.interface.task is None:
        return []
    images = (file for socket, file in cases.inputs(case_id) if socket.kind == "image")
    dimension = cases.evaluation.dimension
    grids = (store_grids(image)[0] if image.is_dir() else read_header(image).grid(dimension) for image in images)
    return list(map(Geometry.model_validate, grids))


def _describe_item(
    name: str, interface: Interface, grid: Geometry | None = None, moving_grid: Geometry | None = None
) -> AcceptItem:
    outputs = () if interface.task else interface.outputs
    return AcceptItem(folder=name, grid=grid, moving_grid=moving_grid, outputs=outputs)
