"""What every request passes through: a limit on its size, protective headers, and the answer to an error."""

from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fidopt.contracts.errors import Refusal
from fidopt.contracts.uploads import CHUNK_BYTES
from fidopt_server.refusals import Conflict, Forbidden, NotFound, NotSignedIn, NotYet, TooLarge, TooMany
from fidopt_server.web.pages import redirect, render
from fidopt_server.web.rates import TooFast

BODY_BYTES = 2 * 2**20
MANIFEST_BYTES = 16 * 2**20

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


def _limited(scope: Scope, receive: Receive) -> Receive:
    limit, received = _body_limit(scope["path"]), 0
    declared = Headers(scope=scope).get("content-length", "")
    too_large = HTTPException(
        413, f"This request may have {limit >> 20} MiB at most. Files go through /api/v1/uploads."
    )

    async def receive_within_limit() -> Message:
        nonlocal received
        if declared.isdecimal() and int(declared[:20]) > limit:
            raise too_large
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return receive_within_limit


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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            receive, send = _limited(scope, receive), _protected(scope, send)
        await self._app(scope, receive, send)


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


def _database_away(_request: Request, _error: Exception) -> Response:
    return JSONResponse({"detail": "The database does not answer. Try again shortly."}, 503, {"Retry-After": "2"})


def _cut_off(_request: Request, _error: Exception) -> Response:
    return Response(status_code=408)


def answer_errors(app: FastAPI) -> None:
    app.add_exception_handler(ClientDisconnect, _cut_off)
    app.add_exception_handler(Refusal, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)
    app.add_exception_handler(HTTPException, _not_routed)
    app.add_exception_handler(OperationalError, _database_away)
