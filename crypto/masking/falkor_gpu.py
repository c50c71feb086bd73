"""The sum of many AES-256-CTR streams on an NVIDIA GPU, through CuPy.

scripts/gpu-check loads this file where only NumPy, CuPy and cryptography are installed.
"""

import hashlib
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..common import find_devices, gpus_allowed, warn_of_failure
from .falkor_stream import SEED_BYTES, sum_streams

SOURCE = Path(__file__).with_name("falkor.cu")

_THREADS = 512
_BATCH_BLOCKS = 1 << 24  # AES blocks in a launch. The host derives the next seeds meanwhile.
_SCHEDULE_WORDS = 64


def _round_table() -> np.ndarray:
    """SubBytes and MixColumns for each byte, from their definitions in FIPS 197."""

    def double(x: int) -> int:
        return x << 1 ^ (0x11B if x & 0x80 else 0)

    powers = [1]  # Of 3, which generates the field's units.
    while len(powers) < 255:
        powers.append(powers[-1] ^ double(powers[-1]))
    inverses = {0: 0} | {x: powers[-i] for i, x in enumerate(powers)}
    table = []
    for byte in range(256):
        x = inverses[byte]
        x ^= x << 1 ^ x << 2 ^ x << 3 ^ x << 4
        s = (x ^ x >> 8 ^ 0x63) & 0xFF
        table.append(double(s) | s << 8 | s << 16 | (double(s) ^ s) << 24)
    return np.array(table, np.uint32)


class StreamGpu:
    """The kernels, compiled for CuPy's current device and checked against OpenSSL."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._module = cupy.RawModule(code=SOURCE.read_text(encoding="ascii"))
        self._table = cupy.asarray(_round_table())
        self._processors = cupy.cuda.Device().attributes["MultiProcessorCount"]
        self._check()

    def sum_streams(
        self,
        seeds: Iterable[bytes],
        length: int,
        dtype: DTypeLike = np.uint64,
        *,
        bytewise: bool = False,
    ) -> np.ndarray:
        """What `falkor_stream.sum_streams` returns. `bytewise` is a baseline, for 64-bit words."""
        cupy, width = self._cupy, np.dtype(dtype).itemsize
        expand = self._module.get_function("expand_keys")
        add = self._module.get_function(f"add_streams_{'bytewise' if bytewise else 8 * width}")
        blocks = -(-length * width // 16)
        columns, batch = -(-blocks // _THREADS), min(max(_BATCH_BLOCKS // blocks, 32), 1 << 14)
        total = cupy.zeros(blocks * 16 // width, dtype)
        schedules = cupy.zeros(batch * _SCHEDULE_WORDS, np.uint32)
        seeds = iter(seeds)
        while raw := b"".join(islice(seeds, batch)):
            count = len(raw) // SEED_BYTES
            keys, streams = cupy.asarray(np.frombuffer(raw, np.uint32)), np.uint32(count)
            expand((-(-count // 64),), (64,), (self._table, keys, streams, schedules))
            # Enough slices to fill the device, each long enough to pay for loading the table.
            slices = max(1, min(16 * self._processors // columns, count // 8))
            arguments = (self._table, schedules, streams, np.uint64(blocks), total)
            add((columns, slices), (_THREADS,), arguments)
            keys.fill(0)  # CuPy's pool hands this memory on as it is.
        schedules.fill(0)
        return cupy.asnumpy(total)[:length]

    def _check(self) -> None:
        seeds = [hashlib.sha384(bytes([i])).digest() for i in range(70)]
        for i, bits in enumerate((32, 64, 96, 128)):
            seeds[i] = seeds[i][:32] + (2**bits - 5).to_bytes(16, "big")
        for dtype in (np.uint32, np.uint64):
            found, expected = self.sum_streams(seeds, 2051, dtype), sum_streams(seeds, 2051, dtype)
            if not np.array_equal(found, expected):
                raise RuntimeError("the kernel's sum differs from OpenSSL's")


def find_gpu() -> StreamGpu | None:
    """The GPU, if there is one that works. The first call compiles, so call it before timing."""
    return _open_gpu() if gpus_allowed() else None


@cache
def _open_gpu() -> StreamGpu | None:
    cupy, count = find_devices()
    if not count:
        return None
    try:
        return StreamGpu(cupy)
    except Exception as error:  # CuPy's errors have no common base.
        warn_of_fallback(error)
        return None


def warn_of_fallback(error: Exception) -> None:
    warn_of_failure("Falkor sums masks", error)
