"""Residuals and iteration counts agree with OpenFOAM's on systems captured from it."""

import json

import pytest
from support import CASES, GPU_BACKENDS

import ldusolve as ldu

REFERENCE = json.loads((CASES / "openfoam.json").read_text())


@pytest.mark.parametrize("name", REFERENCE)
def test_real_system(name, backend):
    system, reference = ldu.load(CASES / f"{name}.npz"), REFERENCE[name]
    on_gpu = backend.name in GPU_BACKENDS
    for preconditioner, iterations in reference["iterations"].items():
        if on_gpu and preconditioner != "jacobi":
            continue
        cut_short = on_gpu and iterations > 500  # too slow for a software adapter
        options = {"preconditioner": preconditioner, "norm": "openfoam", "atol": 1e-8, "rtol": 0}
        options |= {"max_iter": 5 if cut_short else 5000, "check": not cut_short}
        solution = ldu.solve(*system, backend=backend, **options)
        assert solution.initial_residual == pytest.approx(reference["initial_residual"], rel=1e-9)
        if cut_short:
            assert solution.history == pytest.approx(ldu.solve(*system, **options).history, 1e-3)
            continue
        slack = 1.8 if backend.name == "gpu-f32" else 1.05  # float32 restarts after five digits
        assert solution.iterations <= max(slack * iterations, iterations + 2)
        M, b = system.matrix.to_scipy(), system.source
        fall = abs(b - M @ solution.x).sum() / abs(b - M @ system.x0).sum()
        assert fall * reference["initial_residual"] <= 1.2e-8  # one case is at round-off there
