"""An experiment's results as tables and a chart, with the paper's figures beside them."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..records import machine as records_machine
from ..reporting import (
    MEASURED,
    PAPER,
    PROJECTED,
    Axis,
    Chart,
    Column,
    Panel,
    Point,
    Series,
    Style,
    Table,
    Value,
    cell_text,
    comma_separated,
    money,
    seconds,
    size,
)
from .experiment import Experiment, Labels
from .store import Result

_UNITS = {
    **{"kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    **{"min": 60, "h": 3600, "%": 0.01},
}
_STYLES: dict[str, Style] = {
    " / ": lambda x: f"{x:,.{2 if x < 10 else 1 if x < 100 else 0}f}x",
    "_bytes": size,
    "usd": money,
    "accuracy": "{:.2%}",
    "loss|error|gb_rate": "{:.4g}",
    "_masks$|_dropout$": "{:.2f}",
    "_rate|^(rounds|epochs|clients|values)$": "{:,.0f}",
    "": lambda x: seconds(x) if not 0 < x < 1e-4 else f"{x * 1e3:.2g} ms",
}
_SAMPLE = {
    "sampled": "values",
    "upload": "upload_bytes",
    **{name: name for name in ("encrypt", "aggregate", "decrypt")},
}
_LEGEND = (
    "~ marks a projected figure. A column or cell named paper holds the paper's, in our units. "
    "The rest are measured."
)


@dataclass(frozen=True)
class Sheet:
    experiment: Experiment
    results: Mapping[Labels, Result]

    @property
    def _shown(self) -> list[Labels]:
        return [labels for labels in self.results if not {*labels} & {*self.experiment.hidden}]

    def ours(self, labels: Labels, title: str) -> Value | None:
        """In a column's formula, `@label` takes a figure from the case that has that label."""
        terms = []
        for term in self.experiment.columns[title].split(" / "):
            name, _, other = term.partition("@")
            axes = self.experiment.rows.values()
            where = tuple(other if other in x else y for x, y in zip(axes, labels, strict=True))
            if name not in self.results[where].figures:
                return None
            terms.append(self.results[where].figures[name])
        if len(terms) == 1:
            return terms[0]
        source = MEASURED if all(term.source == MEASURED for term in terms) else PROJECTED
        return Value(terms[0].number / terms[1].number, source) if terms[1].number else None

    def theirs(self, labels: Labels, title: str) -> Any:
        """A number, or words such as a range, or None."""
        given = self.experiment.paper(labels).get(title)
        match = re.fullmatch(r"([\d.]+) ?(\S+)", given) if isinstance(given, str) else None
        return float(match[1]) * _UNITS[match[2]] if match and match[2] in _UNITS else given

    def _cells(self, labels: Labels, title: str) -> tuple[str, str]:
        formula = self.experiment.columns[title]
        style = next(style for sign, style in _STYLES.items() if re.search(sign, formula))
        ours, theirs = self.ours(labels, title), self.theirs(labels, title)
        return cell_text(ours, style), cell_text(theirs, style)

    def tables(self) -> list[Table]:
        return [table for table in (self._table(), self._samples()) if table]

    def _table(self) -> Table:
        """Its cells are text, since a transposed column mixes units."""
        experiment = self.experiment
        if experiment.transposed:
            left, across = [""], {", ".join(labels): labels for labels in self.results}
            pairs = {
                (title,): [self._cells(labels, title) for labels in self.results]
                for title in experiment.columns
            }
        else:
            left, across = list(experiment.rows), experiment.columns
            pairs = {
                labels: [self._cells(labels, title) for title in across] for labels in self._shown
            }
        columns = [Column(title) for title in left]
        rows = [list(labels) for labels in pairs]
        for title, cells in zip(across, zip(*pairs.values(), strict=True), strict=True):
            sides = [title, *[PAPER] * any(theirs != "-" for _, theirs in cells)]
            columns += [Column(side, str) for side in sides]
            for row, pair in zip(rows, cells, strict=True):
                row += pair[: len(sides)]
        title = f"{experiment.name}: {experiment.title}"
        return Table(title, columns, rows, list(dict.fromkeys(self._notes())))

    def _notes(self) -> Iterator[str]:
        experiment, machine = self.experiment, records_machine.hardware()
        yield _LEGEND
        yield from experiment.notes
        yield from (note for result in self.results.values() for note in result.notes)
        if experiment.left_out:
            yield f"budget={experiment.budget} leaves out {experiment.left_out}"
        if spared := {result.spared for result in self.results.values()} - {0}:
            yield (
                f"Running the sampled ciphers in full would take about {seconds(sum(spared))} "
                f"here, and {seconds(min(spared))} for the shortest case."
            )
        yield (
            f"blindsum reproduce {experiment.name} budget={experiment.budget}, on "
            f"{machine['cpu']} with {machine['cores']} cores."
        )

    def _samples(self) -> Table | None:
        """The real rounds from which the table's projections were scaled."""
        found: dict[Labels, Result] = {}
        for labels, result in self.results.items():
            if result.sample and result.sample not in found.values():
                found[labels] = result.sample
        if not found:
            return None
        bare = replace(self.experiment, columns=_SAMPLE, published={}, transposed=False)
        title = f"{bare.name}: the measured samples behind its projections"
        notes = ["Each is listed with the first case that uses it."]
        return replace(Sheet(bare, found)._table(), title=title, notes=notes)

    def comma_separated(self) -> str:
        """A line for each cell, unrounded, in bytes, seconds and dollars."""
        rows = []
        for labels, title in itertools.product(self._shown, self.experiment.columns):
            if ours := self.ours(labels, title):
                rows.append([*labels, title, ours.number, ours.source])
            if (theirs := self.theirs(labels, title)) is not None:
                rows.append([*labels, title, theirs, PAPER])
        names = [*self.experiment.rows, "figure", "value", "source"]
        return comma_separated(Table("", [Column(name, key=name) for name in names], rows))

    def chart(self) -> Chart:
        """With more than one axis of rows, each label of the first gets a panel."""
        experiment, plot = self.experiment, self.experiment.plot or {}
        depth = int(len(experiment.rows) > (2 if "lines" in plot else 1))
        y, panels = Axis(plot.get("unit", ""), plot.get("log", False)), []
        for first, found in itertools.groupby(self.results, lambda labels: labels[:depth]):
            title, cases = "".join(first), {labels[depth:]: labels for labels in found}
            if "bars" in plot:
                panels.append(Panel(self._series(cases, plot["bars"], 0), y=y, title=title))
            elif "lines" in plot:
                x = Axis(list(experiment.rows)[-1])
                panels.append(Panel(self._series(cases, plot["lines"], -1), x, y, title))
            else:
                score = plot["curves"].get(title, plot["curves"]["default"])
                y = y._replace(label=score.replace("_", " "))
                panels.append(Panel(self._curves(cases, score), Axis("round"), y, title))
        title = f"{experiment.name}: {experiment.title} (budget={experiment.budget})"
        return Chart(title, panels, "bars" if "bars" in plot else "lines")

    def _series(self, cases: Mapping[Labels, Labels], titles: list[str], cut: int) -> list[Series]:
        """A case's labels before `cut` choose its series, and the rest run along the bottom."""
        series: dict[str, list[Point]] = {}
        for (labels, case), title in itertools.product(cases.items(), titles):
            name = ", ".join([*labels[:cut], *[title] * (len(titles) > 1)]) or title
            theirs = self.theirs(case, title)
            paper = None if isinstance(theirs, str) else theirs
            point = Point(", ".join(labels[cut:]), self.ours(case, title), paper)
            series.setdefault(name, []).append(point)
        return [Series(name, points) for name, points in series.items()]

    def _curves(self, cases: Mapping[Labels, Labels], score: str) -> list[Series]:
        series = []
        for labels, case in cases.items():
            scored = [row for row in self.results[case].curve if score in row]
            points = [Point(row["round"], Value(row[score], row["source"])) for row in scored]
            series.append(Series(", ".join(labels), points))
        return series
