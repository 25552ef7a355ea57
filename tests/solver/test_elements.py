"""Solids and other finite elements, which get smoothed aggregation."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from support import GPU_BACKENDS, relative_residual

import ldusolve as ldu
from ldusolve.preconditioners import amg


def beam(shape=(24, 4, 4), **options):
    solid = ldu.gallery.cantilever(shape, **options)
    return solid.matrix, solid.source, ldu.rigid_body_modes(solid.points)


def slanted(n, epsilon=1e-3):
    """Bilinear elements, with diffusion along a line at 30°."""
    K, M, G = (
        sp.diags_array(each, offsets=[-1, 0, 1], shape=(n, n))
        for each in ([-1.0, 2, -1], [1 / 6, 2 / 3, 1 / 6], [-0.5, 0, 0.5])
    )
    xx, yy, xy = 0.75 + epsilon / 4, 0.25 + 0.75 * epsilon, 3**0.5 / 4 * (1 - epsilon)
    return sp.csr_array(xx * sp.kron(M, K) + yy * sp.kron(K, M) - 2 * xy * sp.kron(G, G))


def test_a_cantilever_bends_as_beam_theory_says(backend):
    A, b, modes = beam((120, 6, 6) if backend.name not in GPU_BACKENDS else (60, 4, 2))
    solution = ldu.solve(A, b, near_null=modes, backend=backend)
    length, width, locking = (20, 1, 0.02) if backend.name not in GPU_BACKENDS else (30, 2, 0.15)
    bending = length**3 / (3 * width / 12)
    assert -solution.x[-1] == pytest.approx(bending, rel=locking)
    assert (solution.preconditioner, "failed" in solution.message) == ("amg", False)
    assert solution.iterations <= (70 if backend.name == "gpu-f32" else 25)


@pytest.mark.slow
def test_a_beam_that_float32_could_not_hold():
    A, b, modes = beam((1200, 2, 2))
    solution = ldu.solve(A, b, near_null=modes, preconditioner="amg")
    assert solution.iterations <= 40
    assert -solution.x[-1] == pytest.approx(4 * 600**3, rel=0.15)


def test_iterations_hardly_grow():
    small, large = (
        ldu.solve(*each[:2], near_null=each[2]).iterations for each in (beam(5), beam(11))
    )
    assert large <= 1.5 * small <= 24


def test_without_modes_it_succeeds_and_asks_for_them():
    A, b, modes = beam((60, 4, 4))
    slow, quick = ldu.solve(A.to_scipy(), b), ldu.solve(A, b, near_null=modes)
    assert (slow.preconditioner, "near_null=" in slow.message) == ("amg", True)
    assert "near_null" not in quick.message
    np.testing.assert_allclose(slow.x, quick.x, atol=1e-6 * abs(quick.x).max())


@pytest.mark.parametrize(
    "kind", ["repeated", "zero", "random", "mixed", "rotations", "far", "many"]
)
def test_other_vectors_do_no_harm(kind):
    (A, b, modes), rng = beam(), np.random.default_rng(0)
    far = ldu.rigid_body_modes(ldu.gallery.cantilever((24, 4, 4)).points + 1e4)
    vectors = {
        "repeated": np.c_[modes, modes, modes.sum(axis=1)],
        "zero": np.c_[0 * b, modes],
        "random": np.c_[rng.normal(size=(len(b), 4)), modes],
        "mixed": 1e200 * modes @ rng.normal(size=(6, 6)),
        "rotations": modes[:, 3:],
        "far": far,
        "many": np.c_[modes, rng.normal(size=(len(b), 200))],
    }[kind]
    solver, plain = ldu.Solver(A, near_null=vectors), ldu.solve(A, b, near_null=modes)
    assert solver.solve(b).iterations <= plain.iterations + 1
    assert "6×6" in str(solver)


@pytest.mark.parametrize(
    ("hints", "complaint"),
    [
        ({"near_null": np.ones((5, 2))}, r"near_null has shape \(5, 2\), but .* 1800 unknowns"),
        ({"near_null": np.ones((2, 2, 2))}, "near_null has shape"),
        ({"near_null": np.r_[np.ones(1799), np.nan]}, r"non-finite near_null\[1799, 0\]"),
        ({"near_null": "modes"}, "near_null must hold numbers"),
        ({"fields": [0, 1]}, "fields has length 2, but A has 1800"),
        ({"fields": np.zeros(1800)}, "fields must hold integers"),
        ({"fields": np.zeros((600, 3), int)}, "fields must be one-dimensional"),
    ],
)
@pytest.mark.parametrize("make", [ldu.Solver, ldu.aspreconditioner])
def test_bad_hints_are_refused_by_name(make, hints, complaint):
    with pytest.raises(ValueError, match=complaint):
        make(beam()[0], **hints)


@pytest.mark.parametrize("points", [np.ones(3), np.ones((3, 4)), [[0, np.inf]], [[1j, 0]]])
def test_bad_points_are_refused(points):
    with pytest.raises(ValueError, match="points"):
        ldu.rigid_body_modes(points)


@pytest.mark.parametrize("layout", ["eliminated", "by component", "shuffled"])
def test_any_layout_is_coarsened_field_by_field(layout):
    (A, b, modes), rng = beam((12, 4, 10)), np.random.default_rng(0)
    order = {
        "eliminated": np.delete(np.arange(len(b)), np.arange(1, 300, 15)),
        "by component": np.arange(len(b)).reshape(-1, 3).T.ravel(),
        "shuffled": rng.permutation(len(b)),
    }[layout]
    M, hints = A.to_scipy()[order][:, order], {"fields": order % 3} if layout == "shuffled" else {}
    solution = ldu.solve(M, b[order], near_null=modes[order], **hints)
    assert solution.iterations <= 30
    assert relative_residual(M, b[order], solution.x) <= 1e-8
    assert ldu.solve(M, b[order], **hints).iterations <= 1.3 * ldu.solve(A, b).iterations


def test_rows_that_fix_their_value_may_stay_in_the_matrix():
    A, b, modes = beam(clamped=False)
    is_free = 1.0 * (np.arange(len(b)) >= 75)
    M = sp.diags_array(is_free) @ A.to_scipy() + sp.diags_array(1 - is_free)
    solution = ldu.solve(M, b * is_free, near_null=modes)
    assert (solution.preconditioner, solution.iterations <= 20) == ("amg", True)


@pytest.mark.parametrize("name", ["auto", "lu"])
def test_a_floating_solid_keeps_its_rigid_motion(backend, name):
    A, b, modes = beam((12, 6, 4), clamped=False)
    x0 = modes @ np.arange(1.0, 7) + np.sin(np.arange(len(b)))
    solver = ldu.Solver(A, near_null=modes, backend=backend, preconditioner=name)
    x = solver.solve(b, x0).x
    np.testing.assert_allclose(modes.T @ x, modes.T @ x0, rtol=1e-9)
    assert relative_residual(A, b, x) <= 1e-6

    twisted = solver.solve(
        b + 1e-3 * (modes[:, 4] - np.tile(modes[:, 4].reshape(-1, 3).mean(0), A.n_cells)),
        x0,
        check=False,
    )
    assert (twisted.status, "moment" in twisted.message) == ("inconsistent", True)
    np.testing.assert_allclose(modes.T @ twisted.x, modes.T @ x0, rtol=1e-9)


def test_each_body_floats_only_as_far_as_it_is_free():
    (free, b, modes), (held, load, others) = beam((12, 4, 4), clamped=False), beam((12, 4, 4))
    pinned = free.to_scipy() + sp.diags_array(1.0 * (np.arange(len(b)) < 3))
    M, vectors = (
        sp.block_diag([held.to_scipy(), free.to_scipy(), pinned]),
        np.r_[others, modes, modes],
    )
    x0 = vectors @ np.arange(1.0, 7)
    x = np.split(
        ldu.solve(M, np.r_[load, b, b], x0, near_null=vectors, rtol=1e-11).x, [len(load), -len(b)]
    )
    np.testing.assert_allclose(x[0], spsolve(held.to_scipy(), load), atol=1e-5)
    np.testing.assert_allclose(modes.T @ x[1], modes.T @ x0[-len(b) :])
    np.testing.assert_allclose(x[2][:3], 0, atol=1e-7)
    np.testing.assert_allclose(modes[:, 3:].T @ x[2], modes[:, 3:].T @ x0[-len(b) :])


def test_a_solid_on_weak_springs_does_not_float():
    A, b, modes = beam((12, 4, 4), clamped=False)
    M = A.to_scipy() + 1e-9 * sp.eye_array(len(b))
    x = ldu.solve(M, b + 1e-6 * modes[:, 1], near_null=modes).x
    assert x[1::3].mean() == pytest.approx(1e3, rel=1e-4)


def test_an_update_keeps_the_levels_and_follows_the_values(backend, monkeypatch):
    A, b, modes = beam((16, 4, 4))
    M, stiffer = A.to_scipy(), beam((16, 4, 4), poisson_ratio=0.35)[0].to_scipy() * 1e9
    solver = ldu.Solver(M, near_null=modes, backend=backend, preconditioner="amg")
    first = solver.solve(b)
    monkeypatch.setattr(amg, "Hierarchy", None)
    solver.update(stiffer)
    second = solver.solve(b)
    assert second.iterations <= 1.4 * first.iterations
    assert relative_residual(stiffer, b, second.x) <= 1e-8


def test_print_says_which_coarsening_and_why():
    A, _, modes = beam()
    for solver, words in [
        (ldu.Solver(A, near_null=modes), "Smoothed aggregation, as it has several near-null"),
        (ldu.Solver(A), "Smoothed aggregation, as its faces couple the fields"),
        (ldu.Solver(slanted(40)), "Smoothed aggregation, as it has off-diagonals"),
        (ldu.Solver(ldu.gallery.poisson(12).matrix), "Plain aggregation"),
    ]:
        assert re.search(f"(?m)^{words}", str(solver))


def test_slanted_anisotropy_with_either_sign_and_several_columns():
    A, B = slanted(120), np.random.default_rng(0).random((120**2, 8))
    for M in A, -A:
        solutions = ldu.Solver(M).solve_many(B)
        assert max(each.iterations for each in solutions) <= 35
        assert relative_residual(M, B[:, 7], solutions[7].x) <= 1e-8


def test_auto_climbs_to_smoothed_aggregates_before_factors(monkeypatch):
    monkeypatch.setattr("ldusolve.multigrid.recipe._POSITIVE", 1)
    monkeypatch.setattr("ldusolve.solver.auto.ladder._USUAL_LIMIT", 100)
    solution = (solver := ldu.Solver(slanted(120))).solve(np.ones(120**2), max_iter=100)
    assert (solution.preconditioner, "smoothed amg went on" in solution.message) == ("amg", True)
    assert "plain aggregation was too slow" in str(solver)


def test_a_linear_cycle_has_an_exact_transpose():
    A = slanted(40) + 0.01 * sp.diags_array([-1.0, 1], offsets=[-1, 1], shape=(1600, 1600))
    M, (x, y) = (
        ldu.aspreconditioner(A, preconditioner="amg"),
        np.random.default_rng(0).normal(size=(2, 1600)),
    )
    assert y @ (M @ x) == pytest.approx(x @ (M.T @ y), rel=1e-3)
    solver = ldu.Solver(A, preconditioner="amg")
    assert "Smoothed" in str(solver)
    assert relative_residual(A.T, x, solver.solve(x, transpose=True).x) <= 1e-8


@pytest.mark.slow
def test_a_damped_solid_takes_its_modes_too():
    A, b, modes = beam((16, 4, 4))
    M = (1 + 0.02j) * A.to_scipy()
    assert relative_residual(M, b, ldu.solve(M, b, near_null=modes).x) <= 1e-8
