"""Challenges for tests that have no worker, and so cannot wait for a phase's trial submissions."""

from sqlalchemy import select, update

from fidopt.contracts.challenges import ChallengeSettings
from fidopt_server.challenges.applying import apply_challenge
from fidopt_server.challenges.editions import CHECK_EDITION, VERIFY_FILE
from fidopt_server.challenges.queries import phases_of
from fidopt_server.database.tables import UNFINISHED, Edition, EditionState, Job, JobState, Phase, PhaseFile
from fidopt_server.work.phases import tend_phases
from fidopt_server.work.server import SERVER_JOBS, unfinished_server_jobs


def run_server_jobs(site):
    with site.reading() as session:
        jobs = unfinished_server_jobs(session)
    for kind, subject in jobs:
        SERVER_JOBS[kind](site, subject)


def settle(site, *, skip_checks=True):
    """Does in this thread what the server's chores would, with every check taken as passed."""
    for _ in range(10):
        tend_phases(site)
        run_server_jobs(site)
        with site.writing() as session:
            if skip_checks:
                checks = Job.kind.in_([CHECK_EDITION, VERIFY_FILE]) & Job.state.in_(UNFINISHED)
                session.execute(update(Job).where(checks).values(state=JobState.CANCELLED))
                for table in (Edition, PhaseFile):
                    checking = table.state == EditionState.CHECKING
                    session.execute(update(table).where(checking).values(state=EditionState.READY))
            if session.scalar(select(Phase.id).where(~Phase.settled, ~Phase.withdrawn).limit(1)) is None:
                return


def open_challenge(site, settings, uploads=None):
    """Applies what a `challenge.yml` would hold, and gives the phases by slug. FIDOPT_DATA must hold its datasets."""
    challenge = apply_challenge(site, None, ChallengeSettings.model_validate(settings), uploads)
    settle(site)
    with site.reading() as session:
        return {phase.slug: phase for phase in phases_of(session, challenge.id)}
