"""`fidopt submission`."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer

from fidopt.cli.submit import Server
from fidopt.cli.summaries import report
from fidopt.contracts.text import printable

app = typer.Typer(help="For organisers: see why a submission failed, or reject it.", no_args_is_help=True)

Submission = Annotated[str, typer.Argument(metavar="ID", help="The submission's id, or the address of its page.")]
Run = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The evaluator's Nth run.", show_default="the latest")
]


def id_of(submission: str) -> str:
    return submission.strip().rpartition("/submissions/")[2].partition("?")[0].partition("/")[0]


def _call(server: str | None, method: str, submission: str, action: str, **options: object) -> str:
    from fidopt.client.connection import connect

    return connect(server).request(method, f"/submissions/{quote(id_of(submission), safe='')}/{action}", **options).text


def _print(text: str) -> None:
    sys.stdout.write(printable(text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")) + "\n")


@app.command()
def log(
    submission: Submission,
    case: Annotated[str | None, typer.Option(help="Print the algorithm's log on this case instead.")] = None,
    run: Run = None,
    server: Server = None,
) -> None:
    """Print the evaluator's log. The audit log records this."""
    if case is not None:
        _print(_call(server, "GET", submission, "log", params={"case": case}))
    else:
        _print(_call(server, "GET", submission, "evaluator/log", params={"run": run} if run else None))


@app.command()
def metrics(submission: Submission, run: Run = None, server: Server = None) -> None:
    """Print the evaluator's whole metrics.json. The audit log records this."""
    _print(_call(server, "GET", submission, "evaluator/metrics", params={"run": run} if run else None))


@app.command()
def reject(
    submission: Submission,
    reason: Annotated[str, typer.Option(help="The entry's team reads it, so say nothing of hidden cases.")],
    server: Server = None,
) -> None:
    """Stop an entry, or take it off the leaderboard."""
    from fidopt.contracts.documents import parse_document
    from fidopt.contracts.results import RejectionRequest

    asked = parse_document(RejectionRequest, {"reason": reason}, "The rejection")
    _call(server, "POST", submission, "reject", json=asked.model_dump())
    report("It is rejected.")


@app.command()
def reinstate(submission: Submission, server: Server = None) -> None:
    """Take a rejection back. An entry without scores is scored again."""
    _call(server, "POST", submission, "reinstate")
    report("It is reinstated.")
