"""Uploaded containers on a server with one Docker worker."""

import time
from contextlib import closing

import pytest

from fidopt_server.database.tables import CaseRun, Job, JobState, Result
from tests.support.datasets import SHIFT
from tests.support.servers import Server
from tests.support.shifters import Shifter, fingerprint, host_phases, rows_of, true_error
from tests.support.waiting import wait_for

NEAR = (3.0, -2.0, 1.5)


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine):
    with closing(Server(tmp_path_factory.mktemp("containers"), "docker", arguments=["--no-worker"])) as server:
        host_phases(server, {"pairs": {}, "hurried": {"resources": {"seconds": 3, "memory_gb": 0.25}}}, cases=6)
        server.worker = server.add_worker()
        server.start()
        server.wait_for_workers(1)
        yield server


@pytest.fixture(scope="module")
def team(server, shifter_image):
    return Shifter(server, server.token("team-a"), shifter_image, "trial/pairs")


def view(team, submission_id):
    return team.connection.request("GET", f"/submissions/{submission_id}").json()


def containers_of(engine, server, submission_id):
    image = server.submission(submission_id).image_id
    return image and engine.api.containers(all=True, filters={"ancestor": image})


def test_each_failed_case_has_its_cause_and_its_penalty_and_the_rest_go_on(server, team):
    misdeeds = {fingerprint(number): deed for number, deed in enumerate(["crash", "hang", "devour", "nothing", "nan"])}
    submission = server.wait_until_final(team.submit(target="trial/hurried", shift=SHIFT, misdeeds=misdeeds))

    causes = ["crashed", "timed-out", "out-of-memory", "no-output", "invalid-output"]
    assert [run.cause for run in sorted(rows_of(server, CaseRun, submission.id), key=lambda run: run.case_id)] == [
        *causes,
        None,
    ]
    shown = view(team, submission.id)
    assert (shown["state"], shown["failures"]) == ("scored", dict.fromkeys(causes, 1))
    assert shown["aggregates"]["tre"]["mean"] == round(true_error((0, 0, 0)) * 5 / 6, 2)


def test_a_container_that_fails_every_case_is_the_participants_fault_and_is_replayed_for_its_log(server, team):
    submission = server.wait_until_final(team.submit(misdeed="crash", say="hello"))

    shown = view(team, submission.id)
    assert (shown["state"], shown["fault"], shown["failures"]) == ("failed", "participant", {"crashed": 6})
    replay = view(team, server.wait_until_final(shown["replay_id"]).id)
    assert replay["simulated"]
    [case] = replay["cases"]
    assert case["exit_code"] == 41
    assert (
        "hello" in team.connection.request("GET", f"/submissions/{replay['id']}/log", params={"case": case["id"]}).text
    )


def test_cancelling_stops_the_container_within_five_seconds(server, team, engine):
    submission_id = team.submit(misdeed="hang")
    wait_for(lambda: server.submission(submission_id).state == "running", "the first case")
    wait_for(lambda: any(each["State"] == "running" for each in containers_of(engine, server, submission_id)), "it")

    started = time.monotonic()
    team.connection.request("POST", f"/submissions/{submission_id}/cancel")
    wait_for(lambda: not containers_of(engine, server, submission_id), "the container to go")
    assert time.monotonic() - started < 5
    assert view(team, submission_id)["state"] == "cancelled"
    assert {job.state for job in rows_of(server, Job, submission_id, kind="case")} == {JobState.CANCELLED}
    assert rows_of(server, CaseRun, submission_id) == []


def test_a_killed_worker_keeps_finished_cases_and_its_successor_removes_its_container(server, team, engine):
    submission_id = team.submit(shift=NEAR, sleep=1)
    wait_for(lambda: server.submission(submission_id).cases_done >= 2, "two cases")
    wait_for(lambda: containers_of(engine, server, submission_id), "the next container")
    server.kill(server.worker)
    finished = {run.case_id: run.seconds for run in rows_of(server, CaseRun, submission_id)}
    server.worker = server.add_worker()

    wait_for(lambda: rows_of(server, Job, submission_id, kind="score", state=JobState.RUNNING), "the scoring")
    server.kill(server.worker)
    server.worker = server.add_worker()

    assert server.wait_until_final(submission_id).state == "scored"
    runs = {run.case_id: run.seconds for run in rows_of(server, CaseRun, submission_id)}
    assert len(runs) == 6
    assert runs.items() >= finished.items()
    attempts = sorted(job.attempt for job in rows_of(server, Job, submission_id, kind="case"))
    assert attempts == [1, 1, 1, 1, 1, 2]
    [result] = rows_of(server, Result, submission_id)
    assert result.metrics["aggregates"]["tre"]["mean"] == pytest.approx(true_error(NEAR))
    assert not containers_of(engine, server, submission_id)
