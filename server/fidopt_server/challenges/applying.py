"""Stores a challenge's settings. The forms and `fidopt challenge apply` both end here."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fidopt.boards.visibility import single_case_paths
from fidopt.contracts.applicability import why_not_applicable
from fidopt.contracts.challenges import ChallengeSettings, FileRole, PhaseSettings
from fidopt.contracts.datasets import Descriptor
from fidopt.contracts.documents import parse_document, suggest
from fidopt.contracts.errors import Refusal
from fidopt.contracts.methods import find_method
from fidopt_server.accounts.accounts import organises
from fidopt_server.accounts.audit import audit
from fidopt_server.challenges.agreements import keep_agreement
from fidopt_server.challenges.baselines import retire_failed_baselines, takes_atlases
from fidopt_server.challenges.datasets import NESTED, give_dataset, given_datasets, lock_benchmark, watch_corpus
from fidopt_server.challenges.editions import (
    attach_files,
    changed_files,
    check_edition,
    has_entries,
    next_edition,
    phase_files,
    scoring_problems,
    verify_file,
)
from fidopt_server.challenges.imports import find_import, hidden_source, start_import
from fidopt_server.challenges.queries import challenge_document, find_challenge, lock_phase
from fidopt_server.challenges.try_outs import try_out_source
from fidopt_server.database.base import Document
from fidopt_server.database.tables import (
    Account,
    Challenge,
    EditionState,
    KnownDataset,
    Membership,
    Phase,
    Role,
    Submission,
)
from fidopt_server.refusals import Conflict, Forbidden
from fidopt_server.site import Site

Uploads = Mapping[str, Mapping[FileRole, str]]

_SHAPES_THE_BOARD = ("cases", "scoring", "leaderboard", "evaluator", "baselines")

_LONGEST_VALUE = 200


def apply_challenge(
    site: Site,
    account: Account | None,
    settings: ChallengeSettings,
    uploads: Uploads | None = None,
    merge: Callable[[ChallengeSettings], ChallengeSettings] | None = None,
) -> Challenge:
    """Creates or updates it, all or nothing, and tries again whatever had failed.

    No account means the server itself. That, or an admin, also gives the challenge the datasets that it names.
    `merge` is given the stored settings, and returns those to store.
    """
    watch_corpus(site)
    with site.writing() as session:
        lock_benchmark(session)
        challenge = _find_or_create(session, account, settings)
        if merge:
            settings = merge(ChallengeSettings.model_validate(challenge_document(session, challenge)))
        for phase in _store(session, account, challenge, settings, uploads or {}):
            retry_failures(session, phase)
        return challenge


def create_challenge(site: Site, admin: Account, settings: ChallengeSettings) -> None:
    with site.writing() as session:
        lock_benchmark(session)
        if session.scalar(select(Challenge.id).where(Challenge.slug == settings.slug)):
            raise Conflict(f'There is a challenge "{settings.slug}" already. Choose another slug.')
        _find_or_create(session, admin, settings)


def edit_challenge(
    site: Site, account: Account, slug: str, edit: Callable[[Document], None], uploads: Uploads | None = None
) -> None:
    """Changes a part of the settings as they now are, so that two organisers' forms do not undo each other."""
    with site.writing() as session:
        lock_benchmark(session)
        challenge = find_challenge(session, slug)
        document = challenge_document(session, challenge)
        edit(document)
        _store(session, account, challenge, parse_document(ChallengeSettings, document, "This"), uploads or {})


def _find_or_create(session: Session, account: Account | None, settings: ChallengeSettings) -> Challenge:
    challenge = session.scalar(select(Challenge).where(func.lower(Challenge.slug) == settings.slug.lower()))
    if account and not (organises(session, account, challenge.id) if challenge else account.is_admin):
        raise Forbidden("Only a site admin creates a challenge, and only its organisers change it.")
    if challenge and challenge.slug != settings.slug:
        raise Conflict(f'slug: there is a challenge "{challenge.slug}". Use that spelling, or choose another slug.')
    if challenge is None:
        document = settings.model_dump(mode="json", exclude=NESTED)
        challenge = Challenge(slug=settings.slug, document=document, is_draft=settings.draft)
        session.add(challenge)
        session.flush()
        audit(session, challenge.id, account, "Created the challenge.")
        if account:
            session.add(Membership(challenge_id=challenge.id, account_id=account.id, role=Role.ORGANISER))
    return challenge


