"""Checks every method and dataset folder, those under the current folder too, without running any.

Run it before a pull request: `python tests/test_contracts.py`.
"""

import ast
import re
import subprocess
import sys

import pytest

from fidopt.contracts.methods import find_method, method_folders
from fidopt.corpus.catalogue import described_folders, load_descriptor, load_tracks
from fidopt.corpus.verify import read_record

METHODS, DATASETS = method_folders(), described_folders()


def parse_scripts(folder):
    for script in folder.glob("*.py"):
        ast.parse(script.read_bytes(), script)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_says_what_it_is(name):
    method = find_method(name).method
    assert [key for key in ("title", "summary", "version") if not getattr(method, key)] == [], "method.json lacks these"
    assert [key for key, variant in method.variants.items() if not variant.source] == [], (
        "these variants have no source"
    )
    for variant in method.variants:
        find_method(f"{name}@{variant}")
    if method.task == "segmentation" and not (method.atlases or method.do_nothing):
        described = [method.as_variant(variant) for variant in method.variants] if method.variants_only else [method]
        assert all(each.structures for each in described), 'name what it writes in "structures"'


@pytest.mark.parametrize("name", METHODS)
def test_a_method_s_scripts_parse(name):
    for script in ("setup.sh", "run.sh"):
        parsed = subprocess.run(["bash", "-n", METHODS[name] / script], capture_output=True, text=True)
        assert parsed.returncode == 0, parsed.stderr
    parse_scripts(METHODS[name])


@pytest.mark.parametrize("name", METHODS)
def test_a_method_pins_what_pip_installs(name):
    lines = [line for file in METHODS[name].glob("requirements*.txt") for line in file.read_text().splitlines()]
    wanted = [line for line in map(str.strip, lines) if line and not line.startswith(("#", "-"))]
    for command in re.findall(r"pip3? install ([^\n#&|;]*)", (METHODS[name] / "setup.sh").read_text()):
        wanted += [word for word in command.split() if re.match(r"['\"]?[a-zA-Z][^/]*$", word) and ".txt" not in word]
    assert [package for package in wanted if not re.search(r"==\d|@[0-9a-f]{7}", package)] == [], "pin these"


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_is_described_and_its_checksums_are_those_of_its_cases(name):
    descriptor = load_descriptor(name)
    assert descriptor.title, "dataset.json has no title"
    assert any(name in track.datasets for track in load_tracks().values()), "add it to a track in tracks.json"
    parse_scripts(DATASETS[name])
    for split, cases in (("test", descriptor.test), ("development", descriptor.development)):
        record = read_record(name, DATASETS[name], split)
        if record and cases and not descriptor.derivation:
            assert set(record.checksums) == set(cases), f"record the {split} cases again"


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "--quiet", *sys.argv[1:]]))
