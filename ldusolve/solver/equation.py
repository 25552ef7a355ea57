"""The system in float64: its `b`, its `x`, and the true residual that judges them."""

import math
from functools import partial

import numpy as np

from ..matrix.ldu import epsilon_of
from ..matrix.penalty import SETTLING_SWEEPS, Penalty
from ..matrix.snapshot import Snapshot
from ..program.operations import Vector
from ..program.recorder import Recorder
from ..runtime import inputs
from ..runtime.arrays import largest_magnitude
from ..runtime.inputs import EPSILON, Floats
from ..storage.stored import StoredMatrix
from .regions import MeanRemover, Regions, floating_regions
from .stopping import ResidualNorms, Size

_MAX_EXPONENT = 1000
_ORDINARY = 1e30  # sizes within this factor of 1 need no scaling
_TINY = np.finfo(np.float64).tiny


class Equation:
    """Holds `A`, `b` and `x` scaled by powers of two into a safe range, which changes no bits.

    A Krylov method turns `r` into `correction`. `try_correction` makes that a trial answer,
    and `accept` makes the trial `x`.
    """

    def __init__(self, stored: StoredMatrix) -> None:
        self.stored, self.engine, self.halo = stored, stored.engine, stored.topology.halo
        self.b, self.x, self.r, self.correction = (self._vector() for _ in range(4))
        self.regions: Regions | None = None
        self.penalty: Penalty | None = None
        self.epsilon = EPSILON
        self.b_scale = self.x_scale = 1.0
        self._exponent, self.b_is_zero, self._must_be_nonzero = 0, False, False
        self._remover: MeanRemover | None = None
        self._settling: tuple[Vector, Vector] | None = None  # 1/d in penalty rows; 1 in the rest
        self._mean, self._stretch = self.engine.variables(1), self.engine.variables(2)
        self._findings = self.engine.variables(8)
        self._accept = self.engine.record(lambda k: k.assign(self.x, self.correction))
        self._clear = self.engine.record(lambda k: k.clear(self.x))
        self._stretch_residual = self.engine.record(
            lambda k: k.assign(self.r, k.load(self._stretch[0]) * self.r)
        )
        self._record()

    def _vector(self) -> Vector:
        return self.engine.vector_for(self.stored.matrix)

    def refresh(self, snapshot: Snapshot) -> None:
        self.stored.load(snapshot, snapshot.scale)
        self._exponent, self.epsilon = snapshot.exponent, epsilon_of(snapshot.matrix)
        before = self._remover, self._settling

        regions = floating_regions(snapshot)
        if regions is None or not regions.matches(self.regions):
            self._remover = MeanRemover(self.engine, regions) if regions else None
        self.regions, self.penalty = regions, snapshot.penalty

        if self.penalty is None:
            self._settling = None
        else:
            self._settling = self._settling or (self._vector(), self._vector())
            rows, weights = self.penalty.rows, np.zeros(self.x.size)
            weights[rows] = 1 / (snapshot.scale * snapshot.coefficients.diag[rows])
            self.engine.write(self._settling[0], weights)
            self.engine.write(self._settling[1], (weights == 0).astype(np.float64))
        if before != (self._remover, self._settling):
            self._record()

    def _record(self) -> None:
        self._examine_x = self.engine.record(partial(self._true_residual, x=self.x))
        self._try = self.engine.record(self._correct)

    def _correct(self, k: Recorder) -> None:
        trial = self.correction
        if self._remover:
            self._remover.apply(k, trial)
        k.assign(trial, self.x + k.load(self._stretch[1]) * trial)
        self._true_residual(k, trial)

    def _true_residual(self, k: Recorder, x: Vector) -> None:
        A, b, r = self.stored.matrix, self.b, self.r
        weights, keep = self._settling or (None, None)
        if weights:
            for out, source in [(r, x), (x, r)] * (SETTLING_SWEEPS // 2):
                k.relax(out, A, source, b, weights)
        findings = k.true_residual(r, A, x, b, keep, k.load(self._mean[0]))
        if self._remover:
            self._remover.apply(k, r)
            findings += [k.dot(r, r), k.norm_l1(r)]
        for index, finding in enumerate(findings):
            k.store(self._findings[index], finding)

    def pose(self, b: Floats, x0: Floats | None, *, needs_mean: bool) -> ResidualNorms:
        """Check and load a right-hand side and a guess, and examine that.

        They are first taken as they are. Only if the evidence is extreme are they read again.
        """
        self.b_is_zero = self._must_be_nonzero = False
        first = self._load(b, x0, 0, needs_mean)
        found = *first.residual, first.source, first.bound, self.x_scale
        if all(1 / _ORDINARY < size < _ORDINARY for size in found):
            return first

        sizes = []
        for name, array in ("b", b), ("x0", x0):
            sizes.append(0.0 if array is None else largest_magnitude(self.engine.team, array))
            if array is not None and not math.isfinite(sizes[-1]):
                inputs.require_finite(name, array)
        of_b, of_x = (
            math.frexp(size)[1] + shift if size else None
            for size, shift in zip(
                self.halo.ranks.largest(*sizes), (0, self._exponent), strict=True
            )
        )
        exponent = max((e for e in (of_b, of_x) if e is not None), default=self._exponent)
        for centre in self._exponent, 0:
            exponent = min(max(exponent, centre - _MAX_EXPONENT), centre + _MAX_EXPONENT)
        self.b_is_zero = of_b is None
        # A b that is itself about to underflow may well give zero.
        self._must_be_nonzero = of_b is not None and -950 < of_b < self._exponent - _MAX_EXPONENT
        return self._load(b, x0, exponent, needs_mean)

    def _load(self, b: Floats, x0: Floats | None, exponent: int, needs_mean: bool) -> ResidualNorms:
        self.b_scale, self.x_scale = 2.0**-exponent, 2.0 ** (self._exponent - exponent)
        self.load_b(b)
        self.load_x(x0)
        if needs_mean:
            with np.errstate(over="ignore", invalid="ignore"):
                total = self.halo.ranks.total(np.zeros(1) if x0 is None else x0.sum(keepdims=True))
                self.engine.set(self._mean, total / max(self.halo.total, 1) * self.x_scale)
        return self.examine()

    def load_b(self, b: Floats) -> None:
        self.engine.write(self.b, b, scale=self.b_scale)

    def load_x(self, x: Floats | None) -> None:
        if x is None:
            self.engine.run(self._clear)
        else:
            self.engine.write(self.x, x, scale=self.x_scale)

    def read_x(self, out: Floats) -> None:
        self.engine.read_into(out, self.x, scale=1 / self.x_scale)
        if self.x_scale < 2.0**-500 and not np.isfinite(out).all():
            raise ValueError("x overflows float64: scale b down, or A up")
        if self._must_be_nonzero and self.halo.ranks.all(np.all(np.abs(out) < _TINY)):
            raise ValueError("x underflows float64: scale b up, or A down")

    def examine(self) -> ResidualNorms:
        """Put the residual of `x` into `r`."""
        self.engine.run(self._examine_x)
        return self._evidence()

    def stretch_residual(self, factor: float) -> None:
        """Multiply `r` by a factor. `try_correction` divides by it again."""
        self.engine.set(self._stretch, [factor, 1 / factor])
        self.engine.run(self._stretch_residual)

    def try_correction(self) -> ResidualNorms:
        """Add `x` to `correction`, and put that trial's residual into `r`."""
        self.engine.run(self._try)
        return self._evidence()

    def accept(self) -> None:
        self.engine.run(self._accept)

    def _evidence(self) -> ResidualNorms:
        findings = self.engine.get(self._findings).tolist()
        residual = Size.of(*findings[1:3])
        reducible = Size.of(*findings[6:8]) if self._remover else residual
        return ResidualNorms(residual, reducible, findings[0], *map(math.sqrt, findings[3:6]))
