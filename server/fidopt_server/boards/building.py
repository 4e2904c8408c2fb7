"""Ranks the published results of one edition of a phase, and stores the board as a snapshot."""

import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Select, delete, or_, select
from sqlalchemy.orm import Session

from fidopt.boards.board import Analysis, Contender, analyse
from fidopt.boards.board import select as select_entries
from fidopt.boards.design import apart_if_not_open, with_design
from fidopt.boards.measuring import measure, usual_patients
from fidopt.boards.subgroups import Groups, with_groups
from fidopt.contracts.boards import Board, Entry
from fidopt.contracts.challenges import LicenceRule
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.organising import Preview, RankChange
from fidopt.contracts.scoring import Scoring
from fidopt.tasks import task_of
from fidopt_server.boards.measured import measurements_of
from fidopt_server.challenges.datasets import groups_of
from fidopt_server.challenges.licence_rule import why_entry_unranked
from fidopt_server.challenges.members import Owner, owners_of
from fidopt_server.challenges.queries import lock_phase
from fidopt_server.database.tables import (
    Account,
    Edition,
    MeasuredResult,
    Phase,
    Purpose,
    Result,
    Snapshot,
    State,
    Submission,
    Team,
    Upload,
)
from fidopt_server.site import Site
from fidopt_server.visibility import shows_groups
from fidopt_server.wording import moment

_NOT_RESCORED = "It has not been scored since the cases, the truth or the evaluator changed."
_AWAITING_RESCORING = "The scorer was corrected. This entry is ranked once the others have been rescored."
_OLD_SCORER = "of the scorer, which has since been corrected. It could not be rescored, and may be submitted again."
_SHOWN = {"latest": "Each team's latest entry.", "best": "Each team's best entry.", "all": "Every published entry."}

_READ = (
    "id", "account_id", "team_id", "purpose", "form", "name", "licence", "comment", "method", "created_at",
    "supplementary_url", "supplementary_upload_id", "unranked_reason",
)  # fmt: skip
_PODIUM = 3
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Field:
    """All that ranking an edition needs from the database, so that the ranking itself holds no session."""

    phase: Phase
    scoring: Scoring
    contenders: list[Contender]
    newly_measured: list[MeasuredResult]
    descriptor: Descriptor | None
    has_own_evaluator: bool
    facts: dict[str, str]
    groups: Groups


def board_under(session: Session, phase: Phase, edition: Edition | None) -> Board:
    """Worked out now, blind or not: for organisers."""
    field = read_field(session, phase, edition)
    return rank_field(field).board if field else Board(title=phase.settings.title)


def read_field(session: Session, phase: Phase, edition: Edition | None) -> Field | None:
    """None while the phase cannot score."""
    scoring = phase.scoring_under(edition)
    if edition is None or scoring is None:
        return None
    groups = groups_of(session, edition)
    newly_measured: list[MeasuredResult] = []
    show, rule = phase.settings.leaderboard.show, phase.challenge.settings.licences

    def contenders_under(edition: Edition) -> list[Contender]:
        scored, unscored = [], []
        rows: Any = session.execute(_entries(edition)).all()
        owners = owners_of(session, phase, rows)
        measured = measurements_of(session, edition, rows, scoring, groups, newly_measured)
        for row in rows:
            if row.result_id is None:
                unscored.append(_entry(row, None, owners.get(row.id), show, rule))
            else:
                measurements, machine = measured[row.id]
                scored.append(Contender(_entry(row, machine, owners.get(row.id), show, rule), measurements))
        if unscored and edition.corrects_id:
            earlier = session.get_one(Edition, edition.corrects_id)
            return scored + _with_old_scores(unscored, contenders_under(earlier), earlier, phase, scoring)
        reason = _AWAITING_RESCORING if edition.is_outdated else _NOT_RESCORED
        return scored + [Contender(_unranked(entry, reason), measure(None, scoring)) for entry in unscored]

    contenders = contenders_under(edition)
    document = edition.case_set and edition.case_set.descriptor
    descriptor = Descriptor.model_validate(document) if document else None
    own = edition.evaluator_upload_id is not None
    return Field(phase, scoring, contenders, newly_measured, descriptor, own, _facts(session, phase, edition), groups)


def _unranked(entry: Entry, reason: str) -> Entry:
    return entry.model_copy(update={"unranked_reason": reason})


