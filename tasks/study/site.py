"""A site's side of a study. It sees one site's rows, and answers with numbers to be summed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..interface import DataError
from ..tabular import (
    MOST_CATEGORIES,
    Columns,
    hint,
    identifying,
    is_number,
    moments,
    oversized,
    quoted,
    refuse,
    undecided,
    unfilled,
)
from .questions import (
    Derivatives,
    Histograms,
    Inputs,
    Kinds,
    Question,
    Reading,
    Scores,
    Study,
    Values,
)
from .regression import Regression, Sample
from .summable import Name, Vector, to_words

# Gives the site's rows as `SiteFile.rows` does.
Read = Callable[[Columns, Iterable[str]], Any]


def clear_total(sites: Sequence["Site"], question: Question) -> Vector:
    return np.sum([site.answer(question) for site in sites], axis=0)


def _is_measured(labels: Any) -> bool:
    """Whether a label's texts are numbers that can hardly be the codes of classes."""
    texts = pd.Series(labels.unique(), dtype=object)
    if len(texts) <= 10 or 2 * is_number(texts).sum() <= len(texts):
        return False
    many = len(texts) > min(MOST_CATEGORIES, max(20, len(labels) / 2))
    return many or bool(texts.str.contains(r"[.,]\d").any())


class Site:
    def __init__(self, study: Study, name: str, read: Read) -> None:
        self.name, self._study, self._read = name, study, read
        self._samples: tuple[Inputs, Sample, Sample] | None = None

    def answer(self, question: Question) -> Vector:
        """Raises a DataError, which may quote the site's rows, if its file does not fit."""
        match question:
            case Kinds(table):
                names = [*self.kinds().items(), *[("linear",)] * self._finds_measurement()]
                return table.encode(dict.fromkeys(names, (0, 0)))
            case Values(table, reading):
                rows, held = self.rows(reading)
                numbers = [rows[name].to_numpy(float) for name in reading.numbers]
                sums = [moments(values[part]) for values in numbers for part in (~held, held)]
                counts, words = [x[0] for x in sums], to_words(y for x in sums for y in x[1:])
                names = table.encode(dict(self._values(rows, held, reading)))
                return np.concatenate([names, np.array(counts, float), words])
            case Histograms(reading, edges):
                rows, _ = self.rows(reading)
                bins = [
                    np.histogram(rows[name].dropna(), [-np.inf, *edges[name], np.inf])[0]
                    for name in reading.numbers
                    if name in edges
                ]
                return np.concatenate([np.empty(0), *bins])
            case Derivatives(inputs, coefficients, hessian):
                sample = self._split(inputs)[0]
                return Regression(inputs).derivatives(sample, np.array(coefficients), hessian)
            case Scores(inputs, coefficients):
                return Regression(inputs).tally(self._split(inputs)[1], np.array(coefficients))

    def _checked(self, linear: bool, text: Iterable[str] = ()) -> Any:
        columns = replace(self._study.columns, numeric_label=linear)
        rows = self._read(columns, ())
        if unclear := set(undecided(rows)).intersection(text):
            rows = self._read(columns, unclear)
        refuse(self._problems(rows, columns), self.name)
        return rows

    def _problems(self, rows: Any, columns: Columns) -> Iterator[str]:
        for role, name in columns.keys.items():
            if name not in rows:
                yield f"there is no column {name!r} for the {role}. {hint(name, rows)}"
        if not len(rows):
            yield "it has no rows with a label."
        yield from unfilled(rows, columns)
        for name, column in rows.items():
            if column.dtype != object:
                yield from oversized(name, column)
            elif name == columns.label and columns.numeric_label:
                yield f"task.model=linear needs numbers in {name!r}, and it holds text."
            elif name not in columns.keys.values():
                # A small site may have few rows of each category, so this is the looser test.
                yield from identifying(name, column.nunique(), column.count(), columns, 0.9)

    def kinds(self) -> dict[str, str]:
        """What each of the inputs' columns holds: "text", "numbers", or "" for nothing."""
        rows = self._checked(linear=False)
        names, empty = (
            rows.columns.difference([*self._study.columns.keys.values()]),
            undecided(rows),
        )
        return {
            name: "text" if rows[name].dtype == object else "" if name in empty else "numbers"
            for name in names
        }

    def _finds_measurement(self) -> bool:
        columns = self._study.columns
        said = (
            self._study.model != "auto" or columns.classes or columns.label in columns.categorical
        )
        return not said and _is_measured(self._read(columns, ())[columns.label])

    def rows(self, reading: Reading) -> tuple[Any, NDArray[np.bool_]]:
        """The rows, without the columns that only identify them, and which are held out."""
        study, columns = self._study, self._study.columns
        if study.model == ("logistic" if reading.linear else "linear"):
            raise DataError(
                f"The question is not one of a {study.model} model, as this study's is."
            )
        rows = self._checked(reading.linear, reading.text)
        if columns.group:  # Every site draws the same lot for a group, without a word about it.
            codes, groups = pd.factorize(rows[columns.group])
            digests = (hashlib.sha256(f"{study.seed}:{x}".encode()).digest()[:4] for x in groups)
            held = (np.frombuffer(b"".join(digests), "<u4") < study.test_share * 2**32)[codes]
        else:  # Even steps along the rows, in order of label, keep the labels' shares.
            random = np.random.default_rng([study.seed, len(rows)])
            ranks = pd.factorize(rows[columns.label], sort=True)[0]
            order, held = np.lexsort((random.random(len(rows)), ranks)), np.empty(len(rows), bool)
            steps = np.floor(random.random() + np.arange(len(rows) + 1) * study.test_share)
            held[order] = np.diff(steps) > 0
        return rows.drop(columns=[*{*columns.keys.values()} - {columns.label}]), held

    def _values(
        self, rows: Any, held: NDArray[np.bool_], reading: Reading
    ) -> Iterator[tuple[Name, tuple[int, int]]]:
        """A column is named by its place, and the label by -1, since short names cost less."""
        label = self._study.columns.label
        yield ("rows",), (len(rows), int((~held).sum()))
        yield ("unlabelled",), (rows.attrs["unlabelled"], 0)
        for place, name in enumerate(reading.numbers):
            if rows[name].count():
                yield ("unit", place, rows.attrs["units"].get(name, "")), (0, 0)
        texts = {place: name for place, name in enumerate(reading.text) if name != label}
        if not reading.linear:
            classes, texts[-1] = self._classes(rows[label]), label
            for text in classes:
                yield ("spelt", rows.attrs["labels"][text]), (0, 0)
                yield ("with", text, classes[0]), (0, 0)
        for place, name in texts.items():
            if rows[name].dtype != object:
                raise DataError(f"{self.name}: column {name!r} holds numbers, and not categories.")
            column = rows[name].fillna("")
            training = column[~held].value_counts()
            for text, count in column.value_counts().items():
                yield ("text", place, text), (count, training.get(text, 0))

    def _classes(self, labels: Any) -> list[str]:
        columns, classes = self._study.columns, sorted(labels.unique())
        if columns.classes and len(odd := labels[~labels.isin(columns.classes)]):
            raise DataError(
                f"{self.name}: {quoted(odd)} is not among task.classes. Correct it, or map it to "
                "one with task.spellings."
            )
        if len(classes) > MOST_CATEGORIES:
            raise DataError(f"{self.name}: {too_many_classes(columns.label, len(classes))}")
        return classes

    def _split(self, inputs: Inputs) -> tuple[Sample, Sample]:
        if not self._samples or self._samples[0] != inputs:
            rows, held = self.rows(inputs.reading)
            model, label = Regression(inputs), self._study.columns.label
            self._samples = (
                inputs,
                model.sample(rows[~held], label),
                model.sample(rows[held], label),
            )
        return self._samples[1:]


def too_many_classes(label: str, count: int) -> str:
    return (
        f"task.label {label!r} has {count:,} different value(s), and must have 2 to "
        f"{MOST_CATEGORIES} classes. For a number to predict, set task.model=linear and "
        "task.solver=newton."
    )