def _store(
    session: Session, account: Account | None, challenge: Challenge, settings: ChallengeSettings, uploads: Uploads
) -> list[Phase]:
    ids = session.scalars(select(Phase.id).where(Phase.challenge_id == challenge.id).order_by(Phase.id)).all()
    known = {phase.slug: phase for phase in (lock_phase(session, phase_id) for phase_id in ids)}
    wanted = {each.slug: each for each in settings.phases}
    problems = [f'uploads: there is no phase "{slug}".' for slug in uploads if slug not in wanted]
    problems += _structure_problems(session, challenge, known, wanted)
    problems += _own_problems(session, challenge, settings, known.values())
    for position, each in enumerate(wanted.values() if not problems else ()):
        found = _phase_problems(session, account, challenge, known.get(each.slug), each, uploads.get(each.slug, {}))
        problems += [f"phases.{position}.{problem}" for problem in found]
    if problems:
        raise Refusal.listing("Nothing was changed, because of these settings:", problems)
    ranks_change = settings.licences != challenge.settings.licences
    _store_own_settings(session, account, challenge, settings)
    for slug, phase in known.items():
        phase.board_revision += ranks_change
        if slug not in wanted and not phase.withdrawn:
            phase.withdrawn, phase.is_open = True, False
            audit(session, challenge.id, account, f"{slug}: removed the phase.")
    phases = [known.get(slug) or Phase(challenge=challenge, slug=slug) for slug in wanted]
    for position, phase in enumerate(phases):
        phase.position = 0 if challenge.is_benchmark else position
        _store_phase(session, account, phase, wanted[phase.slug], uploads.get(phase.slug, {}))
    return phases


def _structure_problems(
    session: Session, challenge: Challenge, known: Mapping[str, Phase], wanted: Mapping[str, PhaseSettings]
) -> list[str]:
    listed = {slug: phase for slug, phase in known.items() if not phase.withdrawn}
    if challenge.is_benchmark and listed.keys() != wanted.keys():
        return [f"phases: the benchmark has one for each open dataset, which are now: {', '.join(listed) or 'none'}."]
    return [
        f'phases: "{slug}" has submissions and cannot be removed or renamed. Keep it, with open set to false.'
        for slug, phase in listed.items()
        if slug not in wanted and has_entries(session, phase)
    ]


def _own_problems(
    session: Session, challenge: Challenge, settings: ChallengeSettings, phases: Iterable[Phase]
) -> Iterator[str]:
    if settings.draft and challenge.is_benchmark:
        yield "draft: the benchmark is always public. Make a challenge."
    elif settings.draft and not challenge.is_draft and _has_participants_entries(session, challenge):
        # An old copy of challenge.yml must not hide a running challenge, nor make its entries deletable.
        yield "draft: participants have submitted, so the challenge cannot become a draft again. Set it to false."
    if settings.licences != challenge.settings.licences:
        yield from (
            f"licences: the board of {phase.slug} is frozen. Unfreeze it to change this."
            for phase in phases
            if phase.frozen_at
        )


def _has_participants_entries(session: Session, challenge: Challenge) -> bool:
    senders = select(Submission.account_id).join(Phase).where(Phase.challenge_id == challenge.id)
    accounts = session.scalars(select(Account).where(Account.id.in_(senders))).all()
    return not all(organises(session, account, challenge.id) for account in accounts)


def _phase_problems(
    session: Session,
    account: Account | None,
    challenge: Challenge,
    phase: Phase | None,
    settings: PhaseSettings,
    uploads: Mapping[FileRole, str],
) -> list[str]:
    if phase and not phase.withdrawn and phase.settings == settings:
        return []
    if settings.cases.dataset and (account is None or account.is_admin) and not challenge.is_benchmark:
        try:
            give_dataset(session, account, challenge, settings.cases.dataset)
        except Refusal as refusal:
            return [f"cases.dataset: {refusal}"]
    problems = list(setting_problems(session, challenge, settings))
    if phase:
        problems += change_problems(session, phase, settings, new_files=bool(changed_files(session, phase, uploads)))
    return problems


def _store_own_settings(
    session: Session, account: Account | None, challenge: Challenge, settings: ChallengeSettings
) -> None:
    document = settings.model_dump(mode="json", exclude=NESTED)
    combined = {board.slug: board.model_dump(mode="json") for board in settings.combined_boards}
    old = challenge.settings.model_dump(mode="json", exclude=NESTED) | {"combined_boards": challenge.combined}
    for change in describe_changes(old, document | {"combined_boards": combined}):
        audit(session, challenge.id, account, f"Changed {change}.")
    challenge.document, challenge.combined, challenge.is_draft = document, combined, settings.draft
    keep_agreement(session, challenge)


