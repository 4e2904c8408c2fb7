"""Subgroups on a server: all of them for organisers, and for others only what the organiser publishes."""

import csv
import io

import numpy as np
import pytest
from sqlalchemy import func, select

from fidopt.corpus.build import build_dataset
from fidopt_server.database.tables import CaseImport, Edition
from tests.organising.hosts import PHASE, Host, challenge_of
from tests.support.datasets import write_dataset
from tests.support.scores import metrics_of

CENTRES = ["north"] * 12 + ["south"] * 10 + ["<east>"] * 10 + ["tiny"] * 2
DICE = {"ann": np.linspace(0.5, 0.9, 34), "bob": np.linspace(0.8, 0.55, 34)}
KEYS = {
    "groups": ["centre"],
    "source": {"layout": {"image": "image.nii.gz", "labels": "labels.nii.gz"}, "table": "cases.csv"},
}


def build(host, centres):
    folder = write_dataset("datasets/hidden", "segmentation", cases=34, spdx="LicenseRef-private", **KEYS)
    rows = (f"case_{number:02};{centre}" for number, centre in enumerate(centres))
    (folder / "cases.csv").write_text("\n".join(["case;centre", *rows]))
    build_dataset(str(folder), nifti=True)
    host.settle()


def values(board, name):
    line = next(line for line in board["ranked"] if line["name"] == name)
    return {value: scores["dice"] for value, scores in line.get("groups", {}).get("centre", {}).items()}


def mean_in(centre, name, centres=CENTRES):
    return DICE[name][np.array(centres) == centre].mean()


@pytest.fixture
def host(workspace):
    with Host(workspace / "server") as host:
        build(host, CENTRES)
        host.apply(challenge_of())
        for name, dice in DICE.items():
            metrics = metrics_of(dice=dice, nsd=dice, hd95=10 * dice)
            metrics["case"] = {f"case_{number:02}": row for number, row in enumerate(metrics["case"].values())}
            host.enter(name, name, metrics)
        yield host


def test_subgroups_from_the_table_to_a_frozen_board(host):
    participant = host.account("cat")
    assert "north" not in host.visitor.get(f"{PHASE}/board").text + host.visitor.get("/c/liver/test").text
    for address in (f"{PHASE}/board?group=centre=north", f"{PHASE}/groups.csv", "/c/liver/test/groups"):
        assert participant.get(address).status_code == 403 and "south" not in participant.get(address).text
    unknown, known = (participant.get(f"{PHASE}/board?group=centre={value}").text for value in ("west", "tiny"))
    assert unknown == known

    assert list(host.ranks()) == ["ann", "bob"]
    north = host.admin.get(f"{PHASE}/board", params={"group": "Centre=NORTH"}).json()
    assert north["group"] == {"column": "centre", "value": "north", "patients": 12}
    assert [(line["name"], line["aggregates"]["dice"]["mean"]) for line in north["ranked"]] == [
        (name, pytest.approx(mean_in("north", name), abs=5e-4)) for name in ("bob", "ann")
    ]
    assert 'Did you mean "north"' in host.admin.get(f"{PHASE}/board?group=centre=nord").json()["detail"]
    rows = csv.DictReader(io.StringIO(host.admin.get(f"{PHASE}/groups.csv").text.removeprefix("\ufeff")))
    tiny = next(row for row in rows if (row["name"], row["group"], row["metric"]) == ("ann", "tiny", "dice"))
    assert float(tiny["value"]) == pytest.approx(mean_in("tiny", "ann"), abs=5e-4)
    page = host.admin.get("/c/liver/test/groups", params={"group": "centre=<east>"}).text
    assert "centre: tiny" in page and "&lt;east&gt;" in page and "<east>" not in page
    assert "tiny" in host.admin.get(f"{PHASE}/report.html").text
    assert any("the scores of single cases" in action for action in host.log())

    # With all three large centres shown, the two patients of the fourth would follow from the whole.
    host.apply(challenge_of({"leaderboard": {"groups": True}}))
    shown = values(board := host.board(), "ann")
    assert len(shown) == 2 and shown == {centre: round(mean_in(centre, "ann"), 2) for centre in shown}
    assert all(scores.keys() == {"dice", "nsd"} for scores in board["ranked"][0]["groups"]["centre"].values())
    public = (f"{PHASE}/board", f"{PHASE}/board.csv", "/c/liver/test", "/")
    assert not any("tiny" in host.visitor.get(address).text for address in public)

    corrected = [centre.replace("tiny", "south") for centre in CENTRES]
    build(host, corrected)
    assert values(host.board(), "bob") == {each: round(mean_in(each, "bob", corrected), 2) for each in corrected}
    with host.site.reading() as session:
        assert session.scalar(select(func.count(Edition.id))) == 1
        assert sum(each.source.get("split") == "test" for each in session.scalars(select(CaseImport))) == 1

    host.apply(challenge_of({"leaderboard": {"groups": True, "blind": True}, "open": False}))
    assert "north" not in host.visitor.get(f"{PHASE}/board").text
    for decision in ("release", "freeze"):
        host.admin.post(f"{PHASE}/decisions", json={"decision": decision}).raise_for_status()
    host.settle()
    frozen = host.board()
    build(host, CENTRES)
    assert host.board() == frozen and len(frozen["groups"]) == 3
