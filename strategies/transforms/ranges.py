"""The stage from floats to integers: clients agree on each tensor's step, then quantise to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import InputError
from ...crypto.encoding import (
    EncodedUpdate,
    Floats,
    Pieces,
    QuantizationGrid,
    tensors,
)
from ...crypto.masking import scalar_sum
from ..common import Body, Packet, check_number
from ..interface import (
    Collector,
    Job,
    PartyContext,
    Round,
    SecureSum,
    SkippedError,
    Summand,
    Update,
)
from ..model import Layout

ByTensor: TypeAlias = NDArray[np.float64]
# A client counts the part of a range that it needs in sixteenths of an equal part, rounded up. If
# the mean count of a sum's clients is _ENOUGH, its steps are at most four times too long.
_EQUAL, _ENOUGH = 16, 5


class Ranges(ABC):
    """A way to agree on each tensor's range, in a round's first exchange.

    `layout` is that of the update's own values, which are fewer if it is sparse.
    """

    @abstractmethod
    def report(
        self, update: Update, layout: Layout, secure_sum: SecureSum, job: Job, seat: PartyContext
    ) -> Body:
        """What a client says about its update's range."""

    @abstractmethod
    def collect(self, round_: Round, collector: Collector, job: Job) -> Body:
        """Run the exchange on the server, and combine the reports."""

    @abstractmethod
    def agreed(
        self, combined: Packet, secure_sum: SecureSum, job: Job, seat: PartyContext | None
    ) -> ByTensor:
        """The weighted magnitudes that the codec's levels must cover, for `job.invited`."""

    @abstractmethod
    def limits(self, update: Update, layout: Layout, agreed: ByTensor) -> ByTensor:
        """The magnitudes at which this client clips."""

    def needs(self, update: Update, layout: Layout, limits: ByTensor, job: Job) -> ByTensor:
        """The ranges that this client would have if it were alone."""
        return limits * update.weight

    @staticmethod
    def check(weighted: Iterable[float | Fraction], layout: Layout) -> None:
        """Refuse a tensor whose weighted magnitude no sum can hold."""
        for tensor, magnitude in zip(layout.flat, weighted, strict=True):
            if magnitude >= float(scalar_sum.LIMIT):
                raise InputError(f"tensor {tensor.name!r} is too large to sum at this weight")


@dataclass(frozen=True)
class SecretRanges(Ranges):
    """The range is the securely summed weight * limit of all clients.

    No sum of clipped values can exceed it, however uneven the clients, and nobody learns one
    client's range. By default a limit is the tensor's largest magnitude, so nothing is clipped.

    Attributes:
        clip: Clip every value to this magnitude.
        clip_sigmas: Clip each tensor to this multiple of the client's own RMS.
    """

    clip: float | None = None
    clip_sigmas: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_number(f"scheme.{name}", value)

    def report(
        self, update: Update, layout: Layout, secure_sum: SecureSum, job: Job, seat: PartyContext
    ) -> Body:
        limits = self.limits(update, layout, np.empty(0))
        weighted = [Fraction(update.weight) * Fraction(limit) for limit in limits]
        self.check(weighted, layout)
        return secure_sum.encrypt(Summand(lambda: weighted, places=update.places), job, seat)

    def collect(self, round_: Round, collector: Collector, job: Job) -> Body:
        return collector.collect(round_, job, lambda: len(job.terms.layout.flat))

    def agreed(
        self, combined: Packet, secure_sum: SecureSum, job: Job, seat: PartyContext | None
    ) -> ByTensor:
        opened = secure_sum.decrypt(combined, len(job.terms.layout.flat), job.invited, job, seat)
        return np.array(opened.numbers, np.float64)

    def limits(self, update: Update, layout: Layout, agreed: ByTensor) -> ByTensor:
        limits = update._magnitudes(layout.sizes)
        if self.clip is not None:
            limits = np.minimum(limits, self.clip)
        if self.clip_sigmas is not None:
            parts = tensors(update.values, layout.sizes)
            squares = [
                np.square(part, dtype=np.float64).sum() / max(len(part), 1) for part in parts
            ]
            limits = np.minimum(limits, self.clip_sigmas * np.sqrt(squares))
        if len(agreed):
            # True ranges change nothing here. False ones must not make the client fail, or not
            # fail, by the size of its update.
            limits = np.minimum(limits, agreed / update.weight * (1 + 2.0**-40))
        return limits


@dataclass(frozen=True)
class Codec:
    """How a scheme quantises.

    Attributes:
        levels: The steps into which a range is divided, given the number of clients.
        settle: A last change to the decrypted sums, before they are scaled. It may add notes.
    """

    ranges: Ranges
    levels: Callable[[int], int]
    settle: Callable[[Pieces, Job, dict[str, float]], Pieces] = lambda sums, job, notes: sums

    def _grid(self, layout: Layout, agreed: ByTensor, job: Job) -> QuantizationGrid:
        return QuantizationGrid.spanning(layout.sizes, agreed, self.levels(len(job.invited)))

    def encode(
        self, update: Update, layout: Layout, agreed: ByTensor, job: Job, client: int
    ) -> tuple[EncodedUpdate, list[int]]:
        """The integers, and for `check_precision` the client's part in each range."""
        limits, invited = self.ranges.limits(update, layout, agreed), len(job.invited)
        needs = self.ranges.needs(update, layout, limits, job)
        parts = np.divide(needs, agreed, out=np.zeros_like(agreed), where=agreed > 0)
        counts = np.minimum(np.ceil(parts * _EQUAL * invited), _ENOUGH * invited).astype(int)
        grid, seed = self._grid(layout, agreed, job), [job.terms.seed, job.turn.round, client]
        encoded = EncodedUpdate(update.values, update.weight, limits, grid, seed, job.ring.signed)
        return encoded, counts.tolist()

    def decode(
        self, sums: Pieces, weight: float, agreed: ByTensor, job: Job, notes: dict[str, float]
    ) -> Floats:
        """The mean, from the sums of the integers and of the weights."""
        layout = job.terms.layout
        sums = self.settle(sums, job, notes)
        return self._grid(layout, agreed, job).decode(sums, weight, layout.dtype)

    @staticmethod
    def check_precision(parts: Sequence[int], summed: int, job: Job) -> None:
        """The ranges were agreed with clients that may have left since, with most of one."""
        if summed < len(job.invited) and any(0 < part < _ENOUGH * summed for part in parts):
            raise SkippedError(
                "a client that left in mid-round had set the codec's steps too long for the others"
            )
