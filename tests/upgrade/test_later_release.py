"""A live site under a copy of today's code that has one more metric, one more descriptor key and a corrected scorer."""

import shutil

import pytest
from sqlalchemy import select

from fidopt.client.connection import Connection
from fidopt.client.submitting import Parcel, send_submission
from fidopt.contracts.submissions import SubmissionDetails
from fidopt.contracts.versions import SCORER_VERSION
from fidopt_server.database.tables import AuditEvent, Phase
from tests.conftest import ROOT
from tests.support.challenges import open_challenge
from tests.support.checkouts import copy_checkout
from tests.support.datasets import SHIFT, build_simulated
from tests.support.releases import Installation
from tests.support.servers import Server
from tests.support.waiting import wait_for
from tests.upgrade.entries import board_with, constant_field, constant_image, get, means, write_predictions

APPENDED = {
    "fidopt/tasks/registration.py": """
_metrics, _added = type(TASK).metrics, Metric("answer", "Answer", "higher", digits=1, ranked=True)
type(TASK).metrics = lambda task, evaluation: [*_metrics(task, evaluation), _added]
""",
    "evaluation/fidopt_evaluation/tasks/registration.py": "SCORER.answer = lambda scorer: 42.0",
    "evaluation/fidopt_evaluation/tasks/synthesis.py": "SCORER.mae = lambda scorer, mae=SCORER.mae: 2 * mae(scorer)",
}
INSERTED = {
    ("fidopt/contracts/datasets.py", "    json_schema: "): '    colour: str = "grey"\n',
    ("fidopt/contracts/versions.py", "SCORER_VERSION = "): """CORRECTIONS += (
    Correction(99, "The MAE was halved.", lambda evaluation: evaluation.has("target")),
    Correction(99, "Files are read better.", lambda evaluation: True, reading_only=True),
)
""",
}


def later_release(folder):
    source = copy_checkout(folder)
    for name, code in APPENDED.items():
        (source / name).write_text(f"{(source / name).read_text()}\n{code}\n")
    for (name, place), code in INSERTED.items():
        head, tail = (source / name).read_text().split(f"\n{place}")
        (source / name).write_text(f"{head}\n{code}{place}{tail}")
    # The kernels are the same, and compiling them again would take half a minute.
    compiled = "evaluation/fidopt_evaluation/kernels/__pycache__"
    shutil.copytree(ROOT / compiled, source / compiled)
    return Installation(source)


class Cup:
    """A challenge, as it stood before the upgrade."""

    def __init__(self, server):
        self.server = server
        datasets = {"images": "scans", "frozen": "scans", "fields": "pairs"}
        self.phases = {
            slug: {"slug": slug, "title": slug, "accepts": "predictions", "cases": {"dataset": dataset}}
            for slug, dataset in datasets.items()
        }
        self.phases["images"] |= {"leaderboard": {"show": "best"}, "submission": {"limit": 2, "keep_fields": True}}
        with server.environment():
            for seed, (name, task) in enumerate({"scans": "synthesis", "pairs": "registration"}.items()):
                build_simulated(task, name, cases=2, seed=seed, root=server.folder, spdx="LicenseRef-private")
            # The third phase comes later, so that it has real trials, which lack the later metric.
            open_challenge(server.site, self.settings("images", "frozen"))
        server.start()
        worker = server.add_worker()
        self.tokens = {name: server.token(name, admin=name == "boss") for name in ("boss", "ann", "bob", "cat")}
        self.apply()
        server.wait_until_final(self.submit("ann", "kept", "images", constant_image(0)))
        self.phases["images"]["submission"]["keep_fields"] = False
        self.apply()
        for entry in [
            ("bob", "deleted", "images", constant_image(-300)),
            ("bob", "hidden", "images", constant_image(2000)),
            ("ann", "final", "frozen", constant_image(0)),
            ("ann", "before", "fields", constant_field(SHIFT)),
        ]:
            server.wait_until_final(self.submit(*entry))
        self.phases["frozen"]["open"] = False
        self.apply()
        self.send("POST", "/phases/frozen/decisions", {"decision": "freeze"})
        wait_for(lambda: "Frozen" in self.board("frozen")["facts"], "the frozen board")
        board_with(server, "cup/fields", "before")
        self.before = {slug: self.board(slug) for slug in self.phases}
        server.stop(worker)
        self.queued = self.submit("cat", "queued", "images", constant_image(500))
        server.stop(server.process)

    def settings(self, *slugs):
        return {"slug": "cup", "title": "Cup", "phases": [self.phases[slug] for slug in slugs or self.phases]}

    def send(self, method, path, body):
        with self.server.client(self.tokens["boss"]) as client:
            answer = client.request(method, f"/api/v1/challenges/cup{path}", json=body)
        assert answer.is_success, answer.text

    def apply(self):
        self.send("PUT", "", {"settings": self.settings()})

    def submit(self, account, name, phase, volume):
        folder = write_predictions(self.server, f"cup/{phase}", name, volume)
        parcel = Parcel(f"cup/{phase}", SubmissionDetails(name=name, form="predictions"), str(folder))
        return send_submission(Connection(self.server.url, self.tokens[account]), parcel)[0]

    def board(self, phase):
        return get(self.server, f"cup/{phase}", "board")

    def slots(self, account):
        return get(self.server, "cup/images", "quota", self.tokens[account])["scored"]["left"]

    def phase(self, slug):
        with self.server.site.reading() as session:
            return session.scalar(select(Phase).filter_by(slug=slug))


