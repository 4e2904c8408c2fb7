"""Puts simulated results on a server's boards, without running anything."""

from datetime import timedelta

from fidopt_server.accounts.accounts import account_named, create_account
from fidopt_server.challenges.queries import mark_board_stale
from fidopt_server.database.tables import CaseRun, Form, Purpose, Result, State, Submission
from tests.support.scores import START


def add_result(session, phase, name, metrics, *, account=None, day=0, seconds=None, hardware="2 cores", **fields):
    """Without an account it is a baseline. `seconds` is the time of its one recorded run."""
    owner = account and (account_named(session, account) or create_account(session, account, verified=True))
    defaults = {
        "purpose": Purpose.SCORED if owner else Purpose.BASELINE,
        "form": Form.CONTAINER if owner else Form.METHOD,
        "created_at": START + timedelta(days=day),
    }
    submission = Submission(
        phase_id=phase.id,
        edition_id=phase.edition_id,
        case_set_id=phase.edition.case_set_id,
        account_id=owner and owner.id,
        name=name,
        state=State.SCORED,
        **defaults | fields,
    )
    session.add(submission)
    session.flush()
    session.add(Result(submission_id=submission.id, edition_id=phase.edition_id, metrics=metrics))
    if seconds:
        measured = {"seconds": seconds, "peak_memory_mb": 300 + 40 * seconds**0.8, "hardware": hardware}
        session.add(CaseRun(submission_id=submission.id, case_id=next(iter(metrics["case"])), **measured))
    mark_board_stale(session, phase.id)
    return submission
