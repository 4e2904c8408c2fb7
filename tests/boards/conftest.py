from contextlib import closing

import numpy as np
import pytest

from fidopt_server.boards.building import refresh_boards
from fidopt_server.challenges.publishing import decide
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Phase
from tests.participation.sites import LocalSite
from tests.support.boards import add_result
from tests.support.challenges import open_challenge
from tests.support.datasets import build_simulated
from tests.support.scores import metrics_of
from tests.support.servers import Server, start_server

SCRIPT, FORMULA = "<script>window.ran=1</script>", "=cmd()"
PASSWORD = "a long password"
SKILLS = {"strong": 0.9, "twin": 0.9, SCRIPT: 0.8, FORMULA: 0.7, "weak": 0.5}


def simulated_results():
    """`strong` and `twin` are equally good, and `weak` has the best surface distance."""
    random = np.random.default_rng(0)
    for name, skill in SKILLS.items():
        dice, nsd = skill + random.normal(0, 0.02, (2, 30))
        yield name, metrics_of(dice=dice, nsd=nsd, hd95=20 * (1 - dice), assd=dice)


@pytest.fixture(scope="package")
def local(tmp_path_factory):
    """The application in this process, with no chores. `local.phase()` makes a challenge on a hidden dataset."""
    folder = tmp_path_factory.mktemp("local")
    with closing(Server(folder)) as stopped:
        with stopped.environment():
            build_simulated("segmentation", "hidden", root=folder, spdx="LicenseRef-private")
        yield BoardSite(stopped)


class BoardSite(LocalSite):
    def __init__(self, stopped):
        super().__init__(stopped.site)
        self._environment = stopped.environment

    def challenge(self, *phases, **settings):
        with self._environment():
            return super().challenge(*({"cases": {"dataset": "hidden"}} | each for each in phases), **settings)

    def enter(self, phase, account, name="entry", skill=0.8, **fields):
        """A simulated result, which is ranked at once."""
        dice, nsd = skill + np.random.default_rng(int(skill * 1000)).normal(0, 0.02, (2, 30))
        with self.site.writing() as session:
            metrics = metrics_of(dice=dice, nsd=nsd, hd95=20 * (1 - dice), assd=dice)
            added = add_result(session, session.get_one(Phase, phase.id), name, metrics, account=account, **fields)
        refresh_boards(self.site)
        return added

    def decide(self, phase, decision):
        with self.site.writing() as session:
            decide(session, None, phase, decision)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A real one. `liver/test` and `liver/blind` hold simulated results; `liver/run` has baselines that really ran."""
    folder = tmp_path_factory.mktemp("boards")
    with start_server(folder) as started:
        started.admin = started.token("host", admin=True, password=PASSWORD)
        started.empty_home = started.client().get("/").text
        with started.environment():
            keys = {"spdx": "LicenseRef-private", "credit": "Simulated for the tests"}
            build_simulated("segmentation", "hidden", root=folder, **keys)
            build_simulated("registration", "pairs", root=folder, seed=1, cases=2, **keys)
            plain = {"title": "Liver", "cases": {"dataset": "hidden"}}
            phases = [
                plain | {"slug": "test"},
                plain | {"slug": "blind", "title": "Final", "leaderboard": {"blind": True}},
                plain | {"slug": "empty", "title": "Empty"},
                {"slug": "run", "title": "Pairs", "cases": {"dataset": "pairs"}, "baselines": ["identity"]},
            ]
            combined = [{"slug": "both", "title": "Both", "phases": ["test", "blind"]}]
            open_challenge(
                started.site, {"slug": "liver", "title": "Liver", "phases": phases, "combined_boards": combined}
            )
        with started.site.writing() as session:
            for slug in ("test", "blind"):
                phase = find_phase(session, "liver", slug)
                for day, (name, metrics) in enumerate(reversed(list(simulated_results()))):
                    add_result(session, phase, name, metrics, account=f"team-{day}", day=day, seconds=2 + day)
                broken = metrics_of(dice=[0.99] * 30)
                add_result(session, phase, "broken", broken, account="team-9")
        refresh_boards(started.site)
        yield started
