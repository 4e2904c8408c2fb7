"""Quotas: what a team has left, and the charge for each submission."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fidopt.contracts.challenges import PhaseSettings
from fidopt.contracts.quotas import Balance, Budget, GrantRequest, LedgerLine, Quota
from fidopt_server.accounts.accounts import find_account
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.members import belongs_to
from fidopt_server.challenges.queries import team_id_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import (
    Account,
    CaseRun,
    Charge,
    Fault,
    Grant,
    Phase,
    Purpose,
    State,
    Submission,
    Team,
)
from fidopt_server.refusals import TooMany
from fidopt_server.wording import moment, period

_NOUNS = {Budget.SCORED: "scored submission", Budget.ATTEMPTS: "try-out"}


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
        """The charges that still weigh on the phase's own limit."""
        charges = [charge for charge in self.charges if charge.budget == budget and charge.grant_id is None]
        return [charge for charge in charges if (end := self._expiry(charge)) is None or end > now()]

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
    def rows(table: Any) -> Sequence[Any]:
        query = select(table).where(table.phase_id == phase.id, belongs_to(table, account_id, team_id))
        return session.scalars(query.order_by(table.created_at)).all()

    grants = rows(Grant)
    spent = select(Charge.grant_id).where(
        Charge.grant_id.in_([grant.id for grant in grants]), Charge.budget.is_not(None)
    )
    return Book(phase.settings, rows(Charge), grants, Counter(session.scalars(spent)))


def require_slot(book: Book, budget: Budget) -> None:
    balance = book.balance(budget)
    if balance.left:
        return
    limit = f"{balance.limit}" if budget is Budget.SCORED else f"{balance.limit} try-outs and failed runs"
    if budget is Budget.ATTEMPTS and book.gpu_hours is not None:
        limit += f" or {book.gpu_hours:g} GPU hours"
    mend = f"The next slot opens on {moment(balance.next_slot_at)}, or an" if balance.next_slot_at else "An"
    raise TooMany(
        f"No {_NOUNS[budget]} is left: the quota is {limit} {period(book.settings.submission.period_days)}. "
        f"{mend} organiser can grant more."
    )


def reserve(session: Session, submission: Submission, phase: Phase) -> None:
    """The caller holds the lock of the submission's account."""
    assert submission.account_id is not None
    if submission.team_id:
        session.get_one(Team, submission.team_id, with_for_update={"key_share": True})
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
            note="Reserved until it ends",
        )
    )


def settle(session: Session, submission: Submission, *, ran: bool) -> None:
    charge = session.get(Charge, submission.id)
    if charge is None:
        return  # Baselines and replays are outside the quota.
    if reason := _why_free(submission, ran):
        charge.budget, charge.note = None, f"Refunded: {reason}"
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
    if submission.state is State.CANCELLED and not ran:
        return "cancelled while waiting"
    if submission.state is State.FAILED and submission.fault in (Fault.ORGANISER, Fault.PLATFORM):
        return "it failed through no fault of yours"
    return None


def _charge_failed_run(session: Session, charge: Charge, submission: Submission) -> None:
    what = "Cancelled while running" if submission.state is State.CANCELLED else "Failed"
    book = open_book(session, submission.phase, charge.account_id, charge.team_id)
    grant = None if book.has_room(Budget.ATTEMPTS) else book.unused_grant(Budget.ATTEMPTS)
    if book.has_room(Budget.ATTEMPTS) or grant:
        charge.budget, charge.grant_id = Budget.ATTEMPTS, grant.id if grant else None
        charge.note = f"{what}: an attempt is charged, and the scored slot refunded"
    else:
        charge.note = f"{what} with no attempt left, so the scored slot stays charged"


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
