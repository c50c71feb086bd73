"""The one kind of chart: panels of series in rows, drawn as PNG, SVG or PDF."""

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
from .looks import Look, looks
from .table import MEASURED, PROJECTED, Value, cell_text
from .units import seconds

if TYPE_CHECKING:  # matplotlib takes a second to import, so it waits until a chart is drawn.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IDLE = "#d0d4da"


class Point(NamedTuple):
    x: float | str
    y: Value | None
    paper: float | None = None  # The published figure.


class Series(NamedTuple):
    label: str
    points: Sequence[Point]
    scheme: str | None = None  # Which decides its colour.


class Axis(NamedTuple):
    label: str = ""
    log: bool = False
    unit: str = ""  # For ticks with a prefix, such as "B" for "2 MB".
    bounds: tuple[float, float] = (-math.inf, math.inf)  # That an interval must not widen it past.
    ticks: Sequence[float] = ()  # The values that were swept.
    names: Sequence[str] = ()  # Or these, which have no order, so that no line joins them.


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
    columns: int = 4  # The most panels in a row.


def png(chart: Chart) -> bytes:
    figure, image = _figure(chart), io.BytesIO()
    figure.suptitle(literal(chart.title))
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()


def images(chart: Chart) -> dict[str, bytes]:
    """As SVG, PDF and PNG, without the title, which a page or a paper's caption gives."""
    from matplotlib import rc_context

    figure, found = _figure(chart), {}
    undated = {"svg": ("Date", "Creator", "Type"), "pdf": ("CreationDate",), "png": ()}
    # In an SVG text stays text, so that the browser's fonts draw the scripts that Matplotlib's
    # lacks. Publishers ask for TrueType in a PDF.
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for kind, keys in undated.items():
            figure.savefig(
                image := io.BytesIO(), format=kind, dpi=150, metadata=dict.fromkeys(keys)
            )
            figure.set_layout_engine(None)  # Once is enough, and it takes most of the time.
            found[kind] = image.getvalue()
    return found


def literal(text: str) -> str:
    """Matplotlib would read $ as mathematics, and hide a label that starts with _."""
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def _short(label: str) -> str:
    return literal("\n".join(textwrap.wrap(label, 45, max_lines=3, placeholder=" ...")))


def _figure(chart: Chart) -> Figure:
    from matplotlib.figure import Figure

    columns = min(len(chart.panels), chart.columns, 4)
    rows = math.ceil(len(chart.panels) / columns)
    size = (max(5.5, 3.9 * columns), 3.1 * rows) if chart.kind == "lines" else (10, 4 * rows)
    figure = Figure(figsize=size, layout="constrained")
    draw = {"lines": _lines, "bars": _bars, "shares": _shares}[chart.kind]
    # A label has one look in all the panels.
    labels = looks({one.label: one.scheme for panel in chart.panels for one in panel.series})
    shared: dict[Axis, Axes] = {}  # Panels of one figure at several settings have one scale.
    for place, panel in enumerate(chart.panels, 1):
        first = shared.get(panel.y) if panel.title and (panel.x.ticks or panel.x.names) else None
        axes = figure.add_subplot(rows, columns, place, sharey=first)
        shared.setdefault(panel.y, axes)
        axes.set_title(_short(panel.title), fontsize="medium")
        axes.set(xlabel=_short(panel.x.label), ylabel=_short(panel.y.label))
        if panel.y.log:
            axes.set_yscale("log")
        draw(axes, panel, labels)
    for axes, panel in (
        zip(figure.axes, chart.panels, strict=False) if chart.kind == "lines" else ()
    ):
        together = axes.get_shared_y_axes().get_siblings(axes)
        _fit_values(
            axes,
            [x for a, x in zip(figure.axes, chart.panels, strict=True) if a in together],
            panel.y,
        )
    _legend(figure, chart, list(labels))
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
    if any(label.partition(" (")[0].endswith(" !") for label in labels):
        marks.append("! breaks a security rule.")
    if any(point.paper is not None for point in points):
        marks.append("Diamonds are the paper's figures.")
    keys = [_short(labels[index]) for index in sorted(drawn)]
    columns = max(
        int(11 * figure.get_figwidth()) // (max(map(len, "\n".join(keys).split("\n"))) + 8), 1
    )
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


