"""How a model's tensors map to the numbers that get summed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..crypto._codec import Floats, magnitudes, tensors
from ..crypto._errors import InputError

Arrays: TypeAlias = dict[str, NDArray[Any]]
# Integer tensors up to this size, such as BatchNorm's counter, are averaged exactly.
_EXACT_SIZE = 1024


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    buffer: bool  # It takes the plain mean, whatever the optimiser.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def floating(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def exact(self) -> bool:
        return not self.floating and self.size <= _EXACT_SIZE


@dataclass(frozen=True)
class Layout:
    """Most tensors join one flat vector of floats. Small integer ones become a list of counts."""

    tensors: tuple[Tensor, ...]

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]], buffers: Collection[str] = ()) -> "Layout":
        found = []
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
                raise InputError(f"Tensor {name!r} has dtype {array.dtype}: it cannot be averaged.")
            statistic = name.rpartition(".")[2] in ("running_mean", "running_var")
            buffer = statistic or name in buffers or array.dtype.kind != "f"
            found.append(Tensor(name, array.shape, array.dtype.name, buffer))
        return cls(tuple(found))

    @cached_property
    def flat(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if not tensor.exact]

    @cached_property
    def exact(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.exact]

    @cached_property
    def sizes(self) -> list[int]:
        return [tensor.size for tensor in self.flat]

    @property
    def count(self) -> int:
        return sum(self.sizes)

    @property
    def counters(self) -> int:
        return sum(tensor.size for tensor in self.exact)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of the flat vector."""
        narrow = all(tensor.dtype in ("float16", "float32") for tensor in self.flat)
        return np.dtype(np.float32 if narrow else np.float64)

    def buffer_mask(self) -> NDArray[np.bool_]:
        return np.repeat(np.array([tensor.buffer for tensor in self.flat], bool), self.sizes)

    def check(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if odd := sorted(set(arrays) ^ {tensor.name for tensor in self.tensors}):
            raise InputError(f"tensor {odd[0]!r} is {'extra' if odd[0] in arrays else 'missing'}")
        for name, shape, _, _ in self.tensors:
            if arrays[name].shape != shape:
                raise InputError(f"tensor {name!r} has shape {arrays[name].shape}, not {shape}")
            if arrays[name].dtype.kind not in "biuf":
                raise InputError(f"tensor {name!r} has dtype {arrays[name].dtype}")

    def difference(self, new: Arrays, old: Arrays) -> tuple[Floats, list[Fraction]]:
        """`new - old`, as the flat vector and the counts."""
        self.check(new)
        values = np.empty(self.count, self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for tensor, out in zip(self.flat, tensors(values, self.sizes), strict=True):
                np.subtract(
                    new[tensor.name].ravel(), old[tensor.name].ravel(), out, dtype=out.dtype
                )
        tops = dict(zip(self.flat, magnitudes(values, self.sizes), strict=True))
        for tensor in self.tensors:
            if not np.isfinite(new[tensor.name] if tensor.exact else tops[tensor]).all():
                raise InputError(f"tensor {tensor.name!r} holds NaN or infinity")
        counts = [
            Fraction(after) - before
            for name, *_ in self.exact
            for after, before in zip(
                new[name].ravel().tolist(), old[name].ravel().tolist(), strict=True
            )
        ]
        return values, counts

    def add(self, old: Arrays, values: Floats, counts: Sequence[Fraction]) -> Arrays:
        """The inverse of `difference`, rounded to each tensor's own dtype."""
        new, remaining = {}, iter(counts)
        for tensor, step in zip(self.flat, tensors(values, self.sizes), strict=True):
            before = old[tensor.name].ravel()
            # Where nothing changed, the bits stay: a large integer would not survive a float.
            new[tensor.name] = _narrow(before + step, tensor) if step.any() else before
        for tensor in self.exact:
            low, high = _bounds(tensor)
            sums = [round(x + next(remaining)) for x in old[tensor.name].ravel().tolist()]
            new[tensor.name] = np.array([min(max(x, low), high) for x in sums], tensor.dtype)
        return {name: new[name].reshape(shape) for name, shape, _, _ in self.tensors}


def _bounds(tensor: Tensor) -> tuple[int, int]:
    if tensor.dtype == "bool":
        return 0, 1
    return np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max


def _narrow(values: Floats, tensor: Tensor) -> NDArray[Any]:
    """Rounding error must not wrap a value at its dtype's limit, or make a variance negative."""
    if not tensor.floating:
        low, high = _bounds(tensor)
        return np.clip(np.rint(values), low, np.nextafter(high + 1.0, 0)).astype(tensor.dtype)
    if tensor.name.endswith("running_var"):
        values = np.maximum(values, 0)
    if values.dtype != tensor.dtype:
        top = np.finfo(tensor.dtype).max
        values = np.clip(values, -top, top).astype(tensor.dtype)
    return values
