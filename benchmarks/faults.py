"""Sends submissions through two workers on PostgreSQL and S3 while each part fails in turn, and restores a backup.

python -m benchmarks.faults [--submissions 1000] [--faults 200]

It starts its own database, store and workers, and cuts only its own relay to the Docker engine. It needs root, to
mount the workers' small disks.
"""

import argparse
import itertools
import os
import random
import signal
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker
import obstore
from sqlalchemy import func, select

from fidopt.client.connection import Connection
from fidopt.client.images import begin_image
from fidopt.client.uploading import upload_path
from fidopt.contracts.uploads import UploadKind
from fidopt_server.database.tables import (
    UNFINISHED,
    CaseRun,
    CaseSetVersion,
    Charge,
    Chunk,
    Job,
    Need,
    Result,
    StoredFile,
    Submission,
    Worker,
)
from fidopt_server.uploads.stored import IS_HELD
from fidopt_server.work.fitness import Cache
from fidopt_server.work.storage import read_for_damage
from tests.support.commands import fidopt
from tests.support.containers import Images
from tests.support.relays import relay_to, relay_to_engine
from tests.support.servers import Server
from tests.support.services import S3, Postgres, signal_tree, small_disk
from tests.support.shifters import SCRIPT, Shifter, host_phases, submit_fields, submit_predictions, true_error
from tests.support.waiting import wait_for

CASES = 2
LEASE_SECONDS = 6
TARGET = "trial/pairs"
NO_QUOTA = {"limit": 10_000, "attempts": 10_000}
SHIFTS = [(3.0, -2.0, 2.5), (1.5, -2.0, 2.5), (3.0, 0.0, 0.0), (0.5, 0.25, 1.0)]
CRASHES = [(action, victim) for action in ("kill", "freeze") for victim in ("worker", "database", "server")]
OUTAGES = [("cut off", "engine"), ("cut off", "file store"), ("fill", "disk")]
DAMAGE = [(action, file) for action in ("change", "delete") for file in ("case set", "output", "upload")]
FAULTS = CRASHES + OUTAGES + DAMAGE
TABLES = "tables/numbers"
TRUE_NUMBER = 7
EVALUATOR = """
import json
truth = float(open("/opt/ml/input/data/ground_truth/number.txt").read())
error = float(open("/input/predictions.csv").read().split()[-1]) - truth
json.dump({"aggregates": {"error": error}}, open("/output/metrics.json", "w"))
"""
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
        return _count(self.server, table, *conditions)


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


def _count(server: Server, table: Any, *conditions: Any) -> int:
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


def _host_tables(server: Server, admin: Connection, evaluator: str) -> None:
    """A phase whose own evaluator scores a table. That takes one container, a fifth of the work of an algorithm."""
    with tempfile.TemporaryDirectory() as scratch:
        (number := Path(scratch, "number.txt")).write_text(str(TRUE_NUMBER))
        with tarfile.open(truth := Path(scratch, "truth.tar.gz"), "w:gz") as archive:
            archive.add(number, number.name)
        (layers := Path(scratch, "image")).mkdir()
        uploads = {
            "truth": upload_path(admin, UploadKind.TRUTH, truth),
            "evaluator": begin_image(admin, UploadKind.EVALUATOR, evaluator, layers).finish(),
        }
    phase = {"slug": "numbers", "title": "Numbers", "accepts": "predictions", "submission": NO_QUOTA}
    phase["evaluator"] = {"image": "evaluator.tar", "truth": truth.name, "resources": {"memory_gb": 0.25}}
    phase["scoring"] = {"score": {"title": "Error", "path": "aggregates.error", "order": "asc"}}
    settings = {"slug": "tables", "title": "Tables", "phases": [phase]}
    admin.request("PUT", "/challenges/tables", json={"settings": settings, "uploads": {"numbers": uploads}})
    server.wait_until_open(TABLES, 900)


