"""Flows in mixed form, which get `schur`."""

import numpy as np
import pytest
import scipy.sparse as sp
from hostile import draw_saddle, judge
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, relative_residual

import ldusolve as ldu
from ldusolve.preconditioners import amg


def flow(shape=(24, 12), closed=False, **options):
    A, b, _ = ldu.gallery.stokes(shape, closed=closed, **options)
    return A.to_scipy(), b, A.diag == 0


def with_wind(M, is_pressure, speed, n):
    """Central differences along x, for each component."""
    skew = sp.diags_array([-0.5, 0.5], offsets=[-1, 1], shape=M.shape).multiply(M != 0)
    only = sp.diags_array(1.0 * ~is_pressure)
    return sp.csr_array(M + speed / n * only @ skew @ only)


def assert_fields(x, expected, is_pressure, tolerance=1e-6):
    for field in is_pressure, ~is_pressure:
        np.testing.assert_allclose(
            x[field], expected[field], atol=tolerance * abs(expected[field]).max()
        )


@pytest.mark.parametrize("kind", ["steady", "stepping", "convective"])
def test_each_field_agrees_with_a_direct_solve(backend, kind):
    M, b, is_pressure = flow((10, 8), time_step=1e-3 if kind == "stepping" else None)
    M = with_wind(M, is_pressure, 10 * (kind == "convective"), 8)
    b = b + ~is_pressure * np.sin(np.arange(len(b))) / 10
    solver = ldu.Solver(M, preconditioner="schur", backend=backend)
    solution = solver.solve(b, rtol=1e-10)
    assert_fields(solution.x, spsolve(M, b), is_pressure)
    assert solution.iterations <= 64
    assert {"steady": "viscosity:", "stepping": "mass", "convective": "convection"}[kind] in str(
        solver
    )


def test_poiseuille_flow_has_its_formula():
    M, b, is_pressure = flow((96, 32))
    solution, y = ldu.solve(M, b), (np.arange(32) + 0.5) / 32
    assert (solution.method, solution.preconditioner) == ("gmres", "schur")
    u, p = solution.x[: 97 * 32].reshape(32, 97), solution.x[is_pressure].reshape(32, 96)
    np.testing.assert_allclose(u.T, np.tile(y * (1 - y) / 2 / 3, (97, 1)), atol=1 / 32**2 / 20)
    np.testing.assert_allclose(p[5], 1 - (np.arange(96) + 0.5) / 96, atol=1e-6)


def test_iterations_hardly_grow():
    small, large = (
        ldu.solve(*flow(shape, True)[:2]).iterations for shape in ((48, 48), (152, 152))
    )
    assert large <= 1.3 * small <= 60


@pytest.mark.parametrize("time_step", [1, 1e-2, 1e-4, 1e-6, 1e-10])
def test_any_time_step(time_step):
    solution = ldu.solve(*flow((48, 48), time_step=time_step)[:2])
    assert (solution.preconditioner, solution.iterations <= 50) == ("schur", True)


def test_a_long_channel_feels_its_walls():
    solution = ldu.solve(*flow((1200, 6))[:2], preconditioner="schur")
    assert (solution.iterations <= 130, "channel schur" in solution.message) == (True, True)


@pytest.mark.parametrize(
    "kind", ["shuffled", "negated", "penalised", "tiny", "stabilised", "flipped", "units", "blocks"]
)
def test_constraints_are_found(kind):
    (M, b, is_pressure), rng = flow((48, 40)), np.random.default_rng(0)
    order, signs = rng.permutation(len(b)), sp.diags_array(np.where(is_pressure, -1.0, 1))
    only, units = (
        sp.diags_array(1.0 * is_pressure),
        sp.diags_array(np.where(is_pressure, 1e-7, 1e3)),
    )
    stabilised = M - 0.05 * only @ M @ M @ only
    M, b, hints = {
        "shuffled": (M[order][:, order], b[order], {}),
        "negated": (-M, b, {}),
        "penalised": (M - 1e-10 * only, b, {}),
        "tiny": (M + 1e-10 * only, b, {}),
        "stabilised": (stabilised, b, {}),
        "flipped": (sp.csr_array(signs @ stabilised)[order][:, order], b[order], {}),
        "units": (units @ M @ units @ units, units @ b, {}),
        "blocks": (M, b, {"block_size": 2}),
    }[kind]
    solver = ldu.Solver(M, **hints)
    assert "1,920 constraints" in str(solver)
    solution = solver.solve(b)
    assert (solution.preconditioner, solution.iterations <= 60) == ("schur", True)


def test_whole_fields_one_after_another():
    K = ldu.gallery.poisson((56, 56)).matrix.to_scipy()
    M = sp.block_array([[eye := sp.eye_array(56**2), 10 * K], [-K, eye]])
    solver = ldu.Solver(M)
    assert "3,136 constraints" in str(solver)
    assert solver.solve(np.ones(2 * 56**2)).iterations <= 50


def test_central_convection_is_no_saddle_point():
    line = sp.diags_array([-2.0, 1, 1.5], offsets=[-1, 0, 1], shape=(81, 81))
    assert "schur" not in str(ldu.Solver(sp.kronsum(line, line)))


@pytest.mark.parametrize("fields", ["right", "one", "wrong", "many"])
def test_any_fields_give_the_right_answer(fields):
    M, b, is_pressure = flow()
    n = len(b)
    labels = {
        "right": 7 - 9 * is_pressure,
        "one": np.ones(n, int),
        "wrong": np.arange(n) % 3,
        "many": np.arange(n),
    }
    x = ldu.solve(M, b, fields=labels[fields], preconditioner="schur", rtol=1e-10).x
    assert_fields(x, spsolve(M, b), is_pressure)


