"""One party's rows, and how they are lined up with another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import InputError
from ..common import Record
from . import psi
from .arbitration import Floats
from .party import GUEST, Party, Steps


@dataclass(frozen=True, eq=False, repr=False)
class PartyTable:
    identifiers: Sequence[str]
    columns: Sequence[str]
    features: Floats  # NaN where a value is missing.
    labels: NDArray[np.int64]  # 0 or 1. Empty at a party that has none.


class HostColumns(Record):
    count: int


def held_out(count: int, share: float, seed: int) -> NDArray[np.bool_]:
    """The test rows. It needs no labels, so each party finds the same ones alone."""
    return np.random.default_rng([seed, 0]).permutation(count) < round(count * share)


def aligned(party: Party, table: PartyTable, seed: int, share: float) -> Steps[tuple[Floats, Any]]:
    """The features and labels of the training rows that both parties have."""
    rows = yield from psi.intersect(party, (yield from psi.share_key(party)), table.identifiers)
    if not np.array_equal(party.model.setdefault("rows", rows), rows):
        raise InputError("The two files have other ids in common than when the run started.")
    train = rows[~held_out(len(rows), share, seed)]
    if not len(rows):
        raise InputError(
            "The two files have no id in common. Check task.id, and how ids are spelt."
        )
    labels = table.labels[train] if party.index == GUEST else None
    if labels is not None and len(set(labels)) < 2:
        raise InputError(
            f"The {len(train)} training rows that both files have do not hold both labels. Use "
            "more rows, or lower task.test_share."
        )
    return table.features[train], labels


def scored_rows(rows: NDArray[np.int64], share: float, seed: int) -> NDArray[np.int64]:
    """Of the common rows, the held-out ones. If there are none, all."""
    tested = held_out(len(rows), share, seed)
    return rows[tested] if tested.any() else rows


def spreads(variances: Floats, means: Floats) -> Floats:
    """Standard deviations, with 1 for a column that varies only by rounding."""
    deviations = np.sqrt(np.maximum(variances, 0))
    return np.where(deviations > 1e-12 * np.abs(means), deviations, 1.0)


def standardised(features: Floats, mean: Floats, scale: Floats, intercept: bool) -> Floats:
    """A missing value becomes the mean. The intercept is a last column of ones."""
    x = np.nan_to_num((features - mean) / scale)
    return np.column_stack([x, np.ones(len(x))]) if intercept else x


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def log_loss(logits: Floats, labels: NDArray[np.int64]) -> float:
    """Summed over the rows."""
    return float(np.sum(np.logaddexp(0, logits) - labels * logits))
