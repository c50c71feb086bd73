"""Numbers modulo 2**448, for the few values that have no public limit within 64 bits.

That leaves so much room that x + r, for a uniform r, all but never wraps. So once c = x + r is
open, x is c - r among the integers, and the dealer can share whatever function of r is needed.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..common import MessageError

BYTES = 56
BITS = 8 * BYTES
RING = 1 << BITS
LIMBS = 8  # Words that carry one number. Each has a byte to spare, so 256 shares add in them.
_LIMB_SHIFTS = np.array(range(0, BITS, BITS // LIMBS), object)

Row = list[int]
Numbers = NDArray[np.object_]


def pack(row: Iterable[int], size: int = BYTES) -> bytes:
    low = (1 << 8 * size) - 1
    return b"".join([(number & low).to_bytes(size) for number in row])


def unpack(payload: bytes, count: int, size: int = BYTES) -> Row:
    if len(payload) != count * size:
        kind = "short" if len(payload) < count * size else "oversized"
        raise MessageError(f"{kind} row: {len(payload)} bytes in place of {count * size}")
    return list(map(int.from_bytes, np.frombuffer(payload, f"V{size}").tolist()))


def add(*rows: Row) -> Row:
    return [sum(column) % RING for column in zip(*rows, strict=True)]


def signed(number: int) -> int:
    return (number + RING // 2) % RING - RING // 2


def to_limbs(numbers: Iterable[int]) -> NDArray[np.uint64]:
    """Shares as words that add like any others. `from_limbs` makes the carries."""
    shifted = np.array(list(numbers), object)[:, None] >> _LIMB_SHIFTS
    return (shifted & (1 << BITS // LIMBS) - 1).astype(np.uint64).ravel()


def from_limbs(words: NDArray[np.uint64]) -> Numbers:
    return (words.reshape(-1, LIMBS).astype(object) << _LIMB_SHIFTS).sum(1) % RING


def window(numbers: Numbers, start: int) -> NDArray[np.uint64]:
    """The 64 bits of each number from this one up."""
    return (numbers >> start & (1 << 64) - 1).astype(np.uint64)
