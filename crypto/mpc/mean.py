"""FedAvg and the adaptive optimisers: the mean over a hidden count, and what follows from it.

Values are divided by their public limit, so that a mean lies in [-1, 1]. It has 60 fractional bits.
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from ..common import ConfigError, check_number, check_whole
from .arithmetic import Blinded, Masked, blind, blur, products
from .bits import is_negative, lookup
from .curve import Piece, pieces
from .party import Program, ShareParty, Words, bits_for, together, word

SPAN = 30  # The weights may sum to as little as max_weight / 2**SPAN.
VALUE_BITS = 60  # A value at its limit, times max_weight rounded up to a power of two, is 2**60.
LIMB_BITS = 24  # The low bits of a sum, which are divided apart from the others.
_BLOCK = 1 << 14  # Values whose temporaries stay in the cache.


@dataclass(frozen=True, eq=False)
class Mean:
    """FedAvg on `length` values: step = rate * mean. The clients' sample counts stay hidden.

    A share holds the weighted sums, and then the two factors that `Quotients` left.

    `buffers` marks values that take the plain mean, with neither rate nor noise. Clients clip to
    `limit`, and buffers to `buffer_limit`. `max_weight` bounds the sum of their counts, which
    need not be whole. The resolution is limit * max_weight / 2**60.
    """

    # The values in one job. Its material stays under 32 MiB, up to which malloc reuses memory.
    BATCH: ClassVar[int] = 1 << 20
    AT_ONCE: ClassVar[int] = 8  # The jobs in one exchange: a few hundred MB of material.

    length: int
    _: KW_ONLY
    buffers: np.ndarray | None = None
    limit: float = 8.0
    buffer_limit: float = 4096.0
    max_weight: float = 2**24

    def __post_init__(self) -> None:
        check_whole("length", self.length, 1, 2**32)
        check_number("limit", self.limit, "[1e-9, 1e12]")
        check_number("buffer_limit", self.buffer_limit, "[1e-9, 1e12]")
        check_number("max_weight", self.max_weight, "[1e-30, 1e36]")
        if (self._buffers.dtype, self._buffers.shape) != (bool, (self.length,)):
            raise ConfigError(f"buffers must be a flat array of {self.length} booleans.")

    @property
    def words(self) -> int:
        return self.length + 2

    @property
    def outputs(self) -> int:
        return self.length

    @cached_property
    def _buffers(self) -> np.ndarray:
        return np.zeros(self.length, bool) if self.buffers is None else np.asarray(self.buffers)

    @property
    def _blocks(self) -> list[slice]:
        return [slice(at, min(at + _BLOCK, self.length)) for at in range(0, self.length, _BLOCK)]

    @property
    def _blur_bits(self) -> int:
        """Means are multiples of 1 / count. Noise as wide as 1 hides that for any whole count."""
        return min(max(bits_for(self.max_weight), 0), SPAN)

    @property
    def _step_blur_bits(self) -> int:
        return self._blur_bits

    @property
    def _unit(self) -> float:
        """What 1 in a weight's opened word stands for."""
        return math.ldexp(self.limit, -VALUE_BITS)

    def state_words(self, rounds: int) -> int:
        return 0

    def noise_units(self) -> np.ndarray:
        return np.where(self._buffers, 0, 1 / self._unit)

    def decode(self, opened: Words, rate: float) -> np.ndarray:
        def scaled(signed: np.ndarray, unit: float, blur_bits: int) -> np.ndarray:
            # What the blur alone could have made is 0, so that frozen weights stay as they are.
            return np.where(np.abs(signed) > 1 << blur_bits >> 1, signed * unit, 0.0)

        signed, step = opened.view(np.int64), np.empty(self.length)
        for block in self._blocks:
            step[block] = scaled(signed[block], rate * self._unit, self._step_blur_bits)
        unit = math.ldexp(self.buffer_limit, -VALUE_BITS)
        step[self._buffers] = scaled(signed[self._buffers], unit, self._blur_bits)
        return step

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        means = [_divide(party, total[at], total[-2:], self._blur_bits) for at in self._blocks]
        return np.concatenate((yield from together(*means))), state


