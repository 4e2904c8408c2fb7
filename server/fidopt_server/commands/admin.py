"""`fidopt admin`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fidopt.contracts.errors import Refusal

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


def backup(
    archive: Annotated[Path, typer.Argument(help="The tar archive to write; - for standard output.")],
) -> None:
    """Write the database and the stored files into one archive. The server may keep running."""
    import os
    import tempfile

    from fidopt.contracts.errors import Refusal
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


app = typer.Typer(help="Look after a server. Run these with its settings, beside its folder.", no_args_is_help=True)
app.command("add-user")(add_user)
app.command("reset-link")(reset_link)
app.command()(backup)
app.command()(restore)
