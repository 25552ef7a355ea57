"""How near a threaded solve comes to the memory's bandwidth."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ldusolve.backends import get_backend
from ldusolve.krylov.method import Recurrence
from ldusolve.program import operations as ops
from ldusolve.program.recorder import Recorder
from ldusolve.solver.solver import Solver
from ldusolve.solver.workspace import Workspace

from .table import Table
from .timing import METHOD, Run, race


def bandwidth(run: Run) -> Iterator[Table]:
    table = Table(
        "Threads and bandwidth",
        "A solve's bytes count each array once for each kernel of its iterations that reads or"
        " writes it. The machine's bandwidth is that of axpy on the same threads, with four"
        f" values for each cell. {METHOD}",
    )
    parallel = get_backend("parallel")
    for name, A, b in run.problems(run.sizes):
        solvers = {backend: Solver(A, backend=backend) for backend in ("serial", "parallel")}
        solves = {backend: partial(s.solve, b, out=b.copy()) for backend, s in solvers.items()}
        x, y = (parallel.vector(np.ones(4 * A.n_cells)) for _ in range(2))
        seconds = race({**solves, "axpy": partial(parallel.axpy, 0.1, x, y)}, run.rounds)
        moved = solves["parallel"]().iterations * _bytes_of_an_iteration(solvers["parallel"])
        ours, machine = moved / seconds["parallel"], 3 * 8 * 4 * A.n_cells / seconds["axpy"]
        table.rows.append(
            {
                "system": name,
                "parallel ms": 1e3 * seconds["parallel"],
                "times faster than serial": seconds["serial"] / seconds["parallel"],
                "solve GB/s": ours / 1e9,
                "axpy GB/s": machine / 1e9,
                "share": ours / machine,
            }
        )
    yield table


def _bytes_of_an_iteration(solver: Solver) -> int:
    workspace, recorder = solver._open_workspace(), Recorder()
    assert isinstance(workspace, Workspace)
    method = workspace.strategy.method()
    assert isinstance(method, Recurrence)
    method.step(recorder, Recorder.norm_l2)
    return sum(map(_bytes_of, recorder.finish()))


def _bytes_of(op: ops.Operation) -> int:
    """On the CPU, where every engine's array is NumPy's."""
    indices = 0
    match op:
        case ops.Apply(out, matrix, x, b, weight, sums):
            reads = [matrix.values, x, b, weight, *(sums.partners if sums else ())]
            writes, indices = [out], matrix.pattern.nbytes
        case ops.Combine(result, terms, weight, sums):
            reads = [*(term.vector for term in terms), weight, *(sums.partners if sums else ())]
            writes = [result] if result else []
        case ops.Gather(out, plan, source, weight, weighted):
            reads, indices = [source, weight], plan.indices.nbytes
            writes = [out, weighted] if weighted else [out]
        case ops.Prolong(out, parents, terms):
            reads, writes, indices = [out, *(term.vector for term in terms)], [out], parents.nbytes
        case _:
            return 0
    return indices + sum(int(each.data.nbytes) for each in [*set(reads), *writes] if each)
