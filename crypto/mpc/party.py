"""What a program sees of the party that runs it.

The dealer and the servers run the same program, so they draw randomness in the same order. Where
a server holds a share of a mask, the dealer holds the whole mask. The dealer has no data and
sees zeros for all that is opened, so no program may let data decide what it draws.
"""

import math
import secrets
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..aes import SEED_BYTES, Stream
from ..common import ConfigError, MessageError
from . import wide

Words = np.ndarray
T = TypeVar("T")


class Opening(NamedTuple):
    """A share that its party wants opened. The parties' shares add, or else they XOR."""

    share: Words
    xor: bool = False


# Each yield is one exchange between all the servers.
Program = Generator[list[Opening], list[Words], T]


def together(*programs: Program[Any]) -> Program[list[Any]]:
    """Run programs side by side, in as many exchanges as the longest needs."""
    results: list[Any] = [None] * len(programs)
    answers: dict[int, Any] = dict.fromkeys(range(len(programs)))
    while True:
        asked: list[Opening] = []
        places = {}
        for index, answer in answers.items():
            try:
                start = len(asked)
                asked += programs[index].send(answer)
                places[index] = slice(start, len(asked))
            except StopIteration as stop:
                results[index] = stop.value
        if not places:
            return results
        opened = yield asked
        answers = {index: opened[place] for index, place in places.items()}


class ShareParty:
    """A source of correlated randomness, in the shape of `like`."""

    dealer = False
    leader = False

    def public(self, value: Any) -> Any:
        """This party's share of a value that everyone knows."""
        return value if self.leader else np.uint64(0)

    def random(self, like: Words, *, xor: bool = False) -> Words:
        """A share of uniform words. It comes from seeds alone."""
        raise NotImplementedError

    def dealt(
        self, like: Words, value: Callable[[], Words], *, xor: bool = False, half: bool = False
    ) -> Words:
        """A share of `value()`, which the dealer alone calls. It costs one server a correction.

        With `half` the share holds modulo 2**32 only, at half the cost.
        """
        raise NotImplementedError

    def random_numbers(self, count: int) -> wide.Numbers:
        """As `random`, in the wide ring."""
        raise NotImplementedError

    def dealt_numbers(
        self, count: int, value: Callable[[], Iterable[int]], size: int = wide.BYTES
    ) -> wide.Numbers:
        """As `dealt`, in a ring of `size` bytes."""
        raise NotImplementedError

    def noise(self, count: int) -> Words:
        """Uniform words of the dealer's own, for use within a `value`."""
        raise NotImplementedError


def _numbers(raw: np.ndarray | memoryview, size: int) -> wide.Numbers:
    return np.array(wide.unpack(bytes(raw), len(raw) // size, size), object)


class DealerParty(ShareParty):
    """Replays every server's stream, and collects the last server's corrections."""

    dealer = True

    def __init__(self, seeds: Sequence[bytes]) -> None:
        self._streams = [Stream(seed) for seed in seeds]
        self._own = Stream(secrets.token_bytes(SEED_BYTES))
        self.corrections: list[Words] = []

    def random(self, like: Words, *, xor: bool = False) -> Words:
        total = self._streams[0].read(like.size)
        for stream in self._streams[1:]:
            (np.bitwise_xor if xor else np.add)(total, stream.read(like.size), total)
        return total.reshape(like.shape)

    def dealt(
        self, like: Words, value: Callable[[], Words], *, xor: bool = False, half: bool = False
    ) -> Words:
        whole = value()
        rest = np.broadcast_to(whole, like.shape).astype("<u4" if half else "<u8").ravel()
        for stream in self._streams[:-1]:
            (np.bitwise_xor if xor else np.subtract)(rest, stream.read(rest.size, rest.dtype), rest)
        self.corrections.append(rest)
        return whole

    def random_numbers(self, count: int) -> wide.Numbers:
        return _drawn(self._streams, count, wide.BYTES) % wide.RING

    def dealt_numbers(
        self, count: int, value: Callable[[], Iterable[int]], size: int = wide.BYTES
    ) -> wide.Numbers:
        whole = np.array(list(value()), object)
        rest = whole - _drawn(self._streams[:-1], count, size)
        self.corrections.append(np.frombuffer(wide.pack(rest, size), np.uint8))
        return whole

    def noise(self, count: int) -> Words:
        return self._own.read(count)


def _drawn(streams: Sequence[Stream], count: int, size: int) -> wide.Numbers:
    return np.sum([_numbers(stream.read(count * size, np.uint8), size) for stream in streams], 0)


class ServerParty(ShareParty):
    """Draws its shares from its seed, or from the corrections if it is the last server."""

    def __init__(self, seed: bytes, corrections: memoryview | None, *, leader: bool) -> None:
        self._stream, self._corrections, self.leader = Stream(seed), corrections, leader

    def random(self, like: Words, *, xor: bool = False) -> Words:
        return self._stream.read(like.size).reshape(like.shape)

    def dealt(
        self, like: Words, value: Callable[[], Words], *, xor: bool = False, half: bool = False
    ) -> Words:
        word = np.dtype("<u4" if half else "<u8")
        return np.frombuffer(self._take(like.size * word.itemsize), word).reshape(like.shape)

    def random_numbers(self, count: int) -> wide.Numbers:
        return _drawn([self._stream], count, wide.BYTES)

    def dealt_numbers(
        self, count: int, value: Callable[[], Iterable[int]], size: int = wide.BYTES
    ) -> wide.Numbers:
        return _numbers(self._take(count * size), size)

    def _take(self, size: int) -> memoryview:
        if self._corrections is None:
            return self._stream.read(size, np.uint8).data
        if len(self._corrections) < size:
            raise MessageError("The dealer's message is too short for this job.")
        taken, self._corrections = self._corrections[:size], self._corrections[size:]
        return taken


def word(value: int) -> np.uint64:
    """An integer of either sign as an element of the ring."""
    return np.uint64(value % (1 << 64))


def bits_for(value: float) -> int:
    """The least n with value <= 2**n. Unlike log2, it is the same on every machine."""
    mantissa, exponent = math.frexp(value)
    return exponent - (mantissa == 0.5)


def out_of_range(max_weight: float, span: int) -> ConfigError:
    return ConfigError(
        f"The clients' sample counts, or weights, must sum to between {max_weight / 2**span:g} "
        f"and {max_weight:g}. Set scheme.max_weight somewhat above their sum."
    )
