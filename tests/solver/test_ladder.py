"""What `auto` does when its first choice fails."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from test_hard_systems import assert_solves, convection, diffusion, noise

import ldusolve as ldu
from ldusolve.adapters import scipy as like_scipy
from ldusolve.cli import main
from ldusolve.preconditioners import factors


def helmholtz(side=20):
    return diffusion(side) - 1.7 * sp.eye_array(side * side)


def bordered(side=8):
    border = sp.csr_array(np.ones((1, side * side)))
    return sp.block_array([[diffusion(side, wall=0), border.T], [border, None]], format="csr")


def test_an_indefinite_matrix_climbs_to_lu(backend):
    heard = []
    solution = ldu.solve(
        helmholtz(), noise(400), backend=backend, callback=lambda i, _: heard.append(i)
    )
    assert_solves(solution, helmholtz(), noise(400))
    assert (solution.method, solution.preconditioner) == ("gmres", "lu")
    assert "gmres with amg failed" in solution.message
    assert heard == list(range(1, solution.iterations + 1))
    assert solution.iterations < 200


def test_jacobi_follows_bad_pivots_at_once():
    A = diffusion(12) @ diffusion(12).T + 0.01 * sp.eye_array(144)
    assert_solves(solution := ldu.solve(A, noise(144), block_size=1), A, noise(144))
    assert (solution.preconditioner, "dic has bad pivots" in solution.message) == ("jacobi", True)


def test_cg_that_converges_on_a_definite_matrix_is_not_dropped():
    solution = ldu.solve(A := diffusion(96) @ diffusion(96).T, b := noise(96**2), rtol=1e-6)
    assert_solves(solution, A, b)
    assert (solution.method, "failed" in solution.message) == ("cg", False)
    assert solution.iterations > 4 * 64  # so its rate was judged several times


@pytest.mark.parametrize("name", ["auto", "amg"])
def test_new_aggregates_come_before_any_other_rung(name):
    grid = ldu.gallery.poisson((100, 100)).matrix
    weights = np.where(grid.neighbour - grid.owner == 1, 1e4, 1.0)
    diag = np.bincount(np.r_[grid.owner, grid.neighbour], np.r_[weights, weights])
    layered = grid.with_coefficients(diag + (np.arange(10_000) < 100), -weights)
    solver = ldu.Solver(grid, preconditioner=name)
    solver.solve(b := noise(10_000))
    solver.update(layered)
    solution, fresh = solver.solve(b), ldu.solve(layered, b, preconditioner=name)
    assert (solution.method, solution.preconditioner) == ("cg", "amg")
    assert "set up anew" in solution.message
    assert solution.iterations <= 64 + fresh.iterations
    assert solver.solve(b).iterations == fresh.iterations


def test_many_columns_climb_once():
    first, *others = ldu.Solver(helmholtz()).solve_many(noise(4000).reshape(400, 10))
    assert "failed" in first.message
    assert [each.iterations for each in others] == [1] * 9


def test_columns_that_fail_together_climb_together():
    B = noise(3600).reshape(400, 9) * (np.arange(9) > 0)
    for b, solution in zip(B.T[1:], ldu.Solver(helmholtz()).solve_many(B)[1:], strict=True):
        assert_solves(solution, helmholtz(), b)
        assert "so gmres with lu went on" in solution.message
        assert "lu failed" not in solution.message


def test_a_failure_names_its_likely_cause(monkeypatch):
    monkeypatch.setattr(factors, "MAX_BYTES", 1000)
    central = 200 * sum(convection(24, [-0.5, 0, 0.5])) + diffusion(24)
    for A, cause in [
        (diffusion(24) @ diffusion(24) @ diffusion(24), "too ill-conditioned"),
        (helmholtz(24), "is indefinite"),
        (central, "not diagonally dominant"),
    ]:
        solution = ldu.solve(A, noise(576), check=False, rtol=1e-12, max_iter=500)
        assert cause in solution.message
        assert "preconditioner='lu'" in solution.message


def test_the_zero_pivot_of_a_closed_line_is_not_bad():
    A = ldu.gallery.poisson((50,)).matrix
    A.diag[[0, -1]] = 1
    assert ldu.solve(A, np.linspace(-1, 1, 50)).iterations == 1


def test_a_slow_rate_is_seen_early():
    A = 200 * sum(convection(24, [-0.5, 0, 0.5])) + diffusion(24)
    assert_solves(solution := ldu.solve(A, noise(576)), A, noise(576))
    assert solution.iterations < 400


def test_what_the_caller_names_stays():
    options = {"check": False, "max_iter": 300}
    assert ldu.solve(helmholtz(), noise(400), method="bicgstab", **options).method == "bicgstab"
    assert (
        ldu.solve(helmholtz(), noise(400), preconditioner="amg", **options).preconditioner == "amg"
    )


def test_max_iter_bounds_the_total_and_is_no_reason_to_climb():
    solution = ldu.solve(helmholtz(), noise(400), max_iter=40, check=False)
    assert (solution.status, solution.iterations) == ("max_iterations", 40)
    solver = ldu.Solver(diffusion())
    for _ in range(3):
        assert solver.solve(noise(), max_iter=3, check=False).preconditioner == "dic"


def test_a_solver_keeps_its_rung_and_tries_the_first_again():
    solver, names = ldu.Solver(helmholtz()), []
    solver.solve(noise(400))
    solver.update(1.01 * helmholtz())
    assert solver.solve(noise(400)).iterations <= 2
    for step in range(4):
        solver.update((2 + step) * diffusion(20))
        names.append(solver.solve(noise(400)).preconditioner)
    assert names[-1] == "dic"


def test_it_climbs_with_the_matrix_that_it_took():
    M = ldu.LduMatrix.from_scipy(helmholtz())
    owner, neighbour = np.r_[M.owner, M.neighbour, 5], np.r_[M.neighbour, M.owner, 5]
    A = ldu.LduMatrix(owner, neighbour, M.diag.copy(), np.r_[M.upper / 4, 0.75 * M.upper, 0.3])
    solver, taken = ldu.Solver(A), A.to_scipy()
    A.diag[:] = A.upper[:] = np.nan
    assert_solves(solution := solver.solve(noise(400)), taken, noise(400))
    assert solution.history[-1] < 1e-10 * solution.history[-2]


def test_zeros_on_the_diagonal(backend):
    for name in "auto", "ilu", "lu":
        solution = ldu.solve(bordered(), noise(65), preconditioner=name, backend=backend)
        assert_solves(solution, bordered(), noise(65))
    for name in "jacobi", "amg":
        with pytest.raises(ValueError, match=r"zero diagonal in row 64.*'lu'"):
            ldu.Solver(bordered(), preconditioner=name, backend=backend)


def test_zeros_on_the_diagonal_through_the_command_and_the_adapters(tmp_path, capsys):
    A, b = bordered(), noise(65)
    ldu.save(path := tmp_path / "system.npz", A, b)
    assert main(["inspect", str(path)]) == main(["solve", str(path)]) == 0
    assert "gmres with lu" in capsys.readouterr().out
    M = ldu.aspreconditioner(A)
    for x, info in like_scipy.gmres(A, b), like_scipy.cg(A, b), spla.bicg(A, b, M=M):
        assert info == 0
        np.testing.assert_allclose(A @ x, b, atol=1e-4)


def test_a_singular_saddle_point_is_solved_with_a_bounded_x():
    slope = convection(6, [-1.0, 1, 0])[0].tocsr()[1:6, :6]
    A = sp.block_array([[sp.eye_array(5), slope], [slope.T, None]])
    x = ldu.solve(A, b := A @ noise(11)).x
    np.testing.assert_allclose(A @ x, b, atol=1e-7)
    assert abs(x).max() < 10


def test_past_the_bound_it_fails_and_says_what_to_try(monkeypatch):
    monkeypatch.setattr(factors, "MAX_BYTES", 60_000)
    for A in helmholtz(30), diffusion(30, wall=1.3) - 4 * sp.eye_array(900):
        solution = ldu.solve(A, noise(A.shape[0]), check=False, rtol=1e-13)
        assert not solution.success
        assert "preconditioner='lu' makes them anyway" in solution.message
        assert ldu.solve(A, noise(A.shape[0]), preconditioner="lu").success


@pytest.mark.parametrize(
    ("method", "max_iter", "status"),
    [("gmres", 60, "max_iterations"), ("bicgstab", 5000, "stagnated")],
)
def test_a_failure_is_no_worse_than_the_guess(method, max_iter, status):
    A, b = diffusion(24) @ diffusion(24).T, noise(576) ** 2
    solution = ldu.solve(A, b, method=method, preconditioner="dic", check=False, max_iter=max_iter)
    assert solution.status == status
    assert solution.final_residual <= solution.initial_residual
    assert np.linalg.norm(b - A @ solution.x) <= np.linalg.norm(b) * (1 + 1e-12)


def skewed(share, skew):
    """Poisson's matrix with a drift across the faces of a band of cells."""
    A, b, _ = ldu.gallery.poisson((100, 100))
    band = (abs(A.owner / A.n_cells - 0.5) <= share / 2) & (A.neighbour > A.owner + 1)
    upper, lower = A.upper * (1 + skew * band), A.upper * (1 - skew * band)
    drift = A.with_coefficients(0 * A.diag, upper - A.upper, lower - A.upper) @ np.ones(A.n_cells)
    return A.with_coefficients(A.diag - drift, upper, lower), b


def test_a_skewed_interface_keeps_the_iterations_of_a_symmetric_matrix():
    symmetric, sliding = (ldu.solve(*skewed(0.01, skew)) for skew in (0, 0.05))
    assert (sliding.method, sliding.preconditioner) == ("cg", "amg")
    assert sliding.iterations <= symmetric.iterations + 1
    assert ldu.solve(*skewed(1, 0.05)).method == "bicgstab"  # convection
    assert ldu.solve(*skewed(0.01, 0.05), preconditioner="dilu").method == "bicgstab"


def test_bicgstab_takes_over_where_a_matrix_only_seemed_nearly_symmetric(monkeypatch):
    monkeypatch.setattr("ldusolve.matrix.snapshot.has_little_skew", lambda *_: True)
    solution = ldu.solve(*skewed(1, 0.3))
    assert "cg failed" in solution.message
    assert solution.method != "cg"
