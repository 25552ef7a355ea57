"""The stopping test's verdicts, and the scaling's factors, one by one."""

from types import SimpleNamespace

import numpy as np
import pytest

import ldusolve as ldu
from ldusolve.krylov.monitor import Ending
from ldusolve.matrix.snapshot import Regularity
from ldusolve.runtime.inputs import EPSILON
from ldusolve.solver.loop.criteria import Criteria
from ldusolve.solver.loop.progress import Progress
from ldusolve.solver.loop.stopping import StoppingTest
from ldusolve.solver.system.residual import Norms, Sizes, TrueResidual
from ldusolve.solver.system.scaling import Scaling

CLOSED = SimpleNamespace(weights=None)


def residual(plain, equilibrated=None, terms=1.0):
    sizes = Sizes(plain, terms), Sizes(plain if equilibrated is None else equilibrated, terms)
    return TrueResidual(Norms(plain, plain), Norms(plain, plain), 1, *sizes, 1, plain)


def verdict(true, *, first=None, contrast=1.0, is_refined=False, options=(), **facts):
    """With a tolerance of 1e-8, unless the options have another."""
    facts = {"regularity": Regularity.DOMINANT, "regions": None, "weakest_face": 0} | facts
    facts = {"is_badly_scaled": contrast > 1, "energy_per_length": lambda: 0.0} | facts
    facts = {"levelled_growth": lambda: np.inf} | facts
    matrix = SimpleNamespace(unit_ratio=1.0, spread=1.0, contrast=lambda enough: contrast)
    matrix.has_constraints = False
    equation = SimpleNamespace(scaling=Scaling(), matrix=matrix, **facts)
    usual = {"rtol": 1e-8, "atol": 0, "norm": "l2", "min_iter": 0, "max_iter": 9, "callback": None}
    test = StoppingTest(Criteria(**usual | dict(options)), equation, first or residual(1.0))
    return test.success(true, is_refined=is_refined)


EXACT = {"options": {"rtol": 0}}


@pytest.mark.parametrize(
    ("true", "facts", "expected"),
    [
        (residual(1e-8), {}, "converged"),
        (residual(1.01e-8), {}, None),
        (residual(1e-8, 2.99e-7), {}, "converged"),
        (residual(1e-8, 3.01e-7), {}, None),
        (residual(1e-8, 1), {"options": {"norm": "openfoam"}}, "converged"),
        (residual(1e-8, 1), {"options": {"plain": True}}, "converged"),
        (residual(1e-8, 1), {"is_refined": True}, "converged"),
        (residual(1e-7, 1), {"is_refined": True}, None),
        (residual(1e-8, 2.99e-13), {"contrast": 1e6}, "converged"),
        (residual(1e-8, 3.01e-13), {"contrast": 1e6}, None),
        (residual(1e-8, 1e-9), {"contrast": 1e6, "weakest_face": 0.034}, "converged"),
        (residual(1e-8, 1e-9), {"contrast": 1e6, "weakest_face": 0.033}, None),
        (residual(1e-8, 4 * EPSILON), {"contrast": 1e12}, "converged"),
        (residual(4 * EPSILON), EXACT, "roundoff"),
        (residual(4.1 * EPSILON, EPSILON), EXACT, None),
        (residual(EPSILON, 4.1 * EPSILON), EXACT, None),
        (residual(0, terms=0), EXACT, "converged"),
        (residual(1e-170, terms=1e-150), EXACT, None),
    ],
)
def test_each_verdict(true, facts, expected):
    assert verdict(true, **facts) == expected


@pytest.mark.parametrize(
    ("regularity", "contrast", "share"),
    [
        ("DOMINANT", 1e6, 1e-3),
        ("UNKNOWN", 1, 1e-7),
        ("UNKNOWN", 1e6, 1e-10),
        ("SINGULAR", 1, 1e-10),
    ],
)
def test_the_rounding_of_a_large_x_may_hide_only_so_much(regularity, contrast, share):
    facts = {"regularity": Regularity[regularity], "contrast": contrast, **EXACT}
    for factor, expected in (0.99, "roundoff"), (1.01, None):
        true = residual(factor * share, terms=factor * share / EPSILON)
        assert verdict(true, **facts) == expected
        assert verdict(true, **facts | {"regularity": Regularity.REGULAR}) == "roundoff"


@pytest.mark.parametrize(("energy", "expected"), [(1.0, "roundoff"), (1e-9, None)])
def test_an_energy_beyond_rounding_excuses_a_large_x(energy, expected):
    facts = {"regularity": Regularity.UNKNOWN, "energy_per_length": lambda: energy, **EXACT}
    assert verdict(residual(1e-6, terms=1e-6 / EPSILON), **facts) == expected


@pytest.mark.parametrize(
    ("regions", "growth", "expected"),
    [(CLOSED, 2, "roundoff"), (CLOSED, 2.1, None), (None, 1, None)],
)
def test_only_the_callers_offset_excuses_a_huge_x(regions, growth, expected):
    first, true = residual(1.0, terms=1e15), residual(0.1, terms=growth * 1e15)
    assert verdict(true, first=first, regions=regions, **EXACT) == expected


@pytest.mark.parametrize(("share", "expected"), [(0.99e-7, "roundoff"), (1.01e-7, None)])
def test_growth_on_levelled_rows_is_held_to_the_same_share(share, expected):
    true = residual(1e-3, terms=1e-3 / EPSILON)._replace(equilibrated=Sizes(EPSILON, 1.0))
    facts = {"regularity": Regularity.UNKNOWN, "levelled_growth": lambda: share / EPSILON}
    assert verdict(true, **facts, **EXACT) == expected


def test_a_tolerance_that_a_huge_x_meets_by_luck_is_no_success():
    assert verdict(residual(1e-9, terms=1e15)) is None


@pytest.mark.parametrize(
    ("residuals", "ending", "has_fallback", "expected"),
    [
        ([0.9, 0.5, 0.5, 0.5], Ending.LIMIT, False, False),
        ([0.5, 0.5, 0.5, 0.5], Ending.LIMIT, False, True),
        ([0.5], Ending.STALLED, False, False),
        ([0.5], Ending.STALLED, True, True),
        ([0.5], Ending.SLOW, False, True),
        ([2000], Ending.BREAKDOWN, False, True),
    ],
)
def test_when_a_rung_has_failed(residuals, ending, has_fallback, expected):
    progress = Progress((1.0, 1.0))
    for each in residuals:
        progress.record((each, each), ending, kept=progress.keeps((each, each), ending))
    assert progress.has_failed(has_fallback=has_fallback) == expected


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


def test_a_guess_that_dwarfs_the_source_sets_the_scale():
    A, b, _ = ldu.gallery.poisson((6, 6))
    solution = ldu.solve(A, b, 1e200 * b)
    assert solution.initial_residual == pytest.approx(1e200 * np.linalg.norm(A @ b))


@pytest.mark.parametrize(
    ("norm", "first_terms", "expected"),
    [("l2", 1.0, None), ("l2", 1e7, "converged"), ("openfoam", 1.0, "converged")],
)
def test_a_badly_scaled_x_is_suspect_only_if_it_has_grown(norm, first_terms, expected):
    facts = {"contrast": 1e6, "regularity": Regularity.UNKNOWN}
    true, first = residual(1e-3, 1e-9, terms=1e7), residual(1.0, terms=first_terms)
    assert verdict(true, first=first, options={"norm": norm, "rtol": 0.1}, **facts) == expected
