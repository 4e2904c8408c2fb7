"""A challenge's data-use agreement: its versions, and who accepted which."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from fidopt_server.accounts.accounts import lock_account
from fidopt_server.accounts.audit import audit
from fidopt_server.database.tables import Account, AgreementAcceptance, AgreementText, Challenge
from fidopt_server.refusals import Conflict, Forbidden, NotFound


def _wording(challenge: Challenge) -> str:
    """A form and a YAML file end their lines differently, which is no change of the text."""
    return challenge.document.get("agreement", "").replace("\r\n", "\n").strip()


def _digest(wording: str) -> str:
    return hashlib.sha256(wording.encode()).hexdigest()


def current_agreement(session: Session, challenge: Challenge) -> AgreementText | None:
    if not (wording := _wording(challenge)):
        return None
    return session.scalar(select(AgreementText).filter_by(challenge_id=challenge.id, sha256=_digest(wording)))


def keep_agreement(session: Session, challenge: Challenge) -> None:
    """Called whenever the settings are stored, so that every version is on record."""
    if (wording := _wording(challenge)) and current_agreement(session, challenge) is None:
        session.add(AgreementText(challenge_id=challenge.id, sha256=_digest(wording), markdown=wording))


def find_agreement(session: Session, challenge: Challenge, sha256: str | None = None) -> AgreementText:
    """The current version, unless `sha256` names another."""
    named = select(AgreementText).filter_by(challenge_id=challenge.id, sha256=sha256)
    text = session.scalar(named) if sha256 else current_agreement(session, challenge)
    if text is None:
        raise NotFound(f"{challenge.slug} has no {'such ' * bool(sha256)}data-use agreement.")
    return text


def accepted_at(session: Session, text: AgreementText, account: Account | None) -> datetime | None:
    acceptance = session.get(AgreementAcceptance, (text.id, account.id)) if account else None
    return acceptance.created_at if acceptance else None


def must_accept(session: Session, challenge: Challenge, account: Account) -> bool:
    text = current_agreement(session, challenge)
    return text is not None and accepted_at(session, text, account) is None


def require_agreement(session: Session, challenge: Challenge, account: Account) -> None:
    """Before any download or submission. It holds for organisers too, and for each member of a team."""
    if not must_accept(session, challenge, account):
        return
    earlier = select(AgreementAcceptance).join(AgreementText).where(AgreementText.challenge_id == challenge.id)
    has_changed = session.scalar(earlier.where(AgreementAcceptance.account_id == account.id).limit(1))
    slug = challenge.slug
    opening = f"The data-use agreement of {slug} has changed." if has_changed else f"{slug} has a data-use agreement."
    raise Forbidden(f"{opening} Accept it first, on the challenge's page or with `fidopt challenge agreement {slug}`.")


def accept_agreement(session: Session, challenge: Challenge, account: Account, sha256: str) -> None:
    """`sha256` is that of the text that was shown, so nobody accepts one that they have not seen."""
    lock_account(session, account.id)
    text = find_agreement(session, challenge)
    if text.sha256 != sha256:
        raise Conflict("The agreement has changed since it was shown to you. Read the new text, and accept that.")
    if accepted_at(session, text, account) is None:
        session.add(AgreementAcceptance(text_id=text.id, account_id=account.id))
        audit(session, challenge.id, account, f"Accepted version {sha256[:12]} of the data-use agreement.")


def acceptances_in(session: Session, challenge: Challenge) -> Sequence[Row[str, str, datetime]]:
    """Each account's name, the text's SHA-256 and the time, the newest first."""
    listed = select(Account.name, AgreementText.sha256, AgreementAcceptance.created_at)
    joined = listed.select_from(AgreementAcceptance).join(Account).join(AgreementText)
    chosen = joined.where(AgreementText.challenge_id == challenge.id)
    return session.execute(chosen.order_by(AgreementAcceptance.created_at.desc())).all()


def acceptances_by(session: Session, account: Account) -> list[dict[str, object]]:
    """For a person's own data."""
    columns = (Challenge.slug.label("challenge"), AgreementText.sha256, AgreementText.markdown.label("text"))
    listed = select(*columns, AgreementAcceptance.created_at.label("accepted_at")).select_from(AgreementAcceptance)
    chosen = listed.join(AgreementText).join(Challenge).where(AgreementAcceptance.account_id == account.id)
    return [dict(row) for row in session.execute(chosen.order_by(AgreementAcceptance.created_at)).mappings()]
