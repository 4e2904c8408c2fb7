"""Signing up, in and out, and resetting a password."""

import secrets
from datetime import timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from sqlalchemy import delete

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.accounts import (
    LONGEST_PASSWORD,
    SHORTEST_PASSWORD,
    account_named,
    create_account,
    hash_password,
    password_matches,
)
from fidopt_server.accounts.addresses import ask_to_confirm, clean_address
from fidopt_server.accounts.tokens import issue_token, token_digest
from fidopt_server.accounts.verification import account_to_reset, reset_password
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, Token, TokenKind
from fidopt_server.refusals import Forbidden, NotSignedIn
from fidopt_server.site import Site
from fidopt_server.web import rates
from fidopt_server.web.access import SESSION_COOKIE, Anyone, TheSite, Visitor
from fidopt_server.web.guards import status_of
from fidopt_server.web.pages import redirect, render, templates
from fidopt_server.web.rates import SIGN_UPS, address_of, spend

SESSION_LIFETIME = timedelta(days=14)

router = APIRouter(include_in_schema=False)

Field = Annotated[str, Form()]
LONGEST_ABOUT = 300


def local_path(path: str) -> str:
    """Where to go after signing in. It comes from a link, so it must not lead to another site."""
    is_local = path.startswith("/") and not path.startswith("//") and path.isprintable() and "\\" not in path
    return path if is_local and len(path) <= 1000 else "/account"


def _set_cookie(response: Response, value: str) -> None:
    response.set_cookie(SESSION_COOKIE, value, int(SESSION_LIFETIME.total_seconds()), httponly=True, samesite="lax")


def visitor_form(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    """A page with a form for someone who may not be signed in, and whose browser then needs a cookie for its token."""
    request.state.new_cookie = None if request.cookies.get(SESSION_COOKIE) else secrets.token_urlsafe(32)
    response = render(request, template, status, **context)
    if request.state.new_cookie:
        _set_cookie(response, request.state.new_cookie)
    return response


def check_password(request: Request, site: Site, name: str, password: str) -> Account:
    """Counted before the check and refunded after a success, so that guesses sent at once are all counted."""
    address, folded = rates.address_of(request), name.strip().casefold()[:50]
    counted = (
        (rates.GUESSES_FROM_ADDRESS, address),
        (rates.GUESSES, f"{address} {folded}"),
        (rates.GUESSES_AT_ACCOUNT, folded),
    )
    for rate, key in counted:
        rates.spend(request, rate, key)
    with site.reading() as session:
        account = account_named(session, name)
    if not password_matches(password, account.password_hash if account else None) or account is None:
        remedy = "have a link mailed to you" if site.settings.sends_mail else "ask an organiser for a reset link"
        raise NotSignedIn(f"The name or the password is wrong. If you have lost yours, {remedy}.")
    for rate, key in counted:
        rates.refund(request, rate, key)
    return account


def require_password(request: Request, site: Site, account: Account, password: str) -> None:
    """Before a change that an open browser or a stolen token must not make. Not every account has a password."""
    try:
        if account.password_hash:
            check_password(request, site, account.name, password)
    except NotSignedIn:
        raise Forbidden("That is not your current password, so nothing was changed.") from None


def allow_confirmation(request: Request, typed: str) -> str:
    """Gives the address, cleaned. Anyone can type a stranger's, so mail to it is limited."""
    address = clean_address(typed)
    spend(request, rates.MAILS_FROM_ADDRESS, address_of(request))
    spend(request, rates.MAILS_TO_ADDRESS, address)
    return address


def _is_this_browser(request: Request) -> Any:
    return (Token.kind == TokenKind.SESSION) & (Token.digest == token_digest(request.cookies.get(SESSION_COOKIE, "")))


def start_session(request: Request, site: Site, account: Account, path: str, notice: str | None = None) -> Response:
    with site.writing() as session:
        has_expired = (Token.account_id == account.id) & (Token.expires_at < now())
        session.execute(delete(Token).where(_is_this_browser(request) | has_expired))
        secret = issue_token(session, account, TokenKind.SESSION, lifetime=SESSION_LIFETIME)
    response = redirect(local_path(path), notice)
    _set_cookie(response, secret)
    return response


def end_session(request: Request, site: Site, notice: str | None = None) -> Response:
    with site.writing() as session:
        session.execute(delete(Token).where(_is_this_browser(request)))
    response = redirect("/", notice)
    response.delete_cookie(SESSION_COOKIE)
    return response


templates.globals["password_lengths"] = (SHORTEST_PASSWORD, LONGEST_PASSWORD)


def _form(request: Request, site: Site, page: str, next: str, refusal: Refusal | None = None, **typed: str) -> Response:
    return visitor_form(
        request,
        f"accounts/{page}.html",
        status_of(refusal) if refusal else 200,
        problem=refusal and str(refusal),
        next=local_path(next),
        typed=typed,
        provider=site.settings.provider_title,
        sign_up=site.settings.sign_up,
        sends_mail=site.settings.sends_mail,
    )


def _require_sign_up(site: Site) -> None:
    if not site.settings.sign_up:
        raise Forbidden("Sign-up is turned off on this site. Ask an organiser for an account.")


@router.get("/sign-in")
def sign_in_page(request: Request, site: TheSite, _: Anyone, next: str = "") -> Response:
    return _form(request, site, "sign_in", next)


@router.post("/sign-in")
def sign_in(
    request: Request, site: TheSite, _: Visitor, name: Field = "", password: Field = "", next: Field = ""
) -> Response:
    try:
        account = check_password(request, site, name, password)
    except Refusal as refusal:
        return _form(request, site, "sign_in", next, refusal, name=name)
    return start_session(request, site, account, next)


@router.get("/sign-up")
def sign_up_page(request: Request, site: TheSite, _: Anyone, next: str = "") -> Response:
    _require_sign_up(site)
    return _form(request, site, "sign_up", next)


@router.post("/sign-up")
def sign_up(
    request: Request,
    site: TheSite,
    _: Visitor,
    name: Field = "",
    password: Field = "",
    about: Field = "",
    email: Field = "",
    next: Field = "",
) -> Response:
    _require_sign_up(site)
    try:
        spend(request, SIGN_UPS, address_of(request))
        with site.writing() as session:
            account = create_account(session, name, password=password)
            account.signed_up, account.about = True, about.strip()[:LONGEST_ABOUT]
            if site.settings.sends_mail and email.strip():
                ask_to_confirm(session, account, allow_confirmation(request, email))
    except Refusal as refusal:
        return _form(request, site, "sign_up", next, refusal, name=name, about=about, email=email)
    mailed = " Open the link that we are mailing you to confirm your address." if account.unconfirmed_email else ""
    return start_session(request, site, account, next, f"Your account {account.name} is ready.{mailed}")


@router.post("/sign-out")
def sign_out(request: Request, site: TheSite, _: Visitor) -> Response:
    return end_session(request, site)


@router.get("/reset")
def reset_page(request: Request, site: TheSite, _: Anyone, token: str = "") -> Response:
    with site.reading() as session:
        account = account_to_reset(session, token)
    return _form(request, site, "reset", "", name=account.name, token=token)


@router.post("/reset")
def reset(request: Request, site: TheSite, _: Visitor, token: Field = "", password: Field = "") -> Response:
    with site.reading() as session:
        name = account_to_reset(session, token).name
    try:
        password_hash = hash_password(password)
    except Refusal as refusal:
        return _form(request, site, "reset", "", refusal, name=name, token=token)
    with site.writing() as session:
        account = reset_password(session, token, password_hash)
    return start_session(request, site, account, "/account", "Your password is set.")
