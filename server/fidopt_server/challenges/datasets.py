"""The corpus's datasets on the server: which are known, which challenge has each, and the benchmark's phases."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fidopt.boards.subgroups import Groups
from fidopt.contracts.challenges import BENCHMARK, CaseSource, ChallengeSettings, PhaseSettings
from fidopt.contracts.corpus_files import INDEX_FILE
from fidopt.contracts.documents import suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import data_folder, development_folder
from fidopt.corpus.built import built_names, open_dataset
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.baselines import light_methods
from fidopt_server.challenges.imports import dataset_checksum
from fidopt_server.challenges.queries import mark_board_stale, phases_of
from fidopt_server.database.base import Document
from fidopt_server.database.tables import Account, CaseSetVersion, Challenge, DatasetGrant, Edition, KnownDataset, Phase
from fidopt_server.refusals import Conflict, NotFound
from fidopt_server.site import Site

log = logging.getLogger(__name__)

NESTED = {"phases", "combined_boards"}
"""The settings that a challenge's own document leaves out."""

_SUMMARY = "A permanent leaderboard for each openly licensed dataset on this server."


def watch_corpus(site: Site) -> None:
    """Notices datasets that were built, rebuilt or removed. When there is none, it reads no file."""
    stamp = _corpus_stamp()
    with site.reading() as session:
        if set(session.scalars(select(KnownDataset.stamp))) == {stamp} or not (stamp or _knows_any(session)):
            return
    found = _describe_built()
    with site.writing() as session:
        lock_benchmark(session)
        _regroup_boards(session, found)
        _record(session, found, stamp)
        align_benchmark(session)
        session.execute(update(Phase).values(settled=False))


def _knows_any(session: Session) -> bool:
    return session.scalar(select(KnownDataset.name).limit(1)) is not None


