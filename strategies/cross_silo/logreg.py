"""Vertical logistic regression, after Hardy et al., "Private federated learning on vertically
partitioned data via entity resolution and additively homomorphic encryption".

With labels y = ±1, the loss's Taylor series to second order is log 2 - 1/2 + r**2 / 8, for the
residual r = z - 2y of a logit z. So the gradient is linear in the parties' shares of z.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...crypto.common import ConfigError
from ..common import Record, check_floats
from .arbitration import Floats, Values, values_of
from .party import GUEST, HOST, Party, Steps
from .table import HostColumns, PartyTable, aligned, spreads, standardised

ARBITER = 2
_LOGIT_BITS, _SQUARES_BITS = 24, 80
_GRADIENTS, _LOSS = "computing gradients", "computing loss"

# A label is one bit, and each entry of a gradient holds 24 bits or more about them.
_ROWS_FOR_LABELS = 30


class HostLogits(Record):
    logits: object  # This field and the next two come from `Values.write`.
    squares: object


class HostShares(Record):
    """The host's part in the logits of rows that are scored."""

    values: np.ndarray


class Residuals(Record):
    values: object


@dataclass(frozen=True)
class VerticalLogreg:
    seed: int
    test_share: float
    lr: float
    l2: float
    batch_size: int

    def program(self, table: PartyTable, party: Party) -> Steps[None]:
        values = yield from values_of(party, ARBITER)
        features, labels = yield from aligned(party, table, self.seed, self.test_share)
        count, guest = len(features), party.index == GUEST
        with party.work("preparing features", "train"):
            seen = np.maximum(np.isfinite(features).sum(0), 1)
            mean = np.nansum(features, 0) / seen
            scale = spreads(np.nansum((features - mean) ** 2, 0) / seen, mean)
            x = standardised(features, mean, scale, intercept=guest)
            penalty = self.l2 / count * (np.arange(x.shape[1]) < len(mean))
            # Each party knows its own block of the Hessian, which is constant. With two blocks,
            # steps by their inverses converge at any rate up to 1.
            inverse = np.linalg.inv(x.T @ x / (4 * count) + np.diag(penalty))
        # The same batches in every epoch, since new ones would give new equations in the labels.
        order = np.random.default_rng([self.seed, 1]).permutation(count)
        batches = np.array_split(order, max(1, count // self.batch_size))
        if len(batches[-1]) < 2 * x.shape[1]:
            raise ConfigError(
                f"A batch has {len(batches[-1])} rows, and a party with {x.shape[1]} weights could "
                f"solve its gradient for the other's values. It needs {2 * x.shape[1]}: raise "
                "task.batch_size, or use more rows or fewer columns."
            )
        if guest:
            _protect_labels(party, len(batches[-1]), (yield from party.receive(HOST, HostColumns)))
        else:
            party.send(GUEST, HostColumns(x.shape[1]))
        weights = party.model.get("weights", np.zeros(x.shape[1]))
        steps = party.round * len(batches)
        party.model |= {"mean": mean, "scale": scale}
        while True:
            party.model["weights"] = weights
            yield from party.pause()
            squares = 0.0
            for done, rows in enumerate(batches, 1):
                if guest:
                    targets = 4.0 * labels[rows] - 2
                    sums = yield from _as_guest(party, values, x[rows], weights, targets)
                    squares += sums[-1]
                else:
                    sums = yield from _as_host(party, values, x[rows], weights)
                with party.work("updating weights", "train"):
                    gradient = sums[: len(weights)] / (4 * len(rows)) + penalty * weights
                    # Long steps at first, and in the end one full step an epoch.
                    rate = self.lr * max(1 / len(batches), 2 / (2 + steps))
                    weights, steps = weights - rate * inverse @ gradient, steps + 1
                party.on_progress(done / len(batches))
            if guest:
                party.metrics = {"loss": math.log(2) - 0.5 + squares / (8 * count)}

    @staticmethod
    def logits(party: Party, features: Floats) -> Steps[Floats | None]:
        """Of rows that both parties have in the same order. Only the guest gets them."""
        model, guest = party.model, party.index == GUEST
        own = standardised(features, model["mean"], model["scale"], guest) @ model["weights"]
        if not guest:
            party.send(GUEST, HostShares(own))
            return None
        host = yield from party.receive(HOST, HostShares)
        return own + check_floats(host.values, "logits", own.shape)


def _protect_labels(party: Party, rows: int, host: HostColumns) -> None:
    """The guest sends nothing that depends on its labels before this."""
    needed = _ROWS_FOR_LABELS * host.count
    if rows >= needed or party.protection.key_bits is None:
        return
    problem = (
        f"batch has {rows} rows, so the host could solve the gradient of its {host.count} columns "
        "for the labels"
    )
    if not party.protection.insecure:
        raise ConfigError(
            f"A {problem}. It needs {needed}: raise task.batch_size, use more rows or fewer of the "
            "host's columns, or set insecure=true."
        )
    party.breaches.append(f"rule 4: a {problem}")


def _as_guest(
    party: Party, values: Values, x: Floats, weights: Floats, targets: Floats
) -> Steps[Floats]:
    """x.T @ r, followed by r @ r."""
    with party.work("computing logits", "train"):
        own = x @ weights - targets
    host = yield from party.receive(HOST, HostLogits)
    with party.work("encrypting logits", "encrypt"):
        # Merely added in the clear, it would show when the host divided its own ciphertext out.
        hidden = values.hide(own, _LOGIT_BITS)
    with party.work("aggregating logits", "aggregate"):
        theirs = values.read(host.logits, own.shape)
        residuals = hidden + theirs
        party.send(HOST, Residuals(values.write(residuals)))
    with party.work(_GRADIENTS, "aggregate"):
        gradient = values.factors(x.T) @ residuals
    with party.work(_LOSS, "aggregate"):
        squares = values.factors(2 * own[None]) @ theirs
        squares = squares + values.read(host.squares, (1,)) + own @ own
    return (yield from values.open(values.join(gradient, squares), _GRADIENTS))


def _as_host(party: Party, values: Values, x: Floats, weights: Floats) -> Steps[Floats]:
    """x.T @ r."""
    with party.work("computing logits", "train"):
        own = x @ weights
    with party.work(_LOSS, "encrypt"):
        squares = values.write(values.hide([own @ own], _SQUARES_BITS))
    with party.work("encrypting logits", "encrypt"):
        party.send(GUEST, HostLogits(values.write(values.hide(own, _LOGIT_BITS)), squares))
    residuals = yield from party.receive(GUEST, Residuals)
    with party.work(_GRADIENTS, "aggregate"):
        gradient = values.factors(x.T) @ values.read(residuals.values, own.shape)
    return (yield from values.open(gradient, _GRADIENTS))
