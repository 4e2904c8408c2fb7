"""Keeps a phase from handing out cases whose patients another phase of its challenge hides."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fidopt_server.challenges.imports import find_import, hidden_source
from fidopt_server.challenges.queries import phases_of
from fidopt_server.database.base import now
from fidopt_server.database.tables import CaseImport, EditionState, Phase, Purpose, Submission

Patients = Sequence[Sequence[str]]
"""For each patient, the marks by which they are known in any set of cases."""


def count_shared(patients: Patients, others: Patients) -> int:
    marks = {mark for each in others for mark in each}
    return sum(not marks.isdisjoint(each) for each in patients)


def patients_in(session: Session, case_set_id: str | None) -> Patients:
    found = session.scalars(select(CaseImport.findings).filter_by(case_set_id=case_set_id)) if case_set_id else ()
    return next((findings["patients"] for findings in found if "patients" in findings), [])


def _sets_of(session: Session, phase: Phase) -> list[str | None]:
    """The cases of its board, and those that its settings now ask for."""
    asked = find_import(session, hidden_source(session, phase))
    return list({phase.edition.case_set_id if phase.edition else None, asked.case_set_id if asked else None})


def _hides_inputs(session: Session, phase: Phase) -> bool:
    """A phase for predictions hides them only until it starts."""
    settings = phase.settings
    if settings.accepts == "algorithms" or (settings.submission.opens_at or now()) > now():
        return True
    was_used = exists().where(Submission.phase_id == phase.id, Submission.purpose == Purpose.SCORED)
    return not settings.open and not session.scalar(select(was_used))


def _guarded(session: Session, phase: Phase, *, public: bool) -> list[Phase]:
    """Public cases come with their truth or their scores, which every phase hides. Test inputs come alone."""
    if phase.challenge.is_benchmark:
        return []
    settings = phase.settings
    live = [each for each in phases_of(session, phase.challenge_id) if not each.frozen_at]
    unconfirmed = [each for each in live if each.slug not in settings.may_reveal]
    if not public:
        return [each for each in unconfirmed if each.id != phase.id and _hides_inputs(session, each)]
    # A dataset's own splits were checked against each other when it was built.
    dataset = settings.cases.dataset
    return [each for each in unconfirmed if not dataset or each.settings.cases.dataset != dataset]


def revealed(session: Session, phase: Phase, case_set_id: str | None, *, public: bool) -> dict[str, int]:
    """For each phase that offering these cases would harm, how many of their patients it uses."""
    guarded = _guarded(session, phase, public=public)
    patients = patients_in(session, case_set_id) if guarded else []
    counts = {
        each.slug: max(count_shared(patients, patients_in(session, cases)) for cases in _sets_of(session, each))
        for each in (guarded if patients else ())
    }
    return {slug: count for slug, count in counts.items() if count}


def may_offer(session: Session, phase: Phase, case_set_id: str, *, public: bool) -> bool:
    """Not while a hidden phase's cases are still being read, since they may be the same."""
    sources = (hidden_source(session, each) for each in _guarded(session, phase, public=public))
    imports = [find_import(session, source) for source in sources if source]
    is_known = all(each and each.state is not EditionState.CHECKING for each in imports)
    return is_known and not revealed(session, phase, case_set_id, public=public)


def leak_problems(session: Session, phase: Phase, public_set_id: str | None) -> Iterator[str]:
    if phase.settings.accepts != "algorithms":
        for cases in _sets_of(session, phase):
            yield from _describe("test inputs", revealed(session, phase, cases, public=False).items())
    yield from _describe("public cases", revealed(session, phase, public_set_id, public=True).items())


def _describe(what: str, shared: Iterable[tuple[str, int]]) -> Iterator[str]:
    for slug, count in shared:
        yield (
            f'Its {what} are withheld, since the hidden phase "{slug}" uses {count} of their patients. Choose cases '
            f'with no patient in common, or confirm that they may be given away: add "{slug}" to may_reveal.'
        )
