"""Moves each phase towards what its settings ask for: cases imported, an edition checked, the phase open."""

import logging
import time

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.evaluation import SCORER_VERSION
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.baselines import current_baselines, needs_atlases, takes_atlases
from fidopt_server.challenges.datasets import lock_benchmark, watch_corpus
from fidopt_server.challenges.editions import (
    check_edition,
    edition_hindrances,
    gpu_problems,
    has_entries,
    is_rescored,
    missing_parts,
    next_edition,
    phase_files,
    switch_edition,
)
from fidopt_server.challenges.imports import (
    development_source,
    find_import,
    hidden_source,
    request_import,
    start_import,
    try_out_source,
)
from fidopt_server.challenges.queries import lock_phase, mark_board_stale
from fidopt_server.database.tables import CaseImport, Edition, EditionState, Form, Phase, Purpose, Result, Submission
from fidopt_server.site import Site
from fidopt_server.submissions.flow import cancel_submission, rescore, start_submission

log = logging.getLogger(__name__)


def tend_phases(site: Site) -> None:
    with site.reading() as session:
        unsettled = session.scalars(select(Phase.id).where(~Phase.settled, ~Phase.withdrawn)).all()
    for phase_id in unsettled:
        try:
            _tend(site, phase_id)
        except Exception:
            log.exception("A phase could not be advanced, and will be tried again")


def _tend(site: Site, phase_id: int) -> None:
    # Submissions are locked before their phase, so what touches them stays outside the phase's lock.
    with site.writing() as session:
        phase = session.get_one(Phase, phase_id)
        for edition in filter(None, (phase.edition, next_edition(session, phase))):
            if edition.state is EditionState.READY and not edition.rescored and not phase.frozen_at:
                rescore(session, edition)
                edition.rescored = True
    with site.writing() as session:
        phase = lock_phase(session, phase_id)
        can_score = not phase.withdrawn and _advance(session, phase)
    if can_score:
        with site.writing() as session:
            enter_baselines(session, session.get_one(Phase, phase_id))


def _advance(session: Session, phase: Phase) -> bool:
    """Says whether the phase can score."""
    cases = request_import(session, hidden_source(session, phase))
    phase.import_id = cases.id if cases else None
    missing = list(missing_parts(session, phase))
    if missing or phase.frozen_at:
        phase.next_edition_id = None
    else:
        _ask_for_edition(session, phase, cases)
    coming = next_edition(session, phase)
    if coming and _switches_by_itself(session, phase, coming):
        switch_edition(session, None, phase, coming)
    try_outs = request_import(session, try_out_source(session, phase))
    atlases = request_import(session, development_source(session, phase)) if needs_atlases(phase) else None
    phase.try_out_case_set_id = try_outs.case_set_id if try_outs else None

    hindrances = list(edition_hindrances(session, phase, phase.edition)) if phase.edition else []
    lacks_gpu = phase.settings.open and not phase.is_open and bool(gpu_problems(session, phase.settings))
    can_score = phase.edition is not None and not lacks_gpu and not phase.frozen_at and not hindrances
    # A new sample for the edition in use is no reason to close.
    if not (phase.is_open and phase.settings.open and hindrances and all(each.passing for each in hindrances)):
        _set_open(session, phase, can_score and phase.settings.open)
    is_importing = any(each and each.state is EditionState.CHECKING for each in (try_outs, atlases))
    is_waiting = lacks_gpu or is_importing or any(each.passing for each in missing + hindrances)
    phase.settled = not (is_waiting or _is_rescoring(session, phase))
    return can_score


def _is_rescoring(session: Session, phase: Phase) -> bool:
    live, coming = phase.edition, next_edition(session, phase)
    if live and live.state is EditionState.READY and not live.rescored and not phase.frozen_at:
        return True
    # A worker may have finished it since the choice to switch was made, so only a choice left to people is final.
    is_decided = coming and is_rescored(session, coming) and not _switches_by_itself(session, phase, coming)
    return bool(coming and coming.state is not EditionState.FAILED and not is_decided)


