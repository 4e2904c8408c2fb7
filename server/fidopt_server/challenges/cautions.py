"""What an organiser should know about a phase, though it does not keep the phase closed."""

from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fidopt.boards.visibility import single_case_paths
from fidopt.contracts.challenges import PhaseSettings
from fidopt.pipeline.trials import ties_with_nothing
from fidopt_server.challenges.imports import find_import, try_out_source
from fidopt_server.challenges.readiness import examples_of
from fidopt_server.challenges.tables import CaseImport, Edition, EditionState, Phase
from fidopt_server.jobs.status import why_no_worker
from fidopt_server.jobs.tables import Fault, Job
from fidopt_server.submissions.tables import State, Submission

DETAILS_WARNING = (
    "Participants will read your evaluator's whole metrics.json. Whatever it says of single cases, "
    "such as their scores or their names, is then no longer hidden."
)


def cautions(session: Session, phase: Phase, edition: Edition | None) -> Iterator[str]:
    """`edition` is the one that the settings ask for."""
    settings = phase.settings
    if settings.result_details:
        yield f"result_details: {DETAILS_WARNING}"
    yield from _shared_cases(session, phase)
    if phase.import_id:
        yield from session.get_one(CaseImport, phase.import_id).findings.get("warnings", ())
    if edition and edition.state is EditionState.READY:
        yield from _scoring_cautions(session, settings, edition)
    try_outs = find_import(session, try_out_source(session, phase))
    if try_outs and try_outs.state is EditionState.FAILED:
        yield f"There are no cases for try-outs: {try_outs.problem}"
    takes_containers = settings.accepts != "predictions" or bool(settings.evaluator.image)
    memory_mb = settings.resources.limits.memory_mb * (settings.accepts != "predictions")
    reason = why_no_worker(session, gpu=False, memory_mb=memory_mb, containers=takes_containers)
    if reason and not settings.resources.gpu:
        yield reason
    yield from _evaluator_failures(session, phase)


def _scoring_cautions(session: Session, settings: PhaseSettings, edition: Edition) -> Iterator[str]:
    scoring = settings.scoring or edition.default_scoring
    if scoring is None:
        return
    if edition.evaluator_upload_id and not examples_of(session, edition):
        yield "The evaluator has scored nothing yet, so the score paths are unchecked. Give it a sample submission."
    if ties_with_nothing(scoring, edition.trials):
        yield "A do-nothing submission ties with a perfect one in the ranked columns."
    for path in single_case_paths(scoring):
        yield f'"{path}" may be the value of one hidden case, and the board publishes it.'


def _shared_cases(session: Session, phase: Phase) -> Iterator[str]:
    """Scores in an earlier or an open phase tell of the cases on which a later or a blind one is decided."""
    own = _patients(session, phase)
    others = select(Phase).where(Phase.id != phase.id, ~Phase.withdrawn, Phase.import_id.is_not(None))
    for other in session.scalars(others.order_by(Phase.id)) if own and not phase.challenge.is_benchmark else ():
        theirs = {mark for marks in _patients(session, other) for mark in marks}
        if shared := sum(not theirs.isdisjoint(marks) for marks in own):
            name = other.slug if other.challenge_id == phase.challenge_id else other.target
            sharing = f"It shares the cases of {shared} of its {len(own)} patients with {name}"
            if kind := _guarded_from(other, phase):
                yield f"{sharing}, which is {kind}. Scores here help teams to fit those cases."
            elif kind := _guarded_from(phase, other):
                yield f"{sharing}, and is {kind} itself. Scores there help teams to fit these cases."


def _patients(session: Session, phase: Phase) -> list[list[str]]:
    return session.get_one(CaseImport, phase.import_id).findings.get("patients", []) if phase.import_id else []


def _guarded_from(phase: Phase, other: Phase) -> str | None:
    if phase.is_blind:
        return "blind"
    opens, other_opens = phase.settings.submission.opens_at, other.settings.submission.opens_at
    if opens != other_opens:
        return "later" if opens and (other_opens is None or opens > other_opens) else None
    return "later" if phase.challenge_id == other.challenge_id and phase.position > other.position else None


def _evaluator_failures(session: Session, phase: Phase) -> Iterator[str]:
    failed = (Submission.phase_id == phase.id, Submission.state == State.FAILED, Submission.fault == Fault.ORGANISER)
    if count := session.scalar(select(func.count(Submission.id)).where(*failed)):
        problems = select(Job.problem).join(Submission).where(*failed, Job.fault == Fault.ORGANISER)
        last = session.scalar(problems.order_by(Job.id.desc()).limit(1))
        yield (
            f"Scoring failed on {count} of the submissions, last with: {last} "
            "Their outputs are kept, and are scored once you mend it or try again."
        )
