"""Today's code on all that the first release made: a live site, its backup, a corpus, results and a method."""

import ast
import json
import math
import os
import pkgutil
import shutil
import subprocess
import sys

import pytest
import yaml
from sqlalchemy import select

from fidopt.contracts.versions import SCORER_VERSION
from fidopt.corpus.built import open_dataset
from fidopt_server.challenges.imports import dataset_checksum
from fidopt_server.database.tables import CaseImport, Edition, KnownDataset, Phase, Snapshot
from tests.support.commands import fidopt
from tests.support.datasets import SHIFT, write_dataset
from tests.support.servers import Server
from tests.support.waiting import wait_for
from tests.upgrade.entries import COMMANDS, board_with, constant_field, get, means, shifted_labels, write_predictions

BUILD = """
from fidopt.corpus.build import build_dataset
from fidopt_server.challenges.imports import dataset_checksum
answer = {dataset.name: dataset_checksum(dataset) for dataset in map(build_dataset, given)}
"""
BOARDS = ("benchmark/pairs", "cup/first", "cup/final", "cup/both")


@pytest.fixture(scope="module")
def corpus(first_release, tmp_path_factory):
    """Its variables. The release built it."""
    root = tmp_path_factory.mktemp("corpus")
    variables = {"FIDOPT_DATA": str(root / "data"), "FIDOPT_DEV": str(root / "dev"), "FIDOPT_RUNTIME": "process"}
    subsets = {"first": 5, "final": 5}
    folders = [
        write_dataset(root / "pairs", "registration", cases=2, seed=1),
        write_dataset(root / "organs", "segmentation", cases=6, spdx="LicenseRef-private", subsets=subsets),
    ]
    checksums = first_release.evaluate(BUILD, list(map(str, folders)), env=variables)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIDOPT_DATA", variables["FIDOPT_DATA"])
        assert {name: dataset_checksum(open_dataset(name)) for name in checksums} == checksums
    return variables


def standings(board):
    """What no release may change: each entry's rank, and its scores in the columns that rank."""
    keys = [column["key"] for column in board["columns"] if column["ranked"]]
    lines = (*board["ranked"], *board["unranked"])
    return [(line["name"], line["team"], line.get("rank"), [means(line).get(key) for key in keys]) for line in lines]


def assert_same(board, earlier):
    assert standings(board) == standings(earlier) != []
    for line, old in zip(board["ranked"], earlier["ranked"], strict=True):
        assert means(old).items() <= means(line).items()


def is_idle(server):
    with server.site.reading() as session:
        behind = select(Phase.id).join(Snapshot).where(~Phase.settled | (Snapshot.revision != Phase.board_revision))
        return session.scalar(behind) is None


def fill(server, old):
    """With the release's own commands. Gives the tokens, and the challenge's file."""

    def commands(*lines):
        given = [list(map(str, line)) for line in lines]
        return old.evaluate(COMMANDS, given, cwd=server.folder, env=server.env)

    users = commands(*(("", "admin", "add-user", *user) for user in (("boss", "--admin"), ("ann",), ("bob",))))
    boss, ann, bob = (printed.strip() for printed in users)
    server.start()
    phases = [
        {"slug": slug, "title": slug, "accepts": "predictions", "cases": {"dataset": "organs", "subset": slug}}
        for slug in ("first", "final")
    ]
    both = {"slug": "both", "title": "Both", "phases": ["first", "final"]}
    settings = {"slug": "cup", "title": "Cup", "phases": phases, "combined_boards": [both]}
    (file := server.folder / "challenge.yml").write_text(yaml.safe_dump(settings))
    commands((boss, "challenge", "apply", file))
    entries = [
        (ann, "near", "benchmark/pairs", constant_field(SHIFT)),
        (ann, "near", "cup/first", shifted_labels((0, 0, 0))),
        (bob, "far", "cup/first", shifted_labels((4, 0, 0))),
        (ann, "near", "cup/final", shifted_labels((0, 0, 0))),
    ]
    commands(
        *(
            (token, "submit", name, target, "--fields", write_predictions(server, target, name, volume))
            for token, name, target, volume in entries
        )
    )
    phases[1]["open"] = False
    file.write_text(yaml.safe_dump(settings))
    commands((boss, "challenge", "apply", file))
    with server.client(boss) as client:
        client.post("/api/v1/challenges/cup/phases/final/decisions", json={"decision": "freeze"}).raise_for_status()
    wait_for(lambda: "Frozen" in get(server, "cup/final", "board")["facts"], "the frozen board")
    board_with(server, "benchmark/pairs", "near", "identity")
    return commands, boss, bob


