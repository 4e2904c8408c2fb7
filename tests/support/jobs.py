"""Ends a submission's jobs as a worker would, without running anything."""

from sqlalchemy import select

from fidopt_server.database.tables import UNFINISHED, CaseRun, Job
from fidopt_server.queue.attempts import begin_attempt, complete, fail, lock_job
from fidopt_server.submissions.flow import Prepared
from fidopt_server.work.kinds import KINDS


def next_job(site, submission_id):
    waiting = select(Job).where(Job.submission_id == submission_id, Job.state.in_(UNFINISHED)).order_by(Job.id)
    with site.reading() as session:
        return session.scalar(waiting.limit(1))


def end_job(site, submission_id, result=None, *, fault=None):
    job_id = next_job(site, submission_id).id
    with site.writing() as session:
        begin_attempt(session, job := lock_job(session, job_id), KINDS, "worker")
        if fault:
            fail(session, job, KINDS, fault, "A simulated failure.")
        else:
            complete(session, job, KINDS, result)


def run_to_scoring(site, submission_id):
    """A container, on one case."""
    results = {
        "prepare": Prepared(["a"], None, None, None),
        "case": CaseRun(submission_id=submission_id, case_id="a", seconds=1),
        "accept": {"a": "accepted.tar"},
    }
    while (job := next_job(site, submission_id)) and job.kind in results:
        end_job(site, submission_id, results[job.kind])


def score_with(site, submission_id, metrics):
    run_to_scoring(site, submission_id)
    end_job(site, submission_id, metrics)
