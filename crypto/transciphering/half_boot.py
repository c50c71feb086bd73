"""HalfBoot: from a BFV ciphertext with values in its coefficients to CKKS with them in its slots.

This is the RtF framework of Cho et al., "Transciphering Framework for Approximate Homomorphic
Encryption". Modulo a prime q, the ciphertext holds q m / t for values m and Rubato's modulus t.
Read over the integers it holds q (m / t + I), where I is a small whole number. CoeffToSlot moves
those into the slots, a sine removes I, and an arcsine gives m back.

I is small only under a sparse secret. As in Bossuat et al., "Bootstrapping for Approximate
Homomorphic Encryption with Negligible Failure-Probability by Using Sparse-Secret Encapsulation",
the ciphertext takes one only while its modulus is narrow. The BFV and CKKS secrets are dense.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev as Series
from numpy.typing import NDArray

from ..rlwe import Lattice, seal
from . import fourier
from .chebyshev import Chebyshev, constant
from .evaluator import Evaluator, evaluation_keys
from .key_switch import (
    Coefficients,
    KeySwitch,
    coefficients,
    exponents,
    secret_key,
    sparse_secret,
    switching_key,
)
from .rubato import MODULUS, Words

RATIO = 16  # Values stay below t / 16, where the arcsine is nearly straight.
UNIT = MODULUS / RATIO  # The value that a slot of 1 stands for.
SCALE = 2.0**48  # Of the result.
# The most that HalfBoot moves a value. It is an allowance over what was measured, not a theorem.
ERROR = 4
WEIGHT = 64  # The sparse secret's coefficients that are not zero.

# m / t + I adds 65 uniform terms, and has a deviation of 2.33. It passes 23.75 once in 2**73.
_RANGE = 24
_WORKING_SCALE = 2.0**50
# The result; a level for the server's own use; the arcsine and the sine; CoeffToSlot; the keys.
_PRIMES = (51, 50, *[50] * (3 + 8), *[41] * fourier.FACTORS, 60)
_NARROW_PRIMES = (42, 43)
_UNUSED_PRIME = 20  # SEAL encrypts nothing under the last prime of a list.


@dataclass(frozen=True)
class CkksRing:
    """HalfBoot's moduli. SEAL picks primes by their size, so these lists share theirs."""

    ring: int
    insecure: bool

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.ring, _PRIMES, insecure=self.insecure)

    @property
    def result(self) -> Lattice:
        """Only the first prime, which is all that a client needs."""
        return Lattice(self.ring, _PRIMES[:1], insecure=self.insecure)

    @property
    def narrow(self) -> Lattice:
        """For the switch to the sparse secret."""
        return Lattice(self.ring, (*_NARROW_PRIMES, _UNUSED_PRIME), insecure=self.insecure)

    @property
    def wide(self) -> Lattice:
        """For the switch from it."""
        return Lattice(self.ring, (*_PRIMES, _UNUSED_PRIME), insecure=self.insecure)

    def keys(self, bfv: Coefficients, ckks: Coefficients) -> list[bytes]:
        """What `HalfBoot` takes, to lead from the first secret to the second."""
        sparse = sparse_secret(self.ring, WEIGHT)
        elements = fourier.galois_elements(self.ring, inverse=True)
        return [
            *evaluation_keys(secret_key(self.lattice, ckks), elements),
            switching_key(self.narrow, bfv, sparse),
            switching_key(self.wide, sparse, ckks),
        ]

    def decode(self, plaintext: Any) -> NDArray[np.float64]:
        """The values, in the order of BFV's slots."""
        slots = seal.CKKSEncoder(self.result.context).decode_complex(plaintext)
        return np.array(slots).view(np.float64).reshape(-1, 2).T.reshape(-1) * UNIT


def _cosine() -> NDArray[np.float64]:
    """A quarter of the angle 2 pi `_RANGE` y. A cosine is even, so this is a series in T2(y)."""
    series = Series.interpolate(lambda u: np.cos(np.pi / 2 * _RANGE * np.sqrt((1 + u) / 2)), 31)
    return np.asarray(series.coef, np.float64)


def _arcsine() -> NDArray[np.float64]:
    """From sin(2 pi m / t) to m / `UNIT`."""
    edge = math.sin(2 * math.pi / RATIO)
    series = Series.interpolate(np.arcsin, 7, (-edge, edge)).convert()
    return np.asarray(series.coef, np.float64) * (np.arange(8) % 2) * RATIO / (2 * math.pi)