def test_an_enclosed_flow_keeps_its_mean_pressure(backend):
    M, b, is_pressure = flow((10, 10), closed=True)
    solver, x0 = ldu.Solver(M, preconditioner="schur", backend=backend), 5.0 * is_pressure
    x = solver.solve(b, x0).x
    assert x[is_pressure].mean() == pytest.approx(5, abs=1e-10)
    assert relative_residual(M, b, x) <= 1e-8
    leaking = solver.solve(b + 1e-3 * is_pressure, x0, check=False)
    assert (leaking.status, "inflow" in leaking.message) == ("inconsistent", True)


@pytest.mark.parametrize("hold", ["eliminated", "row", "mean"])
def test_an_enclosed_flow_may_have_its_pressure_held(hold):
    M, b, is_pressure = flow((48, 48), closed=True)
    last, weights = (
        sp.diags_array(1.0 * (np.arange(len(b)) == len(b) - 1)),
        is_pressure[None] / 48**2,
    )
    M, b, is_pressure = {
        "eliminated": (M[:-1, :-1], b[:-1], is_pressure[:-1]),
        "row": (M - last @ M + last, b, is_pressure),
        "mean": (
            sp.block_array([[M, weights.T], [weights, None]], format="csr"),
            np.r_[b, 0],
            np.r_[is_pressure, True],
        ),
    }[hold]
    solution = ldu.solve(M, b, rtol=1e-10)
    assert (solution.preconditioner, solution.iterations <= 70) == ("schur", True)
    assert_fields(solution.x, spsolve(M, b), is_pressure, 1e-5)


def test_a_few_dense_multipliers():
    K, rng = ldu.gallery.poisson((80, 80)).matrix.to_scipy(), np.random.default_rng(0)
    M = sp.block_array([[K, (B := rng.random((3, 6400))).T], [B, None]], format="csr")
    solution = ldu.solve(M, b := np.r_[rng.random(6400), 1, 2, 3], rtol=1e-10)
    assert (solution.preconditioner, relative_residual(M, b, solution.x) <= 1e-10) == (
        "schur",
        True,
    )


def test_dependent_constraints_are_solved_or_named():
    M, b, is_pressure = flow((48, 40))
    twice = sp.block_array([[M, M[:, -5:]], [M[-5:], None]], format="csr")
    x = ldu.solve(twice, np.r_[b, b[-5:]], rtol=1e-10).x
    np.testing.assert_allclose(x[: len(b)][~is_pressure], spsolve(M, b)[~is_pressure], atol=1e-7)
    failed = ldu.solve(twice, np.r_[b, b[-5:] + 1], check=False)
    assert (failed.success, "dependent" in failed.message) == (False, True)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_approximation_supplies_the_complement(sign):
    M, b, is_pressure = flow((48, 40))
    only = sp.diags_array(1.0 * ~is_pressure)
    P = only @ M @ only + sp.diags_array(sign * is_pressure / 40**2)
    solver = ldu.Solver(M, approximation=P)
    assert "the approximation's block" in str(solver)
    first = solver.solve(b)
    assert first.iterations <= 45
    solver.update(2 * M, 2 * P)
    np.testing.assert_allclose(solver.solve(b).x, first.x / 2, atol=1e-7)


def test_the_norm_of_hdiv_is_passed_over_for_the_system():
    M, b, is_pressure = flow((48, 40))
    only, pressures = sp.diags_array(1.0 * ~is_pressure), sp.diags_array(1.0 * is_pressure)
    darcy, D = M - only @ M @ only + only / 40**2, pressures @ M
    P = only / 40**2 + 40**2 * D.T @ D + pressures / 40**2
    b = b + np.sin(np.arange(len(b)))
    solver = ldu.Solver(darcy, approximation=P)
    for scale in 1, 2:
        solver.update(scale * darcy, scale * P)
        solution = solver.solve(b)
        assert solution.preconditioner == "schur"
        assert solution.iterations <= ldu.solve(darcy, b).iterations + 2


def test_an_update_keeps_the_set_up_and_the_transpose_follows(monkeypatch):
    M, b, is_pressure = flow((48, 40), time_step=0.01)
    solver = ldu.Solver(with_wind(M, is_pressure, 10, 40))
    solver.solve(b)
    with monkeypatch.context() as patch:
        patch.setattr(amg, "Hierarchy", None)
        solver.update(later := with_wind(flow((48, 40), time_step=0.02)[0], is_pressure, 12, 40))
        assert relative_residual(later, b, solver.solve(b).x) <= 1e-8
    assert relative_residual(later.T, b, solver.solve(b, transpose=True).x) <= 1e-8


def test_factors_are_the_next_rung_and_serve_small_systems():
    M, b, is_pressure = flow((48, 40))
    solution = ldu.solve(with_wind(M, is_pressure, 3e4, 40), b + np.sin(np.arange(len(b))))
    assert (solution.preconditioner, "schur failed" in solution.message) == ("lu", True)
    assert ldu.solve(*flow()[:2]).preconditioner == "lu"
    np.testing.assert_allclose(M @ (ldu.aspreconditioner(M) @ b), b, atol=1e-10)


@pytest.mark.slow
def test_hostile_saddle_points(backend):
    on_gpu = backend.name in GPU_BACKENDS
    seeds = range(4) if on_gpu else range(150) if backend.name == "serial" else range(150, 180)
    outcomes = {seed: judge(seed, backend, on_gpu, draw_saddle) for seed in seeds}
    assert not {seed: word for seed, word in outcomes.items() if word in ("wrong", "unsolved")}
    assert "converged" in outcomes.values()
