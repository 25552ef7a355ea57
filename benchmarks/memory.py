"""Memory and time for each cell, as systems grow."""

import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import cast

import psutil

from ldusolve import gallery
from ldusolve.backends import Backend, get_backend, open_engine
from ldusolve.runtime.names import BackendName
from ldusolve.solver.once import solve
from ldusolve.solver.solver import Solver

from .table import Cell, Table
from .timing import Run, race


def host_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def peak_host_bytes() -> int:
    import resource

    if sys.platform == "linux":  # there getrusage remembers the parent's peak
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def device_bytes(backend: Backend, *, peak: bool = False) -> int:
    device = getattr(open_engine(backend), "device", None)
    return 0 if device is None else int(device.memory.peak if peak else device.memory.held)


def scaling(run: Run) -> Iterator[Table]:
    table = Table(
        "Scaling",
        "CG with multigrid on poisson(m), each in a new process. Host memory is the peak resident"
        " size, with the inputs, above that of the process after a small solve. Device memory is"
        " the peak of all buffers.",
    )
    for m in run.sizes:
        for backend in run.backends_for(m**3):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                table.rows.append(
                    process.submit(
                        _measure, m, cast(BackendName, backend.name), run.adapter
                    ).result()
                )
    yield table


def _measure(m: int, name: BackendName, adapter: int | str | None) -> dict[str, Cell]:
    backend = get_backend(name, adapter=adapter if name.startswith("gpu") else None)
    solve(*gallery.poisson(32), backend=backend)
    idle = host_bytes()
    A, b, x = gallery.poisson(m)
    solver = Solver(A, preconditioner="amg", backend=backend)
    solver.update(A)
    seconds = race({"solve": lambda: solver.solve(b, out=x)}, 3)["solve"]
    return {
        "cells": A.n_cells,
        "backend": name,
        "solve ns/cell": 1e9 * seconds / A.n_cells,
        "host bytes/cell": (peak_host_bytes() - idle) / A.n_cells,
        "device bytes/cell": device_bytes(backend, peak=True) / A.n_cells,
        "idle process MB": idle / 1e6,
    }
