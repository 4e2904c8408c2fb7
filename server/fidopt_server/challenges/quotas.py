"""Quotas: what a team has left, and the charge for each submission."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.quotas import Balance, Budget, GrantRequest, LedgerLine, Quota
from fidopt_server.accounts.accounts import find_account
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.queries import phases_of, team_id_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import (
    Account,
    CaseRun,
    Charge,
    ChargeShare,
    Grant,
    Membership,
    Phase,
    Purpose,
    State,
    Submission,
    Team,
)
from fidopt_server.refusals import Conflict, TooMany
from fidopt_server.wording import moment, period

_RESERVED = "Reserved until it ends"
_NOUNS = {Budget.SCORED: "scored submission", Budget.ATTEMPTS: "try-out"}


_LOCK_SPACE = 0x71_75_6F_74


def lock_quotas(session: Session, challenge_id: int) -> None:
    """Makes a challenge's charges and teams change one at a time, until the transaction ends.

    To avoid deadlocks, lock an account or a submission before this, and uploads and phases after it. On SQLite the
    one writer's lock already does the same.
    """
    session.flush()  # Callers reload rows once they hold the lock, which would drop changes that were not yet written.
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_LOCK_SPACE, challenge_id)))


def belongs_to(table: Any, account_id: int, team_id: int | None) -> ColumnElement[bool]:
    """An account's rows, or a team's together with those of its members from before they joined."""
    own = _is_holder(table.account_id, account_id, team_id)
    return own if team_id is None else or_(table.team_id == team_id, own)


def _is_holder(column: Any, account_id: int, team_id: int | None) -> ColumnElement[bool]:
    if team_id is None:
        return column == account_id
    return column.in_(select(Membership.account_id).where(Membership.team_id == team_id))


def _counts_against(account_id: int, team_id: int | None) -> ColumnElement[bool]:
    shared = select(ChargeShare.submission_id).where(_is_holder(ChargeShare.account_id, account_id, team_id))
    return or_(belongs_to(Charge, account_id, team_id), Charge.submission_id.in_(shared))


@dataclass(frozen=True)
class Book:
    """One team's rows in one phase, the oldest first."""

    settings: PhaseSettings
    charges: Sequence[Charge]
    grants: Sequence[Grant]
    grants_spent: Counter[int | None]

    @property
    def gpu_hours(self) -> float | None:
        return self.settings.submission.attempt_gpu_hours if self.settings.resources.gpu else None

    def counted(self, budget: Budget) -> list[Charge]:
        """The charges that count towards the phase's limit now."""
        charges = [charge for charge in self.charges if charge.budget == budget and charge.grant_id is None]
        return [charge for charge in charges if (end := self._expiry(charge)) is None or end > now()]

    def excess(self, budget: Budget) -> list[Charge]:
        """The charges beyond the limit. A scored entry stays on the board, so for those past periods count too."""
        scored = [charge for charge in self.charges if charge.budget == budget and charge.grant_id is None]
        within: list[Charge] = []
        beyond: list[Charge] = []
        for charge in scored if budget is Budget.SCORED else self.counted(budget):
            within = [each for each in within if (end := self._expiry(each)) is None or end > charge.created_at]
            (within if len(within) < self._limit(budget) else beyond).append(charge)
        return beyond

    def unused_grant(self, budget: Budget) -> Grant | None:
        return next((grant for grant in self.grants if grant.budget == budget and self._unused(grant)), None)

    def has_room(self, budget: Budget) -> bool:
        return self._room(budget, self.counted(budget)) > 0

    def balance(self, budget: Budget) -> Balance:
        counted = self.counted(budget)
        granted = sum(self._unused(grant) for grant in self.grants if grant.budget == budget)
        left = self._room(budget, counted) + granted
        freeing = (charge for index, charge in enumerate(counted) if self._room(budget, counted[index + 1 :]))
        first = None if left else next(freeing, None)
        next_slot_at = self._expiry(first) if first else None
        return Balance(
            limit=self._limit(budget), used=len(counted), granted=granted, left=left, next_slot_at=next_slot_at
        )

    def _limit(self, budget: Budget) -> int:
        return self.settings.submission.limit if budget is Budget.SCORED else self.settings.submission.attempts

    def _room(self, budget: Budget, counted: Sequence[Charge]) -> int:
        hours = self.gpu_hours if budget is Budget.ATTEMPTS else None
        if hours is not None and math.fsum(charge.gpu_hours for charge in counted) >= hours:
            return 0
        return max(0, self._limit(budget) - len(counted))

    def _unused(self, grant: Grant) -> int:
        return max(0, grant.count - self.grants_spent[grant.id])

    def _expiry(self, charge: Charge) -> datetime | None:
        days = self.settings.submission.period_days
        return charge.created_at + timedelta(days=days) if days else None


