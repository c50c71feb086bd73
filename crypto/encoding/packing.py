"""Integers modulo 2**width, packed densely into bytes and handled in cache-sized pieces.

A piece is laid out as a matrix with one row for each bit of a machine word. Each column then packs
on its own, with the same shifts as its neighbours, which lets the processor do many at once.
"""

import ctypes
import io
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..common import ConfigError, MessageError, kernel

# Values in a piece. This is part of the format of packed bytes.
PIECE = 1 << 15
Pieces: TypeAlias = Iterable[NDArray[Any]]
"""A vector of signed integers, as consecutive arrays of 32,768 values and a shorter last one."""


def join(pieces: Pieces) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *pieces], dtype=np.int64)


def split(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (values[start : start + PIECE] for start in range(0, len(values), PIECE))


def readable(dtype: str) -> str:
    """The numba type of a vector that may be read-only."""
    return f"Array({dtype}, 1, 'C', readonly=True)"


@kernel([f"void({readable(word)}, {word}, {word}[::1])" for word in ("uint32", "uint64")])
def _pack(values: NDArray[Any], width: int, packed: NDArray[Any]) -> None:
    # numba widens << and >> to 64 bits, which halves the speed. The ufuncs keep the word's size.
    word, bits = values.dtype.type, values.itemsize * 8
    columns, width = len(values) // bits, int(width)
    mask = word(~np.uint64(0) >> np.uint64(64 - width))
    for line in range(width):
        # One pass takes three rows, which is all that a line holds unless the values are narrow.
        row, used = divmod(line * bits, width)
        last, out = ((line + 1) * bits - 1) // width, packed[line * columns :]
        second, third = min(row + 1, last), min(row + 2, last)
        x, y, z = values[row * columns :], values[second * columns :], values[third * columns :]
        y_mask, y_at = (mask, word(width - used)) if second > row else (word(0), word(0))
        z_mask, z_at = (mask, word(2 * width - used)) if third > second else (word(0), word(0))
        for i in range(columns):
            out[i] = (
                np.right_shift(word(x[i] & mask), word(used))
                | np.left_shift(word(y[i] & y_mask), y_at)
                | np.left_shift(word(z[i] & z_mask), z_at)
            )
        for later in range(third + 1, last + 1):
            x, at = values[later * columns :], word(later * width - line * bits)
            for i in range(columns):
                out[i] |= np.left_shift(word(x[i] & mask), at)


@kernel([f"void({readable(word)}, {word}, {word}[::1])" for word in ("uint32", "uint64")])
def _unpack(packed: NDArray[Any], width: int, values: NDArray[Any]) -> None:
    """The inverse of `_pack`, except that bits above `width` are left as they fall."""
    word, bits = values.dtype.type, values.itemsize * 8
    columns, width = len(values) // bits, int(width)
    for row in range(bits):
        line, offset = divmod(row * width, bits)
        target = values[row * columns : (row + 1) * columns]
        low = packed[line * columns : (line + 1) * columns]
        right = word(offset)
        if offset + width > bits:
            high = packed[(line + 1) * columns : (line + 2) * columns]
            left = word(bits - offset)
            for i in range(columns):
                target[i] = np.right_shift(low[i], right) | np.left_shift(high[i], left)
        else:
            for i in range(columns):
                target[i] = np.right_shift(low[i], right)


@kernel(
    [f"void({word}[::1], {readable(word)}, int64, {word}[::1])" for word in ("uint32", "uint64")]
)
def _add_packed(total: NDArray[Any], packed: NDArray[Any], width: int, tops: NDArray[Any]) -> None:
    """Add two packed vectors as they are. `tops` has each line's bits that are a value's highest.

    A column adds as one long number. Those bits stay out of it, so no carry reaches the next value.
    """
    word, last = total.dtype.type, total.dtype.type(total.itemsize * 8 - 1)
    piece = PIECE // (total.itemsize * 8)
    carries = np.zeros(piece, total.dtype)  # A column ends in a highest bit, so with no carry.
    for start in range(0, len(total), piece * width):
        columns = min(piece, (len(total) - start) // width)
        for line in range(width):
            at, top = start + line * columns, tops[line]
            left, right, rest = total[at : at + columns], packed[at : at + columns], word(~top)
            for i in range(columns):
                x, y = word(left[i] & rest), word(right[i] & rest)
                low = np.add(np.add(x, y), carries[i])
                carries[i] = np.right_shift(word(x & y | (x | y) & ~low), last)
                left[i] = low ^ (left[i] ^ right[i]) & top


@kernel([f"void(int{bits}[::1], int{bits})" for bits in (32, 64)])
def _extend_sign(values: NDArray[Any], spare: int) -> None:
    for i in range(len(values)):
        values[i] = np.right_shift(np.left_shift(values[i], spare), spare)


def _zeros(size: int) -> io.BytesIO:
    """Bytes to write in. Once nothing else refers to its buffer, it hands them over uncopied."""
    zeros = io.BytesIO(bytes(size))
    # As NumPy does for its arrays. Page faults would otherwise take longer than the cipher.
    if size >= 1 << 22 and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
        start = np.frombuffer(zeros.getbuffer(), np.uint8).ctypes.data
        skip = -start % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start + skip), ctypes.c_size_t(size - skip), advice
        )
    return zeros


