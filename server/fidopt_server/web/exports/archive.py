"""A challenge as a static site.

It is made by asking this application for each page as a visitor, so it can hold nothing that a visitor cannot see.
"""

import hashlib
import html
import mimetypes
import posixpath
import re
import threading
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import quote, urljoin, urlsplit

import httpx
from anyio import from_thread
from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from starlette.types import Receive, Scope, Send

from fidopt_server.accounts.accounts import organises
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.database.tables import Phase, Snapshot
from fidopt_server.refusals import Conflict, NotYet
from fidopt_server.site import Site
from fidopt_server.web.access import Anyone, TheSite
from fidopt_server.web.pages import FOR_ARCHIVE, attachment, site_address
from fidopt_server.web.rates import Rate, address_of, spend

router = APIRouter(prefix="/api/v1/challenges/{challenge}", tags=["exports"])

ARCHIVES = Rate("archives for your address", 20, 3600)
_NAME = r"([\w-][\w.-]*)"
_FILES = {
    "/c/SLUG": "index.html",
    f"/c/SLUG/{_NAME}": r"boards/\1/index.html",
    f"/c/SLUG/{_NAME}/digests": r"boards/\1/digests.html",
    f"/api/v1/challenges/SLUG/phases/{_NAME}/(board|digests)": r"boards/\1/\2.json",
    rf"/api/v1/challenges/SLUG/phases/{_NAME}/(board\.csv|board\.tex)": r"boards/\1/\2",
    f"/pages/SLUG/{_NAME}": r"pages/\1.html",
    f"/datasets/{_NAME}": r"datasets/\1.html",
    "/(teams|announcements|agreement)/SLUG": r"\1.html",
    rf"/((?:static|assets)(?:/{_NAME})+)": r"\1",
}
"""Where each address goes in the archive. A link to any other page of the site becomes plain text."""
_SUPPLEMENT = re.compile(r"/api/v1/submissions/(\w+)/supplement")
_NOT_IN_PAGES = ("/static/vendor/inter.woff2", "/static/vendor/inter.LICENSE", "/static/vendor/bootstrap.LICENSE")
# Jinja and the Markdown renderer escape every < and " of a user's text, so these match only our own markup.
_TAG = re.compile(r"<(a|img|link|script)\s[^>]*>")
_ADDRESS = re.compile(r'\s(href|src|data-plotly)="([^"]*)"')
_one_at_a_time = threading.Lock()


class _Crawl:
    def __init__(self, slug: str, origin: str, get: Callable[[str], httpx.Response], archive: zipfile.ZipFile) -> None:
        self._origin, self._get, self._archive = origin, get, archive
        self._rules = {re.compile(address.replace("SLUG", re.escape(slug))): file for address, file in _FILES.items()}
        self._files: dict[str, str | None] = {}
        self._pages: deque[tuple[str, str, str]] = deque()

    def add(self, path: str, *, is_image: bool = False) -> str | None:
        """Gives the address's file in the archive, or None if it has no place there or a visitor is refused it."""
        if path not in self._files:
            file = next((found.expand(to) for rule, to in self._rules.items() if (found := rule.fullmatch(path))), None)
            if not (file or is_image or _SUPPLEMENT.fullmatch(path)):
                return None
            self._files[path] = self._fetch(path, file)
        return self._files[path]

    def finish(self) -> None:
        while self._pages:
            path, file, page = self._pages.popleft()
            self._write(file, self._with_relative_links(path, file, page).encode())

    def _fetch(self, path: str, file: str | None) -> str | None:
        response = self._get(path)
        if response.is_server_error:
            raise NotYet(f"The server could not give {path} for the archive.")
        if response.status_code != 200:
            return None
        kind = response.headers["content-type"].partition(";")[0]
        if supplement := _SUPPLEMENT.fullmatch(path):
            file = f"supplements/{supplement[1]}{posixpath.splitext(response.headers['content-disposition'])[1]}"
        elif file is None and kind.startswith("image/"):
            file = f"images/{hashlib.sha256(path.encode()).hexdigest()[:16]}{mimetypes.guess_extension(kind) or ''}"
        if file and kind == "text/html":
            self._pages.append((path, file, response.text))
        elif file:
            self._write(file, response.content)
        return file

    def _write(self, file: str, content: bytes) -> None:
        member = zipfile.ZipInfo(file)
        member.external_attr = 0o644 << 16
        self._archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)

    def _with_relative_links(self, path: str, file: str, page: str) -> str:
        def relative(attribute: re.Match[str], tag: str) -> str:
            written = html.unescape(attribute[2])
            try:
                address = urlsplit(urljoin(self._origin + path, written))
            except ValueError:
                return ""
            if written.startswith(("#", "data:")) or address.netloc != urlsplit(self._origin).netloc:
                return attribute[0]
            if (found := self.add(address.path.rstrip("/"), is_image=tag == "img")) is None:
                return ""
            link = quote(posixpath.relpath(f"/{found}", posixpath.dirname(f"/{file}")))
            return f' {attribute[1]}="{html.escape(link + f"#{address.fragment}" * bool(address.fragment))}"'

        return _TAG.sub(lambda tag: _ADDRESS.sub(lambda attribute: relative(attribute, tag[1]), tag[0]), page)


def _write_archive(request: Request, slug: str, output: IO[bytes]) -> None:
    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        await request.app({**scope, FOR_ARCHIVE: f"/c/{slug}"}, receive, send)

    origin, transport = site_address(request), httpx.ASGITransport(application)

    async def get(path: str) -> httpx.Response:
        async with httpx.AsyncClient(transport=transport, base_url=origin) as visitor:
            return await visitor.get(path)

    with zipfile.ZipFile(output, "w") as archive:
        crawl = _Crawl(slug, origin, lambda path: from_thread.run(get, path), archive)
        if crawl.add(f"/c/{slug}") is None:
            raise Conflict(f"An archive holds what a visitor may see, and {slug} is a draft. Publish it first.")
        for path in _NOT_IN_PAGES:
            crawl.add(path)
        crawl.finish()


def _settled_revisions(site: Site, challenge_id: int) -> dict[int, int]:
    """A board that waits to be ranked again could still hold an entry that was unpublished."""
    revisions = select(Phase.id, Phase.board_revision, Snapshot.revision).outerjoin(Snapshot)
    with site.reading() as session:
        rows = session.execute(revisions.where(Phase.challenge_id == challenge_id, ~Phase.withdrawn)).all()
    if any(row.revision != row.board_revision for row in rows):
        raise NotYet("A board of this challenge is being ranked again.")
    return {row.id: row.revision for row in rows}


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


@router.get("/archive", response_class=StreamingResponse)
def archive(challenge: str, request: Request, site: TheSite, viewer: Anyone) -> StreamingResponse:
    """A ZIP file of the challenge as a static site. It holds what a visitor may see, whoever asks."""
    with site.reading() as session:
        found = find_challenge(session, challenge)
        is_organiser = organises(session, viewer, found.id)
    revisions = _settled_revisions(site, found.id)
    # Waiting for the lock would hold a thread, and the archive under way needs threads for its pages.
    if not _one_at_a_time.acquire(blocking=False):
        raise NotYet("Another archive is being made.")
    try:
        if not is_organiser:
            spend(request, ARCHIVES, address_of(request))
        output = TemporaryFile(dir=site.settings.folder)  # noqa: SIM115 (the answer closes it)
        _write_archive(request, found.slug, output)
    finally:
        _one_at_a_time.release()
    if _settled_revisions(site, found.id) != revisions:
        raise NotYet("A board changed while the archive was made.")
    return attachment(_blocks(output), f"{found.slug}.zip")
