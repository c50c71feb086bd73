"""Exact sums of signed integers under BFV."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common import ConfigError, InputError, MessageError, check_whole
from .seal_api import NOISE_VARIANCE, TAIL, Lattice, SecretKey, seal, secure_bits
from .vector_sum import MAX_CLIENTS, RlweCipher

SPARE_BITS = 8
_PAPER_PLAIN_MODULUS = 1_964_769_281


@dataclass(frozen=True)
class Bfv(RlweCipher):
    """Parameters under which sums are exact. Build them with `smallest` or `paper`.

    The caller's part: at each position, the magnitudes of the clients' values add up to at most
    `limit`, which is `clients * 2**(bits - 1)`.
    """

    bits: int
    clients: int
    lattice: Lattice
    batched: bool = True
    seeded: bool = True

    def __post_init__(self) -> None:
        bits, clients = _checked(self.bits, self.clients)
        object.__setattr__(self, "bits", bits)
        object.__setattr__(self, "clients", clients)
        if self.plain_modulus <= 2 * self.limit:
            raise ConfigError(
                f"A plain modulus of {self.plain_modulus} cannot hold the sum of {clients} values "
                f"of {bits} bits. Lower scheme.bits, or use the default parameters."
            )
        if self.noise_budget < 1:
            raise ConfigError(
                f"The noise of {clients} clients with {bits}-bit values would outgrow a modulus of "
                f"{self.lattice.modulus_bits} bits. Lower scheme.bits, or use the default "
                "parameters."
            )
        qualifiers = self.lattice.context.first_context_data().qualifiers()
        if self.batched and not qualifiers.using_batching:
            raise ConfigError("Batching needs a prime plain modulus of 1 modulo twice the ring.")

    @classmethod
    def smallest(cls, bits: int, clients: int) -> Self:
        """The smallest ring and modulus that leave `SPARE_BITS` of noise budget after a sum."""
        bits, clients = _checked(bits, clients)
        # No plain modulus that allows batching leaves room for the noise in a ring of 1024.
        plain = _batching_prime(clients << bits, 2048)
        width = _noise_bits(plain, clients) + SPARE_BITS
        if width <= secure_bits(2048):
            return cls(bits, clients, Lattice(2048, (width,), plain))
        plain = _batching_prime(clients << bits, 4096)
        width = _noise_bits(plain, clients) + SPARE_BITS
        # Past 60 bits the modulus is two primes, and SEAL then wants a third that sums never use.
        primes = (width,) if width <= 60 else (width // 2, width - width // 2, 16)
        return cls(bits, clients, Lattice(4096, primes, plain))

    @classmethod
    def paper(cls, bits: int, clients: int, *, batched: bool = True) -> Self:
        """The FV baseline of the FLASHE paper, with SEAL's default modulus for its rings.

        Unbatched, the paper's plain modulus of 128 cannot hold the values, so it is raised.
        """
        bits, clients = _checked(bits, clients)
        if batched:
            lattice = Lattice(8192, (43, 43, 44, 44, 44), _PAPER_PLAIN_MODULUS)
        else:
            lattice = Lattice(2048, (54,), (clients << bits) + 1)
        return cls(bits, clients, lattice, batched=batched, seeded=False)

    @property
    def compressed(self) -> bool:
        """The paper's baseline sends whole words."""
        return self.seeded

    @property
    def limit(self) -> int:
        return self.clients << (self.bits - 1)

    @property
    def plain_modulus(self) -> int:
        return self.lattice.plain_modulus or 0

    @property
    def values_per_ciphertext(self) -> int:
        return self.lattice.ring if self.batched else 1

    @property
    def noise_budget(self) -> int:
        """Bits left after a full sum, at least, but for a chance of 2**-71 a coefficient."""
        return self.lattice.modulus_bits - _noise_bits(self.plain_modulus, self.clients)

    def encrypt(self, key: SecretKey, values: ArrayLike) -> bytes:
        """One client's upload."""
        vector = np.asarray(values)
        if vector.ndim != 1 or (vector.size and vector.dtype.kind not in "iu"):
            raise InputError(
                f"BFV encrypts a vector of integers, not {vector.dtype} of shape {vector.shape}."
            )
        if self._exceeds_limit(vector):
            raise InputError(f"A value's magnitude is above {self.limit}, so the sum could wrap.")
        return self._encrypt(key, self._encode(vector.astype(np.int64, copy=False)), vector.size)

    def decrypt(self, key: SecretKey, payload: bytes) -> NDArray[np.int64]:
        """The values in a sum or an upload."""
        size, ciphertexts = self._open(key, payload)
        rows = np.empty((self.ciphertexts(size), self.values_per_ciphertext), np.int64)
        encoder = seal.BatchEncoder(self.lattice.context) if self.batched else None
        plaintext, half = seal.Plaintext(), self.plain_modulus // 2
        for index, ciphertext in enumerate(ciphertexts):
            # A wrong key spoils every ciphertext, and measuring one costs as much as opening it.
            if index == 0 and not key.decryptor.invariant_noise_budget(ciphertext):
                raise MessageError("The sum does not decrypt: the key is wrong, or an upload was.")
            key.decryptor.decrypt(ciphertext, plaintext)
            if encoder is None:
                rows[index] = (plaintext[0] + half) % self.plain_modulus - half
            else:
                rows[index] = np.fromiter(encoder.decode_int64(plaintext), np.int64, rows.shape[1])
        if self._exceeds_limit(rows):
            raise MessageError(f"The sum passes {self.limit}: an upload broke the agreed range.")
        return rows.reshape(-1)[:size]

    def _exceeds_limit(self, values: NDArray[Any]) -> bool:
        return bool(values.size) and max(int(values.max()), -int(values.min())) > self.limit

    def _encode(self, vector: NDArray[np.int64]) -> Iterator[Any]:
        residues = vector % self.plain_modulus
        if not self.batched:
            yield from (seal.Plaintext(f"{residue:X}") for residue in residues.tolist())
            return
        encoder, plaintext = seal.BatchEncoder(self.lattice.context), seal.Plaintext()
        for start in range(0, vector.size, self.lattice.ring):
            encoder.encode(residues[start : start + self.lattice.ring].tolist(), plaintext)
            yield plaintext


def _checked(bits: int, clients: int) -> tuple[int, int]:
    clients = check_whole("clients", clients, 1, MAX_CLIENTS)
    # SEAL's plain modulus has at most 60 bits.
    return check_whole("scheme.bits", bits, 1, 59 - (clients - 1).bit_length()), clients


def _batching_prime(above: int, ring: int) -> int:
    candidate = -(-above // (2 * ring)) * 2 * ring + 1
    while not seal.Modulus(candidate).is_prime():
        candidate += 2 * ring
    return candidate


def _noise_bits(plain_modulus: int, clients: int) -> int:
    """Bits of the modulus that a full sum uses up, as SEAL's noise budget counts them."""
    # Scaling a message rounds it by up to 1/2, and equal messages all round the same way.
    noise = TAIL * math.sqrt(NOISE_VARIANCE * clients) + clients / 2
    return (plain_modulus * math.ceil(noise)).bit_length() + 1
