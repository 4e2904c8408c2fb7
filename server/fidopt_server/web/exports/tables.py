"""A challenge's participants and entries as CSV, for its organisers."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from fidopt.boards.exports import as_csv
from fidopt.boards.measuring import aggregate_of
from fidopt_server.accounts.audit import record_view
from fidopt_server.boards.digests import image_id_of
from fidopt_server.boards.snapshots import phase_board
from fidopt_server.challenges.agreements import acceptances_in
from fidopt_server.challenges.members import members
from fidopt_server.challenges.queries import phases_of
from fidopt_server.database.tables import Account, Challenge, Phase, Purpose, Result, Submission, Team
from fidopt_server.web.access import Organiser, TheSite
from fidopt_server.web.pages import attachment

router = APIRouter(prefix="/api/v1/challenges/{challenge}", tags=["exports"])


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None


def participants_csv(session: Session, challenge: Challenge) -> str:
    """An organiser can add any account, so an address is given only once its owner has joined."""
    teams = {team.id: team.name for team in session.scalars(select(Team).filter_by(challenge_id=challenge.id))}
    senders = select(Submission.account_id).join(Phase).where(Phase.challenge_id == challenge.id)
    sent = Counter(session.scalars(senders.where(Submission.purpose == Purpose.SCORED)))
    accepted = {name: (sha256, _time(time)) for name, sha256, time in reversed(acceptances_in(session, challenge))}
    header = ("account", "email", "role", "joined", "team", "verified", "submissions", "agreement", "accepted")
    rows: list[tuple[Any, ...]] = [header]
    for account, membership in members(session, challenge):
        joined, team = not membership.unconfirmed, teams.get(membership.team_id or 0)
        email = account.email if joined else None
        row = (account.name, email, membership.role.value, joined, team, account.verified, sent[account.id])
        rows.append((*row, *accepted.get(account.name, (None, None))))
    return as_csv(rows)


def entries_csv(session: Session, challenge: Challenge, organiser: Account) -> str:
    """Every submission on hidden cases, with its unrounded scores and its rank on the stored board."""
    phases = phases_of(session, challenge.id)
    keys = list(dict.fromkeys(column.key for phase in phases if phase.scoring for column in phase.scoring.columns))
    header = ["phase", "id", "name", "account", "team", "kind", "submitted", "finished", "state", "message"]
    header += ["published", "rank", "licence", "comment", "url", "image_id", *(f"score_{key}" for key in keys)]
    return as_csv(chain([header], *(_entry_rows(session, phase, organiser, keys) for phase in phases)))


def _entry_rows(session: Session, phase: Phase, organiser: Account, keys: list[str]) -> Iterator[list[Any]]:
    ranks = {line.id: line.rank for line in phase_board(session, phase, organiser).ranked}
    columns = phase.scoring.columns if phase.scoring else ()
    entries = (
        select(Submission, Account.name, Team.name, Result.metrics)
        .select_from(Submission)
        .outerjoin(Account, Account.id == Submission.account_id)
        .outerjoin(Team, Team.id == Submission.team_id)
        .outerjoin(Result, (Result.submission_id == Submission.id) & (Result.edition_id == phase.edition_id))
        .where(Submission.phase_id == phase.id, Submission.purpose.in_([Purpose.SCORED, Purpose.BASELINE]))
        .order_by(Submission.created_at, Submission.id)
    )
    for entry, account, team, metrics in session.execute(entries.execution_options(yield_per=50)):
        scores = {column.key: aggregate_of(metrics, column)[0] for column in columns}
        yield [
            *(phase.slug, entry.id, entry.name, account, team, entry.form.value),
            *(_time(entry.created_at), _time(entry.finished_at), entry.state.value, entry.message, entry.published),
            *(ranks.get(entry.id), entry.licence, entry.comment, entry.supplementary_url, image_id_of(entry.image_id)),
            *map(scores.get, keys),
        ]


@router.get("/participants.csv", response_class=StreamingResponse)
def participants(site: TheSite, organised: Organiser) -> StreamingResponse:
    """A row for each member, with the email address of those who have joined and confirmed one."""
    record_view(site, organised.challenge.id, organised.account, "the participants' export, with their email addresses")
    with site.reading() as session:
        text = participants_csv(session, organised.challenge)
    return attachment(iter([text.encode(errors="replace")]), f"{organised.challenge.slug}-participants.csv")


@router.get("/entries.csv", response_class=StreamingResponse)
def entries(site: TheSite, organised: Organiser) -> StreamingResponse:
    """A row for each submission on hidden cases in any phase, published or not, with its rank and its scores."""
    with site.reading() as session:
        text = entries_csv(session, organised.challenge, organised.account)
    return attachment(iter([text.encode(errors="replace")]), f"{organised.challenge.slug}-entries.csv")
