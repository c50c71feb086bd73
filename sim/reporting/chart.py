"""The one kind of chart: panels of series side by side, drawn as PNG or SVG."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ..common import printable
from .table import MEASURED, PROJECTED, Value, cell_text
from .units import seconds

if TYPE_CHECKING:  # matplotlib takes a second to import, so it waits until a chart is drawn.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osh^vPp*<>"  # Crosses and diamonds have a meaning of their own.
_LINES = ("-", "--", ":", "-.")
_IDLE = "#d0d4da"


class Point(NamedTuple):
    x: float | str
    y: Value | None
    paper: float | None = None  # The published figure.


class Series(NamedTuple):
    label: str
    points: Sequence[Point]


class Axis(NamedTuple):
    label: str = ""
    log: bool = False
    unit: str = ""  # For ticks with a prefix, such as "B" for "2 MB".
    bounds: tuple[float, float] = (-math.inf, math.inf)  # That an interval must not widen it past.


class Panel(NamedTuple):
    """For bars and shares of a time, each series has a point for each category."""

    series: Sequence[Series]
    x: Axis = Axis()
    y: Axis = Axis()
    title: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    panels: Sequence[Panel]
    kind: Literal["lines", "bars", "shares"] = "lines"


def png(chart: Chart) -> bytes:
    figure, image = _figure(chart), io.BytesIO()
    figure.suptitle(literal(chart.title))
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()


def svg(chart: Chart) -> bytes:
    """Without the title, which the page around it gives."""
    from matplotlib import rc_context

    image, metadata = io.BytesIO(), dict.fromkeys(("Date", "Creator", "Type"))
    # Text stays text, so that the browser's fonts draw the scripts that Matplotlib's lacks.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        _figure(chart).savefig(image, format="svg", metadata=metadata)
    return image.getvalue()


def literal(text: str) -> str:
    """Matplotlib would read $ as mathematics, and hide a label that starts with _."""
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def _short(label: str) -> str:
    return literal("\n".join(textwrap.wrap(label, 45, max_lines=3, placeholder=" ...")))


def _figure(chart: Chart) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(10, 3.3 * len(chart.panels)), 4), layout="constrained")
    draw = {"lines": _lines, "bars": _bars, "shares": _shares}[chart.kind]
    # A label has one look in all the panels.
    labels = list(dict.fromkeys(one.label for panel in chart.panels for one in panel.series))
    for place, panel in enumerate(chart.panels, 1):
        axes = figure.add_subplot(1, len(chart.panels), place, title=literal(panel.title))
        axes.set(xlabel=_short(panel.x.label), ylabel=_short(panel.y.label))
        if panel.y.log:
            axes.set_yscale("log")
        draw(axes, panel, labels)
    _legend(figure, chart, labels)
    return figure


def _legend(figure: Figure, chart: Chart, labels: list[str]) -> None:
    """It goes beneath, and the figure grows to hold it."""
    drawn = {}  # Each line and bar is labelled with its index in `labels`.
    for axes in figure.axes:
        handles, indices = axes.get_legend_handles_labels()
        drawn |= dict(zip(map(int, indices), handles, strict=True))
    if not drawn:
        return
    points = [point for panel in chart.panels for one in panel.series for point in one.points]
    marks = []
    if chart.kind != "shares" and any(p.y and p.y.source != MEASURED for p in points):
        marks.append(f"{'Hatched bars' if chart.kind == 'bars' else 'Crosses'} are projected.")
    if any(point.paper is not None for point in points):
        marks.append("Diamonds are the paper's figures.")
    keys = [_short(labels[index]) for index in sorted(drawn)]
    columns = max(110 // (max(map(len, "\n".join(keys).split("\n"))) + 8), 1)
    rows = math.ceil(len(keys) / columns) * max(key.count("\n") + 1 for key in keys)
    figure.set_figheight(figure.get_figheight() + 0.22 * (rows + bool(marks)))
    figure.legend(
        [drawn[index] for index in sorted(drawn)],
        keys,
        title=" ".join(marks),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
    )


def _look(index: int, lines: int, points: int) -> dict[str, Any]:
    """Exact schemes draw the very same curve, so each gets its own hollow marker and size."""
    lap = index // 10  # The colours repeat after ten.
    return {
        "label": str(index),
        "color": f"C{index}",
        "marker": _MARKERS[(index + lap) % len(_MARKERS)],
        "linestyle": _LINES[lap % len(_LINES)],
        "markersize": 5 + min(lines - 1 - index, 6),
        "markerfacecolor": "none",
        "markevery": max(points // 20, 1),
        "linewidth": 1.2,
    }


def _lines(axes: Axes, panel: Panel, labels: list[str]) -> None:
    for label, points in panel.series:
        known = [(x, y) for x, y, _ in points if y]
        if not known:
            continue
        look = _look(labels.index(label), len(labels), len(known))
        xs: Any = [x for x, _ in known]
        ys, margins = np.array([(y.number, y.margin or 0) for _, y in known]).T
        axes.plot(xs, ys, **look)
        if len(known) == 1:
            axes.vlines(xs, ys - margins, ys + margins, look["color"], linewidth=0.6)
        elif margins.any():
            axes.fill_between(xs, ys - margins, ys + margins, color=look["color"], alpha=0.1, lw=0)
        for x, y in known[:: look["markevery"]]:
            if y.source != MEASURED:
                axes.plot(x, y.number, "x", color=look["color"])
        for x, _, paper in points:
            if paper is not None:
                axes.plot(x, paper, "D", color=look["color"], markeredgecolor="black")
    _fit(axes, panel)
    axes.grid(alpha=0.3)


def _fit(axes: Axes, panel: Panel) -> None:
    """The ticks along the bottom, and the range of the values."""
    from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

    points = [point for one in panel.series for point in one.points]
    if panel.x.log:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        if high > 10 * low:
            axes.xaxis.set_minor_formatter(NullFormatter())
    elif all(isinstance(point.x, int) for point in points):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif not any(isinstance(point.x, str) for point in points):
        axes.xaxis.set_major_locator(MaxNLocator(3))
    if panel.x.unit:
        axes.xaxis.set_major_formatter(EngFormatter(panel.x.unit))
    values = [point.y for point in points if point.y]
    if any(value.margin for value in values):
        (low, high), (least, most) = axes.get_ylim(), panel.y.bounds
        # The interval of two seeds can be so wide that it would flatten the means.
        means = [value.number for value in values]
        room = (max(means) - min(means)) / 4 or math.inf
        axes.set_ylim(max(low, least, min(means) - room), min(high, most, max(means) + room))


def _categories(panel: Panel) -> list[str]:
    return [_short(str(point.x)) for point in panel.series[0].points]


def _bars(axes: Axes, panel: Panel, labels: list[str]) -> None:
    """Side by side, since a stack means nothing on a logarithmic axis."""
    width = 0.8 / len(labels)
    for label, points in panel.series:
        index = labels.index(label)
        look: Any = {"label": str(index), "color": f"C{index}", "edgecolor": "white"}
        for place, (_, y, paper) in enumerate(points):
            x = place - 0.4 + (index + 0.5) * width
            if y:
                axes.bar(x, y.number, width, hatch="//" * (y.source != MEASURED), **look)
            if paper is not None:
                axes.plot(x, paper, "kD", markersize=4)
    categories = _categories(panel)
    axes.set_xticks(range(len(categories)), categories, rotation=30, ha="right")
    axes.grid(alpha=0.3, axis="y")


def _shares(axes: Axes, panel: Panel, labels: list[str]) -> None:
    """Projected times: a row for each category, whose total stands at its end."""
    categories = _categories(panel)
    rows, pitch = range(len(categories)), 0.3 + 0.18 * max(c.count("\n") for c in categories)
    figure: Any = axes.figure
    figure.set_figheight(1 + pitch * len(rows))
    times = np.array([[p.y.number if p.y else 0 for p in one.points] for one in panel.series])
    totals, left = times.sum(0), np.zeros(len(rows))
    for (label, _), spent in zip(panel.series, times, strict=True):
        index, shares = labels.index(label), 100 * spent / np.where(totals, totals, 1)
        color = _IDLE if label == "idle" else f"C{index}"
        axes.barh(rows, shares, left=left, label=str(index), color=color)
        left += shares
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(rows, categories)
    ends = [cell_text(Value(total, PROJECTED), seconds) for total in totals]
    axes.secondary_yaxis("right").set_yticks(rows, ends)
