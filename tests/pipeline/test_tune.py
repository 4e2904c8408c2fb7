import json

import pytest

from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import find_method
from fidopt.local.results import read_results
from fidopt.local.run import RunOptions
from fidopt.local.tune import parse_trials, tune
from tests.support.commands import fidopt
from tests.support.datasets import build_simulated

SCALE = """
    import os, sys
    from pathlib import Path
    from fidopt.imaging.geometry import Volume
    from fidopt.imaging.nifti import read_nifti, write_nifti
    image, gain = read_nifti(Path(sys.argv[1])), float(os.environ["FIDOPT_SETTINGS"].removeprefix("gain="))
    write_nifti(Path(sys.argv[2], "SYN.nii.gz"), Volume(gain * image.read() - 1000, image.grid))
"""


@pytest.fixture
def family(workspace, add_method):
    build_simulated("synthesis", cases=1, development=1)
    build_simulated("synthesis", "test_only", cases=1)
    families = {"tiny": {"title": "Tiny", "datasets": ["tiny_synthesis", "test_only"]}}
    (workspace / "datasets" / "families.json").write_text(json.dumps(families))
    run = 'exec "$FIDOPT_PYTHON" "$(dirname "$0")/scale.py" "$@"'
    add_method("scale", run, files={"scale.py": SCALE}, task="synthesis")


def test_the_true_gain_wins_on_development_cases_alone(workspace, family):
    printed = fidopt("tune", "scale", "--family", "tiny", "--try", "low=gain=3", "--try", "true=gain=4")

    _, best, worst = (line.split() for line in printed.stdout.splitlines())
    assert (best[:3], worst[:2]) == (["true", "1.00", "0.0000"], ["low", "2.00"])
    assert "test_only is left out" in printed.stderr
    rows = json.loads((workspace / "results/bench/scale/tuning/true/tiny_synthesis.json").read_text())
    assert (list(rows["case"]), rows["provenance"]["settings"]) == (["dev_00"], "gain=4")
    assert read_results() == []


def test_test_cases_cannot_stand_in_for_development_cases(workspace, family, monkeypatch):
    monkeypatch.setenv("FIDOPT_DEV", str(workspace / "data"))
    with pytest.raises(Refusal, match="is its test folder"):
        tune(find_method("scale"), "tiny", parse_trials(["a=gain=4"]), RunOptions())
    with pytest.raises(Refusal, match='Did you mean "tiny"'):
        tune(find_method("scale"), "tinny", [], RunOptions())


@pytest.mark.parametrize("tries", [["fast"], ["../a=1"], ["=1"], ["a=1", "A=2"]])
def test_each_setting_needs_a_label_of_its_own(tries):
    with pytest.raises(Refusal, match="--try a="):
        parse_trials(tries)
