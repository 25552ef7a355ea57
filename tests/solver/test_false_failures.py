"""Right answers that a wary stopping test could call failures, or iterate on long past."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from support import float64_gpu
from test_hard_systems import assert_solves, diffusion, noise

import ldusolve as ldu


def first_met(solution):
    return int(np.argmax(solution.history <= 1e-8 * solution.history[0]))


def solid(side=24, stiffness=10.0):
    """Bilinear elements of plane strain, clamped, with assembly's noise in its zeros."""
    ones, n = np.ones(side), side * side
    mass = sp.diags_array([ones[1:], 4 * ones, ones[1:]], offsets=[-1, 0, 1]) / 6
    second = sp.diags_array([-ones[1:], 2 * ones, -ones[1:]], offsets=[-1, 0, 1])
    first = sp.diags_array([-ones[1:], ones[1:]], offsets=[-1, 1]) / 2
    xx, yy, xy = sp.kron(second, mass), sp.kron(mass, second), -sp.kron(first, first)
    xy = (stiffness + 1) * xy + 1e-17 * sp.diags_array(noise(n))
    return sp.block_array([[(stiffness + 2) * xx + yy, xy], [xy.T, xx + (stiffness + 2) * yy]])


def test_a_solid_ends_where_it_meets_the_tolerance():
    A, b = solid(), noise(1152)
    assert_solves(solution := ldu.solve(A, b, method="cg", preconditioner="amg"), A, b)
    assert solution.iterations == first_met(solution)


@pytest.mark.parametrize("swapped", [False, True])
def test_rows_whose_terms_vanish(backend, swapped):
    """Pressures near 1e5, and saturations that are exactly zero ahead of a front."""
    is_wet = 1.0 * (np.arange(64) < 24)
    water = [1e-9 * sp.diags_array(is_wet) @ diffusion(8), 3 * sp.eye_array(64)]
    oil = [1e-8 * diffusion(8), -sp.diags_array([4.0, -1], offsets=[0, -1], shape=(64, 64))]
    A = sp.block_array([water, oil] if swapped else [oil, water], format="csr")
    units, x = np.repeat([1e5, 0.05], 64), noise(128) * np.r_[np.ones(64), is_wet]
    solution = ldu.solve(A, A @ (units * x), backend=backend)
    np.testing.assert_allclose(solution.x / units, x, atol=1e-4)


def test_a_wide_range_without_stiff_clusters_takes_one_pass():
    k = np.exp(3 * noise(90 * 90)).reshape(90, 90)
    k[::3] *= 1e-2
    solution = ldu.solve(A := diffusion(90, k), b := noise(8100), preconditioner="amg")
    assert_solves(solution, A, b)
    assert solution.iterations <= 1.3 * first_met(solution)


def test_stiff_inclusions_without_a_source_take_one_pass():
    k = np.pad(np.full((10, 10), 1e5), 15, constant_values=1)
    solution = ldu.solve(diffusion(40, k), noise(1600), rtol=1e-6)
    assert solution.history[-2] > 1e-6 * solution.history[0]


def test_an_unknown_in_small_units_is_no_penalty():
    A, b = diffusion(6) @ sp.diags_array(np.where(np.arange(36) == 14, 1e9, 1)), np.ones(36)
    solution = ldu.solve(A, b, np.zeros(36))
    assert solution.initial_residual == pytest.approx(6)
    np.testing.assert_allclose(solution.x, spsolve(A.tocsc(), b), rtol=1e-6)


def test_an_imbalance_of_mere_rounding_is_consistent():
    ties = sp.coo_array(([1.0, -1], ([0, 0], [14, 15])), shape=(1, 36))
    A, x = diffusion(6, wall=0) + 1e10 * ties.T @ ties, noise(36) - noise(36).mean()
    np.testing.assert_allclose(ldu.solve(A, A @ x, rtol=1e-12).x, x, atol=1e-4)


@pytest.mark.parametrize(("name", "n"), [("serial", 1_000_001), ("gpu", 200_001)])
def test_a_hub_of_equal_entries_reaches_roundoff(name, n):
    """Its row's sum would gather rounding in proportion to its length."""
    backend = float64_gpu() if name == "gpu" else name
    diag = np.append(0.1 * n + 1, np.full(n - 1, 0.1))
    A = ldu.LduMatrix(np.zeros(n - 1, int), np.arange(1, n), diag, np.full(n - 1, -0.1))
    solution = ldu.solve(A, np.full(n, 0.3), rtol=0, backend=backend, preconditioner="jacobi")
    assert solution.x[0] == pytest.approx(0.3 * n / 1.1, rel=1e-9)
