"""The mask for a long vector of signed integers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import ConfigError, InputError, check_whole
from ..encoding import PIECE, Pieces, Ring, split
from . import gaussian, residues, rlwe
from .ntt import Floats
from .parameters import MODULUS, MOST_CLIENTS, sent_bits
from .prg import Prg
from .rlwe import Plaintext, Secret


@dataclass(frozen=True)
class VectorMask:
    """Exact sums of up to `clients` vectors of `count` integers.

    Every value and every sum must fit `width` bits, sign included. Uploads add in `RingSum(ring)`.
    """

    width: int
    clients: int
    count: int
    ring: Ring = field(init=False, repr=False, compare=False)
    # A value is one multiple of `_step`. If the noise leaves no room for that, `_step` is 0 and
    # a value is two residues, modulo 2**_half and 2**_half - 1.
    _step: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_whole("clients", self.clients, 1, MOST_CLIENTS)
        check_whole("width", self.width, 1, 64)
        check_whole("count", self.count, 0, 1 << 40)
        for name in ("width", "clients", "count"):
            object.__setattr__(self, name, int(getattr(self, name)))
        step, length = MODULUS >> self._bits, self.count + self._checks
        if not (sent := sent_bits(step, self.clients)):
            step, length = 0, 2 * length
            sent = sent_bits(MODULUS >> self._half, self.clients)
        if not sent:
            half = max(bits for bits in range(33) if sent_bits(MODULUS >> bits, self.clients))
            raise ConfigError(
                f"The sums of {self.clients} clients can be {2 * half - 1} bits wide at most, "
                f"not {self.width}."
            )
        object.__setattr__(self, "ring", Ring(sent, length))
        object.__setattr__(self, "_step", step)

    @property
    def _bits(self) -> int:
        """The width, with room for the sum of the check values."""
        return max(self.width, self.clients.bit_length() + 1)

    @property
    def _checks(self) -> int:
        return -(-rlwe.CHECK_BITS // self._bits)

    @property
    def _half(self) -> int:
        return self._bits // 2 + 1

    @property
    def _label(self) -> str:
        return f"vector {self.width} {self.clients} {self.count}"

    def mask(self, pieces: Pieces, secret: Secret, seed: bytes) -> bytes:
        """One client's upload. All clients of a sum take the same public `seed`."""
        encode = self._multiples if self._step else self._residues
        plaintexts = encode(self._with_checks(pieces), Prg.fresh())
        return rlwe.encrypt(plaintexts, secret, seed, self._label, self.ring)

    def unmask(
        self, total: bytes, secret: NDArray[Any], seed: bytes, summands: int
    ) -> Iterator[NDArray[Any]]:
        """The pieces of the sum of `summands` uploads, given the sum of their secrets.

        If that is the wrong secret, the last piece raises `MessageError` instead.
        """
        rlwe.check_summands(summands, self.clients)
        noisy = rlwe.decrypt(total, secret, seed, self._label, self.ring, self._step / 2)
        decode = self._from_multiples if self._step else self._from_residues
        return self._without_checks(decode(noisy, Ring(self._bits, 0).signed), summands)

    def _from_multiples(self, noisy: Iterator[Floats], dtype: np.dtype[Any]) -> Pieces:
        for piece in noisy:
            piece /= self._step
            with np.errstate(invalid="ignore"):  # Under a wrong secret a value may not fit.
                sums = np.floor(piece, out=piece).astype(dtype)
            yield sums

    def _from_residues(self, noisy: Iterator[Floats], dtype: np.dtype[Any]) -> Pieces:
        moduli = self._moduli()

        def values(piece: Floats) -> NDArray[Any]:
            low, other = residues.decode(piece, moduli[: len(piece)]).reshape(-1, 2).T
            # 2**_half is 1 modulo the other modulus, so the residues differ by the high half.
            middle = moduli[1] // 2
            high = (other - low + middle) % moduli[1] - middle
            return ((high << self._half) + low).astype(dtype)

        halves = map(values, noisy)
        return (np.concatenate([first, *islice(halves, 1)]) for first in halves)

    def _without_checks(self, pieces: Pieces, summands: int) -> Iterator[NDArray[Any]]:
        pieces, early = iter(pieces), max(self.count - 1, 0) // PIECE
        yield from islice(pieces, early)
        last, checks = np.split(np.concatenate([*pieces]), [self.count - early * PIECE])
        rlwe.check_opened(checks, summands)
        yield from split(last)

    def _with_checks(self, pieces: Pieces) -> Iterator[NDArray[Any]]:
        dtype, limit = self.ring.signed if self._step else np.int64, 1 << self.width - 1
        left, last = self.count, np.empty(0, dtype)
        for piece in pieces:
            if piece.dtype.kind not in "iu" or piece.shape != (min(PIECE, left),):
                raise InputError(
                    f"Expected a piece of {min(PIECE, left)} integers, "
                    f"and got {piece.dtype} of shape {piece.shape}."
                )
            if not -limit <= int(piece.min(initial=0)) <= int(piece.max(initial=0)) < limit:
                raise InputError(f"A value does not fit {self.width} bits.")
            left -= len(piece)
            if len(piece) == PIECE:
                yield np.ascontiguousarray(piece, dtype)
            elif len(piece):
                last = piece.astype(dtype)
        if left:
            raise InputError(f"Expected {self.count} values, and got {self.count - left}.")
        yield from split(np.concatenate([last, np.ones(self._checks, dtype)]))

    def _multiples(self, pieces: Pieces, prg: Prg) -> Iterator[Plaintext]:
        # A whole step keeps the encoding linear, so the noise says nothing about any one value.
        return (Plaintext(piece, self._step, gaussian.sample(prg, len(piece))) for piece in pieces)

    def _residues(self, pieces: Pieces, prg: Prg) -> Iterator[Plaintext]:
        moduli = self._moduli()
        for twice in chain.from_iterable(split(np.repeat(piece, 2)) for piece in pieces):
            yield residues.encode(twice % moduli[: len(twice)], moduli[: len(twice)], prg)

    def _moduli(self) -> NDArray[np.int64]:
        return np.tile(np.array([2**self._half, 2**self._half - 1], np.int64), PIECE // 2)
