"""fidopt outside a checkout, as `pip install` leaves it."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

from fidopt.imaging.nifti import write_nifti
from tests.support.checkouts import copy_checkout
from tests.support.datasets import SHIFT, phantom, write_dataset
from tests.support.waiting import free_port

UV = [sys.executable, "-m", "uv", "--quiet"]
DO_NOTHING = {"registration": "identity", "segmentation": "empty", "synthesis": "constant"}


def install(source, folder):
    """The `fidopt` of a new environment. The checkout that it came from is gone."""
    checkout = copy_checkout(folder / "checkout")
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, checkout], check=True)
        [requirement] = folder.glob("*.whl")
    else:
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
        subprocess.run(commit, shell=True, cwd=checkout, check=True)
        requirement = f"git+{checkout.as_uri()}"
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", folder / "venv/bin/python", requirement], check=True)
    checkout.rename(folder / "gone")
    return folder / "venv/bin/fidopt"


@contextmanager
def demo(fidopt, env):
    """Gives what it printed until its boards were complete, and its address."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([fidopt, "demo", "--port", str(port)], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while "The boards are complete." not in printed and (line := process.stdout.readline()):
                printed += line
            yield printed, url
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.full
@pytest.mark.parametrize(("source", "runtime"), [("wheel", "docker"), ("git", "process")])
def test_an_installed_copy_runs_a_method_and_the_demo(workspace, engine, source, runtime):
    fidopt = install(source, workspace)
    env = os.environ | {"FIDOPT_RUNTIME": runtime, "FIDOPT_SERVER": str(workspace / "server")}
    write_dataset(workspace / "pairs", "registration", cases=1)
    for arguments in (["build", "./pairs"], ["run", "identity", "pairs"]):
        subprocess.run([fidopt, *arguments], env=env, check=True)
    [rows] = workspace.glob("results/*/identity/pairs.json")
    assert json.loads(rows.read_text())["aggregates"]["tre"]["mean"] == pytest.approx(sum(x * x for x in SHIFT) ** 0.5)

    with demo(fidopt, env) as (printed, url):
        assert url in printed and re.search(r"Sign in as \S+ with the password \S+", printed)
        assert ("container uploads need Docker" in printed) == (runtime == "process")
        for task, worst in DO_NOTHING.items():
            ranked = httpx.get(f"{url}/api/v1/challenges/demo/phases/{task}/board", timeout=60).json()["ranked"]
            assert ranked[-1]["name"] == worst and ranked[-1]["rank"] > 1
            assert [line["failed_cases"] for line in ranked] == [0] * len(ranked)
            assert "simulated" in httpx.get(f"{url}/c/demo/{task}").text

    started = time.monotonic()
    with demo(fidopt, env) as (again, url):
        assert httpx.get(f"{url}/health", timeout=60).is_success and time.monotonic() - started < 20
        assert again.splitlines()[0] == printed.splitlines()[0]


@pytest.mark.full
def test_an_installed_copy_compares_folders_without_a_container_engine(workspace):
    fidopt = install("wheel", workspace)
    for name in ("truth", "mine"):
        (workspace / name).mkdir()
        for number in range(3):
            write_nifti(workspace / name / f"{number}.nii.gz", phantom(number)[1])
    env = os.environ | {"DOCKER_HOST": f"unix://{workspace}/absent.sock", "FIDOPT_RUNTIME": ""}
    done = subprocess.run([fidopt, "compare", "truth", "mine", "--json"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ranked"][0]["aggregates"]["dice"]["mean"] == 1
    assert "worst cases" in (workspace / "comparison" / "report.html").read_text("utf-8")
