"""Ctrl-C at any line leaves a solver usable."""

import sys
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse as sp
from test_hard_systems import diffusion, noise

import ldusolve as ldu


def interrupt(call, at):
    """As Ctrl-C would, on entering our `at`-th function. Returns how many were entered."""
    entered = 0

    def trace(frame, *_):
        nonlocal entered
        entered += "ldusolve" in frame.f_code.co_filename and frame.f_code.co_name != "__del__"
        if entered == at:
            raise KeyboardInterrupt

    sys.settrace(trace)
    with suppress(KeyboardInterrupt):
        call()
    sys.settrace(None)
    return entered


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("call", ["solve", "solve_many", "transpose", "update"])
@pytest.mark.parametrize("shift", [0, 1.7])  # with which it climbs to lu
def test_a_solver_survives(backend, call, shift):
    A = sp.csr_array(diffusion(5) - shift * sp.eye_array(25) + 0.01 * sp.eye_array(25, k=5))
    b, points = noise(25), 40 if backend.name == "serial" else 4

    def interrupted(at):
        solver = ldu.Solver(A, backend=backend, recycle=2)
        calls = {
            "solve": lambda: solver.solve(b),
            "solve_many": lambda: solver.solve_many(np.tile(b, (7, 1)).T),
            "transpose": lambda: solver.solve(b, transpose=True),
            "update": lambda: solver.update(2 * A),
        }
        return solver, interrupt(calls[call], at)

    for at in np.linspace(1, interrupted(-1)[1], points, dtype=int):
        solver, _ = interrupted(at)
        if call == "update":
            solver.update(A)
        np.testing.assert_allclose(A @ solver.solve(b).x, b, atol=1e-6)
        np.testing.assert_allclose(A.T @ solver.solve(b, transpose=True).x, b, atol=1e-6)
