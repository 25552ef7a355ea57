"""Complete and incomplete factors: their order, their pivots and their memory."""

import logging
import sys
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from support import run_python
from test_hard_systems import assert_solves, convection, diffusion, noise

import ldusolve as ldu
from ldusolve.matrix import ordering, superlu
from ldusolve.preconditioners import factors


@pytest.fixture
def made(monkeypatch):
    """For each call of SuperLU: whether it pivots, whether it is incomplete, and its entries."""
    calls, make = [], superlu.SuperLU.__init__

    def spy(self, M, order, *, incomplete):
        make(self, M, order, incomplete=incomplete)
        calls.append((order is None, incomplete, self._factors.nnz))

    monkeypatch.setattr(superlu.SuperLU, "__init__", spy)
    return calls


@pytest.fixture
def dear_lu(monkeypatch):
    monkeypatch.setattr(factors, "_ILU_PRICE", 0)


def saddle(side=12):
    gradient = sp.hstack(convection(side, [-1.0, 1, 0])).T
    return sp.block_array([[sp.block_diag([diffusion(side)] * 2), gradient], [gradient.T, None]])


def on_a_thread(work):
    results = []
    (thread := threading.Thread(target=lambda: results.append(work()))).start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("name", ["ilu", "lu"])
@pytest.mark.parametrize("method", ["auto", "cg", "bicgstab"])
def test_factors_serve_every_method(backend, name, method, dear_lu):
    solution = ldu.solve(diffusion(), noise(), method=method, preconditioner=name, backend=backend)
    assert_solves(solution, diffusion(), noise())
    assert solution.preconditioner == name
    assert solution.iterations in ([1] if name == "lu" else range(2, 7))


def test_a_saddle_point_needs_no_pivoting(made):
    A = sp.csr_array(saddle())
    solution = ldu.solve(A, b := noise(432), rtol=1e-12)
    assert (solution.iterations, [call[:2] for call in made]) == (1, [(False, False)])
    M = ldu.aspreconditioner(A)
    np.testing.assert_allclose(A @ (M @ b), b, atol=1e-10)


def test_pivoting_is_the_fallback(made):
    """In any order, each block's second pivot is lost in rounding."""
    block = np.array([[1, 1, 2], [1, 1, 1], [0.5, 1, 1]]) + 2.3e-16 * np.eye(3)
    A = sp.csr_array(sp.kron(diffusion(5)[:20, :20], block))
    assert_solves(ldu.solve(A, noise(60), preconditioner="lu"), A, noise(60), error=1e-10)
    assert [pivots for pivots, *_ in made] == [False, True]


@pytest.mark.parametrize("has_metis", [False, True])
def test_the_fill_is_foretold(made, monkeypatch, has_metis):
    if has_metis:
        pytest.importorskip("pymetis")
    monkeypatch.setattr(ordering, "_DISSECTION_COST", 0 if has_metis else np.inf)
    A, b, _ = ldu.gallery.poisson(18)
    ldu.solve(A, b, preconditioner="lu")
    foretold = ordering.symmetric_ordering(A.to_scipy()).entries
    assert foretold == pytest.approx(made[0][2], rel=0.1)
    monkeypatch.setattr(ordering, "_DISSECTION_COST", np.inf)
    assert (foretold < ordering.symmetric_ordering(A.to_scipy()).entries) == has_metis


def test_a_dense_row_goes_last():
    border = sp.csr_array(np.ones((1, 1600)))
    M = sp.block_array([[sp.eye_array(1), border], [border.T, diffusion(40)]], format="csr")
    assert (ordering.separator(M), ordering.symmetric_ordering(M).order[-1]) == (40, 0)


def test_ilu_is_complete_where_that_is_cheaper(made):
    assert ldu.solve(diffusion(), noise(), preconditioner="ilu").iterations == 1
    assert [incomplete for _, incomplete, _ in made] == [False]


def test_a_long_factorisation_is_announced(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "ldusolve")
    for limit, expected in (1e9, False), (1e3, True):
        monkeypatch.setattr(factors, "_LONG", limit)
        ldu.Solver(diffusion(), preconditioner="lu")
        assert ("factorising 256 unknowns, into about" in caplog.text) == expected


@pytest.mark.parametrize("name", ["auto", "ilu"])
def test_repeated_constraints(name, dear_lu):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        C = sp.eye_array(144, format="csr")[rng.integers(144, size=40)]
        A = sp.block_array([[diffusion(12), C.T], [C, None]], format="csr")
        b = A @ (x := rng.random(184))
        np.testing.assert_allclose(ldu.solve(A, b, preconditioner=name).x[:144], x[:144], atol=1e-5)
    failure = ldu.solve(A, b + noise(184), preconditioner=name, check=False)
    assert not failure.success
    assert ("singular to working precision" in failure.message) == (name == "auto")


def test_a_defective_singular_matrix():
    rows = [[0, 3, 0, 1, 1], [0, 0, 0, 0, 2], [0, 3, 0, 0, 4], [4, 0, 3, 0, 0], [0, 0, 0, 3, 3]]
    b = (A := sp.csr_array(rows, dtype=float)) @ np.arange(1, 6)
    np.testing.assert_allclose(A @ ldu.solve(A, b).x, b, atol=1e-6)


def test_a_lack_of_memory_is_explained(monkeypatch):
    def refuse(*_, **__):
        raise MemoryError

    monkeypatch.setattr("scipy.sparse.linalg.splu", refuse)
    with pytest.raises(MemoryError, match="256 unknowns do not fit in memory"):
        ldu.Solver(diffusion(), preconditioner="lu")


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_blas_has_its_buffer_when_memory_runs_out():
    script = """
import resource, signal, numpy as np, scipy.sparse as sp, scipy.sparse.linalg as linalg
from ldusolve.matrix.superlu import SuperLU

def in_little_memory(*arguments, splu=linalg.splu, **options):
    taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + (12 << 20),) * 2)
    signal.alarm(10)
    return splu(*arguments, **options)

linalg.splu = in_little_memory
factors = SuperLU(sp.csc_array(60 * np.eye(60) + 1), None, incomplete=False)
print(factors.solve(np.full(60, 120.0), transpose=False).sum())
"""
    assert float(run_python(script)) == pytest.approx(60)


@pytest.mark.parametrize("make", [lambda work: work(), on_a_thread])
def test_the_transpose_has_the_same_factors(make, monkeypatch):
    A = sp.csr_array(sp.diags_array(np.exp(noise(432))) @ saddle())
    solver = make(lambda: ldu.Solver(A))
    M = make(lambda: ldu.aspreconditioner(A))
    monkeypatch.delattr(superlu.SuperLU, "__init__")
    assert_solves(solver.solve(b := noise(432)), A, b)
    assert_solves(solution := solver.solve(b, transpose=True), A.T, b)
    assert solution.iterations == 1
    np.testing.assert_allclose(A.T @ (M.T @ b), b, atol=1e-9)


def test_factors_that_other_threads_replace_do_not_leak():
    code = """
        import threading, psutil, ldusolve as ldu
        A = ldu.gallery.poisson(20).matrix
        solver, sizes = ldu.Solver(A, preconditioner="lu"), []
        for step in range(14):
            scaled = A.with_coefficients(A.diag + step, A.upper)
            thread = threading.Thread(target=solver.update, args=[scaled])
            thread.run() if step % 3 == 0 else (thread.start(), thread.join())
            sizes.append(psutil.Process().memory_info().rss)
        print((sizes[-1] - sizes[4]) / 1e6)
    """
    assert float(run_python(code, MALLOC_MMAP_THRESHOLD_="65536")) < 20  # one set takes 15
