"""How soon `make demo` answers and is complete in a new clone, with empty caches: `python -m benchmarks.demo`."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx

from fidopt_server.demo import COMPLETE
from tests.support.waiting import free_port, wait_for


def answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=60).is_success
    return False


def main(folder: Path) -> None:
    subprocess.run(["git", "clone", "--quiet", Path(__file__).parent.parent, folder / "clone"], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("FIDOPT_")}
    env |= {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_DATA_HOME": str(folder / "data")}
    port, started = free_port(), time.monotonic()
    command = ["make", "--silent", "demo", f"ARGS=--port={port}"]
    with subprocess.Popen(
        command, cwd=folder / "clone", env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as make:
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}"), "the site", 600)
            print(f"The site answers on port {port} after {time.monotonic() - started:.0f} s.", flush=True)
            assert any(COMPLETE in line for line in make.stdout)
            print(f"Its boards are complete after {time.monotonic() - started:.0f} s.", flush=True)
        finally:
            os.killpg(make.pid, signal.SIGTERM)
            make.stdout.read()  # It ends when the demo has.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
