import numpy as np
import pytest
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
