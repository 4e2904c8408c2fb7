"""The job `accept`: outputs and predictions are checked and rewritten in the sandbox, which has no truth."""

from pathlib import Path

from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt.contracts.runs import Failure
from fidopt.pipeline.accept import accept_outputs
from fidopt.pipeline.cases import Cases
from fidopt.pipeline.predictions import find_predictions, find_terminology, lay_out_predictions
from fidopt_server.cases.tables import CaseSetVersion
from fidopt_server.challenges.tables import Edition
from fidopt_server.jobs.kinds import JobFailed
from fidopt_server.jobs.tables import Fault, Job
from fidopt_server.submissions.lifecycle import discard_raw_outputs, end_submission, queue_scoring
from fidopt_server.submissions.steps import fail_for_its_cases, needs_every_case, runs_of, submission_of
from fidopt_server.submissions.tables import CaseRun, Form, State, Submission
from fidopt_server.uploads.assembly import fetch_upload
from fidopt_server.workers.attempts import Attempt

Verdicts = dict[str, str | Failure]
"""For each case, the key of its accepted outputs, or why they were not."""


def mark_scoring(session: Session, job: Job) -> None:
    submission = submission_of(session, job)
    if not submission.state.is_final:
        submission.state = State.SCORING


def accept(attempt: Attempt) -> Verdicts:
    with attempt.site.reading() as session:
        submission = submission_of(session, attempt.job)
        public_ids = session.get_one(CaseSetVersion, submission.case_set_id).public_ids
        runs = runs_of(session, submission)
    cases, files = attempt.cases(str(submission.case_set_id)), attempt.site.files
    if submission.form is Form.PREDICTIONS:
        outputs = _uploaded_predictions(attempt, submission, cases, public_ids)
    else:
        raw = {run.case_id: run.output_key for run in runs if run.output_key}
        outputs = {
            case_id: files.fetch_folder(key, attempt.folder / "raw" / str(number))
            for number, (case_id, key) in enumerate(raw.items())
        }
    checked = accept_outputs(
        attempt.sandbox,
        cases,
        outputs,
        attempt.folder / "accept",
        voxels=submission.voxels,
        cancelled=attempt.cancelled,
    )
    failures = {case_id: failure for case_id, failure in checked.items() if isinstance(failure, Failure)}
    if failures and submission.form is Form.PREDICTIONS:
        # Whoever sends predictions has the inputs, and `accept` knows nothing else.
        problems = sorted(f"{public_ids[case_id]}: {failure.detail}" for case_id, failure in failures.items())
        raise JobFailed(Fault.PARTICIPANT, str(Refusal.listing("These predictions cannot be scored:", problems)))
    verdicts: Verdicts = dict(failures)
    for number, (case_id, folder) in enumerate(checked.items()):
        if isinstance(folder, Path):
            verdicts[case_id] = key = attempt.key(f"{number}.tar")
            files.put_folder(key, folder)
    return verdicts


def _uploaded_predictions(
    attempt: Attempt, submission: Submission, cases: Cases, public_ids: dict[str, str]
) -> dict[str, Path]:
    task, upload = cases.interface.task, attempt.folder / "upload"
    assert task is not None
    fetch_upload(attempt.site, str(submission.upload_id), upload)
    try:
        found = find_predictions(upload, sorted(public_ids.values()), task, submission.voxels)
    except Refusal as refusal:
        raise JobFailed(Fault.PARTICIPANT, str(refusal).replace(str(upload), "The upload")) from None
    by_case = {case_id: found[public_id] for case_id, public_id in sorted(public_ids.items(), key=lambda pair: pair[1])}
    return lay_out_predictions(by_case, task, find_terminology(found), attempt.folder / "raw")


def record_verdicts(session: Session, job: Job, verdicts: Verdicts) -> None:
    submission = submission_of(session, job)
    if submission.form is Form.PREDICTIONS:
        session.add_all(CaseRun(submission_id=submission.id, case_id=case_id) for case_id in verdicts)
        submission.cases_done = len(verdicts)
    runs = runs_of(session, submission)
    for run in runs:
        match verdicts.get(run.case_id):
            case str(key):
                run.accepted_key = key
            case Failure(cause=cause, detail=detail):
                run.cause, run.detail = cause, detail
    failed = [run.cause is not None for run in runs]
    if all(failed) or (any(failed) and needs_every_case(session, submission)):
        fail_for_its_cases(session, submission)
    elif submission.edition_id:
        submission.outputs_kept = True
        discard_raw_outputs(session, submission)
        queue_scoring(session, submission, session.get_one(Edition, submission.edition_id))
    elif submission.replay_of is None and session.get_one(CaseSetVersion, submission.case_set_id).task:
        queue_scoring(session, submission, None)
    else:
        # A replay is for its logs, and try-out cases for an organiser's own sockets have no truth.
        end_submission(session, submission, State.SCORED)
