"""Rubato's noise-free keystream, evaluated under BFV on an encrypted key.

BFV's plain modulus is Rubato's, so slots do the cipher's arithmetic exactly. In a ring of 16,384 a
ciphertext holds 256 blocks, at slot = half * 8192 + word * 128 + block. Rotating by 128 slots then
moves every block's words along by one, and rotating by 1024 moves the rows of its 8 x 8 state.
"""

import functools
from typing import Any

import numpy as np

from ..rlwe import Lattice, seal
from .evaluator import Evaluator, Steps
from .rubato import BLOCK_WORDS, MIX, STATE_WORDS, Words, round_constants

PRIMES = 6  # Of 60 bits, for a keystream that ends on one.

_WORD = np.arange(STATE_WORDS)


def to_slots(states: Words, ring: int) -> Words:
    """The slots for a ciphertext's states of 64 words, or for one state that all blocks share."""
    grid = np.broadcast_to(states, (ring // STATE_WORDS, STATE_WORDS))
    return grid.reshape(2, -1, STATE_WORDS).transpose(0, 2, 1).reshape(-1)


def to_states(slots: Words) -> Words:
    return slots.reshape(2, STATE_WORDS, -1).transpose(0, 2, 1).reshape(-1, STATE_WORDS)


def spread(values: Words, ring: int) -> Words:
    """Up to a ciphertext's worth of values, 60 to a state, with zeros elsewhere."""
    states = np.zeros((ring // STATE_WORDS, STATE_WORDS), np.int64)
    states[:, :BLOCK_WORDS].flat[: len(values)] = values
    return states


def encode_slots(slots: Words, lattice: Lattice) -> Any:
    plaintext = seal.Plaintext()
    _encoder(lattice).encode(slots.tolist(), plaintext)
    return plaintext


def decode_slots(plaintext: Any, lattice: Lattice) -> Words:
    """As signed words."""
    return np.fromiter(_encoder(lattice).decode_int64(plaintext), np.int64, lattice.ring)


def encode(states: Words, lattice: Lattice) -> Any:
    return encode_slots(to_slots(states, lattice.ring), lattice)


@functools.lru_cache(maxsize=4)
def _encoder(lattice: Lattice) -> Any:
    return seal.BatchEncoder(lattice.context)


def _steps(words: int, ring: int) -> Steps:
    """Each baby step moves every word this many places up."""
    return Steps(-words * ring // (2 * STATE_WORDS), 4)


def galois_elements(ring: int) -> list[int]:
    return [*_steps(1, ring).elements(ring), *_steps(8, ring).elements(ring)]


class Circuit:
    """Primes beyond `PRIMES` are left over at the end, for whatever follows."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._seal = evaluator, evaluator.seal
        self._ring, self._spare = evaluator.ring, len(evaluator.levels) - PRIMES
        self._words, self._rows = _steps(1, self._ring), _steps(8, self._ring)
        self._encode = functools.partial(encode, lattice=evaluator.lattice)
        self._start = self._encode(_WORD + 1)
        self._all_but_first = self._encode(np.minimum(_WORD, 1))
        self._scalars = [seal.Plaintext(f"{factor:X}") for factor in MIX]
        self._diagonals = functools.lru_cache(maxsize=6)(self._encode_diagonals)

    def keystream(self, encrypted_key: bytes, nonce: bytes, index: int, count: int) -> Any:
        """Ciphertext number `index` of a keystream, holding its first `count` words.

        All other slots are zero. Left alone they would show whoever decrypts the sum words of
        keystream with no noise on them.
        """
        key = self._evaluator.lattice.load_ciphertext(encrypted_key, "encrypted key")
        blocks, times = self._ring // STATE_WORDS, self._evaluator.times
        first, second, third = round_constants(nonce, range(index * blocks, (index + 1) * blocks))

        # Each step runs on the fewest primes that hold what is left of the noise budget, since
        # a rotation's cost grows with their square. Masks and products take 30 to 40 bits each.
        state = times(key, self._encode(first))
        self._seal.add_plain_inplace(state, self._start)
        state = self._mix_columns(self._mix_rows(state, 5))
        state, key = self._feistel(state, 4), self._lower(key, 4)
        self._seal.add_inplace(state, times(key, self._encode(second)))
        state = self._mix_columns(self._mix_rows(state, 3))
        state = self._lower(self._feistel(state, 3), 2)
        state = self._mix_rows(self._mix_columns(state), 2, count)
        if (third := third * spread(np.ones(count, np.int64), self._ring)).any():
            self._seal.add_inplace(state, times(self._lower(key, 2), self._encode(third)))
        return state

    def _feistel(self, state: Any, primes: int) -> Any:
        """Add to each word the square of the one before, and finish on `primes` primes."""
        squares = self._lower(self._evaluator.multiply(state, state), primes)
        squares = self._evaluator.rotate(squares, self._words.stride)
        squares = self._evaluator.times(squares, self._all_but_first)
        return self._evaluator.plus(self._lower(state, primes), squares)

    # Rotations go one way only, which halves the keys. So `_mix_rows` leaves the state one row
    # too far on, and `_mix_columns` one row short. They commute, and together give M X M^T.

    def _mix_columns(self, state: Any) -> Any:
        """A column wraps as the slots do, so this needs small factors and no masks."""
        evaluator = self._evaluator
        babies = evaluator.baby_steps(state, self._rows)
        far, near = (
            evaluator.dot(babies, [self._scalars[(-1 - giant - baby) % 8] for baby in range(4)])
            for giant in (4, 0)
        )
        return evaluator.plus(evaluator.rotate(far, self._rows.giant), near)

    def _mix_rows(self, state: Any, primes: int, count: int | None = None) -> Any:
        """A row does not wrap, so this takes 15 masked diagonals."""
        diagonals = self._diagonals(state.coeff_modulus_size(), count)
        return self._evaluator.transform(state, diagonals, self._words, primes + self._spare)

    def _encode_diagonals(self, primes: int, count: int | None) -> list[Any]:
        """The mask for each shift from 0 to 15 words, or None where it is all zero."""
        kept = 1 if count is None else spread(np.ones(count, np.int64), self._ring)
        diagonals = []
        for shift in range(16):
            source = _WORD % 8 + 8 - shift
            mask = MIX[-shift % 8] * ((source >= 0) & (source < 8)) * kept
            plaintext = None
            if mask.any():
                plaintext = self._encode(np.roll(mask, -(shift - shift % 4), axis=-1))
                self._seal.transform_to_ntt_inplace(plaintext, self._evaluator.levels[primes])
            diagonals.append(plaintext)
        return diagonals

    def _lower(self, ciphertext: Any, primes: int) -> Any:
        return self._evaluator.lower(ciphertext, primes + self._spare)
