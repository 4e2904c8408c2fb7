"""Times a crowded board: its page under twenty readers, and its refresh after one new result.

python benchmarks/boards.py [--postgres] [ENTRIES ...]
"""

import argparse
import http.client
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np

from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Snapshot
from tests.support.boards import add_result
from tests.support.challenges import open_challenge
from tests.support.datasets import build_simulated
from tests.support.scores import metrics_of
from tests.support.servers import Server
from tests.support.services import Postgres
from tests.support.waiting import wait_for

CASES = 100
READERS = 20
SECONDS = 15
PAGE, CONSTANT = "/c/crowd/test", "/static/icon.svg"


def open_board(server: Server) -> None:
    with server.environment():
        build_simulated("segmentation", "hidden", root=server.folder, spdx="LicenseRef-private")
        phase = {"slug": "test", "title": "Test", "cases": {"dataset": "hidden"}, "leaderboard": {"show": "all"}}
        open_challenge(server.site, {"slug": "crowd", "title": "Crowd", "phases": [phase]})


def add_entries(server: Server, numbers: range) -> None:
    with server.site.writing() as session:
        phase = find_phase(session, "crowd", "test")
        for number in numbers:
            draws = np.random.default_rng(number)
            dice, nsd = draws.uniform(0.6, 0.9) + draws.normal(0, 0.03, (2, CASES))
            metrics = metrics_of(dice=dice, nsd=nsd, hd95=20 * (1 - dice), assd=5 * (1 - nsd))
            add_result(session, phase, f"entry-{number}", metrics, account=f"team-{number % 200}", day=number / 50)


def seconds_until_ranked(server: Server, entries: int) -> float:
    def is_ranked() -> bool:
        with server.site.reading() as session:
            snapshot = session.get(Snapshot, find_phase(session, "crowd", "test").id)
            return snapshot is not None and snapshot.entries == entries

    started = time.monotonic()
    wait_for(is_ranked, "the board", seconds=600)
    return time.monotonic() - started


def read(port: int, pause: float, pages: int) -> list[float]:
    """One reader's waits. Every other request is for a later page or another order. With no `pages`, for an icon."""
    waits, ends = [], time.monotonic() + SECONDS
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while time.monotonic() < ends:
            time.sleep(random.uniform(0, 2 * pause))
            query = random.choice(["", "", "?sort=nsd", f"?page={random.randint(1, pages or 1)}"])
            started = time.monotonic()
            connection.request("GET", PAGE + query if pages else CONSTANT)
            response = connection.getresponse()
            assert (b"entry-" if pages else b"<svg") in response.read() and response.status == 200
            waits.append(time.monotonic() - started)
    return waits


def crowd(server: Server, pause: float, pages: int) -> str:
    with ThreadPoolExecutor(READERS) as readers:
        waits = np.concatenate(list(readers.map(lambda _: read(server.port, pause, pages), range(READERS))))
    return f"{np.percentile(waits, 95) * 1000:.0f} ms at {len(waits) / SECONDS:.0f} pages/s"


def measure(entries: int, env: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder, closing(Server(Path(folder), env=env)) as server:
        server.arguments = ["--no-worker"]
        open_board(server)
        add_entries(server, range(entries))
        server.start()
        seconds_until_ranked(server, entries)
        refreshes = []
        for number in range(entries, entries + 3):
            add_entries(server, range(number, number + 1))
            refreshes.append(seconds_until_ranked(server, number + 1))
        pages = entries // 25
        crowds = " | ".join(crowd(server, *each) for each in ((0.5, pages), (0, pages), (0, 0)))
        return f"| {entries:,} | {crowds} | {max(refreshes):.1f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    print("| Entries | p95, a page every 0.5 s each | p95, no pause | A constant file | Slowest of 3 refreshes |")
    with closing(Postgres()) if options.postgres else nullcontext() as postgres:
        for entries in options.entries:
            print(measure(entries, {"FIDOPT_DATABASE_URL": postgres.new_database()} if postgres else {}), flush=True)


if __name__ == "__main__":
    main()
