"""Moves each phase towards what its settings ask for: cases imported, an edition checked, the phase open."""

import logging
import time

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.quotas import Budget
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.baselines import current_baselines, needs_atlases, takes_atlases
from fidopt_server.challenges.case_sets import keep_evaluation
from fidopt_server.challenges.datasets import lock_benchmark, watch_corpus
from fidopt_server.challenges.editions import (
    can_rescore,
    check_edition,
    corrected_edition,
    corrections_of,
    create_edition,
    describe_corrections,
    edition_hindrances,
    gpu_problems,
    has_entries,
    missing_parts,
    next_edition,
    phase_files,
    rescoring_left,
    switch_edition,
)
from fidopt_server.challenges.imports import (
    development_source,
    find_import,
    hidden_source,
    request_import,
    start_import,
)
from fidopt_server.challenges.next_step import EditionFacts, Parts, PhaseFacts, Step, next_step, outcome_of
from fidopt_server.challenges.queries import lock_phase, mark_board_stale
from fidopt_server.challenges.try_outs import try_out_source
from fidopt_server.database.tables import (
    CaseImport,
    Edition,
    EditionState,
    Form,
    Grant,
    KnownDataset,
    Phase,
    Purpose,
    Result,
    Submission,
)
from fidopt_server.site import Site
from fidopt_server.submissions.flow import cancel_submission, start_submission
from fidopt_server.submissions.rescoring import rescore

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
    with site.reading() as session:
        editions = _editions(session, session.get_one(Phase, phase_id))
    for edition in editions:
        keep_evaluation(site, edition.case_set)
    # Submissions are locked before their phase, so what touches them stays outside the phase's lock.
    with site.writing() as session:
        phase = session.get_one(Phase, phase_id)
        for edition in _editions(session, phase):
            if edition.state is EditionState.READY and not edition.rescored and not phase.frozen_at:
                rescore(session, edition)
                edition.rescored = True
    with site.writing() as session:
        phase = lock_phase(session, phase_id)
        can_score = not phase.withdrawn and _advance(session, phase)
    if can_score:
        with site.writing() as session:
            enter_baselines(session, session.get_one(Phase, phase_id))


def _editions(session: Session, phase: Phase) -> list[Edition]:
    return list(filter(None, (phase.edition, next_edition(session, phase))))


def _advance(session: Session, phase: Phase) -> bool:
    """Says whether the phase can score."""
    cases = request_import(session, hidden_source(session, phase))
    phase.import_id = cases.id if cases else None
    while step := next_step(facts := _observe(session, phase, cases)):
        _take(session, phase, step, facts)
    try_outs = request_import(session, try_out_source(session, phase))
    atlases = request_import(session, development_source(session, phase)) if needs_atlases(phase) else None
    phase.try_out_case_set_id = try_outs.case_set_id if try_outs else None
    is_importing = any(each and each.state is EditionState.CHECKING for each in (try_outs, atlases))
    outcome = outcome_of(facts)
    if phase.is_open != outcome.is_open:
        phase.is_open = outcome.is_open
        audit(session, phase.challenge_id, None, f"{phase.slug}: {'opened' if phase.is_open else 'closed'}.")
    phase.settled = outcome.is_settled and not is_importing
    return outcome.can_score


def _observe(session: Session, phase: Phase, cases: CaseImport | None) -> PhaseFacts:
    def facts_of(edition: Edition | None) -> EditionFacts | None:
        if edition is None:
            return None
        return EditionFacts(
            parts=Parts(edition.case_set_id, edition.evaluator_upload_id, edition.truth_upload_id),
            sample=edition.sample_upload_id,
            state=edition.state,
            is_outdated=edition.is_outdated,
            corrects_live=edition.id in corrections_of(session, phase.edition_id),
            rescoring_queued=edition.rescored,
            rescoring_left=rescoring_left(session, edition),
            hindrances=tuple(edition_hindrances(session, phase, edition)),
        )

    uploads = {role: file.upload_id for role, file in phase_files(session, phase).items()}
    settings = phase.settings
    return PhaseFacts(
        wanted=Parts(cases.case_set_id if cases else None, uploads.get("evaluator"), uploads.get("truth")),
        sample=uploads.get("sample"),
        missing=tuple(missing_parts(session, phase)),
        live=facts_of(phase.edition),
        coming=facts_of(next_edition(session, phase)),
        is_frozen=phase.frozen_at is not None,
        asks_organiser=not phase.challenge.is_benchmark and has_entries(session, phase),
        should_open=settings.open,
        is_open=phase.is_open,
        lacks_gpu=settings.open and not phase.is_open and bool(gpu_problems(session, settings)),
    )


def _take(session: Session, phase: Phase, step: Step, facts: PhaseFacts) -> None:
    live, coming = phase.edition, next_edition(session, phase)
    match step:
        case Step.DROP_COMING:
            phase.next_edition_id = None
        case Step.CREATE:
            phase.next_edition_id = create_edition(session, phase, facts.wanted, facts.sample).id
        case Step.CORRECT if live:
            coming = corrected_edition(session, live)
            phase.next_edition_id, coming.rescored = coming.id, False
            audit(session, phase.challenge_id, None, f"{phase.slug}: rescoring. {describe_corrections(live)}")
        case Step.TRY_SAMPLE if edition := coming or live:
            edition.sample_upload_id = facts.sample
            check_edition(session, phase, edition)
        case Step.SWITCH if coming:
            if live and live.is_outdated:
                _grant_resubmissions(session, live, coming)
            switch_edition(session, None, phase, coming)


def _grant_resubmissions(session: Session, outdated: Edition, corrected: Edition) -> None:
    """A slot beyond the quota for each entry that loses its rank because its outputs were not kept."""

    def scored_with(edition: Edition) -> ColumnElement[bool]:
        return Submission.id.in_(select(Result.submission_id).filter_by(edition_id=edition.id))

    left_behind = select(Submission).where(scored_with(outdated), ~scored_with(corrected))
    for entry in session.scalars(left_behind.filter_by(purpose=Purpose.SCORED)).all():
        if not can_rescore(session, entry, corrected):
            holder = {"team_id": entry.team_id} if entry.team_id else {"account_id": entry.account_id}
            reason = f"The scorer was corrected, and {entry.name} could not be rescored. Submit it again."
            session.add(Grant(phase_id=entry.phase_id, budget=Budget.SCORED, count=1, reason=reason, **holder))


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
        # After an upgrade, boards gain the new columns, and the same files of the corpus may say more.
        session.execute(update(Phase).filter_by(frozen_at=None).values(board_revision=Phase.board_revision + 1))
        session.execute(update(KnownDataset).values(stamp="unread"))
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
