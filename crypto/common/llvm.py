"""What intrinsics need to write LLVM's vector instructions. llvmlite loads only as they compile.

numba's cache does not watch this file, so clear `__pycache__` after changing what a function emits.
"""

from collections.abc import Sequence
from typing import Any


def integer_type(bits: int) -> Any:
    from llvmlite import ir

    return ir.IntType(bits)


def vector_type(bits: int, lanes: int) -> Any:
    from llvmlite import ir

    return ir.VectorType(ir.IntType(bits), lanes)


def vector_of(builder: Any, integers: Sequence[Any]) -> Any:
    vector = vector_type(integers[0].type.width, len(integers))(None)
    for lane, integer in enumerate(integers):
        vector = builder.insert_element(vector, integer, integer_type(32)(lane))
    return vector


def vector_at(builder: Any, data: Any, kind: Any, index: int) -> Any:
    """The address of one vector in an array of them."""
    return builder.gep(builder.bitcast(data, kind.as_pointer()), [integer_type(32)(index)])


def call(builder: Any, name: str, *arguments: Any) -> Any:
    """Call a function of LLVM's that returns the type of its first argument."""
    from llvmlite import ir
    from numba.core.cgutils import get_or_insert_function

    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)
