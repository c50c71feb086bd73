"""How the sites agree on columns, categories, classes and scales, in two sums."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import pandas as pd

from ..tabular import (
    MOST_CATEGORIES,
    ColumnEncoding,
    identifying,
    is_number,
    mean_and_variance,
    refuse,
    spellings,
)
from .questions import Inputs, Kinds, Question, Reading, Study, Total, Values
from .site import too_many_classes
from .summable import Count, Name, NameTable, Vector, from_words

MOST_INPUTS = 250_000_000  # Rows times inputs, once categories are one-hot.
Moments = tuple[Fraction, Fraction, Fraction]  # The count, the sum and the sum of squares.


@dataclass(frozen=True)
class Agreement:
    study: Study
    reading: Reading
    rows: Count
    unlabelled: int
    classes: dict[str, Count]  # The first is the reference. A regression has none.
    class_names: list[str]
    categories: dict[str, dict[str, Count]]  # An empty name counts the missing values.
    moments: dict[str, tuple[Moments, Moments]]  # Of the training rows, and of the test rows.
    units: dict[str, str]
    empty: dict[str, int]  # By column: the sites at which it has no value.

    def _scale(self, name: str) -> tuple[float, float]:
        training = self.moments[name][0]
        mean, variance = mean_and_variance(*training) if training[0] else (0.0, 0.0)
        return mean, math.sqrt(variance)

    @cached_property
    def inputs(self) -> Inputs:
        """Nothing gets a coefficient that would rest on fewer than `min_cell` rows.

        A column's first category is its most common, and the rare ones count as that.
        """
        least, label = self.study.min_cell, self.study.columns.label
        counts = {name: sums[0][0] for name, sums in self.moments.items() if name != label}
        scales = {name: self._scale(name) for name, count in counts.items() if count >= least}
        categories = {}
        for name, found in self.categories.items():
            first = max(sorted(found), key=lambda text: (text != "", found[text].training))
            others = [x for x in sorted(found) if x != first and found[x].training >= least]
            if others and found[first].training >= least:
                categories[name] = [first, *others]
        encoding = ColumnEncoding(
            {name: scale for name, scale in scales.items() if scale[1]},
            [name for name in scales if self.rows.training - counts[name] >= least],
            categories,
            list(self.classes),
        )
        label_scale = self._scale(label) if self.reading.linear else (0.0, 1.0)
        return Inputs(self.reading, encoding, label_scale)

    def described(self, encoding: ColumnEncoding) -> ColumnEncoding:
        """With what a prediction needs to read a file as the study did."""
        spelt = self.study.columns.spellings
        return replace(encoding, class_names=self.class_names, units=self.units, spellings=spelt)

    def notes(self) -> Iterator[str]:
        """What the regression leaves out or merges."""
        encoding, least = self.inputs.encoding, self.study.min_cell
        used = {*encoding.scales, *encoding.flagged, *encoding.categories, self.study.columns.label}
        if idle := sorted({*self.moments, *self.categories} - used):
            yield f"Left out, as constant or nearly empty: {', '.join(map(repr, idle))}."
        for name, sites in self.empty.items():
            yield f"Column {name!r} is empty at {sites} of the {self.study.sites} sites."
        for name, kept in encoding.categories.items():
            if rare := len(self.categories[name]) - len(kept):
                yield (
                    f"In {name!r}, {rare} value(s) with fewer than task.min_cell={least} training "
                    f"rows count as {kept[0]!r}."
                )

    def check_inputs(self) -> None:
        """Whether a regression can be solved."""
        label, width = self.study.columns.label, self.inputs.encoding.width
        problems = [
            f"Class {text!r} of {label!r} has no training row. Lower task.test_share, or merge it "
            "with another by task.spellings."
            for text, count in self.classes.items()
            if not count.training
        ]
        if not self.inputs.label_scale[1]:
            problems.append(f"task.label {label!r} is the same in every training row.")
        if not width:
            problems.append(
                "No column is left to learn from: each is constant, or its values have fewer "
                f"than task.min_cell={self.study.min_cell} training rows."
            )
        if width * self.rows.rows > MOST_INPUTS:
            problems.append(
                f"The columns give {width:,} inputs for each of {self.rows.rows:,} rows, and "
                f"{MOST_INPUTS:,} in all is the most. Add to task.ignore."
            )
        refuse(problems)


def _names(
    total: Total, question: Callable[[NameTable], Question], sites: int
) -> tuple[dict[Name, Count], Vector]:
    """All the sites' names, and the numbers after them."""
    table = NameTable()
    while (names := table.decode((sums := total(question(table)))[: table.size])) is None:
        table = table.larger(sums, sites)
    return dict(sorted(names.items())), sums[table.size :]


def _reading(study: Study, total: Total) -> tuple[Reading, dict[str, int]]:
    found, _ = _names(total, Kinds, study.sites)
    linear = found.pop(("linear",), None) is not None or study.model == "linear"
    kinds, problems = defaultdict[str, dict[str, int]](dict), []
    for (name, kind), count in found.items():
        kinds[name][kind] = count.sites
    for name, held in kinds.items():
        if (have := sum(held.values())) < study.sites:
            problems.append(
                f"Column {name!r} is at {have} of the {study.sites} sites. Add or rename it, or "
                "list it in task.ignore."
            )
        if {"text", "numbers"} <= held.keys():
            problems.append(
                f"Column {name!r} holds text at {held['text']} site(s) and numbers at "
                f"{held['numbers']}. Make them alike, as with task.spellings, or list it in "
                f"task.ignore, or in task.categorical if it has at most {MOST_CATEGORIES} values."
            )
    refuse(problems)
    text = [name for name, held in kinds.items() if "text" in held]
    numbers = [name for name, held in kinds.items() if "text" not in held]
    empty = {name: held[""] for name, held in kinds.items() if "" in held}
    return Reading(linear, text, numbers + [study.columns.label] * linear), empty


