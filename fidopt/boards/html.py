"""A board as HTML, sorted and cut into pages: the parts that the site and the self-contained report share."""

import base64
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from operator import itemgetter
from typing import Any, Literal
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fidopt.boards import plots, wording
from fidopt.boards.board import Analysis
from fidopt.boards.insights import ranks_by_scheme
from fidopt.boards.paired_tests import LEVEL
from fidopt.contracts.boards import Board, Entry, Heading, Line
from fidopt.contracts.scoring import Scoring
from fidopt.contracts.slices import CaseSlices

PAGE_LINES = 25
_FIELDS = ("name", "failed_cases", "seconds", "peak_memory_mb")


@dataclass(frozen=True)
class Listing:
    sort: str = ""
    """A column's key or one of a line's fields: the best first, or after a minus the worst. Empty for the rank."""
    page: int = 1
    only: Literal["", "run", "predictions"] = ""

    def address(self, **changes: Any) -> str:
        changed = vars(self) | {"page": 1} | changes
        return "?" + urlencode({name: value for name, value in changed.items() if value != getattr(Listing, name)})


@dataclass(frozen=True)
class Page:
    ranked: list[Line]
    unranked: list[Line]
    number: int
    count: int


def sort_value(line: Line, key: str) -> Any:
    """A column is sorted by its ranks, which rounding has not touched. None when the line has no such value."""
    if key in line.ranks or key not in _FIELDS:
        return line.ranks.get(key) if key else line.rank
    return line.name.casefold() if key == "name" else getattr(line, key)


class Order:
    """A board's lines in one order, from which any page is cut without going through them again."""

    def __init__(self, board: Board, sort: str = "", only: str = "") -> None:
        def kept(lines: tuple[Line, ...]) -> list[Line]:
            return [line for line in lines if not only or (line.kind == "predictions") == (only == "predictions")]

        key = sort.removeprefix("-")
        valued = [(sort_value(line, key), line) for line in kept(board.ranked)]
        known = sorted((pair for pair in valued if pair[0] is not None), key=itemgetter(0), reverse=sort != key)
        self._ranked = [line for _, line in known] + [line for value, line in valued if value is None]
        self._unranked = kept(board.unranked)
        self._baselines = [place for place, line in enumerate(self._ranked) if line.baseline]

    def page(self, number: int) -> Page:
        count = max(math.ceil(max(len(self._ranked), len(self._unranked)) / PAGE_LINES), 1)
        number = min(number, count)
        start, stop = (number - 1) * PAGE_LINES, number * PAGE_LINES
        # The do-nothing baseline is repeated on every page, as a reference.
        elsewhere = [self._ranked[place] for place in self._baselines if not start <= place < stop]
        return Page(self._ranked[start:stop] + elsewhere, self._unranked[start:stop], number, count)


def checked(listing: Listing, board: Board) -> Listing:
    """An address from before a column was removed, or an entry withdrawn, still leads to the board."""
    is_known = listing.sort.removeprefix("-") in ("", *_FIELDS, *(column.key for column in board.columns))
    last = max(len(board.ranked), len(board.unranked)) // PAGE_LINES + 1
    return Listing(listing.sort if is_known else "", min(listing.page, last), listing.only)


_templates = Environment(
    loader=PackageLoader("fidopt.boards"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"wording": wording, "sort_value": sort_value}


def _render(template: str, **context: Any) -> Markup:
    return Markup(_templates.get_template(template).render(context))


def plotly_script() -> bytes:
    return (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()


class BoardPages:
    """What a board's pages share is worked out once, so a page costs the same however many entries there are."""

    def __init__(self, board: Board) -> None:
        lines = (*board.ranked, *board.unranked)
        self._board = board
        self._order = functools.cache(functools.partial(Order, board))
        self._shared = {
            "board": board,
            "range_key": board.range_key,
            "uploaded": sum(line.kind == "predictions" for line in board.ranked),
            "counts_failures": any(line.failed_cases is not None for line in lines),
            "timed": any(line.seconds is not None for line in lines),
            "details": _render("details.html", board=board, plots=plots.public_plots(board)),
        }

    def html(self, listing: Listing | None = None, line_address: str = "", *, with_files: bool = False) -> Markup:
        """Without a listing it holds every line, for a script to sort. A line's link is `line_address` and its id.

        The supplementary files are on the server, so only a listing links to them, unless `with_files` is set.
        """
        if listing:
            page = self._order(listing.sort, listing.only).page(listing.page)
        else:
            page = Page(list(self._board.ranked), list(self._board.unranked), 1, 1)
        links = {"line_address": line_address, "with_files": with_files or listing is not None}
        return _render("board.html", page=page, listing=listing, **links, **self._shared)


def insights_html(analysis: Analysis, shown: Sequence[Entry]) -> Markup:
    """For those who may see the cases. `shown` are the entries to plot, with their documents."""
    figures, schemes = plots.analysis_plots(analysis, shown), ranks_by_scheme(analysis)
    return _render(
        "insights.html", board=analysis.board, tests=analysis.tests, plots=figures, schemes=schemes, level=LEVEL
    )


def pictures_html(pictures: Sequence[tuple[str, str, CaseSlices, bytes]]) -> Markup:
    """Each is an entry's name, a case, what its pictures show, and the PNG of its first slice to show."""
    return _render("pictures.html", pictures=[(*about, base64.b64encode(png).decode()) for *about, png in pictures])


def scores_html(aggregates: Mapping[str, Any], scoring: Scoring | Sequence[Heading]) -> Markup:
    """One result's public aggregates, as large figures."""
    if isinstance(scoring, Scoring):
        columns: list[tuple[Any, int]] = [(column, scoring.decimals_of(column)) for column in scoring.columns]
    else:
        columns = [(heading, heading.decimals) for heading in scoring]
    return _render("scores.html", aggregates=aggregates, columns=columns)


def report_html(board: Board, insights: Markup | None = None, changes: Sequence[str] = ()) -> str:
    """One file that needs nothing else. `changes` is the record of changes to the board's rules."""
    static = resources.files("fidopt.boards") / "static"

    def embedded(name: str, media_type: str) -> str:
        return f"data:{media_type};base64,{base64.b64encode((static / name).read_bytes()).decode()}"

    def joined(*names: str) -> str:
        return "\n".join((static / name).read_text("utf-8") for name in names)

    style = joined("vendor/bootstrap-reboot.min.css", "theme.css", "board.css")
    return _render(
        "report.html",
        board=board,
        body=BoardPages(board).html(),
        insights=insights,
        changes=changes,
        icon=embedded("icon.svg", "image/svg+xml"),
        style=Markup(style.replace("vendor/inter.woff2", embedded("vendor/inter.woff2", "font/woff2"))),
        scripts=[Markup(plotly_script().decode()), Markup(joined("plots.js", "sorting.js"))],
    )
