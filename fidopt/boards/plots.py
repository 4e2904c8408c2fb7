"""Figures for plotly.js, as plain data. A colour such as `var(--accent)` is looked up in the page's theme."""

import html
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fidopt.boards import wording
from fidopt.boards.insights import classes_of, structure_means
from fidopt.boards.measuring import case_values, cohort_of
from fidopt.boards.wording import distinct_names
from fidopt.cohort import Retrieval, froc_curve, precision_recall_curve, roc_curve
from fidopt.contracts.boards import Board, Entry, Line
from fidopt.contracts.scoring import Column, Scoring

_ACCENT, _MUTED = "var(--accent)", "var(--muted)"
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
    leading = f" The first {_MOST_CURVES} entries are shown." * (len(entries) > _MOST_CURVES)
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
    for (name, (x, y)), dash in zip(points.items(), _DASHES, strict=False):
        # A point that would be drawn on the one before it is left out.
        cells = np.round(np.array([np.minimum(x / widest, 1.1), y]) * _CURVE_RESOLUTION)
        kept = np.r_[True, np.diff(cells).any(axis=0)]
        line = {"dash": dash, "width": 2, **style}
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
    metrics = {column.structure[1] if column.structure else column.key for column in scoring.required_columns}
    for column in (column for column in scoring.columns if column.key in metrics):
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
