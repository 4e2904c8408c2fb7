"""A site whose cases run on a real Slurm, and `fidopt run` on its login node."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from fidopt_server.database.tables import CaseRun, Charge, Job, Result
from tests.jobs.test_secrecy import CASES, MARKER, plant_marker
from tests.support.commands import fidopt, refused
from tests.support.datasets import build_simulated
from tests.support.servers import Server
from tests.support.shifters import Shifter, fingerprint, host_phases, rows_of, true_error
from tests.support.waiting import wait_for


class Site:
    """A server that scores with local processes, and a worker on the login node with a scratch folder of its own."""

    def __init__(self, server, login_node):
        self.server, self.scratch = server, server.folder / "login-node"
        self.env = login_node | {"FIDOPT_SCRATCH": self.scratch}

    def start(self, image, target, *options):
        self.server.start()
        self.worker = self.server.add_worker(*options, env=self.env)
        self.server.wait_for_workers(2 + bool(options))
        self.team = Shifter(self.server, self.server.token("team-a"), image, target)

    def view(self, submission):
        return self.team.connection.request("GET", f"/submissions/{submission}").json()

    def case_jobs(self, submission):
        return rows_of(self.server, Job, submission, kind="case")


@pytest.fixture
def site(tmp_path, login_node):
    with closing(Server(tmp_path / "site")) as server:
        yield Site(server, login_node)


def everything_in(folder):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):
            found += [os.fsencode(path.relative_to(folder)), path.read_bytes() if path.is_file() else b""]
    return b"\n".join(found)


def test_cases_wait_for_free_run_as_jobs_and_tell_the_cluster_nothing(site, slurm, cache, shifter_image):
    plant_marker(site.server, in_headers=False)
    site.start(shifter_image, "trial/pairs")
    slurm.set_partition("DOWN")
    given_up = site.team.submit()
    wait_for(lambda: len(slurm.jobs("pending")) == 3, "three waiting jobs")
    view = site.view(given_up)
    assert view["state"] == "queued" and "waits in the cluster's queue (Slurm), with 3" in view["waiting_reason"]
    assert all(job.started_at is None and job.deadline.year > 2030 for job in site.case_jobs(given_up))
    assert stat.S_IMODE((cache / "slurm").stat().st_mode) == 0o700
    seen = [everything_in(cache / "slurm"), everything_in(site.scratch), slurm.records()]
    assert b"fixed.nii.gz" in seen[0] and b"fixed.ome" not in seen[2]
    assert not [each for each in seen if MARKER.encode() in each or b"team-a" in each or b"landmarks" in each]

    site.team.connection.request("POST", f"/submissions/{given_up}/cancel")
    wait_for(lambda: not slurm.jobs(), "the jobs to be cancelled")
    assert rows_of(site.server, Charge, given_up)[0].budget is None

    slurm.set_partition("UP")
    sent = site.team.submit(shift=[1, 0, 0], misdeeds={fingerprint(0): "crash"})
    assert site.server.wait_until_final(sent).state == "scored", site.server.log
    rows = rows_of(site.server, Result, sent)[0].metrics["case"]
    assert [rows[case]["tre"] for case in CASES[1:]] == pytest.approx([true_error([1, 0, 0])] * 2, abs=1e-4)
    assert site.view(sent)["failures"] == {"crashed": 1}
    site.server.wait_until_final(site.view(sent)["replay_id"])
    assert [job.attempt for job in site.case_jobs(sent)] == [1, 1, 1]
    assert MARKER.encode() not in slurm.records()
    assert list((cache / "slurm").iterdir()) == []


@pytest.mark.full
def test_the_causes_and_the_scores_are_docker_s(site, slurm, shifter_image, engine):
    host_phases(site.server, {"test": {"resources": {"memory_gb": 0.25, "seconds": 8}}}, cases=4)
    site.start(shifter_image, "trial/test")
    plan = {
        "shift": [0.3, 1, 0],
        "misdeeds": dict(zip(map(fingerprint, range(3)), ("crash", "hang", "devour"), strict=True)),
    }

    def outcome():
        sent = site.server.wait_until_final(site.team.submit(**plan)).id
        site.server.wait_until_final(site.view(sent)["replay_id"])
        causes = {run.case_id: run.cause for run in rows_of(site.server, CaseRun, sent)}
        rows = rows_of(site.server, Result, sent)[0].metrics["case"]
        return causes, {case: (row["tre"], row["dice"]) for case, row in rows.items()}

    on_slurm = outcome()
    assert list(map(on_slurm[0].get, sorted(on_slurm[0]))) == ["crashed", "timed-out", "out-of-memory", None]
    site.server.stop(site.worker)
    site.server.add_worker(env={"FIDOPT_RUNTIME": "docker"})
    assert outcome() == on_slurm


@pytest.mark.full
def test_a_job_that_slurm_ends_is_retried_and_a_restarted_worker_leaves_none_behind(site, slurm, cache, shifter_image):
    host_phases(site.server, {"test": {}}, cases=1)
    site.start(shifter_image, "trial/test")
    sent = site.team.submit(sleep=12)

    def running():
        wait_for(lambda: site.case_jobs(sent) and site.case_jobs(sent)[0].started_at and slurm.jobs("running"), "a job")
        return slurm.jobs("running")[0]

    slurm.command("scancel", first := running())
    wait_for(lambda: site.case_jobs(sent)[0].attempt == 2, "another attempt")
    second = running()
    assert second != first
    site.server.kill(site.worker)
    site.server.add_worker(env=site.env)
    wait_for(lambda: second not in slurm.jobs(), "the abandoned job's end")
    assert second in slurm.jobs("cancelled")
    assert site.server.wait_until_final(sent).state == "scored"
    assert site.view(sent)["failures"] == {}
    assert slurm.jobs() == list((cache / "slurm").iterdir()) == []


@pytest.mark.full
def test_each_job_gets_the_gpu_that_slurm_granted_and_none_runs_without_a_driver(
    workspace, slurm, login_node, tmp_path
):
    build_simulated("registration", "pairs", cases=2)
    failed = refused("run", "identity", "pairs", "--gpu", "any", env=login_node)
    assert "could not use GPU" in failed and "libcuda.so.1" in failed
    assert "Slurm chooses the GPU" in refused("run", "identity", "pairs", "--gpu", "0", env=login_node)
    # With the canary passed over, since these GPUs are only declared.
    script = """
