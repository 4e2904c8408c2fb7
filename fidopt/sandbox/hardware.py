"""Names the processors of the machine on which a program ran, since its time depends on them."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from fidopt.contracts.documents import Contract


class Processors(Contract):
    cpu: str
    cores: int
    gpu: str | None

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.gpu, self.cpu, f"{self.cores} cores"]))


def describe_processors(gpu: str | None, cores: int | None = None) -> Processors:
    return Processors(cpu=_cpu_name(), cores=cores or os.cpu_count() or 1, gpu=None if gpu is None else _gpu_name(gpu))


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def _gpu_name(gpu: str) -> str:
    if not shutil.which("nvidia-smi"):
        return f"GPU {gpu}"
    query = ["nvidia-smi", f"--id={gpu}", "--query-gpu=name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return ", ".join(answer.stdout.splitlines()) if answer.returncode == 0 else f"GPU {gpu}"
