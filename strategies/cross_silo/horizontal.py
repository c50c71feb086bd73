"""Horizontal logistic regression: Newton's method on sums that are added under Paillier.

The first client leads. It adds the ciphertexts, has the arbiter decrypt the masked sum, and tells
the others only what they need from it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..common import Record, check_floats
from .arbitration import Floats, Values, values_of
from .party import Arrays, Party, Steps
from .table import PartyTable, log_loss, sigmoid, spreads, standardised

_LEADER = 0
_RAW_BITS, _STANDARD_BITS = 160, 44  # On either side of the point.


class ClientTerm(Record):
    values: object  # From `Values.write`.


class Conclusion(Record):
    values: np.ndarray


@dataclass(frozen=True)
class HorizontalLogreg:
    clients: int
    l2: float

    def program(self, table: PartyTable, party: Party) -> Steps[None]:
        values = yield from values_of(party, self.clients)
        features, labels, width = table.features, table.labels, table.features.shape[1]
        seen = np.isfinite(features).sum(0)

        def averaged(sums: Floats) -> Steps[Floats]:
            def divide(totals: Floats) -> Floats:
                return totals[:width] / np.maximum(totals[width:], 1)

            own = np.append(sums, seen)
            return self._agree(party, values, "statistics", own, _RAW_BITS, divide, width)

        mean = yield from averaged(np.nansum(features, 0))
        scale = spreads((yield from averaged(np.nansum((features - mean) ** 2, 0))), mean)
        x = standardised(features, mean, scale, intercept=True)
        weights = party.model.get("weights", np.zeros(width + 1))
        while True:
            party.model = {"mean": mean, "scale": scale, "weights": weights}
            yield from party.pause()
            with party.work("computing gradients", "train"):
                logits = x @ weights
                chances = sigmoid(logits)
                hessian = ((x.T * (chances * (1 - chances))) @ x)[np.triu_indices(width + 1)]
                own = np.r_[len(x), log_loss(logits, labels), x.T @ (chances - labels), hessian]
            step = partial(self._step, party, weights)
            weights = yield from self._agree(
                party, values, "gradients", own, _STANDARD_BITS, step, width + 1
            )

    @staticmethod
    def logits(model: Arrays, features: Floats) -> Floats:
        return standardised(features, model["mean"], model["scale"], True) @ model["weights"]

    def _step(self, party: Party, weights: Floats, totals: Floats) -> Floats:
        (count, loss), gradient, upper = np.split(totals, [2, 2 + len(weights)])
        party.metrics = {"loss": float(loss / count)}
        hessian = np.zeros((len(weights), len(weights)))
        hessian[np.triu_indices(len(weights))] = upper
        penalty = np.append(np.full(len(weights) - 1, self.l2), 0)
        hessian += np.triu(hessian, 1).T + np.diag(penalty)
        return weights - np.linalg.solve(hessian, gradient + penalty * weights)

    def _agree(
        self,
        party: Party,
        values: Values,
        what: str,
        own: Floats,
        bits: int,
        conclude: Callable[[Floats], Floats],
        length: int,
    ) -> Steps[Floats]:
        """What the leader concludes from the sum of every client's vector."""
        packing, adding = values.packing(len(own), bits, self.clients), f"aggregating {what}"
        with party.work(f"encrypting {what}", "encrypt"):
            total = values.hide(packing.pack(own), packing.bits)
            if party.index != _LEADER:
                party.send(_LEADER, ClientTerm(values.write(total)))
        if party.index != _LEADER:
            conclusion = yield from party.receive(_LEADER, Conclusion)
            return check_floats(conclusion.values, "values", (length,))
        for client in range(1, self.clients):
            term = yield from party.receive(client, ClientTerm)
            with party.work(adding, "aggregate"):
                total = total + values.read(term.values, packing.shape)
        sums = yield from values.open(total, adding)
        with party.work("updating weights", "train"):
            result = conclude(packing.unpack(sums))
        for client in range(1, self.clients):
            party.send(client, Conclusion(result))
        return result
