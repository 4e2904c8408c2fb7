"""How much of a GPU's memory a run takes."""

import shutil
import subprocess

from fidopt.sandbox.watching import MEGABYTE, Gauge

_EVERY_SECONDS = 0.5


def gpu_gauge(gpu: str | None) -> Gauge:
    """Measures what is in use beyond what was before the run, which has the GPU to itself.

    The driver's figures by process are no use: it does not give them across a container's boundary.
    """
    before = _used(gpu)

    def measure() -> float | None:
        if before is None or (used := _used(gpu)) is None:
            return None
        return max(used - before, 0)

    return Gauge(measure, _EVERY_SECONDS)


def _used(gpu: str | None) -> int | None:
    if gpu is None or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", f"--id={gpu}", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, check=True, timeout=20)
        return sum(int(line) for line in answer.stdout.split()) * MEGABYTE
    except (subprocess.SubprocessError, ValueError):
        return None
