"""AES-256-CTR on VAES, which encrypts two blocks an instruction, fused with the masks' addition.

Use it only where `compiles_for(*FEATURES)`. The intrinsics stand beside their kernels because
numba's cache watches only a kernel's own file.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import intrinsic, kernel, llvm

FEATURES = ("aes", "avx2", "vaes")
_ROUNDS = 14
_REGISTERS = 8  # Enough independent blocks to hide the instruction's latency.
# A batch starts where the counter is a multiple of its blocks, so no counter carries within one.
_BLOCKS = 2 * _REGISTERS
_BATCH = 16 * _BLOCKS
# A state is the round keys, the halves of the batch's counter, and the bytes used of the batch.
_HIGH = 2 * (_ROUNDS + 1)
_LOW, _USED = _HIGH + 1, _HIGH + 2

State = NDArray[np.uint64]


def _round(builder: Any, name: str, blocks: Any, key: Any) -> Any:
    return llvm.call(builder, f"llvm.x86.aesni.{name}", blocks, key)


@intrinsic
def _sub_word(_context: Any, word: Any) -> Any:
    """SubWord. With the word in all four columns, the last round's ShiftRows changes nothing."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        block = builder.bitcast(
            llvm.vector_of(builder, [arguments[0]] * 4), llvm.vector_type(64, 2)
        )
        block = _round(builder, "aesenclast", block, block.type(None))
        return builder.trunc(builder.bitcast(block, llvm.integer_type(128)), llvm.integer_type(32))

    return word(word), build


def _encrypt_counters(builder: Any, keys: Any, high: Any, low: Any) -> list[Any]:
    def round_key(index: int) -> Any:
        key = builder.load(llvm.vector_at(builder, keys, llvm.vector_type(64, 2), index), align=8)
        return builder.shuffle_vector(key, key, llvm.vector_type(32, 4)([0, 1, 0, 1]))

    counter = llvm.vector_of(builder, [builder.bswap(high), builder.bswap(low)] * 2)
    first = builder.xor(counter, round_key(0))
    # The counters differ only in their last byte.
    steps = (first.type([0, i << 56, 0, i + 1 << 56]) for i in range(0, _BLOCKS, 2))
    pairs = [builder.xor(first, step) for step in steps]
    for index in range(1, _ROUNDS + 1):
        name, key = "aesenc.256" if index < _ROUNDS else "aesenclast.256", round_key(index)
        pairs = [_round(builder, name, pair, key) for pair in pairs]
    return pairs


@intrinsic
def _combine_batch(
    _context: Any, state: Any, high: Any, low: Any, words: Any, at: Any, sign: Any
) -> Any:
    """`_combine` for the one whole batch that starts at `words[at]`."""
    from numba import types

    lanes = llvm.vector_type(words.dtype.bitwidth, 256 // words.dtype.bitwidth)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        keys, high, low, target, at, sign = arguments
        keys = context.make_array(state)(context, builder, keys).data
        target = builder.gep(context.make_array(words)(context, builder, target).data, [at])
        masks = _encrypt_counters(builder, keys, high, low)
        operations = {0: lambda _, mask: mask, 1: builder.add, -1: builder.sub}
        for case, operation in operations.items():
            with builder.if_then(builder.icmp_signed("==", sign, sign.type(case))):
                for index, mask in enumerate(masks):
                    place = llvm.vector_at(builder, target, lanes, index)
                    result = operation(builder.load(place, align=1), builder.bitcast(mask, lanes))
                    builder.store(result, place, align=1)

    return types.void(state, types.uint64, types.uint64, words, types.intp, types.int64), build


@kernel("void(uint32[::1])", FEATURES)
def _expand(words: NDArray[np.uint32]) -> None:
    """FIPS 197's key expansion, from the first eight words."""
    for i in range(8, 4 * (_ROUNDS + 1)):
        word = words[i - 1]
        if i % 8 == 0:
            word = np.uint32(_sub_word(np.uint32(word >> 8 | word << 24)) ^ 1 << i // 8 - 1)
        elif i % 8 == 4:
            word = _sub_word(word)
        words[i] = words[i - 8] ^ word


@kernel([f"void(uint64[::1], uint{bits}[::1], int64)" for bits in (8, 32, 64)], FEATURES)
def _combine(state: State, words: NDArray[Any], sign: int) -> None:
    """Overwrite the words with the stream (0), add it (1) or subtract it (-1)."""
    size, whole = words.itemsize, _BATCH // words.itemsize
    high, low, used = state[_HIGH], state[_LOW], np.intp(state[_USED]) // size
    spare, done = np.zeros(whole, words.dtype), 0
    while done < len(words):
        count = min(whole - used, len(words) - done)
        if count == whole:
            _combine_batch(state, high, low, words, done, sign)
        else:
            for i in range(count):
                spare[used + i] = words[done + i]
            _combine_batch(state, high, low, spare, 0, sign)
            for i in range(count):
                words[done + i] = spare[used + i]
        done, used = done + count, used + count
        if used == whole:
            used, low = 0, low + np.uint64(_BLOCKS)
            high += np.uint64(low == 0)
    state[_HIGH], state[_LOW], state[_USED] = high, low, used * size


class Cipher:
    def __init__(self, seed: bytes) -> None:
        self._state = state = np.empty(_USED + 1, np.uint64)
        state[:4] = np.frombuffer(seed, np.uint64, 4)
        _expand(state.view(np.uint32))
        low, skipped = int.from_bytes(seed[40:]), seed[-1] % _BLOCKS
        state[_HIGH], state[_LOW] = int.from_bytes(seed[32:40]), low - skipped
        state[_USED] = 16 * skipped

    def fill(self, raw: NDArray[np.uint8]) -> None:
        _combine(self._state, raw, 0)

    def add(self, words: NDArray[Any], sign: int) -> None:
        if self._state.item(_USED) % words.itemsize == 0:
            _combine(self._state, words, 1 if sign > 0 else -1)
        else:  # After a read of narrower words, these would straddle the batches.
            mask = np.empty_like(words)
            self.fill(mask.view(np.uint8))
            words += mask if sign > 0 else -mask
