"""From typed columns to a model's inputs, with scales that no site learns from another's rows."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..interface import Total


def moments(values: NDArray[np.float64]) -> list[Fraction]:
    """The count, the sum and the sum of squares.

    Floats handle only deviations from the site's own mean, and the rest is exact, so the variance
    survives the subtraction of a large mean.
    """
    values = values[~np.isnan(values)]
    count, centre = len(values), float(values.mean()) if len(values) else 0.0
    deviations = values - centre
    first, second = (Fraction(math.fsum(deviations**power)) for power in (1, 2))
    c = Fraction(centre)
    return [Fraction(count), count * c + first, count * c * c + 2 * c * first + second]


def mean_and_variance(count: Fraction, first: Fraction, second: Fraction) -> tuple[float, float]:
    """From sums of `moments`. A variance as small as their rounding is a constant column's."""
    variance = second / count - (first / count) ** 2
    return float(first / count), float(variance) if variance > 1e-40 else 0.0


@dataclass(frozen=True)
class ColumnEncoding:
    """Inputs are scaled numbers, then flags for missing numbers, then one-hot categories."""

    scales: dict[str, tuple[float, float]]  # The mean and the standard deviation.
    flagged: list[str]
    categories: dict[str, list[str]]  # An empty name stands for a missing value.
    classes: list[str]  # A regression has none.
    # The rest is for predictions, and release 0.1 did not store it.
    class_names: list[str] = field(default_factory=list)  # In the letter case of the files.
    units: dict[str, str] = field(default_factory=dict)  # Empty for numbers with none.
    spellings: dict[str, dict[str, str | None]] = field(default_factory=dict)
    warning: str = ""

    @classmethod
    def fit(cls, sites: Sequence[Any], classes: list[str], total: Total) -> "ColumnEncoding":
        names = sorted(sites[0].columns)
        numeric = [name for name in names if sites[0][name].dtype != object]
        rows, *sums = total(
            [
                [Fraction(len(site)), *(x for n in numeric for x in moments(site[n].to_numpy()))]
                for site in sites
            ]
        )
        scales, flagged = {}, []
        for at, name in enumerate(numeric):
            count, first, second = sums[3 * at : 3 * at + 3]
            if count:
                mean, variance = mean_and_variance(count, first, second)
                scales[name] = (mean, math.sqrt(variance) or 1.0)
                flagged += [name] * (count < rows)
        categories = {
            name: sorted({value for site in sites for value in site[name].dropna().unique()})
            for name in names
            if name not in numeric
        }
        return cls(scales, flagged, categories, classes)

    @property
    def width(self) -> int:
        return len(self.scales) + len(self.flagged) + sum(map(len, self.categories.values()))

    def apply(self, rows: Any, dtype: type[np.floating] = np.float32) -> NDArray[Any]:
        inputs = np.zeros((len(rows), self.width), dtype)
        for place, (name, (mean, spread)) in enumerate(self.scales.items()):
            inputs[:, place] = ((rows[name] - mean) / spread).fillna(0)
        for place, name in enumerate(self.flagged, len(self.scales)):
            inputs[:, place] = rows[name].isna()
        place = len(self.scales) + len(self.flagged)
        for name, values in self.categories.items():
            codes = pd.Index(values, object).get_indexer(rows[name].astype(object).fillna(""))
            inputs[codes >= 0, place + codes[codes >= 0]] = 1
            place += len(values)
        return inputs

    def to_array(self) -> NDArray[np.uint8]:
        return np.frombuffer(json.dumps(asdict(self)).encode(), np.uint8)
