"""Damaged files and small disks. The tests run a real worker's jobs one by one, in their own process."""

import os
from contextlib import closing

import pytest
from sqlalchemy import select

from fidopt.contracts.errors import Refusal
from fidopt_server import doctor
from fidopt_server.database.base import new_id, now
from fidopt_server.database.tables import UNFINISHED, CaseRun, CaseSetVersion, Job, Result, Worker
from fidopt_server.queue.attempts import MOST_SETBACKS
from fidopt_server.site import Site
from fidopt_server.work.executor import Executor
from fidopt_server.work.fitness import Fitness
from fidopt_server.work.storage import check_stored_files, replace_damaged_files
from tests.operations.test_stored_files import change_one_byte
from tests.support.challenges import settle
from tests.support.servers import Server
from tests.support.services import small_disk
from tests.support.shifters import host_phases, rows_of, submit_method, true_error

SHIFT = (1.5, -2.0, 2.5)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Server(tmp_path, env={"FIDOPT_MIN_FREE_GB": 0.28})) as server, server.environment():
        server.phase = host_phases(server, {"pairs": {}}, cases=2)["pairs"]
        server.token("team-a")
        yield server


def add_worker(server, name, scratch=None):
    scratch = scratch or server.folder / name
    (folder := scratch / "attempts").mkdir(parents=True)
    site = Site(server.site.settings.model_copy(update={"scratch": scratch}))
    worker = Worker(id=new_id(), name=name, runtime="process", memory_mb=4096, hardware="", seen_at=now())
    with site.writing() as session:
        session.add(worker)
    return Executor(site, worker, Fitness(site, worker.id, folder, None), folder)


def next_job(server):
    with server.site.reading() as session:
        return session.scalar(select(Job).where(Job.state.in_(UNFINISHED)).order_by(Job.id).limit(1))


def work(server, worker, *, until=None, most=30):
    """Offers it the jobs in their order, with no delay, up to the first of the kind `until`."""
    for _ in range(most):
        if (job := next_job(server)) is None or job.kind == until:
            return job
        worker.run(job.id, job.ticket)
    return next_job(server)


def submit(server):
    return submit_method(server, "team-a", "trial/pairs", shift=SHIFT)


def stored_cases(server):
    with server.site.reading() as session:
        return server.site.files.folder / session.get_one(CaseSetVersion, server.phase.edition.case_set_id).key


def error_of(server, submission):
    [result] = rows_of(server, Result, submission)
    return result.metrics["aggregates"]["tre"]["mean"]


def test_nothing_damaged_is_scored_and_all_of_it_is_made_again(server):
    submission, first, second = submit(server), add_worker(server, "first"), add_worker(server, "second")
    work(server, first, until="accept")
    (server.site.files.folder / rows_of(server, CaseRun, submission)[0].output_key).unlink()
    work(server, first, until="score")
    change_one_byte(server.site.files.folder / rows_of(server, CaseRun, submission)[1].accepted_key, "DVF")
    work(server, first, until="case")
    work(server, first, until="accept")

    # `accept` needs no cases, so the damage is met by `score`, which waits for as long as the import takes.
    change_one_byte(stored_cases(server), "moving_landmarks.csv")
    waiting = work(server, second, most=2 * MOST_SETBACKS)
    assert (waiting.kind, waiting.setbacks) == ("score", 0) and "being imported again" in waiting.problem
    assert not list(second.fitness.cache.folder.glob("cases-*/"))
    replace_damaged_files(server.site)
    settle(server.site)

    # The other worker still has the cases, but they have changed on its own disk.
    next(first.fitness.cache.folder.glob("cases-*/*/truth/fixed_landmarks.csv")).write_text("0,0,0\n" * 5)
    assert work(server, first) is None
    assert error_of(server, submission) == pytest.approx(true_error(SHIFT))
    assert len(rows_of(server, Job, submission, kind="case")) == 4 and server.submission(submission).cases_done == 2


def test_doctor_notices_a_lost_case_set_which_comes_back_only_from_a_sound_corpus(server):
    stored_cases(server).unlink()
    truth = next((server.folder / "data").glob("pairs/*/truth/moving_landmarks.csv"))
    sound = truth.read_bytes()
    truth.write_bytes(truth.with_name("fixed_landmarks.csv").read_bytes())
    with pytest.raises(Refusal, match=f"{stored_cases(server).name} is missing"):
        doctor._storage(server.site.settings)
    replace_damaged_files(server.site)
    settle(server.site)
    submission = submit(server)
    assert work(server, add_worker(server, "worker")) is None
    assert server.submission(submission).fault == "platform"
    assert "is missing" in rows_of(server, Job, submission, state="failed")[0].problem

    truth.write_bytes(sound)
    check_stored_files(server.site)
    settle(server.site)
    assert stored_cases(server).exists() and doctor._storage(server.site.settings).level == "ok"


def test_a_job_too_large_for_a_disk_goes_to_another_worker_or_ends_with_its_cause(server):
    def fill_the_disk():
        submission = submit(server)
        folder = server.folder / "methods" / server.submission(submission).name
        (folder / "run.sh").write_text(f"head -c 60M /dev/zero > $FIDOPT_OUTPUT/x; {(folder / 'run.sh').read_text()}")
        return submission

    with small_disk(server.folder / "small", 300) as scratch:
        small, submission = add_worker(server, "small", scratch), fill_the_disk()
        assert work(server, small, most=10) is None
        [job] = rows_of(server, Job, submission, state="failed")
        assert (job.attempt, server.submission(submission).fault) == (MOST_SETBACKS, "platform")
        assert "does not fit the disk of the worker small" in job.problem

        large, submission = add_worker(server, "large"), fill_the_disk()
        job = work(server, small, most=20)
        assert (job.kind, job.attempt, job.setbacks) == ("case", 1, 0)
        assert work(server, large, until="accept")
        assert [run.cause for run in rows_of(server, CaseRun, submission)] == [None, None]


def test_cases_that_cannot_fit_are_not_fetched(server):
    with small_disk(server.folder / "small", 300) as scratch:
        small, submission = add_worker(server, "small", scratch), submit(server)
        work(server, small, until="case")
        room = os.statvfs(scratch)
        (scratch / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - 280_020_000))
        assert work(server, small) is None
    assert "FIDOPT_MIN_FREE_GB keeps 0.28 GB" in rows_of(server, Job, submission, state="failed")[0].problem
