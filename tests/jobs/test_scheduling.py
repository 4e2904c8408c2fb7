"""Who gets which job, with workers that run local processes and two declared GPUs."""

import shutil
import subprocess
from contextlib import closing
from itertools import pairwise

import pytest

from fidopt_server.accounts.accounts import account_named
from fidopt_server.database.tables import CaseRun, Job, JobState, Submission
from fidopt_server.queue.workers import live_workers
from fidopt_server.submissions.flow import cancel_submission
from fidopt_server.submissions.status import view_submission
from tests.support.needs import require
from tests.support.servers import Server
from tests.support.shifters import host_phases, rows_of, submit_method
from tests.support.waiting import wait_for

STAND_IN_DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = atoi(getenv("CUDA_VISIBLE_DEVICES")) < 2; return 0; }
"""
CASES = 70
"""More than are offered to the workers at once."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("scheduling"), arguments=["--memory", "1"])) as server:
        phases = {
            "pairs": {},
            "large": {"resources": {"memory_gb": 64}},
            "gpu": {"resources": {"gpu": True, "memory_gb": 1}},
        }
        host_phases(server, phases, cases=CASES)
        server.admin = server.token("admin", admin=True)
        for name in ("team-a", "team-b"):
            server.token(name)
        server.start()
        server.wait_for_workers(1)
        yield server


def waiting_reason(server, submission_id):
    with server.site.reading() as session:
        submission = session.get_one(Submission, submission_id)
        return view_submission(session, submission, account_named(session, "team-a")).waiting_reason


def cancel(server, *submission_ids):
    for submission_id in submission_ids:
        with server.site.writing() as session:
            cancel_submission(session, submission_id)


def test_a_team_that_arrives_behind_anothers_cases_starts_within_a_few(server):
    first = submit_method(server, "team-a", "trial/pairs")
    wait_for(lambda: server.submission(first).cases_done, "the first team's cases")
    ahead = server.submission(first).cases_done
    second = submit_method(server, "team-b", "trial/pairs")

    wait_for(lambda: server.submission(second).cases_done, "the second team's first case")
    # Turns are drawn at random, and the second team needs two: waiting this long has a chance of one in 30,000.
    assert server.submission(first).cases_done - ahead < 20
    cancel(server, second)
    assert server.wait_until_final(first).state == "scored"
    assert len(rows_of(server, CaseRun, first)) == CASES


def test_a_job_that_no_worker_can_run_says_so_to_its_owner_the_organiser_and_the_monitoring(server):
    submission_id = submit_method(server, "team-a", "trial/large")

    reason = wait_for(lambda: waiting_reason(server, submission_id), "a reason")
    assert reason == "No worker has 64 GB of memory: the largest has 1 GB."
    admin = server.client(server.admin)
    assert reason in admin.get("/queue").text
    assert f'fidopt_jobs{{kind="case",state="queued"}} {CASES}.0' in admin.get("/metrics").text
    assert not rows_of(server, Job, submission_id, kind="case", state=JobState.RUNNING)
    cancel(server, submission_id)


def test_gpu_jobs_wait_for_a_working_gpu_and_then_get_one_each(server, tmp_path):
    require(shutil.which("cc"), "a C compiler, for a stand-in of the GPU's driver")
    subprocess.run(
        ["cc", "-shared", "-o", tmp_path / "libcuda.so.1", "-xc", "-"], input=STAND_IN_DRIVER.encode(), check=True
    )
    submission_id = submit_method(server, "team-a", "trial/gpu", device="gpu", sleep=0.2)
    assert "No worker has a GPU" in wait_for(lambda: waiting_reason(server, submission_id), "a reason")

    worker = server.add_worker("--slots", "0", "--gpu", "0,1", "--gpu", "7", env={"LD_LIBRARY_PATH": tmp_path})

    def by_gpu():
        found = {}
        for job in rows_of(server, Job, submission_id, kind="case", state=JobState.DONE):
            log = server.site.files.get(f"jobs/{job.id}/{job.attempt}/log.txt").decode()
            found.setdefault(log.split()[1], []).append(job)
        return found if len(found) > 1 and min(map(len, found.values())) > 2 else None

    def fault_of_missing_gpu():
        with server.site.reading() as session:
            return next((each.paused for each in live_workers(session) if "could not use" in (each.paused or "")), None)

    jobs = wait_for(by_gpu, "cases on both GPUs")
    assert "GPU 7" in wait_for(fault_of_missing_gpu, "the check of the third")
    cancel(server, submission_id)
    server.stop(worker)
    assert jobs.keys() == {"0", "1"}
    for on_one in jobs.values():
        in_order = sorted(on_one, key=lambda job: job.started_at)
        assert all(one.finished_at <= later.started_at for one, later in pairwise(in_order))


def test_a_full_disk_pauses_the_queue_with_the_reason_and_loses_nothing(server):
    server.stop(server.process)
    submission_id = submit_method(server, "team-a", "trial/pairs")
    assert "No worker is running" in waiting_reason(server, submission_id)
    cache = server.site.settings.scratch_folder / "cache"
    assert list(cache.glob("cases-*/"))

    crowded = server.add_worker(env={"FIDOPT_MIN_FREE_GB": 10**9})
    wait_for(lambda: "The queue is paused. The disk is too full" in waiting_reason(server, submission_id), "the pause")
    assert not list(cache.glob("cases-*/"))
    assert server.submission(submission_id).state == "queued"

    server.start()
    wait_for(lambda: server.submission(submission_id).cases_done, "a worker with room to take over")
    assert {job.setbacks for job in rows_of(server, Job, submission_id)} == {0}
    cancel(server, submission_id)
    server.stop(crowded)
