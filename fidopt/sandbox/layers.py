"""How much a container has written outside its output. Docker's own quota for that needs XFS."""

import os
import shutil
from pathlib import Path

from fidopt.contracts.runs import Limits
from fidopt.sandbox import trees
from fidopt.sandbox.engine import Engine
from fidopt.sandbox.watching import DISK_SECONDS, MEGABYTE, Gauge


def layer_gauge(engine: Engine, container: str, storage: Path, limits: Limits) -> Gauge:
    """For a container that has not started. `storage` is on the layers' disk, if we can see that."""
    if upper := _upper_folder(engine, container):
        return Gauge(lambda: trees.size_of(upper), DISK_SECONDS)
    free = _free(storage)

    def measure() -> int | None:
        # Some storage drivers walk the whole image to answer, so the engine is asked only when there is a reason.
        if free and free - _free(storage) < limits.scratch_mb * MEGABYTE / 2:
            return None
        address = f"{engine.base_url}/v{engine.api_version}/containers/{container}/json"
        answer = engine.get(address, params={"size": "true"}, timeout=engine.timeout)
        return answer.json().get("SizeRw") if answer.ok else None

    return Gauge(measure, 1, remote=True)


def _upper_folder(engine: Engine, container: str) -> Path | None:
    """The layer itself, which only root on the engine's machine can read."""
    upper = ((engine.inspect_container(container).get("GraphDriver") or {}).get("Data") or {}).get("UpperDir")
    return Path(upper) if upper and os.access(upper, os.R_OK) else None


def _free(storage: Path) -> int:
    return shutil.disk_usage(storage).free if storage.exists() else 0
