"""Where each phase stands, and its warnings, for the organiser's pages and for `fidopt challenge apply`."""

from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fidopt.boards.visibility import single_case_paths
from fidopt.contracts.challenges import ChallengeSettings, FileRole, PhaseSettings
from fidopt.contracts.organising import ChallengeStatus, FileStatus, PhaseStatus
from fidopt.contracts.page_images import image_name, image_paths
from fidopt.pipeline.trials import ties_with_nothing
from fidopt_server.boards.building import preview_edition
from fidopt_server.challenges.baselines import current_baselines
from fidopt_server.challenges.datasets import groups_of
from fidopt_server.challenges.editions import (
    describe_corrections,
    edition_hindrances,
    examples_of,
    gpu_problems,
    has_entries,
    is_rescored,
    missing_parts,
    next_edition,
    phase_files,
    rescoring_left,
    scoring_problems,
)
from fidopt_server.challenges.images import images_of
from fidopt_server.challenges.imports import find_import, hidden_source, public_source
from fidopt_server.challenges.leaks import count_shared, leak_problems
from fidopt_server.challenges.next_step import Hindrance
from fidopt_server.challenges.queries import challenge_document, phases_of
from fidopt_server.challenges.try_outs import public_cases_source, try_out_cautions, try_out_source
from fidopt_server.database.base import now
from fidopt_server.database.tables import (
    CaseImport,
    Challenge,
    Edition,
    EditionState,
    Fault,
    Job,
    Phase,
    State,
    Submission,
)
from fidopt_server.queue.workers import Needs, why_no_worker
from fidopt_server.wording import moment

DETAILS_WARNING = (
    "Participants will read your evaluator's whole metrics.json. Whatever it says of single cases, "
    "such as their scores or their names, is then no longer hidden."
)


def challenge_status(session: Session, challenge: Challenge) -> ChallengeStatus:
    phases = tuple(phase_status(session, phase) for phase in phases_of(session, challenge.id))
    warnings = missing_images(session, challenge)
    return ChallengeStatus(slug=challenge.slug, draft=challenge.is_draft, warnings=warnings, phases=phases)


def missing_images(session: Session, challenge: Challenge) -> tuple[str, ...]:
    named = image_paths(ChallengeSettings.model_validate(challenge_document(session, challenge)))
    held = {image.name for image in images_of(session, challenge)}
    return tuple(
        f"Its pages name the image {path}, which the server does not have."
        for path in named
        if image_name(path) not in held
    )


def phase_status(session: Session, phase: Phase) -> PhaseStatus:
    hindrances, coming = _hindrances(session, phase), next_edition(session, phase)
    can_switch = coming and phase.edition and phase.settled and is_rescored(session, coming)
    return PhaseStatus(
        slug=phase.slug,
        open=phase.is_open,
        busy=tuple(dict.fromkeys(each.text for each in hindrances if each.passing)),
        waits_for=_waits_for(session, phase) if any(each.passing for each in hindrances) else (),
        problems=tuple(dict.fromkeys(each.text for each in hindrances if not each.passing)),
        awaits=() if phase.frozen_at else tuple(_awaits(phase)),
        warnings=tuple(cautions(session, phase, coming or phase.edition)),
        files=_files(session, phase),
        baselines={
            name: f"{each.state}. {each.message}" if each.state is State.FAILED else str(each.state)
            for name, each in current_baselines(session, phase).items()
        },
        preview=preview_edition(session, phase, coming) if coming and can_switch else None,
    )


def _awaits(phase: Phase) -> Iterator[str]:
    if phase.challenge.is_draft:
        yield "The challenge is a draft. Publish it, or set draft to false."
    if not phase.settings.open:
        yield "The phase is set to closed. Open it, or set open to true."
    if (opens_at := phase.settings.submission.opens_at) and opens_at > now():
        yield f"It opens on {moment(opens_at)}."


def _hindrances(session: Session, phase: Phase) -> list[Hindrance]:
    found, coming = list(missing_parts(session, phase)), next_edition(session, phase)
    edition = coming or phase.edition
    for each in filter(None, (coming, None if phase.is_open and coming else phase.edition)):
        found += edition_hindrances(session, phase, each)
    if edition and edition.state is EditionState.READY and phase.is_open:
        found += map(Hindrance, scoring_problems(session, phase.settings, edition, with_results=True))
    if coming and (left := rescoring_left(session, coming)):
        found.append(Hindrance(f"Rescoring: {left} to go.", passing=True))
    public = find_import(session, public_cases_source(session, phase))
    found += map(Hindrance, leak_problems(session, phase, public.case_set_id if public else None))
    lacks_gpu = gpu_problems(session, phase.settings)
    found += map(Hindrance, lacks_gpu)
    if not (phase.settled or any(each.passing for each in found) or (lacks_gpu and not phase.is_open)):
        found.append(Hindrance("Applying the settings.", passing=True))
    return found


def _waits_for(session: Session, phase: Phase) -> tuple[str, ...]:
    evaluator = phase.settings.evaluator
    is_own = evaluator.image is not None
    memory_mb = evaluator.resources.limits.memory_mb * is_own
    reason = why_no_worker(session, Needs(evaluator.resources.gpu, memory_mb, containers=is_own))
    return (reason,) if reason else ()


def _files(session: Session, phase: Phase) -> dict[FileRole, FileStatus]:
    held, files = phase_files(session, phase), {}
    for role, name in phase.settings.files.items():
        checked = held.get(role)
        source = {"cases": hidden_source, "try_out_cases": public_source}.get(role)
        request = find_import(session, source(session, phase)) if source else None
        if checked is None:
            files[role] = FileStatus(name=name, state="missing")
        elif source and request is None:
            files[role] = FileStatus(name=name, state="checking")
        else:
            files[role] = FileStatus(name=name, state=(request or checked).state, problem=(request or checked).problem)
    return files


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
    reading = describe_corrections(phase.edition, of_reading=True) if phase.edition and not phase.frozen_at else ""
    if reading and has_entries(session, phase):
        yield f"Entries from before an upgrade were read without these corrections, and keep their scores. {reading}"
    if edition and settings.leaderboard.groups and not groups_of(session, edition):
        yield 'leaderboard.groups: there are none. They need the built-in evaluator, and "groups" in dataset.json.'
    try_outs = find_import(session, try_out_source(session, phase))
    if try_outs and try_outs.state is EditionState.FAILED:
        yield f"There are no cases for try-outs: {try_outs.problem}"
    yield from try_out_cautions(settings)
    needs = [Needs(containers=bool(settings.evaluator.image))]
    if settings.accepts != "predictions" and not settings.resources.gpu:
        needs.append(Needs(memory_mb=settings.resources.limits.memory_mb, containers=True, algorithm=True))
    yield from dict.fromkeys(filter(None, (why_no_worker(session, each) for each in needs)))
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
    others = others.where((Phase.challenge_id == phase.challenge_id) | ~Phase.challenge.has(Challenge.is_draft))
    for other in session.scalars(others.order_by(Phase.id)) if own and not phase.challenge.is_benchmark else ():
        if shared := count_shared(own, _patients(session, other)):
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
            f"Scoring failed on {count} of the submissions. The last error was: {last} "
            "Their outputs are kept, and are scored once you fix it or retry."
        )
