"""`solve_many`, transposes and `A.T`, against direct solves and against single ones."""

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, relative_residual

import ldusolve as ldu
from ldusolve.gates import samples
from ldusolve.multigrid import coarsening

RNG = np.random.default_rng


def closed(volumes=False):
    A = ldu.gallery.poisson((36, 30)).matrix
    A = A.with_coefficients(A.diag - A @ np.ones(A.n_cells), A.upper)
    v = RNG(0).uniform(1, 9, A.n_cells)
    if volumes:
        return A.with_coefficients(A.diag / v, A.upper / v[A.owner], A.upper / v[A.neighbour])
    return A


def with_penalty():
    A = ldu.gallery.convection_diffusion((20, 20), peclet=1).matrix
    A.diag[[3, 77]] = 1e9, 1e30
    return A


def hollow():
    A = samples.tangled(60)
    A.diag[::7] = 0
    return A


REGULAR = {
    "symmetric": lambda: (ldu.gallery.two_phase((35, 31)).matrix, "auto"),
    "unsymmetric": lambda: (ldu.gallery.convection_diffusion((35, 31), peclet=1).matrix, "amg"),
    "tangled": lambda: (samples.tangled(201), "auto"),
    "penalty": lambda: (with_penalty(), "auto"),
    "hollow": lambda: (hollow(), "auto"),
}


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("kind", REGULAR)
def test_each_column_gets_the_bits_of_a_single_solve(backend, kind, transpose):
    A, preconditioner = REGULAR[kind]()
    B, X0 = RNG(0).standard_normal((2, A.n_cells, 9))
    B[:, 1], X0[:, 2:4] = 0, 0
    B[:, 2:4] *= 1e-200, 1e200
    B[:, 4] = (M := A.to_scipy().T if transpose else A.to_scipy()) @ X0[:, 4]
    solver = ldu.Solver(A, preconditioner=preconditioner, backend=backend)
    many = solver.solve_many(B, X0, rtol=1e-11, transpose=transpose)
    for column in (0, 2, 7) if backend.name in GPU_BACKENDS else range(9):
        one = solver.solve(B[:, column], X0[:, column], rtol=1e-11, transpose=transpose)
        assert one.message == many[column].message
        assert np.array_equal(one.x, many[column].x)
        assert np.array_equal(one.history, many[column].history)
    for solution, expected in zip(many, spsolve(M.tocsc(), B).T, strict=True):
        np.testing.assert_allclose(solution.x, expected, atol=1e-7 * abs(expected).max(), rtol=0)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("volumes", [False, True])
def test_floating_columns_keep_their_means_and_fail_alone(backend, volumes, transpose):
    A = closed(volumes)
    M = A.T if transpose else A
    X, X0 = RNG(1).standard_normal((2, A.n_cells, 6))
    B = M @ X
    B[5, 2] += 1
    solver = ldu.Solver(A, backend=backend)
    many = solver.solve_many(B, X0, check=False, transpose=transpose)
    assert [each.status for each in many] == ["converged"] * 2 + ["inconsistent"] + [
        "converged"
    ] * 3
    for column in 0, 1, 5:
        assert relative_residual(M, B[:, column], many[column].x) < 1e-7
        assert many[column].x.mean() == pytest.approx(X0[:, column].mean(), abs=1e-9)
        assert many[column].iterations < 30
    with pytest.raises(ldu.ConvergenceError, match="column 2: inconsistent"):
        solver.solve_many(B, transpose=transpose)


def test_columns_climb_the_ladder():
    A = ldu.gallery.poisson((40, 40)).matrix
    A = A.with_coefficients(A.diag - 0.7 * A.diag.min(), A.upper)
    B = RNG(0).standard_normal((A.n_cells, 11))
    B[:, 3] = 0
    many = ldu.Solver(A).solve_many(B)
    assert many[0].preconditioner == "lu"
    assert abs(A @ np.transpose([each.x for each in many]) - B).max() < 1e-6


