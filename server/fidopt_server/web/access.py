"""Who may call a route. Every route takes one of these rules as a parameter, and the app refuses one that does not."""

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.concurrency import run_in_threadpool
from starlette.routing import Mount

from fidopt_server.accounts.accounts import organises
from fidopt_server.accounts.tokens import account_of_token
from fidopt_server.challenges.queries import find_challenge
from fidopt_server.database.tables import Account, Challenge, TokenKind
from fidopt_server.refusals import Forbidden, NotSignedIn
from fidopt_server.site import Site
from fidopt_server.visibility import require_visible

SESSION_COOKIE = "fidopt_session"


async def site_of(request: Request) -> Site:
    return request.app.state.site


TheSite = Annotated[Site, Depends(site_of)]


def csrf_token(request: Request) -> str:
    """Tied to the browser's cookie, which holds a random value until somebody signs in."""
    key = request.app.state.site.secret_key.encode()
    cookie = getattr(request.state, "new_cookie", None) or request.cookies.get(SESSION_COOKIE, "")
    return hmac.new(key, cookie.encode(errors="replace"), hashlib.sha256).hexdigest()


async def _require_own_page(request: Request) -> None:
    sent = request.headers.get("x-csrf-token") or (await request.form()).get("csrf_token")
    expected = await run_in_threadpool(csrf_token, request)
    is_ours = isinstance(sent, str) and sent.isascii() and hmac.compare_digest(sent, expected)
    # Another site on the same host or domain can plant a cookie whose token it knows, but cannot forge this header.
    is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign or not (is_ours and request.cookies.get(SESSION_COOKIE)):
        raise Forbidden("This form has expired. Load the page again and resend it.")


def _account(site: Site, secret: str, kind: TokenKind) -> tuple[Account | None, bool]:
    with site.reading() as session:
        account = account_of_token(session, secret, kind)
        return account, organises(session, account)


async def _identify(request: Request) -> Account | None:
    """From the headers alone, once for a request."""
    if not hasattr(request.state, "viewer"):
        site, account, is_organiser = request.app.state.site, None, False
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            account, is_organiser = await run_in_threadpool(_account, site, secret.strip(), TokenKind.API)
            if account is None:
                raise NotSignedIn("The token is not valid. Make one on your account page, and set FIDOPT_TOKEN.")
        elif cookie := request.cookies.get(SESSION_COOKIE):
            account, is_organiser = await run_in_threadpool(_account, site, cookie, TokenKind.SESSION)
        request.state.viewer, request.state.organises = account, is_organiser
    return request.state.viewer


async def sender_of_body(request: Request) -> Account | None:
    """FastAPI reads a body before it applies a route's rule, so the guards ask this first."""
    account = await _identify(request)
    return await signed_in(account) if signed_in in _rules_of(request) else account


def _rules_of(request: Request) -> set[Callable[..., Any]]:
    dependant = getattr(request.scope.get("route"), "dependant", None)
    return _rules_in(dependant) if dependant else set()


def _require_visible(site: Site, challenge: str, viewer: Account | None) -> None:
    with site.reading() as session:
        require_visible(session, challenge, viewer)


async def _hide_drafts(request: Request, viewer: Account | None) -> None:
    """Every rule builds on `anyone`, so no route whose path has `{challenge}` can show a draft."""
    challenge = request.path_params.get("challenge")
    if challenge is None or (viewer and viewer.is_admin):
        return
    rules = _rules_of(request)
    # Signing in is asked for first, and `apply` may name a new challenge. Neither answer tells whether one exists.
    if (viewer or signed_in not in rules) and any_organiser not in rules:
        await run_in_threadpool(_require_visible, request.app.state.site, challenge, viewer)


async def anyone(request: Request) -> Account | None:
    account = await _identify(request)
    has_token = request.headers.get("authorization", "").partition(" ")[0].lower() == "bearer"
    if account is not None and not has_token and request.method not in ("GET", "HEAD"):
        await _require_own_page(request)
    await _hide_drafts(request, account)
    return account


Anyone = Annotated[Account | None, Depends(anyone)]


async def visitor(request: Request, viewer: Anyone) -> Account | None:
    """Anyone, but only from one of our own forms: another site must not sign a browser in."""
    await _require_own_page(request)
    return viewer


Visitor = Annotated[Account | None, Depends(visitor)]


async def signed_in(viewer: Anyone) -> Account:
    if viewer is None:
        raise NotSignedIn("Sign in first. From the command line, set FIDOPT_TOKEN.")
    return viewer


SignedIn = Annotated[Account, Depends(signed_in)]


async def admin(viewer: SignedIn) -> Account:
    if not viewer.is_admin:
        raise Forbidden("Only a site admin may do this.")
    return viewer


Admin = Annotated[Account, Depends(admin)]


def any_organiser(viewer: SignedIn, site: TheSite) -> Account:
    with site.reading() as session:
        if not organises(session, viewer):
            raise Forbidden("Only an organiser may do this.")
    return viewer


AnyOrganiser = Annotated[Account, Depends(any_organiser)]


@dataclass(frozen=True)
class Organised:
    account: Account
    challenge: Challenge


def organiser(challenge: str, viewer: SignedIn, site: TheSite) -> Organised:
    """An organiser of the challenge that the path names."""
    with site.reading() as session:
        found = find_challenge(session, challenge)
        if not organises(session, viewer, found.id):
            raise Forbidden(f"Only an organiser of {found.slug} may do this.")
    return Organised(viewer, found)


Organiser = Annotated[Organised, Depends(organiser)]

RULES = (anyone, visitor, signed_in, admin, any_organiser, organiser)
"""From the most open to the strictest."""


def _rules_in(dependant: Dependant) -> set[Callable[..., Any]]:
    found = {dependant.call} if dependant.call in RULES else set()
    return found.union(*map(_rules_in, dependant.dependencies))


def declared_rules(app: FastAPI) -> dict[tuple[str, str], Callable[..., Any]]:
    """The strictest rule of each route, by method and path."""
    declared: dict[tuple[str, str], Callable[..., Any]] = {}
    for route in iter_route_contexts(app.routes):
        if isinstance(route.original_route, Mount):
            continue
        rules = _rules_in(route.dependant) if isinstance(route.original_route, APIRoute) else set()
        if not rules:
            raise TypeError(f"The route {route.path} takes no access rule.")
        declared |= {(method, str(route.path)): max(rules, key=RULES.index) for method in route.methods or ()}
    return declared
