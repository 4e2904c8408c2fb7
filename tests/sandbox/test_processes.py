import os

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import choose_sandbox


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/nothing.sock")
    monkeypatch.delenv("FIDOPT_RUNTIME", raising=False)


def test_without_an_engine_programs_run_as_processes_unless_docker_was_asked_for(no_engine, monkeypatch):
    assert choose_sandbox().runtime == "process"
    monkeypatch.setenv("FIDOPT_RUNTIME", " Docker ")
    with pytest.raises(Refusal, match="No Docker engine answers"):
        choose_sandbox()
    monkeypatch.setenv("FIDOPT_RUNTIME", "podman")
    with pytest.raises(Refusal, match='one of "docker", "apptainer"'):
        choose_sandbox()


def test_an_image_is_refused(processes):
    with pytest.raises(Refusal, match="needs Docker"):
        processes.run(Program("some-image"))


def test_our_own_size_is_not_counted_as_the_programs(processes):
    ballast = b"x" * (100 << 20)
    assert processes.run("pass").outcome.peak_memory_mb < len(ballast) / 2**20 / 3


def test_a_link_in_place_of_the_output_folder_is_not_followed(processes):
    ran = processes.run("OUTPUT.rmdir(); OUTPUT.symlink_to(INPUT)")
    assert not any(ran.output.iterdir())
    assert (ran.folder / "input/case.txt").exists()


def test_gpu_memory_is_the_peak_above_what_was_in_use_before(processes, tmp_path, monkeypatch):
    used, tool = tmp_path / "used", tmp_path / "nvidia-smi"
    used.write_text("300\n")
    tool.write_text(f'#!/bin/sh\n[ "$1" = --id=1 ] && cat {used} && echo >> {tmp_path}/asked-at-$(cat {used})\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    script = f"""
        print(os.environ["CUDA_VISIBLE_DEVICES"])
        pathlib.Path("{used}").write_text("2300\\n")
        asked = pathlib.Path("{tmp_path}/asked-at-2300")
        while not asked.exists() or asked.stat().st_size < 2:
            time.sleep(0.05)
        """
    ran = processes.run(script, gpu="1")
    assert (ran.stdout, ran.outcome.gpu_memory_mb) == ("1\n", 2000)


def test_without_a_gpu_none_is_visible(processes):
    ran = processes.run("print(repr(os.environ['CUDA_VISIBLE_DEVICES']))")
    assert (ran.stdout, ran.outcome.gpu_memory_mb) == ("''\n", None)
