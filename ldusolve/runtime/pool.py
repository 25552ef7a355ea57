"""Threads that wait for work in compiled code, so that sharing a kernel costs about a microsecond.

The caller posts a job on a board, as a few pieces for each thread, and starts on its own. Whoever
is done takes what others have not begun. So nobody waits for a thread that is asleep or has lost
its core, as OpenMP's barrier does, and the same thread mostly gets the same rows in its cache.
"""

import ctypes
import platform
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .foreign import WORD, call
from .jit import inline, kernel

# The board's words, in bytes. What different threads write lies a pair of cache lines apart.
_LINE = 128
_JOB, _TASK, _FRAME, _COUNT = range(0, 32, 8)
_YIELD, _ACQUIRE, _RELEASE = range(_LINE, _LINE + 24, 8)  # functions of C
_SEATS, _SEAT = 2 * _LINE, 3 * _LINE  # each thread has one
_TAKEN, _DONE, _ASLEEP, _LOCK = 0, _LINE, 2 * _LINE, 2 * _LINE + 8  # of a seat

# A job is one word: its number, its threads, and the pieces for each. `_TAKEN` and `_DONE` count on
# from that word, so that nobody need reset them, and a thread that is late can take nothing.
_PIECE_BITS, _THREAD_BITS = 4, 12

_POLLS = 32  # between offers of the core to another process, which so come every microsecond or two
_OFFERS = 600  # before a thread sleeps. That outlasts the Python between two kernels
_ROUSED = 4  # sleepers that each thread wakes, since that takes it several microseconds for each
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))


class Pool:
    """It serves one caller at a time. Its threads never return to Python."""

    def __init__(self, size: int) -> None:
        memory = np.zeros((_SEATS + size * _SEAT + _LINE) // 8, np.int64)
        self._words = memory[-memory.ctypes.data % _LINE // 8 :]
        self.board, self.started = self._words.ctypes.data, 1
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        # Python's locks are the system's own, and need no GIL.
        api = ctypes.pythonapi
        functions = give_way, api.PyThread_acquire_lock, api.PyThread_release_lock
        for place, function in zip((_YIELD, _ACQUIRE, _RELEASE), functions, strict=True):
            self._words[place // 8] = ctypes.cast(function, ctypes.c_void_p).value or 0

    def start(self, threads: int) -> None:
        """Until there are that many, with the caller."""
        while (thread := self.started) < threads:
            _serve.compile((types.int64[::1], types.int64))  # type: ignore[attr-defined]
            self._words[(_SEATS + thread * _SEAT + _LOCK) // 8] = _new_lock()
            self.started += 1
            arguments = self._words, thread
            threading.Thread(None, _serve, f"ldusolve {thread}", arguments, daemon=True).start()


def _word(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_word(builder, values[0]), "acquire", 8)

    return types.int64(types.int64), emit


@intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], _word(builder, values[0]), "release", 8)

    return types.void(types.int64, types.int64), emit


@intrinsic
def _exchange(_: Any, address: Any, expected: Any, value: Any) -> Any:
    """Stores the value if the word is as expected, and returns whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = builder.cmpxchg(_word(builder, values[0]), *values[1:], "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return types.boolean(*[types.int64] * 3), emit


@intrinsic
def _pause(_: Any) -> Any:
    """Leaves the core to its other hardware thread for a moment."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            pause = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause")
            builder.call(pause, [])

    return types.void(), emit


@inline
def _seat(board: int, thread: int) -> int:
    return board + _SEATS + thread * _SEAT


@inline
def _linger(board: int, polls: int) -> None:
    _pause()
    if polls % _POLLS == 0:
        call(_load(board + _YIELD), (board,))  # C ignores a word that it does not expect


@inline
def _sleep(board: int, seat: int) -> None:
    """Until another thread releases the seat's lock. The first call only takes it."""
    call(_load(board + _ACQUIRE), (_load(seat + _LOCK), np.int64(1)))


@inline
def _threads(job: int) -> int:
    return (job >> _PIECE_BITS) % (1 << _THREAD_BITS)


@inline
def _pieces(job: int) -> int:
    return job % (1 << _PIECE_BITS)


@inline
def _rouse(board: int, job: int, thread: int) -> None:
    """A thread that is only about to sleep misses this, which costs one job a helper."""
    first = _ROUSED * thread + 1
    for other in range(first, min(first + _ROUSED, _threads(job))):
        seat = _seat(board, other)
        if _load(seat + _ASLEEP) and _exchange(seat + _ASLEEP, 1, 0):
            call(_load(board + _RELEASE), (_load(seat + _LOCK),))


@inline
def _count(address: int, job: int) -> int:
    """Takes the job's next number from a counter, unless all its pieces have one."""
    seen = _load(address)
    while seen < job + _pieces(job) and not _exchange(address, seen, max(seen, job) + 1):
        seen = _load(address)
    return max(seen - job, 0)


@inline
def _work_off(board: int, job: int, thread: int) -> None:
    """That thread's pieces. A job stays posted while a piece is out, so read it after the claim."""
    seat, pieces = _seat(board, thread), _pieces(job)
    number = _count(seat + _TAKEN, job)
    while number < pieces:
        count, total = _load(board + _COUNT), _threads(job) * pieces
        piece = thread * pieces + number
        first, last = count * piece // total, count * (piece + 1) // total
        if first < last:
            call(_load(board + _TASK), (_load(board + _FRAME), first, last))
        _count(seat + _DONE, job)
        number = _count(seat + _TAKEN, job)


@inline
def _help(board: int, job: int, thread: int) -> None:
    for turn in range(1, _threads(job)):
        _work_off(board, job, (thread + turn) % _threads(job))


@kernel
def _serve(words: NDArray[np.int64], thread: int) -> None:
    board = int(np.int64(words.ctypes.data))
    seat, last, polls = _seat(board, thread), 0, 0
    _sleep(board, seat)
    while len(words):  # for ever, and so they are not freed
        job, polls = _load(board + _JOB), polls + 1
        if job != last and thread < _threads(job):
            _rouse(board, job, thread)
            _work_off(board, job, thread)
            if _pieces(job) > 1:
                _help(board, job, thread)
            last, polls = job, 0
        elif _threads(job) and polls < _POLLS * _OFFERS:  # a job for no threads sends all to sleep
            _linger(board, polls)
        else:
            _store(seat + _ASLEEP, 1)
            _sleep(board, seat)
            polls = 0


@kernel
def share_out(board: int, task: int, frame: int, threads: int, pieces: int, count: int) -> None:
    """Call `task(frame, first, last)` on all of `range(count)`, in `pieces` for each thread."""
    number = (_load(board + _JOB) >> (_PIECE_BITS + _THREAD_BITS)) + 1
    job = (((number << _THREAD_BITS) + threads) << _PIECE_BITS) + pieces
    _store(board + _TASK, task)
    _store(board + _FRAME, frame)
    _store(board + _COUNT, count)
    _store(board + _JOB, job)
    caller = int(np.int64(0))  # a literal would have its own copy of each helper compiled
    _rouse(board, job, caller)
    _work_off(board, job, caller)
    busy, polls = threads, 0
    while busy:
        busy, polls = 0, polls + 1
        for thread in range(threads):
            busy += _load(_seat(board, thread) + _DONE) < job + pieces
        if busy and polls == 1 + _POLLS * (pieces == 1):  # a small piece is best left to its cache
            _help(board, job, caller)
        elif busy:
            _linger(board, polls)
