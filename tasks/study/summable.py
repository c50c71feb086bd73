"""Exact numbers and sets of names, as vectors of 32-bit words whose sums a float64 holds.

The names travel in an invertible Bloom lookup table (Goodrich and Mitzenmacher, "Invertible Bloom
Lookup Tables"). The sum of the sites' tables lists every name, and not which site has it.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..interface import DataError

Vector: TypeAlias = NDArray[np.float64]
Name: TypeAlias = tuple[Any, ...]  # Texts and whole numbers.
WORDS = 10  # Of an exact number.
_POINT, _OFFSET = 2**160, 2**319
_COPIES = 3  # Of a name: one in each third of the table.
_WIDTHS = [12 << power for power in range(7)]  # The words that a name may take.
_MOST_NUMBERS = 4_000_000


def to_words(numbers: Iterable[Fraction]) -> Vector:
    """Numbers below 2**159, rounded to multiples of 2**-160."""
    data = b"".join((round(x * _POINT) + _OFFSET).to_bytes(4 * WORDS, "little") for x in numbers)
    return np.frombuffer(data, "<u4").astype(float)


def from_words(total: Vector, sites: int) -> list[Fraction]:
    rows = np.rint(total).astype(np.int64).reshape(-1, WORDS).tolist()
    sums = (sum(word << 32 * place for place, word in enumerate(row)) for row in rows)
    return [Fraction(x - sites * _OFFSET, _POINT) for x in sums]


class Count(NamedTuple):
    sites: int
    rows: int
    training: int  # Of those rows.


class NameTable(Struct, frozen=True):
    """A cell holds a `Count`, a checksum and a name. Before the cells stand counts of names."""

    cells: int = 32  # In each third.
    width: int = _WIDTHS[0]

    def __post_init__(self) -> None:
        if not (self.cells > 0 and self.width in _WIDTHS and self.size <= _MOST_NUMBERS):
            raise DataError("The sites have too many columns or categories. Add to task.ignore.")

    @property
    def size(self) -> int:
        return len(_WIDTHS) + _COPIES * self.cells * (4 + self.width)

    def _hashed(self, data: bytes) -> tuple[int, list[int]]:
        digest = hashlib.sha256(b"%d:%b" % (self.cells, data)).digest()
        check, *draws = np.frombuffer(digest, "<u4", 1 + _COPIES).tolist()
        return check, [third * self.cells + x % self.cells for third, x in enumerate(draws)]

    def encode(self, names: Mapping[Name, tuple[int, int]]) -> Vector:
        """Each name has its rows and its training rows. One that is too long is only counted."""
        head, table = np.zeros(len(_WIDTHS)), np.zeros((_COPIES * self.cells, 4 + self.width))
        for name, rows in names.items():
            data = json.dumps(name, ensure_ascii=False, separators=(",", ":")).encode()
            if len(data) > 4 * _WIDTHS[-1]:
                raise DataError(f"A name or category is over 3,000 bytes long: {name[-1]!r:.40}.")
            head[sum(len(data) > 4 * width for width in _WIDTHS)] += 1
            if len(data := data.ljust(4 * self.width)) == 4 * self.width:
                check, places = self._hashed(data)
                table[places] += [1, *rows, check, *np.frombuffer(data, "<u4")]
        return np.concatenate([head, table.ravel()])

    def decode(self, total: Vector) -> dict[Name, Count] | None:
        """The names in a sum of tables, or None if this table is too small for them."""
        head, table = np.split(np.rint(total).astype(np.int64), [len(_WIDTHS)])
        table, found = table.reshape(-1, 4 + self.width), {}
        waiting = list(range(len(table)))
        while waiting:
            cell = table[waiting.pop()].copy()
            if cell[0] > 0 and not (cell[3:] % cell[0]).any():
                data = (cell[4:] // cell[0]).astype("<u4").tobytes()
                check, places = self._hashed(data)
                if check * cell[0] == cell[3]:  # All that is left in this cell is one name.
                    found[tuple(json.loads(data))] = Count(*cell[:3].tolist())
                    table[places] -= cell
                    waiting += places
        whole = not table.any() and sum(count.sites for count in found.values()) == head.sum()
        return found if whole else None

    def larger(self, total: Vector, sites: int) -> Self:
        """A table to try next. Most names are at every site."""
        head = np.rint(total[: len(_WIDTHS)])
        width = _WIDTHS[np.flatnonzero(head).max()]
        cells = max(int(0.7 * head.sum() / sites), self.cells * (1 + (width <= self.width)))
        return type(self)(cells, max(width, self.width))
