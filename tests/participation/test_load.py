"""Crowds, stalled senders and outages get an answer that says to wait, and never a 500."""

import re
import socket
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import httpx
import pytest
from sqlalchemy import event

from fidopt.contracts.errors import Refusal
from fidopt_server.database.engine import SiteLock
from fidopt_server.settings import ServerSettings
from fidopt_server.site import Site, open_site
from fidopt_server.web import guards
from fidopt_server.work.server import only_server
from tests.participation.sites import LocalSite, answer, chunks_of, listening
from tests.support.relays import relay_to
from tests.support.waiting import wait_for


def begin_request(address, line, person=None, **headers):
    """A connection on which a request's head has been sent, and no more."""
    if person:
        headers["Authorization"] = person.http.headers["Authorization"]
    lines = [
        f"{line} HTTP/1.1",
        "Host: test",
        *(f"{name.replace('_', '-')}: {value}" for name, value in headers.items()),
    ]
    connection = socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=60)
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def test_no_page_holds_two_connections(local):
    phase = local.phase()
    organiser, held, most = local.person(organises=phase), {}, {}
    local.end(organiser.submit(phase))
    # The first board that is read opens the one connection on which the site watches for commits, and keeps it.
    organiser.http.get(f"/c/{phase.target}")
    waiting, seen = ["/", "/account", "/queue", "/manage", "/api/v1/submissions"], set()

    def count(step):
        def counted(*_):
            held[threading.get_ident()] = held.get(threading.get_ident(), 0) + step
            most[page] = max(most.get(page, 0), held[threading.get_ident()])

        return counted

    listeners = {"checkout": count(1), "checkin": count(-1)}
    for name, listener in listeners.items():
        event.listen(local.site.engine, name, listener)
    try:
        while waiting:
            page = waiting.pop()
            links = re.findall(r'href="(/(?!static|client)[^"?#]*)', organiser.http.get(page).text)
            own = {
                link
                for link in links
                if phase.challenge.slug in link or not link.startswith(("/c/", "/manage/", "/api/v1/c"))
            }
            waiting += own - seen
            seen |= own
    finally:
        for name, listener in listeners.items():
            event.remove(local.site.engine, name, listener)
    assert len(most) > 15 and {page for page, connections in most.items() if connections > 1} == set()


@pytest.mark.parametrize(
    "line", ["POST /api/v1/uploads", f"PUT /api/v1/uploads/x/chunks/{'0' * 64}", "POST /account/tokens"]
)
@pytest.mark.parametrize("credentials", [{}, {"Authorization": "Bearer wrong"}, {"Cookie": "fidopt_session=wrong"}])
def test_a_stranger_is_refused_before_any_of_the_body_is_sent(address, line, credentials):
    with begin_request(address, line, Content_Length=2**20, Content_Type="application/json", **credentials) as sender:
        assert status_of(sender) == 401


def test_a_form_that_is_open_to_strangers_takes_only_a_small_body(address):
    form = {"Content_Type": "application/x-www-form-urlencoded"}
    with begin_request(address, "POST /sign-in", Content_Length=2**20, **form) as sender:
        assert status_of(sender) == 413
    with begin_request(address, "POST /sign-in", Transfer_Encoding="chunked", **form) as sender:
        sender.sendall(b"20000\r\n" + b"x" * 0x20000 + b"\r\n")
        assert status_of(sender) == 413


def test_a_body_that_stalls_or_trickles_and_a_head_that_stalls_are_cut_off(local, monkeypatch):
    monkeypatch.setattr(guards, "STALL_SECONDS", 0.5)
    person = local.person()
    with listening(local.app) as address:
        with begin_request(address, "POST /api/v1/uploads", person, Content_Length=2**20) as stalled:
            stalled.sendall(bytes(2**19))
            assert status_of(stalled) == 408
        with begin_request(address, "POST /api/v1/uploads", person, Content_Length=2**20) as trickling:
            trickling.settimeout(0.1)

            def send_a_byte():
                try:
                    return status_of(trickling)
                except TimeoutError:
                    trickling.sendall(b" ")

            assert wait_for(send_a_byte, "an answer", 30) == 408
        with socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=30) as headless:
            headless.sendall(b"GET / HT")
            assert headless.recv(1) == b""


def test_one_account_cannot_take_every_place_for_uploads(local, address):
    phase, greedy, other = local.phase(), local.person(), local.person()
    [(digest, content)] = chunks_of(bytes(2**17))

    def send(person):
        upload = answer(person.begin(phase, {"image.tar": content}))["id"]
        return httpx.put(
            f"{address}/api/v1/uploads/{upload}/chunks/{digest}", content=content, headers=person.http.headers
        )

    with ExitStack() as stalled:
        for _ in range(guards.MOST_LARGE_BODIES):
            head = {"Content_Length": 2**20, "Expect": "100-continue"}
            assert (
                status_of(stalled.enter_context(begin_request(address, "POST /api/v1/uploads", greedy, **head))) == 100
            )
        refused = send(greedy)
        assert (refused.status_code, refused.headers["Retry-After"], send(other).status_code) == (503, "2", 204)
    wait_for(lambda: send(greedy).status_code == 204, "its places to be free again")


def test_a_crowd_waits_and_past_the_limit_is_told_to_come_back(local, monkeypatch):
    monkeypatch.setattr(guards, "MOST_WAITING", 3)
    let_through, reading = threading.Event(), local.site.reading
    monkeypatch.setattr(local.site, "reading", lambda: let_through.wait(60) and reading())
    with listening(local.app) as address, httpx.Client(timeout=90) as client, ThreadPoolExecutor(90) as crowd:
        asked = [crowd.submit(client.get, f"{address}/health") for _ in range(60)]
        # Requests that arrive in the same instant all get in before any of them waits, so latecomers follow.
        while len(asked) < 90 and not wait(asked, timeout=1, return_when=FIRST_COMPLETED).done:
            asked.append(crowd.submit(client.get, f"{address}/health"))
        let_through.set()
        answers = [each.result() for each in asked]
    assert {(each.status_code, each.headers.get("Retry-After")) for each in answers} == {(200, None), (503, "2")}
    assert sum(each.status_code == 200 for each in answers) >= 40


def test_an_outage_or_an_exhausted_pool_is_a_503(tmp_path, postgres, monkeypatch):
    url = postgres.new_database()
    with relay_to(url) as relay:
        through_relay = url.replace(str(postgres.port), str(relay.server_address[1]))
        with closing(open_site(ServerSettings(server=tmp_path, database_url=through_relay))) as site:
            person = LocalSite(site).person()

            def statuses():
                answers = [person.http.get("/account"), person.http.post("/api/v1/uploads", json={})]
                return [(each.status_code, each.headers.get("Retry-After")) for each in answers]

            monkeypatch.setattr(site.engine.pool, "_timeout", 0.1)
            with ExitStack() as taken:
                for _ in range(30):
                    taken.enter_context(site.engine.connect())
                assert statuses() == [(503, "2")] * 2
            relay.go_down()
            assert statuses() == [(503, "2")] * 2
            relay.is_down = False
            assert statuses() == [(200, None), (422, None)]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_second_server_is_refused_until_the_first_has_gone(tmp_path, request, database):
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else None
    first, second = (Site(ServerSettings(server=tmp_path, database_url=url)) for _ in range(2))
    with closing(first), closing(second):
        with only_server(first), pytest.raises(Refusal, match="Another fidopt server is using"), only_server(second):
            pass
        with only_server(second), closing(SiteLock(first.engine, "server")) as lock:
            assert not lock.take()
