"""The system in float64: its `b`, its `x`, and their true residual."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ...matrix.ldu import epsilon_of
from ...matrix.penalty import Penalty
from ...matrix.snapshot import DOUBTFUL, LOPSIDED, Snapshot
from ...program.engine import Program
from ...program.operations import Vector
from ...program.recorder import Recorder
from ...runtime import inputs
from ...runtime.arrays import largest_magnitude, total
from ...runtime.inputs import EPSILON, Floats
from ...storage.stored import StoredMatrix
from .balance import Solve, left_null_vector
from .regions import Projector, Regions, floating_regions
from .scaling import Scaling
from .settling import Settler

_UNEVEN = 10  # an ordinary diagonal over the least, from which rows differ widely
_TINY = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Norms:
    """A vector's size in both norms."""

    UNDERFLOW: ClassVar[float] = 1e-140  # below this, a sum of squares has lost terms

    l2: float
    l1: float

    @classmethod
    def of(cls, squares: float, magnitudes: float) -> "Norms":
        l2 = math.sqrt(squares)
        return cls(magnitudes if l2 < cls.UNDERFLOW else l2, magnitudes)


class ResidualNorms(NamedTuple):
    """What the true residual `r = b − Ax` says of an `x`, in scaled units."""

    residual: Norms
    reducible: Norms  # r without its imbalance in floating regions
    norm_factor: float  # OpenFOAM's, without its 1e-20
    error: float  # ‖r / d‖₂, with d the size of each row: mostly its diagonal
    bound: float  # ‖t / d‖₂, with the terms t = |A||x| + |b|
    source: float  # ‖b / d‖₂
    terms: float = math.inf  # ‖t‖₂
    shares: float = 0.0  # the root mean square of r / t

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.residual.l2 + self.error + self.bound)


class Hazards(NamedTuple):
    """How a small residual could mislead about this matrix."""

    contrast: float = 1.0  # this and the next are its `Stiffness`, in scaled units
    softest: float = math.inf
    is_lopsided: bool = False  # its unknowns may differ in their units
    may_be_singular: bool = False  # in a way that no floating region accounts for
    least: float = 1.0  # of the rows' sizes


