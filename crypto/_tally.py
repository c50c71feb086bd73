"""Exact secure sums of a few numbers whose size nobody knows in advance.

Ranges, sample counts, losses and integer buffers travel this way. Each is a fixed-point number wide
enough for any float32, and the row is one integer under FLASHE's double masking.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Self

from ._errors import InputError, MessageError
from ._flashe import Masks, terms

_BYTES = 40
_UNIT = 1 << 160
# An offset of LIMIT makes every number positive, and MOST_CLIENTS such numbers fit in _BYTES.
LIMIT = 1 << 138
MOST_CLIENTS = 1 << 20


def size(count: int) -> int:
    """Bytes for `count` numbers and the check that follows them."""
    return (count + 1) * _BYTES


def _shift(row: int, length: int, masks: Masks, slots: Sequence[int], direction: int) -> bytes:
    for index, sign in terms(slots, masks.double):
        row += direction * sign * int.from_bytes(masks.stream(index).update(bytes(length)))
    return (row % (1 << 8 * length)).to_bytes(length)


def encrypt(numbers: Sequence[Fraction], masks: Masks, slot: int) -> bytes:
    """Mask numbers, rounded up to a multiple of 2**-160."""
    if any(abs(number) >= LIMIT for number in numbers):
        raise InputError(f"a value times the client's weight is {LIMIT:.0e} or more")
    row = b"".join((math.ceil(x * _UNIT) + LIMIT * _UNIT).to_bytes(_BYTES) for x in [1, *numbers])
    return _shift(int.from_bytes(row), len(row), masks, [slot], 1)


def decrypt(payload: bytes, count: int, masks: Masks, slots: Sequence[int]) -> list[Fraction]:
    row = _shift(int.from_bytes(checked(payload, count)), len(payload), masks, slots, -1)
    check, *sums = (
        Fraction(int.from_bytes(row[start : start + _BYTES]), _UNIT) - LIMIT * len(slots)
        for start in range(0, len(row), _BYTES)
    )
    if check != len(slots):
        raise MessageError("wrong key, round or set of clients: the sum does not open")
    return sums


def checked(payload: bytes, count: int) -> bytes:
    if len(payload) != size(count):
        kind = "short" if len(payload) < size(count) else "oversized"
        raise MessageError(f"{kind} tally: {len(payload)} bytes in place of {size(count)}")
    return payload


class TallySum:
    """Adds masked rows of `count` numbers, or of as many as the first row has."""

    def __init__(self, count: int | None = None) -> None:
        self._count, self._total = count, 0

    def add(self, payload: bytes, /) -> None:
        count = max(len(payload) // _BYTES - 1, 0) if self._count is None else self._count
        self._total += int.from_bytes(checked(payload, count))
        self._count = count

    def merge(self, other: Self, /) -> None:
        if other._count is not None:
            self.add(other.to_bytes())

    def to_bytes(self) -> bytes:
        length = size(self._count or 0)
        return (self._total % (1 << 8 * length)).to_bytes(length)
