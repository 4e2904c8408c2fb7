"""`fidopt challenge`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from fidopt.cli.archive import archive
from fidopt.cli.submit import Server
from fidopt.cli.summaries import print_table, printable, report
from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.client.connection import Connection
    from fidopt.contracts.organising import ChallengeStatus, PhaseStatus, Preview

app = typer.Typer(help="Run a challenge, from its challenge.yml to its archive.", no_args_is_help=True)

Challenge = Annotated[str, typer.Argument(help="The challenge's slug.")]


def challenge_path(challenge: str) -> str:
    return f"/challenges/{quote(challenge, safe='')}"


@app.command()
def apply(
    file: Annotated[Path, typer.Argument(help="The settings, or the folder that holds them.")] = Path("challenge.yml"),
    dataset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="First write the file: one phase on this dataset, with baselines."),
    ] = None,
    switch: Annotated[bool, typer.Option("--switch", help="Switch each rescored board to its new edition.")] = False,
    server: Server = None,
) -> None:
    """Create or update a challenge, upload the files that it names, and wait for its checks."""
    from fidopt.client.challenges import apply_settings, wait_until_settled
    from fidopt.client.connection import connect
    from fidopt.contracts.challenges import CHALLENGE_FILE, ChallengeSettings
    from fidopt.contracts.documents import read_document

    file = file / CHALLENGE_FILE if file.is_dir() else file
    if not dataset and not file.exists():
        raise Refusal(f"There is no {file}. To have one written for a built dataset, add --dataset NAME.")
    if dataset:
        _write_draft(connect(server), dataset, file)
    settings, connection = read_document(ChallengeSettings, file), connect(server)
    apply_settings(connection, settings, file.parent, report)
    status = wait_until_settled(connection, settings.slug, report)
    previews = {phase.slug: phase.preview for phase in status.phases if phase.preview}
    if switch:
        for slug, preview in previews.items():
            path = f"/challenges/{settings.slug}/phases/{slug}/switch"
            connection.request("POST", path, json={"edition": preview.edition})
        status = wait_until_settled(connection, settings.slug, report)
    for phase in status.phases:
        _print_phase(f"{settings.slug}/{phase.slug}", phase)
        if phase.slug in previews:
            _print_preview(previews[phase.slug], switched=switch)
    _print_warnings(status)
    print(f"{connection.site}/c/{settings.slug}")
    if wrong := [phase.slug for phase in status.phases if phase.problems]:
        raise Refusal(f"The settings are stored, and {', '.join(wrong)} must be fixed as above. Then apply again.")


@app.command()
def status(challenge: Challenge, server: Server = None) -> None:
    """Print each phase's checklist: what keeps it from opening, and what is unwise."""
    from fidopt.client.connection import connect
    from fidopt.contracts.organising import ChallengeStatus

    found = connect(server).get(f"{challenge_path(challenge)}/status", ChallengeStatus)
    for phase in found.phases:
        _print_phase(f"{found.slug}/{phase.slug}", phase)
    _print_warnings(found)


@app.command()
def export(challenge: Challenge, server: Server = None) -> None:
    """Print a challenge's settings as a challenge.yml."""
    from fidopt.client.connection import connect
    from fidopt.contracts.challenge_files import challenge_text
    from fidopt.contracts.challenges import ChallengeSettings

    settings = connect(server).get(f"{challenge_path(challenge)}/settings", ChallengeSettings)
    sys.stdout.buffer.write(challenge_text(settings).encode())


@app.command()
def delete(
    challenge: Challenge,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    server: Server = None,
) -> None:
    """Delete a draft, with its submissions, cases and files."""
    from fidopt.client.connection import connect

    connection = connect(server)
    if not yes:
        typer.confirm(f"Delete {challenge} and all that it stored, for good?", abort=True)
    connection.request("DELETE", challenge_path(challenge))
    report(f"The draft {challenge} is deleted.")