def _with_old_scores(
    unscored: list[Entry], before: list[Contender], earlier: Edition, phase: Phase, scoring: Scoring
) -> list[Contender]:
    """The entries that a correction of the scorer could not rescore, if the board showed them before it."""
    patients = usual_patients([contender.measured for contender in before])
    wanted, kept = {entry.id for entry in unscored}, []
    for each in select_entries(before, scoring, phase.settings.leaderboard.show, patients):
        if each.entry.id in wanted:
            is_marked = not each.measured.values or _OLD_SCORER in (each.entry.unranked_reason or "")
            reason = f"These are its scores from version {earlier.scorer_version} {_OLD_SCORER}"
            kept.append(each if is_marked else Contender(_unranked(each.entry, reason), each.measured))
    return kept


def rank_field(field: Field) -> Analysis:
    settings = field.phase.settings
    analysis = analyse(field.contenders, field.scoring, display=settings.leaderboard.show)
    penalised = task_of(field.descriptor.task).failed_case if field.descriptor and not field.has_own_evaluator else None
    board = analysis.board.model_copy(update={"title": settings.title})
    board = with_design(board, field.descriptor, penalised, field.facts)
    # A dataset that was given to a challenge ranks there, whatever its licence.
    return replace(
        analysis, board=apart_if_not_open(board, field.descriptor if field.phase.challenge.is_benchmark else None)
    )


def with_documents(session: Session, edition_id: int, entries: Sequence[Entry]) -> Iterator[Entry]:
    """The entries with their whole `metrics.json`, one at a time: for organisers."""
    for entry in entries:
        metrics = session.scalar(select(Result.metrics).filter_by(submission_id=entry.id, edition_id=edition_id))
        yield entry.model_copy(update={"metrics": metrics})


def _entries(edition: Edition) -> Select[*tuple[Any, ...]]:
    """Plain rows with a submission's attributes, which load several times faster than its objects."""
    names = (Team.name.label("team"), Account.name.label("account"))
    was_scored = (Submission.purpose == Purpose.SCORED) & (Submission.state == State.SCORED)
    return (
        select(*Submission.__table__.c[_READ], Result.id.label("result_id"), *names)
        .select_from(Submission)
        .outerjoin(Result, (Result.submission_id == Submission.id) & (Result.edition_id == edition.id))
        .outerjoin(Team, Team.id == Submission.team_id)
        .outerjoin(Account, Account.id == Submission.account_id)
        .where(Submission.phase_id == edition.phase_id, Submission.published, Result.id.is_not(None) | was_scored)
        .where(Submission.state != State.REJECTED)
    )


def _entry(row: Any, machine: str | None, owner: Owner | None, show: str, rule: LicenceRule) -> Entry:
    submission: Submission = row
    is_baseline, method = submission.purpose is Purpose.BASELINE, submission.method or {}
    return Entry(
        id=submission.id,
        name=submission.name,
        team=owner.name if owner and show != "all" else row.team or row.account or "Baseline",
        owner=owner.key if owner else None,
        time=submission.created_at,
        kind=submission.form.value,
        # An upload's label could claim the same.
        baseline=is_baseline and bool(method.get("do_nothing")),
        licence=submission.licence or method.get("licence"),
        machine=machine,
        comment=submission.comment,
        links=links_of(submission),
        unranked_reason=why_entry_unranked(submission, rule),
    )


def links_of(submission: Submission) -> dict[str, str]:
    supplement = submission.supplementary_upload_id and f"/api/v1/submissions/{submission.id}/supplement"
    links = {"Link": submission.supplementary_url, "File": supplement}
    return {label: address for label, address in links.items() if address}


def _facts(session: Session, phase: Phase, edition: Edition) -> dict[str, str]:
    def digest(upload_id: str | None) -> str:
        return session.get_one(Upload, upload_id).digest[:12] if upload_id else ""

    settings, cases = phase.settings, edition.case_set
    resources, own = settings.resources, digest(edition.evaluator_upload_id)
    limits = f"{resources.seconds:g} s and {resources.memory_gb:g} GB a case, {'a' if resources.gpu else 'no'} GPU"
    return {
        "Entries shown": _SHOWN[settings.leaderboard.show],
        "Limits": "" if settings.accepts == "predictions" else f"{limits}, no network",
        "Frozen": moment(phase.frozen_at) if phase.frozen_at else "",
        "Edition": str(edition.id),
        "Data checksum": cases.checksum[:12] if cases else "",
        "Truth checksum": digest(edition.truth_upload_id),
        "Evaluator": f"The organisers' own, {own}" if own else f"Built in, version {edition.scorer_version}",
    }


