import functools
import itertools
import textwrap
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from fidopt.contracts.runs import Limits, Outcome
from fidopt.sandbox import trees
from fidopt.sandbox.apptainer.host import system_mounts
from fidopt.sandbox.apptainer.runtime import ApptainerSandbox
from fidopt.sandbox.archives import LARGEST_IMAGE
from fidopt.sandbox.base import Program
from fidopt.sandbox.choice import image_builder
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt.sandbox.docker.runtime import DockerSandbox
from fidopt.sandbox.processes import ProcessSandbox
from tests.support.apptainer import path_with_apptainer, write_image
from tests.support.containers import containers_of, images, tar_of  # noqa: F401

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

    def __init__(self, sandbox, owner, root, image=None, build=None):
        """`build` makes a program of a new image that runs a script. It takes the options of `Images.python`."""
        self.sandbox, self.owner, self.root, self.image, self.build = sandbox, owner, root, image, build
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
def containers(engine, images, _docker_sandbox, tmp_path):  # noqa: F811
    def build(script, **options):
        return Program(images.python(script, **options))

    bench = Bench(*_docker_sandbox, tmp_path, ensure_base_image(), build)
    yield bench
    assert containers_of(engine, bench.owner) == []


@pytest.fixture(scope="session")
def _apptainer_base(engine, tmp_path_factory):
    """A cache folder that holds Docker's base image, converted, and that image's id."""
    cache = tmp_path_factory.mktemp("apptainer")
    saved = image_builder().unpack(ensure_base_image(), cache / "saved").config.parent
    yield cache, ApptainerSandbox(images=cache / "images").load_image(saved, LARGEST_IMAGE)
    trees.remove_tree(cache)


@pytest.fixture
def apptainer(_apptainer_base, tmp_path, monkeypatch):
    (cache, base), owner = _apptainer_base, f"test-{uuid.uuid4().hex}"
    monkeypatch.setenv("PATH", path_with_apptainer())
    monkeypatch.setenv("FIDOPT_CACHE", str(cache))
    sandbox = ApptainerSandbox(owner)

    def build(script, *, files=None, user=None, labels=None, config=None):
        """It borrows the system's Python, since converting a whole base again takes seconds."""
        layer = tar_of({"/opt/app/main.py": textwrap.dedent(script)} | (files or {}))
        config = {"Entrypoint": ["/usr/bin/python3", "/opt/app/main.py"], "User": user, "Labels": labels} | (
            config or {}
        )
        image = sandbox.find_image(str(write_image(tmp_path / "image.tar", [layer], **config)))
        return Program(image.id, mounts=system_mounts())

    return Bench(sandbox, owner, tmp_path, base, build)


@pytest.fixture(params=["containers", "apptainer"])
def isolated(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["processes", "containers", "apptainer"])
def bench(request):
    return request.getfixturevalue(request.param)
