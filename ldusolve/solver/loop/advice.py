"""What a solution's message says of its status: the likely cause, and the next thing to try."""

from ...matrix.snapshot import Regularity
from ...program.operations import ROUNDOFF
from ...runtime.inputs import EPSILON
from ..auto.ladder import Finding
from ..solution import Status
from ..system.matrix_free import MatrixFreeEquation
from .refinement import Refinement
from .stopping import backward_error

_LARGE = 1e-3  # a residual in OpenFOAM's norm that would surprise beside `roundoff`


def advice(status: Status, refinement: Refinement) -> list[str]:
    if status is Status.ROUNDOFF:
        return _of_roundoff(refinement)
    if status in (Status.CONVERGED, Status.INCONSISTENT):
        return []
    if status is Status.MAX_ITERATIONS and not refinement.strategy.ladder.height:
        is_short = refinement.iterations < 100 and not refinement.test.meets_tolerance(
            refinement.true
        )
        if is_short:
            return ["Raise max_iter, or choose a stronger preconditioner."]
    cause, remedies = _diagnosis(refinement)
    remedies = ["a larger max_iter"] * (status is Status.MAX_ITERATIONS) + remedies
    broke = ["The method broke down or diverged."] * (status is Status.BREAKDOWN)
    return [*broke, cause, f"Try {', or '.join(remedies)}."]


def _of_roundoff(refinement: Refinement) -> list[str]:
    test, true = refinement.test, refinement.true
    why = "x is as good as rounding allows"
    if refinement.equation.regions and backward_error(true) > 1e3 * EPSILON:
        why = "in float32 a floating region's rows do not sum to zero exactly"
    sentences = [f"The tolerance is below round-off, and {why}."]
    if test.criteria.norm != "l2" and test.reported(test.norm(true.norms)) > _LARGE:
        sentences.append(
            "The residual looks large because the field is uniform, so OpenFOAM's norm factor,"
            " by which it is divided, is itself only rounding."
        )
    return sentences


def _diagnosis(refinement: Refinement) -> tuple[str, list[str]]:
    """From the firmest evidence to the least."""
    strategy, test, true = refinement.strategy, refinement.test, refinement.true
    options, M = strategy.options, strategy.preconditioner
    is_matrix_free = isinstance(refinement.equation, MatrixFreeEquation)
    stronger = [
        "preconditioner='lu'" if options.preconditioner == "auto" else "preconditioner='auto'"
    ]
    if strategy.approximates:
        stronger = ["an approximation that is closer to A"]
    elif M.is_exact:
        stronger = ["a looser tolerance"]
    holding = ["fixing a value in each free part", "a source that balances"]

    if strategy.regularity is Regularity.SINGULAR:
        return (
            "The matrix is singular to working precision, and b may lie outside its range.",
            holding,
        )
    if not test.is_bounded(true) and backward_error(true) <= 1e3 * ROUNDOFF:
        return "x is so large that its rounding hides b: the matrix may be singular.", [
            holding[0],
            *stronger,
        ]
    if test.meets_tolerance(true):
        return (
            "The tolerance is met, but only by the largest rows or the stiffest faces.",
            ["scaling the equations and the unknowns alike", *stronger],
        )
    if is_matrix_free and strategy.set_up.name == "none":
        return "The operator has no preconditioner.", ["passing a matrix like A as approximation="]
    if strategy.approximates or options.operator:
        return "The preconditioner is too far from the inverse of A.", stronger
    if Finding.INDEFINITE in strategy.ladder.findings:
        return "The matrix is indefinite, as of a wave equation or a saddle point.", stronger
    if strategy.set_up.name == "none" and options.preconditioner == "auto":
        return "The diagonal has zeros, as of a saddle point, and only factors suit that.", stronger
    if refinement.equation.is_symmetric:
        return (
            "The matrix is too ill-conditioned for this preconditioner, as slender solids,"
            " high-order elements and strong anisotropy often are.",
            stronger,
        )
    if strategy.regularity is Regularity.UNKNOWN:
        return (
            "The matrix is not diagonally dominant, as with central convection or coupled fields.",
            ["a smaller time step", *stronger],
        )
    return "The preconditioner is too weak for this matrix.", stronger
