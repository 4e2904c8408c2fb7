"""Every figure, defined once as plain data in plotly's terms. Pages draw it with plotly.js, and `figures` for a paper.

A colour such as `var(--accent)` is looked up in the page's theme.
"""

import html
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fidopt.boards import wording
from fidopt.boards.board import Analysis
from fidopt.boards.insights import classes_of, differences, structure_means
from fidopt.boards.measuring import case_rows, case_values, cohort_of, structures_of
from fidopt.boards.wording import distinct_names
from fidopt.cohort import Retrieval, froc_curve, precision_recall_curve, roc_curve
from fidopt.contracts.boards import Board, Entry, Line
from fidopt.contracts.scoring import Column, Scoring

_ACCENT, _MUTED = "var(--accent)", "var(--muted)"
SERIES_COLOURS = (_ACCENT, "var(--warning)", "var(--good)", "var(--bad)", _MUTED, "var(--text)")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down")
_MOST_BOXES = 30
_MOST_STRUCTURE_PLOTS = 8
"""On a page. A paper gets all."""
_MOST_POINTS = 300
_MOST_LABELLED = 10
_LONGEST_LABEL = 22
_HEIGHT = 320
_MOST_CURVES = 6
_MOST_CLASSES = 12
_CURVE_RESOLUTION = 500
_MOST_FALSE_POSITIVES = 8
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
"""Curves differ in these as well as in colour, so that they can be told apart in grey."""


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


def _box(entry: Entry, column: Column, position: float, width: float, series: int = 0) -> dict[str, Any] | None:
    values = {case: value for case, (_, value) in case_values(entry.metrics, column).items() if value is not None}
    if not values:
        return None
    box = {"type": "box", "orientation": "h", "boxpoints": "all", "pointpos": 0, "jitter": 0.6, "width": width}
    marker = {"color": SERIES_COLOURS[series], "symbol": _SYMBOLS[series], "size": 5, "opacity": 0.7}
    look = {
        "marker": marker,
        "line": {"color": marker["color"], "width": 1},
        "fillcolor": "var(--sunken)",
        "hoveron": "points",
    }
    return _points([(value, position, f"{case}: {value:.4g}") for case, value in values.items()]) | box | look


def per_case(entries: Sequence[Entry], column: Column) -> Plot | None:
    names = distinct_names(entries)
    traces = [box for row, entry in enumerate(entries) if (box := _box(entry, column, row, 0.6))]
    layout = _rows(names) | {"xaxis": _axis(f"{wording.titled(column)} {wording.arrow(column)}")}
    caption = "Each point is a case. The box shows the median and the quartiles."
    return Plot(f"{column.title} by case", caption, traces, layout) if traces else None


def _structure_metrics(scoring: Scoring) -> list[Column]:
    """The ranked metrics, each once, even where the board ranks several structures in it."""
    keys = {column.structure[1] if column.structure else column.key for column in scoring.required_columns}
    return [column for column in scoring.columns if column.key in keys]


def structure_distributions(entries: Sequence[Entry], scoring: Scoring) -> Iterator[Plot]:
    """Each structure's cases, with the entries side by side. Many structures take several figures."""
    shown = list(zip(distinct_names(entries), entries[: len(_SYMBOLS)], strict=False))
    rows = [structures_of(row) for _, entry in shown for row in case_rows(entry.metrics).values()]
    structures, step = list(dict.fromkeys(name for row in rows for name in row)), _MOST_BOXES // max(len(shown), 1)
    caption = "Each point is a case. The box shows the median and the quartiles." + _first_only(entries)
    for start in range(0, len(structures), step):
        some, width = structures[start : start + step], 0.8 / len(shown)
        for column in _structure_metrics(scoring):
            traces = []
            for series, (name, entry) in enumerate(shown):
                offset = width * (series + 0.5) - 0.4
                boxes = (
                    _box(entry, column.of_structure(each), row + offset, 0.8 * width, series)
                    for row, each in enumerate(some)
                )
                own = enumerate(filter(None, boxes))
                traces += [
                    box | {"name": _label(name), "legendgroup": str(series), "showlegend": not n} for n, box in own
                ]
            layout = _rows(some) | {"xaxis": _axis(f"{wording.titled(column)} {wording.arrow(column)}")}
            layout |= {"showlegend": True, "height": max(_HEIGHT, 110 + 26 * len(some) * len(shown))}
            part = f", part {start // step + 1}" * (len(structures) > step)
            if traces:
                yield Plot(f"{column.title} of each structure{part}", caption, traces, layout)


def _first_only(entries: Sequence[Entry]) -> str:
    return f" The first {_MOST_CURVES} entries are shown." * (len(entries) > _MOST_CURVES)


def paired_differences(analysis: Analysis) -> list[Plot]:
    found, plots = [each for each in differences(analysis, first_only=True) if each.interval], []
    names = distinct_names(analysis.board.ranked)
    for column in analysis.scoring.deciding_columns:
        if not (own := [each for each in found if each.column == column]):
            continue
        ends = [(end, row) for row, each in enumerate(own) for end in (*(each.interval or ()), None)]
        line: dict[str, Any] = {"mode": "lines", "hoverinfo": "skip"}
        bars = {"x": [end for end, _ in ends], "y": [row for _, row in ends], "line": {"color": _ACCENT, "width": 2}}
        zero = {"x": [0, 0], "y": [-1, len(own)], "line": {"color": _MUTED, "width": 1, "dash": "dot"}}
        tips = [
            (each.value, row, f"{each.value:.4g}, corrected p = {each.p_value:.2g}") for row, each in enumerate(own)
        ]
        leader = names[own[0].first]
        axis = {"title": {"text": f"{_text(wording.titled(column))}:<br>{_label(leader)} minus the other"}}
        layout = _rows([names[each.second] for each in own]) | {"xaxis": axis, "height": max(190, 100 + 28 * len(own))}
        caption = f"{leader} against each other entry, with the 95 % bootstrap interval of the paired difference."
        traces: list[dict[str, Any]] = [zero | line, bars | line, _points(tips, marker={"size": 8, "color": _ACCENT})]
        plots.append(Plot(f"Paired differences in {column.title}", caption, traces, layout))
    return plots


