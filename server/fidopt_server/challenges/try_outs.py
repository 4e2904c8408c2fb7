"""What scores a try-out in a phase with an organiser's evaluator, and what keeps hidden data out of try-outs."""

from collections.abc import Iterator

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt_server.database.tables import (
    CaseImport,
    CaseSetVersion,
    Edition,
    EditionState,
    Phase,
    PhaseFile,
    TryOutEvaluator,
    Upload,
)
from fidopt_server.uploads.stored import manifest_of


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


def _still_hidden(phase: Phase, *columns: object) -> Select:
    """Of the challenge's phases that can still score, with their editions."""
    of_challenge = select(*columns).select_from(Phase).outerjoin(Edition, Edition.id == Phase.edition_id)  # type: ignore[call-overload]
    return of_challenge.where(Phase.challenge_id == phase.challenge_id, ~Phase.withdrawn, Phase.frozen_at.is_(None))


def is_hidden_truth(session: Session, phase: Phase, file: PhaseFile) -> bool:
    """By its content, under any name."""

    def content(upload: Upload) -> list[tuple[str, ...]]:
        return sorted(each.chunks for each in manifest_of(upload).files)

    attached = select(PhaseFile.upload_id).filter_by(role="truth")
    hidden = select(Upload).where(
        or_(
            Upload.id.in_(attached.where(PhaseFile.phase_id.in_(_still_hidden(phase, Phase.id)))),
            Upload.id.in_(_still_hidden(phase, Edition.truth_upload_id)),
        )
    )
    return content(session.get_one(Upload, file.upload_id)) in map(content, session.scalars(hidden))


def count_hidden_cases(session: Session, phase: Phase, public: CaseImport) -> int:
    """How many of these imported cases are hidden ones too."""
    imports = select(CaseImport.findings).where(
        or_(
            CaseImport.id.in_(_still_hidden(phase, Phase.import_id)),
            CaseImport.case_set_id.in_(_still_hidden(phase, Edition.case_set_id)),
        )
    )
    hidden = {mark for found in session.scalars(imports) for marks in found.get("patients", ()) for mark in marks}
    return sum(not hidden.isdisjoint(marks) for marks in public.findings.get("patients", ()))