@pytest.fixture(scope="module")
def cup(tmp_path_factory):
    """Upgraded. `during` is the corrected phase's board while no worker has started."""
    server = Server(tmp_path_factory.mktemp("site"), arguments=["--no-worker"])
    try:
        cup = Cup(server)
        server.python = later_release(tmp_path_factory.mktemp("later") / "fidopt").python
        server.start()
        wait_for(lambda: cup.phase("images").next_edition_id, "the corrected edition")
        cup.during, cup.closed_during = cup.board("images"), get(server, "cup/images", "rules")["closed"]
        server.add_worker()
        yield cup
    finally:
        server.close()


def lines_of(board, part="ranked"):
    return {line["name"]: line for line in board[part]}


def test_a_correction_rescores_what_was_kept_and_marks_the_rest(cup):
    old = lines_of(cup.before["images"])
    assert cup.closed_during is None and cup.during["ranked"] == cup.before["images"]["ranked"]
    assert list(old) == ["deleted", "kept"]

    board = board_with(cup.server, "cup/images", "kept", "queued")
    assert board["facts"]["Evaluator"] == "Built in, version 99" and list(lines_of(board)) == ["kept", "queued"]
    assert means(lines_of(board)["kept"])["mae"] == pytest.approx(2 * means(old["kept"])["mae"], abs=0.2)
    [marked] = board["unranked"]
    assert (marked["name"], means(marked)) == ("deleted", means(old["deleted"]))
    assert f"version {SCORER_VERSION} of the scorer" in marked["reason"] and "submitted again" in marked["reason"]

    assert (cup.slots("ann"), cup.slots("bob"), cup.slots("cat")) == (1, 2, 1)
    cup.submit("bob", "again", "images", constant_image(-300))
    again = lines_of(board_with(cup.server, "cup/images", "again"))["again"]
    assert again["rank"] == 1 and means(again)["mae"] == pytest.approx(2 * means(marked)["mae"], abs=0.2)
    with cup.server.site.reading() as session:
        logged = session.scalars(select(AuditEvent.action).where(AuditEvent.action.contains("Scorer 99"))).all()
    assert logged == ["images: rescoring. Scorer 99: The MAE was halved."]


def test_a_frozen_board_never_changes(cup):
    wait_for(lambda: all(cup.phase(slug).settled for slug in cup.phases), "the phases", 600)
    assert cup.board("frozen") == cup.before["frozen"]


def test_a_new_metric_gets_a_column_and_the_ranks_stay(cup):
    cup.submit("bob", "after", "fields", constant_field((0, 0, 0)))
    board, before = board_with(cup.server, "cup/fields", "after"), cup.before["fields"]
    assert board["facts"] == before["facts"] and board["rule"] == before["rule"]
    assert board["columns"][:-1] == before["columns"]
    assert (board["columns"][-1]["key"], board["columns"][-1]["ranked"]) == ("answer", False)
    assert [(line["name"], line["rank"], means(line).get("answer")) for line in board["ranked"]] == [
        ("before", 1, None),
        ("after", 2, 42),
    ]
    with cup.server.client(cup.tokens["boss"]) as client:
        status = next(
            each for each in client.get("/api/v1/challenges/cup/status").json()["phases"] if each["slug"] == "fields"
        )
    assert status["open"] and not status["problems"]
    assert any(warning.endswith("Scorer 99: Files are read better.") for warning in status["warnings"])


def test_a_new_phase_opens_on_a_dataset_from_before_the_new_key(cup):
    cup.phases["new"] = cup.phases["fields"] | {"slug": "new"}
    cup.apply()
    assert cup.server.wait_until_open("cup/new", 600).import_id == cup.phase("fields").import_id
    columns = wait_for(lambda: cup.board("new")["columns"], "the new board")
    assert "answer" in [column["key"] for column in columns if column["ranked"]]