def _divide(party: ShareParty, sums: Words, factors: Words, blur_bits: int = 0) -> Program[Words]:
    """A sum times the reciprocal would need 90 bits, so its high part has a factor of its own."""
    hidden, high, low = yield from blind(party, sums, factors[:1], factors[1:])
    pairs = (hidden.shifted(LIMB_BITS), high.exact()), (hidden.exact(), low.exact())
    return products(*pairs, blur_bits=blur_bits)


_CURVE_BITS = 28  # Fractional bits of the polynomial's value. Its argument has 29.


@dataclass(frozen=True, eq=False)
class Adaptive(Mean):
    """FedAdam, FedYogi or FedAdagrad: step = rate * m / (sqrt(v) + tau).

    The formulas are those of Reddi et al., "Adaptive Federated Optimization", with m and v starting
    at zero. Any correction of their bias belongs in `rate`. `beta1` defaults to 0.9, or to 0 for
    Adagrad, whose v only grows and has room for `max_rounds`. Yogi's sign is never 0 here: where v
    is within rounding of d**2, it may be either 1 or -1.

    The state is m and v after their decay, since the openings of one round give that for free.
    """

    # A checkpoint has a state for each batch, so a change of this needs a conversion.
    BATCH: ClassVar[int] = 1 << 19
    AT_ONCE: ClassVar[int] = 1

    rule: Literal["adam", "yogi", "adagrad"] = "adam"
    _: KW_ONLY
    beta1: float | None = None
    beta2: float = 0.99
    tau: float = 1e-3
    max_rounds: int = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule not in ("adam", "yogi", "adagrad"):
            raise ConfigError(f"The rule must be adam, yogi or adagrad, not {self.rule!r}.")
        check_number("beta2", self.beta2, "[0.5, 0.9999]")
        # Only below sqrt(beta2) is m / sqrt(v) bounded.
        check_number("beta1", self._beta1, f"[0, {0.999 * math.sqrt(self.beta2)}]")
        check_whole("max_rounds", self.max_rounds, 1, 2**14)
        check_number(
            "tau (at least limit / 2**23)",
            self.tau,
            f"[{self.limit / 2**23}, {self.limit * 2**10}]",
        )

    @property
    def _beta1(self) -> float:
        if self.beta1 is None:
            return 0.0 if self.rule == "adagrad" else 0.9
        return self.beta1

    @property
    def _v_bits(self) -> int:
        return 60 - bits_for(self.max_rounds) if self.rule == "adagrad" else 60

    @property
    def _pieces(self) -> tuple[Piece, ...]:
        return pieces(self._v_bits, self.tau / self.limit)

    @property
    def _ratio_bits(self) -> int:
        """Fractional bits of m * 2**exponent, which stays within 2**61."""
        bound = 1.0
        if self.rule != "adagrad":
            # An update that is k rounds old has d**2 <= v / (beta2**k (1 - beta2)).
            bound = (1 - self._beta1) / (1 - self._beta1 / math.sqrt(self.beta2))
            bound /= math.sqrt(1 - self.beta2)
        bits = 61 - bits_for(bound / min(piece.least for piece in self._pieces))
        return min(bits, 60 - self._pieces[-1].exponent)

    @property
    def _unit(self) -> float:
        return math.ldexp(1, -self._ratio_bits)

    @property
    def _step_blur_bits(self) -> int:
        return _CURVE_BITS

    def state_words(self, rounds: int) -> int:
        if self.rule == "adagrad" and rounds >= self.max_rounds:
            raise ConfigError(
                f"Adagrad's sum of squares has room for {self.max_rounds} rounds, which have "
                f"passed. Start again with a greater max_rounds."
            )
        return 2 * int(np.count_nonzero(~self._buffers))

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        blocks, moments = self._blocks, state.reshape(2, -1)
        ends = np.cumsum([np.count_nonzero(~self._buffers[at]) for at in blocks])
        programs = [
            self._step(party, total[at], total[-2:], self._buffers[at], *own)
            for at, own in zip(blocks, np.split(moments, ends[:-1], 1), strict=True)
        ]
        steps, m, v = zip(*(yield from together(*programs)), strict=True)
        return np.concatenate(steps), np.concatenate(m + v)

    def _step(
        self,
        party: ShareParty,
        sums: Words,
        factors: Words,
        buffers: np.ndarray,
        m: Words,
        v: Words,
    ) -> Program[tuple[Words, Words, Words]]:
        step = yield from _divide(party, sums, factors)
        step[buffers] = blur(party, step[buffers], self._blur_bits)
        (mean,) = yield from blind(party, step[~buffers])
        m_bits = self._ratio_bits + self._pieces[-1].exponent
        m = m + mean.scaled(math.ldexp(1 - self._beta1, m_bits - 60))
        v = yield from self._second_moment(party, v, mean)
        (moment,) = yield from blind(party, v)
        momentum, step[~buffers] = yield from self._direction(party, m, moment)
        m = momentum.scaled(self._beta1)
        return step, m, moment.scaled(self.beta2) if self.rule == "adam" else v

    def _second_moment(self, party: ShareParty, v: Words, mean: Blinded) -> Program[Words]:
        high = mean.shifted(30)
        square = high * high
        if self.rule != "yogi":
            gain = 1 - self.beta2 if self.rule == "adam" else math.ldexp(1, self._v_bits - 60)
            (blinded,) = yield from blind(party, square)
            return v + blinded.scaled(gain)
        # A near tie that falls the wrong way moves v by 2 (1 - beta2) for good, so Yogi's square
        # takes the lower limb too. The 1 stands for that limb's square, and keeps the sum >= 0.
        (cross,) = yield from blind(party, high * mean.remainder(30))
        square += cross.scaled(2**-29) + party.public(word(1))
        blinded, excess = yield from blind(party, square, v - square)
        change = blinded.scaled(1 - self.beta2)
        (hidden,), (flip, bit) = yield from together(blind(party, change), is_negative(excess))
        # -sign(v - d**2) = 2 (flip XOR bit) - 1 = (2 flip - 1) (1 - 2 bit)
        return v + (word(2) * flip - word(1)) * (change - word(2) * (bit * hidden.exact()))

    def _direction(self, party: ShareParty, m: Words, v: Blinded) -> Program[tuple[Blinded, Words]]:
        """m as it was opened, and m / (sqrt(v) + tau)."""
        table, lowest = self._pieces, self._pieces[-1].exponent
        rows = [
            [
                piece.stretch,
                piece.start * piece.stretch + (1 << 61),
                1 << piece.exponent - lowest,
                *(
                    round(math.ldexp(c, _CURVE_BITS + (0 if power % 2 else 29)))
                    for power, c in enumerate(piece.coefficients)
                ),
            ]
            for piece in table
        ]
        stretch, centre, power, *terms = yield from lookup(v, [p.edge for p in table[1:]], rows)
        stretch, power, momentum, *odd = yield from blind(party, stretch, power, m, *terms[1::2])
        argument, ratio = yield from blind(
            party, v.exact() * stretch.exact() - centre, momentum.exact() * power.exact()
        )
        # Estrin's scheme: neighbouring terms merge, and the argument is squared.
        t = argument.shifted(32)
        terms = _merged(terms, [term.exact() for term in odd], t)
        while len(terms) > 1:
            square, *odd = yield from blind(party, t * t, *terms[1::2])
            t = square.shifted(29)
            terms = _merged(terms, [term.shifted(29) for term in odd], t)
        (value,) = yield from blind(party, *terms)
        pair = ratio.shifted(_CURVE_BITS), value.shifted(29)
        return momentum, products(pair, blur_bits=_CURVE_BITS)


def _merged(terms: list[Words], odd: list[Masked], t: Masked) -> list[Words]:
    pairs = [even + term * t for even, term in zip(terms[::2], odd, strict=False)]
    return pairs + terms[2 * len(odd) :]
