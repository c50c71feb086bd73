"""A vector of eight 64-bit lanes for numba kernels.

LLVM maps it onto what the processor has: one AVX-512 register, two of AVX2 or four of NEON. Its
own vectoriser does not find these loops, because they run across independent numbers.

A sum of products is one such vector. With AVX-512 IFMA it may be a split sum instead: two vectors,
for the lower and the upper 52 bits of the products. numba's cache does not watch this file.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from ..common import llvm

LANES = 8
_VECTOR = ir.VectorType(ir.IntType(64), LANES)


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(name=f"blindsum.Lanes{count}")
        self.count = count


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, llvm.vector_type(64, numba_type.count))


_lanes, _split = _Lanes(LANES), _Lanes(2 * LANES)
# `intrinsic` drops the first parameter, which a type checker cannot follow.
_intrinsic = cast(Callable[[Callable[..., Any]], Any], intrinsic)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of a C-ordered uint64 array with `LANES` columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _lanes), emit


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        blank = ir.Constant(_VECTOR, None)
        first = builder.insert_element(blank, arguments[0], ir.IntType(32)(0))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        return builder.shuffle_vector(first, blank, zeros)

    return _lanes(types.uint64), emit


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return instruction(builder, *arguments)

        return left(left, right), emit

    return _intrinsic(typer)


def _half(builder: Any, total: Any, index: int) -> Any:
    places = list(range(index * LANES, (index + 1) * LANES))
    return builder.shuffle_vector(total, total, llvm.vector_type(32, LANES)(places))


def _join(builder: Any, lower: Any, upper: Any) -> Any:
    places = list(range(2 * LANES))
    return builder.shuffle_vector(lower, upper, llvm.vector_type(32, 2 * LANES)(places))


def _add(builder: Any, total: Any, term: Any) -> Any:
    if term.type != total.type:
        term = _join(builder, term, _VECTOR(None))
    return builder.add(total, term)


def _carry(builder: Any, total: Any, bits: Any) -> Any:
    if total.type == _VECTOR:
        return builder.lshr(total, bits)
    rest = builder.add(builder.lshr(_half(builder, total, 0), bits), _half(builder, total, 1))
    return _join(builder, rest, _VECTOR(None))


add = _lanewise(_add)
carry = _lanewise(_carry)  # A sum without its lowest limb, of so many bits.


@_intrinsic
def split_zero(_: Any) -> Any:
    """An empty split sum."""
    return _split(), lambda *_: llvm.vector_type(64, 2 * LANES)(None)


@_intrinsic
def lowest(_: Any, total: Any, mask: Any) -> Any:
    """The lowest limb of a sum."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.and_(_half(builder, arguments[0], 0), arguments[1])

    return _lanes(total, _lanes), emit


@_intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """A sum plus the product of two limbs."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        before, *factors = arguments
        if total == _lanes:
            # The masks cost nothing: they select the 32 x 32 -> 64-bit instruction.
            low = _VECTOR([0xFFFFFFFF] * LANES)
            return builder.add(before, builder.mul(*(builder.and_(x, low) for x in factors)))
        names = (f"llvm.x86.avx512.vpmadd52{half}.uq.512" for half in "lh")
        halves = (
            llvm.call(builder, name, _half(builder, before, index), *factors)
            for index, name in enumerate(names)
        )
        return _join(builder, *halves)

    return total(total, _lanes, _lanes), emit
