"""The cases that a phase's try-outs run on, and the evaluator that scores them."""

from collections.abc import Iterator

from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt_server.challenges.imports import development_source, find_import, public_source
from fidopt_server.challenges.leaks import revealed
from fidopt_server.challenges.queries import phases_of
from fidopt_server.database.base import Document
from fidopt_server.database.tables import (
    CaseSetVersion,
    EditionState,
    Phase,
    PhaseFile,
    TryOutEvaluator,
    Upload,
)
from fidopt_server.uploads.stored import manifest_of


def public_cases_source(session: Session, phase: Phase) -> Document | None:
    """The real cases that the organiser wants try-outs to run on."""
    released = development_source(session, phase) if phase.settings.cases.release_development else None
    return released or public_source(session, phase)


def try_out_source(session: Session, phase: Phase) -> Document | None:
    if public := public_cases_source(session, phase):
        imported = find_import(session, public)
        if not (imported and revealed(session, phase, imported.case_set_id, public=True)):
            return public
    live = phase.edition and phase.edition.case_set
    return {"simulate": live.id} if live and phase.settings.accepts != "predictions" else None


def try_out_evaluator(session: Session, phase: Phase) -> TryOutEvaluator | None:
    """None unless the organiser's evaluator has a public truth to score with. It is never given the edition's."""
    edition = phase.edition
    if edition is None or edition.evaluator_upload_id is None:
        return None
    cases = session.get(CaseSetVersion, phase.try_out_case_set_id) if phase.try_out_case_set_id else None
    truth = session.get(PhaseFile, (phase.id, "try_out_truth"))
    has_real_cases = not cases.simulated if cases else phase.settings.tries_out_files
    if truth and has_real_cases and truth.state is EditionState.READY and not is_hidden_truth(session, phase, truth):
        return TryOutEvaluator(evaluator_upload_id=edition.evaluator_upload_id, truth_upload_id=truth.upload_id)
    if cases and cases.task and edition.truth_upload_id is None:
        return TryOutEvaluator(evaluator_upload_id=edition.evaluator_upload_id)
    return None


def try_out_cautions(settings: PhaseSettings) -> Iterator[str]:
    """For a phase whose evaluator has no public truth."""
    has_try_outs = settings.accepts != "predictions" or settings.cases.release_development
    if not settings.evaluator.image or settings.evaluator.try_out_truth or not has_try_outs:
        return
    if not settings.cases.dataset:
        yield 'Try-outs get no scores. Give "cases.try_out_folder" and "evaluator.try_out_truth".'
    elif settings.evaluator.truth:
        yield (
            "Try-outs are scored by the built-in evaluator, since yours needs its own truth. "
            'Release the development cases, and give their truth as "evaluator.try_out_truth".'
        )


def is_hidden_truth(session: Session, phase: Phase, file: PhaseFile) -> bool:
    """By its content, under any name."""

    def content(upload_id: str) -> list[tuple[str, ...]]:
        return sorted(each.chunks for each in manifest_of(session.get_one(Upload, upload_id)).files)

    live = [each for each in phases_of(session, phase.challenge_id) if not each.frozen_at]
    attached = [session.get(PhaseFile, (each.id, "truth")) for each in live]
    hidden = [each.upload_id for each in attached if each] + [
        each.edition.truth_upload_id for each in live if each.edition
    ]
    return content(file.upload_id) in map(content, filter(None, hidden))