def open_book(session: Session, phase: Phase, account_id: int, team_id: int | None) -> Book:
    def rows(table: Any, condition: ColumnElement[bool]) -> Sequence[Any]:
        query = select(table).where(table.phase_id == phase.id, condition)
        return session.scalars(query.order_by(table.created_at)).all()

    grants = rows(Grant, belongs_to(Grant, account_id, team_id))
    spent = select(Charge.grant_id).where(
        Charge.grant_id.in_([grant.id for grant in grants]), Charge.budget.is_not(None)
    )
    return Book(
        phase.settings, rows(Charge, _counts_against(account_id, team_id)), grants, Counter(session.scalars(spent))
    )


def require_slot(book: Book, budget: Budget) -> None:
    balance = book.balance(budget)
    if balance.left:
        return
    limit = f"{balance.limit}" if budget is Budget.SCORED else f"{balance.limit} try-outs and failed runs"
    if budget is Budget.ATTEMPTS and book.gpu_hours is not None:
        limit += f" or {book.gpu_hours:g} GPU hours"
    remedy = f"The next slot opens on {moment(balance.next_slot_at)}, or an" if balance.next_slot_at else "An"
    raise TooMany(
        f"No {_NOUNS[budget]} is left: the quota is {limit} {period(book.settings.submission.period_days)}. "
        f"{remedy} organiser can grant more."
    )


def reserve(session: Session, submission: Submission, phase: Phase) -> None:
    """The caller holds `lock_quotas`."""
    assert submission.account_id is not None
    budget = Budget.SCORED if submission.purpose is Purpose.SCORED else Budget.ATTEMPTS
    book = open_book(session, phase, submission.account_id, submission.team_id)
    require_slot(book, budget)
    grant = None if book.has_room(budget) else book.unused_grant(budget)
    session.add(
        Charge(
            submission_id=submission.id,
            phase_id=phase.id,
            account_id=submission.account_id,
            team_id=submission.team_id,
            budget=budget,
            grant_id=grant.id if grant else None,
            note=_RESERVED,
        )
    )


def settle(session: Session, submission: Submission, *, ran: bool) -> None:
    charge = session.get(Charge, submission.id)
    if charge is None:
        return  # Baselines, replays and the runs of finalists are outside the quota.
    lock_quotas(session, submission.phase.challenge_id)
    session.refresh(charge)
    if reason := _why_free(submission, ran):
        charge.budget, charge.grant_id, charge.note = None, None, f"Refunded: {reason}"
    elif submission.purpose is Purpose.TRY_OUT:
        charge.budget, charge.note = Budget.ATTEMPTS, "Try-out"
    elif submission.state is State.SCORED:
        charge.budget, charge.note = Budget.SCORED, "Scored"
    else:
        _charge_failed_run(session, charge, submission)
    if charge.budget is Budget.ATTEMPTS and submission.phase.settings.resources.gpu:
        seconds = session.scalar(select(func.sum(CaseRun.seconds)).where(CaseRun.submission_id == submission.id))
        # In tenths of an hour, since an exact time on hidden cases could carry their data.
        charge.gpu_hours = math.ceil((seconds or 0) / 360) / 10


def _why_free(submission: Submission, ran: bool) -> str | None:
    if submission.state is State.REFUSED:
        return "refused before scoring"
    if submission.state in (State.CANCELLED, State.REJECTED) and not ran:
        return f"{submission.state} while waiting"
    if submission.failed_blamelessly:
        return "it failed through no fault of yours"
    return None


def _charge_failed_run(session: Session, charge: Charge, submission: Submission) -> None:
    what = {State.CANCELLED: "Cancelled while running", State.REJECTED: "Rejected"}.get(submission.state, "Failed")
    books = _books_with(session, submission.phase, charge)
    has_room = all(book.has_room(Budget.ATTEMPTS) for book in books)
    grant = None if has_room else books[0].unused_grant(Budget.ATTEMPTS)
    if has_room or grant:
        charge.budget, charge.grant_id = Budget.ATTEMPTS, grant.id if grant else None
        charge.note = f"{what}: an attempt is charged, and the scored slot refunded"
    else:
        charge.note = f"{what} with no attempt left, so the scored slot stays charged"


def reserve_again(session: Session, submission: Submission) -> bool:
    """Gives a scored slot to an entry that is to be scored after all, as of its arrival. False when none is left."""
    charge = session.get(Charge, submission.id)
    if charge is None:
        return True
    lock_quotas(session, submission.phase.challenge_id)
    session.refresh(charge)
    if charge.budget is Budget.SCORED:
        return True
    books = _books_with(session, submission.phase, charge)
    before = [len(book.excess(Budget.SCORED)) for book in books]
    charge.budget, charge.grant_id, charge.note = Budget.SCORED, None, _RESERVED
    if before == [len(book.excess(Budget.SCORED)) for book in books]:
        return True
    if grant := books[0].unused_grant(Budget.SCORED):
        charge.grant_id = grant.id
        return True
    charge.budget, charge.note = None, "Refunded, and not scored again: other submissions have used its slot"
    return False


