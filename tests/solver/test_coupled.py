"""Systems with blocks or complex values, against direct solves."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, spsolve

import ldusolve as ldu
from ldusolve.adapters import scipy as adapter
from ldusolve.cli import main
from ldusolve.gallery.coupled import _jacobian


def waves(side=7):
    """Neither symmetric nor Hermitian."""
    A, b, _ = ldu.gallery.convection_diffusion((side, side), peclet=1)
    return A.with_coefficients((1 + 0.5j) * A.diag, A.upper, (1 - 0.2j) * A.lower), b + 1j * b[::-1]


def direct(A, b):
    return spsolve((A.to_scipy() if isinstance(A, ldu.LduMatrix) else A).astype(b.dtype).tocsc(), b)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("problem", [ldu.gallery.coupled_flow, ldu.gallery.compressible])
def test_each_field_agrees(backend, problem, transpose):
    A, b, _ = problem((5, 4))
    x = ldu.solve(A, b, backend=backend, rtol=1e-11, transpose=transpose).x
    fields, expected = (
        each.reshape(-1, A.block_size) for each in (x, direct(A.T if transpose else A, b))
    )
    assert np.all(abs(fields - expected).max(axis=0) <= 1e-7 * abs(expected).max(axis=0))


def test_the_galleries_flux_has_eulers_waves():
    u, sound, normal = (
        np.array([[30.0, -400.0, 5.0]]),
        np.array([340.0]),
        np.array([[0.0, 1.0, 0.0]]),
    )
    flux, damping = (_jacobian(u, sound, normal, damps=each)[0] for each in (False, True))
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(flux).real), [-740, -400, -400, -400, -60])
    np.testing.assert_allclose(damping, -flux)  # as all of them move backwards


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("complex_parts", ["A", "b", "x0", "A b"])
def test_x_is_complex_if_anything_is(backend, complex_parts, transpose):
    A, b = waves()
    M = A.to_scipy() if "A" in complex_parts else A.to_scipy().real
    b, x0 = b if "b" in complex_parts else b.real, b if "x0" in complex_parts else b.imag
    heard = []
    solution = ldu.solve(
        M,
        b,
        x0,
        backend=backend,
        rtol=1e-10,
        transpose=transpose,
        callback=lambda *n: heard.append(n),
    )
    M = M.T if transpose else M
    np.testing.assert_allclose(solution.x, direct(M, b + 0j), rtol=1e-7, atol=1e-8)
    assert solution.initial_residual == pytest.approx(np.linalg.norm(b - M @ x0))
    assert solution.final_residual == pytest.approx(np.linalg.norm(b - M @ solution.x), rel=1e-2)
    assert [n for n, _ in heard] == list(range(1, len(solution.history)))
    np.testing.assert_allclose([residual for _, residual in heard], solution.history[1:])


@pytest.mark.parametrize("is_real", [False, True])
def test_columns_with_out_and_an_absolute_tolerance(is_real):
    A, b = waves()
    M, B = A.to_scipy().real if is_real else A.to_scipy(), np.outer(b, np.exp(1j * np.arange(9)))
    out = B.copy()
    solutions = ldu.Solver(M).solve_many(out, rtol=0, atol=1e-6, out=out)
    assert np.linalg.norm(B - M @ out, axis=0).max() <= 1e-6
    assert all(np.shares_memory(each.x, out) for each in solutions)


def test_update_goes_between_real_complex_and_blocks():
    A, b = waves(6)
    real, flow = A.to_scipy().real, ldu.gallery.coupled_flow((4, 3)).matrix
    solver = ldu.Solver(A, recycle=2)
    for M in A, A.with_coefficients(2 * A.diag, A.upper, A.lower), real, flow, A:
        solver.update(M)
        np.testing.assert_allclose(solver.solve(b, rtol=1e-12).x, direct(M, b), rtol=1e-6)


def test_operators_approximations_and_preconditioners_may_be_complex():
    A, b = waves()
    M, inverse = A.to_scipy(), aslinearoperator(np.linalg.inv(A.to_scipy().toarray()))
    for given, options in [
        (aslinearoperator(M), {}), (aslinearoperator(M), {"approximation": M.real}),
        (A, {"approximation": 1.1 * M}), (A, {"preconditioner": inverse}),
    ]:  # fmt: skip
        for transpose in False, True:
            solution = ldu.solve(given, b, rtol=1e-11, transpose=transpose, **options)
            np.testing.assert_allclose(solution.x, direct(M.T if transpose else M, b), rtol=1e-7)
    assert solution.iterations <= 2


def test_cg_takes_a_hermitian_matrix_and_the_scipy_adapter_any():
    A, b = waves()
    M = A.to_scipy()
    for solve, given in (
        (adapter.cg, M + M.conj().T),
        (adapter.bicgstab, M),
        (adapter.gmres, M.real),
    ):
        seen, kind = [], {"callback_type": "x"} if solve is adapter.gmres else {}
        x, info = solve(given, b, rtol=1e-10, callback=seen.append, **kind)
        assert info == 0
        np.testing.assert_allclose([x, seen[-1]], [direct(given, b)] * 2, rtol=1e-7)


def test_bad_input_is_named_and_changes_nothing():
    A, b = waves()
    solver, M = ldu.Solver(A), A.to_scipy()
    before, holed, bad = solver.solve(b).x, sp.lil_array(M), b.copy()
    holed[5], bad[3] = 0, complex(0, np.nan)
    for attempt, message in [
        (lambda: solver.solve(bad), r"non-finite b\[3\]"),
        (lambda: solver.solve(b[1:]), "b has length 48, but must have length 49"),
        (lambda: solver.solve(b, out=np.empty(49)), "writable complex128"),
        (lambda: solver.solve(b, norm="openfoam"), "only for real systems"),
        (lambda: solver.update(holed), "row 5, which is empty"),
        (lambda: solver.update(A.with_coefficients(bad, A.upper)), r"non-finite diag\[3\]"),
        (lambda: solver.update(A, sp.eye_array(3)), r"\(3, 3\), but A has shape \(49, 49\)"),
        (lambda: solver.update(M.real, M), "approximation is complex, but A is real"),
        (lambda: ldu.Solver(M.real, approximation=M.real).update(M), "pass a new approximation"),
        (lambda: ldu.Solver(A, method="cg"), "needs a Hermitian matrix"),
        (lambda: ldu.aspreconditioner(A), "complex, but must be real here"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    assert np.array_equal(solver.solve(b).x, before)


def test_files_take_version_2_only_where_they_need_it(tmp_path):
    (A, b), flow, box = waves(), ldu.gallery.coupled_flow(3), ldu.gallery.poisson(3)
    narrow = A.with_coefficients(A.diag.astype(np.complex64), A.upper.astype(np.complex64))
    path = tmp_path / "system.npz"
    for version, system in (
        (1, box),
        (2, flow),
        (2, (A, b, b)),
        (2, (narrow, b, b.real)),
        (2, (box[0], 1j * box[1], box[2])),
    ):
        ldu.save(path, *system)
        loaded = ldu.load(path)
        assert np.load(path)["version"] == version
        assert repr(loaded.matrix) == repr(system[0])
        assert (loaded.matrix.to_scipy() != system[0].to_scipy()).nnz == 0
        assert np.array_equal(loaded[1:], system[1:])


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "hermitian"])
@pytest.mark.parametrize("form", [sp.coo_array, np.asarray])
def test_complex_matrix_market_on_the_command_line(tmp_path, capsys, symmetry, form):
    A, b = waves(3)
    M = A.to_scipy().toarray()
    M = M + {"general": 0, "symmetric": M.T, "hermitian": M.conj().T}[symmetry]
    matrix, rhs, x = (str(tmp_path / name) for name in ("A.mtx", "b.mtx", "x.npy"))
    scipy.io.mmwrite(matrix, form(M), symmetry=symmetry)
    scipy.io.mmwrite(rhs, form(b[:, None]))
    assert main(["solve", matrix, "--rhs", rhs, "--output", x]) == 0
    np.testing.assert_allclose(np.load(x), np.linalg.solve(M, b), rtol=1e-6)
    assert main(["inspect", matrix, "--x", x]) == 0
    assert "faces, complex" in capsys.readouterr().out
