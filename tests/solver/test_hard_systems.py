"""Small systems that trip iterative solvers, on every backend and with every preconditioner."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, backend_or_skip, relative_residual

import ldusolve as ldu
from ldusolve.multigrid import coarsest

SIDE = 16
N = SIDE * SIDE
WALL = np.arange(0, N, SIDE)
# "dilu" is "dic" under another name, and "parallel" gives the bits of "serial".
CHOICES = [
    *(("serial", name) for name in ("jacobi", "dic", "amg", "deep amg")),
    ("parallel", "dilu"),
    *((backend, name) for backend in GPU_BACKENDS for name in ("jacobi", "deep amg")),
]


@pytest.fixture(params=CHOICES, ids=" ".join)
def solve(request, monkeypatch):
    name, preconditioner = request.param
    backend = backend_or_skip(name)
    if preconditioner == "deep amg":
        monkeypatch.setattr(coarsest, "MAX_COARSEST", 4)
        described = str(ldu.Solver(diffusion(), preconditioner="amg"))
        assert "\n      2 " in described  # three levels or more
    return partial(
        ldu.solve, preconditioner=preconditioner.split()[-1], backend=backend, check=False
    )


def diffusion(side=SIDE, k=1.0, wall=2.0):
    """-div(k grad) on a square. Without a wall on its left side, it is a closed box."""
    mesh, k = ldu.gallery.poisson((side, side)).matrix, np.ravel(k) * np.ones(side * side)
    weights = 2 / (1 / k[mesh.owner] + 1 / k[mesh.neighbour])
    links = mesh.with_coefficients(0 * k, -weights).to_scipy()
    on_wall = np.arange(side * side) % side == 0
    return links + sp.diags_array(wall * k * on_wall - links.sum(axis=1))


def convection(side, weights):
    line = sp.diags_array(weights, offsets=[-1, 0, 1], shape=(side, side))
    return sp.kron(sp.eye_array(side), line), sp.kron(line, sp.eye_array(side))


def with_identity_rows(A, rows):
    free = np.isin(np.arange(A.shape[0]), rows, invert=True) * 1.0
    return sp.diags_array(free) @ A + sp.diags_array(1 - free)


def noise(size=N, seed=0):
    return np.random.default_rng(seed).standard_normal(size)


def assert_solves(solution, A, b, error=1e-5):
    exact = spsolve(sp.csc_array(A, dtype=float), np.ravel(b).astype(float))
    assert solution.success, solution.message
    assert abs(solution.x - exact).max() <= error * abs(exact).max()


# Scale


@pytest.mark.parametrize("method", ["cg", "bicgstab"])
def test_scale_changes_only_the_answers_scale(solve, method):
    A, b = diffusion(8), noise(64)
    plain = solve(A, b, method=method)
    for of_A, of_b in (1e-100, 1e100), (1e100, 1e-100), (1e100, 1e100):
        scaled = solve(of_A * A, of_b * b, method=method)
        assert scaled.status == "converged"
        assert abs(scaled.iterations - plain.iterations) <= 2
        np.testing.assert_allclose(scaled.x * (of_A / of_b), plain.x, atol=1e-6)
    assert np.array_equal(solve(2.0**300 * A, 2.0**-300 * b, method=method).x, plain.x * 2.0**-600)


def test_float32_input_whose_squares_underflow(solve):
    A, b = diffusion().astype(np.float32), (1e-24 * noise()).astype(np.float32)
    assert_solves(solve(A, b, method="cg", rtol=1e-11), A, b, error=1e-8)


def test_a_negative_diagonal(solve):
    assert_solves(solve(-diffusion(), noise(), method="cg"), -diffusion(), noise())


def test_an_answer_past_float64_is_refused():
    with pytest.raises(ValueError, match="overflows float64"):
        ldu.solve(1e-200 * diffusion(), 1e200 * noise())
    with pytest.raises(ValueError, match="underflows float64"):
        ldu.solve(1e200 * diffusion(), 1e-200 * noise())


# Stopping


def test_an_unreachable_tolerance_is_not_claimed(solve):
    k = np.pad(np.full((12, 12), 1e8), 6, constant_values=1)
    solution = solve(diffusion(24, k), np.ones(576), method="cg", rtol=1e-10)
    assert solution.status in ("roundoff", "stagnated")


def test_a_tolerance_below_roundoff_ends_quickly(solve):
    ordinary, solution = solve(diffusion(), noise()), solve(diffusion(), noise(), rtol=0)
    assert solution.status == "roundoff"
    assert solution.iterations <= 3 * ordinary.iterations
    assert_solves(solution, diffusion(), noise(), error=1e-12)


def test_a_zero_source_gives_exactly_zero(solve):
    solution = solve(diffusion(), b := np.zeros(N), noise(), method="cg")
    assert (solution.status, solution.x.any()) == ("converged", False)
    assert not np.shares_memory(solution.x, b)


@pytest.mark.parametrize("norm", ["l2", "openfoam"])
def test_an_exact_guess_takes_no_iteration(solve, norm):
    A, x0, b = (
        0.7 * convection(SIDE, [-1.0, 1, 0])[0] + 0.013 * diffusion(),
        np.full(N, 293.15),
        np.zeros(N),
    )
    b[WALL] = (0.7 + 0.026) * 293.15
    solution = solve(A, b, x0, method="bicgstab", norm=norm, min_iter=2)
    assert (solution.success, solution.iterations) == (True, 0)
    assert np.array_equal(solution.x, x0)


def test_a_small_change_on_a_large_offset(solve):
    A, x0 = diffusion(wall=0) + 50 * sp.eye_array(N), np.full(N, 101325.0)
    b = 50 * x0 + 100 * (np.arange(N) == 100)
    assert_solves(solve(A, b, x0, method="cg", rtol=1e-5), A, b, error=1e-9)


@pytest.mark.parametrize(("penalty", "value"), [(1e7, 3), (1e20, 3), (1e60, 0)])
def test_penalty_rows_do_not_hide_the_rest(solve, penalty, value):
    extra = penalty * np.isin(np.arange(N), WALL)
    A, b = diffusion(wall=0) + sp.diags_array(extra), 1 + value * extra
    solution = solve(A, b, method="cg")
    assert_solves(solution, A, b, error=1e-7)
    assert relative_residual(A, b, solution.x) <= 1e-8


def test_a_penalty_row_in_the_softer_of_two_materials(backend):
    extra = 1e10 * (np.arange(N) == N - 1)
    A = diffusion(k=np.where(np.arange(N) < 176, 1e6, 1), wall=0) + sp.diags_array(extra)
    assert_solves(ldu.solve(A, 0.01 + extra, backend=backend), A, 0.01 + extra)


def test_a_penalty_row_with_huge_off_diagonals_is_not_changed():
    A, b = sp.lil_array(ldu.gallery.poisson((50,)).matrix.to_scipy()), np.ones(50)
    A[0, 0], A[0, 1], b[0] = 1e30, -1e25, 1e30
    x = ldu.solve(A, b).x
    assert np.linalg.norm((b - A @ x)[1:]) < 1e-6
    assert x[0] == pytest.approx(1 + 1e-5 * x[1], rel=1e-12)


def test_a_runaway_x_does_not_pass_for_roundoff(solve):
    """The rows sum to zero but the columns do not, and b is outside the range."""
    A = sp.diags_array(1 + np.arange(16.0)) @ diffusion(4, wall=0)
    assert not solve(A, np.ones(16), np.full(16, 1e20), max_iter=20, rtol=0).success
    assert not solve(A, np.ones(16), max_iter=60).success


# Breakdown


def test_a_source_on_identity_rows_alone(solve):
    A, b = with_identity_rows(diffusion(), WALL), np.zeros(N)
    b[WALL] = 1 + WALL / N
    assert_solves(solve(A, b, method="bicgstab"), A, b)


def test_a_matrix_without_faces_ends_at_the_half_step(solve):
    A = sp.diags_array(np.linspace(1, 2, 1200))
    assert_solves(solution := solve(A, noise(1200), method="bicgstab"), A, noise(1200))
    assert solution.iterations <= 2


def test_central_convection_never_claims_falsely(solve):
    A, b = 200 * sum(convection(24, [-0.5, 0, 0.5])) + diffusion(24), noise(576)
    solution = solve(A, b, method="bicgstab", max_iter=40)
    assert np.isfinite([*solution.x, *solution.history]).all()
    assert not solution.success
    true = np.linalg.norm(b - A @ solution.x)
    assert solution.final_residual == pytest.approx(true, rel=1e-6)


def test_auto_goes_on_with_gmres(backend):
    A, b = sp.csr_array([[1.0, 2], [-4, 1]]), [1.0, 1]  # b·Ab = 0, where BiCGStab cannot start
    options = {"preconditioner": "none", "backend": backend, "check": False}
    assert ldu.solve(A, b, method="bicgstab", **options).status == "breakdown"
    solution = ldu.solve(A, b, **options)
    assert_solves(solution, A, b)
    assert solution.method == "gmres"
    assert "bicgstab failed" in solution.message


def test_a_bad_pivot_is_mended(solve):
    ring = np.eye(4) + 0.68 * np.array([[0, 1, 0, -1], [1, 0, 1, 0], [0, 1, 0, 1], [-1, 0, 1, 0]])
    A = sp.block_diag([sp.csr_array(ring)] * 8)
    assert_solves(solution := solve(A, noise(32), method="cg"), A, noise(32))
    assert ("pivots replaced" in solution.message) == (solution.preconditioner in ("dic", "dilu"))


# Singular systems


def test_a_closed_box_keeps_the_guesss_mean(solve):
    A, x = diffusion(32, wall=0), noise(1024)
    solution = solve(A, A @ x, np.full(1024, 7.0), method="cg", rtol=1e-10)
    assert solution.status == "converged"
    np.testing.assert_allclose(solution.x, x - x.mean() + 7, atol=1e-6)


def test_each_floating_region_is_found(solve):
    """Two closed boxes and a held one, shuffled, and joined only by faces of zero."""
    blocks = sp.block_diag([diffusion(6, wall=0), diffusion(5), 1e3 * diffusion(4, wall=0)], "coo")
    order = np.random.default_rng(0).permutation(77)
    rows, columns = np.append(blocks.row, [0, 40]), np.append(blocks.col, [40, 70])
    A = sp.coo_array((np.append(blocks.data, [0, 0]), (order[rows], order[columns])))
    x, x0 = noise(77), noise(77, seed=1)
    for region in order[:36], order[61:]:
        x[region] += x0[region].mean() - x[region].mean()
    np.testing.assert_allclose(solve(A, A @ x, x0, rtol=1e-12).x, x, atol=1e-7)
    still = solve(A, np.zeros(77), x0)
    assert still.success
    assert not still.x[order[36:61]].any()
    np.testing.assert_allclose(still.x[order[:36]], x0[order[:36]].mean())


def test_an_unbalanced_source_is_named(solve):
    A, balanced = diffusion(32, wall=0), noise(1024) - noise(1024).mean()
    solution = solve(A, balanced + 1e-4, method="cg")
    assert (solution.status, solution.success) == ("inconsistent", False)
    assert "imbalance of 0.1024 " in solution.message
    assert solution.final_residual == pytest.approx(32e-4)
    assert relative_residual(A, balanced, solution.x) <= 1.01e-8
    assert solve(A, balanced + 1e-4, method="cg", rtol=1e-3).status == "converged"


def test_a_closed_box_rounded_to_float32_still_floats(solve):
    A, b = diffusion(k=np.exp(noise()), wall=0).astype(np.float32), noise() - noise().mean()
    solution = solve(A, b, rtol=1e-10)
    assert solution.success
    assert abs(solution.x.mean()) < 1e-12
    assert relative_residual(A, b, solution.x) < 1e-6


def test_update_notices_a_region_being_held_and_let_go(backend):
    solver = ldu.Solver(diffusion(6), backend=backend)
    for wall, status in (0, "inconsistent"), (2, "converged"), (0, "inconsistent"):
        solver.update(diffusion(6, wall=wall))
        assert solver.solve(np.ones(36), check=False).status == status


# Input as it comes


def test_duplicate_and_unsorted_entries_are_summed_on_a_copy(solve):
    tidy = sp.csr_array(diffusion())
    rows = np.repeat(np.arange(N), 2 * np.diff(tidy.indptr))
    order = np.lexsort([noise(len(rows)), rows])
    parts = np.outer(tidy.data, [0.25, 0.75]).ravel()[order]
    A = sp.csr_array((parts.copy(), np.repeat(tidy.indices, 2)[order], 2 * tidy.indptr))
    assert_solves(solve(A, noise(), method="cg"), tidy, noise())
    assert np.array_equal(A.data, parts)


@pytest.mark.parametrize("form", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_every_scipy_format(form, kind):
    A = kind(diffusion(5)).astype(int).asformat(form)
    assert_solves(ldu.solve(A, noise(25)), A, noise(25))


def test_arrays_of_every_kind():
    A, b = ldu.LduMatrix.from_scipy(diffusion(5)), np.arange(25.0)
    expected = ldu.solve(A, b, b).x

    def read_only(array):
        return np.frombuffer(array.tobytes(), array.dtype)

    for convert in [
        np.ndarray.tolist,
        read_only,
        lambda array: array.astype(np.int64),
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.repeat(array, 2)[::2],
        lambda array: array[:, None],
    ]:
        matrix = ldu.LduMatrix(*map(convert, (A.owner, A.neighbour, A.diag, A.upper)))
        assert np.array_equal(ldu.solve(matrix, convert(b), convert(b)).x, expected)


def test_a_one_sided_pattern(solve):
    A = sp.csr_array(sp.tril(diffusion(6)))
    assert_solves(solve(A, noise(36)), A, noise(36))


def test_symmetry_to_rounding_is_symmetry(solve):
    A = sp.csr_array(diffusion(6))
    A.data *= 1 + 3e-16 * noise(A.nnz)
    assert_solves(solve(A, noise(36), method="cg"), A, noise(36))


@pytest.mark.slow
def test_a_row_of_100000_entries(backend):
    n = 100_001
    spokes = -1 - noise(n - 1) ** 2
    A = ldu.LduMatrix(
        np.zeros(n - 1, int), np.arange(1, n), np.append(1 - spokes.sum(), 1 - spokes), spokes
    )
    for preconditioner in "jacobi", "amg":
        x = 1 + noise(n, seed=1)
        solution = ldu.solve(A, A @ x, preconditioner=preconditioner, backend=backend, rtol=1e-11)
        assert abs(solution.x - x).max() < 1e-5


# Refusals


def test_refusals_name_the_cause_and_the_row(solve):
    A, poisoned = sp.csr_array(diffusion()), sp.lil_array(diffusion())
    poisoned[40, 41] = np.inf
    for matrix, b, message in [
        (sp.block_diag([A, sp.csr_array((1, 1))]), np.ones(N + 1), "zero diagonal in row 256"),
        (with_identity_rows(A, [0]), np.ones(N), "not symmetric: in row 0.*bicgstab"),
        (A, np.where(np.arange(N) == 77, np.nan, 1), r"non-finite b\[77\]"),
        (poisoned, np.ones(N), "non-finite upper.* in row 40, column"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(matrix, b, method="cg")


def test_a_matrix_past_32_bit_indices_is_refused_unread():
    faces = np.broadcast_to(0, 2**30)
    with pytest.raises(ValueError, match="32-bit indices set a limit of 2,147,483,584"):
        ldu.LduMatrix(faces, faces, [1.0], faces)
