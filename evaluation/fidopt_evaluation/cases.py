"""Pairs the evaluation's cases with the jobs of `predictions.json`, and works through them in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fidopt.contracts.documents import read_data, read_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import EVALUATION_FILE, Evaluation
from fidopt.contracts.runs import Cause, Failure
from fidopt.contracts.versions import SCORER_VERSION, is_later_scorer
from fidopt.imaging.nifti import naming
from fidopt_evaluation.measures.threads import count_cores, sharing_cores
from fidopt_evaluation.predictions import BadOutput
from fidopt_evaluation.tasks import Scorer, Wanted, scorer_of
from fidopt_evaluation.truth import Truth

Result = TypeVar("Result")

_SHARED_BYTES = 4 << 30
_BYTES_PER_VOXEL = 32
_BYTES_PER_LARGE_CASE = 2 << 30


@dataclass(frozen=True)
class Case:
    truth: Truth
    job: Path | None
    """The folder of the case's job, if it has one."""

    def scorer(self, *, to_score: bool = False) -> tuple[Scorer, Failure | None]:
        """With the case's output, or else with the reason why the case has failed."""
        kind = scorer_of(self.truth.evaluation.task)
        if to_score and kind.always_read:
            self.truth.read_ahead(kind.always_read)
        try:
            if self.job is None:
                raise BadOutput(Cause.NO_OUTPUT, "The case has no output.")
            evaluation = self.truth.evaluation
            wanted = Wanted(self.truth.expected, evaluation.terminology, classes=evaluation.classes, truth=self.truth)
            return kind(self.truth, kind.read(self.job / "output", wanted), self.job), None
        except BadOutput as bad:
            return kind(self.truth, None), bad.failure


def read_cases(inputs: Path, truth: Path) -> list[Case]:
    evaluation = read_document(Evaluation, truth / EVALUATION_FILE)
    if is_later_scorer(evaluation.scorer):
        raise Refusal(
            f"The cases are set up for scorer {evaluation.scorer}, and this is scorer {SCORER_VERSION}. "
            "Upgrade fidopt on this machine."
        )
    if not evaluation.cases:
        raise Refusal(f"{EVALUATION_FILE} lists no cases.")
    if evaluation.large and (whole := {"l2r_tre", "synthrad_ms_ssim"}.intersection(evaluation.formulas)):
        raise Refusal(f"{min(whole)} reads whole images, so a large dataset cannot ask for it.")
    jobs = _read_jobs(inputs)
    if unknown := sorted(set(jobs) - {case.id for case in evaluation.cases}):
        raise Refusal(f"predictions.json has a job for {unknown[0]}, which {EVALUATION_FILE} does not list.")
    return [Case(Truth(truth, evaluation, case), jobs.get(case.id)) for case in evaluation.cases]


def _read_jobs(inputs: Path) -> dict[str, Path]:
    """By case. A job's first input image has its case's id as its name."""
    listed = read_data(inputs / "predictions.json")
    try:
        jobs = {job["inputs"][0]["image"]["name"]: inputs / job["pk"] for job in listed}
    except (TypeError, LookupError):
        raise Refusal("predictions.json must list jobs, each with a pk and an image as its first input.") from None
    if len(jobs) != len(listed):
        raise Refusal("predictions.json has several jobs for one case.")
    return jobs


def count_workers(voxels: int, large: bool) -> int:
    """As many cases at once as there are cores, and as fit in memory together."""
    each = _BYTES_PER_LARGE_CASE if large else (voxels * _BYTES_PER_VOXEL) + (200 << 20)
    return max(1, min(count_cores(), _SHARED_BYTES // each))


def for_each_case(work: Callable[[Case], Result], cases: Sequence[Case]) -> dict[str, Result]:
    """By id. Threads are enough, since reading and the kernels release the GIL."""

    def count_voxels(case: Case) -> int:
        return case.truth.expected.grid.count

    voxels = max((_blaming_truth(count_voxels, case) for case in cases), default=0)
    workers = count_workers(voxels, any(case.truth.evaluation.large for case in cases))
    with sharing_cores(max(1, min(workers, len(cases)))) as pool:
        results = pool.map(lambda case: _blaming_truth(work, case), cases)
        return dict(zip((case.truth.case.id for case in cases), results, strict=True))


def _blaming_truth(work: Callable[[Case], Result], case: Case) -> Result:
    with naming(f"The truth of case {case.truth.case.id} cannot be used"):
        return work(case)
