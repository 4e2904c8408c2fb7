"""A job's program on the compute node: `python -m fidopt.sandbox.slurm.node FOLDER`. It needs only that folder."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from types import FrameType

from fidopt.contracts.documents import write_atomically
from fidopt.sandbox.apptainer.containers import network_problem, run_container
from fidopt.sandbox.base import Program, Run, SandboxFault, canary_problem
from fidopt.sandbox.hardware import describe_processors
from fidopt.sandbox.slurm.messages import MODEL_FOLDER, ORDER_FILE, REPORT_FILE, STARTED_FILE, Order, Report

# Slurm sends these when it ends or suspends a job. The program gets them too, so its end and its time mean nothing.
_INTERRUPTIONS = (signal.SIGTERM, signal.SIGTSTP, signal.SIGCONT)


def _leave(number: int, _frame: FrameType | None) -> None:
    for each in _INTERRUPTIONS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(f"Slurm interrupted the job with {signal.Signals(number).name}.")


def _granted_gpu(scratch: Path) -> str:
    """Nodes differ, so each job tries its own."""
    from fidopt.sandbox.apptainer.runtime import ApptainerSandbox

    node = os.environ.get("SLURMD_NODENAME")
    if not (gpu := os.environ.get("CUDA_VISIBLE_DEVICES")):
        raise SandboxFault(f"Slurm gave the job no CUDA_VISIBLE_DEVICES on the node {node}.")
    if problem := canary_problem(ApptainerSandbox(), scratch, gpu):
        raise SandboxFault(f"A test program could not use GPU {gpu} of the node {node}. {problem}")
    return gpu


def _run(folder: Path) -> Report:
    order = Order.model_validate_json((folder / ORDER_FILE).read_bytes())
    gpu = _granted_gpu(folder) if order.gpu else None
    # Otherwise libraries would start a thread for each core of the node.
    threads = order.limits.threads or int(os.environ["SLURM_CPUS_ON_NODE"])
    limits = order.limits.model_copy(update={"threads": threads})
    model = folder / MODEL_FOLDER
    run = Run(Program(), folder, limits, None, model if model.exists() else None, gpu, None)
    scratch = Path(tempfile.gettempdir())
    return Report(
        outcome=run_container(order.container, run, scratch),
        processors=describe_processors(gpu, threads),
        network_problem=network_problem(scratch) if order.probe else None,
    )


def main(folder: Path) -> None:
    for number in _INTERRUPTIONS:
        signal.signal(number, _leave)
    (folder / STARTED_FILE).touch()
    try:
        report = _run(folder)
    except SandboxFault as fault:
        report = Report(fault=str(fault))
    write_atomically(folder / REPORT_FILE, report.model_dump_json().encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