def _submit_table(connection: Connection, number: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        (table := Path(scratch, "answer.csv")).write_text(f"answer\n{number}\n")
        return submit_predictions(connection, TABLES, table)


def _scores(server: Server, submission_id: str) -> list[dict[str, Any]]:
    with server.site.reading() as session:
        results = session.scalars(select(Result.metrics).filter_by(submission_id=submission_id))
        return [metrics["aggregates"] for metrics in results]


def _lost_its_upload(cluster: Cluster, server: Server, submission_id: str) -> bool:
    """The only copy of an upload cannot be made again, so its submission must fail as our fault and say why."""
    with server.site.reading() as session:
        problems = session.scalars(select(Job.problem).filter_by(submission_id=submission_id, fault="platform")).all()
    return any(key in problem for problem in problems for key in cluster.damaged_uploads)


def _back_up(cluster: Cluster) -> Path:
    """As an admin would, on the running site: a backup fails until what is lost for good has been given up."""
    server, archive = cluster.server, cluster.server.folder / "backup.tar"
    damaged_cases = (StoredFile.key == CaseSetVersion.key, StoredFile.damage.is_not(None))
    for _ in range(5):
        if fidopt("admin", "backup", archive, env=server.env, check=False).returncode == 0:
            fidopt("admin", "verify-backup", archive)
            return archive
        fidopt("admin", "check-files", "--give-up", env=server.env)
        wait_for(lambda: not cluster.count(StoredFile, *damaged_cases), "the cases to be imported again")
    raise AssertionError("No backup could be made.")


def _restore(cluster: Cluster, archive: Path, expected: dict[str, Any]) -> tuple[str, int]:
    """Into SQLite and a folder, where its unfinished submissions then run. Gives its contents and its faults."""
    folder = cluster.server.folder / "restored"
    fidopt("admin", "restore", archive, env={"FIDOPT_SERVER": folder / "server"})
    env = {name: cluster.server.env[name] for name in ("FIDOPT_DATA", "FIDOPT_DEV", "FIDOPT_LEASE_SECONDS")}
    with closing(Server(folder, "docker", env)) as server:
        held = f"{_count(server, Submission)} submissions, {_count(server, Submission, IS_OPEN)} of them unfinished"
        damaged = read_for_damage(server.site)
        server.start()
        wait_for(lambda: not _count(server, Submission, IS_OPEN), "the restored submissions to end", 1800)
        with server.site.reading() as session:
            restored = session.scalars(select(Submission.id)).all()
        wrong = [each for each in restored if _scores(server, each) != expected[each]]
        return held, len(damaged) + sum(not _lost_its_upload(cluster, server, each) for each in wrong)


def trial(
    cluster: Cluster,
    engine: Any,
    image: str,
    *,
    submissions: int,
    faults: int,
    shifts: int = 4,
    evaluator: str | None = None,
    kinds: Sequence[tuple[str, str]] = FAULTS,
    backup: bool = True,
) -> tuple[dict[str, Any], dict[str, int]]:
    """What happened, and the counts that are 0 when nothing went wrong.

    Submissions of containers and of fields take turns. Given the image of `EVALUATOR`, four tables follow each.
    """
    server, chance, numbers = cluster.server, random.Random(0), itertools.count()
    teams = [Shifter(server, server.token(f"team-{letter}", admin=True), image, TARGET) for letter in "ab"]
    undisturbed = {shift: teams[0].submit(shift=shift) for shift in SHIFTS[:shifts]}
    right = {shift: _scores(server, server.wait_until_final(each).id) for shift, each in undisturbed.items()}
    assert all(abs(scores[0]["tre"]["mean"] - true_error(shift)) < 1e-6 for shift, scores in right.items())

    if evaluator:
        _host_tables(server, teams[0].connection, evaluator)
    forms = [each for form in ("container", "fields") for each in [form, *["table"] * (4 if evaluator else 0)]]
    # Each submission's form, and its right scores.
    sent: dict[str, tuple[str, list[dict[str, Any]]]] = {}
    started, allowed, permits, choices = time.monotonic(), 0, threading.Semaphore(0), random.Random(1)

    def submit(form: str) -> None:
        number, team, shift = next(numbers), choices.choice(teams), choices.choice(SHIFTS[:shifts])
        if form == "table":
            sent[_submit_table(team.connection, number)] = form, [{"error": number - TRUE_NUMBER}]
        elif form == "container":
            sent[team.submit(shift=shift, sleep=0.3, say=number)] = form, right[shift]
        else:
            sent[submit_fields(team.connection, TARGET, shift, CASES, mark=number)] = form, right[shift]

    def send() -> None:
        for number in range(submissions):
            permits.acquire()
            submit(forms[number % len(forms)])

    def allow(count: int) -> None:
        nonlocal allowed
        for _ in range(count):
            allowed += 1
            permits.release()

    def wait_for_the_end() -> None:
        with suppress(AssertionError):
            wait_for(lambda: not cluster.count(Job, Job.state.in_(UNFINISHED)), "every job to end", 1200)

    plan, made, archive = [kinds[number % len(kinds)] for number in range(faults)], Counter[str](), None
    chance.shuffle(plan)
    with ThreadPoolExecutor() as beside:
        sending = beside.submit(send)
        try:
            for number, (action, victim) in enumerate(plan):
                # The faults keep pace with the work, so that each finds uploads under way and jobs running.
                while cluster.count(Submission, IS_OPEN) > 10 and time.monotonic() < started + 600 + 600 * number:
                    time.sleep(1)
                allow(-(-(submissions - allowed) // (faults - number)))
                time.sleep(chance.uniform(0.5, 4))
                if backup and number == faults // 2:
                    backing_up = beside.submit(_back_up, cluster)
                    while not backing_up.done():
                        allow(cluster.count(Submission, IS_OPEN) < 4 and allowed < 0.8 * submissions)
                        time.sleep(1)
                    archive = backing_up.result()
                made[f"{action} {victim}"] += cluster.disturb(action, victim, chance)
                print(f"{time.monotonic() - started:.0f} s: {number + 1}. {action} {victim}", file=sys.stderr)
        finally:
            permits.release(submissions)
        sending.result()
    wait_for_the_end()
    without_upload = [each for each in sent if _lost_its_upload(cluster, server, each)]
    for each in without_upload:
        submit(sent[each][0])
    wait_for_the_end()

    def containers() -> list[Any]:
        with server.site.reading() as session:
            workers = set(session.scalars(select(Worker.id)))
        return [each for each in engine.api.containers(all=True) if workers & set(each["Labels"].values())]

    with suppress(AssertionError):
        wait_for(lambda: not containers(), "the containers to go", 5 * LEASE_SECONDS)
    expected = {each: right[shift] for shift, each in undisturbed.items()} | {each: sent[each][1] for each in sent}
    due, every = expected.keys() - without_upload, submissions + shifts
    facts: dict[str, Any] = {
        "submissions": dict(Counter(form for each, (form, _) in sent.items() if each not in without_upload)),
        "faults": made.total(),
        "faults by kind": dict(sorted(made.items())),
        "jobs that ran again": cluster.count(Job, Job.attempt > 1),
        "outputs made again": cluster.count(Job, Job.state == "cancelled", Job.problem.contains("made again")),
        "failed free of charge for a destroyed upload, and sent again": len(without_upload),
        "seconds": round(time.monotonic() - started),
    }
    problems = {
        "stuck": cluster.count(Submission, IS_OPEN),
        "not scored": cluster.count(Submission, Submission.id.in_(due), Submission.state != "scored"),
        "lost or doubled": abs(cluster.count(Submission) - every - len(without_upload)),
        "other scores": sum(_scores(server, each) != expected[each] for each in due),
        "cases not recorded once": abs(
            cluster.count(CaseRun, CaseRun.submission_id.in_(due), CaseRun.cause.is_(None))
            - CASES * (every - facts["submissions"].get("table", 0))
        ),
        "not charged once": abs(cluster.count(Charge, Charge.budget == "scored") - every),
        "containers left": len(containers()),
    }
    if archive:
        print(f"Restoring the backup. So far: {facts | problems}", file=sys.stderr)
        for worker in cluster.workers:
            server.stop(worker)
        facts["backup"], problems["wrong in the restored backup"] = _restore(cluster, archive, expected)
    return facts, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--folder", type=Path, help="Keeps the logs here.")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine = docker.from_env()
        stack.callback((images := Images(engine)).remove)
        postgres, s3 = (stack.enter_context(closing(service())) for service in (Postgres, S3))
        cluster = stack.enter_context(cluster_of(folder, postgres, s3, engine, disks=True))
        size = {"submissions": options.submissions, "faults": options.faults}
        facts, problems = trial(cluster, engine, images.python(SCRIPT), evaluator=images.python(EVALUATOR), **size)
    for name, value in (facts | problems).items():
        print(f"{name}: {value}")
    return any(problems.values())


if __name__ == "__main__":
    sys.exit(main())
