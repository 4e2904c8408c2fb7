"""Signs in to a server, calls its API, and keeps trying through a short outage."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from fidopt.contracts.accounts import (
    SITE_HEADER,
    IssuedToken,
    SignInOptions,
    TokenExchange,
    is_loopback,
    is_private_channel,
    site_origin,
)
from fidopt.contracts.documents import FROM_ANY_RELEASE, parse_document, write_atomically
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import cache_folder
from fidopt.contracts.text import printable
from fidopt.contracts.uploads import VERSION_HEADER

T = TypeVar("T")

PATIENCE_SECONDS = 180
FIRST_PATIENCE_SECONDS = 8
"""Until the server has answered once, a wrong address is likelier than an outage."""


class Refused(Refusal):
    """The server's own refusal."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(Refusal):
    """The server has not answered, so what was asked may or may not have happened."""


class _Outage(Exception):
    pass


class Connection:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = _checked_url(url)
        self.site = self.url
        """Where a browser opens the site. It differs from `url` in compose's containers, and behind a proxy."""
        if url == os.environ.get("FIDOPT_URL"):
            self._note_site(os.environ.get("FIDOPT_LOCAL_URL", ""))
        self.token = token
        self.renew_token: Callable[[], str] | None = None
        """Called once if the server refuses the token."""
        self._patience: float = FIRST_PATIENCE_SECONDS
        # A proxy named in the environment must not see what is meant for this machine.
        direct = httpx.HTTPTransport() if is_loopback(urlsplit(self.url).hostname) else None
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={VERSION_HEADER: metadata.version("fidopt")},
            timeout=httpx.Timeout(120, connect=10),
            transport=direct,
        )

    def _note_site(self, address: str) -> None:
        with suppress(ValueError):
            self.site = site_origin(address)

    def get(self, path: str, model: type[T]) -> T:
        return self._parse(self.request("GET", path), model)

    def send(self, method: str, path: str, body: Any, model: type[T]) -> T:
        """It may be sent more than once, so it must be safe to repeat."""
        data = body.model_dump(mode="json") if isinstance(body, BaseModel) else body
        return self._parse(self.request(method, path, json=data), model)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        def once() -> httpx.Response:
            with self.stream(method, path, **options) as response:
                response.read()
                return response

        try:
            return self.patiently(once)
        except Refused as refusal:
            if refusal.status != 401 or self.renew_token is None:
                raise
            renew, self.renew_token, self.token = self.renew_token, None, None
        self.token = renew()
        return self.patiently(once)

    @contextmanager
    def stream(
        self, method: str, path: str, headers: dict[str, str] | None = None, **options: Any
    ) -> Iterator[httpx.Response]:
        """One try, for use inside `patiently`."""
        signed = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with self._http.stream(method, path, headers=signed | (headers or {}), **options) as response:
            self._patience = PATIENCE_SECONDS
            self._note_site(response.headers.get(SITE_HEADER, ""))
            if response.status_code in (408, 502, 503, 504):
                raise _Outage(self._complaint(response))
            if not response.is_success:
                raise Refused(self._complaint(response), response.status_code)
            yield response

    def patiently(self, action: Callable[[], T]) -> T:
        first_failure, pause = None, 0.25
        while True:
            try:
                return action()
            except (httpx.TransportError, _Outage) as error:
                cause = str(error) if isinstance(error, _Outage) else f"{self.url} does not answer ({error!r})."
            if first_failure is None:
                first_failure = time.monotonic()
                print(f"{cause} Trying again.", file=sys.stderr)
            if time.monotonic() - first_failure > self._patience or "CERTIFICATE" in cause:
                raise Unreachable(f"{cause} Check the address and the network, or try later.")
            time.sleep(pause := min(2 * pause, 3))

    def _complaint(self, response: httpx.Response) -> str:
        if response.is_redirect:
            return f"{self.url} has moved to {response.headers.get('location')!a}. Give the server's own address."
        response.read()
        try:
            return printable(str(response.json()["detail"]))
        except (ValueError, KeyError, TypeError):
            return f"{self.url} answered {response.status_code}: it is not a fidopt server, or not a working one."

    def _parse(self, response: httpx.Response, model: type[T]) -> T:
        try:
            return TypeAdapter(model).validate_json(response.content or b"null", context=FROM_ANY_RELEASE)
        except ValidationError:
            raise Refusal(
                f"{self.url} gave an answer that this fidopt cannot read. "
                "Check the address, or install the client that its phase's page offers."
            ) from None


def _checked_url(url: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/api/v1")
    try:
        parts = httpx.URL(url)
        has_host = parts.host and urlsplit(url).hostname
        if parts.scheme in ("http", "https") and has_host and not (parts.query or parts.fragment or parts.userinfo):
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise Refusal(f'"{url}" is not a server\'s address. Write it whole, such as http://localhost:8000.')


def connect(server: str | None = None, *, need_account: bool = True) -> Connection:
    """To `server`, or else to FIDOPT_URL, as the account of FIDOPT_TOKEN or of a Hugging Face token."""
    url = server or os.environ.get("FIDOPT_URL")
    if not url:
        raise Refusal("No server is named. Give --server URL, or set FIDOPT_URL.")
    token = os.environ.get("FIDOPT_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Refusal("FIDOPT_TOKEN holds more than a token. Copy it again.")
    connection = Connection(url, token or None)
    if need_account and not token:
        sign_in_with_huggingface(connection)
    return connection


def _saved_huggingface_token() -> str:
    """Where `hf auth login` leaves it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    file = Path(os.environ.get("HF_TOKEN_PATH") or home / "token").expanduser()
    return file.read_text(errors="replace") if file.is_file() else ""


def sign_in_with_huggingface(connection: Connection) -> None:
    """The server's own token is kept for later commands, so that the other is sent once."""
    fix = f"Make a token at {connection.site}/account, and set FIDOPT_TOKEN."
    if not connection.get("/sign-in", SignInOptions).huggingface_tokens:
        raise Refusal(f"This needs an account. {fix}")
    foreign = (os.environ.get("HF_TOKEN") or _saved_huggingface_token()).strip()
    if not foreign:
        raise Refusal(f"This needs an account. {fix} Or run `hf auth login`.")
    if not is_private_channel(connection.url):
        raise Refusal(f"Your Hugging Face token is not sent to {connection.url}, which has no HTTPS. {fix}")
    exchange = parse_document(TokenExchange, {"token": foreign}, "Your Hugging Face token")
    kept = cache_folder() / "tokens" / hashlib.sha256(f"{connection.url}\n{foreign}".encode()).hexdigest()

    def exchanged() -> str:
        token = connection.send("POST", "/sign-in/huggingface", exchange, IssuedToken).token
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(kept, token.encode())
        return token

    if kept.is_file():
        connection.token, connection.renew_token = kept.read_text(), exchanged
    else:
        connection.token = exchanged()
