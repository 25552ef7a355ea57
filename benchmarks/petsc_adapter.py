"""What the PETSc adapter adds to `Solver`, on poisson(100).

Run it as `mpiexec -n 2 python -m benchmarks.petsc_adapter`. `Solver` gets matrices that are in LDU
form already, so turning PETSc's rows into faces counts against the adapter.
"""

from itertools import cycle
from typing import Any

from mpi4py import MPI
from petsc4py import PETSc

import ldusolve as ldu
from ldusolve.matrix.ldu import LduMatrix
from ldusolve.mpi import DistributedMatrix

from .timing import race

WORLD, SIZE, ROUNDS = MPI.COMM_WORLD, 100, 25


def _ksp(matrix: Any) -> Any:
    ksp = PETSc.KSP().create()
    ksp.setType("python")
    ksp.setPythonType("ldusolve.adapters.petsc.KSP")
    ksp.setTolerances(rtol=1e-8)
    ksp.setOperators(matrix)
    ksp.setErrorIfNotConverged(True)
    ksp.setFromOptions()
    return ksp


def _native(A: DistributedMatrix) -> Any:
    return A if WORLD.size > 1 else A.local


def _anew(A: DistributedMatrix) -> DistributedMatrix:
    """The same matrix, with nothing known of its mesh."""
    own = A.local
    return DistributedMatrix(LduMatrix(own.owner, own.neighbour, own.diag, own.upper), A.interfaces)


def main() -> None:
    whole, source, _ = ldu.gallery.poisson(SIZE)
    first, last = (len(source) * rank // WORLD.size for rank in (WORLD.rank, WORLD.rank + 1))
    rows, b = whole.to_scipy()[first:last], source[first:last].copy()
    sizes, mats, natives = [(len(b), len(source))] * 2, [], []
    for each in rows, 1.01 * rows:
        mats.append(PETSc.Mat().createAIJ(sizes, csr=(each.indptr, each.indices, each.data)))
        natives.append(DistributedMatrix.from_scipy(each))
    PETSc.Options()["ldusolve_backend"] = "serial"
    right, x = PETSc.Vec().createWithArray(b), mats[0].createVecRight()
    solver, ksp = ldu.Solver(_native(natives[0]), backend="serial"), _ksp(mats[0])
    next_native, next_mat = cycle(natives), cycle(mats)

    def our_step() -> None:
        solver.update(_native(next(next_native)))
        solver.solve(b)

    def their_step() -> None:
        ksp.setOperators(next(next_mat))
        ksp.solve(right, x)

    def their_first() -> None:
        (new := _ksp(mats[0])).solve(right, x)
        new.destroy()

    def our_first() -> None:
        ldu.solve(_native(_anew(natives[0])), b, backend="serial")

    races = {"step": (our_step, their_step), "first": (our_first, their_first)}
    for name, tasks in races.items():
        ours, theirs = race(dict(enumerate(tasks)), ROUNDS).values()
        PETSc.Sys.Print(f"{name}: {1e3 * ours:.0f} ms, and {theirs / ours:.2f} times that in PETSc")


if __name__ == "__main__":
    main()
