"""Boundary rows that are written in other units than the inner ones."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import relative_residual, with_boundary_rows

import ldusolve as ldu
from ldusolve.matrix.row_units import levelling_weights
from ldusolve.matrix.snapshot import RowScanner
from ldusolve.runtime.team import Team

SIDE = 48


def solve(A, b, **options):
    return ldu.solve(A, b, preconditioner="amg", **options)


@pytest.mark.parametrize("peclet", [0.0, 1.0])
@pytest.mark.parametrize("has_neumann", [False, True])
def test_the_scale_of_the_inner_rows_hardly_matters(has_neumann, peclet):
    counts = []
    for scale in 1.0, 1e-9, 1e-3, 3.0, 100.0, 1e6, 1e15, -1.0, -1e-4, -1e4:
        A, b, exact = with_boundary_rows(SIDE, scale, has_neumann=has_neumann, peclet=peclet)
        counts.append((solution := solve(A, b)).iterations)
        np.testing.assert_allclose(solution.x, exact, atol=1e-4)
    assert max(counts) <= 2 * counts[0] <= 40


def test_on_every_backend_with_updates_and_transposes(backend):
    A, b, exact = with_boundary_rows(32, 1e4)
    solver = ldu.Solver(A, preconditioner="amg", backend=backend)
    for scale in 1e4, 1e3:
        A, b, exact = with_boundary_rows(32, scale)
        solver.update(A)
        np.testing.assert_allclose(solver.solve(b, max_iter=25).x, exact, atol=1e-4)
        adjoint = solver.solve(exact, transpose=True, max_iter=25)
        assert relative_residual(A.T, exact, adjoint.x) <= 1e-8


def test_a_transpose_shares_the_weights_where_the_fixed_rows_are_penalties():
    A, _, exact = with_boundary_rows(SIDE, 1e-6)
    solver = ldu.Solver(A, preconditioner="amg")
    adjoint = solver.solve(exact, transpose=True, max_iter=25)
    assert relative_residual(A.T, exact, adjoint.x) <= 1e-8


@pytest.mark.parametrize("first", [1.0, 1e6])
def test_the_adjoint_of_a_point_source_follows_the_scale(first):
    A, b, _ = with_boundary_rows(SIDE, first, has_neumann=False)
    solver, point = ldu.Solver(A, preconditioner="amg"), 1.0 * (np.arange(len(b)) == 1000)
    for scale in first, 1e6, 1.0:
        solver.update(A := with_boundary_rows(SIDE, scale, has_neumann=False)[0])
        assert (
            relative_residual(A.T, point, solver.solve(point, transpose=True, max_iter=20).x)
            <= 1e-8
        )


def test_a_source_in_the_faint_rows_alone_ends_at_round_off():
    """Multigrid's x is then as large beside b as that of a singular matrix."""
    A = with_boundary_rows(SIDE, 2e11)[0]
    is_wall = np.diff(A.indptr) == 1
    solution = solve(A, np.where(is_wall, 3.0, 0), max_iter=40)
    assert solution.status == "roundoff"
    np.testing.assert_allclose(solution.x, 3, rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-9, 2e11])
def test_a_singular_system_with_such_rows_still_fails(scale):
    """Its columns are scaled too, so that it does not float along a constant."""
    A, b, exact = with_boundary_rows(24, scale)
    walls = np.flatnonzero(np.diff(A.indptr) == 1)
    inner = np.where(walls % 24, walls - 1, walls + 1)
    A = (A - sp.coo_array((np.ones(len(walls)), (walls, inner)), A.shape)) @ sp.diags_array(
        2 + exact
    )
    b = abs(A.diagonal())
    for name in "auto", "amg":
        assert not ldu.solve(A, b, preconditioner=name, check=False, max_iter=300).success


def test_many_columns():
    A, b, _ = with_boundary_rows(SIDE, 1e4)
    B = b[:, None] * np.random.default_rng(0).uniform(1, 2, (len(b), 8))
    solutions = ldu.Solver(A, preconditioner="amg").solve_many(B, max_iter=25)
    for column, solution in zip(B.T, solutions, strict=True):
        assert relative_residual(A, column, solution.x) <= 1e-8


def test_a_solver_notices_rows_that_come_to_differ():
    A, b, _ = with_boundary_rows(SIDE, 1.0)
    (solver := ldu.Solver(A, preconditioner="amg")).solve(b)
    A, b, _ = with_boundary_rows(SIDE, 1e6)
    for _ in range(2):
        solver.update(A)
        solution = solver.solve(b)
    assert solution.iterations <= 20


def test_scipy_gets_the_cycle_and_its_exact_transpose():
    A, b, exact = with_boundary_rows(SIDE, 1e4)
    M = ldu.aspreconditioner(A, preconditioner="amg")
    u, v = np.random.default_rng(0).random((2, len(b)))
    assert u @ (M @ v) == pytest.approx(v @ M.rmatvec(u), rel=1e-4)
    x, info = sp.linalg.bicgstab(A, b, M=M, rtol=1e-8, maxiter=30)
    assert info == 0
    np.testing.assert_allclose(x, exact, atol=1e-4)


@pytest.mark.parametrize("block_size", [1, 3])
def test_steel_on_rollers_with_rows_of_the_identity(block_size):
    beam = ldu.gallery.cantilever(5)
    K, modes = beam.matrix.to_scipy().tocsr(), ldu.rigid_body_modes(beam.points)
    is_fixed = (beam.points == beam.points.min(axis=0)).ravel()
    counts = []
    for young in 1 / K.diagonal().mean(), 2e11, -1e3:
        A = sp.diags_array(young * ~is_fixed) @ K + sp.diags_array(1.0 * is_fixed)
        b = young * beam.source * ~is_fixed
        counts.append((found := solve(A, b, near_null=modes, block_size=block_size)).iterations)
        assert relative_residual(A, b, found.x) <= 1e-8
        adjoint = ldu.Solver(A, preconditioner="amg", near_null=modes, block_size=block_size)
        assert adjoint.solve(b, transpose=True, max_iter=40).success
    assert max(counts) <= counts[0] + 3 <= 20


@pytest.mark.parametrize(
    "make", [ldu.gallery.convection_diffusion, ldu.gallery.coupled_flow, ldu.gallery.compressible]
)
def test_finite_volumes_get_no_weights(make):
    A = make(8).matrix
    snapshot = RowScanner(A.topology, Team()).scan(A)
    assert snapshot.asymmetry
    assert levelling_weights(snapshot, spares_fixed=False) is None
