"""The Skellam distribution, which is that of the difference of two Poisson variables.

Samples are drawn by rejection from a staircase above it, so each probability is right to about 13
digits, or to 2**-115 in the far tails. This does not run in constant time.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..committee import Prg
from ..common import kernel
from ..encoding import PIECE

_NARROW = 2.0**14  # Below this variance each integer has a step of its own.
_GUIDE = 12  # The bits of a draw that say where the search for its step starts.
_DRAW = 62


class _Staircase(NamedTuple):
    """Over the magnitudes, in steps of `width` integers."""

    width: int
    ends: NDArray[np.int64]  # The running sum of the steps' whole heights.
    guide: NDArray[np.int64]
    ceilings: NDArray[np.float64]  # The logarithm of each height, as a probability.
    floors: NDArray[np.float64]  # The share of each height that is under the whole curve.


@kernel("float64(float64, float64)")
def _log_chance(k: float, variance: float) -> float:
    """log(exp(-v) I_k(v)) by Debye's expansion, whose first missing term is under 0.12 / v**4."""
    r = math.hypot(k, variance)
    p = (k / r) ** 2
    third = (30375 - p * (369603 - p * (765765 - p * 425425))) / 414720
    series = ((3 - 5 * p) / 24 + ((81 - p * (462 - 385 * p)) / 1152 + third / r) / r) / r
    exponent = k * k / (r + variance) - k * math.asinh(k / variance)
    return exponent - math.log(2 * math.pi * r) / 2 + math.log1p(series)


@lru_cache(maxsize=8)
def _staircase(variance: float) -> _Staircase:
    deviation = math.sqrt(variance)
    width = 1 if variance < _NARROW else 1 << int(math.log2(deviation / 32))
    starts = np.arange(0, 14 * deviation + 48, width)  # The rest has a chance below 2**-128.
    if width == 1:
        from scipy.special import ive  # Slow to import, and seldom needed.

        highest = lowest = ive(starts, variance)
    else:
        highest, lowest = (
            np.exp([_log_chance(k, variance) for k in side])
            for side in (starts, starts + width - 1)
        )
    scale = 2.0**_DRAW * (1 - 2.0**-20) / highest.sum()
    heights = np.floor(highest * scale * (1 + 2.0**-30)) + 1
    ends = np.cumsum(heights.astype(np.int64))
    guide = np.searchsorted(ends, np.arange(1 << _GUIDE) << _DRAW - _GUIDE, "right")
    return _Staircase(width, ends, guide, np.log(heights / scale), lowest * scale / heights)


@kernel(
    "intp(int64[::1], float64, int64, int64[::1], int64[::1], float64[::1], float64[::1], "
    "int64[::1])"
)
def _accept(
    words: NDArray[np.int64],
    variance: float,
    width: int,
    ends: NDArray[np.int64],
    guide: NDArray[np.int64],
    ceilings: NDArray[np.float64],
    floors: NDArray[np.float64],
    samples: NDArray[np.int64],
) -> int:
    """Fill as many of the first samples as the words allow, three a try. Returns their number."""
    done = 0
    for at in range(0, len(words), 3):
        draw = words[at] & (1 << _DRAW) - 1
        if done == len(samples) or draw >= ends[-1]:
            continue
        step = guide[draw >> _DRAW - _GUIDE]
        while draw >= ends[step]:
            step += 1
        magnitude, sign = step * width + (words[at + 1] & width - 1), words[at + 1] >> 63 | 1
        if magnitude == 0 and sign < 0:
            continue
        coin = (words[at + 2] & (1 << 53) - 1) * 2.0**-53
        if coin < floors[step] or (
            width > 1 and coin < math.exp(_log_chance(magnitude, variance) - ceilings[step])
        ):
            samples[done] = sign * magnitude
            done += 1
    return done


def skellam(prg: Prg, variance: float, count: int) -> NDArray[np.int64]:
    """Samples with mean 0 and this variance."""
    staircase, samples, done = _staircase(variance), np.empty(count, np.int64), 0
    while done < count:
        words = prg.words(3 * min(count - done + 64, PIECE // 4), np.int64)
        done += _accept(words, variance, *staircase, samples[done:])
    return samples
