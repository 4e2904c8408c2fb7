"""`fidopt leaderboard`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from fidopt.cli.summaries import print_table, printable
from fidopt.contracts.errors import Refusal

if TYPE_CHECKING:
    from fidopt.contracts.boards import Board, Line
    from fidopt.local.boards import LocalBoard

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
OneGroup = Annotated[
    str | None, typer.Option("--group", metavar="COLUMN=VALUE", help="Rank on one subgroup, such as centre=RUMC.")
]
Structures = Annotated[
    list[str] | None,
    typer.Option("--structure", metavar="NAME", help="Rank results/ on this structure or region. Repeat for more."),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", metavar="KEY", help="Rank results/ by this metric, such as hd95. Repeat for more."),
]


def leaderboard(
    target: Target,
    server: Server = None,
    local: Local = False,
    every_entry: Everything = False,
    machine: Machine = None,
    group: OneGroup = None,
    structures: Structures = None,
    metrics: Metrics = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the board as one JSON document.")] = False,
) -> None:
    """Print a board, from a server or from results/."""
    board = find_board(target, server, local, every_entry, machine, group, structures, metrics)[0]
    if as_json:
        print(board.model_dump_json(indent=2))
    else:
        print_board(board)


def find_board(
    target: str,
    server: str | None,
    local: bool,
    every_entry: bool,
    machine: str | None,
    group: str | None,
    structures: list[str] | None,
    metrics: list[str] | None,
) -> "tuple[Board, LocalBoard | None]":
    """The board, and what lies behind it if it comes from `results/`."""
    wants_local = local or every_entry or machine is not None or structures or metrics
    if server and wants_local:
        raise Refusal(
            "--all, --machine, --structure, --metric and --local are for results/. Leave them out, or --server."
        )
    if not wants_local and (server or os.environ.get("FIDOPT_URL")):
        return _server_board(target, server, group), None
    from fidopt.local.boards import Focus, local_board

    focus = Focus(group, tuple(structures or ()), tuple(metrics or ()))
    found = local_board(target, every_entry=every_entry, machine=machine, focus=focus)
    return found.board, found


def _server_board(target: str, server: str | None, group: str | None) -> "Board":
    from urllib.parse import urlencode

    from fidopt.client.connection import connect
    from fidopt.contracts.boards import Board
    from fidopt.contracts.submissions import phase_path

    query = "" if group is None else f"?{urlencode({'group': group})}"
    board = connect(server, need_account=False).get(f"{phase_path(target)}/board{query}", Board)
    # An older server ignores the question, and its whole board must not pass for the group's.
    if group is not None and board.group is None:
        raise Refusal(f"The server has no boards for subgroups of {target}. With --local, results/ is read.")
    return board


def print_board(board: "Board") -> None:
    from fidopt.boards import wording

    def row(line: "Line") -> list[str]:
        name = line.name + " (does nothing)" * line.baseline + " (predictions)" * (line.kind == "predictions")
        joined = wording.number(line.rank_score, 3) if board.rank_score_title else ""
        means = [wording.number(line.aggregates.get(each.key, {}).get("mean"), each.decimals) for each in board.columns]
        group = line.worst_group
        worst = f"{wording.group_score(line, group, board.columns[0])} in {wording.group_name(group)}" if group else ""
        costs = [
            wording.number(line.failed_cases, 0),
            wording.duration(line.seconds),
            wording.memory(line.peak_memory_mb),
        ]
        ranks = wording.span(getattr(line, range_key))
        return [str(line.rank or "–"), ranks, name, line.team, joined, *means, worst, *costs]

    range_key = board.range_key
    titles = [f"{wording.titled(column)} {wording.arrow(column)}" for column in board.columns]
    rows = [
        ["Rank", "Range", "Entry", "Team", board.rank_score_title, *titles, "Worst group", "Failed", "Time", "Memory"]
    ]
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
