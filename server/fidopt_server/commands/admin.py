"""`fidopt admin`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt_server.site import Site

_STREAM = Path("-")


def add_user(
    name: Annotated[str, typer.Argument(help="The account's name.")],
    admin: Annotated[bool, typer.Option("--admin", help="Make it a site admin.")] = False,
) -> None:
    """Make a verified account and print an API token. Run again, it prints another token."""
    from fidopt_server.accounts.accounts import account_named, create_account
    from fidopt_server.accounts.audit import audit
    from fidopt_server.accounts.tokens import issue_token
    from fidopt_server.accounts.verification import why_confined
    from fidopt_server.database.tables import TokenKind
    from fidopt_server.site import open_site

    with open_site().writing() as session:
        account = account_named(session, name) or create_account(session, name, verified=True)
        if account.signed_up:
            raise Refusal(
                f'A visitor has signed up as "{account.name}", and would gain these rights. Choose another name.'
            )
        if admin and account.confined:
            raise Refusal(why_confined(account))
        account.is_admin |= admin
        token = issue_token(session, account, TokenKind.API, label="fidopt admin add-user")
        audit(session, None, None, f"Made a token for {account.name}{', a site admin' if account.is_admin else ''}.")
    print(f"For a password, run `fidopt admin reset-link {account.name}`. The API token:", file=sys.stderr, flush=True)
    print(token)


def reset_link(name: Annotated[str, typer.Argument(help="The account's name.")]) -> None:
    """Print a link at which an account's owner chooses a new password."""
    from fidopt_server.accounts.accounts import find_account
    from fidopt_server.accounts.verification import RESET_HOURS, issue_reset_path
    from fidopt_server.site import open_site

    site = open_site()
    with site.writing() as session:
        path = issue_reset_path(session, find_account(session, name), None)
    noted = site.settings.address_file
    address = site.settings.public_address or (noted.read_text() if noted.exists() else "")
    where = "" if address else " Put the site's address before it."
    print(f"The link works once, for {RESET_HOURS} hours.{where}", file=sys.stderr, flush=True)
    print(address + path)


