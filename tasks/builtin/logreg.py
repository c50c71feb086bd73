"""Logistic regression by Newton-Raphson, on rows that each client draws anew from the seed."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..interface import Arrays, DataError, Federation, Task, Trained, check_number

_CHUNK = 2048  # Rows in memory at a time.
_TEST_ROWS = 20_000
_SHARED = 0.5  # The part of each feature that all have in common: a correlation of 0.2.
_TRUTH, _TEST, _CLIENT = range(3)  # Streams of the seed.
Chunk = tuple[NDArray[np.float32], NDArray[np.bool_]]


def _sigmoid(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def _loss(logits: NDArray[np.floating], labels: NDArray[np.bool_]) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits)).sum(dtype=np.float64))


class Logistic(Task):
    """Minimises the summed log loss plus penalty * |w|**2 / 2, as scikit-learn at C = 1 / penalty.

    The last weight is the intercept, which has no penalty.
    """

    remark = "synthetic rows, drawn from a logistic model"

    def __init__(self, federation: Federation, rows: int, features: int, penalty: float) -> None:
        self._seed, self._clients, self._rows = federation.seed, federation.clients, rows
        self.parameters = features + 1
        self._penalty = np.append(np.full(features, penalty / rows), 0)
        draws = np.random.default_rng([self._seed, _TRUTH]).standard_normal(self.parameters)
        self.truth = 3 * draws / math.sqrt(self.parameters)

    def _draw(self, count: int, *stream: int) -> Iterator[Chunk]:
        """Features of mean 0 and variance 1, from bytes: normal samples would take most time."""
        rng, width = np.random.default_rng([self._seed, *stream]), self.parameters
        scale = np.float32(1 / math.sqrt((256**2 - 1) / 12 * (1 + _SHARED**2)))
        for start in range(0, count, _CHUNK):
            size = min(_CHUNK, count - start)
            words = rng.bit_generator.random_raw(-(-size * width // 8)).astype("<u8", copy=False)
            inputs = words.view(np.int8)[: size * width].reshape(size, width).astype(np.float32)
            inputs += _SHARED * (inputs[:, -1:] + 0.5) + 0.5
            inputs *= scale
            inputs[:, -1] = 1
            yield inputs, rng.random(size) < _sigmoid(inputs @ self.truth.astype(np.float32))

    def rows(self, client: int) -> Iterator[Chunk]:
        """A client's inputs, whose last column is 1, and its labels."""
        return self._draw(self._count(client), _CLIENT, client)

    def _count(self, client: int) -> int:
        return len(range(client, self._rows, self._clients))

    def initial(self) -> Arrays:
        n = self.parameters
        sizes = {"weights": n, "newton.gradient": n, "newton.hessian": n * (n + 1) // 2}
        return {name: np.zeros(size) for name, size in sizes.items()}

    def train(self, arrays: Arrays, client: int, round_: int, state: bytes = b"") -> Trained:
        weights, count, n = arrays["weights"], self._count(client), self.parameters
        gradient, hessian, loss = np.zeros(n), np.zeros((n, n)), 0.0
        for inputs, labels in self.rows(client):
            logits = inputs @ weights.astype(np.float32)
            chances = _sigmoid(logits)
            loss += _loss(logits, labels)
            gradient += (chances - labels) @ inputs
            inputs *= np.sqrt(chances * (1 - chances))[:, None]
            hessian += inputs.T @ inputs
        sent = {
            "weights": weights,
            "newton.gradient": gradient / count + self._penalty * weights,
            "newton.hessian": (hessian / count + np.diag(self._penalty))[np.triu_indices(n)],
        }
        return Trained(sent, count, {"loss": loss / count})

    def score(self, arrays: Arrays) -> dict[str, float]:
        weights, right, loss = arrays["weights"], 0, 0.0
        for inputs, labels in self._draw(_TEST_ROWS, _TEST):
            logits = inputs @ weights
            right += int(np.count_nonzero((logits > 0) == labels))
            loss += _loss(logits, labels)
        error = float(np.linalg.norm(weights - self.truth) / np.linalg.norm(self.truth))
        return {"accuracy": right / _TEST_ROWS, "loss": loss / _TEST_ROWS, "weight_error": error}

    def export(self, arrays: Arrays) -> Arrays:
        return {"weights": arrays["weights"]}


def build(federation: Federation, rows: int, features: int, penalty: float) -> Logistic:
    check_number("rows", rows, federation.clients, 10**12, whole=True)
    check_number("features", features, 1, 1023, whole=True)
    check_number("penalty", penalty, 0, 10**12)
    if federation.partition["name"] != "iid":
        raise DataError("logreg draws every client's rows alike. Set partition=iid.")
    if (algorithm := federation.algorithm["name"]) != "fedavg":
        raise DataError(f"logreg takes no local steps, so algorithm={algorithm} cannot apply.")
    return Logistic(federation, rows, features, penalty)