@pytest.mark.parametrize("count", [2, 8, 19])
def test_the_callback_hears_every_column_and_out_may_be_x0(count):
    A, heard = ldu.gallery.poisson((35, 31)).matrix, []
    B, X = RNG(0).standard_normal((A.n_cells, count)), np.zeros((A.n_cells, count))
    B[:, 1] *= 1e-4
    options = {"rtol": 0, "atol": 1e-7, "callback": lambda *news: heard.append(news)}
    many = ldu.Solver(A).solve_many(B, X, out=X, **options)
    assert abs(A @ X - B).max() < 1e-7
    assert [each[0] for each in heard] == [*range(1, 1 + max(each.iterations for each in many))]
    assert many[1].iterations < many[0].iterations
    for iteration, residuals in heard:
        assert list(residuals) == [each.history[min(iteration, each.iterations)] for each in many]


def test_bad_blocks_are_refused():
    solver, B = ldu.Solver(ldu.gallery.poisson((3,)).matrix), np.ones((3, 2))
    assert solver.solve_many(B[:, :0]) == []
    for arguments, options, complaint in [
        ([B[:, 0]], {}, r"B has shape \(3,\), but must have shape \(3, k\)"),
        ([B, B[:, :1]], {}, r"X0 has shape \(3, 1\), but must have shape \(3, 2\)"),
        ([[[1, 1], [1, np.nan], [1, 1]]], {}, r"non-finite B\[1, 1\]"),
        ([1j * B], {"out": B}, "out must be .*complex128"),
        ([B], {"out": B.T}, r"out must be .* \(3, 2\)"),
        ([B], {"transpose": "yes"}, "transpose must be True or False"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            solver.solve_many(*arguments, **options)


def test_a_transpose_follows_updates_on_the_same_aggregates(backend, monkeypatch):
    A, b, _ = ldu.gallery.convection_diffusion((35, 31), peclet=1)
    solver = ldu.Solver(A, preconditioner="amg", backend=backend)
    monkeypatch.setattr(coarsening, "aggregate", None)
    for asks in True, True, False, False, True:
        A.diag[:] *= 1.01
        solver.update(A)
        expected = A.to_scipy().T
        A.upper[:] *= 0.99  # which the solver must not see yet
        if asks:
            solution = solver.solve(b, transpose=True)
            assert relative_residual(expected, b, solution.x) <= 1e-8
            assert solution.iterations <= solver.solve(b).iterations + 2


def test_neither_touches_what_is_recycled():
    A, b, _ = ldu.gallery.poisson((35, 31))
    answers = []
    for disturbs in False, True:
        solver = ldu.Solver(A, recycle=2)
        first = solver.solve(b)
        if disturbs:
            assert solver.solve(b, transpose=True).iterations == first.iterations
            solver.solve_many(RNG(0).random((len(b), 6)))
        answers.append(solver.solve(b + 1e-3 * np.arange(len(b))).x)
    assert np.array_equal(*answers)


def test_t_is_a_view():
    A = samples.tangled(20)
    assert A.T.topology is A.topology
    assert (A.T.diag is A.diag, A.T.upper is A.lower, A.T.T.upper is A.upper) == (True,) * 3
    np.testing.assert_allclose(A.T.to_scipy().toarray(), A.to_scipy().toarray().T)
    x = ldu.solve(A, np.ones(20), transpose=True).x
    np.testing.assert_allclose(A.T @ x, 1, atol=1e-7)


@pytest.mark.parametrize("last", [2, None])
@pytest.mark.parametrize("columns", [0, 1, 8])
def test_a_callback_may_raise_stop_iteration(columns, last):
    A, b, _ = ldu.gallery.poisson((12, 12))
    solver = ldu.Solver(A)
    expected = solver.solve(b)

    def cancel(iteration, _):
        if iteration == (last or expected.iterations):
            raise StopIteration("enough")

    solve, B = (solver.solve_many, np.tile(b, (columns, 1)).T) if columns else (solver.solve, b)
    with pytest.raises(StopIteration, match="enough"):
        solve(B, callback=cancel)
    np.testing.assert_array_equal(solver.solve(b).x, expected.x)


@pytest.mark.parametrize("name", ["B", "X0"])
@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_overlap_the_inputs(name, shift):
    A, history = ldu.gallery.poisson((5, 5)).matrix, np.random.default_rng(0).random((25, 13))
    given = {"B": np.ones((25, 12)), "X0": None} | {name: history[:, :12]}
    copies = {key: None if each is None else each.copy() for key, each in given.items()}
    expected = ldu.Solver(A).solve_many(**copies)
    ldu.Solver(A).solve_many(**given, out=(out := history[:, shift : 12 + shift]))
    np.testing.assert_array_equal(out.T, [each.x for each in expected])