def delete_user(
    name: Annotated[str, typer.Argument(help="The account's name.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete an account, as its owner can. A frozen leaderboard keeps its entries, without the name."""
    from fidopt_server.accounts.accounts import find_account
    from fidopt_server.personal_data import delete_account
    from fidopt_server.site import open_site

    site = open_site()
    with site.reading() as session:
        account = find_account(session, name)
    if not yes:
        typer.confirm(f"Delete {account.name} and its uploads for good?", abort=True)
    with site.writing() as session:
        delete_account(session, account)
    print(f"Deleted {account.name}.")


def backup(
    archive: Annotated[Path, typer.Argument(help="The tar archive to write; - for standard output.")],
) -> None:
    """Write the database and the stored files into one archive. The server may keep running."""
    import os
    import tempfile

    from fidopt_server.backups import write_backup
    from fidopt_server.settings import load_settings
    from fidopt_server.site import Site

    site = Site(load_settings())
    if archive == _STREAM:
        if sys.stdout.isatty():
            raise Refusal("An archive cannot go to a terminal. Add `> backup.tar`, and -T to `docker compose run`.")
        contents = write_backup(site, sys.stdout.buffer)
    else:
        # An earlier backup of the same name stays until this one is whole.
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            partial = Path(folder, archive.name)
            partial.touch(mode=0o600)
            with partial.open("wb") as file:
                contents = write_backup(site, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(archive)
    print(f"Saved {contents}. The archive holds the hidden cases: guard it as you guard them.", file=sys.stderr)


def restore(
    archive: Annotated[Path, typer.Argument(help="What `fidopt admin backup` wrote; - for standard input.")],
) -> None:
    """Fill a new server from a backup, before its first start. It may use another kind of database or store."""
    from fidopt_server.backups import restore_backup
    from fidopt_server.settings import load_settings
    from fidopt_server.site import Site

    with sys.stdin.buffer if archive == _STREAM else archive.open("rb") as file:
        contents = restore_backup(Site(load_settings()), file)
    print(f"Restored {contents}. The corpus in FIDOPT_DATA is no part of a backup: copy it, or build it again.")
    if contents.missing:
        warning = Refusal.listing("The backup was incomplete. `fidopt admin check-files` deals with:", contents.missing)
        print(warning, file=sys.stderr)


def verify_backup(
    archive: Annotated[Path, typer.Argument(help="What `fidopt admin backup` wrote; - for standard input.")],
) -> None:
    """Check that a backup is whole and would restore. It changes nothing, and runs on any machine."""
    from fidopt_server import backups

    with sys.stdin.buffer if archive == _STREAM else archive.open("rb") as file:
        print(f"The backup is whole: {backups.verify_backup(file)}.")


def check_files(
    give_up: Annotated[
        bool, typer.Option("--give-up", help="Accept the loss of the damaged files, so that backups go on.")
    ] = False,
) -> None:
    """Read every stored file against its checksums. The server may keep running."""
    from fidopt_server.work import storage

    with _used_site() as site:
        damaged = storage.read_for_damage(site)
        if give_up:
            storage.give_up(site, damaged)
    if not damaged:
        print("No stored file is damaged.")
        return
    print("\n".join(damaged.values()))
    if not give_up:
        raise Refusal(
            "A running server imports damaged cases again, and makes downloads and pictures again. Copy any other "
            "file back from a backup's `files/` folder, or accept its loss with --give-up."
        )
    print("Backups now leave these out.")


def space() -> None:
    """Show what takes the file store's space."""
    from fidopt_server.wording import byte_size
    from fidopt_server.work.storage import measure_space

    with _used_site() as site:
        found = measure_space(site)
    tables: dict[str, dict[Any, int]] = {
        f"The file store holds {byte_size(sum(found.by_kind.values()))}": found.by_kind,
        "Uploads, by kind": found.by_upload_kind,
        "Uploads, by account": found.by_account,
    }
    for title, sizes in tables.items():
        print(f"{title}:", *(f"{byte_size(size):>12}  {name}" for name, size in sizes.items()), sep="\n", end="\n\n")
    print("`fidopt admin free-space --days N` shows what can be deleted.")


def free_space(
    days: Annotated[float, typer.Option(min=0, max=36500, help="Take the uploads that have been unused this long.")],
    account: Annotated[str | None, typer.Option(help="Take only this account's.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete them. Without it, they are only counted.")] = False,
) -> None:
    """Delete old images, models, failed predictions and unused uploads. Scores and rankings stay."""
    from sqlalchemy import func, select

    from fidopt_server.accounts.accounts import find_account
    from fidopt_server.accounts.audit import audit
    from fidopt_server.database.base import now
    from fidopt_server.database.tables import Upload
    from fidopt_server.site import delete_discarded_files
    from fidopt_server.uploads.stored import bytes_freed_by, discard_uploads, reclaim_chunks, unused_since
    from fidopt_server.wording import byte_size

    with _used_site() as site:
        with site.reading() as session:
            chosen = unused_since(now() - timedelta(days=days))
            if account:
                chosen &= Upload.account_id == find_account(session, account).id
            count = session.scalar(select(func.count(Upload.id)).where(chosen))
            summary = f"{count} uploads, which take {byte_size(bytes_freed_by(session, chosen))}"
        if not delete:
            print(f"Unused for {days:g} days: {summary}. Add --delete to delete them.")
            return
        discard_uploads(site, chosen)
        with site.writing() as session:
            audit(session, None, None, f"Deleted {summary}, unused for {days:g} days.")
        reclaim_chunks(site)
        while delete_discarded_files(site):
            pass
    print(f"Deleted {summary}.")


@contextmanager
def _used_site() -> Iterator["Site"]:
    from fidopt_server.backups import require_current_schema, within_reach
    from fidopt_server.settings import load_settings
    from fidopt_server.site import Site

    site = Site(load_settings())
    with within_reach(site):
        require_current_schema(site)
        yield site


app = typer.Typer(help="Look after a server. Run these with its settings, beside its folder.", no_args_is_help=True)
app.command("add-user")(add_user)
app.command("reset-link")(reset_link)
app.command()(delete_user)
app.command()(backup)
app.command()(restore)
app.command()(verify_backup)
app.command()(check_files)
app.command()(space)
app.command()(free_space)
