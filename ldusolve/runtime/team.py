"""Runs ranged kernels on Numba's threads, without the ways in which those kill a process."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numba

from . import forkjoin
from .jit import Ranged

MIN_SHARE = 8192  # rows below which a thread costs more to wake than it saves

_lock = threading.RLock()  # the workqueue layer aborts when two Python threads enter it
_orphaned = False  # in a forked child, OpenMP kills the process at its first parallel call


def _after_fork() -> None:
    global _lock, _orphaned
    _lock = threading.RLock()
    try:
        numba.threading_layer()
    except ValueError:  # the parent had started no threads
        return
    _orphaned = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _start_threads() -> None:
    """Start Numba's threads, so that they spin only briefly before they sleep.

    OpenMP's default is to spin for milliseconds, which starves other processes. Ours spin for about
    as long as it would take to wake them, which grows with their number.
    """
    if "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ:
        return
    spins = min(320 * available_threads(), 5000)
    os.environ.update(OMP_WAIT_POLICY="passive", GOMP_SPINCOUNT=str(spins))
    try:
        numba.get_num_threads()
    finally:
        del os.environ["OMP_WAIT_POLICY"], os.environ["GOMP_SPINCOUNT"]


def available_threads() -> int:
    return int(numba.config.NUMBA_NUM_THREADS)


@contextmanager
def threads_awake(count: int) -> Iterator[int]:
    """Gives the parallel loop's address, or 0 where no thread may run.

    Only `count` threads are woken, so that a small team leaves the other cores alone.
    """
    if _orphaned:
        yield 0
        return
    with _lock:
        _start_threads()
        loop, before = forkjoin.loop_address(), numba.get_num_threads()
        numba.set_num_threads(count)
        try:
            yield loop
        finally:
            numba.set_num_threads(before)


def _run_shared(alone: Callable[[], None], awake: int, address: int, *args: Any) -> None:
    with threads_awake(awake) as loop:
        if loop:
            forkjoin.run(loop, address, *args)
        else:
            alone()


@dataclass(frozen=True)
class Team:
    """At most `threads` threads. Small work stays on the calling thread."""

    threads: int = 1

    def threads_for(self, count: int, rows: int = 0) -> int:
        """For `count` items, which cover `rows` rows if they are blocks."""
        return max(1, min(self.threads, count, (rows or count) // MIN_SHARE))

    def bind(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> Callable[[], None]:
        """A call of `kernel` on `count` items."""
        threads = self.threads_for(count, rows)
        alone = partial(kernel.compiled, 0, count, *args)
        if threads < 2:
            return alone
        address = forkjoin.address_of(kernel.compiled, 0, count, *args)
        return partial(_run_shared, alone, self.threads, address, threads, count, *args)

    def run(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> None:
        self.bind(kernel, count, *args, rows=rows)()
