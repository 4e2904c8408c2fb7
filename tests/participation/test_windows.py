"""The client's commands without what only Unix has. This is a simulation: paths and file locks are still Linux's."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.datasets import SHIFT
from tests.upgrade.entries import constant_field, write_predictions

WITHOUT_UNIX = """
import os, signal, sys, psutil
import fidopt.contracts.files

def hide(module, names):
    # Only from fidopt. The libraries' Windows builds do without them by themselves.
    hidden = {name: vars(module).pop(name) for name in names.split()}

    def find(name):
        if name not in hidden or sys._getframe(1).f_globals["__name__"].startswith("fidopt"):
            raise AttributeError(name)
        return hidden[name]

    module.__getattr__ = find

hide(os, "getuid geteuid getgid getegid chown fork killpg setsid uname statvfs O_DIRECTORY O_NOFOLLOW")
hide(signal, "SIGKILL SIGXFSZ SIGPIPE SIGHUP SIGALRM")
sys.modules["resource"] = None
fidopt.contracts.files.ON_WINDOWS = True
from fidopt.cli.main import main
main()
"""


def test_submitting_scoring_and_reading_boards_need_nothing_of_unix(server, tmp_path):
    variables = server.env | {"FIDOPT_TOKEN": server.token("on-windows"), "FIDOPT_RUNTIME": ""}
    variables |= {"PATH": str(tmp_path), "PYTHONIOENCODING": "cp1252"}

    def fidopt(*arguments):
        command = [sys.executable, "-c", WITHOUT_UNIX, *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, encoding="utf-8"
        )
        assert "Traceback" not in result.stderr, result.stderr
        return result.stdout if result.returncode == 0 else result.stderr

    fields = write_predictions(server, "benchmark/open_registration", "windows", constant_field(SHIFT))
    sent = json.loads(fidopt("submit", "配准", "open_registration", "--fields", fields, "--json"))
    assert sent["aggregates"]["tre"]["mean"] == pytest.approx(0, abs=0.01)
    assert "配准" in fidopt("leaderboard", "open_registration")
    assert "0 of 3 cases failed" in fidopt("score", "mine", "open_registration", "--fields", fields)
    assert "TRE (mm) ↓" in fidopt("leaderboard", "open_registration", "--local")
    assert "Run this command in WSL" in fidopt("run", "identity", "open_registration")