def _style(label: str, labels: dict[str, Look], points: int) -> dict[str, Any]:
    """Exact schemes draw the very same curve, so each has a hollow marker of its own size."""
    index = list(labels).index(label)
    return {
        "label": str(index),
        **labels[label]._asdict(),
        "markersize": 4.5 + min(len(labels) - 1 - index, 6) * 0.8,
        "markerfacecolor": "none",
        "markevery": max(points // 20, 1),
        "linewidth": 1.2,
    }


def _aside(panel: Panel, place: int, name: object) -> float:
    """How far a series' point stands from its tick, so that equal values stay apart."""
    there = [
        n for n, one in enumerate(panel.series) if any(p.x == name and p.y for p in one.points)
    ]
    return 0.6 * ((there.index(place) + 0.5) / len(there) - 0.5)


def _lines(axes: Axes, panel: Panel, labels: dict[str, Look]) -> None:
    for place, (label, points, _) in enumerate(panel.series):
        known = [(x, y) for x, y, _ in points if y]
        if not known:
            continue
        look = _style(label, labels, len(known))
        xs: Any = [literal(x) if isinstance(x, str) else x for x, _ in known]
        if names := panel.x.names:
            xs = [names.index(x) + _aside(panel, place, x) for x, _ in known]
            look |= {"linestyle": "none", "markevery": 1}
        ys, margins = np.array([(y.number, y.margin or 0) for _, y in known]).T
        axes.plot(xs, ys, **look)
        if len(known) == 1 or panel.x.ticks or names:
            axes.vlines(xs, ys - margins, ys + margins, look["color"], linewidth=0.6)
        elif margins.any():
            axes.fill_between(xs, ys - margins, ys + margins, color=look["color"], alpha=0.1, lw=0)
        for x, (_, y) in [*zip(xs, known, strict=True)][:: look["markevery"]]:
            if y.source != MEASURED:
                axes.plot(x, y.number, "x", color=look["color"])
        for x, _, paper in points:
            if paper is not None:
                axes.plot(x, paper, "D", color=look["color"], markeredgecolor="black")
    _fit(axes, panel)
    axes.grid(alpha=0.3)


def _fit(axes: Axes, panel: Panel) -> None:
    """The ticks along the bottom."""
    from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

    points = [point for one in panel.series for point in one.points]
    if names := panel.x.names:
        slant: Any = {"rotation": 30, "ha": "right"} if len("  ".join(names)) > 32 else {}
        axes.set_xticks(range(len(names)), [*map(_short, names)], **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif panel.x.log:
        axes.set_xscale("log")
        _label_logarithms(axes.xaxis, *axes.get_xlim())
    elif all(isinstance(point.x, int) for point in points):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    elif not any(isinstance(point.x, str) for point in points):
        axes.xaxis.set_major_locator(MaxNLocator(3))
    if 0 < len(ticks := panel.x.ticks) <= 8 and (
        panel.x.log or min(np.diff(ticks), default=1) > (ticks[-1] - ticks[0]) / 12
    ):
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    if panel.x.unit:
        axes.xaxis.set_major_formatter(EngFormatter(panel.x.unit))


def _label_logarithms(axis: Any, low: float, high: float) -> None:
    """A narrow range holds too few powers of ten to be read by them alone."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 6 * low else MaxNLocator(4))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _fit_values(axes: Axes, panels: Sequence[Panel], axis: Axis) -> None:
    """The range and the ticks of these panels' values."""
    from matplotlib.ticker import EngFormatter

    values = [p.y for panel in panels for one in panel.series for p in one.points if p.y]
    means = [value.number for value in values]
    # The interval of two seeds can be so wide that it would flatten the means.
    if axis.log and min(means, default=0) > 0:
        axes.set_ylim(min(means) / 1.5, max(means) * 1.5)
        _label_logarithms(axes.yaxis, min(means), max(means))
    elif any(value.margin for value in values):
        (low, high), (least, most) = axes.get_ylim(), axis.bounds
        room = (max(means) - min(means)) / 4 or math.inf
        axes.set_ylim(max(low, least, min(means) - room), min(high, most, max(means) + room))
    if axis.unit:
        axes.yaxis.set_major_formatter(EngFormatter(axis.unit))


def _categories(panel: Panel) -> list[str]:
    return [_short(str(point.x)) for point in panel.series[0].points]


def _bars(axes: Axes, panel: Panel, labels: dict[str, Look]) -> None:
    """Side by side, since a stack means nothing on a logarithmic axis."""
    width = 0.8 / len(labels)
    for label, points, _ in panel.series:
        index = list(labels).index(label)
        look: Any = {"label": str(index), "color": labels[label].color, "edgecolor": "white"}
        for place, (_, y, paper) in enumerate(points):
            x = place - 0.4 + (index + 0.5) * width
            if y:
                axes.bar(x, y.number, width, hatch="//" * (y.source != MEASURED), **look)
            if paper is not None:
                axes.plot(x, paper, "kD", markersize=4)
    categories = _categories(panel)
    axes.set_xticks(range(len(categories)), categories, rotation=30, ha="right")
    axes.grid(alpha=0.3, axis="y")


def _shares(axes: Axes, panel: Panel, labels: dict[str, Look]) -> None:
    """Projected times: a row for each category, whose total stands at its end."""
    categories = _categories(panel)
    rows, pitch = range(len(categories)), 0.3 + 0.18 * max(c.count("\n") for c in categories)
    figure: Any = axes.figure
    figure.set_figheight(1 + pitch * len(rows))
    times = np.array([[p.y.number if p.y else 0 for p in one.points] for one in panel.series])
    totals, left = times.sum(0), np.zeros(len(rows))
    for (label, *_), spent in zip(panel.series, times, strict=True):
        index, shares = list(labels).index(label), 100 * spent / np.where(totals, totals, 1)
        color = _IDLE if label == "idle" else labels[label].color
        axes.barh(rows, shares, left=left, label=str(index), color=color)
        left += shares
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(rows, categories)
    ends = [cell_text(Value(total, PROJECTED), seconds) for total in totals]
    axes.secondary_yaxis("right").set_yticks(rows, ends)
