"""The jobs that the server's own process runs."""

import threading

from sqlalchemy import select

from fidopt_server.challenges.datasets import watch_corpus
from fidopt_server.database.tables import CaseImport, EditionState, PackedCases, Phase
from fidopt_server.queue.jobs import SERVER_WORKFLOW, enqueue_for_server
from fidopt_server.submissions.downloads import PACK_CASES
from fidopt_server.work import server
from fidopt_server.work.phases import tend_phases
from tests.organising.hosts import Host
from tests.support.datasets import build_simulated
from tests.support.waiting import wait_for


def first(site, query):
    with site.reading() as session:
        return session.scalar(query.limit(1))


def test_work_that_has_no_workflow_or_was_interrupted_is_done_at_the_next_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FIDOPT_DATA", "FIDOPT_DEV"):
        monkeypatch.setenv(name, str(tmp_path / name))
    build_simulated("segmentation", "Spleens", spdx="CC0-1.0")
    with Host(tmp_path / "server") as host:
        site, started, never = host.site, threading.Event(), threading.Event()
        watch_corpus(site)
        tend_phases(site)
        # As a backup or the first release leaves an import: waiting, with nothing queued for it.
        site.queue.delete_workflows([each.workflow_id for each in site.queue.list_workflows(name=SERVER_WORKFLOW)])
        assert first(site, select(CaseImport.state)) is EditionState.CHECKING

        with monkeypatch.context() as slow:
            slow.setitem(server.SERVER_JOBS, "import-test-cases", lambda *_: started.set() or never.wait())
            with server.working_in_background(site):
                wait_for(started.is_set, "the import to start")
        never.set()

        with server.working_in_background(site):
            phase = wait_for(lambda: first(site, select(Phase).where(Phase.is_open)), "the phase to open")
            with site.writing() as session:
                session.add(PackedCases(case_set_id=phase.edition.case_set_id, with_truth=False))
                enqueue_for_server(session, PACK_CASES, phase.edition.case_set_id)
            assert site.files.get(wait_for(lambda: first(site, select(PackedCases.key)), "the archive"))[:2] == b"PK"
