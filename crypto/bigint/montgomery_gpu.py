"""The engine's two operators on an NVIDIA GPU, through CuPy.

scripts/gpu-check loads this file where only NumPy and CuPy are installed.
"""

import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import compiles_for, find_devices, gpus_allowed

SOURCE = Path(__file__).with_name("montgomery.cu")
Rows = NDArray[np.uint32]
Words = NDArray[np.uint64]
Indices = NDArray[np.int64]

IFMA_BITS = 26  # Half of what AVX-512 IFMA multiplies. It suits roots of up to 35,000 bits.
_THREADS = 64
_TABLE_BYTES = 1 << 30  # For the tables of one launch of `powers`.


def has_ifma() -> bool:
    return compiles_for("avx512f", "avx512ifma")


def limb_layout(root_bits: int) -> tuple[int, int]:
    """The bits in a limb, and the limbs in a digit, on every device of this machine."""
    if has_ifma():
        return IFMA_BITS, 2 * -(-(root_bits + 4) // (2 * IFMA_BITS))
    # A column adds 3*limbs products of two limbs, and a carry, in 64 bits.
    return next(
        (bits, limbs)
        for bits in range(30, 0, -1)
        if 3 * (limbs := -(-(root_bits + 4) // bits)) + 1 <= 4 ** (32 - bits)
    )


class Reference:
    """The kernels' form of the integers modulo root**digits, in Python's own arithmetic."""

    def __init__(self, root: int, digits: int) -> None:
        self.root, self.modulus, self._digits = root, root**digits, digits
        self._bits, self._limbs = limb_layout(root.bit_length())
        self._radix = 1 << self._bits * self._limbs
        inverse = pow(-root, -1, 1 << self._bits)
        self.constants = np.array([*self._cut(root), inverse, self._bits], np.uint64)
        self.one = self.rows([1])

    def _cut(self, x: int) -> list[int]:
        return [x >> self._bits * i & (1 << self._bits) - 1 for i in range(self._limbs)]

    def rows(self, numbers: Sequence[int]) -> Rows:
        pairs = (divmod(x * self._radix % self.modulus, self.root) for x in numbers)
        rows = np.array([self._cut(a) + self._cut(-b % self.root) for b, a in pairs], np.uint32)
        return np.ascontiguousarray(rows[:, : self._digits * self._limbs])

    def numbers(self, rows: Rows) -> list[int]:
        def join(limbs: list[int]) -> int:
            return sum(limb << self._bits * i for i, limb in enumerate(limbs))

        inverse, cut = pow(self._radix, -1, self.modulus), self._limbs
        return [
            (join(row[:cut]) - join(row[cut:]) * self.root) * inverse % self.modulus
            for row in rows.tolist()
        ]


class MontgomeryGpu:
    """One device. The kernels are compiled, and checked, at the first use of each key length."""

    def __init__(self, cupy: Any, index: int = 0) -> None:
        self._cupy, self._index = cupy, index
        self._modules: dict[tuple[int, int, int], Any] = {}
        self.failed = False

    def products(
        self, modulus: Words, one: Rows, values: Rows, picks: Indices, sizes: Indices
    ) -> Rows:
        """What `_montgomery.products` returns."""
        # Groups of like size share a warp, so that few threads idle.
        order, out = np.argsort(sizes), np.empty((len(sizes), one.shape[1]), np.uint32)
        starts = (np.cumsum(sizes) - sizes)[order]
        out[order] = self._launch(
            "products", len(sizes), modulus, one, values, picks, starts, sizes[order]
        )
        return out

    def powers(self, modulus: Words, one: Rows, bases: Rows, digits: Rows, window: int) -> Rows:
        """What `_montgomery.powers` returns."""
        out, words = np.empty_like(bases), one.size << window
        most, shape = max(1, _TABLE_BYTES // (4 * words)), (digits.shape[1], window)
        for start in range(0, len(bases), most):
            part = slice(start, start + most)
            count, arguments = len(out[part]), (bases[part], digits[part], *map(np.uint64, shape))
            out[part] = self._launch("powers", count, modulus, one, *arguments, scratch=words)
        return out

    def prepare(self, root_bits: int, digits: int) -> None:
        """Compile and check now."""
        ring = Reference(2**root_bits - 1, digits)
        with self._cupy.cuda.Device(self._index):
            self._module(ring.constants, ring.one)

    def _launch(
        self, name: str, count: int, modulus: Words, one: Rows, *arguments: Any, scratch: int = 0
    ) -> Rows:
        cupy = self._cupy
        if not count:
            return one[:0]
        with cupy.cuda.Device(self._index):
            kernel = self._module(modulus, one).get_function(name)
            given = (np.uint64(count), modulus.astype(np.uint32), one, *arguments)
            sent = [cupy.asarray(np.ascontiguousarray(a)) if a.ndim else a for a in given]
            if scratch:
                sent.append(cupy.zeros(count * scratch, np.uint32))
            sent.append(cupy.zeros((count, one.shape[1]), np.uint32))
            kernel((-(-count // _THREADS),), (_THREADS,), tuple(sent))
            result = cupy.asnumpy(sent[-1])
            for array in sent:
                if array.ndim:
                    array.fill(0)  # CuPy's pool hands this memory on as it is.
        return result

    def _module(self, modulus: Words, one: Rows) -> Any:
        limbs, bits = len(modulus) - 2, int(modulus[-1])
        shape = limbs, bits, one.shape[1] // limbs
        if shape not in self._modules:
            options = tuple(map("-D{}={}".format, ("LIMBS", "BITS", "DIGITS"), shape))
            code = SOURCE.read_text(encoding="ascii")
            self._modules[shape] = self._cupy.RawModule(code=code, options=options)
            try:
                self._check(limbs * bits - 4, shape[2])
            except BaseException:
                del self._modules[shape]
                raise
        return self._modules[shape]

    def _check(self, root_bits: int, digits: int) -> None:
        draw = random.Random(root_bits)
        for root in (2**root_bits - 1, draw.getrandbits(root_bits) | 1 << root_bits - 1 | 1):
            if not agrees_with_python(self, Reference(root, digits), _THREADS + 6, 6, draw):
                raise RuntimeError("the kernel's results differ from Python's")


def agrees_with_python(
    device: Any, ring: Reference, count: int, places: int, draw: random.Random
) -> bool:
    """Whether both operators are right on edge cases and random numbers."""
    modulus = ring.modulus
    xs = [0, 1, modulus - 1, *(draw.randrange(modulus) for _ in range(count - 3))]
    exponents = [[draw.randrange(16) for _ in range(places)] for _ in xs]
    rows, sizes = ring.rows(xs), np.arange(count) % 4
    picks = np.array([draw.randrange(count) for _ in range(sizes.sum())])
    expected = [1] * count
    for group, pick in zip(np.repeat(np.arange(count), sizes), picks, strict=True):
        expected[group] = expected[group] * xs[pick] % modulus
    for x, exponent in zip(xs, exponents, strict=True):
        expected.append(pow(x, sum(d << 4 * i for i, d in enumerate(exponent)), modulus))
    products = device.products(ring.constants, ring.one, rows, picks, sizes)
    powers = device.powers(ring.constants, ring.one, rows, np.array(exponents, np.uint32), 4)
    return ring.numbers(np.concatenate([products, powers])) == expected


def find_gpus() -> list[MontgomeryGpu]:
    return _open_gpus() if gpus_allowed() else []


@cache
def _open_gpus() -> list[MontgomeryGpu]:
    cupy, count = find_devices()
    return [MontgomeryGpu(cupy, index) for index in range(count)]
