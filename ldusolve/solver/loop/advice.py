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
_NOISY = 1e-6  # a backward error that an operator's own noise may explain
_HOLD = "fixing a value in each free part, or a source that balances"
_MODES = "If this is a solid, pass near_null=ldusolve.rigid_body_modes(points): it is far faster."
_BRISK = 50  # iterations, within which a solid with its modes is solved
_FEW = 100  # iterations, which show little of a matrix


def advice(status: Status, refinement: Refinement) -> list[str]:
    is_slow = refinement.strategy.lacks_modes and refinement.iterations > _BRISK
    return [*_of_status(status, refinement), _MODES * is_slow]


def _of_status(status: Status, refinement: Refinement) -> list[str]:
    if status is Status.ROUNDOFF:
        return _of_roundoff(refinement)
    if status in (Status.CONVERGED, Status.INCONSISTENT):
        return []
    is_short = refinement.iterations < _FEW and not refinement.strategy.ladder.height
    if status is Status.MAX_ITERATIONS and is_short:
        return ["Raise max_iter, or choose a stronger preconditioner."]
    cause, remedy = _diagnosis(refinement)
    more = "a larger max_iter, or " if status is Status.MAX_ITERATIONS else ""
    broke = "The method broke down or diverged." if status is Status.BREAKDOWN else ""
    return [broke, f"{cause}. Try {more}{remedy}."]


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


def _of_saddle_point(regularity: Regularity, stronger: str) -> tuple[str, str]:
    cause = "its constraints are dependent, or its elements are an unstable pair"
    remedy = "stable or stabilised elements"
    if regularity is Regularity.SINGULAR:
        return (
            f"The saddle point is singular to working precision: {cause}",
            f"{remedy}, or {_HOLD}",
        )
    return (
        f"The Schur complement is too far from the true one: convection is strong, {cause}",
        f"a time step, {remedy}, or {stronger}",
    )


def _diagnosis(refinement: Refinement) -> tuple[str, str]:
    """A cause and a remedy, from the firmest evidence to the least."""
    strategy, test, true = refinement.strategy, refinement.test, refinement.true
    options, M, equation = strategy.options, strategy.preconditioner, refinement.equation
    is_matrix_free, name = isinstance(equation, MatrixFreeEquation), strategy.set_up.name
    stronger = f"preconditioner={'lu' if options.preconditioner == 'auto' else 'auto'!r}"
    if strategy.approximates:
        stronger = "passing a matrix like A, or one closer to it, as approximation="
    elif M.is_exact:
        stronger = "a looser tolerance"

    if options.method == "cg" and not equation.is_symmetric:
        return "The operator is not symmetric, as cg needs", "method='auto'"
    if equation.matrix.has_constraints and (M.regularity is Regularity.SINGULAR or "schur" in name):
        return _of_saddle_point(M.regularity, stronger)
    if M.regularity is Regularity.SINGULAR and (strategy.approximates or not equation.regions):
        which = "approximation" if strategy.approximates else "matrix"
        cause = f"The {which} is singular to working precision, and b may lie outside its range"
        if not test.is_bounded(true):
            cause += ": x is so large that its rounding hides b"
        return cause, _HOLD
    if not test.is_bounded(true) and backward_error(true) <= 1e3 * ROUNDOFF:
        return "x is so large that its rounding hides b, as if the matrix were singular", (
            f"{_HOLD}, or preconditioner='lu' on the matrix itself, which can show it regular"
        )
    if test.meets_tolerance(true):
        cause = "The tolerance is met, but only by the largest rows or the stiffest faces"
        return cause, f"scaling the equations and the unknowns alike, or {stronger}"
    if is_matrix_free and backward_error(true) < _NOISY:
        return (
            "The operator may be no more accurate, as in float32 or by differences",
            "a looser rtol",
        )
    if strategy.approximates or options.operator:
        return "The preconditioner is too far from the inverse of A", stronger
    if Finding.INDEFINITE in strategy.ladder.findings:
        return "The matrix is indefinite, as of a wave equation or a saddle point", stronger
    if name == "none" and options.preconditioner == "auto":
        return (
            "The diagonal has zeros, as of a saddle point, and no constraints were found",
            f"fields=, or {stronger}",
        )
    if equation.is_symmetric:
        kinds = "slender solids, high-order elements and strong anisotropy"
        cause = f"The matrix is too ill-conditioned for {name}, as {kinds} often are"
        is_untested = options.preconditioner != "auto" and strategy.regularity is Regularity.UNKNOWN
        return cause + ", or it is indefinite" * is_untested, stronger
    if strategy.regularity is Regularity.UNKNOWN:
        cause = (
            "The matrix is not diagonally dominant, as with central convection or coupled fields"
        )
        return cause, f"a smaller time step, or {stronger}"
    return "The preconditioner is too weak for this matrix", stronger
