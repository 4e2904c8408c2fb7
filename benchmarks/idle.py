"""The share of a core that an idle server and an idle worker use, and how soon that worker starts a job.

python -m benchmarks.idle [--postgres]
"""

import random
import statistics
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from pathlib import Path

import psutil

from fidopt_server.database.tables import Job
from fidopt_server.queue.jobs import enqueue
from tests.support.servers import Server
from tests.support.services import Postgres
from tests.support.shifters import host_phases
from tests.support.waiting import wait_for

SECONDS, JOBS = 30, 20


def cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def seconds_until_started(server: Server) -> float:
    """Of a job that has nothing to do."""
    time.sleep(random.uniform(0.5, 1.5))
    with server.site.writing() as session:
        job = enqueue(session, "draw", "0", seconds=1)

    def started() -> Job | None:
        with server.site.writing() as session:
            found = session.get_one(Job, job.id)
            if found.started_at:
                found.state = "cancelled"
        return found if found.started_at else None

    time.sleep(0.4)
    return (wait_for(started, "the job").started_at - job.created_at).total_seconds()


def measure(env: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Server(Path(folder), env=env)) as server:
        server.arguments = ["--no-worker"]
        host_phases(server, {"test": {}})
        server.start()
        processes = {"server": psutil.Process(server.process.pid), "worker": psutil.Process(server.add_worker().pid)}
        server.wait_for_workers(1)
        time.sleep(5)
        before = {name: cpu_seconds(each) for name, each in processes.items()}
        time.sleep(SECONDS)
        for name, each in processes.items():
            print(f"An idle {name}: {100 * (cpu_seconds(each) - before[name]) / SECONDS:.1f} % of a core")
        waits = [seconds_until_started(server) for _ in range(JOBS)]
        print(f"A job starts {statistics.median(waits) * 1000:.0f} ms after it is queued, at the median")


if __name__ == "__main__":
    with closing(Postgres()) if "--postgres" in sys.argv else nullcontext() as postgres:
        measure({"FIDOPT_DATABASE_URL": postgres.new_database()} if postgres else {})
