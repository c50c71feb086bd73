"""The linear solve of a Newton step, on shares of the summed Hessian and gradient."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..common import ConfigError, InputError, check_number, check_whole
from .arithmetic import blind, blur, publish
from .bits import is_negative, lookup
from .party import Program, ShareParty, Words, bits_for, word

_TOLERANCE = 12  # A solution must pass its checks to within 2**-12.


@dataclass(frozen=True, eq=False)
class Newton:
    """step = rate * solve(H + diag(penalty), g + penalty * weights), for the sums H and g.

    Subtract the step from the weights. `penalty` (an L2 term for each feature) and `weights` are
    public. H must be positive definite, with a trace within `max_trace` and a condition number
    within `condition`, and the step's L2 norm within `limit`. The servers check their solution on
    shares, and raise rather than open a wrong one.
    """

    features: int
    _: KW_ONLY
    penalty: np.ndarray | None = None
    weights: np.ndarray | None = None
    condition: float = 1e4
    limit: float = 64.0
    max_trace: float = 2.0**32

    def __post_init__(self) -> None:
        check_whole("features", self.features, 1, 1024)
        check_number("condition", self.condition, "[1, 1e6]")
        check_number("limit", self.limit, f"[2, {2**10}]")
        check_number("max_trace", self.max_trace, f"[1, {2**48}]")
        if (self.penalty is None) != (self.weights is None):
            raise ConfigError("Give both penalty and weights, or neither.")
        self._public_part()

    @property
    def words(self) -> int:
        return self.features * (self.features + 3) // 2

    @property
    def outputs(self) -> int:
        return self.features

    @property
    def _bits(self) -> int:
        """The greatest trace is 2**_bits, which leaves room for H times the greatest step."""
        return 60 - bits_for(self.limit)

    def encode(self, hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """A client's integers for `Masking.upload`, from H and g summed over its rows."""
        hessian, gradient = np.asarray(hessian, np.float64), np.asarray(gradient, np.float64)
        n = self.features
        if (hessian.shape, gradient.shape) != ((n, n), (n,)):
            raise InputError(
                f"The Hessian and gradient have shapes {hessian.shape} and {gradient.shape}, "
                f"not ({n}, {n}) and ({n},)."
            )
        values = np.concatenate([hessian[np.triu_indices(n)], gradient])
        if not np.isfinite(values).all():
            raise InputError("The Hessian or the gradient holds NaN or infinity.")
        if max(np.trace(hessian), np.abs(values).max()) > self.max_trace:
            raise InputError(
                f"The Hessian or the gradient exceeds max_trace, {self.max_trace:g}. "
                f"Standardise the features or raise max_trace."
            )
        return np.rint(np.ldexp(values, self._bits - bits_for(self.max_trace))).astype(np.int64)

    def _public_part(self) -> Words:
        if self.penalty is None or self.weights is None:
            return np.zeros(self.words, np.uint64)
        shape = (self.features,)
        if not np.shape(self.penalty) == np.shape(self.weights) == shape or min(self.penalty) < 0:
            raise ConfigError(f"penalty and weights must have shape {shape}, and penalty be >= 0.")
        gradient = np.multiply(self.penalty, self.weights, dtype=np.float64)
        return self.encode(np.diag(self.penalty), gradient).view(np.uint64)

    def state_words(self, rounds: int) -> int:
        return 0

    def noise_units(self) -> np.ndarray:
        return np.full(self.features, math.ldexp(1, self._bits + 1))

    def decode(self, opened: Words, rate: float) -> np.ndarray:
        return opened.view(np.int64) * math.ldexp(rate, -self._bits - 1)

    def program(
        self, party: ShareParty, total: Words, state: Words
    ) -> Program[tuple[Words, Words]]:
        n, bits = self.features, self._bits
        upper = np.triu_indices(n)
        diagonal = np.flatnonzero(upper[0] == upper[1])
        total = total + party.public(self._public_part())

        # Scale H and g by a hidden power of two, so that H's trace lies in (1/4, 1).
        trace = total[diagonal].sum(keepdims=True)
        size, sums = yield from blind(party, trace, total)
        rows = [[0], *([1 << bits - i] for i in range(bits + 1)), [0]]
        (power,) = yield from lookup(size, range(bits + 2), rows)
        (power,) = yield from blind(party, power)
        system = sums.exact() * power.exact()
        target = system[-n:]

        # Multiplying both sides of A x = y by (1 + low - A) * gain keeps x and moves the spectrum
        # from [low, 1] to [gain * low, 1]: nearly 4 times, where Newton-Schulz doubles. When A has
        # become the identity, y is x. A has 30 fractional bits, and y has bits - 29.
        a, y = yield from blind(party, system[:-n], target)
        a, y = a.scaled(math.ldexp(1, 29 - bits)), y.scaled(2**-30)
        first = None
        for low in self._schedule():
            matrix, vector = yield from _mask(party, a, y)
            first = first or matrix
            shift = round(math.ldexp(1 + low, 30))
            gain = 2**32 / (shift * shift)
            a, y = yield from blind(
                party,
                a * word(shift) - _product(party, matrix, matrix, upper),
                y * word(shift) - _product(party, matrix, vector, ...),
            )
            a, y = a.scaled(gain), y.scaled(gain)

        assert first is not None
        (solution,) = [x.exact() for x in (yield from blind(party, y))]
        residual = _product(party, first, (solution.public, solution.mask), ...) - target
        shortfall = party.public(word(n << 30)) - a[diagonal].sum(keepdims=True)
        sound = yield from _all_within(
            party,
            (total[-n:], trace << word(60 - bits)),  # Scaling g did not overflow.
            (y, party.public(word(1 << 31))),  # The step is within its limit.
            (shortfall, party.public(word(1 << 30 - _TOLERANCE))),  # A reached the identity.
            (residual, party.public(word(1 << bits + 1 - _TOLERANCE))),  # Nothing overflowed.
        )
        if not party.dealer and not sound:
            raise ConfigError(
                f"The Newton step failed its check and stays hidden: the Hessian is singular, or "
                f"exceeds condition ({self.condition:g}) or max_trace ({self.max_trace:g}), or the "
                f"step exceeds limit ({self.limit:g}). Standardise the features or add a penalty."
            )
        return blur(party, y << word(30), 30), state

    def _schedule(self) -> list[float]:
        """The lower end of the interval that each iteration is made for."""
        lows, least = [], 1 / (4 * self.features * self.condition)
        while least < 1 - 1e-7:
            # The top of the spectrum lands at gain * low, and must stay well above rounding errors.
            low = max(least, 1 / 16)
            lows.append(low)
            least = 4 * least * (1 + low - least) / ((1 + low) * (1 + low))
        return lows


