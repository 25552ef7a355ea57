"""The stopping test, which alone ends a solve.

`decide` follows each pass. Its two companions end the solves whose source is zero, or does not
balance in a floating region.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from ...krylov.method import NORMS
from ...krylov.monitor import Ending
from ...runtime import inputs
from ...runtime.inputs import EPSILON, Floats
from ..solution import SUCCESSES, Status
from ..system.equation import Equation, Norms, ResidualNorms

ROUNDOFF_MULTIPLE = 4  # of ε(|A||x| + |b|), within which a residual is only rounding

_MEANINGFUL = 1e-3  # the share of b that rounding may reach before x has lost its meaning
# The same where a singular matrix may have let x run away, and where it is lopsided or singular.
_CONCLUSIVE = {False: 1e-7, True: 1e-11}
_LEEWAY = 100  # by which a residual that no scaling fools may lag behind the tolerance
_IDLE_PASSES = 3  # in a row without progress, after which a method has failed


@dataclass(frozen=True)
class Criteria:
    """The options of one solve."""

    rtol: float
    atol: float
    norm: str
    min_iter: int
    max_iter: int
    callback: Callable[[int, float], object] | None
    watch: Callable[[Floats], object] | None = None  # is given each iteration's x
    transpose: bool = False
    recycles: bool = True

    def __post_init__(self) -> None:
        inputs.require_tolerance("rtol", self.rtol)
        inputs.require_tolerance("atol", self.atol)
        inputs.require_choice("norm", self.norm, NORMS)
        inputs.require_count("min_iter", self.min_iter)
        inputs.require_count("max_iter", self.max_iter)
        if not isinstance(self.transpose, bool | np.bool_):
            raise ValueError(f"transpose must be True or False, not {self.transpose!r}")
        inputs.require_callback(self.callback)

    @property
    def most_iterations(self) -> int:
        """As in OpenFOAM, `min_iter` beats `max_iter`."""
        return max(self.max_iter, self.min_iter)


class Decision(Enum):
    """What follows a true residual: a status, or None to go on, and what the user is told."""

    ITERATE = None, "Run a pass of the present method."
    FALL_BACK = None, "Run a pass of the next method."
    TOLERANCE_MET = Status.CONVERGED, ""
    AT_ROUNDOFF = (
        Status.ROUNDOFF,
        "The tolerance is below round-off, and x is as good as rounding allows.",
    )
    AT_INPUT_ROUNDOFF = (
        Status.ROUNDOFF,
        "The tolerance is below round-off: in float32, a floating region's rows do not sum to zero"
        " exactly.",
    )
    OUT_OF_ITERATIONS = (
        Status.MAX_ITERATIONS,
        "Raise max_iter, or choose a stronger preconditioner.",
    )
    NO_PROGRESS = (
        Status.STAGNATED,
        "It made too little progress: the matrix may be singular or indefinite.",
    )
    BROKE_DOWN = Status.BREAKDOWN, "The method broke down or diverged, and restarts did not help."
    UNBALANCED = Status.INCONSISTENT, ""

    def __init__(self, status: Status | None, explanation: str) -> None:
        self.status, self.explanation = status, explanation


class Pass(NamedTuple):
    """How one run of a Krylov method went."""

    ending: Ending  # by the method's own residual
    kept: bool  # its correction was added to x
    progressed: bool  # the true residual fell clearly below its best


def idle_passes(passes: Sequence[Pass]) -> int:
    """How many of the last passes in a row made no progress."""
    return next((n for n, each in enumerate(reversed(passes)) if each.progressed), len(passes))


class StoppingTest:
    """Holds true residuals against the criteria of a solve that began with `first`.

    It works in the equation's scaled units. `reported` gives the caller's.
    """

    def __init__(self, criteria: Criteria, equation: Equation, first: ResidualNorms) -> None:
        self.criteria, self._hazards = criteria, equation.hazards
        self.is_regular: bool | None = None  # whether it is far from singular, if factors have told
        self._unit = equation.scaling.of_residual(criteria.norm, first.norm_factor)
        rtol, atol = float(criteria.rtol), float(criteria.atol) * self._unit
        self.tolerance = max(atol, rtol * self.norm(first.residual))
        self._input_epsilon = equation.epsilon if equation.regions else EPSILON
        self._first_terms = first.terms
        is_closed = equation.regions and equation.regions.weights is None
        self._offset_bound = first.bound if is_closed else 0.0
        # `atol` is in the units of the largest rows, so it counts as a share of their terms.
        share = atol / first.terms if first.terms else math.inf
        self._error_limit = _LEEWAY * max(rtol * first.error, share * first.bound)
        self._shares_limit = _LEEWAY * max(rtol * first.shares, share)

    def norm(self, norms: Norms) -> float:
        return norms.l2 if self.criteria.norm == "l2" else norms.l1

    def reported(self, residual: float) -> float:
        return residual / self._unit

    def hidden(self, true: ResidualNorms) -> float:
        """The factor by which the residual must still fall, for large rows to hide nothing.

        Each row is divided by its size, or in a stiff lump by what holds that. Where the unknowns'
        units may differ too, it is also divided by its own terms (Oettli and Prager, 1964).
        """
        if self.criteria.norm != "l2":
            return 0.0
        contrast, softest, is_lopsided, *_ = self._hazards
        error = max(true.error, min(contrast * true.error, true.residual.l2 / softest))
        return max(
            _ratio(error, self._error_limit), _ratio(is_lopsided * true.shares, self._shares_limit)
        )

    def _is_sound(self, true: ResidualNorms) -> bool:
        """Whether a residual within the tolerance is neither a few rows' alone, nor luck."""
        is_measurable = _LEEWAY * EPSILON * true.terms <= self.tolerance
        return self.hidden(true) <= 1 and (is_measurable or not self._has_run_away(true))

    def decide(
        self,
        true: ResidualNorms,
        iterations: int,
        passes: Sequence[Pass],
        target: float,
        *,
        has_fallback: bool,
    ) -> Decision:
        """`passes` are the present method's, and `target` is what it aims at."""
        at_roundoff, reducible = self.at_roundoff(true), self.norm(true.reducible)
        has_failed = _has_failed(passes, has_fallback)
        may_stop = iterations >= self.criteria.min_iter or has_failed or not reducible

        if self.norm(true.residual) <= self.tolerance and (at_roundoff or self._is_sound(true)):
            return Decision.TOLERANCE_MET if may_stop or at_roundoff else Decision.ITERATE
        if at_roundoff:
            return Decision.AT_ROUNDOFF
        is_done = may_stop and (reducible <= target or has_failed)
        is_slight = true.error <= _MEANINGFUL * true.source or true.bound <= 2 * self._offset_bound
        if is_done and is_slight and self.at_roundoff(true, self._input_epsilon):
            is_met = self.norm(true.residual) <= self.tolerance
            return Decision.TOLERANCE_MET if is_met else Decision.AT_INPUT_ROUNDOFF
        if iterations >= self.criteria.most_iterations:
            # More iterations are no remedy once a pass has reached its target without progress.
            if any(each.ending is Ending.REACHED and not each.progressed for each in passes):
                return Decision.NO_PROGRESS
            return Decision.OUT_OF_ITERATIONS
        if not reducible:
            return Decision.NO_PROGRESS
        if not has_failed:
            return Decision.ITERATE
        if has_fallback:
            return Decision.FALL_BACK
        broke_down = passes[-1].ending is Ending.BREAKDOWN
        return Decision.BROKE_DOWN if broke_down else Decision.NO_PROGRESS

    def decide_zero_source(self, true: ResidualNorms) -> Decision:
        """With `b = 0`, `x` was written down and not iterated for. What is left is rounding."""
        is_met = self.norm(true.residual) <= self.tolerance
        return Decision.TOLERANCE_MET if is_met else Decision.AT_ROUNDOFF

    def decide_unbalanced(
        self, balanced: Decision, left: ResidualNorms, true: ResidualNorms, imbalance: float
    ) -> Decision:
        """After a solve without the source's imbalance, which ended as `balanced` with `left`."""
        if balanced.status not in SUCCESSES:
            return balanced
        is_met = self.norm(true.residual) <= self.tolerance
        if is_met and self._is_sound(true):
            return Decision.TOLERANCE_MET
        is_noise = imbalance <= self.norm(left.residual) and true.error <= 2 * left.error
        if not (self.at_roundoff(true) or (balanced.status is Status.ROUNDOFF and is_noise)):
            return Decision.UNBALANCED
        if is_met:
            return Decision.TOLERANCE_MET
        return balanced if balanced.status is Status.ROUNDOFF else Decision.AT_ROUNDOFF

    def remark(self, decision: Decision, true: ResidualNorms) -> str:
        """Why the reported residual says something other than the status does."""
        reported = self.reported(self.norm(true.residual))
        if decision.status is Status.ROUNDOFF and self.criteria.norm != "l2" and reported > 1e-3:
            return (
                "The residual looks large because the field is uniform, so OpenFOAM's norm factor,"
                " by which it is divided, is itself only rounding."
            )
        if decision.status not in SUCCESSES and self.norm(true.residual) <= self.tolerance:
            return "The tolerance is met only in a few large rows, or by the rounding of a huge x."
        return ""

    def at_roundoff(self, true: ResidualNorms, epsilon: float = EPSILON) -> bool:
        """Whether the residual is only rounding, and not because `x` has run away."""
        if true.residual.l1 == 0:
            return not self._has_run_away(true)
        contrast, _, is_lopsided, *_ = self._hazards
        resolves_lumps = is_lopsided or EPSILON * contrast <= _MEANINGFUL
        is_meaningful = self._leaves_b(true, _MEANINGFUL) and not self._has_run_away(true)
        only_noise = true.bound > Norms.UNDERFLOW and self.noise(true, epsilon) <= ROUNDOFF_MULTIPLE
        return only_noise and (self.is_regular or (is_meaningful and resolves_lumps))

    def _leaves_b(self, true: ResidualNorms, share: float) -> bool:
        """Any `x` that is large enough drowns `b` in its own rounding.

        That is an answer only where the caller's `x0` set the offset of a conservative region.
        """
        return EPSILON * true.bound <= share * true.source or true.bound <= 2 * self._offset_bound

    def _has_run_away(self, true: ResidualNorms) -> bool:
        """Along a null vector, until its rounding could cover an imbalance of the source."""
        if self.is_regular or not self._hazards.may_be_singular:
            return False
        is_suspect = self._hazards.is_lopsided or self.is_regular is False
        share, lumps = _CONCLUSIVE[is_suspect], 1 if is_suspect else self._hazards.contrast
        is_tame = EPSILON * true.terms <= share * lumps * self._first_terms
        return not (is_tame and self._leaves_b(true, share))

    def noise(self, true: ResidualNorms, epsilon: float = EPSILON) -> float:
        """The residual as a multiple of its rounding, under the least kind scaling of its rows."""
        plain = _ratio(true.residual.l2, true.terms) if true.terms > Norms.UNDERFLOW else 0.0
        shares = self._hazards.is_lopsided * true.shares
        return max(_ratio(true.error, true.bound), plain, shares) / epsilon


def _ratio(value: float, limit: float) -> float:
    return value / limit if limit else math.inf if value else 0.0


def _has_failed(passes: Sequence[Pass], has_fallback: bool) -> bool:
    """Whether another restart of the method is useless, or a worse bet than the next method."""
    if not passes:
        return False
    stalled = has_fallback and passes[-1].ending is Ending.STALLED
    return (
        stalled
        or passes[-1].ending is Ending.SLOW
        or not passes[-1].kept
        or idle_passes(passes) >= _IDLE_PASSES
    )
