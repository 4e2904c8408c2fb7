"""The catalogue's methods that a phase enters as baselines."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import shipped
from fidopt.contracts.methods import METHOD_FILE, ChosenMethod, find_method, read_method
from fidopt_server.database.tables import KnownDataset, Phase, Purpose, State, Submission


def light_methods(dataset: KnownDataset) -> list[ChosenMethod]:
    """The applicable shipped methods that install nothing, the do-nothing one first."""
    descriptor = Descriptor.model_validate(dataset.descriptor)
    folders = sorted(file.parent for file in shipped("methods").glob(f"*/{METHOD_FILE}"))
    methods = [read_method(folder) for folder in folders if _installs_nothing(folder / "setup.sh")]
    usable = [
        each for each in methods if not (each.method.atlases or why_not_applicable(each, dataset.name, descriptor))
    ]
    return sorted(usable, key=lambda chosen: not chosen.method.do_nothing)


def _installs_nothing(script: Path) -> bool:
    return script.is_file() and all(line.startswith(b"#") for line in script.read_bytes().splitlines() if line.strip())


def takes_atlases(name: str) -> bool:
    try:
        return find_method(name).method.atlases
    except Refusal:
        return False  # It has left the catalogue, which its submission will report.


def needs_atlases(phase: Phase) -> bool:
    return any(map(takes_atlases, phase.settings.baselines))


def current_baselines(session: Session, phase: Phase) -> dict[str, Submission]:
    """Those on the board or on their way to it, by name."""
    query = select(Submission).where(
        Submission.phase_id == phase.id, Submission.purpose == Purpose.BASELINE, Submission.published
    )
    return {submission.name: submission for submission in session.scalars(query)}


def retire_failed_baselines(session: Session, phase: Phase) -> None:
    """They are then entered again."""
    for submission in current_baselines(session, phase).values():
        if submission.state.is_final and submission.state is not State.SCORED:
            submission.published = False
