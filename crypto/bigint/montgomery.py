"""Kernels for arithmetic modulo N and modulo its square, on eight numbers at a time.

A number x is held as two digits with x*R = a - b*N (mod N**2), where R = 2**(bits*limbs) >= 16*N
and 0 <= a, b < 2*N. If Montgomery's reduction modulo N gives a*c + m*N = u*R, then

    (a - b*N) * (c - d*N) / R = u - N * (a*d + b*c + m) / R   (mod N**2),

so a product takes five half-size multiplications where the plain method takes eight, and a square
three and a half where it takes six. Limbs are narrow enough for a whole column of the product to
add up in 64 bits, so no carry is handled in an inner loop.

Modulo N a number is the digit a alone. Outside the kernels it is a row of uint32: the limbs of a,
then any of b. Inside, a register is as many rows of `work`, with one number in each column.

AVX-512 IFMA multiplies 52 bits, so where the CPU has it, limbs of 26 bits are joined in twos on the
way in. R stays the same, and so does every bit of the result.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import kernel
from .lanes import LANES, add, add_product, carry, load, lowest, splat, split_zero, store
from .montgomery_gpu import IFMA_BITS, has_ifma

Rows = NDArray[np.uint32]
Words = NDArray[np.uint64]
Indices = NDArray[np.int64]

# `modulus` holds the limbs of N, then -1/N modulo 2**bits, then bits.
_MODULUS = "uint64[::1]"
_WORK = "uint64[:, ::1]"
_ROWS = "uint32[:, ::1]"
_INDICES = "int64[::1]"
_IFMA = has_ifma()


@kernel(f"void({_ROWS}, int64, {_ROWS}, int64)")
def regroup(source: Rows, source_bits: int, target: Rows, target_bits: int) -> None:
    """Rewrite each row's little-endian digits in another power-of-two base."""
    mask = np.uint64((1 << target_bits) - 1)
    for row in range(len(source)):
        pending, held, taken = np.uint64(0), 0, 0
        for column in range(target.shape[1]):
            while held < target_bits and taken < source.shape[1]:
                pending |= np.uint64(source[row, taken]) << np.uint64(held)
                held += source_bits
                taken += 1
            target[row, column] = pending & mask
            pending >>= np.uint64(target_bits)
            held -= target_bits


@kernel(f"{_WORK}(int64)")
def _allocate(rows: int) -> Words:
    """Rows that each fill one cache line."""
    memory = np.zeros((rows + 1) * LANES, np.uint64)
    skip = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[skip : skip + rows * LANES].reshape(rows, LANES)


@kernel(None)
def _multiply_pairs(modulus: Words, work: Words, x: int, y: int, zero: Any) -> None:
    """Multiply the register at row x by that at row y. The one at row 0 holds the quotients m.

    `zero` is an empty sum, whose type chooses the instructions. With fewer sums in a loop, IFMA's
    products would wait for each other, and with more, AVX2 would run out of registers.
    """
    limbs = len(modulus) - 2
    inverse, bits = splat(modulus[limbs]), splat(modulus[limbs + 1])
    mask = splat((1 << np.int64(modulus[limbs + 1])) - 1)
    u = v = zero
    for column in range(2 * limbs):
        first = max(0, column - limbs + 1)
        ac = ad = zero
        if column < limbs:
            store(work, column, splat(0))
            store(work, limbs + column, splat(0))
        if x == y:
            # Terms (i, j) and (j, i) are taken together, and their equal parts counted twice.
            for i in range(first, (column + 1) >> 1):
                j = column - i
                ai, aj = load(work, x + i), load(work, x + j)
                ni, nj = splat(modulus[np.uint64(i)]), splat(modulus[np.uint64(j)])
                ac = add_product(ac, ai, aj)
                ad = add_product(ad, ai, load(work, x + limbs + j))
                u = add_product(u, load(work, i), nj)
                v = add_product(v, load(work, limbs + i), nj)
                ad = add_product(ad, aj, load(work, x + limbs + i))
                u = add_product(u, load(work, j), ni)
                v = add_product(v, load(work, limbs + j), ni)
            ac = add(ac, ac)
            if column & 1 == 0:
                i = column >> 1
                ai, ni = load(work, x + i), splat(modulus[np.uint64(i)])
                ac, ad = add_product(ac, ai, ai), add_product(ad, ai, load(work, x + limbs + i))
                u = add_product(u, load(work, i), ni)
                v = add_product(v, load(work, limbs + i), ni)
            ad = add(ad, ad)
        else:
            for i in range(first, column - first + 1):
                j = column - i
                a, c, n = load(work, x + i), load(work, y + j), splat(modulus[np.uint64(j)])
                ac = add_product(ac, a, c)
                ad = add_product(ad, a, load(work, y + limbs + j))
                u = add_product(u, load(work, i), n)
                v = add_product(v, load(work, limbs + i), n)
                ad = add_product(ad, load(work, x + limbs + i), c)
        u, v = add(u, ac), add(v, ad)
        if column < limbs:
            m = lowest(add_product(zero, lowest(u, mask), inverse), mask)
            u, v = add_product(u, m, splat(modulus[0])), add(v, m)
            k = lowest(add_product(zero, lowest(v, mask), inverse), mask)
            v = add_product(v, k, splat(modulus[0]))
            store(work, column, m)
            store(work, limbs + column, k)
        else:
            # No later column reads these limbs of x.
            store(work, x + column - limbs, lowest(u, mask))
            store(work, x + column, lowest(v, mask))
        u, v = carry(u, bits), carry(v, bits)


