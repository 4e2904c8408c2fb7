"""`fidopt report`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fidopt.cli.leaderboard import Everything, Local, Machine, Metrics, OneGroup, Server, Structures, Target, find_board

if TYPE_CHECKING:
    from fidopt.local.boards import LocalBoard


def report(
    target: Target,
    server: Server = None,
    local: Local = False,
    every_entry: Everything = False,
    machine: Machine = None,
    group: OneGroup = None,
    structures: Structures = None,
    metrics: Metrics = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The HTML file, or a folder for it.", show_default="TARGET-report.html"),
    ] = None,
) -> None:
    """Write a board as one self-contained HTML file. From results/, also write the tables that a paper needs."""
    from fidopt.boards.html import report_html
    from fidopt.contracts.documents import write_atomically

    narrowed = " ".join(filter(None, (target, group, *(structures or ()), *(metrics or ()))))
    name = re.sub(r"[^\w.-]+", "-", narrowed).strip(".-") + "-report.html"
    page = output if output and output.suffix.lower() in (".html", ".htm") else (output or Path()) / name
    board, found = find_board(target, server, local, every_entry, machine, group, structures, metrics)
    files = _local_files(found, page.suffix) if found else {page.suffix: report_html(board)}
    for ending, text in files.items():
        write_atomically(path := page.with_name(page.stem + ending), text.encode(errors="replace"))
        print(path)


def _local_files(found: "LocalBoard", suffix: str) -> dict[str, str]:
    """By the ends of their names."""
    from fidopt.boards import exports
    from fidopt.boards.html import insights_html, report_html
    from fidopt.boards.paired_tests import LEADERS

    board, analysis = found.board, found.analysis
    tables = {"-board.csv": exports.board_csv(board), "-table.tex": exports.board_latex(board)}
    if board.groups:
        tables["-groups.csv"] = exports.groups_csv(board)
    if analysis is None:
        return {suffix: report_html(board)} | tables
    insights = insights_html(analysis, [contender.entry for contender in analysis.ranked[:LEADERS]])
    cases = "".join(exports.cases_csv(found.entries, analysis.scoring))
    return (
        {suffix: report_html(board, insights)}
        | tables
        | {"-cases.csv": cases, "-pairs.csv": exports.pairs_csv(analysis)}
    )