@dataclass(frozen=True)
class Ring:
    """Vectors of `count` integers modulo 2**width."""

    width: int
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.width <= 64:
            raise ConfigError(f"A ring is 1 to 64 bits wide, not {self.width}.")

    @cached_property
    def word(self) -> np.dtype[Any]:
        return np.dtype("<u4" if self.width <= 32 else "<u8")

    @cached_property
    def signed(self) -> np.dtype[Any]:
        return np.dtype("<i4" if self.width <= 32 else "<i8")

    @property
    def size(self) -> int:
        """Bytes in a packed vector."""
        return self._padded(self.count) * self.width // 8

    def _padded(self, count: int) -> int:
        return count + -count % (self.word.itemsize * 8)

    def _span(self, start: int, count: int) -> slice:
        bits = self.word.itemsize * 8
        return slice(start * self.width // bits, self._padded(start + count) * self.width // bits)

    def words(self, piece: NDArray[Any]) -> NDArray[Any]:
        """Signed integers as unsigned words, without a copy where the size already fits."""
        return np.ascontiguousarray(piece, self.signed).view(self.word)

    def centre(self, words: NDArray[Any]) -> NDArray[Any]:
        """Turn words, in place, into the signed integers nearest zero that they stand for."""
        signed = np.ascontiguousarray(words).view(self.signed)
        _extend_sign(signed, self.word.itemsize * 8 - self.width)
        return signed

    def pack(self, pieces: Pieces) -> bytes:
        """Pieces of words as bytes, at `width` bits a value."""
        payload = _zeros(self.size)
        self._fill(np.frombuffer(payload.getbuffer(), self.word), pieces)
        return payload.getvalue()

    def _fill(self, packed: NDArray[Any], pieces: Pieces) -> None:
        for start, words in zip(range(0, self.count, PIECE), pieces, strict=True):
            count = min(PIECE, self.count - start)
            if len(words) != count:
                raise ValueError(f"Expected a piece of {count} values, and got {len(words)}.")
            if spare := self._padded(count) - count:
                words = np.concatenate([words, np.zeros(spare, self.word)])
            _pack(words, self.width, packed[self._span(start, count)])

    def unpack(self, payload: bytes) -> Iterator[NDArray[Any]]:
        """Fresh arrays of words. The length is checked at once, before any is made."""
        packed = self._packed(payload)
        return (self._piece(packed, start) for start in range(0, self.count, PIECE))

    def _packed(self, payload: bytes) -> NDArray[Any]:
        if len(payload) != self.size:
            kind = "short" if len(payload) < self.size else "oversized"
            raise MessageError(f"{kind} payload: {len(payload)} bytes in place of {self.size}")
        return np.frombuffer(payload, self.word)

    def _piece(self, packed: NDArray[Any], start: int) -> NDArray[Any]:
        count = min(PIECE, self.count - start)
        words = np.empty(self._padded(count), self.word)
        _unpack(packed[self._span(start, count)], self.width, words)
        return words[:count]


class RingSum:
    """Adds packed vectors. It cannot tell whether they are masked."""

    def __init__(self, ring: Ring) -> None:
        self._ring, self._total = ring, _zeros(ring.size)
        column, highest = Ring(ring.width, ring.word.itemsize * 8), 1 << ring.width - 1
        tops = column.pack([np.full(column.count, highest, ring.word)])
        self._tops = np.frombuffer(tops, ring.word).copy()

    def add(self, payload: bytes, /) -> None:
        ring = self._ring
        packed, total = ring._packed(payload), np.frombuffer(self._total.getbuffer(), ring.word)
        _add_packed(total, packed, ring.width, self._tops)

    def merge(self, other: Self, /) -> None:
        self.add(other.to_bytes())

    def to_bytes(self) -> bytes:
        return self._total.getvalue()