def _books_with(session: Session, phase: Phase, charge: Charge) -> list[Book]:
    """Of every team and account that the charge counts against, its sender's first."""
    sharing = select(ChargeShare.account_id).filter_by(submission_id=charge.submission_id)
    teams = select(Membership.account_id, Membership.team_id).where(
        Membership.challenge_id == phase.challenge_id,
        or_(
            Membership.account_id == charge.account_id,
            Membership.account_id.in_(sharing),
            Membership.team_id.in_([charge.team_id]),
        ),
    )
    holders: dict[int, int | None] = {charge.account_id: None}
    holders |= {row.account_id: row.team_id for row in session.execute(teams)}
    return [open_book(session, phase, account_id, team_id) for account_id, team_id in holders.items()]


def share_charges(session: Session, leaver: Membership) -> None:
    """Before a member leaves: they and those who stay each keep all the team's charges, so leaving frees no slot."""
    of_challenge = select(Charge.submission_id).join(Phase).where(Phase.challenge_id == leaver.challenge_id)
    charged = set(session.scalars(of_challenge.where(_counts_against(leaver.account_id, leaver.team_id))))
    for account_id in session.scalars(select(Membership.account_id).filter_by(team_id=leaver.team_id)).all():
        held = set(session.scalars(select(ChargeShare.submission_id).filter_by(account_id=account_id)))
        session.add_all(ChargeShare(account_id=account_id, submission_id=each) for each in charged - held)


@contextmanager
def merging_quotas(session: Session, joiner: Membership, team: Team) -> Iterator[None]:
    """Around joining a team. Refuses if the two together would be over a limit, unless granted slots cover that."""
    phases = [phase for phase in phases_of(session, team.challenge_id) if not phase.frozen_at]
    # Either may be over already, if an organiser has lowered the limit.
    before = {
        (phase.id, budget): max(len(book.excess(budget)) for book in books)
        for phase in phases
        for books in [[open_book(session, phase, joiner.account_id, team_id) for team_id in (None, team.id)]]
        for budget in Budget
    }
    yield
    for phase in phases:
        book = open_book(session, phase, joiner.account_id, team.id)
        for budget in Budget:
            beyond = book.excess(budget)[before[phase.id, budget] :]
            if missing := max(0, len(beyond) - book.balance(budget).granted):
                raise Conflict(
                    f"Together, you and {team.name} would be over the quota of {_NOUNS[budget]}s in {phase.target} "
                    f"by {missing}. An organiser can grant {missing} more, and then you can join."
                )
            for charge in beyond:
                grant = book.unused_grant(budget)
                assert grant is not None
                charge.grant_id = grant.id
                book.grants_spent[grant.id] += 1


def grant_slots(session: Session, phase: Phase, organiser: Account, request: GrantRequest) -> Account:
    account = find_account(session, request.account)
    team_id = team_id_of(session, account, phase.challenge_id)
    holder = {"team_id": team_id} if team_id else {"account_id": account.id}
    session.add(Grant(phase_id=phase.id, budget=request.budget, count=request.count, reason=request.reason, **holder))
    what = f"{request.count} more ({request.budget}) in {phase.slug} to {_holder(session, account, team_id)}"
    audit(session, phase.challenge_id, organiser, f"Granted {what}. {request.reason}".strip())
    return account


def _holder(session: Session, account: Account, team_id: int | None) -> str:
    return session.get_one(Team, team_id).name if team_id else account.name


def view_quota(session: Session, phase: Phase, account: Account) -> Quota:
    team_id = team_id_of(session, account, phase.challenge_id)
    book = open_book(session, phase, account.id, team_id)
    charges = [
        LedgerLine(
            time=charge.created_at,
            budget=charge.budget,
            change=-1 if charge.budget else 0,
            note=charge.note,
            submission=charge.submission_id,
        )
        for charge in book.charges
    ]
    grants = [
        LedgerLine(
            time=grant.created_at, budget=grant.budget, change=grant.count, note=f"Granted. {grant.reason}".strip()
        )
        for grant in book.grants
    ]
    return Quota(
        holder=_holder(session, account, team_id),
        period_days=book.settings.submission.period_days,
        scored=book.balance(Budget.SCORED),
        attempts=book.balance(Budget.ATTEMPTS),
        gpu_hours=book.gpu_hours,
        gpu_hours_used=round(sum(charge.gpu_hours for charge in book.counted(Budget.ATTEMPTS)), 1),
        ledger=tuple(sorted(charges + grants, key=lambda line: line.time, reverse=True)),
    )
