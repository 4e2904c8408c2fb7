"""What needs a real GPU. Only `make test-gpu` runs it. FIDOPT_TEST_GPU names the GPU; on Slurm it asks for any."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Limits
from fidopt.sandbox.base import Cluster
from fidopt.sandbox.choice import choose_sandbox
from tests.support.commands import fidopt

HOLDS_MEMORY = """
import ctypes, json, time
count, memory, context, uuid = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_void_p(), ctypes.create_string_buffer(16)
try:
    driver = ctypes.CDLL("libcuda.so.1")
    if not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))):
        assert not driver.cuDeviceGetUuid(uuid, 0) and not driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0)
        assert not driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1 << 30))
        time.sleep(5)
except OSError:
    pass
print(json.dumps({"count": count.value, "uuid": uuid.raw.hex()}))
"""


@pytest.fixture(params=["process", "docker", "apptainer", "slurm"])
def sandbox(request, monkeypatch):
    assert shutil.which("nvidia-smi") or shutil.which("sbatch"), "This machine has neither a GPU nor a cluster."
    monkeypatch.setenv("FIDOPT_RUNTIME", request.param)
    if request.param != "slurm" and not shutil.which("nvidia-smi"):
        pytest.skip("this machine has no GPU of its own")
    try:
        return choose_sandbox()
    except Refusal as refusal:
        pytest.skip(str(refusal))


@pytest.fixture
def gpu(sandbox):
    return "any" if isinstance(sandbox, Cluster) else os.environ.get("FIDOPT_TEST_GPU", "0")


@pytest.fixture
def run(sandbox, tmp_path):
    numbers = itertools.count()

    def once(gpu):
        (folder := tmp_path / str(next(numbers))).joinpath("input").mkdir(parents=True)
        runner = sandbox.job() if isinstance(sandbox, Cluster) else sandbox
        outcome = runner.run(sandbox.own_program("-c", HOLDS_MEMORY), folder, Limits(memory_mb=4096), gpu=gpu)
        assert outcome.failure is None, (folder / "stderr.log").read_text()
        return outcome, json.loads((folder / "stdout.log").read_text())

    return once


def test_the_canary_passes(sandbox, gpu, workspace):
    assert f"A program used GPU {gpu}" in fidopt("doctor", "--gpu", gpu, check=False).stdout


def test_a_program_sees_its_one_gpu_and_its_memory_there_is_measured(sandbox, gpu, run):
    outcome, seen = run(gpu)
    assert seen["count"] == 1
    assert 1024 <= outcome.gpu_memory_mb < 2048
    if not isinstance(sandbox, Cluster):
        query = ["nvidia-smi", f"--id={gpu}", "--query-gpu=uuid", "--format=csv,noheader"]
        assert subprocess.check_output(query, text=True).strip().replace("-", "") == f"GPU{seen['uuid']}"


def test_a_program_that_is_given_none_sees_none(run):
    assert run(None)[1]["count"] == 0


def test_the_torch_template_runs_on_it(sandbox, gpu, workspace):
    if sandbox.runtime == "process":
        pytest.skip("the template is a container")
    fidopt("new", folder := workspace / "network", "--task", "segmentation", "--torch")
    if not shutil.which("docker"):
        pytest.skip("building the template needs Docker")
    subprocess.run(["docker", "build", "--quiet", "--tag", image := "fidopt-test-gpu", folder], check=True)
    if sandbox.runtime != "docker":
        subprocess.run(["docker", "save", "--output", archive := workspace / "image.tar", image], check=True)
        image = archive
    # It is told that it has a GPU, and then fails unless PyTorch can use it.
    checked = fidopt("check", "--image", image, "--task", "segmentation", "--gpu", gpu, timeout=3600)
    assert "It ran in" in checked.stderr
