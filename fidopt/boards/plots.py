"""Figures for plotly.js, as plain data. A colour such as `var(--accent)` is looked up in the page's theme."""

import html
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fidopt.boards import wording
from fidopt.boards.insights import structure_means
from fidopt.boards.measuring import case_values
from fidopt.boards.wording import distinct_names
from fidopt.contracts.boards import Board, Entry, Line
from fidopt.contracts.scoring import Column, Scoring

_ACCENT, _MUTED = "var(--accent)", "var(--muted)"
_MOST_POINTS = 300
_MOST_LABELLED = 10
_LONGEST_LABEL = 22
_HEIGHT = 320


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    data: list[dict[str, Any]]
    layout: dict[str, Any]


def _text(text: str) -> str:
    """Plotly reads a few tags in any text, links among them."""
    return html.escape(text, quote=False)


def _label(text: str) -> str:
    return _text(text if len(text) <= _LONGEST_LABEL else f"{text[:13]}…{text[-8:]}")


def _axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": _text(title)}, **settings}


def _named_axis(names: Sequence[str], **settings: Any) -> dict[str, Any]:
    """By position, since two names may look alike once shortened."""
    return {"tickvals": list(range(len(names))), "ticktext": list(map(_label, names)), "showgrid": False, **settings}


def _rows(names: Sequence[str]) -> dict[str, Any]:
    """A layout with a row for each name, the first on top."""
    height = max(_HEIGHT, 70 + 24 * len(names))
    return {"yaxis": _named_axis(names, range=[len(names) - 0.4, -0.6]), "height": height}


def _points(points: Sequence[tuple[Any, Any, str]], mode: str = "markers", **settings: Any) -> dict[str, Any]:
    x, y, tips = zip(*points, strict=True)
    return {"x": x, "y": y, "hovertext": list(map(_text, tips)), "hoverinfo": "text", "mode": mode, **settings}


def rank_stability(board: Board) -> Plot | None:
    lines = board.ranked[: len(board.stability)]
    if len(lines) < 2 or not any(board.stability):
        return None
    names = distinct_names(lines)
    discs = [(rank, row, share) for row, shares in enumerate(board.stability) for rank, share in shares.items()]
    tips = [(rank, row, f"{names[row]}: rank {rank} in {share:.1%} of the samples") for rank, row, share in discs]
    diameter = 38 if len(lines) <= 6 else 24
    sizes = [round(diameter * share**0.5, 1) for *_, share in discs]
    marker = {"size": sizes, "color": _ACCENT, "opacity": 0.8, "line": {"width": 0}}
    ranges = [(row, line.rank_interval) for row, line in enumerate(lines) if line.rank_interval]
    bars = {
        "x": [end for _, interval in ranges for end in (*interval, None)],
        "y": [end for row, _ in ranges for end in (row, row, None)],
        "mode": "lines",
        "line": {"color": _MUTED, "width": 1},
        "hoverinfo": "skip",
    }
    last = max(interval[1] for _, interval in ranges)
    axis = _axis("Rank", range=[0.4, last + 0.6], **({"dtick": 1} if last <= 6 else {}))
    caption = "A disc's area is the share of bootstrap samples that gave that rank. The line covers 95 % of them."
    return Plot("Rank stability", caption, [bars, _points(tips, marker=marker)], _rows(names) | {"xaxis": axis})


def accuracy_against_time(board: Board) -> Plot | None:
    by_machine: dict[str, list[Line]] = defaultdict(list)
    timed = [line for line in board.ranked if line.seconds][:_MOST_POINTS]
    for line in timed:
        by_machine[line.machine or ""].append(line)
    if len(timed) < 2:
        return None
    main, traces = board.columns[0], []
    for machine, lines in by_machine.items():
        points = [
            (line.seconds, line.aggregates[main.key]["mean"], f"{line.name}: {wording.duration(line.seconds)}")
            for line in lines
        ]
        labels = [_label(line.name) if len(timed) <= _MOST_LABELLED else "" for line in lines]
        style = {"marker": {"size": 9, "opacity": 0.85}, "textposition": "top center", "cliponaxis": False}
        traces.append(_points(points, "markers+text", text=labels, name=_text(machine), **style))
    layout = {
        "xaxis": _axis("Seconds per case", type="log", dtick="D2", minorloglabels="complete"),
        "yaxis": _axis(f"{wording.titled(main)} {wording.arrow(main)}"),
        "showlegend": len(traces) > 1,
        "height": _HEIGHT,
    }
    caption = "Each colour is one machine. Compare times only within a colour." * (len(traces) > 1)
    return Plot("Accuracy against run time", caption or "Only entries that were run here have a time.", traces, layout)


