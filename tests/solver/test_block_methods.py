"""Block Jacobi, DILU and multigrid, and what `auto` finds without a hint."""

import numpy as np
import pytest
import scipy.sparse as sp
from hostile import draw_coupled, judge
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, gpu_with_limits

import ldusolve as ldu
from benchmarks.coupled import reservoir
from ldusolve.backends.gpu import device
from ldusolve.cli import main
from ldusolve.gallery import compressible, coupled_flow
from ldusolve.gates import samples

PROBLEMS = {
    "flow": lambda: coupled_flow((24, 20)),
    "gas": lambda: compressible((18, 16)),
    "oil": lambda: reservoir((30, 24)),
}


def plain(A):
    (M := A.to_scipy()).eliminate_zeros()
    return M


def mixed(M, b, mixture):
    """With each cell's equations multiplied by that matrix."""
    R = sp.kron(sp.eye_array(len(b) // len(mixture)), mixture, format="csr")
    return R @ M, R @ b


def assert_fields_agree(x, M, b, size, rtol=1e-7):
    x, expected = (each.reshape(-1, size) for each in (x, spsolve(M.tocsc(), b)))
    assert np.all(abs(x - expected).max(axis=0) <= rtol * abs(expected).max(axis=0))


def closed_flow():
    A, b, _ = coupled_flow((24, 20))
    diag = A.diag.copy()
    diag[:, 2, 2] -= (A @ np.tile([0.0, 0, 1], A.n_cells))[2::3]
    return plain(A.with_coefficients(diag, A.upper, A.lower)), b


def laplacian(*shape):
    return ldu.gallery.poisson(shape).matrix.to_scipy()


@pytest.mark.parametrize("name", PROBLEMS)
def test_multigrid_needs_no_hint(backend, name):
    A, b, _ = PROBLEMS[name]()
    solver = ldu.Solver(M := plain(A), backend=backend)
    solution = solver.solve(b, rtol=1e-10)
    assert f"{A.n_cells} cells with {A.block_size}×{A.block_size} blocks" in repr(solver)
    assert (solution.preconditioner, solution.iterations < 40) == ("amg", True)
    assert_fields_agree(solution.x, M, b, A.block_size)


@pytest.mark.parametrize("preconditioner", ["jacobi", "dilu"])
def test_one_level_with_zeros_on_the_diagonal(backend, preconditioner):
    A, b, _ = compressible((7, 6), cfl=2)
    M, b = mixed(plain(A), b, np.roll(np.eye(4), 2, axis=0))
    M.setdiag(np.where(np.arange(len(b)) % 4 == 2, 0, M.diagonal()))
    solution = ldu.solve(
        M, b, block_size=4, preconditioner=preconditioner, backend=backend, rtol=1e-10
    )
    assert_fields_agree(solution.x, M, b, 4)


def test_dilu_serves_a_short_time_step_and_is_exact_on_a_line():
    assert ldu.solve(*compressible((30, 30), cfl=3)).preconditioner == "dilu"
    A, b, _ = compressible((40, 1))
    assert ldu.solve(A, b, preconditioner="dilu", method="gmres").iterations == 1


def test_every_form_gives_the_same_bits():
    A, b, _ = PROBLEMS["flow"]()
    M, scalar = plain(A), ldu.LduMatrix.from_scipy(A.to_scipy())
    forms = (A, {}), (M, {}), (M.tocoo(), {}), (M.tobsr((3, 3)), {}), (scalar, {"block_size": 3})
    first, *others = (ldu.solve(given, b, **hint).x for given, hint in forms)
    assert [np.array_equal(first, x) for x in others] == [True] * 4


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_order_and_the_units_of_equations_do_not_matter(name):
    A, b, _ = PROBLEMS[name]()
    size, usual = A.block_size, ldu.solve(A, b).iterations
    for scales in np.ones(size), np.geomspace(1e8, 1, size), np.geomspace(1e-6, 1e2, size):
        solution = ldu.solve(*mixed(plain(A), b, np.roll(np.diag(scales), 1, axis=0)))
        assert (solution.preconditioner, solution.iterations <= 2 * usual + 4) == ("amg", True)
        assert_fields_agree(solution.x, plain(A), b, size, 1e-5)


@pytest.mark.parametrize("side", [8, 12, 14, 16, 40])
def test_scalar_matrices_stay_scalar(side):
    L = laplacian(side, side)
    for M in (
        L,
        L.tobsr((2, 2)),
        L @ L,
        L - sp.eye_array(side**2),
        abs(L),
        abs(laplacian(4, side**2)),
    ):
        assert "blocks" not in repr(ldu.Solver(M, preconditioner="amg"))


def test_a_wrong_hint_costs_only_time():
    M = laplacian(48, 48)
    for size in 2, 18:
        solution = ldu.solve(M, b := np.ones(48**2), block_size=size)
        assert (solution.preconditioner, solution.iterations < 40) == ("amg", True)
        assert_fields_agree(solution.x, M, b, 1)


def test_a_reservoir_at_a_very_long_time_step():
    """Coarse levels would throw its saturations far off, so they correct only the pressure."""
    A, b, _ = reservoir(28)
    pores = np.array([1, -1]) * 40 / (30 * 86400)
    diag = A.diag.copy()
    diag[:, :, 1] -= 0.99 * pores  # which makes its month eight years
    solver = ldu.Solver(A.with_coefficients(diag, A.upper, A.lower), preconditioner="amg")
    assert solver.solve(b).iterations < 25


def test_a_vortex_with_little_viscosity():
    solution = ldu.solve(*coupled_flow((96, 96), reynolds=2e4))
    assert (solution.preconditioner, solution.iterations < 30) == ("amg", True)


@pytest.mark.parametrize(
    "mixture", [np.eye(3), np.eye(3)[[0, 2, 1]] * 1e-4, [[1, 0, 0], [1, 1, 2], [0, 1, 0]]]
)
def test_a_closed_flow_keeps_its_mean_pressure_or_is_inconsistent(backend, mixture):
    M, b = closed_flow()
    x0, source = np.tile([0.0, 0, 5], len(b) // 3), np.tile([0, 0, 1e-3], len(b) // 3)
    solver = ldu.Solver(mixed(M, b, mixture)[0], backend=backend)
    solution = solver.solve(mixed(M, b, mixture)[1], x0)
    assert (solution.preconditioner, solution.x[2::3].mean()) == ("amg", pytest.approx(5, 1e-10))
    assert np.linalg.norm(b - M @ solution.x) < 1e-6 * np.linalg.norm(b)
    assert solver.solve(mixed(M, b + source, mixture)[1], check=False).status == "inconsistent"


def test_a_complex_region_floats_behind_a_face_of_zeros():
    L = ldu.LduMatrix.from_scipy(sp.block_diag([laplacian(16, 16)] * 2))
    diag = L.diag - (L @ np.ones(512)) * (np.arange(512) < 256)
    faces = np.r_[L.owner, 0], np.r_[L.neighbour, 300]
    solver = ldu.Solver(ldu.LduMatrix(*faces, (1 + 1j) * diag, (1 + 1j) * np.r_[L.upper, 0]))
    b = np.cos(np.pi * np.arange(512))
    assert solver.solve(b, np.full(512, 3 - 1j)).x[:256].mean() == pytest.approx(3 - 1j)
    assert solver.solve(b + 1j, check=False).status == "inconsistent"


def test_damped_waves_keep_a_level_that_resolves_them():
    L, n = laplacian(96, 96), 96**2
    A, P = (L - 0.04 * (1 + damping * 1j) * sp.eye_array(n) for damping in (0.1, 0.5))
    solver, b = ldu.Solver(A, approximation=P), np.eye(1, n, 3000)[0]
    solution = solver.solve(b)
    assert (
        int(repr(solver).splitlines()[-2].split()[1].replace(",", ""))
        >= 0.04 * n * (4 / (2 * np.pi)) ** 2
    )
    assert (solution.preconditioner, solution.iterations < 50) == ("amg", True)
    assert_fields_agree(solution.x, A, b + 0j, 1, 1e-6)
    assert_fields_agree(solver.solve(b, transpose=True).x, A.T, b + 0j, 1, 1e-6)


def test_updates_columns_and_recycling(backend):
    A, b, _ = PROBLEMS["flow"]()
    solver = ldu.Solver(A, backend=backend, recycle=2)
    for B in (
        coupled_flow((24, 20), reynolds=700).matrix,
        A.with_coefficients(1.1 * A.diag, A.upper, A.lower),
    ):
        solver.update(B)
        assert_fields_agree(solver.solve(b, rtol=1e-10).x, plain(B), b, 3)
    for each, column in zip(
        solver.solve_many(np.c_[b, b[::-1]], rtol=1e-10), (b, b[::-1]), strict=True
    ):
        assert_fields_agree(each.x, plain(B), column, 3)


def test_a_preconditioner_for_scipy_has_its_transpose():
    A, b, _ = PROBLEMS["flow"]()
    for name in "jacobi", "dilu", "amg":
        M, y = (
            ldu.aspreconditioner(plain(A), preconditioner=name, block_size=3),
            np.sin(np.arange(len(b))),
        )
        assert y @ (M @ b) == pytest.approx((M.T @ y) @ b, rel=1e-3)


def test_a_singular_block_climbs_and_bad_input_changes_nothing():
    A, b, _ = coupled_flow((6, 5))
    singular, bad = A.diag.copy(), A.upper.copy()
    singular[7, 1], bad[4, 2, 1] = 3 * singular[7, 0], np.nan
    S = A.with_coefficients(singular, A.upper, A.lower)
    solution = ldu.solve(S, b)
    assert solution.preconditioner == "lu"
    assert_fields_agree(solution.x, plain(S), b, 3)

    solver = ldu.Solver(A, preconditioner="dilu")
    before = solver.solve(b).x
    for attempt, message in [
        (lambda: solver.update(S), "diagonal block of cell 7 is singular"),
        (
            lambda: solver.update(A.with_coefficients(A.diag, bad, A.lower)),
            r"upper\[4, 2, 1\] = nan, in cell 2",
        ),
        (lambda: ldu.Solver(plain(A), block_size=4), "4, which does not divide 90 unknowns"),
        (lambda: ldu.Solver(A, block_size=0), "block_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    assert np.array_equal(solver.solve(b).x, before)


def test_penalty_rows_among_blocks():
    A, b, _ = PROBLEMS["flow"]()
    diag, b = A.diag.copy(), b.copy()
    diag[30, 0, 0], b[90] = 1e40, 2e40
    solution = ldu.solve(A.with_coefficients(diag, A.upper, A.lower), b, rtol=1e-10)
    assert (solution.preconditioner, solution.x[90]) == ("amg", pytest.approx(2))
    assert abs(np.delete(b - A @ solution.x, 90)).max() < 1e-9


def test_blocks_cross_the_bus_in_pieces_that_cut_them(monkeypatch):
    monkeypatch.setattr(device, "STAGED", 1024)
    A, b = samples.with_blocks(50, 3), np.ones(150)
    assert_fields_agree(ldu.solve(A, b, backend=gpu_with_limits(), rtol=1e-10).x, plain(A), b, 3)


def test_the_command_line_finds_blocks_or_is_told(tmp_path, capsys):
    A, b, _ = PROBLEMS["flow"]()
    ldu.save(path := str(tmp_path / "flow.npz"), plain(A), b)
    assert main(["inspect", path]) == main(["solve", path]) == 0
    shown = capsys.readouterr().out
    assert ("3×3 blocks" in shown, "bicgstab with amg" in shown, "bicgstab+amg" in shown) == (
        True,
    ) * 3
    assert main(["inspect", path, "--block-size", "1"]) == 0
    assert "blocks" not in capsys.readouterr().out
    assert main(["solve", path, "--block-size", "7"]) == 2


@pytest.mark.slow
def test_hostile_systems(backend):
    on_gpu = backend.name in GPU_BACKENDS
    deceptive = 311, 507, 513, 100185, 100289, 100485, 100699, 200274, 200383, 200699, 300199
    seeds = (
        range(6)
        if on_gpu
        else [*range(80), *deceptive]
        if backend.name == "serial"
        else range(80, 100)
    )
    outcomes = {seed: judge(seed, backend, on_gpu, draw_coupled) for seed in seeds}
    assert not {seed: word for seed, word in outcomes.items() if word in ("wrong", "unsolved")}
    assert "converged" in outcomes.values()
