"""The reciprocal of a hidden total weight, and the weighted means of a few numbers of any size.

Both a = weight and y = 1 are multiplied by a polynomial Q(a), five times over, until a is 1 and
y the reciprocal. With a Q from Chebyshev's polynomial of degree k, a moves from [low, 1] to about
[k**2 low, 1]. The dealer shares the coefficients of Q(c - r) in c, so that each time costs only
the exchange that opens c = a + r.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import count as count_from

import numpy as np

from ..common import InputError
from . import wide
from .arithmetic import OFFSET, Blinded, blind_numbers, publish
from .bits import lookup
from .mean import LIMB_BITS, SPAN, VALUE_BITS
from .party import Program, ShareParty, Words, bits_for, out_of_range, together, word
from .wide import Numbers, Row

LIMIT = 1 << 128
_POINT = 144  # Fractional bits.
_STAGES = 5  # With the opening of y, as many exchanges as the check of the weight's range takes.
# The fractional bits that are opened. More would only help to work out the total weight.
_COUNTER_BITS, _METRIC_BITS = 10, 40


def weight_bits(clients: int, max_weight: float) -> int:
    """A weight of 1 is 2**this, so that all the clients' weights together stay under 2**144."""
    return _POINT - bits_for(max_weight) - clients.bit_length()


def encode_weight(weight: float, clients: int, max_weight: float) -> int:
    return round(Fraction(weight) * Fraction(2) ** weight_bits(clients, max_weight))


