"""The application in this process, with no worker, and people who call it."""

import hashlib
import itertools
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from fastapi.testclient import TestClient

from fidopt.contracts.uploads import CHUNK_BYTES
from fidopt_server.accounts.accounts import create_account
from fidopt_server.accounts.tokens import issue_token
from fidopt_server.database.tables import Account, Membership, Role, State, Submission, Team, TokenKind
from fidopt_server.submissions.flow import end_submission
from fidopt_server.web.app import create_app, listen
from fidopt_server.web.guards import ImpatientProtocol
from tests.support.challenges import open_challenge
from tests.support.releases import CURRENT_CLIENT

PASSWORD = "a long password"
CASES = ("case-0001", "case-0002", "case-0003")
"""The public ids of the private datasets' test cases."""
_numbers = itertools.count()


def unique(stem):
    return f"{stem}-{next(_numbers)}"


def chunks_of(content):
    parts = (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))
    return [(hashlib.sha256(part).hexdigest(), part) for part in parts]


def manifest_of(files):
    return [
        {"path": path, "size": len(content), "chunks": [digest for digest, _ in chunks_of(content)]}
        for path, content in files.items()
    ]


def refusal(response, status):
    assert response.status_code == status, response.text
    return response.json()["detail"]


def answer(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def api_of(phase):
    return f"/api/v1/challenges/{phase.challenge.slug}/phases/{phase.slug}"


def post_form(client, page, action=None, **fields):
    """Fills in a form of the page, as a browser does."""
    token = re.search(r'name="csrf-token" content="(\w+)"', client.get(page).text)[1]
    return client.post(action or page, data={"csrf_token": token} | fields)


@dataclass
class Person:
    account: Account
    http: TestClient

    def begin(self, phase, files, kind="image", **fields):
        body = {"kind": kind, "files": manifest_of(files), "target": phase and phase.target} | fields
        return self.http.post("/api/v1/uploads", json=body)

    def upload(self, phase, files=None, kind="image", **fields):
        files = files or {"image.tar": b"no worker reads this"}
        status = answer(self.begin(phase, files, kind, **fields))
        parts = dict(chunk for content in files.values() for chunk in chunks_of(content))
        for digest in status["missing"]:
            answer(self.http.put(f"/api/v1/uploads/{status['id']}/chunks/{digest}", content=parts[digest]))
        return status["id"]

    def upload_fields(self, phase, cases=CASES, **fields):
        return self.upload(phase, {f"{case}.nii.gz": case.encode() for case in cases}, "predictions", **fields)

    def submit(self, phase, upload=None, **fields):
        """Of an image, unless `form` says otherwise. It is uploaded first if none is given."""
        upload = upload or self.upload(phase, try_out=fields.get("try_out", False))
        body = {"name": "entry", "form": "container", "upload": upload} | fields
        return self.http.post(f"{api_of(phase)}/submissions", json=body)

    def check(self, phase, **fields):
        return self.http.post(
            f"{api_of(phase)}/submissions/check", json={"name": "entry", "form": "container"} | fields
        )

    def quota(self, phase):
        return answer(self.http.get(f"{api_of(phase)}/quota"))

    def left(self, phase):
        quota = self.quota(phase)
        return quota["scored"]["left"], quota["attempts"]["left"]


class LocalSite:
    def __init__(self, site):
        self.site, self.app = site, create_app(site)

    def client(self, **options):
        return TestClient(self.app, **{"follow_redirects": False} | options)

    def person(self, role="participant", *, organises=None, **options):
        with self.site.writing() as session:
            account = create_account(session, unique(role), **{"verified": True} | options)
            token = issue_token(session, account, TokenKind.API)
            if organises:
                session.add(Membership(challenge_id=organises.challenge_id, account_id=account.id, role=Role.ORGANISER))
        return Person(account, self.client(headers=CURRENT_CLIENT | {"Authorization": f"Bearer {token}"}))

    def challenge(self, *phases, slug=None, **settings):
        """Each phase's settings go on top of one that takes containers and fields for a private dataset."""
        usual = {"slug": "test", "title": "Test", "accepts": "both", "cases": {"dataset": "private_registration"}}
        document = {
            "slug": slug or unique("challenge"),
            "title": "A challenge",
            "phases": [usual | each for each in phases],
        }
        return open_challenge(self.site, document | settings)

    def phase(self, slug=None, joining="open", **settings):
        """With the `slug` of an earlier one's challenge, it changes that phase."""
        return self.challenge(settings, slug=slug, joining=joining)["test"]

    def team(self, phase, *people):
        with self.site.writing() as session:
            session.add(team := Team(challenge_id=phase.challenge_id, name=unique("team")))
            session.flush()
            for person in people:
                ids = {"challenge_id": phase.challenge_id, "account_id": person.account.id}
                session.merge(Membership(**ids, role=Role.PARTICIPANT, team_id=team.id))
        return team

    def end(self, response, state=State.SCORED, fault=None, *, ran=True):
        """Ends a submission as a worker's last job would."""
        with self.site.writing() as session:
            submission = session.get_one(Submission, answer(response)["id"])
            submission.state = State.RUNNING if ran else State.QUEUED
            end_submission(session, submission, state, fault)
        return submission


@contextmanager
def listening(app):
    """The application on a port of loopback, from a thread and without its chores. Gives its address."""
    listener = listen("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(app, http=ImpatientProtocol, lifespan="off", log_config=None))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
