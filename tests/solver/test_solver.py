import pickle

import numpy as np
import pytest
from support import preconditioners_of, relative_residual

import ldusolve as ldu
from ldusolve.gates.samples import tangled
from ldusolve.krylov import METHODS

A, B, _ = ldu.gallery.poisson((9, 7, 5))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sign", [1, -1])
def test_every_combination_solves(backend, method, sign):
    M = sign * tangled(A.n_cells, symmetric=method == "cg").to_scipy()
    for preconditioner in ["none", *preconditioners_of(backend)]:
        solution = ldu.solve(
            M, B, method=method, preconditioner=preconditioner, backend=backend, rtol=1e-11
        )
        assert solution.status == "converged"
        assert relative_residual(M, B, solution.x) <= 1e-11
        ran = solution.method, solution.preconditioner, solution.backend
        assert ran == (method, preconditioner, backend.name)


@pytest.mark.parametrize("method", METHODS)
def test_history_and_callback_follow_every_iteration(backend, method):
    calls = []
    options = {"method": method, "preconditioner": "jacobi", "backend": backend}
    solution = ldu.solve(A, B, callback=lambda *call: calls.append(call), **options)
    assert calls == list(enumerate(solution.history))[1:]
    assert len(solution.history) == solution.iterations + 1
    assert solution.history[0] == solution.initial_residual == pytest.approx(np.linalg.norm(B))
    assert solution.history[-1] == solution.final_residual
    assert solution.final_residual == pytest.approx(np.linalg.norm(B - A @ solution.x), rel=1e-5)
    assert np.array_equal(solution.x, ldu.solve(A, B, **options).x)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("norm", ["l2", "openfoam"])
def test_it_stops_at_the_first_iteration_that_meets_the_tolerance(backend, method, norm):
    solver = ldu.Solver(A, method=method, preconditioner="jacobi", backend=backend)
    for _ in range(2):  # the second time, a GPU queues ahead from the first one's rate
        history = solver.solve(B, rtol=1e-3, norm=norm).history
        assert history[-1] <= 1e-3 * history[0] < history[:-1].min()
    assert (
        solver.solve(B, rtol=0, atol=history[-1] * 1.01, norm=norm).iterations == len(history) - 1
    )


@pytest.mark.parametrize("method", METHODS)
def test_iteration_limits(backend, method):
    solver = ldu.Solver(A, method=method, preconditioner="jacobi", backend=backend)
    assert solver.solve(B, atol=1e9).iterations == 0
    assert solver.solve(B, atol=1e9, min_iter=7).iterations == 7
    assert solver.solve(B, atol=1e9, min_iter=3, max_iter=1).iterations == 3
    assert solver.solve(B, max_iter=0, check=False).status == "max_iterations"
    with pytest.raises(ldu.ConvergenceError, match="max_iter") as raised:
        solver.solve(B, max_iter=6)
    solution = pickle.loads(pickle.dumps(raised.value)).solution
    assert (solution.iterations, solution.success) == (6, False)
    assert relative_residual(A, B, solution.x) < 0.9


def test_a_solver_keeps_its_snapshot_until_update(backend):
    diag = A.diag.copy()
    live = A.with_coefficients(diag, A.upper)
    solver = ldu.Solver(live, backend=backend)
    diag += 5
    assert relative_residual(A, B, solver.solve(B).x) <= 1e-8
    solver.update(live)
    assert relative_residual(live, B, solver.solve(B).x) <= 1e-8


def test_update_follows_a_new_pattern_and_a_loss_of_symmetry(backend):
    solver = ldu.Solver(A, backend=backend)
    for matrix, method in [
        (A.with_coefficients(A.diag, A.upper, A.upper.copy()), "cg"),
        (A.with_coefficients(A.diag, A.upper, 0.5 * A.upper), "bicgstab"),
        (tangled(40, symmetric=True), "cg"),
    ]:
        solver.update(matrix)
        solution = solver.solve(b := B[: matrix.n_cells])
        assert solution.method == method
        assert relative_residual(matrix, b, solution.x) <= 1e-8


def test_a_refused_update_leaves_the_old_matrix(backend):
    solver = ldu.Solver(A, backend=backend)
    with pytest.raises(ValueError, match=r"non-finite upper\[3\]"):
        solver.update(A.with_coefficients(A.diag, np.where(np.arange(A.n_faces) == 3, np.nan, -1)))
    assert relative_residual(A, B, solver.solve(B).x) <= 1e-8


def test_only_out_is_written(backend):
    solver, b, x0 = ldu.Solver(A, backend=backend), B.copy(), np.ones(A.n_cells)
    first = solver.solve(b, x0).x
    kept = first.copy()
    solver.solve(2 * b)
    assert np.array_equal(first, kept)
    assert np.array_equal(b, B)
    assert np.all(x0 == 1)
    assert solver.solve(b, x0, out=x0).x is x0
    assert np.array_equal(x0, kept)


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_systems(backend, size):
    solution = ldu.solve(ldu.LduMatrix([], [], [4] * size, []), [2] * size, backend=backend)
    assert solution.x == pytest.approx([0.5] * size)


def test_a_closed_solver_says_so():
    with ldu.Solver(A) as solver:
        assert "315 cells" in str(solver)
    with pytest.raises(ValueError, match="closed"):
        solver.solve(B)


def test_a_solver_cannot_be_entered_twice():
    solver = ldu.Solver(A)
    with pytest.raises(RuntimeError, match="in use"):
        solver.solve(B, callback=lambda *_: solver.solve(B))
    assert solver.solve(B).success


@pytest.mark.parametrize("name", ["dic", "dilu"])
def test_a_gpu_refuses_sequential_preconditioners(gpu, name):
    with pytest.raises(ValueError, match="On a GPU, choose from none, jacobi"):
        ldu.Solver(A, preconditioner=name, backend=gpu)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pcg"}, "unknown method 'pcg': choose from auto, cg"),
        ({"preconditioner": None}, "unknown preconditioner None"),
        ({"backend": "cuda"}, "unknown backend 'cuda'"),
        ({"norm": "l1"}, "unknown norm 'l1'"),
        ({"rtol": -1}, "rtol must be"),
        ({"atol": np.nan}, "atol must be"),
        ({"max_iter": 2.5}, "max_iter must be an integer"),
        ({"restart": 0}, "restart must be"),
        ({"callback": 3}, "callback must be callable"),
        ({"b": B[1:]}, "b has length 314, but must have length 315"),
        ({"x0": np.full(315, np.inf)}, r"non-finite x0\[0\]"),
        ({"out": np.empty(315, np.float32)}, "out must be a writable float64"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ldu.solve(A, **{"b": B} | options)


def test_a_solver_says_to_send_the_matrix():
    with pytest.raises(TypeError, match="Send the matrix instead"):
        pickle.dumps(ldu.Solver(A))


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_matrix_pickles_as_its_arrays(symmetric):
    M = tangled(A.n_cells, symmetric=symmetric)
    fresh, expected = pickle.dumps(M), ldu.solve(M, B, preconditioner="amg")
    assert len(pickle.dumps(M)) == len(fresh) < 8 * M.n_cells + 24 * M.n_faces + 1000
    copy = pickle.loads(pickle.dumps(M))
    assert (copy.lower is copy.upper) == symmetric
    assert np.array_equal(ldu.solve(copy, B, preconditioner="amg").x, expected.x)
