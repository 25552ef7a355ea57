"""Systems on which a small residual, or one of mere rounding, does not show that x is right."""

import numpy as np
import pytest
import scipy.sparse as sp
from hostile import draw_coupled, draw_saddle, judge
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, relative_residual
from test_hard_systems import assert_solves, convection, diffusion, noise

import ldusolve as ldu


def test_hostile_systems(backend):
    on_gpu = backend.name in GPU_BACKENDS
    seeds = range(12) if on_gpu else range(300) if backend.name == "serial" else range(300, 400)
    outcomes = {seed: judge(seed, backend, on_gpu) for seed in seeds}
    assert not {seed: word for seed, word in outcomes.items() if word in ("wrong", "unsolved")}
    assert "converged" in outcomes.values()


# Most have stiff faces among unknowns in other units.
DECEPTIVE = [
    935, 1099, 4134, 4246, 5339, 5585, 5677, 7233, 11688, 12306, 13071, 15422, 16407, 17151, 17269,
    18024, 20032, 20786, 26687, 28012, 28748, 34527, 36165, 40784, 41507, 51469, 52069, 60990,
    61124, 16804, 26602, 34522, 44954, 53262, 55447,
]  # fmt: skip


def test_the_most_deceptive_systems():
    assert [seed for seed in DECEPTIVE if judge(seed, "serial") == "wrong"] == []


def test_a_wild_guess_hides_no_unknown_in_other_units():
    assert judge(4433, "serial", draw=draw_saddle) != "wrong"


def test_a_field_that_ran_away_leaves_no_worse_a_residual_than_the_guess():
    """`judge` asserts that of every failure."""
    assert judge(14104, "serial", draw=draw_coupled) == "stagnated"


def test_one_that_deceives_float32(gpu):
    assert judge(935, gpu, on_gpu=True) != "wrong"


def test_the_hardest_regular_systems_are_solved():
    seeds = 13, 330, 1157, 3575, 4604, 4891, 4972, 5537, 7477, 12868, 13924, 22671, 31459
    assert {judge(seed, "serial") for seed in seeds} <= {"converged", "roundoff"}


def test_the_judge_sees_a_right_answer_called_a_failure(monkeypatch):
    monkeypatch.setattr("ldusolve.solver.loop.stopping.StoppingTest.success", lambda *_, **__: None)
    assert any(judge(seed, "serial") == "false failure" for seed in range(10))


def test_the_judge_sees_a_plain_residual_test_fail(monkeypatch):
    monkeypatch.setattr("ldusolve.solver.loop.stopping.StoppingTest.shortfall", lambda *_: 0.0)
    assert any(judge(seed, "serial") == "wrong" for seed in range(300))


@pytest.mark.parametrize("scale", [1e12, 1e20, 1e-20])
def test_unknowns_in_other_units(backend, scale):
    units = np.where(np.arange(36) % 3, 1, scale)
    A = diffusion(6) @ sp.diags_array(units)
    x = ldu.solve(A, noise(36), backend=backend).x
    np.testing.assert_allclose(x * units, spsolve(diffusion(6), noise(36)), atol=1e-5)


def test_a_capped_row_that_its_neighbour_magnifies(backend):
    x = ldu.solve(sp.csr_array([[3, -1e24], [-1, 1e24]]), [1, 1], backend=backend).x
    assert x == pytest.approx([1, 2e-24], rel=1e-7, abs=0)


def test_a_few_large_rows(backend):
    scales = np.where(np.arange(144) % 50 == 20, 1e9, 1)
    solution = ldu.solve(
        sp.diags_array(scales) @ diffusion(12), scales * noise(144), backend=backend
    )
    assert_solves(solution, diffusion(12), noise(144))


@pytest.mark.parametrize("options", [{}, {"preconditioner": "jacobi"}, {"rtol": 0, "atol": 100}])
def test_stiff_faces(backend, options):
    ties = sp.coo_array(([1, -1, 1, -1], ([0, 0, 1, 1], [40, 41, 90, 102])), shape=(2, 144))
    A, b = diffusion(12) + 1e10 * ties.T @ ties, noise(144) + 1e10 * ties.T @ [0.5, -1]
    solution = ldu.solve(A, b, backend=backend, check=False, **options)
    is_beyond_float32 = backend.name == "gpu-f32" and "preconditioner" in options  # with no ladder
    if solution.success or not is_beyond_float32:
        assert_solves(solution, A, b, error=1e-4)


