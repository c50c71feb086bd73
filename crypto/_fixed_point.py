"""Clear arrays as Python integers at a binary scale: a value x is round(x * 2**scale)."""

from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError

Integers: TypeAlias = NDArray[np.object_]


def encode(values: ArrayLike, float_scale: int) -> tuple[Integers, int]:
    """The integers and their scale, which is 0 for integer types and `float_scale` for floats."""
    # Left to itself, NumPy would round the list [2**63, -1] to floats.
    array = np.asarray(values, None if isinstance(values, np.ndarray | np.generic) else object)
    kind, items = array.dtype.kind, array.ravel().tolist()
    if kind in "biu" or (kind == "O" and all(isinstance(x, Integral | np.bool_) for x in items)):
        return objects([int(x) for x in items], array.shape), 0
    if kind != "f" and not (kind == "O" and all(isinstance(x, Real) for x in items)):
        raise InputError("Paillier takes integers and floats, in an array of regular shape.")
    try:
        with np.errstate(over="ignore"):
            scaled = np.rint(np.ldexp(array.astype(np.float64).ravel(), float_scale))
        return objects([int(x) for x in scaled.tolist()], array.shape), float_scale
    except (OverflowError, ValueError):
        raise InputError("A value is NaN, infinite, or too large for fixed point.") from None


def decode(numbers: list[int], shape: tuple[int, ...], scale: int) -> NDArray[Any]:
    """float64 at a scale above 0. Otherwise int64, or Python integers if one would not fit."""
    try:
        if scale:
            unit = 1 << scale
            return np.array([x / unit for x in numbers], np.float64).reshape(shape)
        return np.array(numbers, np.int64).reshape(shape)
    except OverflowError:
        if scale:
            raise InputError("A result is too large for float64. Compute on integers.") from None
        return objects(numbers, shape)


def objects(items: list[Any], shape: tuple[int, ...]) -> NDArray[np.object_]:
    return np.fromiter(items, object, len(items)).reshape(shape)


def magnitude(integers: Integers) -> int:
    return max(map(abs, integers.ravel().tolist()), default=0)