def start_slow_baseline(server, old, boss):
    """A method copied from the release, which has begun its first case and waits for the file `go`."""
    folder = shutil.copytree(old.source / "methods" / "identity", server.folder / "methods" / "slow")
    waiting = f'touch "{folder.parent}/begun"; until [ -e "{folder.parent}/go" ]; do sleep 0.2; done\nexec'
    (folder / "run.sh").write_text((folder / "run.sh").read_text().replace("exec", waiting))
    with server.client(boss) as client:
        settings = client.get("/api/v1/challenges/benchmark/settings").json()
        settings["phases"][0]["baselines"].append("slow")
        client.put("/api/v1/challenges/benchmark", json={"settings": settings}).raise_for_status()
    wait_for((folder.parent / "begun").exists, "the slow method", 600)
    return folder.parent / "go"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_live_site_comes_through_the_upgrade(first_release, corpus, database, tmp_path, request):
    def storage():
        is_sqlite = database == "sqlite"
        return corpus | (
            {} if is_sqlite else {"FIDOPT_DATABASE_URL": request.getfixturevalue("postgres").new_database()}
        )

    server = Server(tmp_path / "site", env=storage(), python=first_release.python)
    request.addfinalizer(server.close)
    old_commands, boss, bob = fill(server, first_release)
    before = {target: get(server, target, "board") for target in BOARDS}
    old_commands(("", "admin", "backup", tmp_path / "backup.tar"))

    go = start_slow_baseline(server, first_release, boss)
    fields = write_predictions(server, "benchmark/pairs", "late", constant_field((3, -2, 0.5)))
    submitting = subprocess.Popen(
        [first_release.python, "-m", "fidopt", "submit", "late", "pairs", "--fields", fields, "--json"],
        cwd=server.folder,
        env=os.environ | server.env | {"FIDOPT_TOKEN": bob},
        stdout=subprocess.PIPE,
    )
    server.processes.append(submitting)
    with server.client(bob) as client:
        wait_for(lambda: client.get("/api/v1/submissions").json()[0]["name"] == "late", "the late entry", 600)
    server.stop(server.process)

    server.python = sys.executable
    server.start()
    server.open_site()
    wait_for(lambda: is_idle(server), "the phases and their boards")
    for target in BOARDS[1:]:
        assert_same(get(server, target, "board"), before[target])
    frozen = get(server, "cup/final", "board")
    assert all(frozen[key] == before["cup/final"][key] for key in ("facts", "notes", "rule", "verdict", "records"))
    assert [column["key"] for column in frozen["columns"]] == [each["key"] for each in before["cup/final"]["columns"]]
    assert get(server, "cup/first", "rules")["closed"] is None
    with server.site.reading() as session:
        assert [edition.scorer_version for edition in session.scalars(select(Edition))] == ["1"] * 3
        checksums = {each.source.get("checksum") for each in session.scalars(select(CaseImport))} - {None}
        assert checksums == set(session.scalars(select(KnownDataset.checksum)))
    with server.client() as client:
        for page in ("", *(f"c/{target}" for target in BOARDS), "api/v1/challenges/cup/phases/final/board.tex"):
            assert client.get(f"/{page}", follow_redirects=True).status_code == 200, page

    go.touch()
    late = json.loads(submitting.communicate(timeout=600)[0])
    assert (late["state"], late["rank"], late["aggregates"]["tre"]["mean"]) == ("scored", 2, pytest.approx(2, abs=1e-3))
    lines = {line["name"]: line for line in board_with(server, "benchmark/pairs", "slow", "late")["ranked"]}
    assert means(lines["slow"])["tre"] == pytest.approx(math.hypot(*SHIFT), abs=1e-3)
    for old in before["benchmark/pairs"]["ranked"]:
        assert means(old).items() <= means(lines[old["name"]]).items()

    exported, printed = old_commands((boss, "challenge", "export", "cup"), ("", "leaderboard", "cup/first", "--json"))
    assert_same(json.loads(printed), before["cup/first"])
    (file := tmp_path / "exported.yml").write_text(exported.replace("title: Cup", "title: World Cup"))
    applied, fetched = old_commands((boss, "challenge", "apply", file), (bob, "download", "cup/first"))
    assert "cup/first is open" in applied and len(list((server.folder / fetched.strip()).glob("case-*"))) == 5
    server.stop(server.process)

    restored = Server(tmp_path / "restored", env=storage(), arguments=["--no-worker"], python=None)
    request.addfinalizer(restored.close)
    fidopt("admin", "restore", tmp_path / "backup.tar", env=restored.env)
    restored.python = sys.executable
    restored.start()
    restored.open_site()
    wait_for(lambda: is_idle(restored), "the restored boards")
    for target in BOARDS:
        assert_same(get(restored, target, "board"), before[target])
    assert get(restored, "cup/first", "quota", bob)["scored"]["used"] == 1


def test_results_kept_runs_and_a_copied_method_still_serve(first_release, corpus, tmp_path):
    shutil.copytree(first_release.source / "methods" / "demons", tmp_path / "methods" / "mine")
    options = {"cwd": tmp_path, "env": corpus}
    board = ["", "leaderboard", "pairs", "--local", "--json"]
    old = json.loads(first_release.evaluate(COMMANDS, [["", "run", "mine", "pairs"], board], **options)[1])
    [file] = tmp_path.glob("results/*/mine/pairs.json")
    old_rows = json.loads(file.read_text())
    [line] = json.loads(fidopt(*board[1:], **options).stdout)["ranked"]
    assert line["name"] == "mine" and means(line)["tre"] == pytest.approx(means(old["ranked"][0])["tre"], abs=0.005)

    assert "Reusing 2 of 2 cases" in fidopt("run", "mine", "pairs", **options).stderr
    rows = json.loads(file.read_text())
    assert all(rows["aggregates"][key] == value for key, value in old_rows["aggregates"].items())
    assert rows["provenance"]["data_checksum"] == old_rows["provenance"]["data_checksum"]
    assert rows["provenance"]["scorer"] == SCORER_VERSION

    shutil.rmtree(tmp_path / "results")
    fidopt("run", "mine", "pairs", **options)
    tre = json.loads(file.read_text())["aggregates"]["tre"]["mean"]
    assert tre == pytest.approx(old_rows["aggregates"]["tre"]["mean"], rel=1e-4)


def test_every_name_that_people_copied_can_be_imported(first_release):
    folders = ("methods", "datasets", "algorithm-template", "evaluator-template")
    files = [file for folder in folders for file in (first_release.source / folder).rglob("*.py")]
    imports = [
        node for file in files for node in ast.walk(ast.parse(file.read_bytes())) if type(node) is ast.ImportFrom
    ]
    names = {f"{node.module}.{each.name}" for node in imports if "fidopt" in str(node.module) for each in node.names}
    assert len(names) > 10
    for name in sorted(names):
        pkgutil.resolve_name(name)
