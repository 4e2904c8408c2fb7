"""What every request passes through: limits on its size and time, protective headers, and the answer to an error."""

import asyncio
import errno
import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from tempfile import SpooledTemporaryFile
from urllib.parse import quote

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fidopt.contracts.documents import content_problem
from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import CHUNK_BYTES
from fidopt_server.database.engine import is_outage
from fidopt_server.database.files import DamagedFile, StoreUnavailable
from fidopt_server.refusals import Conflict, Forbidden, NotFound, NotSignedIn, NotYet, TooLarge, TooMany
from fidopt_server.web.access import sender_of_body
from fidopt_server.web.pages import redirect, render
from fidopt_server.web.rates import TooFast

BODY_BYTES = 2 * 2**20
MANIFEST_BYTES = 16 * 2**20
SMALL_BYTES = 64 * 2**10
"""All that someone who is not signed in may send, and the most of an unfinished body that is kept in memory."""
MOST_LARGE_BODIES = 16
"""For one account at once. A client sends three."""
STALL_SECONDS = 30
SLOWEST_BYTES_A_SECOND = 4096
MOST_WAITING = 400
"""When this many requests wait for a thread, the next gets a 503."""

_LARGE_BODIES_IN_MEMORY = 8
_RETRY_SECONDS = 2
_BUSY = "The server is busy."
_STATUSES = {NotSignedIn: 401, Forbidden: 403, NotFound: 404, Conflict: 409, TooLarge: 413, TooMany: 429, NotYet: 503}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    # Plots are styled by attributes that their script writes.
    "style-src 'self' 'unsafe-inline'",
    "img-src 'self' data: blob:",
    "font-src 'self'",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def _body_limit(path: str) -> int:
    if path == "/api/v1/uploads":
        return MANIFEST_BYTES
    return CHUNK_BYTES if path.startswith("/api/v1/uploads/") else BODY_BYTES


class _Unread(HTTPException):
    """Carries its cause through FastAPI, which answers 400 to any other error that it meets in reading a body."""


def _checked(request: Request, body: bytes) -> bytes:
    """Refuses text that would fail later, where it is validated, stored or shown."""
    kind, _, options = request.headers.get("content-type", "").lower().partition(";")
    if kind.startswith("multipart/") and re.search(r'charset\s*=(?!\s*"?utf-?8\b)', options):
        raise HTTPException(415, "Send the form as UTF-8.")
    if "json" in kind and "/chunks/" not in request.scope["path"]:
        # FastAPI says why a body is not JSON at all.
        with suppress(ValueError, RecursionError):
            if problem := content_problem(json.loads(body)):
                raise HTTPException(422, f"The request {problem}")
    return body


