"""When a solve is over: the tolerances, and the evidence that they are held against."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from . import inputs
from .inputs import EPSILON
from .krylov.method import NORMS

ROUNDOFF_MULTIPLE = 4  # of ε(|A||x| + |b|), within which a residual is only rounding

_MEANINGFUL = 1e-3  # the share of b that rounding may reach before x has lost its meaning
_UNDERFLOW = 1e-140  # below this, a sum of squares has lost terms


@dataclass(frozen=True)
class Rule:
    """The options of one solve."""

    rtol: float
    atol: float
    norm: str
    min_iter: int
    max_iter: int
    callback: Callable[[int, float], object] | None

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

    def in_norm(self, norm: str) -> float:
        return self.l2 if norm == "l2" else self.l1


class Evidence(NamedTuple):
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

    def at_roundoff(self, offset_bound: float, epsilon: float = EPSILON) -> bool:
        """Whether the residual is only rounding, and not because `x` has run away.

        Any `x` that is large enough drowns `b` in its own rounding. That is an answer only
        where the caller chose the offset of a floating region, which gave `offset_bound`.
        """
        noise = ROUNDOFF_MULTIPLE * epsilon * self.bound
        meaningful = EPSILON * self.bound <= _MEANINGFUL * self.source
        trusted = self.bound > _UNDERFLOW and (meaningful or self.bound <= 2 * offset_bound)
        return self.residual.l1 == 0 or (trusted and self.error <= noise)
