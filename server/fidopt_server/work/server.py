"""What the server's own process does in the background: the jobs on its queue, and its periodic chores."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from dbos import DBOS
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.contracts.errors import Refusal
from fidopt_server.accounts.mail import SEND_MAIL
from fidopt_server.boards.building import refresh_boards
from fidopt_server.challenges.datasets import watch_corpus
from fidopt_server.challenges.imports import IMPORT_TEST_CASES, IMPORT_TRY_OUT_CASES, import_kind
from fidopt_server.challenges.input_copies import COPY_INPUTS, copy_inputs
from fidopt_server.database.base import new_id
from fidopt_server.database.engine import SiteLock
from fidopt_server.database.tables import CaseImport, EditionState, InputCopy, Mail, PackedCases
from fidopt_server.queue.attempts import LeaseWatch, end_overdue_jobs, forget_ended_workflows, replace_lost_tickets
from fidopt_server.queue.jobs import SERVER_QUEUE, SERVER_WORKFLOW, enqueue_for_server, executor_config
from fidopt_server.site import Site, delete_discarded_files
from fidopt_server.submissions.downloads import PACK_CASES, pack_cases
from fidopt_server.uploads.stored import discard_expired_uploads, reclaim_chunks
from fidopt_server.work.chores import Chore, doing_chores
from fidopt_server.work.kinds import KINDS
from fidopt_server.work.mail import send_due_mail
from fidopt_server.work.phase_jobs import import_from_corpus
from fidopt_server.work.phases import start_challenges, tend_phases
from fidopt_server.work.storage import check_stored_files, replace_damaged_files

SERVER_JOBS: dict[str, Callable[[Site, str], float | None]] = {
    IMPORT_TEST_CASES: import_from_corpus,
    IMPORT_TRY_OUT_CASES: import_from_corpus,
    PACK_CASES: pack_cases,
    COPY_INPUTS: copy_inputs,
    SEND_MAIL: send_due_mail,
}
"""One job of each kind runs at a time. Running a job twice does no harm. One that returns a number of seconds is not
done, and is called again after them."""

log = logging.getLogger(__name__)


@contextmanager
def only_server(site: Site) -> Iterator[None]:
    """Refuses to be a database's second server: each would take the other's corpus for a change, and undo it."""

    def keep_lock(_site: Site) -> None:
        # After a broken connection, the database needs a while to see that our old session has gone.
        if not lock.take(seconds=60):
            log.error("Another server has taken over this database, so this one stops")
            os.kill(os.getpid(), signal.SIGTERM)

    with closing(SiteLock(site.engine, "server")) as lock:
        if not lock.take(seconds=3):
            raise Refusal(
                f"Another fidopt server is using {site.engine.url}. Stop it first. "
                "A site has one server: to add machines, run `fidopt worker` on them."
            )
        with doing_chores(site, [Chore(keep_lock, every_seconds=1)]):
            yield


@contextmanager
def working_in_background(site: Site) -> Iterator[None]:
    def end_overdue(site: Site) -> None:
        end_overdue_jobs(site, KINDS)

    def look_at_queue(_site: Site) -> None:
        DBOS.wake_queue(SERVER_QUEUE)

    chores = (
        Chore(watch_corpus, every_seconds=1),
        Chore(look_at_queue, every_seconds=0.25, after_changes=True),
        Chore(tend_phases, every_seconds=0.3, after_changes=True),
        Chore(refresh_boards, every_seconds=0.25, after_changes=True),
        Chore(LeaseWatch(KINDS).bury_silent_workers, every_seconds=1),
        Chore(end_overdue, every_seconds=2),
        Chore(replace_lost_tickets, every_seconds=15),
        Chore(forget_ended_workflows, every_seconds=600),
        Chore(discard_expired_uploads, every_seconds=600),
        Chore(check_stored_files, every_seconds=600),
        Chore(replace_damaged_files, every_seconds=2, after_changes=True),
        Chore(reclaim_chunks, every_seconds=2, after_changes=True),
        Chore(delete_discarded_files, every_seconds=2, after_changes=True),
    )
    start_challenges(site)
    with _serving_queue(site), doing_chores(site, chores):
        yield


def unfinished_server_jobs(session: Session) -> list[tuple[str, str]]:
    """The kind and the subject of each, according to our own tables."""
    imports = session.scalars(select(CaseImport).filter_by(state=EditionState.CHECKING))
    packs = session.scalars(select(PackedCases.case_set_id).filter_by(key=None, failed=False).distinct())
    jobs = [(import_kind(request), request.id) for request in imports] + [(PACK_CASES, each) for each in packs]
    jobs += [(COPY_INPUTS, each) for each in session.scalars(select(InputCopy.case_set_id).filter_by(key=None))]
    jobs += [(SEND_MAIL, "") for _ in session.scalars(select(Mail.id).limit(1))]
    return [(kind, subject) for kind, subject in jobs if kind in SERVER_JOBS]


def _queue_again(site: Site) -> None:
    """Our tables outlast a crash, a restore and an upgrade, so each start rebuilds the queue from them."""
    if old := site.queue.list_workflows(name=SERVER_WORKFLOW, load_input=False, load_output=False):
        site.queue.delete_workflows([workflow.workflow_id for workflow in old])
    with site.writing() as session:
        for kind, subject in unfinished_server_jobs(session):
            enqueue_for_server(session, kind, subject)


def _run_until_done(site: Site, kind: str, subject: str, stop: threading.Event) -> None:
    """A job records its own failure, so an error here means that the database or the file store is unreachable."""
    while not stop.is_set():
        try:
            if (seconds := SERVER_JOBS[kind](site, subject)) is None:
                return
            stop.wait(seconds)
        except Exception:
            log.exception("A job of the server failed and will be tried again", extra={"kind": kind})
            stop.wait(2)


@contextmanager
def _serving_queue(site: Site) -> Iterator[None]:
    stop = threading.Event()

    @DBOS.workflow(name=SERVER_WORKFLOW)
    def run_server_job(kind: str, subject: str) -> None:
        # Python waits for DBOS's threads at exit. On a daemon thread, a long import does not delay a shutdown.
        thread = threading.Thread(target=_run_until_done, args=(site, kind, subject, stop), daemon=True)
        thread.start()
        while thread.is_alive() and not stop.is_set():
            thread.join(0.1)

    _queue_again(site)
    site.queue.register_queue(
        SERVER_QUEUE, worker_concurrency=len(SERVER_JOBS), partition_worker_concurrency=1, polling_interval_sec=2
    )
    DBOS(config=executor_config(site.engine.url, f"server-{new_id()}"))
    DBOS.listen_queues([SERVER_QUEUE])
    DBOS.launch()
    try:
        yield
    finally:
        stop.set()
        DBOS.destroy(destroy_registry=True)
