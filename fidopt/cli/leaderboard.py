"""`fidopt leaderboard`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from fidopt.cli.summaries import print_table, printable
from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.contracts.boards import Board, Line

Target = Annotated[str, typer.Argument(help="A dataset, a track, or on a server challenge/phase.")]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="The server that has the board.", show_default="FIDOPT_URL")
]
Local = Annotated[bool, typer.Option("--local", help="Read results/, even when FIDOPT_URL is set.")]
Everything = Annotated[
    bool, typer.Option("--all", help="Rank and test every entry in results/. The board is unofficial.")
]
Machine = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Show the run times of this machine's rows.", show_default="the one with most rows"
    ),
]


def leaderboard(
    target: Target,
    server: Server = None,
    local: Local = False,
    every_entry: Everything = False,
    machine: Machine = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the board as one JSON document.")] = False,
) -> None:
    """Print a board, from a server or from results/."""
    board = server_board(target, server, wants_local=local or every_entry or machine is not None)
    if board is None:
        from fidopt.local.boards import local_board

        board = local_board(target, every_entry=every_entry, machine=machine).board
    if as_json:
        print(board.model_dump_json(indent=2))
    else:
        _print_board(board)


def server_board(target: str, server: str | None, *, wants_local: bool) -> "Board | None":
    """None when the board is to come from `results/`."""
    if server and wants_local:
        raise Refusal("--all, --machine and --local are for the rows in results/. Leave them out, or --server.")
    if wants_local or not (server or os.environ.get("FIDOPT_URL")):
        return None
    from fidopt.client.connection import connect
    from fidopt.contracts.boards import Board
    from fidopt.contracts.submissions import phase_path

    return connect(server, need_account=False).get(f"{phase_path(target)}/board", Board)


def _print_board(board: "Board") -> None:
    from fidopt.boards import wording

    def row(line: "Line") -> list[str]:
        name = line.name + " (does nothing)" * line.baseline + " (predictions)" * (line.kind == "predictions")
        means = [wording.number(line.aggregates.get(each.key, {}).get("mean"), each.decimals) for each in board.columns]
        costs = [
            wording.number(line.failed_cases, 0),
            wording.duration(line.seconds),
            wording.memory(line.peak_memory_mb),
        ]
        return [str(line.rank or "–"), wording.rank_range(line), name, line.team, *means, *costs]

    titles = [f"{wording.titled(column)} {wording.arrow(column)}" for column in board.columns]
    rows = [["Rank", "Range", "Entry", "Team", *titles, "Failed", "Time", "Memory"]]
    rows += map(row, (*board.ranked, *board.unranked))
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) - {"", "–"}]
    print(printable(f"{board.title}{'' if board.official else ' (unofficial)'}\n"))
    if filled:
        print_table([[printable(cell.replace("\n", " ")) for cell in each] for each in zip(*filled, strict=True)])
        print()
    elif board.rule:
        print("No entry is ranked yet.")
    reasons = [f"{line.name} is not ranked. {line.reason}" for line in board.unranked]
    print(printable("\n".join(filter(None, (*board.verdict, *reasons, board.rule, *board.notes)))))