class Equation:
    """Holds `b` and `x` beside a stored matrix, all multiplied as `scaling` says.

    A Krylov method turns `r` into `correction`. `try_correction` makes that a trial answer,
    and `accept_correction` makes the trial `x`.
    """

    def __init__(self, stored: StoredMatrix, solve: Solve) -> None:
        """`solve` serves to find a left null vector."""
        self.stored, self.engine, self.halo = stored, stored.engine, stored.topology.halo
        self.b, self.x, self.r, self.correction = (self._vector() for _ in range(4))
        self.regions: Regions | None = None
        self.penalty: Penalty | None = None
        self.hazards = Hazards()
        self.epsilon = EPSILON  # of the type in which the matrix was given
        self.scaling, self.b_is_zero = Scaling(), False
        self._solve, self._copies = solve, list[Program]()
        self._projector: Projector | None = None
        self._settler: Settler | None = None
        self._mean = self.engine.variables(1)
        self._factor = self.engine.variables(1)  # of `r`, and then of `correction`
        self._sums = self.engine.variables(10)
        self._accept = self.engine.record(lambda k: k.assign(self.x, self.correction))
        self._clear = self.engine.record(lambda k: k.clear(self.x))
        self._scale_residual = self.engine.record(
            lambda k: k.assign(self.r, k.load(self._factor[0]) * self.r)
        )
        self._record()

    def _vector(self) -> Vector:
        return self.engine.vector_for(self.stored.matrix)

    def refresh(self, snapshot: Snapshot) -> None:
        """Follow the matrix of the snapshot."""
        self.scaling, self.epsilon = Scaling.for_matrix(snapshot), epsilon_of(snapshot.matrix)
        before = self._projector, self._settler

        regions, is_doubtful = (
            floating_regions(snapshot, self.engine.team),
            snapshot.any_flags & DOUBTFUL,
        )
        if regions and regions.leak(snapshot):
            weights = left_null_vector(snapshot, regions.labels, self._solve)
            regions = None if weights is None else replace(regions, weights=weights)
            is_doubtful |= weights is None
        if regions and snapshot.magnitude > _UNEVEN * snapshot.least:
            regions = replace(regions, rows=snapshot.scale * np.abs(snapshot.coefficients.diag))
        if regions is None or not regions.matches(self.regions):
            self._projector = Projector(self.engine, regions) if regions else None
        if regions and self._projector:
            self._projector.follow(regions)
        self.regions, self.penalty = regions, snapshot.penalty
        self.hazards = Hazards(
            snapshot.stiffness.contrast, snapshot.stiffness.softest * self.scaling.of_matrix,
            bool(snapshot.any_flags & LOPSIDED), bool(is_doubtful),
            max(snapshot.least * self.scaling.of_matrix, 1e-300),
        )  # fmt: skip

        self._settler = Settler.for_rows(self._settler, self.stored, snapshot)
        if before != (self._projector, self._settler):
            self._record()

    def follow(self, other: "Equation") -> None:
        """Take over all that another on the same stored matrix knows of it."""
        self.scaling, self.epsilon, self.hazards = other.scaling, other.epsilon, other.hazards
        self.regions, self.penalty = other.regions, other.penalty
        if (self._projector, self._settler) != (other._projector, other._settler):
            self._projector, self._settler = other._projector, other._settler
            self._record()

    def twin(self) -> "Equation":
        """For another `b` and `x`. It must `follow` this one."""
        return Equation(self.stored, self._solve)

    def _record(self) -> None:
        self._residual_of_x = self.engine.record(partial(self._true_residual, x=self.x))
        self._try = self.engine.record(self._correct)

    def _correct(self, k: Recorder) -> None:
        trial = self.correction
        if self._projector:
            self._projector.remove_means(k, trial)
        k.assign(trial, self.x + k.load(self._factor[0]) * trial)
        self._true_residual(k, trial)

    def _true_residual(self, k: Recorder, x: Vector) -> None:
        r, settler = self.r, self._settler
        if settler:
            settler.settle(k, x, self.b, spare=r)
        keep = settler.keep if settler else None
        sums = k.true_residual(r, self.stored.matrix, x, self.b, keep, k.load(self._mean[0]))
        if self._projector:
            self._projector.remove_imbalance(k, r)
            sums += [k.dot(r, r), k.norm_l1(r)]
        for index, each in enumerate(sums):
            k.store(self._sums[index], each)

    def load(self, b: Floats, x0: Floats | None, *, needs_mean: bool) -> ResidualNorms:
        """Check and load a right-hand side and a guess, and take their true residual.

        They are first taken as they are, and are scanned only if that gives extreme norms.
        """
        self.scaling, self.b_is_zero = self.scaling.for_ordinary_vectors(), False
        first = self._load(b, x0, needs_mean)
        if self.scaling.suits(first.residual.l2, first.residual.l1, first.source, first.bound):
            return first

        largest_b, largest_x = self.halo.ranks.largest(
            self._largest("b", self.penalty.cap(b) if self.penalty else b),
            0.0 if x0 is None else self._largest("x0", x0),
        )
        self.scaling, self.b_is_zero = self.scaling.for_vectors(largest_b, largest_x), not largest_b
        if not (first := self._load(b, x0, needs_mean)).is_finite:
            raise ValueError(
                "b - A x0 overflows float64: the scales of A, b and x0 are too far apart"
            )
        return first

    def _largest(self, name: str, array: Floats) -> float:
        if not math.isfinite(largest := largest_magnitude(self.engine.team, array)):
            inputs.require_finite(name, array)
        return largest

    def _load(self, b: Floats, x0: Floats | None, needs_mean: bool) -> ResidualNorms:
        self.load_b(b)
        self.load_x(x0)
        if needs_mean:
            own = 0.0 if x0 is None else total(self.engine.team, x0)
            mean = float(self.halo.ranks.total(np.array([own]))[0]) / max(self.halo.total, 1)
            self.engine.set(self._mean, [mean * self.scaling.of_x])
        return self.true_residual()

    def load_b(self, b: Floats) -> None:
        self.engine.write(
            self.b, self.penalty.cap(b) if self.penalty else b, scale=self.scaling.of_b
        )

    def load_x(self, x: Floats | None) -> None:
        if x is None:
            self.engine.run(self._clear)
        else:
            self.engine.write(self.x, x, scale=self.scaling.of_x)

    def read_x(self, out: Floats) -> None:
        self.engine.read_into(out, self.x, scale=1 / self.scaling.of_x)
        if self.scaling.x_may_overflow and not np.isfinite(out).all():
            raise ValueError("x overflows float64: scale b down, or A up")
        if self.scaling.x_underflows and self.halo.ranks.all(np.all(np.abs(out) < _TINY)):
            raise ValueError("x underflows float64: scale b up, or A down")

    def true_residual(self) -> ResidualNorms:
        """Put the residual of `x` into `r`."""
        self.engine.run(self._residual_of_x)
        return self._norms()

    def scale_residual(self, factor: float) -> None:
        self.engine.set(self._factor, [factor])
        self.engine.run(self._scale_residual)

    def try_correction(self, factor: float) -> ResidualNorms:
        """Make `correction` the trial `x + factor correction`, and put its residual into `r`."""
        self.engine.set(self._factor, [factor])
        self.engine.run(self._try)
        return self._norms()

    def accept_correction(self) -> None:
        self.engine.run(self._accept)

    def save_x(self) -> None:
        if not self._copies:
            saved = self._vector()
            self._copies = [
                self.engine.record(partial(Recorder.assign, out=out, value=value))
                for out, value in ((saved, self.x), (self.x, saved))
            ]
        self.engine.run(self._copies[0])

    def restore_x(self) -> None:
        self.engine.run(self._copies[1])

    def _norms(self) -> ResidualNorms:
        factor, terms, *sums = self.engine.get(self._sums).tolist()
        residual = Norms.of(*sums[:2])
        reducible = Norms.of(*sums[6:]) if self._projector else residual
        scaled = *sums[2:5], terms, sums[5] / max(self.halo.total, 1)
        return ResidualNorms(residual, reducible, factor, *map(math.sqrt, scaled))
