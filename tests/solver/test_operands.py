"""An approximation, a matrix-free `A`, and the user's own preconditioner."""

import logging

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, splu
from test_hard_systems import assert_solves, convection, diffusion, noise

import ldusolve as ldu

P = sp.csr_array(diffusion(36))
A = sp.csr_array(P + P @ P / 12)  # of fourth order
DRIFTING = sp.csr_array(A + 0.2 * convection(36, [-1.0, 1, 0])[0])
B = noise(36**2)


def inverse_of(M, **members):
    factors = splu(sp.csc_array(M))
    members = {"rmatvec": lambda r: factors.solve(r, "T")} | members
    return LinearOperator(M.shape, factors.solve, dtype=float, **members)


@pytest.fixture
def set_ups(caplog):
    caplog.set_level(logging.INFO, "ldusolve")
    return lambda: sum(message.startswith("set up") for message in caplog.messages)


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize(("M", "method"), [(A, "cg"), (DRIFTING, "bicgstab")])
def test_an_approximation_preconditions(backend, form, M, method):
    solver = ldu.Solver(form(1e12 * M), approximation=P, backend=backend)
    solution = solver.solve(1e12 * B)
    assert_solves(solution, M, B, error=1e-6)
    assert (solution.method, solution.preconditioner) == (method, "amg")
    assert solution.iterations <= 45
    assert solution.final_residual == pytest.approx(1e12 * np.linalg.norm(B - M @ solution.x), 1e-4)
    assert_solves(solver.solve(B, transpose=True), 1e12 * M.T, B)


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
def test_update_keeps_the_approximation_and_its_set_up(form, set_ups):
    solver = ldu.Solver(form(A), approximation=P, recycle=2)
    for M in 2 * A, DRIFTING if form is aslinearoperator else -A, A:
        solver.update(form(M))
        assert_solves(solver.solve(B), M, B)
    assert set_ups() == 1
    solver.update(form(A), approximation=A)
    assert "amg of the approximation" in str(solver)
    solver.update(P if form is aslinearoperator else aslinearoperator(P))
    assert_solves(solver.solve(B), P, B)
    assert "of the approximation" in str(solver)


def test_a_refused_approximation_changes_nothing():
    solver, bad = ldu.Solver(A, approximation=P), P.copy()
    bad.data[7] = np.nan
    with pytest.raises(ValueError, match="in the approximation: non-finite"):
        solver.update(2 * A, bad)
    with pytest.raises(ValueError, match=r"approximation has shape \(9, 9\), but A has"):
        solver.update(2 * A, diffusion(3))
    assert_solves(solver.solve(B), A, B)


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("name", ["auto", "lu"])
def test_a_wrong_approximation_gives_no_wrong_answer(form, name):
    wrong = sp.diags_array(10.0 ** (8 * np.sign(noise(len(B), seed=1))))
    solution = ldu.solve(form(A), B, approximation=wrong, preconditioner=name, check=False)
    assert not solution.success
    assert "one closer to it, as approximation=" in solution.message


def test_an_operator_alone(backend):
    solver = ldu.Solver(aslinearoperator(M := diffusion(10)), backend=backend)
    for column, solution in enumerate(solver.solve_many(b := noise(700).reshape(100, 7))):
        assert_solves(solution, M, b[:, column])
    assert (solution.method, solution.preconditioner) == ("cg", "none")
    assert solver.solve(noise(100), rtol=0).status == "roundoff"


def test_an_operator_has_openfoams_norm():
    options = {"norm": "openfoam", "rtol": 0.1, "preconditioner": "none"}
    assembled, free = (ldu.solve(M, B, 3 + B, **options) for M in (A, aslinearoperator(A)))
    np.testing.assert_allclose(free.history, assembled.history, rtol=1e-9)


def test_an_operators_large_rows_hide_nothing():
    scales = np.where(np.arange(144) % 50 == 20, 1e9, 1)
    M = sp.diags_array(scales) @ diffusion(12)
    solution = ldu.solve(aslinearoperator(M), scales * noise(144), approximation=M)
    assert_solves(solution, diffusion(12), noise(144))