def _set_open(session: Session, phase: Phase, is_open: bool) -> None:
    if phase.is_open != is_open:
        phase.is_open = is_open
        audit(session, phase.challenge_id, None, f"{phase.slug}: {'opened' if is_open else 'closed'}.")


def _ask_for_edition(session: Session, phase: Phase, cases: CaseImport | None) -> None:
    uploads = {role: file.upload_id for role, file in phase_files(session, phase).items()}
    parts = {
        "case_set_id": cases.case_set_id if cases else None,
        "evaluator_upload_id": uploads.get("evaluator"),
        "truth_upload_id": uploads.get("truth"),
        "scorer_version": None if "evaluator" in uploads else SCORER_VERSION,
    }
    candidates = filter(None, (phase.edition, next_edition(session, phase)))
    edition = next((each for each in candidates if all(getattr(each, key) == parts[key] for key in parts)), None)
    if edition is None:
        edition = Edition(phase_id=phase.id, sample_upload_id=uploads.get("sample"), **parts)
        session.add(edition)
        check_edition(session, phase, edition)
    elif edition.sample_upload_id != uploads.get("sample") and edition.state is not EditionState.CHECKING:
        edition.sample_upload_id = uploads.get("sample")
        check_edition(session, phase, edition)
    phase.next_edition_id = None if edition.id == phase.edition_id else edition.id


def _switches_by_itself(session: Session, phase: Phase, coming: Edition) -> bool:
    """An organiser decides whenever a participant's rank could change. `benchmark` has nobody to ask."""
    if phase.edition is None:
        return coming.state is EditionState.READY
    if not is_rescored(session, coming) or any(edition_hindrances(session, phase, coming)):
        return False
    return phase.challenge.is_benchmark or not has_entries(session, phase)


def enter_baselines(session: Session, phase: Phase) -> None:
    wanted, entered = phase.settings.baselines, current_baselines(session, phase)
    retired = [each for name, each in entered.items() if name not in wanted or _is_outdated(session, phase, each)]
    for submission in retired:
        if not submission.state.is_final:
            cancel_submission(session, submission.id)
        submission.published = False
        del entered[submission.name]
    atlases = find_import(session, development_source(session, phase))
    atlas_id = atlases.case_set_id if atlases else None
    for name in wanted:
        if name not in entered and (atlas_id or not takes_atlases(name)):
            submission = Submission(phase_id=phase.id, purpose=Purpose.BASELINE, form=Form.METHOD, name=name)
            submission.atlas_case_set_id = atlas_id
            session.add(submission)
            session.flush()
            start_submission(session, submission)
            audit(session, phase.challenge_id, None, f"{phase.slug}: entered the baseline {name}.")
    if retired:
        mark_board_stale(session, phase.id)


def _is_outdated(session: Session, phase: Phase, submission: Submission) -> bool:
    """It ran on other cases, so that its outputs could not be rescored."""
    if submission.edition_id == phase.edition_id or not submission.state.is_final:
        return False
    result = select(Result.id).where(Result.submission_id == submission.id, Result.edition_id == phase.edition_id)
    return session.scalar(result) is None


def start_challenges(site: Site) -> None:
    """Before the chores: lists the corpus, and has every phase looked at again, as the scorer may have changed."""
    with site.writing() as session:
        lock_benchmark(session)
        session.execute(update(Phase).values(settled=False))
        for request in session.scalars(select(CaseImport).where(CaseImport.state == EditionState.FAILED)).all():
            if "upload" not in request.source:
                start_import(session, request)
    watch_corpus(site)


def wait_for_benchmark(site: Site, seconds: float = 15) -> None:
    """While the chores run: a small corpus is open by the first request, and a large one does not delay the start."""
    deadline = time.monotonic() + seconds
    preparing = select(Phase.id).where(~Phase.settled, ~Phase.withdrawn, Phase.edition_id.is_(None))
    while time.monotonic() < deadline:
        with site.reading() as session:
            if session.scalar(preparing.where(Phase.challenge.has(slug=BENCHMARK)).limit(1)) is None:
                return
        time.sleep(0.05)
