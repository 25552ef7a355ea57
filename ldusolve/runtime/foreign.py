"""Calls of C from compiled kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD = ir.IntType(64)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """A C function of some words, which returns an int or nothing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], place) for place in range(len(arguments))]
        function = ir.FunctionType(ir.IntType(32), [WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), emit
