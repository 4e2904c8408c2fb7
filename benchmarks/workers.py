"""Measures the queue's cost for a case, four workers against one, a takeover, and pages beside a long queue.

python benchmarks/workers.py [overhead] [speedup] [takeover] [crowd]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import docker

from fidopt.contracts.runs import Limits
from fidopt.pipeline.algorithms import Algorithm
from fidopt.pipeline.cases import open_cases
from fidopt.pipeline.run import run_case
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.database.tables import CaseRun, Job, JobState
from fidopt_server.queue.jobs import enqueue_many
from tests.support.containers import Images
from tests.support.servers import Server
from tests.support.services import Postgres
from tests.support.shifters import SCRIPT, Shifter, host_phases, rows_of, submit_method
from tests.support.waiting import wait_for

CASES = 60
TARGET = "trial/pairs"


@contextmanager
def site_with(workers: int, runtime: str, database: str | None) -> Iterator[Server]:
    env = {"FIDOPT_DATABASE_URL": database} if database else {}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Server(Path(folder), runtime, env, ["--no-worker"])) as server,
    ):
        host_phases(server, {"pairs": {}}, cases=CASES)
        server.team = server.token("team-a")
        server.workers = [server.add_worker() for _ in range(workers)]
        server.start()
        server.wait_for_workers(workers)
        yield server


def seconds_for_cases(server: Server, submission_id: str) -> float:
    """From the start of the first case to the end of the last."""
    while server.submission(submission_id).cases_done < CASES:
        time.sleep(1)
    jobs = rows_of(server, Job, submission_id, kind="case")
    return (max(job.finished_at for job in jobs) - min(job.started_at for job in jobs)).total_seconds()


def bare_seconds(server: Server, image: str) -> float:
    """The same cases through the same sandbox, with no queue."""
    cache = server.site.settings.scratch_folder / "cache"
    cases = open_cases(next(cache.glob("cases-*/")))
    algorithm, sandbox = Algorithm(Program(image), model=next(cache.glob("unpacked-*/"))), choose_sandbox()
    started = time.monotonic()
    for case_id in cases.ids:
        assert not run_case(sandbox, algorithm, cases, case_id, server.folder / case_id, Limits(memory_mb=256)).failure
    return time.monotonic() - started


def overhead(postgres: Postgres) -> Iterator[str]:
    images = Images(docker.from_env())
    try:
        image = images.python(SCRIPT)
        for name, database in (("SQLite", None), ("PostgreSQL", postgres.new_database())):
            with site_with(1, "docker", database) as server:
                submission_id = Shifter(server, server.team, image, TARGET).submit()
                queued = seconds_for_cases(server, submission_id) / CASES
                server.wait_until_final(submission_id)
                bare = bare_seconds(server, image) / CASES
            yield f"{name}: {queued:.3f} s a case through the queue, {bare:.3f} s without; adds {queued - bare:.3f} s"
    finally:
        images.remove()


def speedup(postgres: Postgres) -> Iterator[str]:
    seconds = {}
    for workers in (1, 4):
        with site_with(workers, "process", postgres.new_database()) as server:
            seconds[workers] = seconds_for_cases(server, submit_method(server, "team-a", TARGET, sleep=1))
    yield f"{CASES} cases that sleep 1 s: {seconds[1]:.1f} s with one worker, {seconds[4]:.1f} s with four"
    yield f"Four are {seconds[1] / seconds[4]:.2f} times as fast"


def takeover(postgres: Postgres) -> Iterator[str]:
    with site_with(1, "process", postgres.new_database()) as server:
        submission_id = submit_method(server, "team-a", TARGET, sleep=2)
        server.add_worker()
        server.wait_for_workers(2)
        first = server.wait_for_workers(1)[0]
        [job] = wait_for(
            lambda: rows_of(server, Job, submission_id, worker_id=first.id, state=JobState.RUNNING), "a case"
        )
        server.kill(server.workers[0])
        died = time.monotonic()
        wait_for(lambda: rows_of(server, Job, submission_id, id=job.id, attempt=2), "its second attempt")
        yield f"A killed worker's job started on the other after {time.monotonic() - died:.0f} s"
        assert not rows_of(server, CaseRun, submission_id, cause="crashed")


def _page_milliseconds(client: Any, pages: list[str]) -> dict[str, float]:
    def once(page: str) -> float:
        return client.get(page).raise_for_status().elapsed.total_seconds() * 1000

    return {page: statistics.quantiles([once(page) for _ in range(100)], n=20)[-1] for page in pages}


def crowd(postgres: Postgres) -> Iterator[str]:
    for name, database in (("SQLite", None), ("PostgreSQL", postgres.new_database())):
        with site_with(1, "process", database) as server:
            submission_id = submit_method(server, "team-a", TARGET, misdeed="hang")
            wait_for(lambda server=server, id_=submission_id: server.submission(id_).state == "running", "a case")
            client = server.client(server.token("admin", admin=True))
            pages = ["/", f"/c/{TARGET}", f"/submissions/{submission_id}", "/queue"]
            before, started = _page_milliseconds(client, pages), time.monotonic()
            with server.site.writing() as session:
                needs = {"party": "crowd", "gpu": False, "containers": False, "memory_mb": 256, "seconds": 60}
                enqueue_many(session, "case", list(map(str, range(10_000))), submission_id=submission_id, **needs)
            yield f"{name}: queueing 10,000 cases took {time.monotonic() - started:.2f} s"
            for page, after in _page_milliseconds(client, pages).items():
                yield f"  {page[:13]:<14} 95th percentile: {before[page]:.0f} ms before, {after:.0f} ms after"


if __name__ == "__main__":
    with closing(Postgres()) as service:
        for measure in (overhead, speedup, takeover, crowd):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                for line in measure(service):
                    print(line, flush=True)
