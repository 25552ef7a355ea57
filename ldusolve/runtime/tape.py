"""Calls of compiled kernels, bound once and then replayed with no Python between them.

From Python a call costs several microseconds, which is more than a coarse level's work. Here a
call is a row of machine words: the kernel's address, and its arguments as Numba passes them. One
function makes every such call, since a callee ignores the words that it does not expect.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from . import forkjoin
from .foreign import WORD
from .jit import Ranged, address_of, kernel
from .team import Division, with_threads

# Places in a row. The first four are the words by which `forkjoin.emit_entry` shares a kernel.
_LOOP, _BOARD, _THREADS, _PIECES, _COUNT, _ADDRESS, _ARGUMENTS = range(7)
_WIDTH = 91


class Call(NamedTuple):
    """`kernel(0, count, *arguments)`, shared among threads. A result of True halts the tape.

    Arguments are integers, sizes and contiguous arrays, which all platforms pass as whole words.
    """

    kernel: Ranged
    arguments: tuple[Any, ...]
    n_items: int = 1
    division: Division = Division()


class Tape:
    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls = list(calls)  # which keep the arrays alive
        self._rows = np.zeros((len(self._calls), _WIDTH), np.int64)
        known: dict[int, tuple[Any, tuple[int, ...]]] = {}
        for row, call in zip(self._rows, self._calls, strict=True):
            kinds, words = [], [0, 0, *call.division, call.n_items, 0]
            for argument in call.arguments:
                if id(argument) not in known:
                    known[id(argument)] = _passed(argument)
                kind, passed = known[id(argument)]
                kinds.append(kind)
                words += passed
            words[_ADDRESS] = _address(call.kernel, *kinds)
            row[: len(words)] = words
        self._threads = max((call.division.threads for call in self._calls), default=1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing in a copy."""
        return Tape, (self._calls,)

    def __call__(self, times: int = 1) -> bool:
        """Replay it `times` times, or until it halts. Returns whether it did."""
        if self._threads == 1:
            return _replay(0, 0, self._rows, times)
        return with_threads(self._threads, _replay, self._rows, times)


class _Array(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    is_frozen: bool


def _passed(argument: Any) -> tuple[Any, tuple[int, ...]]:
    """A key for an argument's type, and its words. An array goes without a reference count."""
    if isinstance(argument, int):
        return 0, (argument,)
    if isinstance(argument, tuple):  # a size
        return argument, ()
    flags = argument.flags
    if not flags.c_contiguous:
        raise ValueError("a kernel on a tape takes only contiguous arrays")
    head = 0, 0, argument.size, argument.itemsize, argument.ctypes.data
    kind = _Array(argument.dtype, argument.ndim, not flags.writeable)
    return kind, head + argument.shape + argument.strides


@cache
def _address(ranged: Ranged, *kinds: Any) -> int:
    signature = [
        types.Array(numba.from_dtype(kind.dtype), kind.ndim, "C", kind.is_frozen)
        if isinstance(kind, _Array)
        else numba.typeof(kind)
        for kind in (0, 0, *kinds)
    ]
    return address_of(ranged.compiled, tuple(signature))


@intrinsic
def _call(_: Any, row: Any, first: Any) -> Any:
    """Numba's convention: pointers for the result and for an exception, and then the arguments."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = builder.inttoptr(values[0], WORD.as_pointer())
        words = [builder.load(builder.gep(start, [WORD(place)])) for place in range(_WIDTH)]
        result, exception, slot = (cgutils.alloca_once_value(builder, WORD(0)) for _ in range(3))
        arguments = [result, exception, values[1], words[_COUNT], *words[_ARGUMENTS:]]
        signature = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
        status = builder.call(builder.inttoptr(words[_ADDRESS], signature.as_pointer()), arguments)
        forkjoin.emit_keeping(builder, status, exception, slot)
        forkjoin.emit_raising(context, builder, slot)
        return builder.load(result)

    return types.int64(types.int64, types.int64), emit


@kernel
def _replay(loop: int, board: int, rows: NDArray[np.int64], times: int) -> bool:
    for _ in range(times):
        for index in range(len(rows)):
            row = rows.ctypes.data + 8 * _WIDTH * index
            rows[index, _LOOP], rows[index, _BOARD] = loop, board
            if _call(row, -np.int64(row) if rows[index, _THREADS] > 1 else 0):
                return True
    return False
