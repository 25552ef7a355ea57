"""SpMV and a Jacobi-CG iteration, against SciPy on the CPU and CuPy on the GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import scipy.sparse.linalg

from ldusolve.backends import Backend
from ldusolve.matrix.ldu import LduMatrix
from ldusolve.runtime.inputs import Floats
from ldusolve.solver.solver import Solver

from .table import Table
from .timing import METHOD, Run, race, repeated, waiter

_PRODUCTS = {"SciPy": 5, "CuPy": 100}
_ITERATIONS = {"SciPy": (2, 22), "CuPy": (10, 130)}

Tasks = dict[str, Callable[[], object]]


def krylov_peers(run: Run) -> Iterator[Table]:
    table = Table(
        "Against SciPy and CuPy",
        "An iteration is the difference between a long and a short solve, so transfers cancel."
        f" CuPy's SpMV is cuSPARSE's. {METHOD}",
    )
    for name, A, b in run.problems(run.peer_sizes):
        for peer, names in ("SciPy", ("serial", "parallel")), ("CuPy", ("gpu",)):
            backends = [each for each in run.backends_for(A.n_cells) if each.name in names]
            if not (backends and A.is_symmetric and find_spec(peer.lower())):
                continue
            entries = {peer: _theirs(peer, A, b)} | {e.name: _ours(e, peer, A, b) for e in backends}
            for work, time in _measure(entries, peer, run.rounds).items():
                table.rows += [
                    {
                        "system": name,
                        "work": work,
                        "backend": backend.name,
                        "µs": 1e6 * time[backend.name],
                        "peer": peer,
                        "peer's µs": 1e6 * time[peer],
                        "times faster": time[peer] / time[backend.name],
                    }
                    for backend in backends
                ]
    yield table


def _measure(entries: dict[str, Tasks], peer: str, rounds: int) -> dict[str, dict[str, float]]:
    """For each kind of work, each entrant's seconds."""
    tasks = {(who, what): task for who, own in entries.items() for what, task in own.items()}
    seconds, (short, long) = race(tasks, rounds), _ITERATIONS[peer]
    return {
        "SpMV": {who: seconds[who, "spmv"] / _PRODUCTS[peer] for who in entries},
        "Jacobi-CG iteration": {
            who: (seconds[who, "long"] - seconds[who, "short"]) / (long - short) for who in entries
        },
    }


def _tasks(
    peer: str, spmv: Callable[[], object], cg: Callable[[int], object], wait: Callable[[], object]
) -> Tasks:
    short, long = (repeated(partial(cg, count), 1, wait) for count in _ITERATIONS[peer])
    return {"spmv": repeated(spmv, _PRODUCTS[peer], wait), "short": short, "long": long}


def _ours(backend: Backend, peer: str, A: LduMatrix, b: Floats) -> Tasks:
    spmv = partial(backend.spmv, backend.matrix(A), backend.vector(b), backend.vector(b))
    solver, out = Solver(A, method="cg", preconditioner="jacobi", backend=backend), b.copy()

    def cg(count: int) -> None:
        solver.solve(b, rtol=0, max_iter=count, check=False, out=out)

    return _tasks(peer, spmv, cg, waiter(backend))


def _theirs(peer: str, A: LduMatrix, b: Floats) -> Tasks:
    M: Any = A.to_scipy()
    linalg: Any = scipy.sparse.linalg
    wait: Callable[[], object] = bool
    inverse = 1 / M.diagonal()
    if peer == "CuPy":
        import cupy
        import cupyx.scipy.sparse.linalg

        M = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(M))
        b, inverse = cupy.asarray(b), cupy.asarray(inverse)
        linalg, wait = cupyx.scipy.sparse.linalg, cupy.cuda.Device().synchronize
    jacobi = linalg.LinearOperator(M.shape, matvec=lambda r: inverse * r, dtype=float)
    return _tasks(peer, lambda: M @ b, lambda n: linalg.cg(M, b, rtol=0, maxiter=n, M=jacobi), wait)
