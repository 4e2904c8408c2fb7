import functools
import itertools
import textwrap
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from fidopt.contracts.runs import Limits, Outcome
from fidopt.sandbox.base import Program
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt.sandbox.docker.runtime import DockerSandbox
from fidopt.sandbox.processes import ProcessSandbox
from tests.support.containers import containers_of, images  # noqa: F401

_PRELUDE = """
import json, os, pathlib, subprocess, sys, time
INPUT, OUTPUT = pathlib.Path(os.environ["FIDOPT_INPUT"]), pathlib.Path(os.environ["FIDOPT_OUTPUT"])
"""


@dataclass
class Ran:
    outcome: Outcome
    folder: Path

    @property
    def cause(self):
        return self.outcome.failure and self.outcome.failure.cause

    @property
    def detail(self):
        return self.outcome.failure.detail

    @property
    def output(self):
        return self.folder / "output"

    @property
    def stdout(self):
        assert self.outcome.failure is None, (self.folder / "stderr.log").read_text()
        return (self.folder / "stdout.log").read_text()


class Bench:
    """Runs Python scripts in a sandbox, each in a new folder whose input holds `case.txt`."""

    def __init__(self, sandbox, owner, root, image=None):
        self.sandbox, self.owner, self.root, self.image = sandbox, owner, root, image
        self._numbers = itertools.count()

    def program(self, script):
        arguments = ("-c", _PRELUDE + textwrap.dedent(script))
        return Program(self.image, ("python", *arguments)) if self.image else self.sandbox.own_program(*arguments)

    def folder(self):
        folder = self.root / f"run-{next(self._numbers)}"
        (folder / "input").mkdir(parents=True)
        (folder / "input" / "case.txt").write_text("voxels")
        return folder

    def run(self, program, *, truth=None, model=None, gpu=None, cancelled=None, **limits):
        program, folder = self.program(program) if isinstance(program, str) else program, self.folder()
        # Small limits, so that a program which a fault lets through still does no harm.
        small = {"seconds": 120, "memory_mb": 1024, "processes": 64, "output_mb": 64, "scratch_mb": 64}
        run = functools.partial(self.sandbox.run, truth=truth, model=model, gpu=gpu, cancelled=cancelled)
        return Ran(run(program, folder, Limits(**small | limits)), folder)


@pytest.fixture
def processes(tmp_path):
    owner = f"test-{uuid.uuid4().hex}"
    return Bench(ProcessSandbox(owner), owner, tmp_path)


@pytest.fixture(scope="session")
def _docker_sandbox(engine):
    owner = f"test-{uuid.uuid4().hex}"
    return DockerSandbox(owner), owner


@pytest.fixture
def containers(engine, _docker_sandbox, tmp_path):
    bench = Bench(*_docker_sandbox, tmp_path, ensure_base_image())
    yield bench
    assert containers_of(engine, bench.owner) == []


@pytest.fixture(params=["processes", "containers"])
def bench(request):
    return request.getfixturevalue(request.param)