def analysis_plots(analysis: Analysis, entries: Sequence[Entry]) -> list[Plot]:
    """For those who may see the cases. `entries` are those to plot, with their documents."""
    scoring = analysis.scoring
    by_case = [plot for column in scoring.required_columns if (plot := per_case(entries, column))]
    distributions = itertools.islice(structure_distributions(entries, scoring), _MOST_STRUCTURE_PLOTS)
    return [
        *curves(entries, scoring),
        *by_case,
        *paired_differences(analysis),
        *distributions,
        *per_structure(entries, scoring),
    ]


def paper_plots(analysis: Analysis, entries: Sequence[Entry]) -> list[Plot]:
    scoring = analysis.scoring
    distributions = list(structure_distributions(entries, scoring))
    by_case = (per_case(entries, column) for column in scoring.required_columns if not distributions)
    every = (
        *curves(entries, scoring),
        *distributions,
        *by_case,
        *paired_differences(analysis),
        rank_stability(analysis.board),
    )
    return list(filter(None, every))


def curves(entries: Sequence[Entry], scoring: Scoring) -> list[Plot]:
    """ROC and precision-recall curves of the first entries, for each class of several, and FROC for a detection."""
    cohorts = {
        name: cohort
        for name, entry in zip(distinct_names(entries), entries[:_MOST_CURVES], strict=False)
        if (cohort := cohort_of(entry.metrics, scoring))
    }
    if not cohorts:
        return []
    first, names = next(iter(cohorts.values())), classes_of(entries[0].metrics)
    leading = _first_only(entries)
    by_entry = {name: cohort.one_against_rest() for name, cohort in cohorts.items()}
    by_class, plots = first.one_against_rest(), []
    for index, sides in list(by_class.items())[:_MOST_CLASSES]:
        found = {name: own[index] for name, own in by_entry.items() if index in own}
        of = f", {names.get(index, f'class {index}')} against the rest" * (len(by_class) > 1)
        if len(sides.positives.scores) and len(sides.negatives.scores):
            plots.append(_roc(f"ROC curve{of}", found, leading))
            plots += [] if first.lesions else [_precision_recall(f"Precision-recall curve{of}", found, leading)]
    if first.lesions and len(first.lesions.positives.scores):
        found = {name: cohort.lesions for name, cohort in cohorts.items() if cohort.lesions}
        plots += [_precision_recall("Precision-recall curve of the lesions", found, leading)]
        plots += [_froc(found, len(first.label), leading)]
    return plots


def _curve_plot(
    title: str, caption: str, points: dict[str, tuple[np.ndarray, np.ndarray]], axes: tuple[str, str], **style: Any
) -> Plot:
    widest = style.pop("widest", 1)
    traces = []
    for (name, (x, y)), dash, colour in zip(points.items(), _DASHES, SERIES_COLOURS, strict=False):
        # A point that would be drawn on the one before it is left out.
        cells = np.round(np.array([np.minimum(x / widest, 1.1), y]) * _CURVE_RESOLUTION)
        kept = np.r_[True, np.diff(cells).any(axis=0)]
        line = {"dash": dash, "color": colour, "width": 2, **style}
        trace = {"x": x[kept].round(4).tolist(), "y": y[kept].round(4).tolist(), "mode": "lines", "line": line}
        traces.append(trace | {"name": _label(name), "hoverinfo": "name+x+y"})
    xaxis, yaxis = _axis(axes[0], range=[-0.02 * widest, 1.02 * widest]), _axis(axes[1], range=[-0.02, 1.02])
    return Plot(title, caption, traces, {"xaxis": xaxis, "yaxis": yaxis, "showlegend": True, "height": 400})


def _roc(title: str, found: dict[str, Retrieval], leading: str) -> Plot:
    points = {name: roc_curve(each) for name, each in found.items()}
    caption = f"The area under a curve is the AUROC. The diagonal is chance.{leading}"
    plot = _curve_plot(title, caption, points, ("False positive rate (1 - specificity)", "Sensitivity"))
    chance = {"x": [0, 1], "y": [0, 1], "mode": "lines", "line": {"color": _MUTED, "width": 0.5}}
    plot.data.append(chance | {"showlegend": False, "hoverinfo": "skip"})
    return plot


def _precision_recall(title: str, found: dict[str, Retrieval], leading: str) -> Plot:
    points = {name: precision_recall_curve(each) for name, each in found.items()}
    caption = f"The area under a curve is the average precision.{leading}"
    return _curve_plot(title, caption, points, ("Recall", "Precision"), shape="vh")


def _froc(found: dict[str, Retrieval], cases: int, leading: str) -> Plot:
    points = {name: froc_curve(each, cases) for name, each in found.items()}
    widest = min(max(float(x[-1]) for x, _ in points.values()) or 1, _MOST_FALSE_POSITIVES)
    caption = f"The share of the lesions that are found, as the threshold of confidence falls.{leading}"
    return _curve_plot("FROC curve", caption, points, ("False positives per case", "Sensitivity"), widest=widest)


def per_structure(entries: Sequence[Entry], scoring: Scoring) -> list[Plot]:
    names, means = distinct_names(entries), [structure_means(entry.metrics, scoring) for entry in entries]
    plots = []
    for column in _structure_metrics(scoring):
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
