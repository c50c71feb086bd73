"""The charts of runs: `curve.png`, and those of a report."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..cost import STAGES, Figures
from ..records import Run
from .chart import Axis, Chart, Panel, Point, Series, png
from .groups import Estimates, Group, TaskRuns, mean, over_seeds, studies
from .table import MEASURED, PROJECTED, Value

_ROUND = Axis("round")


def _axis(score: str) -> Axis:
    return (
        Axis("test accuracy (%)", bounds=(0, 100)) if score == "accuracy" else Axis(f"test {score}")
    )


def _read(record: Mapping[str, Any], score: str) -> float | None:
    """A score from a round or a summary, in the unit of its axis."""
    if score != "accuracy":
        return record["metrics"].get(score)
    return None if record["accuracy"] is None else 100 * record["accuracy"]


def curves(runs: Mapping[str, Sequence[Figures]]) -> bytes:
    """A PNG of test accuracy, or else loss, against rounds and one client's upload."""
    accuracy = any(row["accuracy"] is not None for rows in runs.values() for row in rows)
    score, by_round, by_upload = "accuracy" if accuracy else "loss", [], []
    for label, rows in runs.items():
        label += " (projected run)" * any(row["source"] == PROJECTED for row in rows)
        scores = [mean([_read(row, score)], MEASURED) for row in rows]
        uploaded = itertools.accumulate(row["upload_bytes"] for row in rows)
        by_round.append(Series(label, list(map(Point, (row["round"] for row in rows), scores))))
        by_upload.append(Series(label, list(map(Point, uploaded, scores))))
    upload = Axis("uploaded by one client", log=True, unit="B")
    panels = [Panel(by_round, _ROUND, _axis(score)), Panel(by_upload, upload, _axis(score))]
    return png(Chart("", panels))


def main_score(groups: Sequence[Group]) -> str:
    if any(run["accuracy"] is not None for group in groups for run in group.runs):
        return "accuracy"
    return next(iter(groups[0].runs[0]["metrics"]), "loss")


def _label(group: Group) -> str:
    return group.label + " (score projected)" * (group.source("accuracy") == PROJECTED)


def mean_curves(study: TaskRuns, rounds: Mapping[Path, Sequence[Figures]]) -> Chart:
    score = main_score(study.groups)

    def curve(group: Group) -> Series:
        by_round, source = defaultdict(list), group.source("accuracy")
        for run in group.runs:
            for row in rounds[run.folder]:
                by_round[row["round"]].append(_read(row, score))
        points = [Point(n, mean(seeds, source)) for n, seeds in by_round.items()]
        label = study.line(group) + " (score projected)" * (source == PROJECTED)
        return Series(label, points, group.scheme)

    panels = [
        Panel([*map(curve, groups)], _ROUND, _axis(score), title)
        for title, groups in study.panels().items()
    ]
    return Chart(f"Learning curves, {over_seeds(study.groups)}", panels, columns=3)


def by_epsilon(groups: Sequence[Group]) -> Chart | None:
    """A line through each set of groups that differ only in epsilon, if there is such a set."""
    score, lines = main_score(groups), defaultdict[str, list[Point]](list)
    for group in groups:
        if privacy := group.runs[0].get("privacy"):
            label = re.sub(r" privacy\.epsilon=\S+", "", _label(group))
            value = mean((_read(run, score) for run in group.runs), group.source("accuracy"))
            label += f" ({privacy['unit']}{', against outsiders' * privacy['trusts_server']})"
            lines[label].append(Point(privacy["epsilon"], value))
    if all(len(points) < 2 for points in lines.values()):
        return None
    series = [Series(label, sorted(points, key=lambda p: p.x)) for label, points in lines.items()]
    panel = Panel(series, Axis("epsilon", log=True), _axis(score))
    return Chart(f"Final score against epsilon, {over_seeds(groups)}", [panel])


def epsilon_curve(runs: Iterable[Run]) -> bytes | None:
    """That chart as a PNG, with a panel for each task."""
    charts = [(study.task, by_epsilon(study.groups)) for study in studies(runs)]
    found = [(task, chart) for task, chart in charts if chart]
    panels = [chart.panels[0]._replace(title=task) for task, chart in found]
    return png(Chart(found[0][1].title, panels)) if found else None


def stages(groups: Sequence[Group], estimates: Estimates, network: str) -> Chart:
    """Shares of a round, since the rounds themselves can differ by orders of magnitude."""

    def point(group: Group, stage: str) -> Point:
        times = (estimates[run.folder]["round_seconds"][stage] for run in group.runs)
        return Point(group.label, Value(statistics.fmean(times), PROJECTED))

    series = [Series(stage, [point(group, stage) for group in groups]) for stage in STAGES]
    panel = Panel(series, Axis("share of a client's round (%), projected"))
    return Chart(f"Where a round goes on {network}", [panel], "shares")


def frontier(groups: Sequence[Group], estimates: Estimates, network: str) -> Chart:
    score, panels = main_score(groups), []
    scores = [mean((_read(r, score) for r in g.runs), g.source("accuracy")) for g in groups]
    for key, label in {
        "seconds": "time (s)",
        "traffic_bytes": "traffic",
        "usd": "money ($)",
    }.items():
        costs = [mean((estimates[r.folder][key] for r in g.runs), PROJECTED) for g in groups]
        series = [
            Series(_label(group), [Point(cost.number, value)] if cost else [], group.scheme)
            for group, cost, value in zip(groups, costs, scores, strict=True)
        ]
        known = [cost.number for cost in costs if cost]
        wide = bool(known) and 0 < 10 * min(known) < max(known)
        x = Axis(f"{label}, projected", log=wide, unit="B" if key == "traffic_bytes" else "")
        panels.append(Panel(series, x, _axis(score)))
    return Chart(f"Final score against the whole run's cost on {network}", panels)
