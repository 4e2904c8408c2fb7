"""Spreads the cases of `fidopt run` over a cluster."""

import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.runs import Outcome
from fidopt.contracts.text import Progress
from fidopt.sandbox.base import Cancelled, Cluster, Runner, SandboxFault
from fidopt.sandbox.hardware import Processors

_TRIES = 4
_STAGED_AT_ONCE = 2
"""Others use the login node too."""


@dataclass(frozen=True)
class Ran:
    case_id: str
    folder: Path
    outcome: Outcome
    processors: Processors | None = None
    """None for this machine's."""


def run_on_cluster(
    cluster: Cluster,
    case_ids: Sequence[str],
    scratch: Path,
    stage: Callable[[str, Path], None],
    run: Callable[[Runner, str, Path, Cancelled], Outcome],
    progress: Progress,
) -> Iterator[Ran]:
    """Each case as it ends. Closing the iterator cancels the jobs that are left."""
    stopped, staging = threading.Event(), threading.Semaphore(_STAGED_AT_ONCE)

    def run_one(number: int, case_id: str, tries_left: int = _TRIES) -> Ran:
        folder, job = scratch / f"attempt-{number}", cluster.job()
        shutil.rmtree(folder, ignore_errors=True)
        with staging:
            if stopped.is_set():
                raise InterruptedError
            stage(case_id, folder / "input")
        try:
            return Ran(case_id, folder, run(job, case_id, folder, stopped.is_set), job.processors)
        except SandboxFault as fault:
            if tries_left == 1 or stopped.is_set():
                raise
            progress(f"{case_id}: {fault} It is sent again.")
        stopped.wait(2 ** (_TRIES - tries_left))
        return run_one(number, case_id, tries_left - 1)

    progress(f"Sending {len(case_ids)} cases to Slurm, up to {cluster.most_jobs} at a time.")
    pool = ThreadPoolExecutor(cluster.most_jobs)
    try:
        for done in as_completed([pool.submit(run_one, *each) for each in enumerate(case_ids)]):
            yield done.result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
