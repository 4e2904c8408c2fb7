"""A board as files for spreadsheets and papers."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fidopt.boards import wording
from fidopt.boards.board import Analysis
from fidopt.boards.insights import Observation, observations
from fidopt.boards.measuring import case_rows, finite, structures_of
from fidopt.boards.paired_tests import LEVEL
from fidopt.contracts.boards import Board, Entry, Heading, Line
from fidopt.contracts.scoring import Scoring

_FORMULA_STARTS = ("=", "+", "-", "@")
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "µ": r"$\mu$", "–": "--"}
)


def _stay_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_stay_text(cell) for cell in row] for row in rows)
    return text.getvalue()


def board_csv(board: Board) -> str:
    def row(line: Line) -> list[Any]:
        values = [line.rank, *(line.rank_interval or (None, None)), line.name, line.team]
        for column in board.columns:
            aggregate = line.aggregates.get(column.key, {})
            values += [aggregate.get("mean"), aggregate.get("std"), *aggregate.get("interval", (None, None))]
        time = line.time and line.time.isoformat(timespec="seconds")
        return [*values, *(getattr(line, name) for name in plain), time, *(cell(line) for cell in further.values())]

    further: dict[str, Callable[[Line], Any]] = {}
    if board.range_key == "possible_ranks":
        further["possible_rank_low"] = lambda line: line.possible_ranks and line.possible_ranks[0]
        further["possible_rank_high"] = lambda line: line.possible_ranks and line.possible_ranks[1]
    if board.rank_score_title:
        further["rank_score"] = lambda line: line.rank_score
    if board.groups:
        further["worst_group"] = lambda line: line.worst_group and wording.group_name(line.worst_group)
    plain = ("failed_cases", "seconds", "peak_memory_mb", "machine", "kind", "licence", "reason", "id")
    metrics = [column.key + end for column in board.columns for end in ("", "_std", "_low", "_high")]
    header = ["rank", "rank_low", "rank_high", "name", "team", *metrics, *plain, "time", *further]
    return as_csv([header, *map(row, (*board.ranked, *board.unranked))])


def cases_csv(entries: Iterable[Entry], scoring: Scoring) -> Iterator[str]:
    """Tidy: a row for each entry, case, structure and metric. It comes in pieces, an entry at a time."""
    yield as_csv([("name", "team", "id", *Observation._fields)])
    for entry in entries:
        yield as_csv((entry.name, entry.team, entry.id, *seen) for seen in observations(entry.metrics, scoring))


def structures_csv(entries: Iterable[Entry]) -> str:
    """A row for each entry, case, structure and metric."""
    rows: list[Sequence[Any]] = [("name", "case", "patient", "structure", "metric", "value")]
    for entry in entries:
        for case, row in case_rows(entry.metrics).items():
            for structure, scores in structures_of(row).items():
                numbers = ((key, value) for key, value in scores.items() if finite(value) is not None)
                rows += [(entry.name, case, row.get("patient"), structure, *each) for each in numbers]
    return as_csv(rows)


def groups_csv(board: Board) -> str:
    """A row for each ranked entry, subgroup and ranked metric."""
    rows: list[Sequence[Any]] = [("name", "team", "id", "column", "group", "patients", "metric", "value")]
    for line in board.ranked:
        for group in board.groups:
            where = (line.name, line.team, line.id, group.column, group.value, group.patients)
            rows += [(*where, *score) for score in line.groups.get(group.column, {}).get(group.value, {}).items()]
    return as_csv(rows)


def pairs_csv(analysis: Analysis) -> str:
    """A row for each one-sided test of "`name` is better than `other`"."""
    rows: list[Sequence[Any]] = [("metric", "name", "other", "p", "p_holm", "beats", "id", "other_id")]
    if tests := analysis.tests:
        lines = [analysis.board.ranked[position] for position in tests.lines]
        for column, first, second in np.argwhere(~np.isnan(tests.p_values)):
            p, adjusted = (float(values[column, first, second]) for values in (tests.p_values, tests.adjusted))
            one, other = lines[first], lines[second]
            rows.append((tests.keys[column], one.name, other.name, p, adjusted, adjusted <= LEVEL, one.id, other.id))
    return as_csv(rows)


def as_latex(text: str) -> str:
    # The braces keep a leading * from being read as part of the line break before it.
    escaped = " ".join(text.split()).translate(_LATEX)
    return f"{{}}{escaped}" if escaped.startswith("*") else escaped


def _latex_value(line: Line, column: Heading) -> str:
    aggregate = line.aggregates.get(column.key)
    if not aggregate:
        return "--"
    mean = wording.number(aggregate["mean"], column.decimals)
    if column.ranked and line.ranks.get(column.key) == 1:
        mean = rf"\mathbf{{{mean}}}"
    spread = rf" \pm {wording.number(aggregate['std'], column.decimals)}" if "std" in aggregate else ""
    if "value" in aggregate and "interval" in aggregate:
        low, high = (wording.number(end, column.decimals) for end in aggregate["interval"])
        spread = rf"\ [{low}, {high}]"
    return f"${mean}{spread}$"


def board_latex(board: Board) -> str:
    """The ranked columns, as a table for the booktabs package."""

    def row(line: Line) -> str:
        ranks = getattr(line, range_key)
        rank = f"{line.rank} ({wording.span(ranks)})" if ranks else str(line.rank or "–")
        failed = "--" if line.failed_cases is None else str(line.failed_cases)
        values = [_latex_value(line, column) for column in columns]
        return " & ".join([as_latex(rank), as_latex(line.name), *values, failed]) + r" \\"

    columns, range_key = [column for column in board.columns if column.ranked], board.range_key
    arrows = {"desc": r"$\uparrow$", "asc": r"$\downarrow$"}
    titles = [f"{as_latex(wording.titled(column))} {arrows[column.order]}" for column in columns]
    caption = " ".join([f"{board.title}.", board.rule, *board.notes, *board.verdict])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{as_latex(caption)}}}",
        rf"\begin{{tabular}}{{ll{'r' * (len(columns) + 1)}}}",
        r"\toprule",
        " & ".join(["Rank (range)", "Method", *titles, "Failed"]) + r" \\",
        r"\midrule",
        *map(row, board.ranked),
        *([r"\midrule", *map(row, board.unranked)] if board.unranked else []),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
