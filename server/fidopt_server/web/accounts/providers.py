"""Signing in through OpenID Connect (the authorisation code flow with PKCE), or with a Hugging Face token."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Literal

import httpx
from fastapi import APIRouter, Request, Response
from itsdangerous import BadData, URLSafeTimedSerializer
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool

from fidopt.contracts.accounts import IssuedToken
from fidopt_server.accounts.identities import account_of_identity
from fidopt_server.accounts.tokens import MOST_API_TOKENS, api_tokens, issue_token
from fidopt_server.database.tables import TokenKind
from fidopt_server.refusals import Conflict, Forbidden, NotFound, NotSignedIn
from fidopt_server.site import Site
from fidopt_server.web.access import Anyone, TheSite
from fidopt_server.web.accounts.sign_in import local_path, start_session
from fidopt_server.web.pages import site_address
from fidopt_server.web.rates import EXCHANGES, address_of, spend

log = logging.getLogger(__name__)
router = APIRouter(include_in_schema=False)

_PATH = "/sign-in/provider"
_FLOW_COOKIE = "fidopt_sign_in"
_FLOW_SECONDS = 600

_LABEL = "Hugging Face sign-in"
_LIFETIME = timedelta(days=30)


def _provider(request: Request, site: Site) -> Any:
    from authlib.integrations.starlette_client import OAuth

    settings = site.settings
    if settings.issuer is None:
        raise NotFound("This site has no sign-in provider.")
    spend(request, EXCHANGES, address_of(request))
    return OAuth().register(
        "provider",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret and settings.oidc_client_secret.get_secret_value(),
        server_metadata_url=f"{settings.issuer}/.well-known/openid-configuration",
        client_kwargs={"scope": "openid profile email", "code_challenge_method": "S256", "timeout": 20},
    )


def _signer(site: Site) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(site.secret_key, salt=_FLOW_COOKIE)


@contextmanager
def _provider_faults(site: Site) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Authlib, its HTTP client and its JOSE library each have errors of their own, for any answer that is wrong.
        log.warning("A sign-in through the provider failed", extra={"reason": repr(error)[:500]})
        raise Forbidden(
            f"The sign-in through {site.settings.provider_title} did not succeed. Try again; the server's log says why."
        ) from None


@router.get(_PATH)
async def leave_for_provider(request: Request, site: TheSite, _: Anyone, next: str = "") -> Response:
    provider = _provider(request, site)
    request.scope["session"] = flow = {"next": local_path(next)}
    with _provider_faults(site):
        response: Response = await provider.authorize_redirect(request, f"{site_address(request)}{_PATH}/return")
    response.set_cookie(_FLOW_COOKIE, _signer(site).dumps(flow), _FLOW_SECONDS, path=_PATH, httponly=True)
    return response


@router.get(f"{_PATH}/return")
async def return_from_provider(request: Request, site: TheSite, _: Anyone) -> Response:
    provider = _provider(request, site)
    try:
        request.scope["session"] = flow = _signer(site).loads(request.cookies.get(_FLOW_COOKIE, ""), _FLOW_SECONDS)
    except BadData:
        raise Forbidden("This sign-in has expired, or began in another browser. Start it again.") from None
    issuer = str(site.settings.issuer)
    required = {
        "iss": {"essential": True, "values": [issuer, f"{issuer}/"]},
        "aud": {"essential": True, "values": [site.settings.oidc_client_id]},
    }
    with _provider_faults(site):
        token = await provider.authorize_access_token(request, claims_options=required)
        claims = token["userinfo"]
        subject = claims["sub"]
        if not (isinstance(subject, str) and 0 < len(subject) <= 255):
            raise ValueError("the ID token names no subject")
        # A provider may keep these claims out of the ID token (OpenID Connect Core, section 5.4).
        if "email_verified" not in claims and (await provider.load_server_metadata()).get("userinfo_endpoint"):
            more = await provider.userinfo(token=token)
            if more.get("sub") != subject:
                raise ValueError("the UserInfo answer is about another subject")
            claims = dict(more) | dict(claims)
    name = str(claims.get("preferred_username") or claims.get("name") or "")
    verified = claims.get("email_verified") in (True, "true")  # Some providers send a string.
    email = str(claims.get("email") or "")
    account = await run_in_threadpool(account_of_identity, site, issuer, subject, name, verified=verified, email=email)
    response = await run_in_threadpool(start_session, request, site, account, flow["next"])
    response.delete_cookie(_FLOW_COOKIE, _PATH)
    return response


class _User(BaseModel):
    type: Literal["user"]
    id: str = Field(min_length=1, max_length=255)
    name: str
    email_verified: bool | None = Field(default=None, alias="emailVerified")
    """A fine-grained token may not show it."""


def _who_is(endpoint: str, token: str) -> _User:
    try:
        answer = httpx.get(f"{endpoint}/api/whoami-v2", headers={"Authorization": f"Bearer {token}"}, timeout=20)
    except httpx.HTTPError:
        answer = None
    if answer is not None and answer.status_code in (401, 403):
        raise NotSignedIn("Hugging Face does not know this token. Run `hf auth login` again, or correct HF_TOKEN.")
    if answer is None or answer.status_code != 200:
        # Not a status that a client repeats by itself, since Hugging Face limits this call severely.
        raise Conflict("The server cannot reach Hugging Face. Try later, or set FIDOPT_TOKEN.")
    try:
        return _User.model_validate_json(answer.content)
    except ValidationError:
        raise NotSignedIn("This is not a personal Hugging Face token. Use one from your own account.") from None


def exchange_token(site: Site, token: str) -> IssuedToken:
    if not site.settings.hf_tokens:
        raise NotFound("This server does not accept Hugging Face tokens. Make a token on your account page.")
    user = _who_is(site.settings.hf_endpoint, token)
    verified = user.email_verified is True
    account = account_of_identity(site, site.settings.hf_endpoint, user.id, user.name, verified=verified)
    with site.writing() as session:
        earlier = [token for token in api_tokens(session, account) if token.label == _LABEL]
        for oldest in earlier[MOST_API_TOKENS // 2 :]:
            session.delete(oldest)
        secret = issue_token(session, account, TokenKind.API, label=_LABEL, lifetime=_LIFETIME)
    return IssuedToken(account=account.name, token=secret)
