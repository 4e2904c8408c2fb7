"""A login node: it converts images and scores with Apptainer, and hands cases to Slurm."""

import shutil
from collections.abc import Callable
from pathlib import Path

from fidopt.contracts.runs import Limits
from fidopt.sandbox.apptainer.runtime import ApptainerSandbox
from fidopt.sandbox.base import SandboxFault, canary_problem
from fidopt.sandbox.slurm import commands
from fidopt.sandbox.slurm.jobs import SlurmJob, jobs_folder, remove_abandoned_jobs


class SlurmSandbox(ApptainerSandbox):
    """`run` stays on this machine, and only `job` reaches the cluster, so that no truth gets there by oversight."""

    runtime = "slurm"

    def __init__(self, owner: str | None = None) -> None:
        if not shutil.which("sbatch"):
            raise SandboxFault("There is no sbatch on the PATH. Run this on a login node of the Slurm cluster.")
        super().__init__(owner)
        commands.site_options()
        self.most_jobs = commands.most_jobs()
        self._node_problem: str | None = None

    def job(self, started: Callable[[], object] = lambda: None) -> SlurmJob:
        return SlurmJob(self, self._owner, started)

    def why_no_images(self) -> str | None:
        return self._node_problem

    def require_taken(self, limits: Limits, gpu: str | None) -> None:
        commands.require_taken(commands.job_options(limits, gpu))

    def remove_orphans(self) -> None:
        remove_abandoned_jobs(self._owner)
        super().remove_orphans()

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        """It sends a job, and so may wait long."""
        job = SlurmJob(self, self._owner, lambda: None, probe=True)
        if problem := canary_problem(self, scratch, gpu, job):
            raise SandboxFault(
                f"A test job failed. {problem} The compute nodes need Apptainer, and must see fidopt's installation "
                f"and {jobs_folder().parent} (FIDOPT_CACHE) at the same paths as this machine."
            )
        self._node_problem = job.network_problem

    def describe(self) -> str:
        return (
            f"Slurm ran a job that read an input and wrote an output in Apptainer. {self._node_problem or ''}".strip()
        )
