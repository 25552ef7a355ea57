"""The equation of a user's operator, whose entries only random products can reveal.

With random signs `σ`, the size of `Aσ` estimates that of each row's entries (Bradley and Murray,
2011), and the size of `A(σx)` that of its terms. So no hint can loosen the stopping test.
"""

import math
from functools import partial

import numpy as np

from ...matrix.halo import Halo
from ...matrix.matrix_free import UserOperator
from ...program.engine import Engine
from ...program.operations import Vector
from ...program.operator import HostFunction, Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from .equation import Equation
from .residual import Norms, Sizes, TrueResidual
from .scaling import Scaling

_PROBES = 3  # products, with which hardly any row seems a hundred times too small
_SKEW = 1e-12  # of their terms, by which u·Av and v·Au may differ for a symmetric operator


class Probed:
    """An operator, and what a few products have shown of it."""

    def __init__(self, A: UserOperator) -> None:
        probes = np.random.default_rng(0).standard_normal((_PROBES, A.n_cells))
        products = np.array([A(probe.copy()).copy() for probe in probes])
        rows = np.abs(products).mean(axis=0)
        if not rows.all():
            raise ValueError(f"row {np.argmin(rows)} of {A.name} is empty: no x can solve it")
        self.scaling = Scaling.for_matrix(float(np.median(rows)) if len(rows) else 1.0)
        self.A, self.rows, self.signs = A, rows * self.scaling.of_matrix, np.sign(probes[0])
        products *= self.scaling.of_matrix
        gram = probes @ products.T
        self.is_symmetric = bool(np.all(abs(gram - gram.T) <= _SKEW * np.linalg.norm(self.rows)))


class _Host:
    """What the recorded programs call. It does not hold them, so they are freed at once."""

    probed: Probed
    b: Floats
    last: TrueResidual
    mean = 0.0

    def multiply(self, x: Floats, *, in_float32: bool = False) -> Floats:
        scaling = self.probed.scaling
        return self.probed.A(x) * (scaling.of_float32_matrix if in_float32 else scaling.of_matrix)

    def residual(self, x: Floats) -> Floats:
        b, rows = self.b, self.probed.rows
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
    def __init__(self, engine: Engine, halo: Halo) -> None:
        super().__init__(engine, halo, engine.vector(halo.n_cells))
        self._host = _Host()
        self._record()

    @property
    def given(self) -> UserOperator:
        return self._host.probed.A

    def refresh(self, probed: Probed) -> None:
        self._host.probed = probed
        self.scaling, self.is_symmetric = probed.scaling, probed.is_symmetric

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
