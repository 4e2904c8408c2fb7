"""Sends containers through two workers on PostgreSQL and S3, while each part is killed or frozen in turn.

python benchmarks/faults.py [--submissions 200] [--faults 50]
"""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker
from sqlalchemy import func, select

from fidopt_server.database.tables import UNFINISHED, CaseRun, Charge, Job, Result, Submission, Worker
from tests.support.containers import Images
from tests.support.servers import Server
from tests.support.services import S3, Postgres, signal_tree
from tests.support.shifters import SCRIPT, Shifter, host_phases, true_error
from tests.support.waiting import wait_for

CASES = 2
LEASE_SECONDS = 6
SHIFTS = [(3.0, -2.0, 2.5), (1.5, -2.0, 2.5), (3.0, 0.0, 0.0), (0.5, 0.25, 1.0)]
FAULTS = [(action, victim) for action in ("kill", "freeze") for victim in ("worker", "database", "server")]


@dataclass
class Cluster:
    server: Server
    postgres: Postgres
    workers: list[Any] = field(default_factory=list)

    def start_worker(self, number: int) -> Any:
        """Each has folders of its own, as on a machine of its own."""
        home = self.server.folder / f"worker-{number}"
        return self.server.add_worker(env={"FIDOPT_SERVER": home, "FIDOPT_DATA": home, "FIDOPT_MACHINE": home.name})

    def disturb(self, action: str, victim: str, chance: random.Random) -> None:
        number, seconds = chance.randrange(2), chance.uniform(0.2, 1.8) * LEASE_SECONDS
        process = {"worker": self.workers[number], "server": self.server.process, "database": self.postgres.process}[
            victim
        ]
        if action == "freeze":
            signal_tree(process, signal.SIGSTOP)
            time.sleep(seconds)
            signal_tree(process, signal.SIGCONT)
        elif victim == "database":
            self.postgres.kill()
            time.sleep(seconds / 3)
            self.postgres.start()
        else:
            self.server.kill(process)
            time.sleep(seconds / 3)
            if victim == "server":
                self.server.start()
            else:
                self.workers[number] = self.start_worker(number)

    def count(self, table: Any, *conditions: Any) -> int:
        with self.server.site.reading() as session:
            return session.scalar(select(func.count()).select_from(table).where(*conditions))


@contextmanager
def cluster_of(folder: Path, postgres: Postgres, s3: S3) -> Iterator[Cluster]:
    env = {"FIDOPT_DATABASE_URL": postgres.new_database(), "FIDOPT_LEASE_SECONDS": LEASE_SECONDS, **s3.new_bucket()}
    with closing(Server(folder, "docker", env, ["--no-worker"])) as server:
        host_phases(server, {"pairs": {}}, cases=CASES)
        cluster = Cluster(server, postgres)
        cluster.workers = [cluster.start_worker(number) for number in range(2)]
        server.start()
        server.wait_for_workers(2)
        yield cluster


def _scores(cluster: Cluster, submission_id: str) -> list[dict[str, Any]]:
    with cluster.server.site.reading() as session:
        results = session.scalars(select(Result.metrics).filter_by(submission_id=submission_id))
        return [metrics["aggregates"] for metrics in results]


def trial(
    cluster: Cluster, engine: Any, image: str, *, submissions: int, faults: int, shifts: int = 4
) -> dict[str, Any]:
    """The figures of the run. All but the first four are 0 when the promise is kept."""
    server, chance = cluster.server, random.Random(0)
    teams = [Shifter(server, server.token(f"team-{letter}"), image, "trial/pairs") for letter in "ab"]
    undisturbed = {shift: teams[0].submit(shift=shift) for shift in SHIFTS[:shifts]}
    expected = {shift: _scores(cluster, server.wait_until_final(each).id) for shift, each in undisturbed.items()}
    assert all(abs(scores[0]["tre"]["mean"] - true_error(shift)) < 1e-6 for shift, scores in expected.items())

    started, sent, permits = time.monotonic(), {}, threading.Semaphore(0)

    def send() -> None:
        for number in range(submissions):
            permits.acquire()
            shift = SHIFTS[number % shifts]
            sent[teams[number % 2].submit(shift=shift, sleep=0.3)] = shift

    plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
    chance.shuffle(plan)
    with ThreadPoolExecutor() as beside:
        sending = beside.submit(send)
        try:
            for action, victim in plan:
                # Uploads go on during the faults, and no fault finds the queue long empty.
                permits.release(-(-submissions // faults))
                time.sleep(chance.uniform(0.5, 8))
                cluster.disturb(action, victim, chance)
        finally:
            permits.release(submissions)
        sending.result()
    wait_for(lambda: not cluster.count(Job, Job.state.in_(UNFINISHED)), "every job to end", 120 + 15 * submissions)

    def containers() -> list[Any]:
        with server.site.reading() as session:
            workers = set(session.scalars(select(Worker.id)))
        return [each for each in engine.api.containers(all=True) if workers & set(each["Labels"].values())]

    with suppress(AssertionError):
        wait_for(lambda: not containers(), "the containers to go", 5 * LEASE_SECONDS)
    every = submissions + shifts
    return {
        "submissions": len(sent),
        "faults": dict(Counter(f"{action} {victim}" for action, victim in plan)),
        "attempts repeated": cluster.count(Job, Job.attempt > 1),
        "seconds": round(time.monotonic() - started),
        "not scored": cluster.count(Submission, Submission.state != "scored"),
        "lost or doubled": abs(cluster.count(Submission) - every),
        "other scores": sum(_scores(cluster, each) != expected[shift] for each, shift in sent.items()),
        "cases not recorded once": abs(cluster.count(CaseRun, CaseRun.cause.is_(None)) - CASES * every),
        "not charged once": abs(cluster.count(Charge, Charge.budget == "scored") - every),
        "containers left": len(containers()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=200)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--folder", type=Path, help="Keeps the log and the workers' folders here.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine = docker.from_env()
        stack.callback((images := Images(engine)).remove)
        postgres, s3 = (stack.enter_context(closing(service())) for service in (Postgres, S3))
        cluster = stack.enter_context(cluster_of(folder, postgres, s3))
        figures = trial(cluster, engine, images.python(SCRIPT), submissions=options.submissions, faults=options.faults)
    for name, value in figures.items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
