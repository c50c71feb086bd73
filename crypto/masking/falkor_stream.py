"""The sum of many AES-256-CTR streams on the CPU.

scripts/gpu-check loads this file where only NumPy and cryptography are installed.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import DTypeLike

from ..aes import SEED_BYTES as SEED_BYTES
from ..aes import Stream as Stream
from ..common import thread_count

_PIECE = 1 << 19  # Bytes: few enough to stay cached, so many that threads seldom meet at the GIL.
_GROUP = 32  # Streams that visit a piece of the sum before it leaves the cache.
_THREAD_BYTES = 1 << 22  # Less AES than this does not pay for starting a thread.


def sum_streams(
    seeds: Sequence[bytes], length: int, dtype: DTypeLike = np.uint64, threads: int | None = None
) -> np.ndarray:
    """The wrapping sum of the first `length` words of each seed's stream."""
    word = np.dtype(dtype).newbyteorder("<")
    worthwhile = len(seeds) * length * word.itemsize // _THREAD_BYTES
    threads = max(1, min(thread_count(threads), len(seeds), worthwhile))
    if threads == 1:
        return _sum(seeds, length, word)
    with ThreadPoolExecutor(threads) as pool:
        total, *rest = pool.map(lambda i: _sum(seeds[i::threads], length, word), range(threads))
    for part in rest:
        total += part
    return total


def _sum(seeds: Sequence[bytes], length: int, word: np.dtype) -> np.ndarray:
    total = np.zeros(length, word)
    step = _PIECE // word.itemsize
    for first in range(0, len(seeds), _GROUP):
        streams = [Stream(seed) for seed in seeds[first : first + _GROUP]]
        for start in range(0, length, step):
            piece = total[start : start + step]
            for stream in streams:
                stream.add_to(piece)
    return total
