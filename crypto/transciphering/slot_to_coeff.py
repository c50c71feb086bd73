"""SlotToCoeff under BFV: it moves a keystream from the slots into the coefficients, exactly."""

from typing import Any

import numpy as np

from ..rlwe import seal
from . import fourier
from .circuit import decode_slots, encode_slots
from .evaluator import Evaluator
from .rubato import MODULUS

SPARE_PRIMES = 2  # Beyond those of the keystream.
# The primes that it starts on, and those after each matrix. Each takes about 33 bits of the budget.
_LEVELS = (3, 2, 2, 1)


class SlotToCoeff:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, ring = evaluator, evaluator.ring
        # The rows u and v must first become u + i v and u - i v, where i is a square root of -1.
        # That is each row plus i times the other, and then the second times -i.
        i = int(self._monomial(ring // 2)[0, 0])
        self._i = seal.Plaintext(f"{i % MODULUS:X}")
        by_row = np.array([[1], [-i]])
        self._factors = []
        factors = fourier.factors(ring, self._monomial, lambda rows: rows % MODULUS)
        for primes, (steps, diagonals) in zip(_LEVELS, factors, strict=False):
            if not self._factors:
                diagonals = [rows * by_row % MODULUS for rows in diagonals]
            self._factors.append((steps, [self._encode(rows, primes) for rows in diagonals]))

    def __call__(self, ciphertext: Any) -> Any:
        """A ciphertext on one prime, whose coefficients are `fourier.to_coefficients(slots)`."""
        evaluator = self._evaluator
        swapped = evaluator.times(evaluator.conjugate(ciphertext), self._i)
        state = evaluator.lower(evaluator.plus(ciphertext, swapped), _LEVELS[0])
        for primes, (steps, diagonals) in zip(_LEVELS[1:], self._factors, strict=True):
            state = evaluator.transform(state, diagonals, steps, primes)
        return state

    def _monomial(self, power: int) -> fourier.Rows:
        slots = decode_slots(seal.Plaintext(f"1x^{power}"), self._evaluator.lattice)
        return fourier.swap_odd(slots.reshape(2, -1))

    def _encode(self, rows: fourier.Rows, primes: int) -> Any:
        plaintext = encode_slots(fourier.swap_odd(rows).reshape(-1), self._evaluator.lattice)
        self._evaluator.seal.transform_to_ntt_inplace(plaintext, self._evaluator.levels[primes])
        return plaintext
