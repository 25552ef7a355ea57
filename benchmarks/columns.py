"""More than one solve from a set-up: many columns, and the transpose."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ldusolve import Solver
from ldusolve.runtime.inputs import Floats

from .table import Cell, Table
from .timing import METHOD, Run, pause_of, race

_COLUMNS = 8


def columns(run: Run) -> Iterator[Table]:
    table = Table(
        "Many columns and transposes",
        f"`solve_many` of {_COLUMNS} columns against a loop of `solve`, and a transposed solve over"
        f" a plain one. Each is from zero to a relative residual of 1e-8. {METHOD}",
    )
    for name, A, b in run.problems(run.sizes):
        noise = A @ np.random.default_rng(0).standard_normal((A.n_cells, _COLUMNS))
        B = np.asfortranarray(b[:, None] + noise * (np.linalg.norm(b) / np.linalg.norm(noise)))
        for backend in run.backends_for(A.n_cells):
            with Solver(A, backend=backend) as solver:
                tasks: dict[str, Callable[[], object]] = {
                    "loop": partial(_loop, solver, B),
                    "many": partial(solver.solve_many, B),
                    "plain": partial(solver.solve, b),
                    "transposed": partial(solver.solve, b, transpose=True),
                }
                seconds = race(tasks, run.rounds, pause=pause_of(backend))
            row: dict[str, Cell] = {"system": name, "backend": backend.name}
            row["solve_many ms"] = 1e3 * seconds["many"]
            row["times as fast"] = seconds["loop"] / seconds["many"]
            row["transposed over plain"] = seconds["transposed"] / seconds["plain"]
            table.rows.append(row)
    yield table


def _loop(solver: Solver, B: Floats) -> None:
    for b in B.T:
        solver.solve(b)
