"""The `fidopt` command. Each subcommand's module is imported only when it is called."""

import pkgutil
import sys
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fidopt.contracts.errors import Refusal
from fidopt.contracts.files import ON_WINDOWS

_COMMANDS = {
    "compare": "fidopt.cli.compare:compare",
    "new": "fidopt.cli.new:new",
    "check": "fidopt.cli.check:check",
    "methods": "fidopt.cli.methods:methods",
    "run": "fidopt.cli.run:run",
    "tune": "fidopt.cli.tune:tune",
    "score": "fidopt.cli.score:score",
    "package": "fidopt.cli.package:package",
    "leaderboard": "fidopt.cli.leaderboard:leaderboard",
    "report": "fidopt.cli.report:report",
    "datasets": "fidopt.cli.corpus:datasets",
    "draw": "fidopt.cli.corpus:draw",
    "build": "fidopt.cli.corpus:build",
    "convert": "fidopt.cli.corpus:convert",
    "verify": "fidopt.cli.corpus:verify",
    "preview": "fidopt.cli.corpus:preview",
    "download": "fidopt.cli.download:download",
    "submit": "fidopt.cli.submit:submit",
    "submission": "fidopt.cli.submission:app",
    "challenge": "fidopt.cli.challenge:app",
    "finalists": "fidopt.cli.finalists:app",
    "base-image": "fidopt.cli.base_image:base_image",
}


def _command_addresses() -> dict[str, str]:
    return _COMMANDS | {entry.name: entry.value for entry in metadata.entry_points(group="fidopt.commands")}


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_command_addresses())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        address = _COMMANDS.get(cmd_name) or _command_addresses().get(cmd_name)
        if address is None:
            return None
        target = pkgutil.resolve_name(address)
        if isinstance(target, typer.Typer):
            command: Any = typer.main.get_group(target)
        else:
            single = typer.Typer(add_completion=False)
            single.command()(target)
            command = typer.main.get_command(single)
        command.name = cmd_name
        return command


app = typer.Typer(cls=_LazyCommands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("fidopt"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the best medical imaging method, on data that its authors never see."""


def main() -> None:
    if ON_WINDOWS:
        # Output that is piped or redirected would use the system's code page, which has no arrows and is not JSON's.
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="fidopt")
    except Refusal as refusal:
        sys.exit(f"fidopt: {refusal}")
    except OSError as error:
        sys.exit(f"fidopt: {error}")
