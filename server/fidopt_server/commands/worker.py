"""`fidopt worker`."""

import signal
import threading
from typing import Annotated

import typer

Gpus = Annotated[
    list[str] | None,
    typer.Option(
        "--gpu",
        envvar="FIDOPT_GPUS",
        help="A GPU's index or UUID; repeat it, or join several by commas. On Slurm: any, or a type.",
    ),
]
Memory = Annotated[
    float | None,
    typer.Option(
        envvar="FIDOPT_WORKER_MEMORY_GB",
        min=0.02,
        help="The most memory that one job may have, in GB. By default an equal share of this machine's.",
    ),
]
Slots = Annotated[int, typer.Option(envvar="FIDOPT_SLOTS", min=0, max=256, help="Jobs without a GPU to run at once.")]


def gpu_ids(options: list[str] | None) -> list[str]:
    return list(dict.fromkeys(gpu.strip() for option in options or () for gpu in option.split(",") if gpu.strip()))


def worker(gpu: Gpus = None, memory: Memory = None, slots: Slots = 1) -> None:
    """Run jobs for a server. On another machine, give it the server's PostgreSQL and S3 settings."""
    from fidopt.contracts.errors import Refusal
    from fidopt_server.logs import log_as_json
    from fidopt_server.settings import load_settings
    from fidopt_server.work.supervisor import running_workers

    load_settings()
    if not slots and not gpu_ids(gpu):
        raise Refusal("With --slots 0 and no --gpu this worker would run nothing. Give it one or the other.")
    log_as_json()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with running_workers(slots=slots, gpus=gpu_ids(gpu), memory_gb=memory, for_whole_site=False):
        stop.wait()