def agree(study: Study, total: Total) -> Agreement:
    """Raises a DataError with a line for each thing that the sites' files leave ambiguous."""
    reading, empty = _reading(study, total)
    found, rest = _names(total, lambda table: Values(table, reading), study.sites)
    counts = [Fraction(round(count)) for count in rest[: 2 * len(reading.numbers)]]
    sums = from_words(rest[len(counts) :], study.sites)
    moments = list(zip(counts, sums[::2], sums[1::2], strict=True))
    texts: list[dict[str, Count]] = [{} for _ in range(len(reading.text) + 1)]
    units, spelt, links = defaultdict[str, list[str]](list), {}, []
    for name, count in sorted(found.items(), key=lambda item: item[1].sites):
        match name:
            case ("text", place, text):
                texts[place][text] = count
            case ("unit", place, unit):
                units[reading.numbers[place]].append(unit)
            case ("spelt", text):
                spelt[text.lower()] = text
            case ("with", *pair):
                links.append(set(pair))
    labels, listed = texts.pop(), study.columns.classes
    categories = dict(zip(reading.text, texts, strict=True))
    problems = [x for name, own in categories.items() for x in _unclear(study, name, own)]
    for name, own in units.items():
        # 72 beside 72 kg is the same weight, and 0.05 beside 5% is another number.
        if len({*own} - {""}) > 1 or {"", "%"} <= {*own}:
            held = " and ".join(sorted(unit or "plain numbers" for unit in own))
            problems.append(f"Column {name!r} is in {held} at different sites. Make them alike.")
    if not reading.linear:
        problems += _unclear_classes(study, labels, links)
    refuse(problems)
    classes = {text: labels[text] for text in listed or _in_order(list(labels))}
    return Agreement(
        study,
        reading,
        found["rows",],
        found["unlabelled",].rows,
        classes,
        [spelt[text] for text in classes],
        categories,
        {name: (moments[2 * at], moments[2 * at + 1]) for at, name in enumerate(reading.numbers)},
        {name: max(own) for name, own in units.items()},
        empty,
    )


def _in_order(texts: list[str]) -> list[str]:
    codes = all(text.removeprefix("-").isdecimal() and len(text) < 19 for text in texts)
    return sorted(texts, key=int if codes else str)


def alike(study: Study, name: str, holders: Mapping[str, int]) -> dict[str, str]:
    """A text that `task.spellings` maps to itself is meant as it stands, as is a listed class."""
    if name == study.columns.label and study.columns.classes:
        return {}
    meant = {x for x, new in study.columns.spellings.get(name, {}).items() if x == str(new).lower()}
    pairs = spellings.alike(holders, study.sites)
    return {one: other for one, other in pairs if not meant & {one, other}}


def _alike(study: Study, name: str, texts: dict[str, Count]) -> dict[str, str]:
    return alike(study, name, {text: count.sites for text, count in texts.items() if text})


def _doubt(name: str, pairs: dict[str, str], otherwise: str) -> str:
    both = ", ".join(f"{one!r} and {other!r}" for one, other in pairs.items())
    return (
        f"Column {name!r} has {both}, which may be spellings of one value. If so, set "
        f"{spellings.setting(name, pairs)}. If not, {otherwise}."
    )


def _unclear(study: Study, name: str, texts: dict[str, Count]) -> Iterator[str]:
    filled = [count.rows for text, count in texts.items() if text]
    yield from (refused := list(identifying(name, len(filled), sum(filled), study.columns, 0.5)))
    if not refused and (pairs := _alike(study, name, texts)):
        yield _doubt(name, pairs, "map each of those texts to itself there")


def _unclear_classes(
    study: Study, labels: dict[str, Count], links: list[set[str]]
) -> Iterator[str]:
    """`links` are pairs of classes that one site has."""
    name, listed, confirm = study.columns.label, study.columns.classes, "list them in task.classes"
    if not 2 <= len(labels) <= MOST_CATEGORIES:
        yield too_many_classes(name, len(labels))
    elif listed:
        if absent := [text for text in listed if text not in labels]:
            yield f"task.classes has {absent[0]!r}, and no row has that {name!r}."
    elif pairs := _alike(study, name, labels):
        yield _doubt(name, pairs, confirm)
    elif rare := sorted(text for text, count in labels.items() if count.rows < study.min_cell):
        numeric = is_number(pd.Series(list(labels))).all()
        yield (
            f"Of the {len(labels)} classes of {name!r}, {', '.join(f'{x!r:.40}' for x in rare[:5])}"
            f"{' and others' * (len(rare) > 5)} have fewer than {study.min_cell} rows, like typing "
            f"errors. Map them to others with task.spellings. If all are classes, {confirm}."
            + " For a number to predict, set task.model=linear."
            * bool(numeric)
        )
    else:
        sets: list[set[str]] = []
        for link in links:
            sets = [x for x in sets if not x & link] + [link.union(*(x for x in sets if x & link))]
        if len(sets) > 1 and min(map(len, sets)) > 1:
            apart = " and others ".join(map(str, sorted(map(sorted, sets))))
            yield (
                f"Some sites' {name!r} has the classes {apart}, with none in common. If those are "
                f"two sets of names, map one to the other with task.spellings. If not, {confirm}."
            )
