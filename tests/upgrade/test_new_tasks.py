"""A site with detection, classification and subgroups: what the first release's client and a participant get."""

import json
import re
from contextlib import closing

import pytest
import yaml

from fidopt.corpus.build import build_dataset
from fidopt_server.web.app import create_app
from tests.jobs.test_secrecy import addresses, fetch_everything
from tests.support.challenges import open_challenge
from tests.support.datasets import build_simulated, write_dataset
from tests.support.servers import Server
from tests.support.waiting import wait_for
from tests.upgrade.entries import COMMANDS, board_with, constant_image, get, write_predictions

MARKER = "zq7marker"
CLASSES = ["zq7benign", "zq7malignant"]
CASES = 10


def build_diagnoses(folder):
    """Every cell of the table holds the marker or a true class. The classes' names are public, and no more."""
    truth = {"class": "diagnosis", "classes": CLASSES, "positive": CLASSES[1]}
    keys = {"spdx": "LicenseRef-private", "truth": truth, "groups": ["centre"]}
    write_dataset(folder, "classification", cases=CASES, **keys)
    rows = [f"case_{n:02},{CLASSES[n % 3 == 0]},{MARKER}-{n % 2},{MARKER}-note-{n}" for n in range(CASES)]
    (folder / "cases.csv").write_text("\n".join([f"case,diagnosis,centre,{MARKER}", *rows]))
    build_dataset(str(folder))


@pytest.fixture(scope="module")
def site(first_release, tmp_path_factory):
    """The first release's client has submitted to both phases."""
    with closing(Server(tmp_path_factory.mktemp("site"))) as server:
        columns = [{"title": key, "path": f"aggregates.{key}.value", "weight": len(key)} for key in ("auroc", "ap")]
        shared = {"title": "Phase", "accepts": "predictions", "leaderboard": {"groups": True}}
        scoring = {"score": columns[0], "extra_columns": columns[1:], "method": "normalised"}
        phases = [
            shared | {"slug": "pairs", "cases": {"dataset": "pairs"}, "scoring": scoring},
            shared | {"slug": "lesions", "cases": {"dataset": "lesions"}},
        ]
        both = {"slug": "both", "title": "Both", "phases": ["pairs", "lesions"]}
        with server.environment():
            build_diagnoses(server.folder / "datasets" / "pairs")
            build_simulated("detection", "lesions", cases=4, seed=1, root=server.folder, spdx="LicenseRef-private")
            settings = {"slug": "trial", "title": "Trial", "phases": phases, "combined_boards": [both]}
            open_challenge(server.site, settings)
        server.start()
        server.ann, server.boss = server.token("ann"), server.token("boss", admin=True)
        server.old = lambda *lines: first_release.evaluate(COMMANDS, lines, cwd=server.folder, env=server.env)
        rows = [f"{case},0.{number}" for number, case in enumerate(get(server, "trial/pairs", "rules")["cases"])]
        (table := server.folder / "predictions.csv").write_text("\n".join([f"case,{CLASSES[1]}", *rows]))
        maps = write_predictions(server, "trial/lesions", "blank", constant_image(0))
        server.printed = server.old(
            [server.ann, "submit", "table", "trial/pairs", "--predictions", str(table), "--json"],
            [server.ann, "submit", "blank", "trial/lesions", "--predictions", str(maps)],
        )
        yield server


def test_the_first_client_submits_to_the_new_tasks_and_reads_every_board(site):
    board = board_with(site, "trial/pairs", "table")
    auroc = board["ranked"][0]["aggregates"]["auroc"]
    assert json.loads(site.printed[0])["aggregates"]["auroc"]["mean"] == auroc["value"] == auroc["mean"]
    assert re.search(r"auroc +0\.5\n", site.printed[1]) and "Rank 1" in site.printed[1]

    [exported] = site.old([site.boss, "challenge", "export", "trial"])
    settings = yaml.safe_load(exported)
    targets = [f"trial/{each['slug']}" for each in (*settings["phases"], *settings["combined_boards"])]
    commands = [["", "leaderboard", target, *options] for target in targets for options in ([], ["--json"])]
    printed = site.old(*commands, ["", "report", "trial/pairs"], [site.ann, "download", "trial/lesions"])
    assert len(targets) == 3
    for target, table, document in zip(targets, printed[:6:2], printed[1:6:2], strict=True):
        [line], [expected] = json.loads(document)["ranked"], get(site, target, "board")["ranked"]
        assert (line["name"], line["aggregates"]) == (expected["name"], expected["aggregates"]) and line[
            "name"
        ] in table
    assert f"{auroc['value']:.4f}" in printed[0]


def test_the_first_client_resets_no_later_setting(site):
    with site.client(site.boss) as client:
        before = client.get("/api/v1/challenges/trial/settings").json()
        [exported] = site.old([site.boss, "challenge", "export", "trial"])
        assert "weight" not in exported and "groups" not in exported and "method: mean" in exported
        (site.folder / "challenge.yml").write_text(exported.replace("title: Trial", "title: Renamed"))
        site.old([site.boss, "challenge", "apply"])
        assert client.get("/api/v1/challenges/trial/settings").json() == before | {"title": "Renamed"}


def test_no_cell_of_the_table_and_no_true_class_reaches_a_participant(site):
    participant, organiser = site.client(site.ann), site.client(site.boss)
    wait_for(lambda: get(site, "trial/pairs", "downloads/test-inputs", site.ann)["ready"], "the inputs")
    start = [*addresses(create_app(site.site), [json.loads(site.printed[0])["id"]])]
    start += [f"{address}?group=centre=0" for address in start if "pairs" in address]
    fetched = fetch_everything(participant, start)

    def tells_classes(content):
        # Wherever the classes are only listed, each is named as often as the other. The positive one may stand alone.
        return content.count(CLASSES[0].encode()) > content.count(CLASSES[1].encode()) or b"class.json" in content

    for address, content in fetched.items():
        assert MARKER.encode() not in content and not tells_classes(content), address
        assert not re.search(rb'"label": ?\d|case_\d\d', content), address

    # The same searches do find the inputs, and for an organiser the groups and the classes.
    assert b"case-0001/image.nii.gz" in fetched["/api/v1/challenges/trial/phases/pairs/downloads/test-inputs/archive"]
    assert MARKER in organiser.get("/api/v1/challenges/trial/phases/pairs/groups.csv").text
    stored = b"".join(file.read_bytes() for file in (site.folder / "data" / "pairs").glob("*/truth/*.json"))
    assert tells_classes(stored)
