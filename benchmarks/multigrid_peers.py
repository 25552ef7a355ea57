"""Multigrid solves against PyAMG, hypre and PETSc's GAMG, where they are installed."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse

from ldusolve.runtime.inputs import Floats

from .speed import Contender
from .table import Table
from .timing import METHOD, Run, race

_RTOL = 1e-8

# Given a positive definite CSR matrix, a peer sets up and returns its solve.
Peer = Callable[[Any], Callable[[Floats], Any]]


def multigrid_peers(run: Run) -> Iterator[Table]:
    table = Table(
        "Against other multigrid solvers",
        "CG from zero to a relative residual of 1e-8, against the last CPU backend. The peers run"
        f" on one core, and are given a CSR matrix. A peer's first is its set-up and solve."
        f" {METHOD}",
    )
    backends = [backend for backend in run.backends if not backend.name.startswith("gpu")]
    for name, A, b in run.problems(run.peer_sizes if backends else []):
        if not (A.is_symmetric and backends):
            continue
        sign = np.sign(A.diag[0])
        M, source = scipy.sparse.csr_matrix(sign * A.to_scipy()), sign * b
        ours = Contender(A, b, backends[-1], preconditioner="amg")
        tasks: dict[tuple[str, str], Callable[[], object]] = {
            ("ldusolve", "solve"): ours.solve,
            ("ldusolve", "first"): ours.first,
            ("ldusolve", "update"): ours.update,
        }
        residuals = {"ldusolve": ours.solution.final_residual}
        for peer, set_up in _installed().items():
            tasks[peer, "solve"] = solve = partial(set_up(M), source)
            tasks[peer, "set-up"] = partial(set_up, M)
            residuals[peer] = float(np.linalg.norm(source - M @ solve()))
        seconds = race(tasks, run.rounds)
        for who, residual in residuals.items():
            first = seconds.get((who, "first")) or seconds[who, "set-up"] + seconds[who, "solve"]
            table.rows.append(
                {
                    "system": name,
                    "solver": who,
                    "residual": residual / float(np.linalg.norm(b)),
                    "solve ms": 1e3 * seconds[who, "solve"],
                    "first ms": 1e3 * first,
                    "solve, times ours": seconds[who, "solve"] / seconds["ldusolve", "solve"],
                    "first, times ours": first / seconds["ldusolve", "first"],
                }
            )
        iteration = seconds["ldusolve", "solve"] / ours.solution.iterations
        table.rows[-len(residuals)]["update, in iterations"] = (
            seconds["ldusolve", "update"] / iteration
        )
    yield table


def _installed() -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    if find_spec("pyamg"):
        peers["PyAMG, smoothed aggregation"] = partial(_pyamg, "smoothed_aggregation_solver")
        peers["PyAMG, Ruge-Stüben"] = partial(_pyamg, "ruge_stuben_solver")
    if find_spec("petsc4py"):
        boomer = {
            "pc_hypre_boomeramg_coarsen_type": "HMIS",
            "pc_hypre_boomeramg_interp_type": "ext+i",
        }
        peers["hypre BoomerAMG"] = partial(
            _petsc, "hypre", boomer | {"pc_hypre_boomeramg_P_max": "4"}
        )
        peers["PETSc GAMG"] = partial(_petsc, "gamg", {})
    return peers


def _pyamg(kind: str, M: Any) -> Callable[[Floats], Any]:
    import pyamg

    return partial(getattr(pyamg, kind)(M).solve, tol=_RTOL, accel="cg", maxiter=1000)


def _petsc(kind: str, options: dict[str, str], M: Any) -> Callable[[Floats], Any]:
    from petsc4py import PETSc

    for option, value in options.items():
        PETSc.Options()[option] = value
    matrix = PETSc.Mat().createAIJ(M.shape, csr=(M.indptr, M.indices, M.data))
    matrix.setOption(PETSc.Mat.Option.SPD, True)
    krylov = PETSc.KSP().create()
    krylov.setOperators(matrix)
    krylov.setType("cg")
    krylov.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
    krylov.setTolerances(rtol=_RTOL, atol=0)
    krylov.getPC().setType(kind)
    krylov.setFromOptions()
    krylov.setUp()

    def solve(b: Floats) -> Any:
        x = matrix.createVecRight()
        krylov.solve(PETSc.Vec().createWithArray(b), x)
        return x.array

    return solve