@lru_cache(maxsize=8)
def _polynomials(span: int) -> list[list[int]]:
    """Each stage's Q, lowest power first, for an a from 2**-span to 1.

    The stages compose to Chebyshev's polynomial of degree K, which leaves an error of
    1 / cosh(2 K sqrt(low)). The degree makes that 2**-100.
    """
    degree = next(k for k in count_from(2) if k ** (2 * _STAGES) >= 35**2 << span)
    one, found = 1 << _POINT, []
    low, high = one >> span, one
    for _ in range(_STAGES):
        # width**k T_k((high + low - 2 a) / width), by the usual recurrence.
        width, before, now = high - low, [1], [high + low, -2 * one]
        for _ in range(degree - 1):
            terms = zip([*now, 0], [0, *now], [*before, 0, 0], strict=True)
            after = [2 * (high + low) * p - 4 * one * q - width * width * r for p, q, r in terms]
            before, now = now, after
        found.append([-term * one // now[0] for term in now[1:]])  # 1 - a Q(a) = T(a) / T(0)
        error = width**degree * one // now[0] + 1
        low, high = one - error, one + error
    return found


def _expanded(polynomial: list[int], r: int, s: int) -> Row:
    """The coefficients in c of P = Q(c - r), and those of r P and s P. Highest powers first."""
    terms = [term << _POINT * index for index, term in enumerate(reversed(polynomial))]
    for end in range(len(terms), 1, -1):
        for index in range(1, end):
            terms[index] -= r * terms[index - 1]
    return [factor * term for term in terms for factor in (1, r, s)]


def _multiplied(
    party: ShareParty, polynomial: list[int], opened: Numbers, masks: Numbers
) -> Numbers:
    """Shares of a Q(a) and y Q(a), from the opening of a and y."""
    extra = _POINT * len(polynomial)
    dealt = party.dealt_numbers(
        3 * len(polynomial), lambda: _expanded(polynomial, *masks), wide.BYTES + extra // 8
    )
    values = np.zeros(3, object)
    for terms in dealt.reshape(-1, 3):
        values = values * opened[0] + terms
    # The ring narrows as the bits go, so each server can drop them by itself.
    return opened * values[:1] - values[1:] >> extra


@dataclass(frozen=True)
class Quotients:
    """The means of `count` numbers, of which the first `counters` will be rounded to integers.

    A share is the limbs of the weight and the weighted numbers. What it leaves as its state are
    the two factors by which a `Mean` divides. With `bounded`, which that needs, the total weight
    must not exceed `max_weight`.
    """

    count: int
    counters: int
    clients: int
    max_weight: float
    bounded: bool = False

    @property
    def words(self) -> int:
        return wide.LIMBS * (self.count + 1)

    @property
    def outputs(self) -> int:
        return wide.LIMBS * self.count

    @property
    def _headroom(self) -> int:
        return self.clients.bit_length()

    @property
    def _precisions(self) -> list[int]:
        return [_COUNTER_BITS] * self.counters + [_METRIC_BITS] * (self.count - self.counters)

    def encode(self, weight: float, numbers: Sequence[Fraction]) -> Row:
        """A client's weight, which is at most `max_weight`, and its weighted numbers."""
        if any(abs(number) >= LIMIT for number in numbers):
            raise InputError(f"a metric is {LIMIT:.0e} or more in magnitude")
        scaled = encode_weight(weight, self.clients, self.max_weight)
        return [scaled, *(round(scaled * number) for number in numbers)]

    def read_sum(self, total: Row) -> tuple[Fraction, list[Fraction]]:
        """The total weight and the means, from a sum that was opened as it is."""
        weight, *sums = map(wide.signed, total)
        unit = Fraction(2) ** weight_bits(self.clients, self.max_weight)
        return weight / unit, [Fraction(number, weight or 1) for number in sums]

    def state_words(self, rounds: int) -> int:
        return 0

    def noise_units(self) -> np.ndarray:
        return np.zeros(self.outputs)

    def decode(self, opened: Words, rate: float) -> np.ndarray:
        """The means, as fractions."""
        means = [
            Fraction(round(Fraction(wide.signed(number), 1 << 2 * _POINT - bits)), 1 << bits)
            for number, bits in zip(wide.from_limbs(opened), self._precisions, strict=True)
        ]
        return np.array(means, object)

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        row = wide.from_limbs(total)
        first = yield from blind_numbers(party, np.array([row[0], party.leader << _POINT], object))
        (opened, masks), valid = yield from together(
            self._invert(party, *first, row[1:]), self._in_range(party, *first)
        )
        if not party.dealer and not valid:
            raise out_of_range(self.max_weight, SPAN)
        y, s = opened[:1], masks[:1]
        means = y * (party.leader * opened[1:] - masks[1:]) - s * opened[1:]
        means += party.dealt_numbers(self.count, lambda: s * masks[1:] + self._noise(party))

        def factors(y: Numbers) -> Words:
            low, high = (wide.window(y, _POINT + self._headroom - k) for k in (0, LIMB_BITS))
            return np.concatenate([high - (low << word(LIMB_BITS)), low])

        ours = factors(y)
        return wide.to_limbs(means), party.public(ours) - party.dealt(ours, lambda: factors(s))

    def _invert(
        self, party: ShareParty, opened: Numbers, masks: Numbers, sums: Numbers
    ) -> Program[tuple[Numbers, Numbers]]:
        """The opening and the masks of the reciprocal, followed by those of the sums."""
        *early, last = _polynomials(SPAN + self._headroom + 1)
        for polynomial in early:
            shares = _multiplied(party, polynomial, opened, masks)
            opened, masks = yield from blind_numbers(party, shares)
        reciprocal = _multiplied(party, last, opened, masks)[1:]
        return (yield from blind_numbers(party, np.concatenate([reciprocal, sums])))

    def _in_range(self, party: ShareParty, opened: Numbers, masks: Numbers) -> Program[bool]:
        start, top = _POINT - VALUE_BITS, VALUE_BITS - self._headroom
        public = wide.window(opened[:1], start) + word(OFFSET)
        weight = Blinded(party, public, party.dealt(public, lambda: wide.window(masks[:1], start)))
        edges = [top - SPAN, 1 + (top if self.bounded else VALUE_BITS)]
        (fits,) = yield from lookup(weight, edges, [[0], [1], [0]])
        return (yield from publish(party, fits))[0] == 1

    def _noise(self, party: ShareParty) -> Numbers:
        """It drowns the bits that are not opened."""
        halves = np.array([1 << 2 * _POINT - bits - 1 for bits in self._precisions], object)
        return wide.from_limbs(party.noise(self.outputs)) % halves - halves // 2
