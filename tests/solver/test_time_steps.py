"""What a solver saves from one step to the next: corrections, and coefficients that stay."""

import numpy as np
import pytest
from support import device_of, float64_gpu, relative_residual

import ldusolve as ldu
from ldusolve.adapters._kept import KeptSolver
from ldusolve.matrix.snapshot import RowScanner


def steps(A, count):
    """Matrices and sources that drift smoothly. The sources balance."""
    shapes = np.random.default_rng(0).standard_normal((3, A.n_cells))
    shapes -= shapes.mean(axis=1, keepdims=True)
    for t in 1 + np.arange(count) / 20:
        lower = None if A.lower is A.upper else t * A.lower
        yield A.with_coefficients(t * A.diag, t * A.upper, lower), [1, t, t * t] @ shapes


def closed_box():
    A = ldu.gallery.poisson((14, 14)).matrix
    return A.with_coefficients(A.diag - A @ np.ones(A.n_cells), A.upper)


def with_penalty():
    A = ldu.gallery.poisson((14, 14)).matrix
    A.diag[3] = 1e25
    return A


KINDS = {
    "symmetric": lambda: ldu.gallery.poisson((14, 14)).matrix,
    "unsymmetric": lambda: ldu.gallery.convection_diffusion((14, 14), peclet=1).matrix,
    "floating": closed_box,
    "penalty": with_penalty,
}


@pytest.mark.parametrize("kind", KINDS)
def test_recycling_saves_iterations_and_keeps_the_callers_residuals(backend, kind):
    A = KINDS[kind]()
    plain, recycling = (ldu.Solver(A, backend=backend, recycle=k) for k in (0, 4))
    guess = np.full(A.n_cells, 2.0 * (kind == "floating"))
    for following, b in steps(A, 5):
        plain.update(following)
        recycling.update(following)
        expected, found = plain.solve(b, guess), recycling.solve(b, guess)
        assert found.history[0] == found.initial_residual == expected.initial_residual
        assert found.final_residual <= 1e-8 * found.initial_residual
        np.testing.assert_allclose(found.x, expected.x, atol=1e-5)
    assert found.iterations <= expected.iterations / 3


def test_recycling_survives_anything_between_solves():
    A, b, _ = ldu.gallery.poisson((14, 14))
    solver = ldu.Solver(A, recycle=3)
    for factor in 1, 1, 1e150, 0, 1e-150, -1:
        x = solver.solve(factor * b).x
        np.testing.assert_allclose(A @ x, factor * b, atol=1e-6 * abs(factor))
    assert not solver.solve(b, max_iter=0, check=False).x.any()
    for other, source, _ in ldu.gallery.stretched((14, 14)), ldu.gallery.poisson(5):
        solver.update(other)
        assert relative_residual(other, source, solver.solve(source).x) <= 1e-8


@pytest.mark.parametrize("count", [-1, 33, 1.5, True])
def test_a_bad_recycle_is_refused(count):
    with pytest.raises(ValueError, match="recycle"):
        ldu.Solver(ldu.gallery.poisson(2).matrix, recycle=count)


@pytest.mark.parametrize(("rtol", "recycles"), [(0.3, False), (1e-8, True)])
def test_a_host_recycles_only_long_solves(rtol, recycles):
    kept = KeptSolver("auto", "auto", "serial", recycle=4, adaptive=True)
    for A, b in steps(ldu.gallery.poisson(30).matrix, 9):
        last = kept.given(A).solve(b, rtol=rtol).iterations
    assert (last < ldu.solve(A, b, rtol=rtol).iterations) == recycles


def test_one_changed_value_is_seen_after_many_repeats(backend):
    A, b, _ = ldu.gallery.convection_diffusion((20, 20))
    solver = ldu.Solver(A, backend=backend)
    for array in A.diag, A.upper, A.lower:
        for _ in range(3):
            solver.update(A)
        array[101] *= 1.25
        solver.update(A)
        assert relative_residual(A, b, solver.solve(b).x) <= 1e-8


def test_a_refused_matrix_is_refused_again_and_its_faces_are_not_lost():
    A, b, _ = ldu.gallery.poisson((20, 20))
    solver = ldu.Solver(A, preconditioner="dic")
    solver.update(A)
    A.upper[:], A.diag[5] = -0.5, 0
    for _ in range(3):
        with pytest.raises(ValueError, match="zero diagonal"):
            solver.update(A)
    A.diag[5] = 4
    solver.update(A)
    assert relative_residual(A, b, solver.solve(b).x) <= 1e-8


def test_what_has_not_changed_is_not_scanned_or_sent(monkeypatch):
    backend, (A, b, _) = float64_gpu(), ldu.gallery.convection_diffusion((20, 20))
    solver, device = ldu.Solver(A, backend=backend), device_of(backend)

    def sent(A):
        before = device.counts["bytes up"]
        solver.update(A.with_coefficients(A.diag.copy(), A.upper.copy(), A.lower.copy()))
        return device.counts["bytes up"] - before

    assert sent(A) == 8 * (A.n_cells + 2 * A.n_faces)
    A.diag[:] *= 1.01
    assert sent(A) == 8 * A.n_cells
    monkeypatch.delattr(RowScanner, "scan")
    assert sent(A) == 0
    assert relative_residual(A, b, solver.solve(b).x) < 1e-8
