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
        solution = ldu.solve(
            *system, preconditioner=preconditioner, backend=backend, norm="openfoam", atol=1e-8,
            rtol=0, max_iter=5 if cut_short else 5000, check=not cut_short,
        )  # fmt: skip
        assert solution.initial_residual == pytest.approx(reference["initial_residual"], rel=1e-9)
        if backend.name != "gpu-f32":
            assert solution.iterations <= max(1.05 * iterations, iterations + 2)