def test_a_singular_operator_lets_no_x_run_away():
    closed = aslinearoperator(diffusion(6, wall=0))
    assert not ldu.solve(closed, noise(36) + 1, approximation=diffusion(6), check=False).success
    assert ldu.solve(closed, noise(36) - noise(36).mean()).success


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize(("M", "method"), [(A, "cg"), (DRIFTING, "gmres")])
def test_the_users_own_preconditioner(backend, form, M, method):
    solver = ldu.Solver(form(M), preconditioner=inverse_of(M), backend=backend)
    for solution, matrix in (solver.solve(B), M), (solver.solve(B, transpose=True), M.T):
        assert_solves(solution, matrix, B)
        assert (solution.method, solution.preconditioner) == (method, "user")
        assert solution.iterations == 1


def test_gmres_follows_where_cg_does_not_suit():
    M = P - 0.04 * sp.eye_array(len(B))
    assert_solves(solution := ldu.solve(M, B, preconditioner=inverse_of(P)), M, B)
    assert solution.method == "gmres"


def test_an_operator_may_spoil_its_argument_and_reuse_its_result():
    result = np.empty(len(B))

    def multiply(x):
        result[:], x[:] = A @ x, np.nan
        return result

    operator = LinearOperator(A.shape, multiply, dtype=float)
    assert_solves(ldu.solve(operator, B, 1 + B, approximation=P), A, B)


@pytest.mark.parametrize("name", ["A", "preconditioner"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.where(np.arange(len(x)) == 5, np.nan, x), r"non-finite {}.matvec\(x\)\[5\]"),
        (lambda x: x[1:], r"{}.matvec\(x\) must have length 1296"),
        (lambda x: 1j * x, r"{}.matvec\(x\) is complex"),
    ],
)
def test_a_bad_result_is_named(name, function, message):
    operator = LinearOperator(A.shape, function, dtype=float)
    with pytest.raises(ValueError, match=message.format(name)):
        ldu.solve(**{"A": A, "b": B, name: operator})


def test_refusals():
    free = LinearOperator(A.shape, lambda x: A @ x, dtype=float)
    for arguments, message in [
        ({"A": aslinearoperator(A[1:])}, "A must be square"),
        ({"A": free, "preconditioner": "amg"}, "needs entries.*approximation="),
        ({"A": A, "approximation": free}, "approximation must be a sparse matrix"),
        ({"A": A, "preconditioner": inverse_of(diffusion(3))}, r"preconditioner has shape \(9, 9"),
        ({"A": free, "transpose": True}, r"needs A.rmatvec\(x\), which is not defined"),
    ]:
        with pytest.raises(ValueError, match=message):
            ldu.solve(b=B, **arguments)


def test_scipys_m_takes_an_approximation(set_ups):
    M = ldu.aspreconditioner(free := aslinearoperator(A), approximation=P)
    np.testing.assert_array_equal(M @ B, ldu.aspreconditioner(P) @ B)
    M.update(2 * A)
    assert (cg(free, B, M=M, maxiter=40)[1], set_ups()) == (0, 2)
    with pytest.raises(ValueError, match="approximation="):
        ldu.aspreconditioner(free)


def test_an_approximation_shows_an_operators_stiff_faces():
    k = np.where(abs(np.arange(201) - 100) < 40, 1e9, 1)
    M = sp.diags_array([-k[1:-1], k[1:] + k[:-1], -k[1:-1]], offsets=[-1, 0, 1], format="csr")
    x = np.sin(np.arange(200) / 9) + 2
    np.testing.assert_allclose(ldu.solve(aslinearoperator(M), M @ x, approximation=M).x, x, 1e-4)


def test_the_users_preconditioner_knows_no_caps_and_no_weights():
    extra = 1e30 * (np.arange(len(B)) < 36)
    penalised = P + sp.diags_array(extra)
    assert ldu.solve(penalised, B + extra, preconditioner=inverse_of(penalised)).iterations <= 2
    floating = sp.csr_array(sp.diags_array(10 ** noise(100)) @ diffusion(10, wall=0))
    M = aslinearoperator(np.linalg.pinv(floating.toarray()))
    b = floating.T @ noise(100)
    assert ldu.solve(floating, b, preconditioner=M, transpose=True).iterations <= 2


def test_an_operators_failure_names_its_cause():
    narrow = LinearOperator(A.shape, lambda x: np.float32(A @ x), dtype=np.float32)
    for operator, options, cause in [
        (narrow, {"rtol": 1e-12}, "a looser rtol"),
        (aslinearoperator(A + 9 * (DRIFTING - A)), {"method": "cg"}, "not symmetric"),
    ]:
        assert cause in ldu.solve(operator, B, approximation=P, check=False, **options).message
