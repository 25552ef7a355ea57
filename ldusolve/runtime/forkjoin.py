"""The machine code by which a kernel has the pool's threads call it.

Threads run the very machine code that a serial call runs, so their results are the same
bit for bit. And a kernel is not compiled a second time, which `parallel=True` makes slow.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils

from .foreign import WORD
from .ties import require_convention

LOOP = (types.int64,) * 6  # the arguments of `share_out`

_TASK = ir.FunctionType(ir.VoidType(), [WORD] * 3)  # task(frame, first, last)


def emit_keeping(builder: Any, status: Any, exception: Any, slot: Any) -> None:
    """A thread cannot raise, so it leaves the exception in a word that its caller reads."""
    with builder.if_then(builder.icmp_signed(">=", status, callconv.RETCODE_USEREXC), likely=False):
        builder.store(builder.load(builder.bitcast(exception, slot.type)), slot)


def emit_raising(context: Any, builder: Any, slot: Any) -> None:
    """Raise the exception that `slot` holds, if there is one, and clear it."""
    require_convention(context)
    exception = builder.load(slot)
    with builder.if_then(builder.icmp_unsigned("!=", exception, WORD(0)), likely=False):
        builder.store(WORD(0), slot)
        pointer = builder.inttoptr(exception, callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, pointer)
        context.call_conv.return_status_propagate(builder, status)


def emit_entry(context: Any, builder: Any) -> Any:
    """Fill a ranged kernel's function with its entry. Returns an empty one for its loop.

    A negative `first` asks it to share `range(last)` out. `-first` is then the address of four
    words: the pool's loop, its board, the threads, and the pieces for each.
    """
    entry = builder.function
    kernel = ir.Function(builder.module, entry.ftype, f"{entry.name}.items")
    kernel.linkage = "internal"
    kernel.attributes.add("noinline")
    first, count, *arguments = entry.args[2:]
    with builder.if_then(builder.icmp_signed("<", first, WORD(0)), likely=False):
        slot = cgutils.alloca_once_value(builder, WORD(0))
        packed = cgutils.make_anonymous_struct(builder, [slot, *arguments])
        frame = cgutils.alloca_once_value(builder, packed)

        task = ir.Function(builder.module, _TASK, f"{entry.name}.task")
        task.linkage = "internal"
        body = ir.IRBuilder(task.append_basic_block())
        loaded = body.load(body.inttoptr(task.args[0], frame.type))
        shared_slot, *passed = cgutils.unpack_tuple(body, loaded, 1 + len(arguments))
        result, exception = (cgutils.alloca_once(body, out.type.pointee) for out in kernel.args[:2])
        status = body.call(kernel, [result, exception, *task.args[1:], *passed])
        emit_keeping(body, status, exception, shared_slot)
        body.ret_void()

        plan = builder.inttoptr(builder.neg(first), ir.ArrayType(WORD, 4).as_pointer())
        loop, board, *division = cgutils.unpack_tuple(builder, builder.load(plan))
        addresses = (builder.ptrtoint(each, WORD) for each in (task, frame))
        _emit_loop(context, builder, loop, board, *addresses, *division, count)
        emit_raising(context, builder, slot)
        context.call_conv.return_native_none(builder)
    builder.ret(builder.call(kernel, entry.args))
    return kernel


def _emit_loop(context: Any, builder: Any, loop: Any, *words: Any) -> None:
    """A call of `share_out`, whose address is `loop`."""
    share_out = context.call_conv.get_function_type(types.none, LOOP).as_pointer()
    status, _ = context.call_conv.call_function(
        builder, builder.inttoptr(loop, share_out), types.none, LOOP, words
    )
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)
