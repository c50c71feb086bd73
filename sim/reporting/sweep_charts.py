"""Any figure against any swept setting: a line for each scheme, a panel for each other one."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ...crypto.common import ConfigError
from ...strategies.common import unknown
from .chart import Axis, Chart, Panel, Point, Series
from .groups import Estimates, Group, TaskRuns, mean, natural, over_seeds
from .table import PROJECTED, Value

# Of the whole run, on the report's network.
_ESTIMATES = {
    "total_seconds": ("seconds", Axis("time of the whole run, projected", unit="s")),
    "traffic_bytes": ("traffic_bytes", Axis("traffic of the whole run, projected", unit="B")),
    "usd": ("usd", Axis("cost of the whole run ($), projected")),
}
_AXES = {
    "accuracy": Axis("test accuracy (%)", bounds=(0, 100)),
    "best_accuracy": Axis("best test accuracy (%)", bounds=(0, 100)),
    "upload_bytes": Axis("upload of a client in a round", unit="B"),
    "download_bytes": Axis("download of a client in a round", unit="B"),
    "helper_bytes": Axis("helpers' traffic in a round", unit="B"),
    "cpu_seconds": Axis("CPU time of a round, all parties", unit="s"),
    "seconds.round": Axis("compute time of a round", unit="s"),
    **{name: axis for name, (_, axis) in _ESTIMATES.items()},
}
_WIDE = 8  # Positive numbers that span this factor get a logarithmic axis.


def figures_of(study: TaskRuns) -> list[str]:
    found = (name for group in study.groups for run in group.runs for name in run._figures)
    return [*dict.fromkeys(found), *_ESTIMATES]


def _axis(figure: str) -> Axis:
    kind, _, name = figure.partition(".")
    if kind == "seconds":
        return _AXES.get(figure, Axis(f"{name.replace('_', ' ')} time in a round", unit="s"))
    unit = "B" if figure.endswith("bytes") else "s" if figure.endswith("seconds") else ""
    return _AXES.get(figure, Axis(f"test {name}" if kind == "metrics" else figure, unit=unit))


def _value(group: Group, figure: str, estimates: Estimates) -> Value | None:
    if figure in _ESTIMATES:
        return mean((estimates[run.folder][_ESTIMATES[figure][0]] for run in group.runs), PROJECTED)
    value = group.value(figure)
    if value and figure.endswith("accuracy"):
        return Value(100 * value.number, value.source, value.margin and 100 * value.margin)
    return value


def number(text: str) -> float | None:
    """A setting's value, if it is a finite number."""
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if type(value) in (int, float) and math.isfinite(value) else None


def _is_wide(numbers: Collection[float]) -> bool:
    return bool(numbers) and 0 < _WIDE * min(numbers) <= max(numbers)


def _panel(
    lines: Mapping[str, Sequence[Group]],
    x: str,
    places: Mapping[str, float | str],
    figure: str,
    estimates: Estimates,
) -> list[Series]:
    series = []
    for label, groups in lines.items():
        values = {group.settings.get(x): _value(group, figure, estimates) for group in groups}
        if None in values:  # Its scheme has no such setting, so it is a level to compare with.
            label, values = f"{label} (no {x})", dict.fromkeys(places, values[None])
        points = [Point(place, values.get(text)) for text, place in places.items()]
        series.append(Series(label, points, groups[0].scheme))
    return series


def sweep_chart(
    study: TaskRuns,
    estimates: Estimates,
    x: str,
    figures: Sequence[str],
    log: Collection[str] | None = None,
) -> Chart:
    """`log` has the axes that are logarithmic. By default, those are whose numbers span widely."""
    known = {key for group in study.groups for key in group.settings}
    x = next((key for key in (x, f"{x}.name", f"{x}.unit") if key in known), x)
    if x not in known:
        raise unknown("setting for x", x, study.swept or known)
    for figure in figures:
        if figure not in (offered := figures_of(study)):
            raise unknown("figure for y", figure, offered)
    texts = sorted({g.settings[x] for g in study.groups if x in g.settings}, key=natural)
    numbers = {text: value for text in texts if (value := number(text)) is not None}
    numeric = len(numbers) == len(texts)
    places = (
        dict(sorted(numbers.items(), key=lambda item: item[1]))
        if numeric
        else {t: t for t in texts}
    )
    if "x" in (log or ()) and not (numeric and min(numbers.values()) > 0):
        raise ConfigError(f"log=x needs positive numbers, and {x} has {', '.join(texts)}.")
    wide = numeric and _is_wide(numbers.values()) if log is None else "x" in log
    across = Axis(x.removesuffix(".name"), wide)
    across = (
        across._replace(ticks=sorted(numbers.values())) if numeric else across._replace(names=texts)
    )
    facets: dict[str, dict[str, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for title, groups in study.panels(x).items():
        for group in groups:
            facets[title][study.line(group, x)].append(group)
    panels = []
    for figure in figures:
        drawn = {
            title: _panel(lines, x, places, figure, estimates) for title, lines in facets.items()
        }
        ys = [p.y.number for series in drawn.values() for one in series for p in one.points if p.y]
        if "y" in (log or ()) and min(ys, default=1) <= 0:
            raise ConfigError(f"log=y needs positive numbers, and {figure} reaches {min(ys):g}.")
        up = _axis(figure)
        up = up._replace(log=_is_wide(ys) and up.bounds[1] > 100 if log is None else "y" in log)
        panels += [Panel(series, across, up, title) for title, series in drawn.items()]
    title = f"{', '.join(figures)} against {across.label}, {over_seeds(study.groups)}"
    return Chart(title, panels, columns=len(facets) if len(facets) > 1 else 3)


def default_figures(study: TaskRuns, score: str) -> list[str]:
    offered = figures_of(study)
    time = "cpu_seconds" if "cpu_seconds" in offered else "seconds.round"
    wanted = (score if score == "accuracy" else f"metrics.{score}", "upload_bytes", time)
    return [figure for figure in wanted if figure in offered]
