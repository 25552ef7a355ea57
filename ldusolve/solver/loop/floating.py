"""A solve with floating regions, where no `x` can remove an imbalance of the source."""

import numpy as np

from ...matrix.regions import Regions
from ...program.operations import ROUNDOFF
from ...runtime.inputs import EPSILON, Floats
from ..solution import SUCCESSES, Status
from ..system.equation import Equation
from ..system.residual import Norms, TrueResidual
from .refinement import Passes, Refinement


def solve_floating(refinement: Refinement, regions: Regions, b: Floats) -> Passes[Status]:
    """If the imbalance alone fails the stopping test, it solves without it, and tests that `x`."""
    equation, test = refinement.equation, refinement.test
    surplus = regions.imbalance(b)
    sums = regions.sums(np.abs(scaled := surplus * equation.scaling.of_b))
    imbalance = test.norm(Norms.of(regions.sums(scaled**2).sum(), sums.sum()))
    # Uneven rows would gather it in the largest of them.
    leftover = imbalance * (1 if regions.rows is None else regions.sizes.max() ** 0.5)
    # Among fields in other units, only a solve can show what an imbalance weighs.
    is_weighed = not (regions.unknowns and equation.matrix.unit_ratio > 1 and imbalance)
    if test.at_roundoff(refinement.true) or (
        is_weighed
        and leftover <= test.tolerance
        and test.shortfall(_of_imbalance(refinement, regions, scaled)) <= 0.5
    ):
        return (yield from refinement.run(max(0.0, test.tolerance - leftover)))

    equation.load_b(b - surplus)
    refinement.true = equation.true_residual()
    status = yield from refinement.run(max(test.tolerance - imbalance, 0) or test.tolerance)
    equation.load_b(b)
    refinement.true = equation.true_residual()
    if status in SUCCESSES:
        status = test.success(refinement.true) or Status.INCONSISTENT
        if status is Status.INCONSISTENT and _is_rounding(equation, regions, b):
            return (yield from refinement.run(test.tolerance))  # which leaves it in the large rows
    if status not in SUCCESSES:
        refinement.remarks.append(
            f"{regions.describe(surplus, int(np.argmax(sums)))} Balance it, or fix a value there."
            + " x solves the balanced system." * (status is Status.INCONSISTENT)
        )
    return status


def _is_rounding(equation: Equation, regions: Regions, b: Floats) -> bool:
    """Whether each region's imbalance is within the rounding of its rows' terms."""
    source, share = equation.scaling.of_b * b, ROUNDOFF * equation.epsilon / EPSILON
    terms = np.abs(source) + 2 * regions.row_sizes * np.abs(equation.engine.read(equation.x))
    return all(
        np.all(abs(regions.sums(each * source)) <= share * regions.sums((each * terms) ** 2) ** 0.5)
        for each in regions.directions
    )


def _of_imbalance(refinement: Refinement, regions: Regions, imbalance: Floats) -> TrueResidual:
    """The present residual, as the stopping test would see it if only the imbalance were left."""
    size = float(np.sqrt(regions.sums((imbalance / regions.row_sizes) ** 2).sum()))
    true, plain = refinement.true, float(np.sqrt(regions.sums(imbalance**2).sum()))
    return true._replace(equilibrated=true.equilibrated._replace(residual=size), excess=plain)
