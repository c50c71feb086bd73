"""The charts of a report, as SVG."""

import io
import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._plot import literal, style
from .._records import read_rounds
from .._timeline import STAGES
from ._groups import Group, Interval
from ._tables import Estimates

_IDLE = "#d0d4da"


def _svg(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return image.getvalue()


def _scorer(groups: Sequence[Group]) -> tuple[str, Any]:
    """The axis title, and the function that reads that score from a row or a summary."""
    if any(run["accuracy"] is not None for group in groups for run in group.runs):
        return "test accuracy (%)", lambda r: None if r["accuracy"] is None else 100 * r["accuracy"]
    name = next(iter(groups[0].runs[0]["metrics"]), "loss")
    return literal(f"test {name}"), lambda record: record["metrics"].get(name)


def curves(groups: Sequence[Group]) -> bytes:
    (title, score), figure = _scorer(groups), Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    for index, group in enumerate(groups):
        by_round = defaultdict(list)
        for row in itertools.chain(*(read_rounds(run.folder) for run in group.runs)):
            by_round[row["round"]].append(score(row))
        points = {n: point for n, scores in by_round.items() if (point := Interval.of(scores))}
        means = [point.mean for point in points.values()]
        look = style(index, len(groups), len(points))
        (line,) = axes.plot(list(points), means, label=literal(group.label), **look)
        low, high = ([p.mean + s * (p.margin or 0) for p in points.values()] for s in (-1, 1))
        axes.fill_between(list(points), low, high, color=line.get_color(), alpha=0.1, linewidth=0)
    axes.set(xlabel="round", ylabel=title)
    if "%" in title:
        axes.set_ylim(max(axes.get_ylim()[0], 0), min(axes.get_ylim()[1], 100))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return _svg(figure)


def stages(groups: Sequence[Group], estimates: Estimates) -> bytes:
    """Shares of a round, since the rounds themselves can differ by orders of magnitude."""
    figure = Figure(figsize=(10, 1.2 + 0.35 * len(groups)), layout="constrained")
    axes, left = figure.subplots(), [0.0] * len(groups)

    def mean(group: Group, name: str) -> float:
        return statistics.fmean(estimates[run.folder]["round_seconds"][name] for run in group.runs)

    for name in STAGES:
        shares = [100 * mean(group, name) / (mean(group, "total") or 1) for group in groups]
        axes.barh(
            range(len(groups)),
            shares,
            left=left,
            label=name,
            color=_IDLE if name == "idle" else None,
        )
        left = [before + share for before, share in zip(left, shares, strict=True)]
    labels = [literal(f"{group.label}  ({mean(group, 'total'):.3g} s)") for group in groups]
    axes.set_yticks(range(len(groups)), labels)
    axes.set(xlabel="share of a client's round (%), projected", xlim=(0, 100))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(STAGES), frameon=False)
    return _svg(figure)


def frontier(groups: Sequence[Group], estimates: Estimates) -> bytes:
    """The final score against what the whole run costs."""
    (title, score), figure = _scorer(groups), Figure(figsize=(10, 3.6), layout="constrained")
    panels = {"seconds": "time (s)", "traffic_bytes": "traffic (bytes)", "usd": "money ($)"}
    for axes, (key, unit) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        costs = []
        for index, group in enumerate(groups):
            x = Interval.of(estimates[run.folder][key] for run in group.runs)
            y = Interval.of(map(score, group.runs))
            if x and y:
                look = style(index, len(groups), 1) | {"markersize": 8, "linestyle": ""}
                label = literal(group.label) if key == "seconds" else None
                axes.errorbar(x.mean, y.mean, y.margin, label=label, elinewidth=0.6, **look)
                costs.append(x.mean)
        wide = costs and 0 < 10 * min(costs) < max(costs)
        axes.set(xlabel=literal(f"{unit}, projected"), xscale="log" if wide else "linear")
        if not wide:
            axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(title)
    figure.legend(loc="outside right upper", frameon=False)
    return _svg(figure)
