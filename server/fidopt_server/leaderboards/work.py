"""The job `draw`: our evaluator makes the pictures of some cases of a result."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.documents import read_document
from fidopt.contracts.errors import Refusal
from fidopt.contracts.slices import SLICES_FILE, CaseSlices, Slices
from fidopt.pipeline.score import EvaluatorFailed, render_cases
from fidopt_server.jobs.kinds import JobKind
from fidopt_server.jobs.tables import Fault, Job
from fidopt_server.leaderboards.drawings import DRAW, cases_of_result
from fidopt_server.leaderboards.tables import Drawing
from fidopt_server.submissions.tables import CaseRun, Result
from fidopt_server.workers.attempts import Attempt


def draw(attempt: Attempt) -> dict[str, CaseSlices]:
    with attempt.site.reading() as session:
        result = session.get_one(Result, int(attempt.job.subject))
        version = cases_of_result(session, result)
        asked = select(CaseRun).join(Drawing, Drawing.case_id == CaseRun.case_id)
        runs = session.scalars(
            asked.where(Drawing.job_id == attempt.job.id, CaseRun.submission_id == result.submission_id)
        ).all()
    outputs = {
        run.case_id: attempt.site.files.fetch_folder(run.accepted_key, attempt.folder / "outputs" / str(number))
        for number, run in enumerate(runs)
        if run.accepted_key
    }
    if version is None or not outputs:
        return {}
    try:
        folder = render_cases(attempt.sandbox, attempt.cases(version.id), outputs, attempt.folder / "draw")
    except EvaluatorFailed as failed:
        raise Refusal(failed.last_line) from None
    drawn = {}
    for case_id, case in read_document(Slices, folder / SLICES_FILE).cases.items():
        stored = [each.model_copy(update={"file": attempt.key(each.file)}) for each in case.slices]
        for each, kept in zip(case.slices, stored, strict=True):
            attempt.site.files.put(kept.file, folder / each.file)
        drawn[case_id] = case.model_copy(update={"slices": tuple(stored)})
    return drawn


def record_drawings(session: Session, job: Job, drawn: dict[str, CaseSlices]) -> None:
    for drawing in session.scalars(select(Drawing).filter_by(job_id=job.id)):
        if drawing.case_id in drawn:
            drawing.slices = drawn[drawing.case_id].model_dump(mode="json")


def leave_undrawn(_session: Session, _job: Job) -> None:
    """The page reads the job's state, and offers to try again."""


KINDS: dict[str, JobKind[Any]] = {DRAW: JobKind(draw, record_drawings, leave_undrawn, blame=Fault.PLATFORM)}