import json, pathlib, sys
from concurrent.futures import ThreadPoolExecutor
from fidopt.contracts.runs import Limits
from fidopt.sandbox.choice import choose_sandbox
sandbox = choose_sandbox()
def run(name):
    (folder := pathlib.Path(sys.argv[1], name)).joinpath("input").mkdir(parents=True)
    program = sandbox.own_program("-c", "import os, time; time.sleep(8); print(os.environ['CUDA_VISIBLE_DEVICES'])")
    assert not sandbox.job().run(program, folder, Limits(memory_mb=200), gpu="any").failure
    return (folder / "stdout.log").read_text().strip()
print(json.dumps(sorted(ThreadPoolExecutor().map(run, "ab"))))
"""
    (drivers := tmp_path / "lib").mkdir()
    source = "int cuInit(int flags) { return 0; } int cuDeviceGetCount(int *count) { *count = 1; return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", drivers / "libcuda.so.1"], input=source, text=True, check=True)
    env = os.environ | login_node | {"LD_LIBRARY_PATH": f"{login_node['LD_LIBRARY_PATH']}:{drivers}"}
    done = subprocess.run([sys.executable, "-c", script, tmp_path], env=env, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == ["0", "1"], done.stderr


def test_a_run_spreads_its_cases_and_resumes_after_an_interruption(workspace, slurm, login_node, cache):
    build_simulated("registration", "pairs", cases=3)
    # A shell that starts the tests in the background has them ignore the signal.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "fidopt", "run", "identity", "pairs"]
    env = os.environ | login_node
    with subprocess.Popen(command, env=env | {"FIDOPT_SLURM_JOBS": "1"}, stderr=subprocess.PIPE, text=True) as run:
        assert any("[1/3]" in line for line in run.stderr)
        slurm.set_partition("DOWN")
        wait_for(lambda: slurm.jobs("pending"), "a waiting job")
        run.send_signal(signal.SIGINT)
        run.stderr.read()
    assert slurm.jobs() == list((cache / "slurm").iterdir()) == []
    slurm.set_partition("UP")
    resumed = fidopt("run", "identity", "pairs", env=login_node)
    assert "Reusing" in resumed.stderr
    (rows,) = workspace.rglob("identity/pairs.json")
    document = json.loads(rows.read_text())
    assert document["runtime"] == "slurm"
    assert document["aggregates"]["tre"]["mean"] == pytest.approx(true_error([0, 0, 0]), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--partition=absent", "partition"), ("--partition brief", "never start"), ("--array=1-3", "one plain job")],
)
def test_options_that_cannot_work_are_named(workspace, login_node, options, cause):
    assert cause in " ".join(
        fidopt(
            "doctor", env=login_node | {"FIDOPT_SLURM_OPTIONS": options, "FIDOPT_SERVER": workspace}, check=False
        ).stdout.split()
    )
