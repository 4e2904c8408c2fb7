"""An account's email address, what is mailed to it, and the form for a lost password."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from fidopt_server.accounts import addresses
from fidopt_server.accounts.accounts import lock_account
from fidopt_server.refusals import NotFound
from fidopt_server.site import Site
from fidopt_server.web import rates
from fidopt_server.web.access import Anyone, SignedIn, TheSite, Visitor
from fidopt_server.web.accounts.sign_in import Field, allow_confirmation, require_password, visitor_form
from fidopt_server.web.pages import redirect, render

router = APIRouter(include_in_schema=False)

Tick = Annotated[bool, Form()]


def _require_mail(site: Site) -> None:
    if not site.settings.sends_mail:
        raise NotFound("This site sends no mail. For a lost password, ask an organiser for a reset link.")


@router.post("/account/email")
def change_address(
    request: Request, site: TheSite, viewer: SignedIn, email: Field = "", current: Field = ""
) -> Response:
    _require_mail(site)
    # Whoever has the address can reset the password.
    require_password(request, site, viewer, current)
    rates.spend(request, rates.CONFIRMATIONS_FOR_ACCOUNT, viewer.id)
    address = allow_confirmation(request, email)
    with site.writing() as session:
        addresses.ask_to_confirm(session, viewer, address)
    return redirect("/account#mail", "A link is on its way to that address. Open it to confirm the address.")


@router.post("/account/email/remove")
def remove_address(site: TheSite, viewer: SignedIn) -> Response:
    with site.writing() as session:
        addresses.remove_address(session, lock_account(session, viewer.id))
    return redirect("/account", "Your address is removed, and you get no more mail.")


@router.get("/account/email/confirm")
def confirmation_page(request: Request, site: TheSite, viewer: SignedIn, token: str = "") -> Response:
    with site.reading() as session:
        address = addresses.address_to_confirm(session, viewer, token)
    return render(request, "accounts/confirm.html", address=address, token=token)


@router.post("/account/email/confirm")
def confirm_address(site: TheSite, viewer: SignedIn, token: Field = "") -> Response:
    with site.writing() as session:
        account = addresses.confirm_address(session, viewer, token, verifies=site.settings.mail_verifies)
    verified = " Your account is now verified." if account.verified and not viewer.verified else ""
    return redirect("/account", f"Your address is confirmed.{verified}")


@router.post("/account/mail")
def choose_mail(site: TheSite, viewer: SignedIn, announcements: Tick = False, submissions: Tick = False) -> Response:
    with site.writing() as session:
        account = lock_account(session, viewer.id)
        account.mail_announcements, account.mail_submissions = announcements, submissions
    return redirect("/account", "Your choice of mail is saved.")


@router.get("/lost-password")
def lost_password_page(request: Request, site: TheSite, _: Anyone) -> Response:
    _require_mail(site)
    return visitor_form(request, "accounts/lost_password.html")


@router.post("/lost-password")
def mail_reset_link(request: Request, site: TheSite, _: Visitor, name: Field = "") -> Response:
    """The answer is the same whether or not there is such an account."""
    _require_mail(site)
    rates.spend(request, rates.MAILS_FROM_ADDRESS, rates.address_of(request))
    with site.writing() as session:
        account = addresses.account_at(session, name)
        if account and rates.allows(request, rates.MAILS_TO_ADDRESS, ("reset", account.id)):
            addresses.ask_for_reset(session, lock_account(session, account.id))
    return redirect(
        "/sign-in",
        "If that account has a confirmed address, a link is on its way. If none comes, ask an organiser for one.",
    )
