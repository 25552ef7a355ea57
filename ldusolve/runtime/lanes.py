"""Floats that Numba keeps in SIMD registers: eight, or as many as a cell has unknowns.

LLVM vectorises neither a sparse row product nor an ordered sum by itself. With these
the kernels state the lanes themselves, so results do not depend on the instruction set.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Size: TypeAlias = tuple[tuple[()], ...]  # from `size_of`

LANES = 8
AHEAD = 256  # elements to prefetch by; hardware prefetchers stop at every page
_LINE = 512  # bits
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class _Lanes(types.Type):
    def __init__(self, dtype: types.Float, width: int = LANES) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _vector_at(builder: Any, address: Any, element: Any, width: int = LANES) -> Any:
    return builder.bitcast(address, ir.VectorType(element, width).as_pointer())


def _splat(builder: Any, value: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, width), None))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Turn a number, or lanes of either precision, into lanes of type `target`."""
    if not isinstance(source, _Lanes):
        return _splat(builder, context.cast(builder, value, source, target.dtype), target.width)
    if source == target:
        return value
    widen = source.dtype.bitwidth < target.dtype.bitwidth
    return (builder.fpext if widen else builder.fptrunc)(value, context.get_value_type(target))


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """`value`, a number or lanes, as lanes of `array`'s precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, signature.return_type)

    return _Lanes(array.dtype, getattr(value, "width", LANES))(array, value), emit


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
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)
        return value

    return _Lanes(array.dtype, getattr(lanes, "width", LANES))(array, types.uint64, lanes), emit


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
        _prefetch(context, builder, array, *args)

    return types.void(array, types.uint64), emit


@intrinsic
def prefetch_block(_: Any, size: Any, array: Any, index: Any) -> Any:
    """The same for all the lines of a block."""
    bits = array.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for step in range(0, size.count**2, _LINE // bits):
            _prefetch(context, builder, array, args[1], builder.add(args[2], _INT64(step)))

    return types.void(size, array, types.uint64), emit


def _prefetch(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> None:
    address = builder.bitcast(
        _address(context, builder, array_type, array, index), cgutils.voidptr_t
    )
    read, keep, data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep, data])


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, in ascending order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.extract_element(args[0], _INT32(0))
        for lane in range(1, lanes.width):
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
        name = f"llvm.fabs.v{lanes.width}f{lanes.dtype.bitwidth}"
        return _call(builder, name, args[0].type, args)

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


@intrinsic
def beside(_: Any, lanes: Any, number: Any) -> Any:
    """The number in each of such lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], number, lanes)

    return lanes(lanes, number), emit


def size_of(count: int) -> Size:
    """An argument whose type holds the count, so that a kernel is compiled for each block size.

    It takes no machine word, and Numba's dispatcher knows its type without a call of Python.
    """
    return ((),) * count


@intrinsic
def count_of(_: Any, size: Any) -> Any:
    return types.int64(size), lambda *_: _INT64(size.count)


def _load_sized(power: int) -> Any:
    def typed(_: Any, size: Any, array: Any, index: Any) -> Any:
        width = size.count**power

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _address(context, builder, array, args[1], args[2])
            element = context.get_value_type(array.dtype)
            return builder.load(_vector_at(builder, address, element, width), align=4)

        return _Lanes(array.dtype, width)(size, array, types.uint64), emit

    return intrinsic(typed)


# (size, array, start): as `load`, but k values, or k².
load_cell, load_block = _load_sized(1), _load_sized(2)


@intrinsic
def flipped(_: Any, block: Any) -> Any:
    """The transpose of a block."""
    order = np.arange(block.width).reshape(math.isqrt(block.width), -1).T.ravel().tolist()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, block.width), order)
        return builder.shuffle_vector(args[0], args[0], mask)

    return block(block), emit


@intrinsic
def times(_: Any, array: Any, start: Any, x: Any) -> Any:
    """The product with `x` of the block that lies by columns from `array[start]` on."""
    result = _Lanes(array.dtype, x.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _times(context, builder, array, x, result, *args)

    return result(array, types.uint64, x), emit


@intrinsic
def plus_times(_: Any, sums: Any, array: Any, start: Any, x: Any) -> Any:
    """`sums` plus such a product in their precision, for a block with as many rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], _times(context, builder, array, x, sums, *args[1:]))

    return sums(sums, array, types.uint64, x), emit


def _times(context: Any, builder: Any, array: Any, x: Any, result: Any, *args: Any) -> Any:
    first, terms, height = _address(context, builder, array, args[0], args[1]), [], result.width
    factors = _convert(context, builder, args[2], x, _Lanes(result.dtype, x.width))
    element, stored = context.get_value_type(array.dtype), _Lanes(array.dtype, height)
    for j in range(x.width):
        address = _vector_at(builder, builder.gep(first, [_INT32(j * height)]), element, height)
        column = _convert(context, builder, builder.load(address, align=4), stored, result)
        factor = _splat(builder, builder.extract_element(factors, _INT32(j)), height)
        terms.append(builder.fmul(column, factor))
    while len(terms) > 1:  # as a tree, since a sweep's next cell waits for it
        terms = [*terms[2:], builder.fadd(*terms[:2])]
    return terms[0]


def _call(builder: Any, name: str, result: Any, operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _define(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    """Give lanes an arithmetic operator. Mixed precisions meet in the wider one."""

    def result_of(left: Any, right: Any) -> Any:
        if isinstance(left, _Lanes) and isinstance(right, _Lanes):
            return left if left.dtype.bitwidth >= right.dtype.bitwidth else right
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a = _convert(context, builder, args[0], signature.args[0], signature.return_type)
        b = _convert(context, builder, args[1], signature.args[1], signature.return_type)
        return getattr(builder, instruction)(a, b)

    for each in operators:
        type_callable(each)(lambda _: result_of)
        lower_builtin(each, _Lanes, _Lanes)(emit)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv)
