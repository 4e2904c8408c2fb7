"""What a worker on a login node adds to bare `sbatch` jobs, and the memory that 64 cases in flight take.

`python -m benchmarks.cluster`, after `make test-tools`. It starts a Slurm of one node, and builds an image.
"""

import os
import shlex
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import docker
import psutil

from fidopt.sandbox.base import SPARE_USER
from fidopt_server.database.tables import Job
from tests.support.apptainer import path_with_apptainer
from tests.support.containers import Images
from tests.support.servers import Server
from tests.support.shifters import SCRIPT, Shifter, host_phases, rows_of
from tests.support.slurm import Slurm
from tests.support.waiting import wait_for

CASES, IN_FLIGHT = 60, 64


def bare_seconds(slurm: Slurm, order: Path, root: Path, folder: Path) -> float:
    """The same container on one of the same cases, isolated as a group's own script would."""
    mounts = f"-B {order}/input:/input:ro -B {order}/model:/opt/ml/model:ro -B $PWD:/output"
    variables = "FIDOPT_INPUT=/input FIDOPT_OUTPUT=/output FIDOPT_MODEL=/opt/ml/model"
    user = f"--security uid:{SPARE_USER} --security gid:{SPARE_USER}" if os.geteuid() == 0 else ""
    options = f"--containall --net --network none {user}"
    command = f"apptainer exec {options} {mounts} {shlex.quote(str(root))} env {variables} python /opt/app/main.py"
    started = time.monotonic()
    for number in range(CASES):
        (output := folder / str(number)).mkdir(parents=True)
        output.chmod(0o777)
        slurm.command("sbatch", "--mem=768M", f"--chdir={output}", "--wrap", command)
    while slurm.jobs():
        time.sleep(0.5)
    assert len(list(folder.glob("*/DVF.nii.gz"))) == CASES, next(folder.glob("0/*.out")).read_text()
    return time.monotonic() - started


def main() -> None:
    os.environ["PATH"] = path_with_apptainer()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        slurm = stack.enter_context(closing(Slurm(cpus=os.cpu_count())))
        stack.callback((images := Images(docker.from_env())).remove)
        server = stack.enter_context(closing(Server(folder / "site")))
        subset = [f"case_{number:02}" for number in range(CASES)]
        short = {"cases": {"dataset": "pairs", "subset": "short"}}
        host_phases(server, {"all": {}, "short": short}, cases=IN_FLIGHT, subsets={"short": subset})
        server.start()
        on_login_node = {
            "FIDOPT_RUNTIME": "slurm",
            "FIDOPT_CACHE": folder / "shared",
            "FIDOPT_SCRATCH": folder / "login",
        }
        worker = server.add_worker(env=slurm.env | on_login_node)
        server.wait_for_workers(2)
        team = Shifter(server, server.token("team"), images.python(SCRIPT), "trial/all")

        slurm.set_partition("DOWN")
        waiting = team.submit()
        wait_for(lambda: len(slurm.jobs("pending")) == IN_FLIGHT, "every case to be in Slurm", 600)
        processes = [supervisor := psutil.Process(worker.pid), *supervisor.children(recursive=True)]
        memory = sum(each.memory_info().rss for each in processes) / 1e6
        slurm.command("sdiag", "--reset")
        time.sleep(30)
        asked = [
            line.split("count:")[1].split()[0] for line in slurm.command("sdiag").splitlines() if "REQUEST_JOB_" in line
        ]
        print(f"{IN_FLIGHT} cases in flight: {memory:.0f} MB, and {sum(map(int, asked))} calls of squeue in 30 s")
        subprocess.run(["cp", "-r", next((folder / "shared/slurm").iterdir()), folder / "order"], check=True)
        team.connection.request("POST", f"/submissions/{waiting}/cancel")
        wait_for(lambda: not slurm.jobs(), "the jobs to be cancelled")
        slurm.set_partition("UP")

        bare = bare_seconds(slurm, folder / "order", next(folder.glob("shared/images/*/root")), folder / "bare")
        sent = server.wait_until_final(team.submit(target="trial/short"), 1200)
        assert sent.state == "scored"
        jobs = rows_of(server, Job, sent.id, kind="case")
        ours = (max(job.finished_at for job in jobs) - min(job.created_at for job in jobs)).total_seconds()
        print(f"{CASES} cases: {ours:.1f} s, bare jobs {bare:.1f} s: {ours / bare:.2f} times as long")


if __name__ == "__main__":
    main()
