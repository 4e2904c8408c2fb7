"""The web application, and how it is put on a port."""

import gc
import signal
import socket
import threading
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.staticfiles import StaticFiles
from pydantic.warnings import UnsupportedFieldAttributeWarning
from sqlalchemy import text
from starlette.middleware.gzip import GZipMiddleware

from fidopt.contracts.errors import Refusal
from fidopt_server.site import Site
from fidopt_server.web.access import Anyone, TheSite, declared_rules
from fidopt_server.web.accounts import api as accounts_api
from fidopt_server.web.accounts import mail, providers, sign_in
from fidopt_server.web.accounts import pages as account_pages
from fidopt_server.web.boards import api as boards_api
from fidopt_server.web.boards import cases
from fidopt_server.web.boards import pages as board_pages
from fidopt_server.web.caching import Cache
from fidopt_server.web.challenges import agreement, announcements, finalists, images, manage, manage_phase
from fidopt_server.web.challenges import api as challenges_api
from fidopt_server.web.challenges import pages as challenge_pages
from fidopt_server.web.exports import archive, tables
from fidopt_server.web.guards import Guards, ImpatientProtocol, answer_errors
from fidopt_server.web.older_clients import OlderClients
from fidopt_server.web.operations import queue, reference
from fidopt_server.web.pages import Links
from fidopt_server.web.rates import Rates
from fidopt_server.web.submissions import api as submissions_api
from fidopt_server.web.submissions import downloads, organising, quotas, status, submit
from fidopt_server.web.uploads import api as uploads_api
from fidopt_server.work.phases import wait_for_benchmark
from fidopt_server.work.server import working_in_background

_ROUTES = (
    accounts_api, sign_in, providers, account_pages, mail,
    uploads_api, submissions_api, status, submit, quotas, downloads, organising,
    reference,
    challenges_api, challenge_pages, manage, manage_phase, agreement, announcements, finalists, images,
    boards_api, board_pages, cases,
    archive, tables,
    queue,
)  # fmt: skip

router = APIRouter()


@router.get("/health", tags=["operations"])
def health(site: TheSite, _: Anyone) -> dict[str, str]:
    """Answers 200 when the server is ready."""
    with site.reading() as session:
        session.execute(text("SELECT 1"))
    return {"status": "ok"}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with contextmanager_in_threadpool(working_in_background(app.state.site)):
        await run_in_threadpool(wait_for_benchmark, app.state.site)
        yield


def create_app(site: Site) -> FastAPI:
    # FastAPI silences this itself, but not for models that are built when first used, as ours are.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    app = FastAPI(
        title="fidopt",
        version=metadata.version("fidopt"),
        lifespan=_lifespan,
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
    )
    app.state.site = site
    app.state.rates = Rates()
    app.add_middleware(Cache)
    app.add_middleware(OlderClients)
    app.add_middleware(Links)
    app.add_middleware(Guards)
    answer_errors(app)
    app.include_router(router)
    for module in _ROUTES:
        app.include_router(module.router)
    static = StaticFiles(packages=[("fidopt_server.web", "static"), ("fidopt.boards", "static")])
    # Pages are not compressed: their sizes would tell of the tokens in them.
    app.mount("/static", GZipMiddleware(static), name="static")
    declared_rules(app)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise Refusal(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(site: Site, listener: socket.socket) -> str:
    if address := site.settings.public_address or site.settings.local_url:
        return address
    host, port = listener.getsockname()[:2]
    shown = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, f"[{host}]" if ":" in host else host)
    return f"http://{shown}:{port}"


def serve(site: Site, listener: socket.socket, stop: threading.Event | None = None) -> None:
    """Returns on SIGINT or SIGTERM, or when `stop` is set."""
    site.settings.address_file.write_text(address_of(site, listener))
    # uvicorn raises the signal again when it has stopped, which would end the process before the workers are told.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    config = uvicorn.Config(
        create_app(site), http=ImpatientProtocol, log_config=None, access_log=False, timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)

    def exit_on(event: threading.Event) -> None:
        event.wait()
        server.should_exit = True

    if stop:
        threading.Thread(target=exit_on, args=(stop,), daemon=True).start()
    # What start-up made stays for good, and each collection would walk it again.
    gc.freeze()
    server.run([listener])
