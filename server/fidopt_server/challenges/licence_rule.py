"""Which entries a challenge's licence rule leaves unranked. It is applied in ranking, so a change reaches them all."""

from fidopt.contracts.challenges import LicenceRule
from fidopt.contracts.licences import NOT_OPEN
from fidopt_server.database.tables import Submission


def why_entry_unranked(submission: Submission, rule: LicenceRule) -> str | None:
    # The stored reason is that of the default rule.
    stored, method = submission.unranked_reason, submission.method or {}
    if rule.is_default or (stored and not stored.endswith(NOT_OPEN)):
        return stored
    return rule.why_unranked([submission.licence, method.get("licence"), method.get("weights_licence")])
