"""What `fidopt doctor` tries. Each part is really used, and nothing is changed but that a damaged file is noted."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from fidopt.contracts.errors import Refusal
from fidopt.contracts.locations import data_folder
from fidopt.corpus.built import built_names, open_dataset
from fidopt.sandbox.base import SandboxFault
from fidopt.sandbox.choice import choose_sandbox
from fidopt_server.database.files import StoreUnavailable
from fidopt_server.database.schema import current_revision, known_revisions
from fidopt_server.database.tables import CaseSetVersion
from fidopt_server.queue.workers import Needs, live_workers, why_none_of
from fidopt_server.settings import ServerSettings
from fidopt_server.site import Site
from fidopt_server.work.mail import mail_server
from fidopt_server.work.storage import list_suspects, read_for_damage


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "FAILED"]
    text: str


def examine(settings: ServerSettings, gpus: list[str]) -> Iterator[tuple[str, Finding]]:
    gpu_checks: list[Callable[[ServerSettings], Finding]] = [partial(_gpu, gpu) for gpu in gpus]
    checks: list[tuple[str, Callable[[ServerSettings], Finding]]] = [
        ("engine", _engine),
        *(("GPU", check) for check in gpu_checks or [_no_gpu]),
        ("database", _database),
        ("storage", _storage),
        ("corpus", _corpus),
        *([("mail", _mail)] if settings.sends_mail else []),
    ]
    for part, check in checks:
        try:
            yield part, check(settings)
        except (Refusal, SandboxFault) as error:
            yield part, Finding("FAILED", str(error))
        except OSError as error:
            yield part, Finding("FAILED", f"{error}. Give this user that path, or name another in the settings.")


def _engine(settings: ServerSettings) -> Finding:
    sandbox = choose_sandbox()
    sandbox.check(settings.scratch_folder)
    return Finding("note" if sandbox.why_no_images() else "ok", sandbox.describe())


def _gpu(gpu: str, settings: ServerSettings) -> Finding:
    choose_sandbox().check(settings.scratch_folder, gpu)
    return Finding("ok", f"A program used GPU {gpu}.")


def _no_gpu(settings: ServerSettings) -> Finding:
    fix = "Name one with --gpu 0 or FIDOPT_GPUS." if shutil.which("nvidia-smi") else "No NVIDIA driver is in sight."
    return Finding("note", f"No GPU is declared, so only phases without one can run here. {fix}")


def _database(settings: ServerSettings) -> Finding:
    site = Site(settings)
    try:
        with site.reading() as session:
            revision, known = current_revision(session.connection()), known_revisions(session.connection())
            if revision is not None and revision not in known:
                raise Refusal(f"A later fidopt wrote {site.engine.url}. Upgrade this installation.")
            if revision != known[0]:
                return Finding("note", f"{site.engine.url} answers. `fidopt server` will make or migrate its tables.")
            workers = live_workers(session)
    except SQLAlchemyError as error:
        reason = str(getattr(error, "orig", error)).strip().splitlines()[0]
        raise Refusal(f"Cannot use {site.engine.url}: {reason}. Start it, or correct FIDOPT_DATABASE_URL.") from None
    finally:
        site.close()
    if problem := why_none_of(workers, Needs(gpu=all(worker.gpu for worker in workers))):
        return Finding("note", f"{site.engine.url} is up to date. {problem}")
    return Finding("ok", f"{site.engine.url} is up to date. Workers: {', '.join(worker.name for worker in workers)}.")


def _storage(settings: ServerSettings) -> Finding:
    site = Site(settings)
    place = site.files.folder or f"The bucket {settings.s3_bucket}"
    try:
        site.files.probe()
    except (StoreUnavailable, OSError) as error:
        fix = "Check its permissions" if site.files.folder else "Make the bucket, and check the FIDOPT_S3_ settings"
        cause = str(error).splitlines()[0].removeprefix("The file store cannot be used: ").rstrip(".")
        raise Refusal(f"{place} cannot be used: {cause}. {fix}.") from None
    _require_stored_files(site)
    settings.scratch_folder.mkdir(parents=True, exist_ok=True)
    if problem := site.disk_problem() or site.disk_problem(settings.scratch_folder):
        raise Refusal(f"{problem} Free some space, or lower FIDOPT_MIN_FREE_GB.")
    free = shutil.disk_usage(settings.scratch_folder).free
    return Finding("ok", f"{place} stored a file and gave it back. Jobs have {free / 1e9:.0f} GB of disk.")


def _require_stored_files(site: Site) -> None:
    """Every file must be there with its size. Case sets are read too, since every score depends on them."""
    try:
        with site.reading() as session:
            if current_revision(session.connection()) != known_revisions()[0]:
                return
            case_sets = set(session.scalars(select(CaseSetVersion.key)))
    except SQLAlchemyError:
        return  # The database's own check reports it.
    if damaged := read_for_damage(site, case_sets | list_suspects(site)):
        raise Refusal.listing("Stored files are damaged. Run `fidopt admin check-files`:", list(damaged.values()))


def _mail(settings: ServerSettings) -> Finding:
    try:
        with mail_server(settings) as connection:
            connection.ehlo_or_helo_if_needed()
    except OSError as error:
        raise Refusal(f"Cannot use {settings.smtp_host}: {error}. Check the FIDOPT_SMTP_ settings.") from None
    return Finding("ok", f"{settings.smtp_host} accepted a connection. No mail was sent.")


def _corpus(settings: ServerSettings) -> Finding:
    names, problems = built_names(), []
    for name in names:
        try:
            cases = open_dataset(name).cases
        except Refusal as refusal:
            problems.append(str(refusal))
            continue
        if missing := [path for case in cases for path in case.files.values() if not path.exists()]:
            problems.append(f"{missing[0]} is missing. Run `fidopt build {name} --from DIR` again.")
    if problems:
        raise Refusal.listing(f"Not every dataset in {data_folder()} can be used:", problems)
    if not names:
        return Finding("note", f"{data_folder()} holds no dataset. Build one with `fidopt build`, or set FIDOPT_DATA.")
    return Finding("ok", f"{data_folder()} holds {', '.join(names)}. `fidopt verify` checks their content.")
