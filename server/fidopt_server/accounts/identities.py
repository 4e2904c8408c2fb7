"""The accounts of people who sign in through a provider."""

from sqlalchemy.exc import IntegrityError

from fidopt_server.accounts.accounts import create_account, free_name
from fidopt_server.accounts.addresses import take_provider_address
from fidopt_server.accounts.proofs import use_proof
from fidopt_server.database.tables import Account, Identity
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site


def account_of_identity(
    site: Site, issuer: str, subject: str, name: str, *, verified: bool, email: str = ""
) -> Account:
    """Found by the provider's id alone. A name or an address that an account here has gives no claim to it."""
    try:
        with site.writing() as session:
            if identity := session.get(Identity, (issuer, subject)):
                return session.get_one(Account, identity.account_id)
            is_first_use = use_proof(session, issuer, subject)
            account = create_account(session, free_name(session, name), verified=verified and is_first_use)
            account.signed_up, account.about = True, f"{name[:100]} at {issuer}"
            session.add(Identity(issuer=issuer, subject=subject, account_id=account.id))
            if verified and site.settings.sends_mail:
                take_provider_address(session, account, email)
        return account
    except IntegrityError:
        raise Conflict("Two first sign-ins arrived at once. Try again.") from None
