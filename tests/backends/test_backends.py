import numpy as np
import pytest
from support import backend_or_skip, device_of, float64_gpu, run_python

import ldusolve as ldu
from ldusolve.backends.gpu import adapters


def test_importing_and_auto_leave_the_gpu_alone():
    code = """
        import sys, ldusolve as ldu
        print(ldu.solve(*ldu.gallery.poisson(5)).backend, "wgpu" in sys.modules)
    """
    assert run_python(code) == "serial False"


def test_a_missing_gpu_is_an_error_or_one_warning(monkeypatch):
    monkeypatch.setattr(adapters, "_enumerate", list)
    with pytest.raises(ldu.BackendError, match="Vulkan driver"):
        ldu.get_backend("gpu")
    with pytest.warns(RuntimeWarning, match="using the CPU") as warned:
        assert ldu.get_backend("gpu", fallback=True).name in ("serial", "parallel")
    assert len(warned) == 1


def test_an_unknown_adapter_lists_the_known():
    backend_or_skip("gpu")
    with pytest.raises(ldu.BackendError, match="Choose from 0: "):
        ldu.get_backend("gpu", adapter="no such card")


def test_operations_follow_their_operands(backend):
    x, y, z = (backend.vector([value, 1]) for value in (1, 2, 3))
    backend.axpy(2, x, z)
    backend.axpy(-1, y, z)
    backend.axpy(1, z, z)
    assert backend.to_numpy(z).tolist() == [6, 4]
    assert (backend.dot(x, y), backend.dot(x, z), backend.dot(x, x)) == (3, 10, 2)


def test_bad_operands_are_refused(backend):
    M = backend.matrix(ldu.gallery.poisson((3,)).matrix)
    x, short = backend.vector([1, 2, 3]), backend.vector([1])
    foreign = ldu.get_backend("serial").vector([1, 2, 3])
    for call, message in [
        (lambda: backend.dot(x, short), "x has length 3, but y has length 1"),
        (lambda: backend.spmv(M, short, backend.vector([1])), "M has 3 rows"),
        (lambda: backend.spmv(M, x, x), "different vectors"),
        (lambda: backend.spmv(x, x, x), "M must come from"),
        (lambda: backend.axpy(1, foreign, x), "x must come from this backend"),
        (lambda: backend.scale(np.nan, x), "alpha must be a finite"),
        (lambda: backend.vector([1, np.inf]), r"non-finite array\[1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_float32_refuses_what_it_cannot_hold():
    with pytest.raises(ValueError, match=r"array\[1\] = 1e\+60 does not fit float32"):
        backend_or_skip("gpu-f32").vector([1, 1e60])


def traffic(backend):
    """Vectors' worth of bytes that a warm solve moves up and down, and its iterations."""
    A, b, _ = ldu.gallery.poisson(24)
    device, solver = device_of(backend), ldu.Solver(A, preconditioner="jacobi", backend=backend)
    solver.solve(b, max_iter=1, check=False)
    before = device.counts["bytes up"], device.counts["bytes down"]
    iterations = solver.solve(b, rtol=1e-9).iterations
    moved = np.subtract((device.counts["bytes up"], device.counts["bytes down"]), before)
    return moved / (A.n_cells * (8 if backend.name == "gpu" else 4)), iterations


def test_only_b_and_x_cross_the_bus():
    moved, iterations = traffic(float64_gpu())
    assert iterations > 50
    assert np.array_equal(np.floor(moved), [1, 1])


def test_float32_makes_one_round_trip_for_each_outer_step():
    moved, iterations = traffic(backend_or_skip("gpu-f32"))
    assert iterations > 50
    assert np.array_equal(np.floor(moved), [2, 2])  # a step gains five digits
