"""What the true residual `r = b − Ax` says of an `x`, in the engine's scaled units."""

import math
from dataclasses import dataclass
from typing import NamedTuple

UNDERFLOW = 1e-140  # below this, a sum of squares has lost terms


@dataclass(frozen=True)
class Norms:
    """A vector's size in both norms."""

    l2: float
    l1: float

    @classmethod
    def of(cls, squares: float, magnitudes: float) -> "Norms":
        l2 = math.sqrt(squares)
        return cls(magnitudes if l2 < UNDERFLOW else l2, magnitudes)


class Sizes(NamedTuple):
    """Two 2-norms, under one scaling of the rows."""

    residual: float
    terms: float  # of |A||x| + |b|, which sets the rounding of the residual

    @property
    def backward_error(self) -> float:
        """The relative change of `A` and `b` that would make `x` exact."""
        if self.terms > UNDERFLOW:
            return self.residual / self.terms
        return math.inf if self.residual or self.terms else 0.0


class TrueResidual(NamedTuple):
    """Penalty rows have none. Their terms count only in `equilibrated`."""

    norms: Norms
    reducible: Norms  # of r without its imbalance in floating regions
    norm_factor: float  # OpenFOAM's, without its 1e-20
    plain: Sizes
    equilibrated: Sizes  # with each row divided by its scale, as `Equation` defines that
    source: float  # the norm of b, equilibrated too
    excess: float  # that of what each row's residual has beyond its rounding

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.norms.l2 + sum(self.equilibrated))
