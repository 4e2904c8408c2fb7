"""A worker process, as the supervisor starts it."""

import argparse
import logging
import os
import signal
import sys
import threading

from fidopt.contracts.errors import Refusal
from fidopt_server.logs import log_as_json
from fidopt_server.site import open_site
from fidopt_server.work.worker import run_worker


def _stop_with_supervisor(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--gpu")
    parser.add_argument("--memory-mb", type=int, required=True)
    parser.add_argument("--quiet", action="store_true")
    options = parser.parse_args()
    log_as_json(quiet=options.quiet)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    # The supervisor holds the other end of standard input, which therefore closes however it ends.
    threading.Thread(target=_stop_with_supervisor, args=(stop,), daemon=True).start()
    try:
        run_worker(
            open_site(), runtime=os.environ["FIDOPT_RUNTIME"], gpu=options.gpu, memory_mb=options.memory_mb, stop=stop
        )
    except Exception as error:
        logging.getLogger("fidopt_server.work").error(str(error), exc_info=not isinstance(error, Refusal))
        return 1
    return 0


if __name__ == "__main__":
    # DBOS's threads would keep the process waiting for a job that now belongs to another worker.
    os._exit(main())
