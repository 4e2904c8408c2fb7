"""A site with no worker and no chores, which a test drives through its routes."""

import hashlib
from functools import cache

from fastapi.testclient import TestClient
from sqlalchemy import select

from fidopt_server.accounts.accounts import account_named, create_account
from fidopt_server.accounts.tokens import issue_token
from fidopt_server.boards.building import refresh_boards
from fidopt_server.challenges.datasets import watch_corpus
from fidopt_server.challenges.queries import find_phase, team_id_of
from fidopt_server.database.base import new_id, now
from fidopt_server.database.tables import AuditEvent, TokenKind, Worker
from fidopt_server.settings import ServerSettings
from fidopt_server.site import open_site
from fidopt_server.web.app import create_app
from fidopt_server.web.rates import Rates
from fidopt_server.work.phases import start_challenges
from tests.support.boards import add_result
from tests.support.challenges import settle
from tests.support.datasets import build_simulated
from tests.support.releases import CURRENT_CLIENT

PHASE = "/api/v1/challenges/liver/phases/test"


def challenge_of(*phases, **settings):
    """The challenge `liver`. Each phase is `test` on the dataset `hidden`, but for the settings given."""
    plain = {"slug": "test", "title": "Test", "accepts": "both", "cases": {"dataset": "hidden"}}
    return {"slug": "liver", "title": "Liver", "phases": [plain | phase for phase in phases or [{}]]} | settings


@cache
def _app():
    """Making the routes takes longer than most tests do."""
    return create_app(None)


class Host:
    def __init__(self, folder, database=None, admin="admin"):
        self.site = open_site(ServerSettings(server=folder, database_url=database, min_free_gb=0))
        _app().state.site, _app().state.rates = self.site, Rates()
        start_challenges(self.site)
        self.visitor = TestClient(_app(), headers=CURRENT_CLIENT)
        self.admin = self.account(admin, admin=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.site.close()

    def account(self, name, *, admin=False, verified=True):
        with self.site.writing() as session:
            token = issue_token(session, create_account(session, name, admin=admin, verified=verified), TokenKind.API)
        return TestClient(_app(), headers=CURRENT_CLIENT | {"Authorization": f"Bearer {token}"})

    def build(self, name="hidden", task="segmentation", **keys):
        build_simulated(task, name, **{"spdx": "LicenseRef-private"} | keys)
        self.settle()

    def settle(self):
        watch_corpus(self.site)
        settle(self.site)
        refresh_boards(self.site)

    def try_apply(self, settings, client=None, uploads=None):
        body = {"settings": settings, "uploads": uploads or {}}
        response = (client or self.admin).put(f"/api/v1/challenges/{settings['slug']}", json=body)
        self.settle()
        return response

    def apply(self, settings, client=None, uploads=None):
        response = self.try_apply(settings, client, uploads)
        assert response.status_code == 200, response.text

    def refusal(self, settings, client=None):
        response = self.try_apply(settings, client)
        assert 400 <= response.status_code < 500, response.text
        return response.json()["detail"]

    def status(self, phase="test", challenge="liver"):
        phases = self.admin.get(f"/api/v1/challenges/{challenge}/status").json()["phases"]
        return next(each for each in phases if each["slug"] == phase)

    def act(self, action, phase="test", **fields):
        response = self.admin.post(f"/manage/liver/phases/{phase}", data={"action": action, **fields})
        self.settle()
        return response

    def upload(self, kind, name, content, client=None):
        client, digest = client or self.admin, hashlib.sha256(content).hexdigest()
        files = [{"path": name, "size": len(content), "chunks": [digest]}]
        target = {"target": "liver/test"} if kind in ("predictions", "image") else {}
        begun = client.post("/api/v1/uploads", json={"kind": kind, "label": name, "files": files} | target)
        assert begun.is_success, begun.text
        client.put(f"/api/v1/uploads/{begun.json()['id']}/chunks/{digest}", content=content).raise_for_status()
        return begun.json()["id"]

    def enter(self, account, name, metrics, phase="test", **fields):
        """A scored submission, as a worker would have left it."""
        with self.site.writing() as session:
            found, sender = find_phase(session, "liver", phase), account_named(session, account)
            team_id = sender and team_id_of(session, sender, found.challenge_id)
            submission = add_result(session, found, name, metrics, account=account, team_id=team_id, **fields)
        refresh_boards(self.site)
        return submission.id

    def add_worker(self, **fields):
        """A worker's row, as one writes it after its canary."""
        with self.site.writing() as session:
            plain = {"name": "worker", "runtime": "docker", "memory_mb": 2**20, "hardware": "2 cores", "seen_at": now()}
            session.add(Worker(id=new_id(), **plain | fields))
        self.settle()

    def board(self, client=None, phase="test"):
        return (client or self.visitor).get(f"/api/v1/challenges/liver/phases/{phase}/board").json()

    def ranks(self, client=None, phase="test"):
        return {line["name"]: line["rank"] for line in self.board(client, phase)["ranked"]}

    def why_refused(self, client, form="container", path=PHASE):
        """None when the account could submit."""
        response = client.post(f"{path}/submissions/check", json={"name": "entry", "form": form})
        return None if response.is_success else response.json()["detail"]

    def log(self):
        with self.site.reading() as session:
            return list(session.scalars(select(AuditEvent.action).order_by(AuditEvent.id)))
