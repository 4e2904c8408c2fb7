"""An organiser's view behind a board: single cases, p-values, other rules, and the record of the rules."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup
from sqlalchemy import select

from fidopt.boards.board import Analysis
from fidopt.boards.exports import cases_csv
from fidopt.boards.html import insights_html, report_html
from fidopt.boards.paired_tests import LEADERS
from fidopt.contracts.boards import Entry
from fidopt_server.accounts.audit import record_view
from fidopt_server.boards.building import rank_field, read_field, with_documents
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Account, AuditEvent, Phase
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site
from fidopt_server.wording import moment


@dataclass(frozen=True)
class Inside:
    phase: Phase
    edition_id: int
    analysis: Analysis
    entries: list[Entry]
    """Every published one, without its document."""


def look_inside(site: Site, organiser: Account, challenge: str, slug: str) -> Inside:
    with site.reading() as session:
        phase = find_phase(session, challenge, slug)
        field = read_field(session, phase, phase.edition)
    if field is None or phase.edition_id is None:
        raise Conflict(f"{phase.target} has no board yet. Its page under Manage says what it waits for.")
    record_view(site, phase.challenge_id, organiser, f"the scores of single cases in {phase.slug}")
    entries = [contender.entry for contender in sorted(field.contenders, key=lambda contender: contender.age)]
    return Inside(phase, phase.edition_id, rank_field(field), entries)


def inside_html(site: Site, inside: Inside) -> Markup:
    leaders = [contender.entry for contender in inside.analysis.ranked[:LEADERS]]
    with site.reading() as session:
        shown = list(with_documents(session, inside.edition_id, leaders))
    return insights_html(inside.analysis, shown)


def inside_csv(site: Site, inside: Inside) -> Iterator[bytes]:
    def documents() -> Iterator[Entry]:
        for entry in inside.entries:
            # No session stays open while a slow reader downloads.
            with site.reading() as session:
                [whole] = with_documents(session, inside.edition_id, [entry])
            yield whole

    return (piece.encode(errors="replace") for piece in cases_csv(documents(), inside.analysis.scoring))


def inside_report(site: Site, inside: Inside) -> str:
    prefix = f"{inside.phase.slug}: "
    logged = select(AuditEvent).filter_by(challenge_id=inside.phase.challenge_id).order_by(AuditEvent.id)
    with site.reading() as session:
        events = session.scalars(logged.where(AuditEvent.action.startswith(prefix, autoescape=True))).all()
    changes = [f"{moment(event.created_at)}: {event.action.removeprefix(prefix)}" for event in events]
    return report_html(inside.analysis.board, inside_html(site, inside), changes)
