"""The cipher of "FLASHE: Additively Symmetric Homomorphic Encryption for Cross-Silo Federated
Learning": add masks that AES-256 derives from a key that all clients share.

Mask j is the AES-CTR stream that starts at the block nonce || j || 0, read as little-endian words.
Client j adds mask j. Under double masking it also subtracts mask j + 1. The lowest mask in any set
of uploads occurs only once, so no combination of them is bare, even one that mixes the two kinds.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from ..aes import Stream, openssl
from ..common import ConfigError
from ..encoding import PIECE, Picks, Pieces, Places, Ring, split

KEY_BYTES = 32
NONCE_BYTES = 8
_BLOCK = 16


def terms(slots: Iterable[int], double: bool) -> list[tuple[int, int]]:
    """The masks in the sum of these clients' uploads, each with its sign."""
    present = set(slots)
    if not double:
        return [(slot, 1) for slot in sorted(present)]
    # Neighbours' masks cancel, so only each run's two ends remain.
    following = {slot + 1 for slot in present}
    return [(index, 1 if index in present else -1) for index in sorted(present ^ following)]


def expected_masks(clients: int, dropout: float) -> tuple[float, float]:
    """The paper's Theorem 2: a client's masks in a round, under single and under double masking."""
    return clients * (1 - dropout) + 1, 2 * (-clients * dropout**2 + (clients - 1) * dropout + 2)


class Census(NamedTuple):
    """What decides how many masks a round takes."""

    clients: int
    values: int  # In all uploads together.
    neighbours: int  # Values whose place the next client has a value for too.

    @classmethod
    def dense(cls, slots: Sequence[int], count: int) -> "Census":
        pairs = len(set(slots) & {slot + 1 for slot in slots})
        return cls(len(slots), len(slots) * count, pairs * count)

    @classmethod
    def sparse(cls, picks: Picks) -> "Census":
        pairs = sum(int(np.count_nonzero(picks.among(slot, slot + 1))) for slot in picks.sets)
        return cls(len(picks.sets), picks.total, pairs)

    def masks(self, double: bool, survival: float = 1.0) -> float:
        """Words of mask that one client makes, to encrypt and then to decrypt.

        If each upload arrives with the chance `survival`, this is the expected number.
        """
        own, summed = self.values / self.clients, survival * self.values
        return 2 * (own + summed - survival**2 * self.neighbours) if double else own + summed

    def prefers_double(self, survival: float = 1.0) -> bool:
        return self.masks(True, survival) <= self.masks(False, survival)


class Pad:
    """One client's masks, made ahead. It gives them out once, and cannot be copied or saved."""

    def __init__(self, masks: "Masks", slot: int, ring: Ring) -> None:
        self._masks, self._slot = masks, slot
        words = np.zeros(ring.count, ring.word)
        for _ in masks.apply(split(words), terms([slot], masks.double), 1):
            pass
        self._words: NDArray[Any] | None = words

    def __reduce__(self) -> str:
        raise TypeError("Masks stay in the memory of the process that made them.")

    def spend(
        self, masks: "Masks", slot: int, ring: Ring
    ) -> tuple[NDArray[Any], list[tuple[int, int]]] | None:
        """The words and the masks that they hold, or None if they are spent or do not fit."""
        words, self._words, own = self._words, None, self._masks
        if words is None or (len(words), words.dtype) != (ring.count, ring.word):
            return None
        if (own.key, own.nonce, self._slot) != (masks.key, masks.nonce, slot):
            return None
        # A single mask is the first half of a double one.
        return (words, terms([slot], own.double)) if own.double <= masks.double else None


@dataclass(frozen=True)
class Masks:
    """The masks of one nonce. No client may encrypt two messages with the same one."""

    key: bytes = field(repr=False)
    nonce: bytes
    double: bool = True

    def __post_init__(self) -> None:
        if (len(self.key), len(self.nonce)) != (KEY_BYTES, NONCE_BYTES):
            raise ValueError(f"FLASHE takes a {KEY_BYTES}-byte key and a {NONCE_BYTES}-byte nonce.")

    def _seed(self, index: int) -> bytes:
        return self.key + self.nonce + index.to_bytes(4) + bytes(4)

    def stream(self, index: int) -> CipherContext:
        """One mask through OpenSSL, whatever the CPU."""
        return openssl(self._seed(index))

    def at(self, index: int, places: Places, word: np.dtype[Any]) -> NDArray[Any]:
        """The words of one mask at these places alone, from their own counter blocks."""
        aes = Cipher(algorithms.AES256(self.key), modes.ECB()).encryptor()
        lanes, words = _BLOCK // word.itemsize, np.empty(len(places), word)
        blocks = np.empty((min(len(places), PIECE), 2), ">u8")
        blocks[:, 0] = int.from_bytes(self.nonce)
        starts = np.arange(0, len(blocks) * lanes, lanes)
        for where, out in zip(split(places), split(words), strict=True):
            count = len(where)
            blocks[:count, 1] = (where >> (lanes.bit_length() - 1)) + (index << 32)
            stream = np.frombuffer(aes.update(blocks[:count].view(np.uint8).ravel().data), word)
            out[:] = stream[starts[:count] + (where & (lanes - 1))]
        return words

    def apply(
        self, pieces: Pieces, masks: Sequence[tuple[int, int]], direction: int
    ) -> Iterator[NDArray[Any]]:
        """Add (1) or remove (-1) these masks, each with its sign, in place."""
        streams = [(Stream(self._seed(index)), sign * direction) for index, sign in masks]
        for words in pieces:
            for stream, sign in streams:
                stream.add_to(words, sign)
            yield words

    def encrypt(self, values: Pieces, slot: int, ring: Ring, pad: Pad | None = None) -> bytes:
        """Mask and pack signed integers. Their arrays may be overwritten."""
        if ring.count * ring.word.itemsize > _BLOCK << 32:  # It would run into the next mask.
            raise ConfigError(
                f"A FLASHE mask is 64 GiB at most, too short for {ring.count:,} values."
            )
        pieces, masks = map(ring.words, values), terms([slot], self.double)
        if pad and (ready := pad.spend(self, slot, ring)):
            words, made = ready
            pieces = (np.add(x, y, out=x) for x, y in zip(pieces, split(words), strict=True))
            masks = [mask for mask in masks if mask not in made]
        return ring.pack(self.apply(pieces, masks, 1))

    def decrypt(self, payload: bytes, slots: Iterable[int], ring: Ring) -> Pieces:
        masks = terms(slots, self.double)
        return map(ring.centre, self.apply(ring.unpack(payload), masks, -1))

    def encrypt_at(self, values: Pieces, slot: int, places: Places, ring: Ring) -> bytes:
        """As `encrypt`, for a client that has values only at these places."""
        mask = self.at(slot, places, ring.word)
        if self.double:
            mask -= self.at(slot + 1, places, ring.word)
        return ring.pack(ring.words(x) + y for x, y in zip(values, split(mask), strict=True))

    def decrypt_at(self, payload: bytes, picks: Picks, ring: Ring) -> Pieces:
        """The sums at `picks.union`."""
        pieces, total = ring.unpack(payload), np.zeros(picks.universe, ring.word)
        for slot, places in picks.sets.items():
            starts = places[~picks.among(slot, slot - 1)] if self.double else places
            total[starts] += self.at(slot, starts, ring.word)
            if self.double:
                ends = places[~picks.among(slot, slot + 1)]
                total[ends] -= self.at(slot + 1, ends, ring.word)
        masks = split(total[picks.union])
        return (ring.centre(x - y) for x, y in zip(pieces, masks, strict=True))
