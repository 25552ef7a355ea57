"""What several test files share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import ldusolve as ldu
from ldusolve.backends import Backend, open_engine
from ldusolve.runtime.team import Team

ROOT = Path(__file__).parents[1]
CASES = ROOT / "cases"
GPU_BACKENDS = "gpu", "gpu-f32"
BACKENDS = "serial", "parallel", *GPU_BACKENDS


def backend_or_skip(name, **options):
    try:
        return ldu.get_backend(name, **options)
    except ldu.BackendError as error:
        pytest.skip(str(error))


def device_of(backend):
    return open_engine(backend).device


def float64_gpu():
    backend = backend_or_skip("gpu")
    if backend.name != "gpu":
        pytest.skip("the adapter has no float64")
    return backend


def gpu_with_limits(limits=None):
    """A backend on a device of its own, whose kernels are compiled anew."""
    backend_or_skip("gpu")  # without which these imports may fail
    from ldusolve.backends.gpu import adapters, engine
    from ldusolve.backends.gpu.device import Device

    device = Device(adapters.list_adapters()[0], limits)
    name, dtype = ("gpu", np.float64) if device.has_float64 else ("gpu-f32", np.float32)
    return Backend(name, device.name, lambda: engine.GpuEngine(device, dtype, Team()))


def preconditioners_of(backend):
    return ["jacobi", "amg"] + ["dic", "dilu"] * (backend.name not in GPU_BACKENDS)


def relative_residual(A, b, x):
    """Computed by SciPy alone."""
    M = A.to_scipy() if isinstance(A, ldu.LduMatrix) else A
    return np.linalg.norm(b - M @ x) / np.linalg.norm(b)


def with_boundary_rows(n, scale, *, has_neumann=True, peclet=0.0):
    """Finite differences, whose inner rows alone have that scale: A, b and the exact x."""
    i, j = np.indices((n, n)).reshape(2, -1)
    is_edge = (i % (n - 1) == 0) | (j % (n - 1) == 0)
    sides = np.flatnonzero(is_edge & (j % (n - 1) > 0) & has_neumann)
    inner = np.where(i[sides] == 0, sides + n, sides - n)
    line = sp.diags_array([-1 - peclet, 2 + peclet, -1], offsets=[-1, 0, 1], shape=(n, n))
    A = sp.diags_array(scale * ~is_edge) @ sp.kronsum(line, line) + sp.diags_array(1.0 * is_edge)
    A = (A - sp.coo_array((np.ones(len(sides)), (sides, inner)), A.shape)).tocsr()
    exact = np.cos(3 * i / n) + j / n
    return A, A @ exact, exact


def environment(**variables):
    return (
        os.environ
        | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", str(ROOT))])}
        | variables
    )


def run_python(code, timeout=300, **variables):
    """Run code in a new process that must end cleanly, and return what it printed."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env=environment(**variables), capture_output=True, text=True, timeout=timeout,
    )  # fmt: skip
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()
