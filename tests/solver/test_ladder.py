"""What `auto` does when its first choice fails, and the factors that it ends with."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from test_hard_systems import assert_solves, convection, diffusion, noise

import ldusolve as ldu
from ldusolve.adapters import scipy as like_scipy
from ldusolve.cli import main
from ldusolve.preconditioners import factors, fill


def helmholtz(side=20):
    return diffusion(side) - 1.7 * sp.eye_array(side * side)


def bordered(side=8):
    border = sp.csr_array(np.ones((1, side * side)))
    return sp.block_array([[diffusion(side, wall=0), border.T], [border, None]], format="csr")


@pytest.mark.parametrize("name", ["ilu", "lu"])
@pytest.mark.parametrize("method", ["auto", "cg", "bicgstab"])
def test_factors_serve_every_method(backend, name, method):
    solution = ldu.solve(diffusion(), noise(), method=method, preconditioner=name, backend=backend)
    assert_solves(solution, diffusion(), noise())
    assert solution.preconditioner == name
    assert solution.iterations <= (1 if name == "lu" else 6)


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


def test_bad_pivots_are_left_at_once():
    solution = ldu.solve(A := diffusion(12) @ diffusion(12).T, noise(144))
    assert_solves(solution, A, noise(144))
    assert (solution.preconditioner, "dic has bad pivots" in solution.message) == ("amg", True)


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


def test_the_transposed_factors():
    A, b, _ = ldu.gallery.convection_diffusion((9, 9))
    M = ldu.aspreconditioner(A, preconditioner="lu")
    np.testing.assert_allclose(A.to_scipy().T @ (M.T @ b), b)


def test_a_singular_saddle_point_is_solved_with_a_bounded_x():
    slope = convection(6, [-1.0, 1, 0])[0].tocsr()[1:6, :6]
    A = sp.block_array([[sp.eye_array(5), slope], [slope.T, None]])
    x = ldu.solve(A, b := A @ noise(11)).x
    np.testing.assert_allclose(A @ x, b, atol=1e-7)
    assert abs(x).max() < 10


def test_past_the_bound_it_fails_and_says_what_to_try(monkeypatch):
    monkeypatch.setattr(fill, "_MAX_ENTRIES", 5000)
    for A in helmholtz(30), diffusion(30, wall=1.3) - 4 * sp.eye_array(900):
        solution = ldu.solve(A, noise(A.shape[0]), check=False, rtol=1e-13)
        assert not solution.success
        assert "preconditioner='lu' makes them anyway" in solution.message
        assert ldu.solve(A, noise(A.shape[0]), preconditioner="lu").success


def test_the_fill_is_foretold():
    M = ldu.gallery.poisson((12, 10, 8)).matrix.to_scipy()
    made = factors.Factors.factorise(M.tocsc())
    assert fill._complete_fill(M, 10**9) == pytest.approx(made.L.nnz + made.U.nnz, rel=0.1)
    assert fill._separator(bordered(40)) == 40


@pytest.mark.parametrize("method", ["gmres", "bicgstab"])
def test_a_failure_is_no_worse_than_the_guess(method):
    A = diffusion(24) @ diffusion(24).T
    options = {"method": method, "preconditioner": "dic", "check": False}
    for system, b in (A, noise(576) ** 2), (helmholtz(24), noise(576)):
        solution = ldu.solve(system, b, max_iter=60 if method == "gmres" else 5000, **options)
        if method == "gmres" or solution.status != "max_iterations":
            assert solution.final_residual <= solution.initial_residual
            assert np.linalg.norm(b - system @ solution.x) <= np.linalg.norm(b) * (1 + 1e-12)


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
