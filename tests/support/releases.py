"""Other versions of fidopt, each with a Python of its own that borrows the libraries of this one."""

import json
import os
import subprocess
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest

from fidopt.contracts.uploads import VERSION_HEADER
from tests.conftest import ROOT
from tests.support.needs import require

FIRST_RELEASE = "a0ab0ba8bd30a52e2bd205f215a05bf116a9f4a7"
CURRENT_CLIENT = {VERSION_HEADER: metadata.version("fidopt")}
"""Without these headers the API answers as it would the first release."""


class Installation:
    def __init__(self, source):
        self.source, home = source, source.with_name(f"{source.name}-venv")
        venv.create(home, symlinks=True)
        self.python = home / "bin" / "python"
        packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
        folders = [source, source / "evaluation", source / "server", sysconfig.get_path("purelib")]
        (packages / "fidopt.pth").write_text("\n".join(map(str, folders)))
        project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
        (about := packages / f"fidopt-{project['version']}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fidopt\nVersion: {project['version']}\n")
        commands = (f"{name} = {target}" for name, target in project["entry-points"]["fidopt.commands"].items())
        (about / "entry_points.txt").write_text("\n".join(["[fidopt.commands]", *commands]))

    def run(self, *arguments, cwd=None, env=None, check=True, stdin=None):
        result = subprocess.run(
            [self.python, *map(str, arguments)],
            cwd=cwd or self.source,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=800,
        )
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    def fidopt(self, *arguments, **options):
        return self.run("-m", "fidopt", *arguments, **options)

    def evaluate(self, script, given=None, **options):
        """The value that the script leaves in `answer`. It finds its input in `given`."""
        whole = f"import json, sys\ngiven = json.load(sys.stdin)\n{script}\nprint(json.dumps(answer))"
        return json.loads(self.run("-c", whole, stdin=json.dumps(given), **options).stdout.splitlines()[-1])


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, f"the commit {FIRST_RELEASE[:7]} in the history (`git fetch --unshallow`)")
    source = tmp_path_factory.mktemp("release") / "fidopt"
    source.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    return Installation(source)
