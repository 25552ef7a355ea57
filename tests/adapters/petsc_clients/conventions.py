"""Checks of the PETSc adapter, for any number of ranks. It runs where petsc4py is installed."""

import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI
from petsc4py import PETSc
from scipy.sparse.linalg import spsolve

import ldusolve as ldu

COMM, REASON = MPI.COMM_WORLD, PETSc.KSP.ConvergedReason
SOLVER = "-ksp_type python -ksp_python_type ldusolve.adapters.petsc.KSP"
PRECONDITIONER = "-pc_type python -pc_python_type ldusolve.adapters.petsc.PC"


def share(n, size=1):
    """On three ranks, the middle one is empty."""
    cuts = [0, 0.4, 0.4, 1] if COMM.size == 3 else np.linspace(0, 1, COMM.size + 1)
    return slice(*(size * int(n // size * each) for each in cuts[COMM.rank : COMM.rank + 2]))


def matrix(M, size=1, kind="aij"):
    (rows := sp.csr_array(M)[share(M.shape[0], size)]).sort_indices()
    columns = share(M.shape[1], size)
    sizes = (rows.shape[0], M.shape[0]), (columns.stop - columns.start, M.shape[1])
    arrays = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    mat = PETSc.Mat().createAIJ(sizes, size, csr=arrays)
    mat.setOption(PETSc.Mat.Option.SYMMETRIC, kind == "sbaij")
    return mat.convert(kind)


def vector(mat, values, size=1):
    (vec := mat.createVecLeft()).array[:] = values[share(len(values), size)]
    return vec


def whole(vec):
    return np.concatenate(COMM.allgather(vec.array_r))


def solver(options, *mats, prefix="own_"):
    for name in PETSc.Options().getAll():
        PETSc.Options().delValue(name)
    PETSc.Options().insertString(f" -ksp_rtol 1e-10 {options}".replace(" -", f" -{prefix}"))
    (ksp := PETSc.KSP().create()).setOptionsPrefix(prefix)
    ksp.setOperators(*mats)
    ksp.setFromOptions()
    return ksp


def solved(ksp, b, size=1):
    mat = ksp.getOperators()[0]
    ksp.solve(vector(mat, b, size), x := mat.createVecRight())
    return whole(x)


def assert_close(x, expected):
    np.testing.assert_allclose(x, expected, atol=1e-6 * abs(expected).max())


@contextmanager
def refused(words):
    """PETSc's error 101 has ours as its cause."""
    said = "no error"
    try:
        yield
    except PETSc.Error:
        said = traceback.format_exc()
    assert words in said.split("The above exception")[0].split("Error: ")[-1], said


def viewed(ksp):
    with tempfile.TemporaryDirectory() as folder:
        path = COMM.bcast(f"{folder}/view")
        ksp.view(viewer := PETSc.Viewer().createASCII(path))
        viewer.destroy()
        return COMM.bcast(Path(path).read_text() if COMM.rank == 0 else None)


def poisson():
    A, b, _ = ldu.gallery.poisson(12)
    return A.to_scipy(), b


def formats_and_modes():
    beam = ldu.gallery.cantilever(4)
    M, modes = beam.matrix.to_scipy(), np.linalg.qr(ldu.rigid_body_modes(beam.points))[0]
    for kind in "aij", "baij", "sbaij":
        mat = matrix(M, 3, kind)
        mat.setNearNullSpace(
            PETSc.NullSpace().create(vectors=[vector(mat, each, 3) for each in modes.T])
        )
        assert_close(solved(ksp := solver(SOLVER, mat), beam.source, 3), spsolve(M, beam.source))
        assert ksp.reason == REASON.CONVERGED_RTOL
        assert 0 < ksp.its <= 20
        assert "3×3 blocks" in (text := viewed(ksp))
        assert "near-null" in text


def tolerances_and_monitors():
    (M, b), seen = poisson(), []
    ksp = solver(f"{SOLVER} -ksp_rtol 1e-5 -pc_type lu", mat := matrix(M))
    ksp.setMonitor(lambda _, iteration, residual: seen.append((iteration, residual)))
    ksp.setConvergenceHistory(reset=True)
    residual = np.linalg.norm(b - M @ (x := solved(ksp, b)))
    assert 1e-8 < residual / np.linalg.norm(b) <= 1e-5
    assert seen == list(enumerate(ksp.history))
    assert np.allclose(
        [seen[0][1], seen[-1][1], ksp.norm, ksp.its + 1],
        [np.linalg.norm(b), residual, residual, len(seen)],
    )

    guess = vector(mat, 1e3 + x)
    ksp.solve(vector(mat, b), guess)  # which ignores it
    assert np.array_equal(whole(guess), x)
    ksp.setInitialGuessNonzero(True)
    ksp.solve(vector(mat, b), guess)
    assert (ksp.its, ksp.reason) == (0, REASON.CONVERGED_RTOL)
    for options, reason in [
        ("-ksp_rtol 0 -ksp_atol 1e-3", REASON.CONVERGED_ATOL),
        ("-ksp_max_it 2", REASON.DIVERGED_MAX_IT),
        ("-ksp_rtol 0", REASON.CONVERGED_HAPPY_BREAKDOWN),
    ]:
        solved(ksp := solver(f"{SOLVER} {options}", mat), b)
        assert ksp.reason == reason, (options, ksp.reason)
        assert ("Raise -ksp_max_it" in viewed(ksp)) == (reason == REASON.DIVERGED_MAX_IT)


def options_and_updates():
    (M, b), updates, update = poisson(), [], ldu.Solver.update
    options = "-ldusolve_method gmres -ldusolve_preconditioner jacobi -ldusolve_backend serial"
    x = solved(ksp := solver(f"{SOLVER} {options} -ldusolve_recycle 2", mat := matrix(M)), b)
    assert "gmres with jacobi on serial" in viewed(ksp)
    ldu.Solver.update = lambda *arguments: updates.append(update(*arguments))
    solved(ksp, b)
    assert (updates, ksp.its <= 5) == ([], True)
    mat.scale(2)
    assert_close(solved(ksp, b), x / 2)
    assert len(updates) == 1
    ldu.Solver.update = update
    ksp.setOperators(matrix(wider := M @ M))
    assert_close(solved(ksp, b), spsolve(wider, b))


def transposes():
    A, b, _ = ldu.gallery.convection_diffusion(10)
    mat = matrix(M := sp.csr_array(sp.tril(A.to_scipy(), 50)))  # whose pattern is unsymmetric
    solver(SOLVER, mat).solveTranspose(vector(mat, b), x := mat.createVecRight())
    assert_close(whole(x), spsolve(M.T.tocsr(), b))
    both_ways = solver(f"-ksp_type bicg {PRECONDITIONER} -ldusolve_preconditioner amg", mat)
    assert_close(solved(both_ways, b), spsolve(M, b))
    assert both_ways.its <= 25


def shells_and_approximations():
    M, b = poisson()

    class Shifted:
        def mult(self, _, x, y):
            inner.mult(x, y)
            y.axpy(0.01, x)

    inner, shifted = matrix(M), M + 0.01 * sp.eye_array(len(b))
    (shell := PETSc.Mat().createPython(inner.getSizes(), Shifted())).setUp()
    for mat in shell, matrix(shifted):
        assert_close(solved(ksp := solver(SOLVER, mat, inner), b), spsolve(shifted, b))
        assert (ksp.reason, ksp.its <= 30) == (REASON.CONVERGED_RTOL, True)
    assert "approximation" in viewed(ksp)
    inner = matrix(M + sp.diags_array(np.r_[1e30, 0 * b[1:]]))  # a penalty row
    shifted, fixed = shifted + sp.diags_array(np.r_[1e30, 0 * b[1:]]), np.r_[1e30, b[1:]]
    assert_close(solved(ksp := solver(SOLVER, shell, inner), fixed), spsolve(shifted, fixed))
    assert ksp.reason == REASON.CONVERGED_RTOL
    solved(ksp := solver(f"{SOLVER} -ksp_rtol 0.5 -ksp_min_it 4", shell, inner), fixed)
    assert ksp.its == 4
    with refused("Pmat"):
        solved(solver(SOLVER, shell), b)


def nests_and_null_spaces():
    M, b = poisson()
    (held := matrix(M)).setNullSpace(PETSc.NullSpace().create(constant=True))  # which is wrong
    assert_close(solved(solver(SOLVER, held), b), spsolve(M, b))

    A, b, _ = ldu.gallery.stokes((48, 48))
    M, fields = A.to_scipy(), [A.diag != 0, A.diag == 0]
    blocks = [[matrix(M[i][:, j]) if i[0] or j[0] else None for j in fields] for i in fields]
    nest = PETSc.Mat().createNest(blocks)
    order = np.concatenate([np.flatnonzero(each)[share(each.sum())] for each in fields])
    source, x, null = (nest.createVecLeft() for _ in range(3))
    source.array[:], null.array[:] = b[order], fields[1][order] / 48
    nest.setNullSpace(PETSc.NullSpace().create(vectors=[null]))
    split = "-ksp_type fgmres -pc_type fieldsplit -pc_fieldsplit_type schur"
    split += " -pc_fieldsplit_schur_precondition selfp"
    split += f" {PRECONDITIONER} -ksp_type preonly".replace(" -", " -fieldsplit_0_")
    split += " -fieldsplit_1_ksp_type preonly -fieldsplit_1_pc_type jacobi"
    for options in SOLVER, split:
        (ksp := solver(options, nest)).solve(source, x)
        assert (ksp.reason > 0, ksp.its <= 80) == (True, True), (options, ksp.its)
        assert_close(whole(x), ldu.solve(A, b).x[np.concatenate(COMM.allgather(order))])
    (ksp := solver(SOLVER, nest)).solve(source, x)
    assert "schur" in viewed(ksp)
    source.array[:] += 1e-3 * fields[1][order]
    ksp.solve(source, x)
    assert ksp.reason < 0


def bad_input():
    M, b = poisson()
    with refused("non-finite b"):
        solved(solver(SOLVER, matrix(M)), np.r_[b[:-1], np.nan])
    with refused("unknown backend 'abacus'"):
        solved(solver(f"{SOLVER} -ldusolve_backend abacus", matrix(M)), b)
    with refused("non-finite"):
        solved(solver(PRECONDITIONER, matrix(M + sp.diags_array(np.r_[np.inf, 0 * b[1:]]))), b)
    with refused("square"):
        solved(solver(SOLVER, matrix(M[:, :-12])), b)


CHECKS = [
    formats_and_modes,
    tolerances_and_monitors,
    options_and_updates,
    transposes,
    shells_and_approximations,
    nests_and_null_spaces,
    bad_input,
]
for check in [globals()[name] for name in sys.argv[1:]] or CHECKS:
    check()
if COMM.allreduce(1) and COMM.rank == 0:
    print("all passed")
