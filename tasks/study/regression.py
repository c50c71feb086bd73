"""Linear, logistic and multinomial regression: what a site computes, and what the sums mean.

There is a row of coefficients for each class but the first, or one for a number. A row starts with
the intercept, and has nothing for a column's first category.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..interface import Arrays
from .questions import Inputs
from .summable import Vector

_MOST_BINS, _ALL_BINS = 256, 4096  # For AUROC: of one class's log odds, and of all the classes'.
_LOG_ODDS = 8.0  # The bins cover this far on both sides of zero.


class Sample(NamedTuple):
    inputs: Vector
    labels: NDArray[Any]


def log_chances(logits: Vector) -> Vector:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _centring(levels: int) -> Vector:
    """The squares of all levels' effects about their mean, given those of all but the first."""
    return np.eye(levels - 1) - 1 / levels


class Regression:
    def __init__(self, inputs: Inputs) -> None:
        self.encoding = encoding = inputs.encoding
        self.linear, self._label_scale = inputs.reading.linear, inputs.label_scale
        self._kept = np.array(
            [True] * (len(encoding.scales) + len(encoding.flagged))
            + [place > 0 for own in encoding.categories.values() for place in range(len(own))],
            bool,
        )
        self.shape = (max(len(encoding.classes) - 1, 1), 1 + int(self._kept.sum()))
        self.size = math.prod(self.shape)
        self.hessian_size = math.prod(n * (n + 1) // 2 for n in self.shape)

    @property
    def name(self) -> str:
        kind = "linear" if self.linear else "logistic" if self.shape[0] == 1 else "multinomial"
        return f"{kind} regression"

    def sample(self, rows: Any, label: str) -> Sample:
        inputs = np.ones((len(rows), self.shape[1]))
        inputs[:, 1:] = self.encoding.apply(rows, np.float64)[:, self._kept]
        if self.linear:
            mean, spread = self._label_scale
            return Sample(inputs, (rows[label].to_numpy(float) - mean) / spread)
        return Sample(inputs, pd.Index(self.encoding.classes, object).get_indexer(rows[label]))

    def _outputs(self, sample: Sample, coefficients: Vector) -> Vector:
        """The number, or each class's log probability."""
        outputs = sample.inputs @ coefficients.reshape(self.shape).T
        return outputs if self.linear else log_chances(np.pad(outputs, ((0, 0), (1, 0))))

    def derivatives(self, sample: Sample, coefficients: Vector, hessian: bool) -> Vector:
        """The loss, its gradient, and the Hessian's distinct values or else its diagonal."""
        (inputs, labels), outputs = sample, self._outputs(sample, coefficients)
        if self.linear:
            errors, chances = outputs - labels[:, None], np.ones_like(outputs)
            loss, variances = (errors**2).sum() / 2, chances
        else:
            loss, chances = -outputs[np.arange(len(labels)), labels].sum(), np.exp(outputs[:, 1:])
            errors = chances - (labels[:, None] == np.arange(1, outputs.shape[1]))
            variances = chances * -np.expm1(outputs[:, 1:])
        parts = [np.array([loss]), (errors.T @ inputs).ravel()]
        if not hessian:
            return np.concatenate([*parts, (variances.T @ inputs**2).ravel()])
        upper = np.triu_indices(self.shape[1])
        for a, b in zip(*np.triu_indices(self.shape[0]), strict=True):
            weights = variances[:, a] if a == b else -chances[:, a] * chances[:, b]
            parts.append(((inputs.T * weights) @ inputs)[upper])
        return np.concatenate(parts)

    def hessian(self, values: Vector) -> Vector:
        """The whole matrix, from a sum of its distinct values."""
        whole, (i, j) = np.empty(self.shape * 2), np.triu_indices(self.shape[1])
        for a, b, block in zip(
            *np.triu_indices(self.shape[0]), values.reshape(-1, len(i)), strict=True
        ):
            whole[a, i, b, j] = whole[a, j, b, i] = whole[b, i, a, j] = whole[b, j, a, i] = block
        return whole.reshape(self.size, self.size)

    def penalty(self) -> Vector:
        """The quadratic form of scikit-learn's penalty, which has no first class or category."""
        encoding, form = self.encoding, np.diag([0.0] + [1.0] * (self.shape[1] - 1))
        start = 1 + len(encoding.scales) + len(encoding.flagged)
        for own in encoding.categories.values():
            end = start + len(own) - 1
            form[start:end, start:end], start = _centring(len(own)), end
        classes = _centring(self.shape[0] + 1) if self.shape[0] > 1 else np.eye(1)
        return np.kron(classes, form).astype(float, copy=False)

    @property
    def _bins(self) -> int:
        return min(_MOST_BINS, _ALL_BINS // len(self._ranked))

    @property
    def _ranked(self) -> range:
        """The classes that have an AUROC of their own. Those of two are the same."""
        return range(self.shape[0] == 1, self.shape[0] + 1)

    def tally(self, sample: Sample, coefficients: Vector) -> Vector:
        outputs, labels = self._outputs(sample, coefficients), sample.labels
        if self.linear:
            errors = outputs[:, 0] - labels
            terms = (errors**2, np.abs(errors), labels, labels**2)
            return np.array([len(labels), *map(np.sum, terms)])
        loss = -outputs[np.arange(len(labels)), labels].sum()
        parts = [np.array([len(labels), (outputs.argmax(axis=1) == labels).sum(), loss])]
        edges = -np.logaddexp(0, np.linspace(_LOG_ODDS, -_LOG_ODDS, self._bins - 1))
        for label in self._ranked:
            places = np.searchsorted(edges, outputs[:, label]) + self._bins * (labels == label)
            parts.append(np.bincount(places, minlength=2 * self._bins))
        return np.concatenate(parts, dtype=float)

    def scores(self, total: Vector) -> dict[str, float]:
        """From a sum of tallies. With more than two classes, AUROC is the mean over them."""
        if not (rows := round(total[0])):
            return {}
        if self.linear:
            (squares, errors, first, second), spread = total[1:] / rows, self._label_scale[1]
            scores = {"r2": 1 - squares / (second - first**2)} if second > first**2 + 1e-9 else {}
            rmse = spread * math.sqrt(max(squares, 0))
            scores |= {"rmse": rmse, "mae": spread * errors, "loss": rmse**2}
        else:
            areas = [
                own @ (np.cumsum(rest) - rest / 2) / (own.sum() * rest.sum())
                for rest, own in np.rint(total[3:]).reshape(-1, 2, self._bins)
                if own.any() and rest.any()
            ]
            scores = {"accuracy": round(total[1]) / rows, "loss": total[2] / rows}
            scores |= {"auroc": np.mean(areas)} if areas else {}
        return {name: float(score) for name, score in scores.items()}

    def arrays(self, coefficients: Vector) -> Arrays:
        """A linear layer on all the encoding's inputs, which gives logits or the number."""
        rows = coefficients.reshape(self.shape)
        if self.linear:
            rows = rows * self._label_scale[1]
            rows[0, 0] += self._label_scale[0]
        else:
            rows = np.pad(rows, ((1, 0), (0, 0)))
        weight = np.zeros((len(rows), self.encoding.width))
        weight[:, self._kept] = rows[:, 1:]
        return {"weight": weight, "bias": rows[:, 0].copy()}

    def terms(self) -> Iterator[tuple[str, str, str]]:
        """For each coefficient of a row: its column, its category and the reference."""
        yield "(intercept)", "", ""
        yield from ((name, "", "") for name in self.encoding.scales)
        yield from ((name, "(missing)", "") for name in self.encoding.flagged)
        for name, (first, *others) in self.encoding.categories.items():
            yield from ((name, text or "(missing)", first) for text in others)

    def unscaled(self, coefficients: Vector, covariance: Vector | None) -> tuple[Vector, Vector]:
        """The coefficients and their standard errors, in the units of the files."""
        change = np.eye(self.shape[1])
        for place, (mean, spread) in enumerate(self.encoding.scales.values(), 1):
            change[[0, place], place] = -mean / spread, 1 / spread
        change = np.kron(np.eye(self.shape[0]), change) * self._label_scale[1]
        estimates = change @ coefficients
        estimates[0] += self._label_scale[0]
        if covariance is None:
            return estimates, np.full(self.size, np.nan)
        return estimates, np.sqrt(((change @ covariance) * change).sum(axis=1))
