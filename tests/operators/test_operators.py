import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from support import preconditioners_of, relative_residual

import ldusolve as ldu
from ldusolve.gates.samples import tangled

X = np.random.default_rng(0).random((200, 3))


def test_products(backend):
    A = tangled(200)
    operator, M = ldu.aslinearoperator(A, backend=backend), A.to_scipy()
    A.upper[:] = 0  # the operator holds a snapshot
    narrow = backend.name == "gpu-f32"
    assert operator.dtype == (np.float32 if narrow else np.float64)
    for ours, theirs in [
        (operator.matvec(X[:, 0]), M @ X[:, 0]),
        (operator.rmatvec(X[:, 0]), M.T @ X[:, 0]),
        (operator.matmat(X), M @ X),
        (operator @ (1j * X[:, 1]), M @ (1j * X[:, 1])),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=1e-5 if narrow else 1e-13)


@pytest.mark.parametrize("method", [spla.cg, spla.bicgstab, spla.gmres])
def test_inside_scipys_solvers(backend, method):
    A, b = tangled(200, symmetric=method is spla.cg), X[:, 0]
    rtol = 1e-4 if backend.name == "gpu-f32" else 1e-10
    for name in preconditioners_of(backend):
        M = ldu.aspreconditioner(A, preconditioner=name, backend=backend)
        x, info = method(ldu.aslinearoperator(A, backend=backend), b, M=M, rtol=rtol)
        assert info == 0
        assert relative_residual(A, b, x) <= 2 * rtol


def test_a_preconditioner_follows_updates(backend):
    A = tangled(200)
    M = ldu.aspreconditioner(A, preconditioner="jacobi", backend=backend)
    for matrix in A, A.with_coefficients(1e9 * A.diag, 1e9 * A.upper, 1e9 * A.lower), tangled(30):
        M.update(matrix)
        r = X[: matrix.n_cells, 0]
        np.testing.assert_allclose(M @ r, r / matrix.to_scipy().diagonal(), rtol=1e-5)


def test_the_transpose_and_the_adjoint(backend):
    A = tangled(200)
    operator, expected = ldu.aslinearoperator(A, backend=backend), A.to_scipy().T @ X
    for transpose in operator.T, operator.H:
        np.testing.assert_allclose(transpose @ X, expected, atol=1e-5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_preconditioners_transpose_is_exact_and_follows_updates(backend, symmetric):
    A, (x, y) = tangled(600, symmetric=symmetric), np.random.default_rng(0).random((2, 600))
    factors = 1 + np.arange(600) % 3 + 1e25 * (np.arange(600) == 5)  # with a penalty row
    penalised = A.with_coefficients(factors * A.diag, A.upper, A.lower)
    for name in "none", *preconditioners_of(backend):
        M = ldu.aspreconditioner(A, preconditioner=name, backend=backend)
        for matrix in A, penalised, A:
            M.update(matrix)
            assert y @ (M @ x) == pytest.approx(M.rmatvec(y) @ x, rel=2e-5), name
        assert np.array_equal(M.T @ y, M.rmatvec(y))


def test_a_transpose_is_that_of_the_snapshot():
    M = ldu.aspreconditioner(A := tangled(200), preconditioner="dilu")
    A.lower[:] = 0
    np.testing.assert_allclose(M.T @ np.eye(200), (M @ np.eye(200)).T, atol=1e-14)


def test_bicg_and_qmr(backend):
    A, b, _ = ldu.gallery.convection_diffusion((20, 20))
    M, operator = ldu.aspreconditioner(A, preconditioner="amg", backend=backend), A.to_scipy()
    identity = spla.aslinearoperator(np.eye(400))
    for x, info in (
        spla.bicg(operator, b, M=M, maxiter=20),
        spla.qmr(operator, b, M1=identity, M2=M, maxiter=20),
    ):
        assert (info, relative_residual(A, b, x) < 2e-5) == (0, True)


def test_the_transpose_in_a_closed_vortex():
    M = ldu.gallery.convection_diffusion((30, 30), vortex=True).matrix.to_scipy()
    closed, (x, y) = M - sp.diags_array(M.sum(axis=1)), np.random.default_rng(0).random((2, 900))
    inverse = ldu.aspreconditioner(closed, preconditioner="amg")
    assert y @ (inverse @ x) == pytest.approx((inverse.T @ y) @ x, rel=1e-4)


def test_both_ways_invert_penalty_rows():
    A, b, _ = ldu.gallery.poisson((10, 10))
    A.diag[::7], b[::7] = 1e30, 1e30
    M = ldu.aspreconditioner(A, preconditioner="dic")
    for x in M @ b, M.T @ b:
        assert abs(x[::7] - 1).max() < 1e-12
        assert abs(x).max() < 10
