"""A pseudorandom generator: the AES-256-CTR stream that starts at the block nonce || 0."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..aes import Stream
from ..common import InputError

KEY_BYTES = 32
NONCE_BYTES = 8


class Prg:
    """One stream, read from its start. The same key and nonce give the same stream."""

    def __init__(self, key: bytes, nonce: bytes = bytes(NONCE_BYTES)) -> None:
        for name, given, size in (("key", key, KEY_BYTES), ("nonce", nonce, NONCE_BYTES)):
            if len(given) != size:
                raise InputError(f"A generator's {name} is {size} bytes, not {len(given)}.")
        self._stream = Stream(bytes(key) + nonce + bytes(8))

    @classmethod
    def fresh(cls) -> Self:
        """A stream under a new key from the operating system."""
        return cls(os.urandom(KEY_BYTES))

    def words(self, count: int, dtype: DTypeLike = np.uint64) -> NDArray[Any]:
        """The next `count` little-endian words."""
        if np.dtype(dtype).kind not in "iu":
            raise InputError(f"A generator gives integers, not {np.dtype(dtype)}.")
        return self._stream.read(count, dtype)

    def below(self, limit: int, count: int) -> NDArray[Any]:
        """Integers drawn uniformly from 0 to `limit` - 1, by rejection, as uint32 if they fit."""
        if not 1 <= limit <= 1 << 64:
            raise InputError(f"A generator's limit is 1 to 2**64, not {limit}.")
        most = int(limit) - 1
        bits = (1 << most.bit_length()) - 1
        words = self.words(count, np.uint64 if most >> 32 else np.uint32)
        words &= bits
        again = np.flatnonzero(words > most)
        while len(again):
            words[again] = self.words(len(again), words.dtype) & bits
            again = again[words[again] > most]
        return words
