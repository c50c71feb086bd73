"""Whether each client's update is within a bound on its L2 norm. One bit a client is opened.

A party shrinks its share of an update to a sketch, by a random linear map that is drawn after the
uploads. The sketch's norm is close to the update's, and is compared with the bound on shares.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..aes import SEED_BYTES, Stream
from ..common import derive, kernel
from ..encoding import readable, split
from . import wide
from .arithmetic import OFFSET, Blinded, blind, blind_numbers, blur
from .bits import any_negative
from .mean import VALUE_BITS
from .party import Program, ShareParty, Words, bits_for, together
from .quotient import encode_weight, weight_bits

SKETCH = 256
_REPEATS, _BUCKETS = 4, 2048
# A sketch's sum of squares, over its mean, is about chi-squared with 256 degrees of freedom, over
# 256. That exceeds this with a chance of 2**-20.
_ALLOWANCE = 1.48
_RATIO_BITS = 64


@kernel(f"void({readable('uint64')}, {readable('uint16')}, uint64[:, ::1])")
def _scatter(words: Words, places: np.ndarray, tables: Words) -> None:
    for repeat in range(_REPEATS):  # One table at a time fits the nearest cache.
        table = tables[repeat]
        for i in range(len(words)):
            place = places[np.uint64(_REPEATS * i + repeat)]
            table[np.uint64(place & 2 * _BUCKETS - 1)] += words[i]


@kernel(f"void({readable('uint64')}, {readable('int8')}, uint64[::1])")
def _project(words: Words, signs: np.ndarray, out: Words) -> None:
    for row in range(len(out)):
        total, own = np.uint64(0), signs[row * len(words) :]
        for i in range(len(words)):
            total += np.uint64(np.int64(own[i])) * words[i]
        out[row] = total


class Sketcher:
    """The linear map that a seed stands for.

    Each word is added to one of 2,048 buckets with a random sign, four times over. The buckets are
    then projected on 256 vectors of -1, 0 and 1. Words that would cancel modulo 2**64 under any
    signs, such as two of 2**63, must share a bucket every time to stay unseen.
    """

    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    def _stream(self, purpose: bytes) -> Stream:
        return Stream(derive(self._seed, b"sketch " + purpose, SEED_BYTES))

    @cached_property
    def _signs(self) -> np.ndarray:
        raw = self._stream(b"signs").read(SKETCH * _REPEATS * _BUCKETS // 4, np.uint8)
        plus, minus = np.unpackbits(raw).view(np.int8).reshape(2, -1)
        return plus - minus

    def sketch(self, parts: Iterable[Words]) -> Words:
        """Of one vector, or of a share of it, in parts of any lengths."""
        tables, stream = np.zeros((_REPEATS, 2 * _BUCKETS), np.uint64), self._stream(b"places")
        for part in parts:
            for piece in split(part):
                _scatter(piece, stream.read(_REPEATS * len(piece), np.uint16), tables)
        out = np.empty(SKETCH, np.uint64)
        _project((tables[:, :_BUCKETS] - tables[:, _BUCKETS:]).ravel(), self._signs, out)
        return out


@dataclass(frozen=True)
class NormCheck:
    """For `count` clients: is the norm within `bound`, and the weight from 0 to `weight_cap`?

    An update has `length` values, encoded for a `Mean` with this `limit` and `max_weight`, in a run
    of `clients`. The bound must be half of the limit at most.
    """

    count: int
    length: int
    clients: int
    bound: float
    limit: float
    weight_cap: float
    max_weight: float

    @property
    def words(self) -> int:
        return self.count * (SKETCH + wide.LIMBS)

    @property
    def outputs(self) -> int:
        return self.count

    def share(self, sketches: Sequence[Words], weights: Sequence[int]) -> Words:
        """A server's input, from its share of each client's sketch and encoded weight."""
        return np.concatenate([*sketches, wide.to_limbs(weights)])

    def state_words(self, rounds: int) -> int:
        return 0

    def noise_units(self) -> np.ndarray:
        return np.zeros(self.count)

    def decode(self, opened: Words, rate: float) -> np.ndarray:
        """Whether each client passes."""
        return opened == 0

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        sketches, limbs = np.split(total, [self.count * SKETCH])
        weights, gain = wide.from_limbs(limbs), math.sqrt(_ALLOWANCE * _REPEATS * SKETCH / 2)
        # The greatest norm of a sketch, with `point` fractional bits. Rounding has moved each of
        # the update's words by less than 1.
        value_bits = VALUE_BITS - bits_for(self.max_weight)
        point = _RATIO_BITS + weight_bits(self.clients, self.max_weight) - value_bits
        radii = weights * int(math.ldexp(gain * self.bound / self.limit, _RATIO_BITS))
        radii += party.leader * math.ceil(gain * math.sqrt(self.length)) << point
        (hidden,), (c, r) = yield from together(blind(party, sketches), blind_numbers(party, radii))
        room = c * (party.leader * c - 2 * r) + party.dealt_numbers(self.count, lambda: r * r)
        room -= _squares(hidden).reshape(-1, SKETCH).sum(1) << 2 * point
        cap = party.leader * encode_weight(self.weight_cap, self.clients, self.max_weight)
        fails = yield from any_negative(party, room, weights, cap - weights)
        # In the top bit, shares that XOR also add.
        return blur(party, fails << np.uint64(63), 0), state


def _squares(x: Blinded) -> wide.Numbers:
    """Wide shares of the squares.

    Each word is lifted to an integer that equals it modulo 2**64. That is x itself where
    |x| < 2**62, and never smaller in magnitude, so a word that wraps cannot hide.
    """
    party, size = x.party, x.opened.size

    def masks() -> wide.Numbers:
        both = np.concatenate([x.mask.astype(object), x.mask.view(np.int64).astype(object)])
        return np.concatenate([both, both * both])

    chosen = np.arange(size) + size * (x.opened >> np.uint64(63) == 0)
    mask, square = party.dealt_numbers(4 * size, masks).reshape(2, -1)[:, chosen]
    public = x.opened.astype(object) - OFFSET
    return public * (party.leader * public - 2 * mask) + square
