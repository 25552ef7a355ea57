"""Shares ranged kernels among threads, where that pays."""

import ctypes
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numba

from .forkjoin import LOOP
from .jit import Ranged, address_of
from .pool import Pool, share_out

T = TypeVar("T")

MIN_SHARE = 1024  # rows below which a thread costs more to call than it saves

_PIECE, _MOST_PIECES = 2048, 8  # rows that are worth taking from a slow thread, and pieces for each
_lock = threading.RLock()


def available_threads() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _pool(size: int) -> Pool:
    return Pool(size)


def _after_fork() -> None:
    """A child has none of its parent's threads, and starts its own."""
    global _lock
    _lock = threading.RLock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def with_threads(threads: int, function: Callable[..., T], *args: Any) -> T:
    """Call `function(loop, board, *args)`, which may share kernels among that many."""
    with _lock:
        (pool := _pool(max(threads, available_threads()))).start(threads)
        return function(address_of(share_out, LOOP), pool.board, *args)


def started_team() -> "Team":
    """The threads that some backend has started already, for work that belongs to none."""
    return Team(_pool(available_threads()).started)


def send_to_sleep() -> None:
    """The threads, which would otherwise wait a while for more work."""
    with _lock:
        share_out(_pool(available_threads()).board, 0, 0, 0, 0, 0)


class Division(NamedTuple):
    threads: int = 1
    pieces: int = 1  # for each


@cache
def _plan(*words: int) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(words))(*words)


def _share(loop: int, board: int, division: Division, kernel: Ranged, *args: Any) -> None:
    """`forkjoin.emit_entry` says how a kernel reads its first argument."""
    kernel.compiled(-ctypes.addressof(_plan(loop, board, *division)), *args)


@dataclass(frozen=True)
class Team:
    """At most `threads` threads. Small work stays on the calling thread."""

    threads: int = 1

    def divide(self, count: int, rows: int = 0) -> Division:
        """For `count` items, which cover `rows` rows if they are blocks."""
        rows = rows or count
        threads = max(1, min(self.threads, count, rows // MIN_SHARE))
        return Division(threads, max(1, min(min(count, rows // _PIECE) // threads, _MOST_PIECES)))

    def bind(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> Callable[[], None]:
        """A call of `kernel` on `count` items."""
        division = self.divide(count, rows)
        if division.threads < 2:
            return partial(kernel.compiled, 0, count, *args)
        return partial(with_threads, division.threads, _share, division, kernel, count, *args)

    def run(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> None:
        self.bind(kernel, count, *args, rows=rows)()
