"""An account's own page, and the organisers' list of accounts."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts import verification
from fidopt_server.accounts.accounts import find_account, hash_password, lock_account
from fidopt_server.accounts.tokens import MOST_API_TOKENS, api_tokens, issue_token
from fidopt_server.accounts.verification import RESET_HOURS, issue_reset_path, set_password
from fidopt_server.database.tables import Account, TokenKind
from fidopt_server.personal_data import delete_account
from fidopt_server.refusals import Forbidden, TooMany
from fidopt_server.site import Site
from fidopt_server.submissions.status import own_submissions
from fidopt_server.uploads.receiving import held_bytes, upload_limits
from fidopt_server.uploads.stored import delete_upload, stored_uploads
from fidopt_server.web.access import AnyOrganiser, SignedIn, TheSite
from fidopt_server.web.accounts.sign_in import end_session, require_password, start_session
from fidopt_server.web.guards import status_of
from fidopt_server.web.pages import redirect, render, site_address

router = APIRouter(include_in_schema=False)

Field = Annotated[str, Form()]


def _account_page(request: Request, site: Site, account: Account, new_token: str | None = None) -> Response:
    with site.reading() as session:
        shown = {
            "tokens": api_tokens(session, account),
            "submissions": own_submissions(session, account),
            "uploads": stored_uploads(session, account),
            "held": held_bytes(session, account),
            "sends_mail": site.settings.sends_mail,
            "mail_verifies": site.settings.sends_mail and site.settings.mail_verifies,
        }
    limits, address = upload_limits(site), site_address(request)
    return render(request, "accounts/account.html", 200, new_token=new_token, limits=limits, address=address, **shown)


@router.get("/account")
def account_page(request: Request, site: TheSite, viewer: SignedIn) -> Response:
    return _account_page(request, site, viewer)


@router.post("/account/tokens")
def make_token(request: Request, site: TheSite, viewer: SignedIn, label: Field = "") -> Response:
    with site.writing() as session:
        lock_account(session, viewer.id)
        if len(api_tokens(session, viewer)) >= MOST_API_TOKENS:
            raise TooMany(f"An account has at most {MOST_API_TOKENS} tokens. Revoke one first.")
        secret = issue_token(session, viewer, TokenKind.API, label=label.strip()[:100])
    return _account_page(request, site, viewer, secret)


@router.post("/account/tokens/{token}/revoke")
def revoke_token(token: str, site: TheSite, viewer: SignedIn) -> Response:
    with site.writing() as session:
        for held in api_tokens(session, viewer):
            if str(held.id) == token:
                session.delete(held)
    return redirect("/account", "The token is revoked.")


@router.post("/account/uploads/{upload}/delete")
def delete_stored_upload(upload: str, site: TheSite, viewer: SignedIn) -> Response:
    with site.writing() as session:
        delete_upload(session, viewer, upload)
    return redirect("/account", "The upload is deleted.")


@router.post("/account/password")
def change_password(
    request: Request, site: TheSite, viewer: SignedIn, current: Field = "", password: Field = ""
) -> Response:
    if viewer.password_hash is None:
        raise Forbidden("This account has no password to change. A site admin can give you a reset link.")
    require_password(request, site, viewer, current)
    password_hash = hash_password(password)
    with site.writing() as session:
        set_password(session, viewer, password_hash)
    return start_session(
        request, site, viewer, "/account", "Your password is changed, and other browsers are signed out."
    )


@router.get("/account/delete")
def deletion_page(request: Request, _: SignedIn) -> Response:
    return render(request, "accounts/delete.html", problem=None)


@router.post("/account/delete")
def delete_own_account(
    request: Request, site: TheSite, viewer: SignedIn, name: Field = "", current: Field = ""
) -> Response:
    try:
        if name.strip().casefold() != viewer.folded_name:
            raise Refusal(f"Type {viewer.name} to delete this account.")
        require_password(request, site, viewer, current)
        with site.writing() as session:
            delete_account(session, viewer)
    except Refusal as refusal:
        return render(request, "accounts/delete.html", status_of(refusal), problem=str(refusal))
    return end_session(request, site, "Your account is deleted.")


def _accounts_page(request: Request, site: Site, viewer: Account, search: str, link: str | None = None) -> Response:
    with site.reading() as session:
        rows = [
            (each, verification.has_authority(session, viewer, each), verification.may_unverify(viewer, each))
            for each in verification.list_accounts(session, search)
        ]
    is_cut = len(rows) == verification.MOST_LISTED
    return render(request, "accounts/list.html", rows=rows, search=search, link=link, hours=RESET_HOURS, is_cut=is_cut)


@router.get("/accounts")
def accounts_page(request: Request, site: TheSite, viewer: AnyOrganiser, search: str = "") -> Response:
    return _accounts_page(request, site, viewer, search)


@router.post("/accounts/{account}/verification")
def verify(account: str, site: TheSite, viewer: AnyOrganiser, verified: Annotated[bool, Form()] = True) -> Response:
    with site.writing() as session:
        name = verification.set_verified(session, viewer, account, verified).name
    return redirect("/accounts", f"{name} is {'verified' if verified else 'no longer verified'}.")


@router.post("/accounts/{account}/reset-link")
def reset_link(account: str, request: Request, site: TheSite, viewer: AnyOrganiser) -> Response:
    with site.writing() as session:
        path = issue_reset_path(session, find_account(session, account), viewer)
    return _accounts_page(request, site, viewer, account, site_address(request) + path)
