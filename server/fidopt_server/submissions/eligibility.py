"""Whether an account may submit to a phase, and what a participant is told of the phase's rules."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import BENCHMARK
from fidopt.contracts.errors import Refusal
from fidopt.contracts.licences import method_standing
from fidopt.contracts.quotas import Budget
from fidopt.contracts.submissions import Asked, PhaseRules, SubmissionPlan, SubmissionRequest, split_target
from fidopt.contracts.tasks import Task
from fidopt.contracts.uploads import UploadKind, UploadRequest
from fidopt.pipeline.predictions import pair_predictions
from fidopt.tasks import task_of
from fidopt_server import visibility
from fidopt_server.challenges import members
from fidopt_server.challenges.agreements import require_agreement
from fidopt_server.challenges.members import why_not_admitted
from fidopt_server.challenges.queries import GRACE, find_phase, team_id_of
from fidopt_server.challenges.quotas import open_book, require_slot
from fidopt_server.challenges.try_outs import try_out_evaluator
from fidopt_server.database.base import now
from fidopt_server.database.tables import Account, CaseSetVersion, Form, Phase, Purpose, Submission, Upload
from fidopt_server.queue.workers import live_workers
from fidopt_server.refusals import Conflict, Forbidden, NotYet
from fidopt_server.uploads.stored import complete_upload, completed_at, is_used, missing_chunks
from fidopt_server.visibility import offered_bundles, released_cases, test_inputs
from fidopt_server.wording import moment

_FORMS = {UploadKind.IMAGE: Form.CONTAINER, UploadKind.MODEL: Form.CONTAINER, UploadKind.PREDICTIONS: Form.PREDICTIONS}


def public_ids(cases: CaseSetVersion | None) -> list[str]:
    return sorted(cases.public_ids.values()) if cases else []


def phase_rules(session: Session, phase: Phase) -> PhaseRules:
    settings, edition = phase.settings, phase.edition
    workers = [worker for worker in live_workers(session) if (worker.gpu is not None) == settings.resources.gpu]
    return PhaseRules(
        target=phase.target,
        title=settings.title,
        closed=why_closed(phase, now()),
        accepts=settings.accepts,
        task=edition.case_set.task if edition and edition.case_set else None,
        own_evaluator=bool(edition and edition.evaluator_upload_id),
        cases=tuple(public_ids(test_inputs(session, phase))),
        development_cases=tuple(public_ids(released_cases(session, phase))),
        downloads=tuple(offered_bundles(session, phase)),
        limits=settings.resources.limits,
        gpu=settings.resources.gpu,
        hardware=tuple(sorted({worker.hardware for worker in workers})),
        comments=settings.submission.comments,
        supplementary_file=settings.submission.supplementary_file,
        supplementary_url=settings.submission.supplementary_url,
    )


def _is_being_prepared(phase: Phase) -> bool:
    return not phase.settled and phase.settings.open and phase.edition_id is None


def why_closed(phase: Phase, at: datetime, *, try_out: bool = False) -> str | None:
    """Try-outs may come before the opening date, so that a container is ready on the day."""
    settings = phase.settings.submission
    if phase.frozen_at:
        return f"{phase.target} has ended, and its board is frozen."
    if settings.closes_at and at > settings.closes_at:
        return f"{phase.target} closed on {moment(settings.closes_at)}."
    if _is_being_prepared(phase):
        return f"{phase.target} is being prepared."
    if not phase.is_open or phase.edition_id is None:
        return f"{phase.target} is not open for submissions."
    if (opens_at := phase.opens_after(at)) and not try_out:
        return f"{phase.target} opens on {moment(opens_at)}."
    return None


def require_admission(session: Session, phase: Phase, account: Account, at: datetime, *, try_out: bool) -> None:
    if reason := why_closed(phase, at, try_out=try_out):
        # The built-in challenge opens its phases by itself, as soon as their cases are imported.
        raise (NotYet if _is_being_prepared(phase) and phase.challenge.slug == BENCHMARK else Conflict)(reason)
    if try_out and phase.try_out_case_set_id is None and try_out_evaluator(session, phase) is None:
        if not phase.settled:
            raise NotYet(f"The cases for try-outs in {phase.target} are being prepared.")
        raise Conflict(f"{phase.target} has no cases for try-outs. Send a scored submission.")
    if not try_out and phase.settings.submission.verified_only and not account.verified:
        raise Forbidden(f"A scored submission needs a verified account. Ask an organiser to verify {account.name}.")
    if reason := why_not_admitted(session, account, phase.challenge):
        raise Forbidden(reason)
    require_agreement(session, phase.challenge, account)


def require_form(session: Session, phase: Phase, form: Form, *, try_out: bool) -> None:
    accepts = phase.settings.accepts
    if form is Form.PREDICTIONS and accepts == "algorithms":
        raise Refusal(f"{phase.target} takes containers only, since its test images are hidden. Send one with --image.")
    if form is Form.CONTAINER and accepts == "predictions":
        raise Refusal(f"{phase.target} takes predictions only. Send them with --predictions.")
    if form is Form.PREDICTIONS and try_out and not (released_cases(session, phase) or phase.settings.tries_out_files):
        raise Refusal(f"{phase.target} has released no development cases, so predictions cannot be tried out.")


def require_details(phase: Phase, plan: SubmissionPlan) -> None:
    settings, is_container = phase.settings.submission, plan.form == Form.CONTAINER
    problems = [
        _asked(settings.supplementary_file, plan.with_supplement, "supplementary file", "--supplement", plan.try_out),
        _asked(settings.supplementary_url, bool(plan.supplementary_url), "supplementary URL", "--url", plan.try_out),
        _asked("optional" if settings.comments else "off", bool(plan.comment.strip()), "comment", "--comment", False),
    ]
    if plan.with_model and not is_container:
        problems.append("A model goes with a container. Leave --model out.")
    task = built_in_task(phase)
    if plan.voxels and (is_container or not (task and task_of(task).writes_field)):
        problems.append(
            "--voxels is for uploaded displacement fields that the built-in evaluator scores. Leave it out."
        )
    elif plan.voxels and phase.edition and phase.edition.case_set and phase.edition.case_set.case_set.get("large"):
        problems.append("--voxels is not read for a dataset of large images. Send displacements in the images' unit.")
    if plan.licence and method_standing(plan.licence) == "refused":
        problems.append(
            f'"{plan.licence}" says that the method has no licence. Give its SPDX identifier, or leave it out.'
        )
    if found := [problem for problem in problems if problem]:
        raise Refusal.listing(f"{phase.target} cannot take this submission:", found)


def built_in_task(phase: Phase) -> Task | None:
    """The phase's task, when our evaluator scores it."""
    edition = phase.edition
    return edition.case_set.task if edition and edition.case_set and not edition.evaluator_upload_id else None


