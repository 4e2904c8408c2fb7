"""Every state ends. No worker runs here: the tests take its steps, on both databases."""

from contextlib import closing
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from fidopt.contracts.errors import Refusal
from fidopt_server.database.base import now
from fidopt_server.database.schema import all_tables, upgrade_schema
from fidopt_server.database.tables import Job, JobState, Worker
from fidopt_server.queue import attempts
from fidopt_server.queue.jobs import workflow_id
from fidopt_server.site import delete_discarded_files
from fidopt_server.work.executor import Buried, Executor
from fidopt_server.work.kinds import KINDS
from tests.support.servers import Server
from tests.support.shifters import host_phases, rows_of, submit_method


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    env = (
        {"FIDOPT_DATABASE_URL": request.getfixturevalue("postgres").new_database()}
        if request.param == "postgres"
        else {}
    )
    with closing(Server(tmp_path_factory.mktemp("deadlines"), env=env)) as server:
        host_phases(server, {"pairs": {}}, cases=1)
        server.token("team-a")
        yield server


@pytest.fixture
def job(server):
    [job] = rows_of(server, Job, submit_method(server, "team-a", "trial/pairs"))
    return job


def reread(server, job):
    with server.site.reading() as session:
        return session.get_one(Job, job.id)


def begin(server, job, worker_id="nobody"):
    with server.site.writing() as session:
        attempts.begin_attempt(session, job := attempts.lock_job(session, job.id), KINDS, worker_id)
    return job


def pass_deadline(server, job):
    with server.site.writing() as session:
        session.get_one(Job, job.id).deadline = now() - timedelta(seconds=1)
    attempts.end_overdue_jobs(server.site, KINDS)


def add_worker(server, name, silent_seconds=0):
    seen_at = now() - timedelta(seconds=silent_seconds)
    worker = Worker(id=name, name=name, runtime="process", memory_mb=1024, hardware="", seen_at=seen_at)
    with server.site.writing() as session:
        session.add(worker)
    return worker


def test_a_job_that_waits_too_long_fails_as_our_fault(server, job):
    pass_deadline(server, job)

    submission = server.submission(job.submission_id)
    assert (submission.state, submission.fault) == ("failed", "platform")
    assert "waited too long" in reread(server, job).problem


def test_an_overdue_attempt_is_retried_and_at_last_fails_as_our_fault(server, job):
    states = []
    for _ in range(attempts.MOST_SETBACKS):
        pass_deadline(server, begin(server, job))
        states.append(reread(server, job).state)

    assert states == [JobState.QUEUED] * (attempts.MOST_SETBACKS - 1) + [JobState.FAILED]
    assert server.submission(job.submission_id).fault == "platform"


def test_the_late_report_of_a_superseded_attempt_is_discarded_with_its_files(server, job, tmp_path):
    slow = begin(server, job, add_worker(server, "slow").id)
    pass_deadline(server, job)
    begin(server, job, "quick")
    delete_discarded_files(server.site)
    server.site.files.put(f"jobs/{job.id}/1/late", b"late")

    Executor(server.site, Worker(id="slow"), None, tmp_path).report(slow, lambda *_: pytest.fail("It was recorded."))

    delete_discarded_files(server.site)
    assert (reread(server, job).state, reread(server, job).worker_id) == (JobState.RUNNING, "quick")
    assert list(server.site.files.keys(f"jobs/{job.id}/")) == []


def test_a_silent_worker_loses_its_job_unless_the_watcher_was_away_too(server, job, tmp_path, monkeypatch):
    held = begin(server, job, add_worker(server, "silent", silent_seconds=100).id)
    clock = iter([0, 100, *range(101, 120)])
    monkeypatch.setattr(attempts, "monotonic", lambda: next(clock))
    watch = attempts.LeaseWatch(KINDS)

    watch.bury_silent_workers(server.site)
    assert reread(server, job).state is JobState.RUNNING
    for _ in range(15):
        watch.bury_silent_workers(server.site)
    assert reread(server, job).state is JobState.QUEUED
    with pytest.raises(Buried):
        Executor(server.site, Worker(id="silent"), None, tmp_path).report(
            held, lambda *_: pytest.fail("It was recorded.")
        )


def test_a_job_whose_workflow_is_lost_is_queued_again(server, job):
    attempts.replace_lost_tickets(server.site)
    assert reread(server, job).ticket == 1

    server.site.queue.delete_workflow(workflow_id(job.id, 1))
    attempts.replace_lost_tickets(server.site)
    assert server.site.queue.retrieve_workflow(workflow_id(job.id, 2)).get_status().status == "ENQUEUED"


def test_ended_workflows_are_forgotten_after_an_hour(server, job, monkeypatch):
    [waiting] = rows_of(server, Job, submit_method(server, "team-a", "trial/pairs"))
    ids = [workflow_id(job.id, 1), workflow_id(waiting.id, 1)]
    server.site.queue.cancel_workflow(ids[0])
    monkeypatch.setattr(attempts, "now", lambda: now() + timedelta(hours=2))

    attempts.forget_ended_workflows(server.site)
    assert [flow.workflow_id for flow in server.site.queue.list_workflows(workflow_ids=ids)] == ids[1:]


def test_the_migrations_make_the_tables_that_the_code_expects(server):
    tables = all_tables()
    options = {"include_name": lambda name, kind, _: kind != "table" or name in tables.tables, "compare_type": False}
    with server.site.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables) == []


def test_a_database_of_a_later_release_is_refused(server):
    with server.site.writing() as session:
        ours = session.scalar(text("SELECT version_num FROM alembic_version"))
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refusal, match="a later fidopt wrote"):
        upgrade_schema(server.site.engine)
    with server.site.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = :ours"), {"ours": ours})
