"""Proves that a sandbox works, before a participant's program is blamed for it."""

import secrets
import tempfile
from pathlib import Path

from fidopt.contracts.runs import Limits
from fidopt.sandbox.base import Sandbox, SandboxFault

_PROGRAM = """
import ctypes, os, pathlib, sys
if sys.argv[1:]:
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if error := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        sys.exit(f"CUDA finds no device (error {error:d}).")
word = pathlib.Path(os.environ["FIDOPT_INPUT"], "word").read_text()
pathlib.Path(os.environ["FIDOPT_OUTPUT"], "word").write_text(word)
"""


def run_canary(sandbox: Sandbox, scratch: Path, gpu: str | None) -> None:
    if problem := _try(sandbox, scratch, None):
        raise SandboxFault(
            f"A test program could not read an input from {scratch} and write an output there. {problem} "
            "A Docker engine must run on this machine, be allowed to share that folder, and know the runtime that "
            "FIDOPT_CONTAINER_RUNTIME names, if it is set."
        )
    if gpu is not None and (problem := _try(sandbox, scratch, gpu)):
        raise SandboxFault(
            f"A test program could not use GPU {gpu}. {problem} Check that `nvidia-smi` lists that GPU. "
            "For containers, install the NVIDIA Container Toolkit and restart Docker."
        )


def _try(sandbox: Sandbox, scratch: Path, gpu: str | None) -> str | None:
    program = sandbox.own_program("-c", _PROGRAM, *([] if gpu is None else ["gpu"]))
    word = secrets.token_hex()
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="canary-", dir=scratch) as name:
        folder = Path(name)
        (folder / "input").mkdir()
        (folder / "input" / "word").write_text(word)
        try:
            failure = sandbox.run(program, folder, Limits(seconds=120, memory_mb=1024), gpu=gpu).failure
        except SandboxFault as fault:
            return f"{fault}".rstrip(".") + "."
        if failure:
            return failure.detail.rstrip(".") + "."
        answer = folder / "output" / "word"
        return None if answer.is_file() and answer.read_text() == word else "Its output did not arrive."
