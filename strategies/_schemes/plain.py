"""Ordinary federated averaging of float32 updates: the baseline for accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from ...crypto._codec import magnitudes
from ...crypto._errors import InputError, MessageError
from .._scheme import (
    Aggregator,
    Client,
    ErrorBound,
    Mean,
    Round,
    Scheme,
    Seat,
    Step,
    ThreatModel,
    Update,
)
from .._terms import Terms, Turn
from .._wire import Packet, take_floats


class _Client(Client):
    def steps(self) -> Sequence[Step]:
        return [self._upload]

    def _upload(self, update: Update, request: Packet) -> Packet:
        layout = self.terms.layout
        for tensor, top in zip(layout.flat, magnitudes(update.values, layout.sizes), strict=True):
            if top > np.finfo(np.float32).max:
                raise InputError(f"tensor {tensor.name!r} is too large for float32")
        return {
            "values": update.values.astype(np.float32, copy=False),
            "numbers": np.array([update.weight, *update.extras], np.float64),
        }


class _Aggregator(Aggregator):
    def collect(self, round_: Round) -> Mean:
        layout = round_.terms.layout
        total, scratch = np.zeros(layout.count), np.empty(layout.count)
        sums: dict[int, Fraction] = {}

        def absorb(_: int, reply: Packet) -> None:
            values = take_floats(reply, "values", total.shape)
            weight, *extras = take_floats(reply, "numbers", (1 + round_.extras,)).tolist()
            if weight <= 0:
                raise MessageError("malformed message: the weight is not positive")
            np.add(total, np.multiply(values, np.float64(weight), out=scratch), out=total)
            for index, number in enumerate([1, *extras]):
                sums[index] = sums.get(index, 0) + Fraction(weight) * Fraction(number)

        round_.ask({}, absorb, upload=True)
        weight, *extras = sums.values()
        return Mean((total / float(weight)).astype(layout.dtype), [x / weight for x in extras])


@dataclass(frozen=True)
class Plain(Scheme):
    name: ClassVar[str] = "plain"

    def threat_model(self) -> ThreatModel:
        return ThreatModel(
            server_sees="every update",
            keys="none",
            model="the server and the clients",
            collusion="none needed: the server reads every update",
            leaks=("each client's sample count and metrics",),
            assumption="a trusted server",
            breaks={4: "updates, sample counts and metrics travel in the clear"},
            baseline=True,
        )

    def error_bound(self, terms: Terms) -> ErrorBound:
        return ErrorBound(2.0**-23, 2.0**-149)

    def client(self, seat: Seat, turn: Turn) -> Client:
        return _Client(seat, turn)

    def aggregator(self, terms: Terms, public: bytes) -> Aggregator:
        return _Aggregator()


SCHEME = Plain
