"""What an update and a solve cost a GPU's host, and that the shortcuts lose nothing."""

import numpy as np
import pytest
from support import device_of, float64_gpu, gpu_with_limits, relative_residual

import ldusolve as ldu
from benchmarks.timing import perturbed
from ldusolve.backends import open_engine
from ldusolve.backends.gpu import native, queue
from ldusolve.krylov import monitor
from ldusolve.matrix import snapshot


def counted(backend, work):
    counts = device_of(backend).counts
    before = counts.copy()
    work()
    return counts - before


@pytest.fixture
def patient(monkeypatch):
    """A slow adapter's batches are otherwise cut short, so that Ctrl-C is heard."""
    monkeypatch.setattr(monitor, "_BATCH_SECONDS", 1e9)


@pytest.mark.parametrize("problem", ["poisson", "convection_diffusion"])
def test_an_update_waits_once_and_a_solve_three_times(problem, patient, monkeypatch):
    backend, (A, b, _) = float64_gpu(), getattr(ldu.gallery, problem)(13)
    solver = ldu.Solver(A, preconditioner="amg", backend=backend)
    for _ in range(3):  # which teach it how many iterations to queue
        solver.solve(b)
    monkeypatch.delattr(snapshot, "survey_rows")  # the host's own pass over the matrix
    update = counted(backend, lambda: solver.update(perturbed(A, 0)))
    solve = counted(backend, lambda: solver.solve(b))
    assert update["waits"] == 1  # for its checks
    assert update["submissions"] <= 3
    assert (
        solve["waits"] == 3
    )  # for the first residual, for the iterations with the last, and for x
    assert not any((update + solve)[name] for name in ("buffers", "bind groups"))


def test_columns_share_their_waits(patient):
    backend, (A, b, _) = float64_gpu(), ldu.gallery.poisson(11)
    solver, B = ldu.Solver(A, backend=backend), np.outer(b, np.arange(1, 9))
    for _ in range(3):
        solver.solve_many(B)
    assert counted(backend, lambda: solver.solve_many(B))["waits"] == 3 + 8  # each takes its own x


@pytest.mark.parametrize(
    ("array", "value", "message"),
    [("upper", np.nan, r"non-finite upper\[7\]"), ("diag", -np.inf, r"non-finite diag\[7\]"),
     ("diag", 0, "zero diagonal in row 7"), ("lower", 0.5, "not symmetric")],
)  # fmt: skip
def test_a_refused_matrix_leaves_the_old_one_whole(array, value, message):
    backend, (A, b, _) = float64_gpu(), ldu.gallery.two_phase(9)
    arrays = {"diag": 3 * A.diag, "upper": 3 * A.upper, "lower": 3 * A.upper}
    A = A.with_coefficients(A.diag, A.upper, A.upper.copy())
    solver = ldu.Solver(A, method="cg", preconditioner="amg", backend=backend)
    before, arrays[array][7] = solver.solve(b).x, value
    with pytest.raises(ValueError, match=message):
        solver.update(A.with_coefficients(**arrays))
    assert np.array_equal(solver.solve(b).x, before)
    solver._workspace.strategy.renew()  # which reads the faces, where the bad ones arrived
    assert np.array_equal(solver.solve(b).x, before)


def test_a_matrix_may_jump_to_any_scale():
    backend, (A, b, _) = float64_gpu(), ldu.gallery.poisson(11)
    solver = ldu.Solver(A, backend=backend)
    x = solver.solve(b).x
    for scale in 2.0 ** np.array([20, -40, 300, 290, -700, 0]):
        solver.update(A.with_coefficients(scale * A.diag, scale * A.upper))
        assert np.array_equal(scale * solver.solve(b).x, x)


def test_a_card_has_a_larger_coarsest_level():
    backend, (A, b, _) = gpu_with_limits(), ldu.gallery.poisson((48, 48))
    sizes = []
    for device_of(backend).is_discrete in False, True:
        solver = ldu.Solver(A, backend=backend)
        assert relative_residual(A, b, solver.solve(b, max_iter=30).x) <= 1e-8
        sizes.append(int(str(solver).splitlines()[-2].split()[1]))
    assert sizes[0] <= 36 < 64 < sizes[1]


def test_uploads_keep_their_order_through_the_staging_buffers():
    engine, rng = open_engine(float64_gpu()), np.random.default_rng(0)
    x, total = (engine.vector(queue.STAGED // 8 // 3 + 5) for _ in range(2))
    add, terms = (
        engine.record(lambda k: k.assign(total, total + x)),
        rng.integers(9, size=(9, x.size)),
    )
    for term in terms:
        engine.write(x, term.astype(float))
        engine.run(add)
    assert np.array_equal(engine.read(total), terms.sum(axis=0))


def test_the_answer_to_an_abandoned_request_is_not_taken_for_the_next():
    backend = float64_gpu()
    backend.to_numpy(backend.vector([1.0]))
    native._statuses.clear()
    for earlier in 1, 0:
        native._mapped(
            earlier, None, native.ffi.cast("void *", native._requests[0] - earlier), None
        )
    assert native._statuses == [0]


def test_ctrl_c_in_a_submission_loses_no_other_solvers_commands(monkeypatch):
    backend = float64_gpu()
    x, y, other = (backend.vector([value]) for value in (1.0, 2.0, 0.0))
    backend.axpy(10.0, x, y)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(native, "_encode_pass", interrupt)
        with pytest.raises(KeyboardInterrupt):
            backend.to_numpy(other)
    backend.axpy(100.0, x, y)
    assert backend.to_numpy(y) == [112]
