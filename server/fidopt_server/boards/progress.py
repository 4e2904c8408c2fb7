"""What a board still waits for."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.boards.wording import listed
from fidopt_server.database.tables import Phase, Purpose, Snapshot, State, Submission

_UNFINISHED = [state for state in State if not state.is_final]


def still_running(session: Session, phase: Phase) -> str:
    """A sentence, or none. It names only baselines: participants' entries are private until they are published."""
    if phase.edition_id is None:
        return "" if phase.settled else "The phase is being prepared."
    baselines = select(Submission.name, Submission.state, Submission.cases_done, Submission.cases_total).where(
        Submission.state.in_(_UNFINISHED), Submission.phase_id == phase.id, Submission.purpose == Purpose.BASELINE
    )
    steps = [
        f"{name} ({f'{done} of {total} cases' if state is State.RUNNING else state.value})"
        for name, state, done, total in session.execute(baselines.order_by(Submission.created_at, Submission.name))
    ]
    return f"Still running: {listed(steps)}." if steps else ""


def is_changing(session: Session, phase: Phase) -> bool:
    """Whether the server has yet to act on the phase's settings, or to rank a result. A blind board hides that too."""
    ranked = select(Snapshot.revision == Phase.board_revision).join(Phase).where(Phase.id == phase.id)
    return not (phase.settled and (phase.is_blind or session.scalar(ranked)))
