"""Two ways to keep a running total of rows of ciphertexts. A bad row leaves either as it was."""

import math
import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import MessageError, kernel
from ..encoding import readable
from .seal_api import Lattice, save, seal

Part = bytes | memoryview
Words = NDArray[np.uint64]
# SEAL's header: its magic number, its own size and SEAL's version, the compression, and the length.
_HEADER = struct.Struct("<5sB2xQ")
_PLAIN, _ZSTD = 0, 2


def _zstd() -> Any:
    import pyarrow  # Slow to import, and the default parameters do without it.

    return pyarrow.Codec("zstd")


def _contents(part: Part, size: int) -> Part:
    """The `size` bytes that a SEAL object holds after its header."""
    if len(part) < _HEADER.size:
        raise MessageError("The upload is malformed: a ciphertext has no header.")
    (_, compression, length), body = _HEADER.unpack_from(part), memoryview(part)[_HEADER.size :]
    if compression == _ZSTD and length == len(part):
        try:
            return memoryview(_zstd().decompress(body, size)).cast("B")
        except OSError as error:
            raise MessageError(f"The upload is malformed: {error}.") from None
    if (compression, length, len(body)) != (_PLAIN, len(part), size):
        raise MessageError("The upload is malformed: a ciphertext has the wrong length.")
    return body


@cache
def _header_start() -> bytes:
    return save(seal.Plaintext())[:5]


def _header(compression: int, size: int) -> bytes:
    return _HEADER.pack(_header_start(), compression, _HEADER.size + size)


def _description(lattice: Lattice, scale: float) -> bytes:
    """What stands between the header of a fresh, unseeded ciphertext and its words."""
    shape, transformed = (2, lattice.ring, len(lattice.primes)), lattice.plain_modulus is None
    fields = struct.pack(
        "<4Q?3QdQ", *lattice.context.first_parms_id(), transformed, *shape, scale, 1
    )
    words = math.prod(shape)
    return fields + _header(_PLAIN, 8 + 8 * words) + words.to_bytes(8, "little")


@lru_cache(maxsize=8)
def _contents_size(lattice: Lattice) -> int:
    return len(_description(lattice, 1.0)) + 16 * len(lattice.primes) * lattice.ring


def uncompressed(part: bytes, lattice: Lattice) -> bytes:
    """An unseeded ciphertext in SEAL's format without compression, which the bindings lack."""
    size = _contents_size(lattice)
    return _header(_PLAIN, size) + _contents(part, size)


class SealTotal:
    """Adds through SEAL, which alone can grow a seed back into its half of a ciphertext."""

    def __init__(self, lattice: Lattice, scale: float) -> None:
        self._lattice, self._scale = lattice, scale
        self._evaluator = seal.Evaluator(lattice.context)
        self._total: list[Any] = []

    def add(self, parts: Sequence[Part]) -> None:
        terms = (self._lattice.load_ciphertext(part, "upload", scale=self._scale) for part in parts)
        self._total = list(map(self._plus, self._total, terms) if self._total else terms)

    def _plus(self, a: Any, b: Any) -> Any:
        total = seal.Ciphertext()
        try:
            self._evaluator.add(a, b, total)
        except RuntimeError as error:
            raise MessageError(f"The upload cannot be added: {error}.") from None
        return total

    def parts(self) -> list[Part]:
        return [save(ciphertext) for ciphertext in self._total]


@kernel(f"boolean(uint64[::1], {readable('uint64')}, uint64[::1], uint64)")
def _add_words(total: Words, term: Words, primes: Words, factor: int) -> bool:
    """Add a multiple of a ciphertext modulo 2**64, and tell whether its words are all in range."""
    ring, sound = len(total) // (2 * len(primes)), True
    for row in range(2 * len(primes)):
        sums, words, largest = total[row * ring :], term[row * ring :], np.uint64(0)
        for i in range(ring):
            sums[i] += factor * words[i]
            largest = max(largest, words[i])
        sound &= largest < primes[row % len(primes)]
    return bool(sound)


class WordTotal:
    """Adds the words of unseeded ciphertexts itself, which saves a file and three copies of each.

    It checks what SEAL would. Words are reduced only when one more addition could overflow.
    """

    def __init__(self, lattice: Lattice, scale: float, count: int, compressed: bool) -> None:
        self._compressed, self._size = compressed, _contents_size(lattice)
        self._primes, self._ring = np.array(lattice.primes, np.uint64), lattice.ring
        self._description, self._unreduced = _description(lattice, scale), 0
        # Each row ends in a ciphertext as SEAL would save it, placed so that its words are aligned.
        head = _header(_PLAIN, self._size) + self._description
        rows = np.zeros((count, -len(head) % 8 + _HEADER.size + self._size), np.uint8)
        self._saved = rows[:, -len(head) % 8 :]
        self._saved[:, : len(head)] = np.frombuffer(head, np.uint8)
        self._total = self._saved[:, len(head) :].view(np.uint64)

    def add(self, parts: Sequence[Part]) -> None:
        if (self._unreduced + 1) * int(self._primes.max()) >> 64:
            self._reduce()
        added = 0
        try:
            for total, part in zip(self._total, parts, strict=True):
                sound = _add_words(total, self._words(part), self._primes, 1)
                added += 1
                if not sound:
                    raise MessageError("The upload is malformed: a coefficient is out of range.")
                if self._is_bare(total):
                    raise MessageError("The upload cannot be added: the sum would be transparent.")
        except MessageError:
            for total, part in zip(self._total, parts[:added], strict=False):
                _add_words(total, self._words(part), self._primes, 2**64 - 1)
            raise
        self._unreduced += 1

    def _words(self, part: Part) -> Words:
        contents, start = _contents(part, self._size), len(self._description)
        words = np.frombuffer(contents, np.uint64, offset=start)
        if contents[:start] != self._description or self._is_bare(words):
            raise MessageError("The upload holds a ciphertext of the wrong size, level or scale.")
        return words

    def _is_bare(self, words: Words) -> bool:
        """Whether the half that hides the values is zero. Its last word nearly always tells."""
        if words[-1] % self._primes[-1]:
            return False
        return not (words.reshape(2, -1, self._ring)[1] % self._primes[:, None]).any()

    def _reduce(self) -> None:
        for row, prime in enumerate(np.tile(self._primes, 2)):
            self._total[:, row * self._ring : (row + 1) * self._ring] %= prime
        self._unreduced = 1

    def parts(self) -> list[Part]:
        """They last until the next addition."""
        self._reduce()
        if not self._compressed:
            return [saved.data for saved in self._saved]
        bodies = (_zstd().compress(saved[_HEADER.size :]) for saved in self._saved)
        return [b"".join([_header(_ZSTD, len(body)), body]) for body in bodies]
