"""The state of the queue, for organisers and for monitoring."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from fidopt_server.database.base import now
from fidopt_server.database.tables import (
    UNFINISHED,
    Account,
    Fault,
    Job,
    JobState,
    Phase,
    State,
    Submission,
    Worker,
)
from fidopt_server.queue.workers import Needs, live_workers, why_none_of
from fidopt_server.site import Site
from fidopt_server.visibility import organised_by
from fidopt_server.web.access import Admin, AnyOrganiser, TheSite
from fidopt_server.web.pages import render

MOST_LISTED = 100

router = APIRouter()


@dataclass(frozen=True)
class Overview:
    workers: Sequence[Worker]
    running: dict[str | None, list[Job]]
    """By the worker's id."""
    waiting: int
    obstacles: list[str]
    """Why some of the waiting jobs cannot start."""
    unfinished: Sequence[Submission]
    failed: Sequence[Submission]
    """Those that failed through the organiser's fault or ours."""


def overview(session: Session, viewer: Account) -> Overview:
    workers = live_workers(session)
    needs = (Job.gpu, Job.memory_mb, Job.containers, Job.kind)
    waiting = session.execute(select(*needs, func.count()).where(Job.state == JobState.QUEUED).group_by(*needs)).all()
    reasons = {why_none_of(workers, Needs.of(row)) for row in waiting}
    running = defaultdict(list)
    for job in session.scalars(select(Job).filter_by(state=JobState.RUNNING)):
        running[job.worker_id].append(job)
    listed = (
        select(Submission)
        .join(Phase)
        .where(organised_by(viewer))
        .options(joinedload(Submission.phase))
        .limit(MOST_LISTED)
    )
    unfinished = listed.where(Submission.state.in_([state for state in State if not state.is_final]))
    failed = listed.where(Submission.state == State.FAILED, Submission.fault != Fault.PARTICIPANT)
    return Overview(
        workers=workers,
        running=running,
        waiting=sum(row[-1] for row in waiting),
        obstacles=sorted(filter(None, reasons)),
        unfinished=session.scalars(unfinished.order_by(Submission.created_at)).all(),
        failed=session.scalars(failed.order_by(Submission.finished_at.desc())).all(),
    )


class QueueMetrics(Collector):
    """Read from the database when asked, so that one address reports on every machine."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = {
            "jobs": ("Jobs that are queued or running.", select(Job.kind, Job.state).where(Job.state.in_(UNFINISHED))),
            "submissions": ("Submissions ever made.", select(Submission.state, Submission.fault)),
        }
        with self._site.reading() as session:
            for name, (meaning, query) in counts.items():
                gauge = GaugeMetricFamily(f"fidopt_{name}", meaning, labels=query.selected_columns.keys())
                for *labels, count in session.execute(
                    query.add_columns(func.count()).group_by(*query.selected_columns)
                ):
                    gauge.add_metric([str(label or "") for label in labels], count)
                yield gauge
            workers = live_workers(session)
            oldest = session.scalar(select(func.min(Job.created_at)).where(Job.state == JobState.QUEUED))
        paused = sum(worker.paused is not None for worker in workers)
        yield GaugeMetricFamily("fidopt_workers", "Running workers.", len(workers))
        yield GaugeMetricFamily("fidopt_workers_paused", "Running workers that are paused.", paused)
        waited = (now() - oldest).total_seconds() if oldest else 0
        yield GaugeMetricFamily("fidopt_longest_wait_seconds", "The age of the oldest waiting job.", waited)


@router.get("/queue", include_in_schema=False)
def queue_page(request: Request, site: TheSite, viewer: AnyOrganiser) -> HTMLResponse:
    with site.reading() as session:
        queue = overview(session, viewer)
    return render(request, "operations/queue.html", queue=queue, now=now())


@router.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
def metrics(site: TheSite, _: Admin) -> Response:
    """The queue's figures for Prometheus, which sends an admin's token as its bearer token."""
    return Response(generate_latest(QueueMetrics(site)), media_type=CONTENT_TYPE_LATEST)
