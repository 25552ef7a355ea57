"""The equation of a user's operator, whose entries only random products can reveal.

With random signs `σ`, the size of `A(σx)` estimates that of the terms `|A||x|`. Round-off is judged
by that, and never by an approximation, which could be wrong.
"""

import math
from functools import partial

import numpy as np

from ...matrix.matrix_free import Probed, UserOperator
from ...program.engine import Engine
from ...program.operands import Vector
from ...program.operator import HostFunction, Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from .equation import Equation
from .matrix import HeldMatrix
from .residual import Norms, Sizes, TrueResidual
from .scaling import Scaling


class _Host:
    """What the recorded programs call. It does not hold them, so they are freed at once."""

    probed: Probed
    scaling: Scaling
    b: Floats
    last: TrueResidual
    mean = 0.0

    def multiply(self, x: Floats, *, in_float32: bool = False) -> Floats:
        scaling = self.scaling
        return self.probed.A(x) * (scaling.of_float32_matrix if in_float32 else scaling.of_matrix)

    def residual(self, x: Floats) -> Floats:
        b, rows = self.b, self.probed.rows * self.scaling.of_matrix
        zero, is_zero = np.zeros(len(x)), not x.any()
        terms = np.abs(b) + np.abs(zero if is_zero else self.multiply(self.probed.signs * x))
        level = self.multiply(np.full(len(x), self.mean)) if self.mean else zero
        product = zero if is_zero else self.multiply(x)
        with np.errstate(all="ignore"):
            r = b - product
            norms = Norms.of(float(r @ r), float(np.abs(r).sum()))
            factor = float(np.sum(np.abs(product - level) + np.abs(b - level)))
            sizes = [Sizes(_norm(r / scale), _norm(terms / scale)) for scale in (1, rows)]
        self.last = TrueResidual(
            norms, norms, factor, sizes[0], sizes[1], _norm(b / rows), norms.l2
        )
        return r


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)


class MatrixFreeEquation(Equation):
    def __init__(self, approximation: HeldMatrix) -> None:
        super().__init__(approximation)
        self._host = _Host()
        self._record()

    @property
    def given(self) -> UserOperator:
        return self._host.probed.A

    def refresh(self, probed: Probed) -> None:
        self._host.probed, self.is_symmetric = probed, probed.is_symmetric
        self._host.scaling = self.scaling = Scaling.for_matrix(probed.magnitude)

    def operator(self, engine: Engine) -> Operator:
        multiply = partial(self._host.multiply, in_float32=engine is not self.engine)
        return HostFunction(engine, multiply)

    def load_b(self, b: Floats) -> None:
        self._host.b, self._host.mean = self.scaling.of_b * b, 0.0

    def _set_mean(self, mean: float) -> None:
        self._host.mean = mean

    def _record_residual(self, k: Recorder, x: Vector) -> None:
        HostFunction(self.engine, self._host.residual).apply(k, self.r, x)

    def _read_residual(self) -> TrueResidual:
        return self._host.last
