"""The cipher of "FLASHE: Additively Symmetric Homomorphic Encryption for Cross-Silo Federated
Learning": add masks that AES-256 derives from a key that all clients share.

Mask j is the AES-CTR stream that starts at the block nonce || j || 0, read as little-endian words.
Client j adds mask j. Under double masking it also subtracts mask j + 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from ._packing import PIECE, Pieces, Ring

KEY_BYTES = 32
NONCE_BYTES = 8
_ZEROS = memoryview(bytes(PIECE * 8))


def terms(slots: Iterable[int], double: bool) -> list[tuple[int, int]]:
    """The masks in the sum of these clients' uploads, each with its sign."""
    present = set(slots)
    if not double:
        return [(slot, 1) for slot in sorted(present)]
    # Neighbours' masks cancel, so only each run's two ends remain.
    following = {slot + 1 for slot in present}
    return [(index, 1 if index in present else -1) for index in sorted(present ^ following)]


@dataclass(frozen=True)
class Masks:
    """The masks of one nonce. No client may encrypt two messages with the same one."""

    key: bytes = field(repr=False)
    nonce: bytes
    double: bool = True

    def __post_init__(self) -> None:
        if (len(self.key), len(self.nonce)) != (KEY_BYTES, NONCE_BYTES):
            raise ValueError(f"FLASHE takes a {KEY_BYTES}-byte key and a {NONCE_BYTES}-byte nonce.")

    def stream(self, index: int, block: int = 0) -> CipherContext:
        # The top bit keeps the two kinds of masking apart: a mixed sum must not cancel.
        start = self.nonce + (index | self.double << 31).to_bytes(4) + block.to_bytes(4)
        return Cipher(algorithms.AES256(self.key), modes.CTR(start)).encryptor()

    def apply(
        self, pieces: Pieces, slots: Iterable[int], direction: int, word: np.dtype[Any]
    ) -> Iterator[NDArray[Any]]:
        """Add (1) or remove (-1) these clients' masks, in place."""
        streams = [(self.stream(index), sign) for index, sign in terms(slots, self.double)]
        buffer = np.empty(PIECE * word.itemsize + 16, np.uint8)
        for words in pieces:
            mask = buffer[: words.nbytes].view(word)
            for stream, sign in streams:
                stream.update_into(_ZEROS[: words.nbytes], buffer.data)
                (np.add if sign == direction else np.subtract)(words, mask, out=words)
            yield words

    def encrypt(self, values: Pieces, slot: int, ring: Ring) -> bytes:
        """Mask and pack signed integers. Their arrays may be overwritten."""
        return ring.pack(self.apply(map(ring.words, values), [slot], 1, ring.word))

    def decrypt(self, payload: bytes, slots: Iterable[int], ring: Ring) -> Pieces:
        return map(ring.centre, self.apply(ring.unpack(payload), slots, -1, ring.word))
