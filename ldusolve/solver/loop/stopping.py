"""The stopping test, which says whether an `x` is an answer.

It looks at the true residual twice: as it is, and equilibrated, with each row divided by its scale.

1. The plain residual must meet the tolerance (`converged`), or be down to round-off (`roundoff`).
2. The equilibrated one must have fallen as far, within a factor of 30 over the contrast of any
   stiff faces, or else be as low as rounding allows.
3. Unless the matrix is known to be regular, `x` must not be so large that its rounding could hide
   a source that has no solution.

OpenFOAM's rule meets its tolerance without the second, and SciPy's with the first alone.
"""

import math

from ...matrix.snapshot import Regularity
from ...program.operations import ROUNDOFF
from ...runtime.inputs import EPSILON
from ..solution import Status
from ..system.equation import Equation
from ..system.residual import Norms, TrueResidual
from .criteria import Criteria

_LEEWAY = 30  # on graded meshes and across phases, the two residuals' falls differ by up to 4
_MEASURABLE = 100  # times the rounding: a residual that meets such a tolerance is no accident

# The share of `b` that the rounding of `x` may reach. Any `x` that is large enough has a residual
# of mere rounding, so that is no proof unless the matrix is known to be regular.
_STRICTEST = 1e-10  # also where a badly scaled `b` overstates most rows' sources
HIDDEN_SHARE = {
    Regularity.REGULAR: math.inf,
    Regularity.DOMINANT: 1e-3,
    Regularity.UNKNOWN: 1e-7,
    Regularity.SINGULAR: _STRICTEST,
}
_MAYBE_SINGULAR = Regularity.UNKNOWN, Regularity.SINGULAR


class StoppingTest:
    """Holds true residuals against the criteria of a solve that began with `first`.

    It works in the equation's scaled units. `reported` gives the caller's.
    """

    def __init__(self, criteria: Criteria, equation: Equation, first: TrueResidual) -> None:
        self.criteria, self._equation, self._first = criteria, equation, first
        self.regularity = equation.regularity  # factors may tell more
        self._unit = equation.scaling.of_residual(criteria.norm, first.norm_factor)
        rtol, atol = float(criteria.rtol), float(criteria.atol) * self._unit
        self.tolerance = max(atol, rtol * self.norm(first.norms))
        # `atol` is in the units of the largest rows, so it counts as a share of their terms.
        share, start = _ratio(atol, first.plain.terms), first.equilibrated
        self._share = _LEEWAY * max(rtol, share)
        self._equilibrated_tolerance = _LEEWAY * max(rtol * start.residual, share * start.terms)

    def norm(self, norms: Norms) -> float:
        return norms.l2 if self.criteria.norm == "l2" else norms.l1

    def reported(self, residual: float) -> float:
        return residual / self._unit

    def success(
        self, true: TrueResidual, *, epsilon: float = EPSILON, is_refined: bool = False
    ) -> Status | None:
        """`epsilon` is that of the rounding to allow for.

        `x` `is_refined` if a step with regular factors has just failed to improve it.
        """
        roundoff, is_met = ROUNDOFF * epsilon / EPSILON, self.meets_tolerance(true)
        is_final = is_refined or true.equilibrated.backward_error <= roundoff
        if is_met and self.shortfall(true) <= 1:
            is_bounded = self.criteria.plain or self.is_bounded(true, self.tolerance)
            return Status.CONVERGED if is_bounded else None
        if is_final and (is_met or true.plain.backward_error <= roundoff) and self.is_bounded(true):
            return Status.CONVERGED if is_met else Status.ROUNDOFF
        return None

    def meets_tolerance(self, true: TrueResidual) -> bool:
        return self.norm(true.norms) <= self.tolerance

    def at_roundoff(self, true: TrueResidual) -> bool:
        return backward_error(true) <= ROUNDOFF and self.is_bounded(true)

    def shortfall(self, true: TrueResidual) -> float:
        """The factor by which the equilibrated residual must still fall."""
        if self.criteria.norm != "l2" or self.criteria.plain:
            return 0.0
        residual, tolerance = self.equilibrated(true), self._equilibrated_tolerance
        # In a stiff cluster, a row's true scale is that of the weak faces. Two bounds serve:
        # the plain residual over the weakest face, and the equilibrated one times the contrast.
        weakest = self._equation.weakest_face
        most = max(residual, true.excess / weakest if weakest else math.inf)
        if most > tolerance and residual:
            most = min(most, residual * self._equation.matrix.contrast(tolerance / residual))
        matrix = self._equation.matrix
        if matrix.has_constraints or matrix.unit_ratio > 1:
            # From a wild guess, the fields that have come right would hide one that has not.
            return max(
                _ratio(most, tolerance), _ratio(true.equilibrated.backward_error, self._share)
            )
        return _ratio(most, tolerance)

    def equilibrated(self, true: TrueResidual) -> float:
        """That residual in the first one's units, as the rows' scales may have changed with `x`."""
        now, first = true.source, self._first.source
        return true.equilibrated.residual * (first / now if first and now else 1)

    def is_bounded(self, true: TrueResidual, met: float = 0.0) -> bool:
        """Whether `x` has not grown along a null vector, until its rounding covers `b`.

        A tolerance that it has `met` shows that too, if it lies well above that rounding.
        """
        equation, regularity = self._equation, self.regularity
        rounding = _ratio(EPSILON * true.equilibrated.terms, true.source)
        is_closed = equation.regions and equation.regions.weights is None
        if is_closed and true.equilibrated.terms <= 2 * self._first.equilibrated.terms:
            return True  # its size is the offset of the caller's `x0`
        # An equation in large units may have no source, and so no terms at first.
        growth = _ratio(true.plain.terms, self._first.plain.terms) / equation.matrix.spread
        is_suspect = (
            self.criteria.norm == "l2"
            and regularity in _MAYBE_SINGULAR
            and growth * equation.matrix.spread > 2
        )
        if is_suspect and rounding > _STRICTEST and equation.is_badly_scaled:
            return False
        noise, share = _MEASURABLE * EPSILON * true.plain.terms, max(rounding, EPSILON * growth)
        most = HIDDEN_SHARE[regularity]
        if noise <= met or share <= most:
            return True
        # Boundary rows in other units make x seem to have grown, by their scale alone.
        if rounding <= most and EPSILON * equation.levelled_growth() <= most:
            return True
        # A slender solid bends far, but unlike a null vector its `x` has an energy beyond rounding.
        is_mild = regularity is Regularity.UNKNOWN and share <= HIDDEN_SHARE[Regularity.DOMINANT]
        return is_mild and equation.energy_per_length() > noise


def backward_error(true: TrueResidual) -> float:
    """The larger of the plain one and the equilibrated one."""
    return max(true.plain.backward_error, true.equilibrated.backward_error)


def _ratio(value: float, limit: float) -> float:
    return value / limit if limit else math.inf if value else 0.0
