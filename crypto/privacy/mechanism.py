"""The mechanism of "The Skellam Mechanism for Differentially Private Federated Learning".

Lengths are in units of the sensitivity, which is how far one client or row can move a vector.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..committee import Prg
from ..encoding import PIECE, Floats, magnitudes, split
from .rotation import Rotation
from .sampler import skellam

_WRAP = 2.0**-40  # The most that is left to chance: that any value of a sum leaves its range.
_MOST_LEVELS = 2**40  # More would outrun the precision of the rotation.


def skellam_rdp(orders: NDArray[Any], l1: float, l2: float, variance: float) -> NDArray[Any]:
    """The paper's bound on the Rényi divergence at whole orders, for these sensitivities."""
    discrete = ((2 * orders - 1) * l2**2 + 6 * l1) / (4 * variance**2)
    return orders * l2**2 / (2 * variance) + np.minimum(discrete, 3 * l1 / (2 * variance))


def _boundary(holds: Callable[[float], bool], good: float, bad: float) -> float:
    """The number nearest `bad` for which it holds, to 7 digits. Both ends are positive."""
    for _ in range(32):
        middle = math.sqrt(good * bad)
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


@dataclass(frozen=True)
class SkellamMechanism:
    """At every whole order, it is as private as Gaussian noise of deviation `multiplier`.

    Attributes:
        count: The values in a vector.
        rows: None if a whole vector is hidden. Otherwise a vector is a sum of rows, of which one is
            hidden, and it is clipped to this norm.
        scale: The integer that stands for 1.
    """

    count: int
    multiplier: float
    rows: int | None = None
    scale: float = 2.0**-20

    @cached_property
    def l2(self) -> float:
        """The sensitivity of the integers."""
        scale, root = self.scale, math.sqrt(self.count)
        if self.rows:  # With room for float32's error in the sum of the rows.
            return scale * (1 + 2.0**-20 * (self.rows + 16)) + root
        # Rounding stays within the second with a chance of at least 1 - exp(-1/2).
        likely = math.sqrt(scale**2 + self.count / 4 + scale + root / 2)
        return min(scale + root, likely) * (1 + 2.0**-20)

    @cached_property
    def variance(self) -> float:
        """That of the noise which a sum of integers needs."""
        l2, gaussian = self.l2, (self.multiplier * self.l2) ** 2
        l1, orders = min(math.sqrt(self.count) * l2, l2**2), np.arange(2, 257)

        def enough(variance: float) -> bool:
            rdp = skellam_rdp(orders, l1, l2, variance)
            return bool((rdp <= orders / (2 * self.multiplier**2)).all())

        return _boundary(enough, gaussian + 3, gaussian)

    @property
    def overhead(self) -> float:
        """The factor by which rounding raises the noise's deviation."""
        return math.sqrt(self.variance) / (self.scale * self.multiplier)

    def fitted(self, levels: int, clients: int, noises: float) -> Self:
        """With the largest scale at which a sum with `noises` times the variance is in range."""
        tail = math.log(2 * self.count / _WRAP)
        signal = (clients * (self.rows or 1)) ** 2 / Rotation.block(self.count)

        def fits(scale: float) -> bool:
            noise = (self.multiplier * replace(self, scale=scale).l2) ** 2 + 3
            # Bernstein's inequality, and a step for each client's rounding.
            reach = math.sqrt(2 * tail * (signal * scale**2 + noises * noise)) + 2 * tail / 3
            return reach + clients <= min(levels, _MOST_LEVELS)

        return replace(self, scale=_boundary(fits, SkellamMechanism.scale, 2.0**60))

    def encode(self, values: Floats, unit: float, rotation: Rotation) -> NDArray[np.int64]:
        """Clip, rotate and round a finite vector whose sensitivity is `unit`. It adds no noise."""
        scaled, top = values.astype(np.float64), magnitudes(values, [len(values)]).item()
        if top:
            scaled /= top  # Its square may overflow.
            norm = math.sqrt(np.einsum("i,i", scaled, scaled))
            scaled *= self.scale * min(top / unit, (self.rows or 1) / norm)
        rotation.apply(scaled)
        prg, integers = Prg.fresh(), np.empty(self.count, np.int64)
        while True:
            square = 0.0
            for part, out in zip(split(scaled), split(integers), strict=True):
                out[:] = rounded = np.floor(part + prg.words(len(part), np.uint32) * 2.0**-32)
                square += np.einsum("i,i", rounded, rounded)
            # To draw again would tie the rounding of all rows together, so `l2` allows for any.
            if self.rows or square * (1 + 2.0**-30) <= self.l2**2:
                return integers

    def add_noise(self, integers: NDArray[np.int64], shares: int, prg: Prg) -> None:
        """Add one of so many equal shares of the noise, in place."""
        for start in range(0, self.count, PIECE):
            part = integers[start : start + PIECE]
            part += skellam(prg, self.variance / shares, len(part))

    def decode(self, sums: NDArray[np.int64], unit: float, rotation: Rotation) -> Floats:
        values: NDArray[np.float64] = np.multiply(sums, unit / self.scale)
        rotation.undo(values)
        return values
