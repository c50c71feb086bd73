"""Products modulo X**DEGREE + 1 and MODULUS, and the rounding of their coefficients.

Residues are whole numbers in float64, which fused multiply-adds multiply exactly, four at a time
under AVX2. A piece holds LANES polynomials side by side: place i is coefficient i // LANES of
polynomial i % LANES, so every butterfly runs along consecutive places with one root.
"""

from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import intrinsic, kernel
from ..encoding import PIECE, readable
from .parameters import DEGREE, MODULUS

LANES = PIECE // DEGREE
ROOT = pow(11, (MODULUS - 1) // (2 * DEGREE), MODULUS)  # Its order is 2 * DEGREE.
_Q = float(MODULUS)
# MODULUS is so near 2**50 that this is right to 72 bits, which makes `_reduce` exact.
_INVERSE = 1 / MODULUS
# Adding this rounds a float below 2**51 to a whole number, and leaves that in the low bits.
_SHIFT = 1.5 * 2**52
_SHIFT_BITS = np.float64(_SHIFT).view(np.uint64)

Floats = NDArray[np.float64]


@intrinsic
def _fma(_context: Any, x: Any, _y: Any, _z: Any) -> Any:
    """x * y + z, rounded once."""
    return x(x, x, x), lambda _, builder, __, terms: builder.fma(*terms)


@kernel(None, inline="always")
def _reduce(x: float) -> float:
    """The residue nearest zero."""
    return _fma(_fma(x, _INVERSE, _SHIFT) - _SHIFT, -_Q, x)


@kernel(None, inline="always")
def _times(x: float, y: float) -> float:
    """A residue of x * y within 3/4 of MODULUS, for a product below 1.9 * MODULUS**2."""
    high = x * y
    return _reduce(high) + _fma(x, y, -high)


@kernel(None, inline="always")
def _float(word: Any) -> float:
    """A word below 2**51 as a float. AVX2 has no instruction for it."""
    return np.uint64(word | _SHIFT_BITS).view(np.float64) - _SHIFT


@cache
def _roots(direction: int) -> Floats:
    """The powers of ROOT, or of its inverse, nearest zero and in bit-reversed order."""
    root, half = pow(ROOT, direction, MODULUS), MODULUS // 2
    powers = list(accumulate(range(1, DEGREE), lambda x, _: x * root % MODULUS, initial=1))
    order = np.arange(DEGREE).reshape((2,) * (DEGREE.bit_length() - 1)).T.ravel()
    return ((np.array(powers)[order] + half) % MODULUS - half).astype(np.float64)


@kernel("void(float64[::1], float64[::1], float64)")
def _forward(values: Floats, roots: Floats, scale: float) -> None:
    groups, span = 1, DEGREE // 2
    while span:
        for group in range(groups):
            for i in range(2 * group * span, (2 * group + 1) * span):
                low, high = values[i], _times(values[i + span], roots[groups + group])
                values[i], values[i + span] = _reduce(low + high), _reduce(low - high)
        groups, span = 2 * groups, span // 2
    for i in range(DEGREE):
        values[i] = _reduce(_times(values[i], scale))


def transform(coefficients: NDArray[Any]) -> Floats:
    """A polynomial's values over DEGREE, once for each lane: the factor that `multiply` takes."""
    values = coefficients.astype(np.float64)
    _forward(values, _roots(1), pow(DEGREE, -1, MODULUS))
    return np.repeat(values, LANES)


@kernel("void(uint64[::1], float64[::1], float64[::1], float64[::1])")
def _multiply(public: NDArray[np.uint64], factor: Floats, roots: Floats, out: Floats) -> None:
    for i in range(PIECE):
        out[i] = _times(_float(public[i]), factor[i])
    # Two levels of the inverse transform at a time. Every residue stays within 3/4 of MODULUS.
    groups, span = DEGREE // 4, LANES
    while groups:
        for group in range(groups):
            index = groups + group
            left, right, outer = roots[2 * index], roots[2 * index + 1], roots[index]
            # numba tests a signed index for being negative, which stops the vectoriser.
            start, step = np.uint64(4 * group * span), np.uint64(span)
            for place in range(step):
                i = start + np.uint64(place)
                j = i + step
                k = j + step
                m = k + step
                a, b, c, d = out[i], out[j], out[k], out[m]
                a, b, c, d = a + b, _times(a - b, left), c + d, _times(c - d, right)
                out[i], out[j] = _reduce(a + c), _reduce(b + d)
                out[k], out[m] = _times(a - c, outer), _times(b - d, outer)
        groups, span = groups // 4, span * 4
    last = roots[1]
    for i in range(PIECE // 2):
        a, b = out[i], out[i + PIECE // 2]
        out[i], out[i + PIECE // 2] = a + b, _times(a - b, last)


def multiply(public: NDArray[np.uint64], factor: Floats, out: Floats) -> None:
    """The coefficients, within 1.5 * MODULUS, of a polynomial times each of LANES others.

    `public` holds the others' values at the odd powers of ROOT, in bit-reversed order.
    """
    _multiply(public, factor, _roots(-1), out)


@kernel(
    [
        f"void(float64[::1], {readable(value)}, float64, int8[::1], int64, {word}[::1])"
        for value, word in (("int32", "uint32"), ("int64", "uint32"), ("int64", "uint64"))
    ],
)
def round_sum(
    product: Floats,
    values: NDArray[Any],
    step: float,
    errors: NDArray[np.int8],
    width: int,
    words: NDArray[Any],
) -> None:
    """Scale product + step * values + errors from MODULUS to 2**width, and round it.

    Bits above `width` are left as they fall.
    """
    scale = 2.0**width * _INVERSE
    for i in range(len(words)):
        residue = _reduce(product[i] + step * values[i] + errors[i])
        words[i] = np.float64(_fma(residue, scale, _SHIFT)).view(np.uint64)


@kernel(
    [f"float64[::1]({word}[::1], int64, float64[::1], float64)" for word in ("uint32", "uint64")],
)
def subtract(words: NDArray[Any], width: int, product: Floats, offset: float) -> Floats:
    """Scale words from 2**width to MODULUS, less the product, plus the offset, nearest zero."""
    scale, bits = _Q / 2.0**width, np.uint64((1 << width) - 1)
    rest = np.empty(len(words))
    for i in range(len(words)):
        rest[i] = _reduce(_fma(_float(words[i] & bits), scale, offset - product[i]))
    return rest
