"""Linear message authentication: the tags of several vectors add up to the tag of their sum.

A tag is a secret linear function of the integers. It travels under a one-time mask, so the party
that adds the tags learns nothing of the function, and can only guess how a change would move it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..aes import Stream
from ..common import derive, kernel
from ..encoding import PIECE, Pieces, readable

VECTOR_PRIME = 2**127 - 1
ROW_PRIME = 2**320 + 27  # Above any number in a row, so that no change vanishes modulo it.
# So many products of a signed limb and half a factor add up within 63 bits.
_LIMB, _RUN = 23, 512


def row_tag(key: bytes, numbers: Sequence[int], summands: int = 1) -> int:
    """A polynomial at a secret point. Its constant term counts the rows that were added."""
    secret = derive(key, b"row tag", 112)
    point, constant, tag = int.from_bytes(secret[:56]), int.from_bytes(secret[56:]), 0
    for number in numbers:
        tag = (tag + number) * point % ROW_PRIME
    return (tag + summands * constant) % ROW_PRIME


@kernel(f"UniTuple(int64, 4)({readable('int32')}, {readable('int64')})")
def _dot(values: NDArray[np.int32], factors: NDArray[np.int64]) -> tuple[Any, ...]:
    """Whether a value is wider than a limb, and if none is, the dot product in digits of 32 bits.

    A factor is two signed halves, which is what AVX2 can multiply.
    """
    word, bits = np.uint32, (1 << 32) - 1
    seen, low, middle, high = word(0), 0, 0, 0
    for start in range(0, len(values), _RUN):
        run, own, first, second = values[start : start + _RUN], factors[start:], 0, 0
        for i in range(len(run)):
            seen = np.bitwise_or(seen, np.add(word(run[i]), word(1 << _LIMB - 1)))
            first += np.int64(run[i]) * np.int64(np.int32(own[i]))
            second += np.int64(run[i]) * (own[i] >> 32)
        low += first & bits
        middle += (first >> 32) + (second & bits)
        high += second >> 32
    return np.int64(seen >> _LIMB), low, middle, high


class VectorTag:
    """The tag of the pieces that have passed through `over`. A forgery has a chance of 2**-63.

    Each value is multiplied by a secret of 64 bits. The pieces' totals are the coefficients of a
    polynomial, taken at a secret point.
    """

    def __init__(self, key: bytes, count: int) -> None:
        stream = Stream(key + bytes(16))
        self._point = int.from_bytes(stream.read(3).tobytes()) % VECTOR_PRIME
        self._factors = stream.read(min(count, PIECE), np.int64)
        self.value = 0

    def _total(self, piece: NDArray[Any]) -> int:
        if piece.dtype == np.int32:
            wide, low, middle, high = _dot(np.ascontiguousarray(piece), self._factors)
            if not wide:
                return low + (middle << 32) + (high << 64)
        else:
            piece = piece.astype(np.int64, copy=False)
            if np.array_equal(narrow := piece.astype(np.int32), piece):
                return self._total(narrow)
        bits = _LIMB - 1
        return self._total(piece & (1 << bits) - 1) + (self._total(piece >> bits) << bits)

    def over(self, pieces: Pieces) -> Iterator[NDArray[Any]]:
        for piece in pieces:
            if len(piece) > len(self._factors):
                raise ValueError(f"A piece has at most {PIECE} values, not {len(piece)}.")
            self.value = (self.value * self._point + self._total(piece)) % VECTOR_PRIME
            yield piece

    def of(self, pieces: Pieces) -> int:
        for _ in self.over(pieces):
            pass
        return self.value
