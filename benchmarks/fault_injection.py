"""A server and two workers on PostgreSQL and S3, and the faults that `faults.py` makes in them."""

import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import obstore
from sqlalchemy import func, select

from fidopt_server.database.tables import (
    CaseRun,
    CaseSetVersion,
    Chunk,
    Job,
    Need,
    Submission,
)
from fidopt_server.uploads.stored import IS_HELD
from fidopt_server.work.fitness import Cache
from tests.support.relays import relay_to, relay_to_engine
from tests.support.servers import Server
from tests.support.services import S3, Postgres, signal_tree, small_disk
from tests.support.shifters import host_phases
from tests.support.waiting import wait_for

CASES = 2
LEASE_SECONDS = 6
NO_QUOTA = {"limit": 10_000, "attempts": 10_000}
CRASHES = [(action, victim) for action in ("kill", "freeze") for victim in ("worker", "database", "server")]
OUTAGES = [("cut off", "engine"), ("cut off", "file store"), ("fill", "disk")]
DAMAGE = [(action, file) for action in ("change", "delete") for file in ("case set", "output", "upload")]
FAULTS = CRASHES + OUTAGES + DAMAGE
IS_OPEN = Submission.state.in_(["queued", "running", "scoring"])


@dataclass
class Cluster:
    server: Server
    postgres: Postgres
    relays: dict[str, Any]
    workers: list[Any] = field(default_factory=list)
    damaged_uploads: set[str] = field(default_factory=set)

    def home(self, number: int) -> Path:
        return self.server.folder / f"worker-{number}"

    def start_worker(self, number: int) -> Any:
        """Each has folders of its own, as on a machine of its own."""
        home, engine = self.home(number), f"unix://{self.relays['engine'].server_address}"
        env = {"FIDOPT_SERVER": home, "FIDOPT_DATA": home, "FIDOPT_MACHINE": home.name, "DOCKER_HOST": engine}
        return self.server.add_worker(env=env)

    def disturb(self, action: str, victim: str, chance: random.Random) -> bool:
        """False when there was no such file to damage."""
        number, seconds = chance.randrange(2), chance.uniform(0.2, 1.8) * LEASE_SECONDS
        processes = {"worker": self.workers[number], "server": self.server.process, "database": self.postgres.process}
        if (action, victim) in DAMAGE:
            return self._damage(action, victim, chance)
        if action == "fill":
            _fill_disk(self.home(number) / "filler", seconds)
        elif action == "cut off":
            self.relays[victim].go_down()
            time.sleep(seconds)
            self.relays[victim].is_down = False
        elif action == "freeze":
            signal_tree(processes[victim], signal.SIGSTOP)
            time.sleep(seconds)
            signal_tree(processes[victim], signal.SIGCONT)
        elif victim == "database":
            self.postgres.kill()
            time.sleep(seconds / 3)
            self.postgres.start()
        else:
            self.server.kill(processes[victim])
            time.sleep(seconds / 3)
            if victim == "server":
                self.server.start()
            else:
                self.workers[number] = self.start_worker(number)
        return True

    def _damage(self, action: str, victim: str, chance: random.Random) -> bool:
        """It takes a file that a job has yet to read."""
        is_new = IS_OPEN & ~select(Job.id).where(Job.submission_id == Submission.id, Job.attempt > 0).exists()
        chunks = select(Chunk.key).join(Need, IS_HELD)
        uploads = func.coalesce(Submission.model_upload_id, Submission.upload_id)
        candidates = {
            "case set": select(CaseSetVersion.key).where(~CaseSetVersion.simulated),
            "output": select(func.coalesce(CaseRun.accepted_key, CaseRun.output_key)).join(Submission).where(IS_OPEN),
            "upload": chunks.join(Submission, uploads == Need.upload_id).where(is_new),
        }[victim]
        store = self.server.site.files.store

        def strike() -> str | None:
            with self.server.site.reading() as session:
                keys = sorted(filter(None, session.scalars(candidates)))
            with suppress(FileNotFoundError, IndexError):
                content = bytearray(obstore.get(store, key := chance.choice(keys)).bytes())
                content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
                obstore.put(store, key, bytes(content)) if action == "change" else obstore.delete(store, key)
                return key
            return None

        try:
            key = wait_for(strike, "a file to damage", 30)
        except AssertionError:
            return False
        if victim == "upload":
            self.damaged_uploads.add(key)
        if victim == "case set":
            for number in range(2):
                _evict_cases(Cache(self.home(number) / "scratch" / "cache", lambda _: None))
        return True

    def count(self, table: Any, *conditions: Any) -> int:
        return count_rows(self.server, table, *conditions)


def _evict_cases(cache: Cache) -> None:
    """So that a worker has to fetch them again."""
    for entry in cache.folder.glob("cases-*/"):
        with suppress(FileNotFoundError):
            os.utime(entry, (0, 0))
    cache.evict_until(lambda idle_seconds: idle_seconds < 10**9)


def _fill_disk(filler: Path, seconds: float) -> None:
    assert filler.parent.is_mount(), "Only a disk that the benchmark has mounted may be filled."
    with filler.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(1 << 20))
    time.sleep(seconds)
    filler.unlink()


def count_rows(server: Server, table: Any, *conditions: Any) -> int:
    with server.site.reading() as session:
        return session.scalar(select(func.count()).select_from(table).where(*conditions))


@contextmanager
def cluster_of(folder: Path, postgres: Postgres, s3: S3, engine: Any, *, disks: bool = False) -> Iterator[Cluster]:
    with ExitStack() as stack:
        relays = {
            "engine": stack.enter_context(relay_to_engine(engine)),
            "file store": stack.enter_context(relay_to(s3.endpoint)),
        }
        env = {"FIDOPT_DATABASE_URL": postgres.new_database(), "FIDOPT_LEASE_SECONDS": LEASE_SECONDS, **s3.new_bucket()}
        env |= {"FIDOPT_S3_ENDPOINT": relays["file store"].url, "FIDOPT_MIN_FREE_GB": 0.3}
        for number in range(2 * disks):
            stack.enter_context(small_disk(folder / f"worker-{number}", 1024))
        server = stack.enter_context(closing(Server(folder, "docker", env, ["--no-worker"])))
        host_phases(server, {"pairs": {"accepts": "both", "submission": NO_QUOTA}}, cases=CASES)
        cluster = Cluster(server, postgres, relays)
        cluster.workers = [cluster.start_worker(number) for number in range(2)]
        server.start()
        server.wait_for_workers(2)
        yield cluster
