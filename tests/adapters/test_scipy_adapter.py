import inspect

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from support import relative_residual

import ldusolve as ldu
from ldusolve.adapters import scipy as ours

A, B = ldu.gallery.poisson((12, 11)).matrix.to_scipy(), np.random.default_rng(0).random(132)
A = A + sp.diags_array(B)
JACOBI = sp.diags_array(1 / A.diagonal())
each_method = pytest.mark.parametrize("name", ours.__all__)


@each_method
def test_signatures_extend_scipys(name):
    def shape(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert shape(getattr(ours, name))[:-2] == shape(getattr(spla, name))


@each_method
def test_the_tolerance_is_relative_to_b(name, backend):
    solve = getattr(ours, name)
    x, info = solve(A, B, rtol=1e-9, backend=backend)
    assert (info, relative_residual(A, B, x) <= 1e-9) == (0, True)
    again, info = solve(A, B, x0=x, backend=backend)
    assert (info, np.array_equal(again, x)) == (0, True)
    assert not solve(A, 0 * B, x0=x, backend=backend)[0].any()


@each_method
def test_running_out_gives_the_count(name):
    extra = {"restart": 3} if name == "gmres" else {}
    assert getattr(ours, name)(A, B, rtol=1e-12, maxiter=2, M=JACOBI, **extra)[1] == 2


@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_callbacks_see_scipys_iterates(name, backend):
    expected, found = [], []
    getattr(spla, name)(A, B, M=JACOBI, maxiter=6, callback=lambda x: expected.append(x.copy()))
    getattr(ours, name)(
        A, B, preconditioner="jacobi", maxiter=6, callback=found.append, backend=backend
    )
    np.testing.assert_allclose(found, expected, rtol=1e-3 if backend.name == "gpu-f32" else 1e-9)


@pytest.mark.parametrize("kind", ["x", "pr_norm", "legacy"])
def test_gmres_callbacks_match_scipys(kind):
    expected, found = [], []
    options = {"restart": 4, "maxiter": 3, "rtol": 1e-12, "callback_type": kind}
    _, info = spla.gmres(A, B, callback=lambda seen: expected.append(np.copy(seen)), **options)
    assert ours.gmres(A, B, callback=found.append, preconditioner="none", **options)[1] == info
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@each_method
def test_a_users_own_preconditioner(name):
    exact, calls = spla.splu(sp.csc_array(1e30 * A)), []
    M = spla.LinearOperator(A.shape, lambda r: calls.append(r) or exact.solve(r), dtype=float)
    x, info = getattr(ours, name)(1e30 * A, B, M=M, rtol=1e-12)
    assert (info, len(calls)) == (0, 1)
    assert relative_residual(1e30 * A, B, x) <= 1e-12


def test_a_penalty_row_does_not_swamp_the_tolerance():
    extra = 1e30 * (np.arange(132) == 0)
    penalised = A + sp.diags_array(extra)
    x, _ = ours.cg(penalised, B + extra, rtol=1e-10)
    np.testing.assert_allclose((penalised @ x)[1:], B[1:], atol=1e-8)


@each_method
def test_a_matrix_free_a_with_the_users_m(name, backend):
    x, info = getattr(ours, name)(spla.aslinearoperator(A), B, M=JACOBI, backend=backend)
    assert (info, relative_residual(A, B, x) <= 1e-5) == (0, True)


def test_the_plain_residual_alone_decides():
    scales, seen = np.where(np.arange(132) % 50 == 20, 1e9, 1), []
    M, b = sp.diags_array(scales) @ A, scales * B
    _, info = ours.gmres(
        M, b, callback=seen.append, callback_type="pr_norm", preconditioner="jacobi"
    )
    assert (info, seen[-1] <= 1e-5 < min(seen[:-1], default=1)) == (0, True)