def test_a_source_that_is_lost_beside_the_guess():
    with pytest.raises(ValueError, match="b is lost"):
        ldu.solve(diffusion(5), np.full(25, 1e-190), np.full(25, 1e190), rtol=0)


@pytest.mark.parametrize("imbalance", [1e-5, 1e-2])
def test_a_null_vector_that_is_not_constant_lets_no_x_run_away(backend, imbalance):
    A = diffusion(5, wall=0) @ sp.diags_array(np.exp(noise(25)))
    b = noise(25) - noise(25).mean() + imbalance
    assert not ldu.solve(A, b, backend=backend, check=False).success
    assert abs(ldu.solve(A, b - imbalance, backend=backend).x).max() < 100


def per_volume(side):
    volumes = np.exp(noise(side * side, seed=3))
    b = noise(side * side) - noise(side * side).mean()
    return sp.diags_array(1 / volumes) @ diffusion(side, wall=0), b / volumes, volumes


def test_rows_per_volume_float_like_their_symmetric_form(backend):
    A, b, volumes = per_volume(36)
    symmetric = ldu.solve(diffusion(36, wall=0), b * volumes, backend=backend)
    solution = ldu.solve(A, b, np.full(len(b), 7.0), backend=backend)
    assert solution.iterations <= 1.3 * symmetric.iterations
    np.testing.assert_allclose(solution.x, symmetric.x + 7, atol=1e-5)


def test_their_balance_is_weighed_and_follows_an_update(backend):
    A, b, volumes = per_volume(8)
    solver = ldu.Solver(A, backend=backend)
    assert solver.solve(b + 1e-11).status == "converged"
    unbalanced = solver.solve(b - b.mean(), check=False)
    assert (unbalanced.status, abs(unbalanced.x).max() < 100) == ("inconsistent", True)
    solver.update(sp.diags_array(volumes**2) @ A)
    np.testing.assert_allclose(A @ solver.solve(volumes**2 * b).x, b, atol=1e-5)


def test_a_flow_that_no_scaling_makes_symmetric_floats_too(backend):
    links = sp.diags_array(1 + noise(64) ** 2) @ convection(8, [-1.0, 0, 0])[0] + diffusion(8)
    A = links - sp.diags_array(links.sum(axis=1))
    solution = ldu.solve(A, A @ noise(64), backend=backend)
    np.testing.assert_allclose(solution.x, noise(64) - noise(64).mean(), atol=1e-5)
    assert ldu.solve(A, A @ noise(64) + 1e-3, backend=backend, check=False).status == "inconsistent"


@pytest.mark.parametrize(("contrast", "dtype"), [(1e7, np.float64), (1.0, np.float32)])
def test_a_closed_box_reaches_the_rounding_of_its_own_rows(contrast, dtype):
    k = np.pad(np.full((40, 40), contrast), 44, constant_values=1) * (
        1 + noise(128**2) ** 2 / 9
    ).reshape(128, 128)
    b = np.tile(np.cos(np.pi * (np.arange(128) + 0.5) / 128), 128)
    solution = ldu.solve(diffusion(128, k, wall=0).astype(dtype), b)
    assert solution.preconditioner == "amg"
    assert relative_residual(diffusion(128, k, wall=0), b, solution.x) < 1e-3


def test_a_large_region_does_not_hide_a_small_ones_imbalance():
    A, b = sp.block_diag([1e12 * diffusion(4), diffusion(4, wall=0)]), np.repeat([1e12, 1], 16)
    assert ldu.solve(A, b, check=False).status == "inconsistent"


def test_triangles_that_differ_by_assembly_noise_are_symmetric():
    A = sp.csr_array(diffusion(6))
    A.data *= 1 + 1e-13 * noise(A.nnz)
    assert relative_residual(A, noise(36), ldu.solve(A, noise(36), method="cg").x) <= 1e-8
    A.data *= 1 + 1e-10 * noise(A.nnz)
    with pytest.raises(ValueError, match="not symmetric"):
        ldu.Solver(A, method="cg")


def test_a_uniform_field_at_round_off_says_why_its_residual_is_large():
    A, x0 = sp.csr_array(diffusion(6, k=np.exp(noise(36)))), np.full(36, 293.15)
    solution = ldu.solve(A, np.nextafter(A @ x0, np.inf), x0, norm="openfoam", atol=1e-9, rtol=0)
    assert (solution.status, solution.iterations) == ("roundoff", 0)
    assert solution.final_residual > 1e-3
    assert "norm factor" in solution.message