@kernel(None)
def _multiply_digits(modulus: Words, work: Words, x: int, y: int, zero: Any) -> None:
    """The same modulo N."""
    limbs = len(modulus) - 2
    bits, mask = splat(modulus[limbs + 1]), splat((1 << np.int64(modulus[limbs + 1])) - 1)
    u = zero
    for column in range(2 * limbs):
        first = max(0, column - limbs + 1)
        ac = mn = zero
        if column < limbs:
            store(work, column, splat(0))
        if x == y:
            for i in range(first, (column + 1) >> 1):
                j = column - i
                ac = add_product(ac, load(work, x + i), load(work, x + j))
                mn = add_product(mn, load(work, i), splat(modulus[np.uint64(j)]))
                u = add_product(u, load(work, j), splat(modulus[np.uint64(i)]))
            ac = add(ac, ac)
            if column & 1 == 0:
                i = column >> 1
                ac = add_product(ac, load(work, x + i), load(work, x + i))
                mn = add_product(mn, load(work, i), splat(modulus[np.uint64(i)]))
        else:
            for i in range(first, column - first + 1):
                ac = add_product(ac, load(work, x + i), load(work, y + column - i))
                mn = add_product(mn, load(work, i), splat(modulus[np.uint64(column - i)]))
        u = add(u, add(ac, mn))
        if column < limbs:
            m = lowest(add_product(zero, lowest(u, mask), splat(modulus[limbs])), mask)
            store(work, column, m)
            u = add_product(u, m, splat(modulus[0]))
        else:
            store(work, x + column - limbs, lowest(u, mask))
        u = carry(u, bits)


@kernel(None, inline="always")
def _multiply_into(modulus: Words, work: Words, width: int, x: int, y: int, zero: Any) -> None:
    if width == len(modulus) - 2:
        _multiply_digits(modulus, work, x, y, zero)
    else:
        _multiply_pairs(modulus, work, x, y, zero)


@kernel(f"void({_MODULUS}, {_WORK}, int64, int64, int64)")
def _multiply(modulus: Words, work: Words, width: int, x: int, y: int) -> None:
    if _IFMA:  # noqa: SIM102 - numba drops this branch only if its test is a constant.
        if modulus[-1] == 2 * IFMA_BITS:
            _multiply_into(modulus, work, width, x, y, split_zero())
            return
    _multiply_into(modulus, work, width, x, y, splat(0))


@kernel(f"Tuple(({_MODULUS}, int64))({_MODULUS}, int64)")
def _inner_form(modulus: Words, width: int) -> tuple[Words, int]:
    """The modulus and a register's rows, with the limbs joined in twos if IFMA can take them."""
    limbs = len(modulus) // 2 - 1
    if not _IFMA or modulus[-1] != IFMA_BITS or len(modulus) % 2:
        return modulus, width
    joined, inverse = np.empty(limbs + 2, np.uint64), modulus[-2]
    for i in range(limbs):
        joined[i] = modulus[2 * i] | modulus[2 * i + 1] << modulus[-1]
    joined[-2] = inverse * (np.uint64(2) + joined[0] * inverse)  # A step of Newton's method.
    joined[-1] = 2 * IFMA_BITS
    return joined, width // 2