def _asked(setting: Asked, given: bool, what: str, flag: str, excused: bool) -> str | None:
    if given and setting == "off":
        return f"It takes no {what}. Leave {flag} out."
    if not given and setting == "required" and not excused:
        return f"It needs a {what}. Give one with {flag}."
    return None


def check_account(session: Session, phase: Phase, account: Account, form: Form | None, try_out: bool) -> None:
    if form:
        require_form(session, phase, form, try_out=try_out)
    require_admission(session, phase, account, _earliest_arrival(session, phase, account), try_out=try_out)
    team_id = team_id_of(session, account, phase.challenge_id)
    if not try_out:
        members.require_parent(session, phase, account, team_id, None)
    require_slot(open_book(session, phase, account.id, team_id), Budget.ATTEMPTS if try_out else Budget.SCORED)


def check_plan(session: Session, phase: Phase, account: Account, plan: SubmissionPlan) -> None:
    """Refuses now what would be refused after the upload. It changes nothing."""
    check_account(session, phase, account, Form(plan.form), plan.try_out)
    require_details(phase, plan)


def check_upload(session: Session, account: Account, request: UploadRequest) -> None:
    if request.target is None:
        raise Refusal('Name the phase that this upload is for in "target".')
    challenge, slug = split_target(request.target)
    visibility.require_visible(session, challenge, account)
    phase = find_phase(session, challenge, slug)
    check_account(session, phase, account, _FORMS.get(request.kind), request.try_out)
    if request.kind is UploadKind.PREDICTIONS:
        cases = visibility.released_cases(session, phase) if request.try_out else test_inputs(session, phase)
        if cases and cases.task:
            paths = [file.path for file in request.files]
            pair_predictions(paths, public_ids(cases), cases.task, request.voxels, "The upload")


def repeated_submission(
    session: Session, phase: Phase, account: Account, request: SubmissionRequest
) -> Submission | None:
    if request.request_key is None:
        return None
    earlier = session.scalar(select(Submission).filter_by(account_id=account.id, request_key=request.request_key))
    if earlier is None:
        return None
    sent = (earlier.phase_id, earlier.name, earlier.upload_id, earlier.purpose is Purpose.TRY_OUT)
    if sent != (phase.id, request.name, request.upload, request.try_out):
        raise Conflict(f"This request has already made another submission, {earlier.id}. Start a new one.")
    return earlier


def take_uploads(
    session: Session, account: Account, request: SubmissionRequest
) -> tuple[Upload, Upload | None, Upload | None]:
    kind = UploadKind.IMAGE if request.form == Form.CONTAINER else UploadKind.PREDICTIONS
    upload = complete_upload(session, account, request.upload, kind)
    # They are deleted once scored, which a second submission would not survive.
    if kind is UploadKind.PREDICTIONS and session.scalar(select(exists().where(Submission.upload_id == upload.id))):
        raise Conflict("These predictions have been submitted. To submit them again, start a new upload.")
    model, supplement = (
        complete_upload(session, account, upload_id, kind) if upload_id else None
        for upload_id, kind in ((request.model, UploadKind.MODEL), (request.supplement, UploadKind.SUPPLEMENT))
    )
    return upload, model, supplement


def arrival_of(session: Session, phase: Phase, uploads: Sequence[Upload]) -> datetime:
    """The time that is held against the deadline: within the grace period, that of the uploads' last chunk."""
    time = now()
    if not _is_in_grace(phase, time):
        return time
    completed = max(completed_at(session, upload) for upload in uploads)
    return completed if time - completed <= GRACE else time


def _earliest_arrival(session: Session, phase: Phase, account: Account) -> datetime:
    """The checks before a submission do not know its upload. They must let pass one that is resumed in time."""
    time = now()
    if not _is_in_grace(phase, time):
        return time
    unused = select(Upload).where(Upload.account_id == account.id, Upload.deleted_at.is_(None), ~is_used())
    complete = [upload for upload in session.scalars(unused).all() if not missing_chunks(session, upload.id)]
    return min((arrival_of(session, phase, [upload]) for upload in complete), default=time)


def _is_in_grace(phase: Phase, time: datetime) -> bool:
    closes_at = phase.settings.submission.closes_at
    return closes_at is not None and closes_at < time <= closes_at + GRACE
