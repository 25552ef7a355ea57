"""When a solve is over: the tolerances, and the evidence that they are held against."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..krylov.method import NORMS
from ..runtime import inputs
from ..runtime.inputs import EPSILON, Floats

ROUNDOFF_MULTIPLE = 4  # of ε(|A||x| + |b|), within which a residual is only rounding

_MEANINGFUL = 1e-3  # the share of b that rounding may reach before x has lost its meaning
_UNDERFLOW = 1e-140  # below this, a sum of squares has lost terms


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

    def __post_init__(self) -> None:
        inputs.require_tolerance("rtol", self.rtol)
        inputs.require_tolerance("atol", self.atol)
        inputs.require_choice("norm", self.norm, NORMS)
        inputs.require_count("min_iter", self.min_iter)
        inputs.require_count("max_iter", self.max_iter)
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be callable, not {self.callback!r}")


class Size(NamedTuple):
    """A vector's size in both norms."""

    l2: float
    l1: float

    @classmethod
    def of(cls, squares: float, magnitudes: float) -> "Size":
        l2 = math.sqrt(squares)
        return cls(magnitudes if l2 < _UNDERFLOW else l2, magnitudes)


class ResidualNorms(NamedTuple):
    """What the true residual `r = b − Ax` says of an `x`, in the equation's scaled units."""

    residual: Size
    reducible: Size  # r without its means in floating regions
    norm_factor: float  # OpenFOAM's, without its 1e-20
    error: float  # ‖r / d‖₂, with d the diagonal
    bound: float  # ‖(|A||x| + |b|) / d‖₂
    source: float  # ‖b / d‖₂

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.residual.l2 + self.error + self.bound)


class StoppingTest:
    """Holds evidence against the rule of one solve, which began with the evidence `first`."""

    def __init__(
        self, rule: Criteria, first: ResidualNorms, b_scale: float, *, floats: bool
    ) -> None:
        self.rule = rule
        # What a residual in the equation's units is divided by, to be in the caller's.
        self.unit = b_scale if rule.norm == "l2" else first.norm_factor + 1e-20 * b_scale
        relative = float(rule.rtol) * self.size(first.residual)
        self.tolerance = max(float(rule.atol) * self.unit, relative)
        self._offset_bound = first.bound if floats else 0.0

    def size(self, size: Size) -> float:
        return size.l2 if self.rule.norm == "l2" else size.l1

    def is_met(self, evidence: ResidualNorms) -> bool:
        return self.size(evidence.residual) <= self.tolerance

    def at_roundoff(self, evidence: ResidualNorms, epsilon: float = EPSILON) -> bool:
        """Whether the residual is only rounding, and not because `x` has run away.

        Any `x` that is large enough drowns `b` in its own rounding. That is an answer only
        where the caller's `x0` set the offset of a floating region.
        """
        _, _, _, error, bound, source = evidence
        meaningful = epsilon * bound <= _MEANINGFUL * source or bound <= 2 * self._offset_bound
        only_noise = bound > _UNDERFLOW and error <= ROUNDOFF_MULTIPLE * epsilon * bound
        return evidence.residual.l1 == 0 or (meaningful and only_noise)
