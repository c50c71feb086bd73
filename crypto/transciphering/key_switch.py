"""Moving a ciphertext from one secret to another, and to a wider modulus.

SEAL switches only between a secret and its own powers or rotations. Between two secrets, the key
is the old one times a prime P, encrypted under the new one. Then c0 + c1 * key / P is one product
with a plaintext and one rescaling.
"""

import functools
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..rlwe import Lattice, SecretKey, save, seal

Coefficients = NDArray[np.int64]


def dense_secret(ring: int) -> Coefficients:
    """Uniform on -1, 0 and 1, as SEAL's own secrets are."""
    return np.array([secrets.randbelow(3) - 1 for _ in range(ring)])


def sparse_secret(ring: int, weight: int) -> Coefficients:
    secret, places = np.zeros(ring, np.int64), secrets.SystemRandom().sample(range(ring), weight)
    secret[places] = [secrets.choice((-1, 1)) for _ in places]
    return secret


def secret_key(lattice: Lattice, secret: Coefficients, key_id: bytes = b"") -> SecretKey:
    """SEAL stores a secret as a plaintext in NTT form, over all the primes."""
    level = lattice.context.key_parms_id()
    if lattice.plain_modulus is None:
        plaintext = _plaintext(lattice, secret, level)
    else:
        terms = [f"{c:X}x^{k}" for k, c in enumerate((secret % lattice.plain_modulus).tolist())]
        plaintext = seal.Plaintext(" + ".join(reversed(terms)))
        seal.Evaluator(lattice.context).transform_to_ntt_inplace(plaintext, level)
    return SecretKey(lattice, lattice.load(seal.SecretKey, save(plaintext), "secret key"), key_id)


def switching_key(lattice: Lattice, old: Coefficients, new: Coefficients) -> bytes:
    """P is the last of `lattice.primes`."""
    plaintext = _plaintext(lattice, old, lattice.context.first_parms_id(), lattice.primes[-1])
    return save(secret_key(lattice, new).encryptor.encrypt_symmetric(plaintext))


def coefficients(ciphertext: Any, prime: int) -> Coefficients:
    """The two centred polynomials of a ciphertext that is on one prime, and not in NTT form."""
    count = 2 * ciphertext.poly_modulus_degree()
    words = np.fromiter(map(ciphertext.dyn_array().at, range(count)), np.int64, count)
    return ((words + prime // 2) % prime - prime // 2).reshape(2, -1)


class KeySwitch:
    def __init__(self, lattice: Lattice, key: bytes) -> None:
        self._lattice, self._seal = lattice, seal.Evaluator(lattice.context)
        self._key = lattice.load_ciphertext(key, "switching key", scale=float(lattice.primes[-1]))

    def __call__(self, polynomials: Coefficients) -> Any:
        """c0 + c1 * old, under the new secret. It is on the primes before P, and at scale 1."""
        c0, c1 = (_plaintext(self._lattice, each, self._key.parms_id()) for each in polynomials)
        switched = seal.Ciphertext()
        self._seal.multiply_plain(self._key, c1, switched)
        self._seal.rescale_to_next_inplace(switched)
        switched.scale = 1.0
        self._seal.mod_switch_to_next_inplace(c0)
        self._seal.add_plain_inplace(switched, c0)
        return switched


@functools.cache
def exponents(ring: int, generator: int) -> NDArray[np.int64]:
    """For each slot, the power of the root of unity at which it evaluates a polynomial."""
    return np.array([pow(generator, slot, 2 * ring) for slot in range(ring // 2)])


def _plaintext(lattice: Lattice, polynomial: Coefficients, level: Any, scale: int = 1) -> Any:
    """The bindings take only slots. Coefficients of up to 45 bits come back from them exactly."""
    ring, plaintext = lattice.ring, seal.Plaintext()
    slots = np.fft.ifft(polynomial, 2 * ring, norm="forward")[exponents(ring, 3)]
    seal.CKKSEncoder(lattice.context).encode(slots.tolist(), level, float(scale), plaintext)
    return plaintext
