"""Sends submissions through two workers on PostgreSQL and S3 while each part fails in turn, and restores a backup.

python -m benchmarks.faults [--submissions 1000] [--faults 200]

It starts its own database, store and workers, and cuts only its own relay to the Docker engine. It needs root, to
mount the workers' small disks.
"""

import argparse
import itertools
import random
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import docker
from sqlalchemy import select

from benchmarks.fault_injection import CASES, FAULTS, IS_OPEN, LEASE_SECONDS, NO_QUOTA, Cluster, cluster_of, count_rows
from fidopt.client.connection import Connection
from fidopt.client.images import begin_image
from fidopt.client.uploading import upload_path
from fidopt.contracts.uploads import UploadKind
from fidopt_server.database.tables import (
    UNFINISHED,
    CaseRun,
    CaseSetVersion,
    Charge,
    Job,
    Result,
    StoredFile,
    Submission,
    Worker,
)
from fidopt_server.work.storage import read_for_damage
from tests.support.commands import fidopt
from tests.support.containers import Images
from tests.support.servers import Server
from tests.support.services import S3, Postgres
from tests.support.shifters import SCRIPT, Shifter, submit_fields, submit_predictions, true_error
from tests.support.waiting import wait_for

TARGET = "trial/pairs"
SHIFTS = [(3.0, -2.0, 2.5), (1.5, -2.0, 2.5), (3.0, 0.0, 0.0), (0.5, 0.25, 1.0)]
TABLES = "tables/numbers"
TRUE_NUMBER = 7
EVALUATOR = """
import json
truth = float(open("/opt/ml/input/data/ground_truth/number.txt").read())
error = float(open("/input/predictions.csv").read().split()[-1]) - truth
json.dump({"aggregates": {"error": error}}, open("/output/metrics.json", "w"))
"""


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
        unfinished = count_rows(server, Submission, IS_OPEN)
        held = f"{count_rows(server, Submission)} submissions, {unfinished} of them unfinished"
        damaged = read_for_damage(server.site)
        server.start()
        wait_for(lambda: not count_rows(server, Submission, IS_OPEN), "the restored submissions to end", 1800)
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
                # A file that is still missing cannot be damaged again, so another fault takes that one's place.
                while not cluster.disturb(action, victim, chance):
                    action, victim = chance.choice(kinds)
                made[f"{action} {victim}"] += 1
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
