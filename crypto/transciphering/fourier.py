"""The map between a polynomial's coefficients and its slots, as three matrices of few diagonals.

Let z be a root of X**N + 1, n = N / 2 and g = (-3)**j. Slot j of the first row holds m(z**g), and
that of the second m(z**-g). Every g is 1 modulo 4, so the first row is a Fourier transform of the
n numbers m[k] + z**n m[k + n], which splits into log2(n) stages of butterflies. Each matrix is the
product of a third of them, as in Chen, Chillotti and Song, "Improved Bootstrapping for Approximate
Homomorphic Encryption". The same formulas hold modulo Rubato's prime and over the complex numbers.

Rotations go one way only, so that a matrix needs two keys. Each matrix then leaves its result
rolled. The transform and its inverse go opposite ways, and their rolls and bit reversals cancel.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .evaluator import Steps

FACTORS = 3

Rows = NDArray[Any]  # Of shape (2, n), or only the first row.


class Factor(NamedTuple):
    """One of the matrices, as `Evaluator.transform` takes it."""

    steps: Steps
    diagonals: list[Rows]


class _Group(NamedTuple):
    """The stages of one matrix."""

    spans: list[int]  # The distance between a butterfly's two ends, in each.
    reach: int  # That of the furthest diagonal on either side, or 0 if they wrap around.
    diagonals: int

    def steps(self, inverse: bool) -> Steps:
        babies = 1 << ((self.diagonals - 1).bit_length() + 1) // 2
        return Steps(self.spans[0] if inverse else -self.spans[0], babies)


def _groups(ring: int) -> Iterator[_Group]:
    for stages in np.array_split(range(ring.bit_length() - 2), FACTORS):
        spans, radix = [1 << int(stage) for stage in stages], 1 << len(stages)
        if spans[0] * radix == ring // 2:
            yield _Group(spans, 0, radix)
        else:
            yield _Group(spans, sum(spans), 2 * radix - 1)


def _roll(ring: int) -> int:
    return sum(group.reach for group in _groups(ring))


def galois_elements(ring: int, *, inverse: bool) -> list[int]:
    """Those of the three matrices, and the one that swaps the rows."""
    steps = [group.steps(inverse) for group in _groups(ring)]
    return [2 * ring - 1, *(element for each in steps for element in each.elements(ring))]


def swap_odd(rows: Rows) -> Rows:
    """From SEAL's order of the slots, by the powers of 3, to this module's, or back."""
    return np.where(np.arange(rows.shape[1]) % 2, rows[::-1], rows)


def to_coefficients(slots: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where SlotToCoeff puts each of SEAL's slots."""
    rows = np.roll(swap_odd(slots.reshape(2, -1)), _roll(len(slots)), axis=1)
    bits = len(slots).bit_length() - 2
    return rows.reshape(2, *[2] * bits).transpose(0, *range(bits, 0, -1)).reshape(-1)


def factors(
    ring: int,
    monomial: Callable[[int], Rows],
    reduce: Callable[[Rows], Rows] = lambda rows: rows,
    *,
    inverse: bool = False,
) -> Iterator[Factor]:
    """The matrices that lead to the slots, or n times their inverse, in the order of their use.

    Args:
        monomial: The slots of X to a power. The inverse takes complex ones.
        reduce: Applied after each product.
    """
    order = -1 if inverse else 1
    rolled = 0 if inverse else _roll(ring)
    for group in list(_groups(ring))[::order]:
        matrix: dict[int, Any] = {0: np.ones_like(monomial(1))}
        for span in group.spans[::order]:
            product: dict[int, Any] = {}
            for a, left in _butterflies(monomial(ring // (4 * span)), span, inverse):
                for b, right in matrix.items():
                    offset, term = (a + b) % (ring // 2), left * np.roll(right, -a, axis=-1)
                    product[offset] = reduce(product.get(offset, 0) + term)
            matrix = product
        steps, lead = group.steps(inverse), -order * group.reach
        rolled += lead
        diagonals = []
        for index in range(group.diagonals):
            diagonal = matrix[(index * steps.stride - lead) % (ring // 2)]
            giant = index // steps.babies * steps.giant
            diagonals.append(np.roll(diagonal, giant - rolled, axis=-1))
        yield Factor(steps, diagonals)


def _butterflies(roots: Rows, span: int, inverse: bool) -> list[tuple[int, Rows]]:
    """One stage's three diagonals, by their offsets. A root is minus the one `span` before it."""
    far = np.arange(roots.shape[-1]) & span > 0
    if inverse:
        roots = roots.conj()
        return [(0, np.where(far, roots, 1)), (span, ~far), (-span, -roots * far)]
    return [(0, np.where(far, roots, 1)), (span, roots * ~far), (-span, far)]
