"""The options with which a person limits a method's run."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.contracts.runs import Limits

Gpu = Annotated[
    str | None,
    typer.Option(
        metavar="INDEX", help="The GPU to give the method, such as 0. On Slurm: any, or a type.", show_default="none"
    ),
]
Timeout = Annotated[str, typer.Option(metavar="TIME", help="The time limit of each case: seconds, or 10m or 2h.")]
Memory = Annotated[str, typer.Option(metavar="SIZE", help="The memory limit of each case: megabytes, or 512M or 16G.")]
Threads = Annotated[int | None, typer.Option(min=1, help="The cores that the method may use.", show_default="all")]
Rerun = Annotated[
    Literal["failed", "all"] | None, typer.Option(help="Run these cases again, although they are finished.")
]

DEFAULT_TIMEOUT = "1h"
DEFAULT_MEMORY = "8G"

_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_MEGABYTES = {"": 1, "m": 1, "mb": 1, "mib": 1, "g": 1024, "gb": 1024, "gib": 1024}
_AMBIGUOUS_UP_TO = 64
_LEAST_MEGABYTES = 16


def parse_limits(timeout: str, memory: str, threads: int | None) -> "Limits":
    from fidopt.contracts.runs import Limits

    seconds, megabytes = _quantity(timeout, _SECONDS), _quantity(memory, _MEGABYTES)
    if not seconds:
        raise Refusal(f'--timeout "{timeout}" is not a time above zero. Write seconds, or 10m or 2h.')
    if megabytes and not memory.strip()[-1].isalpha() and megabytes <= _AMBIGUOUS_UP_TO:
        raise Refusal(f"--memory {memory} could be megabytes or gigabytes. Write {memory}M or {memory}G.")
    if not megabytes or megabytes < _LEAST_MEGABYTES:
        raise Refusal(f'--memory "{memory}" is not a size of at least {_LEAST_MEGABYTES}M. Write 512M or 16G, say.')
    return Limits(seconds=seconds, memory_mb=round(megabytes), threads=threads)


def _quantity(text: str, units: dict[str, int]) -> float | None:
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *([a-z]*)", text.strip().lower())
    return float(parts[1]) * units[parts[2]] if parts and parts[2] in units else None