def _protected(scope: Scope, send: Send) -> Send:
    async def send_protected(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
            # Answers differ by viewer. Static files are checked again, so that an upgrade shows at once.
            headers.setdefault("Cache-Control", "no-cache" if scope["path"].startswith("/static/") else "no-store")
            if scope["scheme"] == "https":
                headers.setdefault("Strict-Transport-Security", "max-age=15552000")
                cookies = headers.getlist("set-cookie")
                del headers["set-cookie"]
                for cookie in cookies:
                    headers.append("set-cookie", f"{cookie}; Secure")
        await send(message)

    return send_protected


class Guards:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._large_bodies: Counter[int] = Counter()
        """How many each account is sending."""
        self._memory = asyncio.Semaphore(_LARGE_BODIES_IN_MEMORY)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, send = Request(scope, receive), _protected(scope, send)
        if current_default_thread_limiter().statistics().tasks_waiting >= MOST_WAITING:
            await _unavailable(request, _BUSY)(scope, receive, send)
            return
        is_unread = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        async with AsyncExitStack() as held:

            async def receive_guarded() -> Message:
                nonlocal is_unread
                if not is_unread:
                    return await receive()
                is_unread = False
                try:
                    return {"type": "http.request", "body": _checked(request, await self._read_body(request, held))}
                except Exception as error:
                    raise _Unread(400) from error

            await self._app(scope, receive_guarded, send)

    async def _read_body(self, request: Request, held: AsyncExitStack) -> bytes:
        """Finds the sender first. A large body waits on disk until it is whole, so a stalled one holds no memory."""
        account, limit = await sender_of_body(request), _body_limit(request.scope["path"])
        too_large = TooLarge(f"This request may have {limit >> 20} MiB at most. Files go through /api/v1/uploads.")
        if account is None:
            limit, too_large = SMALL_BYTES, TooLarge(f"This request may have {SMALL_BYTES >> 10} KiB at most.")
        declared = request.headers.get("content-length", "")
        size = int(declared[:20]) if declared.isdecimal() else limit
        if size > limit:
            raise too_large
        if account and size > SMALL_BYTES:
            if self._large_bodies[account.id] >= MOST_LARGE_BODIES:
                raise NotYet(f"Your account is sending {MOST_LARGE_BODIES} large requests already.")
            self._large_bodies.update([account.id])
            held.callback(self._large_bodies.subtract, [account.id])
        with SpooledTemporaryFile(SMALL_BYTES, dir=request.app.state.site.settings.folder) as body:
            clock = asyncio.get_running_loop().time
            started = clock()
            try:
                async with asyncio.timeout(STALL_SECONDS) as timer:
                    async for piece in request.stream():
                        body.write(piece)
                        if body.tell() > limit:
                            raise too_large
                        timer.reschedule(min(clock(), started + body.tell() / SLOWEST_BYTES_A_SECOND) + STALL_SECONDS)
            except TimeoutError:
                raise HTTPException(408, "The request arrived too slowly.", {"Connection": "close"}) from None
            if body.tell() > SMALL_BYTES:
                await held.enter_async_context(self._memory)
            body.seek(0)
            return body.read()


class ImpatientProtocol(H11Protocol):
    """Closes a connection that sends no whole request. uvicorn itself waits for ever once a first byte has come."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(STALL_SECONDS, self._close_if_idle, None)

    def _close_if_idle(self, answered_before: object) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        if is_idle and self.cycle is answered_before:
            self.transport.close()
        elif not self.transport.is_closing():
            self.loop.call_later(STALL_SECONDS, self._close_if_idle, self.cycle if is_idle else None)


def _answer(request: Request, status: int, message: str) -> Response:
    if request.url.path.startswith("/api/v1") or request.headers.get("accept") == "application/json":
        return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)
    if status == 401 and request.method == "GET":
        wanted = request.url.path + f"?{request.url.query}" * bool(request.url.query)
        return redirect(f"/sign-in?next={quote(wanted)}")
    return render(request, "error.html", status, code=status, message=message)


def status_of(refusal: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(refusal, kind)), 400)


def _refused(request: Request, error: Exception) -> Response:
    response = _answer(request, status_of(error), str(error))
    if isinstance(error, TooFast):
        response.headers["Retry-After"] = str(error.seconds)
    if isinstance(error, NotYet):
        response.headers["Retry-After"] = str(_RETRY_SECONDS)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _malformed(request: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    problems = [
        f"{'.'.join(map(str, problem['loc'][1:])) or 'body'}: {problem['msg'].removeprefix('Value error, ')}"[:2000]
        for problem in error.errors()[:50]
    ]
    return _answer(request, 422, str(Refusal.listing("The request is not valid:", problems)))


def _not_routed(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = "There is nothing at this address." if error.status_code == 404 else error.detail
    response = _answer(request, error.status_code, message)
    response.headers.update(error.headers or {})
    return response


def _unavailable(request: Request, cause: str) -> Response:
    """Not a page, which could need the database."""
    message, headers = f"{cause} Try again shortly.", {"Retry-After": str(_RETRY_SECONDS)}
    if "text/html" in request.headers.get("accept", ""):
        return PlainTextResponse(message, 503, headers)
    return JSONResponse({"detail": message}, 503, headers)


def _failed(request: Request, error: Exception) -> Response:
    """Errors of the database, the file store and the disk that pass. Any other is a fault of ours, and a 500."""
    if isinstance(error, PoolTimeout):
        return _unavailable(request, _BUSY)
    if is_outage(error):
        return _unavailable(request, "The database does not answer.")
    if isinstance(error, StoreUnavailable):
        return _unavailable(request, "The file store does not answer.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return _unavailable(request, "The server's disk is full.")
    raise error


def _lost(request: Request, _error: Exception) -> Response:
    return _answer(request, 404, "The server has lost this file, or found it damaged. Tell an organiser.")


def _cut_off(_request: Request, _error: Exception) -> Response:
    return Response(status_code=408)


def _unread(request: Request, error: Exception) -> Response:
    cause = error.__cause__
    assert isinstance(cause, Exception)
    return next((_HANDLERS[kind] for kind in type(cause).__mro__ if kind in _HANDLERS), _failed)(request, cause)


_HANDLERS: dict[type[Exception], Callable[[Request, Exception], Response]] = {
    ClientDisconnect: _cut_off,
    Refusal: _refused,
    RequestValidationError: _malformed,
    HTTPException: _not_routed,
    _Unread: _unread,
    DamagedFile: _lost,
    SQLAlchemyError: _failed,
    StoreUnavailable: _failed,
    OSError: _failed,
}


def answer_errors(app: FastAPI) -> None:
    for kind, handler in _HANDLERS.items():
        app.add_exception_handler(kind, handler)
