"""`fidopt doctor`."""

import typer

from fidopt_server.commands.worker import Gpus, gpu_ids


def doctor(gpu: Gpus = None) -> None:
    """Check the engine, the GPUs, the database, the storage and the corpus, and say how to fix what is wrong."""
    from fidopt_server.doctor import examine
    from fidopt_server.settings import load_settings

    healthy = True
    for part, finding in examine(load_settings(), gpu_ids(gpu)):
        print(f"{finding.level:<8}{part:<10}{finding.text}", flush=True)
        healthy &= finding.level != "FAILED"
    if not healthy:
        raise typer.Exit(1)