def _corpus_stamp() -> str:
    marks = []
    for corpus in (data_folder(), development_folder()):
        for path in sorted([*corpus.glob("[!.]*"), *corpus.glob(f"[!.]*/{INDEX_FILE}")]):
            with suppress(OSError):
                status = path.stat()
                marks.append((str(path), status.st_ino, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(marks).encode()).hexdigest() if marks else ""


def _describe_built() -> dict[str, Document]:
    found: dict[str, dict[str, Any]] = {}
    with_development = built_names("development")
    for name in built_names():
        try:
            dataset = open_dataset(name)
            development = open_dataset(name, "development") if name in with_development else None
        except (Refusal, OSError) as problem:
            log.warning("The dataset %s cannot be offered: %s", name, problem)
            found[name] = {"present": False}
            continue
        descriptor = dataset.descriptor
        found[name] = {
            "present": True,
            "checksum": dataset_checksum(dataset),
            "development_checksum": dataset_checksum(development) if development and development.cases else None,
            "descriptor": descriptor.model_dump(mode="json", exclude_defaults=True),
            "subsets": {subset: len(ids) for subset, ids in dataset.subsets.items()},
            "origin": descriptor.derivation.dataset if descriptor.derivation else name,
            "is_open": descriptor.use == "open",
            "groups": dataset.groups or None,
        }
    return found


def _regroup_boards(session: Session, found: Mapping[str, Document]) -> None:
    """Has the boards of each dataset whose groups changed ranked again. Nothing is rescored."""
    stored = session.execute(select(KnownDataset.name, KnownDataset.groups))
    changed = [name for name, groups in stored if found.get(name, {}).get("groups", groups) != groups]
    editions = select(Edition.id).join(CaseSetVersion).where(CaseSetVersion.dataset.in_(changed))
    for phase in session.scalars(select(Phase).where(Phase.edition_id.in_(editions)).order_by(Phase.id)).all():
        mark_board_stale(session, phase.id)
        audit(session, phase.challenge_id, None, f"{phase.slug}: the groups of its cases changed.")


def groups_of(session: Session, edition: Edition) -> Groups:
    """The groups of its cases, as the corpus has them now. An organiser's own evaluator has none."""
    version = edition.case_set if edition.evaluator_upload_id is None else None
    groups = version and session.scalar(select(KnownDataset.groups).filter_by(name=version.dataset))
    if not (version and groups):
        return {}
    cases = session.execute(select(CaseSetVersion.public_ids).filter_by(id=version.id)).scalar_one()
    return {
        column: {case: value for case, value in values.items() if case in cases} for column, values in groups.items()
    }


def _record(session: Session, found: Mapping[str, Document], stamp: str) -> None:
    known = {row.name: row for row in session.scalars(select(KnownDataset))}
    for name in found.keys() - known.keys():
        known[name] = KnownDataset(name=name, checksum="", descriptor={}, subsets={}, origin=name, is_open=False)
    for name, row in known.items():
        for column, value in (found.get(name, {"present": False}) | {"stamp": stamp}).items():
            setattr(row, column, value)
    session.add_all(known.values())


def present_datasets(session: Session) -> list[str]:
    return list(session.scalars(select(KnownDataset.name).where(KnownDataset.present).order_by(KnownDataset.name)))


def find_dataset(session: Session, name: str) -> KnownDataset:
    """For admins alone: the refusal may name a private dataset."""
    if name not in (present := present_datasets(session)):
        fix = "Run `fidopt build` with the server's FIDOPT_DATA."
        raise NotFound(f'The server has no built dataset "{name}".{suggest(name, present)} {fix}')
    return session.get_one(KnownDataset, name)


def given_datasets(session: Session, challenge_id: int) -> list[str]:
    given = select(DatasetGrant.dataset).where(DatasetGrant.challenge_id == challenge_id)
    return list(session.scalars(given.order_by(DatasetGrant.dataset)))


def give_dataset(session: Session, admin: Account | None, challenge: Challenge, name: str) -> None:
    """Lets the challenge's organisers see the dataset's truth, and so takes it off `benchmark`."""
    lock_benchmark(session)
    if name in given_datasets(session, challenge.id):
        return
    if challenge.is_benchmark:
        raise Refusal("The benchmark includes every open dataset automatically. Give this one to another challenge.")
    session.add(DatasetGrant(challenge_id=challenge.id, dataset=find_dataset(session, name).name))
    audit(session, challenge.id, admin, f"Gave the dataset {name} to the challenge.")
    align_benchmark(session)


def take_dataset_back(session: Session, admin: Account, challenge: Challenge, name: str) -> None:
    lock_benchmark(session)
    for phase in phases_of(session, challenge.id):
        live = phase.edition and phase.edition.case_set
        if name in (phase.settings.cases.dataset, live and live.dataset):
            raise Conflict(f"The phase {phase.slug} uses {name}. Give it other cases first.")
    if grant := session.get(DatasetGrant, (challenge.id, name)):
        session.delete(grant)
        audit(session, challenge.id, admin, f"Took the dataset {name} back.")
        align_benchmark(session)


def lock_benchmark(session: Session) -> Challenge:
    """Whoever changes a challenge's settings or its datasets holds this one lock first."""
    query = select(Challenge).where(Challenge.slug == BENCHMARK).with_for_update(key_share=True)
    if session.scalar(query) is None:
        settings = ChallengeSettings(slug=BENCHMARK, title="Benchmark", summary=_SUMMARY)
        try:
            with session.begin_nested():
                session.add(Challenge(slug=BENCHMARK, document=settings.model_dump(mode="json", exclude=NESTED)))
        except IntegrityError:
            pass  # Another process made it first.
    return session.scalars(query).one()


def align_benchmark(session: Session) -> None:
    benchmark = lock_benchmark(session)
    offered = {dataset.name: dataset for dataset in _offered(session)}
    phases = {phase.slug: phase for phase in session.scalars(select(Phase).where(Phase.challenge_id == benchmark.id))}
    for name, phase in phases.items():
        if phase.withdrawn == (name in offered):
            phase.withdrawn, phase.is_open, phase.settled = name not in offered, False, False
            audit(session, benchmark.id, None, f"{'Withdrew' if phase.withdrawn else 'Offered'} {name}.")
    for name in sorted(offered.keys() - phases.keys()):
        session.add(Phase(challenge_id=benchmark.id, slug=name, document=_first_settings(offered[name])))
        audit(session, benchmark.id, None, f"Offered {name}.")
    if without := [slug for slug, board in benchmark.combined.items() if not offered.keys() >= set(board["phases"])]:
        benchmark.combined = {slug: board for slug, board in benchmark.combined.items() if slug not in without}
        audit(session, benchmark.id, None, f"Removed the combined boards that lost a phase: {', '.join(without)}.")


def _offered(session: Session) -> list[KnownDataset]:
    # A dataset that shares its images with a challenge's would give away scores on that challenge's test cases.
    taken = select(KnownDataset.origin).join(DatasetGrant)
    offered = select(KnownDataset).where(KnownDataset.present, KnownDataset.is_open)
    return list(session.scalars(offered.where(KnownDataset.origin.not_in(session.scalars(taken).all()))))


def _first_settings(dataset: KnownDataset) -> Document:
    return PhaseSettings(
        slug=dataset.name,
        title=title_of(dataset),
        accepts="both",
        cases=CaseSource(dataset=dataset.name, release_development=True),
        baselines=tuple(chosen.name for chosen in light_methods(dataset) if chosen.method.do_nothing),
    ).model_dump(mode="json")


def title_of(dataset: KnownDataset) -> str:
    return (dataset.descriptor.get("title") or "").strip()[:200] or dataset.name


def draft_challenge(dataset: KnownDataset) -> ChallengeSettings:
    """It takes containers alone, which is the choice that gives nothing away."""
    baselines = tuple(chosen.name for chosen in light_methods(dataset))
    phase = PhaseSettings(slug="test", title="Test", cases=CaseSource(dataset=dataset.name), baselines=baselines)
    summary = (dataset.descriptor.get("summary") or "")[:1000]
    return ChallengeSettings(slug=dataset.name.lower(), title=title_of(dataset), summary=summary, phases=(phase,))
