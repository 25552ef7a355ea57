"""On random meshes: a success is always true, and an M-matrix always succeeds."""

import numpy as np
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GPU_BACKENDS, preconditioners_of

import ldusolve as ldu
from ldusolve.krylov import METHODS

EPSILON = np.finfo(float).eps


@st.composite
def systems(draw, m_matrix):
    n = draw(st.integers(1 if m_matrix else 2, 40))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    owner, neighbour = rng.integers(0, n, (2, draw(st.integers(0, 3 * n))))
    decades = draw(st.sampled_from([0, 1, 3]))
    upper = -(10 ** rng.uniform(-decades, 0, len(owner)))
    lower = upper if draw(st.booleans()) else -(10 ** rng.uniform(-decades, 0, len(owner)))
    reach = -np.bincount(owner, upper, n) - np.bincount(neighbour, lower, n)
    if m_matrix:
        diag = reach + 10 ** rng.uniform(-4, 0, n)
    else:  # indefinite, singular or not dominant
        factors = draw(st.sampled_from([[1], [1, 1.001], [0.5, 1], [-1, 1, 2]]))
        diag = np.where(reach == 0, 1, reach * rng.choice(factors, n))
        neighbour = np.where(owner == neighbour, (owner + 1) % n, neighbour)
    scale = draw(st.sampled_from([1, -1, 1e-60, -1e60]))
    A = ldu.LduMatrix(owner, neighbour, scale * diag, scale * upper, scale * lower)
    return A, rng.standard_normal(n), draw(st.sampled_from([0, 1])) * rng.standard_normal(n) / scale


def examples(backend):
    return settings(max_examples=15 if backend.name in GPU_BACKENDS else 200)


def test_every_m_matrix_succeeds(backend):
    @examples(backend)
    @given(systems(m_matrix=True), st.sampled_from(preconditioners_of(backend)))
    def check(system, preconditioner):
        A, b, x0 = system
        solution = ldu.solve(A, b, x0, preconditioner=preconditioner, backend=backend, rtol=1e-12)
        exact = np.linalg.solve(A.to_scipy().toarray(), b)
        assert abs(solution.x - exact).max() <= 1e-6 * abs(exact).max()

    check()


def test_scipy_bears_every_success_out(backend):
    @examples(backend)
    @given(
        systems(m_matrix=False),
        st.sampled_from(["auto", *METHODS]),
        st.sampled_from(["none", *preconditioners_of(backend)]),
        st.sampled_from([1e-3, 1e-9, 0]),
    )
    def check(system, method, preconditioner, rtol):
        A, b, x0 = system
        M = A.to_scipy()
        if not M.diagonal().all() or (method == "cg" and not A.is_symmetric):
            return
        solution = ldu.solve(
            A, b, x0, method=method, preconditioner=preconditioner, backend=backend, rtol=rtol,
            max_iter=60, check=False,
        )  # fmt: skip
        x, norm, D = solution.x, np.linalg.norm, sp.diags_array(1 / M.diagonal())
        assert np.isfinite([*x, *solution.history]).all()
        rounding = EPSILON * (abs(M) @ abs(x) + abs(b))
        if solution.status == "converged":
            assert norm(b - M @ x) <= rtol * norm(b - M @ x0) + 2 * norm(rounding)
        if solution.status == "roundoff":
            assert norm(D @ (b - M @ x)) <= 6 * norm(D @ rounding)
        if solution.success:
            assert norm(D @ rounding) <= 1e-2 * norm(D @ b)

    check()
