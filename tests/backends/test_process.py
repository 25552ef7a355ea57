"""The ways in which Numba and wgpu can abort or hang a process are out of reach."""

import gc
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu
from support import ROOT, backend_or_skip, device_of, gpu_with_limits, run_python

import ldusolve as ldu
from ldusolve.backends import open_engine
from ldusolve.backends.gpu import memory
from ldusolve.storage.stored import store

MULTIPLY = """
    import ldusolve as ldu
    print(ldu.__file__, ldu.LduMatrix([0], [1], [2, 2], [-1]) @ [1, 2])
"""


@pytest.mark.parametrize("name", ["parallel", "gpu"])
def test_solves_from_several_threads(name):
    backend_or_skip(name)
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        import threading, numpy as np, ldusolve as ldu
        backend = ldu.get_backend({name!r})
        system = ldu.gallery.poisson(40 if backend.name == "parallel" else 6)
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda _: ldu.solve(*system, backend=backend).x, range(8)))
        print(all(np.array_equal(x, answers[0]) for x in answers))
        names = [thread.name for thread in threading.enumerate()]
        assert backend.name != "parallel" or names == ["MainThread", "ldusolve 1"]
    """
    assert run_python(code, NUMBA_NUM_THREADS="2") == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_has_the_cpu_but_not_the_gpu():
    backend_or_skip("gpu")
    code = """
        import gc, os, signal, sys, numpy as np, ldusolve as ldu
        (A, b, _), small = ldu.gallery.poisson(40), ldu.gallery.poisson(4)
        solver, on_gpu = ldu.Solver(A, backend="parallel"), ldu.Solver(small.matrix, backend="gpu")
        x, before = solver.solve(b).x, on_gpu.solve(small.source).x
        if os.fork() == 0:
            signal.alarm(60)
            assert np.array_equal(solver.solve(b).x, x)
            assert np.array_equal(ldu.solve(A, b, backend="parallel").x, x)
            for attempt in lambda: on_gpu.solve(small.source), lambda: ldu.get_backend("gpu"):
                try:
                    attempt()
                except ldu.BackendError as error:
                    print("spawn" in str(error))
            on_gpu.close()
            gc.collect()
            sys.exit(0)
        print(os.wait()[1], np.array_equal(on_gpu.solve(small.source).x, before))
    """
    output = run_python(code, NUMBA_NUM_THREADS="2")
    assert output.split() == ["True", "True", "0", "True"]


@pytest.fixture
def fresh_install(tmp_path):
    shutil.copytree(
        ROOT / "ldusolve", tmp_path / "ldusolve", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


@pytest.mark.slow
def test_an_install_with_nowhere_to_cache(fresh_install):
    blocked = fresh_install / "file"  # a file where a folder must go stops root too
    for path in (
        blocked,
        *(init.with_name("__pycache__") for init in fresh_install.rglob("__init__.py")),
    ):
        path.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = MULTIPLY + "    print(ldu.solve(*ldu.gallery.poisson(3), preconditioner='none').status)"
    output = run_python(code, PYTHONPATH=str(fresh_install), **homes)
    assert output.startswith(str(fresh_install))
    assert output.endswith("[0. 3.]\nconverged")
    assert not list(fresh_install.rglob("*.nbi"))


def test_several_processes_compile_at_once(fresh_install):
    def run(_):
        return run_python(MULTIPLY, PYTHONPATH=str(fresh_install), NUMBA_CACHE_DIR="")

    with ThreadPoolExecutor(3) as pool:
        outputs = [*pool.map(run, range(3)), run("from the cache")]
    assert all(output.endswith("[0. 3.]") for output in outputs)
    assert list(fresh_install.rglob("*.nbi"))


@pytest.mark.parametrize("name", ["parallel", "gpu"])
def test_ctrl_c_ends_a_long_solve_and_the_solver_survives(name):
    backend_or_skip(name)
    code = f"""
        import signal, time, ldusolve as ldu
        A, b, _ = ldu.gallery.poisson((60_000,))
        solver = ldu.Solver(A, method="cg", preconditioner="none", backend={name!r})
        before = solver.solve(b, max_iter=3, check=False).x
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in 0.05, 0.21, 0.4:
            signal.setitimer(signal.ITIMER_REAL, delay)
            due = time.monotonic() + delay
            try:
                solver.solve(b, max_iter=10**9)
            except KeyboardInterrupt:
                print(time.monotonic() - due < 1)
            print((solver.solve(b, max_iter=3, check=False).x == before).all())
    """
    assert run_python(code).split() == ["True"] * 6


@pytest.mark.parametrize("name", ["serial", "gpu"])
@pytest.mark.slow
def test_2000_solvers_leave_nothing_behind(name):
    backend_or_skip(name)
    code = f"""
        import gc, ldusolve as ldu
        from benchmarks.memory import device_bytes, host_bytes
        gc.disable()  # a dropped solver must not wait for the cycle collector
        backend, (A, b, _) = ldu.get_backend({name!r}), ldu.gallery.poisson(4)
        marks = []
        for count in range(2000):
            kind = "jacobi" if count % 50 else "amg"
            solver = ldu.Solver(A, preconditioner=kind, backend=backend)
            if count % 50 == 0:
                solver.solve(b)
            del solver
            if count % 500 == 499:
                held = device_bytes(backend)
                gc.collect()
                marks.append((host_bytes(), held))
        print(marks[-1][0] - marks[0][0], max(held for _, held in marks))
    """
    host_growth, device_held = map(int, run_python(code).split())
    assert host_growth < 30e6  # a solver's own scalars and partial sums take 1 MB
    assert device_held < 3e6


@pytest.mark.slow
def test_a_matrix_in_several_bindings_gives_the_same_bits():
    A, b, _ = ldu.gallery.poisson(28)
    backend = gpu_with_limits({"max-storage-buffer-binding-size": 5 * 2**15})  # under a vector
    whole, split = (ldu.solve(A, b, backend=each) for each in (gpu_with_limits(), backend))
    assert np.array_equal(split.x, whole.x)
    assert split.preconditioner == "amg"


def test_a_matrix_too_large_for_the_device_is_refused_before_any_set_up(monkeypatch):
    A = ldu.gallery.poisson(50).matrix
    backend = gpu_with_limits({"max-storage-buffer-binding-size": 2**18})
    with pytest.raises(ldu.BackendError, match=r"too large .* of 262,144 bytes each"):
        ldu.Solver(A, backend=backend)
    assert ldu.solve(*ldu.gallery.poisson(4), backend=backend).success

    def refuse(**_):
        raise wgpu.GPUValidationError("out of memory")

    device = device_of(backend := gpu_with_limits())
    monkeypatch.setattr(memory, "_PROBED", 2**20)
    engine = open_engine(backend)
    monkeypatch.setattr(device._device, "create_buffer", refuse)
    with pytest.raises(ldu.BackendError, match="out of memory: no room for"):
        store(engine, A)
    assert "rows" not in A.topology._derived


def test_a_new_solver_takes_the_last_ones_buffers_as_if_they_were_new(monkeypatch):
    backend, (A, b, _) = gpu_with_limits(), ldu.gallery.poisson(14)
    first, buffers = ldu.solve(A, b, backend=backend), device_of(backend).memory
    ldu.solve(*ldu.gallery.two_phase(14), backend=backend)
    made = buffers.made
    assert np.array_equal(ldu.solve(A, b, backend=backend).x, first.x)
    assert buffers.made == made

    monkeypatch.setattr(memory, "MAX_KEPT", 100_000)
    monkeypatch.setattr(memory, "_LINGERING", 0.01)
    before = set(threading.enumerate())
    ldu.solve(A, b, backend=backend)
    assert buffers.kept <= buffers.peak
    for watcher in set(threading.enumerate()) - before:
        gc.collect()
        watcher.join(60)
    assert 0 < buffers.kept <= 100_000


def test_a_row_too_long_for_a_shader_is_refused(gpu):
    n = 250_000
    A = ldu.LduMatrix(np.zeros(n - 1, int), np.arange(1, n), np.full(n, n), np.ones(n - 1))
    with pytest.raises(ldu.BackendError, match=r"249,999 entries.* 240,000"):
        ldu.solve(A, np.ones(n), backend=gpu)
