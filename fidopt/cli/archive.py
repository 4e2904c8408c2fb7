"""`fidopt challenge archive`."""

from pathlib import Path
from typing import Annotated

import typer

from fidopt.cli.submit import Server


def archive(
    challenge: Annotated[str, typer.Argument(help="The challenge's slug.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.", show_default="CHALLENGE-archive"),
    ] = None,
    server: Server = None,
) -> None:
    """Write a challenge as a static site that needs no server. It holds what a visitor may see."""
    from fidopt.client.archive import download_archive
    from fidopt.client.connection import connect

    folder = output or Path(f"{challenge}-archive")
    download_archive(connect(server, need_account=False), challenge, folder)
    print(folder / "index.html")
