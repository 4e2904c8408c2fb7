"""Accounts and tokens, as the API gives them."""

from datetime import datetime
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import Field

from fidopt.contracts.uploads import Message

SITE_HEADER = "Fidopt-Site"
"""In the API's answers: the address at which people open the site, if its settings give one."""


class AccountView(Message):
    name: str
    verified: bool
    about: str
    """What its owner told the organisers."""
    created_at: datetime


class Verification(Message):
    verified: bool


class ResetLink(Message):
    url: str


class SignInOptions(Message):
    sign_up: bool
    provider: str | None
    huggingface_tokens: bool


class TokenExchange(Message):
    token: str = Field(pattern="^[!-~]{1,4000}$", repr=False)
    """A Hugging Face token. It is shown to Hugging Face once, and not kept."""


class IssuedToken(Message):
    account: str
    token: str = Field(repr=False)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_private_channel(url: str) -> bool:
    """Whether another service's secret may be sent there."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))


def site_origin(address: str) -> str:
    """As the start of a link. A site cannot be served under a path."""
    parts = urlsplit(address.strip())
    is_plain = address.isascii() and " " not in parts.netloc and not (parts.path.strip("/") or parts.query)
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise ValueError("Give an address such as https://benchmark.example.org, in ASCII and with no path.")
    return f"{parts.scheme}://{parts.netloc}".replace("://0.0.0.0", "://localhost")
