"""`fidopt submit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fidopt.cli.summaries import plain_faults, report
from fidopt.contracts.errors import Refusal
from fidopt.contracts.text import printable

if TYPE_CHECKING:
    from fidopt.client.connection import Connection

Target = Annotated[str, typer.Argument(help="A dataset of the benchmark, or challenge/phase.")]
Server = Annotated[str | None, typer.Option(metavar="URL", help="The server.", show_default="FIDOPT_URL")]


def submit(
    name: Annotated[str, typer.Argument(help="The entry's name on the board.")],
    target: Target,
    image: Annotated[
        str | None,
        typer.Option(metavar="TAG_OR_ARCHIVE", help="A container: its tag, a `docker save` archive, or stored:ID."),
    ] = None,
    fields: Annotated[
        Path | None,
        typer.Option(
            "--fields",
            "--predictions",
            metavar="DIR",
            help="A folder, or a ZIP, of <case>.nii.gz; or what the phase's own evaluator reads.",
        ),
    ] = None,
    voxels: Annotated[bool, typer.Option("--voxels", help="The fields are Learn2Reg's, in voxels.")] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A .tar.gz, or stored:ID, that the container finds at /opt/ml/model."),
    ] = None,
    try_out: Annotated[
        bool, typer.Option("--try-out", help="Run on public cases, with logs, outside the scored quota.")
    ] = False,
    licence: Annotated[
        str | None, typer.Option(metavar="SPDX", help="The method's licence.", show_default="undeclared")
    ] = None,
    comment: Annotated[str, typer.Option(help="Shown on the board, where the phase allows it.")] = "",
    supplement: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PDF or text file, where the phase asks for one.")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="An address such as a preprint's, where the phase asks for one.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Continue after a cut connection.")] = None,
    server: Server = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")] = False,
) -> None:
    """Send a container or predictions to a server, wait, and print the line. FIDOPT_TOKEN names your account."""
    from fidopt.client.connection import connect
    from fidopt.client.submitting import Parcel, send_submission, server_of
    from fidopt.contracts.documents import parse_document
    from fidopt.contracts.submissions import SubmissionDetails

    if bool(image) == bool(fields):
        raise Refusal("Give one thing to submit: a container with --image, or predictions with --fields.")
    form = "container" if image else "predictions"
    said = {"try_out": try_out, "voxels": voxels, "licence": licence, "comment": comment, "supplementary_url": url}
    details = parse_document(SubmissionDetails, {"name": name, "form": form} | said, "The submission")
    connection = connect(server or (server_of(resume) if resume else None))
    with plain_faults():
        parcel = Parcel(target, details, image or str(fields), model, supplement)
        submission_id, resume = send_submission(connection, parcel, resume)
    _print_result(connection, submission_id, resume, as_json)


def _print_result(connection: "Connection", submission_id: str, resume: str, as_json: bool) -> None:
    from fidopt.client import following
    from fidopt.client.connection import Unreachable

    report(f"Submitted: {connection.site}/submissions/{submission_id}")
    try:
        view = following.wait_for_end(connection, submission_id)
        standing = following.wait_for_standing(connection, view)
    except Unreachable as outage:
        raise Refusal(f"{outage} The submission goes on without you: follow it with --resume {resume}.") from None
    if as_json:
        print(json.dumps(following.result_document(connection, view, standing), indent=2))
    else:
        print(printable("\n".join(following.result_lines(view, standing))))
    if log := following.failure_log(connection, view):
        report(log)
    if view.replay_id:
        report(f"It is run again on a public case, for its log: {connection.site}/submissions/{view.replay_id}")
    if view.state != "scored":
        raise Refusal(printable(view.message))
