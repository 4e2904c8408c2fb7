"""Runs the commands of docs/participating.md, and installs the client that a server offers."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import docker
import pytest

from fidopt.contracts.locations import shipped
from fidopt.sandbox.docker.building import ensure_base_image
from fidopt_server.web.submissions import downloads
from tests.participation.sites import unique
from tests.support.needs import require

GUIDE = Path(__file__).parents[2] / "docs" / "participating.md"


def commands(url, token, target):
    walk = GUIDE.read_text().split("## Your first submission")[1].split("\n## ")[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", walk, re.DOTALL))
    return script.replace("https://example.org", url).replace("=TOKEN", f"={token}").replace("TARGET", target)


def run(script, folder):
    """In a new environment that borrows this one's libraries, but not its fidopt."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (next(folder.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    pip = 'pip() { python -m pip "$@" --no-index --no-deps --ignore-installed --no-compile --quiet; }'
    result = subprocess.run(
        ["bash", "-ec", f". venv/bin/activate\n{pip}\n{script}"],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in ("FIDOPT_DATA", "FIDOPT_DEV")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_served_client_installs_works_and_can_serve_itself(local, address, tmp_path):
    person = local.person()
    install = commands(address, person.http.headers["authorization"].split()[1], "").partition("fidopt new")[0]
    assert install.splitlines()[0] in local.client(base_url=address).get("/c/benchmark/open_registration/submit").text
    repack = (
        "from fidopt_server.web.submissions import downloads; print(downloads.__file__); "
        "open('again.zip', 'wb').write(downloads.client_wheel(frozenset()))"
    )
    printed = run(f'{install}fidopt new mine --task synthesis\npython -c "{repack}"', tmp_path)
    assert (tmp_path / "mine" / "Dockerfile").is_file()
    assert str(tmp_path / "venv") in printed.splitlines()[-1]
    served = zipfile.ZipFile(BytesIO(local.client().get(f"/client/{downloads.WHEEL_NAME}").content))
    assert set(zipfile.ZipFile(tmp_path / "again.zip").namelist()) == set(served.namelist())


def test_the_client_still_installs_from_its_first_address(address, tmp_path):
    wheel = f"{address}/client/fidopt-0.1.0-py3-none-any.whl"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path, wheel]
    subprocess.run(pip, check=True)
    assert (tmp_path / "fidopt" / "cohort.py").is_file()


def test_the_client_describes_only_the_datasets_that_are_offered():
    offered, *others = sorted(path.parent.name for path in shipped("datasets").glob("*/dataset.json"))
    names = zipfile.ZipFile(BytesIO(downloads.client_wheel(frozenset([offered])))).namelist()
    assert others and {
        name.split("/")[3] for name in names if name.endswith("/dataset.json") and "/datasets/" in name
    } == {offered}
    assert "fidopt/shipped/datasets/structures.json" in names


@pytest.mark.full
def test_the_guide_leads_to_a_line_on_the_board(docker_server, engine, tmp_path):
    require(shutil.which("docker"), "the docker command")
    docker_server.wait_until_open("open_registration")
    name = f"guide-{os.getpid()}"
    script = commands(docker_server.url, docker_server.token(unique("team")), "open_registration")
    # What the template's README gives for a machine without a registry, and the host's way to a package index.
    index = "".join(f" --build-arg {each}" for each in ("PIP_INDEX_URL", "HTTPS_PROXY") if each in os.environ)
    build = f"docker build --network host --build-arg BASE_IMAGE={ensure_base_image()}{index}"
    script = script.replace("my-algorithm", name).replace("docker build", build)
    try:
        printed = run(f"{script}fidopt leaderboard open_registration --json > board.json", tmp_path)
    finally:
        with suppress(docker.errors.NotFound):
            for tag in engine.images.get(name).tags:
                engine.images.remove(tag, force=True)
    assert "simulated cases" in printed and "Rank 1" in printed
    lines = {line["name"]: line for line in json.loads((tmp_path / "board.json").read_text())["ranked"]}
    assert lines[name]["aggregates"]["tre"]["mean"] < 0.5 * lines["identity"]["aggregates"]["tre"]["mean"]
