"""Two processes that each want every core."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier
from typing import Final

from ldusolve import gallery
from ldusolve.solver.solver import Solver

from .table import Table
from .timing import Run

_BACKENDS: Final = "serial", "parallel"


def sharing(run: Run) -> Iterator[Table]:
    table = Table(
        "Two processes at once",
        "Each solves poisson(m), both with serial and then both with parallel, in turns.",
    )
    context = multiprocessing.get_context("spawn")
    for m in run.peer_sizes:
        with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
            both = list(pool.map(_compete, [m] * 2, [run.rounds] * 2, [manager.Barrier(2)] * 2))
        serial, parallel = (max(own[name] for own in both) for name in _BACKENDS)
        table.rows.append({"cells": m**3, "parallel / serial": parallel / serial})
    yield table


def _compete(m: int, rounds: int, barrier: Barrier) -> dict[str, float]:
    A, b, x = gallery.poisson(m)
    solvers = {name: Solver(A, backend=name) for name in _BACKENDS}
    seconds: dict[str, float] = dict.fromkeys(_BACKENDS, 0.0)
    for name, solver in list(solvers.items()) * rounds:
        solver.solve(b, out=x)
        barrier.wait()
        start = time.perf_counter()
        for _ in range(3):
            solver.solve(b, out=x)
        seconds[name] += time.perf_counter() - start
    return seconds
