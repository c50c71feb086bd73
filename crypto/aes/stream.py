"""One AES-256-CTR stream as little-endian words, on the faster engine that this CPU has."""

from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import DTypeLike, NDArray

from ..common import InputError, compiles_for
from . import vaes

SEED_BYTES = 48  # The AES key, then the first counter block.
_ZEROS = memoryview(bytes(1 << 18))


def aes_engine() -> str:
    return "VAES" if compiles_for(*vaes.FEATURES) else "OpenSSL"


def openssl(seed: bytes) -> CipherContext:
    """OpenSSL's encryptor for a seed. What it makes of zeros is the stream."""
    return Cipher(algorithms.AES256(seed[:32]), modes.CTR(seed[32:])).encryptor()


class Stream:
    """One stream, used from its start. The counter is big-endian and wraps modulo 2**128."""

    def __init__(self, seed: bytes) -> None:
        if len(seed) != SEED_BYTES:
            raise InputError(f"A stream's seed is {SEED_BYTES} bytes, not {len(seed)}.")
        self._cipher = vaes.Cipher(seed) if aes_engine() == "VAES" else _OpenSslCipher(seed)

    def __reduce__(self) -> str:
        raise TypeError("A stream cannot be copied or saved: its words would serve twice.")

    def read(self, length: int, dtype: DTypeLike = np.uint64) -> NDArray[Any]:
        """The next `length` words."""
        words = np.empty(length, np.dtype(dtype).newbyteorder("<"))
        self._cipher.fill(words.view(np.uint8))
        return words

    def add_to(self, words: NDArray[Any], sign: int = 1) -> None:
        """Add (1) or subtract (-1) the next words in place, in a contiguous uint32 or uint64."""
        self._cipher.add(words, sign)


class _OpenSslCipher:
    def __init__(self, seed: bytes) -> None:
        self._update_into = openssl(seed).update_into

    def fill(self, raw: NDArray[np.uint8]) -> None:
        for start in range(0, len(raw), len(_ZEROS)):
            part = raw[start : start + len(_ZEROS)].data
            self._update_into(_ZEROS[: len(part)], part)

    def add(self, words: NDArray[Any], sign: int) -> None:
        combine, step = np.add if sign > 0 else np.subtract, len(_ZEROS) // words.itemsize
        for start in range(0, len(words), step):
            part = words[start : start + step]
            mask = np.empty_like(part)
            self.fill(mask.view(np.uint8))
            combine(part, mask, part)
