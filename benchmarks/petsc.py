"""A first solve by PETSc, and a race of such solves against ours."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np

import ldusolve as ldu
from ldusolve.runtime.inputs import Floats

from .table import Cell
from .timing import race

Solve = Callable[[], tuple[int, Floats]]  # its iterations, and x

_STOPPING = "-ksp_norm_type unpreconditioned -ksp_rtol 1e-8 -ksp_max_it 500"
_serials = count()


def petsc(
    options: str, M: Any, b: Floats, size: int = 1, near_null: Floats | None = None,
    constraints: Any = None,
) -> tuple[int, Floats]:  # fmt: skip
    """`constraints` marks the second field of a split."""
    from petsc4py import PETSc

    prefix, matrix = f"s{next(_serials)}_", PETSc.Mat()
    PETSc.Options().insertString(f" {options} {_STOPPING}".replace(" -", f" -{prefix}"))
    arrays = M.indptr.astype(PETSc.IntType), M.indices.astype(PETSc.IntType), M.data
    (matrix.createBAIJ if M.format == "bsr" else matrix.createAIJ)(M.shape, size, csr=arrays)
    if near_null is not None:
        vectors = [
            PETSc.Vec().createWithArray(each.copy()) for each in np.linalg.qr(near_null)[0].T
        ]
        matrix.setNearNullSpace(PETSc.NullSpace().create(vectors=vectors))
    krylov, x = PETSc.KSP().create(), matrix.createVecRight()
    krylov.setOptionsPrefix(prefix)
    krylov.setOperators(matrix)
    krylov.setFromOptions()
    for name, mask in (("0", ~constraints), ("1", constraints)) if constraints is not None else ():
        members = PETSc.IS().createGeneral(np.flatnonzero(mask).astype(PETSc.IntType))
        krylov.pc.setFieldSplitIS((name, members))
    krylov.solve(PETSc.Vec().createWithArray(b), x)
    result = krylov.getIterationNumber(), x.array.copy()
    for each in krylov, matrix, x:
        each.destroy()
    return result


def first_solves(
    name: str, M: Any, b: Floats, solves: Mapping[str, Solve], rounds: int
) -> Iterator[dict[str, Cell]]:
    """A table's rows. Ours is "ldusolve", and a peer that misses the tolerance is not timed."""
    found = {who: solve() for who, solve in solves.items()}
    misses = {who: np.linalg.norm(b - M @ x) / np.linalg.norm(b) for who, (_, x) in found.items()}
    limit = 2 * max(1e-8, float(misses["ldusolve"]))
    seconds = race({who: solves[who] for who in solves if misses[who] < limit}, rounds)
    for who, (iterations, _) in found.items():
        row: dict[str, Cell] = {
            "system": name,
            "solver": who,
            "iterations": iterations,
            "residual": float(misses[who]),
        }
        if who in seconds:
            row |= {
                "first ms": 1e3 * seconds[who],
                "times ours": seconds[who] / seconds["ldusolve"],
            }
        yield row


def ours(M: Any, b: Floats, **hints: Any) -> tuple[int, Floats]:
    solution = ldu.solve(M, b, backend="serial", **hints)
    return solution.iterations, solution.x
