"""An organiser's view behind a board: single cases, p-values, other rules, and the record of the rules."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup
from sqlalchemy import select

from fidopt.boards.board import Analysis, Contender, analyse
from fidopt.boards.exports import cases_csv
from fidopt.boards.html import insights_html, report_html
from fidopt.boards.measuring import measure
from fidopt.boards.paired_tests import LEADERS
from fidopt.boards.subgroups import Groups, find_group, in_group, of_group, with_groups
from fidopt.contracts.boards import Board, Entry
from fidopt_server.accounts.audit import record_view
from fidopt_server.boards.building import rank_field, read_field, with_documents
from fidopt_server.challenges.queries import find_phase
from fidopt_server.database.tables import Account, AuditEvent, Phase
from fidopt_server.refusals import Conflict
from fidopt_server.site import Site
from fidopt_server.wording import moment


@dataclass(frozen=True)
class PhaseAnalysis:
    phase: Phase
    edition_id: int
    analysis: Analysis
    entries: list[Entry]
    """Every published one, without its document."""
    groups: Groups

    @property
    def board(self) -> Board:
        """With every subgroup, however small."""
        return with_groups(self.analysis, public=False)


def analyse_phase(site: Site, organiser: Account, challenge: str, slug: str) -> PhaseAnalysis:
    with site.reading() as session:
        phase = find_phase(session, challenge, slug)
        field = read_field(session, phase, phase.edition)
    if field is None or phase.edition_id is None:
        raise Conflict(f"{phase.target} has no board yet. Its page under Manage says what is missing.")
    record_view(site, phase.challenge_id, organiser, f"the scores of single cases in {phase.slug}")
    entries = [contender.entry for contender in sorted(field.contenders, key=lambda contender: contender.age)]
    return PhaseAnalysis(phase, phase.edition_id, rank_field(field), entries, field.groups)


def group_board(site: Site, analysed: PhaseAnalysis, asked: str) -> Board:
    """The board's ranked entries, ranked again on the cases of `COLUMN=VALUE` alone."""
    whole, scoring = analysed.analysis.board, analysed.analysis.scoring
    group, cases = find_group(analysed.groups, asked)
    with site.reading() as session:
        entries = with_documents(session, analysed.edition_id, [each.entry for each in analysed.analysis.ranked])
        # One document at a time stays in memory.
        contenders = [
            Contender(
                entry.model_copy(update={"metrics": None}), measure(in_group(entry, scoring, cases).metrics, scoring)
            )
            for entry in entries
        ]
    heading = {key: getattr(whole, key) for key in ("title", "summary", "official", "facts")}
    return of_group(analyse(contenders, scoring).board.model_copy(update=heading), group)


def analysis_html(site: Site, analysed: PhaseAnalysis) -> Markup:
    leaders = [contender.entry for contender in analysed.analysis.ranked[:LEADERS]]
    with site.reading() as session:
        shown = list(with_documents(session, analysed.edition_id, leaders))
    return insights_html(analysed.analysis, shown)


def analysis_csv(site: Site, analysed: PhaseAnalysis) -> Iterator[bytes]:
    def documents() -> Iterator[Entry]:
        for entry in analysed.entries:
            # No session stays open while a slow reader downloads.
            with site.reading() as session:
                [whole] = with_documents(session, analysed.edition_id, [entry])
            yield whole

    return (piece.encode(errors="replace") for piece in cases_csv(documents(), analysed.analysis.scoring))


def analysis_report(site: Site, analysed: PhaseAnalysis) -> str:
    prefix = f"{analysed.phase.slug}: "
    logged = select(AuditEvent).filter_by(challenge_id=analysed.phase.challenge_id).order_by(AuditEvent.id)
    with site.reading() as session:
        events = session.scalars(logged.where(AuditEvent.action.startswith(prefix, autoescape=True))).all()
    changes = [f"{moment(event.created_at)}: {event.action.removeprefix(prefix)}" for event in events]
    return report_html(analysed.board, analysis_html(site, analysed), changes)