def refresh_boards(site: Site) -> None:
    behind = or_(Snapshot.phase_id.is_(None), Snapshot.revision != Phase.board_revision)
    with site.reading() as session:
        stale = session.scalars(select(Phase.id).outerjoin(Snapshot).where(behind, ~Phase.withdrawn)).all()
    failures = []
    for phase_id in stale:
        try:
            refresh_board(site, phase_id)
        except Exception as error:
            failures.append(error)
    if failures:
        raise ExceptionGroup("Some boards could not be refreshed", failures)


def refresh_board(site: Site, phase_id: int) -> None:
    with site.reading() as session:
        # The revision is read first, so a result that arrives meanwhile leaves the snapshot stale.
        phase = session.get_one(Phase, phase_id)
        old = session.get(Snapshot, phase_id)
        stays = old is not None and phase.frozen_at is not None and old.frozen_at == phase.frozen_at
        field = None if stays else read_field(session, phase, phase.edition)
    snapshot = Snapshot(phase_id=phase_id, revision=phase.board_revision)
    if not stays:
        _fill(snapshot, phase, rank_field(field) if field else None)
    fresh = field.newly_measured if field else []
    for start in range(0, len(fresh), _ROWS_AT_ONCE):
        with site.writing() as session:
            _store(session, fresh[start : start + _ROWS_AT_ONCE])
    with site.writing() as session:
        # A frozen board is made only once, so it must not be made from what has changed meanwhile, such as a name.
        if phase.frozen_at is None or lock_phase(session, phase_id).board_revision == phase.board_revision:
            session.merge(snapshot)


def _store(session: Session, measured: list[MeasuredResult]) -> None:
    session.execute(delete(MeasuredResult).where(MeasuredResult.result_id.in_([row.result_id for row in measured])))
    session.add_all(measured)


def set_board(snapshot: Snapshot, board: Board) -> None:
    podium = board.model_dump(mode="json", include={"title", "official", "columns", "cases", "verdict"})
    snapshot.entries = len(board.ranked)
    snapshot.podium = podium | {"ranked": [line.model_dump(mode="json") for line in board.ranked[:_PODIUM]]}
    snapshot.board = board.model_dump_json().encode()
    # From the content, so that a refresh that changes nothing leaves pages and their ETags as they are.
    stamp = hashlib.sha256(snapshot.board)
    stamp.update(json.dumps(snapshot.owners).encode())
    stamp.update(snapshot.rank_draws or b"")
    snapshot.stamp = stamp.hexdigest()


def _fill(snapshot: Snapshot, phase: Phase, analysis: Analysis | None) -> None:
    board = analysis.board if analysis else Board(title=phase.settings.title)
    if analysis and shows_groups(phase):
        board = with_groups(analysis, public=True)
    snapshot.frozen_at = phase.frozen_at
    snapshot.owners = {each.entry.id: each.entry.owner for each in analysis.ranked} if analysis else {}
    snapshot.rank_draws = None
    if analysis and analysis.rank_draws is not None:
        np.save(stored := io.BytesIO(), analysis.rank_draws.astype(np.min_scalar_type(len(board.ranked))))
        snapshot.rank_draws = stored.getvalue()
    set_board(snapshot, board)


def preview_edition(session: Session, phase: Phase, edition: Edition) -> Preview:
    before, after = (board_under(session, phase, each) for each in (phase.edition, edition))
    old, new = _ranks(before), _ranks(after)
    rescored = set(session.scalars(select(Result.submission_id).where(Result.edition_id == edition.id)))
    lines = {line.id: line for line in (*after.ranked, *before.ranked, *after.unranked, *before.unranked)}
    changes = (
        RankChange(
            submission=key,
            name=line.name,
            team=line.team,
            before=old.get(key),
            after=new.get(key),
            rescored=key in rescored,
        )
        for key, line in lines.items()
    )
    return Preview(edition=edition.id, changes=tuple(changes))


def _ranks(board: Board) -> dict[str, int | None]:
    return {line.id: line.rank for line in board.ranked}
