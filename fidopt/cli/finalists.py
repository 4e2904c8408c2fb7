"""`fidopt finalists`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from fidopt.cli.challenge import Challenge, challenge_path
from fidopt.cli.submission import id_of
from fidopt.cli.submit import Server
from fidopt.cli.summaries import print_table, printable, report
from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.client.connection import Connection
    from fidopt.contracts.organising import FinalistView

app = typer.Typer(help="For organisers: keep the best containers, download them, run them again.", no_args_is_help=True)

Phase = Annotated[str, typer.Argument(metavar="CHALLENGE/PHASE")]


def _finalists(connection: "Connection", challenge: str) -> "list[FinalistView]":
    from fidopt.contracts.organising import FinalistView

    return connection.get(f"{challenge_path(challenge)}/finalists", list[FinalistView])


def _path(challenge: str, submission: str) -> str:
    return f"{challenge_path(challenge)}/finalists/{quote(id_of(submission), safe='')}"


@app.command("list")
def list_finalists(challenge: Challenge, server: Server = None) -> None:
    """List the finalists."""
    from fidopt.client.connection import connect

    found = _finalists(connect(server), challenge)
    rows = [(each.submission, printable(each.name), printable(each.team), each.phase) for each in found]
    print_table([("ID", "Entry", "From", "Phase"), *rows])


@app.command()
def keep(
    target: Annotated[str, typer.Argument(metavar="CHALLENGE[/PHASE]")],
    submissions: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Single entries.")] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="The best of the phase's first N teams.")] = None,
    server: Server = None,
) -> None:
    """Keep entries' images and models past any retention rule."""
    from fidopt.client.connection import connect
    from fidopt.contracts.submissions import phase_path

    challenge, _, phase = target.partition("/")
    if not (phase if top else submissions):
        raise Refusal("Give CHALLENGE/PHASE with --top N, or a challenge and the ids of entries.")
    connection = connect(server)
    if top:
        connection.request("POST", f"{phase_path(target)}/finalists", json={"top": top})
    for submission in submissions or ():
        connection.request("PUT", _path(challenge, submission))
    list_finalists(challenge, server)


@app.command()
def release(
    challenge: Challenge, submission: Annotated[str, typer.Argument(metavar="ID")], server: Server = None
) -> None:
    """Let the usual retention rule apply to a finalist again."""
    from fidopt.client.connection import connect

    connect(server).request("DELETE", _path(challenge, submission))
    report("It is released.")


@app.command()
def run(target: Phase, server: Server = None) -> None:
    """Run every finalist on a phase, outside the quota."""
    from fidopt.client.connection import connect
    from fidopt.contracts.submissions import phase_path

    connection = connect(server)
    started = connection.send("POST", f"{phase_path(target)}/finalist-runs", None, list[str])
    print("\n".join(f"{connection.site}/submissions/{each}" for each in started) or "Every finalist is there already.")


@app.command()
def download(
    challenge: Challenge,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")] = Path("finalists"),
    server: Server = None,
) -> None:
    """Download the finalists' images and models, where the challenge's terms allow it."""
    from fidopt.client.connection import connect
    from fidopt.client.downloading import download_file

    connection = connect(server)
    found = _finalists(connection, challenge)
    for each in found:
        if not each.downloadable:
            report(f"{printable(each.name)} is left out: the terms that it was submitted under allow no download.")
            continue
        for part, ending in [("image", ".tar"), ("model", "-model.tar.gz")][: 1 + each.has_model]:
            file = output / f"{quote(each.submission, safe='')}{ending}"
            download_file(connection, f"{_path(challenge, each.submission)}/{part}", file)
            print(f"{file}  {printable(each.name)}, from {printable(each.team)}")
    if not any(each.downloadable for each in found):
        raise Refusal(f"{challenge} has no finalist that may be downloaded.")
