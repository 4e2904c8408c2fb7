"""A real server and real workers, as processes, with a view into their database."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from unittest import mock

import httpx
import psutil

from fidopt_server.accounts.accounts import create_account
from fidopt_server.accounts.tokens import issue_token
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Submission, TokenKind
from fidopt_server.queue.workers import live_workers
from fidopt_server.refusals import NotFound
from fidopt_server.site import open_site
from tests.support.releases import CURRENT_CLIENT
from tests.support.services import signal_tree
from tests.support.waiting import free_port, wait_for


class Server:
    """`env` holds its variables: give it to `tests.support.commands.fidopt` to build datasets for it or to submit."""

    def __init__(self, folder, runtime="process", env=None, arguments=(), python=sys.executable):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.arguments, self.port = folder, arguments, free_port()
        self.python = python
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {
            "FIDOPT_SERVER": str(folder / "server"),
            "FIDOPT_DATA": str(folder / "data"),
            "FIDOPT_DEV": str(folder / "dev"),
            "FIDOPT_RUNTIME": runtime,
            "FIDOPT_URL": self.url,
        } | {name: str(value) for name, value in (env or {}).items()}
        self.processes = []
        self.site = None
        # Opening the database migrates it, which another release's server could not read.
        if python == sys.executable:
            self.open_site()

    def open_site(self):
        with self.environment():
            self.site = open_site()

    def environment(self):
        """Gives this process the server's variables, to build a dataset into its corpus without a command."""
        return mock.patch.dict(os.environ, self.env)

    def start(self):
        self.process = self._spawn("server", "--port", self.port, *self.arguments)
        wait_for(self._is_ready, "the server")

    def add_worker(self, *arguments, env=None):
        return self._spawn("worker", *arguments, env=env)

    def _spawn(self, *arguments, env=None):
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(
                [self.python, "-m", "fidopt", *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | self.env | {name: str(value) for name, value in (env or {}).items()},
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", timeout=30).status_code == 200

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    def token(self, name, *, admin=False, verified=True, password=None):
        """Makes an account."""
        with self.site.writing() as session:
            account = create_account(session, name, admin=admin, verified=verified, password=password)
            return issue_token(session, account, TokenKind.API)

    def client(self, token=None):
        signed = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=CURRENT_CLIENT | signed, timeout=120)

    def wait_for_workers(self, count):
        def ready():
            with self.site.reading() as session:
                workers = [worker for worker in live_workers(session) if not worker.paused]
            return workers if len(workers) >= count else None

        return wait_for(ready, f"{count} workers", seconds=600)

    def wait_until_open(self, target, seconds=300):
        challenge, _, slug = target.rpartition("/")

        def opened():
            with suppress(NotFound), self.site.reading() as session:
                phase = find_phase(session, challenge or "benchmark", slug)
                return phase if phase.is_open else None

        return wait_for(opened, f"{target} to open", seconds)

    def submission(self, submission_id):
        with self.site.reading() as session:
            return session.get_one(Submission, submission_id)

    def wait_until_final(self, submission_id, seconds=300):
        wait_for(lambda: self.submission(submission_id).state.is_final, f"submission {submission_id}", seconds)
        return self.submission(submission_id)

    def stop(self, process):
        signal_tree(process, signal.SIGCONT)
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill(process)

    def kill(self, process):
        """As a power cut would, but for the containers and the programs that it was running."""
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(process.pid)
            for each in [root, *root.children()]:
                each.kill()
        process.wait()

    def close(self):
        running = [process for process in self.processes if process.poll() is None]
        for process in running:
            process.terminate()
        for process in running:
            self.stop(process)
        if self.site:
            self.site.close()


@contextmanager
def start_server(folder, *arguments, runtime="process", env=None):
    """`arguments` go to `fidopt server`. For PostgreSQL, set FIDOPT_DATABASE_URL to `postgres.new_database()`."""
    server = Server(folder, runtime, env, arguments)
    try:
        server.start()
        yield server
    finally:
        server.close()
