"""How multigrid copes: iteration counts, the choices of `auto`, and a moving interface."""

import time
from collections.abc import Iterator
from functools import partial

from ldusolve import gallery
from ldusolve.backends import Backend
from ldusolve.matrix.ldu import LduMatrix
from ldusolve.runtime.inputs import Floats
from ldusolve.runtime.names import MethodName
from ldusolve.solver.once import solve
from ldusolve.solver.solver import Solver

from .memory import device_bytes, host_bytes
from .speed import Contender
from .table import Cell, Table
from .timing import METHOD, Run, race

_STEPS = 200
_METHODS: tuple[MethodName, ...] = "cg", "bicgstab", "gmres"


def iterations(run: Run) -> Iterator[Table]:
    table = Table("Iterations", "With multigrid, from zero to a relative residual of 1e-8.")
    for name, A, b in _problems(run):
        for method in _METHODS[:1] if A.is_symmetric else _METHODS[1:]:
            row: dict[str, Cell] = {"system": name, "cells": A.n_cells, "method": method}
            for backend in run.backends_for(A.n_cells):
                solution = solve(
                    A, b, method=method, preconditioner="amg", backend=backend, check=False
                )
                row[backend.name] = solution.iterations if solution.success else solution.status
            table.rows.append(row)
    yield table


def _problems(run: Run) -> Iterator[tuple[str, LduMatrix, Floats]]:
    yield from run.problems(run.sizes)
    for m in run.peer_sizes:
        for shape in (m, m, m), (round(m**1.5),) * 2:
            yield f"stretched{shape}", *gallery.stretched(shape)[:2]
            yield f"two_phase{shape}", *gallery.two_phase(shape)[:2]
            for vortex in False, True:
                for peclet in 0.1, 1, 10, 100:
                    system = gallery.convection_diffusion(shape, peclet=peclet, vortex=vortex)
                    yield (
                        f"{'vortex' if vortex else 'uniform flow'}{shape}, Pe {peclet}",
                        *system[:2],
                    )


def auto(run: Run) -> Iterator[Table]:
    table = Table(
        "The choices of auto",
        f"A step, against every method and preconditioner on both CPU backends. {METHOD}",
    )
    for name, A, b in run.problems([]):
        ours = Contender(A, b, "auto")
        budget = 3 * race({"auto": ours.step}, 3)["auto"]
        rivals = {"auto": ours} | dict(_rivals(A, b, budget))
        seconds = race({choice: rival.step for choice, rival in rivals.items()}, run.rounds)
        own, best = seconds.pop("auto"), min(seconds, key=seconds.__getitem__)
        chosen = f"{ours.solution.method}+{ours.solution.preconditioner} on {ours.solution.backend}"
        table.rows.append(
            {
                "system": name,
                "auto": chosen,
                "step ms": 1e3 * own,
                "best": best,
                "auto / best": own / seconds[best],
            }
        )
    yield table


def _rivals(A: LduMatrix, b: Floats, budget: float) -> Iterator[tuple[str, Contender]]:
    """The explicit choices, without those whose solve alone overruns the budget."""
    for method in _METHODS if A.is_symmetric else _METHODS[1:]:
        for preconditioner in "none", "jacobi", "dic" if A.is_symmetric else "dilu", "amg":
            for backend in "serial", "parallel":
                solver = Solver(A, method=method, preconditioner=preconditioner, backend=backend)
                pace = race({"five": partial(solver.solve, b, max_iter=5, check=False)}, 1)
                if solver.solve(
                    b, max_iter=5 + int(10 * budget / pace["five"]), check=False
                ).success:
                    rival = Contender(A, b, backend, method=method, preconditioner=preconditioner)
                    yield f"{method}+{preconditioner} on {backend}", rival


def updates(run: Run) -> Iterator[Table]:
    table = Table(
        "A moving interface",
        f"A 1000:1 drop crosses the box in {_STEPS} steps. One solver is updated, and beside it a"
        " new one is set up at every step, on the same topology. Memory is the growth over the"
        " second half.",
    )
    for m in run.peer_sizes:
        for shape in (m, m, m), (round(m**1.5),) * 2:
            table.rows += [_move_drop(shape, backend) for backend in run.backends_for(m**3)]
    yield table


def _move_drop(shape: tuple[int, ...], backend: Backend) -> dict[str, Cell]:
    first, b, _ = gallery.two_phase(shape, position=0)
    kept = Solver(first, preconditioner="amg", backend=backend)
    kept.solve(b)
    counts, seconds, memory = [0, 0], [0.0, 0.0], []
    for step in range(1, _STEPS + 1):
        moved = gallery.two_phase(shape, position=step / _STEPS).matrix
        A = first.with_coefficients(moved.diag, moved.upper)
        start = time.perf_counter()
        kept.update(A)
        counts[0] += kept.solve(b).iterations
        middle = time.perf_counter()
        counts[1] += solve(A, b, preconditioner="amg", backend=backend).iterations
        seconds[0] += middle - start
        seconds[1] += time.perf_counter() - middle
        if step % (_STEPS // 2) == 0:
            memory.append((host_bytes(), device_bytes(backend)))
    return {
        "shape": "×".join(map(str, shape)),
        "backend": backend.name,
        "iterations, updated / fresh": counts[0] / counts[1],
        "time, updated / fresh": seconds[0] / seconds[1],
        "host growth MB": (memory[1][0] - memory[0][0]) / 1e6,
        "device growth MB": (memory[1][1] - memory[0][1]) / 1e6,
    }
