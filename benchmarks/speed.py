"""Times kernels and whole solves on each backend."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ldusolve.backends import Backend, open_engine
from ldusolve.backends.gpu.engine import GpuEngine
from ldusolve.matrix.ldu import LduMatrix
from ldusolve.program.operands import Matrix
from ldusolve.runtime.inputs import Floats
from ldusolve.runtime.names import BackendName
from ldusolve.solver.solution import Solution
from ldusolve.solver.solver import Solver

from .table import Cell, Plot, Table
from .timing import METHOD, PAUSE, Run, pause_of, perturbed, race, repeated, waiter

_COUNTED = "waits", "submissions", "dispatches", "buffers", "bind groups"


def kernels(run: Run) -> Iterator[Table]:
    table = Table(
        "Kernels",
        f"The public operations, with the data on the backend. {METHOD} GB/s counts each array"
        " once, as stored.",
        plot=Plot("cells", ("spmv GB/s", "axpy GB/s", "dot GB/s"), "backend"),
    )
    for name, A, b in run.problems(run.sizes):
        for backend in run.backends_for(A.n_cells):
            start: dict[str, Cell] = {"system": name, "cells": A.n_cells, "backend": backend.name}
            table.rows.append(start | _time_kernels(backend, A, b, run.rounds))
    yield table


def _time_kernels(backend: Backend, A: LduMatrix, b: Floats, rounds: int) -> dict[str, Cell]:
    M, x, y = backend.matrix(A), backend.vector(b), backend.vector(b)
    assert isinstance(M.held, Matrix)
    layout, width = M.held.layout, np.dtype(M.held.dtype).itemsize
    vector = width * A.n_cells
    operations: dict[str, tuple[Callable[[], object], int]] = {
        "spmv": (
            partial(backend.spmv, M, x, y),
            layout.pattern.nbytes + width * layout.n_values + 2 * vector,
        ),
        "axpy": (partial(backend.axpy, 0.1, x, y), 3 * vector),
        "scale": (partial(backend.scale, -1.0, y), 2 * vector),
        "dot": (partial(backend.dot, x, y), 2 * vector),
        "norm_l1": (partial(backend.norm_l1, x), vector),
    }
    times, wait = 10, waiter(backend)
    seconds = race(
        {name: repeated(task, times, wait) for name, (task, _) in operations.items()}, rounds
    )
    row: dict[str, Cell] = {}
    for name, (_, moved) in operations.items():
        row[f"{name} µs"] = 1e6 * seconds[name] / times
        row[f"{name} GB/s"] = 1e-9 * moved * times / seconds[name]
    return row


class Contender:
    """The timings of one solver on one system, each from NumPy arrays to a NumPy answer."""

    def __init__(
        self, A: LduMatrix, b: Floats, backend: Backend | BackendName, **options: Any
    ) -> None:
        self._A, self._b, self._out = A, b, np.empty(A.n_cells)
        self._options: dict[str, Any] = options | {"backend": backend}
        self._solver, self._stepper = self._make(A), self._make(A)
        self._matrices = itertools.cycle([perturbed(A, 0), perturbed(A, 1)])
        self.solution = self._solve(self._solver)

    def _make(self, A: LduMatrix) -> Solver:
        return Solver(A, **self._options)

    def _solve(self, solver: Solver, rtol: float = 1e-8) -> Solution:
        return solver.solve(self._b, rtol=rtol, max_iter=10_000, out=self._out)

    def solve(self) -> None:
        self._solve(self._solver)

    def update(self) -> None:
        self._stepper.update(next(self._matrices))

    def step(self) -> None:
        self.update()
        self._solve(self._stepper)

    def loose_step(self) -> None:
        self.update()
        self._solve(self._stepper, rtol=0.1)

    def first(self) -> None:
        A = self._A
        with self._make(LduMatrix(A.owner, A.neighbour, A.diag, A.upper, A.lower)) as solver:
            self._solve(solver)


def solves(run: Run) -> Iterator[Table]:
    table = Table(
        "Solves",
        "From zero to a relative residual of 1e-8, with the default method and preconditioner."
        " solve is Solver.solve; step is update with every coefficient changed, then solve; a loose"
        " step ends at 0.1; first is a new matrix, Solver and solve. A GPU is left idle for"
        f" {PAUSE} s before each. {METHOD}",
        plot=Plot("cells", ("solve ms", "step ms", "first ms"), "backend"),
    )
    for name, A, b in run.problems(run.sizes):
        for backend in run.backends_for(A.n_cells):
            contender = Contender(A, b, backend)
            tasks = {"solve": contender.solve, "step": contender.step}
            seconds = race(tasks, run.rounds, pause=pause_of(backend))
            seconds |= race(
                {"loose step": contender.loose_step}, run.rounds, pause=pause_of(backend)
            )
            seconds |= race({"first": contender.first}, min(run.rounds, 3), pause=pause_of(backend))
            solution = contender.solution
            table.rows.append(
                {
                    "system": name,
                    "cells": A.n_cells,
                    "backend": backend.name,
                    "method": f"{solution.method}+{solution.preconditioner}",
                    "iterations": solution.iterations,
                    **{f"{timing} ms": 1e3 * value for timing, value in seconds.items()},
                }
            )
    yield table
    yield _winners(table)


def fixed_costs(run: Run) -> Iterator[Table]:
    table = Table(
        "Fixed costs on a GPU",
        "What the host does in one warm call. The counts do not depend on the adapter, unless"
        " it is a discrete card, or so slow that batches of iterations are cut short.",
    )
    for name, A, b in run.problems(run.sizes):
        for backend in run.backends_for(A.n_cells):
            if not isinstance(engine := open_engine(backend), GpuEngine):
                continue
            contender, counts = Contender(A, b, backend), engine.device.counts
            for call in "update", "solve", "loose_step", "first":
                getattr(contender, call)()
                before = counts.copy()
                getattr(contender, call)()
                spent, label = counts - before, call.replace("_", " ")
                row: dict[str, Cell] = {"system": name, "backend": backend.name, "call": label}
                row |= {each: spent[each] for each in _COUNTED}
                table.rows.append(
                    row | {f"MB {way}": spent[f"bytes {way}"] / 1e6 for way in ("up", "down")}
                )
    yield table


def _winners(solves: Table) -> Table:
    table = Table("Where each backend wins", "By the time of solve, among the sizes above.")
    times: dict[Cell, dict[int, float]] = {}
    for row in solves.rows:
        times.setdefault(row["backend"], {})[int(row["cells"])] = float(row["solve ms"])

    def since(own: dict[int, float], others: list[dict[int, float]]) -> Cell:
        """The size from which `own` is ahead at every size measured."""

        def ahead(cells: int) -> bool:
            return all(own[cells] <= other.get(cells, np.inf) for other in others)

        return min(itertools.takewhile(ahead, sorted(own, reverse=True)), default="never")

    for backend, own in times.items():
        wins = [n for n in sorted(own) if own[n] == min(t.get(n, np.inf) for t in times.values())]
        row = {"backend": backend, "fastest of all at cells": ", ".join(f"{n:,}" for n in wins)}
        if backend != "serial" and "serial" in times:
            row["beats serial from cells"] = since(own, [times["serial"]])
        table.rows.append(row)
    return table