def _all_within(party: ShareParty, *checks: tuple[Words, Words]) -> Program[bool]:
    """Whether |value| <= bound throughout. Only the number of failures is opened."""
    margins = [margin for value, bound in checks for margin in (bound - value, bound + value)]
    (hidden,) = yield from blind(party, np.concatenate(margins))
    flip, bit = yield from is_negative(hidden)
    failed = party.public(flip) + (word(1) - word(2) * flip) * bit.rest
    failures = yield from publish(party, failed.sum(keepdims=True))
    return not failures[0]


# A value as public - mask.
_Pair = tuple[Words, Words]


def _mask(party: ShareParty, triangle: Words, vector: Words) -> Program[tuple[_Pair, _Pair]]:
    """Open a symmetric matrix and a vector under masks."""
    a, y = [x.exact() for x in (yield from blind(party, triangle, vector))]
    upper = np.triu_indices(vector.size)
    index = np.empty((vector.size, vector.size), np.intp)
    index[upper] = index.T[upper] = np.arange(triangle.size)
    return (a.public[index], a.mask[index]), (y.public, y.mask)


def _product(party: ShareParty, left: _Pair, right: _Pair, part: Any) -> Words:
    """A share of (left @ right)[part]."""
    (a, r), (b, s) = left, right
    share = (a @ (party.public(b) - s) - r @ b)[part]
    return share + party.dealt(share, lambda: (r @ s)[part])
