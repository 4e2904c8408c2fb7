"""`sbatch`, `squeue` and `scancel`, and the settings that shape a job."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.runs import Limits
from fidopt.sandbox.base import SandboxFault

ANY_GPU = "any"
SLURM_LOG = "slurm.log"

# Slurm's limits lie beyond the program's, so that our supervisor in the job meets them first and names the cause.
SPARE_MINUTES = 10
SPARE_MEMORY_MB = 512

_DEFAULT_JOBS = 64
# Slurm stores a job's environment, and the worker's holds the keys of the database and the file store.
_PASSED_ON = re.compile(
    r"PATH|LD_LIBRARY_PATH|PYTHONPATH|HOME|USER|LOGNAME|LANG|TZ|KRB5CCNAME|SLURM_CONF(_SERVER)?"
    r"|SBATCH_(ACCOUNT|PARTITION|QOS|CONSTRAINT|RESERVATION|WCKEY)"
)
_UNUSABLE = re.compile(r"--(array|clusters?|wait|wrap|test-only)(=.*)?|-[aMW].*")
_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"
}  # fmt: skip


@dataclass(frozen=True)
class Status:
    id: str
    state: str
    reason: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def most_jobs() -> int:
    """How many jobs one process has in Slurm at once."""
    text = os.environ.get("FIDOPT_SLURM_JOBS", "").strip() or str(_DEFAULT_JOBS)
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise Refusal(f'FIDOPT_SLURM_JOBS is "{text}". Set it to a number from 1 to 999, or leave it unset.')
    return int(text)


def site_options() -> list[str]:
    try:
        options = shlex.split(os.environ.get("FIDOPT_SLURM_OPTIONS", ""))
    except ValueError as error:
        raise Refusal(f"FIDOPT_SLURM_OPTIONS cannot be read: {error}.") from None
    # sbatch would take a word that is no option for the job's script.
    for before, option in zip(["=", *options], options, strict=False):
        if _UNUSABLE.fullmatch(option):
            raise Refusal(f"FIDOPT_SLURM_OPTIONS may not hold {option}: each case is one plain job of one cluster.")
        if not option.startswith("-") and ("=" in before or not before.startswith("-")):
            raise Refusal(f'FIDOPT_SLURM_OPTIONS holds "{option}", which is no option. Write --partition=NAME, say.')
    return options


def gpu_option(gpu: str) -> str:
    # Some types are numbers, such as 3090.
    if not re.fullmatch(r"[\w.-]+", gpu) or re.fullmatch(r"\d\d?|GPU-.*", gpu):
        raise Refusal(f'Slurm chooses the GPU, so "{gpu}" cannot. Write --gpu {ANY_GPU}, or a type such as --gpu a100.')
    return "--gres=gpu:1" if gpu == ANY_GPU else f"--gres=gpu:{gpu}:1"


def job_options(limits: Limits, gpu: str | None) -> list[str]:
    """Ours follow the site's, and so prevail."""
    return [
        *site_options(),
        "--nodes=1",
        "--ntasks=1",
        "--no-requeue",  # We try again ourselves, in a new folder.
        "--export=ALL",
        f"--time={math.ceil(limits.seconds / 60) + SPARE_MINUTES}",
        f"--mem={limits.memory_mb + SPARE_MEMORY_MB}M",
        *([] if limits.threads is None else [f"--cpus-per-task={limits.threads}"]),
        *([] if gpu is None else [gpu_option(gpu)]),
    ]


def submit(folder: Path, command: Sequence[str], options: Sequence[str]) -> None:
    """The job has its folder's name."""
    place = [f"--job-name={folder.name}", f"--chdir={folder}", f"--output={SLURM_LOG}", f"--error={SLURM_LOG}"]
    _call("sbatch", *options, *place, script=f"#!/bin/sh\nexec {shlex.join(command)}\n")


def require_taken(options: Sequence[str]) -> None:
    """Asks whether Slurm would take such a job."""
    _call("sbatch", *options, "--test-only", script="#!/bin/sh\n")


def statuses() -> dict[str, Status]:
    """This account's jobs by name. Slurm forgets one some minutes after its end."""
    listing = _call("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%j|%r")
    rows = (line.split("|", 3) for line in listing.splitlines())
    return {row[2]: Status(row[0], row[1], row[3]) for row in rows if len(row) == 4}


def cancel(ids: Collection[str]) -> None:
    _call("scancel", "--quiet", *ids)


def _call(program: str, *arguments: str, script: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    try:
        done = subprocess.run(
            [program, *arguments],
            input=script,
            env=environment | {"FIDOPT_CACHE": str(cache_folder())},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            start_new_session=True,  # Ctrl-C must not cut off a submission whose job we then would not know.
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxFault(f"{program} could not be run: {error}") from None
    if done.returncode:
        raise SandboxFault(f"{program} failed: {' '.join(done.stderr.split())[-600:]}")
    return done.stdout
