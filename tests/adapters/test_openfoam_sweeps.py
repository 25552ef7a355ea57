import numpy as np
import pytest
import scipy.sparse.linalg as spla

import ldusolve as ldu
from ldusolve.adapters.openfoam.sweeps import Couplings, Faces, sweep
from ldusolve.runtime.ranks import ALONE
from ldusolve.solver.loop.criteria import Criteria


def swept(A, b, x, *, coupled=0, rtol=1e-4, atol=0.0, min_iter=0, max_iter=1000):
    """The first `coupled` faces are given as couplings."""
    faces = Faces(A.topology.owner, A.topology.neighbour, A.upper, A.lower)
    owner, neighbour, upper, lower = (array[:coupled] for array in faces)
    rows, columns = np.append(owner, neighbour), np.append(neighbour, owner)
    couplings = Couplings(rows, np.append(upper, lower), lambda x: x[columns])
    criteria = Criteria(rtol, atol, "openfoam", min_iter, max_iter, None)
    inner = Faces(*(array[coupled:] for array in faces))
    return sweep(A.diag, inner, couplings, b, x, criteria, ALONE, symmetric=A.is_symmetric)


@pytest.fixture
def system():
    A, b, _ = ldu.gallery.convection_diffusion((12, 9), peclet=1)
    guess = 5 + np.random.default_rng(0).random(A.n_cells)
    return A.with_coefficients(1.5 * A.diag, A.upper, A.lower), b, guess


@pytest.mark.parametrize("coupled", [0, 30])
def test_its_residuals_are_the_true_ones(system, coupled):
    (A, b, x0), x = system, system[2].copy()
    result = swept(A, b, x, coupled=coupled)
    level = A @ np.full(len(x), x0.mean())
    factor = abs(A @ x0 - level).sum() + abs(b - level).sum()
    assert result[0] == pytest.approx(abs(b - A @ x0).sum() / factor, rel=1e-13)
    assert result[-1] == pytest.approx(abs(b - A @ x).sum() / factor, rel=1e-7)
    assert result[-1] <= 1e-4 * result[0]
    np.testing.assert_allclose(x, spla.spsolve(A.to_scipy(), b), atol=1e-2)


def test_a_sweep_is_a_step_with_dilu(system):
    A, b, x = system
    expected = x + ldu.aspreconditioner(A, preconditioner="dilu") @ (b - A @ x)
    assert len(swept(A, b, x, rtol=0.9)) - 1 == 1
    np.testing.assert_allclose(x, expected, rtol=1e-12)


def test_min_iter_beats_the_tolerance_and_max_iter(system):
    assert len(swept(*system, atol=10)) - 1 == 0
    assert len(swept(*system, atol=10, min_iter=3, max_iter=1)) - 1 == 3


def test_it_leaves_a_short_max_iter_to_a_stronger_method(system):
    assert swept(*system, max_iter=2) is None


def test_a_few_rows_that_only_look_like_penalties_are_swept(system):
    """As in sliver cells: they dwarf the least diagonal, but hold little of the residual."""
    A, b, x = system
    upper, lower = (side * np.where(ends == 5, 1e-9, 1) for side, ends in
                    ((A.upper, A.owner), (A.lower, A.neighbour)))  # fmt: skip
    rows = np.where(np.arange(len(b)) == 50, 1e-6, 1)
    A = A.with_coefficients(rows * A.diag, rows[A.owner] * upper, rows[A.neighbour] * lower)
    assert swept(A, rows * b, x, rtol=1e-5)
    np.testing.assert_allclose(x, spla.spsolve(A.to_scipy(), rows * b), atol=1e-2)


def spoil(A, b, fault):
    diag, b = A.diag.copy(), b.copy()
    match fault:
        case "weak":
            diag /= 1.5
        case "penalty":
            diag[5] = 1e20
        case "penalty beside a large cell":
            diag[5], diag[50] = 1e6, 5e3
        case "penalty among dominant rows":
            diag *= 1e5
            diag[5] = 1e30
        case "zero":
            diag[0] = 0
        case "nan":
            b[7] = np.nan
        case "diverging":
            diag[:30] /= 5
        case "unsorted":
            return ldu.LduMatrix(A.owner[::-1], A.neighbour[::-1], diag, A.upper, A.lower), b
        case "reversed":
            return ldu.LduMatrix(np.sort(A.neighbour), 0 * A.owner, 99 * diag, A.upper, A.lower), b
    return A.with_coefficients(diag, A.upper, A.lower), b


@pytest.mark.parametrize(
    "fault",
    [
        "weak",
        "penalty beside a large cell",
        "penalty among dominant rows",
        "penalty",
        "zero",
        "nan",
        "diverging",
        "unsorted",
        "reversed",
        "tight",
    ],
)
def test_it_declines_and_leaves_no_trace(system, fault):
    (A, b, x0), x = system, system[2].copy()
    before = swept(A, b, x0.copy())
    assert swept(*spoil(A, b, fault), x, rtol=1e-30 if fault == "tight" else 1e-6) is None
    assert np.array_equal(x, x0)
    assert swept(A, b, x) == before
