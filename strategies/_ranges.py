"""How clients agree on one step size for each tensor, in a turn's first exchange."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ..crypto import _tally
from ..crypto._accumulator import Accumulator
from ..crypto._codec import magnitudes, tensors
from ..crypto._errors import InputError
from ..crypto._flashe import Masks
from ..crypto._sealing import derive
from ._scheme import Seat, Update
from ._terms import Terms, Turn

SURVEY, TOTALS = 1, 2  # Channels of the nonce.


def tally_masks(seat: Seat, turn: Turn, channel: int) -> Masks:
    return Masks(derive(seat.group_key, b"tally"), turn.nonce(channel))


def check_spans(spans: Iterable[float | Fraction], terms: Terms) -> None:
    for tensor, span in zip(terms.layout.flat, spans, strict=True):
        if span >= float(_tally.LIMIT):
            raise InputError(f"tensor {tensor.name!r} is too large to sum at this weight")


class Ranges(ABC):
    @abstractmethod
    def survey(self, update: Update, seat: Seat, turn: Turn) -> bytes:
        """What a client says about its update's range."""

    @abstractmethod
    def pool(self, terms: Terms) -> Accumulator:
        """How the server combines the surveys."""

    @abstractmethod
    def spans(
        self, pooled: bytes, slots: Sequence[int], seat: Seat, turn: Turn
    ) -> NDArray[np.float64]:
        """For each tensor, the weighted magnitude that the codec's levels must cover."""

    @abstractmethod
    def limits(
        self, update: Update, spans: NDArray[np.float64], terms: Terms
    ) -> NDArray[np.float64]:
        """For each tensor, the magnitude at which this client clips."""


@dataclass(frozen=True)
class SecretRanges(Ranges):
    """The span is the securely summed weight * limit of all clients.

    No sum of clipped values can exceed it, however uneven the clients, and nobody learns one
    client's range. By default a limit is the tensor's largest magnitude, so nothing is clipped.
    """

    clip: float | None = None
    sigmas: float | None = None

    def survey(self, update: Update, seat: Seat, turn: Turn) -> bytes:
        limits = self.limits(update, np.empty(0), seat.terms)
        spans = [Fraction(update.weight) * Fraction(limit) for limit in limits]
        check_spans(spans, seat.terms)
        return _tally.encrypt(spans, tally_masks(seat, turn, SURVEY), seat.party)

    def pool(self, terms: Terms) -> Accumulator:
        return _tally.TallySum(len(terms.layout.flat))

    def spans(
        self, pooled: bytes, slots: Sequence[int], seat: Seat, turn: Turn
    ) -> NDArray[np.float64]:
        masks = tally_masks(seat, turn, SURVEY)
        sums = _tally.decrypt(pooled, len(seat.terms.layout.flat), masks, slots)
        return np.array(sums, np.float64)

    def limits(
        self, update: Update, spans: NDArray[np.float64], terms: Terms
    ) -> NDArray[np.float64]:
        limits = magnitudes(update.values, terms.layout.sizes)
        if self.clip is not None:
            limits = np.minimum(limits, self.clip)
        if self.sigmas is not None:
            parts = tensors(update.values, terms.layout.sizes)
            squares = [
                np.square(part, dtype=np.float64).sum() / max(len(part), 1) for part in parts
            ]
            limits = np.minimum(limits, self.sigmas * np.sqrt(squares))
        return limits
