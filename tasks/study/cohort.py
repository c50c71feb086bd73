"""The table that describes a study's rows, with no count that would single out a few of them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..tabular import DATES, DAY_ZERO, mean_and_variance
from .agreement import Agreement
from .questions import Histograms, Total

_MISSING, _OTHERS = "(missing)", "(others)"
Cells = list[tuple[str, int]]


def _edges(mean: float, deviation: float, unit: str) -> list[float]:
    """Round numbers, about a deviation apart. The outer bins are open, and show no extreme."""
    power = 10.0 ** math.floor(math.log10(deviation))
    step = max(x * power for x in (0.5, 1, 2, 5) if x * power <= deviation)
    step = math.ceil(step) if unit == DATES else step
    first, last = (round((mean + x * deviation) / step) for x in (-2, 2))
    return sorted({float(f"{step * x:.15g}") for x in range(first, last + 1)})


def _date(days: float) -> str:
    return str(np.datetime64(str(DAY_ZERO), "D") + math.floor(days))


def _bins(edges: list[float], counts: list[int], least: int, unit: str) -> Cells:
    """Neighbours are joined until each bin has `least` rows."""
    cuts, sums = [], [0]
    for at, count in enumerate(counts):
        if sums[-1] >= least and sum(counts[at:]) >= least and count:
            cuts.append(_date(edges[at - 1]) if unit == DATES else f"{edges[at - 1]:.15g}")
            sums.append(0)
        sums[-1] += count
    if not cuts:
        return [("any", sums[0])]
    inner = [f"{low} to under {high}" for low, high in itertools.pairwise(cuts)]
    return list(zip([f"under {cuts[0]}", *inner, f"{cuts[-1]} or more"], sums, strict=True))


def _categories(counts: dict[str, int], least: int) -> Cells:
    """The name of a rare category is withheld too."""
    missing = counts.pop("", 0)
    rare = sum(count for count in counts.values() if count < least)
    common = [(text, count) for text, count in counts.items() if count >= least]
    return [*common, (_OTHERS, rare), (_MISSING, missing)]


def _withheld(cells: Cells, least: int) -> Iterator[tuple[str, int | None]]:
    """The cells add up to all the rows, so a small one takes the next smallest with it."""
    cells = [cell for cell in cells if cell[1]]
    order, hidden = sorted(range(len(cells)), key=lambda at: cells[at][1]), []
    for at in order:
        if cells[at][1] < least or len(hidden) == 1 or 0 < sum(cells[x][1] for x in hidden) < least:
            hidden.append(at)
    return ((text, None if at in hidden else count) for at, (text, count) in enumerate(cells))


def describe_cohort(agreement: Agreement, total: Total) -> pd.DataFrame:
    """A row for each category or bin of each column, and for each mean. It takes one sum."""
    label, least, rows = (
        agreement.study.columns.label,
        agreement.study.min_cell,
        agreement.rows.rows,
    )
    spreads, edges = {}, {}
    for name, (training, test) in agreement.moments.items():
        count, first, second = (a + b for a, b in zip(training, test, strict=True))
        if count >= max(least, 2):
            mean, variance = mean_and_variance(count, first, second)
            spreads[name] = mean, math.sqrt(variance * count / (count - 1))
            if variance:
                edges[name] = _edges(mean, spreads[name][1], agreement.units[name])
    sums = iter(np.rint(total(Histograms(agreement.reading, edges))) if edges else ())
    cells: dict[str, Cells] = {}
    for name, (training, test) in agreement.moments.items():
        filled = int(training[0] + test[0])
        counts = (
            [int(next(sums)) for _ in range(len(edges[name]) + 1)] if name in edges else [filled]
        )
        bins = _bins(edges.get(name, []), counts, least, agreement.units.get(name, ""))
        if name in edges and len(bins) == 1:  # Its mean would count the few rows that differ.
            del spreads[name]
        cells[name] = [*bins, (_MISSING, rows - filled)]
    for name, found in agreement.categories.items():
        cells[name] = _categories({text: found[text].rows for text in sorted(found)}, least)
    if agreement.classes:
        counts = (count.rows for count in agreement.classes.values())
        cells[label] = list(zip(agreement.class_names, counts, strict=True))
    table: list[dict[str, Any]] = [{"column": "(all)", "value": "", "rows": rows, "share": 1.0}]
    for name in sorted(cells, key=lambda name: (name != label, name)):
        if name in spreads:
            (mean, deviation), dated = spreads[name], agreement.units[name] == DATES
            shown = {"value": f"mean {_date(mean)}"} if dated else {"value": "", "mean": mean}
            table.append({"column": name, **shown, "deviation": deviation})
        for text, count in _withheld(cells[name], least):
            shown = {"withheld": True} if count is None else {"rows": count, "share": count / rows}
            table.append({"column": name, "value": text, **shown})
    names = ["column", "value", "rows", "share", "mean", "deviation", "withheld"]
    frame = pd.DataFrame(table, columns=names).astype({"rows": "Int64"})
    return frame.assign(withheld=frame["withheld"].notna())
