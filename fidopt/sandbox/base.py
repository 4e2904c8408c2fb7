"""The interface that every runtime implements, and the parts of it that they share."""

import secrets
import socket
import tempfile
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

import psutil

from fidopt.contracts.methods import ChosenMethod
from fidopt.contracts.runs import Limits, Outcome
from fidopt.sandbox.hardware import Processors

Cancelled = Callable[[], bool]

PLATFORM = "linux/amd64"
"""What a server runs, and so what every image is built for."""

SPARE_USER = 65532
"""Whom a container runs as, where it would otherwise be root."""

USE_WSL = "Run this command in WSL. Signing in, submitting, `fidopt score` and reading boards work without it."

FOLDERS = {
    "FIDOPT_INPUT": "/input",
    "FIDOPT_OUTPUT": "/output",
    "FIDOPT_TRUTH": "/opt/ml/input/data/ground_truth",
    "FIDOPT_MODEL": "/opt/ml/model",
}
"""Where a container finds each folder, by the variable that names it."""

_THREAD_VARIABLES = (
    "FIDOPT_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)
_COMMAND_LINE = "command-line"
# Tells this process from an earlier one. In a restarted container, the host name and process id are the same again.
_PROCESS_TOKEN = uuid.uuid4().hex
_CANARY = """
import ctypes, os, pathlib, sys
if sys.argv[1:]:
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if error := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        sys.exit(f"CUDA finds no device (error {error:d}).")
word = pathlib.Path(os.environ["FIDOPT_INPUT"], "word").read_text()
pathlib.Path(os.environ["FIDOPT_OUTPUT"], "word").write_text(word)
"""


@dataclass(frozen=True)
class Program:
    image: str | None = None
    """None for a program that is installed on this machine."""
    command: tuple[str, ...] = ()
    """Replaces the image's entry point and its arguments, unless empty."""
    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """More of this machine's files that a container may read, by where it finds them."""


@dataclass(frozen=True)
class Image:
    """An image that a runtime holds."""

    id: str
    platform: str
    labels: Mapping[str, str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class MethodSource:
    """A catalogue method, with the two ways in which a runtime can install it."""

    chosen: ChosenMethod
    entry_point: Path
    """The Python script that starts the method. Its one argument is the method's folder."""
    copy_to: Callable[[Path], None]
    """Copies the method's files into a folder, for a runtime that runs `setup.sh` in an image."""
    set_up: Callable[[], Path]
    """Runs `setup.sh` on this machine, unless that was done before, and returns the folder."""

    @property
    def installs_nothing(self) -> bool:
        """Whether `setup.sh` holds only comments."""
        lines = (self.chosen.folder / "setup.sh").read_bytes().splitlines()
        return all(line.strip()[:1] in (b"", b"#") for line in lines)


class SandboxFault(Exception):
    """A fault of ours or of the runtime, never of the program. The caller may retry."""


class Runner(Protocol):
    """What runs an algorithm: a sandbox, or a cluster's job. It takes no truth."""

    def run(
        self,
        program: Program,
        folder: Path,
        limits: Limits,
        *,
        model: Path | None = None,
        gpu: str | None = None,
        cancelled: Cancelled | None = None,
    ) -> Outcome: ...


class ClusterJob(Runner, Protocol):
    @property
    def processors(self) -> Processors | None:
        """Those that it was given, once it has run."""


@runtime_checkable
class Cluster(Protocol):
    """A sandbox that can also hand cases to a scheduler, many at a time."""

    most_jobs: int

    def job(self, started: Callable[[], object] = ...) -> ClusterJob:
        """For one run. `started` is called in the caller's thread when its wait is over."""

    def require_taken(self, limits: Limits, gpu: str | None) -> None:
        """Raises `SandboxFault` unless the scheduler answers, and would take such a job."""


class Sandbox(Protocol):
    """A runtime. Several threads may run programs in one sandbox at once."""

    @property
    def runtime(self) -> str:
        """Its name in FIDOPT_RUNTIME."""

    def run(
        self,
        program: Program,
        folder: Path,
        limits: Limits,
        *,
        truth: Path | None = None,
        model: Path | None = None,
        gpu: str | None = None,
        cancelled: Cancelled | None = None,
    ) -> Outcome:
        """Runs the program on `folder/input`, and makes `folder/output`, `stdout.log` and `stderr.log`.

        Afterwards the output holds only plain files and folders that we may read and delete. `cancelled` is called
        twice a second, in the caller's thread.
        """

    def own_program(self, *arguments: str) -> Program:
        """`python *arguments` where fidopt is installed: in our image, or in this Python."""

    def method_program(self, method: MethodSource) -> Program:
        """Installs a method, unless that was done for the same content."""

    def find_image(self, name: str) -> Image | None:
        """The image with that name or id, if the runtime holds it. A runtime without images raises `Refusal`."""

    def load_image(self, folder: Path, largest: int) -> str:
        """Loads an upload, which `archives.uploaded_image` reads, and returns the image's id.

        `largest` limits its unpacked size in bytes. A `Refusal` is the image's fault, a `SandboxFault` ours.
        """

    def remove_image(self, image_id: str) -> None:
        """Undoes `load_image`. An image that is in use, or that was not loaded by it, stays."""

    def why_no_images(self) -> str | None:
        """Once `check` has passed: why it may not run somebody's image on this machine, and how to change that."""

    def remove_orphans(self) -> None:
        """Stops the programs that this owner left running when it was killed, or could not reach the runtime."""

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        """Raises `SandboxFault`, saying how to fix it, unless a program can read, use the GPU and write."""

    def describe(self) -> str:
        """For `doctor`, once `check` has passed: what ran it. Raises `SandboxFault` if a limit cannot be enforced."""


@dataclass(frozen=True)
class Run:
    """The arguments of `Sandbox.run`."""

    program: Program
    folder: Path
    limits: Limits
    truth: Path | None
    model: Path | None
    gpu: str | None
    cancelled: Cancelled | None

    def __post_init__(self) -> None:
        for folder in (self.folder / "input", self.truth, self.model):
            if folder is not None and not folder.is_dir():
                raise SandboxFault(f"{folder} should be given to the program, but is not a folder.")

    @property
    def folders(self) -> dict[str, Path]:
        """What the program is given, by the variable that tells it where."""
        given = {
            "FIDOPT_INPUT": self.folder / "input",
            "FIDOPT_OUTPUT": self.folder / "output",
            "FIDOPT_TRUTH": self.truth,
            "FIDOPT_MODEL": self.model,
        }
        return {name: path.absolute() for name, path in given.items() if path is not None}

    @property
    def environment(self) -> dict[str, str]:
        threads = {} if self.limits.threads is None else dict.fromkeys(_THREAD_VARIABLES, str(self.limits.threads))
        # Python would hold back its output, and a program that is killed would lose its last lines.
        ours = {"PYTHONUNBUFFERED": "1"} | ({} if self.gpu is None else {"FIDOPT_GPU": "1"})
        return ours | threads | dict(self.program.environment)


@dataclass(frozen=True)
class Owner:
    """Marks a container or a process with who started it, so that orphans can be told from running jobs."""

    name: str
    """A worker's id. All commands share one name, though several may run at once."""
    creator: str
    """The process that started it."""

    @classmethod
    def named(cls, name: str | None) -> "Owner":
        return cls(name or _COMMAND_LINE, f"{_PROCESS_TOKEN} {psutil.Process().pid} {socket.gethostname()}")

    def abandoned(self, name: str, creator: str) -> bool:
        """Whether something with these marks was left behind by an earlier process of this owner."""
        if name != self.name or creator == self.creator:
            return False
        if name != _COMMAND_LINE:
            return True
        _, process, host = creator.split(" ", 2)
        return host == socket.gethostname() and not psutil.pid_exists(int(process))


def run_canary(sandbox: Sandbox, scratch: Path, gpu: str | None, advice: str) -> None:
    """Proves that a sandbox works, before a participant's program is blamed. `advice` says what the runtime needs."""
    if problem := canary_problem(sandbox, scratch, None):
        raise SandboxFault(
            f"A test program could not read an input from {scratch} and write an output there. {problem} {advice}"
        )
    if gpu is not None and (problem := canary_problem(sandbox, scratch, gpu)):
        raise SandboxFault(
            f"A test program could not use GPU {gpu}. {problem} Check that `nvidia-smi` lists that GPU. "
            "Docker also needs the NVIDIA Container Toolkit, and a restart after installing it."
        )


def canary_problem(sandbox: Sandbox, scratch: Path, gpu: str | None, runner: Runner | None = None) -> str | None:
    program = sandbox.own_program("-c", _CANARY, *([] if gpu is None else ["gpu"]))
    word = secrets.token_hex()
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="canary-", dir=scratch) as name:
        folder = Path(name)
        (folder / "input").mkdir()
        (folder / "input" / "word").write_text(word)
        try:
            failure = (runner or sandbox).run(program, folder, Limits(seconds=120, memory_mb=1024), gpu=gpu).failure
        except SandboxFault as fault:
            return f"{fault}".rstrip(".") + "."
        if failure:
            return failure.detail.rstrip(".") + "."
        answer = folder / "output" / "word"
        return None if answer.is_file() and answer.read_text() == word else "Its output did not arrive."
