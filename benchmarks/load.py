"""Signed-in users read pages and submit predictions on PostgreSQL, beside uploads that stall.

python -m benchmarks.load [--users 200] [--seconds 300] [--pause 2]
"""

import argparse
import random
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
from sqlalchemy import func, select

from fidopt.client.connection import Connection, Refused
from fidopt_server.accounts.accounts import account_named
from fidopt_server.accounts.tokens import issue_token
from fidopt_server.database.tables import Submission, TokenKind
from fidopt_server.web.access import SESSION_COOKIE
from tests.support.servers import Server
from tests.support.services import Postgres
from tests.support.shifters import host_phases, submit_fields

CASES = 2
TARGET = "trial/pairs"
API = "/api/v1/challenges/trial/phases/pairs"
PAGES = ["/", "/c/trial", f"/c/{TARGET}", f"/c/{TARGET}/submit", "/account", f"{API}/board", "/api/v1/submissions"]
SUBMISSIONS_A_USER = 2
STALLED_UPLOADS = 30


class User:
    """Reads with a browser's cookie, and submits with the client's token."""

    def __init__(self, server: Server, number: int) -> None:
        self.number, self.token = number, server.token(name := f"user-{number}")
        with server.site.writing() as session:
            cookie = issue_token(session, account_named(session, name), TokenKind.SESSION)
        self.browser = httpx.Client(base_url=server.url, cookies={SESSION_COOKIE: cookie}, timeout=120)
        self.connection = Connection(server.url, self.token)
        self.answers: Counter[int | str] = Counter()
        self.seconds: list[float] = []
        self.sent: list[str] = []
        for client in (self.browser, self.connection._http):
            client.event_hooks["response"].append(self._count)

    def _count(self, response: httpx.Response) -> None:
        is_bare = response.status_code == 503 and "Retry-After" not in response.headers
        self.answers["503 without Retry-After" if is_bare else response.status_code] += 1

    def visit(self, start: float, seconds: float, pause: float) -> None:
        chance = random.Random(self.number)
        due = sorted(start + chance.uniform(0, 0.9 * seconds) for _ in range(SUBMISSIONS_A_USER))
        while time.monotonic() < start + seconds:
            try:
                if due and time.monotonic() >= due[0]:
                    shift = (due.pop(0) % 5, 0.0, 0.0)
                    self.sent.append(submit_fields(self.connection, TARGET, shift, CASES))
                page = chance.choice([*PAGES, *(f"/submissions/{each}" for each in self.sent[-1:])])
                self.seconds.append(self.browser.get(page).elapsed.total_seconds())
            except httpx.TransportError as error:
                self.answers[type(error).__name__] += 1
            except Refused:
                pass  # Its status has been counted.
            time.sleep(chance.uniform(0, 2 * pause))


def memory_of_stalled_uploads(server: Server, tokens: list[str | None]) -> float:
    """The megabytes by which the server grows while each sends 15 MiB of a manifest, and then nothing."""
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    with ExitStack() as stack:
        for token in tokens:
            signed = f"Authorization: Bearer {token}\r\n" if token else ""
            head = f"POST /api/v1/uploads HTTP/1.1\r\nHost: test\r\nContent-Length: {16 << 20}\r\n{signed}\r\n"
            with suppress(OSError):
                sender = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30))
                sender.sendall(head.encode() + bytes(15 << 20))
        time.sleep(2)
        return round((process.memory_info().rss - before) / 1e6)


def trial(folder: Path, postgres: Postgres, *, users: int, seconds: float, pause: float) -> dict[str, Any]:
    with closing(Server(folder, env={"FIDOPT_DATABASE_URL": postgres.new_database()})) as server:
        host_phases(server, {"pairs": {"accepts": "predictions"}}, cases=CASES)
        crowd = [User(server, number) for number in range(users)]
        server.start()
        server.wait_for_workers(1)
        figures: dict[str, Any] = {
            f"MB held by {len(tokens)} stalled uploads {who}": memory_of_stalled_uploads(server, tokens)
            for who, tokens in (
                ("without a token", [None] * STALLED_UPLOADS),
                ("with tokens", [user.token for user in crowd[:STALLED_UPLOADS]]),
            )
        }
        process, start = psutil.Process(server.process.pid), time.monotonic()
        cpu_before = sum(process.cpu_times()[:2])
        with ThreadPoolExecutor(users) as threads:
            list(threads.map(lambda user: user.visit(start, seconds, pause), crowd))
        answers = sum((user.answers for user in crowd), Counter())
        percentiles = statistics.quantiles([each for user in crowd for each in user.seconds], n=100)
        with server.site.reading() as session:
            states = dict(session.execute(select(Submission.state, func.count()).group_by(Submission.state)).all())
        return figures | {
            "answers": dict(answers),
            "seconds for a page, median and 95th percentile": [round(percentiles[at], 2) for at in (49, 94)],
            "the server's CPU milliseconds for a request": round(
                1000 * (sum(process.cpu_times()[:2]) - cpu_before) / answers.total(), 1
            ),
            "submissions sent": sum(len(user.sent) for user in crowd),
            "submissions held": {str(state): count for state, count in states.items()},
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pause", type=float, default=2, help="A user's mean seconds between pages.")
    parser.add_argument("--folder", type=Path, help="Keeps the log here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        size = {"users": options.users, "seconds": options.seconds, "pause": options.pause}
        figures = trial(options.folder or Path(folder), postgres, **size)
    for name, value in figures.items():
        print(f"{name}: {value}")
    return not figures["answers"].keys() <= {200, 204, 503}


if __name__ == "__main__":
    sys.exit(main())
