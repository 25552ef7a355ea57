"""Eight floats that Numba keeps in SIMD registers.

LLVM vectorises neither a sparse row product nor an ordered sum by itself. With these
the kernels state the lanes themselves, so results do not depend on the instruction set.

Numba's cache does not watch this file: after editing it, delete `__pycache__`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
AHEAD = 256  # elements to prefetch by; hardware prefetchers stop at every page
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class _Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _vector_at(builder: Any, address: Any, element: Any) -> Any:
    return builder.bitcast(address, ir.VectorType(element, LANES).as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Turn a number, or lanes of either precision, into lanes of type `target`."""
    if not isinstance(source, _Lanes):
        return _splat(builder, context.cast(builder, value, source, target.dtype))
    if source == target:
        return value
    widen = source.dtype.bitwidth < target.dtype.bitwidth
    return (builder.fpext if widen else builder.fptrunc)(value, context.get_value_type(target))


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """`value`, a number or lanes, as lanes of `array`'s precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, signature.return_type)

    return _Lanes(array.dtype)(array, value), emit


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array[start:start + LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args)
        element = context.get_value_type(array.dtype)
        return builder.load(_vector_at(builder, address, element), align=4)

    return _Lanes(array.dtype)(array, types.uint64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """`array[start:start + LANES] = lanes`. Returns the lanes as they were stored."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1])
        value = _convert(context, builder, args[2], lanes, signature.return_type)
        builder.store(value, _vector_at(builder, address, value.type.element), align=4)
        return value

    return _Lanes(array.dtype)(array, types.uint64, lanes), emit


def _gather(context: Any, builder: Any, signature: Any, args: Any, mask: int) -> Any:
    # Lane by lane, because x86's gather instruction is slower on many processors. Loads are the
    # limit, so each fetches two indices.
    first = _address(context, builder, signature.args[1], args[1], args[2])
    pairs = builder.bitcast(first, _INT64.as_pointer())
    base = context.make_array(signature.args[0])(context, builder, args[0]).data
    result = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
    for lane in range(LANES):
        pair = builder.load(builder.gep(pairs, [_INT32(lane // 2)]), align=4)
        index = builder.and_(builder.lshr(pair, _INT64(32 * (lane % 2))), _INT64(mask))
        value = builder.load(builder.gep(base, [index]))
        result = builder.insert_element(result, value, _INT32(lane))
    return result


@intrinsic
def gather(_: Any, array: Any, indices: Any, start: Any) -> Any:
    """`array[indices[start:start + LANES]]`, for 32-bit unsigned indices."""
    return _Lanes(array.dtype)(array, indices, types.uint64), partial(_gather, mask=2**32 - 1)


@intrinsic
def gather_signed(_: Any, array: Any, indices: Any, start: Any) -> Any:
    """The same, but an index's top bit only says to negate its value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _gather(context, builder, signature, args, mask=2**31 - 1)
        address = _address(context, builder, indices, args[1], args[2])
        marks = builder.load(_vector_at(builder, address, _INT32), align=4)
        negated = builder.icmp_signed("<", marks, ir.Constant(marks.type, None))
        return builder.select(negated, builder.fneg(values), values)

    return _Lanes(array.dtype)(array, indices, types.uint64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of `array[index]`. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep, data])

    return types.void(array, types.uint64), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, in ascending order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.extract_element(args[0], _INT32(0))
        for lane in range(1, LANES):
            result = builder.fadd(result, builder.extract_element(args[0], _INT32(lane)))
        return result

    return lanes.dtype(lanes), emit


@intrinsic
def pick(_: Any, lanes: Any, lane: Any) -> Any:
    """One lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return lanes.dtype(lanes, types.int64), emit


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    """The absolute value of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fabs.v{LANES}f{lanes.dtype.bitwidth}", args[0].type, args)

    return lanes(lanes), emit


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """The larger of each pair of lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, left), emit


@intrinsic
def where(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the lanes whose flag is not zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_set = builder.fcmp_ordered("!=", args[0], ir.Constant(args[0].type, None))
        return builder.select(is_set, args[1], args[2])

    return chosen(flags, chosen, chosen), emit


@intrinsic
def scratch(_: Any, array: Any, size: Any) -> Any:
    """Zeros of `array`'s precision on the stack, for `load` and `store`. `size` is a constant."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_value_type(array.dtype)
        memory = cgutils.alloca_once(builder, ir.ArrayType(element, size.literal_value), zfill=True)
        memory.align = 64
        made = context.make_array(array)(context, builder)
        made.data = builder.bitcast(memory, element.as_pointer())
        return made._getvalue()

    return array(array, size), emit


def _call(builder: Any, name: str, result: Any, operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _define(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    """Give lanes an arithmetic operator. Mixed precisions meet in the wider one."""

    @intrinsic
    def arithmetic(_: Any, left: Any, right: Any) -> Any:
        result = max(left, right, key=lambda lanes: lanes.dtype.bitwidth)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a = _convert(context, builder, args[0], left, result)
            b = _convert(context, builder, args[1], right, result)
            return getattr(builder, instruction)(a, b)

        return result(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's signature
        if isinstance(left, _Lanes) and isinstance(right, _Lanes):
            return lambda left, right: arithmetic(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
