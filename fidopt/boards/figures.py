"""Draws the figures that `plots` defines for a paper: PDF and SVG at a journal's column width, without a browser."""

import html
import io
import itertools
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fidopt.boards.plots import SERIES_COLOURS, Plot

_WIDTH_INCHES = 3.4
_PIXELS_PER_INCH = 135
_POINTS_PER_PIXEL = 72 / _PIXELS_PER_INCH
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = dict(zip(SERIES_COLOURS, ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#555555", "#000000"), strict=True))
_MARKERS = {"circle": "o", "square": "s", "diamond": "D", "triangle-up": "^", "x": "X", "triangle-down": "v"}
_DASHES = {
    "dash": (4, 2),
    "dot": (1, 1.5),
    "dashdot": (4, 1.5, 1, 1.5),
    "longdash": (8, 2),
    "longdashdot": (8, 2, 1, 2),
}
_STYLE = {
    "font.size": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    "text.usetex": False,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "fidopt",
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def figure_files(plot: Plot) -> dict[str, bytes]:
    """By format. The title and the caption are left to the paper."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(_WIDTH_INCHES, plot.layout["height"] / _PIXELS_PER_INCH), layout="constrained")
        axes, colours = figure.add_subplot(), itertools.cycle(_COLOURS.values())
        named = {}
        for trace in plot.data:
            drawn = _draw(axes, trace, next(colours))
            if trace.get("name") and trace.get("showlegend", True):
                named[trace["name"]] = drawn
        _set_axes(axes, plot.layout)
        if plot.layout.get("showlegend"):
            labels = list(map(html.unescape, named))
            across = 3 if max(map(len, labels)) <= 12 else 2
            figure.legend(
                list(named.values()), labels, loc="outside upper center", ncols=across, frameon=False, markerscale=2
            )
        files = {}
        for ending, metadata in _UNDATED.items():
            figure.savefig(written := io.BytesIO(), format=ending, metadata=metadata)
            # The layout is the slow part, and the same in both.
            figure.set_layout_engine("none")
            files[ending] = written.getvalue()
    return files


def _draw(axes: Axes, trace: dict[str, Any], colour: str) -> Any:
    x, y = (np.array(trace[name], dtype=float) for name in "xy")
    line, marker = trace.get("line", {}), trace.get("marker", {})
    if trace["mode"] == "lines":
        style: dict[str, Any] = {"dashes": _DASHES.get(line.get("dash"), ()), "linewidth": 0.6 * line["width"]}
        steps = "steps-pre" if line.get("shape") == "vh" else "default"
        return axes.plot(x, y, color=_COLOURS.get(line.get("color"), colour), drawstyle=steps, **style)[0]
    if trace.get("type") == "box":
        low, median, high = np.percentile(x, [25, 50, 75], method="hazen")
        bottom, top = y[0] - trace["width"] / 2, y[0] + trace["width"] / 2
        outline = (
            [low, high, high, low, low, np.nan, median, median],
            [bottom, bottom, top, top, bottom, 0, bottom, top],
        )
        axes.plot(*outline, color="black", linewidth=0.6, zorder=3)
        y = y + np.random.default_rng(0).uniform(-0.5, 0.5, len(y)) * trace["jitter"] * trace["width"]
    return axes.scatter(
        x,
        y,
        s=(np.array(marker["size"]) * _POINTS_PER_PIXEL * 1.2) ** 2,
        marker=_MARKERS[marker.get("symbol", "circle")],
        color=_COLOURS.get(marker.get("color"), colour),
        alpha=marker.get("opacity"),
        linewidths=0,
        zorder=2,
    )


def _set_axes(axes: Axes, layout: dict[str, Any]) -> None:
    for axis, limit, settings in (
        (axes.xaxis, axes.set_xlim, layout["xaxis"]),
        (axes.yaxis, axes.set_ylim, layout["yaxis"]),
    ):
        axis.set_label_text(html.unescape(settings.get("title", {}).get("text", "").replace("<br>", "\n")))
        if "tickvals" in settings:
            axis.set_ticks(settings["tickvals"], list(map(html.unescape, settings["ticktext"])))
        elif "dtick" in settings:
            axis.set_major_locator(MaxNLocator(integer=True))
        if "range" in settings:
            limit(*settings["range"])
        if settings.get("showgrid", True):
            axis.grid(color="#e5e5e5", linewidth=0.4)
    axes.set_axisbelow(True)
