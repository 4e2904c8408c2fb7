"""One case's way through Slurm: its folder, its job, and what the job's end means."""

import contextlib
import re
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fidopt.contracts.documents import write_atomically
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.runs import Cause, Failure, Limits, Outcome
from fidopt.sandbox import trees, watching
from fidopt.sandbox.apptainer.runtime import ApptainerSandbox
from fidopt.sandbox.base import Cancelled, Owner, Program, SandboxFault
from fidopt.sandbox.hardware import Processors
from fidopt.sandbox.logs import last_line
from fidopt.sandbox.slurm import commands
from fidopt.sandbox.slurm.following import FOLLOWER, Followed
from fidopt.sandbox.slurm.messages import MODEL_FOLDER, ORDER_FILE, REPORT_FILE, Order, Report

_OWNER_FILE = "owner"
_LOGS = ("stdout.log", "stderr.log")
_SECONDS_TO_CANCEL = 60
# NFS may go on saying for a minute that a file is missing.
_SECONDS_FOR_REPORT = 90
# Many sites take a job that can never start, and let it wait.
_HOPELESS = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid.*|.*PerJob(Limit)?|.*\bheld")

_submitting = threading.Lock()


def jobs_folder() -> Path:
    folder = cache_folder() / "slurm"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


class SlurmJob:
    """Runs one program, as `Sandbox.run` does. It takes no truth."""

    processors: Processors | None = None
    network_problem: str | None = None
    """With `probe`: why its node cannot cut a container off from the network."""

    def __init__(
        self, images: ApptainerSandbox, owner: Owner, started: Callable[[], object], *, probe: bool = False
    ) -> None:
        self._images, self._owner, self._started, self._probe = images, owner, started, probe

    def run(
        self,
        program: Program,
        folder: Path,
        limits: Limits,
        *,
        model: Path | None = None,
        gpu: str | None = None,
        cancelled: Cancelled | None = None,
    ) -> Outcome:
        options = commands.job_options(limits, gpu)
        watching.reset_output(folder)
        for name in _LOGS:
            (folder / name).write_bytes(b"")
        with self._images.container(program) as container, self._shared_folder() as shared:
            trees.link_tree(folder / "input", shared / "input")
            if model:
                trees.link_tree(model, shared / MODEL_FOLDER)
            order = Order(container=container, limits=limits, gpu=gpu is not None, probe=self._probe)
            write_atomically(shared / ORDER_FILE, order.model_dump_json().encode())
            with _submitted(shared, options) as job:
                if (seconds := self._wait(job, cancelled)) is None:
                    return Outcome(failure=Failure(cause=Cause.CANCELLED))
            outcome = self._outcome(job, limits, seconds)
            for name in _LOGS if outcome.failure else (*_LOGS, "output"):
                if (shared / name).exists():
                    (Path.rmdir if name == "output" else Path.unlink)(folder / name)
                    shutil.move(shared / name, folder / name)
            return outcome

    @contextlib.contextmanager
    def _shared_folder(self) -> Iterator[Path]:
        """Anyone on the cluster can read its name in Slurm's records, so the name is random."""
        shared = jobs_folder() / f"fidopt-{secrets.token_hex(8)}"
        try:
            write_atomically(shared / _OWNER_FILE, f"{self._owner.name}\n{self._owner.creator}".encode())
            yield shared
        finally:
            trees.remove_tree(shared)

    def _wait(self, job: Followed, cancelled: Cancelled | None) -> float | None:
        """About how long it ran, or None when the caller has cancelled it."""
        began = None
        while True:
            has_ended = job.ended.wait(0.25)
            if began is None and job.started:
                began = time.monotonic()
                self._started()
            if has_ended:
                return time.monotonic() - (began or time.monotonic())
            if cancelled and cancelled():
                return None
            if (status := job.status) and status.state == "PENDING" and _HOPELESS.fullmatch(status.reason):
                raise SandboxFault(
                    f"Slurm will never start job {status.id}: {status.reason}. It asks for the case's limits, and "
                    f"{commands.SPARE_MINUTES} minutes and {commands.SPARE_MEMORY_MB} MB more. "
                    "Lower them, or change FIDOPT_SLURM_OPTIONS."
                )

    def _outcome(self, job: Followed, limits: Limits, seconds: float) -> Outcome:
        """The program's report counts only if Slurm let the job end by itself."""
        state = job.status.state if job.status else None
        report = _read_report(job.folder, wait=state == "COMPLETED")
        self.processors, self.network_problem = report.processors, report.network_problem
        if state == "OUT_OF_MEMORY" and (report.outcome is None or report.outcome.failure):
            outcome = report.outcome or Outcome(seconds=min(seconds, limits.seconds))
            return outcome.model_copy(update={"failure": watching.out_of_memory(limits)})
        if report.outcome and state in (None, "COMPLETED", "OUT_OF_MEMORY"):
            return report.outcome
        if report.fault:
            raise SandboxFault(report.fault)
        log = job.folder / commands.SLURM_LOG
        said = last_line(log) if log.exists() else f"It wrote nothing. Do the nodes see {job.folder.parent}?"
        ending = f"job {job.status.id} as {state}" if job.status else "a job, and has forgotten how"
        raise SandboxFault(f"Slurm ended {ending}. {said if state in (None, 'FAILED', 'COMPLETED') else ''}".strip())


@contextlib.contextmanager
def _submitted(shared: Path, options: list[str]) -> Iterator[Followed]:
    """The job does not outlive the block, unless Slurm is out of reach: it is then cancelled when Slurm is back."""
    try:
        with _submitting:
            commands.submit(shared, [sys.executable, "-P", "-m", "fidopt.sandbox.slurm.node", str(shared)], options)
    except BaseException:
        FOLLOWER.cancel(FOLLOWER.follow(shared))  # A busy controller may have taken it and not said so.
        raise
    job = FOLLOWER.follow(shared)
    try:
        yield job
    finally:
        if not job.ended.is_set():
            FOLLOWER.cancel(job)
            job.ended.wait(_SECONDS_TO_CANCEL)


def _read_report(shared: Path, *, wait: bool) -> Report:
    file, deadline = shared / REPORT_FILE, time.monotonic() + _SECONDS_FOR_REPORT
    while not file.exists():
        if not wait or time.monotonic() > deadline:
            return Report()
        time.sleep(1)
    return Report.model_validate_json(file.read_bytes())


def remove_abandoned_jobs(owner: Owner) -> None:
    """Those of an earlier process of this owner, and those of any process on this machine that has died."""
    abandoned = []
    for folder in jobs_folder().iterdir():
        with contextlib.suppress(FileNotFoundError):
            name, creator = (folder / _OWNER_FILE).read_text().split("\n")
            command_line = Owner.named(None)
            if owner.abandoned(name, creator) or command_line.abandoned(command_line.name, creator):
                abandoned.append(folder)
    if not abandoned:
        return
    jobs = [FOLLOWER.follow(folder) for folder in abandoned]
    for job in jobs:
        FOLLOWER.cancel(job)
    deadline = time.monotonic() + _SECONDS_TO_CANCEL
    for job in jobs:
        if not job.ended.wait(deadline - time.monotonic()):
            raise SandboxFault(f"Slurm has not ended the abandoned job {job.folder.name}.")
        trees.remove_tree(job.folder)
