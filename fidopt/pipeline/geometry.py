"""`truth.geometry`: one method segments the synthetic and the real image, for the scorer to compare."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import link_or_copy
from fidopt.contracts.methods import find_method
from fidopt.contracts.runs import Limits
from fidopt.contracts.tasks import CaseDescription, Task
from fidopt.imaging.nifti import write_nifti
from fidopt.imaging.volumes import open_volume
from fidopt.pipeline.algorithms import Algorithm, prepare_method
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.files import checksum_of, files_under
from fidopt.pipeline.method_folders import method_checksum
from fidopt.pipeline.run import run_staged
from fidopt.pipeline.stage import write_description
from fidopt.sandbox.base import Cancelled, Sandbox
from fidopt.tasks import task_of

_LIMITS = Limits(memory_mb=16384)


def geometry_method() -> str:
    return os.environ.get("FIDOPT_GEOMETRY_METHOD") or "konfai_segmentation@totalsegmentator"


def segment_both(
    sandbox: Sandbox,
    method_name: str,
    cases: Cases,
    outputs: Mapping[str, Path],
    folder: Path,
    *,
    gpu: str | None = None,
    cancelled: Cancelled | None = None,
    remembered: Path | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> dict[str, Path]:
    """The `geometry` argument of `evaluate`. When the method fails, only its columns are missing.

    `remembered` is a folder that keeps each image's segmentation for later calls.
    """
    try:
        chosen = find_method(method_name)
        if not (task := task_of(chosen.method.task)).writes_terminology:
            raise Refusal(f"{method_name} is a {chosen.method.task} method.")
        segmenter = prepare_method(sandbox, chosen)
    except Refusal as refusal:
        progress(f"The geometry columns are left out. FIDOPT_GEOMETRY_METHOD names another segmenter. {refusal}")
        return {}
    memory = (remembered or folder / "segmentations") / method_checksum(chosen)

    def segment(image: Path, attempt: Path) -> Path | None:
        _stage(cases, task.name, segmenter, image, attempt / "input")
        known = memory / checksum_of(attempt / "input", files_under(attempt / "input"))
        if not known.exists():
            outcome = run_staged(sandbox, segmenter, task.interface, "", attempt, _LIMITS, gpu=gpu, cancelled=cancelled)
            if outcome.failure:
                return None
            memory.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # Another command has just remembered the same image.
                (attempt / "output").rename(known)
        shutil.rmtree(attempt)
        return known

    segmentations = {}
    for number, (case_id, output) in enumerate(outputs.items()):
        progress(f"[{number + 1}/{len(outputs)}] {case_id}: segmenting with {method_name}")
        real = segment(cases.files(case_id)["target"], folder / f"{number}-real")
        synthetic = real and segment(output / cases.interface.outputs[0].relative_path, folder / f"{number}-synthetic")
        if real and synthetic:
            segmentations[case_id] = folder / str(number)
            link_or_copy(real, folder / str(number) / "real")
            link_or_copy(synthetic, folder / str(number) / "synthetic")
        else:
            progress(f"{method_name} failed on the {'synthetic' if real else 'real'} image: no geometry for {case_id}.")
    return segmentations


def _stage(cases: Cases, task: Task, segmenter: Algorithm, image: Path, input_folder: Path) -> None:
    input_folder.mkdir(parents=True)
    if image.is_dir():
        write_nifti(input_folder / "image.nii.gz", open_volume(image))
    else:
        link_or_copy(image, input_folder / "image.nii.gz")
    evaluation = cases.evaluation
    description = CaseDescription(task=task, modalities=evaluation.modalities[1:], dimension=evaluation.dimension)
    write_description(description, segmenter, input_folder)
