"""A random rotation, which spreads a vector's norm evenly over its values."""

import numpy as np
from numpy.typing import NDArray

from ..committee import Prg
from ..common import kernel

_CACHED = 1 << 12  # Values whose stages are all run before the next ones are read.


@kernel("void(float64[::1], intp)")
def _butterflies(values: NDArray[np.float64], half: int) -> None:
    """The stages of an unscaled Walsh-Hadamard transform, from pairs that are `half` apart."""
    while half < len(values):
        for start in range(0, len(values), 2 * half):
            low, high = values[start : start + half], values[start + half : start + 2 * half]
            for i in range(half):
                low[i], high[i] = low[i] + high[i], low[i] - high[i]
        half *= 2


@kernel("void(float64[::1])")
def _hadamard(values: NDArray[np.float64]) -> None:
    if len(values) < 8:
        _butterflies(values, 1)
        return
    for start in range(0, len(values), _CACHED):
        part = values[start : start + _CACHED]
        for i in range(0, len(part), 4):  # Two stages that are too short for a loop of their own.
            a, b = part[i] + part[i + 1], part[i] - part[i + 1]
            c, d = part[i + 2] + part[i + 3], part[i + 2] - part[i + 3]
            part[i], part[i + 1], part[i + 2], part[i + 3] = a + c, b + d, a - c, b - d
        _butterflies(part, 4)
    _butterflies(values, _CACHED)


class Rotation:
    """Random signs and a Hadamard transform on the first `block` values, and then on the last.

    The two blocks cover the vector, so it needs no padding to a power of two. Each value of the
    result is sub-Gaussian, with a variance of at most the squared norm over `block`.
    """

    def __init__(self, count: int, public_key: bytes) -> None:
        prg, block = Prg(public_key), self.block(count)
        self._factor = block**-0.5
        self._passes = [
            (slice(start, start + block), prg.words(block, np.int8) >> 7 | 1)
            for start in sorted({0, count - block})
        ]

    @staticmethod
    def block(count: int) -> int:
        return 1 << count.bit_length() - 1

    def apply(self, values: NDArray[np.float64]) -> None:
        """In place."""
        for place, signs in self._passes:
            values[place] *= signs
            _hadamard(values[place])
            values[place] *= self._factor

    def undo(self, values: NDArray[np.float64]) -> None:
        for place, signs in reversed(self._passes):
            _hadamard(values[place])
            values[place] *= signs
            values[place] *= self._factor
