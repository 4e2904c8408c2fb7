"""What stands between a phase and its opening, in words for its organisers."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import FILE_SETTINGS, FileRole, PhaseSettings
from fidopt.contracts.evaluation import SCORER_VERSION
from fidopt.pipeline.trials import order_problems, path_problems
from fidopt_server.challenges.imports import find_import, hidden_source
from fidopt_server.challenges.tables import Edition, EditionState, Phase, PhaseFile
from fidopt_server.jobs.status import why_no_worker
from fidopt_server.submissions.tables import Result

_NOUNS = {"cases": "cases", "evaluator": "evaluator", "truth": "ground truth", "sample": "sample submission"}


@dataclass(frozen=True)
class Hindrance:
    text: str
    passing: bool = False
    """The server is working on it. Otherwise an organiser must act."""


def phase_files(session: Session, phase: Phase) -> dict[FileRole, PhaseFile]:
    files = {file.role: file for file in session.scalars(select(PhaseFile).where(PhaseFile.phase_id == phase.id))}
    return {role: files[role] for role in FILE_SETTINGS if role in files}


def missing_parts(session: Session, phase: Phase) -> Iterator[Hindrance]:
    """Why the settings do not yet make an edition."""
    settings, files = phase.settings, phase_files(session, phase)
    if not settings.cases.dataset:
        if not settings.cases.folder and (settings.accepts != "predictions" or settings.cases.inputs):
            yield Hindrance("cases: choose a dataset, or upload cases with their sockets.")
        if not settings.evaluator.image:
            yield Hindrance("evaluator.image: upload an evaluator. The built-in one scores only datasets.")
    for role, name in settings.files.items():
        field, file = ".".join(FILE_SETTINGS[role]), files.get(role)
        if file is None:
            yield Hindrance(f"{field}: the server does not have {name}. Upload it.")
        elif file.state is EditionState.FAILED:
            yield Hindrance(f"{field}: {file.problem}")
        elif file.state is EditionState.CHECKING:
            yield Hindrance(f"Verifying the {_NOUNS[role]}.", passing=True)
    if source := hidden_source(session, phase):
        request = find_import(session, source)
        if request is None or request.state is EditionState.CHECKING:
            yield Hindrance("Importing the cases.", passing=True)
        elif request.state is EditionState.FAILED:
            yield Hindrance(f"cases: {request.problem}")


def edition_hindrances(session: Session, phase: Phase, edition: Edition) -> Iterator[Hindrance]:
    """Why the phase should not score with this edition."""
    settings = phase.settings
    if edition.state is EditionState.CHECKING:
        yield Hindrance("Scoring trial submissions.", passing=True)
    elif edition.state is EditionState.FAILED:
        yield Hindrance(edition.problem)
    elif edition.scorer_version not in (None, SCORER_VERSION):
        yield Hindrance("This fidopt scores otherwise than the one that made the board. Switch to the rescored board.")
    elif settings.accepts != "predictions" and edition.case_set_id is None:
        yield Hindrance("Algorithms need cases, and the board's edition has none. Switch to the new edition.")
    else:
        yield from map(Hindrance, scoring_problems(session, settings, edition, with_results=not phase.is_open))


def examples_of(session: Session, edition: Edition, *, with_results: bool = True) -> list:
    """`metrics.json` documents that this edition's evaluator wrote."""
    latest = select(Result.metrics).where(Result.edition_id == edition.id).order_by(Result.id.desc()).limit(5)
    return list(edition.trials.values()) or (list(session.scalars(latest)) if with_results else [])


def scoring_problems(session: Session, settings: PhaseSettings, edition: Edition, *, with_results: bool) -> list[str]:
    """Participants' results must never close an open phase, so the caller says whether they count."""
    scoring = settings.scoring or edition.default_scoring
    if scoring is None:
        return ["scoring.score: give the title and the path of the score that your evaluator writes."]
    paths = path_problems(scoring, examples_of(session, edition, with_results=with_results))
    return paths or order_problems(scoring, edition.trials, built_in=edition.evaluator_upload_id is None)


def gpu_problems(session: Session, settings: PhaseSettings) -> list[str]:
    needs = {"resources.gpu": settings.resources, "evaluator.resources.gpu": settings.evaluator.resources}
    return [
        f"{field}: {reason}"
        for field, resources in needs.items()
        if resources.gpu and (reason := why_no_worker(session, gpu=True, memory_mb=resources.limits.memory_mb))
    ]
