"""Answers with a page, a redirect or a file. A concept's templates are named `<concept>/<file>`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PackageLoader, PrefixLoader, StrictUndefined
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fidopt.contracts.accounts import SITE_HEADER
from fidopt_server.database.base import now
from fidopt_server.web.access import csrf_token
from fidopt_server.web.markdown import image_address, markdown
from fidopt_server.wording import byte_size, moment, period

NOTICE_COOKIE = "fidopt_notice"
FOR_ARCHIVE = "fidopt.for_archive"
"""In the scope of a request that the server sends itself to make an archive: the address of its front page."""
_WEB = Path(__file__).resolve().parent

templates = Environment(
    loader=ChoiceLoader(
        [
            PackageLoader("fidopt_server.web"),
            PrefixLoader({folder.parent.name: FileSystemLoader(folder) for folder in _WEB.glob("*/templates")}),
        ]
    ),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

templates.globals |= {"now": now, "image_address": image_address}
templates.filters |= {
    "exact_time": moment,
    "byte_size": byte_size,
    "period": period,
    "markdown": markdown,
    "shell": shlex.quote,
}


def site_address(request: Request) -> str:
    """The start of a link that the request's sender can open."""
    return request.app.state.site.settings.public_address or str(request.base_url).rstrip("/")


class Links:
    """Behind a proxy, a request's own host and scheme may not be those that its sender used."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_links(message: Message) -> None:
            if message["type"] == "http.response.start":
                request, headers = Request(scope), MutableHeaders(scope=message)
                if address := request.app.state.site.settings.public_address:
                    headers[SITE_HEADER] = address
                # Starlette redirects an address with a trailing slash to an absolute one.
                if (location := headers.get("location", "")).startswith(base := str(request.base_url)):
                    headers["location"] = "/" + location.removeprefix(base).lstrip("/")
            await send(message)

        await self._app(scope, receive, send_with_links if scope["type"] == "http" else send)


def is_for_archive(request: Request) -> bool:
    """Such a page leaves out the parts that need a server."""
    return FOR_ARCHIVE in request.scope


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    """It takes no connection to the database, since its caller may hold one."""
    viewer = getattr(request.state, "viewer", None)
    notice = request.cookies.get(NOTICE_COOKIE)
    shared = {
        "request": request,
        "viewer": viewer,
        "organises": getattr(request.state, "organises", False),
        "csrf_token": csrf_token(request),
        "archived": request.scope.get(FOR_ARCHIVE),
        "notices": [unquote(notice)] if notice else [],
    }
    response = HTMLResponse(templates.get_template(template).render(shared | context).encode(errors="replace"), status)
    if notice:
        response.delete_cookie(NOTICE_COOKIE)
    return response


def redirect(path: str, notice: str | None = None) -> RedirectResponse:
    """Answers a form. The next page shows the notice once."""
    response = RedirectResponse(path, 303)
    if notice:
        response.set_cookie(NOTICE_COOKIE, quote(notice[:1000], errors="replace")[:3500], max_age=60, httponly=True)
    return response


def attachment(content: Iterator[bytes], name: str) -> StreamingResponse:
    named = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return StreamingResponse(content, headers=named, media_type="application/octet-stream")


def plain_text(content: Iterator[bytes]) -> StreamingResponse:
    return StreamingResponse(content, media_type="text/plain")
