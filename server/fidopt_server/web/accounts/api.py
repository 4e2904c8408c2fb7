from typing import Any

from fastapi import APIRouter, Request, Response

from fidopt.contracts.accounts import AccountView, IssuedToken, ResetLink, SignInOptions, TokenExchange, Verification
from fidopt_server.accounts import verification
from fidopt_server.accounts.accounts import find_account
from fidopt_server.accounts.verification import issue_reset_path
from fidopt_server.database.tables import Account
from fidopt_server.personal_data import personal_data
from fidopt_server.web.access import Anyone, AnyOrganiser, SignedIn, TheSite
from fidopt_server.web.accounts.providers import exchange_token
from fidopt_server.web.pages import site_address
from fidopt_server.web.rates import DATA_DOWNLOADS, EXCHANGES, address_of, spend

router = APIRouter(prefix="/api/v1", tags=["accounts"])


def _view(account: Account) -> AccountView:
    return AccountView.model_validate(account, from_attributes=True)


@router.get("/sign-in")
def read_sign_in_options(site: TheSite, _: Anyone) -> SignInOptions:
    settings = site.settings
    return SignInOptions(
        sign_up=settings.sign_up, provider=settings.provider_title, huggingface_tokens=settings.hf_tokens
    )


@router.post("/sign-in/huggingface")
def exchange_huggingface_token(body: TokenExchange, request: Request, site: TheSite, _: Anyone) -> IssuedToken:
    """Gives a token of this server, valid for 30 days, where the server has turned that on."""
    spend(request, EXCHANGES, address_of(request))
    return exchange_token(site, body.token)


@router.get("/account")
def read_account(viewer: SignedIn) -> AccountView:
    """Whose token this is."""
    return _view(viewer)


@router.get("/account/data")
def download_own_data(request: Request, response: Response, site: TheSite, viewer: SignedIn) -> dict[str, Any]:
    """What the site holds about you: the account, its challenges, its submissions and a list of its uploads."""
    spend(request, DATA_DOWNLOADS, viewer.id)
    response.headers["Content-Disposition"] = 'attachment; filename="fidopt-account.json"'
    with site.reading() as session:
        return personal_data(session, viewer)


@router.get("/accounts")
def list_accounts(site: TheSite, _: AnyOrganiser, search: str = "") -> list[AccountView]:
    """Up to 200 whose names hold `search`, the unverified first."""
    with site.reading() as session:
        return [_view(account) for account in verification.list_accounts(session, search)]


@router.put("/accounts/{account}/verification")
def set_verification(account: str, body: Verification, site: TheSite, viewer: AnyOrganiser) -> AccountView:
    with site.writing() as session:
        return _view(verification.set_verified(session, viewer, account, body.verified))


@router.post("/accounts/{account}/reset-link")
def issue_reset_link(account: str, request: Request, site: TheSite, viewer: AnyOrganiser) -> ResetLink:
    """A link at which the account's owner chooses a new password. It works once, for 24 hours."""
    with site.writing() as session:
        return ResetLink(url=site_address(request) + issue_reset_path(session, find_account(session, account), viewer))
