"""How a model's tensors map to the numbers that get summed."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import InputError
from ...crypto.encoding import Floats, magnitudes, tensors

Arrays: TypeAlias = dict[str, NDArray[Any]]
# Integer tensors up to this size, such as BatchNorm's counter, are averaged exactly.
EXACT_SIZE = 1024
# Normalisation layers' statistics, as PyTorch, Keras, Flax and Paddle name them.
_STATISTIC = re.compile(
    r"(^|[./_])(running|moving)_(mean|var|variance)(:\d+)?$"
    r"|(^|[./])batch_stats[./].*\b(mean|var)$|\._(mean|variance)$"
)


class MisfitError(InputError):
    """A reply does not have the model's tensors."""


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    buffer: bool  # It takes the plain mean, whatever the optimiser.

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...], dtype: str, buffer: bool = False) -> "Tensor":
        return cls(
            name, shape, dtype, buffer or bool(_STATISTIC.search(name)) or "float" not in dtype
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def floating(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def variance(self) -> bool:
        return bool(_STATISTIC.search(self.name) and re.search(r"var(iance)?(:\d+)?$", self.name))

    @property
    def exact(self) -> bool:
        return not self.floating and self.size <= EXACT_SIZE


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
            found.append(Tensor.of(name, array.shape, array.dtype.name, name in buffers))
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
            raise MisfitError(f"tensor {odd[0]!r} is {'extra' if odd[0] in arrays else 'missing'}")
        for name, shape, _, _ in self.tensors:
            if arrays[name].shape != shape:
                raise MisfitError(f"tensor {name!r} has shape {arrays[name].shape}, not {shape}")
            if arrays[name].dtype.kind not in "biuf":
                raise MisfitError(f"tensor {name!r} has dtype {arrays[name].dtype}")

    def difference(
        self, new: Arrays, old: Arrays
    ) -> tuple[Floats, list[Fraction], NDArray[np.float64]]:
        """`new - old`, as the flat vector and the counts, with the vector's `magnitudes`."""
        self.check(new)
        for tensor in self.tensors:
            if not tensor.floating:
                _check_integers(new[tensor.name], tensor)
        values, largest = np.empty(self.count, self.dtype), np.empty(len(self.flat))
        with np.errstate(over="ignore", invalid="ignore"):
            for at, out in enumerate(tensors(values, self.sizes)):
                name = self.flat[at].name
                after, before = new[name].ravel(), old[name].ravel()
                np.subtract(after, before, out, dtype=out.dtype)
                (largest[at],) = magnitudes(out, [len(out)])
                if not np.isfinite(largest[at]):
                    # A constant, such as a causal mask, may hold anything.
                    out[(after == before) | (np.isnan(after) & np.isnan(before))] = 0
                    (largest[at],) = magnitudes(out, [len(out)])
                if not np.isfinite(largest[at]):
                    raise InputError(f"tensor {name!r} holds NaN or infinity")
        counts = [
            Fraction(after) - before
            for name, *_ in self.exact
            for after, before in zip(
                new[name].ravel().tolist(), old[name].ravel().tolist(), strict=True
            )
        ]
        return values, counts, largest

    def add(
        self, old: Arrays, values: Floats, counts: Sequence[Fraction], signed: bool = False
    ) -> Arrays:
        """The inverse of `difference`, rounded to each tensor's own dtype.

        Unless `signed`, a variance stops at 0.
        """
        new, remaining = {}, iter(counts)
        for tensor, step in zip(self.flat, tensors(values, self.sizes), strict=True):
            before = old[tensor.name].ravel()
            # Where nothing changed, the bits stay: a large integer would not survive a float.
            new[tensor.name] = _moved(before, step, tensor, signed) if step.any() else before
        for tensor in self.exact:
            low, high = _bounds(tensor)
            sums = [round(x + next(remaining)) for x in old[tensor.name].ravel().tolist()]
            new[tensor.name] = np.array([min(max(x, low), high) for x in sums], tensor.dtype)
        return {name: new[name].reshape(shape) for name, shape, _, _ in self.tensors}


def _bounds(tensor: Tensor) -> tuple[int, int]:
    if tensor.dtype == "bool":
        return 0, 1
    return np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max


def _check_integers(values: NDArray[Any], tensor: Tensor) -> None:
    if values.dtype == tensor.dtype or not values.size:
        return
    if not np.isfinite(values).all():
        raise InputError(f"tensor {tensor.name!r} holds NaN or infinity")
    low, high = _bounds(tensor)
    if (values % 1).any() or values.min().item() < low or values.max().item() > high:
        raise MisfitError(
            f"tensor {tensor.name!r} started as {tensor.dtype}, which cannot hold the "
            f"{values.dtype} values of the reply. Give initial_arrays the dtype of the replies"
        )


def _moved(before: NDArray[Any], step: Floats, tensor: Tensor, signed: bool) -> NDArray[Any]:
    """Rounding error must not wrap a value at its dtype's limit, or make a variance negative."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = before + step
        if not tensor.floating:
            low, high = _bounds(tensor)
            return np.clip(np.rint(values), low, np.nextafter(high + 1.0, 0)).astype(tensor.dtype)
        if tensor.variance and not signed:
            values = np.maximum(values, 0)
        narrow = values.astype(tensor.dtype, copy=False)
        if np.isfinite(magnitudes(values, [len(values)])[0]) and narrow is values:
            return narrow
        lost = ~np.isfinite(narrow) & np.isfinite(before)
        top, halves = np.finfo(tensor.dtype).max, before[lost] / 2.0 + step[lost] / 2.0
        if not (np.abs(halves) <= 0.55 * float(top)).all():
            raise InputError(
                f"the step takes tensor {tensor.name!r} beyond what {tensor.dtype} holds. Lower "
                "optimizer.eta, or the clients' learning rate"
            )
        narrow[lost] = np.copysign(top, halves)
        return narrow
