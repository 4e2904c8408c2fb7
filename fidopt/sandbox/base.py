"""What the two runtimes have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from fidopt.contracts.runs import Limits, Outcome

Cancelled = Callable[[], bool]

_THREAD_VARIABLES = (
    "FIDOPT_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


@dataclass(frozen=True)
class Program:
    image: str | None = None
    """None for a local process."""
    command: tuple[str, ...] = ()
    """Replaces the image's entry point and its arguments, unless empty."""
    environment: Mapping[str, str] = field(default_factory=dict)


class SandboxFault(Exception):
    """Ours or the engine's, never the program's: the caller may retry."""


class Sandbox(Protocol):
    """Several threads may run programs in one sandbox at once."""

    @property
    def runtime(self) -> Literal["docker", "process"]: ...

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

    def remove_orphans(self) -> None:
        """Stops what an earlier, killed life of this owner left running."""

    def check(self, scratch: Path, gpu: str | None = None) -> None:
        """Raises `SandboxFault`, with the mend, unless a program can read an input, use the GPU and answer."""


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
        return threads | dict(self.program.environment)
