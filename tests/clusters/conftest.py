import os
import shlex
import sys

import pytest

from fidopt.sandbox import trees
from tests.jobs.conftest import shifter_image  # noqa: F401
from tests.support.apptainer import WITHOUT_ROOT, path_with_apptainer
from tests.support.containers import images  # noqa: F401
from tests.support.slurm import Slurm


@pytest.fixture(scope="package")
def cache(tmp_path_factory):
    """One for all tests, so that an image is converted and the kernels are compiled once."""
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    trees.remove_tree(folder)


@pytest.fixture
def without_docker(cache, tmp_path):
    return {
        "FIDOPT_SCRATCH": str(tmp_path / "scratch"),
        "PATH": path_with_apptainer(),
        "FIDOPT_CACHE": str(cache),
        "DOCKER_HOST": f"unix://{cache}/no-engine",
    }


@pytest.fixture
def python_without_root(tmp_path):
    (script := tmp_path / "python").write_text(f'#!/bin/sh\nexec {shlex.join([*WITHOUT_ROOT, sys.executable])} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture(scope="package")
def _slurm():
    started = Slurm()
    yield started
    started.close()


@pytest.fixture
def slurm(_slurm):
    yield _slurm
    _slurm.set_partition("UP")
    _slurm.clear()


@pytest.fixture
def login_node(slurm, without_docker):
    """The variables of a command on the cluster."""
    path = os.pathsep.join([slurm.env["PATH"], without_docker["PATH"]])
    return without_docker | slurm.env | {"PATH": path, "FIDOPT_RUNTIME": "slurm"}
