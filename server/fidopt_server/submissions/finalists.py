"""Finalists: entries whose containers the organisers keep, may download, and run on a later phase."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.organising import FinalistView
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.quotas import lock_quotas
from fidopt_server.database.tables import (
    Account,
    Challenge,
    Finalist,
    Form,
    Phase,
    Purpose,
    State,
    Submission,
    Team,
    Upload,
)
from fidopt_server.refusals import Conflict, Forbidden, NotFound
from fidopt_server.submissions.flow import start_submission

Part = Literal["image", "model"]


def _finalists(session: Session, challenge_id: int) -> Sequence[Submission]:
    kept = select(Submission).join(Finalist, Finalist.submission_id == Submission.id).join(Phase)
    return session.scalars(kept.where(Phase.challenge_id == challenge_id).order_by(Finalist.created_at)).all()


def list_finalists(session: Session, challenge: Challenge) -> list[FinalistView]:
    def view(entry: Submission) -> FinalistView:
        runs = select(Submission).filter_by(finalist_id=entry.id).order_by(Submission.created_at)
        owner = session.get_one(Team, entry.team_id) if entry.team_id else session.get_one(Account, entry.account_id)
        return FinalistView(
            submission=entry.id,
            name=entry.name,
            team=owner.name,
            phase=entry.phase.slug,
            has_model=entry.model_upload_id is not None,
            downloadable=entry.downloadable,
            runs={run.phase.slug: run.id for run in session.scalars(runs)},
        )

    return list(map(view, _finalists(session, challenge.id)))


def _find_entry(session: Session, challenge: Challenge, submission_id: str) -> Submission:
    entry = session.get(Submission, submission_id)
    if entry is None or entry.phase.challenge_id != challenge.id or entry.purpose is not Purpose.SCORED:
        raise NotFound(f'{challenge.slug} has no entry "{submission_id}".')
    return entry


def keep_finalist(session: Session, organiser: Account, challenge: Challenge, submission_id: str) -> None:
    entry = _find_entry(session, challenge, submission_id)
    if entry.form is not Form.CONTAINER or entry.state is not State.SCORED:
        raise Conflict(f"Only a scored container can be a finalist, and {entry.name} is not one.")
    for upload_id in filter(None, (entry.upload_id, entry.model_upload_id)):
        if session.get_one(Upload, upload_id, with_for_update=True, populate_existing=True).deleted_at:
            raise Conflict(f"The container of {entry.name} has been deleted. Ask its team to submit it again.")
    if session.get(Finalist, entry.id) is None:
        session.add(Finalist(submission_id=entry.id, upload_id=entry.upload_id, model_upload_id=entry.model_upload_id))
        audit(session, challenge.id, organiser, f"{entry.phase.slug}: kept {entry.name} ({entry.id}) as a finalist.")


def release_finalist(session: Session, organiser: Account, challenge: Challenge, submission_id: str) -> None:
    entry = _find_entry(session, challenge, submission_id)
    if finalist := session.get(Finalist, entry.id):
        session.delete(finalist)
        audit(session, challenge.id, organiser, f"{entry.phase.slug}: released the finalist {entry.name} ({entry.id}).")


def upload_to_download(
    session: Session, organiser: Account, challenge: Challenge, submission_id: str, part: Part
) -> str:
    """The audit log records it."""
    entry = _find_entry(session, challenge, submission_id)
    finalist = session.get(Finalist, entry.id)
    upload_id = finalist and (finalist.upload_id if part == "image" else finalist.model_upload_id)
    if not upload_id:
        raise NotFound(f"{entry.name} has no {part}." if finalist else f"{entry.name} is not a finalist.")
    if not entry.downloadable:
        raise Forbidden(f"When {entry.name} was submitted, the challenge's terms did not let organisers download it.")
    audit(session, challenge.id, organiser, f"Downloaded the {part} of the finalist {entry.name} ({entry.id}).")
    return upload_id


def run_finalists(session: Session, organiser: Account, phase: Phase) -> list[Submission]:
    """Outside the quota, and whether or not the phase is open. A finalist that is there already is left out."""
    lock_quotas(session, phase.challenge_id)
    session.refresh(phase)
    if phase.frozen_at:
        raise Conflict(f"The board of {phase.slug} is frozen. Unfreeze it first.")
    if phase.settings.accepts == "predictions":
        raise Conflict(f"{phase.slug} takes predictions only, so it runs no container.")
    if not (finalists := _finalists(session, phase.challenge_id)):
        raise Conflict(f"{phase.challenge.slug} has no finalist yet. Keep some first.")
    entered = select(Submission).filter_by(phase_id=phase.id, purpose=Purpose.SCORED)
    present = {
        (each.upload_id, each.model_upload_id)
        for each in session.scalars(entered)
        if each.state is not State.CANCELLED and not each.failed_blamelessly
    }
    started = []
    for entry in finalists:
        has_left = not entry.team_id and session.get_one(Account, entry.account_id).deleted_at
        if entry.state is State.SCORED and not has_left and (entry.upload_id, entry.model_upload_id) not in present:
            present.add((entry.upload_id, entry.model_upload_id))
            started.append(_run_on(session, entry, phase))
            audit(session, phase.challenge_id, organiser, f"{phase.slug}: ran the finalist {entry.name} ({entry.id}).")
    return started


def _run_on(session: Session, entry: Submission, phase: Phase) -> Submission:
    same = "account_id team_id purpose form name upload_id model_upload_id licence unranked_reason downloadable"
    run = Submission(
        phase=phase,
        finalist_id=entry.id,
        published=phase.settings.leaderboard.publish,
        **{column: getattr(entry, column) for column in same.split()},
    )
    session.add(run)
    start_submission(session, run)
    return run
