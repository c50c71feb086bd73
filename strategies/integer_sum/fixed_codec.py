"""A codec on its own, for a scheme that wants integers to mask and no exchange of ranges."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import ConfigError, InputError
from ...crypto.masking import scalar_sum
from ..common import check_number
from ..interface import ErrorBound, Mean, PublicParameters, Round, SkippedError, Update

Words = NDArray[np.uint64]
_SUM_BITS = 62  # Any sum of values is within this, and rounding stays within the next bit.
_LEAST_BITS = 16  # For a value at `clip`, from a client of weight 1.
_LEAST_WEIGHT = 0.5  # Of all clients together, so that shares which add up to 1 will do.
_HEAD = 4  # Words: a 1, the numbers of extras and of counts, and how many values were clipped.
_LIMBS = math.ceil(scalar_sum.WORD_BITS / 32)  # Words for an exact number, with 32 bits in each.


@dataclass(frozen=True)
class FixedCodec:
    """An `Update` as one vector of uint64, and the vectors' sum modulo 2**64 as a `Mean`.

    Values are clipped at `clip`, weighted, and rounded to a step that only these settings decide.
    The weight, the extras and the counts are summed exactly. The first two travel as digits of 32
    bits, so whoever opens the sum also learns their carries, and how many were negative.
    """

    terms: PublicParameters
    clip: float = 64.0
    max_weight: float = 2.0**24

    def __post_init__(self) -> None:
        check_number("clip", self.clip, "[1e-12, 1e12]")
        check_number("max_weight", self.max_weight, "[1, inf)")
        if self.max_weight > (most := 2 ** (_SUM_BITS - _LEAST_BITS) // self.terms.clients):
            raise ConfigError(
                f"{self.terms.clients} clients with max_weight={self.max_weight:g} leave a value "
                f"fewer than {_LEAST_BITS} bits. Set max_weight to {most} or less."
            )

    @property
    def _step(self) -> float:
        largest = self.terms.clients * self.max_weight * self.clip
        return 2.0 ** (math.ceil(math.log2(largest)) - _SUM_BITS)

    def error_bound(self) -> ErrorBound:
        """Each client is off by half a step, and float64 by a few of its last places."""
        return ErrorBound(2.0**-50, self.terms.clients * self._step / 2 / _LEAST_WEIGHT)

    def _length(self, extras: int, counts: int) -> int:
        return _HEAD + counts + _LIMBS * (1 + extras) + self.terms.layout.count

    def length(self, round_: Round) -> int:
        """Words in each vector of a round, once its first reply has arrived."""
        return self._length(round_.extras, round_.counts)

    def encode(self, update: Update) -> Words:
        """A new array, which the caller may mask in place. All of it is private."""
        values = update.values.astype(np.float64)
        if values.shape != (self.terms.layout.count,) or not np.isfinite(values).all():
            raise InputError(f"an update must hold {self.terms.layout.count} finite values")
        if len(values) and update.weight > self.max_weight:
            raise InputError(f"its sample count, or weight, is over max_weight={self.max_weight:g}")
        kept, weight = np.clip(values, -self.clip, self.clip), Fraction(update.weight)
        numbers = scalar_sum.to_words([weight, *(weight * extra for extra in update.extras)])
        head = [1, len(update.extras), len(update.counts), np.count_nonzero(kept != values)]
        parts = [
            np.array([*head, *update.counts], np.uint64),
            np.frombuffer(b"".join(x.to_bytes(4 * _LIMBS, "little") for x in numbers), "<u4"),
            np.rint(kept * (update.weight / self._step)).astype(np.int64).view(np.uint64),
        ]
        return np.concatenate(parts, dtype=np.uint64)

    def decode(self, total: Words, clients: int) -> Mean:
        """The mean of so many clients. Raises `SkippedError` if the masks have not cancelled."""
        if total.dtype != np.uint64:
            raise InputError(f"A sum of vectors must stay uint64, and this is {total.dtype}.")
        ones, extras, counts, clipped = total[:_HEAD].tolist()
        if ones != clients or len(total) != self._length(extras // clients, counts // clients):
            raise SkippedError(f"what was unmasked is not the sum of {clients} clients' vectors")
        ends = np.cumsum([counts // clients, _LIMBS * (1 + extras // clients)])
        totals, limbs, sums = np.split(total[_HEAD:], ends)
        rows = limbs.reshape(-1, _LIMBS).tolist()
        words = [sum(limb << 32 * at for at, limb in enumerate(row)) for row in rows]
        weight, *weighted = scalar_sum.from_words(words, clients)
        if len(sums) and weight < _LEAST_WEIGHT:
            raise SkippedError(
                f"the clients' weights add up to less than {_LEAST_WEIGHT}, which is too little "
                "for the codec's step"
            )
        values = sums.view(np.int64) * (self._step / float(weight))
        return Mean(
            values.astype(self.terms.layout.dtype),
            [extra / weight for extra in weighted],
            {"clipped": float(clipped)},
            counts=totals.tolist(),
        )