@app.command()
def announce(
    challenge: Challenge,
    title: str,
    text: Annotated[str, typer.Argument(help="Markdown.")] = "",
    server: Server = None,
) -> None:
    """Put an announcement on the challenge's pages, and mail it to its members."""
    from fidopt.client.connection import connect
    from fidopt.contracts.documents import parse_document
    from fidopt.contracts.organising import AnnouncementRequest, AnnouncementView

    written = parse_document(AnnouncementRequest, {"title": title, "markdown": text}, "The announcement")
    connection = connect(server)
    connection.send("POST", f"{challenge_path(challenge)}/announcements", written, AnnouncementView)
    print(f"{connection.site}/announcements/{challenge}")


@app.command()
def agreement(
    challenge: Challenge,
    accept: Annotated[bool, typer.Option("--accept", help="Accept it without being asked.")] = False,
    server: Server = None,
) -> None:
    """For participants: read the challenge's data-use agreement, and accept it."""
    from fidopt.client.connection import connect
    from fidopt.contracts.organising import AgreementView

    connection, path = connect(server), f"{challenge_path(challenge)}/agreement"
    text = connection.get(path, AgreementView)
    print(printable(text.markdown))
    if text.accepted_at is None:
        if not accept:
            typer.confirm("Do you accept this agreement?", abort=True)
        connection.request("POST", path, json={"sha256": text.sha256})
    report("You have accepted it.")


@app.command()
def participants(challenge: Challenge, server: Server = None) -> None:
    """Print the challenge's members as CSV."""
    _print_table(challenge, "participants.csv", server)


@app.command()
def entries(challenge: Challenge, server: Server = None) -> None:
    """Print the challenge's entries, with their ranks and scores, as CSV."""
    _print_table(challenge, "entries.csv", server)


app.command()(archive)


def _print_table(challenge: str, name: str, server: str | None) -> None:
    from fidopt.client.connection import connect

    sys.stdout.buffer.write(connect(server).request("GET", f"{challenge_path(challenge)}/{name}").content)


def _print_warnings(status: "ChallengeStatus") -> None:
    for warning in status.warnings:
        print(printable(f"Warning: {warning}"))


def _write_draft(connection: "Connection", dataset: str, file: Path) -> None:
    from fidopt.contracts.challenge_files import challenge_text
    from fidopt.contracts.challenges import ChallengeSettings
    from fidopt.contracts.documents import write_atomically

    if file.exists():
        raise Refusal(f"{file} exists already. Leave --dataset out to apply it, or name another file.")
    settings = connection.get(f"/datasets/{quote(dataset, safe='')}/draft", ChallengeSettings)
    write_atomically(file, challenge_text(settings).encode())
    report(f"Wrote {file}. Edit it and apply it again at any time.")


def _print_phase(target: str, phase: "PhaseStatus") -> None:
    lines = [f"{target} is {'open' if phase.open else 'closed'}."]
    lines += [f"  {role}: {file.name}, {file.state}" for role, file in phase.files.items()]
    lines += [f"  baseline {name}: {state}" for name, state in phase.baselines.items()]
    lines += [f"  {text}" for text in (*phase.busy, *phase.waits_for, *phase.awaits)]
    lines += [f"  Warning: {warning}" for warning in phase.warnings]
    lines += [f"  Problem: {problem}" for problem in phase.problems]
    print(printable("\n".join(lines)))


def _print_preview(preview: "Preview", *, switched: bool) -> None:
    rows = [
        ("", printable(each.name), printable(each.team), str(each.before or "-"), str(each.after or "-"), note)
        for each in preview.changes
        for note in ["" if each.rescored else "cannot be rescored"]
    ]
    print_table([("", "Entry", "Team", "Old rank", "New rank", ""), *rows])
    print("  The board has switched." if switched else "  The board is unchanged. To switch it, apply with --switch.")
