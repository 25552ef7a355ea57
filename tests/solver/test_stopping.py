"""The stopping test's decisions, and the scaling's factors, one by one."""

from types import SimpleNamespace

import numpy as np
import pytest

import ldusolve as ldu
from ldusolve.krylov.monitor import Ending
from ldusolve.runtime.inputs import EPSILON, EPSILON_32
from ldusolve.solver.loop.stopping import Criteria, Decision, Pass, StoppingTest
from ldusolve.solver.system.equation import Hazards, Norms, ResidualNorms
from ldusolve.solver.system.scaling import Scaling

GOOD, IDLE = Pass(Ending.REACHED, True, True), Pass(Ending.LIMIT, True, False)
FUTILE, STALLED = Pass(Ending.REACHED, True, False), Pass(Ending.STALLED, True, True)
BROKEN = Pass(Ending.BREAKDOWN, False, False)


CLOSED = SimpleNamespace(weights=None)


def norms(residual, *, reducible=None, error=1.0, bound=1.0):
    reducible = residual if reducible is None else reducible
    return ResidualNorms(Norms(residual, residual), Norms(reducible, reducible), 1, error, bound, 1)


def decide(true, iterations=5, passes=(), has_fallback=False, regions=None):
    """With a tolerance of 0.125, and from 2 to 10 iterations."""
    equation = SimpleNamespace(
        scaling=Scaling(), hazards=Hazards(), epsilon=EPSILON_32, regions=regions
    )
    test = StoppingTest(Criteria(0.125, 0.01, "l2", 2, 10, None), equation, norms(1.0))
    return test.decide(true, iterations, passes, test.tolerance, has_fallback=has_fallback)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((norms(0.125),), Decision.TOLERANCE_MET),
        ((norms(0.126),), Decision.ITERATE),
        ((norms(0.126, reducible=0.01),), Decision.ITERATE),
        ((norms(0.1), 1), Decision.ITERATE),
        ((norms(0.1), 2), Decision.TOLERANCE_MET),
        ((norms(0.1, reducible=0), 1), Decision.TOLERANCE_MET),
        ((norms(0.1, error=EPSILON), 1), Decision.TOLERANCE_MET),
        ((norms(0.1), 1, [BROKEN]), Decision.TOLERANCE_MET),
        ((norms(1, error=4 * EPSILON),), Decision.AT_ROUNDOFF),
        ((norms(1, error=4.1 * EPSILON),), Decision.ITERATE),
        ((norms(1, error=1e-4, bound=4e12),), Decision.AT_ROUNDOFF),
        ((norms(1, error=1e-4, bound=5e12),), Decision.ITERATE),
        ((norms(1, error=0, bound=1e-150),), Decision.ITERATE),
        ((norms(1, reducible=0.1, error=1e-7),), Decision.ITERATE),
        ((norms(1, reducible=0.1, error=1e-7), 5, [], False, CLOSED), Decision.AT_INPUT_ROUNDOFF),
        ((norms(1, reducible=0.2, error=1e-7), 5, [], False, CLOSED), Decision.ITERATE),
        ((norms(1), 9), Decision.ITERATE),
        ((norms(1), 10, [GOOD, IDLE]), Decision.OUT_OF_ITERATIONS),
        ((norms(1), 10, [BROKEN], True), Decision.OUT_OF_ITERATIONS),
        ((norms(1), 10, [FUTILE, GOOD]), Decision.NO_PROGRESS),
        ((norms(1, reducible=0),), Decision.NO_PROGRESS),
        ((norms(1), 5, [IDLE, GOOD, IDLE, IDLE]), Decision.ITERATE),
        ((norms(1), 5, [GOOD, IDLE, IDLE, IDLE]), Decision.NO_PROGRESS),
        ((norms(1), 5, [BROKEN]), Decision.BROKE_DOWN),
        ((norms(1), 5, [BROKEN], True), Decision.FALL_BACK),
        ((norms(1), 5, [STALLED]), Decision.ITERATE),
        ((norms(1), 5, [STALLED], True), Decision.FALL_BACK),
    ],
)
def test_each_decision(arguments, expected):
    assert decide(*arguments) is expected


@pytest.mark.parametrize(
    ("regions", "bound", "expected"), [(CLOSED, 2, 1), (CLOSED, 2.1, 0), (None, 1, 0)]
)
def test_only_the_callers_offset_excuses_a_huge_x(regions, bound, expected):
    equation = SimpleNamespace(
        scaling=Scaling(), hazards=Hazards(), epsilon=EPSILON, regions=regions
    )
    test = StoppingTest(Criteria(0, 0, "l2", 0, 10, None), equation, norms(1.0, bound=1e15))
    assert test.at_roundoff(norms(1.0, error=0.1, bound=bound * 1e15)) == expected


@pytest.mark.parametrize("norm", ["l2", "openfoam"])
@pytest.mark.parametrize("exponent", [-200, 200])
def test_an_extreme_source_scales_atol_x0_and_the_residuals(backend, norm, exponent):
    (A, b, _), factor = ldu.gallery.poisson((6, 6)), 2.0**exponent
    unit = factor if norm == "l2" else 1.0
    if norm == "openfoam" and exponent < 0:  # the norm factor is then its 1e-20 alone
        first = ldu.solve(A, factor * b, norm=norm, backend=backend).initial_residual
        assert first == pytest.approx(factor * b.sum() / 1e-20, rel=1e-12, abs=0)
        return
    options = {"norm": norm, "rtol": 0, "backend": backend}
    plain = ldu.solve(A, b, 1 + b, atol=1e-4, **options)
    scaled = ldu.solve(A, factor * b, factor * (1 + b), atol=1e-4 * unit, **options)
    assert np.array_equal(scaled.x, factor * plain.x)
    np.testing.assert_allclose(scaled.history, unit * plain.history, rtol=1e-12)


def test_an_ordinary_solve_after_an_extreme_one():
    A, b, _ = ldu.gallery.poisson((6, 6))
    solver = ldu.Solver(A)
    solver.solve(1e-300 * b)
    solver.solve(0 * b)
    assert np.array_equal(solver.solve(b).x, ldu.solve(A, b).x)


def test_min_iter_beats_max_iter():
    solution = ldu.solve(*ldu.gallery.poisson(8), min_iter=3, max_iter=1, check=False)
    assert (solution.status, solution.iterations) == ("max_iterations", 3)


def test_no_residual_at_all_is_round_off():
    """Even where x is too small for its rounding to be measured."""
    assert decide(norms(0, reducible=1, error=0, bound=0), 0) is Decision.TOLERANCE_MET


def test_a_zero_source_meets_only_a_tolerance_above_rounding():
    equation = SimpleNamespace(
        scaling=Scaling(), hazards=Hazards(), epsilon=EPSILON, regions=CLOSED
    )
    test = StoppingTest(Criteria(1e-20, 0, "l2", 0, 10, None), equation, norms(1.0))
    assert test.decide_zero_source(norms(1e-16)) is Decision.AT_ROUNDOFF
    assert test.decide_zero_source(norms(1e-20)) is Decision.TOLERANCE_MET


def test_a_guess_that_dwarfs_the_source_sets_the_scale():
    A, b, _ = ldu.gallery.poisson((6, 6))
    solution = ldu.solve(A, b, 1e200 * b)
    assert solution.initial_residual == pytest.approx(1e200 * np.linalg.norm(A @ b))
