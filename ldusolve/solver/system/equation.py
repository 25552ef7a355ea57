"""The system in float64: its `b`, its `x`, and their true residual."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial

import numpy as np

from ...matrix.penalty import Penalty
from ...matrix.regions import Regions
from ...matrix.snapshot import OTHER_UNITS, Regularity
from ...matrix.stiffness import STIFF
from ...program.engine import Engine, Program
from ...program.operands import Vector
from ...program.operator import Operator
from ...program.recorder import Recorder
from ...program.registers import Variables
from ...runtime import inputs
from ...runtime.arrays import largest_magnitude, total
from ...runtime.inputs import EPSILON, Floats
from .matrix import HeldMatrix
from .residual import TrueResidual
from .scaling import Scaling

_TINY = np.finfo(np.float64).tiny


class Equation(ABC):
    """Holds `b` and `x`, multiplied as `scaling` says. Its two kinds differ in how they hold `A`.

    A Krylov method turns `r` into `correction`. `try_correction` makes that a trial answer,
    and `accept_correction` makes the trial `x`.

    For the equilibrated residual, a row's scale is the size of its entries. Where the unknowns
    differ in their units, it is the size of its terms `|A||x| + |b|` (Oettli and Prager, 1964),
    above a floor for rows whose terms vanish (after Arioli, Demmel and Duff, 1989).
    """

    def __init__(self, matrix: HeldMatrix) -> None:
        """`matrix` is `A`, or an operator's approximation, which can only tighten the test."""
        self.matrix, stored, engine = matrix, matrix.precise, matrix.precise.engine
        self.engine, self.halo = engine, stored.matrix.layout.halo
        self.b, self.x, self.r, self.correction = (
            engine.vector_for(stored.matrix) for _ in range(4)
        )
        self.scaling, self.b_is_zero = Scaling(), False
        self.is_symmetric, self.regularity = False, Regularity.UNKNOWN
        self.weakest_face = 0.0  # of those that hold stiff clusters in place, if that is known
        self.regions: Regions | None = None
        self.penalty: Penalty | None = None
        self.epsilon = EPSILON  # of the type in which the matrix was given
        self._copies: list[Program] = []
        self._factor = engine.variables(1)  # of `r`, and then of `correction`
        self._skipped = engine.variables(1)
        self._trials: dict[int | None, Program] = {}  # by the variable on which each depends
        self._accept = engine.record(lambda k: k.assign(self.x, self.correction))
        self._clear = engine.record(lambda k: k.clear(self.x))
        self._scale_residual = engine.record(
            lambda k: k.assign(self.r, k.load(self._factor[0]) * self.r)
        )

    @abstractmethod
    def operator(self, engine: Engine) -> Operator:
        """`A`, for a method on this equation's engine or on the float32 one beside it."""

    @abstractmethod
    def _record_residual(self, k: Recorder, x: Vector) -> None:
        """Put the residual of `x` into `r`."""

    @abstractmethod
    def _read_residual(self) -> TrueResidual:
        """That of the program that ran last."""

    @abstractmethod
    def _set_mean(self, mean: float) -> None:
        """That of `x0`, for OpenFOAM's norm factor."""

    @property
    def is_badly_scaled(self) -> bool:
        """Whether stiff faces or units may make `b` look far larger than most rows' sources."""
        is_uneven = self.matrix.unit_ratio > OTHER_UNITS
        if self.is_symmetric:  # its rows and columns can only have been scaled alike
            return is_uneven and self.matrix.contrast(STIFF) > STIFF
        return is_uneven or self.matrix.contrast(STIFF) > STIFF

    def levelled_growth(self) -> float:
        """`‖Wt‖ / ‖Wb‖` for `x`, where `W` levels rows in other units. Without any, infinity."""
        return math.inf

    def energy_per_length(self) -> float:
        """`|x·b| / ‖x‖`, or 0 where that says nothing of a Rayleigh quotient."""
        if not self.is_symmetric or self.penalty or self.matrix.has_constraints:
            return 0.0
        energy, program = self._energy
        self.engine.run(program)
        return abs(float(self.engine.get(energy)[0]))

    @cached_property
    def _energy(self) -> tuple[Variables, Program]:
        energy = self.engine.variables(1)
        return energy, self.engine.record(
            lambda k: k.store(energy[0], k.dot(self.x, self.b) / k.norm_l2(self.x))
        )

    def _record(self) -> None:
        self._residual_of_x = self.engine.record(partial(self._record_residual, x=self.x))
        self._trials = {}

    def _correct(self, k: Recorder) -> None:
        trial = self.correction
        k.assign(trial, self.x + k.load(self._factor[0]) * trial)
        self._record_residual(k, trial)

    def load(self, b: Floats, x0: Floats | None, *, needs_mean: bool) -> None:
        """Take a right-hand side and a guess as they are, and queue their true residual."""
        self.scaling, self.b_is_zero = self.scaling.for_ordinary_vectors(), False
        self._load(b, x0, needs_mean)

    def first_residual(self, b: Floats, x0: Floats | None, *, needs_mean: bool) -> TrueResidual:
        """After `load`, with its arguments. Only if that is extreme are they checked and scaled."""
        first = self._read_residual()
        if self.scaling.suits(
            first.norms.l2, first.norms.l1, first.source, first.equilibrated.terms
        ):
            return first

        largest_b, largest_x = self.halo.ranks.largest(
            self._largest("b", self.penalty.cap(b) if self.penalty else b),
            0.0 if x0 is None else self._largest("x0", x0),
        )
        self.scaling, self.b_is_zero = self.scaling.for_vectors(largest_b, largest_x), not largest_b
        self._load(b, x0, needs_mean)
        if not (first := self._read_residual()).is_finite:
            raise ValueError(
                "b - A x0 overflows float64: the scales of A, b and x0 are too far apart"
            )
        return first

    def _largest(self, name: str, array: Floats) -> float:
        if not math.isfinite(largest := largest_magnitude(self.engine.team, array)):
            inputs.require_finite(name, array)
        return largest

    def _load(self, b: Floats, x0: Floats | None, needs_mean: bool) -> None:
        self.load_b(b)
        self.load_x(x0)
        if needs_mean:
            own = 0.0 if x0 is None else total(self.engine.team, x0)
            mean = float(self.halo.ranks.total(np.array([own]))[0]) / max(self.halo.total, 1)
            self._set_mean(mean * self.scaling.of_x)
        self.engine.run(self._residual_of_x)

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

    def true_residual(self) -> TrueResidual:
        """Put the residual of `x` into `r`."""
        self.engine.run(self._residual_of_x)
        return self._read_residual()

    def scale_residual(self, factor: float) -> None:
        self.engine.set(self._factor, [factor])
        self.engine.run(self._scale_residual)

    def try_correction(self, factor: float) -> TrueResidual:
        """Make `correction` the trial `x + factor correction`, and put its residual into `r`."""
        self.queue_trial(factor, None)
        return self.trial()

    def queue_trial(self, factor: float, condition: int | None) -> None:
        """The same without a wait. With a `condition`, it runs only if that variable is set."""

        def record(k: Recorder) -> None:
            if condition is not None:
                k.halt_if(k.load(condition), k.zero, flag=self._skipped[0])
            self._correct(k)

        if condition not in self._trials:
            self._trials[condition] = self.engine.record(record)
        self.engine.set(self._factor, [factor])
        self.engine.run(self._trials[condition])

    def trial(self) -> TrueResidual:
        """That of the trial which was queued, and has run."""
        return self._read_residual()

    def accept_correction(self) -> None:
        self.engine.run(self._accept)

    def save_x(self) -> None:
        if not self._copies:
            saved = self.engine.vector_like(self.x)
            self._copies = [
                self.engine.record(partial(Recorder.assign, out=out, value=value))
                for out, value in ((saved, self.x), (self.x, saved))
            ]
        self.engine.run(self._copies[0])

    def restore_x(self) -> None:
        self.engine.run(self._copies[1])
