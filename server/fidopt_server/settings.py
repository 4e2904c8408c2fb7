"""The settings of a server or a worker. Each is read from the variable `FIDOPT_<NAME>`."""

import re
from email.utils import parseaddr
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fidopt.contracts.accounts import is_private_channel, site_origin
from fidopt.contracts.documents import describe_problems
from fidopt.contracts.errors import Refusal

_HUGGING_FACE = "huggingface"


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FIDOPT_", env_ignore_empty=True, frozen=True)

    server: Path = Field(default_factory=lambda: platformdirs.user_data_path("fidopt") / "server")
    """The server's own folder."""
    database_url: SecretStr | None = None
    """`postgresql://user:password@host/name`. Without it, SQLite in the server's folder."""
    database_password_file: Path | None = None

    s3_bucket: str | None = None
    """Without it, files are kept in the server's folder."""
    s3_endpoint: str | None = None
    s3_region: str = "us-east-1"
    s3_access_key: str | None = None
    s3_secret_key: SecretStr | None = None

    scratch: Path | None = None
    """A worker's folder for running jobs and for what it has fetched. Without it, in the server's folder."""
    min_free_gb: float = Field(default=2, ge=0)
    """With less disk than this, workers pause and uploads are refused."""
    lease_seconds: float = Field(default=30, ge=1)
    """A worker that is silent for this long is dead, and its job moves."""
    queue_days: float = Field(default=14, gt=0)
    """A job that has waited this long fails as our fault."""

    domain: str | None = None
    """The name under which an HTTPS proxy serves the site."""
    public_url: str | None = None
    """The address at which people open the site, where a proxy of your own serves it."""
    local_url: str | None = None
    """The address at which the server's own machine opens it, where a container's port is published as another."""
    max_upload_gb: float = Field(default=50, gt=0)
    max_account_gb: float = Field(default=200, gt=0)
    """What the server holds for one participant, in all."""
    keep_days: float = Field(default=180, gt=0)
    """An image, a model or failed predictions are deleted this long after their last submission ended."""

    sign_up: bool = True
    """Whether a visitor may make an account with a password."""
    oidc_issuer: str | None = None
    """An OpenID Connect provider's address, or `huggingface`."""
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_title: str | None = None
    """What the sign-in page calls the provider."""
    hf_tokens: bool = False
    """Whether the command line may sign in with a Hugging Face token."""
    hf_endpoint: str = "https://huggingface.co"

    smtp_host: str | None = None
    """Without it, the site sends no mail."""
    smtp_port: int | None = Field(default=None, gt=0, lt=65536)
    smtp_security: Literal["starttls", "tls", "none"] = "starttls"
    smtp_user: str | None = None
    smtp_password: SecretStr | None = None
    mail_from: str | None = None
    mail_verifies: bool = True
    """Whether confirming an address verifies the account."""

    @field_validator("smtp_security", mode="before")
    @classmethod
    def _ignore_case(cls, security: str) -> str:
        return security.strip().lower()

    @field_validator("smtp_host")
    @classmethod
    def _know_the_site(cls, host: str | None, info: ValidationInfo) -> str | None:
        if host and not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:]*::[0-9a-f:]*", host, re.ASCII):
            raise ValueError("Give only the host's name. The port goes in FIDOPT_SMTP_PORT.")
        # A request's Host header is the sender's choice, so a mailed link is never made from it.
        if host and not (info.data.get("public_url", True) or info.data.get("domain")):
            raise ValueError("Mail holds links, so set FIDOPT_DOMAIN or FIDOPT_PUBLIC_URL too.")
        return host

    @field_validator("smtp_password")
    @classmethod
    def _go_with_user(cls, password: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if bool(password) != bool(info.data.get("smtp_user")):
            raise ValueError("Set it together with FIDOPT_SMTP_USER, or neither.")
        if password and info.data.get("smtp_security") == "none":
            raise ValueError("It would be sent unencrypted. Set FIDOPT_SMTP_SECURITY to starttls or tls.")
        if password and not (password.get_secret_value() + info.data["smtp_user"]).isascii():
            raise ValueError("The SMTP user and password can have only ASCII characters.")
        return password

    @field_validator("mail_from")
    @classmethod
    def _be_a_sender(cls, sender: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("smtp_host") and not re.fullmatch(r"[!-~]+@[!-~]+", parseaddr(sender or "")[1]):
            raise ValueError("Give the address that mail comes from, such as `Challenges <noreply@example.org>`.")
        return sender

    @field_validator("oidc_issuer", "hf_endpoint")
    @classmethod
    def _be_private(cls, address: str | None, info: ValidationInfo) -> str | None:
        if address is None:
            return None
        address = address.strip().removesuffix("/.well-known/openid-configuration").rstrip("/")
        if info.field_name == "oidc_issuer" and address.casefold().replace(" ", "") == _HUGGING_FACE:
            return _HUGGING_FACE
        if not is_private_channel(address):
            raise ValueError("Give an address that starts with https://, since secrets are sent to it.")
        return address

    @field_validator("public_url", "local_url")
    @classmethod
    def _be_an_origin(cls, address: str | None) -> str | None:
        return address and site_origin(address)

    @field_validator("oidc_client_id")
    @classmethod
    def _go_with_issuer(cls, client_id: str | None, info: ValidationInfo) -> str | None:
        if "oidc_issuer" in info.data and bool(client_id) != bool(info.data["oidc_issuer"]):
            raise ValueError("Set it together with FIDOPT_OIDC_ISSUER, or neither.")
        return client_id

    @property
    def public_address(self) -> str | None:
        return self.public_url or (self.domain and f"https://{self.domain}")

    @property
    def sends_mail(self) -> bool:
        return self.smtp_host is not None

    @property
    def address_file(self) -> Path:
        """Holds the address that the server printed when it last started."""
        return self.folder / "address"

    @property
    def issuer(self) -> str | None:
        return self.hf_endpoint if self.oidc_issuer == _HUGGING_FACE else self.oidc_issuer

    @property
    def provider_title(self) -> str | None:
        if self.issuer is None:
            return None
        return self.oidc_title or (
            "Hugging Face" if self.oidc_issuer == _HUGGING_FACE else urlsplit(self.issuer).hostname
        )

    @property
    def folder(self) -> Path:
        return self.server.expanduser().absolute()

    @property
    def scratch_folder(self) -> Path:
        return (self.scratch or self.folder / "scratch").expanduser().absolute()


def load_settings() -> ServerSettings:
    try:
        return ServerSettings()
    except ValidationError as error:
        problems = [line.partition(":") for line in describe_problems(error)]
        named = [f"FIDOPT_{name.upper()}:{message}" for name, _, message in problems]
        raise Refusal.listing("The server's settings are not valid:", named) from None
