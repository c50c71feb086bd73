"""Times cases in turns, for the benchmarks and the papers' tables."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

_Cases = Mapping[str, Callable[[], object]]
_Clock = Callable[[], float]
_CACHED_BYTES = 1 << 17


def turns(
    cases: _Cases, repeats: int, warm_ups: int = 1, clock: _Clock | None = None
) -> dict[str, list[float]]:
    """The seconds of each case in each turn.

    A shared machine drifts within a minute, so the cases take turns and only their ratios carry
    over. The warm-up turns are not counted: they pay for caches and page faults.
    """
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    clock = clock or time.perf_counter
    gc.collect()
    for _ in range(warm_ups + repeats):
        for name, case in cases.items():
            start = clock()
            case()
            seconds[name].append(clock() - start)
    return {name: spent[warm_ups:] for name, spent in seconds.items()}


def interleave(
    cases: _Cases, repeats: int, warm_ups: int = 1, clock: _Clock | None = None
) -> dict[str, float]:
    """The median of each case's `turns`."""
    return {k: statistics.median(v) for k, v in turns(cases, repeats, warm_ups, clock).items()}


def zero_encrypter() -> Callable[[Any, int], None]:
    """OpenSSL at its best: the function runs an encryptor over so many bytes, all within cache."""
    zeros, buffer = memoryview(bytes(_CACHED_BYTES)), bytearray(_CACHED_BYTES + 16)

    def encrypt(encryptor: Any, size: int) -> None:
        for start in range(0, size, _CACHED_BYTES):
            encryptor.update_into(zeros[: size - start], buffer)

    return encrypt
