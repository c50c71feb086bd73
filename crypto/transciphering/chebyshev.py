"""Polynomials of a CKKS ciphertext's slots, in Chebyshev's basis and at the least depth.

Each part is computed at the very scale that its sum needs, as in Bossuat et al., "Efficient
Bootstrapping for Approximate Homomorphic Encryption with Non-Sparse Keys".
"""

from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebdiv
from numpy.typing import NDArray

from ..rlwe import seal
from .evaluator import Evaluator

_BABIES = 8  # Lower degrees are sums of the basis, and higher ones are split.


def constant(evaluator: Evaluator, value: float, primes: int, scale: float) -> Any:
    plaintext, encoder = seal.Plaintext(), evaluator.ckks_encoder
    encoder.encode(float(value), evaluator.levels[primes], scale, plaintext)
    return plaintext


class Chebyshev:
    """The basis T(1) = x, T(2), ... for slots x in [-1, 1]. Each is computed on first use."""

    def __init__(self, evaluator: Evaluator, x: Any) -> None:
        self._evaluator, self._basis = evaluator, {1: x}
        self._top, self._primes = x.coeff_modulus_size(), evaluator.lattice.primes

    def basis(self, n: int) -> Any:
        """T(n), which takes ceil(log2 n) levels."""
        if n not in self._basis:
            evaluator = self._evaluator
            product = evaluator.multiply(self.basis(n - n // 2), self.basis(n // 2))
            primes, scale = product.coeff_modulus_size(), product.scale
            evaluator.plus(product, product)
            if n % 2:
                evaluator.plus(self._term(1, -1, primes, scale), product)
            else:
                evaluator.seal.add_plain_inplace(product, constant(evaluator, -1, primes, scale))
            evaluator.seal.rescale_to_next_inplace(product)
            self._basis[n] = product
        return self._basis[n]

    def series(self, coefficients: NDArray[np.float64], scale: float) -> Any:
        """The series, at this scale. Its degree is 2**d - 1, and it takes d levels."""
        return self._series(coefficients, self._top - (len(coefficients) - 1).bit_length(), scale)

    def _series(self, coefficients: NDArray[np.float64], primes: int, scale: float) -> Any:
        evaluator, degree = self._evaluator, len(coefficients) - 1
        wide = scale * self._primes[primes]  # The scale before the last rescaling.
        total = rest = None
        if degree < _BABIES and (degree - 1).bit_length() < self._top - primes:
            for n in np.flatnonzero(coefficients[1:]) + 1:
                term = self._term(int(n), coefficients[n], primes + 1, wide)
                total = evaluator.plus(total, term)
            offset = constant(evaluator, coefficients[0], primes + 1, wide)
            evaluator.seal.add_plain_inplace(total, offset)
        else:
            n = 1 << degree.bit_length() - 1
            quotient, remainder = chebdiv(coefficients, np.eye(n + 1)[n])
            divisor = self.basis(n)
            factor = self._series(np.asarray(quotient, float), primes + 1, wide / divisor.scale)
            total = evaluator.multiply(factor, divisor)
            rest = self._series(np.asarray(remainder, float), primes, scale)
        assert total is not None
        evaluator.seal.rescale_to_next_inplace(total)
        total.scale = scale  # It is already, but for floating point's last bits.
        return evaluator.plus(rest, total)

    def _term(self, n: int, factor: float, primes: int, scale: float) -> Any:
        evaluator, basis = self._evaluator, self.basis(n)
        plaintext = constant(evaluator, factor, primes, scale / basis.scale)
        term = evaluator.times(evaluator.lower(basis, primes), plaintext)
        term.scale = scale
        return term