class HalfBoot:
    def __init__(self, bfv: Lattice, ckks: CkksRing, keys: list[bytes]) -> None:
        relin, galois, to_sparse, from_sparse = keys
        self._bfv, self._narrow = bfv, ckks.narrow
        self._evaluator = Evaluator(ckks.lattice, relin, galois)
        self._to_sparse = KeySwitch(ckks.narrow, to_sparse)
        self._from_sparse = KeySwitch(ckks.wide, from_sparse)
        self._cosine, self._arcsine = _cosine(), _arcsine()

        # The matrices multiply by N / 2, and adding the conjugate by 2. Their scale leaves
        # (m / t + I) / _RANGE at the working scale.
        ring, primes = ckks.ring, ckks.lattice.primes
        dropped = math.prod(primes[-fourier.FACTORS :])
        gain = _WORKING_SCALE * dropped / (ckks.narrow.primes[0] * ring * _RANGE)
        scale, level = gain ** (1 / fourier.FACTORS), len(primes)
        self._factors = []
        for steps, diagonals in fourier.factors(ring, self._monomial, inverse=True):
            if len(self._factors) == fourier.FACTORS - 1:
                # SEAL's odd slots have the other row first, and are conjugated. This undoes both.
                diagonals = [row * np.tile([1, -1j], ring // 4) for row in diagonals]
            self._factors.append((steps, [self._encode(row, level, scale) for row in diagonals]))
            level -= 1
        self._minus_i = self._encode(-self._monomial(ring // 2), level, 1.0)
        self._i = self._encode(self._monomial(ring // 2), 2, 1.0)

    def __call__(self, keystream: bytes, slots: Words) -> Any:
        """Rubato's ciphertext minus its keystream, under CKKS on two primes.

        Args:
            keystream: After SlotToCoeff.
            slots: The words of Rubato's ciphertext, in the slots that their keystream had. The
                result has the first half in its real parts, and the second in its imaginary ones.
        """
        evaluator = self._evaluator
        state = self._raise_modulus(self._subtract(keystream, slots))
        for steps, diagonals in self._factors:
            state = evaluator.transform(state, diagonals, steps, state.coeff_modulus_size() - 1)
        state.scale = _WORKING_SCALE
        mirrored, difference = evaluator.conjugate(state), seal.Ciphertext()
        evaluator.seal.sub(state, mirrored, difference)
        real = self._reduce(evaluator.plus(state, mirrored))
        imaginary = self._reduce(evaluator.times(difference, self._minus_i))
        return evaluator.plus(real, evaluator.times(imaginary, self._i))

    def _subtract(self, keystream: bytes, slots: Words) -> Coefficients:
        """Both are scaled to the narrow prime."""
        bfv, prime = self._bfv, self._narrow.primes[0]
        stream = bfv.load_ciphertext(keystream, "keystream", level=bfv.context.last_parms_id())
        fractions = coefficients(stream, bfv.primes[0]) / -bfv.primes[0]
        fractions[0] += fourier.to_coefficients(slots) / MODULUS
        return np.rint(fractions * prime).astype(np.int64)

    def _raise_modulus(self, polynomials: Coefficients) -> Any:
        sparse = self._to_sparse(polynomials)
        seal.Evaluator(self._narrow.context).transform_from_ntt_inplace(sparse)
        return self._from_sparse(coefficients(sparse, self._narrow.primes[0]))

    def _reduce(self, y: Any) -> Any:
        """From (m / t + I) / `_RANGE` to m / `UNIT`. A quarter turn makes the sine a cosine."""
        evaluator = self._evaluator
        quarter = constant(evaluator, 1 / (4 * _RANGE), y.coeff_modulus_size(), y.scale)
        evaluator.seal.sub_plain_inplace(y, quarter)
        even = Chebyshev(evaluator, y).basis(2)
        cosine = Chebyshev(evaluator, even).series(self._cosine, _WORKING_SCALE)
        sine = Chebyshev(evaluator, cosine).basis(4)
        return Chebyshev(evaluator, sine).series(self._arcsine, SCALE)

    def _monomial(self, power: int) -> fourier.Rows:
        ring = self._evaluator.ring
        return np.exp(1j * np.pi * (exponents(ring, -3) * power % (2 * ring)) / ring)

    def _encode(self, row: fourier.Rows, primes: int, scale: float) -> Any:
        slots, plaintext = fourier.swap_odd(np.stack([row, row.conj()]))[0], seal.Plaintext()
        level = self._evaluator.levels[primes]
        self._evaluator.ckks_encoder.encode(slots.tolist(), level, scale, plaintext)
        return plaintext