def best_over_time(board: Board) -> Plot | None:
    if len(board.records) < 2:
        return None
    main = board.columns[0]
    points = [
        (record.time.isoformat(), record.value, f"{record.name}: {wording.number(record.value, main.decimals)}")
        for record in board.records
    ]
    trace = _points(points, "lines+markers", line={"shape": "hv"}, marker={"size": 7})
    yaxis = _axis(f"{wording.titled(main)} {wording.arrow(main)}")
    layout = {"xaxis": _axis("Submitted (UTC)", type="date"), "yaxis": yaxis, "height": _HEIGHT}
    return Plot("Best score over time", f"Each point improved on the best {main.title} so far.", [trace], layout)


def public_plots(board: Board) -> list[Plot]:
    """They are made of the board alone, so their data can hold nothing that the board does not."""
    return [plot for draw in (rank_stability, accuracy_against_time, best_over_time) if (plot := draw(board))]


def per_case(entries: Sequence[Entry], column: Column) -> Plot | None:
    names, traces = distinct_names(entries), []
    for row, entry in enumerate(entries):
        values = {case: value for case, (_, value) in case_values(entry.metrics, column).items() if value is not None}
        if values:
            box = {"type": "box", "orientation": "h", "boxpoints": "all", "pointpos": 0, "jitter": 0.6, "width": 0.6}
            look = {"marker": {"color": _ACCENT, "size": 4, "opacity": 0.7}, "line": {"color": _MUTED, "width": 1}}
            points = _points([(value, row, f"{case}: {value:.4g}") for case, value in values.items()])
            traces.append(points | box | look | {"hoveron": "points", "fillcolor": "var(--sunken)"})
    layout = _rows(names) | {"xaxis": _axis(f"{wording.titled(column)} {wording.arrow(column)}")}
    caption = "Each point is a case. The box shows the median and the quartiles."
    return Plot(f"{column.title} by case", caption, traces, layout) if traces else None


def per_structure(entries: Sequence[Entry], scoring: Scoring) -> list[Plot]:
    names, means = distinct_names(entries), [structure_means(entry.metrics, scoring) for entry in entries]
    plots = []
    for column in scoring.required_columns:
        by_entry = [found.get(column.key, {}) for found in means]
        if structures := sorted(set().union(*by_entry)):
            plots.append(_heat_map(column, names, structures, by_entry))
    return plots


def _heat_map(column: Column, names: list[str], structures: list[str], by_entry: list[dict[str, float]]) -> Plot:
    values = [[found.get(structure) for found in by_entry] for structure in structures]
    tips = [
        [_text(f"{name}, {structure}: {wording.number(value, 3)}") for name, value in zip(names, row, strict=True)]
        for structure, row in zip(structures, values, strict=True)
    ]
    trace = {
        "type": "heatmap",
        "z": values,
        "hovertext": tips,
        "hoverinfo": "text",
        "xgap": 2,
        "ygap": 2,
        "colorscale": [[0, "var(--accent-wash)"], [1, _ACCENT]],
        "reversescale": column.order == "asc",
        "colorbar": {"thickness": 10, "outlinewidth": 0},
        "texttemplate": "%{z:.2f}" if len(names) <= 8 else "",
    }
    layout = _rows(structures) | {"xaxis": _named_axis(names, side="top")}
    return Plot(
        f"{column.title} by structure", "Means over the patients. The stronger colour is better.", [trace], layout
    )