@kernel(f"void({_WORK}, int64, int64, int64, {_ROWS}, int64)")
def _put(work: Words, register: int, width: int, lane: int, values: Rows, row: int) -> None:
    if width == values.shape[1]:
        for limb in range(width):
            work[np.uint64(register + limb), lane] = values[row, limb]
    else:
        for limb in range(width):
            lower, upper = values[row, np.uint64(2 * limb)], values[row, np.uint64(2 * limb + 1)]
            work[np.uint64(register + limb), lane] = lower | np.uint64(upper) << IFMA_BITS


@kernel(f"void({_WORK}, int64, int64, int64, {_ROWS}, int64)")
def _take(work: Words, register: int, width: int, lane: int, values: Rows, row: int) -> None:
    for limb in range(width):
        word = np.int64(work[np.uint64(register + limb), lane])
        if width == values.shape[1]:
            values[row, limb] = word
        else:
            values[row, 2 * limb] = word & (1 << IFMA_BITS) - 1
            values[row, 2 * limb + 1] = word >> IFMA_BITS


@kernel(f"{_ROWS}({_MODULUS}, {_ROWS}, {_ROWS}, {_INDICES}, {_INDICES})")
def products(modulus: Words, one: Rows, values: Rows, picks: Indices, sizes: Indices) -> Rows:
    """Cut `picks` into groups of `sizes`, and multiply the rows of `values` that each names."""
    modulus, width = _inner_form(modulus, values.shape[1])
    x, y = width, 2 * width
    work = _allocate(3 * width)
    out = np.empty((len(sizes), values.shape[1]), np.uint32)
    # Groups of like size run side by side, so that few lanes idle.
    starts = np.cumsum(sizes) - sizes
    order = np.argsort(sizes, kind="mergesort")
    for batch in range(0, len(sizes), LANES):
        lanes = min(LANES, len(sizes) - batch)
        for step in range(max(1, sizes[order[batch + lanes - 1]])):
            register = y if step else x
            for lane in range(lanes):
                group = order[batch + lane]
                if step < sizes[group]:
                    _put(work, register, width, lane, values, int(picks[starts[group] + step]))
                else:
                    _put(work, register, width, lane, one, 0)
            if step:
                _multiply(modulus, work, width, x, y)
        for lane in range(lanes):
            _take(work, x, width, lane, out, order[batch + lane])
    return out


@kernel(f"{_ROWS}({_MODULUS}, {_ROWS}, {_ROWS}, {_ROWS}, int64)")
def powers(modulus: Words, one: Rows, bases: Rows, digits: Rows, window: int) -> Rows:
    """Raise each base to its own exponent, given as little-endian digits of `window` bits."""
    modulus, width = _inner_form(modulus, bases.shape[1])
    x, y, table = width, 2 * width, 3 * width
    work = _allocate((3 + (1 << window)) * width)
    out = np.empty_like(bases)
    for batch in range(0, len(bases), LANES):
        lanes = min(LANES, len(bases) - batch)
        for lane in range(lanes):
            _put(work, table, width, lane, one, 0)
            _put(work, table + width, width, lane, bases, batch + lane)
        for entry in range(table + 2 * width, len(work), width):
            for limb in range(width):
                store(work, entry + limb, load(work, entry - width + limb))
            _multiply(modulus, work, width, entry, table + width)
        top = digits.shape[1] - 1
        for place in range(top, -1, -1):
            register = x if place == top else y
            for lane in range(lanes):
                entry = table + width * np.int64(digits[batch + lane, place])
                for limb in range(width):
                    work[np.uint64(register + limb), lane] = work[np.uint64(entry + limb), lane]
            if place < top:
                for _ in range(window):
                    _multiply(modulus, work, width, x, x)
                _multiply(modulus, work, width, x, y)
        for lane in range(lanes):
            _take(work, x, width, lane, out, batch + lane)
    return out
