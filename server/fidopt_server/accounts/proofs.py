"""A mailbox or a provider's identity verifies one account, once, so that deleting it renews no quota."""

import hmac

from sqlalchemy.orm import Session

from fidopt_server.database.tables import UsedProof


def use_proof(session: Session, *parts: str) -> bool:
    """Says whether this is its first use. Only a keyed digest is kept, and not whose it was."""
    key = session.info["site"].secret_key.encode()
    digest = hmac.new(key, "\n".join(parts).encode(errors="replace"), "sha256").hexdigest()
    if session.get(UsedProof, digest):
        return False
    session.add(UsedProof(digest=digest))
    session.flush()
    return True
