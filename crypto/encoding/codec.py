"""From floats to integers and back: clipping, scaling and stochastic rounding, tensor by tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import kernel
from .packing import PIECE, Pieces, readable

Floats = NDArray[np.floating[Any]]
# Steps are this much too long, so that no floating-point error can push a value past its level.
MARGIN = 1 + 2.0**-20
_STRIDE = 0x9E3779B1


@kernel(None, inline="always")
def _rounded(value: float, position: np.uint32, key: int) -> float:
    """A hash of the position stands in for a generator, whose state would serialise the loop."""
    word = np.uint32
    noise = word(position ^ np.right_shift(position, word(16)) ^ key)
    noise = np.multiply(noise, word(0x7FEB352D))
    noise = np.multiply(word(noise ^ np.right_shift(noise, word(15))), word(0x846CA68B))
    return np.floor(value + np.float64(np.int32(np.right_shift(noise, word(8)))) * 2.0**-24)


@kernel(
    [
        f"int64({readable(source)}, float64, float64, uint32, uint32, boolean, {target}[::1])"
        for source in ("float32", "float64")
        for target in ("int32", "int64")
    ]
)
def _round(
    values: Floats,
    limit: float,
    scale: float,
    counter: int,
    key: int,
    clipping: bool,
    out: NDArray[Any],
) -> int:
    """Unless `clipping` is expected, a faster loop comes first. It only looks for the need."""
    word, integer, real = np.uint32, out.dtype.type, values.dtype.type
    if not clipping:
        position, most, beyond = word(counter * word(_STRIDE)), real(limit), False
        if most > limit:
            most = np.nextafter(most, real(0))
        for i in range(len(values)):
            beyond |= not abs(values[i]) <= most
            out[i] = integer(_rounded(np.float64(values[i]) * scale, position, key))
            position = np.add(position, word(_STRIDE))
        if not beyond:
            return 0
    position, clipped = word(counter * word(_STRIDE)), 0
    for i in range(len(values)):
        value = np.float64(values[i])
        kept = min(max(value, -limit), limit)
        clipped += kept != value
        out[i] = integer(_rounded(kept * scale, position, key))
        position = np.add(position, word(_STRIDE))
    return int(clipped)


@kernel(
    [
        f"void({readable(source)}, float64, {target}[::1])"
        for source in ("int32", "int64", "float64")
        for target in ("float32", "float64")
    ]
)
def _scale(values: NDArray[Any], factor: float, out: Floats) -> None:
    top = np.float64(np.finfo(out.dtype).max)  # Rounding must not take a mean to infinity.
    for i in range(len(values)):
        out[i] = min(max(values[i] * factor, -top), top)


@kernel([f"{word}({readable(word)})" for word in ("uint32", "uint64")])
def _largest(patterns: NDArray[Any]) -> int:
    """Without its sign, a float's bit pattern orders as its magnitude does, with NaN on top."""
    word = patterns.dtype.type
    unsigned, top = word(np.iinfo(patterns.dtype).max >> 1), word(0)
    for i in range(len(patterns)):
        top = max(top, word(patterns[i] & unsigned))
    return top


def tensors(values: NDArray[Any], sizes: Sequence[int]) -> list[NDArray[Any]]:
    """Views of a flat vector, one for each tensor."""
    return np.split(values, np.cumsum(sizes, dtype=np.int64))[:-1]


def magnitudes(values: Floats, sizes: Sequence[int]) -> NDArray[np.float64]:
    """The largest absolute value in each tensor, or NaN where it holds one."""
    patterns = values.view(f"u{values.itemsize}")
    tops = np.array([_largest(part) for part in tensors(patterns, sizes)], patterns.dtype)
    return tops.view(values.dtype).astype(np.float64)


@dataclass(frozen=True)
class QuantizationGrid:
    """The values that integers stand for: multiples of one step for each tensor."""

    sizes: Sequence[int]
    steps: NDArray[np.float64]

    @classmethod
    def spanning(
        cls, sizes: Sequence[int], tensor_ranges: NDArray[np.float64], levels: int
    ) -> "QuantizationGrid":
        """The finest grid on which each tensor's range is under `levels` steps."""
        return cls(sizes, tensor_ranges * (MARGIN / levels))

    def runs(self) -> Iterator[list[tuple[int, int, slice]]]:
        """For each piece, its runs: the tensor, the offset in it, and the place in the piece."""
        piece: list[tuple[int, int, slice]] = []
        filled = 0
        for tensor, size in enumerate(self.sizes):
            offset = 0
            while offset < size:
                count = min(size - offset, PIECE - filled)
                piece.append((tensor, offset, slice(filled, filled + count)))
                offset, filled = offset + count, filled + count
                if filled == PIECE:
                    yield piece
                    piece, filled = [], 0
        if piece:
            yield piece

    def decode(self, sums: Pieces, weight: float, dtype: np.dtype[Any]) -> Floats:
        """The mean, given the sums of weighted values and the sum of the weights."""
        mean = np.empty(sum(self.sizes), dtype)
        for index, (runs, piece) in enumerate(zip(self.runs(), sums, strict=True)):
            out = mean[index * PIECE : (index + 1) * PIECE]
            if len(piece) != len(out):
                raise ValueError(f"Expected a piece of {len(out)} values, and got {len(piece)}.")
            for tensor, _, place in runs:
                _scale(piece[place], self.steps[tensor] / weight, out[place])
        return mean


@dataclass
class EncodedUpdate:
    """The pieces of `weight * values`, clipped to `limits` first and rounded without bias.

    The rounding depends on `seed` and on the position within a tensor, not on the tensor, so tied
    weights stay equal. `clipped` is complete once the pieces have been read.
    """

    values: Floats
    weight: float
    limits: NDArray[np.float64]
    quantization: QuantizationGrid
    seed: Sequence[int]
    dtype: np.dtype[Any]
    clipped: int = 0

    def __repr__(self) -> str:
        return f"EncodedUpdate({len(self.values)} values)"

    def __iter__(self) -> Iterator[NDArray[Any]]:
        counter, key = map(int, np.random.SeedSequence(self.seed).generate_state(2))
        steps = self.quantization.steps
        scales = np.divide(self.weight, steps, out=np.zeros_like(steps), where=steps > 0).tolist()
        limits = self.limits.tolist()
        self.clipped = 0
        for index, runs in enumerate(self.quantization.runs()):
            values = self.values[index * PIECE : (index + 1) * PIECE]
            out = np.empty(len(values), self.dtype)
            for tensor, offset, place in runs:
                start, clipping = (counter + offset) % 2**32, self.clipped > 0
                self.clipped += _round(
                    values[place], limits[tensor], scales[tensor], start, key, clipping, out[place]
                )
            yield out
