"""Keeps the answers that visitors get from the boards' routes, and answers an unchanged one with 304.

An answer is kept until anything at all is committed to the database, by any process, or until a date passes that it
depends on. So no code that changes something needs to know of this cache. Nothing is kept for someone who is signed in.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fidopt_server.database.base import now
from fidopt_server.database.tables import Phase
from fidopt_server.web.access import SESSION_COOKIE, TheSite
from fidopt_server.web.pages import NOTICE_COOKIE, is_for_archive

MOST_BYTES = 24 * 2**20
_BYTES_BESIDE_A_BODY = 2048


@dataclass
class Validity:
    """For how long an answer holds. It is taken before the route reads anything."""

    version: Hashable | None
    """The database's. None for an answer that is not kept."""
    since: datetime = field(default_factory=now)
    until: datetime | None = None


def _note_version(request: Request, site: TheSite) -> None:
    request.state.validity = Validity(site.changes.version())


CACHED = [Depends(_note_version)]
"""As a route's `dependencies`, which run before its access rule reads anything. What the route gives a visitor may then
depend only on its address, the database, and the dates of the phases that it passes to `depends_on_dates`."""


def depends_on_dates(request: Request, phases: Iterable[Phase]) -> None:
    validity: Validity = request.state.validity
    for dates in (phase.settings.submission for phase in phases):
        coming = (date for date in (validity.until, dates.opens_at, dates.closes_at) if date and date >= validity.since)
        validity.until = min(coming, default=None)


@dataclass(frozen=True)
class _Answer:
    validity: Validity
    headers: list[tuple[bytes, bytes]]
    body: bytes
    etag: str


def _key(request: Request) -> Hashable | None:
    """All of a request that a visitor's page can depend on. None for one that is never answered from the cache."""
    scope, headers, cookies = request.scope, request.headers, request.cookies
    if "authorization" in headers or NOTICE_COOKIE in cookies or is_for_archive(request):
        return None
    # A visitor has a session cookie after opening a form. Pages hold a token that is made from it.
    address = scope["scheme"], headers.get("host"), scope["path"], scope["query_string"]
    return request.app.state.site, *address, cookies.get(SESSION_COOKIE)


def _size(key: Hashable, answer: _Answer) -> int:
    return len(answer.body) + len(repr(key)) + _BYTES_BESIDE_A_BODY


class Cache:
    """Only the event loop touches it, so it needs no lock."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._answers: OrderedDict[Hashable, _Answer] = OrderedDict()
        self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        key = _key(request)
        if (kept := self._answers.get(key)) and await _holds(request, kept.validity):
            if key in self._answers:
                self._answers.move_to_end(key)
            await _send(kept, request, send)
            return
        held: list[Message] = []

        async def send_whole(message: Message) -> None:
            if not held and (message.get("status") != 200 or not hasattr(request.state, "validity")):
                return await send(message)
            held.append(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                answer = _answer_of(held, request)
                is_visitors = request.state.viewer is None and b"set-cookie" not in dict(answer.headers)
                if key and is_visitors and answer.validity.version:
                    self._keep(key, answer)
                await _send(answer, request, send)
            return None

        await self._app(scope, receive, send_whole)

    def _keep(self, key: Hashable, answer: _Answer) -> None:
        if old := self._answers.pop(key, None):
            self._bytes -= _size(key, old)
        self._answers[key] = answer
        self._bytes += _size(key, answer)
        while self._bytes > MOST_BYTES:
            self._bytes -= _size(*self._answers.popitem(last=False))


async def _holds(request: Request, validity: Validity) -> bool:
    version = await run_in_threadpool(request.app.state.site.changes.version)
    return version == validity.version and (validity.until is None or now() < validity.until)


def _answer_of(messages: list[Message], request: Request) -> _Answer:
    start, *parts = messages
    body = b"".join(part["body"] for part in parts if part["body"])
    headers = MutableHeaders(scope=start)
    headers["ETag"] = etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers["Vary"] = "Authorization, Cookie"
    if request.state.viewer is None:
        # The browser may keep it, but must ask each time. Others' answers stay `no-store`.
        headers["Cache-Control"] = "private, no-cache"
    return _Answer(request.state.validity, headers.raw, body, etag)


async def _send(answer: _Answer, request: Request, send: Send) -> None:
    # A proxy that compresses marks the tag as weak.
    known = {tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")}
    if known & {answer.etag, "*"}:
        status, headers, body = 304, [pair for pair in answer.headers if not pair[0].startswith(b"content-")], b""
    else:
        status, headers, body = 200, list(answer.headers), answer.body
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
