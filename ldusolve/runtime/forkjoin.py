"""Has the pool's threads call any compiled kernel through its address.

Threads run the very machine code that a serial call runs, so their results are the same
bit for bit. And a kernel is not compiled a second time, which `parallel=True` makes slow.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from .foreign import WORD
from .jit import kernel
from .pool import share_out
from .ties import require_convention

_TASK = ir.FunctionType(ir.VoidType(), [WORD] * 3)  # task(frame, first, last)
_LOOP = (types.int64,) * 6  # the arguments of `share_out`

_array_types: dict[tuple[Any, int, int], Any] = {}


def address_of(dispatcher: Any, *args: Any) -> int:
    """The machine code for arguments of these types, compiled now if need be."""
    return address_for(dispatcher, tuple(map(_type_of, args)))


def _type_of(value: Any) -> Any:
    """`numba.typeof` takes longer than many a kernel, so remember what it says of arrays."""
    if type(value) is not np.ndarray:
        return types.int64 if type(value) is int else numba.typeof(value)
    if (kind := (value.dtype, value.ndim, value.flags.num)) not in _array_types:
        _array_types[kind] = numba.typeof(value)
    return _array_types[kind]


@cache
def address_for(dispatcher: Any, signature: tuple[Any, ...]) -> int:
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def loop_address() -> int:
    return address_for(share_out, _LOOP)


def new_task(builder: Any) -> tuple[Any, Any]:
    """An empty function `task(frame, first, last)` for the loop, and the builder of its body."""
    task = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
    task.linkage = "internal"
    return task, ir.IRBuilder(task.append_basic_block())


def emit_loop(context: Any, builder: Any, loop: Any, board: Any, task: Any, *words: Any) -> None:
    """`words` are the task's frame, the threads, the pieces for each, and the count of items."""
    status = _call(context, builder, loop, _LOOP, [board, builder.ptrtoint(task, WORD), *words])
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)


def emit_keeping(builder: Any, has_failed: Any, exception: Any, slot: Any) -> None:
    """A thread cannot raise, so it leaves the exception in a word that its caller reads."""
    with builder.if_then(has_failed, likely=False):
        builder.store(exception, slot)


def emit_raising(context: Any, builder: Any, slot: Any) -> None:
    """Raise the exception that `slot` holds, if there is one, and clear it."""
    require_convention(context)
    exception = builder.load(slot)
    with builder.if_then(builder.icmp_unsigned("!=", exception, WORD(0)), likely=False):
        builder.store(WORD(0), slot)
        pointer = builder.inttoptr(exception, callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, pointer)
        context.call_conv.return_status_propagate(builder, status)


def _call(context: Any, builder: Any, address: Any, signature: Any, values: Any) -> Any:
    """Returns Numba's status."""
    function = context.call_conv.get_function_type(types.none, signature)
    pointer = builder.inttoptr(address, function.as_pointer())
    return context.call_conv.call_function(builder, pointer, types.none, signature, values)[0]


@intrinsic
def _fork(
    _: Any, loop: Any, board: Any, threads: Any, pieces: Any, count: Any, address: Any, args: Any
) -> Any:
    """Put the kernel and its arguments in a frame, and give the loop a task that unpacks it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        slot = cgutils.alloca_once_value(builder, WORD(0))
        packed = cgutils.make_anonymous_struct(builder, [*values[5:], slot])
        frame = cgutils.alloca_once_value(builder, packed)

        task, body = new_task(builder)
        loaded = body.load(body.inttoptr(task.args[0], frame.type))
        arguments = cgutils.unpack_tuple(body, body.extract_value(loaded, 1), len(args))
        kinds = (types.int64, types.int64, *args)
        callee = body.extract_value(loaded, 0)
        status = _call(context, body, callee, kinds, [*task.args[1:], *arguments])
        exception = body.ptrtoint(status.excinfoptr, WORD)
        emit_keeping(body, status.is_user_exc, exception, body.extract_value(loaded, 2))
        body.ret_void()

        emit_loop(context, builder, *values[:2], task, builder.ptrtoint(frame, WORD), *values[2:5])
        emit_raising(context, builder, slot)

    return types.void(*[types.int64] * 6, args), emit


@kernel
def run(
    loop: int, board: int, threads: int, pieces: int, count: int, address: int, args: Any
) -> None:
    """Call `kernel(first, last, *args)` on pieces of `range(count)`."""
    _fork(loop, board, threads, pieces, count, address, args)