def _store_phase(
    session: Session, account: Account | None, phase: Phase, settings: PhaseSettings, uploads: Mapping[FileRole, str]
) -> None:
    old = phase.settings if phase.id else None
    document = settings.model_dump(mode="json")
    if old is None or phase.withdrawn:
        audit(session, phase.challenge.id, account, f"{phase.slug}: added the phase.")
    if old:
        for change in describe_changes(old.model_dump(mode="json"), document):
            audit(session, phase.challenge_id, account, f"{phase.slug}: changed {change}.")
        if old != settings:
            phase.board_revision += 1
        if not settings.open or _gpus(settings) - _gpus(old) or settings.accepts != old.accepts:
            phase.is_open = False
        if settings.leaderboard.blind and not old.leaderboard.blind:
            phase.released_at = None
        if (old.cases.release_development, old.cases.try_out_folder) != (
            settings.cases.release_development,
            settings.cases.try_out_folder,
        ):
            phase.try_out_case_set_id = None
    phase.document, phase.withdrawn, phase.settled = document, False, False
    session.add(phase)
    session.flush()
    attach_files(session, account, phase, old.files if old else {}, uploads)


def _gpus(settings: PhaseSettings) -> set[str]:
    needs = {"algorithm": settings.resources.gpu, "evaluator": settings.evaluator.resources.gpu}
    return {program for program, needed in needs.items() if needed}


def retry_failures(session: Session, phase: Phase) -> None:
    phase.settled = False
    for file in phase_files(session, phase).values():
        if file.state is EditionState.FAILED:
            verify_file(session, file)
    for source in (hidden_source(session, phase), try_out_source(session, phase)):
        if (request := find_import(session, source)) and request.state is EditionState.FAILED:
            start_import(session, request)
    if (edition := next_edition(session, phase) or phase.edition) and edition.state is EditionState.FAILED:
        check_edition(session, phase, edition)
    for edition in filter(None, (phase.edition, next_edition(session, phase))):
        edition.rescored = False
    if not phase.frozen_at:
        retire_failed_baselines(session, phase)


def setting_problems(session: Session, challenge: Challenge, settings: PhaseSettings) -> Iterator[str]:
    if settings.scoring and not settings.evaluator.image and settings.cases.dataset:
        for path in single_case_paths(settings.scoring):
            yield f'scoring: "{path}" is one hidden case\'s value. Use a mean as the score, and a std as its error.'
    if not (name := settings.cases.dataset):
        return
    given = [settings.slug] if challenge.is_benchmark else given_datasets(session, challenge.id)
    if name not in given:
        # The same words whether or not the server has it, since a private dataset's name is private too.
        remedy = suggest(name, given) or " Ask a site admin."
        yield f'cases.dataset: "{name}" has not been given to this challenge.{remedy}'
        return
    dataset = session.get_one(KnownDataset, name)
    if (subset := settings.cases.subset) and subset not in dataset.subsets:
        known = ", ".join(dataset.subsets) or "none; name them under subsets in its dataset.json, and build it again"
        yield f'cases.subset: {name} has no subset "{subset}". It has: {known}.'
    if settings.cases.release_development and not dataset.development_checksum and not challenge.is_benchmark:
        yield f"cases.release_development: {name} has no built development cases. Build them, or turn this off."
    yield from _baseline_problems(settings, dataset)


def _baseline_problems(settings: PhaseSettings, dataset: KnownDataset) -> Iterator[str]:
    for name in settings.baselines:
        try:
            reason = why_not_applicable(find_method(name), dataset.name, Descriptor.model_validate(dataset.descriptor))
        except Refusal as refusal:
            yield f"baselines: {refusal}"
            continue
        if not reason and takes_atlases(name) and not dataset.development_checksum:
            reason = "it needs the development cases as atlases, and they have not been built"
        if reason:
            yield f"baselines: {name} does not apply, since {reason}. See `fidopt methods {dataset.name}`."


def change_problems(session: Session, phase: Phase, settings: PhaseSettings, *, new_files: bool) -> Iterator[str]:
    old = phase.settings
    if phase.frozen_at:
        changed = [group for group in _SHAPES_THE_BOARD if getattr(old, group) != getattr(settings, group)]
        yield from (f"{group}: the board is frozen. Unfreeze it to change this." for group in changed)
        if settings.submission.closes_at != old.submission.closes_at or (settings.open and not old.open):
            yield "open: the board is frozen. Unfreeze it before opening the phase again."
    if phase.challenge.is_benchmark and (settings.cases.subset or settings.files or settings.scoring):
        yield "cases: the benchmark scores whole datasets, with the built-in evaluator and columns. Make a challenge."
    edition = next_edition(session, phase) or phase.edition
    scores_alike = not new_files and old.cases == settings.cases and old.files == settings.files
    if edition and edition.state is EditionState.READY and scores_alike and settings.scoring != old.scoring:
        yield from scoring_problems(session, settings, edition, with_results=True)


def describe_changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in new | old:
            yield from describe_changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and old and isinstance(old[0], dict):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from describe_changes(*pair, f"{path}.{number}")
    elif old != new:
        yield f"{path} from {_shown(old)} to {_shown(new)}"


def _shown(value: Any) -> str:
    text = "nothing" if value in (None, "", []) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
